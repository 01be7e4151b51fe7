//! Reads tables in one repeatable-read transaction.
//!
//! It is an ordinary snapshot, not one exported by a slot: taking that would wait for every open transaction.
//! Errors here are transient, since a new snapshot may cure any, such as a column that was dropped since the last.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use freshet_connector::digest::{DigestRequest, TableDigest};
use freshet_connector::reader::{BATCH_BYTES, OpenTransaction, Reader, Selection, Sequence, TableListing};
use freshet_connector::{TableDescription, qualified};
use freshet_schemas::{Error, Extent, ObjectChange, QualifiedName, Result, Row, TableSchema};
use futures_util::StreamExt;
use futures_util::future::try_join;
use tokio_postgres::CopyOutStream;
use tokio_postgres::types::{FromSqlOwned, ToSql};

use crate::catalog::{Attribute, PartitionDetail, Relation};
use crate::catalog_client::{CatalogClient, KeptPlans};
use crate::catalog_query::{FAMILY, IS_ANY_REPLACED, SIGNATURE};
use crate::constants::{EVENT_TRIGGER_SCHEMA, OWN_SCHEMA};
use crate::errors::{classify, classify_as_transient};
use crate::scan_query::scan_query;
use crate::session::{Endpoint, Session};
use crate::sql::{literal, name_at, own_rows};
use crate::values::Charset;
use crate::{digests, large_objects, objects, sequences, types, values};

const USUAL_PLANS: &str = "set plan_cache_mode to default";
/// Ends the locks and the settings of the last scan.
const UNLOCK: &str = "rollback to unlocked";
/// The empty `select` takes the snapshot.
pub(crate) const BEGIN_SNAPSHOT: &str = "begin isolation level repeatable read read only; select; savepoint unlocked";
/// The user's queries, and the functions in views, may rely on the user's search path.
const USE_DEFAULT_PATH: &str = "set local search_path to default";
/// So many tables are looked up in one query, which may lock them all.
pub(crate) const TABLES_AT_ONCE: usize = 200;

pub(crate) struct PostgresReader {
    pub session: Arc<Session>,
    plans: KeptPlans,
    scan: Option<Scan>,
    /// It is looked up at the first scan.
    charset: Option<Charset>,
}

/// A `COPY` that is under way.
struct Scan {
    table: TableSchema,
    lines: Pin<Box<CopyOutStream>>,
}

impl PostgresReader {
    pub async fn connect(endpoint: &Endpoint) -> Result<Self> {
        let session = Session::connect_qualifying(endpoint).await?;
        Ok(Self::new(session.into()))
    }

    pub fn new(session: Arc<Session>) -> Self {
        Self {
            plans: KeptPlans::new(session.client.clone(), USUAL_PLANS),
            session,
            scan: None,
            charset: None,
        }
    }

    async fn run(&self, sql: &str) -> Result<()> {
        self.session
            .client
            .batch_execute(sql)
            .await
            .map_err(classify_as_transient)
    }

    async fn query(&self, sql: &str, parameters: &[&(dyn ToSql + Sync)]) -> Result<Vec<tokio_postgres::Row>> {
        self.session
            .client
            .query(sql, parameters)
            .await
            .map_err(classify_as_transient)
    }

    async fn query_one(&self, sql: &str, parameters: &[&(dyn ToSql + Sync)]) -> Result<tokio_postgres::Row> {
        self.session
            .client
            .query_one(sql, parameters)
            .await
            .map_err(classify_as_transient)
    }

    /// Runs a catalog query that comes for each table, and gives a single value.
    async fn look_up<T: FromSqlOwned>(&self, sql: &str, parameters: &[&(dyn ToSql + Sync)]) -> Result<T> {
        let rows = self.plans.query_catalog(sql, parameters).await;
        let row = rows.map_err(classify_as_transient)?.pop();
        let row = row.ok_or_else(|| Error::transient("a query of the catalog has given no row"))?;
        Ok(row.get(0))
    }

    /// Locks the table in place of the one before. Returns it with the SQL to select from.
    async fn lock(&self, name: &QualifiedName, may_sort: bool) -> Result<(Relation, String)> {
        let changed = || {
            Error::transient(format!(
                "{name} was dropped, emptied or altered while it was being read"
            ))
        };
        // `try_join` sends its requests in order, and in one round trip.
        let finding = Relation::find_table_or_view(&self.plans, name, PartitionDetail::Oids);
        let ((), found) = try_join(self.run(UNLOCK), finding).await?;
        let relation = found.ok_or_else(changed)?;
        let rows = own_rows(name, relation.partitioned || relation.is_view);
        if relation.is_view {
            self.run(USE_DEFAULT_PATH).await?;
            return Ok((relation, rows));
        }

        let lock = format!("lock {rows} in access share mode; set local enable_sort = {may_sort}");
        let ((), is_unlike_snapshot) = try_join(self.run(&lock), self.is_unlike_snapshot(&relation)).await?;
        if is_unlike_snapshot || self.has_altered_type(&relation).await? {
            return Err(changed());
        }
        Ok((relation, rows))
    }

    /// Whether a command that ignores snapshots has changed the table since ours was taken.
    async fn is_unlike_snapshot(&self, relation: &Relation) -> Result<bool> {
        // TRUNCATE and rewriting ALTERs ignore snapshots: the table would look empty.
        const IS_REPLACED: &str = "
            select exists (select from pg_class where relkind = 'r' and oid::int8 = any ($1)
                           and relfilenode is distinct from pg_relation_filenode(oid))";
        // So do ATTACH and DETACH: a query reads the partitions that the table has now. The snapshot has no rows of
        // those that were created after it. One whose detach is pending is missing from `pg_partition_tree` for good.
        const IS_REPARTITIONED: &str = "
            select exists (select from unnest($1::int8[]) seen full join pg_partition_tree($2::oid) on seen = relid::int8
                           join pg_class on oid = coalesce(seen::oid, relid)
                           where relkind = 'r' and (seen is null or relid is null))
               and not exists (select from pg_inherits where inhdetachpending and inhrelid::int8 = any ($1))";
        let mut family: Vec<i64> = relation.partitions.keys().copied().collect();
        family.push(relation.oid.into());
        let is_replaced: bool = self.look_up(IS_REPLACED, &[&family]).await?;
        if is_replaced || !relation.partitioned {
            return Ok(is_replaced);
        }
        self.look_up(IS_REPARTITIONED, &[&family, &relation.oid]).await
    }

    /// Values are printed with the labels and the fields that their types have now. Such rows would come before the
    /// change of their type in the stream, and no target could take them.
    async fn has_altered_type(&self, relation: &Relation) -> Result<bool> {
        if relation.types.as_ref().is_some_and(Vec::is_empty) {
            return Ok(false);
        }
        let query = format!(
            "with used as (select t.oid, typrelid from pg_class c, {FAMILY}, pg_type t where c.oid = $1 and t.oid = any (family.types)),
             replaced (ending) as (
                 select e.xmax from used join pg_enum e on enumtypid = used.oid
                 union all select a.xmax from used join pg_attribute a on attrelid = typrelid
                 union all select c.xmax from used join pg_class c on c.oid = typrelid and relkind = 'c')
             select {IS_ANY_REPLACED}"
        );
        self.look_up(&query, &[&relation.oid]).await
    }
}

#[async_trait]
impl Reader for PostgresReader {
    async fn begin(&mut self) -> Result<()> {
        self.run(BEGIN_SNAPSHOT).await
    }

    async fn end(&mut self) -> Result<()> {
        self.run("rollback").await
    }

    async fn list(&mut self, wanted: &(dyn for<'n> Fn(&'n QualifiedName) -> bool + Sync)) -> Result<Vec<TableListing>> {
        const NAMES: &str = "
            select c.oid, nspname::text, relname::text, relkind not in ('r', 'p')
            from pg_class c join pg_namespace n on n.oid = relnamespace
            where relkind in ('r', 'p', 'v', 'm', 'f') and not relispartition and relpersistence <> 't'
              and nspname not in ('pg_catalog', 'information_schema', $1::text, $2::text) order by 2, 3";
        let details = format!(
            "select place, {SIGNATURE}, array(select confrelid from pg_constraint where conrelid = c.oid and contype = 'f')
             from unnest($1::oid[]) with ordinality asked (oid, place) join pg_class c using (oid), {FAMILY}"
        );
        let rows = self.query(NAMES, &[&OWN_SCHEMA, &EVENT_TRIGGER_SCHEMA]).await?;
        let mut names = HashMap::new();
        let mut wanted_oids = Vec::new();
        let mut listings = Vec::new();
        for row in &rows {
            let oid: u32 = row.get(0);
            let name = name_at(row, 1);
            names.insert(oid, name.clone());
            // A table that is not wanted keeps its place, as NULL.
            wanted_oids.push(wanted(&name).then_some(oid));
            listings.push(TableListing {
                name,
                id: Some(oid.into()),
                is_view: row.get(3),
                signature: String::new(),
                parents: Vec::new(),
            });
        }

        for row in self.query(&details, &[&wanted_oids]).await? {
            let ordinal: i64 = row.get(0);
            let parents: Vec<u32> = row.get(2);
            let listing = &mut listings[ordinal as usize - 1];
            listing.signature = row.get(1);
            listing.parents = parents.iter().filter_map(|oid| names.get(oid).cloned()).collect();
        }
        Ok(listings)
    }

    async fn describe(&mut self, name: &QualifiedName) -> Result<Option<TableDescription>> {
        self.run(UNLOCK).await?;
        let found = Relation::find_table_or_view(&self.plans, name, PartitionDetail::NamesAndBounds).await?;
        let Some(relation) = found else {
            return Ok(None);
        };
        self.run(UNLOCK).await?;
        relation.description(&self.session).await.map(Some)
    }

    async fn describe_all(&mut self, names: &[QualifiedName]) -> Result<Vec<Option<TableDescription>>> {
        let mut descriptions = Vec::new();
        for names in names.chunks(TABLES_AT_ONCE) {
            let names = Vec::from_iter(names);
            let relations = Relation::query_names(&self.session.client, &names, PartitionDetail::Oids).await?;
            self.run(UNLOCK).await?;
            for found in relations {
                descriptions.push(match found {
                    Some(relation) => Some(relation.description(&self.session).await?),
                    None => None,
                });
            }
        }
        Ok(descriptions)
    }

    async fn describe_objects(&mut self) -> Result<Option<ObjectChange>> {
        let descriptions = objects::catalog::describe_snapshot(&self.session.client).await?;
        objects::logging::described(&descriptions, Extent::Whole).map(Some)
    }

    async fn describe_query(&mut self, name: &QualifiedName, sql: &str) -> Result<TableDescription> {
        self.run(USE_DEFAULT_PATH).await?;
        let statement = self.session.client.prepare(&format!("select * from ({sql}\n) q")).await;
        self.run(UNLOCK).await?;
        let statement = statement.map_err(classify_as_transient)?;

        let columns = statement.columns();
        let type_ids: Vec<_> = columns
            .iter()
            .map(|column| (column.type_().oid(), column.type_modifier()))
            .collect();
        let column_types = types::resolve(&self.session.client, &type_ids).await?;
        let mut relation = Relation::empty(0, name.clone());
        for (column, column_type) in columns.iter().zip(column_types) {
            relation.attributes.push(Attribute::plain(column.name(), column_type));
        }
        Ok(TableDescription {
            id: None,
            storage: None,
            ..relation.description(&self.session).await?
        })
    }

    async fn estimate_rows(&mut self, name: &QualifiedName) -> Result<u64> {
        let query = format!(
            "select coalesce(sum(greatest(part.reltuples, 0)), 0)::int8
             from pg_class c join pg_namespace n on n.oid = c.relnamespace, {FAMILY}, pg_class part
             where (nspname, c.relname) = ($1::text::name, $2::text::name) and part.oid = any (parts || c.oid) and part.relkind <> 'p'"
        );
        let rows: i64 = self.look_up(&query, &[&name.schema, &name.name]).await?;
        Ok(rows.unsigned_abs())
    }

    async fn scan(&mut self, table: &TableSchema, selection: Selection<'_>) -> Result<()> {
        let select = if let Some(sql) = selection.query {
            self.run(&format!("{UNLOCK}; {USE_DEFAULT_PATH}")).await?;
            scan_query(table, None, &format!("({sql}\n) q"), selection)
        } else {
            // A copy reads the start of what is left, many times. A sort would read all of it each time.
            let may_sort = selection.may_sort || !selection.in_key_order;
            let (relation, rows) = self.lock(&table.name, may_sort).await?;
            scan_query(table, Some(&relation), &rows, selection)
        };
        let charset = match &self.charset {
            Some(charset) => charset,
            None => self.charset.insert(Charset::of(&self.session.client).await?),
        };
        let copy = format!("copy ({select}) to stdout (encoding {})", literal(&charset.name));
        let lines = self
            .session
            .client
            .copy_out(&copy)
            .await
            .map_err(classify_as_transient)?;
        self.scan = Some(Scan {
            table: table.clone(),
            lines: Box::pin(lines),
        });
        Ok(())
    }

    async fn rows(&mut self) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        let mut weight = 0;
        while weight < BATCH_BYTES
            && let Some(Scan { table, lines }) = &mut self.scan
        {
            // The server sends each row as one message.
            let Some(line) = lines.next().await.transpose().map_err(classify_as_transient)? else {
                self.scan = None;
                self.run(UNLOCK).await?;
                break;
            };
            let changed = || Error::transient(format!("the columns of {} changed while it was being read", table.name));
            let mut row = values::parse_copy_line(&table.columns, &line).ok_or_else(changed)?;
            if let Some(charset) = &self.charset {
                charset.convert(&mut row);
            }
            weight += line.len() + 16 * row.len();
            rows.push(row);
        }
        Ok(rows)
    }

    async fn is_indexed(&mut self, name: &QualifiedName, column: &str) -> Result<bool> {
        const QUERY: &str = "
            select from pg_index join pg_attribute on attrelid = indrelid and attnum = indkey[0]
            where indrelid = to_regclass($1) and attname = $2::text::name and indisvalid and indpred is null";
        let indexes = self.query(QUERY, &[&qualified(name), &column]).await?;
        Ok(!indexes.is_empty())
    }

    async fn warnings_about_reading(&mut self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn open_transactions(&mut self) -> Result<Option<Vec<OpenTransaction>>> {
        // Every transaction holds such a lock from its start, and any user sees it.
        const RUNNING: &str = "
            select virtualtransaction, extract(epoch from clock_timestamp() - xact_start)::float8
            from pg_locks join pg_stat_activity using (pid)
            where virtualxid = virtualtransaction and datname = current_database() and usesysid is not null
              and pid <> pg_backend_pid()";
        // This is asked second, so that a transaction that is prepared in between is seen twice, and not missed.
        const STANDBY_OR_PREPARED: &str =
            "select pg_is_in_recovery(), exists (select from pg_prepared_xacts where database = current_database())";
        let running = self.query(RUNNING, &[]).await?;
        let state = self.query_one(STANDBY_OR_PREPARED, &[]).await?;
        let is_standby: bool = state.get(0);
        let has_prepared: bool = state.get(1);
        if is_standby {
            return Ok(None);
        }

        let mut transactions = Vec::new();
        for row in running {
            let seconds: Option<f64> = row.get(1);
            let age = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
            transactions.push(OpenTransaction::Running { id: row.get(0), age });
        }
        if has_prepared {
            transactions.push(OpenTransaction::Prepared);
        }
        Ok(Some(transactions))
    }

    async fn sequences(&mut self, name: &QualifiedName) -> Result<Vec<Sequence>> {
        let mut found = sequences::of_tables(&self.session.client, std::slice::from_ref(name)).await?;
        Ok(found.pop().unwrap_or_default())
    }

    async fn sequences_of_all(&mut self, names: &[QualifiedName]) -> Result<Vec<Vec<Sequence>>> {
        let mut found = Vec::new();
        for names in names.chunks(TABLES_AT_ONCE) {
            found.extend(sequences::of_tables(&self.session.client, names).await?);
            self.run(UNLOCK).await?;
        }
        Ok(found)
    }

    async fn large_object_digests(&mut self, ids: &[i64]) -> Result<HashMap<i64, Option<String>>> {
        large_objects::digests(self, ids).await
    }

    async fn table_digests(&mut self, requests: &[DigestRequest]) -> Result<Vec<Option<TableDigest>>> {
        digests::of_tables(&self.session.client, requests).await
    }

    async fn advance_sequence(&mut self, Sequence { name, step, .. }: &Sequence, last: i64) -> Result<()> {
        let behind = if *step > 0 { "<=" } else { ">=" };
        let set = format!("select setval(tableoid, $1) from {name} where last_value {behind} $1");
        self.session.client.execute(&set, &[&last]).await.map_err(classify)?;
        Ok(())
    }
}
