//! Compares the rows of one scan with the stored ones, and brings those up to date.
//!
//! A scan's rows go into a [`Merge`], which pairs them with the stored ones in the order of their keys. An unchanged row
//! then costs one comparison of digests. The differences go to the [`Recorder`].

use freshet_schemas::{Row, TableSchema, Value, pack, pack_into};
use rusqlite::{Connection, Result};

use super::constraints::Constraints;
use super::merge::{Merge, Pair, ScannedRow};
use super::recorder::{Difference, Recorder};
use super::state_file::changes::ChangeWriter;
use super::state_file::rows::{self, StoredRow};
use super::state_file::{RowFormat, Sorter, StoredTable, unpack_row};
use super::summary::{Summariser, SummaryHeader, hash};

/// A row with more bytes is looked up at once, so that it takes no room in the sort unless it has changed.
const WIDE_ROW_BYTES: usize = 1024;

pub(super) struct RowDiffer<'a> {
    pub stored_table: &'a StoredTable,
    pub table: &'a TableSchema,
    pub constraints: &'a Constraints,
    pub summariser: Summariser,
    /// A scan whose rows a copy brings has none, and only stores them.
    pub change_writer: Option<ChangeWriter<'a>>,
    /// Whether rows that are gone from the source are to be deleted at the targets.
    pub sends_deletes: bool,
    /// Whether two rows have had one key.
    pub has_duplicate_key: bool,
}

impl RowDiffer<'_> {
    /// Takes rows of the source. `deleted` is the column that flags a row as deleted.
    pub fn add_rows(&mut self, db: &Connection, merge: &mut Merge, rows: &[Row], deleted: Option<usize>) -> Result<()> {
        let mut packed = Vec::new();
        for row in rows {
            let is_flagged = deleted.is_some_and(|column| row[column].is_truthy());
            // For `diff`, it is enough that the stored row finds no partner.
            if is_flagged && !self.by_timestamp() {
                continue;
            }
            packed.clear();
            pack_into(&mut packed, row);
            self.add_row(db, merge, row, &packed, is_flagged)?;
        }
        Ok(())
    }

    fn add_row(
        &mut self,
        db: &Connection,
        merge: &mut Merge,
        row: &[Value],
        packed: &[u8],
        is_flagged: bool,
    ) -> Result<()> {
        let has_key = !self.table.key.is_empty();
        let key = if has_key {
            self.stored_key(self.table, row)
        } else {
            hash(packed).to_vec()
        };
        let digest = self.digest(row, packed)?;

        let value;
        let content: &[u8] = if self.change_writer.is_none() {
            // The row will only be stored, and its summary may be far smaller.
            value = self.stored_value(row, packed)?;
            &value
        } else if has_key && packed.len() > WIDE_ROW_BYTES {
            let is_needed = match rows::find(db, self.stored_table.id, &key)? {
                Some(stored) => is_flagged || !stored.has_digest(&digest),
                None => !is_flagged,
            };
            if is_needed { packed } else { &[] }
        } else {
            packed
        };
        let digest = digest.as_slice();
        merge.add(&key, ScannedRow { digest, content }, is_flagged)
    }

    /// Brings the stored rows up to date with those that `add_rows` has taken. `differences` is an empty sorter.
    pub fn compare_rows(&mut self, db: &Connection, merge: Merge, mut differences: Sorter) -> Result<()> {
        merge.run(db, |pair, number| match pair {
            Pair::Live { key, row, stored } => self.write(db, &mut differences, number, key, row, stored.as_ref()),
            Pair::Flagged { row, stored } => self.remove(db, &mut differences, number, &stored, Some(row.content)),
            Pair::Gone(stored) => self.remove(db, &mut differences, number, &stored, None),
            Pair::Duplicate => {
                self.has_duplicate_key = true;
                Ok(())
            }
        })?;
        self.record_all(db, differences)
    }

    /// Takes a row that has only the columns of `keys`, among which is its timestamp.
    pub fn add_key(
        &self,
        merge: &mut Merge,
        keys: &TableSchema,
        row: &[Value],
        timestamp: usize,
        is_flagged: bool,
    ) -> Result<()> {
        let scanned = ScannedRow {
            digest: &hash(&pack([&row[timestamp]])),
            content: &[],
        };
        merge.add(&self.stored_key(keys, row), scanned, is_flagged)
    }

    /// Removes the stored rows whose keys `add_key` has not taken. Returns whether the scans by timestamp have missed a
    /// write, which only a scan of all rows can bring.
    pub fn compare_keys(&mut self, db: &Connection, merge: Merge, mut differences: Sorter) -> Result<bool> {
        let mut has_missed_rows = false;
        merge.run(db, |pair, number| {
            match pair {
                Pair::Live { row, stored, .. } => {
                    let is_stored = match stored {
                        Some(stored) => stored_header(db, &stored)?.timestamp == row.digest,
                        None => false,
                    };
                    has_missed_rows |= !is_stored;
                }
                // A flag is sent even where other deletes are not, and that takes the whole row.
                Pair::Flagged { .. } if !self.sends_deletes => has_missed_rows = true,
                Pair::Flagged { stored, .. } | Pair::Gone(stored) => {
                    self.remove(db, &mut differences, number, &stored, None)?;
                }
                Pair::Duplicate => self.has_duplicate_key = true,
            }
            Ok(())
        })?;
        self.record_all(db, differences)?;
        Ok(has_missed_rows)
    }

    /// Stores a row, and notes its insert or update, unless it is the stored one.
    fn write(
        &mut self,
        db: &Connection,
        differences: &mut Sorter,
        number: u64,
        key: &[u8],
        ScannedRow { digest, content }: ScannedRow,
        stored: Option<&StoredRow>,
    ) -> Result<()> {
        if stored.is_some_and(|stored| stored.has_digest(digest)) {
            return Ok(());
        }
        let table_id = self.stored_table.id;
        let store = |value: &[u8]| match stored {
            Some(stored) => stored.update(db, digest, value),
            None => rows::insert(db, table_id, key, digest, value),
        };
        if self.change_writer.is_none() {
            return store(content);
        }

        let before = stored.map(|stored| stored.value(db)).transpose()?;
        let before = before.as_deref();
        let is_whole = self.stored_table.format == RowFormat::Whole;
        if is_whole {
            store(content)?;
        } else {
            let summary = self.stored_value(&unpack_row(content)?, content)?;
            store(&summary)?;
        }
        // The digests also differ where the stored one is missing, or the summary is outdated.
        let has_changed = match before {
            None => true,
            Some(before) if is_whole => before != content,
            Some(before) => SummaryHeader::read(before)?.row != hash(content),
        };
        if has_changed {
            Difference::Write { before, row: content }.add_to(differences, number, key)?;
        }
        Ok(())
    }

    /// Deletes a stored row, and notes that. `flagged` is the row, if the source has it with the flag.
    fn remove(
        &self,
        db: &Connection,
        differences: &mut Sorter,
        number: u64,
        stored: &StoredRow,
        flagged: Option<&[u8]>,
    ) -> Result<()> {
        if self.change_writer.is_some() && (self.sends_deletes || flagged.is_some()) {
            let before = stored.value(db)?;
            let before = before.as_slice();
            Difference::Removal { before, flagged }.add_to(differences, number, &stored.key)?;
        }
        stored.delete(db)
    }

    fn record_all(&mut self, db: &Connection, differences: Sorter) -> Result<()> {
        let Some(change_writer) = &mut self.change_writer else {
            return Ok(());
        };
        let mut recorder = Recorder {
            stored_table: self.stored_table,
            table: self.table,
            constraints: self.constraints,
            summariser: &self.summariser,
            change_writer,
        };
        recorder.record_all(db, differences)
    }

    fn by_timestamp(&self) -> bool {
        self.summariser.timestamp_column.is_some()
    }

    fn stored_key(&self, table: &TableSchema, row: &[Value]) -> Vec<u8> {
        let packed = pack(table.key_indexes().map(|index| &row[index]));
        if self.stored_table.format == RowFormat::Whole {
            packed
        } else {
            hash(&packed).to_vec()
        }
    }

    /// Returns what the file's index is to hold of a row. While that stays the same, so does `stored_value`.
    fn digest(&self, row: &[Value], packed: &[u8]) -> Result<Vec<u8>> {
        match self.stored_table.format {
            RowFormat::Whole => Ok(hash(packed).to_vec()),
            RowFormat::Uncopied => Ok(Vec::new()),
            RowFormat::Summaries => self.summariser.header(row, packed).to_bytes(),
        }
    }

    /// Returns what the file is to hold of a row.
    fn stored_value(&mut self, row: &[Value], packed: &[u8]) -> Result<Vec<u8>> {
        match self.stored_table.format {
            RowFormat::Whole => Ok(packed.to_vec()),
            RowFormat::Uncopied => Ok(Vec::new()),
            RowFormat::Summaries => {
                let header = self.summariser.header(row, packed);
                let links = self.constraints.links(self.table, row);
                self.summariser.summarise(header, row, links).to_bytes()
            }
        }
    }
}

/// Returns the header of a stored summary, which is also its digest. A row that lacks its digest gets it.
fn stored_header(db: &Connection, stored: &StoredRow) -> Result<SummaryHeader> {
    if let Some(digest) = &stored.digest {
        return SummaryHeader::read(digest);
    }
    let summary = stored.value(db)?;
    let header = SummaryHeader::read(&summary)?;
    stored.update(db, &header.to_bytes()?, &summary)?;
    Ok(header)
}
