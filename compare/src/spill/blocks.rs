//! Keeps encrypted blocks of bytes, by number, in a temporary SQLite database. They hold the bulk of what is spilled.

use std::cell::Cell;

use freshet_schemas::Result;
use rusqlite::Connection;
use tokio::task::block_in_place;

use super::cipher::Cipher;
use super::errors::spill_error;

const TABLES: &str = "
    pragma page_size = 16384; pragma journal_mode = off; pragma temp_store = file;
    create table blocks (id integer primary key, table_id integer, purpose integer, content blob);
    create index by_owner on blocks (table_id, purpose);
    begin";

/// What a block belongs to, with the id of the compared table. An owner's blocks are removed together.
#[derive(Clone, Copy)]
pub(super) enum Owner {
    Rows(i64),
    Differences(i64),
}

impl Owner {
    fn columns(self) -> (i64, u8) {
        match self {
            Self::Rows(table_id) => (table_id, 0),
            Self::Differences(table_id) => (table_id, 1),
        }
    }
}

pub(super) struct Blocks {
    db: Connection,
    cipher: Cipher,
    next_id: Cell<i64>,
}

impl Blocks {
    pub fn new() -> Result<Self> {
        let blocks = Self {
            db: Connection::open("").map_err(spill_error)?,
            cipher: Cipher::new()?,
            next_id: Cell::new(0),
        };
        blocks.call(|db| db.execute_batch(TABLES))?;
        Ok(blocks)
    }

    fn call<T>(&self, call: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        block_in_place(|| call(&self.db)).map_err(spill_error)
    }

    /// The id that the next block gets. Ids count up by one.
    pub fn next_id(&self) -> i64 {
        self.next_id.get()
    }

    pub fn write(&self, owner: Owner, content: &[u8]) -> Result<()> {
        const INSERT: &str = "insert into blocks values (?1, ?2, ?3, ?4)";
        let (table_id, purpose) = owner.columns();
        let values = (self.next_id(), table_id, purpose, self.cipher.encrypt(content)?);
        self.call(|db| db.prepare_cached(INSERT)?.execute(values))?;
        self.next_id.set(self.next_id() + 1);
        Ok(())
    }

    pub fn read(&self, id: i64) -> Result<Vec<u8>> {
        const SELECT: &str = "select content from blocks where id = ?1";
        let encrypted: Vec<u8> = self.call(|db| db.prepare_cached(SELECT)?.query_row([id], |row| row.get(0)))?;
        self.cipher.decrypt(&encrypted)
    }

    pub fn remove(&self, owner: Owner) -> Result<()> {
        const DELETE: &str = "delete from blocks where table_id = ?1 and purpose = ?2";
        self.call(|db| db.prepare_cached(DELETE)?.execute(owner.columns()))?;
        Ok(())
    }
}
