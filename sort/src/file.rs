//! A temporary file of blocks, for what cannot be kept in memory.
//!
//! Its rows may have what a rule hides. So it is encrypted with a key that is in no file, and it has no name.

use std::fs::File;
use std::io::{Error, ErrorKind, Result};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use openssl::rand::rand_bytes;
use openssl::symm::{Cipher, decrypt_aead, encrypt_aead};

/// A block begins with its length, and the tag that shows it to be intact.
const LENGTH_BYTES: usize = size_of::<usize>();
const HEADER_BYTES: usize = LENGTH_BYTES + 16;

pub struct EncryptedFile {
    folder: PathBuf,
    /// It is created by the first write.
    storage: Option<Storage>,
    length: u64,
}

struct Storage {
    file: File,
    key: [u8; 16],
}

pub(crate) fn damaged<E>(_: E) -> Error {
    Error::new(ErrorKind::InvalidData, "it is damaged")
}

/// No two blocks have the same offset, so that serves as the nonce.
fn nonce(offset: u64) -> [u8; 12] {
    let mut nonce = [0; 12];
    nonce[..8].copy_from_slice(&offset.to_le_bytes());
    nonce
}

impl EncryptedFile {
    pub fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            storage: None,
            length: 0,
        }
    }

    /// Returns the offset that the next block gets.
    pub fn end(&self) -> u64 {
        self.length
    }

    /// Forgets all blocks, and frees their room.
    pub fn clear(&mut self) {
        self.storage = None;
        self.length = 0;
    }

    /// Appends a block, and returns its offset.
    pub fn write(&mut self, block: &[u8]) -> Result<u64> {
        let offset = self.length;
        self.length += (HEADER_BYTES + block.len()) as u64;
        let storage = self.storage()?;

        let mut header = [0; HEADER_BYTES];
        let (length, tag) = header.split_at_mut(LENGTH_BYTES);
        length.copy_from_slice(&block.len().to_ne_bytes());
        let nonce = nonce(offset);
        let encrypted = encrypt_aead(Cipher::aes_128_gcm(), &storage.key, Some(&nonce), &[], block, tag);
        let encrypted = encrypted.map_err(Error::other)?;

        storage.file.write_all_at(&header, offset)?;
        storage.file.write_all_at(&encrypted, offset + HEADER_BYTES as u64)?;
        Ok(offset)
    }

    /// Returns the block at an offset, and the offset of the next.
    pub fn read(&self, offset: u64) -> Result<(Vec<u8>, u64)> {
        let storage = self.storage.as_ref().ok_or_else(|| damaged(()))?;
        let mut header = [0; HEADER_BYTES];
        storage.file.read_exact_at(&mut header, offset)?;
        let (length, tag) = header.split_at(LENGTH_BYTES);
        let length = usize::from_ne_bytes(length.try_into().map_err(damaged)?);
        let start = offset + HEADER_BYTES as u64;
        let end = start.saturating_add(length as u64);
        if end > self.length {
            return Err(damaged(()));
        }

        let mut encrypted = vec![0; length];
        storage.file.read_exact_at(&mut encrypted, start)?;
        let nonce = nonce(offset);
        let block = decrypt_aead(Cipher::aes_128_gcm(), &storage.key, Some(&nonce), &[], &encrypted, tag);
        Ok((block.map_err(damaged)?, end))
    }

    fn storage(&mut self) -> Result<&Storage> {
        let storage = match self.storage.take() {
            Some(storage) => storage,
            None => {
                let mut key = [0; 16];
                rand_bytes(&mut key).map_err(Error::other)?;
                let file = tempfile::tempfile_in(&self.folder)?;
                Storage { file, key }
            }
        };
        Ok(self.storage.insert(storage))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_has_no_name_does_not_show_what_it_holds_and_notices_damage() {
        let folder = tempfile::tempdir().unwrap();
        let mut file = EncryptedFile::new(folder.path().to_owned());
        let first = file.write(b"SECRET").unwrap();
        let second = file.write(b"SECRET").unwrap();
        assert_eq!(file.read(first).unwrap(), (b"SECRET".to_vec(), second));
        assert_eq!(file.read(second).unwrap(), (b"SECRET".to_vec(), file.end()));
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);

        let raw = &file.storage.as_ref().unwrap().file;
        let mut on_disk = vec![0_u8; file.end() as usize];
        raw.read_exact_at(&mut on_disk, 0).unwrap();
        assert!(!on_disk.windows(6).any(|part| part == b"SECRET"));
        assert!(!on_disk.ends_with(&on_disk[HEADER_BYTES..second as usize]));

        raw.write_all_at(&[!on_disk[HEADER_BYTES]], HEADER_BYTES as u64)
            .unwrap();
        assert_eq!(file.read(first).unwrap_err().kind(), ErrorKind::InvalidData);
    }
}
