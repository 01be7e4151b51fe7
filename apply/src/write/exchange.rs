//! Writes a transaction in which rows take each other's unique values, so that none of them can be written first.
//!
//! A poll gives such transactions, since it does not see the steps by which the source has got there. A mirror has the
//! source's unique keys all the same. So the rows are removed before the other changes, and come back after them.

use std::collections::HashSet;

use freshet_connector::target::{Destination, WriteError};
use freshet_rules::Hook;
use freshet_schemas::{Change, Op, QualifiedName, Result, RowChange, TableSchema, TransactionChunk};

use super::context::WriteContext;
use super::row::RowWriter;
use super::statements::send;
use crate::change::{ChangeId, affects_whole_table, row_of};
use crate::outcome::{Handled, Verdict};
use crate::target::{Destinations, TargetConnection};

/// Writes a chunk that has broken a constraint in this other way, whole or not at all.
///
/// Returns `None` if it has no rows that could be exchanged, or if the target refuses that too.
pub(super) async fn write_by_exchange(
    target: &mut TargetConnection,
    context: &WriteContext<'_>,
    chunk: &TransactionChunk,
    destinations: &Destinations,
) -> Result<Option<Verdict>> {
    // A copy exchanges its rows at its end.
    if !context.config.mirrors || chunk.transaction.copy || chunk.changes.iter().any(affects_whole_table) {
        return Ok(None);
    }
    let rows = rows_to_exchange(target, context, chunk, destinations).await?;
    if rows.len() < 2 {
        return Ok(None);
    }

    target.savepoint().await?;
    let verdict = match write_around(target, context, chunk, destinations, &rows).await {
        Ok(verdict) => verdict,
        Err(error) => {
            error.into_data_error()?;
            None
        }
    };
    if matches!(verdict, Some(Ok(_))) {
        target.release_savepoint().await?;
    } else {
        target.rollback_to_savepoint().await?;
    }
    Ok(verdict)
}

/// A row may go for a moment only if nothing at the target reacts, and all its columns come back.
pub(crate) async fn may_remove_briefly(target: &mut TargetConnection, table: &TableSchema) -> Result<bool> {
    let destination = target.prepare(table).await?;
    let at_target = target.describe(table).await?;
    let has_more_columns = at_target.is_some_and(|found| found.columns.len() > table.columns.len());
    Ok(!destination.has_triggers_or_foreign_keys && destination.deleted_column.is_none() && !has_more_columns)
}

/// Removes the rows, writes the chunk's other changes, and writes the rows as their changes leave them.
async fn write_around(
    target: &mut TargetConnection,
    context: &WriteContext<'_>,
    chunk: &TransactionChunk,
    destinations: &Destinations,
    rows: &[&RowChange],
) -> Result<Option<Verdict>, WriteError> {
    let mut handled = Handled::default();
    for &row in rows {
        // The delete compares the old values, as the update would have.
        let removal = match row.op {
            Op::Update => RowChange::delete(&row.table, row.old.clone()),
            _ => RowChange::erase(&row.table, row.new.clone()),
        };
        if !send(target, &removal).await? {
            return Ok(None);
        }
        handled.exchanged.insert(ChangeId::of(row));
    }

    let writer = RowWriter::new(target, context, chunk, handled);
    let verdict = writer.apply_chunk(destinations).await?;
    if verdict.is_err() {
        return Ok(Some(verdict));
    }

    for &row in rows {
        let insert = RowChange::insert(&row.table, row.latest_row());
        if !send(target, &insert).await? {
            return Ok(None);
        }
    }
    if chunk.last {
        target.check_deferred().await?;
    }
    Ok(Some(verdict))
}

async fn rows_to_exchange<'c>(
    target: &mut TargetConnection,
    context: &WriteContext<'_>,
    chunk: &'c TransactionChunk,
    destinations: &Destinations,
) -> Result<Vec<&'c RowChange>> {
    let mut seen_tables = HashSet::new();
    let mut rows = Vec::new();
    for change in &chunk.changes {
        let Change::Row(first) = change else { continue };
        let table = &first.table;
        if !seen_tables.insert(&table.name) {
            continue;
        }
        let Some(destination) = destinations.get(table) else {
            continue;
        };
        let has_exact_key = destination.key_is_unique && destination.inexact_key.is_empty();
        let is_plain = context.partly_owned(table).is_none() && context.handler(Hook::Dml, change).is_none();
        let mut changes = changes_of(chunk, &table.name);
        if !has_exact_key || !is_plain || !are_independent(&changes, destination) {
            continue;
        }

        changes.retain(|row| may_take_unique_value(row, destination) && !context.decisions.skips(row));
        let are_whole = changes.iter().all(|row| has_every_value(row));
        if changes.len() > 1 && are_whole && may_remove_briefly(target, table).await? {
            rows.append(&mut changes);
        }
    }
    Ok(rows)
}

fn changes_of<'c>(chunk: &'c TransactionChunk, table: &QualifiedName) -> Vec<&'c RowChange> {
    let rows = chunk.changes.iter().filter_map(row_of);
    rows.filter(|row| row.table.name == *table).collect()
}

/// Whether each change has a row of its own, as in a poll. Only then do they give the same table in any order.
fn are_independent(changes: &[&RowChange], destination: &Destination) -> bool {
    let mut keys = HashSet::new();
    for row in changes {
        let key = Vec::from_iter(destination.key.iter().map(|&column| &row.identifying_row()[column]));
        let moves = row.op == Op::Update && alters(row, &destination.key);
        if moves || !keys.insert(key) {
            return false;
        }
    }
    true
}

fn may_take_unique_value(row: &RowChange, destination: &Destination) -> bool {
    let inexact = destination.inexact_unique_indexes.iter().map(|index| &index.columns);
    let mut unique_keys = destination.other_keys.iter().chain(inexact);
    match row.op {
        Op::Update => unique_keys.any(|columns| alters(row, columns)),
        Op::Upsert => unique_keys.next().is_some(),
        Op::Insert | Op::Delete | Op::Erase => false,
    }
}

fn alters(update: &RowChange, columns: &[usize]) -> bool {
    columns
        .iter()
        .any(|&column| *update.latest(column) != update.old[column])
}

fn has_every_value(row: &RowChange) -> bool {
    (0..row.table.columns.len()).all(|column| row.latest(column).is_present())
}
