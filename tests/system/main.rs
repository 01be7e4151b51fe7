//! The real programs against real servers. Tests that need one are ignored unless `scripts/test` runs them.

mod commands;
mod conflicts;
mod copy;
mod exceptions;
mod formats;
mod handlers;
mod kills;
mod manual;
mod queues;
mod rig;
mod rules;
mod scenarios;
mod source_safety;
mod sqlite_triggers;
mod surroundings;
mod topologies;
mod values;
