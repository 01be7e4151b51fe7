//! Decides which part of a backlog is read in bulk, and in which steps.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use freshet_schemas::{Position, Result, test_limit};

use crate::errors::classify;
use crate::source::connection::SourceConnection;

const MIN_BACKLOG: u64 = 16 << 20;
/// The capture's slot releases little log during a round, so a long backlog takes several.
const MAX_ROUND: u64 = 1 << 30;
/// It is small, so that the later stages soon have work.
const FIRST_STEP: u64 = 6 << 20;
const MAX_STEP: u64 = 256 << 20;
const GROWTH: u64 = 3;
/// Each step first reads again from the slot's restart position. Beyond this distance, the stream is cheaper.
const MAX_REREAD: u64 = 2 * MAX_STEP;
/// The stream is also cheaper where there is this much log for each byte of changes.
const SPARSE_RATIO: u64 = 32;
/// A source that writes this many times a round's log meanwhile would outrun the stream too.
const ROOM_FACTOR: u64 = 4;

/// Where each slot's last round began. It outlives the stage's attempts, which share nothing else.
static LAST_STARTS: Mutex<BTreeMap<String, u64>> = Mutex::new(BTreeMap::new());

/// The transactions whose commit begins at `start` or later, and before `end`.
#[derive(Clone, Copy)]
pub(super) struct Round {
    pub start: u64,
    pub end: u64,
}

impl Round {
    /// Returns `None` if the stream should do the reading.
    pub async fn plan(source: &SourceConnection, from: Position) -> Result<Option<Self>> {
        // A slot and a sender are left free for others. A slot's copy would not wait for `synchronized_standby_slots`.
        const QUERY: &str = "
            select (case when pg_is_in_recovery() then pg_last_wal_replay_lsn() else pg_current_wal_flush_lsn() end
                    - '0/0')::int8, (restart_lsn - '0/0')::int8, safe_wal_size
            from pg_replication_slots
            where slot_name = $1::text and coalesce(current_setting('synchronized_standby_slots', true), '') = ''
              and (select count(*) from pg_replication_slots) + 2 <= current_setting('max_replication_slots')::int
              and (select count(*) from pg_stat_replication) + 3 <= current_setting('max_wal_senders')::int";
        let row = match source.client().query_opt(QUERY, &[&source.slot]).await {
            Ok(Some(row)) => row,
            Ok(None) => return Ok(None),
            // A provider may refuse the views or the functions.
            Err(error) if error.as_db_error().is_some() => return Ok(None),
            Err(error) => return Err(classify(error)),
        };
        let lsn = |column: usize| row.get::<_, Option<i64>>(column).unwrap_or_default().cast_unsigned();
        let Some(round) = Self::within(lsn(1), from.major.cast_unsigned(), lsn(0)) else {
            return Ok(None);
        };
        if !round.is_safe_with(row.get(2)) {
            return Ok(None);
        }
        let is_repeated = round.note_attempt(&source.slot);
        if is_repeated {
            tracing::info!("going on by the stream from {from}: reading in bulk has not got past it");
            return Ok(None);
        }
        Ok(Some(round))
    }

    /// During a round, the slot keeps log that it would release under the stream. `room` is how much more may be
    /// written before `max_slot_wal_keep_size` invalidates it.
    fn is_safe_with(self, room: Option<i64>) -> bool {
        let needed = ROOM_FACTOR * (self.end - self.start);
        room.is_none_or(|room| room >= needed.cast_signed())
    }

    /// Returns whether the slot's last round began at the same place. What has ended that one, such as a time limit
    /// that a large transaction exceeds, could end every other too.
    fn note_attempt(self, slot: &str) -> bool {
        let mut last_starts = LAST_STARTS.lock().unwrap_or_else(PoisonError::into_inner);
        last_starts.insert(slot.to_owned(), self.start) == Some(self.start)
    }

    fn within(restart: u64, start: u64, log_end: u64) -> Option<Self> {
        let backlog = log_end.saturating_sub(start);
        // The restart position may still be where the round before began.
        let is_held_back = start.saturating_sub(restart) > MAX_ROUND + MAX_REREAD;
        let end = start + backlog.min(max_round());
        (backlog >= MIN_BACKLOG && !is_held_back).then_some(Self { start, end })
    }

    /// Whether the backlog goes on after this round.
    pub fn is_partial(self) -> bool {
        self.end - self.start == max_round()
    }

    /// Returns where the step that begins at `reached` ends, or `None` if the stream should take over.
    pub fn step_end(self, restart: u64, reached: u64) -> Option<u64> {
        let reread = reached.saturating_sub(restart);
        let so_far = reached - self.start;
        let step = (FIRST_STEP + (GROWTH - 1) * so_far).max(reread).min(MAX_STEP);
        // A short last step would not be worth its reading again.
        let is_last = self.end - reached <= (step + step / 2).min(MAX_STEP);
        let end = if is_last { self.end } else { reached + step };
        (reread <= MAX_REREAD).then_some(end)
    }
}

fn max_round() -> u64 {
    test_limit("bulk-round-bytes").unwrap_or(MAX_ROUND)
}

/// Whether a step's log was mostly of other tables, or of a huge transaction that has yet to commit.
pub(super) fn is_sparse(log_bytes: u64, change_bytes: u64) -> bool {
    log_bytes > 2 * FIRST_STEP && change_bytes < log_bytes / SPARSE_RATIO
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    #[test]
    fn steps_grow_and_end_once_a_restart_position_that_stands_still_is_far_behind() {
        let round = Round::within(0, 0, 5_000 * MIB).unwrap();
        assert!(round.is_partial());
        let ends = std::iter::successors(Some(0), |&reached| round.step_end(0, reached));
        assert_eq!(
            ends.map(|end| end / MIB).collect::<Vec<_>>(),
            [0, 6, 24, 78, 240, 496, 752]
        );
        assert_eq!(round.step_end(800 * MIB, 900 * MIB), Some(round.end));
    }

    #[test]
    fn a_round_is_tried_once_from_each_place() {
        let round_at = |start| Round::within(start, start, 100 * MIB).unwrap();
        assert!(!round_at(0).note_attempt("one"));
        assert!(!round_at(0).note_attempt("another"));
        assert!(round_at(0).note_attempt("one"));
        assert!(round_at(0).note_attempt("one"));
        assert!(!round_at(MIB).note_attempt("one"));
    }

    #[test]
    fn a_slot_near_its_limit_is_left_to_the_stream() {
        let round = Round::within(0, 0, 900 * MIB).unwrap();
        assert!(round.is_safe_with(None));
        assert!(round.is_safe_with(Some(10_000 << 20)));
        assert!(!round.is_safe_with(Some(100 << 20)));
        assert!(!round.is_safe_with(Some(-1)));
    }

    #[test]
    fn a_short_backlog_or_a_long_transaction_leaves_all_to_the_stream() {
        assert!(Round::within(0, 0, 15 * MIB).is_none());
        assert!(Round::within(0, 2_000 * MIB, 3_000 * MIB).is_none());
        assert!(!Round::within(0, 0, 16 * MIB).unwrap().is_partial());
    }
}
