//! The entries between an apply's sources and its target: their rules, and how far each has got.

use std::collections::HashMap;
use std::time::Duration;

use freshet_config::{ApplyConfig, CaptureConfig, Config};
use freshet_queue::{Checkpoint, Cursor, Mark, Outlet};
use freshet_rules::{Evaluator, RuleFile};
use freshet_runtime::{Errand, Report, Request, State, StreamState};
use freshet_schemas::{Change, Result, Shape, Transaction};

use super::Comparer;

const POLL: Duration = Duration::from_millis(100);

pub(super) struct Route<'a> {
    config: &'a Config,
    /// Each stream and the entry that reads it, every one before its reader's.
    pub hops: Vec<(&'a str, &'a str)>,
    /// By entry: its rules as the stage runs them, and so that they give the same result at any time.
    rules: HashMap<&'a str, [Evaluator; 2]>,
}

impl<'a> Route<'a> {
    pub fn new(config: &'a Config, apply: &'a ApplyConfig) -> Result<Self> {
        let (mut hops, mut next) = (vec![(apply.from.as_str(), apply.name.as_str())], 0);
        while let Some(&(stream, _)) = hops.get(next) {
            let inputs =
                config.stagings.iter().filter(|staging| staging.name == stream).flat_map(|staging| &staging.from);
            hops.extend(inputs.map(|input| (input.as_str(), stream)));
            next += 1;
        }
        hops.reverse();
        let mut rules = HashMap::new();
        for (name, file) in config.entries().filter(|(name, _)| hops.iter().any(|hop| [hop.0, hop.1].contains(name))) {
            let own = file.cloned().map(RuleFile::load).transpose()?.map(|(_, rules)| rules).unwrap_or_default();
            rules.insert(name, [Evaluator::new(own.clone()), Evaluator::steady(own)]);
        }
        Ok(Self { config, hops, rules })
    }

    pub fn captures(&self) -> impl Iterator<Item = &'a CaptureConfig> {
        self.config.captures.iter().filter(|capture| self.hops.iter().any(|(stream, _)| *stream == capture.name))
    }

    /// This entry, and those after it.
    pub fn from(&self, entry: &'a str) -> Vec<&'a str> {
        let reader = |entry: &&str| self.hops.iter().find(|(stream, _)| stream == entry).map(|(_, reader)| *reader);
        std::iter::successors(Some(entry), reader).collect()
    }

    pub fn shape(&self, entries: &[&str], table: &Shape) -> Result<Option<Shape>> {
        let step =
            |table: Option<Shape>, entry: &&str| table.map_or(Ok(None), |table| self.rules[entry][0].shape(&table));
        entries.iter().try_fold(Some(table.clone()), step)
    }

    pub fn run(
        &mut self,
        entries: &[&str],
        transaction: &Transaction,
        change: Change,
        steady: bool,
    ) -> Result<Option<Change>> {
        entries.iter().try_fold(Some(change), |change, entry| match (change, self.rules.get_mut(*entry)) {
            (Some(change), Some(rules)) => rules[usize::from(steady)].run(transaction, change),
            _ => Ok(None),
        })
    }

    /// The name under which a column arrives, if it does.
    pub fn column(&self, entries: &[&str], table: &Shape, name: &str) -> Option<String> {
        let pass = |(table, name): (Shape, String), entry: &&str| {
            let rules = &self.rules[entry][0];
            rules.shape(&table).ok()?.zip(rules.column(&table, &name))
        };
        entries.iter().try_fold((table.clone(), name.to_owned()), pass).map(|(_, name)| name)
    }

    pub fn is_handled(&self, apply: &str, table: &Shape) -> bool {
        self.rules[apply][0].rules().handles_rows(&table.name)
    }

    pub fn has_transforms(&self, entries: &[&str]) -> bool {
        entries.iter().any(|entry| self.rules[entry][0].rules().has_transforms())
    }
}

impl Comparer<'_> {
    pub(super) async fn cursor(&mut self) -> Result<Option<Cursor>> {
        Ok(self.ledger.state().await?.and_then(|state| state.cursor))
    }

    pub(super) async fn checkpoint(&self, stream: &str) -> Result<Option<Checkpoint<StreamState>>> {
        Checkpoint::read(&*self.queues.of(stream)?, &Outlet::of(self.config, stream)).await
    }

    /// How far `reader` has committed its reading of `stream`.
    pub(super) async fn cursor_of(&mut self, stream: &str, reader: &str) -> Result<Option<Cursor>> {
        if reader == self.apply.name {
            return self.cursor().await;
        }
        Ok(self.checkpoint(reader).await?.and_then(|checkpoint| checkpoint.state.inputs.get(stream).copied()))
    }

    async fn is_running(&self, entry: &str) -> Result<bool> {
        let report = Report::read(&*self.queues.of(entry)?, &Outlet::of(self.config, entry)).await?;
        Ok(report.is_some_and(|report| matches!(report.state, State::Starting | State::Copying | State::Running)))
    }

    /// Waits until the capture has sent all that its source has committed. False if it is not running.
    pub(super) async fn flush(&self, capture: &str) -> Result<bool> {
        if !self.is_running(capture).await? {
            return Ok(false);
        }
        let (queue, outlet) = (self.queues.of(capture)?, Outlet::of(self.config, capture));
        let earlier = queue.end(&outlet.control()).await?;
        Request::Errand(Errand::Flush).leave(&*queue, &outlet).await?;
        while self.checkpoint(capture).await?.is_none_or(|checkpoint| checkpoint.state.progress.requests <= earlier) {
            if !self.is_running(capture).await? {
                return Ok(false);
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(true)
    }

    /// Waits until apply has all that the captures have sent. False if a stage on the way is not running.
    pub(super) async fn catch_up(&mut self) -> Result<bool> {
        let mut is_caught_up = true;
        for (stream, reader) in self.route.hops.clone() {
            let end = self.checkpoint(stream).await?.map(|checkpoint| checkpoint.end);
            while !has_read(self.cursor_of(stream, reader).await?, end) {
                if !self.is_running(reader).await? {
                    is_caught_up = false;
                    break;
                }
                tokio::time::sleep(POLL).await;
            }
        }
        Ok(is_caught_up)
    }
}

pub(super) fn has_read(cursor: Option<Cursor>, end: Option<Mark>) -> bool {
    cursor.map_or(0, |cursor| cursor.mark.sequence) >= end.map_or(0, |end| end.sequence)
}
