//! Messages as Avro datums in single-object encoding: two marker bytes, the schema's fingerprint, and the datum.
//!
//! Writers use the oldest schema that can hold the message. Readers choose the schema by its fingerprint, so a new
//! version is an `.avsc` file, a way to decode it, and a line in `VERSIONS`.

mod binary;
mod builder;
mod encoded;
mod v1;
mod validate;

use std::sync::LazyLock;

use apache_avro::Schema;
use apache_avro::headers::{HeaderBuilder, RabinFingerprintHeader};
pub use builder::MessageBuilder;
pub use encoded::{EncodedChanges, EncodedEntry, EncodedRow, RowRun};
use validate::{TableCache, damaged};

use crate::{Error, Message, Result};

const MARKER: [u8; 2] = [0xC3, 0x01];
const HEADER_BYTES: usize = 10;

/// Every schema that this build can read, the oldest first.
static VERSIONS: LazyLock<[Version; 2]> = LazyLock::new(|| {
    [
        Version::new(v1::SCHEMA, v1::decode),
        Version::new(v1::SCHEMA_WITH_OBJECTS, v1::decode),
    ]
});

/// Decodes the datum that follows the header.
type DecodeDatum = fn(&[u8], &mut TableCache) -> Result<Message>;

struct Version {
    header: Vec<u8>,
    decode: DecodeDatum,
}

impl Version {
    fn new(schema: &str, decode: DecodeDatum) -> Self {
        let schema = Schema::parse_str(schema).expect("the built-in schema is valid");
        let header = RabinFingerprintHeader::from_schema(&schema).build_header();
        Self { header, decode }
    }
}

/// The header of a message, by whether it has an `ObjectChange`.
fn header(has_objects: bool) -> &'static [u8] {
    let [plain, with_objects] = &*VERSIONS;
    let version = if has_objects { with_objects } else { plain };
    &version.header
}

pub fn encode(message: &Message) -> Vec<u8> {
    let mut builder = MessageBuilder::default();
    for entry in &message.entries {
        builder.add(entry);
    }
    builder.finish(message.incarnation, message.sequence, &message.fragment)
}

/// Decodes messages. While a table does not change, all of its rows get the same shared `TableSchema`.
#[derive(Default)]
pub struct Decoder {
    tables: TableCache,
}

impl Decoder {
    pub fn decode(&mut self, bytes: &[u8]) -> Result<Message> {
        self.decode_any_of(&*VERSIONS, bytes)
    }

    /// Accepts and refuses the same messages as `decode`, but leaves their rows encoded.
    pub fn decode_except_rows(&mut self, bytes: &[u8]) -> Result<Message<EncodedEntry>> {
        // Every version so far is read by the same code.
        let (_, datum) = split_header(&*VERSIONS, bytes)?;
        v1::decode_with(datum, &mut self.tables, EncodedEntry::get)
    }

    fn decode_any_of(&mut self, versions: &[Version], bytes: &[u8]) -> Result<Message> {
        let (version, datum) = split_header(versions, bytes)?;
        (version.decode)(datum, &mut self.tables)
    }
}

/// Returns a message's version and its datum.
fn split_header<'v, 'b>(versions: &'v [Version], bytes: &'b [u8]) -> Result<(&'v Version, &'b [u8])> {
    if bytes.len() < HEADER_BYTES || !bytes.starts_with(&MARKER) {
        return Err(damaged("it is not in Avro's single-object encoding"));
    }
    let (header, datum) = bytes.split_at(HEADER_BYTES);

    let Some(version) = versions.iter().find(|version| version.header == header) else {
        let fingerprint = hex::encode(&header[MARKER.len()..]);
        return Err(Error::fatal(format!(
            "the record has an unknown schema (fingerprint {fingerprint}). If a newer Freshet wrote it, upgrade this one"
        )));
    };
    Ok((version, datum))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(sequence: i64) -> Message {
        Message {
            incarnation: 7,
            sequence,
            entries: Vec::new(),
            fragment: None,
        }
    }

    #[test]
    fn the_fingerprint_chooses_among_the_known_versions() {
        let newer = Version::new(r#""long""#, |datum, _| Ok(message(datum[0].into())));
        let newer_bytes = [newer.header.as_slice(), &[42]].concat();
        let versions = [newer, Version::new(v1::SCHEMA, v1::decode)];
        let mut decoder = Decoder::default();

        assert_eq!(decoder.decode_any_of(&versions, &newer_bytes).unwrap(), message(42));
        assert_eq!(
            decoder.decode_any_of(&versions, &encode(&message(3))).unwrap(),
            message(3)
        );

        let error = decoder.decode(&newer_bytes).unwrap_err();
        assert!(error.message.contains("unknown schema"), "{error}");
    }
}
