//! Reads tables in one read transaction, which under write-ahead logging holds up no writer.

use std::sync::Arc;

use async_trait::async_trait;
use freshet_databases::sqlite::catalog::Relation;
use freshet_databases::sqlite::fault;
use freshet_databases::sqlite::values::{bind, read_row};
use freshet_databases::{column_list, join, quote};
use freshet_queue::PIECE_WEIGHT;
use freshet_schemas::{Fault, QualifiedName, Result, Row, Shape, Table, Value};
use rusqlite::{Connection, OptionalExtension, params_from_iter};
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, block_in_place, spawn_blocking};

use crate::source::{Scan, Snapshot};
use crate::state::Bookmark;

/// It gives the connection back when it ends.
type Scanner = JoinHandle<rusqlite::Result<Connection>>;

pub(super) struct SqliteSnapshot {
    /// Here unless a scan has it.
    db: Option<Connection>,
    /// A statement borrows its connection, so a thread holds both and hands rows over.
    scan: Option<(mpsc::Receiver<Vec<Row>>, Scanner)>,
}

impl SqliteSnapshot {
    pub fn new(db: Connection) -> Self {
        Self { db: Some(db), scan: None }
    }
}

fn scan_unfinished() -> Fault {
    Fault::passing("the copy's reader was interrupted")
}

/// All columns, where the key stands in the relation `operator` to the parameters.
fn select(table: &Table, operator: Option<&str>) -> String {
    let columns = join(&table.columns, ", ", |column| quote(&column.name));
    let (key, marks) = (column_list(table, &table.key), join(&table.key, ", ", |_| "?".to_owned()));
    let condition = operator.map(|operator| format!("where ({key}) {operator} ({marks})")).unwrap_or_default();
    let order = if table.key.is_empty() { String::new() } else { format!("order by {key}") };
    format!("select {columns} from {} {condition} {order}", quote(&table.name.name))
}

fn send_rows(db: &Connection, table: &Table, after: Option<Row>, out: &mpsc::Sender<Vec<Row>>) -> rusqlite::Result<()> {
    let mut statement = db.prepare(&select(table, after.as_ref().map(|_| ">")))?;
    let mut rows = statement.query(params_from_iter(after.iter().flatten().map(bind)))?;
    loop {
        let (mut batch, mut weight) = (Vec::new(), 0);
        while weight < PIECE_WEIGHT
            && let Some(row) = rows.next()?
        {
            let row = read_row(row, 0..table.columns.len())?;
            weight += row.iter().map(Value::weight).sum::<usize>();
            batch.push(row);
        }
        if batch.is_empty() || out.blocking_send(batch).is_err() {
            return Ok(());
        }
    }
}

#[async_trait]
impl Snapshot for SqliteSnapshot {
    async fn scan(&mut self, name: &QualifiedName, after: Option<&Bookmark>) -> Result<Scan> {
        let db = self.db.take().ok_or_else(scan_unfinished)?;
        let relation = block_in_place(|| Relation::find(&db, &name.name)).map_err(fault)?;
        let table =
            Arc::new(relation.ok_or_else(|| Fault::passing(format!("{name} was dropped before its copy")))?.table);
        let count = format!("select count(*) from {}", quote(&name.name));
        let count: i64 = block_in_place(|| db.query_row(&count, [], |row| row.get(0))).map_err(fault)?;
        let (after, shape, (out, rows)) =
            (after.and_then(|bookmark| bookmark.key(&table)), table.clone(), mpsc::channel(1));
        self.scan = Some((rows, spawn_blocking(move || send_rows(&db, &shape, after, &out).map(|()| db))));
        Ok(Scan { table, estimated_rows: count.unsigned_abs() })
    }

    async fn rows(&mut self) -> Result<Vec<Row>> {
        let Some((rows, reader)) = &mut self.scan else { return Ok(Vec::new()) };
        if let Some(batch) = rows.recv().await {
            return Ok(batch);
        }
        self.db = Some(reader.await.map_err(|_| scan_unfinished())?.map_err(fault)?);
        self.scan = None;
        Ok(Vec::new())
    }

    async fn find(&mut self, table: &Shape, row: &[Value]) -> Result<Option<Row>> {
        let db = self.db.as_ref().ok_or_else(scan_unfinished)?;
        let key = params_from_iter(table.key_indexes().map(|index| bind(&row[index])));
        let found = block_in_place(|| {
            db.query_row(&select(table, Some("=")), key, |row| read_row(row, 0..table.columns.len()))
        });
        found.optional().map_err(fault)
    }
}
