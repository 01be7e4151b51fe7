//! PostgreSQL at either end of `freshet cutover`.
//!
//! `guard` makes the tables refuse writes, with the SQL in `objects` and the waits in `writers` and `standby`.
//! `handover` sets sequences and refreshes materialized views.

mod guard;
mod handover;
mod objects;
mod session;
mod standby;
mod writers;

pub(crate) use guard::{has_unfinished_cutover, is_closed_for, read_record};
pub(crate) use session::PostgresCutover;
