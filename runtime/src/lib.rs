//! What the three stages share: restarting after a passing fault, stopping, rule reloading, counts and status.

mod finding;
mod once;
mod progress;
mod report;
mod stage;

pub use finding::{Finding, Level};
pub use once::Once;
pub use progress::{Counts, Progress};
pub use report::{REPORT_INTERVAL, Report, State};
pub use stage::{Context, Stage};
