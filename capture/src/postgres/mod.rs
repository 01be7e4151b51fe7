//! `method = "redo"` on PostgreSQL: a logical replication slot, a publication, and the `pgoutput` plug-in.

mod install;
mod pgoutput;
mod relations;
mod snapshot;
mod stream;
mod survey;
mod tags;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use freshet_config::{CaptureConfig, Secret};
use freshet_databases::postgres::{Endpoint, Session, fault};
use freshet_schemas::{Fault, Pattern, Position, Result};
use tokio::time::{Instant, sleep};
use tokio_postgres::types::PgLsn;

use crate::source::{ChangeStream, Inventory, Log, Snapshot, Source, SourceTable, not_set_up};
use crate::state::View;

/// With nothing else on the path, the server qualifies every name that it prints.
const SEARCH_PATH: &str = "set search_path = pg_catalog";
/// The prefix of the messages that capture emits for itself.
const OWN_MESSAGES: &str = "freshet";
/// How long the server may take to notice that the slot's last reader has gone.
const SLOT_RELEASE: Duration = Duration::from_secs(3);

pub(crate) struct Redo {
    endpoint: Endpoint,
    session: Arc<Session>,
    source_name: String,
    /// The name of the slot and of the publication.
    slot: String,
    patterns: Vec<Pattern>,
    /// Whether the configuration has an apply that writes this database.
    is_written: bool,
}

struct Slot {
    confirmed: Position,
    lost: bool,
    reader: Option<i32>,
}

async fn open_session(endpoint: &Endpoint) -> Result<Session> {
    let session = endpoint.connect().await?;
    session.client.batch_execute(SEARCH_PATH).await.map_err(fault)?;
    Ok(session)
}

fn position(lsn: PgLsn) -> Position {
    Position::lsn(lsn.into())
}

impl Redo {
    pub async fn connect(url: &Secret, folder: &Path, prefix: &str, config: &CaptureConfig) -> Result<Self> {
        // Slots belong to the whole server, and their names are short and plain. A hash keeps apart what that merges.
        const SLOT_NAME: &str = "
            select case when name ~ '^[a-z0-9_]{1,63}$' then name
                        else left(regexp_replace(lower(name), '[^a-z0-9_]', '_', 'g'), 54) || '_'
                             || left(encode(sha256(convert_to(name, 'UTF8')), 'hex'), 8) end
            from (select concat_ws('_', $1::text, $2::text, current_database()) collate \"C\") wanted (name)";
        let endpoint = Endpoint::parse(url, folder, &format!("freshet-capture {}", config.name))?;
        let session = Arc::new(open_session(&endpoint).await?);
        let slot = session.client.query_one(SLOT_NAME, &[&prefix, &config.name]).await.map_err(fault)?.get(0);
        Ok(Self {
            endpoint,
            session,
            source_name: config.name.clone(),
            slot,
            patterns: config.tables.clone(),
            is_written: config.is_written,
        })
    }

    async fn slot(&self) -> Result<Option<Slot>> {
        const QUERY: &str = "
            select confirmed_flush_lsn, wal_status is not distinct from 'lost', active_pid from pg_replication_slots
            where slot_name = $1::text and database = current_database() and confirmed_flush_lsn is not null";
        let row = self.session.client.query_opt(QUERY, &[&self.slot]).await.map_err(fault)?;
        Ok(row.map(|row| Slot { confirmed: position(row.get(0)), lost: row.get(1), reader: row.get(2) }))
    }

    async fn wait_for_free_slot(&self) -> Result<()> {
        let deadline = Instant::now() + SLOT_RELEASE;
        while let Some(reader) = self.slot().await?.and_then(|slot| slot.reader) {
            if Instant::now() > deadline {
                let slot = &self.slot;
                return Err(Fault::passing(format!(
                    "the slot {slot} is in use by server process {reader}. Stop its reader"
                )));
            }
            sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }

    fn lost_slot(&self) -> Fault {
        Fault::gap(format!("the server has discarded log that the slot {} needs (max_slot_wal_keep_size)", self.slot))
    }
}

#[async_trait]
impl Source for Redo {
    async fn log(&mut self) -> Result<Log> {
        const QUERY: &str = "
            select system_identifier::text, pg_current_wal_insert_lsn() from pg_control_system(), pg_publication
            where pubname = $1::text";
        let found = self.session.client.query_opt(QUERY, &[&self.slot]).await.map_err(fault)?;
        match (self.slot().await?, found) {
            (Some(slot), _) if slot.lost => Err(self.lost_slot()),
            (Some(slot), Some(row)) => {
                Ok(Log { identity: row.get(0), oldest: slot.confirmed, newest: position(row.get(1)) })
            }
            _ => {
                Err(Fault::usage(format!("the source has no slot and publication {}. Run `freshet setup`", self.slot)))
            }
        }
    }

    async fn inventory(&mut self) -> Result<Inventory> {
        let tagging = self.tagging().await?;
        if tagging.has_table && !tagging.is_published {
            let problem = "applied changes could not be told from others, since freshet.origin is not published";
            return Err(Fault::passing(format!("{problem}. Run `freshet setup`")));
        }
        let mut inventory = Inventory::default();
        for table in self.survey().await?.wanted {
            match (table.obstacle(), table.enrolment()) {
                (Some(obstacle), None) => inventory.warnings.push(obstacle),
                (None, None) => inventory.warnings.push(not_set_up(&table.root.name)),
                (obstacle, Some(enrolment)) => {
                    inventory.warnings.extend(obstacle);
                    if table.published().iter().any(|member| member.enrolment.is_none()) {
                        let name = &table.root.name;
                        inventory
                            .warnings
                            .push(format!("a new partition of {name} is not being captured. Run `freshet setup`"));
                    }
                    inventory.tables.push(SourceTable { name: table.root.name, enrolment, parents: table.parents });
                }
            }
        }
        Ok(inventory)
    }

    async fn horizon(&mut self) -> Result<Position> {
        // The end of the log may not be on disk, and the stream gets only that far. A commit of our own flushes it.
        const QUERY: &str = "
            select pg_logical_emit_message(true, $1, ''), set_config('synchronous_commit', 'local', true)";
        Ok(position(self.session.client.query_one(QUERY, &[&OWN_MESSAGES]).await.map_err(fault)?.get(0)))
    }

    async fn snapshot(&mut self) -> Result<(View, Box<dyn Snapshot>)> {
        let (snapshot, unseen) = snapshot::PostgresSnapshot::take(open_session(&self.endpoint).await?).await?;
        Ok((View { horizon: self.horizon().await?, unseen: Some(unseen) }, Box::new(snapshot)))
    }

    async fn stream(&mut self, from: Position, _cuts: &[Position]) -> Result<Box<dyn ChangeStream>> {
        self.wait_for_free_slot().await?;
        let stream = stream::LogStream::start(self, from).await?;
        // Asked once the slot is ours. The server would start from the slot's later position without a word.
        match self.slot().await? {
            Some(slot) if slot.confirmed > from => Err(Fault::gap(format!(
                "something else has moved the slot {} from {from} to {}",
                self.slot, slot.confirmed
            ))),
            _ => Ok(Box::new(stream)),
        }
    }
}
