//! Compares an apply's target with its sources, while both are being written.
//!
//! The source is read, and its rows go through the rules. Once apply has passed that moment, the target is read, in one
//! snapshot with apply's cursor. The stream up to that cursor then says what has become of each row that has changed
//! since the source was read. So lag causes no difference, and a busy row is compared like any other. Where the stream
//! cannot tell, the row is read again in a further round. A row that no round could decide is not called equal.
//!
//! Both sides are sorted in a temporary file, so the databases need not agree on an order, and memory is bounded.
//!
//! After a repair the tables are compared again, and only that says what has been repaired.
//!
//! The steps are `discovery`, and `digests`, which shows rows to be equal without fetching them. In each round of a
//! `batch` follow `source`, `target`, `stream` and `matching`, and at the end `repair` and `report`. `comparer` wires
//! them together. `range` limits all this to some rows. `mapping` tells other commands which table goes where.

mod batch;
mod comparer;
mod counts;
mod difference;
mod digests;
mod discovery;
mod extra_rows;
mod large_objects;
mod mapping;
mod matching;
mod owners;
mod pipeline;
mod range;
mod repair;
mod report;
mod row_group;
mod rule_chain;
mod sequences;
mod source;
mod spill;
mod stages;
mod stream;
mod table;
mod target;
mod topology;

pub use comparer::Comparer;
pub use counts::CompareCounts;
pub use difference::{Difference, DifferenceKind};
pub use digests::DigestCheck;
pub use mapping::{LeftTable, TableMapping};
pub use range::{Condition, Range, RangeRows, check_at_source};
pub use repair::CompareMode;
pub use report::Observer;
pub use sequences::LaggingSequence;
pub use table::ComparedTable;
