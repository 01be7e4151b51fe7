//! Asks a filter about a made-up change, to learn what it does to all changes of that kind.

use freshet_schemas::{Change, Transaction};

use crate::rule::Rule;
use crate::rule_set::RuleSet;
use crate::script::change_view::ChangeView;

/// Returns whether the filter matches, or `None` if that depends on the row or on its tag.
pub(crate) fn answer_for_any_row(
    rules: &RuleSet,
    rule: &Rule,
    probe: &Change,
    transaction: &Transaction,
) -> Option<bool> {
    if rule.usage.reads_tag {
        return None;
    }
    let view = ChangeView::new(probe.clone(), transaction, None);
    let is_match = rules.test(rule, view.clone()).ok()?;
    let depends_on_row = view.take_read_absent();
    if depends_on_row { None } else { Some(is_match) }
}
