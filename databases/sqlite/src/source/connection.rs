//! A capture's connection to its SQLite file, as a source and as its installer.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use freshet_connector::source::{
    ChangeStream, Installer, Inventory, LastCommitFingerprint, LogRange, Plan, ResumeToken, Source, SourceSettings,
    SourceSnapshot, Step,
};
use freshet_schemas::{Error, Position, Result, Table};
use rusqlite::Connection;
use tokio::task::block_in_place;

use super::blob_watcher::BlobWatcher;
use super::change_table::{FORMAT, Names, is_whole, newest_change};
use super::installed::{captured_tables, installed_objects};
use super::inventory::InventorySnapshot;
use super::plan::{drop_step, plan_setup, renew_triggers};
use super::snapshot::source_snapshot;
use super::stream::TriggerStream;
use crate::cutover;
use crate::errors::sqlite_error;
use crate::file::{self, IfMissing, schema_version};

pub(crate) struct TriggerSource {
    db: Connection,
    path: PathBuf,
    names: Names,
    settings: SourceSettings,
    /// The last inventory, and the version of the schema that it is of.
    last_inventory: Option<(i64, Inventory)>,
}

impl TriggerSource {
    pub fn open(path: &Path, settings: &SourceSettings) -> Result<Self> {
        let db = block_in_place(|| file::open(path, IfMissing::Fail))?;
        Ok(Self {
            db,
            path: path.to_owned(),
            names: Names::new(&settings.name),
            settings: settings.clone(),
            last_inventory: None,
        })
    }

    /// The size of the change table, if there is one.
    pub fn held_bytes(&self) -> Result<Option<u64>> {
        self.size_of_change_table(&self.names)
    }

    fn size_of_change_table(&self, names: &Names) -> Result<Option<u64>> {
        const SELECT: &str = "select sum(pgsize) from dbstat where name = ?1 and aggregate = true";
        let changes = names.plain("changes");
        let bytes: Option<i64> = self.with_db(|db| db.query_row(SELECT, [changes], |row| row.get(0)))?;
        Ok(bytes.map(i64::unsigned_abs))
    }

    /// Runs blocking calls on the connection.
    fn with_db<T>(&self, call: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        block_in_place(|| call(&self.db)).map_err(sqlite_error)
    }

    /// The last inventory, unless the schema has changed since.
    fn cached_inventory(&self, schema_version: i64) -> Option<&Inventory> {
        let (version, inventory) = self.last_inventory.as_ref()?;
        (*version == schema_version).then_some(inventory)
    }
}

#[async_trait]
impl Source for TriggerSource {
    async fn held_bytes_for(&mut self, capture: &str) -> Result<Option<u64>> {
        self.size_of_change_table(&Names::new(capture))
    }

    async fn cutover_record(&mut self, guard_id: &str) -> Result<Option<String>> {
        self.with_db(|db| cutover::read_record(db, guard_id))
    }

    async fn has_traces_of_setup(&mut self) -> Result<bool> {
        let objects = self.with_db(|db| installed_objects(db, &self.names))?;
        Ok(!objects.is_empty())
    }

    async fn log_range(&mut self) -> Result<LogRange> {
        if !self.with_db(|db| is_whole(db, &self.names))? {
            return Err(Error::usage(format!(
                "{} has no change table. Run `freshet setup`",
                self.path.display()
            )));
        }
        let select = format!("select format, identity, purged from {}", self.names.quoted("state"));
        let (format, identity, purged): (i64, String, i64) =
            self.with_db(|db| db.query_row(&select, [], |row| row.try_into()))?;
        if format != FORMAT {
            return Err(Error::fatal(format!(
                "the source's change table has format {format}. Upgrade Freshet"
            )));
        }
        let newest = self.with_db(|db| newest_change(db, &self.names))?;
        Ok(LogRange {
            identity,
            oldest: Position::counter(purged),
            newest: Position::counter(newest),
        })
    }

    async fn prepare_tables(&mut self) -> Result<()> {
        let version = self.with_db(schema_version)?;
        if let Some(inventory) = self.cached_inventory(version)
            && inventory.warnings.is_empty()
        {
            return Ok(());
        }
        // What is left undone shows in the inventory's warnings.
        if let Err(error) = block_in_place(|| renew_triggers(&self.db, &self.names, &self.settings)) {
            tracing::debug!("the triggers were not renewed: {error}");
        }
        Ok(())
    }

    async fn inventory(&mut self) -> Result<Inventory> {
        let version = self.with_db(schema_version)?;
        let inventory = match self.cached_inventory(version) {
            Some(inventory) => inventory.clone(),
            None => {
                let snapshot = InventorySnapshot::take(&self.path, &self.names, &self.settings).await?;
                snapshot.inventory
            }
        };
        self.last_inventory = Some((version, inventory.clone()));
        Ok(inventory)
    }

    async fn current_position(&mut self) -> Result<Position> {
        // A write to a blob has no position until the watcher has logged it.
        let mut watcher = BlobWatcher::new(self.names.clone(), 0);
        self.with_db(|db| watcher.catch_up(db))?;
        Ok(Position::counter(watcher.examined()))
    }

    async fn snapshot(&mut self) -> Result<SourceSnapshot> {
        let snapshot = InventorySnapshot::take(&self.path, &self.names, &self.settings).await?;
        Ok(source_snapshot(snapshot, &self.path, &self.names))
    }

    async fn stream(&mut self, from: Position, token: &ResumeToken) -> Result<Box<dyn ChangeStream>> {
        let fingerprint = LastCommitFingerprint::from_token(token)?;
        let stream = TriggerStream::open(&self.path, &self.names, from, fingerprint)?;
        Ok(Box::new(stream))
    }
}

#[async_trait]
impl Installer for TriggerSource {
    async fn plan(&mut self) -> Result<Plan> {
        self.with_db(|db| plan_setup(db, &self.names, &self.settings))
    }

    async fn table_schemas(&mut self) -> Result<Vec<Table>> {
        let tables = self.with_db(|db| captured_tables(db, &self.names, &self.settings))?;
        Ok(tables.into_iter().map(|captured| captured.relation.table).collect())
    }

    async fn execute(&mut self, step: &Step) -> Result<()> {
        self.with_db(|db| db.execute_batch(&step.sql))
    }

    async fn teardown(&mut self) -> Result<Vec<String>> {
        let objects = self.with_db(|db| installed_objects(db, &self.names))?;
        if objects.is_empty() {
            return Ok(Vec::new());
        }
        let step = drop_step("the triggers and the change table", &objects);
        self.execute(&step).await?;
        Ok(vec![step.purpose])
    }
}
