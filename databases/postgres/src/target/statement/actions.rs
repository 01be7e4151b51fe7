//! The whole statement for each thing that apply does to a set of rows.
//!
//! A statement takes an array for each column, and returns the numbers of the rows that it has written. `d` is the
//! incoming data, `n` a row's number and `t` the target table. In outline, an update of `total` is:
//!
//! ```sql
//! with d as (select unnest($1) as n, unnest($2) as new_total, unnest($3) as old_id, unnest($4) as old_total),
//!      done as (update orders t set total = d.new_total from d
//!               where t.id = d.old_id and t.total = d.old_total returning d.n)
//! select array_agg(n) from done
//! ```

use freshet_connector::target::{Action, RowSet, Side, latest_first};
use freshet_connector::{join, quote};

use super::builder::Builder;
use super::copy::may_copy;
use super::query::{BuildResult, Query, printed, target_column};
use crate::catalog::Attribute;
use crate::target::shapes::Shape;
use crate::target::table::TargetTable;

const RETURNING: &str = " returning d.n";

pub(crate) fn write(table: &TargetTable, set: &RowSet) -> BuildResult<Query> {
    let mut builder = Builder::new(table, set);
    let has_key = !table.destination.key.is_empty();
    // `answer` is the relation with the rows that count as written: `d` has all, and `done` those that met a condition.
    let (steps, answer) = match set.action {
        Action::Insert | Action::Upsert if !has_key => (format!("added as ({})", builder.insert("d")?), "d"),
        Action::Insert => {
            let absent = builder.absent_rows()?;
            let insert = builder.insert("done d")?;
            (format!("done as ({absent}), added as ({insert})"), "done")
        }
        Action::ExpectAbsent => (format!("done as ({})", builder.absent_rows()?), "done"),
        Action::Update => (format!("done as ({})", builder.update(RETURNING)?), "done"),
        Action::Upsert => {
            let update = builder.update(RETURNING)?;
            let insert = builder.insert("d where d.n not in (select n from done)")?;
            (format!("done as ({update}), added as ({insert})"), "d")
        }
        Action::Delete => (format!("done as ({})", builder.delete(RETURNING)?), "done"),
        Action::Erase => (format!("done as ({})", builder.delete(RETURNING)?), "d"),
    };
    builder.finish(&format!(", {steps} select array_agg(n) from {answer}"))
}

/// A cheaper statement than [`write()`], if the set has one. It returns nothing. All is well if its count of rows is
/// that of the set, since each row can match at most one. An insert fails if a key is taken.
pub(crate) fn write_counted(table: &TargetTable, set: &RowSet) -> BuildResult<Option<Query>> {
    // A row that comes alone may have NULL in its key, which no index keeps unique.
    if set.rows.len() == 1 {
        return Ok(None);
    }
    let shape = Shape::of(set, &table.destination.key);
    if let Some(template) = table.counted.get(&shape)
        && let Some(query) = Builder::new(table, set).fill(&template)?
    {
        return Ok(Some(query));
    }

    let mut builder = Builder::new(table, set);
    let statement = match set.action {
        Action::Insert if may_copy(table, set) => builder.insert("d")?,
        Action::Update if table.has_one_plan() => builder.update("")?,
        Action::Delete if table.has_one_plan() => builder.delete("")?,
        _ => return Ok(None),
    };
    let (query, template) = builder.finish_with_template(&format!(" {statement}"))?;
    table.counted.insert(shape, template);
    Ok(Some(query))
}

/// The statement that removes the softly deleted rows whose keys the set takes, if there can be any.
pub(crate) fn clear_deleted(table: &TargetTable, set: &RowSet) -> BuildResult<Option<Query>> {
    let key = &table.destination.key;
    let Some(flag) = table.deleted_flag().filter(|_| set.takes_keys(key)) else {
        return Ok(None);
    };
    let mut builder = Builder::new(table, set);
    let mut equalities = Vec::new();
    for &column in key {
        let has_new_value = set.rows[0].value(Side::New, column).is_present();
        let side = if has_new_value { Side::New } else { Side::Old };
        equalities.push(builder.equals(side, column)?);
    }
    let same_key = equalities.join(" and ");
    let delete = format!(" delete from {} t using d where {same_key} and t.{flag}", table.rows);
    builder.finish(&delete).map(Some)
}

/// Whether the set is a lone update that changes a `GENERATED ALWAYS` identity, which only an insert can set.
pub(crate) fn needs_reinsert(table: &TargetTable, set: &RowSet) -> bool {
    let is_identity = |column: usize| {
        table.columns[column]
            .as_ref()
            .is_some_and(|attribute| attribute.always_identity)
    };
    set.action == Action::Update && set.rows.len() <= 1 && set.changed(&table.destination.key).any(is_identity)
}

/// The statement that makes an update by deleting the row and inserting it again.
pub(crate) fn reinsert(table: &TargetTable, set: &RowSet) -> BuildResult<Query> {
    let mut builder = Builder::new(table, set);
    let attributes = table.relation.attributes.iter();
    let stored: Vec<_> = attributes.filter(|attribute| attribute.generated.is_none()).collect();
    let mut values = Vec::new();
    for (place, attribute) in stored.iter().enumerate() {
        let is_same_column = |&column: &usize| set.table.columns[column].name == attribute.name;
        let value = match set.present(Side::New).find(is_same_column) {
            Some(column) => builder.value(Side::New, column)?,
            None => target_column(attribute),
        };
        values.push(format!("{value} as c{place}"));
    }
    let condition = builder.matching_row(Vec::new())?;
    builder.finish(&format!(
        ", done as (delete from {} t using d where {condition} returning d.n, {}), \
         added as (insert into {} ({}) overriding system value select {} from done) select array_agg(n) from done",
        table.rows,
        values.join(", "),
        table.name,
        join(&stored, ", ", |attribute| quote(&attribute.name)),
        join(0..stored.len(), ", ", |place| format!("c{place}")),
    ))
}

/// The query that locks the row with the key of the set's only row. It gives that row as an array of texts in the
/// source's order of columns, and the indexes of the columns that differ.
pub(crate) fn find(table: &TargetTable, set: &RowSet) -> BuildResult<Query> {
    let mut builder = Builder::new(table, set);
    let text = |attribute: &Attribute| printed(&target_column(attribute));
    let texts = join(&table.columns, ", ", |attribute| {
        attribute.as_ref().map_or("null".to_owned(), text)
    });
    let same_key = builder.same_key()?.join(" and ");
    let latest = latest_first(&table.schema, quote);
    let differing = builder
        .comparisons()?
        .into_iter()
        .map(|(column, same)| format!("case when not {same} then {column} end"));
    builder.finish(&format!(
        " select array[{texts}]::text[], array[{}]::int[] from {} t, d where {same_key}{latest} limit 1 for update of t",
        join(differing, ", ", |case| case),
        table.rows
    ))
}
