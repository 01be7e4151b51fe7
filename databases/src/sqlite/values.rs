//! Values to and from SQLite's five storage classes.

use freshet_schemas::{Row, Value};
use rusqlite::types::ValueRef;

pub fn read(value: ValueRef) -> Value {
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(value) => Value::Int(value),
        ValueRef::Real(value) => Value::Float(value),
        ValueRef::Text(bytes) => {
            str::from_utf8(bytes).map_or_else(|_| Value::RawText { bytes: bytes.to_vec() }, Value::text)
        }
        ValueRef::Blob(bytes) => Value::Bytes(bytes.to_vec()),
    }
}

pub fn read_row(row: &rusqlite::Row, columns: std::ops::Range<usize>) -> rusqlite::Result<Row> {
    columns.map(|index| row.get_ref(index).map(read)).collect()
}

pub fn bind(value: &Value) -> ValueRef<'_> {
    match value {
        Value::Null | Value::Absent => ValueRef::Null,
        Value::Bool(value) => ValueRef::Integer((*value).into()),
        Value::Int(value) => ValueRef::Integer(*value),
        // SQLite would store NULL.
        Value::Float(value) if value.is_nan() => ValueRef::Text(b"NaN"),
        Value::Float(value) => ValueRef::Real(*value),
        Value::Text(text) => ValueRef::Text(text.as_bytes()),
        Value::RawText { bytes } => ValueRef::Text(bytes),
        Value::Bytes(bytes) => ValueRef::Blob(bytes),
    }
}
