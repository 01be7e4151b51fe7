//! One table of the target with the source tables whose rows go into it, and what makes two of its rows equal.

use std::borrow::Cow;
use std::sync::LazyLock;
use std::time::Duration;

use freshet_apply::{KnownWriter, TargetTable};
use freshet_config::Mode;
use freshet_connector::reader::Sequence;
use freshet_connector::{Connectors, Dialect};
use freshet_queue::Cursor;
use freshet_schemas::{Error, ErrorKind, Pattern, QualifiedName, Result, Row, Severity, Table, TableSchema, Value};

use crate::counts::{CompareCounts, SettledRows};
use crate::range::TableRange;
use crate::rule_chain::KeptRows;

static HIDDEN: LazyLock<Value> = LazyLock::new(|| Value::text("(hidden)"));
/// How often a table is tried that is altered, emptied or copied during its comparison.
pub(crate) const MAX_ATTEMPTS: usize = 3;
/// The pause before another attempt at a table that no snapshot can read yet.
pub(crate) const PAUSE_AFTER_DDL: Duration = Duration::from_secs(4);

pub struct ComparedTable {
    /// Tells the table's rows in the spill file from those of other tables, and of other attempts.
    pub(crate) id: i64,
    /// The name at the target.
    pub name: QualifiedName,
    /// The target's columns that the sources have too. All rows are compared with these columns, and by this key.
    pub schema: TableSchema,
    /// How each column of `schema` is compared.
    pub(crate) columns: Vec<ColumnUse>,
    /// The dialect of `schema`.
    pub(crate) dialect: &'static dyn Dialect,
    /// The whole table at the target, if it exists.
    pub(crate) target_schema: Option<TableSchema>,
    /// Whether the last column of `schema` is the flag of soft deletes.
    pub(crate) has_deleted_flag: bool,
    key_takes_null: bool,
    /// The table's `shared` setting.
    pub(crate) shared: Option<bool>,
    /// The source tables that have written this table, through any apply.
    pub(crate) writers: Vec<KnownWriter>,
    /// Whether a row that only the target has may be one that the rules hide.
    pub(crate) has_hidden_rows: bool,
    /// There is at least one.
    pub(crate) sources: Vec<SourceTable>,
    /// This is set if only some rows are compared.
    pub(crate) range: Option<TableRange>,
    pub(crate) to_read: RowsToRead,
    /// Apply's cursor in the snapshot in which the table was read.
    pub(crate) cursor: Option<Cursor>,
    pub(crate) sequences: Vec<TargetSequence>,
    /// The number of the last round that has matched the table's rows.
    pub(crate) last_round: u32,
    pub(crate) settled: SettledRows,
    /// Whether its error is one that passes by itself, a few seconds after the table's DDL.
    pub(crate) was_just_altered: bool,
    pub counts: CompareCounts,
}

/// The rows that digests have not shown to be equal.
pub(crate) enum RowsToRead {
    All,
    /// Those that meet a condition, which chooses the same keys at both ends.
    Buckets {
        source_sql: String,
        target_sql: String,
    },
    None,
}

#[derive(Default)]
pub(crate) struct ColumnUse {
    pub is_compared: bool,
    /// Whether changes carry the column's values. They may not for a generated column.
    pub is_carried: bool,
    /// Whether a transform has been seen to change the column. The target may then hold what that is meant to hide.
    pub is_rewritten: bool,
    may_cut_nanoseconds: bool,
}

/// A table of a source whose rows go into a compared table.
pub(crate) struct SourceTable {
    pub capture: String,
    pub dialect: &'static dyn Dialect,
    pub schema: TableSchema,
    /// The schema with which the rows leave the rules.
    pub output: TableSchema,
    pub kept_rows: KeptRows,
    pub is_captured: bool,
}

pub(crate) struct TargetSequence {
    pub sequence: Sequence,
    /// The furthest value that the sequence's column has at the target, or that the source has given out.
    pub furthest_taken: Option<i64>,
}

impl ComparedTable {
    pub(crate) fn new(
        id: i64,
        target_table: TargetTable,
        sources: Vec<SourceTable>,
        target_schema: Option<TableSchema>,
        connectors: Connectors,
    ) -> Self {
        let first_output = &sources[0].output;
        let described = target_schema.as_ref().unwrap_or(first_output);
        let dialect = connectors.dialect_of(described);
        let whole = with_generated_values(dialect, described);
        let mut counts = CompareCounts {
            missing_table: target_schema.is_none(),
            ..CompareCounts::default()
        };

        let mut common_columns = Vec::new();
        for column in sources.iter().flat_map(|source| &source.output.columns) {
            match dialect.find_column(&whole, &column.name) {
                Some(index) if column.carried || column.generated.is_some() => common_columns.push(index),
                None if column.carried => counts.missing_columns.push(column.name.clone()),
                _ => {}
            }
        }
        let mut schema = Table {
            name: target_table.name.clone(),
            ..whole.narrowed(|column| common_columns.contains(&column))
        };

        let index_in_schema = |&column: &usize| dialect.find_column(&schema, &first_output.columns[column].name);
        let key: Vec<_> = target_table.key.iter().filter_map(index_in_schema).collect();
        let ignored: Vec<_> = target_table.ignored.iter().filter_map(index_in_schema).collect();
        let cut: Vec<_> = target_table
            .may_cut_nanoseconds
            .iter()
            .filter_map(index_in_schema)
            .collect();
        if key.len() < target_table.key.len() {
            counts.error = Some("it lacks a column of its key. Add it".to_owned());
        }
        if sources.iter().any(|source| !source.is_captured) {
            counts.error = Some("it cannot be captured. Run `freshet check`".to_owned());
        }
        if target_table.mode == Mode::History {
            counts.skipped = Some("it is a history".to_owned());
        }
        schema.key = key.into_iter().filter_map(|column| column.try_into().ok()).collect();

        let mut columns = column_uses(dialect, &schema, &sources, &ignored, &cut);
        let mut has_deleted_flag = false;
        if target_schema.is_some()
            && let Some(name) = &target_table.deleted_column
            && let Some(flag) = dialect.find_column(&whole, name)
        {
            schema.columns.push(whole.columns[flag].clone());
            columns.push(ColumnUse::default());
            has_deleted_flag = true;
        }

        Self {
            id,
            name: target_table.name,
            schema: schema.into(),
            columns,
            dialect,
            target_schema,
            has_deleted_flag,
            key_takes_null: target_table.key_takes_null,
            shared: target_table.shared,
            writers: Vec::new(),
            has_hidden_rows: false,
            sources,
            range: None,
            to_read: RowsToRead::All,
            cursor: None,
            sequences: Vec::new(),
            last_round: 0,
            settled: SettledRows::default(),
            was_just_altered: false,
            counts,
        }
    }

    /// Whether the pattern matches the table's name at the target, or at a source.
    pub fn matches(&self, pattern: &Pattern) -> bool {
        matches_either_name(pattern, &self.name, &self.sources)
    }

    /// Whether the table is neither skipped nor has failed.
    pub fn is_comparable(&self) -> bool {
        self.counts.skipped.is_none() && self.counts.error.is_none()
    }

    /// Whether the table is comparable, and has rows that digests have not shown to be equal.
    pub(crate) fn needs_reading(&self) -> bool {
        self.is_comparable() && !matches!(self.to_read, RowsToRead::None)
    }

    /// The condition for the rows to read of a source table.
    pub(crate) fn source_condition(&self, source: usize) -> Option<&str> {
        match &self.to_read {
            RowsToRead::Buckets { source_sql, .. } => Some(source_sql),
            _ => Some(&self.range.as_ref()?.sources[source].sql),
        }
    }

    pub(crate) fn target_condition(&self) -> Option<&str> {
        match &self.to_read {
            RowsToRead::Buckets { target_sql, .. } => Some(target_sql),
            _ => self.range.as_ref()?.target_sql.as_deref(),
        }
    }

    /// Records a transient error, since a table that changes while it is read must not end the comparison of the
    /// others. Any other error is returned.
    pub(crate) fn record_error(&mut self, error: Error) -> Result<()> {
        if error.severity != Severity::Transient {
            return Err(error);
        }
        self.was_just_altered = error.kind == ErrorKind::TableJustAltered;
        self.counts.error = Some(error.message);
        Ok(())
    }

    pub(crate) fn has_other_writers(&self) -> bool {
        self.writers.iter().any(|writer| !writer.is_own)
    }

    /// Whether rows of the table may be somebody else's.
    pub(crate) fn is_shared(&self) -> bool {
        self.shared.unwrap_or_else(|| self.has_other_writers())
    }

    /// The index of the source table that a capture's change with this schema is from.
    pub(crate) fn source_index(&self, capture: &str, schema: &Table) -> usize {
        let is_of_capture = |source: &SourceTable| source.capture == capture;
        let is_origin = |source: &SourceTable| is_of_capture(source) && source.output.origin() == schema.origin();
        let by_origin = self.sources.iter().position(is_origin);
        by_origin
            .or_else(|| self.sources.iter().position(is_of_capture))
            .unwrap_or(0)
    }

    /// For each of the table's columns, its index in another schema.
    pub(crate) fn column_indexes_in(&self, other: &Table) -> Vec<Option<usize>> {
        let mut indexes = vec![None; self.schema.columns.len()];
        for (index, column) in other.columns.iter().enumerate() {
            if let Some(own) = self.dialect.find_column(&self.schema, &column.name) {
                indexes[own] = Some(index);
            }
        }
        indexes
    }

    pub(crate) fn is_soft_deleted(&self, target_row: &Row) -> bool {
        self.has_deleted_flag && target_row.last().is_some_and(Value::is_truthy)
    }

    /// A value as the target stores it when apply writes it.
    fn stored<'v>(&self, column: usize, value: &'v Value) -> Cow<'v, Value> {
        let may_cut_nanoseconds = self.columns[column].may_cut_nanoseconds;
        match self
            .dialect
            .stored_value(&self.schema.columns[column], value, may_cut_nanoseconds)
        {
            Some(stored) => Cow::Owned(stored),
            None => Cow::Borrowed(value),
        }
    }

    /// Whether a key finds the row. Some databases let a key be NULL, in any number of rows.
    pub(crate) fn has_key(&self, row: &[Value]) -> bool {
        let is_null = |column: usize| row[column] == Value::Null;
        !self.schema.key.is_empty() && (self.key_takes_null || !self.schema.key_indexes().any(is_null))
    }

    /// Columns in which all rows of one identity are equal.
    pub(crate) fn identity_columns(&self) -> Vec<usize> {
        if !self.schema.key.is_empty() {
            return self.schema.key_indexes().collect();
        }
        let is_used = |&column: &usize| self.columns[column].is_compared && self.columns[column].is_carried;
        (0..self.columns.len()).filter(is_used).collect()
    }

    /// Bytes that are the same for the rows that the target takes for one. Without a key, all their values decide.
    pub(crate) fn identity(&self, row: &[Value]) -> Vec<u8> {
        let mut identity = Vec::new();
        if self.has_key(row) {
            for column in self.schema.key_indexes() {
                self.add_to_identity(&mut identity, column, &row[column]);
            }
        } else {
            for (column, value) in row.iter().enumerate() {
                if self.columns[column].is_compared && self.columns[column].is_carried {
                    self.add_to_identity(&mut identity, column, value);
                }
            }
        }
        identity
    }

    fn add_to_identity(&self, identity: &mut Vec<u8>, column: usize, value: &Value) {
        let stored = self.stored(column, value);
        let bytes = self.schema.columns[column].comparison_bytes(&stored);
        let length = bytes.as_ref().map_or(0, |bytes| bytes.len() as u32 + 1);
        identity.extend(length.to_be_bytes());
        identity.extend_from_slice(bytes.as_deref().unwrap_or_default());
        if self.compares_storage_class(column) {
            identity.push(storage_class(&stored));
        }
    }

    /// Between two databases of one kind, a dynamically typed column holds `1`, `'1'` and `x'31'` as three values.
    fn compares_storage_class(&self, column: usize) -> bool {
        self.dialect.is_dynamically_typed(&self.schema.columns[column])
            && self
                .sources
                .iter()
                .all(|source| source.output.dialect == self.schema.dialect)
    }

    fn differs(&self, column: usize, expected: &Value, found: &Value) -> bool {
        if !self.columns[column].is_compared || !expected.is_present() || expected == found {
            return false;
        }
        let definition = &self.schema.columns[column];
        if definition.comparison_bytes(&self.stored(column, expected))
            != definition.comparison_bytes(&self.stored(column, found))
        {
            return true;
        }
        self.compares_storage_class(column) && storage_class(expected) != storage_class(found)
    }

    pub(crate) fn differing_columns(&self, expected: &[Value], found: &[Value]) -> Vec<usize> {
        (0..self.columns.len())
            .filter(|&column| self.differs(column, &expected[column], &found[column]))
            .collect()
    }

    /// The target's row for the report. It may be older than a rule, so it shows nothing that the rules might hide.
    pub fn redacted<'r>(&self, expected: Option<&Row>, found: &'r Row) -> Vec<&'r Value> {
        let has_rewrites = self.columns.iter().any(|column| column.is_rewritten);
        let mut redacted = Vec::with_capacity(found.len());
        for (column, value) in found.iter().enumerate() {
            let is_generated = self.schema.columns[column].generated.is_some();
            let is_key = self.schema.key_indexes().any(|key| key == column);
            let may_be_masked = self.columns[column].is_rewritten || (is_generated && has_rewrites);
            let is_hidden = match expected {
                Some(expected) => may_be_masked && expected[column] != *value,
                None => may_be_masked || (self.has_hidden_rows && !is_key),
            };
            redacted.push(if is_hidden { &*HIDDEN } else { value });
        }
        redacted
    }
}

fn column_uses(
    dialect: &'static dyn Dialect,
    schema: &Table,
    sources: &[SourceTable],
    ignored: &[usize],
    may_cut_nanoseconds: &[usize],
) -> Vec<ColumnUse> {
    let mut uses = Vec::new();
    for (index, column) in schema.columns.iter().enumerate() {
        let mut outputs = sources.iter().flat_map(|source| &source.output.columns);
        uses.push(ColumnUse {
            is_compared: column.carried && !ignored.contains(&index),
            is_carried: outputs
                .any(|output| output.carried && dialect.find_column(schema, &output.name) == Some(index)),
            is_rewritten: false,
            may_cut_nanoseconds: may_cut_nanoseconds.contains(&index),
        });
    }
    uses
}

pub(crate) fn matches_either_name(pattern: &Pattern, target_name: &QualifiedName, sources: &[SourceTable]) -> bool {
    pattern.matches(target_name) || sources.iter().any(|source| pattern.matches(&source.schema.name))
}

/// The schema with which a scan also gives the generated columns that the database's log leaves out.
pub(crate) fn with_generated_values(dialect: &dyn Dialect, table: &Table) -> Table {
    let mut table = table.clone();
    if dialect.capabilities().scans_generated_columns {
        for column in &mut table.columns {
            column.carried |= column.generated.is_some();
        }
    }
    table
}

/// The type that a dynamically typed column stores a value with. Integers and floats are one, as they compare equal.
fn storage_class(value: &Value) -> u8 {
    match value {
        Value::Null | Value::Absent => 0,
        Value::Bool(_) | Value::Int(_) | Value::Float(_) => 1,
        Value::Text(_) | Value::RawText { .. } => 2,
        Value::Bytes(_) => 3,
    }
}

/// Turns a row of another schema into one of a compared table, by the indexes from `column_indexes_in`.
pub(crate) fn project(indexes: &[Option<usize>], mut row: Row) -> Row {
    let mut projected = Row::with_capacity(indexes.len());
    for index in indexes {
        projected.push(match index {
            Some(index) => std::mem::replace(&mut row[*index], Value::Absent),
            None => Value::Absent,
        });
    }
    projected
}
