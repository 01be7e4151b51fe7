//! Inserts the waiting chunks of a first copy as one set, while the table has no rows but those of that copy.
//!
//! No row can then conflict, be held or be another writer's, so none needs a decision of its own. The chunks stay
//! untouched until the target has taken all their rows. If it refuses one, they are written one by one as usual.

use std::borrow::Cow;
use std::sync::Arc;
use std::{mem, slice};

use foldhash::{HashSet, HashSetExt};
use freshet_connector::target::{Action, RowSet, SetRow};
use freshet_runtime::{CounterKey, Counts};
use freshet_schemas::{Op, Result, RowChange, TableSchema, TransactionChunk, Value};

use crate::change::row_of;
use crate::commit::Counters;
use crate::mirror;
use crate::net::Key;
use crate::ownership::GuardedTable;
use crate::session::Session;
use crate::state_store::{claims, postponed};
use crate::transform::TransformCounts;

/// Fewer rows gain too little to risk writing them twice.
const MIN_ROWS: usize = 1_000;

#[derive(Default)]
pub(crate) struct FirstRows {
    /// The number of the last copy of which the target has refused a row. It is likely to refuse more.
    refused_copy: Option<i64>,
}

/// The first row of the chunks, after the transform step. It stands for them all.
struct Sample {
    chunk: TransactionChunk,
    transform_counts: TransformCounts,
}

impl FirstRows {
    /// Takes chunks that follow each other in the stream. It writes, counts and empties the first of them, and those
    /// after it that are of the same copy. Or else it leaves them all as they are.
    pub async fn write(
        &mut self,
        session: &mut Session<'_>,
        mut chunks: Vec<&mut TransactionChunk>,
        counters: &mut Counters<'_>,
    ) -> Result<()> {
        if counters.exceptions.open > 0 {
            return Ok(());
        }
        chunks.truncate(count_alike(&chunks));
        let row_count: usize = chunks.iter().map(|chunk| chunk.changes.len()).sum();
        if row_count < MIN_ROWS {
            return Ok(());
        }
        let Some(sample) = Sample::of(session, chunks[0]) else {
            return Ok(());
        };
        let Some(table) = find_unclaimed_table(session, &sample).await? else {
            return Ok(());
        };
        let copy_number = table.ownership.copy().map(|copy| copy.number);
        if copy_number == self.refused_copy {
            return Ok(());
        }
        let Some(set) = as_set(&table, &chunks, row_count) else {
            return Ok(());
        };

        let is_inserted = insert_all_or_none(session, &sample, set).await?;
        if !is_inserted {
            self.refused_copy = copy_number;
            return Ok(());
        }
        sample.count(counters, row_count);
        let written = Vec::from_iter(chunks.into_iter().map(|chunk| mem::take(&mut chunk.changes)));
        // Freeing this many rows takes milliseconds, for which the target would wait.
        tokio::task::spawn_blocking(move || drop(written));
        Ok(())
    }
}

impl Sample {
    /// Returns `None` unless the transform step passes every row with the values that it has.
    fn of(session: &mut Session<'_>, chunk: &TransactionChunk) -> Option<Self> {
        let first = chunk.changes.first()?;
        if !session.rules.rules().at_most_renames(&first.table()?.name) {
            return None;
        }
        let mut chunk = TransactionChunk {
            transaction: chunk.transaction.clone(),
            index: 0,
            last: true,
            changes: vec![first.clone()],
        };
        let transform_counts = session.transform(&mut chunk).ok()?;
        let before = row_of(first)?;
        let after = first_row(&chunk)?;
        let is_unchanged = after.op == before.op && after.new == before.new;
        is_unchanged.then_some(Self {
            chunk,
            transform_counts,
        })
    }

    fn count(&self, counters: &mut Counters<'_>, row_count: usize) {
        let key = CounterKey::of(&self.chunk.changes[0]);
        let counts = Counts {
            delivered: row_count as u64,
            ..Counts::default()
        };
        counters.progress.count([(key, counts)]);
        for _ in 0..row_count {
            self.transform_counts.matches.add_to(&mut counters.progress.rules);
        }
    }
}

fn first_row(chunk: &TransactionChunk) -> Option<&RowChange> {
    row_of(chunk.changes.first()?)
}

/// Counts the chunks at the start that have copied rows of one table, and that the transform step cannot tell apart.
fn count_alike(chunks: &[&mut TransactionChunk]) -> usize {
    let Some(first) = chunks.first() else { return 0 };
    let Some(row) = first_row(first) else { return 0 };
    let is_alike = |chunk: &TransactionChunk| {
        let transaction = &chunk.transaction;
        let is_plain_copy = transaction.copy && transaction.attributes.is_empty() && chunk.is_whole();
        let has_same_origin =
            transaction.source == first.transaction.source && transaction.path == first.transaction.path;
        is_plain_copy && has_same_origin && first_row(chunk).is_some_and(|other| other.table == row.table)
    };
    chunks.iter().take_while(|chunk| is_alike(chunk)).count()
}

/// Returns the sample's table, if the ownership check would turn each copied row into an insert, and record nothing.
async fn find_unclaimed_table(session: &mut Session<'_>, sample: &Sample) -> Result<Option<GuardedTable>> {
    let mut tables = session
        .registry()
        .guarded_tables(slice::from_ref(&sample.chunk))
        .await?;
    let Some(table) = tables.pop().filter(|table| table.ownership.fills_empty_table()) else {
        return Ok(None);
    };
    let Some(writer_id) = table.ownership.writer_id() else {
        return Ok(None);
    };
    if !table.destination.key_is_unique || table.destination.has_triggers_or_foreign_keys {
        return Ok(None);
    }

    // The changes between two chunks leave claims, and a row that violates a constraint is postponed.
    let target = &mut session.state_store.target;
    if claims::has_any(target, writer_id).await? || postponed::has_any(target, writer_id).await? {
        return Ok(None);
    }
    Ok(Some(table))
}

/// Returns `None` unless all changes are upserts of one table, with distinct keys and with values in the same columns.
fn as_set<'a>(table: &'a GuardedTable, chunks: &'a [&mut TransactionChunk], row_count: usize) -> Option<RowSet<'a>> {
    let columns = table.destination.key.as_slice();
    let first = first_row(chunks.first()?)?;
    let mut last_key: Option<Key> = None;
    let mut keys_ascend = true;
    let mut rows = Vec::with_capacity(row_count);
    for chunk in chunks {
        let schema: &TableSchema = &first_row(chunk)?.table;
        for change in &chunk.changes {
            let row = row_of(change)?;
            let is_upsert = row.op == Op::Upsert && Arc::ptr_eq(&row.table, schema);
            let has_key = columns
                .iter()
                .all(|&column| !matches!(row.new[column], Value::Null | Value::Absent));
            if !is_upsert || !has_key || !have_same_columns(&row.new, &first.new) {
                return None;
            }
            let key = Key { columns, row: &row.new };
            keys_ascend &= last_key.is_none_or(|last| last.precedes(&key));
            last_key = Some(key);
            rows.push(SetRow {
                old: &[],
                new: Cow::Borrowed(&row.new),
            });
        }
    }
    // A copy mostly comes in the order of its keys, which spares hashing them.
    if !keys_ascend && !have_distinct_keys(&rows, columns) {
        return None;
    }
    Some(RowSet {
        table: &table.schema,
        action: Action::Insert,
        rows,
    })
}

fn have_distinct_keys(rows: &[SetRow], columns: &[usize]) -> bool {
    let mut keys = HashSet::with_capacity(rows.len());
    keys.extend(rows.iter().map(|row| Key { columns, row: &row.new }));
    keys.len() == rows.len()
}

fn have_same_columns(row: &[Value], other: &[Value]) -> bool {
    row.iter().zip(other).all(|(a, b)| a.is_present() == b.is_present())
}

async fn insert_all_or_none(session: &mut Session<'_>, sample: &Sample, set: RowSet<'_>) -> Result<bool> {
    session.refuse_self_writes([set.table].into_iter())?;
    session.set_origin(&sample.chunk.transaction).await?;
    let lifted = mirror::lift_checks(session, slice::from_ref(&sample.chunk)).await?;

    let target = &mut session.state_store.target;
    target.savepoint().await?;
    let is_inserted = match target.write_all(slice::from_ref(&set)).await {
        Ok(rejections) => rejections.iter().all(Vec::is_empty),
        Err(error) => {
            error.into_data_error()?;
            false
        }
    };
    if is_inserted {
        target.release_savepoint().await?;
    } else {
        target.rollback_to_savepoint().await?;
    }
    mirror::restore_checks(session, &lifted).await?;
    Ok(is_inserted)
}
