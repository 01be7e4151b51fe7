//! What the catalog says of a table, and the log does not: which columns take NULL, are unique, or have been altered.

use std::sync::Arc;

use freshet_connector::{ColumnIdentity, TableDescription};
use freshet_schemas::{Error, Result};
use serde::Deserialize;
use tokio_postgres::Client;

use crate::errors::classify;
use crate::types;
use crate::types::TypeId;

const QUERY: &str = "
    select json_build_object(
        'columns', array(
            select json_build_object('number', attnum, 'is_nullable', not attnotnull and not attisdropped,
                                     'type_id', array[atttypid::int8, atttypmod], 'version', xmin::text::int8)
            from pg_attribute where attrelid = root and attnum > 0),
        'unique_keys', array(
            select to_json(array(select indkey[place]::int from generate_series(0, indnkeyatts - 1) place)) from pg_index
            where indrelid = root and indisunique and indisvalid and indimmediate and indpred is null))::text
    from unnest($1::oid[]) with ordinality asked (root, ordinal) order by ordinal";

/// It is empty for a table that is gone.
#[derive(Default, Deserialize)]
pub(super) struct UnloggedFacts {
    columns: Vec<ColumnFacts>,
    /// Each key has the numbers of its columns.
    unique_keys: Vec<Vec<Option<i32>>>,
}

#[derive(Deserialize)]
struct ColumnFacts {
    number: i32,
    is_nullable: bool,
    type_id: TypeId,
    version: i64,
}

impl UnloggedFacts {
    /// Returns the facts of each table, in their order.
    pub async fn read(client: &Client, roots: &[u32]) -> Result<Vec<Self>> {
        let unreadable = |error| Error::fatal(format!("the source's catalog could not be read: {error}"));
        let rows = client.query(QUERY, &[&roots]).await.map_err(classify)?;
        let facts = rows.iter().map(|row| serde_json::from_str(row.get(0)));
        facts.collect::<Result<_, serde_json::Error>>().map_err(unreadable)
    }

    fn column(&self, identity: &ColumnIdentity) -> Option<&ColumnFacts> {
        let number = identity.number?;
        self.columns.iter().find(|column| column.number == number)
    }

    /// Returns the known table without the constraints that it has lost. Reporting that early does no harm, and
    /// reporting it late does. But a target cannot relax a column that is still its key.
    pub fn relaxed(&self, known: &TableDescription) -> TableDescription {
        let mut description = known.clone();
        for (place, identity) in known.identities.iter().enumerate() {
            let is_key = known.schema.key_indexes().any(|column| column == place);
            let is_nullable = self.column(identity).is_some_and(|column| column.is_nullable);
            if is_nullable && !known.schema.columns[place].nullable && !is_key {
                Arc::make_mut(&mut description.schema).columns[place].nullable = true;
            }
        }

        let mut unique_keys = known.schema.unique_keys.clone();
        unique_keys.retain(|key| {
            let numbers = key.iter().map(|&index| known.identities[usize::from(index)].number);
            self.unique_keys.contains(&numbers.collect())
        });
        if unique_keys != known.schema.unique_keys {
            Arc::make_mut(&mut description.schema).unique_keys = unique_keys;
        }
        description
    }

    /// Returns the known table's identities, with the current version of each column that has kept its type.
    pub fn identities(&self, known: &TableDescription) -> Vec<ColumnIdentity> {
        let mut identities = known.identities.clone();
        for identity in &mut identities {
            if let Some(column) = self.column(identity)
                && identity.version.is_some()
                && identity.type_code == Some(types::code(column.type_id))
            {
                identity.version = Some(column.version);
            }
        }
        identities
    }
}
