//! Version 1 of the message format, and version 2, which only adds the last branch of `Change`. Fields and branches are
//! listed in the order of the `.avsc` files.

use super::binary::{Avro, Input, Output};
use super::validate::{TableCache, damaged, malformed};
use crate::value::VALUE_OVERHEAD;
use crate::{
    Change, Column, CopyMark, Edge, Entry, Extent, Fragment, Heartbeat, Kind, Message, ObjectChange, Op, Partition,
    Position, QualifiedName, Result, RowChange, SchemaAction, SchemaChange, SchemaObject, Table, TableAttributes,
    TableSchema, Time, Transaction, TransactionChunk, Truncate, TypeForm, Unit, UserMessage, UserType, Value,
};

pub(super) const SCHEMA: &str = include_str!("../../message.v1.avsc");
pub(super) const SCHEMA_WITH_OBJECTS: &str = include_str!("../../message.v2.avsc");

/// The indexes of `Entry::Chunk` and `Change::Row` in their unions.
pub(super) const CHUNK_BRANCH: i64 = 0;
pub(super) const ROW_BRANCH: i64 = 0;

/// Whether the entry needs version 2.
pub(super) fn has_objects(entry: &Entry) -> bool {
    let is_objects = |change: &Change| matches!(change, Change::Objects(_));
    matches!(entry, Entry::Chunk(chunk) if chunk.changes.iter().any(is_objects))
}

pub(super) fn decode(datum: &[u8], cache: &mut TableCache) -> Result<Message> {
    decode_with(datum, cache, Entry::get)
}

pub(super) fn decode_with<E>(
    datum: &[u8],
    cache: &mut TableCache,
    get_entry: impl Fn(&mut Input) -> Option<E>,
) -> Result<Message<E>> {
    let mut input = Input::new(datum);
    let incarnation = field(&mut input)?;
    let sequence = field(&mut input)?;
    input.tables = tables(&mut input, cache)?;
    let entries = input.items(get_entry).ok_or_else(malformed)?;
    let fragment = field(&mut input)?;

    if !input.bytes.is_empty() {
        return Err(damaged("bytes follow its end"));
    }
    if input.has_wrong_width {
        return Err(damaged("a row is not as wide as its table"));
    }
    Ok(Message {
        incarnation,
        sequence,
        entries,
        fragment,
    })
}

fn tables(input: &mut Input, cache: &mut TableCache) -> Result<Vec<TableSchema>> {
    let mut problem = None;
    let tables = input.items(|input| match cache.read(input) {
        Ok(table) => Some(table),
        Err(error) => {
            problem = Some(error);
            None
        }
    });
    tables.ok_or_else(|| problem.unwrap_or_else(malformed))
}

fn field<T: Avro>(input: &mut Input) -> Result<T> {
    T::get(input).ok_or_else(malformed)
}

/// Implements `Avro` for structs, which are written as their fields in the order given.
macro_rules! records {
    ($($name:ident { $($field:tt),* })*) => {$(
        impl Avro for $name {
            #[inline]
            fn put(&self, out: &mut Output) {
                $(self.$field.put(out);)*
            }

            #[inline]
            fn get(input: &mut Input) -> Option<Self> {
                Some(Self { $($field: Avro::get(input)?),* })
            }
        }
    )*};
}

/// Implements `Avro` for enums, which are written as the index of the variant and then its content, if any. That is the
/// encoding of both an Avro union and an Avro enum.
macro_rules! unions {
    ($($name:ident { $($index:literal $branch:ident $(($field:tt: $inner:ident))?),* })*) => {$(
        impl Avro for $name {
            #[inline]
            fn put(&self, out: &mut Output) {
                match self {$(
                    Self::$branch { $($field: $inner)? } => {
                        out.long($index);
                        $($inner.put(out);)?
                    }
                )*}
            }

            #[inline]
            fn get(input: &mut Input) -> Option<Self> {
                match input.long()? {
                    $($index => Some(Self::$branch { $($field: Avro::get(input)?)? }),)*
                    _ => None,
                }
            }
        }
    )*};
}

records! {
    Table { name, dialect, columns, key, key_deferrable, unique_keys, types, attributes }
    TableAttributes { 0 }
    QualifiedName { schema, name }
    Column { name, kind, native_type, precision, scale, nullable, generated, carried, compared }
    UserType { name, form, labels, parts }
    TransactionChunk { transaction, index, last, changes }
    Transaction { source, id, position, commit_time, tag, path, copy, attributes }
    Position { unit, major, minor }
    Time { 0 }
    Truncate { table, partition }
    Partition { name, condition, scheme, bound }
    UserMessage { subject, body }
    ObjectChange { dialect, origin, extent, objects, awaits_rows, recopied_tables }
    SchemaObject { id, kind, name, table, needs, checks_rows, description }
    Heartbeat { source, position, time }
    CopyMark { edge, source, origin, table, position, rows, replace }
    Fragment { index, last, bytes }
}

impl Avro for RowChange {
    #[inline]
    fn put(&self, out: &mut Output) {
        self.table.put(out);
        self.op.put(out);
        self.old.put(out);
        self.new.put(out);
    }

    #[inline]
    fn get(input: &mut Input) -> Option<Self> {
        let table = Avro::get(input)?;
        let op = Avro::get(input)?;
        row_change_values(input, table, op)
    }
}

/// Reads the rest of a row change, after its table and its operation.
#[inline]
pub(super) fn row_change_values(input: &mut Input, table: TableSchema, op: Op) -> Option<RowChange> {
    let old = input.row(read_value)?;
    let new = input.row(read_value)?;
    input.check_widths(&table, op, old.len(), new.len());
    Some(RowChange { table, op, old, new })
}

/// Does what `Value::get` does, in place.
#[inline]
fn read_value(input: &mut Input, value: &mut Value) -> Option<()> {
    match input.long()? {
        0 => *value = Value::Null,
        1 => *value = Value::Absent,
        2 => *value = Value::Bool(bool::get(input)?),
        3 => *value = Value::Int(input.long()?),
        4 => *value = Value::Float(f64::get(input)?),
        5 => *value = Value::text(str::from_utf8(input.byte_string()?).ok()?),
        6 => *value = Value::Bytes(input.byte_string()?.to_vec()),
        7 => {
            let bytes = input.byte_string()?.to_vec();
            *value = Value::RawText { bytes };
        }
        _ => return None,
    }
    Some(())
}

pub(super) struct SkippedRow {
    pub width: usize,
    /// The sum of its values' `estimated_size`.
    pub estimated_size: usize,
}

/// Moves past a row without building its values. It accepts just the bytes that can be decoded.
#[inline]
pub(super) fn skip_row(input: &mut Input) -> Option<SkippedRow> {
    let mut estimated_size = 0;
    let values = input.items(|input| {
        estimated_size += VALUE_OVERHEAD + skip_value(input)?;
        Some(())
    })?;
    Some(SkippedRow {
        width: values.len(),
        estimated_size,
    })
}

/// Returns the length of the value's text or binary content. The branches are those of `Value` below.
#[inline]
fn skip_value(input: &mut Input) -> Option<usize> {
    match input.long()? {
        0 | 1 => Some(0),
        2 => bool::get(input).map(|_| 0),
        3 => i64::get(input).map(|_| 0),
        4 => f64::get(input).map(|_| 0),
        5 => {
            let text = input.byte_string()?;
            // For short text, the first test is several times faster.
            let is_valid = text.is_ascii() || str::from_utf8(text).is_ok();
            is_valid.then_some(text.len())
        }
        6 | 7 => input.byte_string().map(<[u8]>::len),
        _ => None,
    }
}

/// The schema ends this record with the field `statement`, which Freshet has never set. It is written as null, and
/// skipped when it is read.
impl Avro for SchemaChange {
    fn put(&self, out: &mut Output) {
        self.table.put(out);
        self.before.put(out);
        self.action.put(out);
        self.column.put(out);
        self.previous_name.put(out);
        self.partition.put(out);
        self.fill.put(out);
        None::<String>.put(out);
    }

    fn get(input: &mut Input) -> Option<Self> {
        let change = Self {
            table: Avro::get(input)?,
            before: Avro::get(input)?,
            action: Avro::get(input)?,
            column: Avro::get(input)?,
            previous_name: Avro::get(input)?,
            partition: Avro::get(input)?,
            fill: Avro::get(input)?,
        };
        let _statement: Option<String> = Avro::get(input)?;
        Some(change)
    }
}

unions! {
    Entry { 0 Chunk(0: chunk), 1 Abandon, 2 Heartbeat(0: heartbeat), 3 Copy(0: mark) }
    Change {
        0 Row(0: change), 1 Truncate(0: change), 2 Schema(0: change), 3 Message(0: message), 4 Objects(0: change)
    }
    Extent { 0 Changed, 1 Dropped, 2 Whole }
    Value {
        0 Null, 1 Absent, 2 Bool(0: value), 3 Int(0: value), 4 Float(0: value), 5 Text(0: text), 6 Bytes(0: bytes),
        7 RawText(bytes: bytes)
    }
    Kind {
        0 Boolean, 1 Integer, 2 Decimal, 3 Float, 4 Text, 5 Bytes, 6 Date, 7 Time, 8 TimeTz, 9 Timestamp, 10 TimestampTz,
        11 Interval, 12 Uuid, 13 Json, 14 Xml, 15 Array, 16 Other, 17 Any
    }
    TypeForm { 0 Enum, 1 Domain, 2 Composite, 3 Range }
    Unit { 0 Lsn, 1 Scn, 2 Counter }
    Op { 0 Insert, 1 Update, 2 Delete, 3 Upsert, 4 Erase }
    // The schema has one more symbol, `Other`, which Freshet has never written.
    SchemaAction {
        0 CreateTable, 1 RenameTable, 2 DropTable, 3 AddColumn, 4 RenameColumn, 5 RetypeColumn, 6 RelaxColumn,
        7 DropColumn, 8 AddPartition, 9 DropPartition, 10 ChangeKey
    }
    Edge { 0 Begin, 1 End }
}

#[cfg(test)]
mod tests {
    use std::fmt::Debug;

    use serde_json::Value as Json;

    use super::*;

    fn symbols<'a>(schema: &'a Json, name: &str) -> Option<&'a Json> {
        match schema {
            Json::Object(fields) if fields.get("name").is_some_and(|found| found == name) => fields.get("symbols"),
            Json::Object(fields) => fields.values().find_map(|inner| symbols(inner, name)),
            Json::Array(items) => items.iter().find_map(|inner| symbols(inner, name)),
            _ => None,
        }
    }

    /// `unused` are the last symbols of the schema, which have no variant.
    fn assert_symbols<T: Avro + Debug>(name: &str, unused: &[&str]) {
        let read = |index: u8| T::get(&mut Input::new(&[index * 2]));
        let variants = (0..).map_while(read).map(|symbol| format!("{symbol:?}"));
        let ours = Json::from_iter(variants.chain(unused.iter().map(ToString::to_string)));
        assert_eq!(symbols(&serde_json::from_str(SCHEMA).unwrap(), name), Some(&ours));
    }

    #[test]
    fn a_row_read_in_place_is_the_array_of_its_values() {
        let values = [
            Value::Null,
            Value::Absent,
            Value::Bool(true),
            Value::Int(-300),
            Value::Float(0.5),
            Value::text("é"),
            Value::Bytes(vec![0]),
            Value::RawText { bytes: vec![0xff] },
        ];
        let wide = Vec::from_iter(values.iter().cycle().take(1_600).cloned());
        let mut out = Output::default();
        wide.put(&mut out);
        assert_eq!(Input::new(&out.bytes).row(read_value), Some(wide));
        assert_eq!(Input::new(&out.bytes[..out.bytes.len() - 1]).row(read_value), None);

        // The second block has a negative count, and so its size.
        let two_blocks = [2, 0, 1, 2, 2, 0];
        assert_eq!(Input::new(&two_blocks).row(read_value), Some(values[..2].to_vec()));
    }

    #[test]
    fn enums_have_the_symbols_of_the_schema() {
        assert_symbols::<Kind>("Kind", &[]);
        assert_symbols::<TypeForm>("TypeForm", &[]);
        assert_symbols::<Unit>("Unit", &[]);
        assert_symbols::<Op>("Op", &[]);
        assert_symbols::<SchemaAction>("SchemaAction", &["Other"]);
        assert_symbols::<Edge>("Edge", &[]);
    }
}
