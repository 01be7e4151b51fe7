//! The configured conflict handlers. Nothing here touches a database.

mod policy;
mod settle;

pub(crate) use policy::{Policy, Settings, check, unmatched};
pub(crate) use settle::{Settlement, Winner, force, settle};
