//! The SQL that logs one table's changes. Values go into columns without a type, which keep them as they are.
//!
//! `INSERT OR REPLACE` deletes the rows in its way without firing their triggers. So a BEFORE trigger sets aside
//! the rows that the new one collides with, and the AFTER trigger logs those that are then gone as deletes.

use freshet_databases::sqlite::catalog::Relation;
use freshet_databases::{join, quote};

use super::Names;

/// In the change table an update is two rows, old then new.
pub(super) const INSERT: &str = "insert";
pub(super) const DELETE: &str = "delete";
pub(super) const OLD: &str = "old";
pub(super) const NEW: &str = "new";

pub(super) struct Object {
    pub kind: &'static str,
    pub name: String,
    /// As `sqlite_schema` will hold it.
    pub sql: String,
}

pub(super) fn value_columns(count: usize) -> String {
    join(0..count, ", ", |index| format!("v{index}"))
}

/// `layout` is the number under which the table's shape is stored.
pub(super) fn objects(names: &Names, relation: &Relation, layout: i64) -> Vec<Object> {
    let table = &relation.table;
    let (target, changes) = (quote(&table.name.name), names.quoted("changes"));
    let (aside_name, slots) = (names.plain(&format!("{layout}:aside")), value_columns(table.columns.len()));
    let aside = quote(&aside_name);
    let values = |row: &str| join(&table.columns, ", ", |column| format!("{row}.{}", quote(&column.name)));
    let log = |op: &str, row: &str| {
        format!("insert into {changes} (layout, op, {slots}) values ({layout}, '{op}', {});", values(row))
    };

    // Whether a row of the table is the one that was set aside.
    let is_aside = |row: &str| match relation.rowid {
        Some(rowid) => format!("{aside}.id = {row}.{rowid}"),
        None => join(table.key_indexes(), " and ", |index| {
            format!("{row}.{} = {aside}.v{index}", quote(&table.columns[index].name))
        }),
    };
    let collisions = relation.unique_indexes.iter().filter_map(|index| {
        let same = |(name, collation): &(Option<String>, String)| {
            name.as_deref().map(quote).map(|name| format!("found.{name} = new.{name} collate {}", quote(collation)))
        };
        index.columns.iter().map(same).collect::<Option<Vec<_>>>().map(|columns| columns.join(" and "))
    });
    let collisions = collisions.chain(relation.rowid.map(|rowid| format!("found.{rowid} = new.{rowid}")));
    let collides = Some(join(collisions, " or ", |collision| format!("({collision})"))).filter(|any| !any.is_empty());
    let set_aside = format!(
        "delete from {aside}; insert into {aside} select {}, {} from {target} as found where {};",
        relation.rowid.map_or("null".to_owned(), |rowid| format!("found.{rowid}")),
        values("found"),
        collides.as_deref().unwrap_or("0")
    );
    let spare_old = format!("delete from {aside} where {};", is_aside("old"));
    let log_displaced = format!(
        "insert into {changes} (layout, op, {slots}) select {layout}, '{DELETE}', {slots} from {aside} \
         where ({}) or not exists (select 1 from {target} as found where {}); delete from {aside};",
        is_aside("new"),
        is_aside("found")
    );

    let triggers = [
        ("before insert", set_aside.clone()),
        ("before update", format!("{set_aside} {spare_old}")),
        ("after insert", format!("{log_displaced} {}", log(INSERT, "new"))),
        ("after update", format!("{log_displaced} {} {}", log(OLD, "old"), log(NEW, "new"))),
        ("after delete", format!("{spare_old} {}", log(DELETE, "old"))),
    ];
    let triggers = triggers.into_iter().map(|(event, body)| {
        let name = names.plain(&format!("{layout}:{event}"));
        Object {
            kind: "trigger",
            sql: format!("CREATE TRIGGER {} {event} on {target} begin {body} end", quote(&name)),
            name,
        }
    });
    let aside = Object { kind: "table", sql: format!("CREATE TABLE {aside} (id, {slots})"), name: aside_name };
    [aside].into_iter().chain(triggers).collect()
}
