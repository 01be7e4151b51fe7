//! The real programs against real servers. Tests that need one are ignored unless `scripts/test` runs them.

mod commands;
mod compare;
mod conflicts;
mod copy;
mod exceptions;
mod formats;
mod handlers;
mod kills;
mod manual;
mod methods;
mod migrations;
mod polling;
mod queues;
mod reload;
mod renames;
mod rig;
mod rounding;
mod rules;
mod scenarios;
mod schema;
mod source_safety;
mod sqlite_triggers;
mod surroundings;
mod topologies;
mod triggers;
mod values;
