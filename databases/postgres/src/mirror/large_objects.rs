//! Brings a target's large objects up to date. No capture method sees their changes, so the two ends are compared.
//!
//! The target notes the *version* of each object that it has been given, in the transaction that writes the object. So
//! only changed objects travel, a kill loses at most one page of them, and none is removed that Freshet has not brought.

use std::collections::{BTreeSet, HashMap, HashSet};

use freshet_connector::mirror::{LargeObjectReport, LargeObjectRequest};
use freshet_connector::{join, quote};
use freshet_schemas::{Error, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio_postgres::{Client, Row};

use crate::constants::OWN_SCHEMA;
use crate::cutover::{has_unfinished_cutover, is_closed_for};
use crate::errors::classify;
use crate::large_objects::{CONTENT_DIGEST, IS_READABLE};
use crate::sql::literal;

/// How many objects share a transaction. Each may take a lock.
const PAGE_OBJECTS: i64 = 500;
const PIECE_BYTES: i32 = 1 << 20;
/// How many objects are on their way at once, each with one piece in memory.
const CONCURRENT_OBJECTS: usize = 8;
const MAX_NAMED_OBJECTS: usize = 5;

/// Every write gives a page a new `xmin`. This is much quicker than a digest, but only a superuser can read it.
const PAGE_VERSIONS: &str = "(
    select count(*) || ':' || coalesce(sum(hashint8extended(xmin::text::int8, pageno)), 0)
    from pg_largeobject where loid = object.oid)";

/// Gives a query for the ids in each column that may refer to large objects.
const REFERRING_COLUMNS: &str = "
    with recursive holder (oid, is_array) as (
        select 'oid'::regtype::oid, false
        union select t.oid, is_array or t.typtype <> 'd' from holder join pg_type t
            on holder.oid = t.typbasetype or holder.oid = t.typelem and t.typlen = -1 and t.typtype = 'b')
    select format(case when is_array then 'select unnest(%I)::oid from only %s' else 'select %I::oid from only %s' end,
                  attname, attrelid::regclass)
    from pg_attribute join holder on holder.oid = atttypid join pg_class c on c.oid = attrelid
    join pg_namespace n on n.oid = relnamespace
    where relkind = 'r' and relpersistence <> 't' and attnum > 0 and not attisdropped
      and nspname not in ('pg_catalog', 'information_schema', $1::text)";

struct LargeObject {
    id: u32,
    /// It changes with the content, the owner, the grants and the comment. It is `None` if the user may not read it.
    version: Option<String>,
    owner: String,
    /// Each is a role, or NULL for PUBLIC, and the statement that grants to it. It is `None` if nobody has set any.
    grants: Option<Vec<(Option<String>, String)>>,
    comment: Option<String>,
}

impl LargeObject {
    fn from_row(row: &Row) -> Self {
        let grantees: Vec<Option<String>> = row.get(3);
        let statements: Vec<String> = row.get(4);
        let has_grants: bool = row.get(5);
        Self {
            id: row.get(0),
            version: row.get(1),
            owner: row.get(2),
            grants: has_grants.then(|| grantees.into_iter().zip(statements).collect()),
            comment: row.get(6),
        }
    }
}

/// `content_version` is SQL about the row `object`.
fn page_query(content_version: &str) -> String {
    format!(
        "select object.oid, case when {IS_READABLE} then md5(row({content_version}, lomowner, lomacl, comment)::text) end,
                pg_get_userbyid(lomowner)::text,
                array(select case when grantee <> 0 then pg_get_userbyid(grantee)::text end from aclexplode(lomacl)),
                array(select format('grant %s on large object %s to %s%s', privilege_type, object.oid,
                                    case when grantee = 0 then 'public' else grantee::regrole::text end,
                                    case when is_grantable then ' with grant option' end) from aclexplode(lomacl)),
                lomacl is not null, comment
         from (select * from pg_largeobject_metadata where oid > $1 order by oid limit $2) object,
              obj_description(object.oid, 'pg_largeobject') comment
         order by 1"
    )
}

pub(super) async fn update(
    source: &Client,
    target: &Client,
    request: &LargeObjectRequest<'_>,
) -> Result<LargeObjectReport> {
    if !is_source_newest(source, target, request).await? {
        return Ok(LargeObjectReport::default());
    }
    let mut transfer = Transfer::begin(source, target, request).await.map_err(classify)?;
    // A whole cutover may have passed during the wait for the lock.
    if !is_source_newest(source, target, request).await? {
        return Ok(LargeObjectReport::default());
    }
    let mut after = Some(0);
    while let Some(id) = after {
        after = transfer.update_page(id).await.map_err(classify)?;
    }
    Ok(transfer.report())
}

/// Around a cutover two mirrors face each other. Objects travel only away from the database that the application writes.
async fn is_source_newest(source: &Client, target: &Client, request: &LargeObjectRequest<'_>) -> Result<bool> {
    let is_target_newest = has_unfinished_cutover(target).await?;
    match request.unless_closed_for {
        Some(admitted) => Ok(!is_target_newest && !is_closed_for(source, admitted).await?),
        None if is_target_newest => Err(Error::fatal(
            "a cutover away from the target has begun. Finish or undo it, with its own configuration",
        )),
        None => Ok(true),
    }
}

type DriverResult<T> = Result<T, tokio_postgres::Error>;

struct Transfer<'a> {
    source: &'a Client,
    target: &'a Client,
    request: &'a LargeObjectRequest<'a>,
    page_query: String,
    /// The target's roles, each with whether the target's user can give it an object, and still write that.
    roles: HashMap<String, bool>,
    copied: u64,
    removed: u64,
    unreadable: Failures,
    in_the_way: Failures,
    missing_roles: BTreeSet<String>,
    /// Whether an object has stayed behind since no row refers to it.
    has_withheld: bool,
}

/// The objects that have not arrived for one reason.
#[derive(Default)]
struct Failures {
    count: u64,
    first_ids: Vec<u32>,
}

impl Failures {
    fn add(&mut self, id: u32) {
        self.count += 1;
        if self.first_ids.len() < MAX_NAMED_OBJECTS {
            self.first_ids.push(id);
        }
    }

    fn message(&self, cause: &str, remedy: &str) -> Option<String> {
        let ids = join(&self.first_ids, ", ", u32::to_string);
        let count = self.count;
        (count > 0).then(|| format!("large objects that {cause}: {count}, such as {ids}. {remedy}"))
    }
}

impl<'a> Transfer<'a> {
    async fn begin(source: &'a Client, target: &'a Client, request: &'a LargeObjectRequest<'a>) -> DriverResult<Self> {
        // One at a time, or an older version could overwrite a newer. The lock ends with the connection.
        let prepare = format!(
            "select pg_advisory_lock(hashtextextended('freshet large objects', 0));
             create table if not exists {OWN_SCHEMA}.large_objects
                 (apply text, id oid, version text not null, primary key (apply, id))"
        );
        target.batch_execute(&prepare).await?;
        if request.only_referenced {
            list_referenced(target).await?;
        }

        let roles = "select rolname::text, pg_has_role(oid, 'usage') from pg_roles";
        let roles = target.query(roles, &[]).await?;
        let may_read_pages = "select has_table_privilege('pg_largeobject', 'select')";
        let may_read_pages: bool = source.query_one(may_read_pages, &[]).await?.get(0);
        Ok(Self {
            source,
            target,
            request,
            page_query: page_query(if may_read_pages { PAGE_VERSIONS } else { CONTENT_DIGEST }),
            roles: roles.iter().map(|row| (row.get(0), row.get(1))).collect(),
            copied: 0,
            removed: 0,
            unreadable: Failures::default(),
            in_the_way: Failures::default(),
            missing_roles: BTreeSet::new(),
            has_withheld: false,
        })
    }

    /// Updates the objects that follow the id `after`. Returns the last one's id, or `None` at the end.
    async fn update_page(&mut self, after: u32) -> DriverResult<Option<u32>> {
        // An object's version and its content must be from one moment.
        let begin = "begin isolation level repeatable read read only";
        self.source.batch_execute(begin).await?;
        let rows = self.source.query(&self.page_query, &[&after, &PAGE_OBJECTS]).await?;
        let mut objects: Vec<_> = rows.iter().map(LargeObject::from_row).collect();
        let last = objects.last().map(|object| object.id);
        if self.request.only_referenced {
            let referenced = self.ids_in("pg_temp.referenced", &objects).await?;
            self.has_withheld |= referenced.len() < objects.len();
            objects.retain(|object| referenced.contains(&object.id));
        }

        self.remove_others(&objects, after, last.unwrap_or(u32::MAX)).await?;
        self.target.batch_execute("begin").await?;
        let outdated = self.outdated(&objects).await?;
        let mut copies = Vec::new();
        for object in outdated {
            let attributes = self.attribute_statements(object);
            copies.push(copy(self.source, self.target, self.request.owner, object, attributes));
        }
        self.copied += copies.len() as u64;
        let copying = stream::iter(copies).buffer_unordered(CONCURRENT_OBJECTS);
        copying.try_collect::<()>().await?;
        self.target.batch_execute("commit").await?;
        self.source.batch_execute("commit").await?;
        Ok(last)
    }

    /// Returns those of the objects' ids that the column `oid` of a table at the target has.
    async fn ids_in(&self, table: &str, objects: &[LargeObject]) -> DriverResult<HashSet<u32>> {
        let query = format!("select oid from {table} where oid = any ($1)");
        let rows = self.target.query(&query, &[&ids_of(objects)]).await?;
        Ok(rows.iter().map(|row| row.get(0)).collect())
    }

    /// Removes the copies that have an id after `after` and up to `last`, and are not among the objects.
    async fn remove_others(&mut self, objects: &[LargeObject], after: u32, last: u32) -> DriverResult<()> {
        let remove = format!(
            "with gone as (
                delete from {OWN_SCHEMA}.large_objects where apply = $1 and id in (
                    select id from {OWN_SCHEMA}.large_objects
                    where apply = $1 and id > $2 and id <= $3 and id <> all ($4) order by id limit $5)
                returning id)
             select case when exists (select from pg_largeobject_metadata where oid = id) then lo_unlink(id) end from gone"
        );
        let ids = ids_of(objects);
        loop {
            let removed = self
                .target
                .execute(&remove, &[&self.request.owner, &after, &last, &ids, &PAGE_OBJECTS])
                .await?;
            self.removed += removed;
            if removed < PAGE_OBJECTS as u64 {
                return Ok(());
            }
        }
    }

    /// Returns the objects that are to be copied, and notes those that cannot be.
    async fn outdated<'o>(&mut self, objects: &'o [LargeObject]) -> DriverResult<Vec<&'o LargeObject>> {
        let query = format!("select id, version from {OWN_SCHEMA}.large_objects where apply = $1 and id = any ($2)");
        let rows = self
            .target
            .query(&query, &[&self.request.owner, &ids_of(objects)])
            .await?;
        let versions: HashMap<u32, String> = rows.iter().map(|row| (row.get(0), row.get(1))).collect();
        let existing = self.ids_in("pg_largeobject_metadata", objects).await?;

        let mut outdated = Vec::new();
        for object in objects {
            let exists = existing.contains(&object.id);
            let version = versions.get(&object.id);
            if object.version.is_none() {
                self.unreadable.add(object.id);
            } else if exists && version.is_none() && !self.may_adopt(object.id).await? {
                self.in_the_way.add(object.id);
            } else if !exists || version != object.version.as_ref() {
                outdated.push(object);
            }
        }
        Ok(outdated)
    }

    /// Whether an object that Freshet has not brought may be replaced.
    async fn may_adopt(&self, id: u32) -> DriverResult<bool> {
        if self.request.adopts_existing {
            return Ok(true);
        }
        let query = format!(
            "select case when {IS_READABLE} then {CONTENT_DIGEST} end from pg_largeobject_metadata object where oid = $1"
        );
        let at_source: Option<String> = self.source.query_one(&query, &[&id]).await?.get(0);
        let at_target: Option<String> = self.target.query_one(&query, &[&id]).await?.get(0);
        Ok(at_source == at_target)
    }

    /// Returns the statements that give a new object its comment, its owner and its grants.
    fn attribute_statements(&mut self, object: &LargeObject) -> String {
        let name = format!("large object {}", object.id);
        let mut statements = Vec::new();
        if let Some(comment) = &object.comment {
            statements.push(format!("comment on {name} is {}", literal(comment)));
        }
        if self.roles.get(&object.owner) == Some(&true) {
            let owner = quote(&object.owner);
            statements.push(format!("alter {name} owner to {owner}"));
            if object.grants.is_some() {
                statements.push(format!("revoke all on {name} from {owner}"));
            }
        } else {
            self.missing_roles.insert(object.owner.clone());
        }
        for (grantee, grant) in object.grants.iter().flatten() {
            match grantee {
                Some(role) if !self.roles.contains_key(role) => {
                    self.missing_roles.insert(role.clone());
                }
                _ => statements.push(grant.clone()),
            }
        }
        statements.join("; ")
    }

    fn report(self) -> LargeObjectReport {
        let unreadable = self.unreadable.message(
            "the source's user may not read",
            "Grant it SELECT on them, or make it a member of their owner",
        );
        let in_the_way = self.in_the_way.message(
            "have the id of one of the target's own",
            "Remove the target's with lo_unlink",
        );
        let mut notes = Vec::new();
        if !self.missing_roles.is_empty() {
            notes.push(format!(
                "large objects lack their owner or grants, since these roles are missing at the target, or its user \
                 is no member of them: {}",
                join(&self.missing_roles, ", ", String::clone)
            ));
        }
        if self.has_withheld {
            notes.push(
                "large objects stay behind unless a column of the type oid or lo at the target refers to them, since \
                 `tables` or a rule may leave out their rows. For all to travel, set tables = [\"*\"], and have no rule \
                 that hides anything"
                    .to_owned(),
            );
        }
        LargeObjectReport {
            copied: self.copied,
            removed: self.removed,
            problems: unreadable.into_iter().chain(in_the_way).collect(),
            notes,
        }
    }
}

fn ids_of(objects: &[LargeObject]) -> Vec<u32> {
    objects.iter().map(|object| object.id).collect()
}

/// Fills the temporary table `referenced` with the ids that the target's rows hold.
async fn list_referenced(target: &Client) -> DriverResult<()> {
    let create = "create temporary table referenced (oid oid primary key)";
    target.batch_execute(create).await?;
    for row in target.query(REFERRING_COLUMNS, &[&OWN_SCHEMA]).await? {
        let select: &str = row.get(0);
        let insert = format!(
            "insert into pg_temp.referenced select * from ({select}) held (id) where id is not null on conflict do nothing"
        );
        target.batch_execute(&insert).await?;
    }
    Ok(())
}

/// Replaces the target's object, a piece at a time, and notes its version.
async fn copy(
    source: &Client,
    target: &Client,
    apply: &str,
    object: &LargeObject,
    attributes: String,
) -> DriverResult<()> {
    let id = object.id;
    let create = format!(
        "select lo_unlink(oid) from pg_largeobject_metadata where oid = '{id}'; select lo_create('{id}');
         insert into {OWN_SCHEMA}.large_objects values ({}, '{id}', {})
         on conflict (apply, id) do update set version = excluded.version",
        literal(apply),
        literal(object.version.as_deref().unwrap_or_default())
    );
    target.batch_execute(&create).await?;

    let mut offset = 0_i64;
    loop {
        let read = "select lo_get($1, $2, $3)";
        let row = source.query_one(read, &[&id, &offset, &PIECE_BYTES]).await?;
        let piece: &[u8] = row.get(0);
        target
            .execute("select lo_put($1, $2, $3)", &[&id, &offset, &piece])
            .await?;
        if piece.len() < PIECE_BYTES as usize {
            return target.batch_execute(&attributes).await;
        }
        offset += i64::from(PIECE_BYTES);
    }
}
