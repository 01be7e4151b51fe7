//! Writes transactions inside the target's open transaction: as sets where that succeeds, row by row where not.

use std::collections::HashSet;
use std::ops::Range;

use freshet_schemas::{Change, Op, Piece, QualifiedName, Result, Row, RowChange};

use crate::net::{Destinations, Key, net};
use crate::target::{Cause, Control, Refusal, RowSet, Side, Target, Trouble};

/// Why a piece could not be written. Nothing of it has been.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub refusal: Refusal,
    /// The index of the change in the piece, unless the failure came at its end.
    pub change: Option<usize>,
    /// The target's row, where a conflict found one.
    pub found: Option<Row>,
}

enum Outcome {
    Written,
    /// The pieces that touch a row whose precondition did not hold.
    Suspects(Vec<usize>),
    /// A statement failed, which says nothing about who is to blame.
    Failed,
}

enum Work {
    AsSets(Range<usize>),
    RowByRow(usize),
}

pub(crate) struct Writer<'t> {
    target: &'t mut dyn Target,
    destinations: Destinations,
    /// Tables that have been looked up again after an error.
    refreshed: HashSet<QualifiedName>,
}

impl<'t> Writer<'t> {
    pub fn new(target: &'t mut dyn Target) -> Self {
        Self { target, destinations: Destinations::default(), refreshed: HashSet::new() }
    }

    /// Writes each piece whole or not at all, in order, and gives the indexes of those that failed.
    pub async fn write(&mut self, pieces: &[Piece]) -> Result<Vec<(usize, Failure)>> {
        let mut in_order = Vec::new();
        for (index, piece) in pieces.iter().enumerate() {
            if self.prepare(piece).await? {
                in_order.push(index);
            }
        }
        let (mut failures, mut stack) = (Vec::new(), Vec::new());
        split(0..pieces.len(), &in_order, &mut stack);
        while let Some(work) = stack.pop() {
            match work {
                Work::RowByRow(index) => {
                    failures.extend(self.row_by_row(&pieces[index]).await?.map(|failure| (index, failure)))
                }
                Work::AsSets(range) => match self.as_sets(pieces, range.clone()).await? {
                    Outcome::Written => {}
                    Outcome::Suspects(suspects) => split(range, &suspects, &mut stack),
                    Outcome::Failed if range.len() == 1 => stack.push(Work::RowByRow(range.start)),
                    Outcome::Failed => {
                        let middle = range.start + range.len() / 2;
                        stack.extend([Work::AsSets(middle..range.end), Work::AsSets(range.start..middle)]);
                    }
                },
            }
        }
        Ok(failures)
    }

    /// Comes before any savepoint, so that no undo takes a created table along. True if the piece must go row by row.
    async fn prepare(&mut self, piece: &Piece) -> Result<bool> {
        let mut in_order = false;
        for change in &piece.changes {
            if let Change::Row(RowChange { table, .. }) | Change::Truncate(freshet_schemas::Truncate { table, .. }) =
                change
            {
                if self.destinations.get(table).is_none() {
                    self.destinations.insert(table, self.target.prepare(table).await?);
                }
                in_order |= self.destinations.get(table).is_some_and(|destination| destination.ordered);
            }
            in_order |= !matches!(change, Change::Row(_));
        }
        Ok(in_order)
    }

    async fn as_sets(&mut self, pieces: &[Piece], range: Range<usize>) -> Result<Outcome> {
        let destinations = &self.destinations;
        let rows_of = |index: usize| {
            pieces[index].changes.iter().filter_map(|change| match change {
                Change::Row(change) => Some((change, destinations.get(&change.table)?)),
                _ => None,
            })
        };
        let sets = net(range.clone().flat_map(rows_of));
        if sets.is_empty() {
            return Ok(Outcome::Written);
        }
        self.target.control(Control::Savepoint).await?;
        let (mut refused, mut failed) = (HashSet::new(), false);
        for set in &sets {
            match self.target.write(set).await {
                Ok(indexes) => refused.extend(indexes.into_iter().filter_map(|index| {
                    let (destination, row) = (destinations.get(set.table)?, &set.rows[index]);
                    let row = if set.locating_side() == Side::Old { row.old } else { &row.new };
                    Some((&destination.name, Key { columns: &destination.key, row }))
                })),
                Err(Trouble::Fault(fault)) => return Err(fault),
                Err(Trouble::Refusal(_)) => {
                    failed = true;
                    break;
                }
            }
        }
        if refused.is_empty() && !failed {
            return self.target.control(Control::Keep).await.map(|()| Outcome::Written);
        }
        self.target.control(Control::Undo).await?;
        let is_suspect = |index: &usize| {
            rows_of(*index)
                .any(|(change, to)| refused.contains(&(&to.name, Key { columns: &to.key, row: change.locator() })))
        };
        let suspects: Vec<_> = range.filter(is_suspect).collect();
        Ok(if suspects.is_empty() { Outcome::Failed } else { Outcome::Suspects(suspects) })
    }

    pub async fn row_by_row(&mut self, piece: &Piece) -> Result<Option<Failure>> {
        loop {
            self.prepare(piece).await?;
            self.target.control(Control::Savepoint).await?;
            let Some(failure) = self.each_change(piece).await? else {
                return self.target.control(Control::Keep).await.map(|()| None);
            };
            self.target.control(Control::Undo).await?;
            // The table may have been altered since it was last looked up.
            let is_conflict = matches!(failure.refusal.kind, Cause::RowExists | Cause::RowMissing | Cause::RowDiffers);
            match failure.change.and_then(|index| piece.changes[index].table()) {
                Some(table) if !is_conflict && self.refreshed.insert(table.name.clone()) => {
                    self.target.forget(Some(table));
                    self.destinations.insert(table, self.target.prepare(table).await?);
                }
                _ => return Ok(Some(failure)),
            }
        }
    }

    async fn each_change(&mut self, piece: &Piece) -> Result<Option<Failure>> {
        let failed = |trouble, change, found| match trouble {
            Trouble::Fault(fault) => Err(fault),
            Trouble::Refusal(refusal) => Ok(Some(Failure { refusal, change, found })),
        };
        let mut index = 0;
        // Tables that refer to each other can only be truncated together.
        for run in piece.changes.chunk_by(|a, b| matches!((a, b), (Change::Truncate(_), Change::Truncate(_)))) {
            let mut found = None;
            let written = match &run[0] {
                Change::Row(change) => self.one_row(change, &mut found).await,
                Change::Truncate(_) => {
                    let truncates = run
                        .iter()
                        .filter_map(|change| if let Change::Truncate(one) = change { Some(one) } else { None });
                    self.target.truncate(&truncates.collect::<Vec<_>>()).await
                }
                Change::Schema(_) | Change::Message(_) => Err(Cause::SchemaMismatch
                    .because("this version applies only rows and truncates. Upgrade Freshet")
                    .into()),
            };
            if let Err(trouble) = written {
                return failed(trouble, Some(index), found);
            }
            index += run.len();
        }
        match piece.last {
            true => {
                self.target.check_deferred().await.map_or_else(|trouble| failed(trouble, None, None), |()| Ok(None))
            }
            false => Ok(None),
        }
    }

    async fn one_row(&mut self, change: &RowChange, found: &mut Option<Row>) -> Result<(), Trouble> {
        if self.target.write(&RowSet::of(change)).await?.is_empty() {
            return Ok(());
        }
        if self.destinations.get(&change.table).is_some_and(|destination| !destination.key.is_empty()) {
            *found = self.target.find(&change.table, change.locator()).await?;
        }
        let op = change.op.name();
        Err(Trouble::Refusal(match (change.op, found) {
            (Op::Insert, _) => Cause::RowExists.because("the row to insert is already at the target"),
            (_, None) => Cause::RowMissing.because(format!("the row to {op} is not at the target")),
            (_, Some(_)) => Cause::RowDiffers
                .because(format!("the row to {op} has other values at the target than it had at the source")),
        }))
    }
}

/// Stacks the range so that the pieces at `singles`, which are in order, go row by row and those between as sets.
fn split(range: Range<usize>, singles: &[usize], stack: &mut Vec<Work>) {
    let mut end = range.end;
    for &single in singles.iter().rev() {
        stack.extend([Work::AsSets(single + 1..end), Work::RowByRow(single)]);
        end = single;
    }
    stack.push(Work::AsSets(range.start..end));
}

#[cfg(test)]
mod tests;
