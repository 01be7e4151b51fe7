//! A temporary file beside the state file, for what a sort cannot keep in memory.
//!
//! The rules have not run on its rows. So it is encrypted with a key that is in no file, and it has no name.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rusqlite::{Result, ffi};

use crate::polled::cipher::ChangeCipher;

pub(super) struct SpillFile {
    file: File,
    cipher: ChangeCipher,
    length: u64,
}

impl SpillFile {
    pub fn create(folder: &Path) -> Result<Self> {
        Ok(Self {
            file: tempfile::tempfile_in(folder).map_err(spill_error)?,
            cipher: ChangeCipher::new().map_err(|error| spill_error(io::Error::other(error)))?,
            length: 0,
        })
    }

    /// Returns the offset that the next block gets.
    pub fn end(&self) -> u64 {
        self.length
    }

    /// Appends a block, and returns its offset.
    pub fn write(&mut self, block: &[u8]) -> Result<u64> {
        let encrypted = self.cipher.encrypt(block);
        let encrypted = encrypted.map_err(|error| spill_error(io::Error::other(error)))?;
        let offset = self.length;
        for part in [&encrypted.len().to_ne_bytes()[..], &encrypted[..]] {
            self.file.write_all_at(part, self.length).map_err(spill_error)?;
            self.length += part.len() as u64;
        }
        Ok(offset)
    }

    /// Returns the block at an offset, and the offset of the next.
    pub fn read(&self, offset: u64) -> Result<(Vec<u8>, u64)> {
        let mut length = [0; size_of::<usize>()];
        self.file.read_exact_at(&mut length, offset).map_err(spill_error)?;
        let start = offset + length.len() as u64;
        let mut encrypted = vec![0; usize::from_ne_bytes(length)];
        self.file.read_exact_at(&mut encrypted, start).map_err(spill_error)?;
        let block = self.cipher.decrypt(&encrypted);
        let block = block.map_err(|_| spill_error(io::ErrorKind::InvalidData.into()))?;
        Ok((block, start + encrypted.len() as u64))
    }
}

/// This file shares the state file's disk, so its errors have the same remedy.
fn spill_error(error: io::Error) -> rusqlite::Error {
    let message = format!("a temporary file in its folder cannot be used: {error}");
    rusqlite::Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_IOERR), Some(message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_has_no_name_and_does_not_show_what_it_holds() {
        let folder = tempfile::tempdir().unwrap();
        let mut spill = SpillFile::create(folder.path()).unwrap();
        let offset = spill.write(b"SECRET").unwrap();
        assert_eq!(spill.read(offset).unwrap(), (b"SECRET".to_vec(), spill.end()));

        let mut on_disk = vec![0; spill.end().try_into().unwrap()];
        spill.file.read_exact_at(&mut on_disk, 0).unwrap();
        assert!(!on_disk.windows(6).any(|part| part == b"SECRET"));
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
    }
}
