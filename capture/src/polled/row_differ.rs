//! Compares the rows of one scan with the stored ones, and brings those up to date.
//!
//! A scan's rows go into a [`Merge`], which pairs them with the stored ones in the order of their keys. An unchanged
//! row then costs one comparison of digests. The differences go to the [`Recorder`].

use freshet_schemas::{Row, TableSchema, Value, pack_into};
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

/// What is computed of a scanned row. The buffers serve one row after the other.
#[derive(Default)]
struct RowBytes {
    packed: Vec<u8>,
    key: Vec<u8>,
    digest: Vec<u8>,
}

impl RowDiffer<'_> {
    /// Takes rows of the source. `deleted` is the column that flags a row as deleted.
    pub fn add_rows(&mut self, db: &Connection, merge: &mut Merge, rows: &[Row], deleted: Option<usize>) -> Result<()> {
        let mut bytes = RowBytes::default();
        for row in rows {
            let is_flagged = deleted.is_some_and(|column| row[column].is_truthy());
            // For `diff`, it is enough that the stored row finds no partner.
            if is_flagged && !self.by_timestamp() {
                continue;
            }
            self.encode(row, &mut bytes)?;
            self.add_row(db, merge, row, &bytes, is_flagged)?;
        }
        Ok(())
    }

    fn add_row(
        &mut self,
        db: &Connection,
        merge: &mut Merge,
        row: &[Value],
        bytes: &RowBytes,
        is_flagged: bool,
    ) -> Result<()> {
        let has_key = !self.table.key.is_empty();
        let packed = bytes.packed.as_slice();
        let key = bytes.key.as_slice();
        let digest = bytes.digest.as_slice();

        let value;
        let content: &[u8] = if self.change_writer.is_none() {
            // The row will only be stored, and its summary may be far smaller.
            value = self.stored_value(row, packed)?;
            &value
        } else if has_key && packed.len() > WIDE_ROW_BYTES {
            let is_needed = match rows::find(db, self.stored_table.id, key)? {
                Some(stored) => is_flagged || !stored.has_digest(digest),
                None => !is_flagged,
            };
            if is_needed { packed } else { &[] }
        } else {
            packed
        };
        merge.add(key, ScannedRow { digest, content }, is_flagged)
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

    /// Takes rows that have only the columns of `keys`, among which is their timestamp.
    pub fn add_keys(
        &self,
        merge: &mut Merge,
        keys: &TableSchema,
        rows: &[Row],
        timestamp: usize,
        deleted: Option<usize>,
    ) -> Result<()> {
        let mut key = Vec::new();
        let mut packed_timestamp = Vec::new();
        for row in rows {
            self.encode_key(keys, row, &mut key);
            packed_timestamp.clear();
            pack_into(&mut packed_timestamp, [&row[timestamp]]);
            let scanned = ScannedRow {
                digest: &hash(&packed_timestamp),
                content: &[],
            };
            let is_flagged = deleted.is_some_and(|column| row[column].is_truthy());
            merge.add(&key, scanned, is_flagged)?;
        }
        Ok(())
    }

    /// Removes the stored rows whose keys `add_keys` has not taken. Returns whether the scans by timestamp have missed
    /// a write, which only a scan of all rows can bring.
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

    /// Fills the buffers. The digest is what the file's index is to hold: while it stays the same, so does
    /// `stored_value`.
    fn encode(&self, row: &[Value], bytes: &mut RowBytes) -> Result<()> {
        let RowBytes { packed, key, digest } = bytes;
        packed.clear();
        pack_into(packed, row);

        if self.table.key.is_empty() {
            key.clear();
            key.extend_from_slice(&hash(packed));
        } else {
            self.encode_key(self.table, row, key);
        }

        digest.clear();
        match self.stored_table.format {
            RowFormat::Whole => digest.extend_from_slice(&hash(packed)),
            RowFormat::Uncopied => {}
            RowFormat::Summaries => *digest = self.summariser.header(row, packed).to_bytes()?,
        }
        Ok(())
    }

    /// Sets `key` to the row's key in the file.
    fn encode_key(&self, table: &TableSchema, row: &[Value], key: &mut Vec<u8>) {
        key.clear();
        pack_into(key, table.key_indexes().map(|index| &row[index]));
        if self.stored_table.format != RowFormat::Whole {
            let hashed = hash(key);
            key.clear();
            key.extend_from_slice(&hashed);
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
