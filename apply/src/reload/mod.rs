//! What a target does with a table's copy, from its begin to its end. A first copy and a reload are one mechanism.
//!
//! - A copied row stands alone. One that cannot be written becomes an exception, and the rest of its chunk is written.
//! - A row that violates a constraint waits for the end, since the row in its way may be about to change or to go.
//! - A reload removes the rows that it does not bring. Ranges of keys cannot say which those are, since rules may
//!   change keys and databases order them differently. So the keys that arrive are recorded.
//! - A reload that somebody has asked for takes the place of the table's changes that wait in exceptions. The copy
//!   after a gap does so only for those that the gap has caused.

mod begin;
mod boundary;
mod chunk;
mod cleanup;
mod empty_history;
mod end;
mod exchange;
mod first_rows;
mod held_changes;
mod loosen;
mod null_keys;
mod parents_first;
mod postponed;
mod refused;
mod single_rows;
mod supersede;

pub(crate) use boundary::apply_copy_mark;
pub(crate) use chunk::{ChunkMode, ChunkResult, ChunkWriter, label_chunk, starts_with_truncate};
pub(crate) use empty_history::keep_histories_empty;
pub(crate) use end::{end_due_reload, find_due_end};
pub(crate) use loosen::loosen_reloaded_rows;
pub(crate) use postponed::write_postponed_before;
pub(crate) use refused::RefusedRow;
