//! The contracts between Freshet's stages and a kind of database, and the plain data that crosses them.
//!
//! A database crate exports one [`Connector`]. The configuration uses it to turn an address into a [`Database`],
//! which opens the rest: a [`reader::Reader`] for copies and comparisons, a [`source::Source`] for capture, and a
//! [`target::Target`] for apply. What differs between databases without a connection is in their [`Dialect`].

mod connector;
pub mod cutover;
mod database;
mod description;
mod dialect;
pub mod digest;
mod finding;
pub mod mirror;
mod options;
pub mod origin;
pub mod partition_bounds;
pub mod portable;
pub mod reader;
mod schema_drift;
mod secret;
pub mod self_test;
pub mod source;
mod sql;
pub mod target;
mod type_capacity;
mod wait;

pub use connector::{Connector, Connectors, is_key_values};
pub use database::{Database, SessionTag};
pub use description::{ColumnIdentity, PartitionAttachment, StorageLayout, TableDescription};
pub use dialect::{Capabilities, Dialect, NameCase, StandardType};
pub use finding::{Finding, Level};
pub use options::{OptionKind, OptionScope, OptionSpec, OptionValue, Options};
pub use schema_drift::{SchemaDifference, SchemaDrift};
pub use secret::Secret;
pub use sql::{column_list, join, literal, qualified, quote};
pub use type_capacity::TypeCapacity;
pub use wait::{DatabaseWait, WaitCause};
