//! Messages as Avro datums in single-object encoding: two marker bytes, the schema's fingerprint, the datum.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use apache_avro::Schema;
use apache_avro::headers::{HeaderBuilder, RabinFingerprintHeader};
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::writer::datum::GenericDatumWriter;
use serde::{Deserialize, Serialize};

use crate::{Change, Entry, Fault, QualifiedName, Result, Shape};

/// The largest message, before it is cut into fragments. It bounds a single row change, old and new values together.
pub const MAX_MESSAGE_BYTES: usize = 256 << 20;

static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
    apache_avro::util::max_allocation_bytes(MAX_MESSAGE_BYTES);
    Schema::parse_str(include_str!("../message.v1.avsc")).expect("the built-in schema is valid")
});
static HEADER: LazyLock<Vec<u8>> = LazyLock::new(|| RabinFingerprintHeader::from_schema(&SCHEMA).build_header());
static WRITER: LazyLock<GenericDatumWriter> =
    LazyLock::new(|| GenericDatumWriter::builder(&SCHEMA).build().expect("the built-in schema resolves"));
static READER: LazyLock<GenericDatumReader> =
    LazyLock::new(|| GenericDatumReader::builder(&SCHEMA).build().expect("the built-in schema resolves"));

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub incarnation: i64,
    pub sequence: i64,
    pub entries: Vec<Entry>,
    pub fragment: Option<Fragment>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fragment {
    pub index: i32,
    pub last: bool,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename = "Message")]
struct Wire {
    incarnation: i64,
    sequence: i64,
    tables: Vec<Shape>,
    entries: Vec<Entry<i32>>,
    fragment: Option<Fragment>,
}

pub fn encode(message: Message) -> Result<Vec<u8>> {
    let mut tables = Vec::new();
    let mut indexes = HashMap::new();
    let mut index_of = |table: Shape| {
        let index = *indexes.entry(Arc::as_ptr(&table)).or_insert_with(|| {
            tables.push(table);
            tables.len() - 1
        });
        i32::try_from(index).map_err(|_| Fault::fatal("a message uses too many tables"))
    };
    let entries = message.entries.into_iter().map(|entry| entry.map_tables(&mut index_of)).collect::<Result<_>>()?;
    let Message { incarnation, sequence, fragment, .. } = message;
    let mut bytes = HEADER.clone();
    WRITER
        .write_ser(&mut bytes, &Wire { incarnation, sequence, tables, entries, fragment })
        .map_err(|error| Fault::fatal(format!("a message could not be encoded: {error}")))?;
    Ok(bytes)
}

/// Decodes messages, and gives a table that has not changed the same shared shape each time.
#[derive(Default)]
pub struct Decoder {
    shapes: HashMap<QualifiedName, Shape>,
}

impl Decoder {
    pub fn decode(&mut self, bytes: &[u8]) -> Result<Message> {
        let mut datum = match bytes.split_at_checked(HEADER.len()) {
            Some((header, datum)) if header == *HEADER => datum,
            Some(([0xC3, 0x01, fingerprint @ ..], _)) => {
                return Err(Fault::fatal(format!(
                    "the record has an unknown schema (fingerprint {}). If a newer Freshet wrote it, upgrade this one",
                    hex::encode(fingerprint)
                )));
            }
            _ => return Err(damaged("it is not in Avro's single-object encoding")),
        };
        // The library's message may quote the record, and so a user's row.
        let wire: Wire = READER.read_deser(&mut datum).map_err(|_| damaged("it does not follow its schema"))?;
        if !datum.is_empty() {
            return Err(damaged("bytes follow its end"));
        }
        let tables = wire.tables.into_iter().map(|table| self.share(table)).collect::<Result<Vec<_>>>()?;
        let mut shape_at = |index: i32| {
            let shape = usize::try_from(index).ok().and_then(|index| tables.get(index));
            shape.cloned().ok_or_else(|| damaged("it refers to a table that it does not describe"))
        };
        let entries = wire.entries.into_iter().map(|entry| entry.map_tables(&mut shape_at));
        let entries = entries.collect::<Result<Vec<_>>>()?;
        if !entries.iter().all(rows_fit) {
            return Err(damaged("a row is not as wide as its table"));
        }
        Ok(Message { incarnation: wire.incarnation, sequence: wire.sequence, entries, fragment: wire.fragment })
    }

    fn share(&mut self, table: Shape) -> Result<Shape> {
        if let Some(known) = self.shapes.get(&table.name).filter(|known| **known == table) {
            return Ok(known.clone());
        }
        let mut key_columns = table.key.iter().chain(table.unique_keys.iter().flatten());
        if key_columns.any(|&index| usize::from(index) >= table.columns.len()) {
            return Err(damaged("a key names a column that its table lacks"));
        }
        self.shapes.insert(table.name.clone(), table.clone());
        Ok(table)
    }
}

fn rows_fit(entry: &Entry) -> bool {
    let Entry::Piece(piece) = entry else { return true };
    piece.changes.iter().all(|change| {
        let Change::Row(change) = change else { return true };
        let width = |has_row: bool| if has_row { change.table.columns.len() } else { 0 };
        change.old.len() == width(change.op.has_old()) && change.new.len() == width(change.op.has_new())
    })
}

fn damaged(cause: &str) -> Fault {
    Fault::fatal(format!("the record is damaged or not Freshet's: {cause}. Only Freshet may write to its topics"))
}
