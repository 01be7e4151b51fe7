//! Gives a copy the rows as of the last poll: from the state file if it has them whole, or else from the source.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use freshet_connector::TableDescription;
use freshet_connector::source::{RowLimit, ScanRange, Snapshot};
use freshet_schemas::{Error, Position, QualifiedName, Result, Row, TableSchema, pack};
use tokio::sync::Mutex;

use super::poller::{Poller, undescribed};
use super::state_file::{RowFormat, StateFile, stored_tables};
use crate::tables::Tables;

pub(crate) struct PollSnapshot {
    poller: Arc<Mutex<Poller>>,
    position: Position,
    /// How long it has taken to get this snapshot, which may have needed a poll.
    pub poll_time: Duration,
    /// The source in the last poll's snapshot. It is not kept if the file has all rows whole.
    source: Option<Tables>,
    /// Set while a table is being read from the file.
    file_scan: Option<FileScan>,
    withheld: Vec<QualifiedName>,
}

struct FileScan {
    file: StateFile,
    table: QualifiedName,
    last_key: Vec<u8>,
    rows_left: u64,
}

fn file_changed() -> Error {
    Error::transient("the state file has changed under a copy, which goes on from a new poll")
}

impl PollSnapshot {
    pub(super) fn new(
        poller: Arc<Mutex<Poller>>,
        position: Position,
        poll_time: Duration,
        source: Option<Tables>,
    ) -> Self {
        Self {
            poller,
            position,
            poll_time,
            source,
            file_scan: None,
            withheld: Vec::new(),
        }
    }

    pub fn position(&self) -> Position {
        self.position
    }

    /// Whether a scan can have a condition.
    pub fn has_source(&self) -> bool {
        self.source.is_some()
    }

    /// Removes the rows of these tables from the file, since they may have what a rule hides.
    pub async fn withhold(&mut self, tables: Vec<QualifiedName>) -> Result<()> {
        // Without the source's snapshot no rule hides anything, and the file is all that a copy can read.
        if self.source.is_some() {
            let poller = self.poller.lock().await;
            for table in &tables {
                stored_tables::set_uncopied(&poller.file, table)?;
            }
            self.withheld = tables;
        }
        Ok(())
    }

    /// Stores the rows of a table that has waited for its copy, unless it is withheld.
    pub async fn admit(&mut self, table: &QualifiedName) -> Result<()> {
        if let Some(source) = &mut self.source
            && !self.withheld.contains(table)
        {
            self.poller.lock().await.begin_copy(source, table).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Snapshot for PollSnapshot {
    async fn describe(&mut self, table: &QualifiedName) -> Result<TableDescription> {
        Err(undescribed(table))
    }

    async fn estimate_rows(&mut self, table: &QualifiedName) -> Result<u64> {
        stored_tables::count_rows(&self.poller.lock().await.file, table)
    }

    async fn scan(&mut self, table: &TableSchema, range: ScanRange<'_>) -> Result<RowLimit> {
        self.admit(&table.name).await?;
        let mut poller = self.poller.lock().await;
        poller.copying.insert(table.name.clone());
        let file = poller.file.snapshot()?;
        drop(poller);
        if file.log_range()?.newest != self.position {
            return Err(file_changed());
        }

        self.file_scan = None;
        let stored = stored_tables::find(&file, &table.name)?.ok_or_else(file_changed)?;
        if stored.format != RowFormat::Whole || range.condition.is_some() {
            drop(file);
            return self.source.as_mut().ok_or_else(file_changed)?.scan(table, range).await;
        }
        let last_key = pack(range.after.unwrap_or_default());
        let rows_left = range.max_rows.unwrap_or(u64::MAX);
        self.file_scan = Some(FileScan {
            file,
            table: table.name.clone(),
            last_key,
            rows_left,
        });
        Ok(RowLimit::Applied)
    }

    async fn rows(&mut self) -> Result<Vec<Row>> {
        let Some(scan) = &mut self.file_scan else {
            return self.source.as_mut().ok_or_else(file_changed)?.rows().await;
        };
        let rows = stored_tables::rows_after(&scan.file, &scan.table, &mut scan.last_key, scan.rows_left)?;
        scan.rows_left -= rows.len() as u64;
        Ok(rows)
    }
}
