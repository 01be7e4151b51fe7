//! Writes copied rows that take each other's unique values, so that none of them can be written first.

use std::collections::BTreeSet;

use freshet_connector::target::Cause;
use freshet_schemas::{Op, Result, RowChange, TransactionChunk};

use super::refused::RefusedRow;
use crate::change::row_of;
use crate::net::net;
use crate::outcome::{ExceptionCounters, WriteReason};
use crate::session::Session;
use crate::target::TargetConnection;
use crate::write::{Grouping, may_remove_briefly, write_chunks};

/// Each attempt leaves out the rows that the attempt before could not write.
const MAX_ATTEMPTS: usize = 8;

/// Removes the rows that have violated a constraint from the target, and writes them again.
///
/// Returns the rows that still fail.
pub(super) async fn exchange_unique_values(
    session: &mut Session<'_>,
    refused: Vec<RefusedRow>,
    exceptions: ExceptionCounters,
    write_reason: WriteReason,
) -> Result<Vec<RefusedRow>> {
    let mut candidates = Vec::from_iter((0..refused.len()).filter(|&index| is_candidate(&refused[index])));
    let first_change = candidates
        .first()
        .and_then(|&index| refused[index].chunk.changes.first());
    let Some(table) = first_change.and_then(|change| change.table()) else {
        return Ok(refused);
    };
    if !may_remove_briefly(&mut session.state_store.target, table).await? {
        return Ok(refused);
    }

    for _ in 0..MAX_ATTEMPTS {
        if candidates.len() < 2 {
            break;
        }
        let mut chunks = Vec::from_iter(candidates.iter().map(|&index| refused[index].chunk.clone()));
        let target = &mut session.state_store.target;
        target.savepoint().await?;
        let are_erased = erase_rows(target, &chunks).await?;
        if !are_erased {
            target.rollback_to_savepoint().await?;
            break;
        }
        let failed = write_all_or_undo(session, &mut chunks, exceptions, write_reason, Grouping::SingleRows).await?;
        if failed.is_empty() {
            return Ok(without_indexes(refused, &BTreeSet::from_iter(candidates)));
        }
        candidates = without_indexes(candidates, &failed);
    }
    Ok(refused)
}

/// A row that is still an upsert after the ownership check is the writer's own, and so may be removed.
fn is_candidate(row: &RefusedRow) -> bool {
    let mut changes = row.chunk.changes.iter().filter_map(row_of);
    row.failure.error.kind == Cause::Constraint && changes.all(|change| change.op == Op::Upsert)
}

fn without_indexes<T>(items: Vec<T>, indexes: &BTreeSet<usize>) -> Vec<T> {
    let kept = items
        .into_iter()
        .enumerate()
        .filter(|(index, _)| !indexes.contains(index));
    kept.map(|(_, item)| item).collect()
}

/// Returns false if the target refuses.
async fn erase_rows(target: &mut TargetConnection, chunks: &[TransactionChunk]) -> Result<bool> {
    let mut erases = Vec::new();
    for row in chunks.iter().flat_map(|chunk| &chunk.changes).filter_map(row_of) {
        let destination = target.prepare(&row.table).await?;
        erases.push((RowChange::erase(&row.table, row.new.clone()), destination));
    }
    for set in net(erases.iter().map(|(erase, destination)| (erase, &**destination))) {
        if let Err(error) = target.write(&set).await {
            error.into_data_error()?;
            return Ok(false);
        }
    }
    Ok(true)
}

/// Writes the chunks, and returns the indexes of those that fail.
///
/// It ends the caller's savepoint: that is released if all chunks are written, and rolled back otherwise.
pub(super) async fn write_all_or_undo(
    session: &mut Session<'_>,
    chunks: &mut [TransactionChunk],
    exceptions: ExceptionCounters,
    write_reason: WriteReason,
    grouping: Grouping,
) -> Result<BTreeSet<usize>> {
    let results = write_chunks(session, chunks, exceptions, write_reason, grouping).await?;
    let mut failed = BTreeSet::from_iter((0..results.len()).filter(|&index| results[index].is_err()));
    let state_store = &mut session.state_store;
    if let Err(error) = state_store.target.check_deferred().await {
        error.into_data_error()?;
        failed.extend(0..chunks.len());
    }
    if failed.is_empty() {
        state_store.target.release_savepoint().await?;
    } else {
        state_store.target.rollback_to_savepoint().await?;
        state_store.writer_store().read().await?;
    }
    Ok(failed)
}
