//! Builds a log by polling, for `method = "timestamp"` and `method = "diff"`, on any database that has a reader.
//!
//! A poll reads all tables in one snapshot and compares them with the state file. In one transaction of that file it
//! records what it has seen and the changes that it has found. The file is then a log like any other: the stream reads
//! a poll as one transaction, and it is purged once the queue has it. So a crash loses nothing and repeats nothing. If
//! the file is lost, every table is copied again.
//!
//! ```text
//! source ─► poller ─► table_poll ─► scan ─► row_differ ─► recorder ─► state_file ─► stream ─► capture's loop
//!           all       one table     its     changed       changes     rows and      events
//!           tables                  rows    rows                      changes
//! ```
//!
//! `watermark` says from which timestamp a scan starts, and `merge` pairs its rows with the stored ones. `ordering`
//! sorts a poll's changes by the tables' `constraints`. `snapshot` gives the rows for a copy, and `installer` serves
//! `freshet check` and `teardown`.
//!
//! The rules run after the file, so it must not hold what they hide. Of such a table it has a `summary` in place of
//! each row, and its changes are encrypted by `cipher` while they wait.

mod catalog;
mod cipher;
mod constraints;
mod conversion;
mod installer;
mod merge;
mod ordering;
mod poller;
mod recorder;
mod row_differ;
mod scan;
mod snapshot;
mod source;
mod state_file;
mod stream;
mod summary;
mod table_poll;
mod watermark;

pub(crate) use snapshot::PollSnapshot;
pub(crate) use source::PolledSource;
pub(crate) use stream::PollStream;
