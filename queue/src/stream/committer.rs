//! Runs a stream's commits in the background, one at a time, and paces them.

use std::time::Duration;

use freshet_schemas::{Error, Result};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until};

use crate::contract::{KeyedState, Publication, Record, Writer};

/// A commit costs the broker milliseconds, whatever its size. So the next commit is delayed for as long as this one's
/// bytes take at this rate. A slower flow never notices, and a faster one gets ever larger commits.
const PACING_BYTES_PER_SECOND: f64 = 4e6;
const MAX_PACING_DELAY: Duration = Duration::from_millis(100);

/// Everything that one commit writes.
pub(super) struct Commit {
    pub records: Vec<Record>,
    pub publications: Vec<Publication>,
    pub keyed_state: KeyedState,
    pub checkpoint: Vec<u8>,
    /// The size of the records and the publications.
    pub bytes: usize,
}

pub(super) struct Committer {
    /// The writer is missing while a commit has it, and after a commit has failed.
    idle_writer: Option<Box<dyn Writer>>,
    in_flight: Option<JoinHandle<Result<Box<dyn Writer>>>>,
    next_commit_at: Instant,
}

impl Committer {
    pub fn new(writer: Box<dyn Writer>) -> Self {
        Self {
            idle_writer: Some(writer),
            in_flight: None,
            next_commit_at: Instant::now(),
        }
    }

    /// Starts a commit. Call [`Self::wait`] for the previous one first.
    pub fn start(&mut self, commit: Commit) -> Result<()> {
        let Some(mut writer) = self.idle_writer.take() else {
            return Err(Error::transient("an earlier commit to the queue failed"));
        };
        writer.put_keyed_state(commit.keyed_state);
        if !commit.publications.is_empty() {
            writer.publish(commit.publications)?;
        }

        let delay = Duration::from_secs_f64(commit.bytes as f64 / PACING_BYTES_PER_SECOND);
        self.next_commit_at = Instant::now() + delay.min(MAX_PACING_DELAY);
        self.in_flight = Some(tokio::spawn(async move {
            writer.commit(commit.records, commit.checkpoint).await?;
            Ok(writer)
        }));
        Ok(())
    }

    /// Waits for the commit in flight, if there is one. Cancelling the wait loses nothing.
    pub async fn wait(&mut self) -> Result<()> {
        let Some(task) = &mut self.in_flight else {
            return Ok(());
        };
        let joined = task.await;
        self.in_flight = None;
        let committed = joined.map_err(|error| Error::fatal(format!("a commit to the queue failed: {error}")))?;
        self.idle_writer = Some(committed?);
        Ok(())
    }

    /// Lets the next commit start as soon as the one in flight is done.
    pub fn end_pacing_delay(&mut self) {
        self.next_commit_at = Instant::now();
    }

    pub fn is_committing(&self) -> bool {
        self.in_flight.is_some()
    }

    pub fn is_busy(&self) -> bool {
        let is_running = self.in_flight.as_ref().is_some_and(|task| !task.is_finished());
        is_running || Instant::now() < self.next_commit_at
    }

    pub fn pacing_delay(&self) -> impl Future<Output = ()> + use<> {
        let deadline = self.next_commit_at;
        async move {
            if Instant::now() < deadline {
                sleep_until(deadline).await;
            }
        }
    }
}
