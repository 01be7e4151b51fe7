//! Installs, closes, opens and removes the guard, and keeps the record in a table of Freshet's user.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use freshet_connector::Finding;
use freshet_connector::cutover::{APPLICATION, GuardSettings, WriteGuard};
use freshet_connector::reader::TableListing;
use freshet_schemas::{Error, QualifiedName, Result, Value};

use super::triggers::{create_ddl_trigger, create_table_trigger, name_prefix};
use crate::address::OracleAddress;
use crate::catalog;
use crate::cells::Cells;
use crate::names::{OWN_PREFIX, fold, owner_and_name, qualified};
use crate::session::{Endpoint, Session};

/// ORA-00054, ORA-04021 and ORA-30006: a lock was not to be had in time.
const LOCK_TIMEOUTS: [u32; 3] = [54, 4021, 30006];
const REMOVAL_PATIENCE: Duration = Duration::from_secs(30);
/// A name that only a pattern for all of a schema's tables matches.
const ANY_TABLE: &str = "(any table)";

/// Returns the record of the guard with this id.
pub async fn read_record(session: &Session, guard_id: &str) -> Result<Option<String>> {
    if !has_record_table(session).await? {
        return Ok(None);
    }
    let select = format!("select state from {} where id = $1", qualified(&record_table(session)));
    let rows = session.query(&select, &[Value::text(guard_id)]).await?;
    Ok(rows.first().map(|row| row.text(0).to_owned()))
}

fn record_table(session: &Session) -> QualifiedName {
    QualifiedName::new(&session.user, format!("{OWN_PREFIX}cutover"))
}

async fn has_record_table(session: &Session) -> Result<bool> {
    let select = "select 1 from all_tables where owner = $1 and table_name = $2";
    Ok(session.exists(select, &owner_and_name(&record_table(session))).await?)
}

pub struct OracleCutover {
    pub(super) session: Session,
    settings: GuardSettings,
}

impl OracleCutover {
    pub async fn connect(address: &OracleAddress, settings: GuardSettings) -> Result<Self> {
        let session = Endpoint::new(address, APPLICATION).connect().await?;
        Ok(Self { session, settings })
    }

    fn trigger_name(&self, suffix: &str) -> QualifiedName {
        QualifiedName::new(&self.session.user, name_prefix(&self.settings) + suffix)
    }

    /// The guard's triggers, each with whether it is enabled.
    async fn installed_triggers(&self) -> Result<HashMap<QualifiedName, bool>> {
        let select = "select trigger_name, status from user_triggers where substr(trigger_name, 1, length($1)) = $1";
        let prefix = Value::text(fold(&name_prefix(&self.settings)));
        let mut triggers = HashMap::new();
        for row in self.session.query(select, &[prefix]).await? {
            let name = QualifiedName::new(&self.session.user, fold(row.text(0)));
            triggers.insert(name, row.text(1) == "ENABLED");
        }
        Ok(triggers)
    }

    async fn wanted_tables(&self) -> Result<Vec<TableListing>> {
        let listed = catalog::list(&self.session, &|_| false).await?;
        let tables = listed.into_iter().map(|(table, _)| table);
        let is_wanted = |table: &TableListing| !table.is_view && self.settings.wants(&table.name);
        Ok(tables.filter(is_wanted).collect())
    }

    /// Runs a statement that needs a lock. It waits a second at a time, since the application's statements queue behind it.
    async fn run_locking(&self, statement: &str, subject: &QualifiedName, patience: Duration) -> Result<()> {
        let deadline = Instant::now() + patience;
        self.session.run("alter session set ddl_lock_timeout = 1").await?;
        loop {
            let Err(error) = self.session.run(statement).await else {
                return Ok(());
            };
            if !error.code.is_some_and(|code| LOCK_TIMEOUTS.contains(&code)) {
                return Err(Error::from(error).at(subject));
            }
            if Instant::now() >= deadline {
                return Err(Error::fatal(format!(
                    "a transaction has held a lock for {patience:?}, which {subject} needs. Let it end"
                )));
            }
        }
    }

    async fn create_table_triggers(&self, tables: &[TableListing], patience: Duration) -> Result<()> {
        let installed = self.installed_triggers().await?;
        for table in tables {
            let name = self.trigger_name(&table.id.unwrap_or_default().to_string());
            if !installed.contains_key(&name) {
                let create = create_table_trigger(&name, &table.name, &self.settings);
                self.run_locking(&create, &table.name, patience).await?;
            }
        }
        Ok(())
    }

    /// Returns a warning if the trigger cannot be on the whole database.
    async fn create_ddl_trigger(&self, tables: &[TableListing]) -> Result<Option<String>> {
        let name = self.trigger_name("ddl");
        if self.installed_triggers().await?.contains_key(&name) {
            self.session.run(&format!("drop trigger {}", qualified(&name))).await?;
        }
        let mut schemas: BTreeSet<_> = tables.iter().map(|table| table.name.schema.as_str()).collect();
        schemas.retain(|schema| self.settings.wants(&QualifiedName::new(*schema, ANY_TABLE)));

        let create = |scope| create_ddl_trigger(&name, scope, &schemas, &self.settings);
        match self.session.run(&create("database")).await {
            Ok(()) => Ok(None),
            Err(error) if error.is_forbidden() => {
                self.session.run(&create("schema")).await?;
                let user = &self.session.user;
                Ok(Some(format!(
                    "the source will refuse TRUNCATE and changes of tables only to {user}. To have them refused to all, \
                     run: grant administer database trigger to {user}"
                )))
            }
            Err(error) => Err(error.into()),
        }
    }

    async fn enable_triggers(&self, patience: Duration) -> Result<()> {
        for (name, is_enabled) in self.installed_triggers().await? {
            if !is_enabled {
                let enable = format!("alter trigger {} enable", qualified(&name));
                self.run_locking(&enable, &name, patience).await?;
            }
        }
        Ok(())
    }

    /// A share lock is granted once no transaction has uncommitted changes in the table, not even one in doubt.
    async fn wait_for_writers(&self, tables: &[TableListing], patience: Duration) -> Result<()> {
        for table in tables {
            let lock = format!("lock table {} in share mode wait 1", qualified(&table.name));
            self.run_locking(&lock, &table.name, patience).await?;
            self.session.run("rollback").await?;
        }
        Ok(())
    }
}

#[async_trait]
impl WriteGuard for OracleCutover {
    async fn record(&mut self) -> Result<Option<String>> {
        read_record(&self.session, &self.settings.id).await
    }

    async fn save_record(&mut self, record: &str) -> Result<()> {
        let table = qualified(&record_table(&self.session));
        if !has_record_table(&self.session).await? {
            let create = format!("create table {table} (id varchar2(30) primary key, state varchar2(1000))");
            self.session.run(&create).await?;
        }
        let values = [Value::text(&self.settings.id), Value::text(record)];
        let update = format!("update {table} set state = $2 where id = $1");
        let updated = self.session.execute(&update, &values).await?;
        if updated == 0 {
            let insert = format!("insert into {table} values ($1, $2)");
            self.session.execute(&insert, &values).await?;
        }
        Ok(self.session.commit().await?)
    }

    async fn check(&mut self) -> Result<Vec<Finding>> {
        let user = &self.session.user;
        let tables = self.wanted_tables().await?;
        let owns_all = tables.iter().all(|table| table.name.schema == *user);
        let held = self.session.query("select privilege from session_privs", &[]).await?;
        let has = |privilege: &str| held.iter().any(|row| row.text(0) == privilege);

        let mut lacking = Vec::new();
        if !has("CREATE TABLE") && !has("CREATE ANY TABLE") {
            lacking.push("create table");
        }
        if !has("CREATE ANY TRIGGER") && !owns_all {
            lacking.push("create any trigger");
        } else if !has("CREATE ANY TRIGGER") && !has("CREATE TRIGGER") {
            lacking.push("create trigger");
        }
        if lacking.is_empty() {
            return Ok(Vec::new());
        }
        Ok(vec![Finding::problem(format!(
            "this user cannot make the tables refuse writes. Have a DBA run: grant {} to {user}",
            lacking.join(", ")
        ))])
    }

    async fn install(&mut self, patience: Duration) -> Result<Vec<String>> {
        let tables = self.wanted_tables().await?;
        let warning = self.create_ddl_trigger(&tables).await?;
        self.create_table_triggers(&tables, patience).await?;
        self.wait_for_writers(&tables, patience).await?;
        Ok(Vec::from_iter(warning))
    }

    async fn close(&mut self, patience: Duration) -> Result<()> {
        self.enable_triggers(patience).await?;
        // From here on, no table can be added.
        let tables = self.wanted_tables().await?;
        self.create_table_triggers(&tables, patience).await?;
        self.enable_triggers(patience).await?;
        self.wait_for_writers(&tables, patience).await
    }

    async fn open(&mut self) -> Result<()> {
        for name in self.installed_triggers().await?.keys() {
            let drop = format!("drop trigger {}", qualified(name));
            self.run_locking(&drop, name, REMOVAL_PATIENCE).await?;
        }
        Ok(())
    }

    async fn remove(&mut self) -> Result<()> {
        let table = qualified(&record_table(&self.session));
        let delete = format!("delete from {table} where id = $1");
        self.session.execute(&delete, &[Value::text(&self.settings.id)]).await?;
        self.session.commit().await?;
        let is_in_use = self.session.exists(&format!("select 1 from {table}"), &[]).await?;
        if !is_in_use {
            self.session.run(&format!("drop table {table} purge")).await?;
        }
        Ok(())
    }
}
