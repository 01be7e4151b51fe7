//! The real programs against real servers. Tests that need one are ignored unless `scripts/test` runs them.

mod commands;
mod copy;
mod formats;
mod kills;
mod rig;
mod rules;
mod scenarios;
mod source_safety;
mod sqlite_triggers;
mod surroundings;
mod values;
