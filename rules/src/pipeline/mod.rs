//! One change on its way through the rules: filters, subsets, transforms, and then the column rules and renames.
//!
//! Each step returns `None` for a change that it drops, and an error message if a rule fails.

mod context;
mod filter;
mod memo;
mod schema_change;
mod subset;
mod transform;

pub(crate) use context::Context;
pub(crate) use filter::filter;
use freshet_schemas::{Change, Op, RowChange, TableSchema};
pub(crate) use memo::Memos;
pub(crate) use subset::{keep_only_key_of_erase, subset};
pub(crate) use transform::{transform, transform_all};

use crate::plan::TablePlan;
use crate::projection::Strictness;
use crate::selection::Selection;

/// Runs all steps on a change of `table`.
pub(crate) fn run(
    context: &mut Context,
    plan: &mut TablePlan,
    table: &TableSchema,
    mut change: Change,
) -> Result<Option<Change>, String> {
    // Without the truncate that starts it, the copy of a table without a key would double the rows.
    let starts_copy = context.transaction.copy && matches!(change, Change::Truncate(_));
    if !starts_copy || plan.selection.drops_all(context.rules.all()) {
        let Some(passed) = filter(context, &plan.selection, change)? else {
            return Ok(None);
        };
        change = passed;
    }

    match change {
        Change::Schema(change) => {
            let output = schema_change::rewrite(context, &plan.selection, *change)?;
            Ok(output.map(|change| Change::Schema(change.into())))
        }
        Change::Row(row) => {
            let Some(row) = subset_and_transform(context, &plan.selection, row)? else {
                return Ok(None);
            };
            project(context, plan, table, Change::Row(row)).map(Some)
        }
        change => project(context, plan, table, change).map(Some),
    }
}

fn subset_and_transform(
    context: &mut Context,
    selection: &Selection,
    row: RowChange,
) -> Result<Option<RowChange>, String> {
    let Some(row) = subset(context, &selection.subsets, row)? else {
        return Ok(None);
    };
    let old_row_is_hidden = row.op == Op::Update && filter::filters_out_old_row(context, selection, &row);
    let mut row = transform_all(context, &selection.transforms, row)?;
    if old_row_is_hidden {
        filter::hide_old_values(&mut row);
    }
    Ok(Some(row))
}

/// Applies the column rules and the renames.
pub(crate) fn project(
    context: &mut Context,
    plan: &mut TablePlan,
    table: &TableSchema,
    mut change: Change,
) -> Result<Change, String> {
    let projection = plan.projections.get_or_insert(context.rules, table)?;
    projection.apply(context.rules, context.transaction, &mut change, Strictness::Strict)?;
    for &index in &projection.applied_rules {
        context.matches.count(index);
    }

    if let Change::Row(row) = &mut change {
        keep_only_key_of_erase(&plan.selection.subsets, row);
    }
    Ok(change)
}
