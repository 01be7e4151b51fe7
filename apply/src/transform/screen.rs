//! Takes the changes of tables that may hold hidden data out of the stream, before the rules or an exception see them.

use freshet_queue::Cursor;
use freshet_rules::{Lineage, RuleSet};
use freshet_runtime::{Counters, Joins, LastMessages, Progress};
use freshet_schemas::{Entry, TransactionChunk};

use crate::change::has_schema_change;
use crate::read::InputEntry;
use crate::state_store::ApplyState;

pub(crate) struct ScreenedEntry {
    pub entry: Entry,
    /// Where the checkpoint is to be after the entry.
    pub cursor: Cursor,
    pub screening: Screening,
}

/// What screening an entry does to the checkpoint, once that has moved past the entry.
pub(crate) struct Screening {
    lineage: Lineage,
    /// The counts of the changes that were taken out.
    removed: Counters,
    /// The joins after the entry, if it has changed them.
    joins: Option<Joins>,
    messages: LastMessages,
}

impl Screening {
    /// Screens the chunk in place, and adds what it learns about tables to `lineage`.
    pub fn of_chunk(lineage: &mut Lineage, rules: &RuleSet, chunk: &mut TransactionChunk) -> Self {
        let mut removed = Counters::default();
        if !lineage.is_empty() || has_schema_change(chunk) {
            let transaction = &chunk.transaction;
            let changes = std::mem::take(&mut chunk.changes).into_iter();
            chunk.changes = changes
                .filter_map(|change| removed.screen(lineage, rules, transaction, change))
                .collect();
        }
        Self {
            lineage: lineage.clone(),
            removed,
            joins: None,
            messages: LastMessages::of(&chunk.transaction),
        }
    }

    fn without_changes(lineage: &Lineage) -> Self {
        Self {
            lineage: lineage.clone(),
            removed: Counters::default(),
            joins: None,
            messages: LastMessages::default(),
        }
    }

    pub fn add_to(mut self, progress: &mut Progress) {
        progress.count(self.removed.drain());
        progress.lineage = self.lineage;
        progress.last_messages.add(self.messages);
        if let Some(joins) = self.joins {
            progress.joins = joins;
        }
    }
}

/// Screens each entry of a batch. `state` is the checkpoint before the batch.
pub(crate) fn screen_batch(batch: Vec<InputEntry>, state: &ApplyState, rules: &RuleSet) -> Vec<ScreenedEntry> {
    let mut lineage = state.progress.lineage.clone();
    let mut previous_cursor = state.cursor;
    let mut screened = Vec::with_capacity(batch.len());
    for InputEntry {
        mut entry,
        cursor,
        joins,
    } in batch
    {
        if let Entry::Copy(mark) = &entry {
            let before_release = Screening::without_changes(&lineage);
            let catch_up = lineage.release(rules, mark);
            if let Some(chunk) = catch_up
                && let Some(previous_cursor) = previous_cursor
            {
                // The checkpoint stays before the mark until that has passed too.
                screened.push(ScreenedEntry {
                    entry: Entry::Chunk(chunk),
                    cursor: previous_cursor,
                    screening: before_release,
                });
            }
            if !lineage.admits_copy_mark(mark) {
                // This entry only moves the cursor.
                entry = Entry::Abandon;
            }
        }
        let screening = match &mut entry {
            Entry::Chunk(chunk) => Screening::of_chunk(&mut lineage, rules, chunk),
            _ => Screening::without_changes(&lineage),
        };
        screened.push(ScreenedEntry {
            entry,
            cursor,
            screening: Screening { joins, ..screening },
        });
        previous_cursor = Some(cursor);
    }
    screened
}
