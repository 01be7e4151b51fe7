//! Chooses how each chunk is written: in bulk where that succeeds, row by row where not, and not at all if it is held.
//!
//! A bulk attempt that fails is rolled back. If it shows which chunks are to blame, those go row by row, and the ones
//! between them in bulk again. Otherwise the range is halved.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use freshet_connector::target::Cause;
use freshet_rules::Hook;
use freshet_schemas::{Change, Op, QualifiedName, Result, TableSchema, TransactionChunk};

use super::bulk::{BulkOutcome, BulkWriter};
use super::context::WriteContext;
use super::exchange::write_by_exchange;
use super::row::RowWriter;
use crate::hold::Holds;
use crate::outcome::{ExceptionCounters, Failure, Handled, Verdict};
use crate::target::{Destinations, TargetConnection};
use crate::transform::history::is_incomplete;

/// How the chunks of one write relate to each other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Grouping {
    /// They are transactions. One that fails holds those that depend on it.
    Transactions,
    /// They are copied rows, and each stands alone.
    SingleRows,
    /// They are tried in bulk first, even where triggers or foreign keys act.
    OneStatement,
}

/// Chunks that are still to be written, by their indexes.
enum Task {
    Bulk(Range<usize>),
    RowByRow(usize),
}

pub(super) struct Scheduler<'a> {
    context: &'a WriteContext<'a>,
    chunks: &'a [TransactionChunk],
    destinations: Destinations,
    holds: Holds<'a>,
    exceptions: ExceptionCounters,
    grouping: Grouping,
    /// A stack, with the earliest chunks on top.
    tasks: Vec<Task>,
    verdicts: Vec<Verdict>,
    /// The tables that have been looked up again after an error.
    refreshed_tables: HashSet<QualifiedName>,
}

impl<'a> Scheduler<'a> {
    pub fn new(
        context: &'a WriteContext<'a>,
        chunks: &'a [TransactionChunk],
        destinations: Destinations,
        holds: Holds<'a>,
        exceptions: ExceptionCounters,
        grouping: Grouping,
    ) -> Self {
        let row_by_row = match grouping {
            Grouping::Transactions | Grouping::SingleRows => unfit_for_bulk(context, chunks, &destinations),
            Grouping::OneStatement => Vec::new(),
        };
        let mut scheduler = Self {
            context,
            chunks,
            destinations,
            holds,
            exceptions,
            grouping,
            tasks: Vec::new(),
            verdicts: Vec::new(),
            refreshed_tables: HashSet::new(),
        };
        scheduler.schedule(0..chunks.len(), &row_by_row);
        scheduler
    }

    #[cfg(test)]
    pub fn schedule_all_row_by_row(&mut self) {
        self.tasks = (0..self.chunks.len()).rev().map(Task::RowByRow).collect();
    }

    /// Returns a verdict for each chunk, up to the failure that fills the exception queue.
    pub async fn run(mut self, target: &mut TargetConnection) -> Result<Vec<Verdict>> {
        while let Some(task) = self.tasks.pop() {
            match task {
                Task::Bulk(range) => self.run_bulk(target, range).await?,
                Task::RowByRow(index) => self.run_row_by_row(target, index).await?,
            }
        }
        Ok(self.verdicts)
    }

    /// Schedules the chunks at the ascending indexes `row_by_row` on their own, and the rest of the range in bulk.
    fn schedule(&mut self, range: Range<usize>, row_by_row: &[usize]) {
        let mut end = range.end;
        for &index in row_by_row.iter().rev() {
            self.tasks.push(Task::Bulk(index + 1..end));
            self.tasks.push(Task::RowByRow(index));
            end = index;
        }
        self.tasks.push(Task::Bulk(range.start..end));
    }

    async fn run_bulk(&mut self, target: &mut TargetConnection, range: Range<usize>) -> Result<()> {
        if let Some(held) = range.clone().find(|&index| self.holds.check(index).is_some()) {
            self.schedule(range, &[held]);
            return Ok(());
        }
        let writer = BulkWriter {
            context: self.context,
            chunks: &self.chunks[range.clone()],
            destinations: &self.destinations,
        };
        match writer.attempt(target).await? {
            BulkOutcome::Written(handled) => self.verdicts.extend(handled.into_iter().map(Ok)),
            BulkOutcome::Rejected(offsets) => {
                let indexes: Vec<_> = offsets.into_iter().map(|offset| range.start + offset).collect();
                self.schedule(range, &indexes);
            }
            BulkOutcome::Failed if range.len() == 1 => self.tasks.push(Task::RowByRow(range.start)),
            BulkOutcome::Failed => {
                let middle = range.start + range.len() / 2;
                self.tasks.push(Task::Bulk(middle..range.end));
                self.tasks.push(Task::Bulk(range.start..middle));
            }
        }
        Ok(())
    }

    async fn run_row_by_row(&mut self, target: &mut TargetConnection, index: usize) -> Result<()> {
        let chunk = &self.chunks[index];
        let mut verdict = match self.holds.check(index) {
            Some(held) => Err(held),
            None => self.attempt_rows(target, chunk).await?,
        };
        if matches!(&verdict, Err(failure) if failure.error.kind == Cause::Constraint) {
            let exchanged = Box::pin(write_by_exchange(target, self.context, chunk, &self.destinations)).await?;
            verdict = exchanged.unwrap_or(verdict);
        }
        if let Err(failure) = &mut verdict {
            let destination = failed_table(chunk, failure).and_then(|table| self.destinations.get(table));
            failure.key = destination.map(|destination| destination.key.clone());
            if self.grouping == Grouping::Transactions {
                self.holds
                    .add_exception(index, self.exceptions.next, &self.destinations);
            }
            self.exceptions.count_exception();
            if self.exceptions.is_full() {
                self.tasks.clear();
            }
        }
        self.verdicts.push(verdict);
        Ok(())
    }

    /// Writes a chunk row by row under a savepoint, and tries again as long as that may help.
    async fn attempt_rows(&mut self, target: &mut TargetConnection, chunk: &TransactionChunk) -> Result<Verdict> {
        let mut last_retried_change = None;
        loop {
            target.savepoint().await?;
            let writer = RowWriter::new(target, self.context, chunk, Handled::default());
            let failure = match writer.apply_chunk(&self.destinations).await? {
                Ok(handled) => {
                    target.release_savepoint().await?;
                    return Ok(Ok(handled));
                }
                Err(failure) => failure,
            };
            target.rollback_to_savepoint().await?;

            let Some(table) = failed_table(chunk, &failure) else {
                return Ok(Err(failure));
            };
            let cause = failure.error.kind;
            if !cause.is_conflict() && !self.refreshed_tables.contains(&table.name) {
                // The table may have been altered since it was last looked up.
                self.refreshed_tables.insert(table.name.clone());
                target.invalidate(Some(table));
                let destination = target.prepare(table).await?;
                self.destinations.insert(table, destination);
            } else if cause == Cause::Constraint && failure.change > last_retried_change {
                // A row that somebody was inserting at that moment shows now, as a conflict that a handler can take.
                last_retried_change = failure.change;
            } else {
                return Ok(Err(failure));
            }
        }
    }
}

fn failed_table<'c>(chunk: &'c TransactionChunk, failure: &Failure) -> Option<&'c TableSchema> {
    chunk.changes[failure.change?].table()
}

/// What keeps the changes of a table from going in bulk.
#[derive(Clone, Copy)]
struct BulkLimits {
    /// A DML handler or a trigger must see each change.
    runs_code: bool,
    /// The target may find another row by a key than the source means.
    has_inexact_key: bool,
}

/// The indexes of the chunks that must be written row by row.
fn unfit_for_bulk(context: &WriteContext, chunks: &[TransactionChunk], destinations: &Destinations) -> Vec<usize> {
    let mut limits_by_table = foldhash::HashMap::default();
    let mut is_unfit = |change: &Change| {
        let Change::Row(row) = change else { return true };
        let limits = *limits_by_table
            .entry(Arc::as_ptr(&row.table).addr())
            .or_insert_with(|| {
                let destination = destinations.get(&row.table);
                let has_triggers_or_foreign_keys =
                    destination.is_some_and(|destination| destination.has_triggers_or_foreign_keys);
                BulkLimits {
                    runs_code: has_triggers_or_foreign_keys || context.handler(Hook::Dml, change).is_some(),
                    has_inexact_key: destination.is_some_and(|destination| !destination.inexact_key.is_empty()),
                }
            });
        limits.runs_code || (limits.has_inexact_key && row.op != Op::Insert) || is_incomplete(row)
    };
    (0..chunks.len())
        .filter(|&index| chunks[index].changes.iter().any(&mut is_unfit))
        .collect()
}
