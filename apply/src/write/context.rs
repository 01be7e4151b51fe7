//! What has been decided about some chunks before any of them is written.

use std::collections::HashSet;
use std::sync::Arc;

use freshet_config::ApplyConfig;
use freshet_rules::{Handler, Hook, RuleSet};
use freshet_schemas::{Change, QualifiedName, TableSchema};

use crate::ownership::{GuardDecisions, GuardedTable, Share};
use crate::state_store::WriterRecord;

pub(super) struct WriteContext<'a> {
    pub config: &'a ApplyConfig,
    pub rules: Arc<RuleSet>,
    /// Which rows the source may overwrite or remove.
    pub decisions: GuardDecisions,
    /// Whether a row that breaks a constraint may wait for the end of its table's copy.
    pub may_postpone: bool,
    /// Whether a copy of some table has begun, and has not ended.
    pub has_open_copy: bool,
    /// The tables that hold rows from elsewhere too, among those that a schema change takes something from.
    pub shared_tables: HashSet<QualifiedName>,
    /// The writers of the histories that have missed changes. They are listed only if a history row lacks values.
    pub histories_with_gaps: Vec<WriterRecord>,
}

impl<'a> WriteContext<'a> {
    pub fn new(config: &'a ApplyConfig, rules: Arc<RuleSet>) -> Self {
        Self {
            config,
            rules,
            decisions: GuardDecisions::default(),
            may_postpone: false,
            has_open_copy: false,
            shared_tables: HashSet::new(),
            histories_with_gaps: Vec::new(),
        }
    }

    /// The scripted handler of this kind that takes the change.
    pub fn handler(&self, hook: Hook, change: &Change) -> Option<Handler> {
        Handler::find(&self.rules, hook, change)
    }

    /// Returns the number up to which a history's rows from this source may be outdated.
    pub fn last_row_before_gap(&self, history: &QualifiedName, source: &str) -> Option<i64> {
        let writers = self.histories_with_gaps.iter();
        let own = writers.filter(|writer| writer.table == *history && writer.source == source);
        own.filter_map(|writer| writer.last_row_before_gap).max()
    }

    /// Returns the table if some of its rows at the target may not be this source's.
    pub fn partly_owned(&self, table: &TableSchema) -> Option<&GuardedTable> {
        self.decisions
            .table(table)
            .filter(|table| table.ownership.share != Share::All)
    }
}
