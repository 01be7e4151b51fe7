//! Oracle at either end of `freshet cutover`. `guard` makes the tables refuse writes, with the SQL in `triggers`, and
//! `handover` reads and advances sequences.

mod guard;
mod handover;
mod triggers;

pub use guard::{OracleCutover, read_record};
