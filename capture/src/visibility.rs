//! The transactions that the stream has had, and that a snapshot of the source may still lack.
//!
//! PostgreSQL logs a commit before it shows, by any length of time while the commit waits for a synchronous standby.
//! A copy from a snapshot that lacks it would undo it at the target. The ids are in the checkpoint, so a restart
//! does not forget them.

use serde::{Deserialize, Serialize};

use crate::state::Unseen;

/// Beyond this many, the source is asked which still matter.
const MOST_STORED: usize = 200;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct PassedIds(Vec<u32>);

impl PassedIds {
    pub fn add(&mut self, id: u32) {
        self.0.push(id);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_long(&self) -> bool {
        self.0.len() > MOST_STORED
    }

    /// Forgets those that a snapshot has, since every later one has them too.
    pub fn keep_unseen(&mut self, unseen: Option<&Unseen>) {
        self.0.retain(|id| unseen.is_some_and(|unseen| unseen.includes(*id)));
    }
}
