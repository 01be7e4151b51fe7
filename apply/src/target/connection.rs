//! Apply's connection to its target: the database's own, and what apply does where that lacks an optional trait.

use std::collections::HashSet;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use freshet_config::ApplyConfig;
use freshet_connector::Dialect;
use freshet_connector::target::{
    Access, FoundRow, HandlerSql, Planner, Rows, Savepoints, Target, TargetSettings, WriteError,
};
use freshet_schemas::{Column, Error, QualifiedName, Result, RowChange, Table, Value};

use super::planner::ConfiguredPlanner;
use super::replay::ReplayingTarget;

/// The name that the target's server shows for an apply's connections.
pub fn application_name(apply: &str) -> String {
    format!("freshet-apply {apply}")
}

pub(crate) struct TargetConnection {
    target: Box<dyn Target>,
    pub planner: Arc<ConfiguredPlanner>,
    pub owner: String,
    /// Whether the apply mirrors, and the target can follow the objects of a source of its own kind.
    follows_objects: bool,
    /// Where DDL commits at once, the tables that the earlier chunks of a large transaction have written.
    pub written_tables: HashSet<QualifiedName>,
}

impl TargetConnection {
    /// `owner` tells this apply from others that write the same target.
    pub async fn open(owner: &str, config: &ApplyConfig, access: Access) -> Result<Self> {
        let planner = Arc::new(ConfiguredPlanner::new(config));
        let settings = TargetSettings {
            application: application_name(&config.name),
            owner: owner.to_owned(),
            access,
            fire_triggers: config.fire_triggers,
            trusted_roles: config.mirrors.then(|| config.trusted_roles.clone()),
            planner: planner.clone(),
        };
        let mut target = config.target.clone()?.open_target(settings).await?;
        if target.savepoints().is_none() {
            target = Box::new(ReplayingTarget::new(target));
        }
        Ok(Self {
            follows_objects: config.mirrors && target.objects().is_some(),
            target,
            planner,
            owner: owner.to_owned(),
            written_tables: HashSet::new(),
        })
    }

    /// Opens a connection whose writes are no part of this one's transaction.
    pub async fn open_another(&mut self, config: &ApplyConfig) -> Result<Self> {
        Self::open(&self.owner, config, Access::Write).await
    }

    /// Whether the target gets its schema from the descriptions that a source of this dialect sends.
    pub fn follows_objects_of(&self, dialect: &str) -> bool {
        self.follows_objects && dialect == self.target.dialect().name()
    }

    pub fn source_dialect(&self, table: &Table) -> &'static dyn Dialect {
        self.planner.source_dialect(table)
    }

    /// The name of the target table that takes this table's rows.
    pub fn name_of(&self, table: &Table) -> QualifiedName {
        self.target.target_name(&table.name, self.source_dialect(table))
    }

    /// The column of a target table that takes the values of the source's column with this name.
    pub fn find_column<'t>(&self, target_table: &'t Table, name: Option<&str>) -> Option<&'t Column> {
        let index = self.target.dialect().find_column(target_table, name?)?;
        Some(&target_table.columns[index])
    }

    pub async fn savepoint(&mut self) -> Result<()> {
        self.savepoints()?.savepoint().await
    }

    pub async fn release_savepoint(&mut self) -> Result<()> {
        self.savepoints()?.release_savepoint().await
    }

    pub async fn rollback_to_savepoint(&mut self) -> Result<()> {
        self.savepoints()?.rollback_to_savepoint().await
    }

    pub async fn find(&mut self, change: &RowChange) -> Result<Option<FoundRow>, WriteError> {
        let row_access = self.target.row_access().ok_or_else(|| lacks("access to single rows"))?;
        row_access.find(change).await
    }

    pub async fn execute(&mut self, sql: &str, values: &[Value]) -> Result<u64, WriteError> {
        self.handler_sql()?.execute(sql, values).await
    }

    pub async fn select(&mut self, sql: &str, values: &[Value]) -> Result<Rows, WriteError> {
        self.handler_sql()?.select(sql, values).await
    }

    fn savepoints(&mut self) -> Result<&mut dyn Savepoints> {
        self.target.savepoints().ok_or_else(|| lacks("savepoints"))
    }

    fn handler_sql(&mut self) -> Result<&mut dyn HandlerSql> {
        self.target.handler_sql().ok_or_else(|| lacks("SQL for handlers"))
    }
}

fn lacks(what: &str) -> Error {
    Error::usage(format!("this kind of target has no {what}"))
}

impl Deref for TargetConnection {
    type Target = dyn Target;

    fn deref(&self) -> &Self::Target {
        &*self.target
    }
}

impl DerefMut for TargetConnection {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut *self.target
    }
}
