//! Pairs the rows of a scan with the stored ones, by sorting them into the state file's order and merging the two.
//!
//! So the file is read and written from front to back, in whatever order the source gives its rows and however it
//! collates its keys. Rows with the same key come together, and a stored row that is passed over is gone.

use rusqlite::{Connection, Result};

use super::state_file::rows::{self, RowCursor, StoredRow};
use super::state_file::{Sorter, damaged};

/// This bit sorts a row that is flagged as deleted after the others with its key.
const FLAGGED: u64 = 1 << 63;

/// What the sort keeps of a row.
#[derive(Clone, Copy)]
pub(super) struct ScannedRow<'a> {
    pub digest: &'a [u8],
    /// What is needed of the row if its digest is not the stored one.
    pub content: &'a [u8],
}

impl<'a> ScannedRow<'a> {
    /// Reads a record's value, which is the digest's length in one byte, the digest and the content.
    fn read(value: &'a [u8]) -> Option<Self> {
        let (&length, rest) = value.split_first()?;
        let (digest, content) = rest.split_at_checked(usize::from(length))?;
        Some(Self { digest, content })
    }
}

/// Which of a table's rows a scan reads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Coverage {
    All,
    Part,
}

pub(super) enum Pair<'a> {
    /// The source has this row. `key` is where it belongs in the file.
    Live {
        key: &'a [u8],
        row: ScannedRow<'a>,
        stored: Option<StoredRow>,
    },
    /// The source has the stored row only with the flag that marks it as deleted.
    Flagged { row: ScannedRow<'a>, stored: StoredRow },
    /// The source no longer has the stored row.
    Gone(StoredRow),
    /// The source has a second row with the same key.
    Duplicate,
}

/// The rows of one scan.
pub(super) struct Merge {
    table_id: i64,
    has_key: bool,
    coverage: Coverage,
    sorter: Sorter,
    row_count: u64,
}

impl Merge {
    pub fn new(table_id: i64, has_key: bool, coverage: Coverage, sorter: Sorter) -> Self {
        Self {
            table_id,
            has_key,
            coverage,
            sorter,
            row_count: 0,
        }
    }

    pub fn add(&mut self, key: &[u8], row: ScannedRow, is_flagged: bool) -> Result<()> {
        let flag = if is_flagged { FLAGGED } else { 0 };
        self.row_count += 1;
        let length = [u8::try_from(row.digest.len()).map_err(damaged)?];
        self.sorter.add(
            key,
            self.row_count | flag,
            &[length.as_slice(), row.digest, row.content],
        )
    }

    /// Hands out the pairs in the order of their keys. `take` may write the pair's row in the file. It also gets the
    /// row's number in the scan, which for a row that is gone is above all others.
    pub fn run(self, db: &Connection, mut take: impl FnMut(Pair<'_>, u64) -> Result<()>) -> Result<()> {
        let Self {
            table_id,
            has_key,
            coverage,
            sorter,
            row_count,
        } = self;
        let mut cursor = RowCursor::new(db, table_id);
        let mut key = Vec::new();
        let mut previous_key = Vec::new();
        let mut twins = 0_i64;
        sorter.drain(|record| {
            let number = record.order & !FLAGGED;
            let is_flagged = record.order & FLAGGED != 0;
            record.key.clone_into(&mut key);
            if key != previous_key {
                previous_key.clone_from(&key);
                twins = 0;
            } else if is_flagged {
                // A row that lives on under the same key has been taken already.
                return Ok(());
            } else if has_key {
                return take(Pair::Duplicate, number);
            } else {
                // Equal rows without a key are told apart by their number.
                twins += 1;
                key.extend(twins.to_be_bytes());
            }

            let stored = if coverage == Coverage::All {
                while let Some(gone) = cursor.next_if(|stored_key| stored_key < key.as_slice())? {
                    take(Pair::Gone(gone), row_count + 1)?;
                }
                cursor.next_if(|stored_key| stored_key == key.as_slice())?
            } else {
                rows::find(db, table_id, &key)?
            };
            let row = ScannedRow::read(&record.value).ok_or_else(|| damaged(()))?;
            match stored {
                Some(stored) if is_flagged => take(Pair::Flagged { row, stored }, number),
                None if is_flagged => Ok(()),
                stored => take(Pair::Live { key: &key, row, stored }, number),
            }
        })?;

        if coverage == Coverage::All {
            while let Some(gone) = cursor.next_if(|_| true)? {
                take(Pair::Gone(gone), row_count + 1)?;
            }
        }
        Ok(())
    }
}
