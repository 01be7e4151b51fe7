//! Writes sets of rows, in as few round trips as they allow. Each write returns the indexes of the rejected rows.

use std::io::Cursor;
use std::pin::pin;
use std::time::{Duration, Instant};

use freshet_connector::target::{RowSet, Savepoints, WriteError};
use freshet_schemas::Result;
use futures_util::SinkExt;
use tokio::task::yield_now;
use tokio_postgres::Row;

use super::connection::PostgresTarget;
use super::errors::write_error;
use super::pipeline::Series;
use super::statement::{self, CopyIn};
use crate::errors::classify_as_transient;

/// A `COPY` saves about this on each row, and costs two round trips.
const COPY_SAVING: Duration = Duration::from_micros(2);
const MIN_COPY_ROWS: usize = 200;
/// After a `COPY` has failed, its table gets none for this long. Each failure undoes work, and the server logs it.
const COPY_PAUSE: Duration = Duration::from_secs(60);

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

/// Writes large sets of new rows with `COPY`, and the sets between them with ordinary statements.
pub(super) async fn write_all(target: &mut PostgresTarget, sets: &[RowSet<'_>]) -> Result<Vec<Vec<usize>>, WriteError> {
    let mut rejected = Vec::new();
    for (index, set) in sets.iter().enumerate() {
        let row_count = set.rows.len();
        if row_count < MIN_COPY_ROWS || COPY_SAVING.mul_f64(row_count as f64) < 2 * target.round_trip {
            continue;
        }
        let table = target.table(set.table).await?;
        let last_failure = target.failed_copies.get(&table.relation.oid);
        let is_paused = last_failure.is_some_and(|time| time.elapsed() < COPY_PAUSE);
        if is_paused || !statement::may_copy(&table, set) {
            continue;
        }

        // The data is encoded while the server works on the sets before it.
        let encoding = async {
            yield_now().await;
            statement::copy_in(&table, set)
        };
        let (earlier, copy) = tokio::join!(write_together(target, &sets[rejected.len()..index]), encoding);
        rejected.extend(earlier?);
        let Some(copy) = copy else { continue };
        if let Err(error) = run_copy(target, copy).await {
            error.into_data_error()?;
            target.failed_copies.insert(table.relation.oid, Instant::now());
            target.rollback_to_savepoint().await?;
            target.savepoint().await?;
            return write_together(target, sets).await;
        }
        rejected.push(Vec::new());
    }
    let rest = write_together(target, &sets[rejected.len()..]).await?;
    rejected.extend(rest);
    Ok(rejected)
}

/// Sends the ordinary statements of all sets in one round trip.
async fn write_together(target: &mut PostgresTarget, sets: &[RowSet<'_>]) -> Result<Vec<Vec<usize>>, WriteError> {
    if sets.is_empty() {
        return Ok(Vec::new());
    }
    let mut tables = Vec::new();
    for set in sets {
        tables.push(target.table(set.table).await?);
    }

    let mut series = Series::default();
    let mut write_places = Vec::new();
    let mut place = 0;
    for (table, set) in tables.iter().zip(sets) {
        if let Some(query) = statement::clear_deleted(table, set)? {
            target.pipeline.add(&mut series, query);
            place += 1;
        }
        target.pipeline.add(&mut series, statement::write(table, set)?);
        write_places.push(place);
        place += 1;
    }
    let answers = target.pipeline.finish(series).await?;
    let writes = sets.iter().zip(write_places);
    Ok(writes
        .map(|(set, place)| rejected_rows(&answers[place].rows, set.rows.len()))
        .collect())
}

async fn run_copy(target: &mut PostgresTarget, copy: CopyIn) -> Result<(), WriteError> {
    let statement = target.pipeline.statement(&copy.sql).await.map_err(write_error)?;
    let started = target.client.copy_in(&statement).await;
    target.pipeline.settle().await?;
    // After a COPY that does not start, the driver is one answer out of step, and only a new connection will do.
    let mut sink = pin!(started.map_err(classify_as_transient)?);
    sink.send(Cursor::new(copy.data)).await.map_err(write_error)?;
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
