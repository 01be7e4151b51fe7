//! Packs changes into chunks, chunks into messages, and messages into the queue's records.
//!
//! A message holds several small transactions, or one chunk of a large one. A message that is larger than the queue's
//! record limit is cut into fragments.
//!
//! Each change is encoded as it comes, so its memory is free again while that is still in the processor's cache.

use freshet_connector::source::CHUNK_BYTES;
use freshet_schemas::{
    Change, EncodedChanges, EncodedRow, Entry, Error, Fragment, MAX_MESSAGE_BYTES, MessageBuilder, Result, TableSchema,
    Transaction,
};

use super::offset::StreamOffset;
use crate::contract::Record;

/// The estimated size of an entry without its changes.
const ENTRY_OVERHEAD: usize = 64;
/// Room for a fragment's own envelope.
const FRAGMENT_OVERHEAD: usize = 64;

/// The chunk that is being filled.
struct OpenChunk {
    transaction: Transaction,
    index: i64,
    estimated_bytes: usize,
}

pub(super) struct MessagePacker {
    record_limit: usize,
    /// The position after the last finished record.
    end: StreamOffset,
    open: Option<OpenChunk>,
    /// The changes of the open chunk.
    changes: EncodedChanges,
    /// The message that is being filled.
    message: MessageBuilder,
    estimated_entry_bytes: usize,
    /// The finished records, which wait for the next commit.
    records: Vec<Record>,
    record_bytes: usize,
}

impl MessagePacker {
    pub fn new(end: StreamOffset, record_limit: usize) -> Self {
        Self {
            record_limit,
            end,
            open: None,
            changes: EncodedChanges::default(),
            message: MessageBuilder::default(),
            estimated_entry_bytes: 0,
            records: Vec::new(),
            record_bytes: 0,
        }
    }

    pub fn end(&self) -> StreamOffset {
        self.end
    }

    pub fn record_bytes(&self) -> usize {
        self.record_bytes
    }

    /// Whether there is nothing to commit. The open chunk does not count.
    pub fn is_empty(&self) -> bool {
        self.records.is_empty() && self.message.is_empty()
    }

    /// Whether some chunks of the open transaction have been packed already.
    pub fn ends_inside_transaction(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.index > 0)
    }

    pub fn begin(&mut self, transaction: Transaction) {
        debug_assert!(self.open.is_none());
        self.open = Some(OpenChunk {
            transaction,
            index: 0,
            estimated_bytes: 0,
        });
    }

    pub fn push(&mut self, change: Change) -> Result<()> {
        self.make_room(change.table(), change.estimated_size())?;
        self.changes.push(change);
        Ok(())
    }

    pub fn push_encoded(&mut self, table: &TableSchema, row: EncodedRow) -> Result<()> {
        self.make_room(Some(table), row.estimated_size())?;
        self.changes.push_row(table, row);
        Ok(())
    }

    /// Counts a change that is about to join the open chunk. If that chunk is full, the next one is opened first.
    fn make_room(&mut self, table: Option<&TableSchema>, change_bytes: usize) -> Result<()> {
        let Some(open) = &mut self.open else {
            return Err(Error::fatal("a change came outside any transaction"));
        };
        if change_bytes > MAX_MESSAGE_BYTES - 8 * CHUNK_BYTES {
            let table = table.map(|table| table.name.to_string()).unwrap_or_default();
            return Err(Error::transient(format!(
                "a change of {table} at position {} has {} MiB of values, and the limit is 252 MiB. \
                 Exclude it with a rule to go on",
                open.transaction.position,
                change_bytes >> 20
            )));
        }

        if open.estimated_bytes < CHUNK_BYTES {
            open.estimated_bytes += change_bytes;
            return Ok(());
        }
        let next = OpenChunk {
            transaction: open.transaction.clone(),
            index: open.index + 1,
            estimated_bytes: change_bytes,
        };
        let full = std::mem::replace(open, next);
        self.close_message();
        self.add_chunk(&full, false);
        self.close_message();
        Ok(())
    }

    pub fn finish(&mut self) {
        let Some(open) = self.open.take() else {
            return;
        };
        if open.index > 0 {
            self.close_message();
            self.add_chunk(&open, true);
            self.close_message();
        } else if !self.changes.is_empty() {
            self.add_chunk(&open, true);
            self.count_entry(open.estimated_bytes);
        }
    }

    pub fn abandon(&mut self) {
        if self.ends_inside_transaction() {
            self.add_as_own_message(Entry::Abandon);
        }
        self.open = None;
        self.changes.clear();
    }

    pub fn add(&mut self, entry: Entry) {
        debug_assert!(self.open.is_none());
        if entry.begins_keyless_copy() {
            self.close_message();
        }
        self.message.add(&entry);
        self.count_entry(0);
    }

    pub fn add_as_own_message(&mut self, entry: Entry) {
        self.close_message();
        self.message.add(&entry);
        self.close_message();
    }

    /// Closes the current message, and returns all finished records with their total size.
    pub fn take_records(&mut self) -> (Vec<Record>, usize) {
        self.close_message();
        let records = std::mem::take(&mut self.records);
        let bytes = std::mem::take(&mut self.record_bytes);
        (records, bytes)
    }

    /// Moves the changes into the message, as this chunk.
    fn add_chunk(&mut self, chunk: &OpenChunk, last: bool) {
        self.message
            .add_chunk(&chunk.transaction, chunk.index, last, &self.changes);
        self.changes.clear();
    }

    /// Counts an entry that has been added to the message, and closes that if it is full.
    fn count_entry(&mut self, change_bytes: usize) {
        self.estimated_entry_bytes += ENTRY_OVERHEAD + change_bytes;
        if self.estimated_entry_bytes >= CHUNK_BYTES {
            self.close_message();
        }
    }

    fn close_message(&mut self) {
        if self.message.is_empty() {
            return;
        }
        self.estimated_entry_bytes = 0;
        let message = self.finish_message(None);
        if message.len() <= self.record_limit {
            self.add_record(message);
        } else {
            self.add_fragments(&message);
        }
    }

    fn add_fragments(&mut self, message: &[u8]) {
        let mut parts = message
            .chunks(self.record_limit - FRAGMENT_OVERHEAD)
            .zip(0..)
            .peekable();
        while let Some((bytes, index)) = parts.next() {
            let fragment = Fragment {
                index,
                last: parts.peek().is_none(),
                bytes: bytes.to_vec(),
            };
            let payload = self.finish_message(Some(fragment));
            self.add_record(payload);
        }
    }

    fn finish_message(&mut self, fragment: Option<Fragment>) -> Vec<u8> {
        self.message.finish(self.end.incarnation, self.end.sequence, &fragment)
    }

    fn add_record(&mut self, payload: Vec<u8>) {
        let key = self.end.record_key();
        self.end = self.end.after(&payload);
        self.record_bytes += payload.len();
        self.records.push(Record::new(key, payload));
    }
}
