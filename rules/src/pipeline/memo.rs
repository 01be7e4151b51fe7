//! Remembers what closures have answered, by the values of the columns that they use.
//!
//! A call costs far more than a look-up. The old row of an update mostly has the new row's values, and a column
//! such as a region has few values in all. A closure that has used only certain columns, and no clock or variable,
//! takes the same steps for any row that has the same values there.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::HashMap;
use foldhash::fast::RandomState;
use freshet_schemas::{RowChange, TableSchema, Value};

use super::subset::Membership;
use crate::script::row_view::{Edit, Side};
use crate::script::trace;

// All is forgotten when there are this many. With `MAX_ANSWER_BYTES`, that keeps a memo within a few megabytes.
const MAX_ANSWERS: usize = 14_000;
const MAX_CLOSURES: usize = 2_000;
/// The largest estimated size of an answer together with the values that it is for.
const MAX_ANSWER_BYTES: usize = 128;

#[derive(Default)]
pub(crate) struct Memos {
    pub(super) subsets: Memo<Membership>,
    pub(super) transforms: Memo<Vec<Edit>>,
}

pub(super) trait Answer: Clone {
    fn estimated_size(&self) -> usize;
}

impl Answer for Membership {
    fn estimated_size(&self) -> usize {
        0
    }
}

impl Answer for Vec<Edit> {
    fn estimated_size(&self) -> usize {
        self.iter().map(|edit| edit.value.estimated_size()).sum()
    }
}

/// One rule's closure on one schema of a table.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct ClosureId {
    rule_index: usize,
    table_address: usize,
}

struct UsedColumns {
    /// It keeps the address from being given to another schema.
    _table: TableSchema,
    /// The columns that any call has used so far. The list only grows at its end.
    indexes: Vec<usize>,
}

struct Remembered<T> {
    closure: ClosureId,
    /// The values of the used columns. Once there are more of those, the answer matches no row.
    values: Vec<Value>,
    answer: T,
}

pub(super) struct Memo<T> {
    columns: HashMap<ClosureId, UsedColumns>,
    /// By the hash of the closure and the values, which can be computed without copying those.
    answers: HashMap<u64, Remembered<T>>,
    hashing: RandomState,
}

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self {
            columns: HashMap::default(),
            answers: HashMap::default(),
            hashing: RandomState::default(),
        }
    }
}

impl<T: Answer> Memo<T> {
    /// Returns what `call` gives, without calling it if that is known. It runs the rule's closure on that side's row.
    pub fn recall_or_call(
        &mut self,
        rule_index: usize,
        change: &mut RowChange,
        side: Side,
        call: impl FnOnce(&mut RowChange) -> Result<T, String>,
    ) -> Result<T, String> {
        let closure = ClosureId {
            rule_index,
            table_address: TableSchema::as_ptr(&change.table).addr(),
        };
        if let Some(answer) = self.recall(closure, change, side) {
            return Ok(answer.clone());
        }

        trace::start();
        let answer = call(change)?;
        if trace::is_repeatable() {
            self.remember(closure, change, side, &answer);
        }
        Ok(answer)
    }

    fn recall(&self, closure: ClosureId, change: &RowChange, side: Side) -> Option<&T> {
        let columns = &self.columns.get(&closure)?.indexes;
        let values = values_of(change, side, columns);
        let hash = hash_of(&self.hashing, closure, values.clone());
        let found = self.answers.get(&hash)?;
        let is_match = found.closure == closure && values.eq(&found.values);
        is_match.then_some(&found.answer)
    }

    fn remember(&mut self, closure: ClosureId, change: &RowChange, side: Side, answer: &T) {
        if self.answers.len() >= MAX_ANSWERS || self.columns.len() >= MAX_CLOSURES {
            self.answers.clear();
            self.columns.clear();
        }
        let used = self.columns.entry(closure).or_insert_with(|| UsedColumns {
            _table: change.table.clone(),
            indexes: Vec::new(),
        });
        trace::add_columns_to(&mut used.indexes);

        let values = values_of(change, side, &used.indexes);
        let value_bytes: usize = values.clone().map(Value::estimated_size).sum();
        if value_bytes + answer.estimated_size() > MAX_ANSWER_BYTES {
            return;
        }
        let hash = hash_of(&self.hashing, closure, values.clone());
        let remembered = Remembered {
            closure,
            values: values.cloned().collect(),
            answer: answer.clone(),
        };
        self.answers.insert(hash, remembered);
    }
}

/// The values that a closure sees in these columns.
fn values_of<'a>(change: &'a RowChange, side: Side, columns: &'a [usize]) -> impl Iterator<Item = &'a Value> + Clone {
    columns.iter().map(move |&column| match side {
        Side::Old => &change.old[column],
        Side::Latest | Side::Found => change.latest(column),
    })
}

fn hash_of<'a>(hashing: &RandomState, closure: ClosureId, values: impl Iterator<Item = &'a Value>) -> u64 {
    let mut hasher = hashing.build_hasher();
    closure.hash(&mut hasher);
    for value in values {
        value.hash(&mut hasher);
    }
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use freshet_schemas::{Column, Kind, QualifiedName, Table};

    use super::*;

    /// Returns how many of the rows need a call. The closure reads the second column only if the first is 0.
    fn calls_for(rows: impl IntoIterator<Item = [i64; 3]>) -> usize {
        let columns = ["a", "b", "c"].map(|name| Column::new(name, Kind::Integer, ""));
        let table = Table::new(QualifiedName::new("s", "t"), "", columns.to_vec(), Vec::new());
        let table = TableSchema::new(table);
        let mut memo = Memo::<Membership>::default();
        let mut calls = 0;
        for row in rows {
            let mut change = RowChange::insert(&table, row.map(Value::Int).to_vec());
            let call = |_: &mut RowChange| {
                calls += 1;
                trace::note_column(0);
                if row[0] == 0 {
                    trace::note_column(1);
                }
                Ok(Membership::Outside)
            };
            memo.recall_or_call(0, &mut change, Side::Latest, call).unwrap();
            assert!(memo.answers.len() <= MAX_ANSWERS);
        }
        calls
    }

    #[test]
    fn a_closure_is_called_once_for_the_same_values_of_the_columns_that_it_uses() {
        assert_eq!(calls_for([[1, 1, 1], [1, 2, 2], [2, 2, 2], [1, 3, 3]]), 2);
        assert_eq!(calls_for([[1, 1, 1], [0, 1, 1], [0, 2, 1], [0, 1, 2]]), 3);
        assert_eq!(calls_for((1..=15_000).map(|a| [a, 0, 0])), 15_000);
    }
}
