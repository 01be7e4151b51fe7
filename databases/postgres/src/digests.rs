//! Has the server reduce each bucket of a table's rows to their count and the sum of their hashes.
//!
//! A row is hashed as one binary record, which has each value's type and length. So NULL is not an empty text, and
//! values cannot change places unseen. Printing the row would take longer. The types' own hash functions only choose
//! the bucket: they take NULL for zero, and fold the halves of a `bigint` into each other.

use freshet_connector::digest::{Bucket, DigestRequest, TableDigest};
use freshet_connector::{join, qualified, quote};
use freshet_schemas::{Kind, Result};
use futures_util::future::try_join_all;
use tokio_postgres::{Client, Row, SimpleQueryMessage};

use crate::errors::classify_as_transient;
use crate::sql::own_rows;
use crate::types::{self, ColumnType};

/// So many queries are sent without waiting for an answer. Each is a transaction of its own, and locks one table.
const PIPELINED_QUERIES: usize = 50;
/// A table has about one bucket for each page, up to as many as the server can keep in its default `work_mem`.
const MAX_BUCKETS: usize = 8192;
/// The columns go by name, since their order may differ. The last array says which may refer to large objects.
const TABLES: &str = "
    with recursive reference (oid) as (
        select 'oid'::regtype::oid
        union select t.oid from reference join pg_type t on reference.oid in (t.typbasetype, t.typelem))
    select place, relkind = 'p', coalesce(pg_relation_size(c.oid) / 8192, 0),
           array_agg(attname::text order by attname collate \"C\"), array_agg(atttypid order by attname collate \"C\"),
           array_agg(atttypid in (select oid from reference) order by attname collate \"C\")
    from unnest($1::text[]) with ordinality asked (name, place)
    join pg_class c on c.oid = to_regclass(name) and relkind in ('r', 'p')
    join pg_attribute on attrelid = c.oid and attnum > 0 and not attisdropped
    group by place, c.oid, relkind";

struct HashedColumn<'a> {
    name: String,
    column_type: &'a ColumnType,
    may_refer_to_large_objects: bool,
}

impl HashedColumn<'_> {
    /// The type in whose binary form the values are hashed. Other types may have none, or one that names their oids.
    fn binary_type(&self) -> Option<&str> {
        let plain = self.column_type.plain.as_str();
        match self.column_type.kind {
            Kind::Integer => Some("int8"),
            // The cast would remove the padding.
            Kind::Text if plain == "bpchar" => None,
            Kind::Text | Kind::Json => Some("text"),
            Kind::Boolean | Kind::Decimal | Kind::Float | Kind::Bytes | Kind::Uuid => Some(plain),
            Kind::Date | Kind::Time | Kind::Timestamp | Kind::TimestampTz => Some(plain),
            _ => None,
        }
    }

    fn layout(&self) -> String {
        format!(
            "{:?} {}",
            self.column_type.kind,
            self.binary_type().unwrap_or("printed")
        )
    }

    fn value_sql(&self) -> String {
        let name = quote(&self.name);
        match self.binary_type() {
            Some(binary_type) => format!("{name}::{binary_type}"),
            // A row is printed as a scan prints it. The value's own cast to text could be anything.
            None => format!("row({name})::text"),
        }
    }

    /// SQL for a value whose hash is the same on every server, and for all spellings of one key.
    fn key_sql(&self) -> Option<String> {
        match self.column_type.kind {
            // This depends neither on the collation nor on the database's encoding.
            Kind::Text => Some(format!("textsend({}::text)", quote(&self.name))),
            Kind::Integer | Kind::Decimal | Kind::Bytes | Kind::Uuid => Some(self.value_sql()),
            Kind::Date | Kind::Timestamp | Kind::TimestampTz => Some(self.value_sql()),
            _ => None,
        }
    }
}

/// SQL for the hash of a row's key, or `None` if no column of the key will do.
fn key_hash_sql(key: &[&HashedColumn]) -> Option<String> {
    if let [only] = key
        && only.column_type.kind == Kind::Integer
    {
        // Neighbours share a bucket, since they tend to be stored together, and to change together.
        return Some(format!("hashint8({} >> 5)", only.value_sql()));
    }
    let values: Vec<_> = key.iter().filter_map(|column| column.key_sql()).collect();
    (!values.is_empty()).then(|| format!("hash_record(row({}))", values.join(", ")))
}

fn find_columns<'c, 'a>(all: &'c [HashedColumn<'a>], names: &[String]) -> Option<Vec<&'c HashedColumn<'a>>> {
    let find = |name: &String| all.iter().find(|column| column.name == *name);
    names.iter().map(find).collect()
}

struct DigestQuery {
    /// The request's place among all.
    index: usize,
    sql: String,
    layout: String,
    bucket_count: usize,
    bucket_sql: String,
    measured_columns: Vec<String>,
}

impl DigestQuery {
    /// `table` is a row of `TABLES`. Returns `None` if a column is missing, or may refer to large objects, since equal
    /// rows do not show that those are equal.
    fn new(requests: &[DigestRequest], table: &Row, column_types: &[ColumnType]) -> Option<Self> {
        let place: i64 = table.get(0);
        let is_partitioned: bool = table.get(1);
        let pages: i64 = table.get(2);
        let index = place as usize - 1;
        let request = &requests[index];

        let all = columns_of(table, column_types)?;
        let columns = match &request.columns {
            Some(names) => find_columns(&all, names)?,
            None => all.iter().collect(),
        };
        if columns.iter().any(|column| column.may_refer_to_large_objects) {
            return None;
        }
        let mut layout = join(&columns, ", ", |column| column.layout());
        if request.columns.is_none() {
            layout += &join(&columns, "", |column| format!(" {}", quote(&column.name)));
        }

        let wanted_count = if is_partitioned { MAX_BUCKETS } else { pages as usize };
        let bucket_count = wanted_count.clamp(1, MAX_BUCKETS).next_power_of_two();
        let (bucket_count, bucket_sql, grouping) = match key_hash_sql(&find_columns(&all, &request.key)?) {
            Some(hash) => (bucket_count, format!("{hash} & {}", bucket_count - 1), "group by 1"),
            None => (1, "0".to_owned(), ""),
        };

        let values = join(&columns, ", ", |column| column.value_sql());
        // Before version 18, SQL can hash a `bytea` only as a part of something.
        let hash = format!("hash_array_extended(array[record_send(row({values}))], 0)");
        let extremes = join(&request.measured_columns, "", |name| {
            format!(", min({0}::int8), max({0}::int8)", quote(name))
        });
        let rows = own_rows(&request.table, is_partitioned);
        // The planner expects a group for each key, and might sort the table.
        let sql = format!(
            "set local enable_sort = off;
             select {bucket_sql}, count(*), coalesce(sum({hash}), 0){extremes} from {rows} {grouping}"
        );
        Some(Self {
            index,
            sql,
            layout,
            bucket_count,
            bucket_sql,
            measured_columns: request.measured_columns.clone(),
        })
    }

    async fn run(&self, client: &Client) -> Result<Option<TableDigest>> {
        match client.simple_query(&self.sql).await {
            Ok(answers) => Ok(self.parse(&answers)),
            // The table has just been altered, or has a value that is too large or no valid text.
            Err(error) if error.as_db_error().is_some() => Ok(None),
            Err(error) => Err(classify_as_transient(error)),
        }
    }

    fn parse(&self, answers: &[SimpleQueryMessage]) -> Option<TableDigest> {
        let mut digest = TableDigest::new(self.layout.clone(), self.bucket_count, self.bucket_sql.clone());
        let mut values: Vec<Vec<i64>> = vec![Vec::new(); self.measured_columns.len()];
        for answer in answers {
            let SimpleQueryMessage::Row(row) = answer else { continue };
            // The hash of a lone NULL is NULL, and no condition would find that row.
            let index: usize = row.get(0)?.parse().ok()?;
            *digest.buckets.get_mut(index)? = Bucket {
                rows: row.get(1)?.parse().ok()?,
                hash_sum: row.get(2)?.parse().ok()?,
            };
            for (place, field) in (3..row.len()).enumerate() {
                if let Some(value) = row.get(field) {
                    values[place / 2].push(value.parse().ok()?);
                }
            }
        }
        for (name, values) in self.measured_columns.iter().zip(&values) {
            for &value in values.iter().min().into_iter().chain(values.iter().max()) {
                digest.extremes.push((name.clone(), value));
            }
        }
        Some(digest)
    }
}

fn columns_of<'a>(table: &Row, column_types: &'a [ColumnType]) -> Option<Vec<HashedColumn<'a>>> {
    let names: Vec<String> = table.get(3);
    let type_oids: Vec<u32> = table.get(4);
    let are_references: Vec<bool> = table.get(5);
    let mut columns = Vec::new();
    for (index, name) in names.into_iter().enumerate() {
        columns.push(HashedColumn {
            name,
            column_type: column_types.iter().find(|found| found.id.0 == type_oids[index])?,
            may_refer_to_large_objects: are_references[index],
        });
    }
    Some(columns)
}

async fn digest_queries(client: &Client, requests: &[DigestRequest]) -> Result<Vec<DigestQuery>> {
    let names: Vec<_> = requests.iter().map(|request| qualified(&request.table)).collect();
    let tables = client.query(TABLES, &[&names]).await.map_err(classify_as_transient)?;

    let mut type_ids = Vec::new();
    for table in &tables {
        let oids: Vec<u32> = table.get(4);
        type_ids.extend(oids.into_iter().map(|oid| (oid, -1)));
    }
    type_ids.sort_unstable();
    type_ids.dedup();
    let column_types = types::resolve(client, &type_ids).await?;

    let query = |table| DigestQuery::new(requests, table, &column_types);
    Ok(tables.iter().filter_map(query).collect())
}

pub(crate) async fn of_tables(client: &Client, requests: &[DigestRequest]) -> Result<Vec<Option<TableDigest>>> {
    let mut digests: Vec<_> = requests.iter().map(|_| None).collect();
    let all_queries = digest_queries(client, requests).await?;
    for queries in all_queries.chunks(PIPELINED_QUERIES) {
        let running: Vec<_> = queries.iter().map(|query| query.run(client)).collect();
        let found = try_join_all(running).await?;
        for (query, digest) in queries.iter().zip(found) {
            digests[query.index] = digest;
        }
    }
    Ok(digests)
}
