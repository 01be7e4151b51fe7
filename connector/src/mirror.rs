//! What `schema_changes = "mirror"` needs of the two ends, to give a target its first schema and to fill that.

use async_trait::async_trait;
use freshet_schemas::{QualifiedName, Result, Table};

use crate::database::Database;
use crate::finding::Finding;

/// A connection to a source whose whole schema goes to a target of the same kind.
#[async_trait]
pub trait MirrorSource: Send {
    /// Lists what would go wrong at a target that has this schema, each with its fix.
    async fn check(&mut self) -> Result<Vec<Finding>>;

    /// Lists what keeps this schema from being created safely at that target, each with its fix. The code of
    /// `trusted_roles` may run as the target's user.
    async fn check_target(
        &mut self,
        target: &dyn Database,
        application: &str,
        trusted_roles: &[String],
    ) -> Result<Vec<Finding>>;

    /// Fails unless this machine has what `schema` needs.
    async fn require_tools(&mut self) -> Result<()>;

    /// Lists the tables that an extension has made. A target may have them, with rows, and still count as empty.
    async fn extension_tables(&mut self) -> Result<Vec<QualifiedName>>;

    /// Returns the whole schema, without Freshet's own objects. Two calls give the same unless the schema has changed.
    async fn schema(&mut self) -> Result<SchemaScript>;

    /// Makes the target's large objects like the source's.
    async fn update_large_objects(
        &mut self,
        target: &dyn Database,
        request: &LargeObjectRequest<'_>,
    ) -> Result<LargeObjectReport>;
}

/// Optional for a target. Every method but `unbuilt` is called in an open transaction.
#[async_trait]
pub trait MirrorTarget: Send {
    /// Runs the statements, and returns a line about the optional ones that have failed, for each cause.
    async fn create_schema(&mut self, script: &SchemaScript) -> Result<Vec<String>>;

    /// Removes the indexes that would slow the table's first copy, and stops calling its foreign keys valid. It stores
    /// what `build` needs in the same transaction.
    async fn set_aside(&mut self, table: &Table) -> Result<()>;

    /// Removes the checks of these tables that hold only for new rows, and returns what `restore_checks` needs.
    /// While their copy is under way, some of that work may be left to the `build` at its end.
    async fn lift_unvalidated_checks(&mut self, tables: &[&Table], is_copy_under_way: bool) -> Result<Vec<String>>;

    /// Adds them again, in the same transaction.
    async fn restore_checks(&mut self, lifted: &[String]) -> Result<()>;

    /// Stops calling the foreign keys from and to these tables valid, until `build` has checked them again.
    async fn doubt_foreign_keys(&mut self, tables: &[QualifiedName]) -> Result<()>;

    /// Builds or checks what has been set aside. What fails stays on the list, with its problem.
    async fn build(&mut self, scope: BuildScope<'_>) -> Result<()>;

    /// Lists the indexes and foreign keys that are still to be built or checked.
    async fn unbuilt(&mut self) -> Result<Vec<Unbuilt>>;
}

#[derive(Default, PartialEq, Eq)]
pub struct SchemaScript {
    /// They are in an order in which they can be run.
    pub statements: Vec<SchemaStatement>,
    /// What the source has and the statements leave out, each with what to do about it.
    pub notes: Vec<String>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct SchemaStatement {
    /// What it creates or sets, as messages name that, such as `the owner of table shop.orders`.
    pub object: String,
    /// It may hold a password.
    pub sql: String,
    /// Whether the target takes the source's rows and queries without it, as it does without a grant.
    pub is_optional: bool,
    /// The role that owns the object at the source.
    pub owner: Option<String>,
    /// Whether it gives a function or the like to that role. It is then optional only if the role is trusted.
    pub gives_code_to_owner: bool,
}

#[derive(Clone, Copy)]
pub enum BuildScope<'a> {
    /// What has waited for the rows of this table.
    Table {
        table: &'a Table,
        /// Whether the copy that has ended is its first. All its keys are then checked, also those made meanwhile.
        is_first_copy: bool,
        /// Whether another table of the target has had its copy.
        is_copied: &'a (dyn Fn(&QualifiedName) -> bool + Sync),
    },
    /// What the catalog lacks, and a schema change may speak of.
    BeforeSchemaChange,
    /// What has been tried, and has failed.
    Failed,
    All,
}

pub struct Unbuilt {
    /// It names the object, and ends with the remedy.
    pub message: String,
    /// Otherwise it only waits for a copy's end.
    pub has_failed: bool,
}

pub struct LargeObjectRequest<'a> {
    /// The name that the server shows for the connection.
    pub application: &'a str,
    /// Tells this apply from others that write the same database.
    pub owner: &'a str,
    /// Whether only those objects travel that the target's rows refer to, since others may belong to hidden rows.
    pub only_referenced: bool,
    /// Whether an object that the target has had all along counts as a copy of the source's object with the same id.
    pub adopts_existing: bool,
    /// Nothing travels if a cutover has closed the source to all but this application. Nor does it while a cutover away
    /// from the target is unfinished, which with `None` is an error.
    pub unless_closed_for: Option<&'a str>,
}

#[derive(Default)]
pub struct LargeObjectReport {
    pub copied: u64,
    pub removed: u64,
    /// Why some objects have not arrived, each with its fix.
    pub problems: Vec<String>,
    /// What the objects that have arrived lack.
    pub notes: Vec<String>,
}
