//! Leads from an address to a connection whose settings make values read and print the same on every server.

mod connect;
mod driver;
mod endpoint;
mod libpq_login;
mod liveness;
mod login;
mod pooler;
mod read_pacer;
mod replication;
mod replication_socket;
mod settings;
mod tls;

pub(crate) use connect::Session;
pub use endpoint::Endpoint;
pub(crate) use endpoint::{QUALIFY_NAMES, VALUE_SETTINGS};
pub(crate) use libpq_login::LibpqLogin;
pub(crate) use liveness::{check_silent_process, server_timeouts};
pub(crate) use replication::{CopyReader, CopyWriter, ReplicationConnection};
