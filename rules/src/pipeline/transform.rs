//! The `transform` rules. A transform runs once on the old row and once on the new row.

use freshet_schemas::{RowChange, Value};

use super::context::Context;
use crate::rule_set::RuleSet;
use crate::script::change_view::ChangeView;
use crate::script::row_view::{Edit, RowView, Side, VolatileValues};
use crate::secrets::scrub_error;

pub(crate) fn transform_all(
    context: &mut Context,
    indexes: &[usize],
    mut change: RowChange,
) -> Result<RowChange, String> {
    for &index in indexes {
        change = transform(context, index, change)?;
    }
    Ok(change)
}

/// Runs the transform with this index in the rule set.
pub(crate) fn transform(context: &mut Context, index: usize, mut change: RowChange) -> Result<RowChange, String> {
    let old_edits = if change.op.has_old() {
        edits_of(context, index, &mut change, Side::Old)?
    } else {
        Vec::new()
    };
    let new_edits = if change.op.has_new() {
        edits_of(context, index, &mut change, Side::Latest)?
    } else {
        Vec::new()
    };

    apply_edits(&mut change, old_edits, new_edits);
    context.matches.count(index);
    Ok(change)
}

fn edits_of(context: &mut Context, index: usize, change: &mut RowChange, side: Side) -> Result<Vec<Edit>, String> {
    let rules = context.rules;
    let transaction = context.transaction;
    let volatile = context.volatile;
    let run = |view: &ChangeView| run_closure(rules, index, view, side, volatile);
    let call = |change: &mut RowChange| ChangeView::lend(change, transaction, run);
    match &mut context.memos {
        Some(memos) => memos.transforms.recall_or_call(index, change, side, call),
        None => call(change),
    }
}

fn run_closure(
    rules: &RuleSet,
    index: usize,
    view: &ChangeView,
    side: Side,
    volatile: VolatileValues,
) -> Result<Vec<Edit>, String> {
    let rule = rules.rule(index);
    let answer = rules
        .call(rule, (view.row(side),))
        .map_err(|error| scrub_error(rules, view.change(), error))?;
    let Some(row) = answer.read_lock::<RowView>().filter(|row| row.side() == side) else {
        return Err(rules.wrong_answer(rule, "the row, by ending with `row`", &answer));
    };
    let mut edits = row
        .edits(volatile)
        .map_err(|error| rules.describe_error(rule, *error))?;

    // The closure sees an absent value as NULL. What follows from a value that was not logged is not known either.
    let read_absent = view.take_read_absent();
    if read_absent {
        for edit in &mut edits {
            if edit.value == Value::Null {
                edit.value = Value::Absent;
            }
        }
    }
    Ok(edits)
}

fn apply_edits(change: &mut RowChange, old_edits: Vec<Edit>, new_edits: Vec<Edit>) {
    // An unchanged value must not be taken from the old row once that has been edited.
    for edit in &old_edits {
        let latest = change.latest(edit.column).clone();
        if let Some(value) = change.new.get_mut(edit.column) {
            *value = latest;
        }
    }

    // A value that the closure could not see stays unsent, whatever the closure has made of it.
    for Edit { column, value } in new_edits {
        if change.latest(column).is_present() {
            change.new[column] = value;
        }
    }
    for Edit { column, value } in old_edits {
        if change.old[column].is_present() {
            change.old[column] = value;
        }
    }
}
