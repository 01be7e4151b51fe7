//! Keeps one entry of the configuration running.
//!
//! There is one way to recover: drop every connection and start again from the checkpoint, as after a crash.
//! So the path that a lost connection takes is the one that the kill tests cover.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use freshet_queue::{Cursor, Mark, Outlet, Queue};
use freshet_rules::{RuleFile, RuleSet};
use freshet_schemas::{Fault, Result, Severity};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::{Once, REPORT_INTERVAL, Report, State};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
/// How long `--once` retries without getting anywhere.
const ONCE_PATIENCE: Duration = Duration::from_secs(20);
/// How long a stage may take to finish its commit when told to stop. Cutting it off loses nothing.
const STOP_GRACE: Duration = Duration::from_secs(5);
const RULES_POLL: Duration = Duration::from_millis(200);

/// What the stages of one process share.
#[derive(Clone)]
pub struct Context {
    pub queue: Arc<dyn Queue>,
    pub prefix: String,
    pub stop: CancellationToken,
    pub once: Option<Once>,
}

impl Context {
    /// Returns when `--once` is done with a stream that has been read up to `cursor`. Otherwise it never does.
    pub async fn drained(&self, stream: &str, cursor: Option<Cursor>) -> Result<()> {
        match &self.once {
            Some(once) => once.drained(stream, cursor).await,
            None => std::future::pending().await,
        }
    }

    /// Tells the readers of a stream under `--once` that it ends here.
    pub fn finish(&self, stream: &str, end: Mark) {
        self.once.iter().for_each(|once| once.finish(stream, end));
    }
}

pub struct Stage {
    pub name: String,
    pub outlet: Outlet,
    pub context: Context,
    rules: watch::Receiver<Arc<RuleSet>>,
    report: watch::Sender<Report>,
    progressed: AtomicBool,
    connections: Notify,
    _rule_watcher: Option<AbortOnDropHandle<()>>,
}

impl Stage {
    /// Fails on a broken rule file: at the start there are no last good rules to keep.
    pub fn new(context: Context, name: &str, outlet: Outlet, rule_file: Option<&PathBuf>) -> Result<Self> {
        let report = watch::Sender::new(Report::starting());
        let (file, first) = rule_file.cloned().map(RuleFile::load).transpose()?.unzip();
        let (loaded, rules) = watch::channel(first.unwrap_or_default());
        let watcher = file.map(|file| tokio::spawn(watch_rules(file, loaded, report.clone()).in_current_span()));
        Ok(Self {
            name: name.to_owned(),
            outlet,
            context,
            rules,
            report,
            progressed: AtomicBool::new(false),
            connections: Notify::new(),
            _rule_watcher: watcher.map(AbortOnDropHandle::new),
        })
    }

    pub fn queue(&self) -> &dyn Queue {
        &*self.context.queue
    }

    /// The stream of the entry `name`, created if its writer has not started yet.
    pub async fn input(&self, name: &str) -> Result<Outlet> {
        let input = Outlet::stream(&self.context.prefix, name);
        self.queue().create(&input).await?;
        Ok(input)
    }

    pub fn rules(&self) -> Arc<RuleSet> {
        self.rules.borrow().clone()
    }

    pub fn set_state(&self, state: State, detail: Option<String>) {
        self.report.send_if_modified(|report| {
            report.detail = detail;
            std::mem::replace(&mut report.state, state) != state
        });
    }

    /// Logs those that are new.
    pub fn set_warnings(&self, warnings: Vec<String>) {
        self.report.send_if_modified(|report| {
            warnings
                .iter()
                .filter(|warning| !report.warnings.contains(warning))
                .for_each(|new| tracing::warn!("{new}"));
            std::mem::replace(&mut report.warnings, warnings) != report.warnings
        });
    }

    /// Call when the checkpoint has moved: whatever fault came before is over.
    pub fn progressed(&self) {
        self.progressed.store(true, Ordering::Relaxed);
        self.connected();
        self.stop_waiting();
    }

    fn stop_waiting(&self) {
        if self.report.borrow().state == State::Waiting {
            tracing::info!("running again");
            self.set_state(State::Running, None);
        }
    }

    /// Call when all connections stand. A stage that was waiting still is, until the fault has failed to come back.
    pub fn connected(&self) {
        self.connections.notify_waiters();
        if self.report.borrow().state == State::Starting {
            tracing::info!("running");
            self.set_state(State::Running, None);
        }
    }

    /// Runs `attempt` until it returns, or fails in a way that another try cannot cure.
    pub async fn supervise<F: Future<Output = Result<()>>>(&self, attempt: impl Fn() -> F) -> Result<()> {
        let (queue, outlet, mut reports) = (self.context.queue.clone(), self.outlet.clone(), self.report.subscribe());
        let reporter = AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                let report = reports.borrow_and_update().clone();
                report.post(&*queue, &outlet).await;
                let _ = timeout(REPORT_INTERVAL, reports.changed()).await;
            }
        }));
        let cut_off = async {
            self.context.stop.cancelled().await;
            sleep(STOP_GRACE).await;
        };
        let outcome = tokio::select! {
            outcome = self.retry(attempt) => outcome,
            () = cut_off => Ok(()),
        };
        reporter.abort();
        let _ = reporter.await;
        match &outcome {
            Ok(()) => self.set_state(State::Stopped, None),
            Err(fault) => self.set_state(State::Failed, Some(fault.message.clone())),
        }
        let report = self.report.borrow().clone();
        let _ = timeout(REPORT_INTERVAL, report.post(self.queue(), &self.outlet)).await;
        outcome
    }

    async fn retry<F: Future<Output = Result<()>>>(&self, attempt: impl Fn() -> F) -> Result<()> {
        let (mut backoff, mut failing_since) = (FIRST_BACKOFF, None);
        let mut rules = self.rules.clone();
        loop {
            rules.mark_unchanged();
            let connected = self.connections.notified();
            let recovery = async {
                connected.await;
                sleep(LONGEST_BACKOFF).await;
                self.stop_waiting();
                std::future::pending().await
            };
            let outcome = tokio::select! {
                outcome = async { self.queue().create(&self.outlet).await.map(|()| attempt())?.await } => outcome,
                never = recovery => never,
            };
            let fault = match outcome {
                Err(fault) if fault.severity == Severity::Passing => fault,
                other => return other,
            };
            if self.progressed.swap(false, Ordering::Relaxed) {
                (backoff, failing_since) = (FIRST_BACKOFF, None);
            }
            if self.context.once.is_some() && failing_since.get_or_insert_with(Instant::now).elapsed() > ONCE_PATIENCE {
                return Err(Fault::fatal(fault.message));
            }
            tracing::warn!("{fault}. Trying again in {backoff:?}");
            self.set_state(State::Waiting, Some(fault.message));
            tokio::select! {
                () = sleep(backoff) => backoff = LONGEST_BACKOFF.min(backoff * 2),
                Ok(()) = rules.changed() => {}
                () = self.context.stop.cancelled() => return Ok(()),
            }
        }
    }
}

async fn watch_rules(mut file: RuleFile, loaded: watch::Sender<Arc<RuleSet>>, report: watch::Sender<Report>) {
    loop {
        sleep(RULES_POLL).await;
        let error = match file.poll(Instant::now()) {
            None => continue,
            Some(Ok(rules)) => {
                loaded.send_replace(rules);
                tracing::info!("new rules are in effect");
                None
            }
            Some(Err(fault)) => {
                tracing::error!("{fault}. The last good rules stay in effect");
                Some(fault.message)
            }
        };
        report.send_modify(|report| report.rules_error = error);
    }
}
