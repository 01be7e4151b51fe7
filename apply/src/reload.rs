//! What a target does at the begin and the end of a table's copy.
//!
//! A copy that replaces removes the rows that it does not bring. Ranges of keys cannot say which those are, since rules
//! may change keys and databases order them differently. So the keys that arrive between its begin and its end are
//! listed in a table of the target, and the end removes every row that is not on the list.

use freshet_config::Mode;
use freshet_schemas::{
    Change, CopyMark, Edge, Fault, Piece, QualifiedName, Result, SchemaAction, SchemaChange, Shape, Transaction, Value,
};
use indexmap::IndexMap;

use crate::executor::Executor;
use crate::ledger::Copier;
use crate::modes::history_of;
use crate::target::Control;

impl Executor<'_> {
    /// Gives what the operator should know.
    pub async fn mark_copy(&mut self, mark: CopyMark) -> Result<Option<String>> {
        let Some(mark) = self.rules.mark(mark)? else { return Ok(None) };
        self.refuse_self_writes([&mark.table].into_iter())?;
        let (table, name) = (&mark.table, self.ledger.name_of(&mark.table));
        let settings = self.settings(table, &name);
        let (mode, shared) = (settings.mode(), settings.shared());
        // A table that a held transaction is to rename or to create must not be there before it.
        if mark.edge == Edge::Begin && !self.ledger.holds_table(&name).await? {
            self.ledger.target.create(&if mode == Mode::History { history_of(table) } else { table.clone() }).await?;
        }
        if mode == Mode::History {
            return Ok(None);
        }
        let copier = Copier { table: &name, source: &mark.source, origin: &mark.origin };
        let (has_ended, has_others) = self.ledger.enter_copier(&copier, mark.edge == Edge::End).await?;
        let is_shared = shared.unwrap_or(has_others || self.config.is_two_way);
        let is_handled = self.rules.rules().handles_rows(&table.name);
        match mark.edge {
            Edge::Begin if table.key.is_empty() => {
                let is_emptied = mark.replace && !is_shared;
                if !is_emptied && (has_ended || mark.replace || !has_others) {
                    self.require_empty(table, &name, is_shared).await?;
                }
            }
            _ if mark.replace && !table.key.is_empty() && (is_shared || is_handled) => {
                self.ledger.close_list(&name).await?;
                let why = if is_handled {
                    "a DML handler writes it"
                } else {
                    "it holds rows from elsewhere too. If it does not, set shared = false"
                };
                return Ok(Some(format!("the reload of {name} removes no rows, since {why}")));
            }
            // A copy that does not replace, such as a new partition's, leaves one that does as it is.
            Edge::Begin if mark.replace => self.ledger.open_list(&name).await?,
            // The list speaks of the table as the held changes will leave it.
            Edge::End if mark.replace && self.ledger.holds_table(&name).await? => {
                self.ledger.hold_end(&name, &mark).await?;
                return Ok(Some(format!("the reload of {name} will end when that table has no open exception")));
            }
            Edge::End if mark.replace => return self.sweep(&mark).await,
            Edge::Begin | Edge::End => {}
        }
        Ok(None)
    }

    /// The end of a reload that has had to wait for exceptions, and need wait no longer.
    pub async fn due_end(&mut self) -> Result<Option<CopyMark>> {
        if !self.ledger.replacing.is_empty() {
            for end in self.ledger.held_ends().await? {
                if !self.ledger.has_exception_in(&self.ledger.name_of(&end.table)).await? {
                    return Ok(Some(end));
                }
            }
        }
        Ok(None)
    }

    async fn require_empty(&mut self, table: &Shape, name: &QualifiedName, is_shared: bool) -> Result<()> {
        let target = &mut self.ledger.target;
        if !target.prepare(table).await?.key.is_empty() || target.describe(table).await?.is_none() {
            return Ok(());
        }
        match target.has_rows(table).await {
            Ok(false) => Ok(()),
            Ok(true) if is_shared => Err(Fault::passing(format!(
                "{name} has no key and holds rows from elsewhere too, so its copy would double rows. Give it a `key` in \
                 its [[apply.NAME.table]] section and restart apply. Or exclude it by a rule until the copy has passed"
            ))),
            Ok(true) => Err(Fault::passing(format!(
                "{name} has no key and already holds rows, which its copy would double. Empty it at the target"
            ))),
            Err(trouble) => Err(Fault::passing(trouble.refusal()?.message)),
        }
    }

    pub async fn sweep(&mut self, mark: &CopyMark) -> Result<Option<String>> {
        let name = &self.ledger.name_of(&mark.table);
        let Some(list) = self.ledger.list(name) else { return Ok(None) };
        self.stamp(&Transaction::new(&mark.source, "", mark.position, Default::default())).await?;
        let target = &mut self.ledger.target;
        let mut warning = None;
        if target.describe(&mark.table).await?.is_some() {
            target.control(Control::Savepoint).await?;
            let swept = async {
                let removed = target.sweep(&mark.table, &list).await?;
                target.check_deferred().await.map(|()| removed)
            };
            match swept.await {
                Ok(removed) => {
                    tracing::info!("reloaded {name}, and removed {removed} rows that the source does not have");
                    target.control(Control::Keep).await?;
                }
                Err(trouble) => {
                    let cause = trouble.refusal()?.message;
                    warning = Some(format!(
                        "the reload of {name} has removed no rows: {cause}. Mend that, and reload it again"
                    ));
                    target.control(Control::Undo).await?;
                }
            }
        }
        self.ledger.close_list(name).await.map(|()| warning)
    }

    /// Capture begins a copy again if its table changes, but knows nothing of an end that is being held.
    async fn reshape_held_end(&mut self, change: &SchemaChange) -> Result<()> {
        let name = self.ledger.name_of(change.table_before());
        let ends = self.ledger.held_ends().await?;
        let Some(end) = ends.into_iter().find(|end| self.ledger.name_of(&end.table) == name) else { return Ok(()) };
        let moves_keys = matches!(change.action, SchemaAction::ChangeKey | SchemaAction::RenameTable);
        if moves_keys || change.table.key.len() != end.table.key.len() {
            tracing::warn!(
                "the reload of {name} will remove no rows: the source has {}. Reload it again",
                change.summary()
            );
            return self.ledger.close_list(&name).await;
        }
        self.ledger.hold_end(&name, &CopyMark { table: change.table.clone(), ..end }).await
    }

    /// Lists the keys that these pieces write, or will once they are retried, in the tables that are being replaced.
    pub async fn keep_lists(&mut self, pieces: &[Piece]) -> Result<()> {
        if self.ledger.replacing.is_empty() {
            return Ok(());
        }
        for change in pieces.iter().flat_map(|piece| &piece.changes) {
            if let Change::Schema(change) = change {
                self.reshape_held_end(change).await?;
            }
        }
        let mut by_shape: IndexMap<usize, (&Shape, Vec<Vec<Value>>)> = IndexMap::new();
        let mut replaced = IndexMap::new();
        for change in pieces.iter().flat_map(|piece| &piece.changes) {
            let Change::Row(change) = change else { continue };
            let address = std::sync::Arc::as_ptr(&change.table).addr();
            let is_replaced = || self.ledger.replacing.contains(&self.ledger.name_of(&change.table));
            if *replaced.entry(address).or_insert_with(is_replaced) && change.op.has_new() {
                let key = change.table.key_indexes().map(|column| change.latest(column).clone()).collect();
                by_shape.entry(address).or_insert_with(|| (&change.table, Vec::new())).1.push(key);
            }
        }
        for (table, keys) in by_shape.into_values() {
            let name = self.ledger.name_of(table);
            let (Some(list), target) = (self.ledger.list(&name), &mut self.ledger.target) else { continue };
            target.control(Control::Savepoint).await?;
            match target.list_keys(table, &list, &keys).await {
                Ok(()) => target.control(Control::Keep).await?,
                // Its key has changed. If that was at the source, another copy follows.
                Err(trouble) => {
                    tracing::warn!("the reload of {name} will remove no rows: {}", trouble.refusal()?.message);
                    target.control(Control::Undo).await?;
                    self.ledger.close_list(&name).await?;
                }
            }
        }
        Ok(())
    }
}
