//! Changes as Debezium's events, in the JSON of Kafka Connect's converter.

mod array;
mod types;

use std::collections::HashMap;
use std::sync::Arc;

use freshet_config::Publishing;
use freshet_queue::{PublicTopic, Publication};
use freshet_schemas::{
    Change, Fault, Op, QualifiedName, Result, RowChange, Severity, Shape, Time, Transaction, Unit, Value,
};
use serde_json::{Map, Value as Json, json};
use types::Form;

const MOST_TOPIC_CHARACTERS: usize = 249;
/// The name, the type, and whether it may be null.
const SOURCE_FIELDS: [(&str, &str, bool); 14] = [
    ("version", "string", false),
    ("connector", "string", false),
    ("name", "string", false),
    ("ts_ms", "int64", false),
    ("snapshot", "string", true),
    ("db", "string", false),
    ("sequence", "string", true),
    ("ts_us", "int64", true),
    ("ts_ns", "int64", true),
    ("schema", "string", false),
    ("table", "string", false),
    ("txId", "int64", true),
    ("lsn", "int64", true),
    ("position", "string", true),
];

pub(crate) struct Envelopes<'a> {
    config: &'a Publishing,
    tables: HashMap<QualifiedName, Layout>,
}

struct Layout {
    table: Shape,
    topic: Arc<PublicTopic>,
    /// For each column.
    forms: Vec<Form>,
    key_schema: Option<String>,
    value_schema: Option<String>,
}

impl<'a> Envelopes<'a> {
    pub fn new(config: &'a Publishing) -> Self {
        Self { config, tables: HashMap::new() }
    }

    pub fn add(&mut self, transaction: &Transaction, change: &Change, events: &mut Vec<Publication>) -> Result<()> {
        let config = self.config;
        let table = match change {
            Change::Row(change) => &change.table,
            // An event could only say that the whole table is empty.
            Change::Truncate(truncate) if config.truncates && truncate.partition.is_none() => &truncate.table,
            _ => return Ok(()),
        };
        if self.tables.get(&table.name).is_none_or(|layout| layout.table != *table) {
            self.tables.insert(table.name.clone(), Layout::of(table, config)?);
        }
        let Some(layout) = self.tables.get_mut(&table.name) else { return Ok(()) };
        // So that the next comparison is of two pointers.
        layout.table = table.clone();
        let mut writer = Writer { config, layout, transaction, events };
        if let Change::Row(change) = change {
            return writer.row(change);
        }
        writer.event("t", None, [Json::Null, Json::Null], None);
        Ok(())
    }
}

/// Staging waits at it, as at a failed rule, and a rule can cure it.
fn unpublishable(problem: String) -> Fault {
    Fault { severity: Severity::Rule, ..Fault::fatal(problem) }
}

fn only(text: &str, marks: &str) -> String {
    text.chars().map(|c| if c.is_ascii_alphanumeric() || marks.contains(c) { c } else { '_' }).collect()
}

fn field(name: &str, mut schema: Json, is_optional: bool) -> Json {
    (schema["optional"], schema["field"]) = (is_optional.into(), name.into());
    schema
}

fn record(name: &str, fields: impl IntoIterator<Item = Json>) -> Json {
    json!({"type": "struct", "fields": Json::from_iter(fields), "optional": false, "name": name})
}

fn versioned(mut schema: Json, version: u8) -> Json {
    schema["version"] = version.into();
    schema
}

fn connector(table: &Shape) -> &str {
    if table.dialect == "postgres" { "postgresql" } else { &table.dialect }
}

impl Layout {
    fn of(table: &Shape, config: &Publishing) -> Result<Self> {
        let name = only(&format!("{}.{}.{}", config.prefix, table.name.schema, table.name.name), "._-");
        if name.len() > MOST_TOPIC_CHARACTERS {
            return Err(unpublishable(format!("the topic's name {name} is too long. Shorten it with rename_table")));
        }
        let forms: Vec<_> = table.columns.iter().map(|column| Form::of(table, column, config.decimals)).collect();
        let column = |index: usize| {
            let column = &table.columns[index];
            field(&column.name, forms[index].schema(), column.nullable)
        };
        let plain = |&(name, of, is_optional): &(&str, &str, bool)| field(name, json!({"type": of}), is_optional);
        let row = record(&format!("{name}.Value"), carried(table).map(column));
        let source =
            record(&format!("io.debezium.connector.{}.Source", connector(table)), SOURCE_FIELDS.iter().map(plain));
        let block =
            [("id", "string", false), ("total_order", "int64", false), ("data_collection_order", "int64", false)];
        let block = record("event.block", block.iter().map(plain));
        let parts = [
            ("before", row.clone(), true),
            ("after", row, true),
            ("source", versioned(source, 1), false),
            ("transaction", versioned(block, 1), true),
        ];
        let rest =
            [("op", "string", false), ("ts_ms", "int64", true), ("ts_us", "int64", true), ("ts_ns", "int64", true)];
        let parts = parts.map(|(name, schema, is_optional)| field(name, schema, is_optional));
        let envelope = record(&format!("{name}.Envelope"), parts.into_iter().chain(rest.iter().map(plain)));
        let key = record(&format!("{name}.Key"), table.key_indexes().map(column));
        let [key_schema, value_schema] =
            [key, versioned(envelope, 2)].map(|schema| config.schemas.then(|| schema.to_string()));
        let topic = Arc::new(PublicTopic { name, partitions: config.partitions });
        Ok(Self { table: table.clone(), topic, forms, key_schema, value_schema })
    }

    fn object<'v>(&self, columns: impl Iterator<Item = usize>, value: impl Fn(usize) -> &'v Value) -> Result<Json> {
        let cell = |index: usize| {
            let (column, form) = (&self.table.columns[index], &self.forms[index]);
            let written = match value(index) {
                Value::Null => Some(Json::Null),
                Value::Absent => Some(form.unavailable(column.nullable)),
                value => form.write(value),
            };
            let problem = || {
                unpublishable(format!(
                    "a value of `{}` in {} cannot be published as {}. Cast the column to text with a rule",
                    column.name,
                    self.table.name,
                    column.type_name()
                ))
            };
            Ok((column.name.clone(), written.ok_or_else(problem)?))
        };
        columns.map(cell).collect::<Result<Map<_, _>>>().map(Json::from)
    }

    fn key<'v>(&self, value: impl Fn(usize) -> &'v Value) -> Result<Option<String>> {
        let key = (!self.table.key.is_empty()).then(|| self.object(self.table.key_indexes(), value)).transpose()?;
        Ok(key.map(|key| wrapped(self.key_schema.as_deref(), &key)))
    }
}

fn carried(table: &Shape) -> impl Iterator<Item = usize> {
    (0..table.columns.len()).filter(|&index| table.columns[index].carried)
}

fn wrapped(schema: Option<&str>, payload: &Json) -> String {
    schema.map_or_else(|| payload.to_string(), |schema| format!(r#"{{"schema":{schema},"payload":{payload}}}"#))
}

struct Writer<'a> {
    config: &'a Publishing,
    layout: &'a Layout,
    transaction: &'a Transaction,
    events: &'a mut Vec<Publication>,
}

impl Writer<'_> {
    fn row(&mut self, change: &RowChange) -> Result<()> {
        let (layout, old, new) = (self.layout, |index| &change.old[index], |index| change.latest(index));
        let before = if change.op.has_old() { layout.object(carried(&change.table), old)? } else { Json::Null };
        let after = if change.op.has_new() { layout.object(carried(&change.table), new)? } else { Json::Null };
        let key = layout.key(new)?;
        let old_key = if change.changes_key() { layout.key(old)? } else { key.clone() };
        match change.op {
            Op::Insert | Op::Upsert if self.transaction.copy => self.event("r", key, [before, after], None),
            Op::Insert => self.event("c", key, [before, after], None),
            Op::Delete | Op::Erase => self.delete(key, before, None),
            // Its two keys may belong to two partitions.
            Op::Update if old_key != key => {
                self.delete(old_key.clone(), before, key.clone().map(|key| ("__debezium.newkey", key)));
                self.event("c", key, [Json::Null, after], old_key.map(|key| ("__debezium.oldkey", key)));
            }
            Op::Update | Op::Upsert => self.event("u", key, [before, after], None),
        }
        Ok(())
    }

    fn delete(&mut self, key: Option<String>, before: Json, header: Option<(&'static str, String)>) {
        self.event("d", key.clone(), [before, Json::Null], header.clone());
        if self.config.tombstones && key.is_some() {
            self.events.push(Publication { topic: self.layout.topic.clone(), key, value: None, header });
        }
    }

    fn event(&mut self, op: &str, key: Option<String>, rows: [Json; 2], header: Option<(&'static str, String)>) {
        let (Transaction { source, id, position, commit_time, copy, .. }, table) =
            (self.transaction, &self.layout.table);
        let (Time(committed), Time(now)) = (*commit_time, Time::now());
        let source = json!({
            "version": env!("CARGO_PKG_VERSION"),
            "connector": connector(table),
            "name": self.config.prefix,
            "ts_ms": committed / 1_000_000,
            "snapshot": copy.to_string(),
            "db": source,
            "sequence": null,
            "ts_us": committed / 1_000,
            "ts_ns": committed,
            "schema": table.name.schema,
            "table": table.name.name,
            "txId": id.parse::<i64>().ok(),
            "lsn": (position.unit == Unit::Lsn).then_some(position.major),
            "position": position.to_string(),
        });
        let [before, after] = rows;
        let parts =
            [("before", before), ("after", after), ("source", source), ("transaction", Json::Null), ("op", op.into())];
        let times =
            [("ts_ms", now / 1_000_000), ("ts_us", now / 1_000), ("ts_ns", now)].map(|(name, at)| (name, at.into()));
        let value = Some(wrapped(self.layout.value_schema.as_deref(), &parts.into_iter().chain(times).collect()));
        self.events.push(Publication { topic: self.layout.topic.clone(), key, value, header });
    }
}
