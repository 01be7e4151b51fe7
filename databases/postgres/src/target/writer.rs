//! Prepares, writes, empties and counts the target's tables.

use std::sync::Arc;

use async_trait::async_trait;
use freshet_connector::quote;
use freshet_connector::target::{CatalogFacts, Destination, RowSet, TableWriter, Transactions, WriteError};
use freshet_schemas::{Result, Table, TableSchema, Truncate};

use super::connection::PostgresTarget;
use super::create::target_name;
use super::errors::write_error;
use super::pipeline::{KEEP_PLANS, PLAN_AFRESH};
use super::table::{TargetTable, TriggerMode};
use super::{partitions, row_sets};

#[async_trait]
impl TableWriter for PostgresTarget {
    async fn prefetch(&mut self, tables: &[&TableSchema]) -> Result<()> {
        let unknown = Vec::from_iter(
            tables
                .iter()
                .copied()
                .filter(|schema| self.cached_table(schema).is_none()),
        );
        if unknown.is_empty() {
            return Ok(());
        }
        for table in TargetTable::find_all(&self.plans, &unknown, self.triggers, &*self.planner).await? {
            let name = table.schema.name.clone();
            self.tables.entry(name).or_default().push(table.into());
        }
        Ok(())
    }

    async fn prepare(&mut self, table: &TableSchema) -> Result<Arc<Destination>> {
        let source = self.source_dialect(table);
        if let Some(found) = self.find_table(table).await? {
            return Ok(found.destination.clone());
        }
        let facts = CatalogFacts::expected(table);
        let destination = self.planner.plan(table, &|name| target_name(name, source), facts)?;
        Ok(Arc::new(destination))
    }

    fn invalidate(&mut self, table: Option<&Table>) {
        match table {
            Some(table) => drop(self.tables.remove(&table.name)),
            None => self.tables.clear(),
        }
    }

    async fn write(&mut self, set: &RowSet<'_>) -> Result<Vec<usize>, WriteError> {
        row_sets::write_one(self, set).await
    }

    async fn write_all(&mut self, sets: &[RowSet<'_>]) -> Result<Vec<Vec<usize>>, WriteError> {
        row_sets::write_all(self, sets).await
    }

    /// TRUNCATE ignores snapshots, so a reader could see the table empty beside older rows of others. DELETE does not.
    /// Where triggers fire, though, they must see what the source's saw.
    async fn truncate(&mut self, truncates: &[&Truncate]) -> Result<(), WriteError> {
        let mut to_truncate = Vec::new();
        for truncate in truncates {
            let table = self.table(&truncate.table).await?;
            let condition = match &truncate.partition {
                None if self.triggers == TriggerMode::Fire && table.destination.deleted_column.is_none() => {
                    to_truncate.push(table.rows.clone());
                    continue;
                }
                None => "true",
                Some(partition) => &partitions::row_condition(&table, partition)?,
            };
            let delete = table.delete_statement(condition);
            self.client.execute(&delete, &[]).await.map_err(write_error)?;
        }
        if !to_truncate.is_empty() {
            // A table with checks still pending cannot be truncated.
            self.check_deferred().await?;
            let truncate = format!("truncate {}", to_truncate.join(", "));
            self.client.execute(&truncate, &[]).await.map_err(write_error)?;
        }
        Ok(())
    }

    async fn count_rows(&mut self, schema: &TableSchema, limit: u64) -> Result<u64, WriteError> {
        let table = self.table(schema).await?;
        let rows = &table.rows;
        let not_deleted = match &table.destination.deleted_column {
            Some(flag) => format!("where {} is not true", quote(flag)),
            None => String::new(),
        };
        let select = format!("select count(*) from (select from {rows} {not_deleted} limit {limit}) t");
        // This makes the server count in the key's index, which is far smaller than the table.
        self.pipeline.post(KEEP_PLANS);
        let counted = self.client.query_one(&select, &[]).await.map_err(write_error)?;
        self.pipeline.post(PLAN_AFRESH);
        Ok(counted.get::<_, i64>(0).unsigned_abs())
    }
}
