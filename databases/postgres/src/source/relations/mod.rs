//! Turns logged tuples into rows of a table's schema.
//!
//! The log names the columns as they were at the time. If they are those of the known table, which is the one that
//! capture has in its registry, the rows get its schema. If not, the table has changed unannounced, and the current
//! catalog helps to say how. A partition's rows count as its root's, in the root's order of columns.

mod cache;
mod detached;
mod infer;
mod layout;
mod logged;
mod survey;
mod truncates;
mod unannounced;
mod unlogged;

pub(super) use cache::RelationCache;
pub(super) use layout::Layout;
pub(super) use logged::{Cell, LoggedColumn, LoggedRelation, Tuple};
