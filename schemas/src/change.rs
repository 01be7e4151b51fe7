//! Logical change records: the changes that a transaction is made of.

use crate::{ObjectChange, Partition, Row, SchemaChange, TableSchema, Value};

/// The estimated size of a row change without its values.
pub(crate) const ROW_CHANGE_OVERHEAD: usize = 16;

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Row(RowChange),
    Truncate(Truncate),
    Schema(Box<SchemaChange>),
    Message(UserMessage),
    Objects(Box<ObjectChange>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct RowChange {
    pub table: TableSchema,
    pub op: Op,
    /// The row before the change. It is empty if the operation has no old row.
    pub old: Row,
    /// The row after the change. It is empty if the operation has no new row.
    pub new: Row,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Insert,
    Update,
    Delete,
    /// Writes the row, whether or not it is there.
    Upsert,
    /// Removes the row, whether or not it is there.
    Erase,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Truncate {
    pub table: TableSchema,
    /// The partition that was emptied, or `None` for the whole table.
    pub partition: Option<Box<Partition>>,
}

/// A message that `freshet send` has put into a stream.
#[derive(Clone, Debug, PartialEq)]
pub struct UserMessage {
    pub subject: String,
    pub body: Vec<u8>,
}

impl Op {
    pub fn has_old(self) -> bool {
        matches!(self, Self::Update | Self::Delete | Self::Erase)
    }

    pub fn has_new(self) -> bool {
        matches!(self, Self::Insert | Self::Update | Self::Upsert)
    }

    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Insert, Self::Update, Self::Delete, Self::Upsert, Self::Erase]
            .into_iter()
            .find(|op| op.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Insert => "insert",
            Self::Update => "update",
            Self::Delete => "delete",
            Self::Upsert => "upsert",
            Self::Erase => "erase",
        }
    }
}

impl RowChange {
    pub fn insert(table: &TableSchema, new: Row) -> Self {
        Self {
            table: table.clone(),
            op: Op::Insert,
            old: Row::new(),
            new,
        }
    }

    pub fn upsert(table: &TableSchema, new: Row) -> Self {
        Self {
            op: Op::Upsert,
            ..Self::insert(table, new)
        }
    }

    pub fn update(table: &TableSchema, old: Row, new: Row) -> Self {
        Self {
            table: table.clone(),
            op: Op::Update,
            old,
            new,
        }
    }

    pub fn delete(table: &TableSchema, old: Row) -> Self {
        Self {
            table: table.clone(),
            op: Op::Delete,
            old,
            new: Row::new(),
        }
    }

    pub fn erase(table: &TableSchema, old: Row) -> Self {
        Self {
            op: Op::Erase,
            ..Self::delete(table, old)
        }
    }

    /// Returns the first half of a key change that travels as an erase and an upsert.
    pub fn erase_moved(table: &TableSchema, old: Row) -> Self {
        let mut erase = Self::erase(table, old);
        TableSchema::make_mut(&mut erase.table).attributes.set_moved();
        erase
    }

    /// Whether the change erases a row that lives on under another key.
    pub fn is_moved(&self) -> bool {
        self.op == Op::Erase && self.table.attributes.is_moved()
    }

    /// The row whose key finds the target's row: the old row if there is one, and otherwise the new row.
    pub fn identifying_row(&self) -> &Row {
        if self.op.has_old() { &self.old } else { &self.new }
    }

    /// The value of a column after the change, or its last value for a delete. An unchanged value is taken from the
    /// old row.
    #[inline]
    pub fn latest(&self, column: usize) -> &Value {
        match self.new.get(column) {
            Some(value) if value.is_present() => value,
            _ => self.old.get(column).unwrap_or(&Value::Absent),
        }
    }

    /// The row as the change leaves it, or as it last was for a delete.
    pub fn latest_row(&self) -> Row {
        (0..self.table.columns.len())
            .map(|column| self.latest(column).clone())
            .collect()
    }

    /// Whether `latest_row` has a value for every column that the source ever sends.
    pub fn has_all_values(&self) -> bool {
        let mut columns = self.table.columns.iter().enumerate();
        columns.all(|(index, column)| !column.carried || self.latest(index).is_present())
    }

    pub fn changes_key(&self) -> bool {
        let differs = |index: usize| *self.latest(index) != self.old[index];
        self.op == Op::Update && self.table.key_indexes().any(differs)
    }
}

impl Change {
    pub fn op_name(&self) -> &'static str {
        match self {
            Self::Row(change) => change.op.name(),
            Self::Truncate(_) => "truncate",
            Self::Schema(_) => "schema",
            Self::Message(_) => "message",
            Self::Objects(_) => "objects",
        }
    }

    pub fn table(&self) -> Option<&TableSchema> {
        match self {
            Self::Row(change) => Some(&change.table),
            Self::Truncate(change) => Some(&change.table),
            Self::Schema(change) => Some(&change.table),
            Self::Message(_) | Self::Objects(_) => None,
        }
    }

    pub fn table_mut(&mut self) -> Option<&mut TableSchema> {
        match self {
            Self::Row(change) => Some(&mut change.table),
            Self::Truncate(change) => Some(&mut change.table),
            Self::Schema(change) => Some(&mut change.table),
            Self::Message(_) | Self::Objects(_) => None,
        }
    }

    /// The approximate encoded size in bytes, by which batches are limited.
    pub fn estimated_size(&self) -> usize {
        match self {
            Self::Row(change) => {
                let size = |row: &[Value]| row.iter().map(Value::estimated_size).sum::<usize>();
                ROW_CHANGE_OVERHEAD + size(&change.old) + size(&change.new)
            }
            Self::Message(message) => 16 + message.subject.len() + message.body.len(),
            Self::Objects(change) => change.objects.iter().map(|object| 256 + object.description.len()).sum(),
            Self::Truncate(_) | Self::Schema(_) => 256,
        }
    }
}
