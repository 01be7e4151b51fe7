//! Encodes values as fields: each is its length and then its bytes. Arrays and a binary `COPY` are made of those.

use std::error::Error;

use bytes::{BufMut, BytesMut};
use freshet_schemas::Value;
use tokio_postgres::types::{IsNull, Kind, ToSql, Type, to_sql_checked};

use super::query::Text;
use crate::binary;
use crate::target::fit::silent_change;
use crate::types::ColumnType;
use crate::values::to_text;

/// The length of a field that is NULL.
const NULL: [u8; 4] = [0xFF; 4];

/// Writes a column's values in the binary form of its type.
pub(super) struct BinaryColumn<'a> {
    column_type: &'a ColumnType,
    write: binary::Writer,
    /// Whether a value may be one that the column would change.
    is_checked: bool,
}

impl<'a> BinaryColumn<'a> {
    /// Returns `None` if all values of this type must go as text.
    pub fn new(column_type: &'a ColumnType, is_checked: bool) -> Option<Self> {
        Some(Self {
            column_type,
            write: binary::writer(column_type)?,
            is_checked,
        })
    }

    /// Returns `None` if the value must go as text. `fields` is then of no further use.
    pub fn add_field(&self, value: &Value, fields: &mut Vec<u8>) -> Option<()> {
        // The length says NULL until the value has been written.
        let start = fields.len();
        fields.extend(NULL);
        if matches!(value, Value::Null | Value::Absent) {
            return Some(());
        }
        if self.is_checked && !self.is_within_scale(value) {
            let text = to_text(self.column_type.kind, value)?;
            if silent_change(self.column_type, value, &text).is_some() {
                return None;
            }
        }
        (self.write)(value, fields)?;
        let length = u32::try_from(fields.len() - start - 4).ok()?;
        fields[start..start + 4].copy_from_slice(&length.to_be_bytes());
        Some(())
    }

    /// Whether the value is a decimal with no more digits after its point than the column keeps. One with an exponent
    /// may pass, but it has no binary form, and is checked as text.
    fn is_within_scale(&self, value: &Value) -> bool {
        let (Value::Text(text), Some(scale)) = (value, self.column_type.scale) else {
            return false;
        };
        let is_decimal = self.column_type.kind == freshet_schemas::Kind::Decimal;
        let decimals = text.bytes().rev().position(|byte| byte == b'.').unwrap_or(0);
        is_decimal && usize::try_from(scale).is_ok_and(|scale| decimals <= scale)
    }
}

/// A parameter with one element for each row of a set. The statement says which type the elements have.
#[derive(Debug, Default)]
pub(crate) struct Array {
    length: usize,
    fields: Vec<u8>,
}

impl Array {
    /// An empty array with room for this many elements of up to 8 bytes, as most types have.
    pub(super) fn with_capacity(elements: usize) -> Self {
        let fields = Vec::with_capacity(12 * elements);
        Self { length: 0, fields }
    }

    /// The `integer`s from 1 to `length`.
    pub(super) fn numbers(length: usize) -> Self {
        let mut fields = Vec::with_capacity(8 * length);
        for number in (1..=i32::MAX).take(length) {
            fields.put_u32(4);
            fields.put_i32(number);
        }
        Self { length, fields }
    }

    pub(super) fn of_texts(texts: &[Option<Text>]) -> Self {
        let value_bytes: usize = texts.iter().flatten().map(|text| text.0.len()).sum();
        let mut fields = Vec::with_capacity(4 * texts.len() + value_bytes);
        for text in texts {
            match text {
                Some(Text(text)) => {
                    // The limit on a row's size keeps a value far below 2 GiB.
                    fields.put_u32(text.len() as u32);
                    fields.extend_from_slice(text);
                }
                None => fields.extend(NULL),
            }
        }
        let length = texts.len();
        Self { length, fields }
    }

    /// Returns `None` if the value must go as text. The array is then of no further use.
    pub(super) fn add_in_binary(&mut self, column: &BinaryColumn, value: &Value) -> Option<()> {
        self.length += 1;
        column.add_field(value, &mut self.fields)
    }
}

impl ToSql for Array {
    fn to_sql(&self, sql_type: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        const DIMENSIONS: u32 = 1;
        const MAY_HAVE_NULLS: u32 = 1;
        const FIRST_SUBSCRIPT: u32 = 1;

        let Kind::Array(element) = sql_type.kind() else {
            return Err("the parameter is no array".into());
        };
        let length = u32::try_from(self.length)?;
        for word in [DIMENSIONS, MAY_HAVE_NULLS, element.oid(), length, FIRST_SUBSCRIPT] {
            out.put_u32(word);
        }
        out.extend_from_slice(&self.fields);
        Ok(IsNull::No)
    }

    fn accepts(sql_type: &Type) -> bool {
        matches!(sql_type.kind(), Kind::Array(_))
    }

    to_sql_checked!();
}
