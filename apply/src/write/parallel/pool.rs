//! The connections that write in parallel.

use std::sync::Arc;
use std::time::{Duration, Instant};

use freshet_config::ApplyConfig;
use freshet_connector::target::Access;
use freshet_rules::{Evaluator, Handler, Hook, RuleSet};
use freshet_schemas::{Change, Error, Result, TransactionChunk};
use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;

use super::plan::{Job, ParallelGroup, plan};
use crate::change::row_of;
use crate::commit::{Checkpoint, Pending};
use crate::exceptions::WriteSet;
use crate::outcome::{ExceptionCounters, Handled};
use crate::ownership::GuardedTable;
use crate::session::Session;
use crate::state_store::StateStore;
use crate::target::Destinations;
use crate::target::requirements::NO_PARALLELISM;
use crate::write::chunks::{log_conflicts, write_unguarded};

/// The weight of a row that needs a statement of its own. A row in a bulk statement weighs 1.
const SINGLE_ROW_WEIGHT: usize = 32;
const FIRST_BACKOFF: Duration = Duration::from_secs(10);
const MAX_BACKOFF: Duration = Duration::from_secs(600);

pub(crate) struct WorkerPool<'a> {
    workers: Vec<Session<'a>>,
    /// The main session's catalog version when the workers last dropped what they knew of the tables.
    catalog_version: u64,
    /// After an error, which may mean that two workers waited for each other, they are not used for a while.
    paused_until: Instant,
    next_backoff: Duration,
}

/// How far a group has been committed.
struct GroupOutcome {
    committed_chunks: usize,
    is_complete: bool,
    first_error: Option<Error>,
}

impl<'a> WorkerPool<'a> {
    /// The pool is empty unless `parallelism` is set and the target supports it.
    pub async fn connect(prefix: &str, config: &'a ApplyConfig) -> Result<Self> {
        let mut workers = Vec::new();
        if config.parallelism > 1 {
            for number in 1..=config.parallelism {
                let mut state_store = StateStore::open(prefix, config, Access::Write).await?;
                if !state_store.target.become_worker(number).await? {
                    tracing::warn!("{NO_PARALLELISM}");
                    break;
                }
                workers.push(Session::new(config, state_store, Evaluator::default()));
            }
        }
        Ok(Self {
            workers,
            catalog_version: 0,
            paused_until: Instant::now(),
            next_backoff: FIRST_BACKOFF,
        })
    }

    /// Returns groups for as many of the first chunks as are worth writing in parallel. That may be none.
    pub async fn plan(&mut self, main: &mut Session<'_>, chunks: &[TransactionChunk]) -> Result<Vec<ParallelGroup>> {
        let is_available = !self.workers.is_empty() && Instant::now() >= self.paused_until;
        if !is_available || chunks.len() < 2 {
            return Ok(Vec::new());
        }
        let guarded = main.registry().guarded_tables(chunks).await?;
        let destinations = Destinations::of(&mut main.state_store.target, chunks).await?;
        let jobs = leading_jobs(chunks, &guarded, &destinations, main.rules.rules());
        let mut groups = plan(&jobs, self.workers.len());
        // The main connection can write a last lone slice together with the rest.
        groups.pop_if(|group| group.len() == 1);
        Ok(groups)
    }

    /// Commits the groups as far as it can, and takes their chunks out of `pending`.
    ///
    /// `main` must have no open transaction.
    pub async fn commit_groups(
        &mut self,
        main: &mut Session<'_>,
        groups: Vec<ParallelGroup>,
        pending: &mut Pending,
        checkpoint: &mut Checkpoint,
    ) -> Result<()> {
        if self.catalog_version != main.catalog_version() {
            self.catalog_version = main.catalog_version();
            for worker in &mut self.workers {
                worker.state_store.target.record_ddl_in_transaction();
            }
        }
        if main.state_store.writers.has_gaps() {
            // A worker that knows of a gap reads the writers again whenever it needs them.
            for worker in &mut self.workers {
                if !worker.state_store.writers.has_gaps() {
                    worker.state_store.writer_store().read().await?;
                }
            }
        }
        let mut chunks = std::mem::take(&mut pending.chunks);
        let mut committed_chunks = 0;
        let mut is_complete = true;
        for group in groups {
            let outcome = self.commit_group(main, group, &chunks, pending, checkpoint).await?;
            committed_chunks += outcome.committed_chunks;
            if let Some(error) = outcome.first_error {
                self.back_off(&error);
            }
            if !outcome.is_complete {
                is_complete = false;
                break;
            }
        }
        pending.chunks = chunks.split_off(committed_chunks);
        if is_complete {
            self.next_backoff = FIRST_BACKOFF;
        }
        Ok(())
    }

    /// Writes the slices of a group at the same time, and commits them in order up to the first that fails.
    async fn commit_group(
        &mut self,
        main: &mut Session<'_>,
        group: ParallelGroup,
        chunks: &[TransactionChunk],
        pending: &mut Pending,
        checkpoint: &mut Checkpoint,
    ) -> Result<GroupOutcome> {
        let exceptions = checkpoint.exceptions;
        let mut attempts = FuturesOrdered::new();
        for (worker, range) in self.workers.iter_mut().zip(group) {
            let slice = &chunks[range];
            attempts.push_back(async move {
                let written = attempt_slice(worker, slice, exceptions).await;
                (worker, slice, written)
            });
        }

        let mut outcome = GroupOutcome {
            committed_chunks: 0,
            is_complete: true,
            first_error: None,
        };
        while let Some((worker, slice, written)) = attempts.next().await {
            match written {
                Ok(Some(mut handled)) if outcome.is_complete => {
                    log_conflicts(worker, &mut handled).await?;
                    for (chunk, handled) in slice.iter().zip(&handled) {
                        pending.advance_past_written(&mut checkpoint.state, chunk, handled);
                    }
                    main.state_store
                        .commit_on(&mut worker.state_store, &checkpoint.state)
                        .await?;
                    outcome.committed_chunks += slice.len();
                }
                written => {
                    outcome.is_complete = false;
                    if let Err(error) = written {
                        outcome.first_error.get_or_insert(error);
                    }
                    worker.state_store.target.rollback().await?;
                    // A table that it has created is gone again.
                    worker.invalidate_tables();
                }
            }
        }
        Ok(outcome)
    }

    fn back_off(&mut self, error: &Error) {
        let backoff = self.next_backoff;
        tracing::warn!("applying with one connection for {backoff:?}, since one of several met this: {error}");
        self.paused_until = Instant::now() + backoff;
        self.next_backoff = MAX_BACKOFF.min(2 * backoff);
    }
}

/// Writes a slice in a new transaction, which it leaves open. `None` means that a chunk would become an exception.
async fn attempt_slice(
    worker: &mut Session<'_>,
    slice: &[TransactionChunk],
    mut exceptions: ExceptionCounters,
) -> Result<Option<Vec<Handled>>> {
    worker.begin().await?;
    // This ends the attempt at its first failure.
    exceptions.max_open = exceptions.open + 1;
    let verdicts = write_unguarded(worker, slice, exceptions).await?;
    Ok(verdicts.into_iter().map(Result::ok).collect())
}

/// Returns a job for each chunk, up to the first that only the main connection can write.
fn leading_jobs(
    chunks: &[TransactionChunk],
    guarded: &[GuardedTable],
    destinations: &Destinations,
    rules: &Arc<RuleSet>,
) -> Vec<Job> {
    let mut weights_by_table = foldhash::HashMap::default();
    let mut weight_of = |change: &Change| {
        // A change that is not of one row can depend on anything.
        let row = row_of(change)?;
        // Only the main connection keeps track of copies, and of whose rows are whose.
        if guarded.iter().any(|table| table.has(row)) {
            return None;
        }
        *weights_by_table
            .entry(Arc::as_ptr(&row.table).addr())
            .or_insert_with(|| {
                let destination = destinations.get(&row.table)?;
                // A script can depend on anything too.
                let hooks = [Hook::Dml, Hook::Conflict, Hook::Error];
                if hooks
                    .into_iter()
                    .any(|hook| Handler::find(rules, hook, change).is_some())
                {
                    return None;
                }
                Some(if destination.has_triggers_or_foreign_keys {
                    SINGLE_ROW_WEIGHT
                } else {
                    1
                })
            })
    };
    let mut jobs = Vec::new();
    for chunk in chunks {
        let weight: Option<usize> = chunk.changes.iter().map(&mut weight_of).sum();
        let Some(weight) = weight else { break };
        let write_set = WriteSet::of(chunk, destinations);
        jobs.push(Job { write_set, weight });
    }
    jobs
}
