//! The SQL of the guard's objects: a statement trigger on each table and partition, two event triggers, and a function
//! for each kind.
//!
//! The triggers are installed while the functions do nothing. Closing replaces the functions, which locks no table. No
//! snapshot hides that, since the server looks a function up as it is now, at the latest when a statement takes a new lock.

use freshet_connector::cutover::{GuardSettings, REFUSAL};
use freshet_connector::join;

use crate::constants::{APPLICATION_SETTING, EVENT_TRIGGER_SCHEMA, OWN_SCHEMA};
use crate::sql::{dollar_quoted, literal};

/// What a closed guard refuses of the changes of the schema.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    /// The capture has all of the database's tables, so every change is refused.
    Database,
    /// Other tables stay in use, so only changes of the capture's tables are.
    Tables,
}

pub(super) struct GuardObjects {
    settings: GuardSettings,
    /// The name of each table's trigger. This and the next two need no quotes.
    pub trigger: String,
    /// The comment on this function holds the record. A table would be sent to the subscribers of all tables.
    pub write_function: String,
    pub schema_function: String,
}

pub(super) fn write_function(guard_id: &str) -> String {
    format!("{OWN_SCHEMA}.cutover_{guard_id}")
}

impl GuardObjects {
    pub fn new(settings: GuardSettings) -> Self {
        let id = &settings.id;
        Self {
            trigger: format!("freshet_cutover_{id}"),
            write_function: write_function(id),
            schema_function: format!("{OWN_SCHEMA}.cutover_{id}_schema"),
            settings,
        }
    }

    /// A query for the oids of the users' tables and partitions, with `is_wanted` for those of the capture.
    pub fn user_tables(&self) -> String {
        let matches = join(&self.settings.tables, "", |pattern| {
            let [schema, table] = pattern.regexes();
            format!(
                " or nspname ~ {} and root.relname ~ {}",
                literal(&schema),
                literal(&table)
            )
        });
        format!(
            "select c.oid, false{matches} as is_wanted
             from pg_class c join pg_class root on root.oid = coalesce(pg_partition_root(c.oid)::oid, c.oid)
             join pg_namespace n on n.oid = root.relnamespace
             where c.relkind in ('r', 'p') and c.relpersistence <> 't'
               and nspname not in ('pg_catalog', 'information_schema', '{OWN_SCHEMA}', '{EVENT_TRIGGER_SCHEMA}')"
        )
    }

    /// A query for the oids of the tables that need a trigger and lack it. A statement fires only the triggers of the
    /// table that it names, so the tables that they inherit from need one too.
    pub fn unguarded_tables(&self) -> String {
        format!(
            "with recursive needed (oid) as (
                 select oid from ({}) tables where is_wanted
                 union select inhparent from needed join pg_inherits on inhrelid = needed.oid)
             select oid from needed except {} and tgenabled = 'A'",
            self.user_tables(),
            self.guarded_tables()
        )
    }

    /// A query for the oids of the tables that have the trigger.
    pub fn guarded_tables(&self) -> String {
        format!("select tgrelid from pg_trigger where tgname = '{}'", self.trigger)
    }

    /// `table` is a quoted name. The trigger also fires in a session that has turned the others off.
    pub fn create_trigger(&self, table: &str) -> String {
        let Self {
            trigger,
            write_function,
            ..
        } = self;
        format!(
            "create or replace trigger {trigger} before insert or update or delete or truncate on {table} \
             for each statement execute function {write_function}(); \
             alter table only {table} enable always trigger {trigger}"
        )
    }

    pub fn create_event_triggers(&self) -> String {
        join(
            [("ddl_command_end", "end"), ("sql_drop", "drop")],
            "\n",
            |(event, suffix)| {
                let name = format!("{}_{suffix}", self.trigger);
                format!(
                    "drop event trigger if exists {name};
                 create event trigger {name} on {event} execute function {}();
                 alter event trigger {name} enable always;",
                    self.schema_function
                )
            },
        )
    }

    /// Creates the functions so that they let everything through.
    pub fn open_functions(&self) -> String {
        self.create_functions("begin return null; end", "begin end")
    }

    pub fn closed_functions(&self, reach: Reach) -> String {
        let refuse_write = format!(
            "
begin
    if current_setting('{APPLICATION_SETTING}', true) = {} then
        return null;
    end if;
    {}
end",
            literal(&self.settings.admitted),
            raise_refusal()
        );
        self.create_functions(&refuse_write, &self.refuse_schema_change(reach))
    }

    fn create_functions(&self, on_write: &str, on_schema_change: &str) -> String {
        let create = |name: &str, result: &str, body: &str| {
            format!(
                "create or replace function {name}() returns {result} language plpgsql \
                 set search_path = pg_catalog, pg_temp as {};",
                dollar_quoted(body)
            )
        };
        create(&self.write_function, "trigger", on_write)
            + &create(&self.schema_function, "event_trigger", on_schema_change)
    }

    /// Freshet's own changes pass: those of `teardown`, and those that come back from the new database. A table that
    /// they create gets its trigger at once.
    fn refuse_schema_change(&self, reach: Reach) -> String {
        let (is_guarded_drop, is_guarded_change) = match reach {
            Reach::Database => (
                "original and not is_temporary".to_owned(),
                "schema_name is distinct from 'pg_temp'".to_owned(),
            ),
            Reach::Tables => (
                format!("object_type = 'trigger' and address_names[3] = '{}'", self.trigger),
                format!(
                    "classid = 'pg_class'::regclass and (objid in ({}) or objid in ({}))",
                    self.guarded_tables(),
                    self.unguarded_tables()
                ),
            ),
        };
        format!(
            "
declare
    created regclass;
begin
    if current_setting('{APPLICATION_SETTING}', true) <> '' then
        if tg_tag = 'CREATE TABLE' and tg_event = 'ddl_command_end' then
            for created in select objid from pg_event_trigger_ddl_commands()
                           where classid = 'pg_class'::regclass intersect ({unguarded}) loop
                execute format({create_trigger}, created);
            end loop;
        end if;
        return;
    elsif tg_event = 'sql_drop' then
        perform from pg_event_trigger_dropped_objects() where {is_guarded_drop};
    else
        perform from pg_event_trigger_ddl_commands() where {is_guarded_change};
    end if;
    if found then
        {raise}
    end if;
end",
            unguarded = self.unguarded_tables(),
            create_trigger = literal(&self.create_trigger("%1$s")),
            raise = raise_refusal()
        )
    }
}

/// Drivers and poolers know this code from a server that has become a standby.
fn raise_refusal() -> String {
    format!(
        "raise read_only_sql_transaction using message = {}, hint = 'freshet cutover --undo opens this one again.';",
        literal(REFUSAL)
    )
}
