//! Lists the tables that are being logged, and sets up new ones while capture runs.

use std::collections::HashMap;

use freshet_connector::source::{Inventory, ReaderSnapshot, SourceTable, Step, not_set_up};
use freshet_schemas::{Result, Table};

use super::connection::SourceConnection;
use super::table_status::{SourceTables, TableStatus};
use crate::catalog::Relation;
use crate::reader::{PostgresReader, TABLES_AT_ONCE};

/// How a capture method sees a table.
#[derive(Default)]
pub(super) struct LoggingState {
    /// It is `None` unless the table is being logged.
    pub logging_epoch: Option<i64>,
    pub warnings: Vec<String>,
}

/// `just_read` is what [`set_up_owned_tables`] has just returned, which saves reading the tables' status again.
pub(super) async fn current_inventory(
    source: &SourceConnection,
    just_read: Option<Vec<TableStatus>>,
    state_of: fn(&TableStatus) -> LoggingState,
) -> Result<Inventory> {
    let tables = match just_read {
        Some(tables) => tables,
        None => SourceTables::read(source).await?.wanted,
    };
    let reader = PostgresReader::new(source.session.clone());
    let (inventory, _) = list_tables(source, reader, tables, state_of).await?;
    Ok(inventory)
}

/// Takes the inventory as the reader sees it.
pub(super) async fn inventory_in(
    source: &SourceConnection,
    reader: PostgresReader,
    state_of: fn(&TableStatus) -> LoggingState,
) -> Result<(Inventory, ReaderSnapshot)> {
    let tables = SourceTables::read_in(source, &reader.session).await?.wanted;
    list_tables(source, reader, tables, state_of).await
}

async fn list_tables(
    source: &SourceConnection,
    reader: PostgresReader,
    tables: Vec<TableStatus>,
    state_of: fn(&TableStatus) -> LoggingState,
) -> Result<(Inventory, ReaderSnapshot)> {
    let by_name: HashMap<_, _> = tables.iter().map(|table| (&table.root.name, table)).collect();
    let mut snapshot = ReaderSnapshot::new(Box::new(reader));
    let (wanted, others) = snapshot.list(&source.settings).await?;

    let mut inventory = Inventory {
        others,
        ..Inventory::default()
    };
    for listing in wanted {
        let state = by_name.get(&listing.name).copied().map(state_of).unwrap_or_default();
        if let Some(logging_epoch) = state.logging_epoch {
            inventory.tables.push(SourceTable {
                listing,
                logging_epoch,
                description: None,
                is_settled: true,
            });
        } else {
            if state.warnings.is_empty() {
                inventory.warnings.push(not_set_up(&listing.name));
            }
            inventory.others.push(listing);
        }
        inventory.warnings.extend(state.warnings);
    }
    Ok((inventory, snapshot))
}

/// Tries the steps of the tables that this user owns. What is left undone shows in the inventory's warnings.
///
/// Returns the tables' status if there was no step to try, so that it still holds.
pub(super) async fn set_up_owned_tables(
    source: &SourceConnection,
    steps: impl Fn(&TableStatus) -> Vec<Step>,
) -> Result<Option<Vec<TableStatus>>> {
    let tables = SourceTables::read(source).await?.wanted;
    let mut is_unchanged = true;
    for table in &tables {
        if !table.root.is_owned {
            continue;
        }
        for step in steps(table) {
            is_unchanged = false;
            if let Err(error) = source.execute(&step, 1).await {
                tracing::debug!("could not {}: {error}", step.purpose);
                break;
            }
            tracing::info!("done at the source: {}", step.purpose);
        }
    }
    Ok(is_unchanged.then_some(tables))
}

/// Gives `None` for a table that has been dropped since its status was read.
///
/// The server takes far longer to plan a lookup than to run it, so many tables share one.
pub(super) async fn current_schemas(source: &SourceConnection, tables: &[TableStatus]) -> Result<Vec<Option<Table>>> {
    let mut schemas = Vec::new();
    for tables in tables.chunks(TABLES_AT_ONCE) {
        let names: Vec<_> = tables.iter().map(|table| &table.root.name).collect();
        for found in Relation::find_all(source.client(), &names).await? {
            schemas.push(match found {
                Some(relation) => Some(relation.table_schema(source.client(), source.session.version).await?),
                None => None,
            });
        }
    }
    Ok(schemas)
}
