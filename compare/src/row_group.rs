//! The rows of one identity: those that the target should have, and those that it has.

use freshet_schemas::Value;

use crate::spill::rows::{Side, StoredRow};
use crate::spill::{Cipher, Digest};
use crate::table::ComparedTable;

/// The limit for one identity and side. Further rows are only counted, so that memory is bounded.
const MAX_DISTINCT_ROWS: usize = 100;

/// A row, and how many times one side has it.
pub(crate) struct CountedRow {
    pub stored: StoredRow,
    count: u64,
}

#[derive(Default)]
pub(crate) struct RowGroup {
    pub identity: Digest,
    pub expected: Vec<CountedRow>,
    pub found: Vec<CountedRow>,
    /// Whether it is not known what the target should have.
    pub is_unknown: bool,
    /// Whether the source or the target has shown a row, and not only the stream.
    pub was_read: bool,
}

pub(crate) fn row_count(rows: &[CountedRow]) -> u64 {
    rows.iter().map(|row| row.count).sum()
}

/// Each row, as many times as it was counted.
pub(crate) fn each_row(rows: &[CountedRow]) -> impl Iterator<Item = &StoredRow> {
    rows.iter()
        .flat_map(|row| std::iter::repeat_n(&row.stored, row.count as usize))
}

fn count_row(rows: &mut Vec<CountedRow>, new: StoredRow) {
    let same = rows
        .iter()
        .position(|row| row.stored.source == new.source && row.stored.row == new.row);
    match same {
        Some(index) => rows[index].count += 1,
        None if rows.len() == MAX_DISTINCT_ROWS => rows[MAX_DISTINCT_ROWS - 1].count += 1,
        None => rows.push(CountedRow { stored: new, count: 1 }),
    }
}

fn are_equal(table: &ComparedTable, expected: &[Value], found: &[Value]) -> bool {
    table.differing_columns(expected, found).is_empty()
}

impl RowGroup {
    pub fn add(&mut self, table: &ComparedTable, row: StoredRow) {
        self.was_read |= row.side != Side::Stream;
        match row.side {
            Side::Source => count_row(&mut self.expected, row),
            Side::Stream => self.follow_change(table, row),
            Side::Target => count_row(&mut self.found, row),
        }
    }

    /// A change takes the place of the row that its capture had under the key.
    fn follow_change(&mut self, table: &ComparedTable, mut changed: StoredRow) {
        let capture = &table.sources[changed.source].capture;
        let is_replaced = |row: &mut CountedRow| table.sources[row.stored.source].capture == *capture;
        let replaced: Vec<_> = self.expected.extract_if(.., is_replaced).collect();
        self.is_unknown |= row_count(&replaced) > 1;
        if changed.row.is_empty() {
            return;
        }

        if let Some(earlier) = replaced.into_iter().next() {
            // A large value that has not changed may not have been logged.
            for (column, value) in earlier.stored.row.into_iter().enumerate() {
                if !changed.row[column].is_present() && table.columns[column].is_carried {
                    changed.row[column] = value;
                }
            }
        }
        count_row(&mut self.expected, changed);
    }

    /// Whether both sides have more distinct rows than the group keeps.
    pub fn has_overflowed(&self) -> bool {
        self.expected.len() == MAX_DISTINCT_ROWS && self.found.len() == MAX_DISTINCT_ROWS
    }

    /// Takes out the rows that both sides have.
    pub fn remove_equal_rows(&mut self, table: &ComparedTable) {
        for expected in &mut self.expected {
            for found in &mut self.found {
                let pairs = expected.count.min(found.count);
                if pairs > 0 && are_equal(table, &expected.stored.row, &found.stored.row) {
                    expected.count -= pairs;
                    found.count -= pairs;
                }
            }
        }
        self.expected.retain(|row| row.count > 0);
        self.found.retain(|row| row.count > 0);
    }

    /// Whether the identity is a key, and not all of a row's values.
    pub fn is_keyed(&self, table: &ComparedTable) -> bool {
        match self.expected.first().or(self.found.first()) {
            Some(row) => table.has_key(&row.stored.row),
            None => true,
        }
    }

    /// What a lasting difference shows in every round, though other columns of its row change.
    pub fn symptoms(&self, table: &ComparedTable, cipher: &Cipher) -> Vec<Vec<u8>> {
        let mut symptoms = Vec::new();
        if let (Some(expected), Some(found)) = (self.expected.first(), self.found.first()) {
            let expected = &expected.stored.row;
            let found = &found.stored.row;
            for column in table.differing_columns(expected, found) {
                let mut symptom = column.to_be_bytes().to_vec();
                symptom.extend(cipher.digest_value(&expected[column]));
                symptom.extend(cipher.digest_value(&found[column]));
                symptoms.push(symptom);
            }
        }

        let expected_count = row_count(&self.expected);
        let found_count = row_count(&self.found);
        if expected_count != found_count {
            symptoms.push(vec![u8::from(expected_count > found_count)]);
        }
        symptoms
    }
}
