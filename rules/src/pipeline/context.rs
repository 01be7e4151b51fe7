//! What every step of the pipeline needs besides the change.

use freshet_schemas::Transaction;

use super::memo::Memos;
use crate::matches::Matches;
use crate::rule_set::RuleSet;
use crate::script::row_view::VolatileValues;

pub(crate) struct Context<'a> {
    pub rules: &'a RuleSet,
    pub transaction: &'a Transaction,
    pub matches: &'a mut Matches,
    pub volatile: VolatileValues,
    /// It is `None` for a change that is looked at out of the stream's flow.
    pub memos: Option<&'a mut Memos>,
}

impl<'a> Context<'a> {
    pub fn new(rules: &'a RuleSet, transaction: &'a Transaction, matches: &'a mut Matches) -> Self {
        Self {
            rules,
            transaction,
            matches,
            volatile: VolatileValues::Computed,
            memos: None,
        }
    }
}
