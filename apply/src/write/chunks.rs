//! The way into the target, which the stream, a reload, a retry and a repair all take.

use freshet_connector::target::Cause;
use freshet_schemas::{Change, Result, TransactionChunk, crash_point};

use super::context::WriteContext;
use super::ddl;
use super::scheduler::{Grouping, Scheduler};
use crate::change::{affects_whole_table, has_object_change, row_of};
use crate::hold::Holds;
use crate::mirror;
use crate::outcome::{ExceptionCounters, Failure, Handled, Verdict, WriteReason};
use crate::ownership::{self, ChunkOutcome};
use crate::session::Session;
use crate::target::Destinations;
use crate::transform::history::is_incomplete;

/// Writes whole transactions of the stream, or the next chunk of a large one. See [`write_chunks`].
pub(crate) async fn write_transactions(
    session: &mut Session<'_>,
    chunks: &mut [TransactionChunk],
    exceptions: ExceptionCounters,
) -> Result<Vec<Verdict>> {
    write_chunks(session, chunks, exceptions, WriteReason::Stream, Grouping::Transactions).await
}

/// Writes each chunk whole or not at all, in order. Only the last may have a schema change.
///
/// Every change that may touch another writer's row passes here. There are fewer verdicts than chunks if the exception
/// queue fills up. It is for the caller to store the chunks that fail.
pub(crate) async fn write_chunks(
    session: &mut Session<'_>,
    chunks: &mut [TransactionChunk],
    exceptions: ExceptionCounters,
    write_reason: WriteReason,
    grouping: Grouping,
) -> Result<Vec<Verdict>> {
    prevent_loops(session, chunks).await?;
    let mut context = WriteContext::new(session.config, session.rules.rules().clone());
    context.decisions = ownership::guard(session.registry(), chunks, write_reason).await?;
    context.decisions.retried = (write_reason == WriteReason::Retry).then_some(exceptions.next);
    if write_reason == WriteReason::Retry {
        context.has_open_copy = session.state_store.writers.own().any(|writer| writer.copy.is_some());
    }
    // A truncate or a schema change must find every row before it written.
    context.may_postpone = write_reason == WriteReason::Stream
        && !context.decisions.tables.is_empty()
        && !changes_of(chunks).any(affects_whole_table);

    let mut lifted = Vec::new();
    if chunks.iter().any(|chunk| chunk.transaction.copy) {
        lifted = mirror::lift_checks(session, chunks).await?;
    }
    let mut verdicts = execute(session, &mut context, chunks, exceptions, grouping).await?;
    mirror::restore_checks(session, &lifted).await?;
    log_conflicts(session, verdicts.iter_mut().flatten()).await?;

    let mut written = Vec::new();
    for (chunk, verdict) in chunks.iter().zip(&verdicts) {
        if let Ok(handled) = verdict {
            written.push(ChunkOutcome {
                chunk,
                handled: Some(handled),
            });
        }
    }
    ownership::record_rows(&mut session.state_store, &context.decisions, &written, write_reason).await?;
    for (chunk, verdict) in chunks.iter_mut().zip(&verdicts) {
        if let Err(failure) = verdict
            && failure.error.kind == Cause::Held
        {
            context.decisions.restore_upserts(chunk);
        }
    }
    if let Some(last) = chunks.last() {
        let is_written = matches!(verdicts.get(chunks.len() - 1), Some(Ok(_)));
        follow_schema_changes(session, last, is_written).await?;
    }
    if write_reason == WriteReason::Retry && matches!(verdicts.last(), Some(Ok(_))) {
        // A copy's rows may have been held beyond its end.
        ddl::run_postponed_checks(session.config, &mut session.state_store.target).await?;
    }
    ddl::note_written_tables(&mut session.state_store.target, chunks);
    for (chunk, verdict) in chunks.iter().zip(&verdicts) {
        if let Ok(handled) = verdict {
            ddl::forget_steps(&mut session.state_store.target, chunk, handled).await?;
        }
    }
    Ok(verdicts)
}

/// Writes row changes of tables that need no ownership check, for a parallel worker. The caller logs the conflicts.
pub(super) async fn write_unguarded(
    session: &mut Session<'_>,
    chunks: &[TransactionChunk],
    exceptions: ExceptionCounters,
) -> Result<Vec<Verdict>> {
    prevent_loops(session, chunks).await?;
    let mut context = WriteContext::new(session.config, session.rules.rules().clone());
    execute(session, &mut context, chunks, exceptions, Grouping::Transactions).await
}

/// Stores the resolved conflicts. They are numbered, so those of earlier transactions must be visible by now.
pub(super) async fn log_conflicts(
    session: &mut Session<'_>,
    handled: impl IntoIterator<Item = &mut Handled>,
) -> Result<()> {
    let mut records = Vec::new();
    for handled in handled {
        records.append(&mut handled.records);
    }
    session.state_store.conflicts().insert(records).await
}

fn changes_of(chunks: &[TransactionChunk]) -> impl Iterator<Item = &Change> {
    chunks.iter().flat_map(|chunk| &chunk.changes)
}

/// Refuses to write what this apply's own capture reads, and records the rows' origin for other captures.
async fn prevent_loops(session: &mut Session<'_>, chunks: &[TransactionChunk]) -> Result<()> {
    session.refuse_self_writes(changes_of(chunks).filter_map(Change::table))?;
    if let Some(first) = chunks.iter().find(|chunk| !chunk.changes.is_empty()) {
        session.set_origin(&first.transaction).await?;
    }
    Ok(())
}

/// Finds out which chunks are held, and runs the statements of the others.
async fn execute(
    session: &mut Session<'_>,
    context: &mut WriteContext<'_>,
    chunks: &[TransactionChunk],
    exceptions: ExceptionCounters,
    grouping: Grouping,
) -> Result<Vec<Verdict>> {
    let state_store = &mut session.state_store;
    if let Some(last) = chunks.last() {
        ddl::store_fills(state_store, last, exceptions.next).await?;
        context.shared_tables = ddl::check_before_writing(context.config, state_store, last).await?;
    }
    if changes_of(chunks).filter_map(row_of).any(is_incomplete) {
        // Only the stream's session notes gaps, so if it knows of none, there is none.
        if context.decisions.retried.is_some() || state_store.writers.has_gaps() {
            state_store.writer_store().refresh().await?;
        }
        let writers = &state_store.writers;
        context.histories_with_gaps = writers.own_where(|writer| writer.last_row_before_gap.is_some());
    }
    let destinations = Destinations::of(&mut state_store.target, chunks).await?;
    let mut holds = Holds::new(chunks);
    if exceptions.open > 0 {
        holds.load(state_store, &destinations, exceptions.next).await?;
    }
    let scheduler = Scheduler::new(context, chunks, destinations, holds, exceptions, grouping);
    let mut verdicts = scheduler.run(&mut state_store.target).await?;

    // The last chunk of a large transaction may have gone in bulk, while an earlier one left a constraint to check.
    let ends_large_transaction = matches!(chunks, [chunk] if chunk.index > 0 && chunk.last);
    if ends_large_transaction && matches!(verdicts.as_slice(), [Ok(_)]) {
        let checked = state_store.target.check_deferred().await;
        if let Err(error) = checked {
            verdicts[0] = Err(Failure::new(error.into_data_error()?, None));
        }
    }
    Ok(verdicts)
}

/// Brings what apply knows about tables up to date with the chunk's schema changes.
async fn follow_schema_changes(session: &mut Session<'_>, chunk: &TransactionChunk, is_written: bool) -> Result<()> {
    if has_object_change(chunk) {
        crash_point("objects-applied");
        session.note_catalog_change();
    }
    for change in &chunk.changes {
        let Change::Schema(change) = change else { continue };
        crash_point("schema-change-applied");
        session.note_catalog_change();
        if is_written {
            ownership::follow_schema_change(&mut session.state_store, &chunk.transaction.source, change).await?;
        }
    }
    Ok(())
}
