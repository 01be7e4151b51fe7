//! PostgreSQL 14 and later, as a source and as a target.
//!
//! Every database's crate has these parts:
//!
//! - `connector` is the entry point, and opens everything else.
//! - `dialect` says what PostgreSQL can do, and what its types are in standard words.
//! - `catalog` reads the definition of a table, with the SQL in `catalog_query` and `types`.
//! - `reader` lists and scans tables, with the SQL in `scan_query`, `digests` and `sequences`.
//! - `objects` describes and compares whole schemas, for `mirror`.
//! - `source` captures changes, with a folder for each method: `redo` and `triggers`.
//! - `target` applies changes, with a file for each of the connector's traits.
//! - `mirror` reads the whole schema and the large objects, for a target that mirrors them.
//! - `cutover` makes the tables refuse writes, and hands sequences and materialized views over.
//!
//! They stand on these:
//!
//! - `address`, `libpq`, `server` and `session` lead from an address to a connection.
//! - `catalog_client` keeps the plans of the catalog queries that come once for each table.
//! - `provider` knows the hosted services, and words the advice for each.
//! - `values` and `binary` convert values to and from PostgreSQL's text and binary forms.
//! - `inheritance` and `large_objects` cover two features that only PostgreSQL has.
//! - `constants`, `errors` and `sql` are small things that all parts share.
//!
//! The product uses only [`CONNECTOR`]. The other exports are for tests and the fuzzer.

mod address;
pub mod binary;
mod catalog;
mod catalog_client;
mod catalog_query;
mod connector;
mod constants;
mod cutover;
mod dialect;
mod digests;
mod errors;
mod inheritance;
mod large_objects;
mod libpq;
mod mirror;
mod objects;
mod provider;
mod reader;
mod scan_query;
mod self_test;
mod sequences;
mod server;
mod session;
mod source;
mod sql;
mod target;
mod types;
pub mod values;
mod waits;

pub use address::PostgresAddress;
pub use connector::CONNECTOR;
pub use session::Endpoint;
pub use types::ColumnType;
