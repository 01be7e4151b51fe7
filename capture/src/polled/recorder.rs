//! Records the differences that a scan has found as the poll's changes, in the order in which it has read their rows.

use freshet_schemas::{Op, Row, TableSchema, Value};
use rusqlite::{Connection, Result};
use serde::{Deserialize, Serialize};

use super::constraints::{Constraints, Link};
use super::ordering;
use super::state_file::changes::{ChangeWriter, NewChange};
use super::state_file::{RowFormat, Sorter, StoredTable, damaged, unpack_row};
use super::summary::{Summariser, Summary};
use crate::sent_row::SentRow;

/// A change that waits to be recorded. Its rows are packed, and `before` is what the file held.
#[derive(Serialize, Deserialize)]
pub(super) enum Difference<'a> {
    Write {
        #[serde(borrow, with = "serde_bytes")]
        before: Option<&'a [u8]>,
        #[serde(borrow, with = "serde_bytes")]
        row: &'a [u8],
    },
    Removal {
        #[serde(borrow, with = "serde_bytes")]
        before: &'a [u8],
        #[serde(borrow, with = "serde_bytes")]
        flagged: Option<&'a [u8]>,
    },
}

impl Difference<'_> {
    /// `number` is the row's in the scan, and `key` its key in the file.
    pub fn add_to(&self, differences: &mut Sorter, number: u64, key: &[u8]) -> Result<()> {
        differences.add_serialized(&[&number.to_be_bytes()[..], key].concat(), 0, self)
    }
}

/// What is known of a row's last state.
#[derive(Default)]
struct OldRow {
    /// It is `None` if the rules have kept the row from the targets, or would keep its deletion from them.
    row: Option<Row>,
    sent: SentRow,
    links: Vec<Link>,
}

pub(super) struct Recorder<'a, 'w> {
    pub stored_table: &'a StoredTable,
    pub table: &'a TableSchema,
    pub constraints: &'a Constraints,
    pub summariser: &'a Summariser,
    pub change_writer: &'a mut ChangeWriter<'w>,
}

impl Recorder<'_, '_> {
    pub fn record_all(&mut self, db: &Connection, differences: Sorter) -> Result<()> {
        differences.drain(|record| {
            let key = &record.key[size_of::<u64>()..];
            let difference: Difference = postcard::from_bytes(&record.value).map_err(damaged)?;
            match difference {
                Difference::Write { before, row } => self.record_write(db, key, before, &unpack_row(row)?),
                Difference::Removal { before, flagged } => {
                    let flagged = flagged.map(unpack_row).transpose()?;
                    self.record_removal(db, key, before, flagged.as_deref())
                }
            }
        })
    }

    fn by_timestamp(&self) -> bool {
        self.summariser.timestamp_column.is_some()
    }

    /// Reads a stored value. `new` is the row that takes its place, if one does.
    fn old_row(&self, stored: &[u8], new: Option<&[Value]>) -> Result<OldRow> {
        if self.stored_table.format == RowFormat::Whole {
            let row = unpack_row(stored)?;
            return Ok(OldRow {
                links: self.constraints.links(self.table, &row),
                row: Some(row),
                sent: SentRow::default(),
            });
        }
        let Summary {
            header,
            visible,
            mut sent,
            deletion_is_excluded,
            links,
        } = Summary::read(stored)?;
        // What earlier rules have said of a deletion no longer holds.
        let is_current = header.version == self.summariser.version;
        sent.deletion_passes &= is_current;
        let row = match new {
            Some(new) => visible.map(|visible| self.summariser.old_row(visible, header.row, new)),
            None if deletion_is_excluded && is_current => None,
            None => visible,
        };
        Ok(OldRow { row, sent, links })
    }

    fn record_write(&mut self, db: &Connection, key: &[u8], before: Option<&[u8]>, row: &[Value]) -> Result<()> {
        let old = match before {
            Some(before) => self.old_row(before, Some(row))?,
            None => OldRow::default(),
        };
        let (op, old_row) = match old.row {
            _ if self.by_timestamp() => (Op::Upsert, Row::new()),
            Some(old_row) => (Op::Update, old_row),
            // A row that the rules have kept from the targets so far is new to them too.
            None => (Op::Insert, Row::new()),
        };
        let change = NewChange {
            op,
            old: &old_row,
            new: row,
            sent: &old.sent,
            key,
            before,
        };
        self.record(db, &change, &old.links)
    }

    /// `flagged` is the row, if the source still has it with the flag that marks it as deleted.
    fn record_removal(&mut self, db: &Connection, key: &[u8], before: &[u8], flagged: Option<&[Value]>) -> Result<()> {
        let old = self.old_row(before, None)?;
        let Some(old_row) = flagged.or(old.row.as_deref()) else {
            return Ok(());
        };
        let change = NewChange {
            op: if self.by_timestamp() { Op::Erase } else { Op::Delete },
            old: old_row,
            new: &[],
            sent: &old.sent,
            key,
            before: Some(before),
        };
        self.record(db, &change, &old.links)
    }

    fn record(&mut self, db: &Connection, change: &NewChange, old_links: &[Link]) -> Result<()> {
        let position = self.change_writer.add(db, self.stored_table, change)?;
        if self.constraints.is_empty() {
            return Ok(());
        }
        let new_links = self.constraints.links(self.table, change.new);
        ordering::note_links(db, position, old_links, &new_links)
    }
}
