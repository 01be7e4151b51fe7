//! The values of a row, and how they compare.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::hash::{Hash, Hasher};

use bigdecimal::BigDecimal;
use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use crate::{Kind, decimal};

/// The most bytes that a value takes besides those of its text or its binary content.
pub(crate) const VALUE_OVERHEAD: usize = 11;

/// The texts that mean false, in any letter case.
const FALSE_TEXTS: [&str; 7] = ["", "0", "f", "n", "no", "off", "false"];

/// One value for each column, in the order of the table's columns.
pub type Row = Vec<Value>;

/// The value of one column in one row. The order of the variants is part of the stored formats.
///
/// Decimals, dates and times are text in a fixed form, which keeps them exact; the column's kind says which.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Value {
    Null,
    /// The value is unchanged, or the source did not log it.
    Absent,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(CompactString),
    Bytes(#[serde(with = "serde_bytes")] Vec<u8>),
    /// Text that is not UTF-8, which SQLite stores without complaint.
    RawText {
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
    },
}

impl Value {
    #[inline]
    pub fn text(text: impl AsRef<str>) -> Self {
        Self::Text(CompactString::new(text))
    }

    #[inline]
    pub fn is_present(&self) -> bool {
        !matches!(self, Self::Absent)
    }

    /// Whether the value counts as true: it is not NULL, false, zero or one of their usual spellings.
    pub fn is_truthy(&self) -> bool {
        match self {
            Self::Null | Self::Absent | Self::Bool(false) | Self::Int(0) => false,
            Self::Text(text) => !FALSE_TEXTS.iter().any(|word| word.eq_ignore_ascii_case(text.trim())),
            _ => true,
        }
    }

    /// The bytes behind text and binary values.
    #[inline]
    pub fn as_bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Text(text) => Some(text.as_bytes()),
            Self::Bytes(bytes) | Self::RawText { bytes } => Some(bytes),
            _ => None,
        }
    }

    /// The value as an exact number. A float counts as the shortest decimal that reads back as it, so `0.1` is one tenth.
    pub fn as_decimal(&self) -> Option<BigDecimal> {
        match self {
            Self::Bool(value) => Some(u8::from(*value).into()),
            Self::Int(value) => Some((*value).into()),
            Self::Float(value) => decimal(&value.to_string()),
            Self::Text(text) => decimal(text),
            _ => None,
        }
    }

    pub fn as_float(&self) -> Option<f64> {
        match self {
            Self::Int(value) => Some(*value as f64),
            Self::Float(value) => Some(*value),
            Self::Text(text) => text.trim().parse().ok(),
            _ => None,
        }
    }

    /// An upper bound on the encoded size in bytes, by which batches are limited.
    #[inline]
    pub fn estimated_size(&self) -> usize {
        VALUE_OVERHEAD + self.as_bytes().map_or(0, <[u8]>::len)
    }

    /// Returns bytes that are the same for equal values, whichever database gave them. Returns `None` for NULL.
    pub fn canonical(&self, kind: Kind) -> Option<Cow<'_, [u8]>> {
        let number = match self {
            Self::Int(value) => Some(value.to_string()),
            Self::Bool(_) | Self::Float(_) => self.canonical_number(),
            Self::Text(_) if kind.is_number() => self.canonical_number(),
            _ => None,
        };
        match number {
            Some(number) => Some(Cow::Owned(number.into_bytes())),
            None => self.as_bytes().map(Cow::Borrowed),
        }
    }

    fn canonical_number(&self) -> Option<String> {
        match self.as_decimal() {
            Some(exact) => Some(exact.normalized().to_plain_string()),
            None => Some(self.as_float()?.to_string()),
        }
    }

    /// Orders two values of a column of this kind. Text is ordered by its bytes, so that it is the same everywhere.
    /// Returns `None` if one is NULL or NaN, or if the two are not of one type.
    pub fn compare(&self, other: &Self, kind: Kind) -> Option<Ordering> {
        if !kind.has_order() {
            return None;
        }
        if let (Self::Text(a), Self::Text(b)) = (self, other)
            && let (Some(a), Some(b)) = (kind.moment(a), kind.moment(b))
        {
            return Some(a.cmp(&b));
        }
        if matches!(kind, Kind::Text | Kind::Bytes | Kind::Uuid | Kind::Any)
            && let (Some(a), Some(b)) = (self.as_bytes(), other.as_bytes())
        {
            return Some(a.cmp(b));
        }
        match (self.as_decimal(), other.as_decimal()) {
            (Some(a), Some(b)) => Some(a.cmp(&b)),
            _ => self.as_float()?.partial_cmp(&other.as_float()?),
        }
    }
}

/// Serializes values as Freshet's own files hold them. Equal rows give equal bytes.
pub fn pack<'a>(values: impl IntoIterator<Item = &'a Value>) -> Vec<u8> {
    let mut bytes = Vec::new();
    pack_into(&mut bytes, values);
    bytes
}

/// Appends what `pack` would return.
pub fn pack_into<'a>(bytes: &mut Vec<u8>, values: impl IntoIterator<Item = &'a Value>) {
    for value in values {
        // Writing to memory cannot fail.
        postcard::serialize_with_flavor(value, Appender(&mut *bytes)).ok();
    }
}

/// Takes what `postcard` writes. Most pieces are one byte, for which a call of `memcpy` is too slow.
struct Appender<'a>(&'a mut Vec<u8>);

impl postcard::ser_flavors::Flavor for Appender<'_> {
    type Output = ();

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        match bytes {
            [byte] => self.0.push(*byte),
            _ => self.0.extend_from_slice(bytes),
        }
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

/// Reads what `pack` has written. Returns `None` for any other bytes.
pub fn unpack(mut bytes: &[u8]) -> Option<Row> {
    let mut row = Row::new();
    while !bytes.is_empty() {
        let (value, rest) = postcard::take_from_bytes(bytes).ok()?;
        row.push(value);
        bytes = rest;
    }
    Some(row)
}

/// This is identity and not SQL's equality: NULL equals NULL and NaN equals NaN.
impl PartialEq for Value {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::Int(a), Self::Int(b)) => a == b,
            (Self::Float(a), Self::Float(b)) => a.to_bits() == b.to_bits(),
            _ => std::mem::discriminant(self) == std::mem::discriminant(other) && self.as_bytes() == other.as_bytes(),
        }
    }
}

impl Eq for Value {}

impl Hash for Value {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Bool(value) => value.hash(state),
            Self::Int(value) => value.hash(state),
            Self::Float(value) => value.to_bits().hash(state),
            _ => self.as_bytes().hash(state),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_order_by_their_kind() {
        let order = |kind: Kind, a: &str, b: &str| Value::text(a).compare(&Value::text(b), kind);
        assert_eq!(order(Kind::Decimal, "9.5", "10"), Some(Ordering::Less));
        assert_eq!(order(Kind::Decimal, "Infinity", "10"), Some(Ordering::Greater));
        assert_eq!(order(Kind::Text, "9.5", "10"), Some(Ordering::Greater));
        assert_eq!(
            order(Kind::TimestampTz, "2026-01-01 12:00:00+05", "2026-01-01 08:00:00+00"),
            Some(Ordering::Less)
        );
        assert_eq!(order(Kind::Decimal, "NaN", "1"), None);
        assert_eq!(order(Kind::Json, "1", "2"), None);
        assert_eq!(Value::Null.compare(&Value::Int(1), Kind::Integer), None);
    }

    #[test]
    fn a_packed_value_is_what_postcard_writes() {
        let texts = ["", "a", &"long".repeat(100)].map(Value::text);
        let others = [
            Value::Null,
            Value::Bool(true),
            Value::Int(i64::MIN),
            Value::Float(0.1),
            Value::Bytes(vec![7]),
        ];
        for value in texts.iter().chain(&others) {
            assert_eq!(pack([value]), postcard::to_stdvec(value).unwrap());
        }
    }

    #[test]
    fn equal_numbers_have_the_same_bytes() {
        let forms = [Value::Int(100), Value::Float(100.0), Value::text("100.00")];
        assert!(
            forms
                .iter()
                .all(|value| value.canonical(Kind::Decimal).as_deref() == Some(b"100"))
        );
    }
}
