//! Whether the rules keep rows at a target by holding back their deletes, as for an archive.

use freshet_schemas::{Change, Position, RowChange, Shape, Time, Transaction, Truncate, Value};

use crate::RuleSet;
use crate::plan::Plan;
use crate::script::view::ChangeView;

impl RuleSet {
    /// Whether a row that goes at the source may be meant to stay at a target. In doubt it is.
    pub fn keeps_rows(&self, source: &str, table: &Shape) -> bool {
        let plan = Plan::of_table(self, &table.name);
        let includes = plan.includes.as_deref().unwrap_or_default();
        let transaction = Transaction::new(source, "", Position::counter(0), Time::now());
        let delete = Change::Row(RowChange::delete(table, vec![Value::Absent; table.columns.len()]));
        let truncate = Change::Truncate(Truncate { table: table.clone(), partition: None });

        // A filter that goes by the row alone treats its delete as it has treated its insert.
        let tells_operations_apart = |index: &usize| self.rules[*index].uses.reads_operation;
        [delete, truncate].iter().any(|removal| {
            let verdict = |index: &usize| self.verdict_for_any_row(*index, removal, &transaction);
            let may_be_excluded =
                plan.excludes.iter().any(|index| tells_operations_apart(index) && verdict(index) != Some(false));
            let may_be_left_out = includes.iter().any(tells_operations_apart)
                && !includes.iter().any(|index| verdict(index) == Some(true));
            may_be_excluded || may_be_left_out
        })
    }

    /// Nothing if the filter's answer depends on the row.
    fn verdict_for_any_row(&self, index: usize, removal: &Change, transaction: &Transaction) -> Option<bool> {
        let view = ChangeView::new(removal.clone(), transaction, None);
        let holds = self.holds(&self.rules[index], view.clone()).ok()?;
        if view.take_read_absent() { None } else { Some(holds) }
    }
}
