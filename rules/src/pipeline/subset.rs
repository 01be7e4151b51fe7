//! The `subset` rules. An update that moves a row into or out of the subset becomes an insert or a delete.

use freshet_schemas::{Op, RowChange};

use super::context::Context;
use crate::script::change_view::ChangeView;
use crate::script::row_view::Side;
use crate::secrets::scrub_error;

const NOT_LOGGED: &str =
    "this subset needs a value that the source did not log. Have it log whole rows, as `freshet setup` does";

#[derive(Clone, Copy)]
pub(super) enum Membership {
    /// The row is in the subset of the rule with this index.
    Inside(usize),
    Outside,
    /// The answer depends on a value that the source did not log.
    Unknown,
}

pub(crate) fn subset(
    context: &mut Context,
    subsets: &[usize],
    mut change: RowChange,
) -> Result<Option<RowChange>, String> {
    use Membership::{Inside, Outside, Unknown};

    let Some(&first_rule) = subsets.first() else {
        return Ok(Some(change));
    };
    let rules = context.rules;
    let op = change.op;

    let before = if op.has_old() {
        membership(context, subsets, &mut change, Side::Old)?
    } else {
        Outside
    };
    let after = if op.has_new() {
        membership(context, subsets, &mut change, Side::Latest)?
    } else {
        Outside
    };

    let table = &change.table;
    let not_logged = || rules.at(rules.rule(first_rule), NOT_LOGGED);
    // An update is sent by where the row was and where it is now. `Unknown` means that a value was not logged.
    //
    // | was \ is now | Inside                    | Outside |
    // | Inside       | the update                | delete  |
    // | Outside      | insert                    | nothing |
    // | Unknown      | upsert, if it is complete | erase   |
    let output = match (before, after) {
        // Outside a copy, an upsert may stand for an update.
        (_, Outside) if op == Op::Upsert && !context.transaction.copy && !table.key.is_empty() => {
            RowChange::erase(table, change.new)
        }
        (Outside, Outside) => return Ok(None),
        (Outside, Unknown) => return Err(not_logged()),
        (Unknown, Outside) => RowChange::erase(table, change.old),
        _ if op != Op::Update => change,
        (Inside(_), Outside) => RowChange::delete(table, change.old),
        (Outside, Inside(_)) if !change.has_all_values() => return Err(not_logged()),
        (Outside, Inside(_)) => RowChange::insert(table, change.latest_row()),
        (Unknown, Inside(_)) if change.has_all_values() && !change.changes_key() => {
            RowChange::upsert(table, change.latest_row())
        }
        // If the row is not at the target, this becomes an exception.
        _ => change,
    };

    let matched_rule = match (before, after) {
        (_, Inside(index)) | (Inside(index), _) => index,
        _ => first_rule,
    };
    context.matches.count(matched_rule);
    Ok(Some(output))
}

fn membership(
    context: &mut Context,
    subsets: &[usize],
    change: &mut RowChange,
    side: Side,
) -> Result<Membership, String> {
    let mut membership = Membership::Outside;
    for &index in subsets {
        match test_subset(context, index, change, side)? {
            Membership::Inside(index) => return Ok(Membership::Inside(index)),
            Membership::Unknown => membership = Membership::Unknown,
            Membership::Outside => {}
        }
    }
    Ok(membership)
}

/// Asks the subset with this index in the rule set.
fn test_subset(context: &mut Context, index: usize, change: &mut RowChange, side: Side) -> Result<Membership, String> {
    let rules = context.rules;
    let transaction = context.transaction;
    let test = |view: &ChangeView| -> Result<Membership, String> {
        let answer = rules.test(rules.rule(index), view.row(side));
        let is_match = answer.map_err(|error| scrub_error(rules, view.change(), error))?;
        let read_absent = view.take_read_absent();
        Ok(if read_absent {
            Membership::Unknown
        } else if is_match {
            Membership::Inside(index)
        } else {
            Membership::Outside
        })
    };
    let call = |change: &mut RowChange| ChangeView::lend(change, transaction, test);
    match &mut context.memos {
        Some(memos) => memos.subsets.recall_or_call(index, change, side, call),
        None => call(change),
    }
}

/// Reduces an erased row to its key if the table has subsets. The row may be outside them, so no more of it may leave.
pub(crate) fn keep_only_key_of_erase(subsets: &[usize], change: &mut RowChange) {
    if change.op == Op::Erase && !subsets.is_empty() && !change.table.key.is_empty() {
        change.old = change.table.only_key(&change.old);
    }
}
