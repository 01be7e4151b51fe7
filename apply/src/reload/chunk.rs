//! Writes a chunk of a copy. Its rows do not depend on each other, so one that fails is set aside alone.

use freshet_connector::target::Cause;
use freshet_schemas::{Change, CopyReason, Result, TableSchema, TransactionChunk};

use super::exchange::exchange_unique_values;
use super::first_rows::FirstRows;
use super::null_keys::NullKeyRows;
use super::parents_first::parents_first;
use super::postponed::postpone;
use super::refused::{RefusedRow, store_refused_rows};
use super::single_rows::transform_singly;
use crate::change::row_of;
use crate::commit::{Counters, count_transformed, count_written};
use crate::exceptions::copied_rows::{has_earlier_equal_rows, needs_empty_table, set_needs_empty_table};
use crate::exceptions::transformed_schema;
use crate::outcome::{Failure, Handled, WriteReason};
use crate::ownership::{Ownership, has_rows};
use crate::session::Session;
use crate::state_store::StateStore;
use crate::transform::TransformCounts;
use crate::write::{Grouping, write_chunks};

/// Says how a chunk is to be written.
#[derive(Clone, Copy)]
pub(crate) struct ChunkMode {
    pub write_reason: WriteReason,
    /// Whether apply's rules have already run on the chunk.
    pub is_transformed: bool,
    /// Whether the table has no key, and has been emptied for this copy. Its old rows cannot be told apart, so they
    /// all stay unless all the new ones can be written.
    pub replaces_all_rows: bool,
}

pub(crate) enum ChunkResult {
    /// The chunk has been written, but for these rows.
    Written(Vec<RefusedRow>),
    Failed(ChunkFailure),
}

impl ChunkResult {
    fn failed(failure: Failure, is_transformed: bool) -> Self {
        Self::Failed(ChunkFailure {
            failure,
            is_transformed,
        })
    }
}

/// Why a chunk has to become an exception as a whole.
pub(crate) struct ChunkFailure {
    pub failure: Failure,
    /// Whether apply's rules have run on the chunk.
    pub is_transformed: bool,
}

/// Whether this is the first chunk of the reload of a table without a key.
pub(crate) fn starts_with_truncate(chunk: &TransactionChunk) -> bool {
    matches!(chunk.changes.first(), Some(Change::Truncate(_)))
}

/// Notes on a chunk that has just arrived whether its copy needs an empty table, or fills an empty history.
pub(crate) fn label_chunk(session: &mut Session<'_>, chunk: &mut TransactionChunk) {
    let Some(table) = transformed_table(session, chunk) else {
        return;
    };
    let ownership = session
        .registry()
        .ownership(&chunk.transaction.source, &table.origin(), &table);
    let must_be_empty = ownership.copy().is_some_and(|copy| copy.needs_empty_table);
    if chunk.index == 0 && must_be_empty && !is_joined_since_begin(&ownership) {
        set_needs_empty_table(&mut chunk.transaction);
    }
    if ownership.writer.is_some_and(|writer| writer.fills_history) {
        chunk.transaction.clear_recovery();
    }
}

/// Whether a first copy found its table empty, and another writer has come since. A fan-in can put that writer's rows
/// between the copy's begin and its own rows.
fn is_joined_since_begin(ownership: &Ownership) -> bool {
    let is_first = ownership.copy().is_some_and(|copy| copy.reason == CopyReason::First);
    let writer = ownership.writer.as_ref();
    let began_empty = writer.is_some_and(|writer| !writer.has_copied && !writer.has_preexisting_rows);
    is_first && began_empty && !ownership.others.is_empty()
}

#[derive(Default)]
pub(crate) struct ChunkWriter {
    pub first_rows: FirstRows,
    null_key_rows: NullKeyRows,
}

impl ChunkWriter {
    /// Writes a chunk from the stream, and stores the rows that fail as exceptions.
    pub async fn write_from_stream(
        &mut self,
        session: &mut Session<'_>,
        chunk: &mut TransactionChunk,
        replaces_all_rows: bool,
        counters: &mut Counters<'_>,
    ) -> Result<Option<ChunkFailure>> {
        let mode = ChunkMode {
            write_reason: WriteReason::Stream,
            is_transformed: false,
            replaces_all_rows,
        };
        match self.write(session, chunk, mode, counters).await? {
            ChunkResult::Written(refused) => {
                store_refused_rows(session, refused, counters).await?;
                Ok(None)
            }
            ChunkResult::Failed(failure) => Ok(Some(failure)),
        }
    }

    /// Writes the rows that can be written: all at once if possible, and otherwise one by one.
    pub async fn write(
        &mut self,
        session: &mut Session<'_>,
        chunk: &mut TransactionChunk,
        mode: ChunkMode,
        counters: &mut Counters<'_>,
    ) -> Result<ChunkResult> {
        if chunk.index == 0 {
            self.null_key_rows.begin_transaction();
        }
        let write_reason = mode.write_reason;
        // Such labels go by the rows' places in the chunk, which the rules may shift.
        if has_earlier_equal_rows(&chunk.transaction) {
            return self
                .write_singly(session, chunk.clone(), mode.is_transformed, write_reason, counters)
                .await;
        }
        // What a retry cannot write stays in its exception as it was before the rules.
        let untransformed = (!mode.is_transformed && write_reason == WriteReason::Retry).then(|| chunk.clone());
        let transform_counts = match transform(session, chunk, mode.is_transformed) {
            Ok(transform_counts) => transform_counts,
            Err(failure) => {
                if rule_failure_stops_chunk(session, chunk, &failure, mode).await? {
                    return Ok(ChunkResult::failed(failure, false));
                }
                return self
                    .write_singly(session, chunk.clone(), false, write_reason, counters)
                    .await;
            }
        };
        if let Some(failure) = refuse_doubling(session, chunk).await? {
            count_transformed(counters.progress, &transform_counts);
            return Ok(ChunkResult::failed(failure, true));
        }

        let matched = self.null_key_rows.skip_present_rows(session, chunk).await?;
        let chunks = std::slice::from_mut(chunk);
        let mut results = write_chunks(
            session,
            chunks,
            *counters.exceptions,
            write_reason,
            Grouping::Transactions,
        )
        .await?;
        let failure = match results.pop().transpose() {
            Ok(handled) => {
                count_transformed(counters.progress, &transform_counts);
                count_written(counters.progress, chunk, &handled.unwrap_or_default());
                return Ok(ChunkResult::Written(Vec::new()));
            }
            Err(failure) => failure,
        };
        let has_present_rows = matched.has_present_rows();
        self.null_key_rows.restore(chunk, matched);

        if let Some(untransformed) = untransformed
            && !mode.replaces_all_rows
        {
            return self
                .write_singly(session, untransformed, false, write_reason, counters)
                .await;
        }
        count_transformed(counters.progress, &transform_counts);
        if mode.replaces_all_rows || concerns_all_rows(&mut session.state_store, chunk, &failure).await? {
            return Ok(ChunkResult::failed(failure, true));
        }
        let may_all_wait = may_wait(&failure, write_reason) && !has_present_rows;
        if may_all_wait && refers_to_itself(&mut session.state_store, chunk).await? {
            // Trying each row would be slow, and in vain for all that refer to a later one.
            let is_postponed = postpone(session.registry(), chunk).await?;
            if is_postponed {
                count_written(counters.progress, chunk, &Handled::default());
                return Ok(ChunkResult::Written(Vec::new()));
            }
        }
        self.write_singly(session, chunk.clone(), true, write_reason, counters)
            .await
    }

    /// Writes each row on its own. A row that violates a constraint is postponed if it can be.
    async fn write_singly(
        &mut self,
        session: &mut Session<'_>,
        chunk: TransactionChunk,
        is_transformed: bool,
        write_reason: WriteReason,
        counters: &mut Counters<'_>,
    ) -> Result<ChunkResult> {
        let ends_large_transaction = chunk.last && chunk.index > 0;
        let single_rows = match transform_singly(session, chunk, is_transformed, counters.progress) {
            Ok(single_rows) => single_rows,
            Err(failure) => return Ok(ChunkResult::failed(failure, false)),
        };
        let mut refused = single_rows.refused;
        let mut rows = Vec::new();
        for (index, mut chunk) in single_rows.passed {
            self.null_key_rows.skip_present_rows(session, &mut chunk).await?;
            if !chunk.changes.is_empty() {
                rows.push((index, chunk));
            }
        }

        let rows = parents_first(&mut session.state_store.target, rows).await?;
        let (indexes, mut chunks): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
        let exceptions = counters.exceptions.without_limit();
        let results = write_chunks(session, &mut chunks, exceptions, write_reason, Grouping::SingleRows).await?;
        for ((index, chunk), result) in indexes.into_iter().zip(chunks).zip(results) {
            let failure = match result {
                Ok(handled) => {
                    count_written(counters.progress, &chunk, &handled);
                    continue;
                }
                Err(failure) => failure,
            };
            if may_wait(&failure, write_reason) {
                let is_postponed = postpone(session.registry(), &chunk).await?;
                if is_postponed {
                    count_written(counters.progress, &chunk, &Handled::default());
                    continue;
                }
            }
            refused.push(RefusedRow {
                index,
                chunk,
                failure,
                is_transformed: true,
            });
        }

        if write_reason == WriteReason::Retry {
            refused = exchange_unique_values(session, refused, exceptions, write_reason).await?;
        }
        if ends_large_transaction {
            let checked = session.state_store.target.check_deferred().await;
            if let Err(error) = checked {
                let failure = Failure::new(error.into_data_error()?, None);
                return Ok(ChunkResult::failed(failure, is_transformed));
            }
        }
        refused.sort_by_key(|row| row.index);
        self.null_key_rows.label_refused(&mut refused);
        // These come last, since an exception blames its first row.
        refused.extend(single_rows.waiting);
        Ok(ChunkResult::Written(refused))
    }
}

/// Runs the rules on the chunk, unless they have run.
fn transform(
    session: &mut Session<'_>,
    chunk: &mut TransactionChunk,
    is_transformed: bool,
) -> Result<TransformCounts, Failure> {
    if is_transformed {
        return Ok(TransformCounts::default());
    }
    session.transform(chunk)
}

fn table_of(chunk: &TransactionChunk) -> Option<&TableSchema> {
    chunk.changes.first()?.table()
}

/// Returns the table that the rules will make of the chunk's.
fn transformed_table(session: &Session<'_>, chunk: &TransactionChunk) -> Option<TableSchema> {
    transformed_schema(&session.rules, table_of(chunk)?, false)
}

/// Whether a failure is one that the end of the copy may resolve.
fn may_wait(failure: &Failure, write_reason: WriteReason) -> bool {
    failure.error.kind == Cause::Constraint && write_reason == WriteReason::Stream
}

/// Whether the other rows must not be written either, after the rules have failed on one.
async fn rule_failure_stops_chunk(
    session: &mut Session<'_>,
    chunk: &TransactionChunk,
    failure: &Failure,
    mode: ChunkMode,
) -> Result<bool> {
    if mode.replaces_all_rows {
        return Ok(true);
    }
    if needs_empty_table(&chunk.transaction) {
        let Some(table) = transformed_table(session, chunk) else {
            return Ok(true);
        };
        if has_rows(&mut session.state_store.target, &table).await? {
            return Ok(true);
        }
    }
    Ok(failure.error.kind == Cause::SchemaMismatch)
}

/// Returns a failure if the chunk needs an empty table, and the table has rows and no key.
async fn refuse_doubling(session: &mut Session<'_>, chunk: &TransactionChunk) -> Result<Option<Failure>> {
    let Some(table) = table_of(chunk).filter(|_| needs_empty_table(&chunk.transaction)) else {
        return Ok(None);
    };
    let destination = session.state_store.target.prepare(table).await?;
    if !destination.key.is_empty() {
        return Ok(None);
    }
    if !has_rows(&mut session.state_store.target, table).await? {
        forget_preexisting_rows(&mut session.state_store, &chunk.transaction.source, table).await?;
        return Ok(None);
    }
    let problem = format!(
        "{} has no key and already holds rows, which its copy would double or remove. Empty it at the target, and \
         retry. Or discard this to keep it as it is",
        session.state_store.name_of(table)
    );
    Ok(Some(Failure::new(Cause::RowExists.because(problem), Some(0))))
}

/// Records that the rows which the table had before its writer came have been removed.
async fn forget_preexisting_rows(state_store: &mut StateStore, source: &str, table: &TableSchema) -> Result<()> {
    state_store.writer_store().refresh().await?;
    let name = state_store.name_of(table);
    let writer = state_store.writers.find(&name, source, &table.origin());
    let Some(mut writer) = writer.filter(|writer| writer.has_preexisting_rows).cloned() else {
        return Ok(());
    };
    writer.has_preexisting_rows = false;
    state_store.writer_store().save(&writer).await
}

/// Whether the failure is not that of particular rows, so that writing them one by one cannot help.
async fn concerns_all_rows(state_store: &mut StateStore, chunk: &TransactionChunk, failure: &Failure) -> Result<bool> {
    let Some(table) = table_of(chunk) else {
        return Ok(true);
    };
    match failure.error.kind {
        Cause::SchemaMismatch => Ok(true),
        Cause::Held => {
            let name = state_store.name_of(table);
            state_store.exceptions().holds_table(&name).await
        }
        // A deferred constraint does not say which chunk of a large transaction has violated it.
        _ => Ok(failure.change.is_none() && !chunk.is_whole()),
    }
}

async fn refers_to_itself(state_store: &mut StateStore, chunk: &TransactionChunk) -> Result<bool> {
    let Some(row) = chunk.changes.iter().find_map(row_of) else {
        return Ok(false);
    };
    let destination = state_store.target.prepare(&row.table).await?;
    Ok(destination.enforces_reference_to_itself)
}
