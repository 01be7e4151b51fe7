//! Replica identities: what PostgreSQL logs of a row that is updated or deleted.
//!
//! PostgreSQL refuses updates of a published table that has no identity. It also refuses them under the identity
//! `FULL`, which Freshet wants, if a publication leaves out a column. One query here says which statement puts a table
//! right, and `setup`, capture and the event trigger all go by it.
//!
//! What the identity was before Freshet changed it is noted in the comment on the table's row type. That follows the
//! table through renames, goes when it is dropped, and needs no lock or right but the table's own. A table of Freshet's
//! would be sent to the subscribers of any publication of all tables.

use crate::constants::{IDENTITY_NOTE, PUBLICATION_COMMENT};
use freshet_schemas::{QualifiedName, Result};

use super::connection::SourceConnection;
use crate::errors::classify;
use crate::sql::{literal, name_at};

/// The publications' entries for the tables in `lineage`, as `r`. Without `offset`, a planner with old statistics reads
/// all entries for each table.
const ENTRIES: &str = "(select * from pg_publication_rel where prrelid = any (lineage) offset 0) r";
/// The same rows as [`ENTRIES`], by index. For `any`, the planner scans thousands of entries once for each table.
const INDEXED_ENTRIES: &str = "(select found.* from (select distinct unnest(lineage)) member (relid),
    lateral (select * from pg_publication_rel where prrelid = member.relid offset 0) found offset 0) r";
const HAS_SCHEMA_PUBLICATIONS: i32 = 150_000;

/// A table's replica identity, with the statements that change it.
#[derive(Clone)]
pub(super) struct ReplicaIdentity {
    pub is_full: bool,
    /// Whether it is a usable index.
    pub is_key: bool,
    /// Why PostgreSQL would refuse the user's updates under `FULL`.
    pub obstacle_to_full: Option<String>,
    pub set_full: String,
    /// It is `None` if the table has no key that could serve.
    pub set_key: Option<String>,
    /// It is set while something that Freshet has done makes PostgreSQL refuse updates.
    pub repair: Option<String>,
}

/// A table whose identity Freshet has changed, and that no other capture publishes.
pub(super) struct ChangedIdentity {
    pub name: QualifiedName,
    /// The table itself, unless it is a partition.
    pub root: QualifiedName,
    pub is_owned: bool,
    /// Whether somebody else's publication would make updates fail under the former identity.
    pub is_relied_on: bool,
    pub restore: String,
}

/// SQL that gives the statements to set the identity that the SQL `wanted` gives, and to keep the note up to date.
fn set_identity(wanted: &str) -> String {
    format!(
        "format('alter table only %s replica identity %s', name, {wanted})
            || case when comment is null or noted is not null then format('; comment on type %s is %L', name,
                   case when {wanted} <> original then '{IDENTITY_NOTE}' || original end) else '' end"
    )
}

/// The condition that the publication `p` has the table whose own and ancestors' oids are in `lineage`.
fn publishes(version: i32, entries: &str) -> String {
    let by_name = format!("p.puballtables or exists (select from {entries} where prpubid = p.oid)");
    let by_schema = "exists (select from pg_publication_namespace join pg_class on relnamespace = pnnspid
                             where pnpubid = p.oid and pg_class.oid = any (lineage))";
    if version >= HAS_SCHEMA_PUBLICATIONS {
        format!("({by_name} or {by_schema})")
    } else {
        format!("({by_name})")
    }
}

/// A `lateral` subquery called `identity`, about the `pg_class` row `c`.
///
/// Any owner can write the note, and the event trigger runs the statements as a superuser. So the note is only compared
/// with the identities that the table can have. `to_jsonb` reads columns that older versions lack.
pub(super) fn identity_query(source: &SourceConnection) -> String {
    identity_query_with(source, ENTRIES, "")
}

/// Gives what [`identity_query`] gives, and is several times as fast over a thousand tables. The event trigger keeps
/// the other, since a change of its text may need a superuser.
pub(super) fn identity_query_for_all_tables(source: &SourceConnection) -> String {
    identity_query_with(source, INDEXED_ENTRIES, " offset 0")
}

/// `note_fence` can keep the planner from matching the note's pattern again wherever the note is used.
fn identity_query_with(source: &SourceConnection, entries: &str, note_fence: &str) -> String {
    let publication = literal(&source.slot);
    let publishes = publishes(source.session.version, entries);
    let set_full = set_identity("'full'::text");
    let set_key = set_identity("key");
    let restore = set_identity("original");
    format!(
        "lateral (
    select lineage, is_key, bar, noted, original, {set_full} as set_full,
           case when key is not null then {set_key} end as set_key, {restore} as restore,
           case when c.relkind <> 'r' or c.relpersistence <> 'p' or is_key or c.relreplident = 'f' and bar is null then null
                when unpublish is null then case when c.relreplident = 'f' and original <> 'full' then {restore} end
                when bar is null then {set_full}
                when key is not null then {set_key}
                else unpublish || '; ' || {restore} end as repair
    from (select c.oid::regclass::text as name,
                 c.oid || array(select relid::oid from pg_partition_ancestors(c.oid) where c.relispartition) as lineage,
                 (select description from pg_description
                  where (objoid, classoid, objsubid) = (c.reltype, 'pg_type'::regclass, 0)) as comment
          offset 0) own,
    lateral (select substring(comment from '^{IDENTITY_NOTE}(.*)$') as noted{note_fence}) note,
    lateral (select coalesce(bool_or(indisprimary), false) as has_primary_key,
                    array_agg(format('using index %I', relname)) as indexes,
                    max(format('using index %I', relname)) filter (where indisreplident) as index
             from pg_index join pg_class on pg_class.oid = indexrelid
             where indrelid = c.oid and indisunique and indisvalid and indimmediate and indpred is null and indexprs is null
               and not exists (select from pg_attribute where attrelid = c.oid and not attnotnull
                               and attnum = any (indkey[0:indnkeyatts - 1]))) usable,
    lateral (select case c.relreplident when 'd' then has_primary_key when 'i' then index is not null else false end as is_key,
                    case when c.relreplident = 'f' and noted is not null or c.relreplident = 'd' and noted in ('nothing', 'full')
                         then case when noted in ('nothing', 'full') or noted = any (indexes) then noted else 'default' end
                         when c.relreplident = 'f' then 'full'
                         when c.relreplident = 'd' then 'default'
                         else coalesce(index, 'nothing') end as original
             offset 0) former,
    lateral (select case when original = any (indexes) then original when has_primary_key then 'default' end as key,
                    case when exists (select from pg_attribute where attrelid = c.oid and attgenerated = 'v' and not attisdropped)
                         then 'has a virtual column'
                         when exists (select from {entries} join pg_publication p on p.oid = prpubid
                                      where pubname <> {publication} and (pubupdate or pubdelete)
                                        and to_jsonb(r) ->> 'prattrs' is not null)
                         then 'is in a publication with a column list'
                         when exists (select from pg_attribute where attrelid = c.oid and attgenerated = 's' and not attisdropped)
                              and exists (select from pg_publication p where pubname <> {publication} and (pubupdate or pubdelete)
                                          and to_jsonb(p) ->> 'pubgencols' = 'n' and {publishes})
                         then 'is in a publication that leaves out its generated columns' end as bar,
                    (select string_agg(format('do %L', format(
                                'begin alter publication %I drop table only %s; exception when undefined_object then null; end',
                                pubname, prrelid::regclass)), '; ')
                     from {entries} join pg_publication p on p.oid = prpubid where pubname = {publication}) as unpublish
             offset 0) published
) identity"
    )
}

pub(super) async fn changed_identities(source: &SourceConnection) -> Result<Vec<ChangedIdentity>> {
    let identity = identity_query(source);
    let publishes = publishes(source.session.version, ENTRIES);
    // A row filter may use only columns of the identity.
    let query = format!(
        "select n.nspname::text, c.relname::text, root_schema.nspname::text, root.relname::text,
                    pg_has_role(c.relowner, 'usage'),
                    exists (select from pg_publication p where pubname <> $2::text and (pubupdate or pubdelete) and {publishes}
                            and case original when 'full' then bar is not null when 'nothing' then true
                                else set_key is null or exists (
                                    select from {ENTRIES} where prpubid = p.oid and to_jsonb(r) ->> 'prqual' is not null) end),
                    restore
             from pg_description d join pg_class c on c.reltype = d.objoid and c.relkind = 'r'
             join pg_namespace n on n.oid = c.relnamespace
             join pg_class root on root.oid = coalesce(pg_partition_root(c.oid)::oid, c.oid)
             join pg_namespace root_schema on root_schema.oid = root.relnamespace, {identity}
             where d.classoid = 'pg_type'::regclass and starts_with(d.description, $1)
               and not exists (select from pg_publication p
                               where pubname <> $2::text and obj_description(p.oid, 'pg_publication') = $3 and {publishes})
             order by 1, 2"
    );
    let rows = source
        .client()
        .query(&query, &[&IDENTITY_NOTE, &source.slot, &PUBLICATION_COMMENT])
        .await
        .map_err(classify)?;
    let changed = rows.iter().map(|row| ChangedIdentity {
        name: name_at(row, 0),
        root: name_at(row, 2),
        is_owned: row.get(4),
        is_relied_on: row.get(5),
        restore: row.get(6),
    });
    Ok(changed.collect())
}
