//! Takes the stream a batch at a time, each batch in one transaction of the target.

use std::time::{Duration, Instant};

use freshet_queue::{Cursor, Delivery};
use freshet_rules::Filter;
use freshet_runtime::{Counts, Stage};
use freshet_schemas::{CopyMark, Edge, Entry, Fault, Piece, Result};

use crate::exception::Parking;
use crate::feed::{Feed, starts_large_transaction};
use crate::ledger::{ApplyState, Claim, Ledger};
use crate::publish::Publisher;
use crate::target::{Cause, Control, Trouble};
use crate::writer::{Failure, Writer};

/// How long a change to the target's tables that breaks no statement, such as a new trigger, can go unnoticed.
const CATALOG_LIFETIME: Duration = Duration::from_secs(30);

pub(crate) struct Applier<'a> {
    stage: &'a Stage,
    from: &'a str,
    ledger: Ledger,
    publisher: Publisher,
    feed: Feed,
    filter: Filter,
    state: ApplyState,
}

impl<'a> Applier<'a> {
    pub async fn open(stage: &'a Stage, from: &'a str, mut ledger: Ledger, claim: &Claim) -> Result<Self> {
        let state = ledger.claim(claim).await?;
        let publisher = Publisher::open(stage, &mut ledger).await?;
        let feed = Feed::open(stage, from, state.cursor).await?;
        stage.connected();
        Ok(Self { stage, from, ledger, publisher, feed, filter: Filter::default(), state })
    }

    pub async fn run(mut self) -> Result<()> {
        let mut catalog_read = Instant::now();
        while let Some(mut delivery) = self.next().await? {
            if catalog_read.elapsed() > CATALOG_LIFETIME {
                self.ledger.target.forget(None);
                catalog_read = Instant::now();
            }
            self.filter.adopt(self.stage.rules());
            self.ledger.target.control(Control::Begin).await?;
            let parked_before = self.state.progress.counts.parked;
            let cursor = if starts_large_transaction(&delivery) {
                let Some(cursor) = self.apply_large(delivery).await? else { break };
                cursor
            } else {
                self.feed.extend(&mut delivery);
                self.apply_batch(delivery.entries).await?;
                delivery.after
            };
            self.state.cursor = Some(cursor);
            self.ledger.commit(&self.state).await?;
            self.feed.announce(cursor);
            self.stage.progressed();
            if self.state.progress.counts.parked > parked_before {
                self.publisher.publish(&mut self.ledger).await?;
            }
        }
        Ok(())
    }

    /// Nothing when it is time to stop.
    async fn next(&mut self) -> Result<Option<Delivery>> {
        let (context, from, cursor) = (&self.stage.context, self.from, self.state.cursor);
        tokio::select! {
            biased;
            () = context.stop.cancelled() => Ok(None),
            delivery = self.feed.next() => delivery.map(Some),
            drained = context.drained(from, cursor) => drained.map(|()| None),
        }
    }

    /// Takes out the changes that the rules drop, and counts them. If a rule fails, the piece stays whole.
    fn run_rules(&mut self, piece: &mut Piece) -> Result<u64, Failure> {
        let whole = self.filter.has_closures().then(|| piece.changes.clone());
        let changes = std::mem::take(&mut piece.changes);
        let received = changes.len();
        for (index, change) in changes.into_iter().enumerate() {
            match self.filter.run(&piece.transaction, change) {
                Ok(passed) => piece.changes.extend(passed),
                Err(fault) => {
                    piece.changes = whole.unwrap_or_default();
                    return Err(Failure {
                        refusal: Cause::RuleError.because(fault.message),
                        change: Some(index),
                        found: None,
                    });
                }
            }
        }
        Ok((received - piece.changes.len()) as u64)
    }

    async fn apply_batch(&mut self, entries: Vec<Entry>) -> Result<()> {
        let mut pieces = Vec::new();
        for entry in entries {
            self.state.progress.pass(&entry);
            match entry {
                Entry::Piece(mut piece) => match self.run_rules(&mut piece) {
                    Ok(filtered) => {
                        self.state.progress.counts.filtered += filtered;
                        pieces.push(piece);
                    }
                    Err(failure) => {
                        // Exceptions are numbered in commit order.
                        self.write_whole(std::mem::take(&mut pieces)).await?;
                        self.park_whole(piece, failure).await?;
                    }
                },
                Entry::Copy(mark) if !self.filter.drops_table(&mark.table.name) => self.mark_copy(&mark).await?,
                Entry::Copy(_) | Entry::Heartbeat(_) | Entry::Abandon => {}
            }
        }
        self.write_whole(pieces).await
    }

    async fn write_whole(&mut self, pieces: Vec<Piece>) -> Result<()> {
        let mut failures = Writer::new(&mut *self.ledger.target).write(&pieces).await?.into_iter().peekable();
        for (index, piece) in pieces.into_iter().enumerate() {
            match failures.next_if(|(failed, _)| *failed == index) {
                Some((_, failure)) => self.park_whole(piece, failure).await?,
                None => self.state.progress.counts.delivered += piece.changes.len() as u64,
            }
        }
        Ok(())
    }

    async fn park_whole(&mut self, piece: Piece, failure: Failure) -> Result<()> {
        self.state.progress.counts.parked += piece.changes.len() as u64;
        Parking::start(&mut self.ledger, 0, failure).await?.add(&mut self.ledger, piece).await
    }

    /// Creates the table even if it has no rows, and keeps a copy from doubling rows that have no key.
    async fn mark_copy(&mut self, mark: &CopyMark) -> Result<()> {
        let destination = self.ledger.target.prepare(&mark.table).await?;
        if !destination.key.is_empty() {
            return Ok(());
        }
        let copiers = self.state.copiers.entry(destination.name.clone()).or_default();
        let ended = copiers.entry(mark.source.to_string()).or_default();
        *ended |= mark.edge == Edge::End;
        let rows_are_anothers = !*ended && copiers.len() > 1;
        if mark.edge == Edge::End || rows_are_anothers {
            return Ok(());
        }
        let has_rows = match self.ledger.target.has_rows(&mark.table).await {
            Ok(has_rows) => has_rows,
            Err(Trouble::Fault(fault)) => return Err(fault),
            Err(Trouble::Refusal(refusal)) => return Err(Fault::passing(refusal.message)),
        };
        if has_rows {
            return Err(Fault::passing(format!(
                "{} has no key and already holds rows, which its copy would double. Empty it at the target",
                destination.name
            )));
        }
        Ok(())
    }

    /// Applies a transaction piece by piece. If one fails, all is rolled back and read again, to be kept as an
    /// exception: so neither way needs it in memory. Gives the cursor after it, or nothing if the stage is stopping.
    async fn apply_large(&mut self, mut delivery: Delivery) -> Result<Option<Cursor>> {
        let mut counts = Counts::default();
        let mut parking: Option<Parking> = None;
        let mut rules_failed = false;
        loop {
            let Some(Entry::Piece(mut piece)) = delivery.entries.pop() else {
                return self.start_over().await.map(|()| Some(delivery.after));
            };
            let (last, transaction) = (piece.last, piece.transaction.clone());
            let mut failure = None;
            if !rules_failed {
                match self.run_rules(&mut piece) {
                    Ok(filtered) => counts.filtered += filtered,
                    Err(failed) => (failure, rules_failed) = (Some(failed), true),
                }
            }
            let (index, changes) = (piece.index, piece.changes.len() as u64);
            match (&mut parking, &failure) {
                (_, Some(_)) => {}
                (Some(parking), None) => {
                    parking.add(&mut self.ledger, piece).await.map(|()| counts.parked += changes)?
                }
                (None, None) => {
                    let failures = Writer::new(&mut *self.ledger.target).write(&[piece]).await?;
                    failure = failures.into_iter().next().map(|(_, failure)| failure);
                    counts.delivered += changes;
                    if last && failure.is_none() {
                        failure = self.check_deferred().await?;
                    }
                }
            }
            if let Some(failure) = failure {
                self.start_over().await?;
                self.feed = Feed::open(self.stage, self.from, self.state.cursor).await?;
                (counts, parking) = (Counts::default(), Some(Parking::start(&mut self.ledger, index, failure).await?));
            } else if last {
                self.state.progress.pass_transaction(&transaction);
                self.state.progress.counts += counts;
                return Ok(Some(delivery.after));
            }
            let Some(next) = self.next().await? else { return Ok(None) };
            delivery = next;
        }
    }

    /// The last piece may have gone as sets, while an earlier one left a constraint to be checked.
    async fn check_deferred(&mut self) -> Result<Option<Failure>> {
        match self.ledger.target.check_deferred().await {
            Ok(()) => Ok(None),
            Err(Trouble::Fault(fault)) => Err(fault),
            Err(Trouble::Refusal(refusal)) => Ok(Some(Failure { refusal, change: None, found: None })),
        }
    }

    async fn start_over(&mut self) -> Result<()> {
        let target = &mut self.ledger.target;
        target.control(Control::Rollback).await?;
        // Tables created in that transaction are gone with it.
        target.forget(None);
        target.control(Control::Begin).await
    }
}
