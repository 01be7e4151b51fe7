//! Tells a comparison how the target keeps the rows of a table.

use freshet_config::{ApplyConfig, Mode};
use freshet_schemas::{Error, QualifiedName, Result, TableSchema};

use crate::settings::TableSettings;
use crate::state_store::StateStore;

pub struct TargetTable {
    pub name: QualifiedName,
    pub mode: Mode,
    pub deleted_column: Option<String>,
    /// The columns by which apply finds a row, as indexes into the table's schema.
    pub key: Vec<usize>,
    /// The columns that are allowed to differ, as indexes into the table's schema.
    pub ignored: Vec<usize>,
    /// The columns in which apply may cut off nanoseconds, as indexes into the table's schema.
    pub may_cut_nanoseconds: Vec<usize>,
    /// Whether NULL in the key is a value like any other.
    pub key_takes_null: bool,
    /// Whether the configuration says that the table holds rows from elsewhere too.
    pub shared: Option<bool>,
}

impl TargetTable {
    pub async fn read_all(
        state_store: &mut StateStore,
        config: &ApplyConfig,
        tables: &[&TableSchema],
    ) -> Result<Vec<Self>> {
        state_store.target.prefetch(tables).await?;
        let mut found = Vec::new();
        for table in tables {
            found.push(Self::read(state_store, config, table).await?);
        }
        Ok(found)
    }

    async fn read(state_store: &mut StateStore, config: &ApplyConfig, table: &TableSchema) -> Result<Self> {
        let name = state_store.name_of(table);
        let settings = TableSettings::new(&config.conflicts, table, &name);
        let mut ignored = settings.uncompared().map_err(Error::usage)?;
        ignored.extend((0..table.columns.len()).filter(|&index| !table.columns[index].compared));
        let destination = state_store.target.prepare(table).await?;
        Ok(Self {
            mode: settings.mode(),
            deleted_column: settings.deleted_column(),
            key: destination.key.clone(),
            may_cut_nanoseconds: destination.may_cut_nanoseconds.clone(),
            key_takes_null: destination.key_takes_null,
            shared: settings.shared(),
            ignored,
            name,
        })
    }
}
