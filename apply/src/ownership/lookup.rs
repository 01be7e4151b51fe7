//! Asks the target which rows a table has, and who has claimed them.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use freshet_connector::target::{Action, RowSet, SetRow};
use freshet_schemas::{Error, Result, RowChange, TableSchema, Value};

use super::share::{GuardedTable, Ownership};
use crate::state_store::claims::{self, Claimants};
use crate::target::TargetConnection;

pub(crate) async fn has_rows(target: &mut TargetConnection, table: &TableSchema) -> Result<bool> {
    let count = count_rows(target, table, 1).await?;
    Ok(count > 0)
}

/// Counts a table's rows up to `limit`. A missing table has none, and is not created.
pub(super) async fn count_rows(target: &mut TargetConnection, table: &TableSchema, limit: u64) -> Result<u64> {
    if !target.has_table(table).await? {
        return Ok(0);
    }
    match target.count_rows(table, limit).await {
        Ok(count) => Ok(count),
        Err(error) => Err(Error::transient(error.into_data_error()?.message)),
    }
}

/// Maps those of the keys' hashes that any writer of the table has claimed to their claimants.
pub(super) async fn find_claims(
    target: &mut TargetConnection,
    ownership: &Ownership,
    hashes: &[i64],
) -> Result<HashMap<i64, Claimants>> {
    let mut writer_ids = Vec::new();
    for writer in ownership.writer.iter().chain(&ownership.others) {
        if claims::has_any(target, writer.id).await? {
            writer_ids.push(writer.id);
        }
    }
    if writer_ids.is_empty() {
        return Ok(HashMap::new());
    }
    let hashes = BTreeSet::from_iter(hashes.iter().copied());
    claims::find(target, ownership.writer_id(), &writer_ids, &hashes).await
}

/// Says for each row whether the target has one with the same values.
pub(super) async fn find_equal(
    target: &mut TargetConnection,
    table: &TableSchema,
    rows: &[&[Value]],
) -> Result<Vec<bool>> {
    let key_is_unique = target.prepare(table).await?.key_is_unique;
    let mut pending = statement_ranges(table, rows, key_is_unique);
    let mut is_equal = vec![false; rows.len()];
    while let Some(range) = pending.pop() {
        // An update that changes nothing writes nothing, and tells which rows it has not found.
        let unchanged = rows[range.clone()].iter().map(|&row| SetRow {
            old: row,
            new: Cow::Borrowed(row),
        });
        let set = RowSet {
            table,
            action: Action::Update,
            rows: unchanged.collect(),
        };
        target.savepoint().await?;
        match target.write(&set).await {
            Ok(missing) => {
                target.release_savepoint().await?;
                is_equal[range.clone()].fill(true);
                for index in missing {
                    is_equal[range.start + index] = false;
                }
            }
            Err(error) => {
                error.into_data_error()?;
                target.rollback_to_savepoint().await?;
                // Halving finds the rows that the target refuses, which count as not equal.
                if range.len() > 1 {
                    let middle = range.start + range.len() / 2;
                    pending.extend([range.start..middle, middle..range.end]);
                }
            }
        }
    }
    Ok(is_equal)
}

/// Divides the rows into runs that one statement can look up: they have the same columns, and keys that identify them.
fn statement_ranges(table: &TableSchema, rows: &[&[Value]], key_is_unique: bool) -> Vec<Range<usize>> {
    let has_null_key = |row: &[Value]| table.key_indexes().any(|column| row[column] == Value::Null);
    let have_same_columns = |a: &[Value], b: &[Value]| a.iter().zip(b).all(|(a, b)| a.is_present() == b.is_present());
    let mut ranges = Vec::new();
    let mut start = 0;
    for run in rows.chunk_by(|a, b| key_is_unique && !has_null_key(a) && !has_null_key(b) && have_same_columns(a, b)) {
        ranges.push(start..start + run.len());
        start += run.len();
    }
    ranges
}

/// Says for each row whether the target has one with the same values, and with a key that is the same byte for byte.
///
/// With a key that ignores letter case, for example, the target would take a row for equal whose key differs.
pub(super) async fn find_identical(
    target: &mut TargetConnection,
    table: &GuardedTable,
    rows: &[&[Value]],
) -> Result<Vec<bool>> {
    let must_compare_keys = !table.destination.inexact_key.is_empty() && target.row_access().is_some();
    let mut is_equal = find_equal(target, &table.schema, rows).await?;
    if !must_compare_keys {
        return Ok(is_equal);
    }
    for (row, is_equal) in rows.iter().zip(&mut is_equal) {
        if !*is_equal {
            continue;
        }
        let found = match target.find(&RowChange::insert(&table.schema, row.to_vec())).await {
            Ok(found) => found,
            Err(error) => {
                error.into_data_error()?;
                None
            }
        };
        *is_equal = found.is_some_and(|found| table.destination.has_identical_key(row, &found.row));
    }
    Ok(is_equal)
}
