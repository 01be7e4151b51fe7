//! Reads the tables of the target into the spill file, each in one snapshot with apply's cursor.

use std::time::{Duration, Instant};

use freshet_apply::StateStore;
use freshet_connector::reader::{Reader, Selection};
use freshet_queue::Cursor;
use freshet_schemas::Result;

use crate::pipeline::Pipeline;
use crate::spill::SpillFile;
use crate::spill::rows::{self, NewRow, Side};
use crate::spill::scope::{self, End, WantedKeys};
use crate::table::ComparedTable;
use crate::{large_objects, sequences};

/// Tables share a snapshot until it is this old, so that apply's cursor is not read for each.
const SNAPSHOT_AGE: Duration = Duration::from_secs(1);

struct Snapshot {
    reader: Box<dyn Reader>,
    cursor: Option<Cursor>,
    taken_at: Instant,
}

impl Snapshot {
    async fn take(pipeline: &Pipeline<'_>, mut reader: Box<dyn Reader>) -> Result<Self> {
        reader.begin().await?;
        let cursor = read_cursor(&pipeline.stages.state_store, &mut *reader).await?;
        Ok(Self {
            reader,
            cursor,
            taken_at: Instant::now(),
        })
    }

    /// Takes a new snapshot if this one is too old.
    async fn renew(mut self, pipeline: &Pipeline<'_>) -> Result<Self> {
        if self.taken_at.elapsed() < SNAPSHOT_AGE {
            return Ok(self);
        }
        self.reader.end().await?;
        Self::take(pipeline, self.reader).await
    }
}

pub(crate) async fn read_targets(
    pipeline: &Pipeline<'_>,
    spill: &SpillFile,
    tables: &mut [ComparedTable],
) -> Result<()> {
    let mut last: Option<Snapshot> = None;
    for table in tables.iter_mut().filter(|table| table.needs_reading()) {
        let snapshot = match last.take() {
            Some(snapshot) => snapshot.renew(pipeline).await,
            None => Snapshot::take(pipeline, pipeline.open_target_reader().await?).await,
        };
        let result = match snapshot {
            Ok(snapshot) => read_target(spill, table, snapshot).await,
            Err(error) => Err(error),
        };
        match result {
            Ok(snapshot) => last = Some(snapshot),
            Err(error) => table.record_error(error)?,
        }
    }
    Ok(())
}

/// Gives the snapshot back, unless an error has spoilt it.
async fn read_target(spill: &SpillFile, table: &mut ComparedTable, mut snapshot: Snapshot) -> Result<Snapshot> {
    table.cursor = snapshot.cursor;
    let reader = &mut *snapshot.reader;
    if table.target_schema.is_some() {
        reader.scan(&table.schema, rows_to_read(table)).await?;
        add_scanned_rows(spill, table, reader, scope::set_found).await?;
    }
    if table.target_schema.is_some() && table.range.is_some() {
        look_up_keys(spill, table, reader).await?;
    }

    large_objects::compare_with_target(spill, table, reader).await?;
    Ok(snapshot)
}

/// Puts the rows that the target has in the range into the scope, so that the sources are asked for them.
pub(crate) async fn read_scope(pipeline: &Pipeline<'_>, spill: &SpillFile, table: &ComparedTable) -> Result<()> {
    if table.range.is_none() || table.target_schema.is_none() {
        return Ok(());
    }
    let mut reader = pipeline.open_target_reader().await?;
    reader.begin().await?;
    reader.scan(&table.schema, rows_to_read(table)).await?;
    while let page = reader.rows().await?
        && !page.is_empty()
    {
        for row in page.iter().filter(|row| !table.is_soft_deleted(row)) {
            scope::add(spill, table, row)?;
        }
    }
    reader.end().await
}

fn rows_to_read(table: &ComparedTable) -> Selection<'_> {
    Selection {
        condition: table.target_condition(),
        ..Selection::default()
    }
}

/// Reads the rows of the scope that the target has outside the range.
async fn look_up_keys(spill: &SpillFile, table: &mut ComparedTable, reader: &mut dyn Reader) -> Result<()> {
    let mut wanted = WantedKeys::new(End::Target);
    while let keys = wanted.next(spill, table)?
        && !keys.is_empty()
    {
        let selection = Selection {
            keys: Some(&keys),
            ..Selection::default()
        };
        reader.scan(&table.schema, selection).await?;
        add_scanned_rows(spill, table, reader, scope::set_found_once).await?;
    }
    Ok(())
}

/// With a range, `takes` says whether a row with this identity is added.
async fn add_scanned_rows(
    spill: &SpillFile,
    table: &mut ComparedTable,
    reader: &mut dyn Reader,
    takes: fn(&SpillFile, &ComparedTable, End, &[u8]) -> Result<bool>,
) -> Result<()> {
    while let mut page = reader.rows().await?
        && !page.is_empty()
    {
        table.counts.fetched_rows += page.len() as u64;
        sequences::note_target_values(table, &page);
        page.retain(|row| !table.is_soft_deleted(row));
        let mut taken = Vec::with_capacity(page.len());
        for row in page {
            let identity = table.identity(&row);
            if table.range.is_none() || takes(spill, table, End::Target, &identity)? {
                taken.push(NewRow {
                    identity,
                    side: Side::Target,
                    source: 0,
                    row,
                    live_row: None,
                });
            }
        }
        rows::add(spill, table, taken)?;
    }
    Ok(())
}

async fn read_cursor(state_store: &StateStore, reader: &mut dyn Reader) -> Result<Option<Cursor>> {
    reader
        .scan(&state_store.checkpoint_table(), Selection::default())
        .await?;
    let mut checkpoints = Vec::new();
    while let page = reader.rows().await?
        && !page.is_empty()
    {
        checkpoints.extend(page);
    }
    state_store.cursor_among(&checkpoints)
}
