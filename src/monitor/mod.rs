//! How a pipeline is doing: as read from the queue and the databases, and as a process tells of itself over HTTP.

pub mod held;
pub mod metrics;
mod routes;
mod status;

pub use routes::{listen, serve_own};
pub use status::{Observer, Status, progress_of};
