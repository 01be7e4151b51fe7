//! The *write* step: executes chunks inside the target's open transaction.
//!
//! `chunks` is the way in. It does what every write needs before and after, and lets the `scheduler` choose for each
//! chunk between `bulk` statements and the `row` path, where the handlers run. Schema changes go from there to `ddl`.
//! `parallel` does all this on several connections at once.

mod bulk;
mod chunks;
mod context;
mod ddl;
mod exchange;
mod history;
mod parallel;
mod row;
mod scheduler;
mod script;
mod script_requests;
mod statements;
#[cfg(test)]
mod tests;

pub(crate) use chunks::{write_chunks, write_transactions};
pub(crate) use ddl::run_postponed_checks;
pub(crate) use ddl::{fill_later_columns, fill_later_columns_of_all};
pub(crate) use exchange::may_remove_briefly;
pub(crate) use parallel::WorkerPool;
pub(crate) use scheduler::Grouping;
