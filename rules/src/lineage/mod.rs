//! Keeps what a rule hides hidden when it turns up under another name.
//!
//! Rules go by names, and data does not keep its name: a partition is detached, a table is copied and swapped in, a
//! column is renamed. So each stage checks its input before its rules see it. A table that may contain hidden data is
//! *held*: its changes go no further, while those of all other tables do. Once the rules cover it, the stage asks its
//! capture for a reload. The begin of that copy ends the hold, so the table arrives whole, whatever was passed over.
//!
//! All of this is part of the stage's checkpoint, and moves with its position. So the names that are serialized here
//! are part of a stored format.

mod catch_up;
mod detect;
mod hold;
mod names;
mod relations;
mod risk;
mod state;
mod table_id;
mod watch;

use std::sync::Arc;

use freshet_schemas::{
    Address, Change, CopyMark, Edge, QualifiedName, RowChange, SchemaAction, SchemaChange, TableSchema, Time,
    Transaction, TransactionChunk,
};
pub use hold::HeldTable;
pub use relations::{ColumnNames, TableRelations};
use serde::{Deserialize, Serialize};
use state::State;

use crate::rule_set::RuleSet;

/// The held tables of one stage. A clone shares the state until one of the two changes it, so cloning is cheap.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Lineage(Arc<State>);

/// Equality is total, because the state holds no float.
impl Eq for Lineage {}

impl Lineage {
    /// Returns the change if it may go on to the rules, and `None` if its table is held. `source` is the name of the
    /// change's capture.
    pub fn admit(&mut self, rules: &RuleSet, source: &str, change: Change) -> Option<Change> {
        if let Change::Schema(change) = change {
            // It tells a new reader what this stage knows already.
            if change.table.attributes.has_address() {
                let is_held = self.holds(source, &change.table.name);
                return if is_held { None } else { Some(Change::Schema(change)) };
            }
            if rules.all().is_empty() && self.is_empty() {
                return Some(Change::Schema(change));
            }
            let admitted = self.state_mut().admit_schema_change(rules, source, *change)?;
            return Some(Change::Schema(admitted.into()));
        }

        if let Change::Row(row) = &change {
            self.hold_if_row_leaks(rules, source, row);
        }
        let is_held = change.table().is_some_and(|table| self.holds(source, &table.name));
        if is_held { None } else { Some(change) }
    }

    /// Whether `admit` passes every row of the table without looking at its values.
    pub fn admits_any_row(&self, source: &str, table: &QualifiedName) -> bool {
        !self.holds(source, table) && !self.0.watched.has_table(source, table)
    }

    /// Notes that the table's hold, if it has one, has kept back a part of the closing of a gap.
    pub fn note_gap(&mut self, source: &str, table: &QualifiedName) {
        let mut holds = self.0.holds.iter();
        if let Some(index) = holds.position(|hold| hold.id.is(source, table) && !hold.follows_gap) {
            self.state_mut().holds[index].follows_gap = true;
        }
    }

    /// Whether the mark of a copy may go on to the rules. Call `release` first.
    pub fn admits_copy_mark(&self, mark: &CopyMark) -> bool {
        !self.holds(&mark.source, &mark.table.name)
    }

    /// Ends a table's hold if this mark begins its reload and the rules cover the table. Returns the schema changes
    /// that must then go before the mark. They must not be passed to `admit`.
    pub fn release(&mut self, rules: &RuleSet, mark: &CopyMark) -> Option<TransactionChunk> {
        let begins_reload = mark.edge == Edge::Begin && mark.replace;
        // A copy for only some of the stage's readers would leave the others without what they have missed.
        let is_for_some = Address::of(&mark.table).only.is_some();
        if !begins_reload || is_for_some || self.admits_copy_mark(mark) {
            return None;
        }
        let table = Address::default().attach(&mark.table);
        let changes = self.state_mut().release(rules, &mark.source, &table)?;
        Some(TransactionChunk {
            transaction: Transaction::new(&mark.source, "schema", mark.position, Time::now()),
            index: 0,
            last: true,
            changes: changes
                .into_iter()
                .map(|change| Change::Schema(change.into()))
                .collect(),
        })
    }

    pub fn is_empty(&self) -> bool {
        *self.0 == State::default()
    }

    /// The held tables, without those that the rules drop anyway.
    pub fn held_tables(&self, rules: &RuleSet) -> Vec<HeldTable> {
        let holds = self.0.holds.iter();
        let relevant = holds.filter(|hold| !rules.of_table(&hold.id.name).drops_table());
        relevant.map(|hold| hold.report(rules)).collect()
    }

    /// Returns those of a source's tables that would be held if each had just been created beside the others.
    pub fn held_if_new(rules: &RuleSet, source: &str, tables: &[TableSchema]) -> Vec<HeldTable> {
        let columns: Vec<_> = tables.iter().map(|table| ColumnNames::of(table)).collect();
        let mut lineage = Self::default();
        for table in tables {
            let mut relations = TableRelations::default();
            for (other, other_columns) in tables.iter().zip(&columns) {
                if other.name != table.name {
                    relations.compare(table, &other.name, other_columns);
                }
            }
            let creation = SchemaChange::new(SchemaAction::CreateTable, None, &relations.attach(table));
            lineage.admit(rules, source, Change::Schema(creation.into()));
        }
        lineage.held_tables(rules)
    }

    pub fn holds(&self, source: &str, table: &QualifiedName) -> bool {
        self.0.is_held(source, table)
    }

    /// Forgets the held tables that have gone without a record to say so.
    pub fn retain(&mut self, exists: impl Fn(&QualifiedName) -> bool) {
        if !self.0.holds.iter().all(|hold| exists(&hold.id.name)) {
            self.state_mut().holds.retain(|hold| exists(&hold.id.name));
        }
    }

    /// Holds the row's table if a watched column of the row repeats a secret value.
    fn hold_if_row_leaks(&mut self, rules: &RuleSet, source: &str, row: &RowChange) {
        let name = &row.table.name;
        let mut risks = self.0.watched.risks_of_row(source, row);
        risks.retain(|risk| risk.violated_rule(rules, name).is_some());
        if !risks.is_empty() && !self.holds(source, name) {
            let table = Address::default().attach(&row.table);
            self.state_mut().hold_table(rules, source, &table, risks);
        }
    }

    fn state_mut(&mut self) -> &mut State {
        Arc::make_mut(&mut self.0)
    }
}
