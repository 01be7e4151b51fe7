//! Turns the changes of a table with `mode = "history"` into rows to append.
//!
//! A history table has no key, and each change is an insert into it. The later steps treat it like any other table.
//! The one special case is a change whose values the source has not all logged: see [`is_incomplete`].

use std::sync::Arc;

use foldhash::HashMap;
use freshet_schemas::{
    Address, Change, Column, Kind, Op, Row, RowChange, SchemaAction, SchemaChange, Table, TableSchema, Transaction,
    Value, json,
};

pub(crate) const SEQUENCE_COLUMN: &str = "freshet_sequence";
const OP_COLUMN: &str = "freshet_op";
const SOURCE_COLUMN: &str = "freshet_source";
/// The columns that a history table has after the source's own.
const METADATA_COLUMNS: [(&str, Kind); 6] = [
    (OP_COLUMN, Kind::Text),
    ("freshet_commit_time", Kind::TimestampTz),
    ("freshet_position", Kind::Text),
    ("freshet_transaction", Kind::Text),
    (SOURCE_COLUMN, Kind::Text),
    ("freshet_old_key", Kind::Text),
];
/// Table schemas come and go with schema changes, so their cache is emptied when it has more than this.
const MAX_CACHED_SCHEMAS: usize = 10_000;

/// Returns the schema of the history table for a source table.
pub(crate) fn history_of(table: &Table) -> TableSchema {
    let carried = table.columns.iter().filter(|column| column.carried);
    let source_columns = carried.map(|column| Column {
        nullable: true,
        generated: None,
        ..column.clone()
    });
    let metadata_columns = METADATA_COLUMNS.map(|(name, kind)| Column::new(name, kind, ""));
    let mut history = Table {
        columns: source_columns.chain(metadata_columns).collect(),
        key: Vec::new(),
        key_deferrable: false,
        unique_keys: Vec::new(),
        ..table.clone()
    };
    history.attributes.set_foreign_keys(&[]);
    history.attributes.set_counter_column(SEQUENCE_COLUMN);
    history.into()
}

/// Whether the change is a history row that lacks values.
///
/// Such a row travels as an update. Its old values find the history's previous row, which has the missing ones.
pub(crate) fn is_incomplete(change: &RowChange) -> bool {
    change.op == Op::Update && change.table.attributes.counter_column().is_some()
}

/// Whether the history row stands for a delete at the source.
pub(crate) fn records_delete(change: &RowChange) -> bool {
    let op_column = change.table.column_index(OP_COLUMN);
    op_column.is_some_and(|column| change.new[column] == Value::text(Op::Delete.name()))
}

/// Reads a `freshet_sequence`, which a target may give as a decimal.
pub(crate) fn sequence_of(value: &Value) -> Option<i64> {
    match value {
        Value::Int(number) => Some(*number),
        Value::Text(text) => text.parse().ok(),
        _ => None,
    }
}

pub(crate) fn absent_to_null(value: Value) -> Value {
    if value.is_present() { value } else { Value::Null }
}

/// Caches which tables have a history, by the address of their schema.
#[derive(Default)]
pub(super) struct Histories(HashMap<usize, CachedSchema>);

struct CachedSchema {
    /// This keeps the address from being used again.
    _source: TableSchema,
    history: Option<TableSchema>,
    is_for_histories: bool,
}

impl Histories {
    fn look_up(&mut self, table: &TableSchema, is_history: impl Fn(&TableSchema) -> bool) -> &CachedSchema {
        if self.0.len() > MAX_CACHED_SCHEMAS {
            self.0.clear();
        }
        self.0.entry(Arc::as_ptr(table).addr()).or_insert_with(|| CachedSchema {
            _source: table.clone(),
            history: is_history(table).then(|| history_of(table)),
            is_for_histories: Address::of(table).for_histories,
        })
    }

    /// Whether `convert` returns the table's changes as they are.
    pub fn leaves_alone(&mut self, table: &TableSchema, is_history: impl Fn(&TableSchema) -> bool) -> bool {
        let cached = self.look_up(table, is_history);
        cached.history.is_none() && !cached.is_for_histories
    }

    /// Returns what is to be written for a change. That is the change itself, unless its table has a history or the
    /// change is only for one.
    pub fn convert(
        &mut self,
        transaction: &Transaction,
        change: Change,
        is_history: impl Fn(&TableSchema) -> bool,
    ) -> Option<Change> {
        let Some(table) = change.table() else {
            return Some(change);
        };
        let cached = self.look_up(table, is_history);
        let Some(history) = &cached.history else {
            return (!cached.is_for_histories).then_some(change);
        };

        // The history has had these rows, and a copy would record each of them again.
        if transaction.copy && transaction.is_recovery() {
            return None;
        }

        let event = match change {
            Change::Row(change) => Event::of_row(&change, history, transaction),
            Change::Truncate(truncate) => match truncate.partition {
                Some(partition) => Event::of_table("truncate_partition", Some(partition.name.to_string())),
                None => Event::of_table("truncate", None),
            },
            Change::Schema(change) if change.action == SchemaAction::DropPartition => {
                let partition = change.partition.map(|partition| partition.name.to_string());
                Event::of_table("truncate_partition", partition)
            }
            Change::Schema(change) => return schema_change_for(history, *change),
            Change::Message(_) | Change::Objects(_) => return Some(change),
        };
        Some(Change::Row(event.into_change(history, transaction)))
    }
}

/// What one row of a history table records.
struct Event {
    op: &'static str,
    values: Row,
    /// The key before an update that changed it, or the name of a truncated partition.
    old_key: Option<serde_json::Value>,
    /// What finds the history's previous row with the same key, if values must be taken from that.
    previous_row: Option<Row>,
}

impl Event {
    fn of_row(change: &RowChange, history: &Table, transaction: &Transaction) -> Self {
        let op = match change.op {
            _ if transaction.copy => "copy",
            Op::Erase => Op::Delete.name(),
            op => op.name(),
        };
        let old_key = change.changes_key().then(|| {
            let key: Vec<_> = change.table.key_indexes().collect();
            json::key(change, &key)
        });
        let values = carried_columns(&change.table).map(|column| change.latest(column).clone());
        Self {
            op,
            values: values.collect(),
            old_key,
            previous_row: previous_row_locator(change, history, transaction),
        }
    }

    fn of_table(op: &'static str, partition: Option<String>) -> Self {
        Self {
            op,
            values: Row::new(),
            old_key: partition.map(Into::into),
            previous_row: None,
        }
    }

    fn into_change(self, history: &TableSchema, transaction: &Transaction) -> RowChange {
        let mut row = self.values;
        row.resize(history.columns.len() - METADATA_COLUMNS.len(), Value::Null);
        row.extend([
            Value::text(self.op),
            transaction.commit_time.as_value(),
            Value::text(transaction.position.to_string()),
            Value::text(&transaction.id),
            Value::text(&transaction.source),
            self.old_key.map_or(Value::Null, |key| Value::text(key.to_string())),
        ]);
        match self.previous_row {
            Some(locator) => RowChange::update(history, locator, row),
            None => RowChange::insert(history, row.into_iter().map(absent_to_null).collect()),
        }
    }
}

fn carried_columns(table: &Table) -> impl Iterator<Item = usize> {
    (0..table.columns.len()).filter(|&column| table.columns[column].carried)
}

/// If the source has not logged all values, returns what finds the history's last row with the same key.
fn previous_row_locator(change: &RowChange, history: &Table, transaction: &Transaction) -> Option<Row> {
    let table = &change.table;
    let is_missing = |column: usize| table.columns[column].compared && !change.latest(column).is_present();
    let lacks_value = carried_columns(table).any(is_missing);
    if !lacks_value || table.key.is_empty() || !matches!(change.op, Op::Update | Op::Delete) {
        return None;
    }
    let key = table.only_key(&change.old);
    let mut row: Row = carried_columns(table).map(|column| key[column].clone()).collect();
    row.resize(history.columns.len(), Value::Absent);
    row[history.column_index(SOURCE_COLUMN)?] = Value::text(&transaction.source);
    Some(row)
}

/// A history keeps all that the source has ever had, so it follows no change that removes something.
fn schema_change_for(history: &TableSchema, change: SchemaChange) -> Option<Change> {
    use SchemaAction::{AddColumn, CreateTable, RenameColumn, RenameTable, RetypeColumn};
    if !matches!(
        change.action,
        CreateTable | RenameTable | AddColumn | RenameColumn | RetypeColumn
    ) {
        return None;
    }
    if let Some(column) = &change.column
        && history.column_index(column).is_none()
    {
        return None;
    }
    let converted = SchemaChange {
        table: history.clone(),
        before: change.before.as_deref().map(history_of),
        ..change
    };
    Some(Change::Schema(converted.into()))
}
