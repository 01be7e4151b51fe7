//! Finds the rules that keep schema changes from a target, which a mirror cannot have.

use freshet_schemas::{
    Change, Position, QualifiedName, SchemaAction, SchemaChange, Table, TableSchema, Time, Transaction,
};

use crate::probe::answer_for_any_row;
use crate::rule::{Action, Hook, Rule, Scope};
use crate::rule_set::RuleSet;

/// The place and the call of the first rule that may stop a table's schema change, or act in its place.
pub fn first_rule_against_schema_changes(rules: &RuleSet) -> Option<String> {
    let is_against = |rule: &&Rule| rule.handles(Hook::Ddl) || stops_some_action(rules, rule);
    let rule = rules.all().iter().find(is_against)?;
    Some(rules.at(rule, &rule.label))
}

fn stops_some_action(rules: &RuleSet, rule: &Rule) -> bool {
    let is_filter =
        matches!(rule.action, Action::Include(_) | Action::Exclude(_)) && matches!(rule.scope, Scope::Tables(_));
    // A closure that reads a column is not asked about a schema change.
    let is_asked = is_filter && rule.usage.reads_operation && rule.usage.named.is_empty();
    is_asked && SchemaAction::all().any(|action| stops(rules, rule, action))
}

fn stops(rules: &RuleSet, filter: &Rule, action: SchemaAction) -> bool {
    let table = TableSchema::new(Table::new(QualifiedName::new("", ""), "", Vec::new(), Vec::new()));
    let probe = Change::Schema(SchemaChange::new(action, Some(&table), &table).into());
    let transaction = Transaction::new("", "", Position::counter(0), Time::now());
    let lets_through = matches!(filter.action, Action::Include(_));
    answer_for_any_row(rules, filter, &probe, &transaction) == Some(!lets_through)
}
