use std::hash::{Hash, Hasher};

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

/// One value a column, in the order of the table's shape.
pub type Row = Vec<Value>;

/// A cell. Decimals, dates and times are text in a fixed form, which keeps them exact; the column's kind says which.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Value {
    Null,
    /// Unchanged, or not logged by the source.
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
    pub fn text(text: impl AsRef<str>) -> Self {
        Self::Text(CompactString::new(text))
    }

    pub fn is_present(&self) -> bool {
        !matches!(self, Self::Absent)
    }

    /// The bytes behind text and binary values.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Text(text) => Some(text.as_bytes()),
            Self::Bytes(bytes) | Self::RawText { bytes } => Some(bytes),
            _ => None,
        }
    }

    /// An upper bound on the encoded size, by which batches are limited.
    pub fn weight(&self) -> usize {
        11 + self.as_bytes().map_or(0, <[u8]>::len)
    }
}

/// Identity, not SQL's equality: NULL equals NULL and NaN equals NaN.
impl PartialEq for Value {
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
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Bool(value) => value.hash(state),
            Self::Int(value) => value.hash(state),
            Self::Float(value) => value.to_bits().hash(state),
            _ => self.as_bytes().hash(state),
        }
    }
}
