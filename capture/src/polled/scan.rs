//! Reads one table from the source's snapshot, and hands its rows to a [`RowDiffer`].

use freshet_connector::reader::Selection;
use freshet_schemas::{Error, Row, Table, TableSchema, Time, Value};

use super::merge::{Coverage, Merge};
use super::row_differ::RowDiffer;
use super::state_file::StateFile;
use super::watermark::{is_higher, is_in_future};
use crate::tables::Tables;

pub(super) enum ScanError {
    /// The source has not given the table's rows, and its snapshot can no longer be used.
    Source(Error),
    StateFile(Error),
}

impl From<Error> for ScanError {
    fn from(error: Error) -> Self {
        Self::StateFile(error)
    }
}

impl ScanError {
    pub fn into_error(self) -> Error {
        match self {
            Self::Source(error) | Self::StateFile(error) => error,
        }
    }
}

pub(super) struct Scan<'a> {
    file: &'a mut StateFile,
    tables: &'a mut Tables,
    differ: RowDiffer<'a>,
    now: Time,
    /// The highest timestamp, if it is above all earlier ones.
    pub highest: Option<Value>,
    /// A column of the key in which a row has NULL.
    null_key: Option<usize>,
}

impl<'a> Scan<'a> {
    pub fn new(file: &'a mut StateFile, tables: &'a mut Tables, differ: RowDiffer<'a>, now: Time) -> Self {
        Self {
            file,
            tables,
            differ,
            now,
            highest: None,
            null_key: None,
        }
    }

    /// Reads the rows whose timestamp is at least `floor`, or all rows.
    pub async fn read_rows(&mut self, floor: Option<&Value>) -> Result<(), ScanError> {
        let table = self.differ.table;
        let timestamp = self.tables.timestamp_column(table);
        let deleted = self.tables.deleted_column(table);
        let since = timestamp.map(|column| table.columns[column].name.as_str()).zip(floor);
        let mut merge = self.merge(if floor.is_some() { Coverage::Part } else { Coverage::All });
        let selection = Selection {
            since,
            ..Selection::default()
        };
        self.tables.select(table, selection).await.map_err(ScanError::Source)?;
        loop {
            let rows = self.tables.reader.rows().await.map_err(ScanError::Source)?;
            if rows.is_empty() {
                break;
            }
            self.null_key = self.null_key.or_else(|| null_key_column(table, &rows));
            if let Some(column) = timestamp {
                self.note_highest(column, &rows);
            }
            self.file
                .call(|db| self.differ.add_rows(db, &mut merge, &rows, deleted))?;
        }
        let differences = self.file.sorter();
        self.file.call(|db| self.differ.compare_rows(db, merge, differences))?;
        Ok(())
    }

    fn merge(&self, coverage: Coverage) -> Merge {
        let has_key = !self.differ.table.key.is_empty();
        Merge::new(self.differ.stored_table.id, has_key, coverage, self.file.sorter())
    }

    fn note_highest(&mut self, column: usize, rows: &[Row]) {
        let kind = self.differ.table.columns[column].kind;
        // Later rows tend to have later values, so few of them are the highest so far when read from the end.
        for value in rows.iter().rev().map(|row| &row[column]) {
            let highest = self.highest.as_ref().or(self.differ.stored_table.watermark.highest());
            if is_higher(kind, value, highest) && !is_in_future(kind, value, self.now) {
                self.highest = Some(value.clone());
            }
        }
    }

    /// Reads all keys with their timestamps. That finds deleted rows, and writes whose timestamp is below the floor:
    /// it is old, or another's was ahead of its time. For those, it reads all rows.
    pub async fn read_keys(&mut self) -> Result<(), ScanError> {
        let table = self.differ.table;
        let other_columns = [self.tables.deleted_column(table), self.tables.timestamp_column(table)];
        let is_read = |column| other_columns.contains(&Some(column)) || table.key_indexes().any(|own| own == column);
        let keys = TableSchema::new(table.narrowed(is_read));
        let deleted = self.tables.deleted_column(&keys);
        let Some(timestamp) = self.tables.timestamp_column(&keys) else {
            return self.read_rows(None).await;
        };
        let mut merge = self.merge(Coverage::All);
        self.tables
            .select(&keys, Selection::default())
            .await
            .map_err(ScanError::Source)?;
        loop {
            let rows = self.tables.reader.rows().await.map_err(ScanError::Source)?;
            if rows.is_empty() {
                break;
            }
            self.file
                .call(|_| self.differ.add_keys(&mut merge, &keys, &rows, timestamp, deleted))?;
        }
        let differences = self.file.sorter();
        let has_missed_rows = self.file.call(|db| self.differ.compare_keys(db, merge, differences))?;
        if has_missed_rows {
            return self.read_rows(None).await;
        }
        Ok(())
    }

    /// Returns why the table's rows cannot be told apart, if the scans have found that.
    pub fn key_problem(&self) -> Option<String> {
        let table = self.differ.table;
        let name = &table.name;
        let is_declared = self.tables.has_declared_key(name);
        if let Some(column) = self.null_key {
            let remedy = if is_declared {
                "Set another `key`"
            } else {
                "Give that row a value"
            };
            return Some(format!(
                "a row of {name} has NULL in its key `{}`. {remedy}",
                table.columns[column].name
            ));
        }
        let key = table.key_names().join(", ");
        self.differ
            .has_duplicate_key
            .then(|| format!("two rows of {name} have the same {key}. Set a `key` that is unique"))
    }
}

fn null_key_column(table: &Table, rows: &[Row]) -> Option<usize> {
    table
        .key_indexes()
        .find(|&column| rows.iter().any(|row| row[column] == Value::Null))
}
