//! The *batch* step: decides which entries of the stream go into one target transaction.
//!
//! Normally that is one batch: the entries that are already waiting. Under a backlog, and for a target with a commit
//! interval, further batches go into the same transaction, by the same rules.

use std::time::Duration;

use freshet_connector::target::Target;
use freshet_schemas::{Entry, test_limit};
use tokio::time::Instant;

use crate::change::{has_object_change, has_schema_change};
use crate::read::{Input, InputEntry, READ_AHEAD_BYTES};

/// A transaction of this many bytes commits before its interval has passed, since a target may keep all of it
/// in memory.
const MAX_TRANSACTION_BYTES: usize = 32 << 20;
/// The target idles during each commit. So under a backlog a transaction takes further batches for this long.
const BACKLOG_INTERVAL: Duration = Duration::from_millis(200);

/// Where rows come from. The target records one origin for each of its transactions.
struct Origin {
    source: String,
    path: Vec<String>,
}

/// Builds the batches of one target transaction.
pub(crate) struct BatchBuilder {
    origin: Option<Origin>,
    /// Where DDL commits on its own, a schema change goes alone, since no other transaction may be replayed after it.
    isolates_ddl: bool,
    /// Set when the transaction has such a schema change.
    is_closed: bool,
    commit_interval: Duration,
    begun: Instant,
    input_bytes_at_begin: usize,
    /// Whether the last batch was about as large as a batch can be.
    has_backlog: bool,
}

impl BatchBuilder {
    pub fn new(target: &dyn Target, input: &Input) -> Self {
        Self {
            origin: None,
            isolates_ddl: !target.dialect().capabilities().transactional_ddl,
            is_closed: false,
            commit_interval: target.commit_interval(),
            begun: Instant::now(),
            input_bytes_at_begin: input.received_bytes(),
            has_backlog: false,
        }
    }

    /// Returns `first`, with the waiting entries that may follow it.
    pub fn first_batch(&mut self, first: InputEntry, input: &mut Input) -> Vec<InputEntry> {
        self.is_closed = self.must_go_alone(&first.entry);
        self.origin = origin_of(&first.entry).map(|(source, path)| Origin {
            source: source.to_owned(),
            path: path.to_vec(),
        });

        let mut batch = vec![first];
        if !self.is_closed {
            self.add_waiting(&mut batch, input);
        }
        batch
    }

    /// Waits for more entries for the same transaction. `None` means that it is time to commit.
    /// Cancelling the wait loses nothing.
    pub async fn next_batch(&mut self, input: &mut Input) -> Option<Vec<InputEntry>> {
        let is_full = input.received_bytes() - self.input_bytes_at_begin >= MAX_TRANSACTION_BYTES;
        if self.is_closed || is_full {
            return None;
        }
        let deadline = self.begun + self.commit_interval;
        if Instant::now() < deadline {
            // An error of the input comes up again after the commit.
            let Ok(Ok(())) = tokio::time::timeout_at(deadline, input.wait()).await else {
                return None;
            };
        } else if !self.has_backlog || self.begun.elapsed() >= backlog_interval() {
            return None;
        }

        let mut batch = Vec::new();
        self.add_waiting(&mut batch, input);
        if batch.is_empty() { None } else { Some(batch) }
    }

    fn add_waiting(&mut self, batch: &mut Vec<InputEntry>, input: &mut Input) {
        let bytes_before = input.received_bytes();
        loop {
            if input.received_bytes() - bytes_before < READ_AHEAD_BYTES {
                input.try_refill();
            }
            self.has_backlog = input.received_bytes() - bytes_before >= READ_AHEAD_BYTES / 2;
            let Some(next) = input.next_if(|entry| self.accepts(entry)) else {
                return;
            };
            if self.origin.is_none()
                && let Some((source, path)) = origin_of(&next.entry)
            {
                self.origin = Some(Origin {
                    source: source.to_owned(),
                    path: path.to_vec(),
                });
            }
            batch.push(next);
        }
    }

    fn accepts(&self, entry: &Entry) -> bool {
        let has_other_origin = match (&self.origin, origin_of(entry)) {
            (Some(own), Some((source, path))) => own.source != source || own.path != path,
            _ => false,
        };
        let needs_new_transaction =
            is_part_of_large_transaction(entry) || entry.begins_keyless_copy() || self.must_go_alone(entry);
        !has_other_origin && !needs_new_transaction
    }

    fn must_go_alone(&self, entry: &Entry) -> bool {
        let Entry::Chunk(chunk) = entry else { return false };
        // Some objects, such as an enum's new label, can be used only once they are committed.
        has_object_change(chunk) || (self.isolates_ddl && has_schema_change(chunk))
    }
}

fn backlog_interval() -> Duration {
    test_limit("backlog-milliseconds").map_or(BACKLOG_INTERVAL, Duration::from_millis)
}

/// The source and the path of what the entry writes.
fn origin_of(entry: &Entry) -> Option<(&str, &[String])> {
    match entry {
        Entry::Chunk(chunk) => Some((&chunk.transaction.source, &chunk.transaction.path)),
        Entry::Copy(mark) => Some((&mark.source, &[])),
        Entry::Heartbeat(_) | Entry::Abandon => None,
    }
}

pub(crate) fn is_part_of_large_transaction(entry: &Entry) -> bool {
    matches!(entry, Entry::Chunk(chunk) if !chunk.is_whole())
}
