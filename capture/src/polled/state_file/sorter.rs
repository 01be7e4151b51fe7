//! Sorts any number of records in bounded memory, by the bytes of their keys, as the state file orders its rows.
//!
//! It is an external merge sort: each full buffer goes to a temporary file as a sorted run, and the runs are merged.
//! SQLite's own sorter would write hidden values to disk as they are.

use std::ops::Range;
use std::path::PathBuf;

use rusqlite::Result;
use serde::Serialize;

use super::error::damaged;
use super::runs::{BLOCK_BYTES, Entry, Run, RunMerge, RunWriter, compare_entries, prefix};
use super::spill::SpillFile;

const BUFFER_BYTES: usize = 4 << 20;
const RUNS_PER_MERGE: usize = 512;

pub(crate) struct Record<'a> {
    pub key: &'a [u8],
    /// It orders the records that have the same key.
    pub order: u64,
    /// The value as `postcard` has serialized it.
    pub value: &'a [u8],
}

pub(crate) struct Sorter {
    buffer_bytes: usize,
    runs_per_merge: usize,
    folder: PathBuf,
    /// It is created when it is first needed.
    spill: Option<SpillFile>,
    /// The entries that are in no run yet.
    buffer: Vec<u8>,
    slots: Vec<Slot>,
    runs: Vec<Run>,
    /// The value that is being added. It is kept for its allocation.
    value: Vec<u8>,
}

/// Where the buffer has an entry.
struct Slot {
    prefix: u128,
    range: Range<usize>,
}

impl Sorter {
    pub fn new(folder: PathBuf) -> Self {
        Self {
            buffer_bytes: BUFFER_BYTES,
            runs_per_merge: RUNS_PER_MERGE,
            folder,
            spill: None,
            buffer: Vec::new(),
            slots: Vec::new(),
            runs: Vec::new(),
            value: Vec::new(),
        }
    }

    pub fn add(&mut self, key: &[u8], order: u64, value: &impl Serialize) -> Result<()> {
        self.value.clear();
        postcard::to_io(value, &mut self.value).map_err(damaged)?;
        let mut long_value = None;
        if self.value.len() > BLOCK_BYTES {
            let value = std::mem::take(&mut self.value);
            long_value = Some(self.spill()?.write(&value)?);
        }
        let entry = Entry {
            key,
            order,
            short_value: &self.value,
            long_value,
        };
        let start = self.buffer.len();
        postcard::to_io(&entry, &mut self.buffer).map_err(damaged)?;
        self.slots.push(Slot {
            prefix: prefix(key),
            range: start..self.buffer.len(),
        });
        if self.buffer.len() + size_of_val(self.slots.as_slice()) >= self.buffer_bytes {
            self.write_run()?;
        }
        Ok(())
    }

    /// Hands out the records in order.
    pub fn drain(mut self, mut take: impl FnMut(Record<'_>) -> Result<()>) -> Result<()> {
        if self.runs.is_empty() {
            self.sort_buffer();
            for slot in &self.slots {
                self.hand_out(&self.buffer[slot.range.clone()], &mut take)?;
            }
            return Ok(());
        }

        self.write_run()?;
        self.buffer = Vec::new();
        self.slots = Vec::new();
        while self.runs.len() > self.runs_per_merge {
            self.merge_oldest_runs()?;
        }
        let runs = std::mem::take(&mut self.runs);
        let mut merge = RunMerge::new(self.spill()?, runs)?;
        while let Some(entry) = merge.first() {
            self.hand_out(entry, &mut take)?;
            merge.advance(self.spill()?)?;
        }
        Ok(())
    }

    fn hand_out(&self, entry: &[u8], take: &mut impl FnMut(Record<'_>) -> Result<()>) -> Result<()> {
        let entry: Entry = postcard::from_bytes(entry).map_err(damaged)?;
        let long_value = match (entry.long_value, &self.spill) {
            (Some(offset), Some(spill)) => Some(spill.read(offset)?.0),
            _ => None,
        };
        take(Record {
            key: entry.key,
            order: entry.order,
            value: long_value.as_deref().unwrap_or(entry.short_value),
        })
    }

    fn spill(&mut self) -> Result<&mut SpillFile> {
        match &mut self.spill {
            Some(spill) => Ok(spill),
            missing @ None => Ok(missing.insert(SpillFile::create(&self.folder)?)),
        }
    }

    fn sort_buffer(&mut self) {
        let buffer = &self.buffer;
        self.slots.sort_unstable_by(|a, b| {
            let by_prefix = a.prefix.cmp(&b.prefix);
            by_prefix.then_with(|| compare_entries(&buffer[a.range.clone()], &buffer[b.range.clone()]))
        });
    }

    fn write_run(&mut self) -> Result<()> {
        self.sort_buffer();
        let mut buffer = std::mem::take(&mut self.buffer);
        let mut slots = std::mem::take(&mut self.slots);
        let spill = self.spill()?;
        let mut writer = RunWriter::new(spill);
        for slot in slots.drain(..) {
            writer.add(spill, &buffer[slot.range])?;
        }
        let run = writer.finish(spill)?;
        self.runs.push(run);
        buffer.clear();
        self.buffer = buffer;
        self.slots = slots;
        Ok(())
    }

    fn merge_oldest_runs(&mut self) -> Result<()> {
        let runs = self.runs.drain(..self.runs_per_merge).collect();
        let spill = self.spill()?;
        let mut merge = RunMerge::new(spill, runs)?;
        let mut writer = RunWriter::new(spill);
        while let Some(entry) = merge.first() {
            writer.add(spill, entry)?;
            merge.advance(spill)?;
        }
        let run = writer.finish(spill)?;
        self.runs.push(run);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Keys are repeated, begin with each other, end in zeros, or differ only after their prefix. Some values are long.
    fn records() -> Vec<(Vec<u8>, u64, String)> {
        let record = |number: u64| {
            let scattered = number * 7919 % 1009;
            let mut key = vec![0_u8; usize::try_from(scattered % 20).unwrap()];
            if !scattered.is_multiple_of(7) {
                key.push(u8::try_from(scattered % 251).unwrap());
            }
            let length = if number.is_multiple_of(500) { BLOCK_BYTES } else { 20 };
            (key, 3000 - number, number.to_string().repeat(length))
        };
        (0..3000).map(record).collect()
    }

    #[test]
    fn records_come_in_order_from_memory_from_one_merge_and_from_merges_of_merges() {
        let folder = tempfile::tempdir().unwrap();
        let mut expected = records();
        expected.sort();
        for (buffer_bytes, run_counts) in [(BUFFER_BYTES, 0..1), (150_000, 2..4), (20_000, 10..99)] {
            let mut sorter = Sorter {
                buffer_bytes,
                runs_per_merge: 4,
                ..Sorter::new(folder.path().to_owned())
            };
            for (key, order, value) in records() {
                sorter.add(&key, order, &value).unwrap();
            }
            assert!(run_counts.contains(&sorter.runs.len()), "{} runs", sorter.runs.len());

            let mut sorted: Vec<(Vec<u8>, u64, String)> = Vec::new();
            let drained = sorter.drain(|record| {
                let value = postcard::from_bytes(record.value).unwrap();
                sorted.push((record.key.to_vec(), record.order, value));
                Ok(())
            });
            drained.unwrap();
            assert!(sorted == expected, "with a buffer of {buffer_bytes} bytes");
        }
    }
}
