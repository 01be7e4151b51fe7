//! Encodes a set of new rows as a `COPY`, which the server stores in half the time of an insert.
//!
//! Binary data is encoded a piece at a time, so that the server stores one piece while the next is made.

use freshet_connector::target::{Action, RowSet, SetRow, Side};
use freshet_connector::{join, quote};

use super::builder::Builder;
use super::encoding::BinaryColumn;
use super::query::BuildResult;
use crate::catalog::Attribute;
use crate::target::table::TargetTable;
use crate::values::escape_copy;

const BINARY_HEADER: &[u8] = b"PGCOPY\n\xFF\r\n\0\0\0\0\0\0\0\0\0";
const BINARY_END: [u8; 2] = [0xFF; 2];
const PIECE_BYTES: usize = 64 << 10;

pub(crate) struct CopyIn<'a> {
    pub sql: String,
    first_piece: Option<Vec<u8>>,
    /// This is `None` for text, which is all in the first piece.
    binary: Option<BinaryRows<'a>>,
}

impl CopyIn<'_> {
    pub fn next_piece(&mut self) -> Option<Vec<u8>> {
        match self.first_piece.take() {
            Some(piece) => Some(piece),
            None => self.binary.as_mut()?.next_piece(&[]),
        }
    }

    /// The number of rows at the set's end that no piece has had. Binary data ends before a row that must go as text.
    pub fn rows_left(&self) -> usize {
        self.binary.as_ref().map_or(0, |binary| binary.rows.len())
    }
}

/// A `COPY` looks for no key first, so it stands in for an insert only where a key that is taken makes it fail.
pub(crate) fn may_copy(table: &TargetTable, set: &RowSet) -> bool {
    let destination = &table.destination;
    let is_plain = !destination.has_triggers_or_foreign_keys && destination.deleted_column.is_none();
    let refuses_duplicates = destination.key.is_empty() || destination.key_is_unique;
    matches!(set.action, Action::Insert | Action::Upsert) && is_plain && refuses_duplicates
}

/// Returns `None` if the values need the ordinary statement, which also says what is wrong with them.
pub(crate) fn copy_in<'a>(table: &'a TargetTable, set: &'a RowSet<'a>) -> Option<CopyIn<'a>> {
    let builder = Builder::new(table, set);
    let columns = builder.inserted().ok()?;
    if columns.is_empty()
        || columns
            .iter()
            .any(|(column, attribute)| builder.may_round_unseen(*column, attribute))
    {
        return None;
    }
    if let Some(mut binary) = BinaryRows::new(&builder, &set.rows, &columns) {
        let first_piece = binary.next_piece(BINARY_HEADER);
        let needs_text = binary.has_ended && !binary.rows.is_empty();
        if !needs_text {
            return Some(CopyIn {
                sql: copy_sql(table, &columns, "binary"),
                first_piece,
                binary: Some(binary),
            });
        }
    }
    copy_as_text(table, set, 0).ok()
}

/// Encodes the rows from the index `first_row` on.
pub(crate) fn copy_as_text(table: &TargetTable, set: &RowSet, first_row: usize) -> BuildResult<CopyIn<'static>> {
    let builder = Builder::new(table, set);
    let columns = builder.inserted()?;
    let mut texts = Vec::new();
    for &(column, _) in &columns {
        texts.push(builder.texts(Side::New, column)?);
    }

    let mut data = Vec::new();
    for row in first_row..set.rows.len() {
        for (place, column) in (1..).zip(&texts) {
            escape_copy(column[row].as_ref().map(|text| &*text.0), &mut data);
            data.push(if place == texts.len() { b'\n' } else { b'\t' });
        }
    }
    Ok(CopyIn {
        sql: copy_sql(table, &columns, "text"),
        first_piece: Some(data),
        binary: None,
    })
}

fn copy_sql(table: &TargetTable, columns: &[(usize, &Attribute)], format: &str) -> String {
    let names = join(columns, ", ", |(_, attribute)| quote(&attribute.name));
    format!("copy {} ({names}) from stdin (format {format})", table.name)
}

struct BinaryRows<'a> {
    encoders: Vec<(usize, BinaryColumn<'a>)>,
    /// The rows that have not been encoded.
    rows: &'a [SetRow<'a>],
    has_ended: bool,
}

impl<'a> BinaryRows<'a> {
    /// Returns `None` if a column must go as text.
    fn new(builder: &Builder<'a>, rows: &'a [SetRow<'a>], columns: &[(usize, &Attribute)]) -> Option<Self> {
        let mut encoders = Vec::new();
        for &(column, _) in columns {
            encoders.push((column, builder.binary_column(Side::New, column)?));
        }
        Some(Self {
            encoders,
            rows,
            has_ended: false,
        })
    }

    fn next_piece(&mut self, header: &[u8]) -> Option<Vec<u8>> {
        if self.has_ended {
            return None;
        }
        // The last row goes past the limit.
        let mut piece = Vec::with_capacity(PIECE_BYTES + PIECE_BYTES / 4);
        piece.extend_from_slice(header);
        while piece.len() < PIECE_BYTES && !self.has_ended {
            let row_start = piece.len();
            let added = self.add_next_row(&mut piece);
            if added.is_none() {
                piece.truncate(row_start);
                piece.extend(BINARY_END);
                self.has_ended = true;
            }
        }
        Some(piece)
    }

    /// Returns `None` if no row is left, or if the next must go as text. A part of it may then have been added.
    fn add_next_row(&mut self, piece: &mut Vec<u8>) -> Option<()> {
        let (row, later_rows) = self.rows.split_first()?;
        piece.extend((self.encoders.len() as u16).to_be_bytes());
        for (column, encoder) in &self.encoders {
            encoder.add_field(&row.new[*column], piece)?;
        }
        self.rows = later_rows;
        Some(())
    }
}
