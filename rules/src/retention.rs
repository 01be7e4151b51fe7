//! Tells whether the rules keep rows at a target by filtering out their deletes, as for an archive.

use freshet_schemas::{
    Change, Partition, Position, RowChange, SchemaAction, SchemaChange, TableSchema, Time, Transaction, Truncate, Value,
};

use crate::probe::answer_for_any_row;
use crate::rule_set::RuleSet;
use crate::selection::Selection;

/// Whether a row that is removed at the source may be meant to stay at a target. If that is unclear, the answer is yes.
pub fn keeps_rows(rules: &RuleSet, source: &str, table: &TableSchema) -> bool {
    let row = vec![Value::Absent; table.columns.len()];
    let probes = [
        // A copy brings its rows as inserts, so it lacks those whose insert is filtered out.
        Change::Row(RowChange::insert(table, row.clone())),
        Change::Row(RowChange::delete(table, row)),
        Change::Truncate(Truncate {
            table: table.clone(),
            partition: None,
        }),
    ];
    let selection = Selection::of_table(rules.all(), &table.name);
    probes
        .iter()
        .any(|probe| may_filter_out(rules, &selection, source, probe))
        || may_filter_out_partition_drop(rules, &selection, source, table)
}

/// Whether a row's own values cannot tell if the rules have kept it at a target.
pub fn may_keep_any_row(rules: &RuleSet, source: &str, table: &TableSchema) -> bool {
    let selection = Selection::of_table(rules.all(), &table.name);
    let reads_tag = selection
        .excludes_and_includes()
        .any(|index| rules.rule(index).usage.reads_tag);
    (reads_tag && keeps_rows(rules, source, table)) || may_filter_out_partition_drop(rules, &selection, source, table)
}

fn may_filter_out_partition_drop(rules: &RuleSet, selection: &Selection, source: &str, table: &TableSchema) -> bool {
    if !table.attributes.is_partitioned() {
        return false;
    }
    let mut probe = SchemaChange::new(SchemaAction::DropPartition, Some(table), table);
    probe.partition = Some(Partition::new(table.name.clone(), None).into());
    may_filter_out(rules, selection, source, &Change::Schema(probe.into()))
}

/// Whether a filter may stop a change like this made-up one because of its operation.
fn may_filter_out(rules: &RuleSet, selection: &Selection, source: &str, probe: &Change) -> bool {
    let transaction = Transaction::new(source, "", Position::counter(0), Time::now());
    let answer = |index: &usize| answer_for_any_row(rules, rules.rule(*index), probe, &transaction);
    let tells_operations_apart = |index: &usize| {
        let usage = &rules.rule(*index).usage;
        // A closure that reads a column is not asked about a schema change.
        let is_asked = !matches!(probe, Change::Schema(_)) || usage.named.is_empty();
        // A filter that reads only the row treats its delete as it has treated its insert.
        is_asked && usage.reads_operation
    };

    let may_be_excluded = selection
        .excludes
        .iter()
        .any(|index| tells_operations_apart(index) && answer(index) != Some(false));
    let includes = selection.includes.as_deref().unwrap_or_default();
    let may_not_be_included =
        includes.iter().any(tells_operations_apart) && !includes.iter().any(|index| answer(index) == Some(true));
    may_be_excluded || may_not_be_included
}
