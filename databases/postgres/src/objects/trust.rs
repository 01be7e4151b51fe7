//! Finds the code of untrusted roles that would run with the rights of the target's user.
//!
//! A check, a default, an index or a cast runs its functions in the session that writes the row. No SQL can confine
//! them there. `SET ROLE` can be undone, and even a SECURITY DEFINER function can alter itself, or replace the
//! session's settings and prepared statements. So such code is kept from the target unless it is shown to be harmless:
//!
//! - An untrusted role's function must have a body that the server has parsed, and that reads no table.
//! - That body, and an untrusted role's expression, may otherwise call only functions that do nothing but give a value.
//!
//! A function is known by its owner, so an untrusted role's must keep that at the target.

use freshet_schemas::Result;
use tokio_postgres::{Client, Row};

use super::queries;
use crate::errors::classify;

/// Which of a database's objects are looked at.
#[derive(Clone, Copy)]
pub(crate) enum Scope {
    All,
    /// Those that involve a function which the open transaction has created or altered.
    NewFunctions,
}

/// Returns the roles that are `named` as trusted, and those that can become this session's user anyway.
pub(crate) async fn trusted_roles(target: &Client, named: &[String]) -> Result<Vec<String>> {
    const QUERY: &str = "
        select rolname::text from pg_roles where pg_has_role(oid, current_user,
            case when current_setting('server_version_num')::int < 160000 then 'member' else 'set' end)";
    let rows = target.query(QUERY, &[]).await.map_err(classify)?;
    let mut trusted: Vec<String> = rows.iter().map(|row| row.get(0)).collect();
    trusted.extend_from_slice(named);
    Ok(trusted)
}

/// The query that gives a row for [`refusal`] about each object with such code. It takes the trusted roles.
pub(crate) fn objects_query(scope: Scope) -> String {
    // Most functions are used by nothing, and then there is no need to read every expression.
    const IS_ANY_IN_USE: &str = "exists (
        select from pg_proc p join pg_depend on (refclassid, refobjid) = (p.tableoid, p.oid) where age(p.xmin) <= 0)";
    let (is_worth_reading, is_in_scope) = match scope {
        Scope::All => ("true", "true"),
        Scope::NewFunctions => (IS_ANY_IN_USE, "is_new"),
    };
    let calls = queries::untrusted_calls(&format!("{} and {is_worth_reading}", queries::sites()));
    let overloads = queries::overloads();
    format!(
        "select distinct pg_describe_object(classid, objid, 0), function, role
         from (({calls}) union all select classid, objid, null, role, is_new from ({overloads}) overloads) found
         where {is_in_scope} order by 1, 2"
    )
}

/// The query that does the same for a statement which has not run yet. It also takes the statement's object, the role
/// that has written it, and the schemas and names of the functions that it calls.
pub(crate) fn statement_query() -> String {
    const CALLED: &str = "
        select 0::oid, 0::oid, $3::text, p.oid from unnest($4::text[], $5::text[]) called (schema, name)
        join pg_proc p on proname = name::name join pg_namespace n on n.oid = pronamespace
        where nspname = schema::name or schema is null and (nspname = 'pg_catalog' or n.oid in (table on_path))";
    let calls = queries::untrusted_calls(CALLED);
    format!("select $2::text, function, role from ({calls}) found order by 2")
}

/// Says why an object must not be at the target, and what to do.
pub(crate) fn refusal(row: &Row) -> String {
    let (object, role): (&str, &str) = (row.get(0), row.get(2));
    let function: Option<&str> = row.get(1);
    let danger = match function {
        Some(function) => format!("would have Freshet's user at the target run {function}"),
        None => "has the name of one of PostgreSQL's own, so Freshet's user at the target could run it".to_owned(),
    };
    format!(
        "the {object} {danger}, which could give the role {role} that user's rights. If you trust the role with them, \
         add it to this apply's `trusted_roles`. Otherwise remove that code at the source, or give it a trusted owner"
    )
}
