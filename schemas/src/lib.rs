//! The record types that every part of Freshet shares, and their encodings as Avro and JSON.
//!
//! A [`Message`] holds [`Entry`] values. Most entries are a [`TransactionChunk`] of [`Change`] values, and a row change
//! holds one [`Value`] for each [`Column`] of its [`Table`].

// What a stream carries.
mod address;
mod change;
mod entry;
mod join;
mod message;
mod object_change;
mod partition;
mod position;
mod schema_change;
mod time;

// The definition of a table.
mod attributes;
mod column;
mod name;
mod pattern;
mod table;
mod user_type;
mod widening;

// Values, and what their text forms mean.
mod decimal;
mod jsonb;
mod kind;
mod moment;
mod value;

// Encodings.
mod codec;
pub mod json;

// These are not about records. They are here because every other crate depends on this one.
mod error;
mod support;

pub use address::{Address, Addresser, Audience};
pub use attributes::{CopyReason, ForeignKey, TableAttributes};
pub use change::{Change, Op, RowChange, Truncate, UserMessage};
pub use codec::{Decoder, EncodedChanges, EncodedEntry, EncodedRow, MessageBuilder, RowRun, encode};
pub use column::Column;
pub use decimal::{MAX_DIGITS, decimal};
pub use entry::{CopyMark, Edge, Entry, Heartbeat, Transaction, TransactionChunk};
pub use error::{Error, ErrorKind, Result, Severity};
pub use join::JoinMark;
pub use kind::Kind;
pub use message::{Fragment, MAX_MESSAGE_BYTES, Message};
pub use moment::Moment;
pub use name::QualifiedName;
pub use object_change::{Extent, ObjectChange, SchemaObject};
pub use partition::Partition;
pub use pattern::{NewName, Pattern, SCRATCH_PREFIX};
pub use position::{Position, Unit};
pub use schema_change::{SchemaAction, SchemaChange};
pub use support::{Inode, crash_point, read_text, read_text_file, test_limit};
pub use table::{MAX_COLUMNS, Table, TableSchema};
pub use time::Time;
pub use user_type::{TypeForm, UserType};
pub use value::{Row, Value, pack, pack_into, unpack};
pub use widening::holds_every_value;
