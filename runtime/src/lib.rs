//! What the three stages share: restarting after a passing fault, stopping, pausing, rule reloading, counts, status
//! and trimming.

mod control;
mod finding;
mod once;
mod progress;
mod report;
mod stage;
mod tally;
mod trim;
mod vitals;

pub use control::{Errand, MOST_MESSAGE_BYTES, Request, is_paused};
pub use finding::{Finding, Level};
pub use once::Once;
pub use progress::{Advance, Counts, Progress, StreamState};
pub use report::{CopyProgress, LastError, REPORT_INTERVAL, Report, State};
pub use stage::{Context, Stage};
pub use tally::{Heading, TableCounts, Tally};
pub use trim::Trimmer;
pub use vitals::{Board, Vitals};
