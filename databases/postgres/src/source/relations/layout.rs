//! Maps the logged columns of one table or partition to the columns of a schema.

use std::collections::HashSet;
use std::sync::Arc;

use freshet_connector::TableDescription;
use freshet_schemas::{Error, Result, Row, RowChange, Table, TableSchema, Value};

use super::logged::{Cell, LoggedRelation, Tuple};
use crate::values;

/// The layouts by the oid of their table or partition.
pub(super) type Layouts = foldhash::HashMap<u32, Layout>;

pub(crate) struct Layout {
    pub table: TableSchema,
    pub(super) logged: LoggedRelation,
    /// The oid of the table whose rows these are.
    pub(super) root: u32,
    /// The known table's schema when this layout was made.
    pub(super) known_schema: Option<TableSchema>,
    /// For each logged column, its index in `table`.
    places: Vec<usize>,
}

impl Layout {
    pub(super) fn new(
        logged: LoggedRelation,
        root: u32,
        schema: &TableSchema,
        known: Option<&TableDescription>,
    ) -> Self {
        let places: Vec<_> = logged
            .columns
            .iter()
            .filter_map(|column| schema.column_index(&column.name))
            .collect();
        let mut identity = Vec::new();
        for (&place, column) in places.iter().zip(&logged.columns) {
            if column.in_identity {
                identity.push(place);
            }
        }

        // A row is found by what is logged of it, so a replica identity other than the key takes the key's place.
        let is_key = identity.iter().copied().collect::<HashSet<_>>() == schema.key_indexes().collect();
        let table = if logged.logs_old_values || is_key {
            schema.clone()
        } else {
            let key = identity.into_iter().filter_map(|place| place.try_into().ok()).collect();
            Arc::new(Table {
                key,
                ..Table::clone(schema)
            })
        };
        Self {
            table,
            logged,
            root,
            known_schema: known.map(|known| known.schema.clone()),
            places,
        }
    }

    pub fn row(&self, tuple: &Tuple) -> Result<Row> {
        let mut row = Row::from_iter(self.table.columns.iter().map(|_| Value::Absent));
        if tuple.cells.len() != self.places.len() {
            return Err(Error::fatal(format!(
                "the log has a row that is not as wide as {}",
                self.table.name
            )));
        }
        for ((cell, &place), logged) in tuple.cells.iter().zip(&self.places).zip(&self.logged.columns) {
            let column = &self.table.columns[place];
            if tuple.key_only && !logged.in_identity || !column.carried {
                continue;
            }
            match cell {
                Cell::Unchanged => {}
                Cell::Null => row[place] = Value::Null,
                Cell::Text(text) => values::parse_text(column.kind, text, &mut row[place]).ok_or_else(|| {
                    Error::fatal(format!(
                        "the log has a value of {}.{} that is not of its type",
                        self.table.name, column.name
                    ))
                })?,
            }
        }
        Ok(row)
    }

    /// No old row is logged where only the key is kept and the key has not changed.
    pub fn update(&self, old: Option<&Tuple>, new: &Tuple) -> Result<RowChange> {
        let new = self.row(new)?;
        let old = match old {
            Some(old) => self.row(old)?,
            None => self.table.only_key(&new),
        };
        Ok(RowChange::update(&self.table, old, new))
    }
}
