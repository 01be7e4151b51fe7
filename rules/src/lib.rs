//! The Rhai rule engine. A rule file runs once and registers rules; only closures run for each change.
//!
//! A [`RuleSet`] is a compiled file. A stage passes each change first through its [`Lineage`], which holds back the
//! tables that might leak hidden data, and then through an [`Evaluator`], which applies the rules.

// From a file to rules.
mod file;
mod rule;
mod rule_functions;
mod rule_set;
mod script;

// What the rules say about a table.
mod hidden_data;
mod identifiers;
mod plan;
mod probe;
mod projection;
mod retention;
mod schema_filters;
mod selection;
mod table_rules;

// Running the rules on changes.
mod cast;
mod evaluator;
mod handler;
mod lower_case;
mod matches;
mod pipeline;

// Keeping hidden data hidden.
mod lineage;
mod redaction;
mod secrets;

// `freshet check` and `freshet rules test`.
mod check;
mod samples;

pub use check::RuleFinding;
pub use evaluator::Evaluator;
pub use file::{RuleFile, RuleSource};
pub use handler::{Answer, Handler};
pub use hidden_data::HiddenData;
pub use lineage::{ColumnNames, HeldTable, Lineage, TableRelations};
pub use lower_case::lower_case_clash;
pub use matches::{Matches, RuleCount};
pub use retention::{keeps_rows, may_keep_any_row};
pub use rule::Hook;
pub use rule_set::RuleSet;
pub use samples::{SampleResult, run_samples};
pub use schema_filters::first_rule_against_schema_changes;
pub use script::context::Problem;
pub use script::db::{Reply, Request};
pub use script::memory::MeteredAllocator;
