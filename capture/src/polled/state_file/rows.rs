//! Reads and writes the stored rows of one table. Finding a row, or going through all, reads only their index.

use std::collections::VecDeque;

use rusqlite::{Connection, OptionalExtension, Result};
use smallvec::SmallVec;

/// About how many bytes of keys and digests a cursor holds.
const BATCH_BYTES: usize = 32 << 10;

/// A row as the index has it. A poll reads millions, so the usual key and any digest need no allocation.
pub(crate) struct StoredRow {
    pub id: i64,
    pub key: SmallVec<[u8; 24]>,
    /// A scanned row with the same digest is the same row. One with another digest may be, too: a row has none after an
    /// upgrade or an undone poll, and keeps its old one through a conversion.
    pub digest: Option<SmallVec<[u8; 64]>>,
}

impl StoredRow {
    fn read(row: &rusqlite::Row) -> Result<Self> {
        Ok(Self {
            id: row.get(0)?,
            key: SmallVec::from_slice(row.get_ref(1)?.as_blob()?),
            digest: row.get_ref(2)?.as_blob_or_null()?.map(SmallVec::from_slice),
        })
    }

    pub fn has_digest(&self, digest: &[u8]) -> bool {
        self.digest.as_deref() == Some(digest)
    }

    pub fn value(&self, db: &Connection) -> Result<Vec<u8>> {
        let mut select = db.prepare_cached("select value from rows where id = ?1")?;
        select.query_row([self.id], |row| row.get(0))
    }

    pub fn update(&self, db: &Connection, digest: &[u8], value: &[u8]) -> Result<()> {
        let mut update = db.prepare_cached("update rows set digest = ?2, value = ?3 where id = ?1")?;
        update.execute((self.id, digest, value))?;
        Ok(())
    }

    pub fn delete(&self, db: &Connection) -> Result<()> {
        db.prepare_cached("delete from rows where id = ?1")?
            .execute([self.id])?;
        Ok(())
    }
}

pub(crate) fn insert(db: &Connection, table_id: i64, key: &[u8], digest: &[u8], value: &[u8]) -> Result<()> {
    let mut insert = db.prepare_cached("insert into rows (subject, key, digest, value) values (?1, ?2, ?3, ?4)")?;
    insert.execute((table_id, key, digest, value))?;
    Ok(())
}

pub(crate) fn find(db: &Connection, table_id: i64, key: &[u8]) -> Result<Option<StoredRow>> {
    let mut select = db.prepare_cached("select id, key, digest from rows where subject = ?1 and key = ?2")?;
    select.query_row((table_id, key), StoredRow::read).optional()
}

/// Goes through a table's rows in the order of their keys. It never gives a row that is written behind it.
pub(crate) struct RowCursor<'a> {
    db: &'a Connection,
    table_id: i64,
    batch: VecDeque<StoredRow>,
    /// The key after which the next batch begins, or `None` at the table's end.
    last_key: Option<Vec<u8>>,
}

impl<'a> RowCursor<'a> {
    pub fn new(db: &'a Connection, table_id: i64) -> Self {
        Self {
            db,
            table_id,
            batch: VecDeque::new(),
            last_key: Some(Vec::new()),
        }
    }

    /// Returns the next row, if there is one and its key is wanted.
    pub fn next_if(&mut self, is_wanted: impl Fn(&[u8]) -> bool) -> Result<Option<StoredRow>> {
        if self.batch.is_empty() {
            self.read_batch()?;
        }
        match self.batch.front() {
            Some(row) if is_wanted(&row.key) => Ok(self.batch.pop_front()),
            _ => Ok(None),
        }
    }

    fn read_batch(&mut self) -> Result<()> {
        const SELECT: &str = "select id, key, digest from rows where subject = ?1 and key > ?2 order by key";
        let Some(last_key) = self.last_key.take() else {
            return Ok(());
        };
        let mut select = self.db.prepare_cached(SELECT)?;
        let mut found = select.query((self.table_id, last_key))?;
        let mut weight = 0;
        while weight < BATCH_BYTES {
            let Some(row) = found.next()? else { return Ok(()) };
            let row = StoredRow::read(row)?;
            weight += 32 + row.key.len();
            self.batch.push_back(row);
        }
        self.last_key = self.batch.back().map(|row| row.key.to_vec());
        Ok(())
    }
}
