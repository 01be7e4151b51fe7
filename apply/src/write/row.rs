//! Writes a chunk one change at a time, with its handlers.
//!
//! A DML handler runs in place of the statement. A conflict goes to the script's conflict handler, and then to the
//! configured one. What still fails goes to the error handler.

use freshet_connector::mirror::BuildScope;
use freshet_connector::target::{Cause, DataError, Destination, FoundRow, WriteError};
use freshet_rules::{Answer, Handler, Hook};
use freshet_runtime::CounterKey;
use freshet_schemas::{Change, Op, Result, Row, RowChange, SchemaChange, TransactionChunk, json};
use serde_json::json;

use super::context::WriteContext;
use super::ddl::Order;
use super::script::problem_of;
use super::statements::{find_conflicting_row, finds_other_row, may_double_key_for_now, send};
use super::{ddl, history};
use crate::change::{ChangeId, has_schema_change};
use crate::conflict::{
    OVERWRITE_METHOD, Resolved, Unresolved, check_found_by_key, conflict_error, conflict_record, overwrite, overwrites,
    policy_of, resolve, resolve_by_answer,
};
use crate::mirror;
pub(crate) use crate::outcome::Handled;
use crate::outcome::{Failure, Verdict};
use crate::ownership::{truncate_own_rows, with_key};
use crate::target::{Destinations, TargetConnection};
use crate::transform::history::is_incomplete;

pub(super) type WriteResult<T = ()> = Result<T, WriteError>;

/// What a handler's `db.apply` applies.
#[derive(Clone, Copy)]
pub(super) enum Subject<'a> {
    Nothing,
    Row(&'a RowChange, &'a Destination),
    Schema(&'a SchemaChange),
}

pub(super) struct RowWriter<'a> {
    pub target: &'a mut TargetConnection,
    pub context: &'a WriteContext<'a>,
    pub chunk: &'a TransactionChunk,
    pub handled: Handled,
    /// The target's row, if the last row change has met a conflict.
    found: Option<Row>,
}

impl<'a> RowWriter<'a> {
    /// `handled` is what the handlers have done for the chunk so far.
    pub fn new(
        target: &'a mut TargetConnection,
        context: &'a WriteContext<'a>,
        chunk: &'a TransactionChunk,
        handled: Handled,
    ) -> Self {
        Self {
            target,
            context,
            chunk,
            handled,
            found: None,
        }
    }

    pub fn into_handled(self) -> Handled {
        self.handled
    }

    /// Applies the changes, up to the first that fails. The caller must then roll back.
    pub async fn apply_chunk(mut self, destinations: &Destinations) -> Result<Verdict> {
        if has_schema_change(self.chunk) {
            mirror::build(self.context.config, self.target, BuildScope::BeforeSchemaChange).await?;
        }
        let failure = match ddl::choose_order(self.target, self.context, self.chunk).await? {
            Order::AsGiven => self.apply_in_order(destinations).await?,
            Order::SchemaChangesFirst => self.apply_schema_changes_first().await?,
            Order::Refused(failure) => Some(failure),
        };
        if let Some(failure) = failure {
            return Ok(Err(failure));
        }
        if self.chunk.last {
            let checked = self.target.check_deferred().await;
            if let Err(error) = checked {
                return Ok(Err(Failure::new(error.into_data_error()?, None)));
            }
        }
        Ok(Ok(self.handled))
    }

    async fn apply_in_order(&mut self, destinations: &Destinations) -> Result<Option<Failure>> {
        let mut index = 0;
        let mut has_altered = false;
        // Tables that refer to each other can only be truncated together. Any other change is a run of its own.
        let are_truncates = |a: &Change, b: &Change| matches!((a, b), (Change::Truncate(_), Change::Truncate(_)));
        for run in self.chunk.changes.chunk_by(are_truncates) {
            let change = &run[0];
            let applied = match change {
                Change::Row(row) => match destinations.get(&row.table) {
                    Some(destination) if !has_altered => self.apply_row(change, row, destination).await,
                    _ => {
                        let destination = self.target.prepare(&row.table).await?;
                        self.apply_row(change, row, &destination).await
                    }
                },
                Change::Truncate(_) => self.apply_truncates(run, index).await,
                Change::Message(_) => self.apply_message(change).await,
                Change::Objects(objects) => {
                    has_altered = true;
                    ddl::follow_objects(self.target, self.context, objects).await
                }
                Change::Schema(schema_change) => {
                    has_altered = true;
                    self.apply_schema_change(change, schema_change).await
                }
            };
            if let Err(error) = applied {
                return self.failure_at(index, error).map(Some);
            }
            index += run.len();
        }
        Ok(None)
    }

    async fn apply_schema_changes_first(&mut self) -> Result<Option<Failure>> {
        let changes = &self.chunk.changes;
        let mut schema_changes = Vec::new();
        for (index, change) in changes.iter().enumerate() {
            let Change::Schema(schema_change) = change else {
                continue;
            };
            if let Err(error) = self.apply_schema_change(change, schema_change).await {
                return self.failure_at(index, error).map(Some);
            }
            schema_changes.push(&**schema_change);
        }

        let mut later = schema_changes.as_slice();
        for (index, change) in changes.iter().enumerate() {
            if matches!(change, Change::Row(row) if self.context.decisions.skips(row)) {
                continue;
            }
            let Some(moved) = ddl::after_schema_changes(change, later) else {
                continue;
            };
            let applied = match &*moved {
                Change::Row(row) => {
                    let destination = self.target.prepare(&row.table).await?;
                    self.apply_row(change, row, &destination).await
                }
                Change::Truncate(_) => self.apply_truncates(std::slice::from_ref(&*moved), index).await,
                Change::Message(_) => self.apply_message(change).await,
                Change::Objects(objects) => ddl::follow_objects(self.target, self.context, objects).await,
                Change::Schema(_) => {
                    later = &later[1..];
                    Ok(())
                }
            };
            if let Err(error) = applied {
                return self.failure_at(index, error).map(Some);
            }
        }
        Ok(None)
    }

    fn failure_at(&mut self, index: usize, error: WriteError) -> Result<Failure> {
        let mut failure = Failure::new(error.into_data_error()?, Some(index));
        if matches!(self.chunk.changes[index], Change::Row(_)) {
            failure.found = self.found.take();
        }
        Ok(failure)
    }

    async fn apply_message(&mut self, message: &Change) -> WriteResult {
        let Some(handler) = self.context.handler(Hook::Message, message) else {
            let problem = "no handler takes this message. Add a message_handler or an exclude_message to apply's rules";
            return Err(Cause::UnhandledMessage.because(problem).into());
        };
        self.run_script(handler, message.clone(), None, Subject::Nothing)
            .await?;
        Ok(())
    }

    async fn apply_schema_change(&mut self, change: &Change, schema_change: &SchemaChange) -> WriteResult {
        let Some(handler) = self.context.handler(Hook::Ddl, change) else {
            return ddl::apply(self.target, self.context, self.chunk, schema_change).await;
        };
        self.run_script(handler, change.clone(), None, Subject::Schema(schema_change))
            .await?;
        Ok(())
    }

    /// `truncates` are consecutive changes of the chunk, from the index `first` on.
    async fn apply_truncates(&mut self, truncates: &[Change], first: usize) -> WriteResult {
        let earlier = &self.chunk.changes[..first];
        let decisions = &self.context.decisions;
        let mut whole_tables = Vec::new();
        for change in truncates {
            let Change::Truncate(truncate) = change else { continue };
            match self.context.partly_owned(&truncate.table) {
                Some(table) => {
                    truncate_own_rows(self.target, truncate, table, earlier, decisions, &self.handled).await?
                }
                None => whole_tables.push(truncate),
            }
        }
        self.target.truncate(&whole_tables).await
    }

    /// Applies a row change with all its handlers. `row` is the content of `change`.
    pub async fn apply_row(&mut self, change: &Change, row: &RowChange, destination: &Destination) -> WriteResult {
        self.found = None;
        if self.context.decisions.skips(row) || self.handled.exchanged.contains(&ChangeId::of(row)) {
            return Ok(());
        }
        let records_before = self.handled.records.len();
        if let Some(error_handler) = self.context.handler(Hook::Error, change) {
            self.target.savepoint().await?;
            match self.dispatch_row(change, row, destination).await {
                Ok(()) => self.target.release_savepoint().await?,
                Err(WriteError::Data(error)) => {
                    self.target.rollback_to_savepoint().await?;
                    self.handled.records.truncate(records_before);
                    self.handle_error(error_handler, error, change, row, destination)
                        .await?;
                }
                Err(other) => return Err(other),
            }
        } else {
            self.dispatch_row(change, row, destination).await?;
        }
        self.count_if_resolved(change, records_before);
        Ok(())
    }

    /// Resolves the conflict of a change that a bulk statement has just rejected, and that no script handles.
    pub async fn apply_rejected_row(
        &mut self,
        change: &Change,
        row: &RowChange,
        destination: &Destination,
    ) -> WriteResult {
        let records_before = self.handled.records.len();
        self.handle_conflict(row, destination).await?;
        self.count_if_resolved(change, records_before);
        Ok(())
    }

    fn count_if_resolved(&mut self, change: &Change, records_before: usize) {
        if self.handled.records.len() > records_before {
            self.handled.resolved.push(CounterKey::of(change));
        }
    }

    /// Gives the change to its DML handler, or else executes it.
    async fn dispatch_row(&mut self, change: &Change, row: &RowChange, destination: &Destination) -> WriteResult {
        if let Some(handler) = self.context.handler(Hook::Dml, change) {
            self.run_script(handler, change.clone(), None, Subject::Row(row, destination))
                .await?;
            Ok(())
        } else if self.may_postpone(row, destination) {
            self.execute_or_postpone(row, destination).await
        } else {
            self.execute(row, destination).await
        }
    }

    fn may_postpone(&self, row: &RowChange, destination: &Destination) -> bool {
        // Copied rows of a table that refers to itself are postponed as a whole chunk.
        let is_postponed_with_chunk = self.chunk.transaction.copy && destination.enforces_reference_to_itself;
        if !self.context.may_postpone || is_postponed_with_chunk {
            return false;
        }
        let table = self.context.decisions.table(&row.table);
        table.is_some_and(|table| table.can_postpone(row))
    }

    /// A row that breaks a constraint is left for the end of its table's copy.
    async fn execute_or_postpone(&mut self, row: &RowChange, destination: &Destination) -> WriteResult {
        self.target.savepoint().await?;
        match self.execute(row, destination).await {
            Ok(()) => self.target.release_savepoint().await?,
            Err(WriteError::Data(error)) => {
                self.target.rollback_to_savepoint().await?;
                if error.kind != Cause::Constraint {
                    return Err(error.into());
                }
                self.handled.postponed.insert(ChangeId::of(row));
            }
            Err(other) => return Err(other),
        }
        Ok(())
    }

    /// Runs the statement for a row change, and handles its conflict if the target rejects it.
    pub async fn execute(&mut self, row: &RowChange, destination: &Destination) -> WriteResult {
        if is_incomplete(row) {
            let source = &self.chunk.transaction.source;
            let last_row_before_gap = self.context.last_row_before_gap(&destination.name, source);
            let completed = history::complete(self.target, row, last_row_before_gap).await?;
            send(self.target, &completed).await?;
            return Ok(());
        }
        if finds_other_row(self.target, row, destination).await? {
            return self.handle_other_row(row, destination).await;
        }
        if send(self.target, row).await? {
            return Ok(());
        }
        if may_double_key_for_now(self.chunk, row, destination) {
            // Without a key to look for, the row is just added. The target checks its own key at the end.
            let keyless = RowChange::insert(&with_key(&row.table, Vec::new()), row.new.clone());
            if send(self.target, &keyless).await? {
                return Ok(());
            }
        }
        self.handle_conflict(row, destination).await
    }

    /// The change's own row is not at the target, and the row that its key finds must not be taken for it.
    async fn handle_other_row(&mut self, row: &RowChange, destination: &Destination) -> WriteResult {
        match row.op {
            Op::Erase => Ok(()),
            Op::Upsert => {
                let insert = RowChange {
                    op: Op::Insert,
                    ..row.clone()
                };
                self.handle_conflict(&insert, destination).await
            }
            op => Err(conflict_error(op, false).into()),
        }
    }

    async fn handle_conflict(&mut self, row: &RowChange, destination: &Destination) -> WriteResult {
        let found = find_conflicting_row(self.target, row, destination).await?;
        // Somebody may have changed the row back, or removed it, between the two statements.
        let fits_now = match &found {
            Some(found) => row.op != Op::Insert && found.differing.is_empty(),
            None => row.op == Op::Insert,
        };
        if fits_now {
            let is_written = send(self.target, row).await?;
            if is_written {
                return Ok(());
            }
        }

        self.found = found.as_ref().map(|found| found.row.clone());
        let conflict = conflict_error(row.op, found.is_some());
        let resolved = self
            .ask_conflict_handlers(row, destination, &conflict, found.as_ref())
            .await?;
        if found.is_some() && resolved.replacement.is_some() {
            check_found_by_key(destination, row).map_err(|reason| reason.explain(&conflict))?;
        }
        self.handled.conflicts.insert(ChangeId::of(row), resolved.winner);

        let found = found.map(|found| found.row);
        let mut result = found.clone();
        if let Some(replacement) = resolved.replacement {
            if !send(self.target, &replacement).await? {
                let reason = if resolved.method == OVERWRITE_METHOD {
                    "the source's row cannot be written, as when its new key is already at the target. Delete the \
                     target's row that has the new key and retry with --overwrite again, or reload the table"
                } else {
                    "the handler's row could not be written in its place"
                };
                return Err(Unresolved::Because(reason.to_owned()).explain(&conflict).into());
            }
            result = replacement.op.has_new().then(|| replacement.latest_row());
        }
        let result = result.map(|result| json::row(&row.table, &result));
        let resolution = json!({"method": resolved.method, "winner": resolved.winner, "result": result});
        let transaction = &self.chunk.transaction;
        let record = conflict_record(transaction, row, destination, conflict.kind, found.as_ref(), resolution);
        self.handled.records.push(record);
        Ok(())
    }

    /// Asks the script's conflict handler, and the configured one if the script has none or declines. What they leave
    /// unresolved is overwritten if a retry says so.
    async fn ask_conflict_handlers(
        &mut self,
        row: &RowChange,
        destination: &Destination,
        conflict: &DataError,
        found: Option<&FoundRow>,
    ) -> WriteResult<Resolved> {
        let change = Change::Row(row.clone());
        let found_row = found.map(|found| &found.row);
        if let Some(handler) = self.context.handler(Hook::Conflict, &change) {
            let problem = problem_of(conflict, found_row.cloned());
            let answer = self
                .run_script(handler, change, Some(problem), Subject::Nothing)
                .await?;
            let resolved = resolve_by_answer(answer, row, found_row).map_err(|reason| reason.explain(conflict))?;
            if let Some(resolved) = resolved {
                return Ok(resolved);
            }
        }
        let policy = policy_of(&self.context.config.conflicts, &row.table, destination)?;
        let mut resolved = resolve(destination, &policy, row, found);
        if resolved.is_err() && overwrites(&self.chunk.transaction) {
            resolved = overwrite(destination, row, found_row);
        }
        resolved.map_err(|reason| reason.explain(conflict).into())
    }

    /// Gives an error to the error handler. The error stands unless the handler says that it has dealt with it.
    async fn handle_error(
        &mut self,
        handler: Handler,
        error: DataError,
        change: &Change,
        row: &RowChange,
        destination: &Destination,
    ) -> WriteResult {
        let found = self.found.clone();
        let problem = problem_of(&error, found.clone());
        let subject = Subject::Row(row, destination);
        let answer = self.run_script(handler, change.clone(), Some(problem), subject).await?;
        if answer != Answer::Done {
            return Err(error.into());
        }
        let resolution = json!({"method": "error_handler", "winner": null, "error": error.message});
        let record = conflict_record(
            &self.chunk.transaction,
            row,
            destination,
            error.kind,
            found.as_ref(),
            resolution,
        );
        self.handled.records.push(record);
        Ok(())
    }
}
