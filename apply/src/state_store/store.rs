//! Opens Freshet's own tables in a target, and gives access to each kind of thing that they store.

use freshet_config::ApplyConfig;
use freshet_connector::NameCase;
use freshet_connector::portable::PortableTarget;
use freshet_connector::target::Access;
use freshet_queue::{Cursor, Lease, TopicSet};
use freshet_schemas::{Error, QualifiedName, Result, Row, TableSchema};

use super::checkpoint::{self, ApplyState, CheckpointStore, CheckpointVersion};
use super::conflicts::ConflictStore;
use super::exceptions::ExceptionStore;
use super::fills::FillStore;
use super::install::{self, FORMAT};
use super::name_clash;
use super::own_tables::{OwnTables, Scope};
use super::purge::PurgeStore;
use super::search::ReportSearch;
use super::writers::{KnownWriters, WriterStore};
use crate::target::TargetConnection;

/// One apply's connection to its target, with the state that the apply keeps there.
pub struct StateStore {
    pub(crate) target: TargetConnection,
    pub(crate) writers: KnownWriters,
    scope: Scope,
    checkpoint_version: CheckpointVersion,
    are_retries_due: bool,
}

impl StateStore {
    /// Connects to the target. With `Access::Write`, it creates Freshet's tables where they are missing.
    pub async fn open(prefix: &str, config: &ApplyConfig, access: Access) -> Result<Self> {
        let owner = TopicSet::exceptions(prefix, &config.name).owner;
        let mut target = TargetConnection::open(&owner, config, access).await?;
        let supports_all_characters = target.supports_all_characters().await?;
        let format = install::read_format(&mut target).await?;
        if let Some(version) = format
            && !(1..=FORMAT).contains(&version)
        {
            return Err(Error::fatal(format!(
                "Freshet's tables in the target have format {version}. Upgrade Freshet"
            )));
        }
        let mut state_store = Self {
            target,
            writers: KnownWriters::new(owner.clone()),
            scope: Scope {
                name: config.name.clone(),
                owner,
                format,
                supports_all_characters,
            },
            checkpoint_version: CheckpointVersion::UNREAD,
            are_retries_due: false,
        };
        if access == Access::Write {
            state_store.bring_up_to_date().await?;
        }
        state_store.writer_store().read().await?;
        Ok(state_store)
    }

    async fn bring_up_to_date(&mut self) -> Result<()> {
        if self.scope.format == Some(FORMAT) {
            return Ok(());
        }
        let installed = install::install(&mut self.target, &mut self.scope, &mut self.writers).await;
        // Another apply may be doing the same.
        installed.map_err(|error| Error::transient(error.message).at("creating Freshet's own tables"))
    }

    pub fn checkpoint(&mut self) -> CheckpointStore<'_> {
        let tables = OwnTables::new(&mut self.target, &self.scope);
        CheckpointStore::new(tables, &mut self.checkpoint_version)
    }

    pub fn exceptions(&mut self) -> ExceptionStore<'_> {
        let tables = OwnTables::new(&mut self.target, &self.scope);
        ExceptionStore::new(tables, &mut self.are_retries_due)
    }

    pub fn conflicts(&mut self) -> ConflictStore<'_> {
        ConflictStore::new(OwnTables::new(&mut self.target, &self.scope))
    }

    pub fn search(&mut self) -> ReportSearch<'_> {
        ReportSearch::new(OwnTables::new(&mut self.target, &self.scope))
    }

    pub(crate) fn purge(&mut self) -> PurgeStore<'_> {
        PurgeStore::new(OwnTables::new(&mut self.target, &self.scope))
    }

    pub(crate) fn fills(&mut self) -> FillStore<'_> {
        FillStore::new(OwnTables::new(&mut self.target, &self.scope))
    }

    pub(crate) fn writer_store(&mut self) -> WriterStore<'_> {
        WriterStore::new(OwnTables::new(&mut self.target, &self.scope), &mut self.writers)
    }

    pub(crate) fn apply_name(&self) -> &str {
        &self.scope.name
    }

    /// Returns the id by which an operator knows an exception.
    pub fn exception_id(&self, number: i64) -> String {
        self.scope.exception_id(number)
    }

    /// Returns the name of the target table that takes this table's rows.
    pub fn name_of(&self, table: &TableSchema) -> QualifiedName {
        self.target.name_of(table)
    }

    /// Returns the part of the target that mirrors a source of another kind.
    pub fn portable_target(&mut self) -> Result<&mut dyn PortableTarget> {
        let lacks = || Error::usage("this kind of target cannot mirror a schema. Set schema_changes = \"all\"");
        self.target.portable().ok_or_else(lacks)
    }

    /// Whether the target has the table that takes this table's rows.
    pub async fn has_table(&mut self, table: &TableSchema) -> Result<bool> {
        self.target.has_table(table).await
    }

    /// Takes over the checkpoint, so that no earlier connection can commit any more, and returns its state.
    pub(crate) async fn take_over(&mut self, lease: &Lease) -> Result<ApplyState> {
        let state = self.checkpoint().take_over(lease).await?;
        self.writer_store().read().await?;
        Ok(state)
    }

    /// Commits the open transaction together with the checkpoint, unless something else has changed the checkpoint.
    pub(crate) async fn commit(&mut self, state: &ApplyState) -> Result<()> {
        self.checkpoint().commit(state).await
    }

    /// Commits the transaction of another connection, which must come after all that this one has committed.
    pub(crate) async fn commit_on(&mut self, other: &mut Self, state: &ApplyState) -> Result<()> {
        other.checkpoint_version.clone_from(&self.checkpoint_version);
        other.commit(state).await?;
        self.checkpoint_version.clone_from(&other.checkpoint_version);
        Ok(())
    }

    /// Removes the checkpoint, and returns whether there was one.
    ///
    /// Exceptions stay, since their changes are nowhere else.
    pub async fn forget_checkpoint(&mut self) -> Result<bool> {
        if self.scope.format.is_some() {
            self.bring_up_to_date().await?;
            self.writer_store().forget_all_copies().await?;
        }
        self.checkpoint().delete().await
    }

    /// Describes the table of checkpoints, for a reader that needs the cursor as of its own snapshot.
    pub fn checkpoint_table(&self) -> TableSchema {
        checkpoint::table_schema(&self.target)
    }

    /// Finds this apply's cursor among the rows of [`Self::checkpoint_table`].
    pub fn cursor_among(&self, checkpoints: &[Row]) -> Result<Option<Cursor>> {
        checkpoint::find_cursor(checkpoints, &self.scope.owner)
    }

    /// Whether the target may cut the table's name short.
    pub(crate) fn has_long_name(&self, table: &TableSchema) -> bool {
        name_clash::is_long(&table.name, self.max_name_bytes())
    }

    /// Says why the table cannot be written, if the target would cut its name down to that of a table with a writer.
    pub(crate) fn name_clash(&self, table: &TableSchema) -> Option<String> {
        if !self.has_long_name(table) {
            return None;
        }
        let name = self.name_of(table);
        // Of two tables that both have writers, the one whose name sorts first keeps the target's table.
        let has_writer = !self.writers.of_table(&name).is_empty();
        let earlier = self.writers.tables().filter(|other| !has_writer || **other < name);
        self.name_clash_among(&name, earlier)
    }

    /// Says why the table cannot be written, if `lower_case_names` has given it the name of one that came earlier.
    pub(crate) fn lower_case_clash(&self, table: &TableSchema) -> Option<String> {
        let source = self.target.source_dialect(table);
        let lowered = QualifiedName::new(
            table.name.schema.to_ascii_lowercase(),
            table.name.name.to_ascii_lowercase(),
        );
        let writers = self.writers.of_table(&self.target.target_name(&lowered, source));
        if writers.len() < 2 || source.capabilities().name_case == NameCase::Ignored {
            return None;
        }
        let origin = table.origin();
        // Of a table's writers, only the first claims no rows.
        if writers
            .iter()
            .any(|writer| writer.origin == origin && !writer.claims_rows)
        {
            return None;
        }
        let mut others = writers.iter().filter(|writer| writer.origin != origin);
        let other = others.find(|writer| writer.origin.eq_ignore_ascii_case(&origin))?;
        freshet_rules::lower_case_clash([&other.origin.parse().ok()?, &origin.parse().ok()?])
    }

    pub(crate) fn name_clash_among<'a>(
        &self,
        name: &QualifiedName,
        others: impl Iterator<Item = &'a QualifiedName>,
    ) -> Option<String> {
        name_clash::find(name, others, self.max_name_bytes())
    }

    fn max_name_bytes(&self) -> usize {
        self.target.dialect().capabilities().max_name_bytes
    }
}
