//! Assembles the queries in this folder's SQL files, whose shared parts are words in capitals.

use freshet_schemas::SCRATCH_PREFIX;

use crate::catalog_query::IS_ANY_REPLACED;
use crate::constants::{EVENT_TRIGGER_SCHEMA, IDENTITY_NOTE, OWN_SCHEMA, PUBLICATION_COMMENT};

/// The rows of `aclexplode` as a JSON array. The owner has no name in it, since the two ends may have different ones.
const GRANTS: &str = "jsonb_agg(jsonb_build_object('privilege', privilege_type, 'is_grantable', is_grantable,
    'role', case when grantee = 0 then 'public' when grantee <> owner then pg_get_userbyid(grantee)::text end))";

/// The settings of a row of `pg_sequence`.
const SEQUENCE_SETTINGS: &str = "format('increment %s minvalue %s maxvalue %s start %s cache %s %s',
    seqincrement, seqmin, seqmax, seqstart, seqcache, case when seqcycle then 'cycle' else 'no cycle' end)";

/// The expressions and the condition of the index `i`.
const INDEX_EXPRESSIONS: &str = "array_remove(array(
    select pg_get_indexdef(i.indexrelid, place, false) from generate_series(1, i.indnkeyatts) place
    where i.indkey[place - 1] = 0 order by place) || pg_get_expr(i.indpred, i.indrelid), null)";

/// The object that `needed` is an inner part of, or else that itself. It leads from an array type to its element type,
/// from a key's index to the key, and from an extension's member to the extension.
const WHOLE: &str = "lateral (
    with recursive outward (classid, objid, depth) as (
        select needed.refclassid, needed.refobjid, 0
        union all
        select link.refclassid, link.refobjid, depth + 1 from outward, lateral (
            select * from pg_depend d
            where (d.classid, d.objid, d.objsubid) = (outward.classid, outward.objid, 0) and deptype in ('i', 'e') limit 1) link
        where depth < 8)
    select outward.classid, outward.objid from outward order by depth desc limit 1)";

/// A pattern for a call in a parsed expression. It captures the function's oid.
const CALL: &str = "':(?:funcid|opfuncid|aggfnoid|winfnoid) ([0-9]+)'";

/// Whether the function `p` has come with the server, an extension or a range, and no ordinary role can have replaced
/// it.
const IS_PROVIDED: &str = "(p.oid < 16384 or exists (
    select from pg_depend d where (d.classid, d.objid) = (p.tableoid, p.oid) and deptype in ('e', 'i')
       and (prolang in (select oid from pg_language where lanname in ('c', 'internal'))
            or proowner in (select oid from pg_roles where rolsuper))))";

/// The oids of the schemas in which a new session looks for a name.
const ON_PATH: &str = r#"select oid from pg_namespace where nspname in ('public', current_user) or nspname in (
    select btrim(string_to_table(reset_val, ','), ' "') from pg_settings where name = 'search_path')"#;

/// Freshet's schemas, as a list for `in`.
pub(super) fn own_schemas() -> String {
    format!("'{OWN_SCHEMA}', '{EVENT_TRIGGER_SCHEMA}'")
}

/// The query that gives a `description` for each row of `subjects`, which has a catalog's oid and an object's.
pub(super) fn describe(subjects: &str) -> String {
    without_comments(include_str!("describe.sql"))
        .replace("GRANTS", GRANTS)
        .replace("SEQUENCE_SETTINGS", SEQUENCE_SETTINGS)
        .replace("INDEX_EXPRESSIONS", INDEX_EXPRESSIONS)
        .replace("WHOLE", WHOLE)
        .replace("OWN_SCHEMAS", &own_schemas())
        .replace("IDENTITY_NOTE", IDENTITY_NOTE)
        .replace("PUBLICATION_COMMENT", PUBLICATION_COMMENT)
        .replace("SCRATCH_PREFIX", SCRATCH_PREFIX)
        .replace("SUBJECTS", subjects)
}

pub(super) fn everything() -> String {
    without_comments(include_str!("everything.sql"))
}

pub(super) fn touched() -> String {
    without_comments(include_str!("touched.sql")).replace("WHOLE", WHOLE)
}

pub(super) fn outdated() -> String {
    without_comments(include_str!("outdated.sql")).replace("IS_ANY_REPLACED", IS_ANY_REPLACED)
}

pub(super) fn granted() -> String {
    without_comments(include_str!("granted.sql"))
}

/// `sites` is a query with the columns of [`sites`].
pub(super) fn untrusted_calls(sites: &str) -> String {
    without_comments(include_str!("untrusted_calls.sql"))
        .replace("ON_PATH", ON_PATH)
        .replace("IS_PROVIDED", IS_PROVIDED)
        .replace("CALL", CALL)
        .replace("SITES", sites)
}

pub(super) fn sites() -> String {
    without_comments(include_str!("sites.sql"))
        .replace("CALL", CALL)
        .replace("OWN_SCHEMAS", &own_schemas())
}

pub(super) fn overloads() -> String {
    without_comments(include_str!("overloads.sql"))
        .replace("ON_PATH", ON_PATH)
        .replace("IS_PROVIDED", IS_PROVIDED)
}

/// A reworded comment must not make the installed event trigger look outdated.
fn without_comments(sql: &str) -> String {
    let lines = sql.lines().filter(|line| !line.trim_start().starts_with("--"));
    lines.collect::<Vec<_>>().join("\n")
}
