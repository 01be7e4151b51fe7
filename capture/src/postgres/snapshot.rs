//! Reads tables in one repeatable-read transaction.
//!
//! It is an ordinary snapshot, not one exported by a slot: taking that would wait for every open transaction.

use std::pin::Pin;
use std::sync::Arc;

use async_trait::async_trait;
use freshet_databases::postgres::catalog::Relation;
use freshet_databases::postgres::{Session, fault, literal, own_rows, values};
use freshet_databases::{column_list, join, quote};
use freshet_queue::PIECE_WEIGHT;
use freshet_schemas::{Fault, QualifiedName, Result, Row, Shape, Table, Value};
use futures_util::StreamExt;
use tokio_postgres::CopyOutStream;

use crate::source::{Scan, Snapshot};
use crate::state::{Bookmark, Unseen};

pub(super) struct PostgresSnapshot {
    session: Session,
    reading: Option<(Shape, Pin<Box<CopyOutStream>>)>,
}

/// Whatever went wrong, such as a column dropped since the snapshot, a new snapshot is the cure.
fn retry(error: tokio_postgres::Error) -> Fault {
    Fault::passing(fault(error).message)
}

impl PostgresSnapshot {
    pub async fn take(session: Session) -> Result<(Self, Unseen)> {
        const IDS: &str = "
            select pg_snapshot_xmax(s)::text::int8, array(select pg_snapshot_xip(s)::text::int8) from pg_current_snapshot() s";
        session.client.batch_execute("begin isolation level repeatable read read only").await.map_err(fault)?;
        let row = session.client.query_one(IDS, &[]).await.map_err(fault)?;
        session.client.batch_execute("savepoint unlocked").await.map_err(fault)?;
        // The log gives an id's lower half.
        let ids = row.get::<_, Vec<i64>>(1).into_iter().map(|id| id as u32).collect();
        Ok((Self { session, reading: None }, Unseen { from_id: row.get::<_, i64>(0) as u32, ids }))
    }

    /// Locks the table in place of the one before, and gives its estimated size.
    async fn open(&self, name: &QualifiedName) -> Result<(Relation, u64)> {
        // TRUNCATE and rewriting ALTERs ignore snapshots: the table would look empty.
        const STORAGE: &str = "
            select coalesce(bool_or(relfilenode is distinct from pg_relation_filenode(oid)), false),
                   coalesce(sum(greatest(reltuples, 0)), 0)::int8
            from pg_class where relkind = 'r' and oid in (select $1::oid union select relid from pg_partition_tree($1::oid))";
        let client = &self.session.client;
        let changed =
            || Fault::passing(format!("{name} was emptied or rewritten during the copy, which takes a new snapshot"));
        let relation = Relation::find(client, name).await?.ok_or_else(changed)?;
        let lock = format!("rollback to unlocked; lock {} in access share mode", own_rows(name, relation.partitioned));
        client.batch_execute(&lock).await.map_err(retry)?;
        let row = client.query_one(STORAGE, &[&relation.oid]).await.map_err(retry)?;
        if row.get(0) { Err(changed()) } else { Ok((relation, row.get::<_, i64>(1).unsigned_abs())) }
    }

    async fn select(&mut self, relation: &Relation, table: &Shape, rest: &str) -> Result<()> {
        let columns = join(table.columns.iter().filter(|column| column.carried), ", ", |column| quote(&column.name));
        let sql =
            format!("copy (select {columns} from {} {rest}) to stdout", own_rows(&table.name, relation.partitioned));
        self.reading = Some((table.clone(), Box::pin(self.session.client.copy_out(&sql).await.map_err(retry)?)));
        Ok(())
    }
}

/// For each key column, a function from an operator to that column's comparison with its part of `key`.
fn comparisons<'a>(relation: &'a Relation, table: &Table, key: &[Value]) -> Vec<impl Fn(&str) -> String + use<'a>> {
    let comparison = |(index, value): (usize, &Value)| {
        let column = &table.columns[index];
        let attribute = relation.attribute(&column.name)?;
        let text = literal(&String::from_utf8_lossy(&values::to_text(column.kind, value).unwrap_or_default()));
        Some(move |operator: &str| relation.comparison(attribute, &quote(&attribute.name), operator, &text))
    };
    table.key_indexes().zip(key).filter_map(comparison).collect()
}

#[async_trait]
impl Snapshot for PostgresSnapshot {
    async fn scan(&mut self, name: &QualifiedName, after: Option<&Bookmark>) -> Result<Scan> {
        let (relation, estimated_rows) = self.open(name).await?;
        let table = Arc::new(relation.shape(&self.session, &relation.attributes).await?);
        let mut rest = String::new();
        if let Some(key) = after.and_then(|bookmark| bookmark.key(&table)) {
            let beyond = comparisons(&relation, &table, &key)
                .iter()
                .rev()
                .fold("false".to_owned(), |tie, compare| format!("{} and ({} or {tie})", compare(">="), compare(">")));
            rest = format!("where {beyond}");
        }
        if !table.key.is_empty() {
            rest.push_str(&format!(" order by {}", column_list(&table, &table.key)));
        }
        self.select(&relation, &table, &rest).await?;
        Ok(Scan { table, estimated_rows })
    }

    async fn rows(&mut self) -> Result<Vec<Row>> {
        let (mut rows, mut weight) = (Vec::new(), 0);
        while weight < PIECE_WEIGHT
            && let Some((table, lines)) = &mut self.reading
        {
            // The server sends each row as one message.
            let Some(line) = lines.next().await.transpose().map_err(retry)? else {
                self.reading = None;
                break;
            };
            let row = parse_line(table, &line)
                .ok_or_else(|| Fault::passing(format!("the columns of {} changed during its copy", table.name)))?;
            weight += line.len() + 16 * row.len();
            rows.push(row);
        }
        Ok(rows)
    }

    async fn find(&mut self, table: &Shape, row: &[Value]) -> Result<Option<Row>> {
        let (relation, _) = self.open(&table.name).await?;
        let same_key = join(comparisons(&relation, table, &table.key_of(row)), " and ", |compare| compare("="));
        self.select(&relation, table, &format!("where {same_key}")).await?;
        let found = self.rows().await?.pop();
        self.rows().await?;
        Ok(found)
    }
}

fn parse_line(table: &Table, line: &[u8]) -> Option<Row> {
    let mut fields = line.strip_suffix(b"\n")?.split(|&byte| byte == b'\t');
    let mut row = Row::with_capacity(table.columns.len());
    for column in &table.columns {
        row.push(match column.carried {
            true => values::unescape_copy(fields.next()?)
                .map_or(Some(Value::Null), |text| values::from_text(column.kind, &text))?,
            false => Value::Absent,
        });
    }
    Some(row)
}
