//! The source for `method = "redo"`: its tables, its snapshots and its stream.
//!
//! A copy reads `AS OF` an SCN, and has exactly the transactions that committed up to it. The miner keeps the rows of
//! every table that matches a pattern, known or not, so a transaction that is open across that SCN comes whole.

use std::collections::HashSet;

use async_trait::async_trait;
use freshet_connector::source::{
    ChangeStream, Inventory, LogRange, ReaderSnapshot, ResumeToken, SnapshotBoundary, Source, SourceSnapshot,
    SourceTable, not_set_up,
};
use freshet_schemas::{Error, Position, Result};

use super::forced_logging::{UnloggedWrites, not_forced};
use super::logminer::{RowFilter, TransactionBuffer};
use super::miner::{Miner, position_after};
use super::resume::{ResumePoint, require_same_history};
use super::server::{ServerLogMiner, list_logs};
use super::stream::RedoStream;
use super::supplemental_logging::{TableLogging, examine_logging};
use crate::catalog;
use crate::cells::Cells;
use crate::cutover;
use crate::reader::OracleReader;
use crate::source::connection::SourceConnection;
use crate::source::schemas::require_same_tables;
use crate::source::script::run_step;

pub struct RedoSource {
    pub(super) connection: SourceConnection,
}

/// What `setup` has noted in the state table.
pub(super) struct SetupScns {
    /// Changes are captured from here on.
    start_scn: u64,
    /// The transactions that were open at `start_scn` can be read whole from here.
    restart_scn: u64,
}

impl RedoSource {
    pub fn new(connection: SourceConnection) -> Self {
        Self { connection }
    }

    pub(super) async fn setup_scns(&self) -> Result<SetupScns> {
        let row = self.connection.read_state("start_scn, restart_scn").await?;
        match (row.number(0), row.number(1)) {
            (Some(start_scn), Some(restart_scn)) => Ok(SetupScns { start_scn, restart_scn }),
            _ => Err(Error::usage("the setup has not ended. Run `freshet setup`")),
        }
    }

    fn row_filter(&self, container: Option<&str>) -> RowFilter {
        let settings = self.connection.settings.clone();
        let mining = self.connection.mining();
        RowFilter {
            wants: Box::new(move |name| settings.wants(name)),
            object_ids: HashSet::new(),
            container: container.map(str::to_owned),
            exclude_users: mining.exclude_users.clone(),
            exclude_client_ids: mining.exclude_client_ids.clone(),
        }
    }

    async fn long_transaction_warning(&self) -> Result<Option<String>> {
        const OLDEST: &str = "
            select xidusn || '.' || xidslot || '.' || xidsqn, start_scn from gv$transaction
            where start_date < sysdate - 1 / 24 and start_scn > 0 order by start_scn";
        let row = self.connection.session.row(OLDEST, &[]).await?;
        Ok(row.number::<u64>(1).map(|scn| {
            format!(
                "transaction {} has been open for over an hour. Until it ends, keep the logs from SCN {scn}",
                row.text(0)
            )
        }))
    }

    /// The SCN as of which a copy reads.
    async fn snapshot_scn(&self) -> Result<u64> {
        let current_scn = catalog::current_scn(&self.connection.session).await?;
        if !self.connection.mining().archived_logs_only {
            return Ok(current_scn);
        }

        // With the current SCN, each turn of a copy would wait for a log switch.
        let start_scn = self.setup_scns().await?.start_scn;
        let root = self.connection.endpoint.connect_to_root().await?;
        let mut state = list_logs(&root, start_scn).await?;
        state.current_scn = current_scn;
        Ok(state.readable_scn(true).max(start_scn))
    }
}

#[async_trait]
impl Source for RedoSource {
    async fn cutover_record(&mut self, guard_id: &str) -> Result<Option<String>> {
        cutover::read_record(&self.connection.session, guard_id).await
    }

    async fn log_range(&mut self) -> Result<LogRange> {
        let start_scn = self.setup_scns().await?.start_scn;
        let session = &self.connection.session;
        let container = if session.version < 12 {
            "0"
        } else {
            "(select max(con_uid) from v$containers where con_id = sys_context('userenv', 'con_id'))"
        };
        let select = format!("select dbid || '/' || resetlogs_change# || '/' || {container} from v$database");
        let row = session.row(&select, &[]).await?;
        let current_scn = catalog::current_scn(session).await?;
        Ok(LogRange {
            identity: row.text(0).to_owned(),
            oldest: position_after(start_scn),
            newest: position_after(current_scn),
        })
    }

    async fn prepare_tables(&mut self) -> Result<()> {
        let session = &self.connection.session;
        let wanted = self.connection.tables().await?.wanted;
        for table in examine_logging(session, wanted).await? {
            let Some(step) = table.missing_step() else { continue };
            if let Err(error) = run_step(session, &step).await {
                tracing::debug!("cannot {}: {}", step.purpose, error.message);
            }
        }
        Ok(())
    }

    async fn inventory(&mut self) -> Result<Inventory> {
        let tables = self.connection.tables().await?;
        let examined = examine_logging(&self.connection.session, tables.wanted).await?;
        let start_scn = self.setup_scns().await?.start_scn;
        let unlogged_writes = UnloggedWrites::read(&self.connection.session, start_scn).await?;
        let long_transaction = self.long_transaction_warning().await?;
        let mut inventory = Inventory {
            others: tables.others,
            warnings: Vec::from_iter(long_transaction),
            tables: Vec::new(),
        };
        for TableLogging {
            listing,
            obstacle,
            is_logged,
            is_forced,
            ..
        } in examined
        {
            let obstacle = obstacle.or_else(|| (!is_forced).then(|| not_forced(&listing.name)));
            if is_logged && obstacle.is_none() {
                inventory.tables.push(SourceTable {
                    logging_epoch: unlogged_writes.logging_epoch(&listing.name),
                    listing,
                    description: None,
                    is_settled: true,
                });
            } else {
                inventory
                    .warnings
                    .push(obstacle.unwrap_or_else(|| not_set_up(&listing.name)));
                inventory.others.push(listing);
            }
        }
        Ok(inventory)
    }

    async fn current_position(&mut self) -> Result<Position> {
        let scn = catalog::current_scn(&self.connection.session).await?;
        Ok(position_after(scn))
    }

    async fn snapshot(&mut self) -> Result<SourceSnapshot> {
        let before = self.inventory().await?;
        let scn = self.snapshot_scn().await?;
        let inventory = self.inventory().await?;
        require_same_tables(&before, &inventory)?;
        let session = self.connection.endpoint.connect().await?;
        let reader = OracleReader::as_of(session, scn.cast_signed());
        Ok(SourceSnapshot {
            boundary: SnapshotBoundary::up_to(position_after(scn)),
            inventory,
            snapshot: Box::new(ReaderSnapshot::new(Box::new(reader))),
        })
    }

    async fn stream(&mut self, from: Position, token: &ResumeToken) -> Result<Box<dyn ChangeStream>> {
        let setup = self.setup_scns().await?;
        let resumed = ResumePoint::from_token(token)?.unwrap_or(ResumePoint {
            restart_scn: setup.restart_scn,
            ..ResumePoint::default()
        });
        require_same_history(&self.connection, from, &resumed).await?;
        let mut logminer = ServerLogMiner::connect(&self.connection).await?;
        logminer.flushes = resumed.flushes;
        let buffer = TransactionBuffer::new(self.row_filter(logminer.mined_container()));
        let archived_only = self.connection.mining().archived_logs_only;
        let mut miner = Miner::new(logminer, buffer, archived_only, from, resumed.restart_scn);
        miner.resumed_marks = resumed.marks;
        Ok(Box::new(RedoStream::new(&self.connection, miner)))
    }
}
