//! `method = "redo"` on PostgreSQL: a logical replication slot, a publication, and the `pgoutput` plug-in.

mod bulk;
mod bulk_plan;
mod continuity;
mod ddl_logging;
mod feed;
mod install;
mod pgoutput;
mod primary;
mod publication;
mod server;
mod slot;
mod slot_host;
mod source;
mod standby;
mod stream;
mod upgrade;
mod visibility;

pub(crate) use source::RedoSource;
