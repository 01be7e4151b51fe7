//! One connection to the target: its transactions, its savepoints and the tables that it has looked up.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use foldhash::HashMap;
use freshet_connector::mirror::MirrorTarget;
use freshet_connector::portable::PortableTarget;
use freshet_connector::target::{
    Backfill, Catalog, HandlerSql, ObjectWriter, Planner, RowAccess, Savepoints, StateSql, TableWriter, Target,
    TargetSettings, Transactions, WriteError,
};
use freshet_connector::{Dialect, Finding, origin};
use freshet_schemas::{Error, QualifiedName, Result, Table, TableSchema, Value, crash_point};
use futures_util::FutureExt;
use futures_util::future::try_join;
use tokio_postgres::Client;
use tokio_postgres::error::SqlState;

use super::check;
use super::create::{PROVIDE_IT, create_table, target_name};
use super::errors::{alteration_error, creation_error, write_error};
use super::objects::Fills;
use super::pipeline::{PLANNER_SETTINGS, Pipeline};
use super::state::bind_all;
use super::table::{TargetTable, TriggerMode};
use crate::address::PostgresAddress;
use crate::catalog_client::KeptPlans;
use crate::constants::{PATH_SETTING, TAG_SETTING};
use crate::dialect::PostgresDialect;
use crate::errors::classify;
use crate::session::{Endpoint, Session};

/// How long a worker waits for a lock, which another may be holding until the first has committed.
const WORKER_LOCK_TIMEOUT: &str = "set lock_timeout = '2s'";

pub(crate) struct PostgresTarget {
    pub(super) endpoint: Endpoint,
    pub(super) client: Arc<Client>,
    pub(super) pipeline: Pipeline,
    pub(super) plans: KeptPlans,
    pub(super) server_version: i32,
    pub(super) triggers: TriggerMode,
    pub(super) planner: Arc<dyn Planner>,
    /// The shortest round trip so far.
    pub(super) round_trip: Duration,
    /// When a `COPY` last failed, by the table's oid.
    pub(super) failed_copies: HashMap<u32, Instant>,
    /// When a batch last had to be written again, because its statements only counted their rows.
    pub(super) failed_count: Option<Instant>,
    /// The tables by their name at the source, with an entry for each schema that their rows have come in.
    pub(super) tables: HashMap<QualifiedName, Vec<Arc<TargetTable>>>,
    /// Whether the open transaction has created or altered a table.
    pub(super) is_altered: bool,
    pub(super) fills: Fills,
    /// The roles that the target lacks, and that the log has named.
    pub(super) reported_roles: BTreeSet<String>,
    /// A mirror's `trusted_roles`. Other targets get no code from the source.
    pub(super) trusted_roles: Option<Vec<String>>,
    /// Tells this apply from others that write the same database.
    pub(super) owner: String,
    /// The key of this connection's row in the origin table.
    origin_key: String,
    /// Whether the captures of this database are known to read the origin table.
    is_origin_published: bool,
    /// The number of the advisory lock that this apply's transactions take.
    advisory_lock: i64,
    is_lock_shared: bool,
}

impl PostgresTarget {
    pub async fn connect(address: &PostgresAddress, settings: TargetSettings) -> Result<Self> {
        let endpoint = Endpoint::parse(address, &settings.application)?;
        let session = Session::connect(&endpoint).await?;
        session.client.batch_execute(PLANNER_SETTINGS).await.map_err(classify)?;
        let triggers = if settings.fire_triggers {
            TriggerMode::Fire
        } else if session.silence_triggers().await? {
            TriggerMode::Silenced
        } else {
            TriggerMode::CannotSilence
        };
        let Session { client, version } = session;
        let hash = client
            .query_one("select hashtextextended($1, 0)", &[&settings.owner])
            .await
            .map_err(classify)?;
        Ok(Self {
            endpoint,
            pipeline: Pipeline::new(client.clone()),
            plans: KeptPlans::new(client.clone(), PLANNER_SETTINGS),
            client,
            server_version: version,
            triggers,
            planner: settings.planner,
            round_trip: Duration::MAX / 2,
            failed_copies: HashMap::default(),
            failed_count: None,
            tables: HashMap::default(),
            is_altered: false,
            fills: Fills::default(),
            reported_roles: BTreeSet::new(),
            trusted_roles: settings.trusted_roles,
            owner: settings.owner.clone(),
            origin_key: settings.owner,
            is_origin_published: false,
            advisory_lock: hash.get(0),
            is_lock_shared: false,
        })
    }

    pub(super) fn source_dialect(&self, table: &Table) -> &'static dyn Dialect {
        self.planner.source_dialect(table)
    }

    /// The name of the target table that takes the rows of this source table.
    pub(super) fn name_for(&self, table: &Table) -> QualifiedName {
        target_name(&table.name, self.source_dialect(table))
    }

    pub(super) fn cached_table(&self, schema: &TableSchema) -> Option<&Arc<TargetTable>> {
        let tables = self.tables.get(&schema.name)?;
        tables
            .iter()
            .find(|table| Arc::ptr_eq(&table.schema, schema) || table.schema == *schema)
    }

    pub(super) async fn find_table(&mut self, schema: &TableSchema) -> Result<Option<Arc<TargetTable>>> {
        self.prefetch(&[schema]).await?;
        Ok(self.cached_table(schema).cloned())
    }

    /// Returns the table to write, and creates it if it is missing.
    pub(super) async fn table(&mut self, schema: &TableSchema) -> Result<Arc<TargetTable>, WriteError> {
        let mut found = self.find_table(schema).await?;
        if found.is_none() {
            self.create_missing_table(schema).await?;
            found = self.find_table(schema).await?;
        }
        let table =
            found.ok_or_else(|| Error::transient(format!("the table for {} was dropped again", schema.name)))?;
        match table.obstacle(self.triggers) {
            Some(problem) => Err(Error::transient(problem).into()),
            None => Ok(table),
        }
    }

    async fn create_missing_table(&mut self, schema: &TableSchema) -> Result<(), WriteError> {
        let destination = self.prepare(schema).await?;
        let name = &destination.name;
        let object = format!("table {name}");
        for column in &schema.columns {
            let expression = column.generated.as_deref().unwrap_or_default();
            if let Some(refusal) = self.refusal_of_calls(&object, expression, None).await? {
                return Err(creation_error(Error::fatal(refusal)));
            }
        }
        self.is_altered = true;
        let table = self.planner.table_to_create(schema, &destination);
        if let Err(error) = create_table(&self.client, &table, self.source_dialect(schema)).await {
            let message = format!("cannot create {name}: {error}. {PROVIDE_IT}, or create the table there, and retry");
            return Err(creation_error(Error::new(error.severity, message)));
        }
        tracing::info!("created {name}");
        Ok(())
    }

    /// Runs statements that alter tables or types. Each is sent on its own, so none can bring a second along.
    pub(super) async fn run_alterations(&mut self, statements: &[String]) -> Result<(), WriteError> {
        // A table with checks still pending cannot be altered.
        self.check_deferred().await?;
        self.record_ddl_in_transaction();
        for statement in statements {
            if let Some(refusal) = self.refusal_of_statement("new column", statement, None).await? {
                return Err(creation_error(Error::fatal(refusal)));
            }
            self.client.execute(statement, &[]).await.map_err(alteration_error)?;
        }
        Ok(())
    }

    /// Runs a statement that begins or ends a transaction or a savepoint, and measures the round trip by it.
    async fn control(&mut self, sql: &str) -> Result<()> {
        let started = Instant::now();
        // A constraint that fails only at commit was added since the table was looked up, which a restart does again.
        self.client
            .batch_execute(sql)
            .await
            .map_err(|error| classify(error).into_transient())?;
        self.round_trip = self.round_trip.min(started.elapsed());
        Ok(())
    }
}

#[async_trait]
impl Target for PostgresTarget {
    fn dialect(&self) -> &'static dyn Dialect {
        &PostgresDialect
    }

    fn savepoints(&mut self) -> Option<&mut dyn Savepoints> {
        Some(self)
    }

    fn row_access(&mut self) -> Option<&mut dyn RowAccess> {
        Some(self)
    }

    fn handler_sql(&mut self) -> Option<&mut dyn HandlerSql> {
        Some(self)
    }

    fn portable(&mut self) -> Option<&mut dyn PortableTarget> {
        Some(self)
    }

    fn backfill(&mut self) -> Option<&mut dyn Backfill> {
        Some(self)
    }

    fn objects(&mut self) -> Option<&mut dyn ObjectWriter> {
        Some(self)
    }

    fn mirror(&mut self) -> Option<&mut dyn MirrorTarget> {
        Some(self)
    }

    /// It takes one round trip. An update that finds no row is made to fail, and the commit then rolls back.
    async fn update_and_commit(&mut self, update: &str, values: &[Value]) -> Result<bool> {
        let checked = format!("with updated as ({update} returning 1) select 1 / count(*) from updated");
        let statement = self.pipeline.statement(&checked).await.map_err(classify)?;
        crash_point("target-before-commit");

        // `try_join` starts the update first, and does not start the commit if the driver refuses the update's values.
        let updating = self.client.execute_raw(&statement, bind_all(values)).boxed();
        let committing = self.client.batch_execute("commit").map(Ok).boxed();
        let answers = try_join(updating, committing).await;
        self.pipeline.settle().await?;
        match answers {
            Ok((_, Ok(()))) => Ok(true),
            Ok((_, Err(error))) => Err(classify(error).into_transient()),
            Err(error) if error.code() == Some(&SqlState::DIVISION_BY_ZERO) => Ok(false),
            Err(error) => Err(classify(error)),
        }
    }

    async fn check(&mut self) -> Result<Vec<Finding>> {
        check::check_rights(&self.client, &self.own_table(origin::TABLE)).await
    }

    async fn check_table(&mut self, table: &TableSchema) -> Result<Vec<Finding>> {
        check::check_table(&self.client, table, self.triggers, &*self.planner).await
    }
}

#[async_trait]
impl Transactions for PostgresTarget {
    async fn begin(&mut self) -> Result<()> {
        self.is_altered = false;
        self.fills.clear();
        let shared = if self.is_lock_shared { "_shared" } else { "" };
        // What follows the lock must see what its last holder committed, whatever the server's default.
        let begin = format!(
            "begin isolation level read committed; set constraints all deferred; select pg_advisory_xact_lock{shared}('{}')",
            self.advisory_lock
        );
        self.pipeline.settle().await?;
        self.control(&begin).await
    }

    async fn commit(&mut self) -> Result<()> {
        self.pipeline.settle().await?;
        self.control("commit").await
    }

    async fn rollback(&mut self) -> Result<()> {
        // The failure of a statement that is being undone no longer matters.
        let _ = self.pipeline.settle().await;
        self.control("rollback").await
    }

    /// It writes a row for the captures that read the log, and settings for those that use triggers.
    async fn set_origin(&mut self, tag: &str, path: &str) -> Result<()> {
        let table = self.own_table(origin::TABLE);
        // One check is enough: a capture that is set up later finds the table, and publishes it.
        if !self.is_origin_published {
            check::require_published_origin(&self.client, &table).await?;
        }

        let upsert = format!(
            "insert into {table} values ($1, set_config('{}', $2, true), set_config('{}', $3, true))
             on conflict (apply) do update set tag = $2, path = $3",
            TAG_SETTING, PATH_SETTING
        );
        let statement = self.pipeline.statement(&upsert).await.map_err(classify)?;
        let client = self.client.clone();
        let values = [&self.origin_key, tag, path].map(str::to_owned);
        self.pipeline
            .post_request(async move { client.execute_raw(&statement, values).await.map(drop) });

        if !self.is_origin_published {
            self.is_origin_published = true;
            // What fails every time must be reported as itself, and not as the failure of what comes next.
            self.pipeline.settle().await?;
        }
        Ok(())
    }

    async fn check_deferred(&mut self) -> Result<(), WriteError> {
        self.client
            .batch_execute("set constraints all immediate; set constraints all deferred")
            .await
            .map_err(write_error)
    }

    async fn lock_out_others(&mut self) -> Result<()> {
        self.client
            .execute("select pg_advisory_lock($1)", &[&self.advisory_lock])
            .await
            .map_err(classify)?;
        Ok(())
    }

    async fn end_predecessors(&mut self) -> Result<()> {
        self.endpoint.end_predecessors(&self.client).await
    }

    async fn become_worker(&mut self, number: usize) -> Result<bool> {
        self.origin_key = format!("{} {number}", self.origin_key);
        self.is_lock_shared = true;
        self.client.batch_execute(WORKER_LOCK_TIMEOUT).await.map_err(classify)?;
        Ok(true)
    }
}

#[async_trait]
impl Savepoints for PostgresTarget {
    async fn savepoint(&mut self) -> Result<()> {
        self.pipeline.post("savepoint attempt");
        Ok(())
    }

    async fn release_savepoint(&mut self) -> Result<()> {
        self.pipeline.post("release attempt");
        Ok(())
    }

    async fn rollback_to_savepoint(&mut self) -> Result<()> {
        if self.is_altered {
            self.record_ddl_in_transaction();
        }
        self.pipeline.settle().await?;
        self.control("rollback to attempt; release attempt").await
    }
}
