//! A transaction's way into the target, which the stream and a retry share: rules, origin, holds, rows, records.

use std::time::{Duration, Instant};

use freshet_config::{ApplyConfig, Mode};
use freshet_databases::origin;
use freshet_rules::{Evaluator, Matches};
use freshet_runtime::Heading;
use freshet_schemas::{Change, Fault, Piece, QualifiedName, Result, SchemaAction, Severity, Shape, Table, Transaction};

use crate::conflict::Settings;
use crate::exceptions::Parking;
use crate::ledger::Ledger;
use crate::modes::Histories;
use crate::rows::{Handled, Leave};
use crate::target::Control;
use crate::trouble::Cause;
use crate::writer::{Failure, Queueing, Verdict, Writer};

const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) struct Executor<'a> {
    pub config: &'a ApplyConfig,
    pub ledger: Ledger,
    pub rules: Evaluator,
    /// Whether the open transaction has said where its rows come from.
    stamped: bool,
    histories: Histories,
    /// Rises whenever the target's tables may no longer be as they were looked up.
    pub catalog_version: u64,
}

/// What the rules have made of a piece.
#[derive(Default)]
pub(crate) struct Admission {
    pub filtered: Vec<Heading>,
    pub matches: Matches,
}

impl<'a> Executor<'a> {
    pub fn new(config: &'a ApplyConfig, ledger: Ledger, rules: Evaluator) -> Self {
        Self { config, ledger, rules, stamped: false, histories: Histories::default(), catalog_version: 0 }
    }

    /// All the pieces of one transaction of the target must have the same source and path.
    pub async fn begin(&mut self) -> Result<()> {
        self.stamped = false;
        self.ledger.target.control(Control::Begin).await
    }

    /// For a command that meets a running apply. On SQLite, waiting for a lock has a time limit.
    pub async fn begin_patiently(&mut self) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        while let Err(fault) = self.begin().await {
            if fault.severity != Severity::Passing || Instant::now() > deadline {
                return Err(fault);
            }
            tokio::time::sleep(PATIENCE / 100).await;
        }
        self.ledger.read_replacing().await
    }

    pub fn settings<'s>(&'s self, table: &'s Table, target_name: &'s QualifiedName) -> Settings<'s> {
        Settings { conflicts: &self.config.conflicts, table, target_name }
    }

    pub fn forget_tables(&mut self) {
        self.ledger.target.forget(None);
        self.catalog_version += 1;
    }

    pub async fn start_over(&mut self) -> Result<()> {
        self.ledger.target.control(Control::Rollback).await?;
        // Tables created in that transaction are gone with it.
        self.forget_tables();
        self.begin().await?;
        self.ledger.read_replacing().await
    }

    /// Runs the rules, and takes out the changes that have come home. If a rule fails, the piece stays as it was.
    pub fn admit(&mut self, piece: &mut Piece) -> Result<Admission, Failure> {
        self.admit_where(piece, |_| true)
    }

    /// The same for only some of the changes. The others stay as they are.
    pub fn admit_where(&mut self, piece: &mut Piece, is_due: impl Fn(&Change) -> bool) -> Result<Admission, Failure> {
        let whole = self.rules.can_fail(&piece.changes).then(|| piece.changes.clone());
        let changes = std::mem::take(&mut piece.changes);
        let mut filtered = Vec::new();
        piece.changes.reserve(changes.len());
        for (index, change) in changes.into_iter().enumerate() {
            if !is_due(&change) {
                piece.changes.push(change);
                continue;
            }
            let entering = Heading::of(&change);
            match self.rules.run(&piece.transaction, change) {
                Ok(passed) => {
                    let passed = passed.filter(|change| !self.is_home(&piece.transaction, change));
                    let (conflicts, ledger) = (&self.config.conflicts, &self.ledger);
                    let has_history = |table: &Shape| {
                        Settings { conflicts, table, target_name: &ledger.name_of(table) }.mode() == Mode::History
                    };
                    match passed.and_then(|change| self.histories.entry(&piece.transaction, change, has_history)) {
                        Some(change) => piece.changes.push(change),
                        None => filtered.push(entering),
                    }
                }
                Err(fault) => {
                    piece.changes = whole.expect("only a piece that has been kept can fail");
                    self.rules.take_matches();
                    return Err(Failure::new(Cause::RuleError.because(fault.message), Some(index)));
                }
            }
        }
        Ok(Admission { filtered, matches: self.rules.take_matches() })
    }

    fn is_home(&self, transaction: &Transaction, change: &Change) -> bool {
        let mut passed = self.config.homes.iter().filter(|(capture, _)| transaction.path.contains(capture));
        passed.any(|(_, patterns)| {
            let name = change.table().map(|table| self.ledger.name_of(table));
            name.is_some_and(|name| patterns.iter().any(|pattern| pattern.matches(&name)))
        })
    }

    /// The same check at the start sees neither a later rule file, nor anything while a database is out of reach.
    pub fn refuse_self_writes<'t>(&self, mut tables: impl Iterator<Item = &'t Shape>) -> Result<()> {
        let own = self.config.own_capture.as_ref();
        let problem = own.and_then(|_| tables.find_map(|table| self.config.self_write(&self.ledger.name_of(table))));
        problem.map_or(Ok(()), |message| Err(Fault { severity: Severity::Rule, message }))
    }

    pub async fn stamp(&mut self, transaction: &Transaction) -> Result<()> {
        if !std::mem::replace(&mut self.stamped, true) {
            self.ledger.target.stamp(&self.config.tag, &origin::path_after(transaction)).await?;
        }
        Ok(())
    }

    /// Writes whole transactions, or the next piece of a large one, and records the conflicts that were resolved.
    /// Only the last may have a schema change.
    pub async fn write(&mut self, pieces: &[Piece], queueing: Queueing) -> Result<Vec<Verdict>> {
        let verdicts = self.write_again(pieces, queueing).await?;
        self.keep_lists(&pieces[..verdicts.len()]).await.map(|()| verdicts)
    }

    /// The same for a retry. The reloads have had its keys in their place, and one that began later must not get them.
    pub async fn write_again(&mut self, pieces: &[Piece], queueing: Queueing) -> Result<Vec<Verdict>> {
        let mut verdicts = self.write_unrecorded(pieces, queueing).await?;
        self.record(verdicts.iter_mut().flatten()).await.map(|()| verdicts)
    }

    /// Records are numbered, so those of earlier transactions must be visible by now.
    pub async fn record(&mut self, handled: impl IntoIterator<Item = &mut Handled>) -> Result<()> {
        let records = Vec::from_iter(handled.into_iter().flat_map(|handled| std::mem::take(&mut handled.records)));
        self.ledger.record_conflicts(records).await
    }

    pub async fn write_unrecorded(&mut self, pieces: &[Piece], queueing: Queueing) -> Result<Vec<Verdict>> {
        self.refuse_self_writes(pieces.iter().flat_map(|piece| &piece.changes).filter_map(Change::table))?;
        if let Some(first) = pieces.iter().find(|piece| !piece.changes.is_empty()) {
            self.stamp(&first.transaction).await?;
        }
        let shared = self.vet_alterations(pieces.last().map_or(&[], |piece| &piece.changes)).await?;
        let mut writer = Writer::prepare(&mut *self.ledger.target, self.rules.rules(), pieces).await?;
        writer.leave = Leave { config: Some(self.config), replacing: self.ledger.replacing.clone(), shared };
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
        for change in pieces.last().iter().flat_map(|piece| &piece.changes) {
            let Change::Schema(change) = change else { continue };
            freshet_schemas::crash_point("schema-change-applied");
            self.catalog_version += 1;
            if matches!(change.action, SchemaAction::RenameTable | SchemaAction::DropTable)
                && verdicts.get(pieces.len() - 1).is_some_and(Result::is_ok)
            {
                self.ledger.forget_copiers(&self.ledger.name_of(change.table_before())).await?;
            }
        }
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
        // The first pieces of a large transaction have been rolled back, and the others are not written.
        if !piece.is_whole() {
            self.keep_lists(marked).await?;
        }
        self.ledger.store_marks(parking.number, marks).await?;
        parking.add(&mut self.ledger, piece).await
    }
}
