//! A connection to the state file: its transactions, the range of its log, and its vacuuming.

use std::fs::OpenOptions;
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use freshet_connector::source::LogRange;
use freshet_schemas::{Error, Inode, Position, Result};
use rusqlite::{Connection, OpenFlags};
use tokio::task::block_in_place;

use super::error::{classify, statement_error};
use super::format::{APPLICATION_ID, CONNECTION_SETUP, FORMAT, create_or_upgrade};
use super::sorter::Sorter;
use crate::polled::ordering;

const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct StateFile {
    db: Connection,
    path: PathBuf,
    inode: Inode,
    /// Whether polls stay in one transaction that is never committed.
    is_dry_run: bool,
}

impl StateFile {
    pub fn open(path: &Path) -> Result<Self> {
        let unusable = |problem: &str| Error::usage(format!("state file {}: {problem}", path.display()));
        // Only its owner may read it, since it holds the source's rows. One that exists is not opened here, because
        // closing it would drop this process's locks on it.
        match OpenOptions::new().write(true).create_new(true).mode(0o600).open(path) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                return Err(unusable(&format!(
                    "{error}. Create its folder, or set `state` to a file that capture may write"
                )));
            }
            created => drop(created),
        }
        let db = block_in_place(|| connect(path)).map_err(|error| classify(&error).at(path.display()))?;
        let file = Self {
            db,
            path: path.to_owned(),
            inode: Inode::of(path),
            is_dry_run: false,
        };

        let header = file.call(create_or_upgrade)?;
        if header.application_id != APPLICATION_ID {
            return Err(unusable(
                "this database is not a capture's state. Set `state` to a new name",
            ));
        }
        if header.format != FORMAT {
            return Err(unusable(&format!("it has format {}. Upgrade Freshet", header.format)));
        }
        file.execute(CONNECTION_SETUP)?;
        file.execute(ordering::TEMPORARY_TABLES)?;
        Ok(file)
    }

    /// Opens the file for a command that polls while capture is stopped, and must leave the file as it is.
    pub fn open_for_dry_run(path: &Path) -> Result<Self> {
        let mut file = Self::open(path)?;
        file.is_dry_run = true;
        Ok(file)
    }

    /// Returns whether there was a file to remove.
    pub fn remove(path: &Path) -> Result<bool> {
        if !path.exists() {
            return Ok(false);
        }
        // Opening it proves that it is ours, and closing it removes its side files.
        drop(Self::open(path)?);
        std::fs::remove_file(path).map_err(|error| Error::fatal(error.to_string()).at(path.display()))?;
        Ok(true)
    }

    /// Runs blocking work on the connection.
    pub fn call<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        block_in_place(|| work(&self.db)).map_err(|error| statement_error(&self.path, &error))
    }

    pub fn execute(&self, sql: &str) -> Result<()> {
        self.call(|db| db.execute_batch(sql))
    }

    /// Returns a sorter that spills into the file's folder, since `TMPDIR` may be small, or in memory.
    pub fn sorter(&self) -> Sorter {
        Sorter::new(self.path.with_file_name("."))
    }

    pub fn begin(&self) -> Result<()> {
        if self.db.is_autocommit() {
            self.execute("begin immediate")?;
        }
        self.execute("savepoint work")
    }

    pub fn commit(&self) -> Result<()> {
        let sql = if self.is_dry_run { "release work" } else { "commit" };
        self.execute(sql)
    }

    pub fn rollback(&self) -> Result<()> {
        let sql = if self.is_dry_run {
            "rollback to work; release work"
        } else {
            "rollback"
        };
        self.execute(sql)
    }

    /// Opens another connection, which goes on seeing the file as it is now.
    pub fn snapshot(&self) -> Result<Self> {
        let snapshot = Self::open(&self.path)?;
        // A copy reads most pages only once.
        snapshot.execute("pragma cache_size = -500; begin")?;
        // SQLite takes the snapshot at the first read.
        snapshot.log_range()?;
        Ok(snapshot)
    }

    pub fn log_range(&self) -> Result<LogRange> {
        const SELECT: &str = "select identity, purged, newest from state";
        self.inode.check()?;
        self.call(|db| {
            db.prepare_cached(SELECT)?.query_row([], |row| {
                Ok(LogRange {
                    identity: row.get(0)?,
                    oldest: Position::counter(row.get(1)?),
                    newest: Position::counter(row.get(2)?),
                })
            })
        })
    }

    /// Empties the file, gives it a new identity, and numbers its polls on from `position`.
    pub fn reset(&self, position: i64) -> Result<()> {
        self.call(|db| {
            db.execute_batch(
                "begin immediate; delete from rows; delete from subjects; delete from polls; delete from changes",
            )?;
            db.execute(
                "update state set identity = hex(randomblob(8)), newest = ?1, purged = ?1",
                [position],
            )?;
            db.execute("update state set scrub_after = ?1", [position])?;
            db.execute_batch("commit")
        })
    }

    /// Has the file rewritten once the polls up to this one are purged, since its free space keeps what was deleted.
    pub fn schedule_vacuum(&self, poll: i64) -> Result<()> {
        const UPDATE: &str = "update state set scrub_after = max(coalesce(scrub_after, 0), ?1)";
        self.call(|db| db.execute(UPDATE, [poll]))?;
        Ok(())
    }

    pub fn vacuum_if_due(&self) -> Result<()> {
        // The poll that it waits for may have found nothing, and got no number.
        const IS_DUE: &str = "select 1 from state where purged >= min(scrub_after, newest)";
        self.call(|db| {
            let is_due = db.prepare_cached(IS_DUE)?.exists([])?;
            if !is_due {
                return Ok(());
            }
            // A copy may be reading the file, and then the write-ahead log cannot be emptied.
            let is_emptied = truncate_wal(db)?;
            if !is_emptied {
                return Ok(());
            }
            db.execute_batch("vacuum")?;
            let is_emptied = truncate_wal(db)?;
            if is_emptied {
                db.execute("update state set scrub_after = null", [])?;
            }
            Ok(())
        })
    }
}

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let db = Connection::open_with_flags(path, flags)?;
    db.busy_timeout(BUSY_TIMEOUT)?;
    db.set_prepared_statement_cache_capacity(512);
    db.execute_batch("pragma synchronous = full")?;
    Ok(db)
}

/// Returns false if a reader still needs the write-ahead log. It does not wait for that.
fn truncate_wal(db: &Connection) -> rusqlite::Result<bool> {
    db.busy_timeout(Duration::ZERO)?;
    let is_blocked = db.query_row("pragma wal_checkpoint(truncate)", [], |row| row.get::<_, bool>(0));
    db.busy_timeout(BUSY_TIMEOUT)?;
    Ok(!is_blocked?)
}
