//! Turns rows into bytes for the spill file, and back.
//!
//! A long value goes into blocks of its own, a piece at a time. So it is neither copied whole nor sorted. A packed row
//! has its values with NULL for each long one, then a reference to each long one, and last its number of values.

use freshet_schemas::{Result, Row, Value, pack, unpack};
use freshet_sort::EncryptedFile;

use super::errors::{damaged, spill_error};

const MAX_SHORT_BYTES: usize = 4 << 10;
const PIECE_BYTES: usize = 256 << 10;
/// A reference has the column, the offset of the first block, the length, and an empty value of the same type.
const REFERENCE_VALUES: usize = 4;

static PLACEHOLDER: Value = Value::Null;

fn long_bytes(value: &Value) -> Option<&[u8]> {
    value.as_bytes().filter(|bytes| bytes.len() > MAX_SHORT_BYTES)
}

fn value_or_placeholder(value: &Value) -> &Value {
    if long_bytes(value).is_some() {
        &PLACEHOLDER
    } else {
        value
    }
}

/// A value of the same type as `model`, with other bytes.
fn with_bytes(model: &Value, bytes: Vec<u8>) -> Result<Value> {
    Ok(match model {
        Value::Text(_) => Value::Text(String::from_utf8(bytes).map_err(|_| damaged())?.into()),
        Value::RawText { .. } => Value::RawText { bytes },
        _ => Value::Bytes(bytes),
    })
}

pub(super) fn pack_row(file: &mut EncryptedFile, row: &[Value]) -> Result<Vec<u8>> {
    let mut references = Vec::new();
    for (column, value) in row.iter().enumerate() {
        let Some(bytes) = long_bytes(value) else { continue };
        references.extend([column as i64, file.end() as i64, bytes.len() as i64].map(Value::Int));
        references.push(with_bytes(value, Vec::new())?);
        for piece in bytes.chunks(PIECE_BYTES) {
            file.write(piece).map_err(spill_error)?;
        }
    }
    let width = Value::Int(row.len() as i64);
    let values = row.iter().map(value_or_placeholder);
    Ok(pack(values.chain(&references).chain([&width])))
}

pub(super) fn unpack_row(file: &EncryptedFile, packed: &[u8]) -> Result<Row> {
    let mut row = unpack(packed).ok_or_else(damaged)?;
    let references = match row.pop() {
        Some(Value::Int(width)) if width as usize <= row.len() => row.split_off(width as usize),
        _ => return Err(damaged()),
    };
    for reference in references.chunks(REFERENCE_VALUES) {
        let [Value::Int(column), Value::Int(start), Value::Int(length), model] = reference else {
            return Err(damaged());
        };
        let length = *length as usize;
        let mut bytes = Vec::with_capacity(length);
        let mut offset = *start as u64;
        while bytes.len() < length {
            let (piece, next_offset) = file.read(offset).map_err(spill_error)?;
            bytes.extend(piece);
            offset = next_offset;
        }
        let value = row.get_mut(*column as usize).ok_or_else(damaged)?;
        *value = with_bytes(model, bytes)?;
    }
    Ok(row)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_values_stay_out_of_the_packed_row_and_come_back_with_their_types() {
        let mut file = EncryptedFile::new(std::env::temp_dir());
        let bytes: Vec<u8> = (0..2 * PIECE_BYTES + 1).map(|index| (index % 251) as u8).collect();
        let row = vec![
            Value::text("é".repeat(PIECE_BYTES)),
            Value::Int(1),
            Value::Bytes(bytes.clone()),
            Value::Null,
            Value::RawText { bytes },
            Value::Absent,
        ];
        let packed = pack_row(&mut file, &row).unwrap();
        assert!(packed.len() < 100);
        assert!(unpack_row(&file, &packed).unwrap() == row);

        let removed = pack_row(&mut file, &[]).unwrap();
        assert!(unpack_row(&file, &removed).unwrap().is_empty());
    }
}
