//! The Rhai rule engine. A rule file runs once and registers rules; only closures run for each change.

mod engine;
mod file;
mod number;
mod set;
mod view;

pub use file::RuleFile;
pub use set::{Filter, RuleSet};
