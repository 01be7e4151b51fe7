//! Compares the rows of one scan with the stored ones, and records the differences as changes.

use freshet_schemas::{Op, Row, Shape, Value, pack};
use rusqlite::{Connection, OptionalExtension, Result};
use siphasher::sip128::SipHasher13;

use super::store::{Subject, row_of};

pub(super) struct Sweep<'a> {
    pub subject: &'a Subject,
    pub table: &'a Shape,
    /// Nothing for a subject's first scan, whose rows the copy brings.
    pub poll: Option<i64>,
    /// Its place among the tables, parents first.
    pub rank: i64,
    /// With such a column, hashes of the row and of that value are stored in place of the row.
    pub timestamp: Option<usize>,
    pub is_news: bool,
    /// Whether two rows have had one key.
    pub has_twins: bool,
}

fn hash(bytes: &[u8]) -> Vec<u8> {
    SipHasher13::new().hash(bytes).as_bytes().to_vec()
}

impl Sweep<'_> {
    /// Whether rows are stored whole, so that changes have old values.
    pub fn keeps_rows(&self) -> bool {
        self.timestamp.is_none()
    }

    fn find(&self, db: &Connection, key: &[u8]) -> Result<Option<(i64, Vec<u8>)>> {
        let mut select = db.prepare_cached("select id, value from rows where subject = ?1 and key = ?2")?;
        select.query_row((self.subject.id, key), |row| row.try_into()).optional()
    }

    /// False if the scan has met this row before.
    fn meet(db: &Connection, id: i64) -> Result<bool> {
        Ok(db.prepare_cached("insert or ignore into seen (id) values (?1)")?.execute([id])? > 0)
    }

    fn key_of(&self, row: &[Value]) -> Vec<u8> {
        pack(self.table.key_indexes().map(|index| &row[index]))
    }

    /// Removals come first in a poll, children before parents, so that what they free can be taken again.
    fn record(&mut self, db: &Connection, op: Op, old: &[u8], new: &[u8]) -> Result<()> {
        let Some(poll) = self.poll else { return Ok(()) };
        let rank = if op.has_new() { self.rank } else { -self.rank };
        self.is_news = true;
        let mut insert = db.prepare_cached("insert into changes values (null, ?1, ?2, ?3, ?4, ?5, ?6)")?;
        insert.execute((poll, rank, self.subject.layout, op.name(), old, new)).map(drop)
    }

    pub fn take(&mut self, db: &Connection, row: &[Value]) -> Result<()> {
        let packed = pack(row);
        let mut key = if self.table.key.is_empty() { hash(&packed) } else { self.key_of(row) };
        let mut found = self.find(db, &key)?;
        if let Some((id, _)) = found
            && !Self::meet(db, id)?
        {
            self.has_twins |= !self.table.key.is_empty();
            // Equal rows without a key are told apart by their number.
            let mut count = db.prepare_cached("update seen set twins = twins + 1 where id = ?1 returning twins")?;
            key.extend(count.query_row([id], |row| row.get::<_, i64>(0))?.to_be_bytes());
            found = self.find(db, &key)?;
            found.as_ref().map(|(id, _)| Self::meet(db, *id)).transpose()?;
        }
        let hashed = self.timestamp.map(|column| [hash(&packed), hash(&pack([&row[column]]))].concat());
        let value = hashed.as_ref().unwrap_or(&packed);
        match &found {
            Some((_, stored)) if stored == value => return Ok(()),
            Some((id, _)) => drop(db.prepare_cached("update rows set value = ?2 where id = ?1")?.execute((id, value))?),
            None => {
                let mut insert = db.prepare_cached("insert into rows values (null, ?1, ?2, ?3)")?;
                Self::meet(db, insert.insert((self.subject.id, key, value))?)?;
            }
        }
        match found {
            _ if !self.keeps_rows() => self.record(db, Op::Upsert, &[], &packed),
            Some((_, old)) => self.record(db, Op::Update, &old, &packed),
            None => self.record(db, Op::Insert, &[], &packed),
        }
    }

    /// Takes a row that is marked as deleted.
    pub fn take_deleted(&mut self, db: &Connection, row: &[Value]) -> Result<()> {
        // A row that lives on under the same key has been met, or will be.
        const DELETE: &str = "delete from rows where subject = ?1 and key = ?2 and id not in (select id from seen)";
        match db.prepare_cached(DELETE)?.execute((self.subject.id, self.key_of(row)))? {
            0 => Ok(()),
            _ => self.record(db, Op::Erase, &pack(row), &[]),
        }
    }

    /// Takes a key alone. False unless a row with this timestamp is stored under it.
    pub fn take_key(&mut self, db: &Connection, key: &Row, timestamp: &Value) -> Result<bool> {
        let Some((id, stored)) = self.find(db, &pack(key))? else { return Ok(false) };
        self.has_twins |= !Self::meet(db, id)?;
        Ok(stored.ends_with(&hash(&pack([timestamp]))))
    }

    /// After a scan of all rows: those that it has not met are gone.
    pub fn remove_unmet(&mut self, db: &Connection) -> Result<()> {
        const UNMET: &str = "from rows where subject = ?1 and id not in (select id from seen)";
        const ARE_ALL_MET: &str = "select (select count(*) from seen) = (select count(*) from rows where subject = ?1)";
        if db.prepare_cached(ARE_ALL_MET)?.query_row([self.subject.id], |row| row.get(0))? {
            return Ok(());
        }
        let mut select = db.prepare_cached(&format!("select key, value {UNMET}"))?;
        let mut unmet = select.query([self.subject.id])?;
        while let Some(row) = unmet.next()? {
            if self.keeps_rows() {
                self.record(db, Op::Delete, row.get_ref(1)?.as_blob()?, &[])?;
                continue;
            }
            let mut old = vec![Value::Absent; self.table.columns.len()];
            self.table
                .key_indexes()
                .zip(row_of(row.get_ref(0)?.as_blob()?)?)
                .for_each(|(index, value)| old[index] = value);
            self.record(db, Op::Erase, &pack(&old), &[])?;
        }
        db.execute(&format!("delete {UNMET}"), [self.subject.id]).map(drop)
    }
}
