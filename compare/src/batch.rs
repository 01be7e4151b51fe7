//! Compares several tables together, in rounds. A round is one reading of both sides, and of the stream between them.

use std::collections::VecDeque;

use freshet_config::Method;
use freshet_queue::Cursor;
use freshet_schemas::{Error, Result};

use crate::extra_rows::ExtraRowPolicy;
use crate::matching::{Round, match_rows};
use crate::pipeline::Pipeline;
use crate::source::{SourceConnections, read_sources};
use crate::spill::SpillFile;
use crate::stream::{self, Purpose};
use crate::table::ComparedTable;
use crate::{owners, target};

/// Tables share a wait for apply until they have this many rows, by which the spill file is bounded too.
const BATCH_ROWS: u64 = 5_000_000;
const MAX_ROUNDS: u32 = 3;

pub(crate) struct ComparedBatch {
    pub tables: Vec<ComparedTable>,
    pub are_stages_running: bool,
}

pub(crate) struct BatchComparer<'b, 'a> {
    pipeline: &'b mut Pipeline<'a>,
    return_pipelines: &'b mut [Pipeline<'a>],
    spill: &'b SpillFile,
    round: Round,
}

impl<'b, 'a> BatchComparer<'b, 'a> {
    pub fn new(pipeline: &'b mut Pipeline<'a>, return_pipelines: &'b mut [Pipeline<'a>], spill: &'b SpillFile) -> Self {
        let captures = pipeline.topology.captures();
        let polls = captures.iter().any(|capture| capture.method.is_some_and(Method::polls));
        let round = Round {
            number: 0,
            is_caught_up: false,
            is_stream_incomplete: polls || pipeline.topology.apply.is_two_way,
            is_source_behind: false,
        };
        Self {
            pipeline,
            return_pipelines,
            spill,
            round,
        }
    }

    /// Compares the first of the waiting tables, and leaves their differences in the spill file.
    pub async fn compare_next(mut self, waiting: &mut VecDeque<ComparedTable>) -> Result<ComparedBatch> {
        let start = self.pipeline.stages.apply_cursor().await?;
        let mut connections = SourceConnections::default();
        let mut tables = Vec::new();
        let mut rows = 0;
        while rows < BATCH_ROWS
            && let Some(mut table) = waiting.pop_front()
        {
            rows += read_sources(self.pipeline, self.spill, &mut table, &mut connections).await?;
            tables.push(table);
        }
        // A connection keeps a buffer as large as the largest row that it has read.
        connections.clear();
        self.finish_round(&mut tables, start).await?;

        for number in 1..MAX_ROUNDS {
            let mut undecided: Vec<_> = tables.extract_if(.., |table| self.needs_another_round(table)).collect();
            if undecided.is_empty() {
                break;
            }
            self.round.number = number;
            self.round.is_source_behind = !self.catch_up_return_pipelines().await?;

            let start = self.pipeline.stages.apply_cursor().await?;
            for table in &mut undecided {
                read_sources(self.pipeline, self.spill, table, &mut connections).await?;
            }
            connections.clear();
            self.finish_round(&mut undecided, start).await?;
            tables.extend(undecided);
        }

        tables.sort_by_key(|table| table.id);
        Ok(ComparedBatch {
            tables,
            are_stages_running: self.round.is_caught_up,
        })
    }

    fn needs_another_round(&self, table: &ComparedTable) -> bool {
        let needs_confirmation = self.round.needs_confirmation(table);
        let is_unconfirmed = needs_confirmation && table.counts.differences() > 0;
        let may_settle = table.counts.changing > 0 && (self.round.is_caught_up || needs_confirmation);
        table.is_comparable() && (is_unconfirmed || may_settle)
    }

    /// Waits until the source has what the target's own users have written. Returns false if a stopped stage holds
    /// some of that back.
    async fn catch_up_return_pipelines(&mut self) -> Result<bool> {
        // In a ring a change passes every apply, in an order that the configuration need not have.
        for _ in 0..self.return_pipelines.len() {
            for pipeline in self.return_pipelines.iter_mut() {
                let stopped = pipeline.stages.catch_up().await?;
                if pipeline.stages.has_backlog(&stopped).await? {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// Does all of a round that follows the reading of the sources. `start` is apply's cursor from before that reading.
    async fn finish_round(&mut self, tables: &mut [ComparedTable], start: Option<Cursor>) -> Result<()> {
        if start.is_none() && self.pipeline.stages.apply_cursor().await?.is_none() {
            return Err(Error::fatal(
                "it has never run, so its target has nothing to compare. Run `freshet run --once`",
            ));
        }
        let stopped = self.pipeline.stages.catch_up().await?;
        self.round.is_caught_up = stopped.is_empty();

        target::read_targets(self.pipeline, self.spill, tables).await?;
        stream::read_backlogs(self.pipeline, self.spill, tables, &stopped).await?;
        self.read_streams(tables, start).await?;

        // A stage that has caught up meanwhile may have begun to hold a table, which the streams then no longer tell.
        self.pipeline.read_held_tables().await?;
        for table in tables.iter_mut() {
            self.pipeline.fail_if_held(table).await?;
        }

        for table in tables.iter_mut().filter(|table| table.is_comparable()) {
            owners::read_claims(&mut self.pipeline.stages.state_store, self.spill, table).await?;
            let policy = ExtraRowPolicy::new(table, self.pipeline, self.return_pipelines);
            match_rows(self.spill, table, policy, self.round)?;
        }
        Ok(())
    }

    async fn read_streams(&mut self, tables: &mut [ComparedTable], apply_start: Option<Cursor>) -> Result<()> {
        for hop in self.pipeline.topology.hops.clone() {
            if hop.reader == self.pipeline.topology.apply.name {
                stream::read_stream(
                    self.pipeline,
                    self.spill,
                    tables,
                    hop,
                    apply_start,
                    Purpose::FollowApplied,
                )
                .await?;
            } else {
                let start = self.pipeline.stages.cursor(hop).await?;
                stream::read_stream(self.pipeline, self.spill, tables, hop, start, Purpose::MarkInFlight).await?;
            }
        }
        Ok(())
    }
}
