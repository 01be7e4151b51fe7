//! The source for `method = "trigger"`: its tables, its snapshots and its stream.

use async_trait::async_trait;
use freshet_connector::reader::Reader;
use freshet_connector::source::{
    ChangeStream, Inventory, LastCommitFingerprint, LogRange, ReaderSnapshot, ResumeToken, SnapshotBoundary, Source,
    SourceSnapshot, SourceTable, not_set_up,
};
use freshet_schemas::{Error, Position, Result};

use super::commit_order::CaptureTables;
use super::epochs::StoredEpochs;
use super::stream::TriggerStream;
use super::table_triggers::{EarlierTriggers, has_guard, installed_triggers, trigger_steps, working_trigger};
use crate::cells::Cells;
use crate::cutover;
use crate::reader::OracleReader;
use crate::source::connection::{SourceConnection, WantedTable};
use crate::source::schemas::require_same_tables;
use crate::source::script::run_step;

const NO_GUARD: &str = "dropping or renaming a column would make the writes to its table fail, because Freshet's DDL \
    trigger is missing or disabled. Run `freshet setup`";

pub struct TriggerSource {
    pub(super) connection: SourceConnection,
}

#[derive(Clone, Copy, PartialEq)]
enum NewEpochs {
    Store,
    OnlyReport,
}

impl TriggerSource {
    pub fn new(connection: SourceConnection) -> Self {
        Self { connection }
    }

    async fn read_inventory(&self, new_epochs: NewEpochs) -> Result<Inventory> {
        let connection = &self.connection;
        let tables = connection.tables().await?;
        let installed = installed_triggers(connection).await?;
        let stored_epochs = StoredEpochs::read(connection).await?;
        let mut inventory = Inventory {
            others: tables.others,
            ..Inventory::default()
        };
        if !has_guard(connection, &installed) {
            inventory.warnings.push(NO_GUARD.to_owned());
        }
        for WantedTable { listing, relation } in tables.wanted {
            let Some(trigger) = working_trigger(connection, &installed, &relation) else {
                inventory.warnings.push(not_set_up(&listing.name));
                inventory.others.push(listing);
                continue;
            };
            let epoch = stored_epochs
                .current_epoch(&connection.session, &relation, trigger)
                .await?;
            inventory.tables.push(SourceTable {
                listing,
                logging_epoch: epoch.number,
                description: None,
                is_settled: epoch.is_settled,
            });
            if new_epochs == NewEpochs::Store {
                epoch.store(connection).await?;
            }
        }
        Ok(inventory)
    }
}

#[async_trait]
impl Source for TriggerSource {
    async fn cutover_record(&mut self, guard_id: &str) -> Result<Option<String>> {
        cutover::read_record(&self.connection.session, guard_id).await
    }

    async fn has_traces_of_setup(&mut self) -> Result<bool> {
        Ok(!installed_triggers(&self.connection).await?.is_empty())
    }

    async fn log_range(&mut self) -> Result<LogRange> {
        let row = self.connection.read_state("identity, purged, newest").await?;
        let CaptureTables { changes, commits, .. } = CaptureTables::new(&self.connection);
        let probe = format!("select 1 from {changes} c, {commits} n where 1 = 0");
        match self.connection.session.row(&probe, &[]).await {
            Err(error) if error.is_missing_object() => {
                return Err(Error::usage("the source has no change table. Run `freshet setup`"));
            }
            probed => probed?,
        };
        Ok(LogRange {
            identity: row.text(0).to_owned(),
            oldest: Position::counter(row.number(1).unwrap_or(0)),
            newest: Position::counter(row.number(2).unwrap_or(0)),
        })
    }

    async fn prepare_tables(&mut self) -> Result<()> {
        let tables = self.connection.tables().await?;
        let installed = installed_triggers(&self.connection).await?;
        for step in trigger_steps(&self.connection, &installed, &tables, EarlierTriggers::Keep) {
            if let Err(error) = run_step(&self.connection.session, &step).await {
                tracing::debug!("cannot {}: {}", step.purpose, error.message);
            }
        }
        self.read_inventory(NewEpochs::Store).await?;
        Ok(())
    }

    async fn inventory(&mut self) -> Result<Inventory> {
        self.read_inventory(NewEpochs::OnlyReport).await
    }

    async fn current_position(&mut self) -> Result<Position> {
        let tables = CaptureTables::new(&self.connection);
        let newest = tables.number_all(&self.connection.session).await?;
        Ok(Position::counter(newest))
    }

    async fn snapshot(&mut self) -> Result<SourceSnapshot> {
        let before = self.inventory().await?;
        let tables = CaptureTables::new(&self.connection);
        let mut reader = OracleReader::new(self.connection.endpoint.connect().await?);

        let session = &self.connection.session;
        let newest = tables.lock(session).await?;
        reader.begin().await?;
        let newest = tables.number(session, reader.session(), newest).await?;

        let inventory = self.inventory().await?;
        require_same_tables(&before, &inventory)?;
        Ok(SourceSnapshot {
            boundary: SnapshotBoundary::up_to(Position::counter(newest)),
            inventory,
            snapshot: Box::new(ReaderSnapshot::new(Box::new(reader))),
        })
    }

    async fn stream(&mut self, from: Position, token: &ResumeToken) -> Result<Box<dyn ChangeStream>> {
        let last_commit = LastCommitFingerprint::from_token(token)?;
        let stream = TriggerStream::open(&self.connection, from, last_commit).await?;
        Ok(Box::new(stream))
    }
}
