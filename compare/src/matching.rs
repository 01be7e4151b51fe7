//! Goes through a table's rows by identity, and finds those that are not as they should be.
//!
//! Every row of either side ends up in exactly one count, so no row can hide behind another that has its key.

use freshet_schemas::{Result, Row};

use crate::counts::{CompareCounts, SettledRows};
use crate::difference::DifferenceKind;
use crate::extra_rows::{ExtraRow, ExtraRowPolicy};
use crate::owners::{Owner, owner_of};
use crate::row_group::{RowGroup, each_row, row_count};
use crate::spill::differences::{self, NewDifference};
use crate::spill::rows::{self, StoredRow};
use crate::spill::{SpillFile, in_flight, mismatches, scope};
use crate::table::{ComparedTable, RowsToRead};

const COLLIDES: &str = "several source rows have this key at the target. Give them different keys, by the rules or \
                        by `key` in [[apply.NAME.table]]";
const NOT_CARRIED: &str = "the target computes that column. Give it the source's expression";
const DOUBLED_IN_SHARED: &str = "the target has this key twice, and others write the table too. Remove the wrong row";

/// What a round can be sure of.
#[derive(Clone, Copy)]
pub(crate) struct Round {
    pub number: u32,
    /// Whether apply has had all that the sources had when they were read.
    pub is_caught_up: bool,
    /// Whether rows may have had states that the stream does not tell.
    pub is_stream_incomplete: bool,
    /// Whether changes that were made at the target have yet to reach the source. Any difference may be one of them.
    pub is_source_behind: bool,
}

impl Round {
    /// Whether a difference counts only if every round has found it. Claims are not read in the rows' snapshot.
    pub fn needs_confirmation(&self, table: &ComparedTable) -> bool {
        self.is_stream_incomplete || table.is_shared()
    }
}

/// Matches the rows that the round has read, stores the differences, and updates the table's counts.
pub(crate) fn match_rows(
    spill: &SpillFile,
    table: &mut ComparedTable,
    policy: ExtraRowPolicy,
    round: Round,
) -> Result<()> {
    let counts = CompareCounts {
        source_rows: 0,
        target_rows: 0,
        missing: 0,
        extra: 0,
        differing: 0,
        kept: 0,
        changing: 0,
        colliding: 0,
        ..table.counts.clone()
    };
    let mut matcher = RowMatcher {
        spill,
        table,
        policy,
        round,
        counts,
        settled: table.settled,
    };
    matcher.match_all()?;

    let RowMatcher {
        mut counts, settled, ..
    } = matcher;
    counts.source_rows += settled.equal;
    counts.target_rows += settled.equal + settled.kept;
    counts.kept += settled.kept;
    table.counts = counts;
    table.settled = settled;
    table.last_round = round.number;
    Ok(())
}

struct RowMatcher<'m, 'a> {
    spill: &'m SpillFile,
    table: &'m ComparedTable,
    policy: ExtraRowPolicy<'m, 'a>,
    round: Round,
    /// The counts of the rows that are not settled.
    counts: CompareCounts,
    settled: SettledRows,
}

impl RowMatcher<'_, '_> {
    fn match_all(&mut self) -> Result<()> {
        let table = self.table;
        let mut group = RowGroup::default();
        rows::visit_sorted(self.spill, table, self.round.number, |row| {
            if row.identity != group.identity {
                let finished = std::mem::take(&mut group);
                group.identity = row.identity;
                self.match_group(finished)?;
            }
            group.add(table, row);
            Ok(())
        })?;
        self.match_group(group)
    }

    fn match_group(&mut self, mut group: RowGroup) -> Result<()> {
        let table = self.table;
        // Such a row is in a bucket that was equal, or is newer than the reading of the source.
        if !group.was_read && self.round.number == 0 && !matches!(table.to_read, RowsToRead::All) {
            return Ok(());
        }
        let source_rows = row_count(&group.expected);
        let target_rows = row_count(&group.found);
        if group.has_overflowed() && group.is_keyed(table) {
            group.is_unknown = true;
        }
        group.remove_equal_rows(table);
        let is_keyed = group.is_keyed(table);

        let owner = if table.is_shared() && !group.found.is_empty() {
            owner_of(self.spill, table, &group.identity)?
        } else {
            Owner::Own
        };
        let mut obstacle = None;
        let mut kept = 0;
        if !group.expected.is_empty() {
            obstacle = self.policy.obstacle_to_overwriting(table, owner);
        } else if let Some(found) = group.found.first() {
            match self.policy.classify(table, &found.stored.row, owner) {
                // Apply could not tell the kept row from the source's.
                ExtraRow::Kept if is_keyed && source_rows > 0 => obstacle = Some(DOUBLED_IN_SHARED),
                ExtraRow::Kept => {
                    kept = row_count(&group.found);
                    group.found.clear();
                }
                ExtraRow::InDoubt(reason) => obstacle = Some(reason),
                ExtraRow::Removable => {}
            }
        }
        if group.expected.is_empty() && group.found.is_empty() && !group.is_unknown {
            self.settled.equal += source_rows;
            self.settled.kept += kept;
            return Ok(());
        }

        self.counts.source_rows += source_rows;
        self.counts.target_rows += target_rows;
        self.counts.kept += kept;
        let symptoms = group.symptoms(table, &self.spill.cipher);
        let is_confirmed = mismatches::add(self.spill, table, self.round.number, &group.identity, &symptoms)?;
        let is_unconfirmed = self.round.needs_confirmation(table) && !is_confirmed;
        if is_unconfirmed || self.may_be_lag(&group, is_keyed)? {
            self.counts.changing += row_count(&group.expected).max(row_count(&group.found)).max(1);
            return Ok(());
        }

        if is_keyed && source_rows > 1 {
            self.counts.colliding += source_rows - 1;
            obstacle = Some(COLLIDES);
        }
        self.add_differences(&group, obstacle)
    }

    /// Whether the group's rows may be unequal only because a change has yet to arrive.
    fn may_be_lag(&self, group: &RowGroup, is_keyed: bool) -> Result<bool> {
        if group.is_unknown || self.round.is_source_behind {
            return Ok(true);
        }
        if is_keyed && self.table.range.is_some() && scope::is_unverified(self.spill, self.table, &group.identity)? {
            return Ok(true);
        }
        // The stream tells exactly what a key holds at the target's moment, once apply has passed the source's.
        if self.round.is_caught_up && is_keyed {
            return Ok(false);
        }
        in_flight::contains(self.spill, self.table, &group.identity)
    }

    /// Pairs the group's rows off. `obstacle` says why a repair must leave them as they are.
    fn add_differences(&mut self, group: &RowGroup, obstacle: Option<&'static str>) -> Result<()> {
        let mut expected = each_row(&group.expected);
        let mut found = each_row(&group.found);
        while let Some(difference) = pair_rows(expected.next(), found.next()) {
            match difference.kind() {
                DifferenceKind::Differing => self.counts.differing += 1,
                DifferenceKind::Missing => self.counts.missing += 1,
                DifferenceKind::Extra => self.counts.extra += 1,
            }

            let mut obstacle = obstacle;
            if obstacle.is_none()
                && let (Some(expected), Some(found)) = (difference.expected, difference.found)
                && self.differ_only_where_generated(expected, found)
            {
                obstacle = Some(NOT_CARRIED);
            }
            differences::add(self.spill, self.table, &difference, obstacle)?;
        }
        Ok(())
    }

    fn differ_only_where_generated(&self, expected: &Row, found: &Row) -> bool {
        let table = self.table;
        let is_generated =
            |&column: &usize| !table.columns[column].is_carried || table.schema.columns[column].generated.is_some();
        table.differing_columns(expected, found).iter().all(is_generated)
    }
}

/// The difference between two rows, or `None` if neither is there.
fn pair_rows<'r>(expected: Option<&'r StoredRow>, found: Option<&'r StoredRow>) -> Option<NewDifference<'r>> {
    let first = expected.or(found)?;
    let expected = expected.map(|expected| match &expected.live_row {
        Some(live_row) if found.is_none() => live_row,
        _ => &expected.row,
    });
    Some(NewDifference {
        first,
        expected,
        found: found.map(|found| &found.row),
    })
}
