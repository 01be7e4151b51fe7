//! Apply's main loop. Each round is one transaction of the target.

use std::time::{Duration, Instant};

use freshet_config::ApplyConfig;
use freshet_connector::mirror::BuildScope;
use freshet_rules::Evaluator;
use freshet_runtime::{Joins, Place, Stage, State};
use freshet_schemas::{Entry, Error, Result, crash_point};

use super::activity;
use super::batch::BatchApplier;
use super::large::LargeTransaction;
use super::warnings::{CopyWarnings, SourceTable};
use crate::batch::{BatchBuilder, is_part_of_large_transaction};
use crate::commit::{Checkpoint, Pending};
use crate::exceptions::Publisher;
use crate::mirror;
use crate::outcome::ExceptionCounters;
use crate::read::{Input, InputEntry};
use crate::reload::{self, ChunkWriter};
use crate::retry;
use crate::session::Session;
use crate::state_store::StateStore;
use crate::target::requirements::unsupported_settings;
use crate::write::WorkerPool;

/// How long a change to the target's tables that breaks no statement, such as a new trigger, can go unnoticed.
const CATALOG_LIFETIME: Duration = Duration::from_secs(30);
/// How often a paused apply looks whether exceptions have been closed.
const EXCEPTIONS_POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Whether the stage goes on.
#[derive(PartialEq, Eq)]
enum Flow {
    Continue,
    Stop,
}

pub(crate) struct Applier<'a> {
    stage: &'a Stage,
    input: Input,
    session: Session<'a>,
    chunk_writer: ChunkWriter,
    workers: WorkerPool<'a>,
    checkpoint: Checkpoint,
    publisher: Publisher,
    warnings: CopyWarnings<'a>,
    catalog_read_at: Instant,
    /// The joins whose copies this attempt has asked for.
    requested_joins: Joins,
}

impl<'a> Applier<'a> {
    /// Fences any earlier apply of this name, and opens the stream at the target's checkpoint.
    pub async fn open(stage: &'a Stage, config: &'a ApplyConfig, mut state_store: StateStore) -> Result<Self> {
        let unsupported = unsupported_settings(&mut state_store.target, config, &stage.rules());
        if let Some(message) = unsupported.into_iter().next() {
            return Err(Error::usage(message));
        }
        mirror::require_first_schema(config, &mut state_store).await?;
        let mut state = state_store.take_over(&stage.lease).await?;
        let next = state_store.exceptions().next_number().await?;
        let open = state_store.exceptions().count_open().await?;
        let exceptions = ExceptionCounters {
            next,
            open,
            max_open: config.max_open_exceptions,
        };

        let mut session = Session::new(config, state_store, Evaluator::default());
        session.skip_until(state.first_schema_position);
        // An apply that recovers from a gap is not new, even if its stream is.
        if state.cursor.is_none() && state.progress.joins.is_empty() && open > 0 {
            retry::mark_exceptions_stale(&mut session).await?;
        }
        // A kill may have come between a reload's begin and the retries that follow from it.
        if open > 0 {
            session.state_store.exceptions().note_retries_due();
        }
        let mut publisher = Publisher::new(stage.context.queues.of(&config.name)?, stage.topic_set.clone());
        publisher.publish(&mut session.state_store).await?;

        stage.forget_obsolete_joins(&mut state.progress.joins);
        if state.cursor.is_none()
            && let Some(cursor) = stage.join_if_trimmed(&config.from, &mut state.progress.joins).await?
        {
            state.cursor = Some(cursor);
            session.begin().await?;
            session.state_store.commit(&state).await?;
        }
        let input = Input::open(stage, &config.from, &state).await?;
        let workers = WorkerPool::connect(stage.context.prefix(), config).await?;
        stage.connected();
        stage.request_joins(&state.progress.joins).await?;
        Ok(Self {
            requested_joins: state.progress.joins.clone(),
            stage,
            input,
            session,
            chunk_writer: ChunkWriter::default(),
            workers,
            checkpoint: Checkpoint { state, exceptions },
            publisher,
            warnings: CopyWarnings::new(stage),
            catalog_read_at: Instant::now(),
        })
    }

    /// Whether it has yet to take anything from its stream.
    pub fn is_new(&self) -> bool {
        self.checkpoint.state.progress.reached.is_none()
    }

    /// Runs until the stage stops. A target transaction that is open at that point is never committed.
    pub async fn run(mut self) -> Result<()> {
        self.report_progress();
        self.retry_unbuilt().await?;
        loop {
            self.retry_released().await?;
            if self.pause_while_full().await? == Flow::Stop {
                return Ok(());
            }
            self.end_due_reloads().await?;
            // The end of a reload can release exceptions too.
            self.retry_released().await?;

            let Some(first) = self.next_entry().await? else {
                return Ok(());
            };
            let exceptions_before = self.checkpoint.exceptions;
            self.begin().await?;
            if is_part_of_large_transaction(&first.entry) {
                if self.apply_large_transaction(first).await? == Flow::Stop {
                    return Ok(());
                }
            } else {
                self.apply_batches(first).await?;
            }
            self.commit().await?;

            if self.checkpoint.exceptions != exceptions_before {
                crash_point("exception-stored");
                self.publish_exceptions().await?;
            }
        }
    }

    /// Waits for the next entry. `None` means that it is time to stop.
    async fn next_entry(&mut self) -> Result<Option<InputEntry>> {
        let stop = self.stage.stop();
        let stream = &self.session.config.from;
        let cursor = self.checkpoint.state.cursor;
        tokio::select! {
            biased;
            () = stop.cancelled() => Ok(None),
            entry = self.input.next() => Ok(Some(entry?)),
            drained = self.stage.context.drained(stream, cursor) => {
                drained?;
                Ok(None)
            }
        }
    }

    async fn begin(&mut self) -> Result<()> {
        let _beginning = self.stage.activity(Place::Database, "beginning a transaction");
        self.use_latest_rules();
        self.session.begin().await?;
        if self.catalog_read_at.elapsed() > CATALOG_LIFETIME {
            self.session.invalidate_tables();
            self.session.state_store.writer_store().refresh().await?;
            self.warnings.refresh(&mut self.session).await?;
            self.catalog_read_at = Instant::now();
        }
        self.recount_exceptions().await
    }

    /// Applies the batch that starts with `first`, and any further ones that belong in the same target transaction.
    async fn apply_batches(&mut self, first: InputEntry) -> Result<()> {
        let mut builder = BatchBuilder::new(&*self.session.state_store.target, &self.input);
        let mut next = Some(builder.first_batch(first, &mut self.input));
        while let Some(batch) = next {
            let applying = self.stage.activity(Place::Database, "applying a batch");
            let applier = BatchApplier {
                stage: self.stage,
                session: &mut self.session,
                chunk_writer: &mut self.chunk_writer,
                workers: &mut self.workers,
                checkpoint: &mut self.checkpoint,
                warnings: &mut self.warnings,
                pending: Pending::default(),
            };
            applier.apply(batch).await?;
            drop(applying);
            next = self.next_batch(&mut builder).await;
        }
        Ok(())
    }

    /// Waits for another batch for the open transaction. `None` means that it is time to commit.
    async fn next_batch(&mut self, builder: &mut BatchBuilder) -> Option<Vec<InputEntry>> {
        if self.checkpoint.exceptions.is_full() {
            return None;
        }
        let stop = self.stage.stop();
        tokio::select! {
            biased;
            () = stop.cancelled() => None,
            batch = builder.next_batch(&mut self.input) => batch,
            _ = self.stage.context.drained(&self.session.config.from, self.checkpoint.state.cursor) => None,
        }
    }

    /// Applies a transaction chunk by chunk. If one fails, everything is rolled back and read again, to be stored as an
    /// exception. So the transaction is never in memory as a whole.
    async fn apply_large_transaction(&mut self, first: InputEntry) -> Result<Flow> {
        let _applying = self.stage.activity(Place::Stage, "applying a large transaction");
        let mut large = LargeTransaction::new(&self.checkpoint);
        let mut current = first;
        loop {
            large.note_entry(&current.entry);
            let Entry::Chunk(chunk) = current.entry else {
                // The transaction has been abandoned.
                self.checkpoint.state.cursor = Some(current.cursor);
                self.session.restart_transaction().await?;
                return Ok(Flow::Continue);
            };
            let is_last = chunk.last;
            let writing = activity::writing(self.stage, std::slice::from_ref(&chunk));
            if let Some(failed) = large.apply(&mut self.session, &mut self.chunk_writer, chunk).await? {
                self.session.restart_transaction().await?;
                self.rewind_input().await?;
                large = LargeTransaction::as_exception(&self.checkpoint, failed);
            } else if is_last {
                large.finish(&mut self.checkpoint, current.cursor);
                return Ok(Flow::Continue);
            }
            drop(writing);
            crash_point("between-pieces");
            let _waiting = self
                .stage
                .activity(Place::Stage, "waiting for the rest of a large transaction");
            let Some(next) = self.next_entry().await? else {
                return Ok(Flow::Stop);
            };
            current = next;
        }
    }

    async fn commit(&mut self) -> Result<()> {
        let _committing = self.stage.activity(Place::Database, "committing");
        self.checkpoint.state.forget_passed_first_schema();
        self.session.skip_until(self.checkpoint.state.first_schema_position);
        self.session.state_store.commit(&self.checkpoint.state).await?;
        let cursor = self.checkpoint.state.cursor;
        self.input.report_committed(cursor);
        self.stage
            .status
            .set_committed_cursor(&self.session.config.from, cursor);
        self.stage.progressed();
        self.report_progress();

        let joins = &self.checkpoint.state.progress.joins;
        if *joins != self.requested_joins {
            self.stage.request_joins(joins).await?;
            self.requested_joins = joins.clone();
        }
        Ok(())
    }

    /// Waits while `max_open_exceptions` are open.
    async fn pause_while_full(&mut self) -> Result<Flow> {
        if !self.checkpoint.exceptions.is_full() {
            return Ok(Flow::Continue);
        }
        let cause = match self.checkpoint.exceptions.max_open {
            1 => "an exception is open".to_owned(),
            max => format!("{max} exceptions are open, which is `max_open_exceptions`"),
        };
        let message = format!("apply is paused because {cause}. Run `freshet exceptions retry` or `discard`");
        tracing::warn!("{message}");
        self.stage.status.set_state(State::Paused, Some(message));
        if self.stage.context.once.is_some() {
            return Ok(Flow::Stop);
        }

        while self.checkpoint.exceptions.is_full() {
            let sleep = tokio::time::sleep(EXCEPTIONS_POLL_INTERVAL);
            let slept = self.stage.stop().run_until_cancelled_owned(sleep).await;
            if slept.is_none() {
                return Ok(Flow::Stop);
            }
            self.recount_exceptions().await?;
            self.report_progress();
        }
        self.stage.status.set_state(State::Running, None);
        self.publish_exceptions().await?;
        // The last batch may have been cut short.
        self.rewind_input().await?;
        Ok(Flow::Continue)
    }

    /// Notices the exceptions that a command has closed meanwhile.
    async fn recount_exceptions(&mut self) -> Result<()> {
        if self.checkpoint.exceptions.open == 0 {
            return Ok(());
        }
        let open = self.session.state_store.exceptions().count_open().await?;
        if open != self.checkpoint.exceptions.open {
            self.checkpoint.exceptions.open = open;
            // A retry may have altered tables, and with them what is known of their copies.
            self.session.invalidate_tables();
            self.session.state_store.writer_store().read().await?;
        }
        Ok(())
    }

    /// Retries the exceptions that a reload has freed of their cause, or of what they waited for.
    async fn retry_released(&mut self) -> Result<()> {
        let are_due = self.session.state_store.exceptions().take_retries_due();
        if !are_due {
            return Ok(());
        }
        let _retrying = self.stage.activity(Place::Database, "retrying released exceptions");
        self.use_latest_rules();
        let mut walk = retry::Walk::new(retry::RetryRequest::released_only());
        loop {
            let outcomes = walk.step(&mut self.session, &mut self.chunk_writer).await?;
            if outcomes.is_none() {
                break;
            }
        }
        self.recount_exceptions().await?;
        self.report_progress();
        self.publish_exceptions().await
    }

    /// Tries again to build the indexes and foreign keys of a mirror that have failed.
    async fn retry_unbuilt(&mut self) -> Result<()> {
        let config = self.session.config;
        if !config.mirrors {
            return Ok(());
        }
        let _building = self
            .stage
            .activity(Place::Database, "building indexes and checking foreign keys");
        self.session.begin().await?;
        let target = &mut self.session.state_store.target;
        mirror::build(config, target, BuildScope::Failed).await?;
        target.commit().await?;
        self.warnings.refresh(&mut self.session).await
    }

    /// Ends the reloads whose end had to wait for exceptions that are closed now. Each has a transaction of its own.
    async fn end_due_reloads(&mut self) -> Result<()> {
        let _finishing = self
            .stage
            .activity(Place::Database, "finishing the copies that were due");
        while reload::find_due_end(&mut self.session.state_store).await?.is_some() {
            let ended = reload::end_due_reload(&mut self.session, &mut self.checkpoint.counters()).await?;
            if let Some(end) = ended {
                let table = SourceTable::of(&end.mark);
                self.warnings.remove(&table);
                if let Some(warning) = end.warning {
                    self.warnings.insert(table, warning);
                }
            }
            self.session.state_store.commit(&self.checkpoint.state).await?;
            self.warnings.show_in_status();
        }
        Ok(())
    }

    fn use_latest_rules(&mut self) {
        let rule_counts = &mut self.checkpoint.state.progress.rules;
        self.session.rules.set_rules(self.stage.rules(), rule_counts);
    }

    /// Reads the stream again from the checkpoint.
    async fn rewind_input(&mut self) -> Result<()> {
        self.input = Input::open(self.stage, &self.session.config.from, &self.checkpoint.state).await?;
        Ok(())
    }

    async fn publish_exceptions(&mut self) -> Result<()> {
        let _publishing = self.stage.activity(Place::Database, "publishing exceptions");
        self.publisher.publish(&mut self.session.state_store).await
    }

    /// Updates the status and the metrics. Call it only while the checkpoint is as it was committed.
    fn report_progress(&mut self) {
        let delta = self.checkpoint.state.progress.take_delta();
        self.stage.record_commit(delta);
        self.stage.status.set_open_exceptions(self.checkpoint.exceptions.open);
    }
}
