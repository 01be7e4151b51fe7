//! What one entry of the configuration has while it runs: its queue, rules, requests and status.

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::Arc;

use freshet_config::Route;
use freshet_connector::Database;
use freshet_connector::target::Access;
use freshet_queue::{Cursor, Lease, PendingLease, Queue, StreamReader, TopicSet};
use freshet_rules::{RuleSet, RuleSource};
use freshet_schemas::{Position, Result, Time, Transaction};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::activity::{Activity, Place};
use crate::context::Context;
use crate::control::RequestInbox;
use crate::held_tables::HeldTableMonitor;
use crate::progress::ProgressDelta;
use crate::recovery::RecoverySignals;
use crate::rule_watcher::RuleWatcher;
use crate::status::StageStatus;
use crate::waits::{WaitMonitor, WatchedDatabase};

/// It outlives the attempts of the stage's main loop, each of which opens its own connections.
pub struct Stage {
    pub name: String,
    pub topic_set: TopicSet,
    pub context: Context,
    pub lease: Lease,
    pub status: StageStatus,
    pub requests: RequestInbox,
    /// The ways by which changes reach this stage. A capture has none.
    pub(crate) routes: Vec<Route>,
    pub(crate) queue: Arc<dyn Queue>,
    pub(crate) held_tables: HeldTableMonitor,
    pub(crate) recovery: RecoverySignals,
    rules: RuleWatcher,
    database: watch::Sender<Option<WatchedDatabase>>,
    /// The stop token of the running attempt.
    stop: watch::Sender<CancellationToken>,
}

impl Stage {
    pub fn new(context: Context, name: &str, topic_set: TopicSet, rule_file: Option<&PathBuf>) -> Result<Self> {
        Self::with_rules(context, name, topic_set, RuleSource::new(rule_file, false))
    }

    pub fn with_rules(context: Context, name: &str, topic_set: TopicSet, rules: RuleSource) -> Result<Self> {
        let status = StageStatus::new(name, context.health.clone());
        let rules = RuleWatcher::start(rules, &status);
        status.set_rules_error(rules.as_ref().err().map(ToString::to_string));
        let rules = rules?;
        let queue = context.queues.of(name)?;
        Ok(Self {
            name: name.to_owned(),
            lease: Lease::default(),
            routes: Vec::new(),
            requests: RequestInbox::new(queue.clone(), &topic_set),
            held_tables: HeldTableMonitor::new(context.clone(), status.clone(), rules.subscribe()),
            recovery: RecoverySignals::default(),
            database: watch::Sender::new(None),
            stop: watch::Sender::new(context.stop.clone()),
            topic_set,
            context,
            status,
            queue,
            rules,
        })
    }

    /// Tells a staging or an apply where its changes come from, so that it can ask for copies of its own.
    #[must_use]
    pub fn with_routes(mut self, routes: &[Route]) -> Self {
        self.routes = routes.to_vec();
        for route in routes {
            let audience = route.audience(&self.name);
            self.held_tables.audiences.insert(route.capture.clone(), audience);
        }
        self
    }

    pub fn queue(&self) -> &dyn Queue {
        &*self.queue
    }

    /// Notes a step that may take long, until the result is dropped. `doing` is a phrase such as "writing to t".
    pub fn activity(&self, place: Place, doing: impl Into<Cow<'static, str>>) -> Activity {
        self.status.activities.begin(place, doing.into())
    }

    /// Names the database that is asked why a step takes long. Call it for each attempt, with that attempt's tag.
    pub fn watch_database(&self, database: Arc<dyn Database>, application: String, access: Access) {
        self.database.send_replace(Some(WatchedDatabase {
            database,
            application,
            access,
        }));
    }

    pub(crate) fn wait_monitor(&self) -> WaitMonitor {
        WaitMonitor::new(self.status.clone(), self.database.subscribe())
    }

    /// Takes the first step towards writing the entry's stream.
    pub async fn pending_lease(&self) -> Result<PendingLease<'_>> {
        self.queue.prepare_writer(&self.topic_set)?;
        PendingLease::new(self.queue(), &self.topic_set, &self.lease).await
    }

    /// Reads the stream of the entry `name` from a committed cursor. The stream is created if it does not exist yet.
    pub async fn read(&self, name: &str, cursor: Option<Cursor>) -> Result<StreamReader> {
        let queue = self.context.queues.of(name)?;
        let input = TopicSet::stream(self.context.prefix(), name);
        queue.create(&input).await?;
        self.status.set_committed_cursor(name, cursor);
        StreamReader::open(&*queue, &input, cursor, Some(&self.topic_set.owner)).await
    }

    /// Returns a token that is cancelled when the stage is to stop or pause.
    pub fn stop(&self) -> CancellationToken {
        self.stop.borrow().clone()
    }

    /// Makes the stop token for a new attempt.
    pub(crate) fn renew_stop(&self) -> CancellationToken {
        let stop = self.context.stop.child_token();
        self.stop.send_replace(stop.clone());
        stop
    }

    /// Returns the transaction for a user message. `after` is the offset after its request in the control topic.
    pub fn transaction_of_message(&self, after: i64, position: Position, sent_at: Option<Time>) -> Transaction {
        let mut transaction = Transaction::new(&self.name, format!("send-{after}"), position, Time::now());
        if let Some(time) = sent_at {
            transaction.set_sent_at(time);
        }
        transaction
    }

    pub fn rules(&self) -> Arc<RuleSet> {
        self.rules.current()
    }

    /// Returns a receiver that always has the rules that are in effect.
    pub fn rules_in_effect(&self) -> watch::Receiver<Arc<RuleSet>> {
        self.rules.subscribe()
    }

    /// Call when all connections are open. A stage that is waiting stays so, until its error has failed to come back.
    pub fn connected(&self) {
        self.recovery.notify_connected();
        self.status.finish_starting();
    }

    /// Call when the checkpoint has moved, which shows that any earlier error is over.
    pub fn progressed(&self) {
        self.recovery.set_checkpoint_moved();
        self.connected();
        self.status.finish_waiting();
    }

    /// Publishes what a commit has added. Call it only once that commit has succeeded.
    pub fn record_commit(&self, delta: ProgressDelta) {
        self.held_tables.set_committed_lineage(delta.lineage);
        self.status.add_progress(delta.reached, &delta.counters);
        if !delta.counters.is_empty() {
            self.recovery.set_change_committed();
        }
    }
}
