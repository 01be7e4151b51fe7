//! The triggers on the user's tables, and the function with which they log a change.

use freshet_connector::source::Step;
use freshet_connector::{join, qualified, quote};
use freshet_schemas::Result;

use super::change_tables::ChangeTables;
use super::nested::OPERATION;
use crate::constants::OWN_SCHEMA;
use crate::errors::classify;
use crate::session::VALUE_SETTINGS;
use crate::source::connection::{SourceConnection, with_lock_timeout};
use crate::source::inventory::LoggingState;
use crate::source::table_status::{RelationStatus, TableStatus};
use crate::sql::dollar_quoted;

/// Whether the relation has our triggers, and they always fire.
fn is_logged(relation: &RelationStatus) -> bool {
    relation.row_trigger.is_some() && (relation.partitioned || relation.truncate_trigger.is_some())
}

/// The oid of the table's latest trigger. It rises with each new one, since rows may have changed unseen until then.
fn logging_epoch(table: &TableStatus) -> Option<i64> {
    if !is_logged(&table.root) {
        return None;
    }
    let triggers = table
        .relations()
        .flat_map(|relation| [relation.row_trigger, relation.truncate_trigger]);
    triggers.flatten().max().map(i64::from)
}

/// Says why the table cannot be captured with triggers.
pub(super) fn obstacle(table: &TableStatus) -> Option<String> {
    let name = &table.root.name;
    let leaf = &table.leaves.iter().find(|leaf| !leaf.is_in_wal)?.name;
    Some(format!(
        "{name} is not captured: {leaf} is unlogged or foreign, so it can change unseen. Make it a logged table, \
         or leave it out of `tables`"
    ))
}

pub(super) fn logging_state(table: &TableStatus) -> LoggingState {
    let name = &table.root.name;
    let mut warnings = Vec::from_iter(obstacle(table));
    if is_logged(&table.root)
        && let Some(leaf) = table.leaves.iter().find(|leaf| !is_logged(leaf))
    {
        warnings.push(format!(
            "{}, a partition of {name}, is not being captured. Run `freshet setup`",
            leaf.name
        ));
    }
    LoggingState {
        logging_epoch: logging_epoch(table),
        warnings,
    }
}

/// A disabled trigger is made anew, so that the logging epoch shows the break.
pub(super) fn setup_steps(source: &SourceConnection, table: &TableStatus) -> Vec<Step> {
    let mut scripts = Vec::new();
    for relation in table.relations().filter(|relation| !is_logged(relation)) {
        let name = qualified(&relation.name);
        let create = if relation.partitioned {
            create_on_root(source, &name)
        } else {
            create_on_leaf(source, &name)
        };
        if relation.has_trigger {
            scripts.push(format!("{}; {create}", drop_triggers(source, relation)));
        } else {
            scripts.push(create);
        }
    }
    if scripts.is_empty() || obstacle(table).is_some() {
        return Vec::new();
    }
    let purpose = format!("install triggers on {}", table.root.name);
    vec![Step::new(purpose, with_lock_timeout(&scripts.join(";\n")))]
}

pub(super) fn removal_step(source: &SourceConnection, relation: &RelationStatus) -> Step {
    let purpose = format!("remove the triggers from {}", relation.name);
    Step::new(purpose, with_lock_timeout(&drop_triggers(source, relation)))
}

/// The statements that create the triggers on a table or a partition that holds rows.
pub(super) fn create_on_leaf(source: &SourceConnection, table: &str) -> String {
    let [rows, truncates] = source.trigger_names();
    let for_rows = create_trigger(source, &rows, "insert or update or delete", table, "row");
    let for_truncates = create_trigger(source, &truncates, "truncate", table, "statement");
    format!("{for_rows}; {for_truncates}")
}

/// The statements that create a partitioned table's trigger, which never fires. It only says since when the table is
/// being logged.
///
/// Each partition has its own triggers. One that came from the root would keep a table that already has such a trigger
/// from being attached.
pub(super) fn create_on_root(source: &SourceConnection, table: &str) -> String {
    let [rows, _] = source.trigger_names();
    create_trigger(
        source,
        &rows,
        "insert or update or delete",
        table,
        "statement when (false)",
    )
}

/// The trigger is enabled always, so that it fires for what an apply writes too.
fn create_trigger(source: &SourceConnection, name: &str, events: &str, table: &str, each: &str) -> String {
    let name = quote(name);
    let log = source.own_object("log");
    format!(
        "create trigger {name} after {events} on {table} for each {each} execute function {log}(); \
         alter table {table} enable always trigger {name}"
    )
}

fn drop_triggers(source: &SourceConnection, relation: &RelationStatus) -> String {
    let table = qualified(&relation.name);
    join(source.trigger_names(), "; ", |name| {
        format!("drop trigger if exists {} on {table}", quote(&name))
    })
}

/// What the source has of this method, and two facts about the server that bear on it.
pub(super) struct Installed {
    /// The body of the logging function, if that exists.
    pub function_body: Option<String>,
    /// How many of the three change tables exist.
    change_tables: i64,
    pub publication_of_all_tables: Option<String>,
    pub is_standby: bool,
}

impl Installed {
    pub async fn find(source: &SourceConnection) -> Result<Self> {
        const QUERY: &str = "
    select (select prosrc from pg_proc where pronamespace = n.oid and proname = $2::text || '_log'),
           (select count(*) from pg_class where relnamespace = n.oid
               and relname in ($2::text || '_changes', $2::text || '_commits', $2::text || '_state')),
           (select min(pubname::text) from pg_publication where puballtables), pg_is_in_recovery()
    from (select) one left join pg_namespace n on nspname = $1::text";
        let row = source
            .client()
            .query_one(QUERY, &[&OWN_SCHEMA, &source.prefix])
            .await
            .map_err(classify)?;
        Ok(Self {
            function_body: row.get(0),
            change_tables: row.get(1),
            publication_of_all_tables: row.get(2),
            is_standby: row.get(3),
        })
    }

    pub fn has_all_change_tables(&self) -> bool {
        self.change_tables == 3
    }

    pub fn has_some_change_table(&self) -> bool {
        self.change_tables > 0
    }

    pub fn has_anything(&self) -> bool {
        self.has_some_change_table() || self.function_body.is_some()
    }
}

/// Returns the step that creates or updates the logging function, if one is needed.
///
/// The function runs with its owner's rights, so that the tables' writers need none. They may not use it elsewhere.
pub(super) async fn function_step(source: &SourceConnection) -> Result<Option<Step>> {
    let installed = Installed::find(source).await?;
    let body = function_body(&ChangeTables::of(source));
    let purpose = match installed.function_body {
        Some(found) if found == body => return Ok(None),
        Some(_) => "update the function that logs a change",
        None => "create the function that logs a change",
    };
    let log = source.own_object("log");
    let sql = format!(
        "create or replace function {log}() returns trigger language plpgsql security definer\n\
         set search_path = pg_catalog, pg_temp {VALUE_SETTINGS} as {};\n\
         revoke all on function {log} from public;\ngrant execute on function {log} to {};",
        dollar_quoted(&body),
        source.user
    );
    Ok(Some(Step::new(purpose, sql)))
}

/// The function names no table and no column, so no ALTER can break it. `record_out` runs no cast that a user has made.
///
/// Under a snapshot that is older than an ALTER, the catalog's tables show the old columns. Only the catalog's
/// functions show the ones that the row has.
fn function_body(tables: &ChangeTables) -> String {
    format!(
        "
declare
    layout text;
begin
    if current_setting('transaction_isolation') = 'read committed' then
        select json_agg(json_build_array(attname, array[atttypid::int8, atttypmod]) order by attnum) into layout
        from pg_attribute where attrelid = tg_relid and attnum > 0 and not attisdropped;
    else
        select json_agg(json_build_array((pg_identify_object_as_address('pg_class'::regclass, tg_relid, n)).object_names[3], null)
                        order by n) into layout
        from generate_series(1, coalesce((select relnatts + 50 from pg_class where oid = tg_relid), 1600)) n
        where has_column_privilege(tg_relid, n::int2, 'select') is not null;
    end if;
    insert into {} (op, relation, root, layout, old_row, new_row)
    values ({OPERATION},
        tg_relid, coalesce(pg_partition_root(tg_relid)::oid, tg_relid), coalesce(layout, '[]'),
        case when tg_op in ('UPDATE', 'DELETE') then textin(record_out(old)) end,
        case when tg_op in ('UPDATE', 'INSERT') then textin(record_out(new)) end);
    return null;
end",
        tables.changes
    )
}
