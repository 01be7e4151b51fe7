//! The rows of both sides and of the stream, which are read back sorted by identity.

use freshet_schemas::{Result, Row};
use freshet_sort::{EncryptedFile, Record};
use tokio::task::block_in_place;

use super::cipher::Digest;
use super::errors::damaged;
use super::file::SpillFile;
use super::packing::{pack_row, unpack_row};
use crate::table::ComparedTable;

/// The rows of one identity sort by a number that has the side above the read order.
const ORDER_BITS: u32 = 56;

/// Where a row is from. The rows of one identity sort in this order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Source = 0,
    /// The stream has written the row, or removed it, since the source was read.
    Stream = 1,
    Target = 2,
}

pub(crate) struct NewRow {
    /// The result of `ComparedTable::identity`.
    pub identity: Vec<u8>,
    pub side: Side,
    /// The index of the source table.
    pub source: usize,
    /// This is empty for a row that has been removed.
    pub row: Row,
    /// The row with the values that depend on the moment, if it has any. A repair inserts this one.
    pub live_row: Option<Row>,
}

/// A row as it is read back.
pub(crate) struct StoredRow {
    pub read_order: i64,
    pub identity: Digest,
    pub side: Side,
    pub source: usize,
    pub row: Row,
    pub live_row: Option<Row>,
}

/// Each row is stored as the index of its source, the length of the packed row, that row, and any live row.
pub(crate) fn add(spill: &SpillFile, table: &ComparedTable, rows: impl IntoIterator<Item = NewRow>) -> Result<()> {
    let mut sorter = spill.sorter.borrow_mut();
    let mut content: Vec<u8> = Vec::new();
    for new in rows {
        let read_order = spill.row_count.get() + 1;
        spill.row_count.set(read_order);
        let order = ((new.side as u64) << ORDER_BITS) | read_order;

        let row = pack_row(&mut sorter.file, &new.row)?;
        content.clear();
        content.extend((new.source as u32).to_le_bytes());
        content.extend((row.len() as u32).to_le_bytes());
        content.extend(row);
        if let Some(live_row) = &new.live_row {
            content.extend(pack_row(&mut sorter.file, live_row)?);
        }
        sorter.add(table.id, &spill.cipher.digest(&new.identity), order, &content)?;
    }
    Ok(())
}

fn read_row(file: &EncryptedFile, identity: Digest, record: &Record<'_>) -> Result<StoredRow> {
    let (source, rest) = record.value.split_first_chunk::<4>().ok_or_else(damaged)?;
    let (length, rest) = rest.split_first_chunk::<4>().ok_or_else(damaged)?;
    let length = u32::from_le_bytes(*length) as usize;
    let (row, live_row) = rest.split_at_checked(length).ok_or_else(damaged)?;
    let live_row = if live_row.is_empty() {
        None
    } else {
        Some(unpack_row(file, live_row)?)
    };
    let side = match record.order >> ORDER_BITS {
        0 => Side::Source,
        1 => Side::Stream,
        _ => Side::Target,
    };
    Ok(StoredRow {
        read_order: (record.order % (1 << ORDER_BITS)) as i64,
        identity,
        side,
        source: u32::from_le_bytes(*source) as usize,
        row: unpack_row(file, row)?,
        live_row,
    })
}

/// Removes a table's rows, to make room for those of the next tables.
pub(crate) fn clear(spill: &SpillFile, table: &ComparedTable) {
    spill.sorter.borrow_mut().clear(table.id);
}

/// Tells whether a table of the spill file has each of a rising series of identities. It skips ahead to the next that
/// the table has, and so does not ask for each.
struct IdentityFilter {
    select_next: String,
    /// The least identity that may still pass, or `None` if there is no more.
    next: Option<Digest>,
}

impl IdentityFilter {
    /// `rows` names a table of the spill file, with a `where` clause.
    fn new(spill: &SpillFile, rows: &str) -> Result<Self> {
        let mut filter = Self {
            select_next: format!("select min(identity) from {rows} and identity >= ?1"),
            next: None,
        };
        filter.skip_to(spill, Digest::default())?;
        Ok(filter)
    }

    fn skip_to(&mut self, spill: &SpillFile, identity: Digest) -> Result<()> {
        let select = &self.select_next;
        self.next = spill.call(|db| db.prepare_cached(select)?.query_row([identity], |row| row.get(0)))?;
        Ok(())
    }

    fn passes(&mut self, spill: &SpillFile, identity: Digest) -> Result<bool> {
        if self.next.is_some_and(|next| next < identity) {
            self.skip_to(spill, identity)?;
        }
        Ok(self.next == Some(identity))
    }
}

/// Visits the rows in the order of their identities, which uses them up. A round after the first visits only the
/// identities in which the round before has found a mismatch. With a range, the stream's changes of rows outside its
/// scope are left out.
pub(crate) fn visit_sorted(
    spill: &SpillFile,
    table: &ComparedTable,
    round: u32,
    mut visit: impl FnMut(StoredRow) -> Result<()>,
) -> Result<()> {
    let table_id = table.id;
    let mut filters = Vec::new();
    if let Some(last_round) = round.checked_sub(1) {
        let mismatches = format!("mismatches where table_id = {table_id} and round = {last_round}");
        filters.push(IdentityFilter::new(spill, &mismatches)?);
    }
    if table.range.is_some() {
        filters.push(IdentityFilter::new(
            spill,
            &format!("scope where table_id = {table_id}"),
        )?);
    }

    let visit_if_wanted = |file: &EncryptedFile, record: &Record<'_>| -> Result<()> {
        let identity = Digest::try_from(record.key).map_err(|_| damaged())?;
        for filter in &mut filters {
            if !filter.passes(spill, identity)? {
                return Ok(());
            }
        }
        visit(read_row(file, identity, record)?)
    };
    let mut sorter = spill.sorter.borrow_mut();
    block_in_place(|| sorter.drain(table_id, visit_if_wanted))
}
