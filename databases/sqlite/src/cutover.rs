//! SQLite at either end of `freshet cutover`.
//!
//! The guard is three triggers on each table. SQLite has one writer at a time, so the transaction that creates them has
//! waited for all earlier writes, and a transaction with an older snapshot cannot write any more. Apply turns triggers off
//! on its own connection, so changes can still come back.

use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use freshet_connector::cutover::{
    GuardSettings, Handover, REFUSAL, SequenceMove, SequencePosition, SequenceState, TableColumn, WriteGuard,
};
use freshet_connector::{Finding, literal, quote};
use freshet_schemas::{QualifiedName, Result};
use rusqlite::{Connection, OptionalExtension, TransactionBehavior};
use tokio::task::block_in_place;

use crate::catalog::table_names;
use crate::errors::sqlite_error;
use crate::file::{self, IfMissing, has_table};
use crate::names::SCHEMA;

const RECORDS: &str = "freshet_cutover";

/// Returns the record of the guard with this id.
pub(crate) fn read_record(db: &Connection, guard_id: &str) -> rusqlite::Result<Option<String>> {
    if !has_table(db, RECORDS)? {
        return Ok(None);
    }
    let select = format!("select record from {RECORDS} where id = ?1");
    db.query_row(&select, [guard_id], |row| row.get(0)).optional()
}

pub(crate) struct SqliteCutover {
    db: Connection,
    settings: GuardSettings,
}

impl SqliteCutover {
    pub fn open_file(path: &Path, settings: GuardSettings) -> Result<Self> {
        let db = block_in_place(|| file::open(path, IfMissing::Fail))?;
        Ok(Self { db, settings })
    }

    fn read<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        block_in_place(|| work(&self.db)).map_err(sqlite_error)
    }

    /// Does the work in one transaction.
    fn write(&mut self, work: impl FnOnce(&Connection, &GuardSettings) -> rusqlite::Result<()>) -> Result<()> {
        let written = block_in_place(|| {
            let transaction = self.db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            work(&transaction, &self.settings)?;
            transaction.commit()
        });
        written.map_err(sqlite_error)
    }
}

/// The names have no colon, which would make them a capture's.
fn trigger_prefix(settings: &GuardSettings) -> String {
    format!("{RECORDS}_{}_", settings.id)
}

fn create_triggers(db: &Connection, settings: &GuardSettings) -> rusqlite::Result<()> {
    drop_triggers(db, settings)?;
    let prefix = trigger_prefix(settings);
    let tables = table_names(db)?;
    for (number, table) in tables.iter().filter(|table| settings.wants(table)).enumerate() {
        for event in ["insert", "update", "delete"] {
            db.execute_batch(&format!(
                "create trigger {prefix}{number}_{event} before {event} on {} begin select raise(abort, {}); end",
                quote(&table.name),
                literal(REFUSAL)
            ))?;
        }
    }
    Ok(())
}

fn drop_triggers(db: &Connection, settings: &GuardSettings) -> rusqlite::Result<()> {
    let mut select = db.prepare("select name from sqlite_schema where type = 'trigger' and instr(name, ?1) = 1")?;
    let names = select.query_map([trigger_prefix(settings)], |row| row.get(0))?;
    for name in names.collect::<rusqlite::Result<Vec<String>>>()? {
        db.execute_batch(&format!("drop trigger {}", quote(&name)))?;
    }
    Ok(())
}

#[async_trait]
impl WriteGuard for SqliteCutover {
    async fn record(&mut self) -> Result<Option<String>> {
        self.read(|db| read_record(db, &self.settings.id))
    }

    async fn save_record(&mut self, record: &str) -> Result<()> {
        self.write(|db, settings| {
            db.execute_batch(&format!(
                "create table if not exists {RECORDS} (id text primary key, record text not null)"
            ))?;
            db.execute(
                &format!("replace into {RECORDS} values (?1, ?2)"),
                (&settings.id, record),
            )?;
            Ok(())
        })
    }

    async fn check(&mut self) -> Result<Vec<Finding>> {
        Ok(Vec::new())
    }

    /// There is nothing to do ahead, but to see that the lock can be had.
    async fn install(&mut self, patience: Duration) -> Result<Vec<String>> {
        self.read(|db| db.busy_timeout(patience))?;
        self.write(|_, _| Ok(()))?;
        Ok(Vec::new())
    }

    async fn close(&mut self, patience: Duration) -> Result<()> {
        self.read(|db| db.busy_timeout(patience))?;
        self.write(create_triggers)
    }

    async fn open(&mut self) -> Result<()> {
        self.write(drop_triggers)
    }

    async fn remove(&mut self) -> Result<()> {
        self.write(|db, settings| {
            db.execute(&format!("delete from {RECORDS} where id = ?1"), [&settings.id])?;
            let is_in_use = db.prepare(&format!("select 1 from {RECORDS}"))?.exists([])?;
            if !is_in_use {
                db.execute_batch(&format!("drop table {RECORDS}"))?;
            }
            Ok(())
        })
    }
}

fn read_sequence(row: &rusqlite::Row) -> rusqlite::Result<SequenceState> {
    let table = QualifiedName::new(SCHEMA, row.get::<_, String>(0)?);
    Ok(SequenceState {
        name: table.clone(),
        columns: vec![TableColumn {
            table,
            column: row.get(1)?,
        }],
        step: 1,
        position: Some(SequencePosition {
            value: row.get(2)?,
            is_taken: true,
        }),
    })
}

#[async_trait]
impl Handover for SqliteCutover {
    /// A table with `AUTOINCREMENT` counts as a sequence of its own name.
    async fn sequences(&mut self) -> Result<Vec<SequenceState>> {
        const QUERY: &str = "
            select own.name, key.name, coalesce((select seq from sqlite_sequence where name = own.name), 0)
            from sqlite_schema as own, pragma_table_info(own.name) as key
            where own.type = 'table' and own.sql like '%autoincrement%' and key.pk = 1 and key.type like 'integer'";
        self.read(|db| {
            if !has_table(db, "sqlite_sequence")? {
                return Ok(Vec::new());
            }
            db.prepare(QUERY)?.query_map([], read_sequence)?.collect()
        })
    }

    async fn furthest_value(&mut self, column: &TableColumn, _step: i64) -> Result<Option<i64>> {
        let name = quote(&column.column);
        let table = quote(&column.table.name);
        let query = format!("select max({name}) from {table} where typeof({name}) = 'integer'");
        self.read(|db| db.query_row(&query, [], |row| row.get(0)))
    }

    async fn move_sequences(&mut self, moves: &[SequenceMove]) -> Result<()> {
        const UPDATE: &str = "update sqlite_sequence set seq = max(seq, ?2) where name = ?1";
        self.write(|db, _| {
            for change in moves {
                let last = i64::try_from(change.to.last_taken(1)).unwrap_or(0);
                let values = (&change.name.name, last);
                let updated = db.execute(UPDATE, values)?;
                if updated == 0 {
                    db.execute("insert into sqlite_sequence values (?1, ?2)", values)?;
                }
            }
            Ok(())
        })
    }

    /// Each table has its own transaction, so that apply is not locked out for long.
    async fn analyze(&mut self, tables: &[QualifiedName]) -> Result<()> {
        for table in tables {
            self.write(|db, _| db.execute_batch(&format!("analyze main.{}", quote(&table.name))))?;
        }
        Ok(())
    }
}
