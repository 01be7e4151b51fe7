//! Compares an apply's target with its sources, while both are being written.
//!
//! The source is read, and its rows go through the rules. Once apply has passed that moment, the target is read, in one
//! snapshot with apply's cursor. The stream up to that cursor then says what has become of each row that has changed
//! since the source was read. So lag causes no difference, and a busy row is judged like any other. Where a stage is not
//! running, the rows that its backlog touches are left unjudged.
//!
//! Both sides are sorted in a temporary file, so the databases need not agree on an order, and memory is bounded.

mod judge;
mod repair;
mod round;
mod route;
mod sheet;
mod subject;

use std::collections::VecDeque;

use freshet_apply::{Access, Ledger};
use freshet_config::{ApplyConfig, Config, Method};
use freshet_queue::Queues;
use freshet_schemas::{Pattern, QualifiedName, Result};
pub(crate) use judge::Difference;
pub(crate) use repair::Behind;
use route::Route;
use sheet::Sheet;
pub(crate) use subject::{Subject, Tally};

/// Tables share a wait for apply until they have this many rows, by which the temporary file is bounded too.
const BATCH_ROWS: u64 = 5_000_000;
/// For a table that is altered, emptied or copied meanwhile.
const MOST_ATTEMPTS: usize = 3;
/// Where the stream does not tell every state that a row has had, a difference must show this often.
const ROUNDS_IN_DOUBT: u32 = 3;

/// Takes the results as they come.
pub(crate) trait Observer {
    /// `failure` says why it has not been repaired, if that was tried.
    fn difference(&mut self, subject: &Subject, difference: &Difference, failure: Option<&str>) -> Result<()>;

    fn table(&mut self, subject: &Subject, sequences: Vec<Behind>) -> Result<()>;
}

pub(crate) struct Comparer<'a> {
    config: &'a Config,
    apply: &'a ApplyConfig,
    queues: &'a Queues,
    route: Route<'a>,
    ledger: Ledger,
    sheet: Sheet,
}

impl<'a> Comparer<'a> {
    pub async fn open(config: &'a Config, apply: &'a ApplyConfig, queues: &'a Queues) -> Result<Self> {
        let ledger = Ledger::open(&config.queue.prefix, apply, Access::Look).await?;
        Ok(Self { config, apply, queues, route: Route::new(config, apply)?, ledger, sheet: Sheet::new()? })
    }

    /// No patterns means every table.
    pub async fn run(&mut self, patterns: &[Pattern], repairs: bool, observer: &mut impl Observer) -> Result<()> {
        let mut again: Option<Vec<QualifiedName>> = None;
        for attempt in 1..=MOST_ATTEMPTS {
            let mut waiting = VecDeque::from(self.subjects(patterns).await?);
            waiting.retain(|subject| again.as_ref().is_none_or(|again| again.contains(&subject.name)));
            let mut disturbed = Vec::new();
            while !waiting.is_empty() {
                let (mut batch, is_running) = self.compare_some(&mut waiting).await?;
                if is_running && attempt < MOST_ATTEMPTS {
                    disturbed.extend(batch.iter().filter(|one| one.tally.error.is_some()).map(|one| one.name.clone()));
                    batch.retain(|subject| subject.tally.error.is_none());
                }
                self.conclude(&mut batch, repairs, observer).await?;
            }
            if again.insert(disturbed).is_empty() {
                break;
            }
        }
        Ok(())
    }

    /// Compares the first of the tables, and leaves their differences in the sheet. True if every stage is running.
    async fn compare_some(&mut self, waiting: &mut VecDeque<Subject>) -> Result<(Vec<Subject>, bool)> {
        let polls = self.route.captures().any(|capture| capture.method.is_some_and(Method::polls));
        let rounds = if polls || self.apply.is_two_way { ROUNDS_IN_DOUBT } else { 1 };
        self.sheet = Sheet::new()?;
        let (start, mut batch, mut rows) = (self.cursor().await?, Vec::new(), 0);
        let mut sources = Default::default();
        while rows < BATCH_ROWS
            && let Some(mut subject) = waiting.pop_front()
        {
            self.read_source(&mut subject, &mut sources).await?;
            rows += subject.tally.source_rows;
            batch.push(subject);
        }
        let mut is_running = self.finish_round(&mut batch, start, 0).await?;
        for round in 1..rounds {
            let mut doubtful: Vec<_> = batch.extract_if(.., |subject| subject.tally.differences() > 0).collect();
            if !doubtful.is_empty() {
                let start = self.cursor().await?;
                for subject in &mut doubtful {
                    self.read_source(subject, &mut sources).await?;
                }
                is_running = self.finish_round(&mut doubtful, start, round).await?;
            }
            batch.extend(doubtful);
        }
        batch.sort_by_key(|subject| subject.number);
        Ok((batch, is_running))
    }
}
