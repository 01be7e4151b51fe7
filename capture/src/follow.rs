//! Follows the source's changes, and commits them to the queue as fast as the queue takes them.
//!
//! A commit starts as soon as the source has nothing more to read and the previous commit is done. So a lone
//! change does not wait, and under load the commits grow instead of multiplying.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use freshet_schemas::{Change, Entry, Heartbeat, Position, QualifiedName, Result, Time};
use tokio::time::{Instant, MissedTickBehavior, interval};

use crate::capture::Capture;
use crate::messages::Waiting;
use crate::source::{ChangeStream, Event};
use crate::state::Standing;

/// While nothing is captured, a heartbeat carries the position on, so that the source can release its log.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);
const INVENTORY_INTERVAL: Duration = Duration::from_secs(10);

#[derive(PartialEq, Eq)]
pub(crate) enum Ending {
    /// The position that was asked for.
    Reached,
    /// The stage is stopping, or a table needs copying first.
    Interrupted,
}

struct Follower<'c, 'a> {
    capture: &'c mut Capture<'a>,
    stream: Box<dyn ChangeStream>,
    standings: HashMap<QualifiedName, Standing>,
    /// Whether the copy's snapshot contains the open transaction.
    in_copy: bool,
    /// Whether the open transaction is captured, going by its tag and its path.
    taken: bool,
    messages: Option<Waiting>,
    /// The source's time as of the position, or nothing where the source has said that there is no more.
    behind_since: Option<Time>,
    /// The position in the commit under way.
    committing: Option<Position>,
    last_commit: Instant,
}

impl Capture<'_> {
    pub async fn follow(&mut self, until: Option<Position>) -> Result<Ending> {
        let cuts: Vec<_> = self.state.copy.iter().map(|copy| copy.view.horizon).collect();
        let stream = self.source.stream(self.state.position, &cuts).await?;
        self.stage.connected();
        let mut follower = Follower {
            capture: self,
            stream,
            standings: HashMap::new(),
            in_copy: false,
            taken: true,
            messages: None,
            behind_since: None,
            committing: None,
            last_commit: Instant::now(),
        };
        let ending = follower.run(until).await;
        // After a failed rule, what came before it still goes through.
        follower.capture.abandon()?;
        let flushed = follower.flush().await;
        let ending = ending?;
        flushed?;
        follower.stream.close().await?;
        Ok(ending)
    }
}

impl Follower<'_, '_> {
    async fn run(&mut self, until: Option<Position>) -> Result<Ending> {
        let (stage, stop) = (self.capture.stage, self.capture.stage.stop());
        let mut ticks = interval(HEARTBEAT_INTERVAL / 4);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut last_inventory, mut inventoried_rules) = (Instant::now(), self.capture.stage.rules());
        loop {
            while self.messages.is_none() && stage.has_messages(self.capture.state.progress.requests) {
                self.messages = self.capture.waiting_messages(until).await?;
                self.capture.send_if_due(&mut self.messages)?;
                if self.capture.output.is_full() {
                    self.start_commit().await?;
                }
            }
            if until.is_some_and(|until| self.capture.state.position >= until) && self.messages.is_none() {
                return Ok(Ending::Reached);
            }
            let output = &mut self.capture.output;
            let (committing, due) = (output.is_committing(), output.is_due());
            tokio::select! {
                biased;
                () = stop.cancelled() => return Ok(Ending::Interrupted),
                committed = output.committed(), if committing => {
                    committed?;
                    self.acknowledge().await?;
                }
                _ = ticks.tick() => {
                    if self.last_commit.elapsed() >= HEARTBEAT_INTERVAL {
                        self.heartbeat()?;
                        self.start_commit().await?;
                    }
                    // New rules may let in a table that has never been copied.
                    let rules = self.capture.stage.rules();
                    let due = last_inventory.elapsed() >= INVENTORY_INTERVAL || !Arc::ptr_eq(&rules, &inventoried_rules);
                    if due && self.capture.open_transaction().is_none() {
                        (last_inventory, inventoried_rules) = (Instant::now(), rules);
                        if !self.capture.uncopied_tables().await?.is_empty() {
                            return Ok(Ending::Interrupted);
                        }
                    }
                }
                () = stage.wait_for_messages(self.capture.state.progress.requests), if self.messages.is_none() => {}
                ready = self.stream.ready() => {
                    ready?;
                    for event in self.stream.read().await? {
                        if !self.take(event).await? {
                            return Ok(Ending::Interrupted);
                        }
                    }
                    if self.capture.output.is_full() {
                        self.start_commit().await?;
                    }
                }
                () = async {}, if due => self.start_commit().await?,
            }
        }
    }

    /// False if the event is a change of a table that must be copied first.
    async fn take(&mut self, event: Event) -> Result<bool> {
        match event {
            Event::Begin(transaction) => {
                self.in_copy = self.capture.state.copy.as_ref().is_some_and(|copy| copy.view.contains(&transaction));
                self.behind_since = Some(transaction.commit_time);
                self.taken = self.capture.takes(&transaction);
                self.capture.begin(transaction);
            }
            Event::Change(_) if !self.taken => self.capture.count_filtered(),
            Event::Change(change) => return self.take_change(change).await,
            Event::Commit(position) => {
                self.capture.finish()?;
                self.capture.state.advance(position);
            }
            Event::Idle(position) => {
                self.behind_since = None;
                self.capture.state.advance(position);
            }
        }
        self.capture.send_if_due(&mut self.messages).map(|()| true)
    }

    async fn take_change(&mut self, change: Change) -> Result<bool> {
        let Some(table) = change.table().map(|table| &table.name) else {
            return self.capture.push(change).map(|()| true);
        };
        let standing = match self.standings.get(table) {
            Some(&standing) => standing,
            None => {
                let (standing, _) = self.capture.state.standing(table);
                if standing == Standing::Uncopied && !self.capture.rules.drops_table(table) {
                    if self.capture.uncopied_tables().await?.iter().any(|uncopied| uncopied.name == *table) {
                        return Ok(false);
                    }
                    tracing::warn!(
                        "passing over changes of {table}, which has since been dropped, detached, renamed or taken out \
                         of `tables`. They count as filtered"
                    );
                }
                *self.standings.entry(table.clone()).or_insert(standing)
            }
        };
        match standing {
            Standing::Copied if self.in_copy => {}
            Standing::Live | Standing::Copied => self.capture.push(change)?,
            // So that the rule which drops it counts it.
            Standing::Uncopied if self.capture.rules.drops_table(table) => self.capture.push(change)?,
            Standing::PartlyCopied | Standing::Uncopied => self.capture.count_filtered(),
        }
        Ok(true)
    }

    fn heartbeat(&mut self) -> Result<()> {
        let capture = &mut *self.capture;
        if capture.open_transaction().is_some() {
            return Ok(());
        }
        let heartbeat = Entry::Heartbeat(Heartbeat {
            source: capture.stage.name.as_str().into(),
            position: capture.state.position,
            time: self.behind_since.unwrap_or_else(Time::now),
        });
        capture.state.progress.pass(&heartbeat);
        capture.output.add(heartbeat)
    }

    async fn start_commit(&mut self) -> Result<()> {
        self.capture.output.start_commit(&self.capture.state).await?;
        self.acknowledge().await?;
        (self.committing, self.last_commit) = (Some(self.capture.state.position), Instant::now());
        Ok(())
    }

    /// Call only when the commit that `committing` speaks of has succeeded.
    async fn acknowledge(&mut self) -> Result<()> {
        let Some(position) = self.committing.take() else { return Ok(()) };
        self.capture.stage.progressed();
        self.stream.acknowledge(position).await
    }

    async fn flush(&mut self) -> Result<()> {
        self.capture.output.commit(&self.capture.state).await?;
        self.stream.acknowledge(self.capture.state.position).await
    }
}
