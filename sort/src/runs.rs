//! The sorted runs of a sort that does not fit in memory: writes one, and merges several.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::io::Result;
use std::ops::Range;

use crate::entry::{Entry, compare_entries, prefix};
use crate::file::{EncryptedFile, damaged};

/// A merge holds one block of each run, of about this size.
pub(crate) const BLOCK_BYTES: usize = 8 << 10;

/// The offsets of a run's blocks, which follow each other. Each block has whole entries.
pub(crate) type Run = Range<u64>;

/// Writes a run. Nothing else may be written to the file meanwhile.
pub(crate) struct RunWriter {
    start: u64,
    block: Vec<u8>,
}

impl RunWriter {
    pub fn new(file: &EncryptedFile) -> Self {
        Self {
            start: file.end(),
            block: Vec::new(),
        }
    }

    pub fn add(&mut self, file: &mut EncryptedFile, entry: &[u8]) -> Result<()> {
        self.block.extend_from_slice(entry);
        if self.block.len() >= BLOCK_BYTES {
            file.write(&self.block)?;
            self.block.clear();
        }
        Ok(())
    }

    pub fn finish(self, file: &mut EncryptedFile) -> Result<Run> {
        if !self.block.is_empty() {
            file.write(&self.block)?;
        }
        Ok(self.start..file.end())
    }
}

/// Goes through the entries of several runs in order.
pub(crate) struct RunMerge {
    /// The runs that have entries left.
    readers: BinaryHeap<RunReader>,
}

impl RunMerge {
    pub fn new(file: &EncryptedFile, runs: Vec<Run>) -> Result<Self> {
        let mut readers = BinaryHeap::new();
        for run in runs {
            let mut reader = RunReader {
                unread: run,
                ..RunReader::default()
            };
            let has_entry = reader.advance(file)?;
            if has_entry {
                readers.push(reader);
            }
        }
        Ok(Self { readers })
    }

    /// Returns the lowest entry that is left, serialized.
    pub fn first(&self) -> Option<&[u8]> {
        self.readers.peek().map(RunReader::entry)
    }

    /// Drops the lowest entry.
    pub fn advance(&mut self, file: &EncryptedFile) -> Result<()> {
        let Some(mut reader) = self.readers.peek_mut() else {
            return Ok(());
        };
        let has_entry = reader.advance(file)?;
        if !has_entry {
            PeekMut::pop(reader);
        }
        Ok(())
    }
}

#[derive(Default)]
struct RunReader {
    unread: Run,
    block: Vec<u8>,
    /// Where the block has the current entry.
    current: Range<usize>,
    prefix: u128,
}

impl RunReader {
    fn entry(&self) -> &[u8] {
        &self.block[self.current.clone()]
    }

    /// Moves to the next entry, and returns whether there is one.
    fn advance(&mut self, file: &EncryptedFile) -> Result<bool> {
        let mut start = self.current.end;
        if start == self.block.len() {
            if self.unread.is_empty() {
                return Ok(false);
            }
            (self.block, self.unread.start) = file.read(self.unread.start)?;
            start = 0;
        }
        let (entry, rest) = Entry::read(&self.block[start..]).ok_or_else(|| damaged(()))?;
        self.prefix = prefix(entry.key);
        self.current = start..self.block.len() - rest.len();
        Ok(true)
    }
}

/// The order is reversed, since a heap has its greatest element first.
impl Ord for RunReader {
    fn cmp(&self, other: &Self) -> Ordering {
        let by_prefix = other.prefix.cmp(&self.prefix);
        by_prefix.then_with(|| compare_entries(other.entry(), self.entry()))
    }
}

impl PartialOrd for RunReader {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for RunReader {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for RunReader {}
