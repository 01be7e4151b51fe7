//! The event trigger that puts each schema change into the log, at its place among the rows.
//!
//! It also has a new table logged from its first moment. It never makes a statement fail: what it misses, capture
//! finds by the table's changed schema, as it does where there is no such trigger.
//!
//! It runs with the rights of whoever installed it: a superuser, or a hosted service's admin. So it, and all that it
//! reads or writes, is in a schema of its own: the owner of a table or a schema could have it run their code.

use freshet_connector::source::{Plan, Step};
use freshet_connector::{Finding, join};
use freshet_schemas::{Error, Result};
use tokio_postgres::error::SqlState;

use super::connection::SourceConnection;
use crate::catalog_query::{FAMILY, relation_query};
use crate::constants::{EVENT_TRIGGER_SCHEMA, GUARDING_SETTING, OWN_SCHEMA};
use crate::errors::classify;
use crate::objects::logging::trigger_block;
use crate::session::VALUE_SETTINGS;
use crate::sql::{dollar_quoted, literal};

const EVENTS: [&str; 3] = ["ddl_command_end", "sql_drop", "table_rewrite"];
/// This setting is on while the trigger alters a table itself.
pub(super) const GUARD: &str = "freshet.enrolling";
/// This setting has a capture's prefix in the transactions that set up its tables, before it has a log to read.
const FIRST_SETUP: &str = "freshet.first_setup";
/// The trigger gives up a lock after this long. A lock that the user's statement does not need must not hold it up.
const LOCK_TIMEOUT: &str = "100ms";
const MIRROR_NEEDS_IT: &str = "schema_changes = \"mirror\" follows the schema by an event trigger at the source";
const OR_ONLY_TABLES: &str = "or set schema_changes = \"all\", which follows only tables";

/// The parts of the trigger that depend on the capture method, in PL/pgSQL.
pub(super) struct EventTriggerParts {
    /// Statements that log the text `note`.
    pub emit: String,
    /// The condition that the table `root` is being logged.
    pub is_logged: String,
    /// Statements that start to log the new table or partition `made`, a row of `pg_class`. They set `enrolment` to
    /// its logging epoch.
    pub start_logging: String,
    /// Blocks that run after each command, before the rest. They catch their own errors.
    pub prologue: String,
    /// The table or view that `emit` needs, as `SourceConnection::event_trigger_object` takes it.
    pub object: &'static str,
    /// Statements that create `object`.
    pub create_object: String,
}

/// What the source has of the event trigger.
struct Installed {
    /// The body of the function, if that exists.
    body: Option<String>,
    /// Whether all its triggers are enabled, and it has its table or view.
    is_working: bool,
    /// Whether this user has the rights of the owner of the trigger's schema. It is true if there is no such schema.
    may_change: bool,
}

impl Installed {
    async fn find(source: &SourceConnection, object: &str) -> Result<Self> {
        const QUERY: &str = "
            select prosrc, (select count(*) from pg_event_trigger where evtfoid = p.oid and evtenabled = 'A'),
                   coalesce((select pg_has_role(nspowner, 'usage') from pg_namespace where nspname = $1::text::name), true),
                   exists (select from pg_class where relnamespace = pronamespace and relname = $2::text || '_' || $3::text)
            from (select) one left join pg_proc p
                on proname = $2::text || '_watch' and pronamespace = (select oid from pg_namespace where nspname = $1::text::name)";
        let row = source
            .client()
            .query_one(QUERY, &[&EVENT_TRIGGER_SCHEMA, &source.prefix, &object])
            .await
            .map_err(classify)?;
        let enabled_triggers: i64 = row.get(1);
        let has_object: bool = row.get(3);
        Ok(Self {
            body: row.get(0),
            is_working: enabled_triggers == EVENTS.len() as i64 && has_object,
            may_change: row.get(2),
        })
    }
}

pub(super) async fn is_working(source: &SourceConnection, object: &str) -> Result<bool> {
    Ok(Installed::find(source, object).await?.is_working)
}

/// Adds what the trigger needs to a plan. A target that mirrors cannot do without it.
pub(super) async fn add_to_plan(source: &SourceConnection, parts: &EventTriggerParts, setup: &mut Plan) -> Result<()> {
    let mut step = plan(source, parts).await?;
    if source.settings.is_mirrored && !source.settings.event_trigger {
        let problem = format!("{MIRROR_NEEDS_IT}. Remove event_trigger = false, {OR_ONLY_TABLES}");
        setup.findings.push(Finding::problem(problem));
    } else if source.settings.is_mirrored
        && let Some(step) = step.as_mut().filter(|step| step.loss_if_skipped.is_some())
    {
        step.loss_if_skipped = None;
        step.is_for_dba = true;
        setup.findings.push(Finding::problem(format!(
            "{MIRROR_NEEDS_IT}, which only a superuser or the admin role of a hosted service may install. \
             Give the output of `freshet setup --print` to one, {OR_ONLY_TABLES}"
        )));
    }
    setup.steps.extend(step);
    Ok(())
}

/// Does what `Source::object_epoch` says. The trigger's catalog rows change whenever it is disabled, enabled or replaced.
pub(super) async fn object_epoch(source: &SourceConnection) -> Result<Option<String>> {
    const QUERY: &str = "
        select string_agg(concat(e.xmin, '/', p.xmin), ' ' order by evtevent)
        from pg_event_trigger e join pg_proc p on p.oid = evtfoid join pg_namespace n on n.oid = pronamespace
        where nspname = $1::text::name and proname = $2::text || '_watch' and evtenabled = 'A' and prosrc like '%dropped_objects'',%'
        having count(*) = $3";
    if !source.settings.is_mirrored {
        return Ok(None);
    }
    let found = source
        .client()
        .query_opt(QUERY, &[&EVENT_TRIGGER_SCHEMA, &source.prefix, &(EVENTS.len() as i64)])
        .await
        .map_err(classify)?;
    match found {
        Some(row) => Ok(Some(row.get(0))),
        None => Err(Error::transient(format!(
            "{MIRROR_NEEDS_IT}, and that is missing, disabled or outdated. Run `freshet setup`, {OR_ONLY_TABLES}"
        ))),
    }
}

/// Returns the step that installs, updates or removes the trigger, if the configuration calls for one.
async fn plan(source: &SourceConnection, parts: &EventTriggerParts) -> Result<Option<Step>> {
    let installed = Installed::find(source, parts.object).await?;
    if !source.settings.event_trigger {
        if installed.body.is_none() {
            return Ok(None);
        }
        let sql = drop_sql(source);
        let step = privileged_step(source, &installed, "remove the event trigger", &sql, "it stays in use").await?;
        return Ok(Some(step));
    }

    let body = function_body(source, parts);
    if installed.is_working && installed.body.as_ref() == Some(&body) {
        return Ok(None);
    }
    let purpose = "install the event trigger that logs schema changes";
    let sql = create_sql(source, parts, &body);
    let loss = "schema changes are inferred from the tables' shapes, and a new table is copied a moment later";
    privileged_step(source, &installed, purpose, &sql, loss).await.map(Some)
}

/// `loss` says what happens until somebody who may has run the step.
async fn privileged_step(
    source: &SourceConnection,
    installed: &Installed,
    purpose: &str,
    statements: &str,
    loss: &str,
) -> Result<Step> {
    if installed.may_change && may_create_event_triggers(source).await? {
        return Ok(Step::new(purpose, format!("begin;\n{statements}\ncommit;")));
    }

    // This step is only printed. If the DBA may not run it either, the steps after it must still run.
    let warning = literal(&format!("could not {purpose}: %. Until then {loss}"));
    let block = format!(
        "\nbegin\n{statements}\nexception when insufficient_privilege then raise warning {warning}, sqlerrm;\nend "
    );
    let mut step = Step::new(purpose, format!("do {};", dollar_quoted(&block)));
    step.loss_if_skipped = Some(format!(
        "only a superuser, or the admin role of a hosted service, may {purpose}. Until then {loss}. \
         Give the output of `freshet setup --print` to one, or set event_trigger = false"
    ));
    Ok(step)
}

/// Hosted services allow it to roles that are no superusers, each in its own way. So this tries, with a function that
/// does not exist: PostgreSQL checks the right first.
async fn may_create_event_triggers(source: &SourceConnection) -> Result<bool> {
    const IS_SUPERUSER: &str = "select current_setting('is_superuser')::bool and not pg_is_in_recovery()";
    const TRIAL: &str = "create event trigger freshet_trial on sql_drop execute function pg_catalog.freshet_trial()";
    let client = source.client();
    let is_superuser: bool = client.query_one(IS_SUPERUSER, &[]).await.map_err(classify)?.get(0);
    if is_superuser {
        return Ok(true);
    }
    match client.batch_execute(TRIAL).await {
        Err(error) if error.as_db_error().is_none() => Err(classify(error)),
        Err(error) => Ok(error.code() == Some(&SqlState::UNDEFINED_FUNCTION)),
        Ok(()) => Ok(true),
    }
}

/// Brings a working trigger up to date. One that is missing or disabled is left to `setup`.
pub(super) async fn upgrade(source: &SourceConnection, parts: &EventTriggerParts) -> Result<()> {
    if !source.settings.event_trigger || !is_working(source, parts.object).await? {
        return Ok(());
    }
    match plan(source, parts).await? {
        Some(step) if step.loss_if_skipped.is_some() => tracing::warn!(
            "the source's event trigger is from an earlier version or configuration. \
             Give the output of `freshet setup --print` to a superuser, or to the admin who installed it"
        ),
        Some(step) => source.upgrade(&Step::new("update the event trigger", step.sql)).await,
        None => {}
    }
    Ok(())
}

/// Drops the trigger, and says what it has removed.
pub(super) async fn remove(source: &SourceConnection) -> Result<Option<String>> {
    if Installed::find(source, "").await?.body.is_none() {
        return Ok(None);
    }
    let removal = drop_sql(source);
    let removed = match source.client().batch_execute(&removal).await {
        Ok(()) => "the event trigger".to_owned(),
        Err(error) if error.as_db_error().is_some() => {
            format!("all but the event trigger. Have a superuser or its owner run: {removal}")
        }
        Err(error) => return Err(classify(error)),
    };
    Ok(Some(removed))
}

fn create_sql(source: &SourceConnection, parts: &EventTriggerParts, body: &str) -> String {
    let function = source.event_trigger_object("watch");
    let create_trigger = |event: &str| {
        let name = source.object_name(event);
        format!(
            "drop event trigger if exists {name};\n\
             create event trigger {name} on {event} execute function {function}();\n\
             alter event trigger {name} enable always;"
        )
    };
    // The target reads the descriptions' literals as standard ones.
    let literals = if source.settings.is_mirrored {
        " set standard_conforming_strings = on"
    } else {
        ""
    };
    format!(
        "set local lock_timeout = '{LOCK_TIMEOUT}';\n{}{}create or replace function {function}() returns event_trigger language plpgsql security definer\n\
         set search_path = pg_catalog, pg_temp set jit = off set lock_timeout = '{LOCK_TIMEOUT}'\n\
         {VALUE_SETTINGS}{literals} as {};\n{}",
        create_schema_sql(source),
        parts.create_object,
        dollar_quoted(body),
        join(EVENTS, "\n", create_trigger)
    )
}

/// The schema's owner can change what the trigger runs, so must already have the rights that it runs with.
fn create_schema_sql(source: &SourceConnection) -> String {
    format!(
        "create schema if not exists {EVENT_TRIGGER_SCHEMA};
do $$ begin
    if not (select rolsuper or pg_has_role(nspowner, current_user, 'member')
            from pg_namespace, pg_roles r where r.oid = nspowner and nspname = '{EVENT_TRIGGER_SCHEMA}') then
        raise 'the schema {EVENT_TRIGGER_SCHEMA} belongs to a role with fewer rights' using hint = 'Run this as that role, or drop the schema.';
    end if;
end $$;
grant usage on schema {EVENT_TRIGGER_SCHEMA} to {};
",
        source.user
    )
}

fn drop_sql(source: &SourceConnection) -> String {
    let [function, token, notes] = ["watch", "token", "notes"].map(|part| source.event_trigger_object(part));
    format!(
        "drop function {function} cascade; drop materialized view if exists {token}; drop table if exists {notes}; \
         do $$ begin drop schema {EVENT_TRIGGER_SCHEMA}; exception when dependent_objects_still_exist then null; end $$;"
    )
}

fn function_body(source: &SourceConnection, parts: &EventTriggerParts) -> String {
    let logging = logging_block(source, parts);
    let prologue = &parts.prologue;
    let is_due = format!("tg_event = 'ddl_command_end' and current_setting('{GUARD}', true) is distinct from 'on'");
    let mut skip = String::new();
    let mut objects = String::new();
    if source.settings.is_mirrored {
        skip = skip_own_commands(source);
        objects = format!("{};", trigger_block(&parts.emit, &source.prefix));
    }
    format!("\nbegin{skip}\nif {is_due} then{prologue}\nend if;{logging};{objects}\nend")
}

/// Has a mirror's trigger pass over the commands of a step. Nobody reads what it logs before the capture's log begins.
pub(super) fn leave_unlogged(source: &SourceConnection, step: &mut Step) {
    if let Some(statements) = step.sql.strip_prefix("begin;") {
        step.sql = format!(
            "begin; set local {FIRST_SETUP} = {};{statements}",
            literal(&source.prefix)
        );
    }
}

/// A cutover's trigger changes nothing that a mirror has, so its table need not be described. Nor need the tables of a
/// first `setup`.
///
/// A user's event trigger may run commands of its own in that transaction. Those have a caller in the call stack.
fn skip_own_commands(source: &SourceConnection) -> String {
    let prefix = literal(&source.prefix);
    format!(
        "
declare
    calls text;
begin
    if current_setting('{GUARDING_SETTING}', true) = 'on' or current_setting('{FIRST_SETUP}', true) = {prefix} then
        get diagnostics calls = pg_context;
        if strpos(calls, chr(10)) = 0 then
            return;
        end if;
    end if;
end;"
    )
}

/// The block that writes a note for each table that a command has created, altered, rewritten or dropped.
fn logging_block(source: &SourceConnection, parts: &EventTriggerParts) -> String {
    let EventTriggerParts {
        emit,
        is_logged,
        start_logging,
        ..
    } = parts;
    let object = literal(&source.event_trigger_object(parts.object));
    let is_wanted = join(source.settings.tables.iter(), " or ", |pattern| {
        let [schema, table] = pattern.regexes();
        format!("nspname ~ {} and relname ~ {}", literal(&schema), literal(&table))
    });
    let describe = relation_query("root", "(not is_new or part.oid = made.oid)");
    // Bits 2 and 4 of a rewrite's reason stand for a new column's values, and for a column's type.
    format!(
        "
declare
    note text; root oid; made pg_class; is_new bool; is_empty bool; is_wanted bool; enrolment oid; subject oid;
begin
    if current_setting('{GUARD}', true) = 'on' or to_regclass({object}) is null then
        return;
    elsif tg_event = 'table_rewrite' then
        subject := pg_event_trigger_table_rewrite_oid();
        if pg_event_trigger_table_rewrite_reason() & 6 <> 0 then
            note := json_build_object('rewritten', subject::int8);
            {emit}
        end if;
    elsif tg_event = 'sql_drop' then
        select json_build_object('dropped', array_agg(objid::int8)) into note from pg_event_trigger_dropped_objects()
        where object_type = 'table' and not is_temporary having count(*) > 0;
        if found then
            {emit}
        end if;
    else
        for subject, is_new, is_empty in
            with recursive command as (select classid, objid, command_tag from pg_event_trigger_ddl_commands()),
            touched (oid, tag) as (
                select objid, command_tag from command where classid = 'pg_class'::regclass
                union select indrelid, '' from command join pg_index on indexrelid = objid and classid = 'pg_class'::regclass
                union select pg_class.oid, '' from command join pg_class on relnamespace = objid
                      where classid = 'pg_namespace'::regclass
                union select c.oid, '' from command, pg_type t, pg_class c, {FAMILY}
                      where command_tag = 'ALTER TYPE' and objid in (t.oid, t.typrelid) and t.oid = any (family.types)
                        and c.relkind in ('r', 'p') and not c.relispartition
                union select inhrelid, '' from touched join pg_inherits on inhparent = touched.oid
                      join pg_class on pg_class.oid = inhrelid and not relispartition)
            select oid, bool_or(tag in ('CREATE TABLE', 'CREATE TABLE AS', 'SELECT INTO')), bool_or(tag = 'CREATE TABLE')
            from touched join pg_class using (oid) where relkind in ('r', 'p') and relpersistence = 'p' group by oid order by oid
        loop
            select * into made from pg_class where oid = subject;
            root := coalesce(pg_partition_root(subject)::oid, subject);
            enrolment := null;
            select nspname not in ('{OWN_SCHEMA}', '{EVENT_TRIGGER_SCHEMA}') and ({is_wanted}) into is_wanted
            from pg_class join pg_namespace n on n.oid = relnamespace where pg_class.oid = root;
            if is_new and is_wanted then
                perform set_config('{GUARD}', 'on', true);
                {start_logging}
                perform set_config('{GUARD}', 'off', true);
            end if;
            if {is_logged} then
                note := json_build_object('changed', json_build_object('table', ({describe})::json,
                    'created', case when is_empty then subject::int8 end, 'enrolment', enrolment::int8));
                {emit}
            end if;
        end loop;
    end if;
exception when others then
    raise warning 'Freshet could not log this schema change, and will find it later: %', sqlerrm;
end"
    )
}
