//! The temporary file in which rows are sorted and differences are kept. SQLite removes it, even after a crash.

use freshet_databases::sqlite::fault;
use freshet_schemas::{Result, Row, pack, unpack};
use rusqlite::Connection;
use tokio::task::block_in_place;

use super::Subject;

const TABLES: &str = "
    pragma journal_mode = off; pragma cache_size = -32000; pragma temp_store = file;
    create table moving (subject integer, identity blob, primary key (subject, identity)) without rowid;
    create table doubts (round integer, digest blob, primary key (round, digest)) without rowid;
    create table differences (subject integer, identity blob, member integer, expected blob, found blob);
    create index by_subject on differences (subject);
    begin";

pub(super) struct Sheet(Connection);

/// Where a row is from. The rows of one identity sort in this order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Source = 0,
    /// The stream has written it, or removed it, since the source was read.
    Stream = 1,
    Target = 2,
}

pub(super) struct Line {
    pub side: Side,
    /// Which of the subject's members it is from.
    pub member: usize,
    /// Empty for one that has been removed.
    pub row: Row,
    /// The row with the values that depend on the moment, if it has any.
    pub whole: Option<Row>,
}

pub(super) fn row_at(row: &rusqlite::Row, column: usize) -> rusqlite::Result<Option<Row>> {
    Ok(row.get_ref(column)?.as_blob_or_null()?.and_then(unpack))
}

impl Sheet {
    pub fn new() -> Result<Self> {
        let sheet = Self(Connection::open("").map_err(fault)?);
        sheet.call(|db| db.execute_batch(TABLES)).map(|()| sheet)
    }

    pub fn call<T>(&self, call: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        let place = "the temporary file, whose folder SQLITE_TMPDIR sets";
        block_in_place(|| call(&self.0)).map_err(|error| fault(error).at(place))
    }

    /// Forgets all but the doubts.
    pub fn clear(&self, Subject { number, .. }: &Subject) -> Result<()> {
        self.call(|db| {
            db.execute_batch(&format!(
                "drop table if exists rows{number}; create table rows{number} (identity, side, member, row, whole);
                 delete from moving where subject = {number}; delete from differences where subject = {number}"
            ))
        })
    }

    /// Each line with its identity.
    pub fn add(&self, subject: &Subject, lines: impl IntoIterator<Item = (Vec<u8>, Line)>) -> Result<()> {
        self.call(|db| {
            let mut insert =
                db.prepare_cached(&format!("insert into rows{} values (?1, ?2, ?3, ?4, ?5)", subject.number))?;
            lines.into_iter().try_for_each(|(identity, Line { side, member, row, whole })| {
                insert.execute((identity, side as u8, member as i64, pack(&row), whole.as_ref().map(pack))).map(drop)
            })
        })
    }

    /// Notes a row that a change is on its way to.
    pub fn add_moving(&self, subject: &Subject, identity: &[u8]) -> Result<()> {
        let values = (subject.number as i64, identity);
        self.call(|db| db.prepare_cached("insert or ignore into moving values (?1, ?2)")?.execute(values).map(drop))
    }
}

pub(super) fn is_moving(db: &Connection, subject: &Subject, identity: &[u8]) -> rusqlite::Result<bool> {
    db.prepare_cached("select 1 from moving where subject = ?1 and identity = ?2")?
        .exists((subject.number as i64, identity))
}
