//! Changes whose rows are kept in their encoding.
//!
//! A row's values are encoded without reference to anything else in their message. So a writer encodes each row as it
//! comes, and a staging moves rows from one message to another by copying their bytes.

use std::ops::Range;

use super::binary::{Avro, Input, Output, empty_buffer};
use super::v1::{CHUNK_BRANCH, ROW_BRANCH, row_change_values, skip_row};
use super::validate::malformed;
use crate::change::ROW_CHANGE_OVERHEAD;
use crate::{Change, Entry, Op, Result, TableSchema, TransactionChunk};

/// An entry whose changes are kept apart. If `entry` is a chunk, its own list of changes is empty.
#[derive(Debug)]
pub struct EncodedEntry {
    pub entry: Entry,
    pub changes: EncodedChanges,
}

/// The changes of one chunk. Those that come from a `Decoder` have passed all its checks.
#[derive(Debug, Default)]
pub struct EncodedChanges {
    /// It has the old and the new values of each row change.
    bytes: Vec<u8>,
    items: Vec<Item>,
}

#[derive(Debug)]
enum Item {
    Row(RowItem),
    /// The other kinds of change are rare, and refer to tables in the middle of their encoding.
    Other(Box<Change>),
}

#[derive(Debug)]
struct RowItem {
    table: TableSchema,
    op: Op,
    /// Where the values are in the bytes.
    values: Range<usize>,
    estimated_size: usize,
}

/// A row change among some `EncodedChanges`.
#[derive(Clone, Copy)]
pub struct EncodedRow<'a> {
    item: &'a RowItem,
    bytes: &'a [u8],
}

/// Consecutive row changes with the same table and operation.
pub struct RowRun<'a> {
    pub table: &'a TableSchema,
    pub op: Op,
    pub count: usize,
    items: &'a [Item],
    bytes: &'a [u8],
}

impl EncodedEntry {
    /// Returns what `Decoder::decode` would have.
    pub fn decode(self) -> Result<Entry> {
        let Self { mut entry, changes } = self;
        if let Entry::Chunk(chunk) = &mut entry {
            chunk.changes = changes.decode()?;
        }
        Ok(entry)
    }

    pub(super) fn get(input: &mut Input) -> Option<Self> {
        let start = input.bytes;
        if input.long()? != CHUNK_BRANCH {
            input.bytes = start;
            return Some(Self {
                entry: Entry::get(input)?,
                changes: EncodedChanges::default(),
            });
        }
        let chunk = TransactionChunk {
            transaction: Avro::get(input)?,
            index: Avro::get(input)?,
            last: Avro::get(input)?,
            changes: Vec::new(),
        };
        Some(Self {
            entry: Entry::Chunk(chunk),
            changes: EncodedChanges::get(input)?,
        })
    }
}

impl AsRef<Entry> for EncodedEntry {
    fn as_ref(&self) -> &Entry {
        &self.entry
    }
}

impl AsRef<Entry> for Entry {
    fn as_ref(&self) -> &Entry {
        self
    }
}

impl EncodedChanges {
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// Whether there are changes, and all of them are row changes.
    pub fn has_only_rows(&self) -> bool {
        !self.is_empty() && self.items.iter().all(|item| item.row().is_some())
    }

    /// Returns the row changes in their order, without any other changes.
    pub fn row_runs(&self) -> impl Iterator<Item = RowRun<'_>> {
        let is_alike = |a: &Item, b: &Item| match (a, b) {
            (Item::Row(a), Item::Row(b)) => a.op == b.op && TableSchema::ptr_eq(&a.table, &b.table),
            _ => false,
        };
        self.items.chunk_by(is_alike).filter_map(|items| {
            let first = items.first()?.row()?;
            Some(RowRun {
                table: &first.table,
                op: first.op,
                count: items.len(),
                items,
                bytes: &self.bytes,
            })
        })
    }

    pub fn push(&mut self, change: Change) {
        let estimated_size = change.estimated_size();
        let Change::Row(row) = change else {
            self.items.push(Item::Other(Box::new(change)));
            return;
        };
        let start = self.bytes.len();
        let mut out = Output::after(std::mem::take(&mut self.bytes));
        row.old.put(&mut out);
        row.new.put(&mut out);
        self.bytes = out.bytes;
        self.items.push(Item::Row(RowItem {
            table: row.table,
            op: row.op,
            values: start..self.bytes.len(),
            estimated_size,
        }));
    }

    /// Adds the row as a change of `table`, which must be as wide as the row's own.
    pub fn push_row(&mut self, table: &TableSchema, row: EncodedRow) {
        debug_assert_eq!(table.columns.len(), row.item.table.columns.len());
        let start = self.bytes.len();
        self.bytes.extend_from_slice(row.values());
        self.items.push(Item::Row(RowItem {
            table: table.clone(),
            op: row.item.op,
            values: start..self.bytes.len(),
            estimated_size: row.item.estimated_size,
        }));
    }

    /// Removes the changes, and keeps their memory for the next.
    pub fn clear(&mut self) {
        self.items.clear();
        empty_buffer(&mut self.bytes);
    }

    fn decode(self) -> Result<Vec<Change>> {
        let bytes = self.bytes.as_slice();
        let mut changes = Vec::with_capacity(self.items.len());
        for item in self.items {
            changes.push(match item {
                Item::Row(item) => EncodedRow { item: &item, bytes }.decode()?,
                Item::Other(change) => *change,
            });
        }
        Ok(changes)
    }

    pub(super) fn has_objects(&self) -> bool {
        let is_objects = |item: &Item| matches!(item, Item::Other(change) if matches!(**change, Change::Objects(_)));
        self.items.iter().any(is_objects)
    }

    pub(super) fn put(&self, out: &mut Output) {
        out.items(self.items.iter(), |item, out| match item {
            Item::Row(row) => {
                out.long(ROW_BRANCH);
                row.table.put(out);
                row.op.put(out);
                out.bytes.extend_from_slice(&self.bytes[row.values.clone()]);
            }
            Item::Other(change) => change.put(out),
        });
    }

    fn get(input: &mut Input) -> Option<Self> {
        let start = input.bytes;
        let items = input.items(|input| Item::get(input, start.len()))?;
        let length = start.len() - input.bytes.len();
        Some(Self {
            bytes: start[..length].to_vec(),
            items,
        })
    }
}

impl Item {
    fn row(&self) -> Option<&RowItem> {
        match self {
            Self::Row(row) => Some(row),
            Self::Other(_) => None,
        }
    }

    /// `whole_length` is the length that the input had before the chunk's changes, from where ranges are counted.
    fn get(input: &mut Input, whole_length: usize) -> Option<Self> {
        let start = input.bytes;
        if input.long()? != ROW_BRANCH {
            input.bytes = start;
            return Avro::get(input).map(Self::Other);
        }
        let table = TableSchema::get(input)?;
        let op = Op::get(input)?;

        let values_start = whole_length - input.bytes.len();
        let old = skip_row(input)?;
        let new = skip_row(input)?;
        input.check_widths(&table, op, old.width, new.width);
        Some(Self::Row(RowItem {
            table,
            op,
            values: values_start..whole_length - input.bytes.len(),
            estimated_size: ROW_CHANGE_OVERHEAD + old.estimated_size + new.estimated_size,
        }))
    }
}

impl<'a> RowRun<'a> {
    pub fn rows(&self) -> impl Iterator<Item = EncodedRow<'a>> + use<'a> {
        let bytes = self.bytes;
        let rows = self.items.iter().filter_map(Item::row);
        rows.map(move |item| EncodedRow { item, bytes })
    }
}

impl<'a> EncodedRow<'a> {
    pub fn decode(self) -> Result<Change> {
        let mut input = Input::new(self.values());
        let row = row_change_values(&mut input, self.item.table.clone(), self.item.op);
        row.map(Change::Row).ok_or_else(malformed)
    }

    /// The `Change::estimated_size` of the decoded change.
    pub fn estimated_size(self) -> usize {
        self.item.estimated_size
    }

    fn values(self) -> &'a [u8] {
        &self.bytes[self.item.values.clone()]
    }
}
