//! Changes as Debezium's events, in the JSON of Kafka Connect's converter.

mod array;
mod layout;
mod types;

use std::collections::HashMap;

use freshet_config::Publishing;
use freshet_queue::Publication;
use freshet_schemas::{Change, Op, QualifiedName, Result, RowChange, Time, Transaction, Unit};
use layout::{Layout, carried, connector, wrapped};
use serde_json::{Value as Json, json};

pub(crate) struct Envelopes<'a> {
    config: &'a Publishing,
    tables: HashMap<QualifiedName, Layout>,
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
