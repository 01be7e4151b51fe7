//! Writes sets of rows, in as few round trips as they allow. Each write returns the indexes of the rejected rows.

use std::io::Cursor;
use std::pin::pin;
use std::time::{Duration, Instant};

use freshet_connector::target::{Cause, RowSet, Savepoints, WriteError};
use freshet_schemas::Result;
use futures_util::SinkExt;
use tokio::task::yield_now;
use tokio_postgres::Row;

use super::connection::PostgresTarget;
use super::errors::write_error;
use super::pipeline::Series;
use super::statement::{self, CopyIn};
use super::table::TargetTable;
use crate::errors::classify_as_transient;

/// A `COPY` saves about this on each row, and costs two round trips.
const COPY_SAVING: Duration = Duration::from_micros(2);
const MIN_COPY_ROWS: usize = 200;
/// With fewer rows in a batch, counting saves too little to risk writing them twice.
const MIN_COUNTED_ROWS: usize = 200;
/// How long a table gets no `COPY`, or a connection does not count, after that has failed. Each failure undoes work,
/// and the server may log it.
const PAUSE: Duration = Duration::from_secs(60);

/// What a statement tells of the rows that it has written.
#[derive(Clone, Copy)]
enum Reply {
    /// Only how many they are, so a rejected row is an error.
    Count,
    /// Which they are.
    Numbers,
}

pub(super) async fn write_one(target: &mut PostgresTarget, set: &RowSet<'_>) -> Result<Vec<usize>, WriteError> {
    let table = target.table(set.table).await?;
    let mut queries = Vec::from_iter(statement::clear_deleted(&table, set)?);
    let place = queries.len();
    queries.push(statement::write(&table, set)?);
    let answers = target.pipeline.run_queries(queries).await?;
    let rejected = rejected_rows(&answers[place].rows, set.rows.len());
    if rejected.is_empty() || !statement::needs_reinsert(&table, set) {
        return Ok(rejected);
    }
    let reinsert = statement::reinsert(&table, set)?;
    let answers = target.pipeline.run_queries(vec![reinsert]).await?;
    Ok(rejected_rows(&answers[0].rows, 1))
}

/// Expects at first that no row of a large batch is rejected. If one is, it goes back, and asks which.
pub(super) async fn write_all(target: &mut PostgresTarget, sets: &[RowSet<'_>]) -> Result<Vec<Vec<usize>>, WriteError> {
    let row_count: usize = sets.iter().map(|set| set.rows.len()).sum();
    if row_count >= MIN_COUNTED_ROWS && !is_paused(target.failed_count) {
        let error = match copy_or_write(target, sets, Reply::Count).await {
            Ok(rejected) => return Ok(rejected),
            Err(error) => error,
        };
        error.into_data_error()?;
        target.failed_count = Some(Instant::now());
        start_over(target).await?;
    }
    copy_or_write(target, sets, Reply::Numbers).await
}

fn is_paused(last_failure: Option<Instant>) -> bool {
    last_failure.is_some_and(|time| time.elapsed() < PAUSE)
}

async fn start_over(target: &mut PostgresTarget) -> Result<()> {
    target.rollback_to_savepoint().await?;
    target.savepoint().await
}

/// Writes large sets of new rows with `COPY`, and the sets between them with ordinary statements.
async fn copy_or_write(
    target: &mut PostgresTarget,
    sets: &[RowSet<'_>],
    reply: Reply,
) -> Result<Vec<Vec<usize>>, WriteError> {
    let mut rejected = Vec::new();
    for (index, set) in sets.iter().enumerate() {
        let row_count = set.rows.len();
        if row_count < MIN_COPY_ROWS || COPY_SAVING.mul_f64(row_count as f64) < 2 * target.round_trip {
            continue;
        }
        let table = target.table(set.table).await?;
        let last_failure = target.failed_copies.get(&table.relation.oid).copied();
        if is_paused(last_failure) || !statement::may_copy(&table, set) {
            continue;
        }

        // The first piece is encoded while the server works on the sets before it.
        let encoding = async {
            yield_now().await;
            statement::copy_in(&table, set)
        };
        let (earlier, copy) = tokio::join!(write_together(target, &sets[rejected.len()..index], reply), encoding);
        rejected.extend(earlier?);
        let Some(copy) = copy else { continue };
        if let Err(error) = copy_set(target, &table, set, copy).await {
            error.into_data_error()?;
            target.failed_copies.insert(table.relation.oid, Instant::now());
            start_over(target).await?;
            return write_together(target, sets, Reply::Numbers).await;
        }
        rejected.push(Vec::new());
    }
    let rest = write_together(target, &sets[rejected.len()..], reply).await?;
    rejected.extend(rest);
    Ok(rejected)
}

/// Sends the ordinary statements of all sets in one round trip.
async fn write_together(
    target: &mut PostgresTarget,
    sets: &[RowSet<'_>],
    reply: Reply,
) -> Result<Vec<Vec<usize>>, WriteError> {
    if sets.is_empty() {
        return Ok(Vec::new());
    }
    let mut tables = Vec::new();
    for set in sets {
        tables.push(target.table(set.table).await?);
    }

    let mut series = Series::default();
    let mut writes = Vec::new();
    let mut place = 0;
    for (table, set) in tables.iter().zip(sets) {
        if let Some(query) = statement::clear_deleted(table, set)? {
            target.pipeline.add(&mut series, query);
            place += 1;
        }
        let counted = match reply {
            Reply::Count => statement::write_counted(table, set)?,
            Reply::Numbers => None,
        };
        writes.push((place, counted.is_some()));
        let query = match counted {
            Some(query) => query,
            None => statement::write(table, set)?,
        };
        target.pipeline.add(&mut series, query);
        place += 1;
    }

    let answers = target.pipeline.finish(series).await?;
    let mut rejected = Vec::new();
    for (set, (place, is_counted)) in sets.iter().zip(writes) {
        let answer = &answers[place];
        if !is_counted {
            rejected.push(rejected_rows(&answer.rows, set.rows.len()));
        } else if answer.count == set.rows.len() as u64 {
            rejected.push(Vec::new());
        } else {
            return Err(Cause::RowDiffers.because("a row is not as its change expects").into());
        }
    }
    Ok(rejected)
}

async fn copy_set(
    target: &mut PostgresTarget,
    table: &TargetTable,
    set: &RowSet<'_>,
    mut copy: CopyIn<'_>,
) -> Result<(), WriteError> {
    run_copy(target, &mut copy).await?;
    if copy.rows_left() == 0 {
        return Ok(());
    }
    let mut rest = statement::copy_as_text(table, set, set.rows.len() - copy.rows_left())?;
    run_copy(target, &mut rest).await
}

async fn run_copy(target: &mut PostgresTarget, copy: &mut CopyIn<'_>) -> Result<(), WriteError> {
    let statement = target.pipeline.statement(&copy.sql).await.map_err(write_error)?;
    let started = target.client.copy_in(&statement).await;
    target.pipeline.settle().await?;
    // After a COPY that does not start, the driver is one answer out of step, and only a new connection will do.
    let mut sink = pin!(started.map_err(classify_as_transient)?);
    while let Some(piece) = copy.next_piece() {
        sink.send(Cursor::new(piece)).await.map_err(write_error)?;
        // The driver's task must run for the piece to leave.
        yield_now().await;
    }
    sink.finish().await.map_err(write_error)?;
    Ok(())
}

/// Returns the indexes of the rows that the answer does not name exactly once.
fn rejected_rows(answer: &[Row], row_count: usize) -> Vec<usize> {
    let mut hits = vec![0; row_count];
    for row in answer {
        let numbers: Option<Vec<i32>> = row.get(0);
        for number in numbers.unwrap_or_default() {
            if let Some(count) = hits.get_mut(number as usize - 1) {
                *count += 1;
            }
        }
    }
    (0..row_count).filter(|&index| hits[index] != 1).collect()
}
