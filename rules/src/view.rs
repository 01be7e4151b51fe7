//! A change as a closure sees it. Cells are converted only when the script reads them.

use std::sync::Arc;

use freshet_schemas::{Change, Kind, Op, Transaction, Value};
use rhai::{Dynamic, Engine};

use crate::engine::Outcome;
use crate::number::Number;

pub(crate) struct Subject {
    pub change: Change,
    source: Dynamic,
    tag: Dynamic,
}

#[derive(Clone)]
pub(crate) struct ChangeView(pub Arc<Subject>);

#[derive(Clone)]
struct RowView {
    subject: Arc<Subject>,
    old: bool,
}

impl ChangeView {
    pub fn new(change: Change, transaction: &Transaction) -> Self {
        let tag = transaction.tag.as_ref().map_or(Dynamic::UNIT, |tag| String::from_utf8_lossy(tag).as_ref().into());
        Self(Arc::new(Subject { change, source: transaction.source.as_str().into(), tag }))
    }

    pub fn into_change(self) -> Change {
        Arc::try_unwrap(self.0).map_or_else(|shared| shared.change.clone(), |subject| subject.change)
    }

    /// A copied row is an insert to the user.
    fn op(&mut self) -> &'static str {
        match &self.0.change {
            Change::Row(change) => match change.op {
                Op::Insert | Op::Upsert => "insert",
                Op::Update => "update",
                Op::Delete | Op::Erase => "delete",
            },
            Change::Truncate(_) => "truncate",
            Change::Schema(_) => "schema",
            Change::Message(_) => "message",
        }
    }

    fn row(&self, old: bool) -> RowView {
        RowView { subject: self.0.clone(), old }
    }
}

impl RowView {
    /// A row that the change does not have, such as an insert's old row, is NULL in every column.
    fn cell(&mut self, name: &str) -> Outcome<Dynamic> {
        let Change::Row(change) = &self.subject.change else { return Ok(Dynamic::UNIT) };
        let table = &change.table;
        let index = table.column_index(name).or_else(|| {
            let mut alike = (0..table.columns.len()).filter(|&i| table.columns[i].name.eq_ignore_ascii_case(name));
            alike.next().filter(|_| alike.next().is_none())
        });
        let index = index.ok_or_else(|| format!("{} has no column `{name}`", table.name))?;
        let value = if self.old { change.old.get(index).unwrap_or(&Value::Absent) } else { change.latest(index) };
        Ok(match value {
            Value::Null | Value::Absent => Dynamic::UNIT,
            Value::Bool(value) => (*value).into(),
            Value::Int(value) => (*value).into(),
            Value::Float(value) => (*value).into(),
            Value::Text(text) if table.columns[index].kind == Kind::Decimal => Number::dynamic(text),
            Value::Text(text) => text.as_str().into(),
            Value::Bytes(bytes) | Value::RawText { bytes } => Dynamic::from_blob(bytes.clone()),
        })
    }
}

pub(crate) fn register(engine: &mut Engine) {
    engine
        .register_type_with_name::<ChangeView>("change")
        .register_get("op", ChangeView::op)
        .register_get("table", |view: &mut ChangeView| {
            view.0.change.table().map_or(Dynamic::UNIT, |table| table.name.to_string().into())
        })
        .register_get("row", |view: &mut ChangeView| view.row(false))
        .register_get("old", |view: &mut ChangeView| view.row(true))
        .register_get("source", |view: &mut ChangeView| view.0.source.clone())
        .register_get("tag", |view: &mut ChangeView| view.0.tag.clone())
        .register_type_with_name::<RowView>("row")
        .register_indexer_get(RowView::cell);
}
