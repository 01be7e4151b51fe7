//! Reads and checks a message's tables, each only once while it stays the same.

use foldhash::HashMap;

use super::binary::{Avro, Input};
use crate::{Error, MAX_COLUMNS, Result, Table, TableSchema};

/// The last valid schema of each table, by the table's encoded name.
#[derive(Default)]
pub(super) struct TableCache(HashMap<Vec<u8>, CachedTable>);

struct CachedTable {
    encoded: Vec<u8>,
    schema: TableSchema,
}

impl TableCache {
    /// Reads the next table. If its bytes are those of the cached one, they are not decoded again.
    pub fn read(&mut self, input: &mut Input) -> Result<TableSchema> {
        let start = input.bytes;
        let name = encoded_name(start).ok_or_else(malformed)?;
        if let Some(cached) = self.0.get(name)
            && let Some(rest) = start.strip_prefix(cached.encoded.as_slice())
        {
            input.bytes = rest;
            return Ok(cached.schema.clone());
        }

        let table = Table::get(input).ok_or_else(malformed)?;
        check_table(&table)?;
        let schema = TableSchema::new(table);
        let cached = CachedTable {
            encoded: start[..start.len() - input.bytes.len()].to_vec(),
            schema: schema.clone(),
        };
        self.0.insert(name.to_vec(), cached);
        Ok(schema)
    }
}

/// Returns the two strings with which an encoded table begins.
fn encoded_name(table: &[u8]) -> Option<&[u8]> {
    let mut input = Input::new(table);
    input.byte_string()?;
    input.byte_string()?;
    Some(&table[..table.len() - input.bytes.len()])
}

fn check_table(table: &Table) -> Result<()> {
    if table.columns.len() > MAX_COLUMNS {
        return Err(damaged(&format!("a table has more than {MAX_COLUMNS} columns")));
    }
    let mut key_columns = table.key.iter().chain(table.unique_keys.iter().flatten());
    if key_columns.any(|&index| usize::from(index) >= table.columns.len()) {
        return Err(damaged("a key names a column that its table lacks"));
    }
    Ok(())
}

pub(super) fn malformed() -> Error {
    damaged("it does not follow its schema")
}

pub(super) fn damaged(cause: &str) -> Error {
    Error::fatal(format!("the record is damaged or not Freshet's: {cause}"))
}
