//! The tables of the state file, and how a file of an earlier release gets them.
//!
//! | Table | Has a row for each |
//! |---|---|
//! | `state` | File: its identity, its newest poll, and the last poll that has been purged |
//! | `subjects` | Table, view or query that is being polled |
//! | `layouts` | Definition that such a table has had, with its logging epoch in `enrolment` |
//! | `rows` | Row of the source, as the last poll has seen it |
//! | `polls`, `changes` | Poll and change that the queue does not have yet |

use rusqlite::{Connection, Result};

pub(super) const FORMAT: i32 = 3;
/// It spells "Frsp", so that somebody's own database is never taken for a state file, or emptied.
pub(super) const APPLICATION_ID: i32 = 0x4672_7370;

/// Format 1, from which a new file is upgraded too. A subject's `form` says what its rows' `key` and `value` hold.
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
const UPGRADE_TO_2: &str = "
    alter table state add scrub_after integer;
    alter table subjects add form text not null default 'whole';
    alter table subjects add version integer not null default 0;
    alter table changes add is_sealed integer not null default 0;
    alter table changes add sent blob;
    alter table changes add subject integer;
    alter table changes add key blob;
    alter table changes add before blob;
    update state set scrub_after = newest where newest > 0;
    pragma user_version = 2";
/// With the digests in it, the index alone tells which rows have changed. A row gets its digest when it is next read.
const UPGRADE_TO_3: &str = "
    alter table rows add digest blob;
    drop index rows_by_key;
    create index rows_by_key on rows (subject, key, digest);
    pragma user_version = 3";
/// Each format that is not the latest, with what makes the next of it.
const UPGRADES: [(i32, &str); 2] = [(1, UPGRADE_TO_2), (2, UPGRADE_TO_3)];
/// A poll goes through the rows in the order of their keys, so a small cache will do.
pub(super) const CONNECTION_SETUP: &str = "
    pragma journal_mode = wal; pragma journal_size_limit = 67108864; pragma cache_size = -4000; pragma temp_store = file";

/// What SQLite's header says of a file.
pub(super) struct Header {
    pub application_id: i32,
    pub format: i32,
}

impl Header {
    fn has_format(&self, format: i32) -> bool {
        self.application_id == APPLICATION_ID && self.format == format
    }
}

/// Creates the tables in an empty file, and upgrades those of an earlier format. Any other file is left as it is.
pub(super) fn create_or_upgrade(db: &Connection) -> Result<Header> {
    // Asked first without the lock, which a poll may hold for long.
    let header = read_header(db)?;
    let is_outdated = UPGRADES.iter().any(|&(format, _)| header.has_format(format));
    if is_outdated || is_empty(db)? {
        db.execute_batch("begin immediate")?;
        if is_empty(db)? {
            db.execute_batch(&format!(
                "{TABLES}; pragma application_id = {APPLICATION_ID}; pragma user_version = 1"
            ))?;
        }
        for (format, upgrade) in UPGRADES {
            if read_header(db)?.has_format(format) {
                db.execute_batch(upgrade)?;
            }
        }
        db.execute_batch("commit")?;
    }
    read_header(db)
}

fn is_empty(db: &Connection) -> Result<bool> {
    db.query_row("select not exists (select 1 from sqlite_schema)", [], |row| row.get(0))
}

fn read_header(db: &Connection) -> Result<Header> {
    let pragma = |name| db.pragma_query_value(None, name, |row| row.get(0));
    Ok(Header {
        application_id: pragma("application_id")?,
        format: pragma("user_version")?,
    })
}
