//! The shape of a table, which travels with its rows. `message.v1.avsc` documents each field.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Row, Value};

/// A table as its rows share it.
pub type Shape = Arc<Table>;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct QualifiedName {
    pub schema: String,
    pub name: String,
}

impl QualifiedName {
    pub fn new(schema: impl Into<String>, name: impl Into<String>) -> Self {
        Self { schema: schema.into(), name: name.into() }
    }
}

/// For people. A part is quoted only where it would otherwise be ambiguous.
impl fmt::Display for QualifiedName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |text: &str| {
            if text.contains(['.', '"']) { format!("\"{}\"", text.replace('"', "\"\"")) } else { text.to_owned() }
        };
        write!(f, "{}.{}", part(&self.schema), part(&self.name))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Table {
    pub name: QualifiedName,
    pub dialect: String,
    pub columns: Vec<Column>,
    pub key: Vec<u16>,
    pub key_deferrable: bool,
    pub unique_keys: Vec<Vec<u16>>,
    pub types: Vec<UserType>,
    pub attributes: BTreeMap<String, String>,
}

impl Table {
    pub fn new(name: QualifiedName, dialect: &str, columns: Vec<Column>, key: Vec<u16>) -> Self {
        Self {
            name,
            dialect: dialect.to_owned(),
            columns,
            key,
            key_deferrable: false,
            unique_keys: Vec::new(),
            types: Vec::new(),
            attributes: BTreeMap::new(),
        }
    }

    pub fn key_indexes(&self) -> impl Iterator<Item = usize> + Clone + '_ {
        self.key.iter().map(|&index| usize::from(index))
    }

    pub fn key_of(&self, row: &[Value]) -> Row {
        self.key_indexes().map(|index| row[index].clone()).collect()
    }

    /// The row with all but its key absent.
    pub fn only_key(&self, row: &[Value]) -> Row {
        let mut kept = vec![Value::Absent; row.len()];
        for index in self.key_indexes() {
            kept[index] = row[index].clone();
        }
        kept
    }

    pub fn column_index(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }

    /// The named columns as a key, if the table carries them all.
    pub fn key_from_names(&self, names: &[String]) -> Option<Vec<u16>> {
        let carried = |name: &String| self.column_index(name).filter(|&index| self.columns[index].carried);
        names.iter().map(|name| u16::try_from(carried(name)?).ok()).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub kind: Kind,
    pub native_type: String,
    pub precision: Option<i32>,
    pub scale: Option<i32>,
    pub nullable: bool,
    pub generated: Option<String>,
    pub carried: bool,
    pub compared: bool,
}

impl Column {
    pub fn new(name: impl Into<String>, kind: Kind, native_type: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            kind,
            native_type: native_type.into(),
            precision: None,
            scale: None,
            nullable: true,
            generated: None,
            carried: true,
            compared: true,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Boolean,
    Integer,
    Decimal,
    Float,
    Text,
    Bytes,
    Date,
    Time,
    TimeTz,
    Timestamp,
    TimestampTz,
    Interval,
    Uuid,
    Json,
    Xml,
    Array,
    /// A type of the dialect's own, in that dialect's text form.
    Other,
    /// A column with no declared type: each value has its own.
    Any,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UserType {
    pub name: QualifiedName,
    pub form: TypeForm,
    pub labels: Vec<String>,
    pub parts: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TypeForm {
    Enum,
    Domain,
    Composite,
    Range,
}
