//! Copies existing rows so that they meet the stream exactly.
//!
//! All copied rows stand as one snapshot sees the source, and the checkpoint says which transactions that
//! snapshot contains. The stream later skips those for the copied tables and delivers all others.
//!
//! A snapshot dies with its connection, so a resumed copy takes a new one. Mixing rows of two moments could break
//! a unique key at the target, so the rows copied so far are first brought forward: the log is read on the side,
//! and what lies between the two snapshots is sent as one transaction, committed together with the new view.
//!
//! Without a key there is no telling which rows have been copied. Such a table goes as one transaction, and
//! starts again if it is interrupted.

use std::collections::HashSet;

use freshet_queue::PIECE_WEIGHT;
use freshet_runtime::State;
use freshet_schemas::{
    Change, Chunk, CopyMark, Edge, Entry, Op, QualifiedName, Result, Row, RowChange, Shape, Time, Transaction, Value,
};
use indicatif::{ProgressBar, ProgressStyle};

use crate::capture::Capture;
use crate::source::{Event, Scan, Snapshot, SourceTable};
use crate::state::{Bookmark, CopiedTable, CopyState, Standing, View};

impl Capture<'_> {
    pub async fn copy(&mut self, tables: Vec<SourceTable>) -> Result<()> {
        let (view, mut snapshot) = self.source.snapshot().await?;
        if !self.bring_forward(&view, &mut *snapshot, &tables).await? {
            return self.abandon();
        }
        for table in tables {
            if !self.copy_table(&table, &view, &mut *snapshot).await? {
                return self.abandon();
            }
        }
        self.output.commit(&self.state).await?;
        self.stage.set_state(State::Starting, None);
        Ok(())
    }

    fn copy_transaction(&self, view: &View, chunk: Option<Chunk>) -> Transaction {
        Transaction {
            chunk: chunk.map(Box::new),
            ..Transaction::new(&self.stage.name, "copy", view.horizon, Time::now())
        }
    }

    /// Commits if that is due. False if the stage is stopping.
    async fn pace(&mut self) -> Result<bool> {
        if self.output.is_full() || !self.output.is_busy() {
            self.output.start_commit(&self.state).await?;
        }
        Ok(!self.stage.stop().is_cancelled())
    }

    /// A live table that is `due` for another copy is brought forward too, or its deleted rows would stay.
    async fn bring_forward(&mut self, view: &View, snapshot: &mut dyn Snapshot, due: &[SourceTable]) -> Result<bool> {
        let earlier = self.state.copy.as_ref().filter(|copy| !copy.tables.is_empty()).map(|copy| copy.view.clone());
        let is_live = |name: &&QualifiedName| self.state.standing(name).0 == Standing::Live;
        let again: HashSet<_> = due.iter().map(|table| &table.name).filter(is_live).collect();
        if earlier.is_some() || !again.is_empty() {
            tracing::info!("resuming the copy: bringing its rows forward to {}", view.horizon);
            let cuts: Vec<_> = earlier.iter().chain([view]).map(|view| view.horizon).collect();
            let mut stream = self.source.stream(self.state.position, &cuts).await?;
            self.begin(self.copy_transaction(view, None));
            let (mut position, mut in_view, mut in_earlier) = (self.state.position, false, false);
            while position < view.horizon {
                stream.ready().await?;
                for event in stream.read().await? {
                    match event {
                        Event::Begin(transaction) => {
                            in_view = view.contains(&transaction) && self.takes(&transaction);
                            in_earlier = earlier.as_ref().is_some_and(|earlier| earlier.contains(&transaction));
                        }
                        Event::Change(change) if in_view => {
                            let Some(table) = change.table() else { continue };
                            match self.state.standing(&table.name).0 {
                                Standing::Copied if !in_earlier => self.push(change)?,
                                Standing::PartlyCopied if !in_earlier => self.push_loosely(change, snapshot).await?,
                                Standing::Live if again.contains(&table.name) => {
                                    self.push_loosely(change, snapshot).await?
                                }
                                _ => {}
                            }
                        }
                        Event::Change(_) => {}
                        Event::Commit(reached) | Event::Idle(reached) => position = reached,
                    }
                }
                if !self.pace().await? {
                    return Ok(false);
                }
            }
            stream.close().await?;
            self.finish()?;
        }
        let tables = self.state.copy.take().map(|copy| copy.tables).unwrap_or_default();
        self.state.copy = Some(CopyState { view: view.clone(), tables });
        Ok(true)
    }

    async fn push_loosely(&mut self, change: Change, snapshot: &mut dyn Snapshot) -> Result<()> {
        let Change::Row(change) = change else { return self.push(change) };
        loosen(change, snapshot).await?.into_iter().try_for_each(|change| self.push(Change::Row(change)))
    }

    async fn copy_table(&mut self, source: &SourceTable, view: &View, snapshot: &mut dyn Snapshot) -> Result<bool> {
        let name = source.name.to_string();
        if matches!(self.state.standing(&source.name).0, Standing::Live | Standing::Copied) {
            tracing::warn!(
                "{name} was set up anew, so it is copied again. Rows deleted while it was not logged stay at the target"
            );
        }
        let earlier = self.state.copy.as_ref().and_then(|copy| copy.tables.get(&name));
        let earlier = earlier.filter(|copied| copied.enrolment == source.enrolment);
        let bookmark = earlier.and_then(|copied| copied.bookmark.as_ref());
        let Scan { table, estimated_rows } = snapshot.scan(&source.name, bookmark).await?;
        let after = bookmark.and_then(|bookmark| bookmark.key(&table));
        let mut rows = earlier.filter(|_| after.is_some()).map_or(0, |copied| copied.rows);
        if after.is_none() {
            self.mark(Edge::Begin, &table, view, estimated_rows)?;
        }
        let bar = progress_bar(&name, rows, estimated_rows);

        let resumable = has_steady_key(&table);
        if !resumable {
            self.begin(self.copy_transaction(view, Some(Chunk::default())));
        }
        let mut chunk = ChunkBuffer { after: after.unwrap_or_default(), ..ChunkBuffer::default() };
        loop {
            self.stage
                .set_state(State::Copying, Some(format!("{name}, {rows} of about {} rows", estimated_rows.max(rows))));
            let read = snapshot.rows().await?;
            if read.is_empty() {
                break;
            }
            for row in read {
                rows += 1;
                if !resumable {
                    let change = if table.key.is_empty() { RowChange::insert } else { RowChange::upsert };
                    self.push(Change::Row(change(&table, row)))?;
                } else if let Some(bookmark) = chunk.add(&table, row) {
                    self.send_chunk(&mut chunk, bookmark.key(&table).unwrap_or_default(), view)?;
                    self.record(&name, CopiedTable { enrolment: source.enrolment, rows, bookmark: Some(bookmark) });
                }
            }
            bar.set_length(estimated_rows.max(rows));
            bar.set_position(rows);
            if !self.pace().await? {
                return Ok(false);
            }
        }
        if resumable {
            self.send_chunk(&mut chunk, Row::new(), view)?
        } else {
            self.finish()?
        }
        self.mark(Edge::End, &table, view, rows)?;
        self.record(&name, CopiedTable { enrolment: source.enrolment, rows, bookmark: None });
        bar.finish_and_clear();
        tracing::info!("copied {name}: {rows} rows");
        self.stage.progressed();
        self.pace().await
    }

    fn send_chunk(&mut self, chunk: &mut ChunkBuffer, through: Row, view: &View) -> Result<()> {
        let ChunkBuffer { after, changes, .. } =
            std::mem::replace(chunk, ChunkBuffer { after: through.clone(), ..ChunkBuffer::default() });
        self.begin(self.copy_transaction(view, Some(Chunk { after, through })));
        changes.into_iter().try_for_each(|change| self.push(change))?;
        self.finish()
    }

    fn record(&mut self, name: &str, copied: CopiedTable) {
        self.state.live.remove(name);
        if let Some(copy) = &mut self.state.copy {
            copy.tables.insert(name.to_owned(), copied);
        }
    }

    fn mark(&mut self, edge: Edge, table: &Shape, view: &View, rows: u64) -> Result<()> {
        let (source, table, rows) = (self.stage.name.as_str().into(), table.clone(), rows.cast_signed());
        let mark = self.rules.mark(CopyMark { edge, source, table, position: view.horizon, rows, replace: false })?;
        mark.map_or(Ok(()), |mark| self.output.add(Entry::Copy(mark)))
    }
}

#[derive(Default)]
struct ChunkBuffer {
    after: Row,
    changes: Vec<Change>,
    weight: usize,
}

impl ChunkBuffer {
    /// Gives the chunk's bookmark if this row fills it.
    fn add(&mut self, table: &Shape, row: Row) -> Option<Bookmark> {
        let change = Change::Row(RowChange::upsert(table, row));
        self.weight += change.weight();
        let bookmark = match &change {
            Change::Row(last) if self.weight >= PIECE_WEIGHT && !has_null_key(last) => {
                Some(Bookmark::new(table, &last.new))
            }
            _ => None,
        };
        self.changes.push(change);
        bookmark
    }
}

/// A deferrable key can be doubled for a moment, so a row cannot be brought forward by it.
fn has_steady_key(table: &Shape) -> bool {
    !table.key.is_empty() && !table.key_deferrable
}

/// SQLite allows that, and such a key neither identifies a row nor compares.
fn has_null_key(change: &RowChange) -> bool {
    let is_null = |row: &Row| change.table.key_indexes().any(|index| row.get(index) == Some(&Value::Null));
    is_null(&change.old) || is_null(&change.new)
}

/// The same effect, whether or not the row had been copied. Only the source could say which: it knows the collation.
async fn loosen(change: RowChange, snapshot: &mut dyn Snapshot) -> Result<Vec<RowChange>> {
    let table = change.table.clone();
    Ok(match change.op {
        _ if has_null_key(&change) || !has_steady_key(&table) => vec![change],
        Op::Insert | Op::Upsert => vec![RowChange::upsert(&table, change.new)],
        Op::Delete | Op::Erase => vec![RowChange::erase(&table, change.old)],
        Op::Update => {
            let mut new = change.latest_row();
            if !change.is_whole() {
                // An unchanged large value that was not logged. If the row is gone, a later change removes it anyway.
                let Some(found) = snapshot.find(&table, &new).await? else {
                    return Ok(vec![RowChange::erase(&table, change.old)]);
                };
                new = new
                    .into_iter()
                    .zip(found)
                    .map(|(logged, found)| if logged.is_present() { logged } else { found })
                    .collect();
            }
            let moved = change.changes_key().then(|| RowChange::erase(&table, change.old));
            moved.into_iter().chain([RowChange::upsert(&table, new)]).collect()
        }
    })
}

/// It shows only on a terminal.
fn progress_bar(name: &str, rows: u64, estimated_rows: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("copying {msg} {wide_bar} {human_pos}/{human_len} rows, {eta} left");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(estimated_rows).with_style(style).with_message(name.to_owned()).with_position(rows)
}
