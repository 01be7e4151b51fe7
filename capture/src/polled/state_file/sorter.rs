//! Sorts a poll's records by the bytes of their keys, as the state file orders its rows.

use std::io;
use std::path::PathBuf;

use freshet_sort::{EncryptedFile, Record};
use rusqlite::{Result, ffi};
use serde::Serialize;

use super::error::damaged;

const BUFFER_BYTES: usize = 4 << 20;

pub(crate) struct Sorter {
    records: freshet_sort::Sorter,
    file: EncryptedFile,
    /// The value that is being added. It is kept for its allocation.
    value: Vec<u8>,
}

impl Sorter {
    pub fn new(folder: PathBuf) -> Self {
        Self {
            records: freshet_sort::Sorter::default(),
            file: EncryptedFile::new(folder),
            value: Vec::new(),
        }
    }

    /// Adds a record whose value is these parts, one after the other.
    pub fn add(&mut self, key: &[u8], order: u64, parts: &[&[u8]]) -> Result<()> {
        for part in parts {
            self.value.extend_from_slice(part);
        }
        self.add_value(key, order)
    }

    /// Adds a record with its value as `postcard` serializes it.
    pub fn add_serialized(&mut self, key: &[u8], order: u64, value: &impl Serialize) -> Result<()> {
        postcard::to_io(value, &mut self.value).map_err(damaged)?;
        self.add_value(key, order)
    }

    fn add_value(&mut self, key: &[u8], order: u64) -> Result<()> {
        let added = self.records.add(&mut self.file, key, order, &self.value);
        self.value.clear();
        self.value.shrink_to(BUFFER_BYTES);
        added.map_err(sort_error)?;
        if self.records.buffered_bytes() >= BUFFER_BYTES {
            self.records
                .write_run_and_keep_buffer(&mut self.file)
                .map_err(sort_error)?;
        }
        Ok(())
    }

    /// Hands out the records in order.
    pub fn drain(mut self, mut take: impl FnMut(Record<'_>) -> Result<()>) -> Result<()> {
        let mut sorted = self.records.finish(&mut self.file).map_err(sort_error)?;
        while let Some(record) = sorted.next_record(&self.file).map_err(sort_error)? {
            take(record)?;
        }
        Ok(())
    }
}

/// The temporary file shares the state file's disk, so its errors have the same remedy.
fn sort_error(error: io::Error) -> rusqlite::Error {
    let message = format!("a temporary file in its folder cannot be used: {error}");
    rusqlite::Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_IOERR), Some(message))
}
