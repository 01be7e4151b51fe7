//! Collects records, and hands them out in the order of the bytes of their keys.

use std::borrow::Cow;
use std::io::Result;
use std::ops::Range;

use crate::entry::{Entry, compare_entries, prefix};
use crate::file::{EncryptedFile, damaged};
use crate::runs::{BLOCK_BYTES, Run, RunMerge, RunWriter};

const RUNS_PER_MERGE: usize = 512;

pub struct Record<'a> {
    pub key: &'a [u8],
    /// It orders the records that have the same key.
    pub order: u64,
    pub value: Cow<'a, [u8]>,
}

/// Its owner bounds the memory, by calling `write_run` when `buffered_bytes` is too much. Each call must be given the
/// same file, which several sorters may share.
#[derive(Default)]
pub struct Sorter {
    /// The entries that are in no run yet.
    buffer: Vec<u8>,
    slots: Vec<Slot>,
    runs: Vec<Run>,
}

/// Where the buffer has an entry.
struct Slot {
    prefix: u128,
    range: Range<usize>,
}

impl Sorter {
    pub fn add(&mut self, file: &mut EncryptedFile, key: &[u8], order: u64, value: &[u8]) -> Result<()> {
        let is_long = value.len() > BLOCK_BYTES;
        let offset;
        let value = if is_long {
            offset = file.write(value)?.to_ne_bytes();
            offset.as_slice()
        } else {
            value
        };
        let entry = Entry {
            key,
            order,
            is_long,
            value,
        };
        let start = self.buffer.len();
        entry.append_to(&mut self.buffer)?;
        self.slots.push(Slot {
            prefix: prefix(key),
            range: start..self.buffer.len(),
        });
        Ok(())
    }

    pub fn buffered_bytes(&self) -> usize {
        self.buffer.len() + size_of_val(self.slots.as_slice())
    }

    /// Moves the buffered records to the file, and frees their memory.
    pub fn write_run(&mut self, file: &mut EncryptedFile) -> Result<()> {
        self.write_run_and_keep_buffer(file)?;
        self.buffer = Vec::new();
        self.slots = Vec::new();
        Ok(())
    }

    /// Moves the buffered records to the file. Their memory, which `buffered_bytes` no longer counts, takes the next.
    pub fn write_run_and_keep_buffer(&mut self, file: &mut EncryptedFile) -> Result<()> {
        if self.slots.is_empty() {
            return Ok(());
        }
        self.sort_buffer();
        let mut writer = RunWriter::new(file);
        for slot in &self.slots {
            writer.add(file, &self.buffer[slot.range.clone()])?;
        }
        self.runs.push(writer.finish(file)?);
        self.buffer.clear();
        self.slots.clear();
        Ok(())
    }

    pub fn finish(mut self, file: &mut EncryptedFile) -> Result<SortedRecords> {
        if self.runs.is_empty() {
            self.sort_buffer();
            return Ok(SortedRecords(Entries::InMemory {
                buffer: self.buffer,
                slots: self.slots.into_iter(),
            }));
        }
        self.write_run(file)?;
        while self.runs.len() > RUNS_PER_MERGE {
            self.merge_oldest_runs(file)?;
        }
        Ok(SortedRecords(Entries::InRuns {
            merge: RunMerge::new(file, self.runs)?,
            has_begun: false,
        }))
    }

    fn sort_buffer(&mut self) {
        let buffer = &self.buffer;
        self.slots.sort_unstable_by(|a, b| {
            let by_prefix = a.prefix.cmp(&b.prefix);
            by_prefix.then_with(|| compare_entries(&buffer[a.range.clone()], &buffer[b.range.clone()]))
        });
    }

    fn merge_oldest_runs(&mut self, file: &mut EncryptedFile) -> Result<()> {
        let runs = self.runs.drain(..RUNS_PER_MERGE).collect();
        let mut merge = RunMerge::new(file, runs)?;
        let mut writer = RunWriter::new(file);
        while let Some(entry) = merge.first() {
            writer.add(file, entry)?;
            merge.advance(file)?;
        }
        self.runs.push(writer.finish(file)?);
        Ok(())
    }
}

pub struct SortedRecords(Entries);

enum Entries {
    InMemory {
        buffer: Vec<u8>,
        slots: std::vec::IntoIter<Slot>,
    },
    InRuns {
        merge: RunMerge,
        /// Whether the merge's first entry has been handed out.
        has_begun: bool,
    },
}

impl SortedRecords {
    pub fn next_record(&mut self, file: &EncryptedFile) -> Result<Option<Record<'_>>> {
        let Some(entry) = self.next_entry(file)? else {
            return Ok(None);
        };
        let (entry, _) = Entry::read(entry).ok_or_else(|| damaged(()))?;
        let value = if entry.is_long {
            let offset = u64::from_ne_bytes(entry.value.try_into().map_err(damaged)?);
            Cow::Owned(file.read(offset)?.0)
        } else {
            Cow::Borrowed(entry.value)
        };
        Ok(Some(Record {
            key: entry.key,
            order: entry.order,
            value,
        }))
    }

    fn next_entry(&mut self, file: &EncryptedFile) -> Result<Option<&[u8]>> {
        match &mut self.0 {
            Entries::InMemory { buffer, slots } => {
                let buffer = buffer.as_slice();
                Ok(slots.next().map(|slot| &buffer[slot.range]))
            }
            Entries::InRuns { merge, has_begun } => {
                if *has_begun {
                    merge.advance(file)?;
                }
                *has_begun = true;
                Ok(merge.first())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Keys are repeated, begin with each other, end in zeros, or differ only after their prefix. Some values are long.
    fn records() -> Vec<(Vec<u8>, u64, Vec<u8>)> {
        let record = |number: u64| {
            let scattered = number * 7919 % 1009;
            let mut key = vec![0_u8; usize::try_from(scattered % 20).unwrap()];
            if !scattered.is_multiple_of(7) {
                key.push(u8::try_from(scattered % 251).unwrap());
            }
            let length = if number.is_multiple_of(500) { BLOCK_BYTES } else { 20 };
            (key, 3000 - number, number.to_string().repeat(length).into_bytes())
        };
        (0..3000).map(record).collect()
    }

    #[test]
    fn records_come_in_order_from_memory_from_one_merge_and_from_merges_of_merges() {
        let mut expected = records();
        expected.sort();
        for (max_bytes, run_counts) in [(usize::MAX, 0..1), (150_000, 2..5), (300, RUNS_PER_MERGE + 1..3000)] {
            let mut file = EncryptedFile::new(std::env::temp_dir());
            let mut sorter = Sorter::default();
            for (key, order, value) in records() {
                sorter.add(&mut file, &key, order, &value).unwrap();
                if sorter.buffered_bytes() >= max_bytes {
                    sorter.write_run_and_keep_buffer(&mut file).unwrap();
                }
            }
            assert!(run_counts.contains(&sorter.runs.len()), "{} runs", sorter.runs.len());

            let mut sorted = sorter.finish(&mut file).unwrap();
            let mut found = Vec::new();
            while let Some(record) = sorted.next_record(&file).unwrap() {
                found.push((record.key.to_vec(), record.order, record.value.into_owned()));
            }
            assert!(found == expected, "with a buffer of {max_bytes} bytes");
        }
    }
}
