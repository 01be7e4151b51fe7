//! The statements for a schema change.

use freshet_databases::quote;
use freshet_databases::sqlite::create::{column_type, create_index, target_name};
use freshet_databases::sqlite::values::bind;
use freshet_schemas::{Column, SchemaAction, SchemaChange, Value};
use rusqlite::Connection;

use super::trouble;
use crate::trouble::{Cause, Trouble, partial_truncate, unknown_change};

const SPARE: &str = "freshet_retyped";

/// The statements that drop the indexes on a column, which would keep it from being dropped, and that create them again.
fn indexes(db: &Connection, table: &str, column: &str) -> rusqlite::Result<(Vec<String>, Vec<String>)> {
    const SELECT: &str = "
        select name, sql from sqlite_schema own where type = 'index' and tbl_name = ?1 collate nocase and sql is not null
        and exists (select 1 from pragma_index_info(own.name) part where part.name = ?2 collate nocase)";
    let statements = |row: &rusqlite::Row| {
        Ok((format!("drop index {}", quote(row.get_ref(0)?.as_str()?)), row.get::<_, String>(1)?))
    };
    db.prepare(SELECT)?.query_map([table, column], statements)?.collect()
}

pub(super) fn alter(db: &Connection, change: &SchemaChange) -> Result<(), Trouble> {
    let (table, name) = (&change.table, target_name(&change.table.name));
    let (alter, column) =
        (format!("alter table {}", quote(&name)), quote(change.column.as_deref().unwrap_or_default()));
    let statements = match (change.action, change.described_column(), &change.before) {
        (SchemaAction::RenameTable, _, Some(before)) => {
            vec![format!("alter table {} rename to {}", quote(&target_name(&before.name)), quote(&name))]
        }
        (SchemaAction::DropTable, ..) => vec![format!("drop table {}", quote(&name))],
        (SchemaAction::AddColumn, Some(Column { carried: false, .. }), _) => Vec::new(),
        (SchemaAction::AddColumn, Some(added), _) => {
            let has_fill = !matches!(change.fill, Value::Null | Value::Absent);
            let fill: String =
                db.query_row("select quote(?1)", [bind(&change.fill)], |row| row.get(0)).map_err(trouble)?;
            let not_null = if has_fill && !added.nullable { " not null" } else { "" };
            vec![format!("{alter} add {column} {}{not_null} default {fill}", column_type(table, added))]
        }
        (SchemaAction::RenameColumn, ..) => {
            vec![format!("{alter} rename {} to {column}", quote(change.previous_name.as_deref().unwrap_or_default()))]
        }
        // A column's type cannot be altered, so another takes its place.
        (SchemaAction::RetypeColumn, Some(retyped), _) => {
            let (drops, creations) = indexes(db, &name, &retyped.name).map_err(trouble)?;
            let replacement = vec![
                format!("{alter} add {SPARE} {}", column_type(table, retyped)),
                format!("update {} set {SPARE} = {column}", quote(&name)),
                format!("{alter} drop {column}"),
                format!("{alter} rename {SPARE} to {column}"),
            ];
            [drops, replacement, creations].concat()
        }
        (SchemaAction::RelaxColumn, ..) => vec![format!("{alter} alter {column} drop not null")],
        (SchemaAction::DropColumn, ..) => {
            let (drops, _) = indexes(db, &name, change.column.as_deref().unwrap_or_default()).map_err(trouble)?;
            [drops, vec![format!("{alter} drop {column}")]].concat()
        }
        (SchemaAction::ChangeKey, ..) if change.is_addition() => {
            vec![create_index(table, &table.key, !table.key_deferrable)]
        }
        (SchemaAction::ChangeKey, ..) => {
            return Err(Cause::SchemaMismatch.because("SQLite cannot alter a table's key").into());
        }
        (SchemaAction::DropPartition, ..) => return Err(partial_truncate(change.partition.as_deref()).into()),
        _ => return Err(unknown_change().into()),
    };
    statements.iter().try_for_each(|statement| db.execute(statement, []).map(drop)).map_err(trouble)
}
