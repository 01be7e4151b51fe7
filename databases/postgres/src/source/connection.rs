//! One capture's connection to its source: the names of its objects there, and how it runs the steps of `setup`.

use std::sync::Arc;
use std::time::Duration;

use freshet_connector::quote;
use freshet_connector::reader::Reader;
use freshet_connector::source::{LogMethod, Plan, SourceSettings, Step};
use freshet_schemas::{Error, Result};
use tokio::time::sleep;
use tokio_postgres::Client;
use tokio_postgres::error::SqlState;

use crate::address::PostgresAddress;
use crate::constants::{EVENT_TRIGGER_SCHEMA, OWN_SCHEMA};
use crate::errors::classify;
use crate::reader::PostgresReader;
use crate::session::{Endpoint, Session};
use crate::sql::current_snapshot;
use crate::values::Charset;

/// The user's statements queue behind a lock that we wait for, so we wait briefly and try again.
/// It is below the usual `deadlock_timeout`, so that in a deadlock it is we who give way.
pub(super) const LOCK_TIMEOUT: Duration = Duration::from_millis(500);
pub(super) const LOCK_ATTEMPTS: u32 = 10;

#[derive(Clone)]
pub(crate) struct SourceConnection {
    pub(super) endpoint: Endpoint,
    pub(super) session: Arc<Session>,
    pub(super) charset: Charset,
    pub(super) settings: SourceSettings,
    /// The name of the slot and of the publication.
    pub(super) slot: String,
    /// What the names of the capture's other objects start with.
    pub(super) prefix: String,
    /// The quoted name of the user.
    pub(super) user: String,
}

pub(super) fn with_lock_timeout(statements: &str) -> String {
    format!(
        "begin; set local lock_timeout = '{}ms'; {statements}; commit;",
        LOCK_TIMEOUT.as_millis()
    )
}

impl SourceConnection {
    pub async fn connect(address: &PostgresAddress, settings: &SourceSettings) -> Result<Self> {
        let endpoint = Endpoint::parse(address, &settings.application())?;
        Self::connect_to(endpoint, settings).await
    }

    pub(super) async fn connect_to(endpoint: Endpoint, settings: &SourceSettings) -> Result<Self> {
        let session = Arc::new(Session::connect_qualifying(&endpoint).await?);
        // That database is still a copy when it is set up, and an event trigger that logs commands would add rows to it.
        if settings.is_way_back {
            session.silence_triggers().await?;
        }
        Self::in_session(endpoint, session, settings).await
    }

    /// Returns the same connection with the names of another capture's objects.
    pub(super) async fn of_capture(&self, capture: &str) -> Result<Self> {
        let settings = SourceSettings {
            name: capture.to_owned(),
            ..self.settings.clone()
        };
        Self::in_session(self.endpoint.clone(), self.session.clone(), &settings).await
    }

    async fn in_session(endpoint: Endpoint, session: Arc<Session>, settings: &SourceSettings) -> Result<Self> {
        // Slots belong to the whole server, and their names are short and plain. A hash keeps shortened names apart.
        const NAMES: &str = "
            select case when name ~ '^[a-z0-9_]+$' and length(name) <= most then name
                        else left(regexp_replace(lower(name), '[^a-z0-9_]', '_', 'g'), most - 9) || '_'
                             || left(encode(sha256(convert_to(name, 'UTF8')), 'hex'), 8) end,
                   quote_ident(current_user)
            from (values (concat_ws('_', $1::text, $2::text, current_database()) collate \"C\", 63),
                         (concat_ws('_', $1, $2), 40)) wanted (name, most) order by most desc";
        let names = session
            .client
            .query(NAMES, &[&settings.prefix, &settings.name])
            .await
            .map_err(classify)?;
        let charset = Charset::of(&session.client).await?;
        Ok(Self {
            endpoint,
            session,
            charset,
            settings: settings.clone(),
            slot: names[0].get(0),
            prefix: names[1].get(0),
            user: names[0].get(1),
        })
    }

    pub(super) fn client(&self) -> &Client {
        &self.session.client
    }

    /// The quoted name of one of this capture's objects, without a schema.
    pub(super) fn object_name(&self, part: &str) -> String {
        quote(&format!("{}_{part}", self.prefix))
    }

    /// The quoted name of one of this capture's objects in Freshet's schema.
    pub(super) fn own_object(&self, part: &str) -> String {
        format!("{OWN_SCHEMA}.{}", self.object_name(part))
    }

    /// The quoted name of one of this capture's objects in the event trigger's schema.
    pub(super) fn event_trigger_object(&self, part: &str) -> String {
        format!("{EVENT_TRIGGER_SCHEMA}.{}", self.object_name(part))
    }

    /// The names of the triggers for rows and for truncates. They sort first, since triggers fire in the order of their
    /// names, and one of the user's may write the same table.
    pub(super) fn trigger_names(&self) -> [String; 2] {
        ["rows", "truncates"].map(|part| format!("!{}_{part}", self.prefix))
    }

    pub async fn held_bytes(&self) -> Result<Option<u64>> {
        const LOG: &str = "
            select max(case when pg_is_in_recovery() then pg_last_wal_replay_lsn() else pg_current_wal_lsn() end - restart_lsn)::int8
            from pg_replication_slots where slot_name = $1::text and database = current_database()";
        let client = &self.session.client;
        let found = match self.settings.method {
            // Purged rows keep their room until a vacuum.
            Some(LogMethod::Trigger) => {
                let changes = self.own_object("changes");
                let size =
                    format!("select pg_total_relation_size($1::text::regclass) * exists (select from {changes})::int");
                client.query_one(&size, &[&changes]).await
            }
            _ => client.query_one(LOG, &[&self.slot]).await,
        };
        let bytes: Option<i64> = found.map_err(classify)?.get(0);
        Ok(bytes.map(|bytes| bytes.max(0).unsigned_abs()))
    }

    pub(super) async fn empty_plan(&self) -> Result<Plan> {
        const MAY_CREATE: &str = "select has_database_privilege(current_database(), 'create')";
        let may_create: bool = self.client().query_one(MAY_CREATE, &[]).await.map_err(classify)?.get(0);
        Ok(Plan {
            needs_another_user: !may_create,
            ..Plan::default()
        })
    }

    /// Runs a step, and tries again while it cannot get its locks.
    pub(super) async fn execute(&self, step: &Step, attempts: u32) -> Result<()> {
        let client = &self.session.client;
        for attempt in 0..attempts {
            sleep(LOCK_TIMEOUT * attempt.min(1)).await;
            let Err(error) = client.batch_execute(&step.sql).await else {
                return Ok(());
            };
            client.batch_execute("rollback").await.map_err(classify)?;
            match error.code() {
                Some(&SqlState::LOCK_NOT_AVAILABLE) => {}
                Some(&SqlState::INSUFFICIENT_PRIVILEGE) => {
                    let refusal = error.as_db_error().map_or("", |error| error.message());
                    return Err(Error::fatal(format!(
                        "{refusal}. Give the output of `freshet setup --print` to a DBA"
                    )));
                }
                _ => return Err(classify(error)),
            }
        }
        Err(Error::fatal(
            "a long transaction holds a lock on the table. Run the command again when it has ended",
        ))
    }

    /// Replaces a function that an earlier version or configuration has installed, if this user may.
    pub(super) async fn upgrade(&self, step: &Step) {
        match self.execute(step, 1).await {
            Ok(()) => tracing::info!("done at the source: {}", step.purpose),
            Err(error) => tracing::warn!("`freshet setup` is needed to {}: {error}", step.purpose),
        }
    }

    /// Returns a reader whose snapshot has just been taken, with the text of that snapshot.
    pub(super) async fn open_snapshot(&self) -> Result<(PostgresReader, String)> {
        let mut reader = PostgresReader::connect(&self.endpoint).await?;
        reader.begin().await?;
        let snapshot = current_snapshot(&reader.session.client).await?;
        Ok((reader, snapshot))
    }
}
