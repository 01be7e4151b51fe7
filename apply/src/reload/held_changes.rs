//! Finds the last of a table's changes in open exceptions that its copy must still come after.

use freshet_schemas::{Change, QualifiedName, Result, SchemaAction, TableSchema};

use crate::exceptions::transformed_schema;
use crate::session::Session;
use crate::state_store::{ChunkReader, StoredException};

/// Where a change is among the open exceptions.
#[derive(Clone, Copy)]
pub(super) struct ChangePosition {
    pub exception: i64,
    pub index: u64,
}

/// Whether an open exception creates, drops or renames a table of this name.
pub(super) async fn has_held_name_change(session: &mut Session<'_>, table: &QualifiedName) -> Result<bool> {
    let last = last_held_name_change(session, table).await?;
    Ok(last.is_some())
}

/// Finds the last change in the open exceptions that creates, drops or renames a table of this name.
pub(super) async fn last_held_name_change(
    session: &mut Session<'_>,
    table: &QualifiedName,
) -> Result<Option<ChangePosition>> {
    // Such a change holds the whole table.
    if !session.state_store.exceptions().holds_table(table).await? {
        return Ok(None);
    }
    last_held_change(session, table, gives_or_frees_name).await
}

/// Finds the last change of this table in the open exceptions that `is_sought` accepts.
pub(super) async fn last_held_change(
    session: &mut Session<'_>,
    table: &QualifiedName,
    is_sought: impl Fn(&Change) -> bool,
) -> Result<Option<ChangePosition>> {
    let mut last = None;
    let mut after = 0;
    while let Some(exception) = session.state_store.exceptions().next_in_table(table, after).await? {
        after = exception;
        let stored = StoredException::read(&mut session.state_store, exception).await?;
        let is_transformed = stored.is_transformed();
        let mut index = 0;
        let mut chunks = ChunkReader::new(exception);
        while let Some(chunk) = chunks.next(&mut session.state_store).await? {
            for change in &chunk.changes {
                if is_sought(change) && may_concern(session, change, is_transformed, table) {
                    last = Some(ChangePosition { exception, index });
                }
                index += 1;
            }
        }
    }
    Ok(last)
}

pub(super) fn gives_or_frees_name(change: &Change) -> bool {
    let Change::Schema(change) = change else { return false };
    matches!(
        change.action,
        SchemaAction::CreateTable | SchemaAction::DropTable | SchemaAction::RenameTable
    )
}

/// A change whose table the rules give no name counts too, since they may be mended before its retry.
fn may_concern(session: &Session<'_>, change: &Change, is_transformed: bool, name: &QualifiedName) -> bool {
    let may_have_name = |table: &TableSchema| match transformed_schema(&session.rules, table, is_transformed) {
        Some(table) => session.state_store.name_of(&table) == *name,
        None => true,
    };
    match change {
        Change::Schema(change) => may_have_name(&change.table) || may_have_name(change.table_before()),
        other => other.table().is_some_and(may_have_name),
    }
}
