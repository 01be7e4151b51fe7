//! Reads and locks single rows of the target.

use async_trait::async_trait;
use freshet_connector::target::{FoundRow, RowAccess, RowSet, WriteError};
use freshet_schemas::{Result, RowChange, Value};

use super::connection::PostgresTarget;
use super::statement::{self, read_printed};

#[async_trait]
impl RowAccess for PostgresTarget {
    async fn find(&mut self, change: &RowChange) -> Result<Option<FoundRow>, WriteError> {
        let table = self.table(&change.table).await?;
        let set = RowSet::probe(change);
        let query = statement::find(&table, &set)?;
        let answers = self.pipeline.run_queries(vec![query]).await?;
        let Some(found) = answers[0].rows.first() else {
            return Ok(None);
        };

        let texts: Vec<Option<&str>> = found.get(0);
        let row = texts
            .into_iter()
            .zip(&table.columns)
            .map(|(text, attribute)| match attribute {
                Some(attribute) => read_printed(attribute.column_type.kind, text),
                None => Value::Absent,
            });
        let differing: Vec<Option<i32>> = found.get(1);
        Ok(Some(FoundRow {
            row: row.collect(),
            differing: differing.into_iter().flatten().map(|column| column as usize).collect(),
        }))
    }
}
