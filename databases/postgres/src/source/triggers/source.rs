//! The source that reads a change table: how far that reaches, its snapshots and its stream.

use async_trait::async_trait;
use freshet_connector::source::{
    ChangeStream, Inventory, LogRange, ResumeToken, SnapshotBoundary, Source, SourceSnapshot, Step,
};
use freshet_schemas::{Error, Position, Result};

use super::change_tables::{ChangeTables, FORMAT, WITHOUT_SERVER_ID};
use super::stream::ChangeTableStream;
use super::table_triggers::Installed;
use super::{ddl_logging, table_triggers};
use crate::cutover;
use crate::errors::{classify, is_about_data};
use crate::source::connection::{LOCK_ATTEMPTS, SourceConnection, with_lock_timeout};
use crate::source::event_trigger;
use crate::source::inventory::{current_inventory, inventory_in, set_up_owned_tables};
use crate::source::table_status::TableStatus;

pub(crate) struct TriggerSource {
    pub(super) connection: SourceConnection,
    pub(super) tables: ChangeTables,
    /// Whether the functions at the source have been compared with this version's.
    has_upgraded: bool,
    /// The tables' status as `prepare_tables` has found it, for the inventory that follows.
    prepared_tables: Option<Vec<TableStatus>>,
}

impl TriggerSource {
    pub fn new(connection: SourceConnection) -> Self {
        Self {
            tables: ChangeTables::of(&connection),
            connection,
            has_upgraded: false,
            prepared_tables: None,
        }
    }

    /// Adds the server's identity to the change table's, since transaction ids mean nothing on another server. Where
    /// that is refused, object ids stand in: a standby has the same ones, and a restored dump has others.
    async fn identity(&self, change_table: &str) -> Result<String> {
        let select = if change_table.starts_with(WITHOUT_SERVER_ID) {
            format!(
                "select d.oid || '.' || s.tableoid from pg_database d, {} s where datname = current_database()",
                self.tables.state
            )
        } else {
            "select system_identifier::text from pg_control_system()".to_owned()
        };
        let row = self.connection.client().query_one(&select, &[]).await;
        let server: String = row.map_err(classify)?.get(0);
        Ok(format!("{change_table}@{server}"))
    }

    async fn upgrade(&self) -> Result<()> {
        let source = &self.connection;
        let drop_sequence = self.tables.drop_sequence_step(source.client()).await?;
        let update_function = table_triggers::function_step(source).await?;
        for step in drop_sequence.into_iter().chain(update_function) {
            source.upgrade(&step).await;
        }
        event_trigger::upgrade(source, &ddl_logging::parts(source)).await
    }
}

#[async_trait]
impl Source for TriggerSource {
    async fn held_bytes_for(&mut self, capture: &str) -> Result<Option<u64>> {
        self.connection.of_capture(capture).await?.held_bytes().await
    }

    async fn cutover_record(&mut self, guard_id: &str) -> Result<Option<String>> {
        cutover::read_record(self.connection.client(), guard_id).await
    }

    async fn has_traces_of_setup(&mut self) -> Result<bool> {
        Ok(Installed::find(&self.connection).await?.has_anything())
    }

    async fn log_range(&mut self) -> Result<LogRange> {
        let select = format!("select format, identity, purged, newest from {}", self.tables.state);
        let client = self.connection.client();
        let missing = || Error::usage("the source has no change table. Run `freshet setup`");
        let row = match client.query_opt(&select, &[]).await {
            Ok(Some(row)) if self.tables.are_all_there(client).await? => row,
            Ok(_) => return Err(missing()),
            Err(error) if is_about_data(&error) => return Err(missing()),
            Err(error) => return Err(classify(error)),
        };
        match row.get(0) {
            FORMAT => Ok(LogRange {
                identity: self.identity(row.get(1)).await?,
                oldest: Position::counter(row.get(2)),
                newest: Position::counter(row.get(3)),
            }),
            other => Err(Error::fatal(format!(
                "the source's change table has format {other}. Upgrade Freshet"
            ))),
        }
    }

    async fn prepare_tables(&mut self) -> Result<()> {
        if !self.has_upgraded {
            self.upgrade().await?;
            self.has_upgraded = true;
        }
        let source = &self.connection;
        self.prepared_tables = set_up_owned_tables(source, |table| table_triggers::setup_steps(source, table)).await?;
        Ok(())
    }

    async fn object_epoch(&mut self) -> Result<Option<String>> {
        event_trigger::object_epoch(&self.connection).await
    }

    async fn inventory(&mut self) -> Result<Inventory> {
        let just_read = self.prepared_tables.take();
        current_inventory(&self.connection, just_read, table_triggers::logging_state).await
    }

    async fn current_position(&mut self) -> Result<Position> {
        let newest = self.tables.number_all(self.connection.client()).await?;
        Ok(Position::counter(newest))
    }

    async fn snapshot(&mut self) -> Result<SourceSnapshot> {
        let source = &self.connection;
        self.tables.begin_numbering(source.client()).await?;
        let (reader, snapshot) = source.open_snapshot().await?;
        let newest = self.tables.finish_numbering(source.client(), &snapshot).await?;
        let (inventory, tables) = inventory_in(source, reader, table_triggers::logging_state).await?;
        Ok(SourceSnapshot {
            boundary: SnapshotBoundary::up_to(Position::counter(newest)),
            inventory,
            snapshot: Box::new(tables),
        })
    }

    /// The triggers stay, since it takes their tables' owners and locks to make them.
    async fn discard_log(&mut self) -> Result<()> {
        let client = self.connection.client();
        if self.tables.are_all_there(client).await? {
            let is_emptied = self.tables.empty(client).await?;
            if is_emptied {
                return Ok(());
            }
        }
        // `setup` creates the tables only all together.
        let drop = with_lock_timeout(&self.tables.drop_statement());
        self.connection.execute(&Step::new("", drop), LOCK_ATTEMPTS).await
    }

    async fn position_after_upgrade(&mut self, identity: &str, position: Position) -> Result<Option<Position>> {
        let log = self.log_range().await?;
        let has_same_tables = identity.split('@').next() == log.identity.split('@').next();
        let is_whole = has_same_tables && (log.oldest..=log.newest).contains(&position);
        let is_upgraded = is_whole && self.tables.are_older_than_catalog(self.connection.client()).await?;
        Ok(is_upgraded.then_some(position))
    }

    async fn stream(&mut self, from: Position, _token: &ResumeToken) -> Result<Box<dyn ChangeStream>> {
        let stream = ChangeTableStream::open(&self.connection, self.tables.clone(), from).await?;
        Ok(Box::new(stream))
    }
}
