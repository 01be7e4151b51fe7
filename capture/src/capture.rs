//! The loop of a capture, which wires its parts together: it follows the source's changes, and takes a snapshot
//! whenever a table has changed or needs copying.
//!
//! A commit starts as soon as the source has nothing more to read and the previous commit is done. So a lone change
//! does not wait, and under load the commits grow instead of multiplying.

use std::time::Duration;

use freshet_config::CaptureConfig;
use freshet_connector::source::{Event, SnapshotBoundary};
use freshet_runtime::{Activity, Place, Stage, State};
use freshet_schemas::{Change, Position, Result, crash_point};
use tokio::time::{MissedTickBehavior, interval};

use crate::output::Output;
use crate::registry::TableRegistry;
use crate::requests::PendingRequests;
use crate::router::ChangeRouter;
use crate::schema::{SchemaTracker, describe_whole_schema, send_objects, send_whole_schema};
use crate::sent_row::SentRow;
use crate::snapshot::{CopyStep, CopyTurn, Snapshotter, TableCopy};
use crate::source::{CaptureSource, EventReader};
use crate::startup::Connections;

/// While nothing is captured, a heartbeat carries the position on, so that the source can release its log.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);

/// How far to follow the source's changes.
#[derive(Clone, Copy)]
enum Goal<'a> {
    /// Until a snapshot is due, or up to the position at which `--once` ends.
    SnapshotDue { end: Option<Position> },
    /// Up to the first transaction that the snapshot does not contain.
    SnapshotBoundary(&'a SnapshotBoundary),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Done,
    /// The stage is stopping, or the turn of a copy is over.
    Interrupted,
}

pub(crate) struct Capture<'a> {
    stage: &'a Stage,
    config: &'a CaptureConfig,
    source: CaptureSource,
    events: EventReader<'a>,
    registry: TableRegistry,
    router: ChangeRouter<'a>,
    schema_tracker: SchemaTracker<'a>,
    snapshotter: Snapshotter<'a>,
    requests: PendingRequests<'a>,
    output: Output<'a>,
    /// It lasts from a source transaction's begin to its commit.
    reading_transaction: Option<Activity>,
}

impl<'a> Capture<'a> {
    pub fn new(stage: &'a Stage, config: &'a CaptureConfig, connections: Connections) -> Self {
        let state = connections.state;
        let visibility_test = connections.source.visibility_test();
        Self {
            stage,
            config,
            source: connections.source,
            events: EventReader::new(stage, connections.stream),
            registry: connections.registry,
            router: ChangeRouter::new(config, visibility_test),
            schema_tracker: SchemaTracker::new(stage, config, visibility_test, state.schema),
            snapshotter: Snapshotter::new(stage, config, visibility_test, state.unconfirmed_commits),
            requests: PendingRequests::new(stage, config),
            output: Output::new(stage, config, connections.writer, state.stream, state.progress),
            reading_transaction: None,
        }
    }

    pub async fn run(mut self) -> Result<()> {
        let worked = self.work().await;
        // After a failed rule, what came before it still goes through.
        self.output.save_registry(&mut self.registry)?;
        self.output.abandon();
        let flushed = self.flush().await;
        let outcome = worked?;
        flushed?;
        self.events.close().await?;
        if outcome == Outcome::Done {
            self.stage.context.finish(&self.stage.name, self.output.end());
        }
        Ok(())
    }

    /// Returns `Done` only under `--once`, after the last change has been sent.
    async fn work(&mut self) -> Result<Outcome> {
        let end = match self.stage.context.once {
            Some(_) => {
                let _reading = self.stage.activity(Place::Database, "reading the source's position");
                Some(self.source.current_position().await?)
            }
            None => None,
        };
        self.stage.connected();
        while !self.is_stopping() {
            let followed = self.follow(Goal::SnapshotDue { end }).await?;
            if followed == Outcome::Done && self.is_snapshot_due() {
                self.take_snapshot().await?;
            } else if !self.is_stopping() {
                if self.needs_snapshot() {
                    tracing::warn!(
                        "a copy is left to the next run, since a commit still waits for a synchronous standby"
                    );
                }
                // A reader notices a gap only at the next message, and would otherwise wait for what is gone.
                self.output.heartbeat(self.events.source_time());
                return Ok(Outcome::Done);
            }
        }
        Ok(Outcome::Interrupted)
    }

    fn is_stopping(&self) -> bool {
        self.stage.stop().is_cancelled()
    }

    /// Whether a table's definition must be read, or a table waits for its copy.
    fn needs_snapshot(&self) -> bool {
        let unsettled = self.schema_tracker.unsettled_tables();
        self.schema_tracker.needs_snapshot()
            || self.output.is_whole_schema_due()
            || !self.registry.copying().is_subset(unsettled)
    }

    fn is_snapshot_due(&self) -> bool {
        self.needs_snapshot() && self.snapshotter.may_try_snapshot()
    }

    /// Reads, handles and commits events. It ends between transactions, unless the stage is stopping.
    async fn follow(&mut self, goal: Goal<'_>) -> Result<Outcome> {
        let stage = self.stage;
        let stop = stage.stop();
        let mut ticks = interval(HEARTBEAT_INTERVAL / 4);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            loop {
                if !self.output.is_in_transaction() {
                    if let Goal::SnapshotDue { .. } = goal {
                        self.work_between_transactions().await?;
                    }
                    if self.has_reached(goal) {
                        return Ok(Outcome::Done);
                    }
                }
                let Some((event, sent_row)) = self.events.next_event() else {
                    break;
                };
                self.handle(event, sent_row.as_ref()).await?;
            }
            if self.output.is_full() || self.output.is_early_commit_due() {
                self.start_commit().await?;
            }

            let takes_requests = matches!(goal, Goal::SnapshotDue { .. })
                && self.requests.is_empty()
                && !self.output.is_in_transaction();
            let request_offset = self.output.request_offset();
            let is_committing = self.output.is_committing();
            let is_commit_due = self.output.is_commit_due();
            let pacing_delay = self.output.pacing_delay();
            tokio::select! {
                biased;
                () = stop.cancelled() => return Ok(Outcome::Interrupted),
                committed = self.output.committed(), if is_committing => {
                    committed?;
                    self.events.acknowledge_commit().await?;
                }
                _ = ticks.tick() => self.tick().await?,
                () = stage.requests.wait(request_offset), if takes_requests => {}
                ready = self.events.ready() => {
                    ready?;
                    self.events.read(&self.registry).await?;
                }
                () = pacing_delay, if is_commit_due => self.start_commit().await?,
            }
        }
    }

    fn has_reached(&self, goal: Goal<'_>) -> bool {
        let position = self.output.position();
        match goal {
            Goal::SnapshotBoundary(boundary) => {
                let next = self.events.next_transaction();
                next.is_some_and(|next| !self.snapshotter.contains(boundary, next)) || position >= boundary.position
            }
            Goal::SnapshotDue { end } => {
                let is_at_end = end.is_some_and(|end| position >= end) && self.requests.is_empty();
                let awaits_snapshot = || self.needs_snapshot() && !self.snapshotter.has_waited_too_long();
                self.is_snapshot_due() || (is_at_end && !awaits_snapshot())
            }
        }
    }

    /// Hands an event to the part that deals with it.
    async fn handle(&mut self, event: Event, sent_row: Option<&SentRow>) -> Result<()> {
        let registry = &mut self.registry;
        let output = &mut self.output;
        match event {
            Event::Begin(transaction) => {
                self.reading_transaction = Some(self.stage.activity(Place::Database, "reading a large transaction"));
                self.events.set_behind(transaction.commit_time);
                self.snapshotter.note_commit(&transaction);
                output.begin(registry, transaction)?;
            }
            Event::Change(Change::Objects(change)) => {
                let may_lack_table = self.schema_tracker.is_catalog_check_due() || self.schema_tracker.needs_snapshot();
                send_objects(self.config, registry, output, may_lack_table, *change)?;
            }
            Event::Change(change) => self.router.route(registry, output, change, sent_row).await?,
            Event::Gap(id) => self.router.handle_gap(registry, output, id),
            Event::Schema(event) => self.schema_tracker.handle_definition(registry, output, *event)?,
            Event::Dropped(ids) => self.schema_tracker.handle_drop(registry, output, ids)?,
            Event::UndescribedObjects => output.request_whole_schema(),
            Event::InventoryChanged => self.schema_tracker.request_catalog_check(),
            Event::Commit(position, token) => {
                self.reading_transaction = None;
                output.finish(registry)?;
                output.advance(position, token);
            }
            Event::Reached(position, token) => output.advance(position, Some(token)),
            Event::Idle(position) => {
                self.events.set_caught_up();
                output.advance(position, None);
                output.note_caught_up();
            }
        }
        Ok(())
    }

    /// Checks the source's catalog and runs control requests, if either is due.
    async fn work_between_transactions(&mut self) -> Result<()> {
        loop {
            let offset = self.output.request_offset();
            if self.requests.can_read(offset) {
                let _reading = self.stage.activity(Place::Database, "taking up a request");
                self.requests.read(offset, &mut self.source).await?;
                if self.requests.concern_tables() {
                    self.schema_tracker.request_catalog_check();
                }
            }
            if self.schema_tracker.is_catalog_check_due() {
                let _reading = self.stage.activity(Place::Database, "looking at the source's tables");
                self.schema_tracker
                    .check_catalog(&mut self.registry, &mut self.output, &mut self.source)
                    .await?;
                let due = self.source.due_position().await?;
                self.events.set_awaiting_log(due > Some(self.output.position()));
            }
            // If a snapshot is needed, the requests run after it, when the registry has all tables.
            if self.schema_tracker.needs_snapshot() || !self.requests.are_due(self.output.position()) {
                return Ok(());
            }
            self.requests.run(&mut self.registry, &mut self.output).await?;
            self.start_commit().await?;
        }
    }

    async fn tick(&mut self) -> Result<()> {
        self.schema_tracker.schedule_catalog_check(self.events.source_time());
        if self.events.time_since_commit() >= HEARTBEAT_INTERVAL {
            self.output.heartbeat(self.events.source_time());
            self.start_commit().await?;
        }
        Ok(())
    }

    /// Takes a snapshot, follows the stream up to it, and then sends schema changes and rows from it.
    async fn take_snapshot(&mut self) -> Result<()> {
        self.events.set_awaiting_log(false);
        let preparing = self.stage.activity(Place::Database, "preparing a copy");
        let mut snapshot = self.source.snapshot(&self.registry).await?;
        self.snapshotter.confirm_commits(snapshot.boundary.visibility.as_ref());
        if self.snapshotter.has_unconfirmed_commits() {
            self.snapshotter.postpone();
            return Ok(());
        }
        self.snapshotter.end_postponement();

        // The sooner it is read, the less likely it is to be altered meanwhile.
        let mut schema = describe_whole_schema(&mut self.output, &mut snapshot).await?;
        self.events.split_at(snapshot.boundary.position);
        let followed = self.follow(Goal::SnapshotBoundary(&snapshot.boundary)).await?;
        if followed == Outcome::Interrupted {
            return Ok(());
        }
        let registry = &mut self.registry;
        self.schema_tracker
            .reconcile(registry, &mut self.output, &mut snapshot)
            .await?;
        // The waiting requests are due, since the snapshot is later than their position.
        self.requests.run(registry, &mut self.output).await?;
        if schema.is_none() {
            schema = describe_whole_schema(&mut self.output, &mut snapshot).await?;
        }
        send_whole_schema(self.config, registry, &mut self.output, schema)?;

        self.output.note_held_recoveries(registry);
        let held = self.output.held_tables();
        let unsettled = self.schema_tracker.unsettled_tables();
        let turn = self
            .snapshotter
            .begin_turn(registry, snapshot, &held, unsettled)
            .await?;
        drop(preparing);
        match turn {
            Some(turn) => self.copy_tables(turn).await,
            None => Ok(()),
        }
    }

    async fn copy_tables(&mut self, mut turn: CopyTurn<'a>) -> Result<()> {
        while let Some(copy) = turn.next_table(&mut self.registry, &mut self.output).await? {
            let outcome = self.copy_table(copy).await?;
            if outcome == Outcome::Interrupted || turn.is_over() {
                break;
            }
        }
        if !self.needs_snapshot() {
            self.stage.status.set_state(State::Running, None);
        }
        Ok(())
    }

    async fn copy_table(&mut self, mut copy: TableCopy<'_>) -> Result<Outcome> {
        let is_complete = loop {
            match copy.step(&mut self.registry, &mut self.output).await? {
                CopyStep::RowsRead => {}
                CopyStep::TurnOver => break false,
                CopyStep::Complete => break true,
            }
            copy.show_progress();
            self.commit_during_copy().await?;
            if self.is_stopping() {
                break false;
            }
        };
        copy.show_progress();
        self.commit_during_copy().await?;
        let is_stopping = self.is_stopping();
        if is_complete {
            copy.clear_progress();
        }
        Ok(if is_complete && !is_stopping {
            Outcome::Done
        } else {
            Outcome::Interrupted
        })
    }

    async fn commit_during_copy(&mut self) -> Result<()> {
        if self.output.is_full() || !self.output.is_busy() {
            self.start_commit().await?;
        }
        crash_point("copying");
        Ok(())
    }

    /// Waits for the commit in flight, starts the next one, and acknowledges the first.
    async fn start_commit(&mut self) -> Result<()> {
        self.schema_tracker.report_warnings(&self.registry);
        self.output.save_registry(&mut self.registry)?;
        if self.snapshotter.unconfirmed_commits().is_long() {
            let _reading = self.stage.activity(Place::Database, "reading the source's position");
            let token = self.source.current_visibility().await?;
            self.snapshotter.confirm_commits(token.as_ref());
        }
        self.output
            .start_commit(self.schema_tracker.state(), self.snapshotter.unconfirmed_commits())
            .await?;
        self.events.acknowledge_commit().await?;
        self.events.expect_commit(self.output.take_commit_summary());
        Ok(())
    }

    /// Commits all that is left, waits for that, and acknowledges it.
    async fn flush(&mut self) -> Result<()> {
        self.schema_tracker.report_warnings(&self.registry);
        self.output
            .start_commit(self.schema_tracker.state(), self.snapshotter.unconfirmed_commits())
            .await?;
        self.output.committed().await?;
        let summary = self.output.take_commit_summary();
        self.events.acknowledge_last_commit(summary).await
    }
}
