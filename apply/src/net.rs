//! The *net* step: merges the changes of each key into their net effect, and groups those into a few sets a table.
//!
//! Two changes are netted only if the second's old values equal what the first left, and the first's precondition is
//! always kept. So the sets succeed only where the changes would have succeeded one by one, and leave the same rows.
//! A change that cannot be netted closes its table's sets so far, and follows them.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use foldhash::HashMap;
use freshet_connector::target::{Action, Destination, RowSet, SetRow};
use freshet_schemas::{Op, QualifiedName, RowChange, TableSchema, Value};

type IndexMap<K, V> = indexmap::IndexMap<K, V, foldhash::fast::RandomState>;

/// Returns the sets that have the effect of the changes, in the order in which they must be written.
pub(crate) fn net<'a>(changes: impl Iterator<Item = (&'a RowChange, &'a Destination)> + Clone) -> Vec<RowSet<'a>> {
    // Counting first lets each table's map be allocated once.
    let mut counts = HashMap::<_, usize>::default();
    for (change, _) in changes.clone() {
        *counts.entry(Arc::as_ptr(&change.table)).or_default() += 1;
    }

    let mut sets = Vec::new();
    let mut tables: IndexMap<&QualifiedName, TableChanges> = IndexMap::default();
    let mut changes = changes.peekable();
    while let Some((change, destination)) = changes.next() {
        let table = tables.entry(&destination.name).or_insert_with(|| {
            let count = counts[&Arc::as_ptr(&change.table)];
            TableChanges::new(&change.table, destination, count)
        });
        table.add(change, destination, &mut sets);
        // The name is looked up once for each run of a table's rows.
        while let Some((next, destination)) = changes.next_if(|(next, _)| Arc::ptr_eq(&next.table, &change.table)) {
            table.add(next, destination, &mut sets);
        }
    }
    for table in tables.values_mut() {
        table.close(&mut sets);
    }
    sets
}

/// A row that is compared and hashed by its key columns only.
#[derive(Clone, Copy)]
pub(crate) struct Key<'a> {
    pub columns: &'a [usize],
    pub row: &'a [Value],
}

impl Key<'_> {
    fn values(&self) -> impl Iterator<Item = &Value> {
        self.columns.iter().map(|&column| &self.row[column])
    }

    /// Whether this key sorts before the other. Keys that follow each other in this order are all distinct.
    pub fn precedes(&self, other: &Self) -> bool {
        self.values().map(sort_key).lt(other.values().map(sort_key))
    }
}

impl PartialEq for Key<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.values().eq(other.values())
    }
}

impl Eq for Key<'_> {}

impl Hash for Key<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        for value in self.values() {
            value.hash(state);
        }
    }
}

/// The changes of one target table since its sets were last closed.
struct TableChanges<'a> {
    schema: &'a TableSchema,
    destination: &'a Destination,
    by_key: IndexMap<Key<'a>, NetEffect<'a>>,
    /// The inserts, if the table has no key.
    keyless_inserts: Vec<SetRow<'a>>,
    /// The columns whose old values are not checked.
    uncompared: Vec<usize>,
}

impl<'a> TableChanges<'a> {
    fn new(schema: &'a TableSchema, destination: &'a Destination, capacity: usize) -> Self {
        Self {
            schema,
            destination,
            by_key: IndexMap::with_capacity_and_hasher(capacity, Default::default()),
            keyless_inserts: Vec::new(),
            uncompared: uncompared_columns(destination),
        }
    }

    fn add(&mut self, change: &'a RowChange, destination: &'a Destination, sets: &mut Vec<RowSet<'a>>) {
        if !Arc::ptr_eq(self.schema, &change.table) {
            self.close(sets);
            self.schema = &change.table;
            self.destination = destination;
            self.uncompared = uncompared_columns(destination);
        }
        let key = Key {
            columns: &destination.key,
            row: change.identifying_row(),
        };
        if key.columns.is_empty() && change.op == Op::Insert {
            self.keyless_inserts.push(SetRow {
                old: &[],
                new: Cow::Borrowed(&change.new),
            });
            return;
        }
        if !is_nettable(change, destination, key) {
            self.close(sets);
            sets.push(RowSet::of(change));
            return;
        }
        let effect = self.by_key.entry(key).or_default();
        let is_netted = effect.add(change, destination, &self.uncompared);
        if !is_netted {
            self.close(sets);
            let effect = self.by_key.entry(key).or_default();
            effect.add(change, destination, &self.uncompared);
        }
    }

    /// Moves the changes so far into sets.
    fn close(&mut self, sets: &mut Vec<RowSet<'a>>) {
        let mut groups: BTreeMap<SetKind, Vec<SetRow>> = BTreeMap::new();
        let mut add = |action, row: SetRow<'a>| {
            let kind = SetKind::of(action, &row, &self.uncompared);
            groups.entry(kind).or_default().push(row);
        };
        for (_, effect) in std::mem::take(&mut self.by_key) {
            if let Some((action, old)) = effect.removal {
                let new = Cow::Borrowed(&[][..]);
                add(action, SetRow { old, new });
            }
            if let Some((action, row)) = effect.write {
                add(action, row);
            }
        }
        for row in self.keyless_inserts.drain(..) {
            add(Action::Insert, row);
        }
        for (kind, mut rows) in groups {
            if let Some(column) = sort_column(self.destination, kind.action) {
                rows.sort_by_cached_key(|row| sort_key(&row.old[column]));
            }
            sets.push(RowSet {
                table: self.schema,
                action: kind.action,
                rows,
            });
        }
    }
}

/// The column by which a set is sorted, if its order is free. The target then goes through its index and its pages
/// once.
fn sort_column(destination: &Destination, action: Action) -> Option<usize> {
    let has_other_keys = !destination.other_keys.is_empty() || !destination.inexact_unique_indexes.is_empty();
    let is_order_free = match action {
        Action::Delete => true,
        // One update may take a unique value that an earlier one has given up.
        Action::Update => !has_other_keys,
        // The target may number new rows as they come.
        _ => false,
    };
    if !is_order_free || destination.has_triggers_or_foreign_keys {
        return None;
    }
    destination.key.first().copied()
}

/// This need only come near the order of the target's index.
fn sort_key(value: &Value) -> (i64, &[u8]) {
    match value {
        Value::Int(number) => (*number, &[]),
        other => (0, other.as_bytes().unwrap_or_default()),
    }
}

fn uncompared_columns(destination: &Destination) -> Vec<usize> {
    let columns = 0..destination.compared.len();
    columns.filter(|&column| !destination.compared[column]).collect()
}

/// Whether the change is about exactly one row, which keeps its key.
fn is_nettable(change: &RowChange, destination: &Destination, key: Key) -> bool {
    let is_changed = |&column: &usize| *change.latest(column) != change.old[column];
    let changes_key = change.op == Op::Update && key.columns.iter().any(is_changed);
    let has_key = !key.columns.is_empty() && key.values().all(|value| !matches!(value, Value::Null | Value::Absent));
    has_key && !changes_key && (destination.key_is_unique || !change.op.has_old())
}

/// What the rows of one set have in common. Sets are written in the order of this type.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SetKind {
    /// Removals come first and inserts last, so that a unique value is free before it is taken again.
    action: Action,
    /// The places of the absent values, counted through the old values and then the new ones.
    absent: Vec<usize>,
    /// The uncompared columns that an update leaves alone. A set writes the same columns in every row, and would
    /// otherwise overwrite what the target has in them.
    unchanged: Vec<usize>,
}

impl SetKind {
    fn of(action: Action, row: &SetRow, uncompared: &[usize]) -> Self {
        let values = row.old.iter().chain(&*row.new).enumerate();
        let absent = values.filter(|(_, value)| !value.is_present());
        let is_unchanged = |&column: &usize| action == Action::Update && row.old[column] == row.new[column];
        Self {
            action,
            absent: absent.map(|(place, _)| place).collect(),
            unchanged: uncompared.iter().copied().filter(is_unchanged).collect(),
        }
    }
}

/// All that happens to one key: perhaps a removal, and then perhaps a write.
#[derive(Default)]
struct NetEffect<'a> {
    removal: Option<(Action, &'a [Value])>,
    write: Option<(Action, SetRow<'a>)>,
}

impl<'a> NetEffect<'a> {
    /// Nets the change with the effect so far. If that is not possible, it changes nothing and returns false.
    fn add(&mut self, change: &'a RowChange, destination: &Destination, uncompared: &[usize]) -> bool {
        let Some((action, row)) = &mut self.write else {
            return self.add_before_any_write(change);
        };
        match (*action, change.op) {
            // The target may hold anything in such a column, so a value that ends where it began must still be written.
            (Action::Update, Op::Update) if reverts_any(uncompared, row, change) => return false,
            (Action::Insert | Action::Update, Op::Update) if follows(row, change) => overlay(&mut row.new, &change.new),
            // A row that is deleted softly stays as its last write has left it.
            (_, Op::Delete) if destination.deleted_column.is_some() => return false,
            (Action::Upsert, Op::Upsert) => overlay(&mut row.new, &change.new),
            (Action::Insert, Op::Delete) if follows(row, change) => {
                self.removal.get_or_insert((Action::ExpectAbsent, &change.old));
                self.write = None;
            }
            (Action::Update, Op::Delete) if follows(row, change) => {
                self.removal.get_or_insert((Action::Delete, row.old));
                self.write = None;
            }
            _ => return false,
        }
        true
    }

    fn add_before_any_write(&mut self, change: &'a RowChange) -> bool {
        let action = Action::from(change.op);
        match (self.removal, change.op) {
            (None, Op::Delete | Op::Erase) => self.removal = Some((action, &change.old)),
            (None, _) | (Some(_), Op::Insert | Op::Upsert) => {
                let row = SetRow {
                    old: &change.old,
                    new: Cow::Borrowed(&change.new),
                };
                self.write = Some((action, row));
            }
            (Some(_), _) => return false,
        }
        true
    }
}

/// Whether the change's old values equal what the earlier write has left.
fn follows(earlier: &SetRow, change: &RowChange) -> bool {
    change.old.iter().enumerate().all(|(column, old)| {
        if !old.is_present() {
            return true;
        }
        let written = earlier.new.get(column).filter(|value| value.is_present());
        written.or(earlier.old.get(column)) == Some(old)
    })
}

/// Whether the change sets one of the columns back to the value that it had before the earlier update.
fn reverts_any(columns: &[usize], earlier: &SetRow, change: &RowChange) -> bool {
    columns.iter().any(|&column| {
        let new = change.latest(column);
        *new != change.old[column] && *new == earlier.old[column]
    })
}

/// Replaces the values of `row` with those that are present in `newer`. It copies only if it must mix the two.
fn overlay<'a>(row: &mut Cow<'a, [Value]>, newer: &'a [Value]) {
    let mut pairs = row.iter().zip(newer);
    let replaces_all = pairs.all(|(value, newer)| newer.is_present() || !value.is_present());
    if replaces_all {
        *row = Cow::Borrowed(newer);
        return;
    }
    for (value, newer) in row.to_mut().iter_mut().zip(newer) {
        if newer.is_present() {
            value.clone_from(newer);
        }
    }
}
