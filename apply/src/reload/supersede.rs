//! Lets a reload take the place of its table's changes in open exceptions.
//!
//! A reload brings the table as all earlier changes have left it. If those changes stayed as they are, they would hold
//! the reload's rows, and could never be retried after it.

use freshet_connector::target::Cause;
use freshet_schemas::{Change, Op, Result, TransactionChunk};
use serde_json::json;

use super::held_changes::{gives_or_frees_name, last_held_change, last_held_name_change};
use super::loosen::{add_reloaded_table, push_loosened};
use crate::exceptions::{ChangeListing, store_write_set, transformed_schema};
use crate::ownership::Share;
use crate::session::Session;
use crate::state_store::{ChunkReader, ClosedState, RELEASED, StateStore, StoredException, WriterRecord};

/// What becomes of the changes that a reload takes the place of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Superseding {
    Drop,
    /// They stay, and no longer depend on what the target has. This is for a table that keeps deleted rows.
    Loosen,
    /// Only what was sent in expectation of the copy goes. It has met rows that the gap had left out of date.
    DropUpsertsAndErases,
    /// The same, for a table from which the copy does not simply remove the rows that the source has deleted.
    DropUpserts,
}

impl Superseding {
    fn takes(self, change: &Change) -> bool {
        match (self, change) {
            (Self::Drop, Change::Row(_) | Change::Truncate(_)) | (Self::Loosen, Change::Row(_)) => true,
            (Self::DropUpsertsAndErases, Change::Row(row)) => matches!(row.op, Op::Upsert | Op::Erase),
            (Self::DropUpserts, Change::Row(row)) => row.op == Op::Upsert,
            _ => false,
        }
    }
}

/// Whether the table's earlier upserts and erases must stay because of this change, which stays too.
fn needs_earlier_changes(change: &Change) -> bool {
    match change {
        // These two succeed whatever row the target has.
        Change::Row(row) => !matches!(row.op, Op::Upsert | Op::Erase),
        Change::Truncate(_) => true,
        other => gives_or_frees_name(other),
    }
}

pub(super) async fn supersede_exceptions(
    session: &mut Session<'_>,
    writer: &WriterRecord,
    share: Share,
    superseding: Superseding,
) -> Result<()> {
    let last_kept = match superseding {
        // Before such a change, the name may be another table's.
        Superseding::Drop | Superseding::Loosen => last_held_name_change(session, &writer.table).await?,
        Superseding::DropUpsertsAndErases | Superseding::DropUpserts => {
            last_held_change(session, &writer.table, needs_earlier_changes).await?
        }
    };
    let mut after = last_kept.map_or(0, |position| position.exception - 1);
    while let Some(number) = session
        .state_store
        .exceptions()
        .next_in_table(&writer.table, after)
        .await?
    {
        after = number;
        let exception = StoredException::read(&mut session.state_store, number).await?;
        let is_transformed = exception.is_transformed();
        let first_change = match last_kept {
            Some(position) if position.exception == number => position.index + 1,
            _ => 0,
        };
        if is_transformed || superseding != Superseding::Loosen {
            let rewrite = Rewrite {
                writer,
                share,
                superseding,
                is_transformed,
                first_change,
            };
            rewrite.apply(session, exception).await?;
        } else if first_change == 0 {
            loosen_at_retry(&mut session.state_store, exception, writer).await?;
        }
    }
    Ok(())
}

/// Rules must see the changes as the source has made them, so these are loosened only once the rules have run.
async fn loosen_at_retry(
    state_store: &mut StateStore,
    exception: StoredException,
    writer: &WriterRecord,
) -> Result<()> {
    let mut report = exception.report;
    if report["source"] != writer.source {
        return Ok(());
    }
    add_reloaded_table(&mut report, &writer.origin);
    state_store.exceptions().note_retries_due();
    state_store
        .exceptions()
        .revise(exception.number, &[RELEASED], &report)
        .await
}

/// What a reload does to one exception.
struct Rewrite<'a> {
    writer: &'a WriterRecord,
    share: Share,
    superseding: Superseding,
    is_transformed: bool,
    /// The changes before the one with this index stay.
    first_change: u64,
}

/// What a first reading of an exception has found.
#[derive(Default)]
struct Survey {
    chunk_count: usize,
    change_count: u64,
    superseded: u64,
    /// How many of the superseded changes come before the one that has failed.
    superseded_before_cause: u64,
    /// This is also true if the report blames no particular change.
    is_cause_superseded: bool,
}

impl Rewrite<'_> {
    async fn apply(&self, session: &mut Session<'_>, exception: StoredException) -> Result<()> {
        let number = exception.number;
        let failed_change = exception.report["change_index"].as_u64();
        let survey = self.survey(session, number, failed_change).await?;
        let superseded = survey.superseded;
        if superseded == 0 {
            return Ok(());
        }
        session.state_store.exceptions().note_retries_due();
        let id = session.state_store.exception_id(number);
        tracing::info!(
            "the reload of {} takes the place of {superseded} changes of {id}",
            self.writer.table
        );

        let is_worth_retrying = survey.is_cause_superseded || exception.has_cause(Cause::Held);
        let drops = self.superseding != Superseding::Loosen;
        let mut report = exception.report;
        report["superseded"] = json!(report["superseded"].as_u64().unwrap_or(0) + superseded);
        if drops && superseded == survey.change_count {
            return session
                .state_store
                .exceptions()
                .close(number, report, ClosedState::Discarded)
                .await;
        }

        let listing = self.rewrite_chunks(session, number, survey.chunk_count).await?;
        listing.write_into(&mut report);
        if drops && !survey.is_cause_superseded {
            report["change_index"] = json!(failed_change.map(|index| index - survey.superseded_before_cause));
        }
        let waits_for: &[i64] = if is_worth_retrying { &[RELEASED] } else { &[] };
        session
            .state_store
            .exceptions()
            .revise(number, waits_for, &report)
            .await
    }

    async fn survey(&self, session: &mut Session<'_>, number: i64, failed_change: Option<u64>) -> Result<Survey> {
        let mut survey = Survey {
            is_cause_superseded: failed_change.is_none(),
            ..Survey::default()
        };
        let mut chunks = ChunkReader::new(number);
        while let Some(chunk) = chunks.next(&mut session.state_store).await? {
            for change in &chunk.changes {
                let index = survey.change_count;
                if self.supersedes(session, &chunk, change, index) {
                    survey.superseded += 1;
                    survey.is_cause_superseded |= failed_change == Some(index);
                    survey.superseded_before_cause += u64::from(failed_change > Some(index));
                }
                survey.change_count += 1;
            }
            survey.chunk_count += 1;
        }
        Ok(survey)
    }

    /// Drops or loosens the superseded changes, and stores the write set of what is left.
    async fn rewrite_chunks(
        &self,
        session: &mut Session<'_>,
        number: i64,
        chunk_count: usize,
    ) -> Result<ChangeListing> {
        session.state_store.exceptions().delete_write_set(number).await?;
        let mut listing = ChangeListing::default();
        let mut index = 0;
        let mut chunks = ChunkReader::new(number);
        for _ in 0..chunk_count {
            let Some(mut chunk) = chunks.next(&mut session.state_store).await? else {
                break;
            };
            for change in std::mem::take(&mut chunk.changes) {
                if !self.supersedes(session, &chunk, &change, index) {
                    chunk.changes.push(change);
                } else if let Change::Row(row) = change
                    && self.superseding == Superseding::Loosen
                {
                    push_loosened(&mut chunk.changes, row);
                }
                index += 1;
            }
            listing.add(&chunk);
            store_write_set(session, number, &chunk, self.is_transformed).await?;
            session.state_store.exceptions().replace_chunk(number, chunk).await?;
        }
        Ok(listing)
    }

    /// Whether the reload takes the place of a change. `index` counts from the start of its transaction.
    fn supersedes(&self, session: &Session<'_>, chunk: &TransactionChunk, change: &Change, index: u64) -> bool {
        if index < self.first_change || !self.superseding.takes(change) {
            return false;
        }
        let Some(table) = change.table() else { return false };
        let Some(table) = transformed_schema(&session.rules, table, self.is_transformed) else {
            return false;
        };
        let is_own = self.share == Share::All || table.origin() == self.writer.origin;
        chunk.transaction.source == self.writer.source
            && is_own
            && session.state_store.name_of(&table) == self.writer.table
    }
}
