//! Shows the rows of a difference without copying their values, which may be very long.

use std::fmt::{self, Display, Formatter};

use freshet_schemas::{Row, Table, Value, json};
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::Value as Json;

/// The output for people shows only the start of a longer value.
const MAX_SHOWN_BYTES: usize = 10_000;
const SHOWN_START: usize = 100;
const HEX_PIECE_BYTES: usize = 4096;

static ABSENT: Value = Value::Absent;

/// It serializes to what `json::row` gives.
pub struct ShownRow<'r> {
    table: &'r Table,
    values: Vec<&'r Value>,
}

impl<'r> ShownRow<'r> {
    pub fn new(table: &'r Table, values: impl IntoIterator<Item = &'r Value>) -> Self {
        Self {
            table,
            values: values.into_iter().collect(),
        }
    }

    /// The values of the key, or all values if the table has none.
    pub fn key(&self) -> Self {
        let mut values = self.values.clone();
        if !self.table.key.is_empty() {
            values.fill(&ABSENT);
            for column in self.table.key_indexes() {
                values[column] = self.values[column];
            }
        }
        Self::new(self.table, values)
    }

    /// The row for people.
    pub fn shortened(&self) -> Json {
        let row: Row = self.values.iter().copied().map(shorten).collect();
        json::row(self.table, &row)
    }
}

fn shorten(value: &Value) -> Value {
    let Some(bytes) = value.as_bytes().filter(|bytes| bytes.len() > MAX_SHOWN_BYTES) else {
        return value.clone();
    };
    let start = match value {
        Value::Text(text) => text.chars().take(SHOWN_START).collect(),
        _ => Hex(&bytes[..SHOWN_START]).to_string(),
    };
    Value::text(format!("{start}... ({} bytes)", bytes.len()))
}

impl Serialize for ShownRow<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_map(None)?;
        for (column, value) in self.table.columns.iter().zip(&self.values) {
            match value {
                Value::Absent => {}
                Value::Text(text) => fields.serialize_entry(&column.name, text.as_str())?,
                Value::Bytes(bytes) | Value::RawText { bytes } => fields.serialize_entry(&column.name, &Hex(bytes))?,
                short => fields.serialize_entry(&column.name, &json::value(short))?,
            }
        }
        fields.end()
    }
}

/// Bytes as `\x` and hex, written a piece at a time.
struct Hex<'b>(&'b [u8]);

impl Display for Hex<'_> {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        formatter.write_str("\\x")?;
        for piece in self.0.chunks(HEX_PIECE_BYTES) {
            formatter.write_str(&hex::encode(piece))?;
        }
        Ok(())
    }
}

impl Serialize for Hex<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
