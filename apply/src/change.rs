//! Small questions about changes, which several steps ask.

use freshet_schemas::{Change, RowChange, TableSchema, TransactionChunk};

/// Tells a change from the others of its batch, by its address in memory.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ChangeId(usize);

impl ChangeId {
    pub fn of(change: &RowChange) -> Self {
        Self(std::ptr::from_ref(change).addr())
    }
}

pub(crate) fn row_of(change: &Change) -> Option<&RowChange> {
    match change {
        Change::Row(row) => Some(row),
        _ => None,
    }
}

/// Splits changes into runs of one table's rows. Any other change is a run of its own.
pub(crate) fn table_runs(changes: &[Change]) -> impl Iterator<Item = &[Change]> {
    changes.chunk_by(|first, second| match (first, second) {
        (Change::Row(first), Change::Row(second)) => TableSchema::ptr_eq(&first.table, &second.table),
        _ => false,
    })
}

pub(crate) fn affects_whole_table(change: &Change) -> bool {
    matches!(change, Change::Truncate(_) | Change::Schema(_) | Change::Objects(_))
}

pub(crate) fn has_schema_change(chunk: &TransactionChunk) -> bool {
    chunk
        .changes
        .iter()
        .any(|change| matches!(change, Change::Schema(_) | Change::Objects(_)))
}

pub(crate) fn has_object_change(chunk: &TransactionChunk) -> bool {
    chunk.changes.iter().any(|change| matches!(change, Change::Objects(_)))
}
