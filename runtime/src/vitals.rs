//! What a process knows of its own entries without asking a server, for its metrics and its health.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use freshet_schemas::Time;

use crate::{LastError, State, TableCounts};

#[derive(Clone, Default)]
pub struct Vitals {
    /// Nothing while it stands by.
    pub state: Option<State>,
    /// The source's time of the last transaction or heartbeat that has been committed.
    pub reached: Option<Time>,
    /// Since the process started, as Prometheus expects of a counter.
    pub tables: TableCounts,
    pub errors: u64,
    pub last_error: Option<LastError>,
    pub has_rules_error: bool,
    pub open_exceptions: Option<u64>,
}

/// By the entry's name.
#[derive(Clone, Default)]
pub struct Board(Arc<Mutex<BTreeMap<String, Vitals>>>);

impl Board {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<String, Vitals>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn read(&self, entry: &str) -> Vitals {
        self.lock().get(entry).cloned().unwrap_or(Vitals { state: Some(State::Starting), ..Vitals::default() })
    }

    pub(crate) fn edit(&self, entry: &str, edit: impl FnOnce(&mut Vitals)) {
        edit(self.lock().entry(entry.to_owned()).or_default());
    }
}
