//! Gives each poll in the state file as one transaction, and polls when there is none and it is time.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use async_trait::async_trait;
use freshet_queue::PIECE_WEIGHT;
use freshet_schemas::{Change, Op, Position, Result, Row, RowChange, Shape, Time, Transaction};
use tokio::sync::Mutex;
use tokio::time::sleep_until;

use super::poll::Poller;
use super::store::{Store, damaged, row_of};
use crate::known::Known;
use crate::source::{Certainty, ChangeStream, Event, Sighting};

pub(super) struct Polls {
    poller: Arc<Mutex<Poller>>,
    source_name: String,
    /// The last poll that has been read whole.
    position: i64,
    /// The rank and the id of the last change read, in the poll after that.
    reading: Option<(i64, i64)>,
    /// The layouts that have been told.
    shapes: HashMap<i64, Shape>,
    purged: i64,
}

struct Stored {
    place: (i64, i64),
    layout: i64,
    op: Op,
    old: Row,
    new: Row,
}

impl Polls {
    pub fn new(poller: Arc<Mutex<Poller>>, source_name: String, from: Position) -> Self {
        Self { poller, source_name, position: from.major, reading: None, shapes: HashMap::new(), purged: 0 }
    }

    fn next_changes(&self, store: &Store, (rank, id): (i64, i64)) -> Result<Vec<Stored>> {
        // In two parts, since the index would not be searched by rank and id together.
        const SELECT: &str = "
            select rank, id, layout, op, old, new from changes where poll = ?1 and rank = ?2 and id > ?3 union all
            select rank, id, layout, op, old, new from changes where poll = ?1 and rank > ?2 order by rank, id";
        store.call(|db| {
            let mut select = db.prepare_cached(SELECT)?;
            let (mut rows, mut changes, mut weight) = (select.query([self.position + 1, rank, id])?, Vec::new(), 0);
            while weight < PIECE_WEIGHT
                && let Some(row) = rows.next()?
            {
                let (old, new) = (row.get_ref(4)?.as_blob()?, row.get_ref(5)?.as_blob()?);
                let op = Op::named(row.get_ref(3)?.as_str()?).ok_or_else(|| damaged(()))?;
                weight += 64 + old.len() + new.len();
                changes.push(Stored {
                    place: (row.get(0)?, row.get(1)?),
                    layout: row.get(2)?,
                    op,
                    old: row_of(old)?,
                    new: row_of(new)?,
                });
            }
            Ok(changes)
        })
    }

    fn read_poll(&mut self, store: &Store) -> Result<Vec<Event>> {
        let (mut events, number) = (Vec::new(), self.position + 1);
        if self.reading.is_none() {
            let time = store
                .call(|db| db.query_row("select time from polls where number = ?1", [number], |row| row.get(0)))?;
            let transaction =
                Transaction::new(&self.source_name, number.to_string(), Position::counter(number), Time(time));
            events.push(Event::Begin(transaction));
        }
        let changes = self.next_changes(store, self.reading.unwrap_or((i64::MIN, 0)))?;
        self.reading = changes.last().map(|change| change.place);
        for Stored { layout, op, old, new, .. } in changes {
            if let Entry::Vacant(untold) = self.shapes.entry(layout) {
                let (enrolment, described) = store.layout(layout)?;
                untold.insert(described.shape.clone());
                events.push(Event::Shape(
                    Sighting { described, enrolment: Some(enrolment), certainty: Certainty::Inferred }.into(),
                ));
            }
            events.push(Event::Change(Change::Row(RowChange { table: self.shapes[&layout].clone(), op, old, new })));
        }
        if self.reading.is_none() {
            self.position = number;
            events.push(Event::Commit(Position::counter(number), None));
        }
        Ok(events)
    }
}

#[async_trait]
impl ChangeStream for Polls {
    async fn ready(&mut self) -> Result<()> {
        let wait = {
            let poller = self.poller.lock().await;
            (poller.store.log()?.newest.major <= self.position && !poller.has_notice).then_some(poller.next_poll)
        };
        if let Some(next_poll) = wait {
            sleep_until(next_poll.into()).await;
        }
        Ok(())
    }

    async fn read(&mut self, _: &Known) -> Result<Vec<Event>> {
        let poller = self.poller.clone();
        let mut poller = poller.lock().await;
        if poller.store.log()?.newest.major > self.position {
            let mut events = self.read_poll(&poller.store)?;
            // The next poll may be long in coming, and the stream is not behind meanwhile.
            let is_all = self.reading.is_none() && poller.store.log()?.newest.major == self.position;
            events.extend(is_all.then_some(Event::Idle(Position::counter(self.position))));
            return Ok(events);
        }
        if std::mem::take(&mut poller.has_notice) {
            return Ok(vec![Event::Notice]);
        }
        if poller.is_due() {
            poller.poll(false).await?;
        }
        Ok(Vec::new())
    }

    async fn acknowledge(&mut self, position: Position) -> Result<()> {
        if std::mem::replace(&mut self.purged, position.major) < position.major {
            self.poller.lock().await.store.purge(position.major)?;
        }
        Ok(())
    }

    async fn close(&mut self) -> Result<()> {
        Ok(())
    }
}
