//! The *commit* step: keeps the checkpoint in step with what the open target transaction has written.
//!
//! The checkpoint moves past an entry of the stream only when that entry, and each one before it, has been written or
//! stored as an exception. So it is right to commit at any point between two source transactions.
//!
//! This module does no I/O. The loop gives the checkpoint to `StateStore::commit`, which writes it and commits.

use std::collections::{HashMap, VecDeque};

use freshet_queue::Cursor;
use freshet_runtime::{CounterKey, Counts, Progress};
use freshet_schemas::{Change, Position, Time, TransactionChunk};

use crate::change::{row_of, table_runs};
use crate::outcome::{ExceptionCounters, Handled};
use crate::state_store::ApplyState;
use crate::transform::{Screening, TransformCounts};

/// How far apply has got, including the work of the open target transaction.
pub(crate) struct Checkpoint {
    /// This is stored in the target with each commit.
    pub state: ApplyState,
    /// Only apply opens exceptions, so between its transactions `open` can only have fallen.
    pub exceptions: ExceptionCounters,
}

/// The counts that applying a copy adds to.
pub(crate) struct Counters<'a> {
    pub progress: &'a mut Progress,
    pub exceptions: &'a mut ExceptionCounters,
}

impl Checkpoint {
    pub fn counters(&mut self) -> Counters<'_> {
        Counters {
            progress: &mut self.state.progress,
            exceptions: &mut self.exceptions,
        }
    }
}

/// What an entry of the stream does to the checkpoint, once that moves past it.
pub(crate) struct PendingEntry {
    /// This is set if the entry is a transaction that has yet to be written.
    pub transform_counts: Option<TransformCounts>,
    /// The position and the time that the source had reached.
    pub reached: Option<(Position, Time)>,
    /// The cursor after the entry.
    pub cursor: Cursor,
    pub screening: Screening,
}

/// The entries of a batch that the checkpoint has not moved past yet, in order.
#[derive(Default)]
pub(crate) struct Pending {
    pub entries: VecDeque<PendingEntry>,
    /// One for each entry that has `transform_counts`.
    pub chunks: Vec<TransactionChunk>,
}

impl Pending {
    /// Moves the checkpoint past the first entries, as far as they have nothing to write.
    pub fn advance_past_finished(&mut self, state: &mut ApplyState) {
        while self
            .entries
            .front()
            .is_some_and(|entry| entry.transform_counts.is_none())
        {
            self.advance_past_entry(state);
        }
    }

    /// Moves the checkpoint past the next chunk, which has been written, and counts its changes.
    pub fn advance_past_written(&mut self, state: &mut ApplyState, chunk: &TransactionChunk, handled: &Handled) {
        count_written(&mut state.progress, chunk, handled);
        self.advance_past_chunk(state);
    }

    /// Moves the checkpoint past the next chunk, whose changes have been counted already.
    pub fn advance_past_chunk(&mut self, state: &mut ApplyState) {
        self.advance_past_finished(state);
        self.advance_past_entry(state);
    }

    fn advance_past_entry(&mut self, state: &mut ApplyState) {
        let Some(entry) = self.entries.pop_front() else {
            return;
        };
        entry.screening.add_to(&mut state.progress);
        if let Some(transform_counts) = &entry.transform_counts {
            count_transformed(&mut state.progress, transform_counts);
        }
        state.cursor = Some(entry.cursor);
        state.progress.reached = entry.reached.or(state.progress.reached);
    }
}

/// Counts the changes that the rules filtered, and the rules that matched.
pub(crate) fn count_transformed(progress: &mut Progress, transform_counts: &TransformCounts) {
    let filtered = transform_counts.filtered.iter();
    progress.count(filtered.map(|key| (key.clone(), Counts::FILTERED)));
    transform_counts.matches.add_to(&mut progress.rules);
}

/// Counts each change of a written chunk as either delivered or resolved.
pub(crate) fn count_written(progress: &mut Progress, chunk: &TransactionChunk, handled: &Handled) {
    let mut resolved = HashMap::<_, u64>::new();
    for key in &handled.resolved {
        *resolved.entry(key.clone()).or_default() += 1;
    }
    for (change, delivered) in table_runs(&chunk.changes).flat_map(count_by_op) {
        let key = CounterKey::of(change);
        let mut counts = Counts {
            delivered,
            ..Counts::default()
        };
        if let Some(remaining) = resolved.get_mut(&key) {
            counts.resolved = counts.delivered.min(*remaining);
            counts.delivered -= counts.resolved;
            *remaining -= counts.resolved;
        }
        progress.count([(key.in_transaction(&chunk.transaction), counts)]);
    }
    handled.matches.add_to(&mut progress.rules);
}

/// The first change of each operation in a run of one table, and how many changes have that operation.
fn count_by_op(run: &[Change]) -> Vec<(&Change, u64)> {
    let op_of = |change: &Change| row_of(change).map(|row| row.op);
    let mut counts: Vec<(&Change, u64)> = Vec::new();
    for change in run {
        match counts.iter_mut().find(|(first, _)| op_of(first) == op_of(change)) {
            Some((_, count)) => *count += 1,
            None => counts.push((change, 1)),
        }
    }
    counts
}

/// Counts the changes of a chunk that is stored as an exception.
pub(crate) fn count_parked(progress: &mut Progress, chunk: &TransactionChunk) {
    let keys = chunk.changes.iter().map(CounterKey::of);
    progress.count(keys.map(|key| (key.in_transaction(&chunk.transaction), Counts::PARKED)));
}
