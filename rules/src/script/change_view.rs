//! A change as a closure sees it: the `change` argument and its properties.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use freshet_schemas::{Change, Column, Kind, QualifiedName, RowChange, SchemaChange, Transaction};
use rhai::{Dynamic, Engine};

use super::context::{ChangeContext, Problem, operation};
use super::convert::to_dynamic;
use super::row_view::{RowView, Side};

#[derive(Clone)]
pub(crate) struct ChangeView(Arc<ChangeContext>);

impl ChangeView {
    pub fn new(change: Change, transaction: &Transaction, problem: Option<Problem>) -> Self {
        let tag = match &transaction.tag {
            Some(tag) => String::from_utf8_lossy(tag).as_ref().into(),
            None => Dynamic::UNIT,
        };
        Self(Arc::new(ChangeContext {
            change,
            source: transaction.source.as_str().into(),
            tag,
            commit_time: transaction.commit_time,
            problem,
            read_absent: AtomicBool::new(false),
        }))
    }

    /// Gives `call` a view of a row change, without copying the rows.
    pub fn lend<T>(change: &mut RowChange, transaction: &Transaction, call: impl FnOnce(&Self) -> T) -> T {
        let lent = RowChange {
            table: change.table.clone(),
            op: change.op,
            old: std::mem::take(&mut change.old),
            new: std::mem::take(&mut change.new),
        };
        let view = Self::new(Change::Row(lent), transaction, None);
        let answer = call(&view);
        if let Change::Row(lent) = view.into_change() {
            *change = lent;
        }
        answer
    }

    /// Takes the change back. It is copied only if a script has kept a view of it.
    pub fn into_change(self) -> Change {
        match Arc::try_unwrap(self.0) {
            Ok(context) => context.change,
            Err(shared) => shared.change.clone(),
        }
    }

    pub fn change(&self) -> &Change {
        &self.0.change
    }

    pub fn row(&self, side: Side) -> RowView {
        RowView::new(self.0.clone(), side)
    }

    /// Whether a script has read a value that the source did not log, since this was last called.
    pub fn take_read_absent(&self) -> bool {
        self.0.read_absent.swap(false, Ordering::Relaxed)
    }

    // Each of the following properties is `()` for a change that does not have it.

    fn schema_property(&self, read: impl FnOnce(&SchemaChange) -> Option<String>) -> Dynamic {
        let Change::Schema(change) = self.change() else {
            return Dynamic::UNIT;
        };
        read(change).map_or(Dynamic::UNIT, Into::into)
    }

    fn name_property(&self, read: impl FnOnce(&QualifiedName) -> String) -> Dynamic {
        self.change()
            .table()
            .map_or(Dynamic::UNIT, |table| read(&table.name).into())
    }

    fn problem_property(&self, read: impl FnOnce(&Problem) -> Option<&str>) -> Dynamic {
        self.0.problem.as_ref().and_then(read).map_or(Dynamic::UNIT, Into::into)
    }

    fn subject(&self) -> Dynamic {
        match self.change() {
            Change::Message(message) => message.subject.as_str().into(),
            _ => Dynamic::UNIT,
        }
    }

    fn body(&self) -> Dynamic {
        let Change::Message(message) = self.change() else {
            return Dynamic::UNIT;
        };
        match str::from_utf8(&message.body) {
            Ok(text) => text.into(),
            Err(_) => Dynamic::from_blob(message.body.clone()),
        }
    }
}

pub(super) fn register(engine: &mut Engine) {
    engine.register_type_with_name::<ChangeView>("change");

    // The properties of any change.
    engine
        .register_get("op", |view: &mut ChangeView| operation(view.change()))
        .register_get("table", |view: &mut ChangeView| view.name_property(ToString::to_string))
        .register_get("schema_name", |view: &mut ChangeView| {
            view.name_property(|name| name.schema.clone())
        })
        .register_get("table_name", |view: &mut ChangeView| {
            view.name_property(|name| name.name.clone())
        })
        .register_get("source", |view: &mut ChangeView| view.0.source.clone())
        .register_get("tag", |view: &mut ChangeView| view.0.tag.clone())
        .register_get("commit_time", |view: &mut ChangeView| {
            to_dynamic(Kind::TimestampTz, &view.0.commit_time.as_value())
        });

    // The properties of a row change.
    engine
        .register_get("row", |view: &mut ChangeView| view.row(Side::Latest))
        .register_get("old", |view: &mut ChangeView| view.row(Side::Old));

    // The properties of a schema change.
    engine
        .register_get("action", |view: &mut ChangeView| {
            view.schema_property(|change| Some(change.action.name().into()))
        })
        .register_get("column", |view: &mut ChangeView| {
            view.schema_property(|change| change.column.clone())
        })
        .register_get("previous_name", |view: &mut ChangeView| {
            view.schema_property(SchemaChange::name_before)
        })
        .register_get("column_type", |view: &mut ChangeView| {
            view.schema_property(|change| change.column_after().map(Column::type_name))
        })
        .register_get("partition", |view: &mut ChangeView| {
            view.schema_property(|change| Some(change.partition.as_ref()?.name.to_string()))
        });

    // The properties of a user message.
    engine
        .register_get("subject", |view: &mut ChangeView| view.subject())
        .register_get("body", |view: &mut ChangeView| view.body());

    // The properties of a conflict or an error.
    engine
        .register_get("found", |view: &mut ChangeView| view.row(Side::Found))
        .register_get("kind", |view: &mut ChangeView| {
            view.problem_property(|problem| Some(problem.kind))
        })
        .register_get("error", |view: &mut ChangeView| {
            view.problem_property(|problem| Some(&problem.error))
        })
        .register_get("code", |view: &mut ChangeView| {
            view.problem_property(|problem| problem.code.as_deref())
        });
}
