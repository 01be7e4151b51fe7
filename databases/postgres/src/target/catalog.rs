//! Reads and changes the definitions of the target's tables.

use async_trait::async_trait;
use freshet_connector::Dialect;
use freshet_connector::target::{Catalog, Retyping, WriteError};
use freshet_schemas::{Column, QualifiedName, Result, SchemaChange, Table, TableSchema};

use super::alter::alter_table;
use super::connection::PostgresTarget;
use super::create::{column_type, target_name};
use super::{partitions, retyping};
use crate::catalog::Relation;
use crate::catalog_client::CatalogClient;
use crate::errors::classify_as_transient;

#[async_trait]
impl Catalog for PostgresTarget {
    fn target_name(&self, table: &QualifiedName, source: &dyn Dialect) -> QualifiedName {
        target_name(table, source)
    }

    fn retyping(&self, change: &SchemaChange, target_table: &Table, target_column: &Column) -> Retyping {
        retyping::find(change, target_table, target_column, |column| {
            self.type_for(&change.table, column)
        })
    }

    async fn describe(&mut self, table: &TableSchema) -> Result<Option<Table>> {
        let Some(relation) = Relation::find(&self.plans, &self.name_for(table)).await? else {
            return Ok(None);
        };
        relation.table_schema(&self.client, self.server_version).await.map(Some)
    }

    async fn has_table(&mut self, table: &TableSchema) -> Result<bool> {
        const QUERY: &str = "
            select from pg_class c join pg_namespace n on n.oid = relnamespace
            where nspname = $1::text::name and relname = $2::text::name and relkind in ('r', 'p')";
        let name = self.name_for(table);
        let found = self.plans.query_catalog(QUERY, &[&name.schema, &name.name]).await;
        Ok(!found.map_err(classify_as_transient)?.is_empty())
    }

    fn type_for(&self, table: &Table, column: &Column) -> String {
        // The catalog prints the long names of these types, and leaves out a schema that is on the search path.
        match &*column_type(table, column, self.source_dialect(table)) {
            plain @ ("time" | "timestamp") => format!("{plain} without time zone"),
            zoned @ ("timetz" | "timestamptz") => format!("{} with time zone", zoned.trim_end_matches("tz")),
            other => other.trim_start_matches("public.").to_owned(),
        }
    }

    async fn create(&mut self, table: &TableSchema) -> Result<(), WriteError> {
        self.table(table).await.map(drop)
    }

    async fn alter(&mut self, change: &SchemaChange) -> Result<(), WriteError> {
        alter_table(self, change).await
    }

    fn record_ddl_in_transaction(&mut self) {
        self.tables.clear();
        self.pipeline.forget_statements();
        self.is_altered = true;
    }

    async fn lacks_partition(&mut self, change: &SchemaChange) -> Result<bool> {
        partitions::is_missing(self, change).await
    }
}
