//! Counts by table and operation. They stay out of the checkpoint, which is written too often to grow with the tables.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::ops::AddAssign;
use std::sync::Arc;

use freshet_rules::{Evaluator, Lineage, RuleSet};
use freshet_schemas::{Change, Op, QualifiedName, Result, TableSchema, Transaction};
use serde::{Deserialize, Serialize};

/// Further tables are counted together, so that a report fits one message, and a source that creates tables all day
/// cannot flood Prometheus.
pub(crate) const MAX_TABLES: usize = 500;
const OTHER_TABLES: &str = "(other)";

/// Numbers of changes, including copied rows. Each change that is received counts in exactly one field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    pub filtered: u64,
    /// Written to the stage's topic or target.
    pub delivered: u64,
    /// Settled by a conflict handler or an error handler.
    pub resolved: u64,
    /// Kept in an exception.
    pub parked: u64,
}

impl Counts {
    const NONE: Self = Self {
        filtered: 0,
        delivered: 0,
        resolved: 0,
        parked: 0,
    };
    pub const FILTERED: Self = Self {
        filtered: 1,
        ..Self::NONE
    };
    pub const PARKED: Self = Self {
        parked: 1,
        ..Self::NONE
    };

    pub fn received(&self) -> u64 {
        self.filtered + self.delivered + self.resolved + self.parked
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.filtered += other.filtered;
        self.delivered += other.delivered;
        self.resolved += other.resolved;
        self.parked += other.parked;
    }
}

/// Counts by the table's name and then by the operation. User messages count under an empty name.
pub type TableCounts = BTreeMap<String, BTreeMap<String, Counts>>;

/// What a change is counted under.
#[derive(Clone, Debug)]
pub struct CounterKey {
    table: Option<TableSchema>,
    op: &'static str,
}

impl CounterKey {
    pub fn of(change: &Change) -> Self {
        Self {
            table: change.table().cloned(),
            op: change.op_name(),
        }
    }

    pub fn of_rows(table: TableSchema, op: Op) -> Self {
        Self {
            table: Some(table),
            op: op.name(),
        }
    }

    /// A copied row with a key counts as an upsert, however the target has had to write it.
    #[must_use]
    pub fn in_transaction(mut self, transaction: &Transaction) -> Self {
        if transaction.copy && self.table.as_ref().is_some_and(|table| !table.key.is_empty()) {
            self.op = Op::Upsert.name();
        }
        self
    }

    /// Whether the change has this operation and this very definition of the table. It compares no names.
    fn is_key_of(&self, change: &Change) -> bool {
        self.table.as_ref().map(Arc::as_ptr) == change.table().map(Arc::as_ptr) && self.op == change.op_name()
    }

    fn identity(&self) -> (Option<&QualifiedName>, &str) {
        (self.table.as_ref().map(|table| &table.name), self.op)
    }
}

impl PartialEq for CounterKey {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for CounterKey {}

impl Hash for CounterKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    by_key: foldhash::HashMap<CounterKey, Counts>,
    /// The latest changes that came in with one key, which `by_key` does not have yet. They cost one lookup for all.
    streak: Option<(CounterKey, Counts)>,
}

impl Counters {
    pub fn counts_for(&mut self, key: CounterKey) -> &mut Counts {
        self.by_key.entry(key).or_default()
    }

    /// Runs the rules on a change. It counts under its table's new name if it passes, and under the old name if not.
    pub fn run(&mut self, rules: &mut Evaluator, transaction: &Transaction, change: Change) -> Result<Option<Change>> {
        if self.streak.as_ref().is_some_and(|(key, _)| !key.is_key_of(&change)) {
            self.end_streak();
        }
        let (incoming_key, counts) = self
            .streak
            .get_or_insert_with(|| (CounterKey::of(&change), Counts::NONE));
        let passed = rules.run(transaction, change)?;
        match &passed {
            Some(change) if incoming_key.is_key_of(change) => counts.delivered += 1,
            Some(change) => self.counts_for(CounterKey::of(change)).delivered += 1,
            None => counts.filtered += 1,
        }
        Ok(passed)
    }

    fn end_streak(&mut self) {
        if let Some((key, counts)) = self.streak.take()
            && counts != Counts::NONE
        {
            *self.counts_for(key) += counts;
        }
    }

    /// A key may come twice.
    fn iter(&self) -> impl Iterator<Item = (&CounterKey, &Counts)> {
        let streak = self.streak.iter().filter(|(_, counts)| *counts != Counts::NONE);
        self.by_key.iter().chain(streak.map(|(key, counts)| (key, counts)))
    }

    /// Returns `None` if the change's table is held back, which counts as filtered. `source` names its capture.
    pub fn screen(
        &mut self,
        lineage: &mut Lineage,
        rules: &RuleSet,
        transaction: &Transaction,
        change: Change,
    ) -> Option<Change> {
        if lineage.is_empty() && !matches!(change, Change::Schema(_)) {
            return Some(change);
        }
        let incoming_key = CounterKey::of(&change);
        let source = &transaction.source;
        let recovered_table = change.table().filter(|_| transaction.is_recovery()).cloned();
        let passed = lineage.admit(rules, source, change);
        if let Some(table) = recovered_table {
            lineage.note_gap(source, &table.name);
        }
        if passed.is_none() {
            self.counts_for(incoming_key).filtered += 1;
        }
        passed
    }

    pub fn drain(&mut self) -> impl Iterator<Item = (CounterKey, Counts)> {
        self.end_streak();
        self.by_key.drain()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }

    pub(crate) fn add_to(&self, tables: &mut TableCounts) {
        for (CounterKey { table, op }, counts) in self.iter() {
            let name = table.as_ref().map(|table| table.name.to_string());
            add_counts(tables, name.unwrap_or_default(), op, *counts);
        }
    }
}

pub(crate) fn add_counts(tables: &mut TableCounts, table: String, op: &str, counts: Counts) {
    let has_room = tables.len() < MAX_TABLES || tables.contains_key(&table);
    let name = if has_room { table } else { OTHER_TABLES.to_owned() };
    let by_op = tables.entry(name).or_default();
    *by_op.entry(op.to_owned()).or_default() += counts;
}

#[cfg(test)]
mod tests {
    use freshet_schemas::{Position, RowChange, Table, Time};

    use super::*;

    #[test]
    fn streaks_add_up_by_table_and_operation() {
        let table = |name: &str| Arc::new(Table::new(QualifiedName::new("s", name), "sqlite", vec![], vec![]));
        let [a, b, a_redefined] = ["a", "b", "a"].map(table);
        let transaction = Transaction::new("c", "1", Position::counter(1), Time(0));
        let mut rules = Evaluator::default();
        let mut counters = Counters::default();
        let inserts = [&a, &a, &b, &a_redefined, &a].map(|table| (table, Op::Insert));
        for (table, op) in inserts.into_iter().chain([(&a, Op::Upsert); 3]) {
            let mut change = RowChange::insert(table, vec![]);
            change.op = op;
            counters.run(&mut rules, &transaction, Change::Row(change)).unwrap();
        }
        assert_eq!(counters.streak.as_ref().unwrap().1.delivered, 3);

        let mut tables = TableCounts::new();
        counters.add_to(&mut tables);
        let keys = [("s.a", Op::Insert), ("s.a", Op::Upsert), ("s.b", Op::Insert)];
        assert_eq!(keys.map(|(table, op)| tables[table][op.name()].delivered), [4, 3, 1]);
        assert_eq!(counters.drain().map(|(_, counts)| counts.received()).sum::<u64>(), 8);
        assert!(counters.is_empty());
    }

    #[test]
    fn tables_past_the_limit_share_a_row_and_the_sum_holds() {
        let mut tables = TableCounts::new();
        for number in (0..MAX_TABLES + 7).chain([0]) {
            add_counts(
                &mut tables,
                format!("t{number}"),
                "insert",
                Counts {
                    delivered: 1,
                    ..Counts::default()
                },
            );
        }
        assert_eq!(tables.len(), MAX_TABLES + 1);
        assert_eq!(
            [OTHER_TABLES, "t0"].map(|table| tables[table]["insert"].delivered),
            [7, 2]
        );
    }
}
