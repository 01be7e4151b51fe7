//! What apply tells a target when it opens it.

use std::sync::Arc;

use freshet_schemas::{QualifiedName, Result, Table};

use super::destination::{CatalogFacts, Destination};
use crate::dialect::Dialect;

#[derive(Clone)]
pub struct TargetSettings {
    /// The name that the server shows for the connection.
    pub application: String,
    /// Tells this apply from others that write the same database.
    pub owner: String,
    pub access: Access,
    /// Whether the target's triggers, foreign keys and cascades act on applied rows.
    pub fire_triggers: bool,
    /// It is set for a mirror, and names the roles whose code may run with the rights of the target's user.
    pub trusted_roles: Option<Vec<String>>,
    pub planner: Arc<dyn Planner>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Creates nothing, not even a database file.
    ReadOnly,
    Write,
}

/// Apply's side of the contract. A target reports what its catalog says, and apply decides what follows from that and
/// from the configuration.
pub trait Planner: Send + Sync {
    /// Returns the dialect of the database that the table's rows come from.
    fn source_dialect(&self, table: &Table) -> &'static dyn Dialect;

    /// Decides how the table's rows are found and compared. `target_name` returns the target's name for any table of the
    /// same source.
    fn plan(
        &self,
        table: &Table,
        target_name: &dyn Fn(&QualifiedName) -> QualifiedName,
        facts: CatalogFacts,
    ) -> Result<Destination>;

    /// Returns the table to create for these rows, with the types and the extra columns that the configuration asks
    /// for.
    fn table_to_create(&self, table: &Table, destination: &Destination) -> Table;
}
