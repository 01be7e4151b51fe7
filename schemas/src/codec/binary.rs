//! Avro's binary encoding of the primitive types, arrays, maps and optional values.
//!
//! `apache-avro` walks the schema for every value, which took longer than all of a stage's other work. The tests have it
//! check these bytes.

use std::collections::BTreeMap;
use std::sync::Arc;

use compact_str::CompactString;
use foldhash::HashMap;

use crate::{Op, Row, Table, TableSchema, Value};

/// The most items that are reserved for in advance, so that a false count cannot take much memory.
const MAX_RESERVED_ITEMS: usize = 1_024;
/// The most memory that a buffer keeps between messages. One huge value must not hold on to its own.
const MAX_KEPT_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Output {
    pub bytes: Vec<u8>,
    /// The tables that have been referred to. A record holds an index into this list.
    pub tables: Vec<TableSchema>,
    /// The index of each table, by the address of its shared schema.
    table_indexes: HashMap<usize, usize>,
    /// The address and the index of the table last written, which the next row most likely has too.
    last_address: usize,
    last_index: usize,
}

pub(super) struct Input<'a> {
    pub bytes: &'a [u8],
    pub tables: Vec<TableSchema>,
    /// Whether a row has been read that is not as wide as its table.
    pub has_wrong_width: bool,
}

pub(super) trait Avro: Sized {
    fn put(&self, out: &mut Output);

    /// Returns `None` if the bytes do not follow the schema.
    fn get(input: &mut Input) -> Option<Self>;
}

pub(super) fn empty_buffer(bytes: &mut Vec<u8>) {
    bytes.clear();
    bytes.shrink_to(MAX_KEPT_BYTES);
}

impl Output {
    /// Returns an output that appends to these bytes.
    #[inline]
    pub fn after(bytes: Vec<u8>) -> Self {
        Self {
            bytes,
            ..Self::default()
        }
    }

    pub fn clear(&mut self) {
        empty_buffer(&mut self.bytes);
        self.tables.clear();
        self.table_indexes.clear();
        self.last_address = 0;
    }

    #[inline]
    pub fn long(&mut self, number: i64) {
        let mut rest = (number << 1 ^ number >> 63).cast_unsigned();
        while rest >= 0x80 {
            self.bytes.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.bytes.push(rest as u8);
    }

    #[inline]
    pub fn size(&mut self, size: usize) {
        self.long(size as i64);
    }

    #[inline]
    fn byte_string(&mut self, bytes: &[u8]) {
        self.size(bytes.len());
        self.bytes.extend_from_slice(bytes);
    }

    #[inline]
    pub fn items<T>(&mut self, items: impl ExactSizeIterator<Item = T>, put: impl Fn(T, &mut Self)) {
        if items.len() > 0 {
            self.size(items.len());
            for item in items {
                put(item, self);
            }
        }
        self.long(0);
    }
}

impl<'a> Input<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self {
            bytes,
            tables: Vec::new(),
            has_wrong_width: false,
        }
    }

    /// Notes a row change whose rows do not fit its table. Later code indexes rows without checking.
    #[inline]
    pub fn check_widths(&mut self, table: &Table, op: Op, old_width: usize, new_width: usize) {
        let width = |has_row: bool| if has_row { table.columns.len() } else { 0 };
        self.has_wrong_width |= old_width != width(op.has_old()) || new_width != width(op.has_new());
    }

    #[inline]
    pub fn long(&mut self) -> Option<i64> {
        // Branches, counts and most lengths take one byte.
        let first = *self.bytes.split_off_first()?;
        if first < 0x80 {
            return Some(from_zigzag(first.into()));
        }

        let mut zigzag = u64::from(first & 0x7F);
        for shift in (7..64).step_by(7) {
            let byte = *self.bytes.split_off_first()?;
            zigzag |= u64::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return Some(from_zigzag(zigzag));
            }
        }
        None
    }

    #[inline]
    pub fn size(&mut self) -> Option<usize> {
        self.long()?.try_into().ok()
    }

    #[inline]
    pub fn byte_string(&mut self) -> Option<&'a [u8]> {
        let length = self.size()?;
        self.bytes.split_off(..length)
    }

    /// Reads the number of items in an array's next block, which is zero at its end.
    #[inline]
    fn block_length(&mut self) -> Option<usize> {
        let count = self.long()?;
        // The block's size in bytes follows a negative count.
        if count < 0 {
            self.size()?;
        }
        count.unsigned_abs().try_into().ok()
    }

    /// Reads an array. Every item of our schema takes at least a byte, so a false count soon runs out of input.
    #[inline]
    pub fn items<T>(&mut self, mut get: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = Vec::new();
        loop {
            let count = self.block_length()?;
            if count == 0 {
                return Some(items);
            }
            if items.is_empty() {
                items = Vec::with_capacity(count.min(MAX_RESERVED_ITEMS));
            }
            for _ in 0..count {
                items.push(get(self)?);
            }
        }
    }

    /// Reads an array of values, each straight into its place. To move a value that has just been built stalls the
    /// processor for longer than it takes to decode it.
    #[inline]
    pub fn row(&mut self, get: impl Fn(&mut Self, &mut Value) -> Option<()>) -> Option<Row> {
        let mut row = Row::new();
        let mut left_in_block = self.block_length()?;
        while left_in_block > 0 {
            let start = row.len();
            let count = left_in_block.min(MAX_RESERVED_ITEMS);
            if start == 0 {
                row = Row::with_capacity(count);
            }
            row.resize_with(start + count, || Value::Null);
            for value in &mut row[start..] {
                get(self, value)?;
            }
            left_in_block -= count;
            if left_in_block == 0 {
                left_in_block = self.block_length()?;
            }
        }
        Some(row)
    }
}

#[inline]
fn from_zigzag(zigzag: u64) -> i64 {
    (zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed()
}

impl Avro for i64 {
    #[inline]
    fn put(&self, out: &mut Output) {
        out.long(*self);
    }

    #[inline]
    fn get(input: &mut Input) -> Option<Self> {
        input.long()
    }
}

impl Avro for i32 {
    #[inline]
    fn put(&self, out: &mut Output) {
        out.long((*self).into());
    }

    #[inline]
    fn get(input: &mut Input) -> Option<Self> {
        input.long()?.try_into().ok()
    }
}

impl Avro for u16 {
    #[inline]
    fn put(&self, out: &mut Output) {
        out.long((*self).into());
    }

    #[inline]
    fn get(input: &mut Input) -> Option<Self> {
        input.long()?.try_into().ok()
    }
}

impl Avro for bool {
    #[inline]
    fn put(&self, out: &mut Output) {
        out.bytes.push((*self).into());
    }

    #[inline]
    fn get(input: &mut Input) -> Option<Self> {
        match input.bytes.split_off_first()? {
            0 => Some(false),
            1 => Some(true),
            _ => None,
        }
    }
}

impl Avro for f64 {
    #[inline]
    fn put(&self, out: &mut Output) {
        out.bytes.extend(self.to_le_bytes());
    }

    #[inline]
    fn get(input: &mut Input) -> Option<Self> {
        let bytes = input.bytes.split_off(..8)?.try_into().ok()?;
        Some(Self::from_le_bytes(bytes))
    }
}

impl Avro for Vec<u8> {
    #[inline]
    fn put(&self, out: &mut Output) {
        out.byte_string(self);
    }

    #[inline]
    fn get(input: &mut Input) -> Option<Self> {
        input.byte_string().map(<[u8]>::to_vec)
    }
}

impl Avro for String {
    #[inline]
    fn put(&self, out: &mut Output) {
        out.byte_string(self.as_bytes());
    }

    #[inline]
    fn get(input: &mut Input) -> Option<Self> {
        str::from_utf8(input.byte_string()?).ok().map(Into::into)
    }
}

impl Avro for CompactString {
    #[inline]
    fn put(&self, out: &mut Output) {
        out.byte_string(self.as_bytes());
    }

    #[inline]
    fn get(input: &mut Input) -> Option<Self> {
        str::from_utf8(input.byte_string()?).ok().map(Into::into)
    }
}

impl Avro for BTreeMap<String, String> {
    #[inline]
    fn put(&self, out: &mut Output) {
        out.items(self.iter(), |(key, value), out| {
            key.put(out);
            value.put(out);
        });
    }

    #[inline]
    fn get(input: &mut Input) -> Option<Self> {
        let pairs = input.items(|input| Some((String::get(input)?, String::get(input)?)))?;
        Some(Self::from_iter(pairs))
    }
}

impl<T: Avro> Avro for Vec<T> {
    #[inline]
    fn put(&self, out: &mut Output) {
        out.items(self.iter(), T::put);
    }

    #[inline]
    fn get(input: &mut Input) -> Option<Self> {
        input.items(|input| T::get(input))
    }
}

impl<T: Avro> Avro for Option<T> {
    fn put(&self, out: &mut Output) {
        out.long(self.is_some().into());
        if let Some(value) = self {
            value.put(out);
        }
    }

    fn get(input: &mut Input) -> Option<Self> {
        match input.long()? {
            0 => Some(None),
            1 => T::get(input).map(Some),
            _ => None,
        }
    }
}

impl<T: Avro> Avro for Box<T> {
    fn put(&self, out: &mut Output) {
        T::put(self, out);
    }

    fn get(input: &mut Input) -> Option<Self> {
        T::get(input).map(Self::new)
    }
}

/// A table is written as an index into the message's tables.
impl Avro for TableSchema {
    #[inline]
    fn put(&self, out: &mut Output) {
        let address = Arc::as_ptr(self).addr();
        if out.last_address != address {
            let index = out.table_indexes.entry(address).or_insert_with(|| {
                out.tables.push(self.clone());
                out.tables.len() - 1
            });
            out.last_address = address;
            out.last_index = *index;
        }
        out.size(out.last_index);
    }

    #[inline]
    fn get(input: &mut Input) -> Option<Self> {
        let index = input.size()?;
        input.tables.get(index).cloned()
    }
}
