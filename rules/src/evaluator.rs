//! A rule set at work in one stage.

use std::sync::Arc;

use freshet_schemas::{Change, CopyMark, CopyReason, Error, QualifiedName, Result, TableSchema, Transaction, Truncate};

use crate::check::{self, RuleFinding};
use crate::matches::{self, Matches, RuleCount};
use crate::pipeline::{self, Context, Memos};
use crate::plan::PlanCache;
use crate::projection::{Projection, Strictness};
use crate::redaction::{RedactedRowRunner, Redactor, is_redacted};
use crate::retention::keeps_rows;
use crate::rule::Rule;
use crate::rule_set::RuleSet;
use crate::script::row_view::VolatileValues;
use crate::selection::Selection;

/// Applies a rule set to changes, and counts the matches of each rule.
#[derive(Default)]
pub struct Evaluator {
    rules: Arc<RuleSet>,
    plans: PlanCache,
    matches: Matches,
    memos: Memos,
    redacted_rows: RedactedRowRunner,
    volatile: VolatileValues,
}

impl Evaluator {
    pub fn new(rules: Arc<RuleSet>) -> Self {
        Self {
            rules,
            ..Self::default()
        }
    }

    /// Returns an evaluator that gives the same result at any time: what a transform takes from the clock or from the
    /// transaction is left absent.
    pub fn deterministic(rules: Arc<RuleSet>) -> Self {
        Self {
            volatile: VolatileValues::Absent,
            ..Self::new(rules)
        }
    }

    /// Switches to `rules` unless they are in use, and gives `totals` one entry for each of them. Call this between
    /// transactions.
    pub fn set_rules(&mut self, rules: Arc<RuleSet>, totals: &mut Vec<RuleCount>) {
        if !Arc::ptr_eq(&self.rules, &rules) {
            *totals = matches::carry_over_totals(rules.all(), totals);
            *self = Self::new(rules);
        }
    }

    pub fn rules(&self) -> &Arc<RuleSet> {
        &self.rules
    }

    /// Returns the matches since this was last called.
    pub fn take_matches(&mut self) -> Matches {
        std::mem::take(&mut self.matches)
    }

    /// Applies the rules to a change. Returns `None` if they drop it. An error means that a rule has failed, which
    /// neither drops the change nor passes it.
    pub fn run(&mut self, transaction: &Transaction, change: Change) -> Result<Option<Change>> {
        let is_redacted = is_redacted(&change);
        if self.rules.all().is_empty() && !self.rules.lowers_names && !is_redacted {
            return Ok(Some(change));
        }

        let rules = &*self.rules;
        let mut context = Context {
            rules,
            transaction,
            matches: &mut self.matches,
            volatile: self.volatile,
            memos: Some(&mut self.memos),
        };
        let failed = |problem: String, what: &str| {
            Error::rule(format_args!(
                "{problem} (for {what} at position {})",
                transaction.position
            ))
        };

        if let Change::Message(message) = &change {
            let selection = Selection::of_subject(rules.all(), &message.subject);
            return pipeline::filter(&mut context, &selection, change).map_err(|problem| failed(problem, "a message"));
        }
        // No mirror can read what such rules give, and a definition would show a dropped column's default.
        if matches!(change, Change::Objects(_)) && rules.all().iter().any(Rule::drops_columns) {
            return Ok(None);
        }
        let Some(table) = change.table().cloned() else {
            return Ok(Some(change));
        };

        let plan = self.plans.get_or_insert(rules, &table.name);
        let result = match change {
            Change::Row(row) if is_redacted => self.redacted_rows.run(&mut context, plan, row),
            change => pipeline::run(&mut context, plan, &table, change),
        };
        result.map_err(|problem| failed(problem, &format!("a change of {}", table.name)))
    }

    /// Takes the place of `run` for this many row changes of a table, if the rules pass them whatever their values and
    /// change none of those. Returns the table with which they leave the stage, or else `None`, and counts nothing.
    pub fn run_without_values(&mut self, table: &TableSchema, rows: u64) -> Option<TableSchema> {
        if table.attributes.is_redacted() {
            return None;
        }
        let rules = &*self.rules;
        if rules.all().is_empty() && !rules.lowers_names {
            return Some(table.clone());
        }

        let plan = self.plans.get_or_insert(rules, &table.name);
        if plan.selection.has_closure(rules.all()) || plan.selection.drops_all(rules.all()) {
            return None;
        }
        // An error is left for `run` to report.
        let projection = plan.projections.get_or_insert(rules, table).ok()?;
        if !projection.keeps_values() {
            return None;
        }

        let first_include = plan.selection.includes.iter().flatten().take(1);
        for &index in first_include.chain(&projection.applied_rules) {
            self.matches.count_many(index, rows);
        }
        Some(projection.output.clone())
    }

    /// Whether `run` has nothing to do for the table's rows, and nothing to count.
    pub fn is_idle_for(&self, table: &TableSchema) -> bool {
        self.rules.all().is_empty() && !self.rules.lowers_names && !table.attributes.is_redacted()
    }

    /// Whether `run` can fail for one of these changes.
    pub fn can_fail(&mut self, changes: &[Change]) -> bool {
        let mut previous_table = None;
        for change in changes {
            let table = match change {
                Change::Row(row) => &row.table,
                Change::Truncate(truncate) => &truncate.table,
                Change::Message(_) if self.rules.all().iter().any(Rule::is_filter) => return true,
                Change::Message(_) | Change::Objects(_) => continue,
                Change::Schema(_) => return true,
            };
            let address = Some(TableSchema::as_ptr(table));
            if address != previous_table && self.can_fail_for(table) {
                return true;
            }
            previous_table = address;
        }
        false
    }

    /// Once the column rules are known to fit a table, only a closure or a cast can fail on one of its rows.
    fn can_fail_for(&mut self, table: &TableSchema) -> bool {
        if table.attributes.is_redacted() {
            return true;
        }
        let rules = &*self.rules;
        if rules.all().is_empty() && !rules.lowers_names {
            return false;
        }

        let plan = self.plans.get_or_insert(rules, &table.name);
        if plan.selection.has_closure(rules.all()) {
            return true;
        }
        if plan.selection.drops_all(rules.all()) {
            return false;
        }
        match plan.projections.get_or_insert(rules, table) {
            Ok(projection) => projection.has_cast(),
            Err(_) => true,
        }
    }

    /// Whether no change of the table can pass, whatever its values.
    pub fn drops_table(&self, table: &QualifiedName) -> bool {
        match self.plans.get(table) {
            Some(plan) => plan.selection.drops_all(self.rules.all()),
            None => self.rules.of_table(table).drops_table(),
        }
    }

    /// The schema with which the table's rows leave the stage. Returns `None` if the rules drop the table.
    pub fn output_schema(&self, table: &TableSchema) -> Result<Option<TableSchema>> {
        if self.drops_table(&table.name) {
            return Ok(None);
        }
        let projection = Projection::new(&self.rules, table, Strictness::Strict).map_err(Error::rule)?;
        Ok(Some(projection.output))
    }

    /// The name under which a column of the table leaves the stage, if it does.
    pub fn output_column(&self, table: &TableSchema, name: &str) -> Option<String> {
        let projection = Projection::new(&self.rules, table, Strictness::Strict).ok()?;
        let index = projection.output_index(name)?;
        Some(projection.output.columns[index].name.clone())
    }

    /// The name under which a column leaves the stage, if it does so with the values that it came with.
    pub fn unchanged_column(&self, table: &TableSchema, name: &str) -> Option<String> {
        let projection = Projection::new(&self.rules, table, Strictness::Strict).ok()?;
        let index = projection.output_index(name)?;
        let column = &projection.output.columns[index];
        let has_values = column.carried || column.generated.is_some();
        let is_changed = projection.casts(index) || self.rules.of_table(&table.name).may_edit(name);
        (has_values && !is_changed).then(|| column.name.clone())
    }

    /// The mark of a copy as it leaves the stage. Returns `None` if the rules drop its table.
    pub fn output_copy_mark(&self, mark: CopyMark) -> Result<Option<CopyMark>> {
        let Some(table) = self.output_schema(&mark.table)? else {
            return Ok(None);
        };
        let mut output = CopyMark { table, ..mark.clone() };
        if keeps_rows(&self.rules, &mark.source, &mark.table) {
            output.set_keeps_rows();
        }
        if let CopyReason::Columns(names) = mark.reason() {
            let names = names
                .iter()
                .filter_map(|name| self.output_column(&mark.table, name))
                .collect();
            output.set_reason(&CopyReason::Columns(names));
        }
        Ok(Some(output))
    }

    /// Takes what the rules hide out of changes that are to be stored before the rules have run.
    ///
    /// `failed` is the index of one of the changes. It is updated as others are left out, and becomes `None` if that
    /// change is.
    pub fn redact(&self, transaction: &Transaction, changes: Vec<Change>, failed: &mut Option<usize>) -> Vec<Change> {
        let mut redactor = Redactor::new(&self.rules, transaction);
        let mut redacted = Vec::new();
        let failed_index = failed.take();
        for (index, change) in changes.into_iter().enumerate() {
            let Some(change) = redactor.redact(change) else {
                continue;
            };
            if failed_index == Some(index) {
                *failed = Some(redacted.len());
            }
            redacted.push(change);
        }
        redacted
    }

    /// Tells which target row a change is about, even though a rule fails on the change.
    ///
    /// This applies the column rules and the renames. It runs no filters, and runs the transforms only if they may
    /// change a key. If the row cannot be told, the result is a truncate, which stands for any row of the table.
    pub fn approximate(&mut self, transaction: &Transaction, mut change: Change) -> Result<Option<Change>> {
        let Some(table) = change.table() else {
            return Ok(Some(change));
        };
        let rules = &*self.rules;
        let plan = self.plans.get_or_insert(rules, &table.name);
        if plan.selection.drops_all(rules.all()) {
            return Ok(None);
        }

        let any_row = |table| Some(Change::Truncate(Truncate { table, partition: None }));
        if let Change::Schema(_) = change {
            let projection = Projection::new(rules, table, Strictness::Lenient).map_err(Error::rule)?;
            return Ok(any_row(projection.output));
        }

        let projection = plan.projections.get_or_insert(rules, table).map_err(Error::rule)?;
        if projection.transforms_a_key {
            let Change::Row(row) = change else {
                return Ok(any_row(projection.output.clone()));
            };
            let mut uncounted = Matches::default();
            let mut context = Context::new(rules, transaction, &mut uncounted);
            let Ok(row) = pipeline::transform_all(&mut context, &plan.selection.transforms, row) else {
                return Ok(any_row(projection.output.clone()));
            };
            change = Change::Row(row);
        }

        projection
            .apply(rules, transaction, &mut change, Strictness::Lenient)
            .map_err(Error::rule)?;
        Ok(Some(change))
    }

    /// Returns what is wrong with the rules for these tables, and the schemas with which their rows leave the stage.
    pub fn check(&self, tables: &[TableSchema], runs_handlers: bool) -> (Vec<RuleFinding>, Vec<TableSchema>) {
        check::check(&self.rules, tables, runs_handlers)
    }
}
