//! The source that reads a slot: how far its log reaches, its snapshots, and where a stream may start.

use async_trait::async_trait;
use freshet_connector::source::{
    ChangeStream, Inventory, LastCommitFingerprint, LogRange, ResumeToken, SnapshotBoundary, Source, SourceSettings,
    SourceSnapshot, VisibilityTest, VisibilityToken,
};
use freshet_schemas::{Error, Position, Result};

use super::install::{drop_slot, has_publication};
use super::primary::{Primary, pass_on_commits};
use super::stream::LogStream;
use super::{continuity, ddl_logging, publication, server, slot, slot_host, standby, upgrade, visibility};
use crate::address::PostgresAddress;
use crate::cutover;
use crate::errors::classify;
use crate::session::Endpoint;
use crate::source::connection::SourceConnection;
use crate::source::event_trigger;
use crate::source::inventory::{current_inventory, inventory_in, set_up_owned_tables};
use crate::source::table_status::{SourceTables, TableStatus};
use crate::source::tags::TagObjects;
use crate::sql::current_snapshot;

pub(crate) struct RedoSource {
    pub(super) connection: SourceConnection,
    /// It is used only while the source is a standby.
    pub(super) primary: Primary,
    /// Whether the event trigger at the source has been compared with this version's.
    has_upgraded: bool,
    /// The tables' status as `prepare_tables` has found it, for the inventory that follows.
    prepared_tables: Option<Vec<TableStatus>>,
}

impl RedoSource {
    pub async fn connect(address: &PostgresAddress, settings: &SourceSettings) -> Result<Self> {
        Ok(Self {
            connection: slot_host::connect(address, settings).await?,
            primary: Primary::default(),
            has_upgraded: false,
            prepared_tables: None,
        })
    }

    /// While it or a clone is there, the address's connections go to the same server.
    pub fn endpoint(&self) -> &Endpoint {
        &self.connection.endpoint
    }

    pub async fn held_bytes(&self) -> Result<Option<u64>> {
        self.connection.held_bytes().await
    }

    /// Says why there is no slot to read. Only on the one primary is it certain that the slot is gone.
    fn missing_slot(&self, is_standby: bool) -> Error {
        let source = &self.connection;
        let slot = &source.slot;
        if is_standby {
            Error::transient(format!(
                "the source is a standby, and has no slot {slot} of its own. Promote it, point `source` at the \
                 server that has the slot, or run `freshet setup`, and then `freshet recover` if the slot is lost"
            ))
        } else if source.endpoint.has_alternatives() {
            Error::transient(format!(
                "{} has no slot {slot}. Start the server that has it, or run `freshet setup`, and then `freshet recover` if \
                 the slot is lost",
                source.endpoint.host()
            ))
        } else {
            Error::usage(format!(
                "the source has no slot and publication {slot}. Run `freshet setup`"
            ))
        }
    }
}

/// Whether a table that this user owns is new, or has been altered so that it is no longer logged as it should be.
async fn needs_upkeep(source: &SourceConnection) -> Result<bool> {
    let has_steps = |table: &TableStatus| table.root.is_owned && !publication::upkeep_steps(source, table).is_empty();
    Ok(SourceTables::read(source).await?.wanted.iter().any(has_steps))
}

#[async_trait]
impl Source for RedoSource {
    async fn held_bytes_for(&mut self, capture: &str) -> Result<Option<u64>> {
        slot_host::held_bytes(&self.connection.of_capture(capture).await?).await
    }

    async fn cutover_record(&mut self, guard_id: &str) -> Result<Option<String>> {
        cutover::read_record(self.connection.client(), guard_id).await
    }

    async fn has_traces_of_setup(&mut self) -> Result<bool> {
        has_publication(&self.connection).await
    }

    async fn log_range(&mut self) -> Result<LogRange> {
        // A standby's copy of a slot that fails over cannot be read until the standby is promoted.
        const QUERY: &str = "
            select from pg_publication where pubname = $1::text and not exists (
                select from pg_replication_slots s
                where slot_name = $1 and pg_is_in_recovery() and to_jsonb(s) ->> 'synced' = 'true')";
        let source = &self.connection;
        let is_standby = standby::is_standby(source).await?;
        let publications = source
            .client()
            .execute(QUERY, &[&source.slot])
            .await
            .map_err(classify)?;
        let slot = match slot::find(source).await? {
            Some(slot) if slot.is_lost && (publications > 0 || !is_standby) => return Err(slot::lost_error(source)),
            Some(slot) if publications > 0 => slot,
            _ => return Err(self.missing_slot(is_standby)),
        };
        let newest = if is_standby {
            standby::replayed_position(source).await?
        } else {
            server::written_position(source).await?
        };
        Ok(LogRange {
            identity: server::system_identifier(source).await?,
            oldest: slot.confirmed,
            newest,
        })
    }

    async fn prepare_tables(&mut self) -> Result<()> {
        let mut primary = None;
        let mut has_steps = false;
        if standby::is_standby(&self.connection).await? {
            has_steps = needs_upkeep(&self.connection).await?;
            if has_steps || !self.has_upgraded {
                primary = self.primary.if_reachable(&self.connection).await;
            }
            if primary.is_none() {
                self.has_upgraded = true;
                return Ok(());
            }
        }

        let source = primary.as_deref().unwrap_or(&self.connection);
        if !self.has_upgraded {
            event_trigger::upgrade(source, &ddl_logging::parts(source)).await?;
            self.has_upgraded = true;
        }
        let tables = set_up_owned_tables(source, |table| publication::upkeep_steps(source, table)).await?;
        if has_steps {
            pass_on_commits(source, &self.connection).await?;
        }
        // A standby's catalog may be behind its primary's.
        self.prepared_tables = tables.filter(|_| primary.is_none());
        Ok(())
    }

    async fn object_epoch(&mut self) -> Result<Option<String>> {
        event_trigger::object_epoch(&self.connection).await
    }

    async fn inventory(&mut self) -> Result<Inventory> {
        let tag_objects = TagObjects::find(&self.connection).await?;
        if tag_objects.has_table && !tag_objects.is_published {
            let problem = "applied changes could not be told from others, since freshet.origin is not published";
            return Err(Error::transient(format!("{problem}. Run `freshet setup`")));
        }
        let just_read = self.prepared_tables.take();
        current_inventory(&self.connection, just_read, publication::logging_state).await
    }

    async fn current_position(&mut self) -> Result<Position> {
        if standby::is_standby(&self.connection).await? {
            self.primary.current_position(&self.connection).await
        } else {
            server::flushed_position(&self.connection).await
        }
    }

    async fn due_position(&mut self) -> Result<Option<Position>> {
        slot::due_position(&self.connection).await
    }

    /// The publication stays, since it may take a DBA to make it.
    async fn discard_log(&mut self) -> Result<()> {
        drop_slot(&self.connection).await?;
        Ok(())
    }

    async fn position_after_upgrade(&mut self, _identity: &str, position: Position) -> Result<Option<Position>> {
        // A slot is read only as far as the log is on disk.
        self.current_position().await?;
        upgrade::carried_over_slot(&self.connection, position).await
    }

    fn visibility_test(&self) -> Option<VisibilityTest> {
        Some(visibility::is_visible)
    }

    async fn current_visibility(&mut self) -> Result<Option<VisibilityToken>> {
        let snapshot = current_snapshot(self.connection.client()).await?;
        Ok(Some(visibility::token_of(&snapshot)))
    }

    async fn snapshot(&mut self) -> Result<SourceSnapshot> {
        let source = &self.connection;
        let (reader, snapshot, position) = if standby::is_standby(source).await? {
            standby::open_snapshot(source).await?
        } else {
            let (reader, snapshot) = source.open_snapshot().await?;
            (reader, snapshot, server::flushed_position(source).await?)
        };
        let boundary = SnapshotBoundary {
            position,
            visibility: Some(visibility::token_of(&snapshot)),
        };
        let (inventory, tables) = inventory_in(&self.connection, reader, publication::logging_state).await?;
        Ok(SourceSnapshot {
            boundary,
            inventory,
            snapshot: Box::new(tables),
        })
    }

    async fn stream(&mut self, from: Position, token: &ResumeToken) -> Result<Box<dyn ChangeStream>> {
        let source = &self.connection;
        let last_commit = LastCommitFingerprint::from_token(token)?;
        slot::wait_until_free(source).await?;
        if let Some(slot) = slot::find(source).await?
            && slot.confirmed < from
        {
            continuity::verify(source, slot.confirmed, from, last_commit).await?;
            slot::wait_until_free(source).await?;
        }

        let stream = LogStream::start(source, from).await?;
        Ok(Box::new(stream))
    }
}
