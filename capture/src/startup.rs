//! Opens the source and the stream, and makes sure that the source's log goes on where the stream ends.

use freshet_config::{CaptureConfig, Method};
use freshet_connector::source::LogRange;
use freshet_queue::{PendingLease, StreamWriter, TopicSet};
use freshet_runtime::Stage;
use freshet_schemas::{Error, Result, Severity};

use crate::checkpoint::{CaptureState, StoredState};
use crate::registry::{TableIds, TableRegistry};
use crate::source::{CaptureSource, CaptureStream};

/// Both ends of a capture, and what its last commit has stored.
pub(crate) struct Connections {
    pub source: CaptureSource,
    pub stream: CaptureStream,
    pub writer: StreamWriter,
    pub state: CaptureState,
    pub registry: TableRegistry,
}

pub(crate) async fn connect(
    stage: &Stage,
    config: &CaptureConfig,
    pending_lease: PendingLease<'_>,
) -> Result<Connections> {
    let mut source = CaptureSource::open(stage.context.prefix(), config).await?;
    // The log's range is read first: a predecessor may move it and the checkpoint on until it is fenced.
    let log = source.log_range().await;
    let initial_state = match &log {
        Ok(log) => Ok(StoredState(CaptureState::at_start_of(log))),
        Err(error) => Err(error.clone()),
    };
    let (writer, StoredState(mut state)) = StreamWriter::open(pending_lease, initial_state).await?;
    let log = log.map_err(|error| explain_missing_log(config, error))?;

    // Both need the predecessor to be fenced, and each opens a connection of its own.
    let database = config.source.clone()?;
    let (ended, registry) = tokio::join!(
        database.end_predecessors(),
        TableRegistry::read(stage.queue(), &stage.topic_set)
    );
    ended?;
    stage.record_commit(state.progress.take_delta());
    stage.requests.check_offset(state.progress.requests).await?;

    let mut registry = registry?;
    check_registry(&stage.topic_set, &state, &registry)?;
    if is_new(&state) {
        // These notes are of a stream whose checkpoint has been lost.
        for name in registry.names_where(|_| true) {
            registry.remove(&name);
        }
    }
    source.attach(stage, &registry)?;

    let newest = source.log_range().await?.newest;
    if let Some(gap) = state.stream.find_gap(&LogRange { newest, ..log }) {
        // A poll closes its own gap, unless it is not to copy without being asked.
        let may_copy = config.copy || state.stream.is_log_discarded();
        let (CaptureSource::Poll(polled), true) = (&mut source, may_copy) else {
            return Err(Error::gap(gap));
        };
        polled.start_afresh(state.stream.position).await?;
        registry.start_over(TableIds::Kept);
        state.stream.source = source.log_range().await?.identity;
        state.stream.recovery = None;
    }

    let stream = source.stream(state.stream.position, &state.stream.resume_token).await?;
    Ok(Connections {
        source,
        stream,
        writer,
        state,
        registry,
    })
}

fn is_new(state: &CaptureState) -> bool {
    !state.schema.has_initial_tables && state.stream.table_count == 0
}

/// Fails if the queue no longer has all notes of the tables.
pub(crate) fn check_registry(topic_set: &TopicSet, state: &CaptureState, registry: &TableRegistry) -> Result<()> {
    if registry.count() == state.stream.table_count || is_new(state) {
        return Ok(());
    }
    Err(Error::gap(format!(
        "the notes of the tables in {}.tables have been deleted",
        topic_set.owner
    )))
}

/// The stream has begun, so a source that asks for `freshet setup` now has lost its log.
pub(crate) fn explain_missing_log(config: &CaptureConfig, error: Error) -> Error {
    let needs_setup = !config.method.is_some_and(Method::polls);
    if needs_setup && error.severity == Severity::Usage {
        return Error::gap(
            "what `freshet setup` installed at the source has been removed, or the source has been restored or replaced",
        );
    }
    error
}
