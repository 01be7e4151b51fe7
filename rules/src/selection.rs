//! The filters, subsets and transforms that apply to one table, or to one subject of messages.

use freshet_schemas::QualifiedName;

use crate::rule::{Action, Rule, Scope};

/// The selected rules, as indexes into the rule set.
#[derive(Default)]
pub(crate) struct Selection {
    pub excludes: Vec<usize>,
    /// A change must match one of these. It is `None` if no match is needed.
    pub includes: Option<Vec<usize>>,
    pub subsets: Vec<usize>,
    pub transforms: Vec<usize>,
}

impl Selection {
    pub fn of_table(rules: &[Rule], table: &QualifiedName) -> Self {
        let is_for_tables = |rule: &Rule| matches!(rule.scope, Scope::Tables(_));
        Self::select(rules, is_for_tables, |rule| rule.matches_table(table))
    }

    pub fn of_subject(rules: &[Rule], subject: &str) -> Self {
        let is_for_messages = |rule: &Rule| matches!(rule.scope, Scope::Subjects(_));
        Self::select(rules, is_for_messages, |rule| rule.matches_subject(subject))
    }

    /// Tables and messages each have their own positive rule set, so only the rules `in_scope` are considered.
    fn select(rules: &[Rule], in_scope: impl Fn(&Rule) -> bool, applies: impl Fn(&Rule) -> bool) -> Self {
        let mut selection = Self::default();
        let mut includes = Vec::new();
        let mut has_positive_set = false;
        for (index, rule) in rules.iter().enumerate().filter(|(_, rule)| in_scope(rule)) {
            has_positive_set |= matches!(rule.action, Action::Include(_) | Action::Subset(_));
            if !applies(rule) {
                continue;
            }
            match rule.action {
                Action::Exclude(_) => selection.excludes.push(index),
                Action::Include(_) => includes.push(index),
                Action::Subset(_) => selection.subsets.push(index),
                Action::Transform(_) => selection.transforms.push(index),
                _ => {}
            }
        }

        // A subset admits its table by itself.
        let has_only_subsets = includes.is_empty() && !selection.subsets.is_empty();
        if has_positive_set && !has_only_subsets {
            selection.includes = Some(includes);
        }
        selection
    }

    pub fn excludes_and_includes(&self) -> impl Iterator<Item = usize> {
        self.excludes.iter().chain(self.includes.iter().flatten()).copied()
    }

    /// Whether any of the rules has a closure.
    pub fn has_closure(&self, rules: &[Rule]) -> bool {
        let has_filter = self
            .excludes_and_includes()
            .any(|index| rules[index].closure().is_some());
        has_filter || !self.subsets.is_empty() || !self.transforms.is_empty()
    }

    /// Whether no change can pass, whatever its values.
    pub fn drops_all(&self, rules: &[Rule]) -> bool {
        let is_excluded = self.excludes.iter().any(|&index| rules[index].closure().is_none());
        is_excluded || self.includes.as_ref().is_some_and(Vec::is_empty)
    }
}
