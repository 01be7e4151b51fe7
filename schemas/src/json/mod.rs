//! Records as JSON for people and scripts: `freshet tail` and the exception topic.

pub mod read;

use serde_json::{Map, Value as Json, json};

use crate::{Change, Edge, Entry, RowChange, Table, Transaction, Value};

/// Decimals stay strings, so that no reader passes them through a float. Bytes are `\x` and hex.
pub fn value(value: &Value) -> Json {
    match value {
        Value::Null | Value::Absent => Json::Null,
        Value::Bool(value) => json!(value),
        Value::Int(value) => json!(value),
        Value::Float(value) if value.is_finite() => json!(value),
        Value::Float(value) => json!(value.to_string().replace("inf", "Infinity")),
        Value::Text(text) => json!(text),
        Value::Bytes(bytes) | Value::RawText { bytes } => json!(format!("\\x{}", hex::encode(bytes))),
    }
}

/// An object by column name, without the absent values.
pub fn row(table: &Table, row: &[Value]) -> Json {
    let cells = table.columns.iter().zip(row).filter(|(_, cell)| cell.is_present());
    cells.map(|(column, cell)| (column.name.clone(), value(cell))).collect()
}

/// These columns of the row that the change is about.
pub fn key(change: &RowChange, columns: &[usize]) -> Json {
    columns
        .iter()
        .map(|&column| (change.table.columns[column].name.clone(), value(&change.locator()[column])))
        .collect()
}

/// The fields of these objects, in order.
pub fn joined(parts: impl IntoIterator<Item = Json>) -> Map<String, Json> {
    parts
        .into_iter()
        .filter_map(|part| if let Json::Object(fields) = part { Some(fields) } else { None })
        .flatten()
        .collect()
}

pub fn change(change: &Change) -> Map<String, Json> {
    let mut fields = Map::new();
    let mut put = |name: &str, value: Json| fields.insert(name.to_owned(), value);
    match change {
        Change::Row(change) => put("op", json!(change.op.name())),
        Change::Truncate(_) => put("op", json!("truncate")),
        Change::Schema(_) => put("op", json!("schema")),
        Change::Message(_) => put("op", json!("message")),
    };
    if let Some(table) = change.table() {
        put("table", json!(table.name.to_string()));
    }
    match change {
        Change::Row(change) => {
            if change.op.has_old() {
                put("old", row(&change.table, &change.old));
            }
            if change.op.has_new() {
                put("new", row(&change.table, &change.new));
            }
        }
        Change::Truncate(truncate) => {
            if let Some(partition) = &truncate.partition {
                put("partition", json!(partition.name.to_string()));
            }
        }
        Change::Schema(change) => {
            put("action", json!(change.action));
            put("subject", json!(change.subject));
        }
        Change::Message(message) => {
            put("subject", json!(message.subject));
            put("body", json!(String::from_utf8_lossy(&message.body)));
        }
    }
    fields
}

pub fn transaction(transaction: &Transaction) -> Map<String, Json> {
    let fields = [
        ("source", json!(transaction.source)),
        ("transaction", json!(transaction.id)),
        ("position", json!(transaction.position.to_string())),
        ("commit_time", json!(transaction.commit_time.to_string())),
    ];
    let tag = transaction.tag.as_ref().map(|tag| ("tag", json!(String::from_utf8_lossy(tag))));
    let path = (!transaction.path.is_empty()).then(|| ("path", json!(transaction.path)));
    fields.into_iter().chain(tag).chain(path).map(|(name, value)| (name.to_owned(), value)).collect()
}

/// One object for each change of a piece, or one for any other entry.
pub fn lines(entry: &Entry) -> Vec<Json> {
    match entry {
        Entry::Piece(piece) => {
            let line = |item| change(item).into_iter().chain(transaction(&piece.transaction)).collect();
            piece.changes.iter().map(line).collect()
        }
        Entry::Abandon => vec![json!({"op": "abandon"})],
        Entry::Heartbeat(beat) => vec![json!({
            "op": "heartbeat",
            "source": beat.source,
            "position": beat.position.to_string(),
            "time": beat.time.to_string(),
        })],
        Entry::Copy(mark) => vec![json!({
            "op": if mark.edge == Edge::Begin { "copy_begin" } else { "copy_end" },
            "table": mark.table.name.to_string(),
            "rows": mark.rows,
            "source": mark.source,
            "position": mark.position.to_string(),
        })],
    }
}
