//! What the three stages share: restarting after a passing fault, stopping, pausing, rule reloading, counts, status
//! and trimming.

mod control;
mod finding;
mod once;
mod progress;
mod report;
mod stage;
mod trim;

pub use control::{Errand, MOST_MESSAGE_BYTES, Request, is_paused};
pub use finding::{Finding, Level};
pub use once::Once;
pub use progress::{Counts, Progress, StreamState};
pub use report::{REPORT_INTERVAL, Report, State};
pub use stage::{Context, Stage};
pub use trim::Trimmer;
