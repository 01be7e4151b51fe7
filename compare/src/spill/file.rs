//! The connection to the spill file, which is a temporary SQLite database. SQLite removes it, even after a crash.

use std::cell::{Cell, RefCell};
use std::env;
use std::path::PathBuf;

use freshet_schemas::Result;
use freshet_sort::EncryptedFile;
use rusqlite::{Connection, Params};
use tokio::task::block_in_place;

use super::cipher::Cipher;
use super::errors::spill_error;
use super::sorter::TableSorter;

/// So much memory holds rows before they are written.
const SORT_BYTES: usize = 16 << 20;
const TABLES: &str = "
    pragma journal_mode = off; pragma cache_size = -24000; pragma temp_store = file;
    create table in_flight (table_id integer, identity blob, primary key (table_id, identity)) without rowid;
    create table claims (
        table_id integer, identity blob, is_own integer, primary key (table_id, identity, is_own)
    ) without rowid;
    create table mismatches (
        table_id integer, round integer, identity blob, symptom blob, primary key (table_id, round, identity, symptom)
    ) without rowid;
    create table scope (
        table_id integer, identity blob, key blob, is_at_source integer, is_at_target integer,
        primary key (table_id, identity)
    ) without rowid;
    create table differences (
        table_id integer, kind integer, read_order integer, identity blob, source integer, expected blob, found blob,
        state integer, failure blob
    );
    create index in_order on differences (table_id, kind, read_order);
    create index by_identity on differences (table_id, identity);
    create table large_objects (
        table_id integer, source integer, id integer, is_at_source integer, digest text,
        primary key (table_id, source, id)
    ) without rowid;
    begin";

pub(crate) struct SpillFile {
    db: Connection,
    pub cipher: Cipher,
    /// The long values of the differences.
    pub(super) long_values: RefCell<EncryptedFile>,
    pub(super) sorter: RefCell<TableSorter>,
    /// How many rows have been given to the sorter.
    pub(super) row_count: Cell<u64>,
}

/// Chooses as SQLite does for its own temporary files. `/tmp` comes last, since it may be in memory.
fn temporary_folder() -> PathBuf {
    let configured = ["SQLITE_TMPDIR", "TMPDIR"].into_iter().filter_map(env::var_os);
    let usual = ["/var/tmp", "/usr/tmp", "/tmp"].map(PathBuf::from);
    let mut folders = configured.map(PathBuf::from).chain(usual);
    let usable = folders.find(|folder| folder.is_dir() && tempfile::tempfile_in(folder).is_ok());
    usable.unwrap_or_else(|| PathBuf::from("."))
}

impl SpillFile {
    pub fn new() -> Result<Self> {
        let folder = temporary_folder();
        let file = Self {
            db: Connection::open("").map_err(spill_error)?,
            cipher: Cipher::new()?,
            long_values: RefCell::new(EncryptedFile::new(folder.clone())),
            sorter: RefCell::new(TableSorter::new(folder, SORT_BYTES)),
            row_count: Cell::new(0),
        };
        file.call(|db| db.execute_batch(TABLES))?;
        Ok(file)
    }

    pub fn call<T>(&self, call: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        block_in_place(|| call(&self.db)).map_err(spill_error)
    }

    pub fn execute(&self, sql: &str, values: impl Params) -> Result<usize> {
        self.call(|db| db.prepare_cached(sql)?.execute(values))
    }

    pub fn exists(&self, sql: &str, values: impl Params) -> Result<bool> {
        self.call(|db| db.prepare_cached(sql)?.exists(values))
    }

    /// Gives each row to `visit`, until that returns false.
    pub fn select(
        &self,
        sql: &str,
        values: impl Params,
        mut visit: impl FnMut(&rusqlite::Row) -> Result<bool>,
    ) -> Result<()> {
        block_in_place(|| {
            let mut select = self.db.prepare_cached(sql).map_err(spill_error)?;
            let mut rows = select.query(values).map_err(spill_error)?;
            while let Some(row) = rows.next().map_err(spill_error)? {
                if !visit(row)? {
                    break;
                }
            }
            Ok(())
        })
    }

    pub fn decrypt_column(&self, row: &rusqlite::Row, column: usize) -> Result<Option<Vec<u8>>> {
        let value = row.get_ref(column).map_err(spill_error)?;
        let encrypted = value.as_blob_or_null().map_err(spill_error)?;
        encrypted.map(|encrypted| self.cipher.decrypt(encrypted)).transpose()
    }

    /// Forgets all that earlier rounds have stored of a table, except its mismatches.
    pub fn start_round(&self, table_id: i64) -> Result<()> {
        for table in ["in_flight", "scope", "claims", "differences", "large_objects"] {
            self.execute(&format!("delete from {table} where table_id = ?1"), [table_id])?;
        }
        self.sorter.borrow_mut().clear(table_id);
        Ok(())
    }
}
