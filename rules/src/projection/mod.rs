//! What the column rules and the renames do to a table, worked out once for each of its schemas.

mod columns;
mod output_table;

use std::sync::Arc;

pub(crate) use columns::Strictness;
use columns::{OutputColumn, ValueSource};
use freshet_schemas::{Change, Op, Partition, Row, RowChange, Table, TableSchema, Transaction, Value};

use crate::cast::cast;
use crate::identifiers::sql_mentions;
use crate::rule_set::RuleSet;
use crate::script::context::row_operation;
use crate::script::row_view::Side;

/// The mapping from the rows of one table schema to the rows that leave the stage.
pub(crate) struct Projection {
    pub input: TableSchema,
    pub output: TableSchema,
    /// The indexes of the rules that take effect on the table.
    pub applied_rules: Vec<usize>,
    /// Whether a transform may change a column of the key, of a unique key or of a foreign key.
    pub transforms_a_key: bool,
    /// How each output column is made. It is `None` if the values stay as they are.
    columns: Option<Vec<OutputColumn>>,
    /// The input's columns that are gone, or may have another name, type or value, in lower case.
    altered_columns: Vec<String>,
}

impl Projection {
    pub fn new(rules: &RuleSet, input: &TableSchema, strictness: Strictness) -> Result<Self, String> {
        let table_rules = rules.of_table(&input.name);
        let mut applied_rules = Vec::new();

        let mut columns = columns::apply_column_rules(rules, input, strictness, &mut applied_rules)?;
        columns::withhold_derived_values(table_rules, input, &mut columns);
        columns::spell_names(rules, input, &mut columns)?;
        let mut altered_columns = columns::altered_inputs(input, &columns);
        columns::remove_stale_expressions(&mut columns, &altered_columns);

        let name = rules.spell_qualified(&table_rules.rename(&mut applied_rules));
        let mut output = output_table::build(rules, input, name, &columns);
        if let Some(problem) = find_problem(input, &output, strictness) {
            let first_applied = applied_rules.first().map(|&index| rules.rule(index));
            return match first_applied.or_else(|| table_rules.iter().find(|rule| rule.hides())) {
                Some(rule) => Err(rules.at(rule, problem)),
                None => Err(problem),
            };
        }

        let transforms: Vec<_> = table_rules.transforms().collect();
        let is_edited = |name: &String| transforms.iter().any(|rule| rule.usage.may_edit(name));
        let lower_names = input.columns.iter().map(|column| column.name.to_lowercase());
        altered_columns.extend(lower_names.filter(is_edited));

        let casts_key = output.key_indexes().any(|index| columns[index].cast.is_some());
        let edits_key = input.key_indexes().any(|index| is_edited(&input.columns[index].name));
        if casts_key || edits_key {
            output.attributes.set_rewritten_key();
        }
        if output.name != input.name {
            output.attributes.set_origin(input.origin());
        }

        let keeps_values = columns.len() == input.columns.len()
            && columns
                .iter()
                .enumerate()
                .all(|(index, column)| column.copies_unchanged(index));
        Ok(Self {
            input: input.clone(),
            output: if output == **input {
                input.clone()
            } else {
                Arc::new(output)
            },
            applied_rules,
            transforms_a_key: columns_of_any_key(input).iter().any(is_edited),
            columns: if keeps_values { None } else { Some(columns) },
            altered_columns,
        })
    }

    /// The index in the output of a column of the input. Returns `None` if the column is dropped.
    pub fn output_index(&self, column: &str) -> Option<usize> {
        let input_index = self.input.column_index(column)?;
        match &self.columns {
            Some(columns) => columns.iter().position(|column| column.is_from(input_index)),
            None => Some(input_index),
        }
    }

    /// Whether each row leaves with the values that it came with, in the same order.
    pub fn keeps_values(&self) -> bool {
        self.columns.is_none()
    }

    pub fn has_cast(&self) -> bool {
        self.columns.iter().flatten().any(|column| column.cast.is_some())
    }

    pub fn casts(&self, output_index: usize) -> bool {
        self.columns
            .as_ref()
            .is_some_and(|columns| columns[output_index].cast.is_some())
    }

    /// Removes a partition's condition and scheme if they mention columns that the rules have altered.
    pub fn remove_stale_sql(&self, partition: &mut Partition) {
        for sql in [&mut partition.condition, &mut partition.scheme] {
            sql.take_if(|sql| sql_mentions(sql, &self.altered_columns));
        }
    }

    pub fn apply(
        &self,
        rules: &RuleSet,
        transaction: &Transaction,
        change: &mut Change,
        strictness: Strictness,
    ) -> Result<(), String> {
        match change {
            Change::Row(change) => self.apply_to_row(rules, transaction, change, strictness)?,
            Change::Truncate(truncate) => {
                truncate.table = self.output.clone();
                if let Some(partition) = &mut truncate.partition {
                    self.remove_stale_sql(partition);
                }
            }
            Change::Schema(change) => change.table = self.output.clone(),
            Change::Message(_) | Change::Objects(_) => {}
        }
        Ok(())
    }

    pub fn apply_to_row(
        &self,
        rules: &RuleSet,
        transaction: &Transaction,
        change: &mut RowChange,
        strictness: Strictness,
    ) -> Result<(), String> {
        change.table = self.output.clone();
        let Some(columns) = &self.columns else { return Ok(()) };

        for (row, side) in [(&mut change.old, Side::Old), (&mut change.new, Side::Latest)] {
            if row.is_empty() {
                continue;
            }
            let mut output = Row::with_capacity(columns.len());
            for column in columns {
                let value = take_value(column, row, side, change.op, transaction);
                output.push(cast_value(rules, column, value, strictness)?);
            }
            *row = output;
        }
        Ok(())
    }
}

/// Returns the value of an output column before its cast. A value of the input is moved out of `row`.
fn take_value(column: &OutputColumn, row: &mut Row, side: Side, op: Op, transaction: &Transaction) -> Value {
    if column.is_withheld {
        return Value::Absent;
    }
    match &column.source {
        ValueSource::Input(index) => std::mem::replace(&mut row[*index], Value::Absent),
        ValueSource::Fill(_) if side == Side::Old => Value::Absent,
        ValueSource::Fill(fill) => fill.value(row_operation(op), &transaction.source, transaction.commit_time),
    }
}

fn cast_value(rules: &RuleSet, column: &OutputColumn, value: Value, strictness: Strictness) -> Result<Value, String> {
    let Some(wanted) = column.cast else {
        return Ok(value);
    };
    match cast(wanted.from, column.definition.kind, &value) {
        Some(converted) => Ok(converted),
        None if strictness == Strictness::Lenient => Ok(value),
        None => {
            let problem = format!("a value of `{}` does not fit that type", column.definition.name);
            Err(rules.at(rules.rule(wanted.rule_index), problem))
        }
    }
}

/// Returns why no target could take the output table.
fn find_problem(input: &Table, output: &Table, strictness: Strictness) -> Option<String> {
    let table = &input.name;
    for (index, column) in output.columns.iter().enumerate() {
        if output.columns[..index]
            .iter()
            .any(|earlier| earlier.name == column.name)
        {
            return Some(format!("the rules give {table} two columns called `{}`", column.name));
        }
    }
    if strictness == Strictness::Strict && output.key.is_empty() && !input.key.is_empty() {
        return Some(format!(
            "the rules remove a key column of {table}, by which its rows are found"
        ));
    }
    None
}

/// The names of the columns of the table's key, unique keys and foreign keys.
fn columns_of_any_key(table: &Table) -> Vec<String> {
    let mut names = Vec::new();
    for &index in table.key.iter().chain(table.unique_keys.iter().flatten()) {
        names.push(table.columns[usize::from(index)].name.clone());
    }
    for foreign_key in table.attributes.foreign_keys() {
        names.extend(foreign_key.columns.into_iter().map(|(name, _)| name));
    }
    names
}
