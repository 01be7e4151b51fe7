//! `method = "trigger"` on SQLite. Triggers append to a change table inside the user's own transaction.
//!
//! SQLite has one writer at a time, so the change table's order is the commit order and its visible end is always
//! the end of a transaction. Where transactions begin is not known, so all that one poll finds is one transaction,
//! up to where the tag or the path changes. A connection sets those with a temporary trigger on the change table.

mod install;
mod snapshot;
mod stream;
mod triggers;

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use freshet_config::CaptureConfig;
use freshet_databases::quote;
use freshet_databases::sqlite::{self, OWN_PREFIX, SCHEMA, fault};
use freshet_schemas::{Fault, Pattern, Position, QualifiedName, Result};
use rusqlite::Connection;
use tokio::task::block_in_place;

use crate::source::{ChangeStream, Inventory, Log, Snapshot, Source, SourceTable, not_set_up};
use crate::state::View;
use install::Condition;

const FORMAT: i64 = 1;
/// The change table's own columns, before the values.
const FIXED_COLUMNS: usize = 5;

pub(crate) struct Triggers {
    db: Connection,
    path: PathBuf,
    names: Names,
    patterns: Vec<Pattern>,
}

/// The names of one capture's objects. Entry names have no `:`, so no capture's prefix is another's.
#[derive(Clone)]
struct Names {
    source: String,
    prefix: String,
}

impl Names {
    fn plain(&self, part: &str) -> String {
        format!("{}{part}", self.prefix)
    }

    fn quoted(&self, part: &str) -> String {
        quote(&self.plain(part))
    }

    /// The number of the last committed change, whether or not it has been purged.
    fn newest(&self, db: &Connection) -> rusqlite::Result<i64> {
        let mut newest = db.prepare_cached("select coalesce(max(seq), 0) from sqlite_sequence where name = ?1")?;
        newest.query_row([self.plain("changes")], |row| row.get(0))
    }
}

impl Triggers {
    pub fn open(path: &Path, config: &CaptureConfig) -> Result<Self> {
        let names = Names { source: config.name.clone(), prefix: format!("{OWN_PREFIX}{}:", config.name) };
        let db = block_in_place(|| sqlite::open(path, false))?;
        Ok(Self { db, path: path.to_owned(), names, patterns: config.tables.clone() })
    }

    fn is_installed(&self) -> rusqlite::Result<bool> {
        self.db.table_exists(None, self.names.plain("state").as_str())
    }
}

#[async_trait]
impl Source for Triggers {
    async fn log(&mut self) -> Result<Log> {
        block_in_place(|| {
            if !self.is_installed().map_err(fault)? {
                return Err(Fault::usage(format!("{} has no change table. Run `freshet setup`", self.path.display())));
            }
            let select = format!("select format, identity, purged from {}", self.names.quoted("state"));
            let (format, identity, purged): (i64, _, _) =
                self.db.query_row(&select, [], |row| row.try_into()).map_err(fault)?;
            if format != FORMAT {
                return Err(Fault::fatal(format!("the source's change table has format {format}. Upgrade Freshet")));
            }
            let newest = Position::counter(self.names.newest(&self.db).map_err(fault)?);
            Ok(Log { identity, oldest: Position::counter(purged), newest })
        })
    }

    async fn inventory(&mut self) -> Result<Inventory> {
        let survey = || {
            let mut inventory = Inventory::default();
            let mut parents = self.db.prepare(r#"select "table" from pragma_foreign_key_list(?1)"#)?;
            for (relation, condition) in self.survey()? {
                let name = relation.table.name;
                let (Condition::Current(enrolment) | Condition::Outdated(enrolment)) = condition else {
                    inventory.warnings.push(not_set_up(&name));
                    continue;
                };
                if condition == Condition::Outdated(enrolment) {
                    let problem = "has changed, and its triggers may miss some of what is written";
                    inventory.warnings.push(format!("{name} {problem}. Run `freshet setup`"));
                }
                let parents =
                    parents.query_map([&name.name], |row| Ok(QualifiedName::new(SCHEMA, row.get::<_, String>(0)?)))?;
                inventory.tables.push(SourceTable {
                    name,
                    enrolment,
                    parents: parents.collect::<rusqlite::Result<_>>()?,
                });
            }
            Ok(inventory)
        };
        block_in_place(survey).map_err(fault)
    }

    async fn horizon(&mut self) -> Result<Position> {
        block_in_place(|| self.names.newest(&self.db)).map(Position::counter).map_err(fault)
    }

    async fn snapshot(&mut self) -> Result<(View, Box<dyn Snapshot>)> {
        block_in_place(|| {
            let db = sqlite::open(&self.path, false)?;
            let horizon = db.execute_batch("begin").and_then(|()| self.names.newest(&db)).map_err(fault)?;
            let snapshot: Box<dyn Snapshot> = Box::new(snapshot::SqliteSnapshot::new(db));
            Ok((View { horizon: Position::counter(horizon), unseen: None }, snapshot))
        })
    }

    async fn stream(&mut self, from: Position, cuts: &[Position]) -> Result<Box<dyn ChangeStream>> {
        let db = block_in_place(|| sqlite::open(&self.path, false))?;
        Ok(Box::new(stream::ChangeTable::new(db, self.names.clone(), from, cuts)))
    }
}
