//! Capture turns a source's committed changes into a stream of records.
//!
//! ```text
//! a database's log                ┌── row changes ──────► router ────┐
//!        │                        ├── table definitions ► schema ────┤
//!        ├──► source ──► capture ─┼── snapshots ────────► snapshot ──┼──► output ──► the queue
//!        │      ▲       (the loop)└── control requests ─► requests ──┘    (rules)        │
//!     polled    └──────────────────── the position, once it is committed ────────────────┘
//! ```
//!
//! # The way of a row
//!
//! 1. `source` reads a batch of events from the database's log. Where there is no log, `polled` builds one.
//! 2. `capture` hands each event to the part that deals with it. A row change goes to the `router`.
//! 3. `router` looks the table up in the `registry`. It passes the change on, or turns it into an upsert while the
//!    table is being copied, or skips it because a copy brings the row.
//! 4. `output` runs the rules on the change, and adds it to the open transaction.
//! 5. `capture` has `output` commit the records, the `checkpoint` and the `registry` to the queue in one transaction.
//! 6. Only then does `source` acknowledge the position, so that the database can release its log.
//!
//! A crash between the last two steps makes the source keep some log that is no longer needed, and nothing else: a
//! restart asks for changes from the queue's position, not from the source's.
//!
//! # Who owns what
//!
//! | Module | Job | State |
//! |---|---|---|
//! | `source` | Reads events and acknowledges positions | The connections, and the events not yet handled |
//! | `schema` | Sends schema changes, and finds new and dropped tables | What the last catalog check found |
//! | `snapshot` | Copies tables, in turns with the stream | The commits that a snapshot may still lack |
//! | `requests` | Runs `freshet send`, `reload` and `compare` | The requests that wait for their position |
//! | `output` | Runs the rules and writes records | The open transaction, the position and the counts |
//! | `registry` | Knows each table's definition and how far its copy has got | The loop lends it to the others |
//!
//! `startup` opens the source and the stream, and checks that they belong together. `reload` decides when a table must
//! be copied again. `baseline`, `backlog`, `tables` and `recovery` serve `freshet setup`, `compare`, `reload` and
//! `recover`.

mod backlog;
mod baseline;
mod capture;
mod checkpoint;
mod migration;
mod output;
mod polled;
mod recovery;
mod registry;
mod reload;
mod requests;
mod router;
mod schema;
mod sent_row;
mod snapshot;
mod source;
mod startup;
mod tables;

use std::pin::Pin;

use freshet_config::{CaptureConfig, Method};
use freshet_connector::TableDescription;
use freshet_connector::source::Installer;
use freshet_connector::target::Access;
use freshet_queue::{Queue, TopicSet};
use freshet_runtime::{Context, Place, Stage};
use freshet_schemas::{Position, QualifiedName, Result, Severity};

use crate::capture::Capture;
use crate::registry::TableRegistry;
use crate::source::CaptureSource;

pub use backlog::Backlog;
pub use baseline::{needs_baseline, record_baseline};
pub use recovery::{CaptureGap, Loss, TableSurvey, close_gap, discard_log, find_gap};
pub use source::{OpenSource, source_settings};
pub use tables::Tables;

/// Fails if a capture that has no checkpoint must not begin its stream. That depends on the other entries.
pub type NewStreamGuard = Box<dyn Fn(CaptureConfig) -> Verdict + Send + Sync>;
type Verdict = Pin<Box<dyn Future<Output = Result<()>> + Send>>;

/// Runs a capture whose stream may begin at any time, since no rule hides anything in it.
pub async fn run(context: Context, config: CaptureConfig) -> Result<()> {
    run_guarded(context, config, Box::new(admit_any_stream)).await
}

fn admit_any_stream(_: CaptureConfig) -> Verdict {
    Box::pin(std::future::ready(Ok(())))
}

/// Runs a capture until it is stopped. After a transient error, it starts again from its checkpoint.
pub async fn run_guarded(context: Context, config: CaptureConfig, guard: NewStreamGuard) -> Result<()> {
    config.source.clone()?;
    let topic_set = TopicSet::stream(context.prefix(), &config.name);
    let stage = Stage::new(context, &config.name, topic_set, config.rules.as_ref())?;
    freshet_runtime::supervise(&stage, || run_attempt(&stage, &config, &guard)).await
}

async fn run_attempt(stage: &Stage, config: &CaptureConfig, guard: &NewStreamGuard) -> Result<()> {
    let live = &stage.context.config;
    let edited = live.current(|all| all.captures.iter().find(|capture| capture.name == config.name));
    let config = edited.as_ref().unwrap_or(config);
    freshet_runtime::admit_tables(stage, config).await?;
    let pending_lease = stage.pending_lease().await?;
    if pending_lease.is_new {
        let _asking = stage.activity(Place::Stage, "finding out whether this is a first start");
        let stop = stage.stop();
        let Some(verdict) = stop.run_until_cancelled(guard(config.clone())).await else {
            return Ok(());
        };
        verdict?;
    }
    // It has the incarnation, since two pipelines that have the same names must not end each other's connections.
    let entry = format!("{} {}", stage.topic_set.owner, pending_lease.incarnation);
    let database = config.source.clone()?.for_attempt(entry);
    let application = source_settings(stage.context.prefix(), config).application();
    stage.watch_database(database.clone(), application, Access::ReadOnly);
    let config = CaptureConfig {
        source: Ok(database),
        ..config.clone()
    };
    let starting = stage.activity(Place::Database, "opening the source and the stream");
    let connections = startup::connect(stage, &config, pending_lease).await?;
    drop(starting);
    Capture::new(stage, &config, connections).run().await
}

/// Opens the source for `freshet check`, `setup` and `teardown`.
pub async fn installer(prefix: &str, config: &CaptureConfig) -> Result<Box<dyn Installer>> {
    let source = CaptureSource::open(prefix, config).await?;
    Ok(source.into_installer())
}

/// Returns false if the source has nothing of this capture's, or the poll no state file. In doubt, it returns true.
pub async fn may_have_been_read(prefix: &str, config: &CaptureConfig) -> bool {
    if config.method.is_some_and(Method::polls) {
        return config.polling.state.exists();
    }
    let Ok(CaptureSource::Log(mut source)) = CaptureSource::open(prefix, config).await else {
        return true;
    };
    let log = source.log_range().await;
    let lacks_log = log.is_err_and(|error| error.severity == Severity::Usage);
    // The log may have been lost along with the queue.
    !lacks_log || source.has_traces_of_setup().await.unwrap_or(true)
}

/// Returns a position that includes every transaction that the source has committed so far.
pub async fn current_position(prefix: &str, config: &CaptureConfig) -> Result<Position> {
    CaptureSource::open(prefix, config).await?.current_position().await
}

/// Returns the bytes of log, or of the change table, that the source keeps for this capture, if it keeps any.
pub async fn held_bytes(prefix: &str, config: &CaptureConfig) -> Result<Option<u64>> {
    let database = config.source.clone()?;
    if config.method.is_some_and(Method::polls) {
        return Ok(None);
    }
    database.held_bytes(source_settings(prefix, config)).await
}

/// Opens the tables at the server whose log the capture reads. Another of the listed hosts may be behind that one.
pub async fn tables_at_log_server(prefix: &str, config: &CaptureConfig) -> Result<Tables> {
    if config.method.is_some_and(Method::polls) {
        return Tables::connect(config).await;
    }
    let database = config.source.clone()?;
    let _pin = database.pin_to_log_server(source_settings(prefix, config)).await?;
    Tables::connect(config).await
}

/// Returns the definitions of the tables as the readers of the capture's stream know them.
pub async fn registered_tables(
    queue: &dyn Queue,
    prefix: &str,
    config: &CaptureConfig,
) -> Result<Vec<TableDescription>> {
    let registry = TableRegistry::read(queue, &TopicSet::stream(prefix, &config.name)).await?;
    Ok(registry.all().map(|table| table.description.clone()).collect())
}

/// Returns the tables that are being copied, or wait for their copy, as of the capture's last commit.
pub async fn pending_copies(queue: &dyn Queue, topic_set: &TopicSet) -> Result<Vec<QualifiedName>> {
    let registry = TableRegistry::read(queue, topic_set).await?;
    Ok(registry.copying().iter().cloned().collect())
}

/// Returns a message with the remedy for each table that waits for `freshet reload`.
pub async fn awaited_reloads(queue: &dyn Queue, prefix: &str, config: &CaptureConfig) -> Result<Vec<String>> {
    if config.copy {
        return Ok(Vec::new());
    }
    let registry = TableRegistry::read(queue, &TopicSet::stream(prefix, &config.name)).await?;
    let tables = registry.awaiting_reload().iter();
    Ok(tables.map(|table| reload::reload_request(config, table)).collect())
}
