//! One turn of copying: goes through the waiting tables, parents first, with one snapshot and for a few seconds.

use std::collections::VecDeque;
use std::time::Instant;

use freshet_connector::source::{SnapshotBoundary, SourceTable};
use freshet_runtime::Stage;
use freshet_schemas::{CopyReason, Result};

use super::plan::CopyPlan;
use super::table_copy::{TURN_LENGTH, TableCopy, TurnSnapshot};
use crate::output::Output;
use crate::registry::TableRegistry;
use crate::source::{CaptureSnapshot, SnapshotReader};
use crate::tables::parents_first;

/// A turn lasts at least this many times as long as the poll before it. A poll may read whole tables, so with turns of
/// a fixed length, a copy's time would grow with the square of their size.
const TURN_TO_POLL_RATIO: u32 = 3;

pub(crate) struct CopyTurn<'a> {
    stage: &'a Stage,
    boundary: SnapshotBoundary,
    reader: SnapshotReader,
    tables: VecDeque<SourceTable>,
    /// Whether this turn is for addressed copies. They wait while any ordinary copy can go on, since that has more readers.
    is_addressed: bool,
    deadline: Instant,
}

impl<'a> CopyTurn<'a> {
    /// Returns `None` if no table can be copied.
    pub(super) fn begin(stage: &'a Stage, registry: &TableRegistry, snapshot: CaptureSnapshot) -> Option<Self> {
        let mut tables = snapshot.inventory.tables;
        tables.retain(|table| table.is_settled && registry.copying().contains(&table.listing.name));
        if tables.is_empty() {
            return None;
        }
        let needs_ordinary_copy = |table: &SourceTable| registry.copy_state(&table.listing.name).is_some();
        let is_addressed = !tables.iter().any(needs_ordinary_copy);
        let length = match &snapshot.reader {
            SnapshotReader::Log(_) => TURN_LENGTH,
            SnapshotReader::Poll(poll) => TURN_LENGTH.max(poll.poll_time * TURN_TO_POLL_RATIO),
        };
        Some(Self {
            stage,
            boundary: snapshot.boundary,
            reader: snapshot.reader,
            deadline: Instant::now() + length,
            tables: parents_first(tables, |table| &table.listing).into(),
            is_addressed,
        })
    }

    pub fn is_over(&self) -> bool {
        Instant::now() > self.deadline
    }

    /// Begins or resumes the copy of the next table.
    pub async fn next_table(
        &mut self,
        registry: &mut TableRegistry,
        output: &mut Output<'_>,
    ) -> Result<Option<TableCopy<'_>>> {
        let Some(plan) = self.next_plan(registry) else {
            return Ok(None);
        };
        let snapshot = TurnSnapshot {
            boundary: &self.boundary,
            reader: self.reader.as_snapshot(),
            deadline: self.deadline,
        };
        let copy = TableCopy::begin(self.stage, registry, output, snapshot, plan).await?;
        Ok(Some(copy))
    }

    /// A table stays first until all its copies have ended, so that each reader gets parents before children.
    fn next_plan(&mut self, registry: &TableRegistry) -> Option<CopyPlan> {
        while let Some(table) = self.tables.front() {
            let registered = registry.get(&table.listing.name);
            let plan = if self.is_addressed {
                registered.and_then(CopyPlan::addressed)
            } else {
                registered.and_then(CopyPlan::ordinary)
            };
            // A range that was asked for after the snapshot had been taken may have to wait for the next.
            let is_possible = |plan: &CopyPlan| plan.reason != CopyReason::Range || self.reader.takes_conditions();
            if let Some(plan) = plan.filter(is_possible) {
                return Some(plan);
            }
            self.tables.pop_front();
        }
        None
    }
}
