//! PostgreSQL as a source: Freshet does it no harm, and no value or setting of it stops capture.

mod connections;
mod encodings;
mod identities;
mod nested_changes;
mod proxy;
