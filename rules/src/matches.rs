//! How many changes each rule has matched. The totals are part of a stage's checkpoint.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::rule::Rule;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RuleCount {
    pub rule: String,
    pub line: usize,
    pub matches: u64,
    /// Tells rules with the same label apart. It has too few bits to give away a secret in the rule's text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<u16>,
}

/// The matches within one transaction, which count only if it is committed. They are sorted by rule.
#[derive(Debug, Default)]
pub struct Matches(Vec<MatchCount>);

#[derive(Debug)]
struct MatchCount {
    rule_index: usize,
    count: u64,
}

impl Matches {
    pub(crate) fn count(&mut self, rule_index: usize) {
        self.count_many(rule_index, 1);
    }

    pub(crate) fn count_many(&mut self, rule_index: usize, count: u64) {
        match self.0.binary_search_by_key(&rule_index, |entry| entry.rule_index) {
            Ok(position) => self.0[position].count += count,
            Err(position) => self.0.insert(position, MatchCount { rule_index, count }),
        }
    }

    /// Adds the matches to the totals that were given to `Evaluator::set_rules`.
    pub fn add_to(&self, totals: &mut [RuleCount]) {
        for entry in &self.0 {
            if let Some(total) = totals.get_mut(entry.rule_index) {
                total.matches += entry.count;
            }
        }
    }
}

/// Returns a total for each rule. A rule that was in the file before keeps its count, wherever it has moved.
pub(crate) fn carry_over_totals(rules: &[Rule], before: &[RuleCount]) -> Vec<RuleCount> {
    let mut earlier: HashMap<&str, Vec<&RuleCount>> = HashMap::new();
    for total in before {
        earlier.entry(&total.rule).or_default().push(total);
    }

    // Several rules can have the same label, so those with the same text are paired first.
    let mut totals = Vec::new();
    let mut unpaired: HashMap<&str, Vec<usize>> = HashMap::new();
    for (index, rule) in rules.iter().enumerate() {
        let fingerprint = Some(rule.text_hash as u16);
        let namesakes = earlier.entry(&rule.label).or_default();
        let mut matches = 0;
        match namesakes.iter().position(|total| total.fingerprint == fingerprint) {
            Some(same) => matches = namesakes.remove(same).matches,
            None => unpaired.entry(&rule.label).or_default().push(index),
        }
        totals.push(RuleCount {
            rule: rule.label.clone(),
            line: rule.position.line().unwrap_or(0),
            matches,
            fingerprint,
        });
    }

    // The others have been edited, if there are as many as before. Otherwise nothing shows which is which.
    for (label, indexes) in unpaired {
        let namesakes = &earlier[label];
        if namesakes.len() == indexes.len() {
            for (index, namesake) in indexes.into_iter().zip(namesakes) {
                totals[index].matches = namesake.matches;
            }
        }
    }
    totals
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rule_set::RuleSet;

    /// The totals of a file that excludes each of these ids with a rule of its own.
    fn totals_of(ids: &[u64], before: &[RuleCount]) -> Vec<RuleCount> {
        let rule = |id| format!("exclude(\"t\", |change| change.row.id == {id});\n");
        let text: String = ids.iter().map(rule).collect();
        carry_over_totals(RuleSet::compile("rules.rhai", &text).unwrap().all(), before)
    }

    fn matches_of(ids: &[u64], before: &[RuleCount]) -> Vec<u64> {
        totals_of(ids, before).iter().map(|total| total.matches).collect()
    }

    #[test]
    fn matches_stay_with_their_rule_among_rules_with_the_same_label() {
        let mut before = totals_of(&[1, 2], &[]);
        before[0].matches = 10;
        before[1].matches = 20;
        assert_eq!(matches_of(&[3, 1, 2], &before), [0, 10, 20]);
        assert_eq!(matches_of(&[2, 1], &before), [20, 10]);
        assert_eq!(matches_of(&[2], &before), [20]);
        assert_eq!(matches_of(&[7, 2], &before), [10, 20]);
        assert_eq!(matches_of(&[3, 7, 2], &before), [0, 0, 20]);

        // The checkpoints of earlier releases have no fingerprints.
        for total in &mut before {
            total.fingerprint = None;
        }
        assert_eq!(matches_of(&[1, 2], &before), [10, 20]);
    }
}
