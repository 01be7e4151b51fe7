//! Where features meet: no row is destroyed, lost or leaked, and a failure stays its own size.

mod comparing;
mod copies;
mod leaks;
mod polls;
mod postgres_source;
mod publishing;
mod schema_changes;
mod sqlite_source;
