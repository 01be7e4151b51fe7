//! Runs the comparison of one apply: compare, repair, compare again, and report.

use std::collections::VecDeque;

use freshet_config::{ApplyConfig, Config};
use freshet_queue::Queues;
use freshet_schemas::{Pattern, QualifiedName, Result};

use crate::batch::BatchComparer;
use crate::digests::{self, DigestCheck};
use crate::mapping::{self, LeftTable, TableMapping};
use crate::pipeline::Pipeline;
use crate::range::{self, Range, RangeRows};
use crate::repair::{self, CompareMode};
use crate::report::{self, Observer};
use crate::spill::{SpillFile, rows};
use crate::table::{ComparedTable, MAX_ATTEMPTS, PAUSE_AFTER_DDL};
use crate::{discovery, sequences};

pub struct Comparer<'a> {
    pipeline: Pipeline<'a>,
    /// In two-way replication, the pipelines of the other applies. They bring the source what the target's users write.
    return_pipelines: Vec<Pipeline<'a>>,
    spill: SpillFile,
    last_table_id: i64,
    range: Option<Range>,
}

impl<'a> Comparer<'a> {
    pub async fn open(config: &'a Config, apply: &'a ApplyConfig, queues: &'a Queues) -> Result<Self> {
        let pipeline = Pipeline::open(config, apply, queues).await?;
        let mut return_pipelines = Vec::new();
        for other in &config.applies {
            if apply.is_two_way && other.is_two_way && other.name != apply.name {
                return_pipelines.push(Pipeline::open(config, other, queues).await?);
            }
        }
        Ok(Self {
            pipeline,
            return_pipelines,
            spill: SpillFile::new()?,
            last_table_id: 0,
            range: None,
        })
    }

    /// Limits the comparison to some rows of each table.
    pub fn set_range(&mut self, range: Range) {
        self.range = Some(range);
    }

    /// Declares that nobody can write these source tables. They are then compared even if no capture sends them.
    pub fn set_tables_at_rest(&mut self, tables: &[QualifiedName]) {
        self.pipeline.tables_at_rest = tables.to_vec();
    }

    /// Fails if the range cannot be used for one of the tables. It reads no rows.
    pub async fn check_range(&mut self, patterns: &[Pattern]) -> Result<()> {
        self.list_tables(patterns, None).await?;
        Ok(())
    }

    /// Says where the rows of each source table go.
    pub async fn table_mappings(&mut self) -> Result<Vec<TableMapping>> {
        let tables = self.list_tables(&[], None).await?;
        Ok(mapping::of_tables(&self.pipeline, &tables))
    }

    /// Lists the sources' tables that `tables` or a rule leaves out.
    pub async fn left_tables(&self) -> Result<Vec<LeftTable>> {
        mapping::left_tables(&self.pipeline).await
    }

    /// Has the servers show as many tables as they can to be equal. The others are left for `run`.
    pub async fn check_digests(&self) -> Result<DigestCheck> {
        digests::check(&self.pipeline).await
    }

    /// Waits until apply has all that the sources have committed. Returns false if a stage is not running, or a copy is
    /// under way.
    pub async fn drain(&mut self) -> Result<bool> {
        self.pipeline.stages.drain().await
    }

    async fn list_tables(
        &mut self,
        patterns: &[Pattern],
        only: Option<&[QualifiedName]>,
    ) -> Result<Vec<ComparedTable>> {
        let mut tables = discovery::list_tables(&mut self.pipeline, patterns, only, &mut self.last_table_id).await?;
        let Some(range) = &self.range else { return Ok(tables) };

        let mut target = self.pipeline.open_target_reader().await?;
        target.begin().await?;
        for table in &mut tables {
            self.pipeline.fail_if_held(table).await?;
            // The other site's rows may be on their way, so a reload removes none of them.
            let keeps_rows = self.pipeline.topology.apply.is_two_way && table.shared != Some(false);
            if keeps_rows && range.rows == RangeRows::Outdated {
                table.counts.skipped = Some("another site writes it too".to_owned());
            }
            if table.is_comparable() {
                range::plan(&self.pipeline, range, table, &mut *target).await?;
            }
        }
        Ok(tables)
    }

    /// Compares the tables that match a pattern, or every table if there are no patterns.
    pub async fn run(&mut self, patterns: &[Pattern], mode: CompareMode, observer: &mut impl Observer) -> Result<()> {
        let mut tables = self.compare(patterns, None).await?;

        let mut after_repair = Vec::new();
        if mode == CompareMode::Repair {
            let written =
                repair::repair(&mut self.pipeline, &mut self.return_pipelines, &self.spill, &mut tables).await?;
            if !written.is_empty() {
                // Triggers may have written any table.
                let only = if self.pipeline.topology.apply.fire_triggers {
                    None
                } else {
                    Some(written)
                };
                after_repair = self.compare(patterns, only).await?;
            }
        }

        for table in &mut tables {
            let after = after_repair.iter().find(|after| after.name == table.name);
            report::report_differences(&self.spill, table, mode, after, observer)?;
            if let Some(after) = after {
                report::report_new_differences(&self.spill, table, after, observer)?;
            }
            let sequences = sequences::find_lagging(&self.pipeline, table, mode).await?;
            observer.table(table, sequences)?;
        }
        Ok(())
    }

    /// Compares tables, and leaves their differences in the spill file. `only` has names at the target.
    async fn compare(
        &mut self,
        patterns: &[Pattern],
        mut only: Option<Vec<QualifiedName>>,
    ) -> Result<Vec<ComparedTable>> {
        let mut compared = Vec::new();
        for attempt in 1..=MAX_ATTEMPTS {
            let mut tables = self.list_tables(patterns, only.as_deref()).await?;
            digests::settle_equal_rows(&self.pipeline, &mut tables).await?;
            let mut waiting = VecDeque::from(tables);
            let mut to_retry = Vec::new();
            let mut needs_pause = false;
            while !waiting.is_empty() {
                let comparer = BatchComparer::new(&mut self.pipeline, &mut self.return_pipelines, &self.spill);
                let batch = comparer.compare_next(&mut waiting).await?;
                for table in batch.tables {
                    rows::clear(&self.spill, &table);
                    let may_pass = batch.are_stages_running || table.was_just_altered;
                    if table.counts.error.is_some() && may_pass && attempt < MAX_ATTEMPTS {
                        needs_pause |= table.was_just_altered;
                        to_retry.push(table.name);
                    } else {
                        compared.push(table);
                    }
                }
            }
            if to_retry.is_empty() {
                break;
            }
            if needs_pause {
                tokio::time::sleep(PAUSE_AFTER_DDL).await;
            }
            only = Some(to_retry);
        }
        Ok(compared)
    }
}
