//! Looks up the target table for each table of some chunks once, so that their rows need no further lookup.

use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use freshet_connector::target::Destination;
use freshet_schemas::{Change, Result, TableSchema, TransactionChunk};
use indexmap::IndexMap;

use super::connection::TargetConnection;
use crate::change::table_runs;

/// Destinations by the address of the table schema. Each schema is kept, so that its address is not used again.
#[derive(Default)]
pub(crate) struct Destinations(HashMap<usize, (TableSchema, Arc<Destination>)>);

impl Destinations {
    /// Looks up the tables that the chunks name.
    pub async fn of(target: &mut TargetConnection, chunks: &[TransactionChunk]) -> Result<Self> {
        let tables = tables_of(chunks);
        target.prefetch(&tables).await?;
        let mut destinations = Self::default();
        for table in tables {
            let destination = target.prepare(table).await?;
            destinations.insert(table, destination);
        }
        Ok(destinations)
    }

    pub fn get(&self, table: &TableSchema) -> Option<&Destination> {
        let (_, destination) = self.0.get(&address(table))?;
        Some(destination)
    }

    pub fn insert(&mut self, table: &TableSchema, destination: Arc<Destination>) {
        self.0.insert(address(table), (table.clone(), destination));
    }
}

/// The distinct table schemas of the chunks, in the order of their first use.
fn tables_of(chunks: &[TransactionChunk]) -> Vec<&TableSchema> {
    let mut tables = IndexMap::<_, _, RandomState>::default();
    for run in chunks.iter().flat_map(|chunk| table_runs(&chunk.changes)) {
        let change = &run[0];
        if let Some(table) = change.table() {
            tables.insert(address(table), table);
        }
        if let Change::Schema(change) = change
            && let Some(before) = &change.before
        {
            tables.insert(address(before), before);
        }
    }
    tables.into_values().collect()
}

fn address(table: &TableSchema) -> usize {
    Arc::as_ptr(table).addr()
}
