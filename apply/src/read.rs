//! The *read* step: reads and decodes the stream in a task of its own, so that a batch is ready when the target is.

use std::collections::VecDeque;
use std::sync::Arc;

use freshet_queue::{Cursor, Delivery, StreamReader};
use freshet_runtime::{Joins, Recipient, Stage};
use freshet_schemas::{Change, Entry, Error, Result, Value};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use crate::change::row_of;
use crate::state_store::ApplyState;

/// The bytes that are read ahead, as [`weight`] counts them. Under a backlog, this is also the size of a batch.
pub(crate) const READ_AHEAD_BYTES: usize = 2 << 20;
/// How many times its encoded size a message may take in memory, before it counts as larger than it is.
const ALLOWED_GROWTH: usize = 2;
/// About what apply keeps in memory for an entry, apart from its changes.
const ENTRY_BYTES: usize = 512;

/// An entry of the stream, and the cursor after it.
pub(crate) struct InputEntry {
    pub entry: Entry,
    pub cursor: Cursor,
    /// The joins after the entry, if it has changed them.
    pub joins: Option<Joins>,
}

/// A message that the task has read. Dropping the permit lets the task read further.
struct Prefetched {
    delivery: Result<Delivery>,
    weight: usize,
    _permit: Option<OwnedSemaphorePermit>,
}

pub(crate) struct Input {
    prefetched: mpsc::UnboundedReceiver<Prefetched>,
    /// The entries that have been received from the task, and not taken yet.
    buffer: VecDeque<Result<InputEntry>>,
    recipient: Recipient,
    received_bytes: usize,
    committed: watch::Sender<Option<Cursor>>,
    _task: AbortOnDropHandle<()>,
}

impl Input {
    /// Reads from the checkpoint that has this state.
    pub async fn open(stage: &Stage, stream: &str, state: &ApplyState) -> Result<Self> {
        let reader = stage.read(stream, state.cursor).await?;
        let (sender, prefetched) = mpsc::unbounded_channel();
        let (committed, commits) = watch::channel(None);
        let task = tokio::spawn(read_ahead(reader, sender, commits));
        Ok(Self {
            prefetched,
            buffer: VecDeque::new(),
            recipient: Recipient::new(stage, &state.progress),
            received_bytes: 0,
            committed,
            _task: AbortOnDropHandle::new(task),
        })
    }

    /// Waits for the next entry. Cancelling the wait loses nothing.
    pub async fn next(&mut self) -> Result<InputEntry> {
        loop {
            if let Some(next) = self.buffer.pop_front() {
                return next;
            }
            self.wait().await?;
        }
    }

    /// Waits until the buffer has an entry or an error. Cancelling the wait loses nothing.
    pub async fn wait(&mut self) -> Result<()> {
        while self.buffer.is_empty() {
            let Some(message) = self.prefetched.recv().await else {
                return Err(Error::fatal("the stream's reader has stopped"));
            };
            self.add_to_buffer(message);
        }
        Ok(())
    }

    /// Refills an empty buffer with one message, if the task has one ready.
    pub fn try_refill(&mut self) {
        if self.buffer.is_empty()
            && let Ok(message) = self.prefetched.try_recv()
        {
            self.add_to_buffer(message);
        }
    }

    /// Takes the first entry of the buffer if `accept` agrees. An error stays there for `next`.
    pub fn next_if(&mut self, accept: impl FnOnce(&Entry) -> bool) -> Option<InputEntry> {
        let first = self.buffer.front()?.as_ref().ok()?;
        if !accept(&first.entry) {
            return None;
        }
        self.buffer.pop_front()?.ok()
    }

    /// The [`weight`] of all the messages that have been put in the buffer.
    pub fn received_bytes(&self) -> usize {
        self.received_bytes
    }

    /// Tells the queue how far apply has committed, for tools that monitor lag.
    pub fn report_committed(&self, cursor: Option<Cursor>) {
        self.committed.send_replace(cursor);
    }

    fn receive(&mut self, entry: Entry, cursor: Cursor) -> InputEntry {
        let joins_before = self.recipient.joins().clone();
        // Outside a transaction, this entry only moves the cursor.
        let entry = self.recipient.receive(entry).unwrap_or(Entry::Abandon);
        let joins = self.recipient.joins();
        InputEntry {
            entry,
            cursor,
            joins: (*joins != joins_before).then(|| joins.clone()),
        }
    }

    fn add_to_buffer(&mut self, message: Prefetched) {
        match message.delivery {
            Ok(delivery) => {
                self.received_bytes += message.weight;
                for (entry, cursor) in delivery.into_entries() {
                    let received = self.receive(entry, cursor);
                    self.buffer.push_back(Ok(received));
                }
            }
            Err(error) => self.buffer.push_back(Err(error)),
        }
    }
}

/// A message's encoded size, or more if it grows much when it is decoded. A NULL, for one, is encoded in a byte.
fn weight(entries: &[Entry], encoded_bytes: usize) -> usize {
    let mut decoded_bytes = entries.len() * ENTRY_BYTES;
    for entry in entries {
        let Entry::Chunk(chunk) = entry else { continue };
        decoded_bytes += chunk.changes.len() * size_of::<Change>();
        for row in chunk.changes.iter().filter_map(row_of) {
            decoded_bytes += (row.old.len() + row.new.len()) * size_of::<Value>();
        }
    }
    encoded_bytes.max(decoded_bytes / ALLOWED_GROWTH)
}

async fn read_ahead(
    mut reader: StreamReader,
    sender: mpsc::UnboundedSender<Prefetched>,
    mut commits: watch::Receiver<Option<Cursor>>,
) {
    let free_bytes = Arc::new(Semaphore::new(READ_AHEAD_BYTES));
    loop {
        tokio::select! {
            Ok(()) = commits.changed() => {
                if let Some(cursor) = *commits.borrow_and_update() {
                    reader.store_group_offset(cursor);
                }
            }
            delivery = reader.next() => {
                let has_failed = delivery.is_err();
                let weight = delivery.as_ref().map_or(0, |delivery| weight(&delivery.entries, delivery.bytes));
                let bytes = weight.min(READ_AHEAD_BYTES);
                let permit = free_bytes.clone().acquire_many_owned(bytes as u32).await.ok();
                let sent = sender.send(Prefetched { delivery, weight, _permit: permit });
                if sent.is_err() || has_failed {
                    return;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use freshet_schemas::{
        Column, Kind, Position, QualifiedName, RowChange, Table, TableSchema, Time, Transaction, TransactionChunk,
    };

    use super::*;

    #[test]
    fn a_message_of_nulls_weighs_by_its_memory_and_one_of_long_values_by_its_size() {
        let columns = (0..400).map(|number| Column::new(format!("c{number}"), Kind::Text, "text"));
        let table = TableSchema::new(Table::new(
            QualifiedName::new("public", "wide"),
            "",
            columns.collect(),
            Vec::new(),
        ));
        let insert = Change::Row(RowChange::insert(&table, vec![Value::Null; 400]));
        let entries = [Entry::Chunk(TransactionChunk {
            transaction: Transaction::new("shop", "1", Position::counter(1), Time(0)),
            index: 0,
            last: true,
            changes: vec![insert; 100],
        })];
        let cells = 400 * 100;
        assert!(weight(&entries, cells) * ALLOWED_GROWTH > cells * size_of::<Value>());
        assert_eq!(weight(&entries, 1_000 * cells), 1_000 * cells);
    }
}
