//! What comes of writing a chunk. The steps of the pipeline pass these types to each other.

use std::collections::{HashMap, HashSet};

use freshet_connector::target::DataError;
use freshet_rules::Matches;
use freshet_runtime::CounterKey;
use freshet_schemas::Row;
use serde_json::Value as Json;

use crate::change::ChangeId;
use crate::conflict::Winner;

/// A chunk is either written whole, or not at all.
pub(crate) type Verdict = Result<Handled, Failure>;

/// What the handlers did for a chunk that was written.
#[derive(Default)]
pub(crate) struct Handled {
    /// The counter of each change that a handler resolved.
    pub resolved: Vec<CounterKey>,
    /// The entries for the log of resolved conflicts.
    pub records: Vec<Json>,
    /// How often each scripted handler ran.
    pub matches: Matches,
    /// The changes that met a conflict, and which side won it.
    pub conflicts: HashMap<ChangeId, Winner>,
    /// The changes that wait for the end of their table's copy.
    pub postponed: HashSet<ChangeId>,
    /// The changes that the row path passes over, since their rows are written after all others.
    pub exchanged: HashSet<ChangeId>,
    /// The statements of scripts that have committed at once.
    pub ddl_statements: Vec<String>,
}

/// Why a chunk could not be written.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub error: Box<DataError>,
    /// The index of the failed change in the chunk. It is `None` if the failure came at the chunk's end.
    pub change: Option<usize>,
    /// The columns by which the change's row is found, if apply got far enough to know them.
    pub key: Option<Vec<usize>>,
    /// The target's row, if a conflict found one.
    pub found: Option<Row>,
    /// The numbers of the exceptions that the chunk is held behind, in order.
    pub waits_for: Vec<i64>,
}

impl Failure {
    pub fn new(error: DataError, change: Option<usize>) -> Self {
        Self {
            error: error.into(),
            change,
            key: None,
            found: None,
            waits_for: Vec::new(),
        }
    }
}

/// The exceptions that come before the chunks being written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ExceptionCounters {
    /// The number that the first chunk to fail will get.
    pub next: i64,
    pub open: u64,
    /// Writing ends with the failure that makes `open` reach this.
    pub max_open: u64,
}

impl ExceptionCounters {
    pub fn count_exception(&mut self) {
        self.next += 1;
        self.open += 1;
    }

    pub fn is_full(&self) -> bool {
        self.open >= self.max_open
    }

    /// Returns counters with which a write goes on, however many of its chunks fail.
    pub fn without_limit(self) -> Self {
        Self {
            max_open: u64::MAX,
            ..self
        }
    }
}

/// Why chunks are being written now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WriteReason {
    /// They have just arrived.
    Stream,
    /// They belong to an exception that is being retried.
    Retry,
    /// They have waited for the end of their table's copy.
    Postponed,
}
