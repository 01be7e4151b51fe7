//! Takes one batch through the pipeline, inside the open target transaction.
//!
//! Transactions are transformed one by one and collected, so that many can be written together. A *flush* writes those
//! that have been collected. It comes at the end, and before anything that must find them in the target.

use freshet_runtime::Stage;
use freshet_schemas::{CopyMark, Edge, Entry, Result, TransactionChunk};

use super::activity;
use super::warnings::{CopyWarnings, SourceTable};
use crate::change::{affects_whole_table, has_schema_change};
use crate::commit::{Checkpoint, Pending, PendingEntry, count_parked};
use crate::exceptions::{ExceptionBuilder, store_chunk};
use crate::outcome::Failure;
use crate::read::InputEntry;
use crate::reload::{self, ChunkWriter, starts_with_truncate};
use crate::session::Session;
use crate::transform::{ScreenedEntry, screen_batch};
use crate::write::{WorkerPool, write_transactions};

/// Whether the batch goes on.
#[derive(PartialEq, Eq)]
enum Flow {
    Continue,
    /// There is no room for another exception.
    ExceptionLimitReached,
}

pub(super) struct BatchApplier<'a, 'config> {
    pub stage: &'a Stage,
    pub session: &'a mut Session<'config>,
    pub chunk_writer: &'a mut ChunkWriter,
    pub workers: &'a mut WorkerPool<'config>,
    pub checkpoint: &'a mut Checkpoint,
    pub warnings: &'a mut CopyWarnings<'config>,
    pub pending: Pending,
}

impl BatchApplier<'_, '_> {
    /// Applies the batch, and moves the checkpoint past it.
    ///
    /// It ends early at the exception that leaves no room for another. The checkpoint is then just after that one.
    pub async fn apply(mut self, batch: Vec<InputEntry>) -> Result<()> {
        let mut entries = screen_batch(batch, &self.checkpoint.state, self.session.rules.rules()).into_iter();
        while let Some(entry) = entries.next() {
            if self.add(entry, entries.as_mut_slice()).await? == Flow::ExceptionLimitReached {
                return Ok(());
            }
            if self.checkpoint.exceptions.is_full() {
                break;
            }
            // What follows a schema change must find the tables as that leaves them.
            if self.pending.chunks.last().is_some_and(has_schema_change) {
                let flow = self.flush().await?;
                if flow == Flow::ExceptionLimitReached {
                    break;
                }
            }
        }
        self.flush().await?;
        Ok(())
    }

    /// Transforms and collects a transaction, or carries out a part of a table's copy at once.
    async fn add(&mut self, screened: ScreenedEntry, later: &mut [ScreenedEntry]) -> Result<Flow> {
        if needs_flush_before(&screened.entry) {
            let flow = self.flush().await?;
            if flow == Flow::ExceptionLimitReached {
                return Ok(flow);
            }
        }
        let mut entry = PendingEntry {
            transform_counts: None,
            reached: screened.entry.source_progress(),
            cursor: screened.cursor,
            screening: screened.screening,
        };
        match screened.entry {
            Entry::Chunk(chunk) if chunk.transaction.copy => self.apply_copied_rows(chunk, later).await?,
            Entry::Chunk(mut chunk) => match self.session.transform(&mut chunk) {
                Ok(transform_counts) => {
                    reload::keep_histories_empty(self.session, &mut chunk).await?;
                    let counters = &mut self.checkpoint.counters();
                    reload::write_postponed_before(self.session, &chunk.changes, counters).await?;
                    entry.transform_counts = Some(transform_counts);
                    self.pending.chunks.push(chunk);
                }
                Err(failure) => {
                    // Earlier transactions go first, so that exceptions are numbered in commit order.
                    if self.flush().await? == Flow::ExceptionLimitReached {
                        return Ok(Flow::ExceptionLimitReached);
                    }
                    self.store_exception(chunk, failure, false).await?;
                }
            },
            Entry::Copy(mark) => self.apply_copy_mark(mark).await?,
            Entry::Heartbeat(_) | Entry::Abandon => {}
        }
        self.pending.entries.push_back(entry);
        Ok(Flow::Continue)
    }

    /// Writes the collected transactions, and stores those that fail as exceptions.
    ///
    /// If the exception queue fills up, the transactions after that are dropped, to be read again later.
    async fn flush(&mut self) -> Result<Flow> {
        self.pending.advance_past_finished(&mut self.checkpoint.state);
        if self.pending.chunks.is_empty() {
            return Ok(self.flow());
        }
        let _writing = activity::writing(self.stage, &self.pending.chunks);
        self.offer_to_workers().await?;

        let mut pending = std::mem::take(&mut self.pending);
        let mut chunks = std::mem::take(&mut pending.chunks);
        let verdicts = write_transactions(self.session, &mut chunks, self.checkpoint.exceptions).await?;
        let mut written = Vec::with_capacity(chunks.len());
        for (chunk, verdict) in chunks.into_iter().zip(verdicts) {
            match verdict {
                Ok(handled) => {
                    pending.advance_past_written(&mut self.checkpoint.state, &chunk, &handled);
                    written.push(chunk);
                }
                Err(failure) => {
                    self.store_exception(chunk, failure, true).await?;
                    pending.advance_past_chunk(&mut self.checkpoint.state);
                }
            }
        }
        free_in_background(written);
        if !self.checkpoint.exceptions.is_full() {
            pending.advance_past_finished(&mut self.checkpoint.state);
        }
        Ok(self.flow())
    }

    /// Lets the parallel workers commit as many of the collected transactions as they can.
    async fn offer_to_workers(&mut self) -> Result<()> {
        let groups = self.workers.plan(self.session, &self.pending.chunks).await?;
        if groups.is_empty() {
            return Ok(());
        }
        self.session.state_store.commit(&self.checkpoint.state).await?;
        self.workers
            .commit_groups(self.session, groups, &mut self.pending, self.checkpoint)
            .await?;
        self.session.begin().await
    }

    /// The rows of the `later` entries may be written with the chunk's. Those entries are then left without changes, so
    /// nothing can end the batch or commit before the checkpoint has passed them.
    async fn apply_copied_rows(&mut self, mut chunk: TransactionChunk, later: &mut [ScreenedEntry]) -> Result<()> {
        let _writing = activity::writing(self.stage, std::slice::from_ref(&chunk));
        let mut chunks = vec![&mut chunk];
        for screened in later {
            let Entry::Chunk(next) = &mut screened.entry else { break };
            chunks.push(next);
        }
        let first_rows = &mut self.chunk_writer.first_rows;
        first_rows
            .write(self.session, chunks, &mut self.checkpoint.counters())
            .await?;
        if chunk.changes.is_empty() {
            return Ok(());
        }

        reload::label_chunk(self.session, &mut chunk);
        let is_replacing_all = starts_with_truncate(&chunk);
        let counters = &mut self.checkpoint.counters();
        let failed = self
            .chunk_writer
            .write_from_stream(self.session, &mut chunk, is_replacing_all, counters)
            .await?;
        if let Some(failed) = failed {
            self.store_exception(chunk, failed.failure, failed.is_transformed)
                .await?;
        }
        Ok(())
    }

    async fn apply_copy_mark(&mut self, mark: CopyMark) -> Result<()> {
        let _copying = activity::at_copy_mark(self.stage, &mark, self.session.config.mirrors);
        let table = SourceTable::of(&mark);
        let is_begin = mark.edge == Edge::Begin;
        if is_begin {
            self.warnings.remove(&table);
            // Every copy is from after the first schema. The positions that follow may be those of a new log.
            self.checkpoint.state.first_schema_position = None;
            self.session.skip_until(None);
        }
        let warning = reload::apply_copy_mark(self.session, mark, &mut self.checkpoint.counters()).await?;
        if let Some(warning) = warning {
            self.warnings.insert(table, warning);
        }
        // Only the end of a copy builds anything that could fail.
        if is_begin {
            self.warnings.show_in_status();
            return Ok(());
        }
        self.warnings.refresh(self.session).await
    }

    async fn store_exception(&mut self, chunk: TransactionChunk, failure: Failure, is_transformed: bool) -> Result<()> {
        count_parked(&mut self.checkpoint.state.progress, &chunk);
        let mut exception = ExceptionBuilder::new(self.checkpoint.exceptions.next, 0, failure, is_transformed);
        store_chunk(self.session, &mut exception, chunk).await?;
        self.checkpoint.exceptions.count_exception();
        Ok(())
    }

    fn flow(&self) -> Flow {
        if self.checkpoint.exceptions.is_full() {
            Flow::ExceptionLimitReached
        } else {
            Flow::Continue
        }
    }
}

/// Freeing many rows takes milliseconds, for which the target would wait.
fn free_in_background(chunks: Vec<TransactionChunk>) {
    const MIN_CHANGES: usize = 1_000;
    let change_count: usize = chunks.iter().map(|chunk| chunk.changes.len()).sum();
    if change_count >= MIN_CHANGES {
        tokio::task::spawn_blocking(move || drop(chunks));
    }
}

/// Whether the entry depends on which rows the target has, and on whose they are.
fn needs_flush_before(entry: &Entry) -> bool {
    match entry {
        Entry::Chunk(chunk) => chunk.transaction.copy || chunk.changes.iter().any(affects_whole_table),
        Entry::Copy(_) => true,
        Entry::Heartbeat(_) | Entry::Abandon => false,
    }
}
