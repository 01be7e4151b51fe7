//! Takes the stream a batch at a time, each batch in one transaction of the target.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use freshet_config::ApplyConfig;
use freshet_databases::oracle;
use freshet_rules::Evaluator;
use freshet_runtime::{Stage, State};
use freshet_schemas::{Change, CopyMark, Edge, Entry, Piece, Result, crash_point};

use crate::exceptions::{Parking, Publisher};
use crate::executor::{Admission, Executor};
use crate::feed::{Feed, Item, is_part_of_large_transaction};
use crate::ledger::{ApplyState, Ledger};
use crate::parallel::Crew;
use crate::steps::{Step, Steps, count_admitted, count_parked, count_written};
use crate::writer::{Failure, Queueing};

/// How long a change to the target's tables that breaks no statement, such as a new trigger, can go unnoticed.
const CATALOG_LIFETIME: Duration = Duration::from_secs(30);
const EXCEPTIONS_POLL: Duration = Duration::from_millis(500);

pub(crate) struct Applier<'a> {
    stage: &'a Stage,
    executor: Executor<'a>,
    crew: Crew<'a>,
    publisher: Publisher,
    feed: Feed,
    state: ApplyState,
    /// Only apply opens exceptions, so between its transactions `open` can only have fallen.
    queueing: Queueing,
    /// By the source, and the table there.
    warnings: BTreeMap<(String, String), String>,
}

impl<'a> Applier<'a> {
    pub async fn open(stage: &'a Stage, config: &'a ApplyConfig, mut ledger: Ledger) -> Result<Self> {
        let state = ledger.claim(&stage.claim).await?;
        let mut publisher = Publisher::new(stage.context.queues.of(&config.name)?, stage.outlet.clone());
        publisher.publish(&mut ledger).await?;
        let (next, open) = (ledger.next_exception_number().await?, ledger.count_open_exceptions().await?);
        let queueing = Queueing { next, open, most_open: config.most_open_exceptions };
        let feed = Feed::open(stage, &config.from, state.cursor).await?;
        let crew = Crew::connect(stage.context.prefix(), config).await?;
        stage.connected();
        Ok(Self {
            stage,
            executor: Executor::new(config, ledger, Evaluator::default()),
            crew,
            publisher,
            feed,
            state,
            queueing,
            warnings: BTreeMap::new(),
        })
    }

    pub async fn run(mut self) -> Result<()> {
        let mut catalog_read = Instant::now();
        self.tell();
        while self.wait_for_room().await? {
            self.end_held_reloads().await?;
            let Some(item) = self.next().await? else { break };
            if catalog_read.elapsed() > CATALOG_LIFETIME {
                self.executor.forget_tables();
                catalog_read = Instant::now();
            }
            self.executor.rules.adopt(self.stage.rules(), &mut self.state.progress.rules);
            let before = (self.queueing.next, self.queueing.open);
            self.executor.begin().await?;
            if self.queueing.open > 0 {
                self.queueing.open = self.executor.ledger.count_open_exceptions().await?;
            }
            if !is_part_of_large_transaction(&item.0) {
                let batch = self.feed.batch(item, self.executor.ledger.target.dialect() == oracle::DIALECT);
                self.apply_batch(batch).await?;
            } else if !self.apply_large(item).await? {
                break;
            }
            self.executor.ledger.commit(&self.state).await?;
            self.feed.announce(self.state.cursor);
            self.stage.has_read(&self.executor.config.from, self.state.cursor);
            self.stage.progressed();
            self.tell();
            if before != (self.queueing.next, self.queueing.open) {
                crash_point("exception-stored");
                self.publisher.publish(&mut self.executor.ledger).await?;
            }
        }
        Ok(())
    }

    /// Call only while the state is as committed.
    fn tell(&mut self) {
        self.stage.advanced(self.state.progress.take_advance());
        self.stage.set_open_exceptions(self.queueing.open);
    }

    /// Nothing when it is time to stop.
    async fn next(&mut self) -> Result<Option<Item>> {
        let (stop, from, cursor) = (self.stage.stop(), &self.executor.config.from, self.state.cursor);
        tokio::select! {
            biased;
            () = stop.cancelled() => Ok(None),
            item = self.feed.next() => item.map(Some),
            drained = self.stage.context.drained(from, cursor) => drained.map(|()| None),
        }
    }

    async fn read_again(&mut self) -> Result<()> {
        Feed::open(self.stage, &self.executor.config.from, self.state.cursor).await.map(|feed| self.feed = feed)
    }

    fn is_full(&self) -> bool {
        self.queueing.open >= self.queueing.most_open
    }

    /// False when it is time to stop.
    async fn wait_for_room(&mut self) -> Result<bool> {
        if !self.is_full() {
            return Ok(true);
        }
        let cause = match self.queueing.most_open {
            1 => "an exception is open".to_owned(),
            most => format!("{most} exceptions are open, which is `max_open_exceptions`"),
        };
        let why = format!("apply is paused because {cause}. Run `freshet exceptions retry` or `discard`");
        tracing::warn!("{why}");
        self.stage.set_state(State::Paused, Some(why));
        while self.is_full() {
            let waited = self.stage.stop().run_until_cancelled_owned(tokio::time::sleep(EXCEPTIONS_POLL));
            if self.stage.context.once.is_some() || waited.await.is_none() {
                return Ok(false);
            }
            self.queueing.open = self.executor.ledger.count_open_exceptions().await?;
            self.tell();
        }
        self.stage.set_state(State::Running, None);
        self.publisher.publish(&mut self.executor.ledger).await?;
        // The last batch may have been cut short.
        self.read_again().await.map(|()| true)
    }

    /// It ends early, with the cursor after that transaction, at the exception that leaves no room for another.
    async fn apply_batch(&mut self, batch: Vec<Item>) -> Result<()> {
        let mut steps = Steps::default();
        for (entry, after) in batch {
            let mut step = Step { admission: None, reached: entry.reaches(), after };
            match entry {
                Entry::Piece(mut piece) => match self.executor.admit(&mut piece) {
                    Ok(admission) => {
                        step.admission = Some(admission);
                        steps.pieces.push(piece);
                    }
                    // Exceptions are numbered in commit order.
                    Err(_) if !self.write(&mut steps).await? => return Ok(()),
                    Err(failure) => self.park_whole(piece, failure, false).await?,
                },
                Entry::Copy(_) if !self.write(&mut steps).await? => return Ok(()),
                Entry::Copy(mark) => self.mark_copy(mark).await?,
                Entry::Heartbeat(_) | Entry::Abandon => {}
            }
            steps.waiting.push_back(step);
            // What follows a schema change must find the tables as that leaves them.
            let alters = |piece: &Piece| piece.changes.iter().any(|change| matches!(change, Change::Schema(_)));
            if self.is_full() || steps.pieces.last().is_some_and(alters) && !self.write(&mut steps).await? {
                break;
            }
        }
        self.write(&mut steps).await.map(drop)
    }

    /// Takes the steps so far, or drops those for which there is no room, and then gives false.
    async fn write(&mut self, steps: &mut Steps) -> Result<bool> {
        steps.pass_empty(&mut self.state);
        let waves = self.crew.plan(&mut self.executor, &steps.pieces).await?;
        if !waves.is_empty() {
            self.executor.ledger.commit(&self.state).await?;
            self.crew.write(&mut self.executor, waves, (steps, &mut self.state), self.queueing).await?;
            self.executor.begin().await?;
        }
        let mut steps = std::mem::take(steps);
        let verdicts = self.executor.write(&steps.pieces, self.queueing).await?;
        for (piece, verdict) in std::mem::take(&mut steps.pieces).into_iter().zip(verdicts) {
            match verdict {
                Ok(handled) => steps.pass(&mut self.state, &piece, &handled),
                Err(failure) => {
                    self.park_whole(piece, failure, true).await.map(|()| steps.pass_piece(&mut self.state))?
                }
            }
        }
        if !self.is_full() {
            steps.pass_empty(&mut self.state);
        }
        Ok(!self.is_full())
    }

    async fn park_whole(&mut self, piece: Piece, failure: Failure, is_ruled: bool) -> Result<()> {
        count_parked(&mut self.state.progress, &piece);
        self.executor.park(&mut Parking::new(self.queueing.next, 0, failure, is_ruled), piece).await?;
        self.count_exception();
        Ok(())
    }

    fn count_exception(&mut self) {
        self.queueing = Queueing { next: self.queueing.next + 1, open: self.queueing.open + 1, ..self.queueing };
    }

    /// A warning about a table stands until its next copy begins.
    async fn mark_copy(&mut self, mark: CopyMark) -> Result<()> {
        let table = (mark.source.to_string(), mark.origin.clone());
        if mark.edge == Edge::Begin {
            self.warnings.remove(&table);
        }
        self.warnings.extend(self.executor.mark_copy(mark).await?.map(|warning| (table, warning)));
        self.stage.set_warnings(self.warnings.values().cloned().collect());
        Ok(())
    }

    async fn end_held_reloads(&mut self) -> Result<()> {
        while let Some(end) = self.executor.due_end().await? {
            self.executor.begin_patiently().await?;
            // A retry may have altered the table.
            self.executor.forget_tables();
            let table = (end.source.to_string(), end.origin.clone());
            self.warnings.remove(&table);
            self.warnings.extend(self.executor.sweep(&end).await?.map(|warning| (table, warning)));
            self.executor.ledger.commit(&self.state).await?;
            self.stage.set_warnings(self.warnings.values().cloned().collect());
        }
        Ok(())
    }

    /// Applies a transaction piece by piece. If one fails, all is rolled back and read again, to be kept as an
    /// exception: so neither way needs it in memory. False if the stage is stopping.
    async fn apply_large(&mut self, (mut entry, mut after): Item) -> Result<bool> {
        let mut progress = self.state.progress.clone();
        let mut parking: Option<Parking> = None;
        loop {
            progress.pass(&entry);
            let Entry::Piece(mut piece) = entry else {
                self.state.cursor = Some(after);
                return self.executor.start_over().await.map(|()| true);
            };
            let (index, last) = (piece.index, piece.last);
            let admitted = match &parking {
                Some(parking) if !parking.is_ruled => Ok(Admission::default()),
                _ => self.executor.admit(&mut piece),
            };
            let failure = match (admitted.map(|admission| count_admitted(&mut progress, &admission)), &mut parking) {
                (Err(failure), _) => Some((failure, false)),
                (Ok(()), Some(parking)) => {
                    count_parked(&mut progress, &piece);
                    self.executor.park(parking, piece).await.map(|()| None)?
                }
                (Ok(()), None) => {
                    let verdict = self.executor.write(std::slice::from_ref(&piece), self.queueing).await?.pop();
                    let counted =
                        verdict.map(|verdict| verdict.map(|handled| count_written(&mut progress, &piece, &handled)));
                    counted.and_then(Result::err).map(|failure| (failure, true))
                }
            };
            if let Some((failure, is_ruled)) = failure {
                self.executor.start_over().await?;
                self.read_again().await?;
                progress = self.state.progress.clone();
                parking = Some(Parking::new(self.queueing.next, index, failure, is_ruled));
            } else if last {
                (self.state.progress, self.state.cursor) = (progress, Some(after));
                parking.inspect(|_| self.count_exception());
                return Ok(true);
            }
            crash_point("between-pieces");
            let Some(next) = self.next().await? else { return Ok(false) };
            (entry, after) = next;
        }
    }
}
