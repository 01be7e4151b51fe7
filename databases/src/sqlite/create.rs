//! The statement that creates a table for rows of a given shape.

use freshet_schemas::{Column, Kind, QualifiedName, Table};

use super::{DIALECT, SCHEMA};
use crate::{column_list, quote};

/// Where the rows of a source's table go. SQLite has no schemas, so any but the default becomes a prefix.
pub fn target_name(table: &QualifiedName) -> String {
    match table.schema.as_str() {
        SCHEMA | "public" => table.name.clone(),
        schema => format!("{schema}_{}", table.name),
    }
}

pub fn create_table(table: &Table) -> String {
    let column = |column: &Column| {
        let not_null = if column.nullable { "" } else { " not null" };
        format!("{} {}{not_null}", quote(&column.name), column_type(table, column))
    };
    let mut parts: Vec<_> = table.columns.iter().filter(|column| column.carried).map(column).collect();
    parts.extend(table.counter().map(|name| format!("{} integer primary key autoincrement", quote(name))));
    // A deferrable key may hold duplicates in the middle of a transaction, which SQLite's keys cannot.
    let (name, key) = (target_name(&table.name), column_list(table, &table.key));
    let mut index = String::new();
    if table.key_deferrable {
        index = format!("; create index {} on {} ({key})", quote(&format!("{name}_key")), quote(&name));
    } else if !table.key.is_empty() {
        parts.push(format!("primary key ({key})"));
    }
    parts.extend(table.unique_keys.iter().map(|key| format!("unique ({})", column_list(table, key))));
    format!("create table {} ({}){index}", quote(&name), parts.join(", "))
}

pub fn column_type(table: &Table, column: &Column) -> String {
    let is_plain = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric());
    let native = table.dialect == DIALECT && !column.native_type.is_empty();
    match column.kind {
        // A STRICT table's ANY would have numeric affinity in ours.
        _ if native && column.native_type.eq_ignore_ascii_case("any") => String::new(),
        _ if native && is_plain(&column.native_type) => column.native_type.clone(),
        _ if native => quote(&column.native_type),
        Kind::Boolean | Kind::Integer => "integer".to_owned(),
        Kind::Float => "real".to_owned(),
        Kind::Bytes => "blob".to_owned(),
        Kind::Any => String::new(),
        // Decimals too: a numeric column would round them to a double.
        _ => "text".to_owned(),
    }
}
