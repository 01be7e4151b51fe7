//! Runs apply's rules on a chunk, drops the changes that have looped back, and makes the rows of history tables.

use freshet_config::{ApplyConfig, Mode};
use freshet_connector::target::Cause;
use freshet_rules::{Evaluator, Matches};
use freshet_runtime::CounterKey;
use freshet_schemas::{Change, Extent, Position, TableSchema, Transaction, TransactionChunk};

use super::history::Histories;
use super::loops::has_come_from;
use crate::change::table_runs;
use crate::outcome::Failure;
use crate::settings::TableSettings;
use crate::state_store::StateStore;
use crate::target::TargetConnection;

/// What transforming a chunk adds to the counters.
#[derive(Default)]
pub(crate) struct TransformCounts {
    /// The counter of each change that was dropped.
    pub filtered: Vec<CounterKey>,
    /// How often each rule matched.
    pub matches: Matches,
}

pub(crate) struct Transformer<'a> {
    config: &'a ApplyConfig,
    histories: Histories,
    pub first_schema_position: Option<Position>,
}

impl<'a> Transformer<'a> {
    pub fn new(config: &'a ApplyConfig) -> Self {
        Self {
            config,
            histories: Histories::default(),
            first_schema_position: None,
        }
    }

    /// Transforms the changes that `is_selected` picks, in place. If a rule fails, the chunk stays as it was.
    pub fn run(
        &mut self,
        rules: &mut Evaluator,
        state_store: &StateStore,
        chunk: &mut TransactionChunk,
        is_selected: impl Fn(&Change) -> bool,
    ) -> Result<TransformCounts, Failure> {
        check_name_clashes(rules, state_store, chunk, self.config.lower_case_names)?;
        let is_left_alone =
            |run: &[Change]| self.leaves_rows_alone(rules, &state_store.target, &chunk.transaction, &run[0]);
        if table_runs(&chunk.changes).all(is_left_alone) {
            return Ok(TransformCounts {
                filtered: Vec::new(),
                matches: rules.take_matches(),
            });
        }

        let original = rules.can_fail(&chunk.changes).then(|| chunk.changes.clone());
        let changes = std::mem::take(&mut chunk.changes);
        chunk.changes.reserve(changes.len());

        let mut filtered = Vec::new();
        for (index, change) in changes.into_iter().enumerate() {
            if !is_selected(&change) {
                chunk.changes.push(change);
                continue;
            }
            let counter = CounterKey::of(&change);
            let output = match rules.run(&chunk.transaction, change) {
                Ok(output) => output,
                Err(error) => {
                    chunk.changes = original.expect("the changes are kept whenever a rule can fail");
                    rules.take_matches();
                    return Err(Failure::new(Cause::RuleError.because(error.message), Some(index)));
                }
            };
            match output.and_then(|change| self.after_rules(&state_store.target, &chunk.transaction, change)) {
                Some(change) => chunk.changes.push(change),
                None => filtered.push(counter),
            }
        }
        Ok(TransformCounts {
            filtered,
            matches: rules.take_matches(),
        })
    }

    /// Whether the change is a row, and neither the rules nor `after_rules` do anything to the rows of its table.
    fn leaves_rows_alone(
        &mut self,
        rules: &Evaluator,
        target: &TargetConnection,
        transaction: &Transaction,
        change: &Change,
    ) -> bool {
        let Change::Row(row) = change else { return false };
        let config = self.config;
        rules.is_idle_for(&row.table)
            && !self.is_in_first_schema(transaction, change)
            && !has_come_from(config, target, transaction, &row.table)
            && self
                .histories
                .leaves_alone(&row.table, |table| is_history(config, target, table))
    }

    /// Returns what is to be written for a change that the rules have let through.
    fn after_rules(&mut self, target: &TargetConnection, transaction: &Transaction, change: Change) -> Option<Change> {
        let config = self.config;
        if self.is_in_first_schema(transaction, &change) {
            return None;
        }
        if let Change::Objects(objects) = &change
            && !target.follows_objects_of(&objects.dialect)
        {
            return None;
        }
        if let Some(table) = change.table()
            && has_come_from(config, target, transaction, table)
        {
            return None;
        }
        self.histories
            .convert(transaction, change, |table| is_history(config, target, table))
    }

    /// Whether a mirror has the change already, from `freshet setup`, or will have it from a copy that is still to come.
    fn is_in_first_schema(&self, transaction: &Transaction, change: &Change) -> bool {
        let is_earlier = self
            .first_schema_position
            .is_some_and(|position| transaction.position <= position);
        let copies = self.config.mirrored.as_ref().is_some_and(|source| source.capture.copy);
        match change {
            Change::Message(_) => false,
            Change::Row(_) | Change::Truncate(_) => is_earlier && copies && !transaction.copy,
            // A target that has kept its own schema needs the description that follows `setup`, even of an idle source.
            Change::Objects(objects) if objects.extent == Extent::Whole => {
                is_earlier && self.first_schema_position != Some(transaction.position)
            }
            Change::Schema(_) | Change::Objects(_) => is_earlier,
        }
    }
}

fn is_history(config: &ApplyConfig, target: &TargetConnection, table: &TableSchema) -> bool {
    let target_name = target.name_of(table);
    TableSettings::new(&config.conflicts, table, &target_name).mode() == Mode::History
}

/// Fails if the target would shorten a table's name to that of another table, or if lower case makes them one.
///
/// That counts as the failure of a rule, so that a retry runs the rule that the user adds to rename the table.
fn check_name_clashes(
    rules: &Evaluator,
    state_store: &StateStore,
    chunk: &TransactionChunk,
    lowers_names: bool,
) -> Result<(), Failure> {
    let mut previous_table = None;
    for (index, change) in chunk.changes.iter().enumerate() {
        let Some(table) = change.table() else { continue };
        if previous_table == Some(TableSchema::as_ptr(table)) {
            continue;
        }
        previous_table = Some(TableSchema::as_ptr(table));
        if lowers_names && let Some(clash) = state_store.lower_case_clash(table) {
            return Err(Failure::new(Cause::SchemaMismatch.because(clash), Some(index)));
        }
        if state_store.has_long_name(table)
            && let Ok(Some(output)) = rules.output_schema(table)
            && let Some(clash) = state_store.name_clash(&output)
        {
            let error = Cause::SchemaMismatch.because(format!("{clash}, and retry"));
            return Err(Failure::new(error, Some(index)));
        }
    }
    Ok(())
}
