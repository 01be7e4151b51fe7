//! The objects of a schema, such as types, indexes and views, for `schema_changes = "mirror"` and `compare --schema`.
//!
//! No DDL is ever replayed. One query, `describe.sql`, describes any object at either end. `plan` then makes the SQL
//! that takes the target's object to the source's description.
//!
//! - `description` is what that query gives, `queries` assembles it, and `catalog` runs it.
//! - `logging` has the source's event trigger run it on what each command has touched.
//! - `spelling` keeps two spellings of one expression from passing for a difference.
//! - `trust` finds the code that would lend the target's user's rights to another role.
//! - `unrelated` keeps the tables that only a mirror has from passing for one.
//! - `compare` does all this for two whole databases. `crate::target::objects` does it for each change of the stream.

pub(crate) mod catalog;
mod compare;
pub(crate) mod description;
pub(crate) mod logging;
pub(crate) mod plan;
mod queries;
pub(crate) mod spelling;
pub(crate) mod trust;
mod unrelated;

pub(crate) use compare::{compare, refusals};
