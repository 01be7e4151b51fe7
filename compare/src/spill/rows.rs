//! The rows of both sides and of the stream, which are read back sorted by identity.

use freshet_schemas::{Result, Row};
use tokio::task::block_in_place;

use super::blocks::Owner;
use super::cipher::Digest;
use super::errors::damaged;
use super::file::SpillFile;
use super::packing::{pack_row, unpack_row};
use super::sorter::Key;
use crate::table::ComparedTable;

/// The last word of a row's sort key has the side above the read order.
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

fn sort_key(identity: Digest, side: Side, read_order: u64) -> Key {
    let identity = u128::from_be_bytes(identity);
    [
        (identity >> 64) as u64,
        identity as u64,
        ((side as u64) << ORDER_BITS) | read_order,
    ]
}

fn identity_in(key: Key) -> Digest {
    ((u128::from(key[0]) << 64) | u128::from(key[1])).to_be_bytes()
}

/// Each row is stored as the index of its source, the length of the packed row, that row, and any live row.
pub(crate) fn add(spill: &SpillFile, table: &ComparedTable, rows: impl IntoIterator<Item = NewRow>) -> Result<()> {
    let pack = |row: &Row| pack_row(&spill.blocks, Owner::Rows(table.id), row);
    let mut sorter = spill.sorter.borrow_mut();
    for new in rows {
        let read_order = spill.row_count.get() + 1;
        spill.row_count.set(read_order);
        let key = sort_key(spill.cipher.digest(&new.identity), new.side, read_order);

        let row = pack(&new.row)?;
        let live_row = new.live_row.as_ref().map(pack).transpose()?.unwrap_or_default();
        let source = (new.source as u32).to_le_bytes();
        let length = (row.len() as u32).to_le_bytes();
        let parts: [&[u8]; 4] = [&source, &length, &row, &live_row];
        sorter.add(&spill.blocks, table.id, key, &parts)?;
    }
    Ok(())
}

fn read_row(spill: &SpillFile, key: Key, content: &[u8]) -> Result<StoredRow> {
    let (source, rest) = content.split_first_chunk::<4>().ok_or_else(damaged)?;
    let (length, rest) = rest.split_first_chunk::<4>().ok_or_else(damaged)?;
    let length = u32::from_le_bytes(*length) as usize;
    let (row, live_row) = rest.split_at_checked(length).ok_or_else(damaged)?;
    let live_row = if live_row.is_empty() {
        None
    } else {
        Some(unpack_row(&spill.blocks, live_row)?)
    };
    let side = match key[2] >> ORDER_BITS {
        0 => Side::Source,
        1 => Side::Stream,
        _ => Side::Target,
    };
    Ok(StoredRow {
        read_order: (key[2] % (1 << ORDER_BITS)) as i64,
        identity: identity_in(key),
        side,
        source: u32::from_le_bytes(*source) as usize,
        row: unpack_row(&spill.blocks, row)?,
        live_row,
    })
}

/// Removes a table's rows, to make room for those of the next tables.
pub(crate) fn clear(spill: &SpillFile, table: &ComparedTable) -> Result<()> {
    spill.sorter.borrow_mut().clear(&spill.blocks, table.id)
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

    let visit_if_wanted = |key: Key, content: &[u8]| -> Result<()> {
        for filter in &mut filters {
            if !filter.passes(spill, identity_in(key))? {
                return Ok(());
            }
        }
        visit(read_row(spill, key, content)?)
    };
    let mut sorter = spill.sorter.borrow_mut();
    block_in_place(|| sorter.drain(&spill.blocks, table_id, visit_if_wanted))
}
