//! Lets a mirror take the source's old rows, which need not pass a check that was added later without validation.

use std::collections::HashSet;

use freshet_schemas::{Change, Result, Table, TransactionChunk};

use crate::session::Session;

/// Lifts such checks from the tables of a copy's or a repair's chunks. Returns what [`restore_checks`] needs.
pub(crate) async fn lift_checks(session: &mut Session<'_>, chunks: &[TransactionChunk]) -> Result<Vec<String>> {
    if !session.config.mirrors {
        return Ok(Vec::new());
    }
    let mut seen = HashSet::new();
    let mut tables: Vec<&Table> = Vec::new();
    let mut is_copy_under_way = true;
    for chunk in chunks {
        if let Some(table) = chunk.changes.first().and_then(Change::table)
            && seen.insert(&table.name)
        {
            tables.push(table);
            let name = session.state_store.name_of(table);
            let writers = session.state_store.writers.of_table(&name);
            let mut copies = writers.iter().filter_map(|writer| writer.copy.as_ref());
            is_copy_under_way &= copies.any(|copy| copy.held_end.is_none());
        }
    }
    match session.state_store.target.mirror() {
        Some(target) if !tables.is_empty() => target.lift_unvalidated_checks(&tables, is_copy_under_way).await,
        _ => Ok(Vec::new()),
    }
}

/// Call it in the transaction that has lifted them.
pub(crate) async fn restore_checks(session: &mut Session<'_>, lifted: &[String]) -> Result<()> {
    match session.state_store.target.mirror() {
        Some(target) if !lifted.is_empty() => target.restore_checks(lifted).await,
        _ => Ok(()),
    }
}
