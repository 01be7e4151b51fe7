//! What the state file holds of a row in place of the row itself: for `timestamp`, and wherever a rule hides something.
//!
//! A summary has digests, which tell whether the row has changed, and only those values that the rules let through.

use std::sync::Arc;

use freshet_rules::{Evaluator, HiddenData, RuleSet};
use freshet_schemas::{Change, Position, Row, RowChange, TableSchema, Time, Transaction, Value, pack};
use serde::{Deserialize, Serialize};
use siphasher::sip128::SipHasher13;

use super::constraints::{Constraints, Link};
use super::state_file::damaged;
use crate::sent_row::SentRow;

pub(super) type Digest = [u8; 16];

pub(super) fn hash(bytes: &[u8]) -> Digest {
    SipHasher13::new().hash(bytes).as_bytes()
}

/// The start of a summary, which is also the digest in the index: all that a poll reads of an unchanged row.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct SummaryHeader {
    pub row: Digest,
    pub timestamp: Digest,
    /// The version of the summariser that wrote the rest.
    pub version: i64,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Summary {
    pub header: SummaryHeader,
    /// Hidden values are absent, and for `timestamp` all but the key. `None` if the rules pass no change of the row.
    pub visible: Option<Row>,
    pub sent: SentRow,
    /// Set where a filter needs hidden values, and was asked while they were known: the row's deletion is excluded.
    pub deletion_is_excluded: bool,
    pub links: Vec<Link>,
}

impl SummaryHeader {
    pub fn read(stored: &[u8]) -> rusqlite::Result<Self> {
        postcard::from_bytes(stored).map_err(damaged)
    }

    pub fn to_bytes(&self) -> rusqlite::Result<Vec<u8>> {
        postcard::to_extend(self, Vec::with_capacity(size_of::<Self>() + 2)).map_err(damaged)
    }
}

impl Summary {
    pub fn read(stored: &[u8]) -> rusqlite::Result<Self> {
        postcard::from_bytes(stored).map_err(damaged)
    }

    pub fn to_bytes(&self) -> rusqlite::Result<Vec<u8>> {
        postcard::to_stdvec(self).map_err(damaged)
    }
}

/// Makes the summaries of one table's rows.
pub(super) struct Summariser {
    table: TableSchema,
    pub timestamp_column: Option<usize>,
    pub hidden: HiddenData,
    /// It changes when summaries must be made again, as after an edit of the rules.
    pub version: i64,
    rules: Evaluator,
    transaction: Transaction,
    /// The names after the rules of the hidden columns that leave in some form.
    masked: Vec<String>,
}

impl Summariser {
    pub fn new(
        capture: &str,
        table: &TableSchema,
        timestamp_column: Option<usize>,
        rules: &Arc<RuleSet>,
        constraints: &Constraints,
    ) -> Self {
        let hidden = HiddenData::of(rules, table);
        let inputs = (&hidden.hidden_columns, &hidden.rule_hashes, constraints);
        let inputs = serde_json::to_vec(&inputs).unwrap_or_default();
        let version = SipHasher13::new().hash(&inputs).h1.cast_signed();
        let rules = Evaluator::deterministic(rules.clone());
        // A poll by timestamp sends no old values but the key.
        let is_needed = |index: usize| timestamp_column.is_none() || table.key_indexes().any(|key| key == index);
        let masked = (0..table.columns.len())
            .filter(|&index| hidden.hidden_columns[index] && is_needed(index))
            .filter_map(|index| rules.output_column(table, &table.columns[index].name))
            .collect();
        let transaction = Transaction::new(capture, "poll", Position::counter(0), Time::now());
        Self {
            table: table.clone(),
            timestamp_column,
            hidden,
            version,
            rules,
            transaction,
            masked,
        }
    }

    pub fn header(&self, row: &[Value], packed: &[u8]) -> SummaryHeader {
        let timestamp = self.timestamp_column.map(|column| hash(&pack([&row[column]])));
        SummaryHeader {
            row: hash(packed),
            timestamp: timestamp.unwrap_or_default(),
            version: self.version,
        }
    }

    pub fn summarise(&mut self, header: SummaryHeader, row: &[Value], links: Vec<Link>) -> Summary {
        let mut summary = Summary {
            header,
            links,
            ..Summary::default()
        };
        if !self.hidden.filters_rows && !self.hidden.has_transform {
            summary.visible = Some(self.visible(row));
            return summary;
        }
        let table = self.table.clone();
        let deletion = self.run_rules(RowChange::delete(&table, row.to_vec()));
        let deletion_passes = deletion.is_some();
        // A filter may go by the operation, and then says nothing against the row's values.
        let passed = deletion
            .or_else(|| self.run_rules(RowChange::insert(&table, row.to_vec())))
            .or_else(|| self.run_rules(RowChange::update(&table, row.to_vec(), row.to_vec())))
            .or_else(|| self.run_rules_as_copy(RowChange::upsert(&table, row.to_vec())));
        let Some(passed) = passed else { return summary };

        summary.visible = Some(self.visible(row));
        if self.timestamp_column.is_none() && self.hidden.filters_rows && self.hidden.hides_columns() {
            summary.sent.deletion_passes = deletion_passes;
            summary.deletion_is_excluded = !deletion_passes;
        }
        for (column, value) in passed.table.columns.iter().zip(passed.identifying_row()) {
            if value.is_present() && (summary.sent.deletion_passes || self.masked.contains(&column.name)) {
                summary.sent.values.push((column.name.clone(), value.clone()));
            }
        }
        summary
    }

    /// A rule that fails lets nothing pass. It fails again, and is reported, when the change is sent.
    fn run_rules(&mut self, change: RowChange) -> Option<RowChange> {
        match self.rules.run(&self.transaction, Change::Row(change)) {
            Ok(Some(Change::Row(passed))) => Some(passed),
            _ => None,
        }
    }

    fn run_rules_as_copy(&mut self, change: RowChange) -> Option<RowChange> {
        self.transaction.copy = true;
        let passed = self.run_rules(change);
        self.transaction.copy = false;
        passed
    }

    /// Returns the row without the values that the file must not hold, or does not need.
    fn visible(&self, row: &[Value]) -> Row {
        let mut visible = if self.timestamp_column.is_some() {
            self.table.only_key(row)
        } else {
            row.to_vec()
        };
        for (index, value) in visible.iter_mut().enumerate() {
            let is_key = self.table.key_indexes().any(|key| key == index);
            if self.hidden.hidden_columns[index] || (!is_key && self.hidden.repeats_hidden(row, index)) {
                *value = Value::Absent;
            }
        }
        visible
    }

    /// Returns the old row of an update, as far as it can be told. It is whole unless a hidden value has changed.
    pub fn old_row(&self, visible: Row, digest: Digest, new: &[Value]) -> Row {
        let known_or_new = |(old, new): (&Value, &Value)| if old.is_present() { old.clone() } else { new.clone() };
        let guess: Row = visible.iter().zip(new).map(known_or_new).collect();
        if hash(&pack(&guess)) == digest {
            return guess;
        }
        let mut old = visible;
        for index in self.table.key_indexes() {
            old[index] = new[index].clone();
        }
        old
    }
}
