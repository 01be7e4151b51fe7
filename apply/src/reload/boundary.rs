//! Takes the record that begins or ends a table's copy in the stream.

use freshet_config::Mode;
use freshet_schemas::{CopyMark, Edge, Result, TableSchema};

use super::begin::begin_copy;
use super::cleanup::transaction_of;
use super::empty_history::follow_copy_of_history;
use super::end::end_copy;
use crate::commit::Counters;
use crate::mirror;
use crate::session::Session;
use crate::target::TargetConnection;
use crate::transform::history::history_of;

/// Begins or ends a copy, and returns a warning if the operator should know something.
pub(crate) async fn apply_copy_mark(
    session: &mut Session<'_>,
    mark: CopyMark,
    counters: &mut Counters<'_>,
) -> Result<Option<String>> {
    let Some(mark) = session.rules.output_copy_mark(mark)? else {
        return Ok(None);
    };
    session.refuse_self_writes([&mark.table].into_iter())?;
    if session.has_come_from(&transaction_of(&mark), &mark.table) {
        return Ok(None);
    }
    session.state_store.writer_store().refresh().await?;
    if let Some(clash) = session.state_store.name_clash(&mark.table) {
        return Ok(Some(clash));
    }

    let name = session.state_store.name_of(&mark.table);
    let is_history = session.settings(&mark.table, &name).mode() == Mode::History;
    // A table that a held transaction is to rename or to create must not be there before it.
    if mark.edge == Edge::Begin && !session.state_store.exceptions().holds_table(&name).await? {
        let table = if is_history {
            history_of(&mark.table)
        } else {
            mark.table.clone()
        };
        create_if_possible(&mut session.state_store.target, &table).await?;
    }
    if is_history {
        follow_copy_of_history(session, &mark).await?;
        return Ok(None);
    }
    let mut warning = None;
    match mark.edge {
        Edge::Begin => begin_copy(session, &mark, counters).await?,
        Edge::End => warning = end_copy(session, &mark, counters).await?,
    }
    mirror::follow_copy_mark(session, &mark).await?;
    Ok(warning)
}

/// If the target refuses, the table's rows become exceptions, and the other tables go on.
async fn create_if_possible(target: &mut TargetConnection, table: &TableSchema) -> Result<()> {
    if target.has_table(table).await? {
        return Ok(());
    }
    target.savepoint().await?;
    let Err(error) = target.create(table).await else {
        return target.release_savepoint().await;
    };
    let message = error.into_data_error()?.message;
    tracing::warn!("{message}");
    target.rollback_to_savepoint().await
}
