//! A row as a closure sees it. A value is converted only when the script reads it, and assignments are kept aside.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use freshet_schemas::{Change, Column, Kind, Row, RowChange, Value};
use rhai::{Dynamic, Engine, ImmutableString};

use super::context::{ChangeContext, operation};
use super::convert::{to_dynamic, to_value};
use super::error::ScriptResult;
use super::fill::Fill;
use super::time::TimeValue;
use super::trace;

/// Which row of a change a view shows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Old,
    /// The new row, with unchanged values taken from the old one.
    Latest,
    /// The target's row, in a conflict.
    Found,
}

/// What becomes of a value that a transform takes from the clock or from the transaction.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum VolatileValues {
    #[default]
    Computed,
    Absent,
}

/// A new value that a script has given to the column with this index.
#[derive(Clone)]
pub(crate) struct Edit {
    pub column: usize,
    pub value: Value,
}

#[derive(Clone)]
pub(crate) struct RowView {
    context: Arc<ChangeContext>,
    side: Side,
    /// The last value that the script has assigned to each column, with the column's index.
    assigned: Vec<(usize, Dynamic)>,
}

impl RowView {
    pub(super) fn new(context: Arc<ChangeContext>, side: Side) -> Self {
        Self {
            context,
            side,
            assigned: Vec::new(),
        }
    }

    pub fn side(&self) -> Side {
        self.side
    }

    /// The columns that the script has given another value.
    pub fn edits(&self, volatile: VolatileValues) -> ScriptResult<Vec<Edit>> {
        let Some(change) = self.row_change() else {
            return Ok(Vec::new());
        };
        // An earlier change gave the old row some other volatile value, so the old value must not be compared.
        let volatile = if self.side == Side::Old {
            VolatileValues::Absent
        } else {
            volatile
        };

        let mut edits = Vec::new();
        for &(column, ref assigned) in &self.assigned {
            let definition = &change.table.columns[column];
            let value = self.assigned_value(definition.kind, assigned, volatile)?;
            if !is_written_back(definition, self.original(change, column), &value) {
                edits.push(Edit { column, value });
            }
        }
        Ok(edits)
    }

    /// The whole row, as edited.
    pub fn values(&self) -> ScriptResult<Row> {
        let Some(change) = self.row_change() else {
            return Ok(Row::new());
        };
        let columns = 0..change.table.columns.len();
        let mut row: Row = columns.map(|column| self.original(change, column).clone()).collect();
        for edit in self.edits(VolatileValues::Computed)? {
            row[edit.column] = edit.value;
        }
        Ok(row)
    }

    /// Reads a column. A row that the change does not have, such as an insert's old row, is NULL in every column.
    fn get(&mut self, name: &str) -> ScriptResult<Dynamic> {
        let Some(change) = self.row_change() else {
            return Ok(Dynamic::UNIT);
        };
        let column = use_column(change, name)?;
        if let Some((_, value)) = self.assigned.iter().find(|(assigned, _)| *assigned == column) {
            return Ok(value.clone());
        }

        let value = self.original(change, column);
        if !value.is_present() {
            self.context.read_absent.store(true, Ordering::Relaxed);
        }
        read(&change.table.columns[column], value)
    }

    fn set(&mut self, name: &str, value: Dynamic) -> ScriptResult<()> {
        let Some(change) = self.row_change() else {
            return Ok(());
        };
        let column = use_column(change, name)?;
        self.assigned.retain(|(assigned, _)| *assigned != column);
        self.assigned.push((column, value.flatten()));
        Ok(())
    }

    fn row_change(&self) -> Option<&RowChange> {
        match &self.context.change {
            Change::Row(change) => Some(change),
            _ => None,
        }
    }

    fn original<'a>(&'a self, change: &'a RowChange, column: usize) -> &'a Value {
        let value = match self.side {
            Side::Old => change.old.get(column),
            Side::Latest => Some(change.latest(column)),
            Side::Found => {
                let problem = self.context.problem.as_ref();
                problem.and_then(|problem| problem.found.as_ref()?.get(column))
            }
        };
        value.unwrap_or(&Value::Absent)
    }

    fn assigned_value(&self, kind: Kind, assigned: &Dynamic, volatile: VolatileValues) -> ScriptResult<Value> {
        let is_from_clock = assigned
            .read_lock::<TimeValue>()
            .is_some_and(|time| time.clock.is_some());
        let fill = assigned.read_lock::<Fill>();
        if volatile == VolatileValues::Absent && (is_from_clock || fill.is_some()) {
            return Ok(Value::Absent);
        }

        let context = &self.context;
        match fill {
            Some(fill) => Ok(fill.value(operation(&context.change), &context.source, context.commit_time)),
            None => to_value(kind, assigned),
        }
    }
}

/// Returns the index of a column that the script reads or assigns, and notes that its answer depends on that column.
fn use_column(change: &RowChange, name: &str) -> Result<usize, String> {
    let table = &change.table;
    let column = table.find_column(name).ok_or_else(|| table.no_such_column(name))?;
    trace::note_column(column);
    Ok(column)
}

fn read(column: &Column, value: &Value) -> ScriptResult<Dynamic> {
    match value {
        Value::Text(text) if column.is_padded() => Ok(text.trim_end_matches(' ').into()),
        _ => to_dynamic(column.kind, value),
    }
}

/// Whether `assigned` is only the original value after a trip through the script. Rhai writes a value back after a
/// method call, and some values would change by that: JSON, for one, would lose its spacing and the order of its fields.
fn is_written_back(column: &Column, original: &Value, assigned: &Value) -> bool {
    let changes_on_the_way =
        column.kind == Kind::Json || column.is_padded() || matches!(original, Value::RawText { .. } | Value::Float(_));
    if !changes_on_the_way || !original.is_present() {
        return false;
    }
    let round_trip = read(column, original).and_then(|value| to_value(column.kind, &value));
    round_trip.is_ok_and(|value| value == *assigned)
}

/// Registers `row.NAME`. The indexer alone would do, but Rhai gets to it only by way of an error, which is slow.
pub(super) fn register_column(engine: &mut Engine, name: &ImmutableString) {
    let column = name.clone();
    engine.register_get(name, move |row: &mut RowView| row.get(&column));
    let column = name.clone();
    engine.register_set(name, move |row: &mut RowView, value: Dynamic| row.set(&column, value));
}

pub(super) fn register(engine: &mut Engine) {
    engine
        .register_type_with_name::<RowView>("row")
        .register_indexer_get(RowView::get)
        .register_indexer_set(RowView::set);
}
