//! PostgreSQL as a target.
//!
//! `connection` has the struct, its transactions and its savepoints. The connector's other traits are in `catalog`,
//! `writer`, `state`, `reload`, `row_access` and `handler_sql`.
//!
//! Rows go from `writer` to `row_sets`, which has `statement` build the SQL and `pipeline` send it. Schema changes go
//! from `catalog` to `create` and `alter`, or under `mirror` to `objects`. `shapes` keeps the SQL for the next set.
//! A mirror gets its schema from `first_schema`, and its indexes from `unbuilt`. `unchecked` lets its old rows in.
//! `untrusted` keeps out the code that would run with this user's rights.
//! `portable` makes the other objects of a source of another kind.

mod alter;
mod catalog;
mod check;
mod connection;
mod create;
mod errors;
mod extensions;
mod first_schema;
mod fit;
mod handler_sql;
mod objects;
mod partitions;
mod pipeline;
mod portable;
mod reload;
mod retype;
mod retyping;
mod row_access;
mod row_sets;
mod shapes;
mod state;
mod statement;
mod table;
mod unbuilt;
mod unchecked;
mod untrusted;
mod user_types;
mod writer;

pub(crate) use connection::PostgresTarget;
