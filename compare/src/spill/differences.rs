//! The differences that have been found, and how far a repair has got with each.

use freshet_schemas::{Result, Row, Value};

use super::cipher::Digest;
use super::errors::spill_error;
use super::file::SpillFile;
use super::packing::{pack_row, unpack_row};
use super::rows::StoredRow;
use crate::difference::{Difference, DifferenceKind, RepairState};
use crate::table::ComparedTable;

const PAGE_ROWS: usize = 1_000;
const PAGE_BYTES: usize = 8 << 20;

/// Differences, each after its id in the spill file.
pub(crate) type Page = Vec<(i64, Difference)>;

/// Goes through a table's differences of one kind, a bounded number at a time.
pub(crate) struct Pager {
    kind: DifferenceKind,
    /// If this is set, pages have only the open differences of the source table with this index.
    pub open_of_source: Option<usize>,
    pub is_backwards: bool,
    pub max_rows: usize,
    /// The read order and the id of the last difference that was returned.
    last: Option<(i64, i64)>,
}

impl Pager {
    pub fn new(kind: DifferenceKind) -> Self {
        Self {
            kind,
            open_of_source: None,
            is_backwards: false,
            max_rows: PAGE_ROWS,
            last: None,
        }
    }

    /// The next page, which is empty when there are no more differences.
    pub fn next(&mut self, spill: &SpillFile, table: &ComparedTable) -> Result<Page> {
        let beyond = if self.is_backwards { "<" } else { ">" };
        let direction = if self.is_backwards { "desc" } else { "asc" };
        let start = if self.is_backwards { i64::MAX } else { 0 };
        let select = format!(
            "select rowid, read_order, identity, source, expected, found, state, failure
             from differences indexed by in_order
             where table_id = ?1 and kind = ?2 and (read_order, rowid) {beyond} (?3, ?4)
               and (?5 is null or source = ?5 and state = {})
             order by read_order {direction}, rowid {direction}",
            RepairState::Open as u8
        );
        let (last_read_order, last_id) = self.last.unwrap_or((start, start));
        let source = self.open_of_source.map(|source| source as i64);
        let values = (table.id, self.kind as u8, last_read_order, last_id, source);

        let mut page = Vec::new();
        let mut bytes = 0;
        spill.select(&select, values, |row| {
            let id = row.get(0).map_err(spill_error)?;
            let difference = read_difference(spill, row)?;
            for row in difference.expected.iter().chain(&difference.found) {
                bytes += row.iter().map(Value::estimated_size).sum::<usize>();
            }
            self.last = Some((difference.read_order, id));
            page.push((id, difference));
            Ok(page.len() < self.max_rows && bytes < PAGE_BYTES)
        })?;
        Ok(page)
    }
}

fn read_row(spill: &SpillFile, row: &rusqlite::Row, column: usize) -> Result<Option<Row>> {
    let packed = spill.decrypt_column(row, column)?;
    let long_values = spill.long_values.borrow();
    packed.map(|packed| unpack_row(&long_values, &packed)).transpose()
}

fn read_difference(spill: &SpillFile, row: &rusqlite::Row) -> Result<Difference> {
    let state = match row.get(6).map_err(spill_error)? {
        0 => RepairState::Open,
        1 => RepairState::Written,
        _ => RepairState::Blocked,
    };
    let failure = spill.decrypt_column(row, 7)?;
    Ok(Difference {
        read_order: row.get(1).map_err(spill_error)?,
        identity: row.get(2).map_err(spill_error)?,
        source: row.get::<_, i64>(3).map_err(spill_error)? as usize,
        expected: read_row(spill, row, 4)?,
        found: read_row(spill, row, 5)?,
        state,
        failure: failure.map(|text| String::from_utf8_lossy(&text).into_owned()),
    })
}

fn encrypt_failure(spill: &SpillFile, failure: Option<&str>) -> Result<Option<Vec<u8>>> {
    failure
        .map(|failure| spill.cipher.encrypt(failure.as_bytes()))
        .transpose()
}

/// A difference to be stored. It borrows its rows, which may be large.
pub(crate) struct NewDifference<'r> {
    /// The row that gives the difference its identity, its source and its place in the report.
    pub first: &'r StoredRow,
    pub expected: Option<&'r Row>,
    pub found: Option<&'r Row>,
}

impl NewDifference<'_> {
    pub fn kind(&self) -> DifferenceKind {
        DifferenceKind::of(self.expected, self.found)
    }
}

/// `obstacle` says why a repair must leave the row as it is.
pub(crate) fn add(
    spill: &SpillFile,
    table: &ComparedTable,
    difference: &NewDifference,
    obstacle: Option<&str>,
) -> Result<()> {
    const INSERT: &str = "insert into differences values (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)";
    let encrypt = |row: &Row| -> Result<Vec<u8>> {
        let packed = pack_row(&mut spill.long_values.borrow_mut(), row)?;
        spill.cipher.encrypt(&packed)
    };
    let state = match obstacle {
        Some(_) => RepairState::Blocked,
        None => RepairState::Open,
    };
    let values = (
        table.id,
        difference.kind() as u8,
        difference.first.read_order,
        difference.first.identity,
        difference.first.source as i64,
        difference.expected.map(encrypt).transpose()?,
        difference.found.map(encrypt).transpose()?,
        state as u8,
        encrypt_failure(spill, obstacle)?,
    );
    spill.execute(INSERT, values)?;
    Ok(())
}

pub(crate) fn set_state(spill: &SpillFile, id: i64, state: RepairState, failure: Option<&str>) -> Result<()> {
    const UPDATE: &str = "update differences set state = ?2, failure = ?3 where rowid = ?1";
    spill.execute(UPDATE, (id, state as u8, encrypt_failure(spill, failure)?))?;
    Ok(())
}

/// Keeps a repair from all of a table's differences of one kind.
pub(crate) fn block_all(spill: &SpillFile, table: &ComparedTable, kind: DifferenceKind, reason: &str) -> Result<()> {
    const UPDATE: &str = "update differences set state = ?3, failure = ?4 where table_id = ?1 and kind = ?2";
    let failure = encrypt_failure(spill, Some(reason))?;
    spill.execute(UPDATE, (table.id, kind as u8, RepairState::Blocked as u8, failure))?;
    Ok(())
}

pub(crate) fn contains(spill: &SpillFile, table: &ComparedTable, identity: &Digest) -> Result<bool> {
    const SELECT: &str = "select 1 from differences where table_id = ?1 and identity = ?2";
    spill.exists(SELECT, (table.id, identity))
}
