//! The SQLite file in which a polling capture keeps the rows that it has seen, and the changes that the queue lacks.
//!
//! `format` creates it, and `file` is the connection. `stored_tables` with `rows`, and `changes`, read and write its
//! two halves. `sorter` puts rows into its order, through a temporary file beside it.

pub(super) mod changes;
mod error;
mod file;
mod format;
pub(super) mod rows;
mod sorter;
pub(super) mod stored_tables;

pub(super) use error::{damaged, unpack_row};
pub(super) use file::StateFile;
pub(super) use sorter::Sorter;
pub(super) use stored_tables::{RowFormat, StoredTable};
