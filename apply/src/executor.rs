//! A transaction's way into the target, which the stream and a retry share: rules, origin, holds, rows, records.

use freshet_config::ApplyConfig;
use freshet_databases::origin;
use freshet_rules::{Evaluator, Matches};
use freshet_schemas::{Change, Piece, Result, Transaction};

use crate::exceptions::Parking;
use crate::ledger::Ledger;
use crate::target::Control;
use crate::trouble::Cause;
use crate::writer::{Failure, Queueing, Verdict, Writer};

pub(crate) struct Executor<'a> {
    pub config: &'a ApplyConfig,
    pub ledger: Ledger,
    pub rules: Evaluator,
    /// Whether the open transaction has said where its rows come from.
    stamped: bool,
}

/// What the rules have made of a piece.
#[derive(Default)]
pub(crate) struct Admission {
    pub filtered: u64,
    pub matches: Matches,
}

impl<'a> Executor<'a> {
    pub fn new(config: &'a ApplyConfig, ledger: Ledger, rules: Evaluator) -> Self {
        Self { config, ledger, rules, stamped: false }
    }

    /// All the pieces of one transaction of the target must have the same source and path.
    pub async fn begin(&mut self) -> Result<()> {
        self.stamped = false;
        self.ledger.target.control(Control::Begin).await
    }

    pub async fn start_over(&mut self) -> Result<()> {
        self.ledger.target.control(Control::Rollback).await?;
        // Tables created in that transaction are gone with it.
        self.ledger.target.forget(None);
        self.begin().await
    }

    /// Runs the rules, and takes out the changes that have come home. If a rule fails, the piece stays as it was.
    pub fn admit(&mut self, piece: &mut Piece) -> Result<Admission, Failure> {
        self.admit_where(piece, |_| true)
    }

    /// The same for only some of the changes. The others stay as they are.
    pub fn admit_where(&mut self, piece: &mut Piece, is_due: impl Fn(&Change) -> bool) -> Result<Admission, Failure> {
        let whole = self.rules.can_fail().then(|| piece.changes.clone());
        let changes = std::mem::take(&mut piece.changes);
        let received = changes.len();
        for (index, change) in changes.into_iter().enumerate() {
            if !is_due(&change) {
                piece.changes.push(change);
                continue;
            }
            match self.rules.run(&piece.transaction, change) {
                Ok(passed) => piece.changes.extend(passed.filter(|change| !self.is_home(&piece.transaction, change))),
                Err(fault) => {
                    piece.changes = whole.unwrap_or_default();
                    self.rules.take_matches();
                    return Err(Failure::new(Cause::RuleError.because(fault.message), Some(index)));
                }
            }
        }
        Ok(Admission { filtered: (received - piece.changes.len()) as u64, matches: self.rules.take_matches() })
    }

    fn is_home(&self, transaction: &Transaction, change: &Change) -> bool {
        let mut passed = self.config.homes.iter().filter(|(capture, _)| transaction.path.contains(capture));
        passed.any(|(_, patterns)| {
            let name = change.table().map(|table| self.ledger.name_of(table));
            name.is_some_and(|name| patterns.iter().any(|pattern| pattern.matches(&name)))
        })
    }

    /// Writes whole transactions, or the next piece of a large one, and records the conflicts that were resolved.
    pub async fn write(&mut self, pieces: &[Piece], queueing: Queueing) -> Result<Vec<Verdict>> {
        if let Some(first) = pieces.iter().find(|piece| !piece.changes.is_empty()).filter(|_| !self.stamped) {
            self.ledger.target.stamp(&self.config.tag, &origin::path_after(&first.transaction)).await?;
            self.stamped = true;
        }
        let mut writer = Writer::prepare(&mut *self.ledger.target, self.rules.rules(), pieces).await?;
        if queueing.open > 0 {
            let waits = writer.footprints().iter().flat_map(|footprint| &footprint.waits).map(|(mark, _)| *mark);
            writer.holders = self.ledger.holders(waits.collect(), queueing.next).await?;
        }
        let mut verdicts = writer.write(&mut *self.ledger.target, queueing).await?;
        // The last piece may have gone as sets, while an earlier one left a constraint to be checked.
        if let ([Piece { index: 1.., last: true, .. }], [verdict @ Ok(_)]) = (pieces, verdicts.as_mut_slice())
            && let Err(trouble) = self.ledger.target.check_deferred().await
        {
            *verdict = Err(Failure::new(trouble.refusal()?, None));
        }
        let records = verdicts.iter_mut().flatten().flat_map(|handled| std::mem::take(&mut handled.records));
        self.ledger.record_conflicts(records.collect()).await?;
        Ok(verdicts)
    }

    /// Adds the next piece to an exception, with the marks behind which later transactions are held.
    pub async fn park(&mut self, parking: &mut Parking, piece: Piece) -> Result<()> {
        let mut outlined = None;
        if !parking.is_ruled {
            let outlines = piece.changes.iter().map(|change| self.rules.outline(&piece.transaction, change.clone()));
            let changes = outlines.filter_map(Result::transpose).collect::<Result<_>>()?;
            outlined = Some(Piece { changes, transaction: piece.transaction.clone(), ..piece });
        }
        let marked = std::slice::from_ref(outlined.as_ref().unwrap_or(&piece));
        let mut writer = Writer::prepare(&mut *self.ledger.target, self.rules.rules(), marked).await?;
        let marks = writer.footprints().iter().flat_map(|footprint| footprint.leaves.clone()).collect();
        self.ledger.store_marks(parking.number, marks).await?;
        parking.add(&mut self.ledger, piece).await
    }
}
