//! A schema change as the rules leave it: under their names, and dropped where they hide what it is about.
//!
//! Rules are written for one moment, and a change spans two. So a rule may name a column that either shape lacks.

use std::mem::discriminant;

use freshet_schemas::{Fault, Pattern, QualifiedName, Result, RowChange, SchemaAction, SchemaChange, Value};

use crate::RuleSet;
use crate::plan::Plan;
use crate::reshape::Reshape;
use crate::rule::{Action, Rule, Scope};
use crate::run::Run;

const UNCOVERED: &str = "and this rule does not cover the new name. Add one that does, or remove it";

fn hides(rule: &&Rule) -> bool {
    use Action::{DropColumn, Exclude, KeepColumns, Subset, Transform};
    matches!(rule.action, Exclude(_) | Subset(_) | Transform(_) | KeepColumns(_) | DropColumn(_))
}

fn dropped(rule: &Rule) -> Option<String> {
    if let Action::DropColumn(name) = &rule.action { Some(name.to_lowercase()) } else { None }
}

impl RuleSet {
    /// The tables of which a rule without a wildcard hides something.
    pub fn hidden_tables(&self) -> Vec<&Pattern> {
        let named = self.rules.iter().filter(hides).filter(|rule| !rule.has_wildcard());
        named.filter_map(|rule| if let Scope::Tables(pattern) = &rule.scope { Some(pattern) } else { None }).collect()
    }

    /// Fails if a rule hides something under the old name, and none like it does under the new.
    pub fn check_rename(&self, old: &QualifiedName, new: &QualifiedName) -> Result<()> {
        self.uncovered(old, new).map(Fault::rule).map_or(Ok(()), Err)
    }

    fn uncovered(&self, old: &QualifiedName, new: &QualifiedName) -> Option<String> {
        let is_like =
            |a: &Rule, b: &Rule| discriminant(&a.action) == discriminant(&b.action) && dropped(a) == dropped(b);
        let is_left = |rule: &&Rule| !self.rules.iter().any(|other| other.is_about(new) && is_like(rule, other));
        let rule = self.rules.iter().filter(hides).filter(|rule| rule.is_about(old)).find(is_left)?;
        Some(self.at(rule, format_args!("{old} is now called {new}, {UNCOVERED}")))
    }
}

impl Run<'_> {
    pub fn schema(&mut self, plan: &Plan, mut change: SchemaChange) -> Result<Option<SchemaChange>, String> {
        let rules = self.rules;
        let after = rules.reshape_loosely(&change.table)?;
        let before = change.before.as_ref().map(|before| rules.reshape_loosely(before)).transpose()?;
        self.check_cover(&change, &after)?;

        let earlier = before.as_ref().unwrap_or(&after);
        let column = change.column.as_deref().unwrap_or_default();
        let (was, is) = (earlier.outcome(change.previous_name.as_deref().unwrap_or(column)), after.outcome(column));
        let name = |reshape: &Reshape, place: usize| Some(reshape.output.columns[place].name.clone());
        match (change.action, was, is) {
            (SchemaAction::AddColumn, _, Some(place)) => {
                change.fill = self.fill(plan, &change, &after).swap_remove(place);
                change.column = name(&after, place);
            }
            (SchemaAction::RetypeColumn, _, Some(place)) if after.casts(place) => return Ok(None),
            (SchemaAction::RetypeColumn | SchemaAction::RelaxColumn, _, Some(place)) => {
                change.column = name(&after, place);
            }
            (SchemaAction::RenameColumn, was, Some(place)) => {
                change.previous_name = was.map_or(change.previous_name, |place| name(earlier, place));
                change.column = name(&after, place);
                if change.previous_name == change.column {
                    return Ok(None);
                }
            }
            (SchemaAction::DropColumn | SchemaAction::RenameColumn, Some(place), _) => {
                (change.action, change.column, change.previous_name) =
                    (SchemaAction::DropColumn, name(earlier, place), None);
            }

            _ if change.column.is_some() => return Ok(None),
            _ => {}
        }
        change.partition.iter_mut().for_each(|partition| after.forget_bounds(partition));
        Ok(Some(SchemaChange { table: after.output, before: before.map(|before| before.output), ..change }))
    }

    /// A rename must not take what a rule hides or masks out from under it.
    fn check_cover(&self, change: &SchemaChange, after: &Reshape) -> Result<(), String> {
        let Some(before) = &change.before else { return Ok(()) };
        let (rules, table) = (self.rules, &change.table.name);
        match (change.action, &change.previous_name, &change.column) {
            (SchemaAction::RenameTable, ..) => rules.uncovered(&before.name, table).map_or(Ok(()), Err),
            (SchemaAction::RenameColumn, Some(old), Some(new)) if after.outcome(new).is_some() => {
                let drops_it = |rule: &&Rule| rule.is_about(&before.name) && dropped(rule) == Some(old.to_lowercase());
                let problem =
                    |rule| rules.at(rule, format_args!("`{old}` of {table} is now called `{new}`, {UNCOVERED}"));
                rules.rules.iter().find(drops_it).map(problem).map_or(Ok(()), Err)
            }
            _ => Ok(()),
        }
    }

    /// A row of the output with what existing rows hold in the added column, unless other columns decide that.
    fn fill(&mut self, plan: &Plan, change: &SchemaChange, after: &Reshape) -> Vec<Value> {
        let is_added = |name: &String| change.column.as_ref() == Some(name);
        let cell = |name| if is_added(name) { change.fill.clone() } else { Value::Absent };
        let row = change.table.columns.iter().map(|column| cell(&column.name)).collect();
        let edits = |index: &&usize| change.column.iter().any(|name| self.rules.rules[**index].uses.may_edit(name));
        let transforms: Vec<_> = plan.transforms.iter().filter(edits).collect();
        let row = transforms
            .into_iter()
            .try_fold(RowChange::insert(&change.table, row), |row, &index| self.transform(index, row))
            .and_then(|mut row| after.apply_to_row(self.rules, self.transaction, &mut row, true).map(|()| row.new));
        row.unwrap_or_else(|_| vec![Value::Absent; after.output.columns.len()])
    }
}
