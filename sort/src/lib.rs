//! Sorts any number of records in bounded memory, for a poll and for `compare`.
//!
//! It is an external merge sort. The `sorter` writes each full buffer to an encrypted `file` as one of several sorted
//! `runs`, and merges those. SQLite's own sorter would write hidden values to disk as they are.
//!
//! After an error, neither the file nor any sorter that has written to it may be used again.

mod entry;
mod file;
mod runs;
mod sorter;

pub use file::EncryptedFile;
pub use sorter::{Record, SortedRecords, Sorter};
