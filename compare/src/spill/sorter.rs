//! Sorts each table's records in bounded memory. What does not fit is written in sorted runs, which are then merged.
//!
//! SQLite could sort them too, but a statement and a cipher text for each row cost more than all the rest of comparing.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::ops::Range;

use freshet_schemas::Result;

use super::blocks::{Blocks, Owner};
use super::errors::damaged;

/// A block of a run ends with the record that takes it past this size.
const BLOCK_BYTES: usize = 32 << 10;
/// A merge keeps one block of each run in memory.
const MAX_MERGED_RUNS: usize = 256;
/// In a block, a record begins with the words of its key and its length.
const HEADER_BYTES: usize = 4 * 8;

pub(super) type Key = [u64; 3];
/// The ids of the blocks that hold some sorted records.
type Run = Range<i64>;

pub(super) struct Sorter {
    tables: HashMap<i64, Records>,
    max_buffered_bytes: usize,
    buffered_bytes: usize,
}

#[derive(Default)]
struct Records {
    buffer: Buffer,
    runs: Vec<Run>,
}

/// The records that are still in memory.
#[derive(Default)]
struct Buffer {
    contents: Vec<u8>,
    /// Each record's key, and its place in `contents`.
    index: Vec<(Key, Range<usize>)>,
}

impl Buffer {
    fn size(&self) -> usize {
        self.contents.len() + size_of_val(self.index.as_slice())
    }

    fn visit_sorted(mut self, mut visit: impl FnMut(Key, &[u8]) -> Result<()>) -> Result<()> {
        self.index.sort_unstable_by_key(|(key, _)| *key);
        for (key, place) in self.index {
            visit(key, &self.contents[place])?;
        }
        Ok(())
    }
}

impl Records {
    fn write_buffer(&mut self, blocks: &Blocks, table_id: i64) -> Result<()> {
        if self.buffer.index.is_empty() {
            return Ok(());
        }
        let buffer = std::mem::take(&mut self.buffer);
        let mut writer = RunWriter::new(blocks, table_id);
        buffer.visit_sorted(|key, content| writer.add(key, content))?;
        self.runs.push(writer.finish()?);
        Ok(())
    }
}

impl Sorter {
    pub fn new(max_buffered_bytes: usize) -> Self {
        Self {
            tables: HashMap::new(),
            max_buffered_bytes,
            buffered_bytes: 0,
        }
    }

    /// The record's content is its parts, one after the other.
    pub fn add(&mut self, blocks: &Blocks, table_id: i64, key: Key, parts: &[&[u8]]) -> Result<()> {
        let buffer = &mut self.tables.entry(table_id).or_default().buffer;
        let size_before = buffer.size();
        let start = buffer.contents.len();
        for part in parts {
            buffer.contents.extend_from_slice(part);
        }
        buffer.index.push((key, start..buffer.contents.len()));
        self.buffered_bytes += buffer.size() - size_before;

        if self.buffered_bytes > self.max_buffered_bytes {
            for (&table_id, records) in &mut self.tables {
                records.write_buffer(blocks, table_id)?;
            }
            self.buffered_bytes = 0;
        }
        Ok(())
    }

    fn take(&mut self, table_id: i64) -> Records {
        let records = self.tables.remove(&table_id).unwrap_or_default();
        self.buffered_bytes -= records.buffer.size();
        records
    }

    /// Forgets a table's records, and frees their blocks.
    pub fn clear(&mut self, blocks: &Blocks, table_id: i64) -> Result<()> {
        self.take(table_id);
        blocks.remove(Owner::Rows(table_id))
    }

    /// Visits a table's records in the order of their keys. That can be done once.
    pub fn drain(&mut self, blocks: &Blocks, table_id: i64, visit: impl FnMut(Key, &[u8]) -> Result<()>) -> Result<()> {
        let mut records = self.take(table_id);
        if records.runs.is_empty() {
            return records.buffer.visit_sorted(visit);
        }
        records.write_buffer(blocks, table_id)?;

        let mut runs = records.runs;
        while runs.len() > MAX_MERGED_RUNS {
            let oldest = runs.drain(..MAX_MERGED_RUNS).collect();
            let mut writer = RunWriter::new(blocks, table_id);
            merge(blocks, oldest, |key, content| writer.add(key, content))?;
            runs.push(writer.finish()?);
        }
        merge(blocks, runs, visit)
    }
}

fn merge(blocks: &Blocks, runs: Vec<Run>, mut visit: impl FnMut(Key, &[u8]) -> Result<()>) -> Result<()> {
    let mut readers: Vec<_> = runs.into_iter().map(RunReader::new).collect();
    let mut next_keys = BinaryHeap::new();
    for (index, reader) in readers.iter_mut().enumerate() {
        if let Some(key) = reader.advance(blocks)? {
            next_keys.push(Reverse((key, index)));
        }
    }
    while let Some(Reverse((key, index))) = next_keys.pop() {
        let reader = &mut readers[index];
        visit(key, reader.content()?)?;
        if let Some(key) = reader.advance(blocks)? {
            next_keys.push(Reverse((key, index)));
        }
    }
    Ok(())
}

/// Nothing else may write blocks until the run is finished.
struct RunWriter<'b> {
    blocks: &'b Blocks,
    owner: Owner,
    first_id: i64,
    block: Vec<u8>,
}

impl<'b> RunWriter<'b> {
    fn new(blocks: &'b Blocks, table_id: i64) -> Self {
        Self {
            blocks,
            owner: Owner::Rows(table_id),
            first_id: blocks.next_id(),
            block: Vec::new(),
        }
    }

    fn add(&mut self, key: Key, content: &[u8]) -> Result<()> {
        for word in [key[0], key[1], key[2], content.len() as u64] {
            self.block.extend_from_slice(&word.to_le_bytes());
        }
        self.block.extend_from_slice(content);
        if self.block.len() >= BLOCK_BYTES {
            self.blocks.write(self.owner, &self.block)?;
            self.block.clear();
        }
        Ok(())
    }

    fn finish(self) -> Result<Run> {
        if !self.block.is_empty() {
            self.blocks.write(self.owner, &self.block)?;
        }
        Ok(self.first_id..self.blocks.next_id())
    }
}

struct RunReader {
    unread: Run,
    block: Vec<u8>,
    /// The place of the current record's content in the block.
    place: Range<usize>,
}

impl RunReader {
    fn new(run: Run) -> Self {
        Self {
            unread: run,
            block: Vec::new(),
            place: Range::default(),
        }
    }

    /// Moves to the next record, and returns its key.
    fn advance(&mut self, blocks: &Blocks) -> Result<Option<Key>> {
        let mut start = self.place.end;
        if start == self.block.len() {
            let Some(id) = self.unread.next() else { return Ok(None) };
            self.block = blocks.read(id)?;
            start = 0;
        }
        let content_start = start + HEADER_BYTES;
        let header = self.block.get(start..content_start).ok_or_else(damaged)?;
        let (words, _) = header.as_chunks::<8>();
        let word = |index: usize| u64::from_le_bytes(words[index]);
        self.place = content_start..content_start + word(3) as usize;
        Ok(Some([word(0), word(1), word(2)]))
    }

    fn content(&self) -> Result<&[u8]> {
        self.block.get(self.place.clone()).ok_or_else(damaged)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_come_back_in_order_from_memory_from_runs_and_from_merged_runs() {
        const RECORDS: u64 = 3_001;
        let content_of = |number: u64| number.to_string().repeat(number as usize % 20);
        for (max_buffered_bytes, least_runs) in [(usize::MAX, 0), (200_000, 2), (500, MAX_MERGED_RUNS + 1)] {
            let blocks = Blocks::new().unwrap();
            let mut sorter = Sorter::new(max_buffered_bytes);
            for step in 0..RECORDS {
                let number = step * 1_234 % RECORDS;
                let key = [number / 100, number / 10, number];
                for table_id in [1, 2] {
                    let content = content_of(number + table_id as u64);
                    sorter.add(&blocks, table_id, key, &[content.as_bytes()]).unwrap();
                }
            }
            assert!(sorter.tables[&2].runs.len() >= least_runs);
            sorter.clear(&blocks, 1).unwrap();

            let mut expected = 0;
            let visit = |key: Key, content: &[u8]| {
                assert_eq!(key[2], expected);
                assert_eq!(content, content_of(expected + 2).as_bytes());
                expected += 1;
                Ok(())
            };
            sorter.drain(&blocks, 2, visit).unwrap();
            assert_eq!(expected, RECORDS);
        }
    }
}
