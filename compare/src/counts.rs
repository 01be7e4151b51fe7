//! What a comparison has found of one table.

use serde::Serialize;

/// `source_rows - missing + extra + kept` is `target_rows`, give or take `changing`.
#[derive(Clone, Default, Serialize)]
pub struct CompareCounts {
    /// The rows that the rules let through, as the stream has changed them by the time that the target is read.
    pub source_rows: u64,
    pub target_rows: u64,
    pub missing: u64,
    pub extra: u64,
    pub differing: u64,
    /// Rows that the source lacks, and the target rightly has.
    pub kept: u64,
    /// Rows that could not be compared, since a change of them is on its way.
    pub changing: u64,
    /// Source rows that have the same key as an earlier one, where the target has room for one only.
    pub colliding: u64,
    pub repaired: u64,
    /// Rows that were right before the repair, and are not after it.
    pub newly_differing: u64,
    /// How many rows have been fetched from the two ends in all rounds. Those that digests show to be equal are not.
    pub fetched_rows: u64,
    pub missing_table: bool,
    pub missing_columns: Vec<String>,
    /// Large objects that rows refer to, and that the target lacks or has with other content.
    pub missing_large_objects: u64,
    /// Why there is nothing to compare.
    pub skipped: Option<String>,
    /// Why the table could not be compared.
    pub error: Option<String>,
}

impl CompareCounts {
    pub fn differences(&self) -> u64 {
        self.missing + self.extra + self.differing
    }

    /// Whether the table has been shown to be equal, or been made so.
    pub fn is_equal(&self) -> bool {
        self.differences() == self.repaired
            && self.changing == 0
            && self.newly_differing == 0
            && !self.missing_table
            && self.missing_columns.is_empty()
            && self.missing_large_objects == 0
    }
}

/// The rows that a digest or a round has found as they should be. Later rounds do not look at them again.
#[derive(Clone, Copy, Default)]
pub(crate) struct SettledRows {
    pub equal: u64,
    pub kept: u64,
}
