//! Retries and discards exceptions, whether or not apply is running.
//!
//! Each is one transaction of the target, which excludes apply's and other desks'. It sees that the exception is still
//! open, writes its rows and closes it. So it is applied once, and apply holds later transactions until it has been.

use freshet_config::ApplyConfig;
use freshet_queue::{Outlet, Queues};
use freshet_rules::{Evaluator, RuleFile};
use freshet_schemas::{Change, Fault, Piece, Result, Time, crash_point};
use serde::Serialize;
use serde_json::{Map, Value as Json, json};

use super::report::blame;
use super::{Edited, Publisher};
use crate::executor::Executor;
use crate::target::Control;
use crate::writer::Queueing;
use crate::{Access, Ledger};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    Applied,
    Discarded,
    AlreadyApplied,
    AlreadyDiscarded,
    /// It is still open, like one that is held.
    Failed,
    Held,
}

#[derive(Debug, Serialize)]
pub struct Outcome {
    pub id: String,
    pub outcome: Fate,
    pub error: Option<String>,
}

pub struct Desk<'a> {
    executor: Executor<'a>,
    publisher: Publisher,
}

/// What a report would say of a retry that has failed, and the exceptions that it waits for.
type Setback = (Map<String, Json>, Vec<i64>);

impl<'a> Desk<'a> {
    /// Apply waits while a desk is open. A chain of held transactions could otherwise grow faster than it is released.
    pub async fn open(queues: &Queues, config: &'a ApplyConfig) -> Result<Self> {
        let rules = config.rules.clone().map(RuleFile::load).transpose()?.map(|(_, rules)| rules).unwrap_or_default();
        let mut ledger = Ledger::open(&queues.config.prefix, config, Access::Write).await?;
        ledger.target.reserve().await?;
        let publisher =
            Publisher::new(queues.of(&config.name)?, Outlet::exceptions(&queues.config.prefix, &config.name));
        let mut desk = Self { executor: Executor::new(config, ledger, Evaluator::new(rules)), publisher };
        desk.publish().await;
        Ok(desk)
    }

    /// The outcomes are safe in the target, so a queue that is down only delays them.
    pub async fn publish(&mut self) {
        if let Err(fault) = self.publisher.publish(&mut self.executor.ledger).await {
            tracing::warn!("{fault}. Apply will publish the outcomes when it can");
        }
    }

    /// The first open exception after this one.
    pub async fn next_open(&mut self, after: i64) -> Result<Option<i64>> {
        self.executor.ledger.next_open(after, false).await
    }

    /// The first one after this that is held behind an exception that is no longer open.
    pub async fn next_released(&mut self, after: i64) -> Result<Option<i64>> {
        self.executor.ledger.next_open(after, true).await
    }

    /// Begins a transaction and gives the report, unless the exception is closed.
    async fn take(&mut self, number: i64) -> Result<Result<Json, Outcome>> {
        self.executor.begin_patiently().await?;
        let ledger = &mut self.executor.ledger;
        let report = ledger.exception(number).await?;
        let outcome = match report["state"].as_str() {
            Some("open") => return Ok(Ok(report)),
            Some("applied") => Fate::AlreadyApplied,
            _ => Fate::AlreadyDiscarded,
        };
        ledger.target.control(Control::Rollback).await?;
        Ok(Err(Outcome { id: ledger.id(number), outcome, error: None }))
    }

    async fn close(&mut self, number: i64, mut report: Json, outcome: Fate) -> Result<Outcome> {
        let ledger = &mut self.executor.ledger;
        (report["state"], report["closed"]) = (json!(outcome), json!(Time::now().to_string()));
        ledger.revise_exception(number, &[], &report).await?;
        // A discarded transaction's changes are nowhere else.
        ledger.forget_exception(number, outcome == Fate::Applied).await?;
        crash_point("retry-before-commit");
        ledger.target.control(Control::Commit).await?;
        crash_point("retry-after-commit");
        Ok(Outcome { id: ledger.id(number), outcome, error: None })
    }

    pub async fn discard(&mut self, number: i64) -> Result<Outcome> {
        match self.take(number).await? {
            Ok(report) => self.close(number, report, Fate::Discarded).await,
            Err(closed) => Ok(closed),
        }
    }

    /// With `edited`, its changes are applied in place of the stored ones. If they fail, the stored ones stay.
    pub async fn retry(&mut self, number: i64, edited: Option<&Edited>) -> Result<Outcome> {
        let mut report = match self.take(number).await? {
            Ok(report) => report,
            Err(closed) => return Ok(closed),
        };
        let Some((blame, waits_for)) = self.attempt(number, &report, edited).await? else {
            report["edited"] = json!(edited.is_some());
            return self.close(number, report, Fate::Applied).await;
        };
        self.executor.start_over().await?;
        let (ledger, error) = (&mut self.executor.ledger, blame["error"].as_str().map(str::to_owned));
        if edited.is_none() {
            blame.into_iter().for_each(|(field, value)| report[field] = value);
            report["retried"] = json!(Time::now().to_string());
            ledger.revise_exception(number, &waits_for, &report).await?;
        }
        ledger.target.control(Control::Commit).await?;
        Ok(Outcome {
            id: ledger.id(number),
            outcome: if waits_for.is_empty() { Fate::Failed } else { Fate::Held },
            error,
        })
    }

    async fn attempt(&mut self, number: i64, report: &Json, edited: Option<&Edited>) -> Result<Option<Setback>> {
        let open = u64::from(self.next_open(0).await?.is_some_and(|first| first < number));
        let (queueing, mut index, mut earlier) = (Queueing { next: number, open, most_open: 1 }, 0, 0);
        loop {
            let ledger = &mut self.executor.ledger;
            let mut piece: Piece = match edited {
                Some(edited) => edited.piece(ledger, number).await?,
                None => ledger.exception_piece(number, index).await?.ok_or_else(|| lost(&ledger.id(number)))?,
            };
            let (count, is_before_rules) = (piece.changes.len(), report["before_rules"] == true);
            // Rules for rows must not run twice. Those for messages only filter.
            let is_due = |change: &Change| is_before_rules || matches!(change, Change::Message(_));
            let admitted = self.executor.admit_where(&mut piece, is_due);
            let failure = match admitted {
                Ok(_) => {
                    let pieces = std::slice::from_ref(&piece);
                    let mut verdicts = match is_before_rules {
                        true => self.executor.write(pieces, queueing).await?,
                        false => self.executor.write_again(pieces, queueing).await?,
                    };
                    verdicts.pop().and_then(Result::err)
                }
                Err(failure) => Some(failure),
            };
            match failure {
                Some(failure) => {
                    return Ok(Some((blame(&self.executor.ledger, &failure, &piece, earlier), failure.waits_for)));
                }
                None if piece.last => return Ok(None),
                None => (index, earlier) = (index + 1, earlier + count),
            }
        }
    }
}

pub(super) fn lost(id: &str) -> Fault {
    Fault::fatal(format!("changes of {id} have been removed from Freshet's tables in the target. Discard it"))
}
