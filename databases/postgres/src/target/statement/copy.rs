//! Encodes a set of new rows as a `COPY`, which the server stores in half the time of an insert.

use freshet_connector::target::{Action, RowSet, Side};
use freshet_connector::{join, quote};

use super::builder::Builder;
use crate::catalog::Attribute;
use crate::target::table::TargetTable;
use crate::values::escape_copy;

const BINARY_HEADER: &[u8] = b"PGCOPY\n\xFF\r\n\0\0\0\0\0\0\0\0\0";
const BINARY_END: [u8; 2] = [0xFF; 2];

pub(crate) struct CopyIn {
    pub sql: String,
    pub data: Vec<u8>,
}

/// A `COPY` looks for no key first, so it stands in for an insert only where a key that is taken makes it fail.
pub(crate) fn may_copy(table: &TargetTable, set: &RowSet) -> bool {
    let destination = &table.destination;
    let is_plain = !destination.has_triggers_or_foreign_keys && destination.deleted_column.is_none();
    let refuses_duplicates = destination.key.is_empty() || destination.key_is_unique;
    matches!(set.action, Action::Insert | Action::Upsert) && is_plain && refuses_duplicates
}

/// Returns `None` if the values need the ordinary statement, which also says what is wrong with them.
pub(crate) fn copy_in(table: &TargetTable, set: &RowSet) -> Option<CopyIn> {
    let builder = Builder::new(table, set);
    let columns = builder.inserted().ok()?;
    if columns.is_empty()
        || columns
            .iter()
            .any(|(column, attribute)| builder.may_round_unseen(*column, attribute))
    {
        return None;
    }
    let names = join(&columns, ", ", |(_, attribute)| quote(&attribute.name));
    let (format, data) = match in_binary(&builder, set, &columns) {
        Some(data) => ("binary", data),
        None => ("text", in_text(&builder, set, &columns)?),
    };
    Some(CopyIn {
        sql: format!("copy {} ({names}) from stdin (format {format})", table.name),
        data,
    })
}

fn in_text(builder: &Builder, set: &RowSet, columns: &[(usize, &Attribute)]) -> Option<Vec<u8>> {
    let texts = columns
        .iter()
        .map(|(column, _)| builder.texts(Side::New, *column).ok())
        .collect::<Option<Vec<_>>>()?;
    let mut data = Vec::new();
    for row in 0..set.rows.len() {
        for (place, column) in (1..).zip(&texts) {
            escape_copy(column[row].as_ref().map(|text| &*text.0), &mut data);
            data.push(if place == texts.len() { b'\n' } else { b'\t' });
        }
    }
    Some(data)
}

fn in_binary(builder: &Builder, set: &RowSet, columns: &[(usize, &Attribute)]) -> Option<Vec<u8>> {
    let mut encoders = Vec::new();
    for &(column, _) in columns {
        encoders.push((column, builder.binary_column(Side::New, column)?));
    }

    let mut data = BINARY_HEADER.to_vec();
    for row in &set.rows {
        data.extend((encoders.len() as u16).to_be_bytes());
        for (column, encoder) in &encoders {
            encoder.add_field(&row.new[*column], &mut data)?;
        }
    }
    data.extend(BINARY_END);
    Some(data)
}
