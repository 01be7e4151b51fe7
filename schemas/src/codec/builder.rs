//! Encodes a message entry by entry, so that no entry has to be kept until the message is full.

use super::binary::{Avro, Output};
use super::encoded::EncodedChanges;
use super::v1::{self, CHUNK_BRANCH};
use crate::{Entry, Fragment, Table, Transaction};

/// It can be used for one message after another.
#[derive(Default)]
pub struct MessageBuilder {
    entries: Output,
    entry_count: usize,
    has_objects: bool,
}

impl MessageBuilder {
    pub fn is_empty(&self) -> bool {
        self.entry_count == 0
    }

    pub fn add(&mut self, entry: &Entry) {
        entry.put(&mut self.entries);
        self.entry_count += 1;
        self.has_objects |= v1::has_objects(entry);
    }

    /// Adds the `TransactionChunk` that has these fields.
    pub fn add_chunk(&mut self, transaction: &Transaction, index: i64, last: bool, changes: &EncodedChanges) {
        let out = &mut self.entries;
        out.long(CHUNK_BRANCH);
        transaction.put(out);
        index.put(out);
        last.put(out);
        changes.put(out);
        self.entry_count += 1;
        self.has_objects |= changes.has_objects();
    }

    /// Returns the encoded `Message`, and begins the next.
    pub fn finish(&mut self, incarnation: i64, sequence: i64, fragment: &Option<Fragment>) -> Vec<u8> {
        // The tables and the number of entries come before the entries, but are known only now.
        let mut head = Output::after(super::header(self.has_objects).to_vec());
        head.long(incarnation);
        head.long(sequence);
        head.items(self.entries.tables.iter(), |table, out| Table::put(table, out));
        if !self.is_empty() {
            head.size(self.entry_count);
        }

        let mut tail = Output::default();
        // This ends the array of entries.
        tail.long(0);
        fragment.put(&mut tail);

        let message = [head.bytes.as_slice(), &self.entries.bytes, &tail.bytes].concat();
        self.entries.clear();
        self.entry_count = 0;
        self.has_objects = false;
        message
    }
}
