//! A rule set at work: filters and subsets first, then transforms, then the column rules and the renames.

use std::collections::HashMap;
use std::sync::Arc;

use freshet_schemas::{Change, CopyMark, Fault, Op, QualifiedName, Result, RowChange, Shape, Transaction, Value};

use crate::reshape::Reshape;
use crate::rule::{Action, Rule, Scope};
use crate::script::view::{ChangeView, RowView, Side};
use crate::{Matches, RuleCount, RuleSet};

/// Each partition of a table comes with a shape of its own.
const MOST_SHAPES: usize = 1_000;
const NOT_LOGGED: &str = "needs a value that the source did not log. Have it log whole rows, as `freshet setup` does";

/// The indexes of the rules about one table, or about one subject of messages.
#[derive(Default)]
struct Plan {
    excludes: Vec<usize>,
    /// Nothing if no match is needed.
    includes: Option<Vec<usize>>,
    subsets: Vec<usize>,
    transforms: Vec<usize>,
    reshapes: Vec<Reshape>,
}

#[derive(Default)]
pub struct Evaluator {
    rules: Arc<RuleSet>,
    plans: HashMap<QualifiedName, Plan>,
    matches: Matches,
}

impl Evaluator {
    pub fn new(rules: Arc<RuleSet>) -> Self {
        Self { rules, ..Self::default() }
    }

    /// Changes to `rules` unless they are the ones in use, and lines `totals` up with them. Call it between transactions.
    pub fn adopt(&mut self, rules: Arc<RuleSet>, totals: &mut Vec<RuleCount>) {
        if !Arc::ptr_eq(&self.rules, &rules) {
            *totals = rules.totals(totals);
            *self = Self::new(rules);
        }
    }

    pub fn rules(&self) -> &Arc<RuleSet> {
        &self.rules
    }

    /// The matches since this was last called.
    pub fn take_matches(&mut self) -> Matches {
        std::mem::take(&mut self.matches)
    }

    /// Whether `run` can fail.
    pub fn can_fail(&self) -> bool {
        let is_safe = |rule: &Rule| {
            use Action::{Exclude, Handle, Include, RenameSchema, RenameTable};
            matches!(rule.action, Include(None) | Exclude(None) | RenameTable(..) | RenameSchema(_) | Handle(..))
        };
        !self.rules.rules.iter().all(is_safe)
    }

    /// Whether no change of the table can pass, whatever its values.
    pub fn drops_table(&self, table: &QualifiedName) -> bool {
        match self.plans.get(table) {
            Some(plan) => plan.drops_all(&self.rules),
            None => Plan::of_table(&self.rules, table).drops_all(&self.rules),
        }
    }

    /// The shape in which the table's rows leave, if any can.
    pub fn shape(&self, table: &Shape) -> Result<Option<Shape>> {
        let reshape = (!self.drops_table(&table.name)).then(|| self.rules.reshape(table)).transpose();
        Ok(reshape.map_err(Fault::rule)?.map(|reshape| reshape.output))
    }

    /// The mark of a copy, if its table's rows can pass.
    pub fn mark(&self, mark: CopyMark) -> Result<Option<CopyMark>> {
        Ok(self.shape(&mark.table)?.map(|table| CopyMark { table, ..mark }))
    }

    /// What becomes of a change, if it passes. An error is a rule that failed, which neither drops nor passes it.
    pub fn run(&mut self, transaction: &Transaction, change: Change) -> Result<Option<Change>> {
        if self.rules.rules.is_empty() {
            return Ok(Some(change));
        }
        let (rules, table) = (&*self.rules, change.table().cloned());
        let mut run = Run { rules, transaction, matches: &mut self.matches };
        let outcome = match (&table, &change) {
            (Some(table), _) => {
                if !self.plans.contains_key(&table.name) {
                    self.plans.insert(table.name.clone(), Plan::of_table(rules, &table.name));
                }
                self.plans.get_mut(&table.name).map_or(Ok(None), |plan| run.of_table(plan, table, change))
            }
            (None, Change::Message(message)) => run.filter(&Plan::of_subject(rules, &message.subject), change),
            (None, _) => Ok(Some(change)),
        };
        outcome.map_err(|problem| {
            let what = table.map_or("a message".to_owned(), |table| format!("a change of {}", table.name));
            Fault::rule(format_args!("{problem} (for {what} at position {})", transaction.position))
        })
    }

    /// The change as far as it can be told without a closure. It says which row a change that a rule fails on is about.
    pub fn outline(&mut self, transaction: &Transaction, mut change: Change) -> Result<Option<Change>> {
        let Some(table) = change.table() else { return Ok(Some(change)) };
        let plan = self.plans.entry(table.name.clone()).or_insert_with(|| Plan::of_table(&self.rules, &table.name));
        if plan.drops_all(&self.rules) {
            return Ok(None);
        }
        let reshaped = plan
            .reshape(&self.rules, &table.clone())
            .and_then(|reshape| reshape.apply(&self.rules, transaction, &mut change, false));
        reshaped.map(|()| Some(change)).map_err(Fault::rule)
    }
}

impl Plan {
    fn drops_all(&self, rules: &RuleSet) -> bool {
        self.excludes.iter().any(|&index| rules.rules[index].closure().is_none())
            || self.includes.as_ref().is_some_and(Vec::is_empty)
    }

    fn reshape(&mut self, rules: &RuleSet, table: &Shape) -> Result<&Reshape, String> {
        let known = self.reshapes.iter().position(|reshape| Arc::ptr_eq(&reshape.input, table));
        if known.is_none() {
            self.reshapes.truncate(MOST_SHAPES);
            self.reshapes.insert(0, rules.reshape(table)?);
        }
        Ok(&self.reshapes[known.unwrap_or(0)])
    }

    fn of_table(rules: &RuleSet, table: &QualifiedName) -> Self {
        Self::of(rules, |rule| matches!(rule.scope, Scope::Tables(_)).then(|| rule.is_about(table)))
    }

    fn of_subject(rules: &RuleSet, subject: &str) -> Self {
        Self::of(rules, |rule| matches!(rule.scope, Scope::Subjects(_)).then(|| rule.is_about_subject(subject)))
    }

    /// Tables and messages each have their own positive set. `applies` gives nothing for a rule of the other kind.
    fn of(rules: &RuleSet, applies: impl Fn(&Rule) -> Option<bool>) -> Self {
        let (mut plan, mut includes, mut has_positive_set) = (Self::default(), Vec::new(), false);
        for (index, rule) in rules.rules.iter().enumerate() {
            let Some(applies) = applies(rule) else { continue };
            has_positive_set |= matches!(rule.action, Action::Include(_) | Action::Subset(_));
            match rule.action {
                Action::Exclude(_) if applies => plan.excludes.push(index),
                Action::Include(_) if applies => includes.push(index),
                Action::Subset(_) if applies => plan.subsets.push(index),
                Action::Transform(_) if applies => plan.transforms.push(index),
                _ => {}
            }
        }
        // A subset admits its table by itself.
        let needs_match = has_positive_set && (!includes.is_empty() || plan.subsets.is_empty());
        Self { includes: needs_match.then_some(includes), ..plan }
    }
}

/// One change on its way through the rules.
struct Run<'a> {
    rules: &'a RuleSet,
    transaction: &'a Transaction,
    matches: &'a mut Matches,
}

type Passed = Result<Option<Change>, String>;

impl Run<'_> {
    fn of_table(&mut self, plan: &mut Plan, table: &Shape, change: Change) -> Passed {
        let Some(mut change) = self.filter(plan, change)? else { return Ok(None) };
        if let Change::Row(row) = change {
            let Some(row) = self.subset(&plan.subsets, row)? else { return Ok(None) };
            let row = plan.transforms.iter().try_fold(row, |row, &index| self.transform(index, row))?;
            change = Change::Row(row);
        }
        let reshape = plan.reshape(self.rules, table)?;
        reshape.apply(self.rules, self.transaction, &mut change, true)?;
        reshape.acting.iter().for_each(|&index| self.matches.count(index));
        if let Change::Row(row) = &mut change
            && row.op == Op::Erase
            && !plan.subsets.is_empty()
            && !row.table.key.is_empty()
        {
            // The row is outside the subset, so no more of it than its key may leave.
            row.old = row.table.only_key(&row.old);
        }
        Ok(Some(change))
    }

    fn filter(&mut self, plan: &Plan, change: Change) -> Passed {
        let (rules, matches) = (self.rules, &mut *self.matches);
        let mut passes = |view: Option<&ChangeView>| {
            let mut any = |indexes: &[usize]| {
                for &index in indexes {
                    if view.map_or(Ok(true), |view| rules.holds(&rules.rules[index], view.clone()))? {
                        matches.count(index);
                        return Ok(true);
                    }
                }
                Ok::<_, String>(false)
            };
            Ok::<_, String>(!any(&plan.excludes)? && plan.includes.as_deref().map_or(Ok(true), any)?)
        };
        let mut indexes = plan.excludes.iter().chain(plan.includes.iter().flatten());
        if indexes.all(|&index| rules.rules[index].closure().is_none()) {
            return Ok(passes(None)?.then_some(change));
        }
        let view = ChangeView::new(change, self.transaction, None);
        Ok(passes(Some(&view))?.then(|| view.into_change()))
    }

    /// An update that crosses the subset's edge becomes an insert or a delete.
    fn subset(&mut self, subsets: &[usize], change: RowChange) -> Result<Option<RowChange>, String> {
        let Some(&first) = subsets.first() else { return Ok(Some(change)) };
        let (op, rules) = (change.op, self.rules);
        let view = ChangeView::new(Change::Row(change), self.transaction, None);
        let mut matched = None;
        // Nothing where the answer rests on a value that was not logged.
        let mut is_inside = |side| {
            let mut inside = Some(false);
            for &index in subsets {
                match (rules.holds(&rules.rules[index], view.row(side))?, view.take_read_absent()) {
                    (_, true) => inside = None,
                    (true, false) => return Ok(matched.insert(index)).map(|_| Some(true)),
                    (false, false) => {}
                }
            }
            Ok::<_, String>(inside)
        };
        let was = if op.has_old() { is_inside(Side::Old)? } else { Some(false) };
        let is = if op.has_new() { is_inside(Side::Latest)? } else { Some(false) };
        let Change::Row(change) = view.into_change() else { return Ok(None) };
        let (table, not_logged) =
            (&change.table, || rules.at(&rules.rules[first], format_args!("this subset {NOT_LOGGED}")));
        let passed = match (was, is) {
            // Outside a copy, an upsert may stand for an update.
            (_, Some(false)) if op == Op::Upsert && self.transaction.chunk.is_none() && !table.key.is_empty() => {
                RowChange::erase(table, change.new)
            }
            (Some(false), Some(false)) => return Ok(None),
            (Some(false), None) => return Err(not_logged()),
            (None, Some(false)) => RowChange::erase(table, change.old),
            _ if op != Op::Update => change,
            (Some(true), Some(false)) => RowChange::delete(table, change.old),
            (Some(false), Some(true)) if !change.is_whole() => return Err(not_logged()),
            (Some(false), Some(true)) => RowChange::insert(table, change.latest_row()),
            (None, Some(true)) if change.is_whole() && !change.changes_key() => {
                RowChange::upsert(table, change.latest_row())
            }
            // If the row is not at the target, this becomes an exception.
            _ => change,
        };
        self.matches.count(matched.unwrap_or(first));
        Ok(Some(passed))
    }

    fn transform(&mut self, index: usize, change: RowChange) -> Result<RowChange, String> {
        let (rules, rule, op) = (self.rules, &self.rules.rules[index], change.op);
        let view = ChangeView::new(Change::Row(change), self.transaction, None);
        let edit = |side| {
            let answer = rules.call(rule, (view.row(side),))?;
            let row = answer.read_lock::<RowView>().filter(|row| row.side() == side);
            let edits = row.ok_or_else(|| rules.wrong(rule, "the row, by ending with `row`", &answer))?.edits();
            let mut edits = edits.map_err(|error| rules.explain(rule, *error))?;
            if view.take_read_absent() {
                // What follows from a value that was not logged is not known either.
                edits
                    .iter_mut()
                    .filter(|(_, value)| *value == Value::Null)
                    .for_each(|(_, value)| *value = Value::Absent);
            }
            Ok::<_, String>(edits)
        };
        let old = if op.has_old() { edit(Side::Old)? } else { Vec::new() };
        let new = if op.has_new() { edit(Side::Latest)? } else { Vec::new() };
        let Change::Row(mut change) = view.into_change() else { return Err(rules.at(rule, "the row is gone")) };
        for (column, _) in &old {
            // An unchanged value must not be taken from the old row once that has been edited.
            let latest = change.latest(*column).clone();
            change.new.get_mut(*column).into_iter().for_each(|value| value.clone_from(&latest));
        }
        // A value that the script could not see stays unsent, whatever the script has made of it.
        let new: Vec<_> = new.into_iter().filter(|(column, _)| change.latest(*column).is_present()).collect();
        new.into_iter().for_each(|(column, value)| change.new[column] = value);
        for (column, value) in old {
            if change.old[column].is_present() {
                change.old[column] = value;
            }
        }
        self.matches.count(index);
        Ok(change)
    }
}
