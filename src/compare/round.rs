//! One reading of both sides, and of the stream between them.

use std::collections::HashSet;

use freshet_capture::{Backlog, Tables};
use freshet_databases::reader::{Reader, Selection};
use freshet_queue::{Cursor, Outlet, StreamReader};
use freshet_schemas::{
    Change, Entry, Fault, Position, Result, Row, RowChange, Severity, Shape, Time, Transaction, Value,
};

use super::route::has_read;
use super::sheet::{Line, Side};
use super::subject::{Sources, projected};
use super::{Comparer, Subject, Tally};

const UNSETTLED: &str =
    "it is being copied, altered or emptied, or its capture does not send it. See `freshet status`, and compare again";

/// A table that changes under the reading does not end the comparison of the others.
fn blame(subject: &mut Subject, read: Result<()>) -> Result<bool> {
    match read {
        Err(fault) if fault.severity == Severity::Passing => {
            Ok(subject.tally.error.insert(fault.message)).map(|_| false)
        }
        other => other.map(|()| true),
    }
}

impl Subject {
    fn raise_sequences(&mut self, column: &str, value: i64) {
        for (sequence, furthest) in self.sequences.iter_mut().filter(|(own, _)| own.column.eq_ignore_ascii_case(column))
        {
            *furthest = Some(
                furthest.map_or(value, |other| if sequence.step > 0 { other.max(value) } else { other.min(value) }),
            );
        }
    }
}

impl<'a> Comparer<'a> {
    pub(super) async fn read_source(&mut self, subject: &mut Subject, sources: &mut Sources) -> Result<()> {
        let Tally { missing_columns, skipped, error, .. } = std::mem::take(&mut subject.tally);
        subject.tally = Tally { missing_columns, skipped, error, ..Tally::default() };
        self.sheet.clear(subject)?;
        for member in 0..subject.members.len() {
            let name = &subject.members[member].capture;
            let Some(capture) = self.route.captures().find(|own| own.name == *name && subject.is_due()) else { break };
            let mut tables = match sources.remove(&capture.name) {
                Some(tables) => tables,
                None => Tables::connect(capture).await?,
            };
            let read = self.read_member(subject, member, &capture.name, &mut tables).await;
            sources.extend(blame(subject, read)?.then(|| (capture.name.clone(), tables)));
        }
        Ok(())
    }

    async fn read_member(
        &mut self,
        subject: &mut Subject,
        member: usize,
        capture: &'a str,
        tables: &mut Tables,
    ) -> Result<()> {
        let (source, places) =
            (subject.members[member].source.clone(), subject.places_in(&subject.members[member].output));
        let transaction =
            Transaction { copy: true, ..Transaction::new(capture, "compare", Position::counter(0), Time::now()) };
        let entries = self.route.from(capture);
        let has_transforms = self.route.has_transforms(&entries);
        tables.reader.begin().await?;
        tables.select(&source, Selection::default()).await?;
        while let rows = tables.living_rows().await?
            && !rows.is_empty()
        {
            let mut lines = Vec::new();
            for row in rows {
                let mut ruled = |row: Row, steady| {
                    let ruled =
                        self.route.run(&entries, &transaction, Change::Row(RowChange::upsert(&source, row)), steady)?;
                    Result::<_>::Ok(if let Some(Change::Row(ruled)) = ruled { Some(ruled) } else { None })
                };
                let spare = has_transforms.then(|| row.clone());
                let Some(steady) = ruled(row, true)? else { continue };
                let whole = spare.filter(|_| !steady.is_whole()).map(|row| ruled(row, false)).transpose()?.flatten();
                let (row, whole) = (projected(&places, steady.new), whole.map(|whole| projected(&places, whole.new)));
                lines.push((subject.identity(&row), Line { side: Side::Source, member, row, whole }));
            }
            subject.tally.source_rows += lines.len() as u64;
            self.sheet.add(subject, lines)?;
        }
        if !subject.sequences.is_empty() {
            for sequence in tables.reader.sequences(&source.name).await? {
                let last = i64::try_from(sequence.next - i128::from(sequence.step)).ok();
                if let Some((column, last)) = self.route.column(&entries, &source, &sequence.column).zip(last) {
                    subject.raise_sequences(&column, last);
                }
            }
        }
        tables.reader.end().await
    }

    /// It reads apply's cursor in the same snapshot.
    async fn read_target(&mut self, subject: &mut Subject, target: &mut dyn Reader) -> Result<()> {
        let (checkpoints, mut states) = (self.ledger.checkpoints(), Vec::new());
        target.begin().await?;
        target.scan(&checkpoints, Selection::default()).await?;
        while let rows = target.rows().await?
            && !rows.is_empty()
        {
            states.extend(rows);
        }
        subject.cursor = self.ledger.cursor_among(&states)?;
        let table = subject.table.clone();
        let counted: Vec<_> = subject.sequences.iter().filter_map(|(own, _)| table.find_column(&own.column)).collect();
        if subject.exists {
            target.scan(&table, Selection::default()).await?;
        }
        while let mut rows = target.rows().await?
            && !rows.is_empty()
        {
            for (row, &column) in rows.iter().flat_map(|row| counted.iter().map(move |column| (row, column))) {
                if let Value::Int(value) = row[column] {
                    subject.raise_sequences(&table.columns[column].name, value);
                }
            }
            rows.retain(|row| !(subject.has_flag && row.last().is_some_and(Value::is_set)));
            subject.tally.target_rows += rows.len() as u64;
            let line = |row: Row| (subject.identity(&row), Line { side: Side::Target, member: 0, row, whole: None });
            self.sheet.add(subject, rows.into_iter().map(line))?;
        }
        target.end().await
    }

    /// `start` is apply's cursor from before the sources were read. True if every stage is running.
    pub(super) async fn finish_round(
        &mut self,
        batch: &mut [Subject],
        start: Option<Cursor>,
        round: u32,
    ) -> Result<bool> {
        if start.is_none() && self.cursor().await?.is_none() {
            return Err(Fault::fatal(
                "it has never run, so its target has nothing to compare. Run `freshet run --once`",
            ));
        }
        let mut stopped = Vec::new();
        for capture in self.route.captures() {
            stopped.extend((!self.flush(&capture.name).await?).then_some(&capture.name));
        }
        let is_caught_up = self.catch_up().await? && stopped.is_empty();
        let mut target = self.target_reader().await?;
        for subject in batch.iter_mut().filter(|subject| subject.is_due()) {
            let read = self.read_target(subject, &mut *target).await;
            if !blame(subject, read)? {
                target = self.target_reader().await?;
            }
        }
        for capture in self.route.captures().collect::<Vec<_>>() {
            let (name, place) =
                (capture.name.as_str(), |fault: Fault| fault.at(format_args!("capture {}", capture.name)));
            let mut backlog =
                Backlog::read(&*self.queues.of(name)?, &Outlet::of(self.config, name)).await.map_err(place)?;
            if stopped.contains(&&capture.name) {
                let (entries, prefix) = (self.route.from(name), &self.config.queue.prefix);
                let visit =
                    |transaction: &_, change| self.take_change(batch, &entries, transaction, change, None).map(drop);
                backlog.unsent(prefix, capture, visit).await.map_err(place)?;
            }
            for subject in batch.iter_mut().filter(|subject| subject.is_due()) {
                let is_settled =
                    subject.members.iter().all(|own| own.capture != name || backlog.settled.contains(&own.source.name));
                subject.tally.error = (!is_settled).then(|| UNSETTLED.to_owned());
            }
        }
        for (stream, reader) in self.route.hops.clone() {
            let from = if reader == self.apply.name { start } else { self.cursor_of(stream, reader).await? };
            self.read_stream(batch, (stream, reader), from, reader == self.apply.name).await?;
        }
        for subject in batch.iter_mut().filter(|subject| subject.is_due()) {
            self.judge(subject, is_caught_up, round)?;
        }
        Ok(is_caught_up)
    }

    /// Reads from a cursor to the stream's end, and gives the cursor there. Without `is_judged`, all counts as moving.
    pub(super) async fn read_stream(
        &mut self,
        batch: &mut [Subject],
        (stream, reader): (&'a str, &'a str),
        mut cursor: Option<Cursor>,
        is_judged: bool,
    ) -> Result<Option<Cursor>> {
        let (end, entries) = (self.checkpoint(stream).await?.map(|checkpoint| checkpoint.end), self.route.from(reader));
        let mut records =
            StreamReader::open(&*self.queues.of(stream)?, &Outlet::of(self.config, stream), cursor, None).await?;
        // The subjects of the transaction being read, whose lines would be wrong if it were abandoned.
        let mut unfinished = HashSet::new();
        while !has_read(cursor, end) {
            for (entry, after) in records.next().await?.into_entries() {
                cursor = Some(after);
                match entry {
                    Entry::Piece(piece) => {
                        for change in piece.changes {
                            unfinished.extend(self.take_change(
                                batch,
                                &entries,
                                &piece.transaction,
                                change,
                                cursor.filter(|_| is_judged),
                            )?);
                        }
                        unfinished.retain(|_| !piece.last);
                    }
                    Entry::Abandon => unfinished
                        .drain()
                        .for_each(|index: usize| batch[index].tally.error = Some(UNSETTLED.to_owned())),
                    Entry::Copy(mark) => {
                        let index =
                            self.route.shape(&entries, &mark.table)?.and_then(|table| self.subject_of(batch, &table));
                        index.inspect(|&index| batch[index].tally.error = Some(UNSETTLED.to_owned()));
                    }
                    Entry::Heartbeat(_) => {}
                }
            }
        }
        Ok(cursor)
    }

    fn subject_of(&self, batch: &[Subject], table: &Shape) -> Option<usize> {
        let name = self.ledger.name_of(table);
        batch.iter().position(|subject| subject.name == name && subject.is_due())
    }

    /// `after` is the cursor after the change, if apply may have passed it. Gives the index of its subject.
    fn take_change(
        &mut self,
        batch: &mut [Subject],
        entries: &[&str],
        transaction: &Transaction,
        change: Change,
        after: Option<Cursor>,
    ) -> Result<Option<usize>> {
        let Some(change) = self.route.run(entries, transaction, change, true)? else { return Ok(None) };
        let Some(index) = change.table().and_then(|table| self.subject_of(batch, table)) else { return Ok(None) };
        let subject = &mut batch[index];
        let Change::Row(change) = change else {
            subject.tally.error = Some(UNSETTLED.to_owned());
            return Ok(Some(index));
        };
        let places = subject.places_in(&change.table);
        let old = change.op.has_old().then(|| (subject.identity(&projected(&places, change.old.clone())), Row::new()));
        let new = change
            .op
            .has_new()
            .then(|| projected(&places, change.latest_row()))
            .map(|row| (subject.identity(&row), row));
        let place = |cursor: Cursor| (cursor.mark.sequence, cursor.entries);
        // How many equal rows there are cannot be told from the stream, which may or may not repeat what the source has shown.
        let is_applied = after.zip(subject.cursor).is_some_and(|(after, applied)| place(after) <= place(applied));
        let member = subject.members.iter().position(|member| member.capture == transaction.source).unwrap_or(0);
        for (identity, row) in old.into_iter().chain(new) {
            match is_applied && !subject.table.key.is_empty() {
                true => self.sheet.add(subject, [(identity, Line { side: Side::Stream, member, row, whole: None })])?,
                false => self.sheet.add_moving(subject, &identity)?,
            }
        }
        Ok(Some(index))
    }
}
