//! Describes which rows of a target table belong to one source table.

use std::sync::Arc;

use freshet_connector::target::Destination;
use freshet_schemas::{Change, CopyReason, Op, RowChange, Table, TableSchema, TransactionChunk, Value};

use crate::state_store::{OpenCopy, WriterRecord};

/// One reason why a reload removes no rows.
pub(crate) const KEPT_BY_DISCARD: &str = "a discarded exception has kept rows that the source has removed";

/// Which of a table's rows belong to a writer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Share {
    All,
    /// The rows that it has claimed.
    Claimed,
    /// The rows that no other writer has claimed.
    Rest,
    /// Some rows, which cannot be told from the others.
    Unknown,
}

/// What a source table owns in the target table that it writes.
#[derive(Clone)]
pub(crate) struct Ownership {
    pub share: Share,
    /// What is stored about the source table, if anything is.
    pub writer: Option<WriterRecord>,
    /// The writers whose rows it must leave alone.
    pub others: Vec<WriterRecord>,
    /// Whether the configuration gives it every row, once its first copy has ended.
    pub owns_all_rows_after_copy: bool,
}

impl Ownership {
    pub fn copy(&self) -> Option<&OpenCopy> {
        self.writer.as_ref()?.copy.as_ref()
    }

    pub fn writer_id(&self) -> Option<i64> {
        self.writer.as_ref().map(|writer| writer.id)
    }

    pub(super) fn claims_in_advance(&self) -> bool {
        let writer = self.writer.as_ref();
        writer.is_some_and(|writer| writer.claims_rows && writer.claims_in_advance)
    }

    /// Whether its changes are written as they come, with nothing to look up or to record.
    pub(super) fn is_plain(&self) -> bool {
        self.share == Share::All && self.copy().is_none() && !self.claims_in_advance()
    }

    /// Whether a first copy is filling a table that was empty, and that its chunks need not claim.
    pub fn fills_empty_table(&self) -> bool {
        let Some(copy) = self.copy() else { return false };
        let is_first_try = copy.reason == CopyReason::First && !copy.overwrites_unclaimed;
        is_first_try && self.share == Share::All && !copy.claims_chunks && !self.claims_in_advance()
    }

    /// Whether a row that violates a constraint may wait for the end of a copy.
    pub(super) fn may_postpone(&self) -> bool {
        self.copy().is_some_and(|copy| copy.held_end.is_none())
    }
}

/// A table whose changes cannot be written as they come, because it is shared or is being copied.
pub(crate) struct GuardedTable {
    pub schema: TableSchema,
    pub ownership: Ownership,
    pub destination: Arc<Destination>,
}

impl GuardedTable {
    pub fn has(&self, change: &RowChange) -> bool {
        Arc::ptr_eq(&self.schema, &change.table)
    }

    /// Returns the chunk's row changes of this table.
    pub(super) fn rows_in<'a>(&'a self, chunk: &'a TransactionChunk) -> impl Iterator<Item = &'a RowChange> {
        chunk.changes.iter().filter_map(|change| match change {
            Change::Row(row) if self.has(row) => Some(row),
            _ => None,
        })
    }

    /// Returns the schema with the key by which the target finds its rows.
    pub fn keyed_schema(&self) -> TableSchema {
        with_key(&self.schema, self.destination.key_columns())
    }

    /// Whether the change can wait for the end of the copy. It must have a whole row, and a key that identifies it.
    pub fn can_postpone(&self, change: &RowChange) -> bool {
        let key = &self.destination.key;
        let is_identified = !key.is_empty() && key.iter().all(|&column| *change.latest(column) != Value::Null);
        self.ownership.may_postpone() && matches!(change.op, Op::Insert | Op::Upsert) && is_identified
    }
}

pub(crate) fn with_key(table: &TableSchema, key: Vec<u16>) -> TableSchema {
    if table.key == key {
        return table.clone();
    }
    Arc::new(Table {
        key,
        ..Table::clone(table)
    })
}
