//! The file in which a polling capture keeps the rows that it has seen and the changes that the queue lacks.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use freshet_databases::{Described, sqlite};
use freshet_queue::PIECE_WEIGHT;
use freshet_schemas::{Fault, Inode, Position, QualifiedName, Result, Row, Time, unpack};
use rusqlite::{Connection, ErrorCode, OptionalExtension};
use tokio::task::block_in_place;

use super::window::Window;
use crate::source::Log;

const FORMAT: i32 = 1;
/// "Frsp", so that somebody's own database is never taken for such a file, or emptied.
const APPLICATION_ID: i32 = 0x4672_7370;
/// A row's `value` is the whole row for a diff, and hashes of it and of its timestamp otherwise.
const TABLES: &str = "
    create table state (identity text not null, newest integer not null, purged integer not null);
    insert into state values (hex(randomblob(8)), 0, 0);
    create table layouts (id integer primary key autoincrement, enrolment integer not null, described text not null);
    create table subjects (id integer primary key autoincrement, name text not null unique, recipe text not null,
                           layout integer not null, window text not null);
    create table rows (id integer primary key, subject integer not null, key blob not null, value blob not null);
    create unique index rows_by_key on rows (subject, key);
    create table polls (number integer primary key, time integer not null);
    create table changes (id integer primary key, poll integer not null, rank integer not null, layout integer not null,
                          op text not null, old blob not null, new blob not null);
    create index changes_in_order on changes (poll, rank);";
/// The ids of the rows that a scan has met, each with the number of further rows that had the same key.
const CONNECTION: &str = "
    pragma journal_mode = wal; pragma journal_size_limit = 67108864; pragma cache_size = -32000; pragma temp_store = file;
    create temp table seen (id integer primary key, twins integer not null default 0)";

pub(super) struct Store {
    db: Connection,
    path: PathBuf,
    inode: Inode,
}

/// A table, a view or a query that is being polled.
pub(super) struct Subject {
    pub id: i64,
    /// All that the stored rows depend on.
    pub recipe: String,
    pub layout: i64,
    pub enrolment: i64,
    pub window: Window,
}

/// For what the file holds and cannot be read.
pub(super) fn damaged<E>(_: E) -> rusqlite::Error {
    rusqlite::Error::SqliteFailure(rusqlite::ffi::Error::new(rusqlite::ffi::SQLITE_CORRUPT), None)
}

pub(super) fn row_of(bytes: &[u8]) -> rusqlite::Result<Row> {
    unpack(bytes).ok_or_else(|| damaged(()))
}

fn fault(path: &Path, error: rusqlite::Error) -> Fault {
    let fault = match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseCorrupt) => {
            Fault::fatal("it is damaged. Delete it, and the tables will be copied again")
        }
        _ => sqlite::fault(error),
    };
    fault.at(format_args!("state file {}", path.display()))
}

impl Store {
    pub fn open(path: &Path) -> Result<Self> {
        let wrong = |problem: String| Fault::usage(format!("state file {}: {problem}", path.display()));
        // It holds rows as no rule has masked them. Closing the file would drop this process's locks on one that exists.
        match OpenOptions::new().write(true).create_new(true).mode(0o600).open(path) {
            Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => {
                return Err(wrong(format!(
                    "{error}. Create its folder, or set `state` to a file that capture may write"
                )));
            }
            created => drop(created),
        }
        let store =
            Self { db: block_in_place(|| sqlite::open(path, false))?, path: path.to_owned(), inode: Inode::of(path) };
        let found = store.call(|db| {
            let is_empty = || db.query_row("select not exists (select 1 from sqlite_schema)", [], |row| row.get(0));
            if is_empty()? {
                let marks = format!("pragma application_id = {APPLICATION_ID}; pragma user_version = {FORMAT}");
                db.execute_batch(&format!("begin immediate; {TABLES}; {marks}; commit"))?;
            }
            let pragma = |name| db.pragma_query_value(None, name, |row| row.get(0));
            Ok((pragma("application_id")?, pragma("user_version")?))
        });
        match found? {
            (APPLICATION_ID, FORMAT) => store.run(CONNECTION).map(|()| store),
            (APPLICATION_ID, other) => Err(wrong(format!("it has format {other}. Upgrade Freshet"))),
            _ => Err(wrong("this database is not a capture's state. Set `state` to a new name".to_owned())),
        }
    }

    /// False if there was none.
    pub fn remove(path: &Path) -> Result<bool> {
        if !path.exists() {
            return Ok(false);
        }
        // Opening it proves that it is ours, and closing it removes its side files.
        drop(Self::open(path)?);
        std::fs::remove_file(path).map(|()| true).map_err(|error| Fault::fatal(error.to_string()).at(path.display()))
    }

    pub fn call<T>(&self, call: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        block_in_place(|| call(&self.db)).map_err(|error| fault(&self.path, error))
    }

    pub fn run(&self, sql: &str) -> Result<()> {
        self.call(|db| db.execute_batch(sql))
    }

    pub fn snapshot(self) -> Result<Self> {
        self.run("begin").and_then(|()| self.log()).map(|_| self)
    }

    pub fn log(&self) -> Result<Log> {
        self.inode.check()?;
        let select = "select identity, purged, newest from state";
        let (identity, purged, newest) =
            self.call(|db| db.prepare_cached(select)?.query_row([], |row| row.try_into()))?;
        Ok(Log { identity, oldest: Position::counter(purged), newest: Position::counter(newest) })
    }

    pub fn reset(&self, position: i64) -> Result<()> {
        self.call(|db| {
            db.execute_batch(
                "begin immediate; delete from rows; delete from subjects; delete from polls; delete from changes",
            )?;
            db.execute("update state set identity = hex(randomblob(8)), newest = ?1, purged = ?1", [position])?;
            db.execute_batch("commit")
        })
    }

    pub fn subject(&self, name: &QualifiedName) -> Result<Option<Subject>> {
        const SELECT: &str = "
            select subjects.id, recipe, layout, enrolment, window from subjects, layouts where name = ?1 and layouts.id = layout";
        let subject = |row: &rusqlite::Row| {
            let (id, recipe, layout, enrolment, window): (_, _, _, _, String) = row.try_into()?;
            Ok(Subject { id, recipe, layout, enrolment, window: serde_json::from_str(&window).map_err(damaged)? })
        };
        self.call(|db| db.prepare_cached(SELECT)?.query_row([name.to_string()], subject).optional())
    }

    /// Adds a subject without rows, in place of any of that name.
    pub fn enrol(&self, described: &Described, recipe: String) -> Result<Subject> {
        let name = described.shape.name.to_string();
        self.forget(|other| other == name)?;
        // Later than any that another file has given out.
        let enrolment = Time::now().0;
        let (layout, window) = (self.add_layout(described, enrolment)?, Window::default());
        let id = self.call(|db| {
            let values = (name, &recipe, layout, serde_json::to_string(&window).map_err(damaged)?);
            db.query_row("insert into subjects values (null, ?1, ?2, ?3, ?4) returning id", values, |row| row.get(0))
        })?;
        Ok(Subject { id, recipe, layout, enrolment, window })
    }

    pub fn add_layout(&self, described: &Described, enrolment: i64) -> Result<i64> {
        self.call(|db| {
            let values = (enrolment, serde_json::to_string(described).map_err(damaged)?);
            db.query_row("insert into layouts values (null, ?1, ?2) returning id", values, |row| row.get(0))
        })
    }

    /// The enrolment and the description.
    pub fn layout(&self, id: i64) -> Result<(i64, Described)> {
        self.call(|db| {
            let select = "select enrolment, described from layouts where id = ?1";
            let (enrolment, text): (_, String) = db.query_row(select, [id], |row| row.try_into())?;
            Ok((enrolment, serde_json::from_str(&text).map_err(damaged)?))
        })
    }

    pub fn save(&self, Subject { id, layout, window, .. }: &Subject) -> Result<()> {
        const UPDATE: &str =
            "update subjects set layout = ?2, window = ?3 where id = ?1 and (layout, window) <> (?2, ?3)";
        self.call(|db| {
            db.prepare_cached(UPDATE)?.execute((id, layout, serde_json::to_string(window).map_err(damaged)?)).map(drop)
        })
    }

    /// Removes the subjects with such names, and their rows.
    pub fn forget(&self, is_gone: impl Fn(&str) -> bool) -> Result<()> {
        self.call(|db| {
            let mut select = db.prepare_cached("select id, name from subjects")?;
            let subjects: Vec<(i64, String)> = select.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?;
            for (id, _) in subjects.iter().filter(|(_, name)| is_gone(name)) {
                db.execute("delete from rows where subject = ?1", [id])?;
                db.execute("delete from subjects where id = ?1", [id])?;
            }
            Ok(())
        })
    }

    /// Ends a poll's transaction. One that is no news gets no number.
    pub fn end_poll(&self, number: i64, time: Time, is_news: bool) -> Result<()> {
        freshet_schemas::crash_point("poll-before-commit");
        self.call(|db| {
            if is_news {
                db.execute("insert into polls values (?1, ?2)", [number, time.0])?;
                db.execute("update state set newest = ?1", [number])?;
            }
            db.execute_batch("commit")
        })
    }

    pub fn purge(&self, position: i64) -> Result<()> {
        self.call(|db| {
            let tx = db.unchecked_transaction()?;
            tx.execute("delete from changes where poll <= ?1", [position])?;
            tx.execute("delete from polls where number <= ?1", [position])?;
            tx.execute("update state set purged = ?1 where purged < ?1", [position])?;
            tx.commit()
        })
    }

    pub fn count_rows(&self, table: &QualifiedName) -> Result<u64> {
        const COUNT: &str = "select count(*) from rows where subject = (select id from subjects where name = ?1)";
        self.call(|db| db.query_row(COUNT, [table.to_string()], |row| row.get(0))).map(i64::unsigned_abs)
    }

    /// The next rows of a diff, in the order of their packed keys. It moves `after` on.
    pub fn rows_after(&self, table: &QualifiedName, after: &mut Vec<u8>, most: u64) -> Result<Vec<Row>> {
        const SELECT: &str = "select key, value from rows where subject = (select id from subjects where name = ?1) and key > ?2 order by key";
        self.call(|db| {
            let mut select = db.prepare_cached(SELECT)?;
            let (mut found, mut rows, mut weight) = (select.query((table.to_string(), after.clone()))?, Vec::new(), 0);
            while weight < PIECE_WEIGHT
                && (rows.len() as u64) < most
                && let Some(row) = found.next()?
            {
                let value = row.get_ref(1)?.as_blob()?;
                (*after, weight) = (row.get(0)?, weight + 32 + value.len());
                rows.push(row_of(value)?);
            }
            Ok(rows)
        })
    }
}
