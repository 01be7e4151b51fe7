//! Reads the changes between a source and the target. Those that apply has passed say what the target should hold
//! now. The others mark their rows as in flight.

use std::collections::HashSet;

use freshet_queue::Cursor;
use freshet_schemas::{
    Address, Change, CopyMark, CopyReason, Entry, Result, Row, RowChange, Table, TableSchema, Transaction,
};

use crate::pipeline::Pipeline;
use crate::rule_chain::Evaluation;
use crate::spill::rows::{self, NewRow, Side};
use crate::spill::{SpillFile, in_flight};
use crate::stages::{StoppedStages, has_reached};
use crate::table::{ComparedTable, project};
use crate::topology::Hop;

const UNSETTLED: &str =
    "it is being copied, altered or emptied, or its capture does not send it. See `freshet status`, and compare again";

/// What the changes of a stream are read for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// A change before a table's cursor replaces the row that was read from the source. A later one is in flight.
    FollowApplied,
    /// Every change is in flight.
    MarkInFlight,
}

/// Reads what the stopped captures have yet to send, and fails the tables that a capture has not copied whole.
pub(crate) async fn read_backlogs<'a>(
    pipeline: &mut Pipeline<'a>,
    spill: &SpillFile,
    tables: &mut [ComparedTable],
    stopped: &StoppedStages<'a>,
) -> Result<()> {
    let config = pipeline.topology.config;
    for capture in pipeline.topology.captures() {
        let name = capture.name.as_str();
        let entries = pipeline.topology.entries_from(name);
        // The joins are read first, since one that has ended has left its copies in the backlog.
        let mut is_joining = false;
        for entry in &entries {
            is_joining |= pipeline.stages.progress(entry).await?.joins.awaits(name);
        }
        let mut backlog = pipeline.stages.backlog(name).await?;
        backlog.unsettle_copies_for(&entries);
        if stopped.captures.contains(&name) {
            let mut recorder = ChangeRecorder::new(pipeline, spill, tables, name);
            let visit = |transaction: &_, change| {
                recorder.record(transaction, change, None)?;
                Ok(())
            };
            let unsent = backlog.unsent(&config.queue.prefix, capture, visit).await;
            unsent.map_err(|error| error.at(format_args!("capture {name}")))?;
        }
        for table in tables.iter_mut().filter(|table| table.is_comparable()) {
            let mut sources = table.sources.iter().filter(|source| source.capture == name);
            let is_settled = |table| backlog.settled.contains(table) || pipeline.tables_at_rest.contains(table);
            if sources.any(|source| is_joining || !is_settled(&source.schema.name)) {
                table.counts.error = Some(UNSETTLED.to_owned());
            }
        }
    }
    Ok(())
}

/// Reads from a cursor to the stream's end, and returns the cursor there.
pub(crate) async fn read_stream<'a>(
    pipeline: &mut Pipeline<'a>,
    spill: &SpillFile,
    tables: &mut [ComparedTable],
    hop: Hop<'a>,
    mut cursor: Option<Cursor>,
    purpose: Purpose,
) -> Result<Option<Cursor>> {
    let end = pipeline.stages.stream_end(hop.stream).await?;
    let mut reader = pipeline.stages.open_stream(hop.stream, cursor).await?;
    let mut recorder = ChangeRecorder::new(pipeline, spill, tables, hop.reader);
    // The tables of the transaction being read, whose rows would be wrong if it were abandoned.
    let mut unfinished = HashSet::new();
    while !has_reached(cursor, end) {
        for (entry, after) in reader.next().await?.into_entries() {
            cursor = Some(after);
            match entry {
                Entry::Chunk(chunk) => {
                    let after = (purpose == Purpose::FollowApplied).then_some(after);
                    for change in chunk.changes {
                        if let Some(index) = recorder.record(&chunk.transaction, change, after)? {
                            unfinished.insert(index);
                        }
                    }
                    if chunk.last {
                        unfinished.clear();
                    }
                }
                Entry::Abandon => {
                    for index in unfinished.drain() {
                        recorder.fail_table(index);
                    }
                }
                Entry::Copy(copy) => recorder.record_copy(&copy)?,
                Entry::Heartbeat(_) => {}
            }
        }
    }
    Ok(cursor)
}

/// Passes changes through the rules that they have yet to meet, and writes their effects to the spill file.
struct ChangeRecorder<'r, 'a> {
    pipeline: &'r mut Pipeline<'a>,
    spill: &'r SpillFile,
    tables: &'r mut [ComparedTable],
    entries: Vec<&'a str>,
}

impl<'r, 'a> ChangeRecorder<'r, 'a> {
    fn new(
        pipeline: &'r mut Pipeline<'a>,
        spill: &'r SpillFile,
        tables: &'r mut [ComparedTable],
        first_entry: &'a str,
    ) -> Self {
        let entries = pipeline.topology.entries_from(first_entry);
        Self {
            pipeline,
            spill,
            tables,
            entries,
        }
    }

    fn table_index(&self, schema: &TableSchema) -> Option<usize> {
        let name = self.pipeline.stages.state_store.name_of(schema);
        self.tables
            .iter()
            .position(|table| table.name == name && table.is_comparable())
    }

    fn fail_table(&mut self, index: usize) {
        self.tables[index].counts.error = Some(UNSETTLED.to_owned());
    }

    /// Whether a record with this table is addressed so that it does not reach the apply.
    fn is_for_others(&self, table: &Table) -> bool {
        table.attributes.has_address() && !Address::of(table).reaches(&self.entries)
    }

    fn record_copy(&mut self, mark: &CopyMark) -> Result<()> {
        // The copy of a range removes nothing, so its rows tell all that it does.
        if self.is_for_others(&mark.table) || mark.reason() == CopyReason::Range {
            return Ok(());
        }
        if let Some(output) = self.pipeline.rules.output_schema(&self.entries, &mark.table)?
            && let Some(index) = self.table_index(&output)
        {
            self.fail_table(index);
        }
        Ok(())
    }

    /// `after` is the cursor after the change, if apply may have passed it. Returns the index of the change's table.
    fn record(&mut self, transaction: &Transaction, change: Change, after: Option<Cursor>) -> Result<Option<usize>> {
        if change.table().is_some_and(|table| self.is_for_others(table)) {
            return Ok(None);
        }
        let Some(change) = self
            .pipeline
            .rules
            .run(&self.entries, transaction, change, Evaluation::Deterministic)?
        else {
            return Ok(None);
        };
        let Some(index) = change.table().and_then(|schema| self.table_index(schema)) else {
            return Ok(None);
        };
        match change {
            Change::Row(_) if !self.tables[index].needs_reading() => {}
            Change::Row(change) => {
                record_row_change(self.spill, &self.tables[index], &transaction.source, change, after)?
            }
            _ => self.fail_table(index),
        }
        Ok(Some(index))
    }
}

fn record_row_change(
    spill: &SpillFile,
    table: &ComparedTable,
    capture: &str,
    change: RowChange,
    after: Option<Cursor>,
) -> Result<()> {
    let order = |cursor: Cursor| (cursor.stream_offset.sequence, cursor.entries);
    let is_applied = match (after, table.cursor) {
        (Some(after), Some(applied)) => order(after) <= order(applied),
        _ => false,
    };
    let source = table.source_index(capture, &change.table);
    let indexes = table.column_indexes_in(&change.table);

    // Records that the identity of `located_by` holds `row` after the change.
    let record = |located_by: &Row, row: Row| {
        let identity = table.identity(located_by);
        // How many equal rows there are cannot be told from the stream, which may repeat what the source has shown.
        if is_applied && table.has_key(located_by) {
            let row = NewRow {
                identity,
                side: Side::Stream,
                source,
                row,
                live_row: None,
            };
            rows::add(spill, table, [row])
        } else {
            in_flight::add(spill, table, &identity)
        }
    };

    let new = change.op.has_new().then(|| project(&indexes, change.latest_row()));
    if change.op.has_old() {
        let old = project(&indexes, change.old);
        let keeps_identity = new
            .as_ref()
            .is_some_and(|new| table.identity(new) == table.identity(&old));
        if !keeps_identity {
            record(&old, Row::new())?;
        }
    }
    if let Some(new) = new {
        record(&new, new.clone())?;
    }
    Ok(())
}
