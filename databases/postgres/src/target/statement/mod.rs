//! Builds the SQL that writes a set of rows.
//!
//! Values go as one array for each column, in the column's own type where they can, and otherwise as text. They are
//! unnested into the relation `d`, whose column `n` numbers the rows. The target's row is `t`.
//!
//! A statement answers with the numbers of the rows whose precondition held, or only with their count.

mod actions;
mod builder;
mod copy;
mod encoding;
mod query;

pub(super) use actions::{clear_deleted, find, needs_reinsert, reinsert, write, write_counted};
pub(super) use copy::{CopyIn, copy_as_text, copy_in, may_copy};
pub(super) use encoding::Array;
pub(super) use query::{Query, Text, printed, read_printed, target_column};
