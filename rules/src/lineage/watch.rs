//! Watches the columns that were added beside secret ones, in case they are filled from those.

use freshet_schemas::{QualifiedName, RowChange, SchemaAction, SchemaChange};
use serde::{Deserialize, Serialize};

use super::catch_up::column_name_after;
use super::risk::{Leak, LeakRisk};
use super::table_id::TableId;
use crate::rule_set::RuleSet;
use crate::secrets::repeats_secret;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct WatchList(Vec<WatchedColumn>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct WatchedColumn {
    id: TableId,
    column: String,
    /// The secret columns whose values are compared with this column's.
    secrets: Vec<String>,
}

impl WatchList {
    /// Returns a risk for each secret column that a watched column of this row repeats.
    pub fn risks_of_row(&self, source: &str, row: &RowChange) -> Vec<LeakRisk> {
        let table = &row.table.name;
        let mut risks = Vec::new();
        for watched in self.of_table(source, table) {
            for secret in &watched.secrets {
                if row_repeats(row, &watched.column, secret) {
                    risks.push(LeakRisk::of_column(Leak::column(&watched.column, secret, table)));
                }
            }
        }
        risks
    }

    pub fn has_table(&self, source: &str, table: &QualifiedName) -> bool {
        self.of_table(source, table).next().is_some()
    }

    pub fn forget_table(&mut self, source: &str, table: &QualifiedName) {
        self.0.retain(|watched| !watched.id.is(source, table));
    }

    /// Updates the list for a schema change, and returns the risks that the change raises.
    pub fn follow(&mut self, rules: &RuleSet, source: &str, change: &SchemaChange) -> Vec<LeakRisk> {
        self.follow_names(source, change);
        let Some(column) = &change.column else {
            return Vec::new();
        };
        match change.action {
            // A change of type can fill the column from any other.
            SchemaAction::AddColumn | SchemaAction::RetypeColumn => {
                self.start_watching(rules, source, change, column);
                Vec::new()
            }
            SchemaAction::DropColumn => self.risks_of_drop(rules, source, change, column),
            _ => Vec::new(),
        }
    }

    fn of_table(&self, source: &str, table: &QualifiedName) -> impl Iterator<Item = &WatchedColumn> {
        self.0.iter().filter(move |watched| watched.id.is(source, table))
    }

    /// Applies renames and drops to the names in the list.
    fn follow_names(&mut self, source: &str, change: &SchemaChange) {
        let new_name = &change.table.name;
        let old_name = if change.action == SchemaAction::RenameTable {
            &change.table_before().name
        } else {
            new_name
        };

        for watched in std::mem::take(&mut self.0) {
            if !watched.id.is(source, old_name) {
                self.0.push(watched);
            } else if let Some(column) = column_name_after(change, &watched.column) {
                let secrets = watched
                    .secrets
                    .iter()
                    .filter_map(|secret| column_name_after(change, secret));
                self.0.push(WatchedColumn {
                    id: TableId::new(source, new_name),
                    column,
                    secrets: secrets.collect(),
                });
            }
        }
    }

    fn start_watching(&mut self, rules: &RuleSet, source: &str, change: &SchemaChange, column: &String) {
        let table = &change.table;
        let is_stored = change
            .column_after()
            .is_some_and(|column| table.expression_of(column).is_none());
        let is_watched = self
            .of_table(source, &table.name)
            .any(|watched| watched.column == *column);
        if !is_stored || is_watched {
            return;
        }

        let table_rules = rules.of_table(&table.name);
        let names = table.columns.iter().map(|column| column.name.clone());
        let secrets: Vec<_> = names.filter(|name| table_rules.is_secret(name)).collect();
        if !secrets.is_empty() && !secrets.contains(column) {
            self.0.push(WatchedColumn {
                id: TableId::new(source, &table.name),
                column: column.clone(),
                secrets,
            });
        }
    }

    /// When a secret column is dropped, a column that was to replace it can no longer be compared with it. So every
    /// watched or new column becomes a risk.
    fn risks_of_drop(&self, rules: &RuleSet, source: &str, change: &SchemaChange, dropped: &str) -> Vec<LeakRisk> {
        let before = change.table_before();
        if !rules.of_table(&before.name).is_secret(dropped) {
            return Vec::new();
        }

        let watched = self.of_table(source, &change.table.name).map(|watched| &watched.column);
        let names = change.table.columns.iter().map(|column| &column.name);
        let added = names.filter(|name| before.column_index(name).is_none());
        watched
            .chain(added)
            .map(|column| LeakRisk::of_column(Leak::column(column, dropped, &before.name)))
            .collect()
    }
}

/// Whether the row gives `column` all or much of what the column `secret` holds or has held.
fn row_repeats(change: &RowChange, column: &str, secret: &str) -> bool {
    let Some((column, secret)) = change.table.column_index(column).zip(change.table.column_index(secret)) else {
        return false;
    };
    let values = |index: usize| [change.old.get(index), change.new.get(index)].into_iter().flatten();
    values(column).any(|value| values(secret).any(|secret| repeats_secret(value, secret)))
}
