//! Keeps a table's indexes and foreign keys from slowing its first copy, and builds them at the copy's end.
//!
//! A plain index is dropped, and the statements that make it again are stored in the same transaction. Unique indexes
//! stay, since apply finds rows and conflicts by them. A foreign key stays as NOT VALID, since it does not act on
//! apply's writes. One on or to a partitioned table is dropped like an index, since most versions cannot validate that.
//! A check that calls a function of the user's becomes NOT VALID too, since that may read a table which is still empty.
//!
//! The catalog has the last word: what somebody has built or validated by hand no longer counts.

use freshet_connector::mirror::{BuildScope, Unbuilt};
use freshet_connector::target::StateSql;
use freshet_connector::{join, qualified};
use freshet_schemas::{Error, QualifiedName, Result, crash_point};
use tokio_postgres::Row;
use tokio_postgres::error::{DbError, SqlState};
use tokio_postgres::types::ToSql;

use super::connection::PostgresTarget;
use crate::catalog_client::CatalogClient;
use crate::errors::{classify, is_about_data};
use crate::objects::description::Address;
use crate::sql::{literal, name_at};

const TABLE: &str = "unbuilt";
/// Only a key has `refers_to`. A key or a check that is NOT VALID has its `key_id`, and all else has `statements`.
const COLUMNS: &str = "id bigint generated always as identity primary key, on_table regclass not null, \
    refers_to regclass, name text not null, key_id oid, statements text, problem text";

/// SQL for the oids of the tables whose names are in `$1`, and of their partitions.
const FAMILY: &str = "array(
    select to_regclass(name) from unnest($1::text[]) name
    union select relid from unnest($1::text[]) name, pg_partition_tree(to_regclass(name)))::oid[]";

/// This query and the next two give the table, the referenced table, the name, the statements that remove the object,
/// and those that make it again.
const INDEXES: &str = "
    select i.indrelid, null::oid, x.relname::text, format('drop index %s', x.oid::regclass), (
        select string_agg(statement, '; ' order by step, level, relid, statement)
        from (select relid, parentrelid, level from pg_partition_tree(x.oid) union select x.oid, null, 0) tree
        join pg_class part on part.oid = relid join pg_index details on details.indexrelid = relid
        left join pg_tablespace space on space.oid = part.reltablespace,
        lateral (
            select 1, case when spcname is null then pg_get_indexdef(relid) else format(
                'set local default_tablespace = %I; %s; set local default_tablespace to default',
                spcname, pg_get_indexdef(relid)) end
            union all select 2, format('alter index %s attach partition %s', parentrelid, relid) where level > 0
            union all select 3, format('comment on index %s is %L', relid, comment)
                      from obj_description(relid, 'pg_class') comment where comment is not null
            union all select 3, format('alter table %s cluster on %I', details.indrelid::regclass, part.relname)
                      where details.indisclustered
            union all select 3, format('alter index %s alter column %s set statistics %s', relid, attnum, attstattarget)
                      from pg_attribute where attrelid = relid and attstattarget >= 0
        ) steps (step, statement))
    from pg_index i join pg_class x on x.oid = i.indexrelid
    where i.indrelid = any ({family}) and i.indisvalid and not i.indisunique and not i.indisexclusion
      and not x.relispartition and pg_has_role(x.relowner, 'usage')
      and not exists (select from pg_depend where classid = 'pg_class'::regclass and objid = x.oid and deptype = 'x')";

/// An inherited check is given at its origin.
const CHECKS: &str = "
    with recursive holder (oid) as (
        select unnest({family})
        union select inhparent from pg_inherits join holder on holder.oid = inhrelid)
    select conrelid, null::oid, conname::text, concat_ws('; ',
               format('alter table %s drop constraint %I', conrelid::regclass, conname),
               format('alter table %s add constraint %I %s not valid', conrelid::regclass, conname, pg_get_constraintdef(k.oid)),
               (select format('comment on constraint %I on %s is %L', conname, conrelid::regclass, text)
                from obj_description(k.oid, 'pg_constraint') text where text is not null)), null
    from pg_constraint k
    where contype = 'c' and convalidated and coninhcount = 0 and conrelid in (table holder) and exists (
        select from pg_depend d where (classid, objid) = (k.tableoid, k.oid) and refclassid = 'pg_proc'::regclass
           and not exists (select from pg_depend where (classid, objid, deptype) = (d.refclassid, d.refobjid, 'e')))";

/// With `$2`, the keys that refer to the tables are given too.
///
/// A key that cannot be built stays absent while its tables and columns are renamed. So its statements are a template
/// for `format`, whose arguments are the two tables, and then in turn their first columns, their second, and so on.
const FOREIGN_KEYS: &str = "
    select conrelid, confrelid, conname::text,
           case when is_partitioned then remove else concat_ws('; ', remove, add || ' not valid', comment) end,
           case when is_partitioned then template end
    from pg_constraint k, lateral (
        select format('alter table %s drop constraint %I', conrelid::regclass, conname) as remove,
               format('alter table %s add constraint %I %s', conrelid::regclass, conname, pg_get_constraintdef(k.oid)) as add,
               (select format('comment on constraint %I on %s is %L', conname, conrelid::regclass, text)
                from obj_description(k.oid, 'pg_constraint') text where text is not null) as comment,
               exists (select from pg_class where oid in (conrelid, confrelid) and relkind = 'p') as is_partitioned) sql,
    lateral (
        select array_agg(names order by list), array_agg(places order by list)
        from (values (1, conrelid, conkey, 1), (2, confrelid, confkey, 2),
                     (3, conrelid, translate(to_jsonb(k) ->> 'confdelsetcols', '[]', '{}')::int2[], 1)) lists (list, relation, numbers, side),
        lateral (select string_agg(quote_ident(attname), ', ' order by turn), string_agg('%' || 2 * attnum + side || '$I', ', ' order by turn)
                 from unnest(numbers) with ordinality part (attnum, turn) join pg_attribute using (attnum)
                 where attrelid = relation) spelled (names, places)) columns (names, places),
    lateral (
        select concat('alter table %1$s add constraint ', replace(quote_ident(conname), '%', '%%'), ' ',
            replace(replace(replace(pg_get_constraintdef(k.oid), '%', '%%'),
                replace(format('KEY (%s) REFERENCES %s(%s)', names[1], confrelid::regclass, names[2]), '%', '%%'),
                format('KEY (%s) REFERENCES %%2$s(%s)', places[1], places[2])),
                replace(format(' (%s)', names[3]), '%', '%%'), format(' (%s)', places[3])),
            '; comment on constraint ' || replace(quote_ident(conname), '%', '%%') || ' on %1$s is '
                || replace(quote_literal(obj_description(k.oid, 'pg_constraint')), '%', '%%'))) numbered (template)
    where contype = 'f' and conparentid = 0 and convalidated
      and (conrelid = any ({family}) or $2 and confrelid = any ({family}))";

/// The statements of the row `u`, with the present names in a template.
const STATEMENTS: &str = "case when starts_with(statements, 'alter table %1$s ') then
    format(statements, variadic array[on_table::text, refers_to::text] || array(
        select attname::text
        from generate_series(1, (select max(relnatts)::int from pg_class where oid in (on_table, refers_to))) number
        cross join unnest(array[on_table, refers_to]) with ordinality tables (relation, side)
        left join pg_attribute on attrelid = relation and attnum = number order by number, side))
    else statements end";

/// The condition that the catalog still lacks what the row `u` stands for.
const IS_LACKING: &str = "exists (
    select from pg_class c where c.oid = u.on_table and case
        when u.key_id is not null then exists (select from pg_constraint where oid = u.key_id and not convalidated)
        when u.refers_to is null then not exists (select from pg_class where relnamespace = c.relnamespace and relname = u.name)
        else exists (select from pg_class where oid = u.refers_to)
             and not exists (select from pg_constraint where conrelid = c.oid and conname = u.name) end)";

/// An index, a foreign key or a check that is still to be built or checked.
struct Pending {
    id: i64,
    /// Such as `the index by_day of shop.orders`.
    object: String,
    refers_to: Option<String>,
    statements: String,
    /// Whether the catalog has it, as a constraint that is NOT VALID.
    is_in_catalog: bool,
    problem: Option<String>,
    /// The table that it is on, or the root of that partition.
    root: QualifiedName,
    /// The same for the table that a key refers to.
    referenced_root: Option<QualifiedName>,
}

impl Pending {
    fn is_check(&self) -> bool {
        self.is_in_catalog && self.refers_to.is_none()
    }
}

impl PostgresTarget {
    /// Runs statements in the open transaction. If the server refuses one, it undoes all, and returns the refusal.
    pub(super) async fn attempt(&mut self, statements: &str) -> Result<Option<DbError>> {
        self.pipeline.settle().await?;
        self.client.batch_execute("savepoint trial").await.map_err(classify)?;
        let batch = format!("{statements}; release trial");
        let Err(error) = self.client.batch_execute(&batch).await else {
            return Ok(None);
        };
        let is_refused = is_about_data(&error) || error.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE);
        let Some(refusal) = error.as_db_error().filter(|_| is_refused).cloned() else {
            return Err(classify(error));
        };
        let undo = "rollback to trial; release trial";
        self.client.batch_execute(undo).await.map_err(classify)?;
        Ok(Some(refusal))
    }

    /// Runs a query in the open transaction, so that the server prints every name with its schema.
    pub(super) async fn query_qualifying(&mut self, query: &str, values: &[&(dyn ToSql + Sync)]) -> Result<Vec<Row>> {
        self.pipeline.settle().await?;
        let qualify = "savepoint qualifying; set local search_path = pg_catalog";
        self.client.batch_execute(qualify).await.map_err(classify)?;
        let query = query.replace("{family}", FAMILY);
        let rows = self.plans.query_catalog(&query, values).await.map_err(classify)?;
        let undo = "rollback to qualifying; release qualifying";
        self.client.batch_execute(undo).await.map_err(classify)?;
        Ok(rows)
    }
}

pub(super) async fn set_aside(target: &mut PostgresTarget, table: &QualifiedName) -> Result<()> {
    let names = vec![qualified(table)];
    let mut objects = target.query_qualifying(INDEXES, &[&names]).await?;
    objects.extend(target.query_qualifying(CHECKS, &[&names]).await?);
    objects.extend(target.query_qualifying(FOREIGN_KEYS, &[&names, &false]).await?);
    remove_for_now(target, &objects).await
}

pub(super) async fn doubt_foreign_keys(target: &mut PostgresTarget, tables: &[QualifiedName]) -> Result<()> {
    let names: Vec<_> = tables.iter().map(qualified).collect();
    let keys = target.query_qualifying(FOREIGN_KEYS, &[&names, &true]).await?;
    remove_for_now(target, &keys).await
}

/// `objects` are rows of [`INDEXES`], [`CHECKS`] or [`FOREIGN_KEYS`].
async fn remove_for_now(target: &mut PostgresTarget, objects: &[Row]) -> Result<()> {
    for object in objects {
        let refers_to: Option<u32> = object.get(1);
        let (name, removal): (&str, &str) = (object.get(2), object.get(3));
        match target.attempt(removal).await? {
            None => note(target, object.get(0), refers_to, name, object.get(4)).await?,
            // The copy is only slower with an index in place, and a row that fails a check becomes an exception.
            Some(_) if refers_to.is_none() => {}
            Some(refusal) => {
                return Err(Error::transient(format!(
                    "the copied rows cannot be checked against the foreign key {name}: {}. \
                     Make the target's user a member of the tables' owner",
                    refusal.message()
                )));
            }
        }
    }
    Ok(())
}

/// Without `statements`, it is a constraint that the table has as NOT VALID.
async fn note(
    target: &mut PostgresTarget,
    table: u32,
    refers_to: Option<u32>,
    name: &str,
    statements: Option<&str>,
) -> Result<()> {
    create_list(target).await?;
    let insert = format!(
        "insert into {} (on_table, refers_to, name, statements, key_id) values ($1::oid, $2::oid, $3::text, $4::text,
            (select oid from pg_constraint where conrelid = $1 and conname = $3 and $4 is null))",
        target.own_table(TABLE)
    );
    let inserted = target
        .client
        .execute(&insert, &[&table, &refers_to, &name, &statements])
        .await;
    inserted.map(drop).map_err(classify)
}

async fn create_list(target: &mut PostgresTarget) -> Result<()> {
    if !target.has_own_table(TABLE).await? {
        target.create_own_table(TABLE, COLUMNS).await?;
    }
    Ok(())
}

/// Returns the statement that puts a check on the list, for each of these tables that has it as NOT VALID.
pub(super) async fn listing(target: &mut PostgresTarget, tables: &[u32], name: &str) -> Result<String> {
    create_list(target).await?;
    Ok(format!(
        "insert into {} (on_table, name, key_id) select conrelid, conname, oid from pg_constraint
         where conrelid in ({}) and conname = {} and not convalidated",
        target.own_table(TABLE),
        join(tables, ", ", |oid| format!("{oid}::oid")),
        literal(name)
    ))
}

/// Returns the statement that keeps a check on the list when that has been dropped, and added again with other oids.
pub(super) async fn relinking(target: &mut PostgresTarget, former_oids: &[u32], name: &str) -> Result<Option<String>> {
    let update = format!(
        "update {} set key_id = (select oid from pg_constraint where conrelid = on_table and conname = {})
         where key_id in ({})",
        target.own_table(TABLE),
        literal(name),
        join(former_oids, ", ", |oid| format!("{oid}::oid"))
    );
    Ok(target.has_own_table(TABLE).await?.then_some(update))
}

pub(super) async fn build(target: &mut PostgresTarget, scope: BuildScope<'_>) -> Result<()> {
    if let BuildScope::Table {
        table,
        is_first_copy: true,
        ..
    } = scope
    {
        let names = vec![qualified(&target.name_for(table))];
        let keys = target.query_qualifying(FOREIGN_KEYS, &[&names, &false]).await?;
        remove_for_now(target, &keys).await?;
    }
    if !target.has_own_table(TABLE).await? {
        return Ok(());
    }
    let own_table = target.own_table(TABLE);
    let forget_built = format!("delete from {own_table} u where not {IS_LACKING}");
    target.plans.query_catalog(&forget_built, &[]).await.map_err(classify)?;

    let note_problem = format!("update {own_table} set problem = $1 where id = $2");
    for pending in read_pending(target).await? {
        // A key is rightly broken for as long as the rows that it refers to are still to come.
        let mut may_fail = false;
        let is_due = match scope {
            BuildScope::Table { table, is_copied, .. } => {
                let ended = target.name_for(table);
                let parent = pending.referenced_root.as_ref();
                may_fail = parent.is_some_and(|parent| *parent != ended && !is_copied(parent));
                // Nothing tells which tables a check reads.
                let has_waited_for_it = parent == Some(&ended) || pending.is_check();
                pending.root == ended || (has_waited_for_it && is_copied(&pending.root))
            }
            BuildScope::BeforeSchemaChange => {
                may_fail = pending.referenced_root.is_some();
                !pending.is_in_catalog && pending.problem.is_none()
            }
            BuildScope::Failed => pending.problem.is_some(),
            BuildScope::All => true,
        };
        if !is_due {
            continue;
        }
        let id = pending.id;
        // While an index is absent, nothing keeps its functions from being replaced.
        let refusal = target.refusal_of_calls("index", &pending.statements, None).await?;
        if refusal.is_some() {
            target
                .client
                .execute(&note_problem, &[&refusal, &id])
                .await
                .map_err(classify)?;
            continue;
        }
        let statements = format!("{}; delete from {own_table} where id = {id}", pending.statements);
        let refusal = target.attempt(&statements).await?;
        if let Some(refusal) = refusal.filter(|_| !may_fail) {
            let problem = problem_of(&pending, &refusal);
            target
                .client
                .execute(&note_problem, &[&problem, &id])
                .await
                .map_err(classify)?;
        }
        crash_point("index-built");
    }
    Ok(())
}

/// Takes an index or a foreign key that the source has dropped off the list, or it would be built later.
pub(super) async fn forget(target: &mut PostgresTarget, dropped: &Address) -> Result<()> {
    let (schema, table, name) = match (dropped.kind.as_str(), dropped.names.as_slice()) {
        ("index", [schema, name]) => (schema, None, name),
        ("table constraint", [schema, table, name]) => (schema, Some(table), name),
        _ => return Ok(()),
    };
    if !target.has_own_table(TABLE).await? {
        return Ok(());
    }
    let delete = format!(
        "delete from {} u using pg_class c join pg_namespace n on n.oid = c.relnamespace
         where c.oid = u.on_table and nspname = $1::text and u.name = $3::text
           and case when u.refers_to is null then $2::text is null else relname = $2::text end",
        target.own_table(TABLE)
    );
    let deleted = target.client.execute(&delete, &[schema, &table, name]).await;
    deleted.map(drop).map_err(classify)
}

/// The server's message is quoted only for the kinds of error that have no values in it.
fn problem_of(pending: &Pending, refusal: &DbError) -> String {
    let code = refusal.code().code();
    match &pending.refers_to {
        Some(parent) if *refusal.code() == SqlState::FOREIGN_KEY_VIOLATION => {
            format!("some rows refer to rows that {parent} lacks. Add those, or remove these")
        }
        _ if code.starts_with("42") || code.starts_with("54") => format!("{} [{code}]. Mend that", refusal.message()),
        _ if pending.is_check() => format!(
            "a row does not pass it [{code}]. If it reads a table that is still being copied, wait. Otherwise mend that"
        ),
        _ => format!("a row does not fit it [{code}]. Mend that"),
    }
}

pub(super) async fn list(target: &mut PostgresTarget) -> Result<Vec<Unbuilt>> {
    if !target.has_own_table(TABLE).await? {
        return Ok(Vec::new());
    }
    let mut unbuilt = Vec::new();
    for pending in read_pending(target).await? {
        let Pending { object, statements, .. } = &pending;
        let state = if pending.is_in_catalog {
            "NOT VALID"
        } else {
            "not built"
        };
        let message = match (&pending.problem, &pending.refers_to) {
            (Some(problem), _) => format!("{object} is {state}: {problem}. Then restart apply, or run: {statements}"),
            (None, None) => format!("{object} is {state} until the copy of that table has ended"),
            (None, Some(parent)) => format!(
                "{object} is {state} until the rows of that table and of {parent} have arrived. If they are left out, \
                 take them in"
            ),
        };
        unbuilt.push(Unbuilt {
            message,
            has_failed: pending.problem.is_some(),
        });
    }
    Ok(unbuilt)
}

/// Indexes come first, since they make the check of a key quicker.
async fn read_pending(target: &mut PostgresTarget) -> Result<Vec<Pending>> {
    let query = format!(
        "select u.id, format('the %s %s of %s',
                             case when refers_to is not null then 'foreign key' when key_id is null then 'index' else 'check' end,
                             coalesce(conname, name), on_table),
                refers_to::text, coalesce({STATEMENTS}, format('alter table %s validate constraint %s', on_table, quote_ident(conname))),
                key_id is not null, problem, n.nspname::text, root.relname::text, pn.nspname::text, parent.relname::text
         from {} u left join pg_constraint k on k.oid = key_id
         join pg_class root on root.oid = coalesce(pg_partition_root(on_table), on_table)
         join pg_namespace n on n.oid = root.relnamespace
         left join pg_class parent on parent.oid = coalesce(pg_partition_root(refers_to), refers_to)
         left join pg_namespace pn on pn.oid = parent.relnamespace
         where {IS_LACKING} order by refers_to is not null, u.id",
        target.own_table(TABLE)
    );
    let rows = target.plans.query_catalog(&query, &[]).await;
    let pending = rows.map_err(classify)?.into_iter().map(|row| Pending {
        id: row.get(0),
        object: row.get(1),
        refers_to: row.get(2),
        statements: row.get(3),
        is_in_catalog: row.get(4),
        problem: row.get(5),
        root: name_at(&row, 6),
        referenced_root: row.get::<_, Option<&str>>(8).map(|_| name_at(&row, 8)),
    });
    Ok(pending.collect())
}
