//! Reads the source tables of a compared table into the spill file, through the rules of every stage.

use std::collections::BTreeMap;

use freshet_capture::Tables;
use freshet_connector::reader::Selection;
use freshet_schemas::{Change, Result, Row, RowChange, Table, TableSchema, Transaction, Value};

use crate::pipeline::Pipeline;
use crate::range::RangeRows;
use crate::rule_chain::{Evaluation, RuleChain, scan_transaction};
use crate::spill::SpillFile;
use crate::spill::rows::{self, NewRow, Side};
use crate::spill::scope::{self, End, WantedKeys};
use crate::table::{ComparedTable, RowsToRead, project, with_generated_values};
use crate::{large_objects, target};

/// The connections to the sources, by capture.
pub(crate) type SourceConnections = BTreeMap<String, Tables>;

/// Starts a round for the table. Returns the number of rows that the rules have let through.
pub(crate) async fn read_sources(
    pipeline: &mut Pipeline<'_>,
    spill: &SpillFile,
    table: &mut ComparedTable,
    connections: &mut SourceConnections,
) -> Result<u64> {
    spill.start_round(table.id)?;
    pipeline.fail_if_held(table).await?;
    if table.is_comparable()
        && let Err(error) = target::read_scope(pipeline, spill, table).await
    {
        table.record_error(error)?;
    }

    let mut row_count = 0;
    for source in 0..table.sources.len() {
        if !table.needs_reading() {
            break;
        }
        let Some(capture) = pipeline.topology.capture(&table.sources[source].capture) else {
            break;
        };
        let mut connection = match connections.remove(&capture.name) {
            Some(connection) => connection,
            None => Tables::connect(capture).await?,
        };
        match read_source(pipeline, spill, table, source, &capture.name, &mut connection).await {
            Ok(count) => {
                row_count += count;
                connections.insert(capture.name.clone(), connection);
            }
            Err(error) => table.record_error(error)?,
        }
    }
    Ok(row_count)
}

async fn read_source<'a>(
    pipeline: &mut Pipeline<'a>,
    spill: &SpillFile,
    table: &mut ComparedTable,
    source: usize,
    capture: &'a str,
    connection: &mut Tables,
) -> Result<u64> {
    let source_table = &table.sources[source];
    let scanned = TableSchema::new(with_generated_values(source_table.dialect, &source_table.schema));
    let converter = RowConverter::new(pipeline, capture, table, source, &scanned);
    let reference_columns = large_objects::reference_columns(source_table, &converter.output_indexes);

    let range = table.range.as_ref().map(|range| range.sources[source].clone());
    let mut scanner = Scanner {
        rules: &mut pipeline.rules,
        spill,
        converter: &converter,
        reference_columns: &reference_columns,
        row_count: 0,
    };

    connection.reader.begin().await?;
    let selection = Selection {
        condition: table.source_condition(source),
        ..Selection::default()
    };
    connection.select(&scanned, selection).await?;
    scanner.add_rows(table, connection, take_row_in_range).await?;
    if let Some(range) = range {
        let by_key = Table {
            key: range.key,
            ..Table::clone(&scanned)
        };
        scanner.look_up_keys(table, connection, &by_key.into()).await?;
    }
    let row_count = scanner.row_count;
    // No row has shown which columns the transforms rewrite.
    if row_count == 0 && matches!(table.to_read, RowsToRead::All) && converter.has_transforms {
        table.has_hidden_rows = true;
    }

    let reader = &mut *connection.reader;
    large_objects::read_source_digests(spill, table, source, reader).await?;
    reader.end().await?;
    Ok(row_count)
}

/// Says whether a row that has been read is to be compared.
type RowFilter = fn(&SpillFile, &ComparedTable, &NewRow) -> Result<bool>;

fn take_row_in_range(spill: &SpillFile, table: &ComparedTable, row: &NewRow) -> Result<bool> {
    match table.range.as_ref().map(|range| range.rows) {
        None => Ok(true),
        Some(RangeRows::All) => {
            scope::add(spill, table, &row.row)?;
            scope::set_found(spill, table, End::Source, &row.identity)
        }
        Some(RangeRows::Outdated) => {
            scope::remove(spill, table, &row.identity)?;
            Ok(false)
        }
    }
}

fn take_row_by_key(spill: &SpillFile, table: &ComparedTable, row: &NewRow) -> Result<bool> {
    scope::set_found_once(spill, table, End::Source, &row.identity)
}

/// Passes the rows of one source table's scans through the rules, and into the spill file.
struct Scanner<'s, 'a> {
    rules: &'s mut RuleChain<'a>,
    spill: &'s SpillFile,
    converter: &'s RowConverter<'a>,
    reference_columns: &'s [usize],
    row_count: u64,
}

impl Scanner<'_, '_> {
    async fn add_rows(&mut self, table: &mut ComparedTable, connection: &mut Tables, takes: RowFilter) -> Result<()> {
        while let page = connection.undeleted_rows().await?
            && !page.is_empty()
        {
            table.counts.fetched_rows += page.len() as u64;
            let mut converted = Vec::new();
            for row in page {
                if let Some(row) = self.converter.convert(self.rules, table, row)?
                    && takes(self.spill, table, &row)?
                {
                    converted.push(row);
                }
            }
            self.row_count += converted.len() as u64;
            large_objects::add_references(self.spill, table, self.reference_columns, &converted)?;
            rows::add(self.spill, table, converted)?;
        }
        Ok(())
    }

    /// Reads the rows of the scope that the source has outside the range. `by_key` has the target's key.
    async fn look_up_keys(
        &mut self,
        table: &mut ComparedTable,
        connection: &mut Tables,
        by_key: &TableSchema,
    ) -> Result<()> {
        let mut wanted = WantedKeys::new(End::Source);
        while let keys = wanted.next(self.spill, table)?
            && !keys.is_empty()
        {
            let selection = Selection {
                keys: Some(&keys),
                ..Selection::default()
            };
            connection.select(by_key, selection).await?;
            self.add_rows(table, connection, take_row_by_key).await?;
        }
        Ok(())
    }
}

/// A column that passes the rules, by its index before and after them.
struct PassingColumn {
    at_source: usize,
    in_output: usize,
}

/// Turns the rows of one source table into those that the target should have.
struct RowConverter<'a> {
    source: usize,
    schema: TableSchema,
    entries: Vec<&'a str>,
    transaction: Transaction,
    has_transforms: bool,
    /// For each column of the compared table, its index in the rules' output.
    output_indexes: Vec<Option<usize>>,
    /// This is empty if there are no transforms.
    passing_columns: Vec<PassingColumn>,
    /// The source's generated columns whose values changes do not carry. The scan reads them all the same.
    generated_columns: Vec<usize>,
}

impl<'a> RowConverter<'a> {
    fn new(pipeline: &Pipeline<'a>, capture: &'a str, table: &ComparedTable, source: usize, scanned: &Table) -> Self {
        let schema = table.sources[source].schema.clone();
        let output = &table.sources[source].output;
        let entries = pipeline.topology.entries_from(capture);
        let has_transforms = pipeline.rules.has_transforms(&entries);

        let mut passing_columns = Vec::new();
        let mut generated_columns = Vec::new();
        for (at_source, column) in schema.columns.iter().enumerate() {
            if has_transforms
                && let Some(name) = pipeline.rules.output_column(&entries, &schema, &column.name)
                && let Some(in_output) = output.column_index(&name)
            {
                passing_columns.push(PassingColumn { at_source, in_output });
            }
            if !column.carried && scanned.columns[at_source].carried {
                generated_columns.push(at_source);
            }
        }

        Self {
            source,
            schema,
            entries,
            transaction: scan_transaction(capture),
            has_transforms,
            output_indexes: table.column_indexes_in(output),
            passing_columns,
            generated_columns,
        }
    }

    fn run_rules(&self, rules: &mut RuleChain, row: Row, evaluation: Evaluation) -> Result<Option<RowChange>> {
        let change = Change::Row(RowChange::upsert(&self.schema, row));
        match rules.run(&self.entries, &self.transaction, change, evaluation)? {
            Some(Change::Row(output)) => Ok(Some(output)),
            _ => Ok(None),
        }
    }

    /// Returns `None` for a row that the rules filter out. It notes in `table` what the rules hide.
    fn convert(&self, rules: &mut RuleChain, table: &mut ComparedTable, mut row: Row) -> Result<Option<NewRow>> {
        let mut generated_values = Vec::new();
        for &column in &self.generated_columns {
            generated_values.push((column, std::mem::replace(&mut row[column], Value::Absent)));
        }
        let needs_original = self.has_transforms || !generated_values.is_empty();
        let original = needs_original.then(|| row.clone());

        let Some(mut output) = self.run_rules(rules, row, Evaluation::Deterministic)? else {
            table.has_hidden_rows = true;
            return Ok(None);
        };

        let mut live_row = None;
        if let Some(original) = original {
            self.note_rewritten_columns(table, &original, &output.new);
            if output.new == original {
                // Only then must the target compute the same, and the value cannot give away what a rule hides.
                for (column, value) in generated_values {
                    output.new[column] = value;
                }
            } else if !output.has_all_values() {
                let live = self.run_rules(rules, original, Evaluation::Live)?;
                live_row = live.map(|live| project(&self.output_indexes, live.new));
            }
        }

        let row = project(&self.output_indexes, output.new);
        Ok(Some(NewRow {
            identity: table.identity(&row),
            side: Side::Source,
            source: self.source,
            row,
            live_row,
        }))
    }

    fn note_rewritten_columns(&self, table: &mut ComparedTable, original: &Row, output: &Row) {
        for passing in &self.passing_columns {
            if output.get(passing.in_output) != Some(&original[passing.at_source])
                && let Some(column) = self
                    .output_indexes
                    .iter()
                    .position(|index| *index == Some(passing.in_output))
            {
                table.columns[column].is_rewritten = true;
            }
        }
    }
}
