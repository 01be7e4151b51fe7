//! Polls the change table, and purges what the queue has taken.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use freshet_databases::origin;
use freshet_databases::sqlite::fault;
use freshet_databases::sqlite::values::read_row;
use freshet_queue::PIECE_WEIGHT;
use freshet_schemas::{Change, Fault, Position, Result, Row, RowChange, Shape, Time, Transaction};
use rusqlite::{Connection, OptionalExtension, TransactionBehavior};
use tokio::task::block_in_place;
use tokio::time::sleep_until;

use super::triggers::{DELETE, INSERT, NEW, OLD};
use super::{FIXED_COLUMNS, Names};
use crate::source::{ChangeStream, Event};

const POLL: Duration = Duration::from_millis(50);
/// A purge takes the database's write lock, so it comes seldom and in short steps.
const PURGE_INTERVAL: Duration = Duration::from_secs(10);
const PURGE_ROWS: i64 = 10_000;

pub(super) struct ChangeTable {
    db: Connection,
    names: Names,
    cuts: Vec<i64>,
    shapes: HashMap<i64, Shape>,
    /// The last change that has been read.
    position: i64,
    /// The last change of the transaction being read.
    transaction_end: Option<i64>,
    old_row: Option<Row>,
    next_poll: Instant,
    acknowledged: i64,
    last_purge: Instant,
}

impl ChangeTable {
    pub fn new(db: Connection, names: Names, from: Position, cuts: &[Position]) -> Self {
        Self {
            db,
            names,
            cuts: cuts.iter().map(|cut| cut.major).collect(),
            shapes: HashMap::new(),
            position: from.major,
            transaction_end: None,
            old_row: None,
            next_poll: Instant::now(),
            acknowledged: 0,
            last_purge: Instant::now(),
        }
    }

    fn poll(&mut self) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        let end = match self.transaction_end {
            Some(end) => end,
            None => {
                let newest = self.names.newest(&self.db).map_err(fault)?;
                if newest <= self.position {
                    self.next_poll = Instant::now() + POLL;
                    return Ok(vec![Event::Idle(Position::counter(self.position))]);
                }
                let end = self.cuts.iter().copied().filter(|&cut| cut > self.position).fold(newest, i64::min);
                let transaction = self.first_transaction(end)?;
                let end = transaction.position.major;
                events.push(Event::Begin(transaction));
                self.load_shapes()?;
                end
            }
        };
        self.read_changes(end, &mut events)?;
        self.transaction_end = (self.position < end).then_some(end);
        if self.transaction_end.is_none() {
            events.push(Event::Commit(Position::counter(end)));
        }
        Ok(events)
    }

    /// The unread changes up to `end` that have the tag and the path of the first.
    fn first_transaction(&self, end: i64) -> Result<Transaction> {
        let changes = self.names.quoted("changes");
        let select = format!(
            "select coalesce((select seq - 1 from {changes} where seq > first.seq and seq <= ?2
                              and (tag, path) is not (first.tag, first.path) order by seq limit 1), ?2), tag, path
             from {changes} as first where seq = ?1 + 1"
        );
        let found = self.db.prepare_cached(&select).and_then(|mut select| {
            select.query_row([self.position, end], |row| Ok((row.get::<_, i64>(0)?, read_row(row, 1..3)?))).optional()
        });
        let (end, origin) = found.map_err(fault)?.ok_or_else(tampered)?;
        let mut transaction =
            Transaction::new(&self.names.source, end.to_string(), Position::counter(end), Time::now());
        origin::stamp(&mut transaction, origin[0].as_bytes(), origin[1].as_bytes());
        Ok(transaction)
    }

    fn load_shapes(&mut self) -> Result<()> {
        let select = format!("select id, shape from {} where id > ?1", self.names.quoted("layouts"));
        let mut select = self.db.prepare_cached(&select).map_err(fault)?;
        let known = self.shapes.keys().copied().max().unwrap_or(0);
        for layout in select.query_map([known], |row| <(i64, String)>::try_from(row)).map_err(fault)? {
            let (id, shape) = layout.map_err(fault)?;
            self.shapes.insert(id, serde_json::from_str(&shape).map_err(|_| tampered())?);
        }
        Ok(())
    }

    fn read_changes(&mut self, end: i64, events: &mut Vec<Event>) -> Result<()> {
        let select =
            format!("select * from {} where seq > ?1 and seq <= ?2 order by seq", self.names.quoted("changes"));
        let mut select = self.db.prepare_cached(&select).map_err(fault)?;
        let mut rows = select.query([self.position, end]).map_err(fault)?;
        let mut weight = 0;
        while weight < PIECE_WEIGHT {
            let Some(row) = rows.next().map_err(fault)? else {
                return if self.position == end { Ok(()) } else { Err(tampered()) };
            };
            let read = || {
                let table = self.shapes.get(&row.get(1).ok()?)?;
                Some((
                    row.get::<_, i64>(0).ok()?,
                    table,
                    row.get_ref(2).ok()?.as_str().ok()?,
                    read_row(row, FIXED_COLUMNS..FIXED_COLUMNS + table.columns.len()).ok()?,
                ))
            };
            let (number, table, op, values) =
                read().filter(|(number, ..)| *number == self.position + 1).ok_or_else(tampered)?;
            self.position = number;
            let change = Change::Row(match (op, self.old_row.take()) {
                (INSERT, None) => RowChange::insert(table, values),
                (DELETE, None) => RowChange::delete(table, values),
                (NEW, Some(old)) => RowChange::update(table, old, values),
                (OLD, None) => {
                    self.old_row = Some(values);
                    continue;
                }
                _ => return Err(tampered()),
            });
            weight += change.weight();
            events.push(Event::Change(change));
        }
        Ok(())
    }

    fn purge(&mut self) -> rusqlite::Result<()> {
        let (state, changes) = (self.names.quoted("state"), self.names.quoted("changes"));
        let mut purged: i64 = self.db.query_row(&format!("select purged from {state}"), [], |row| row.get(0))?;
        while purged < self.acknowledged {
            purged = self.acknowledged.min(purged + PURGE_ROWS);
            let started = Instant::now();
            let tx = self.db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            tx.execute(&format!("delete from {changes} where seq <= ?1"), [purged])?;
            tx.execute(&format!("update {state} set purged = ?1"), [purged])?;
            tx.commit()?;
            // SQLite has no queue of writers: the user's get their turn only while we pause.
            std::thread::sleep(started.elapsed());
        }
        Ok(())
    }

    /// A purge that fails is harmless, and the next one makes up for it.
    fn try_purge(&mut self) {
        // The user's writer may hold the lock for long, and reading should not wait for that.
        let outcome = self.db.busy_timeout(POLL).and_then(|()| block_in_place(|| self.purge()));
        if let Err(error) = outcome {
            tracing::debug!("the change table was not purged: {error}");
        }
        self.last_purge = Instant::now();
    }
}

fn tampered() -> Fault {
    Fault::gap("rows of Freshet's change table have been removed or altered")
}

#[async_trait]
impl ChangeStream for ChangeTable {
    async fn ready(&mut self) -> Result<()> {
        if Instant::now() < self.next_poll {
            sleep_until(self.next_poll.into()).await;
        }
        Ok(())
    }

    async fn read(&mut self) -> Result<Vec<Event>> {
        block_in_place(|| self.poll())
    }

    async fn acknowledge(&mut self, position: Position) -> Result<()> {
        self.acknowledged = position.major;
        if self.last_purge.elapsed() >= PURGE_INTERVAL {
            self.try_purge();
        }
        Ok(())
    }

    async fn close(mut self: Box<Self>) -> Result<()> {
        self.try_purge();
        Ok(())
    }
}
