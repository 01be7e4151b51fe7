//! The end of a copy: the rows that a reload has not brought go, and the postponed ones are written.

use freshet_schemas::{CopyMark, CopyReason, Result, Time, Transaction};

use super::Accounts;
use crate::executor::{Executor, Occasion};
use crate::ledger::{Copier, Sweep};
use crate::ownership::{GuardedTable, Share, claims, erase_claimed, list_claims_of_others, with_key};
use crate::target::{Control, Target};
use crate::trouble::{Cause, Trouble};

impl Executor<'_> {
    /// Gives what the operator should know.
    pub(super) async fn end_copy(&mut self, mark: &CopyMark, accounts: &mut Accounts<'_>) -> Result<Option<String>> {
        let name = self.ledger.name_of(&mark.table);
        let known = self.find_copier(&name, &mark.source, &mark.origin).cloned();
        let Some(mut copier) = known.clone().filter(|copier| copier.copy.is_some()) else {
            return self.enter_uncopied(mark, known).await.map(|()| None);
        };
        let sweeps = copier.copy.as_ref().is_some_and(|copy| matches!(copy.sweep, Sweep::Claimed | Sweep::Unlisted));
        // The keys speak of the table as the held changes will leave it.
        if sweeps && self.ledger.holds_table(&name).await? {
            self.finish_postponed(copier.id, accounts).await?;
            copier = self.find_copier(&name, &mark.source, &mark.origin).cloned().unwrap_or(copier);
            if let Some(copy) = &mut copier.copy {
                copy.held_end = Some(mark.clone());
            }
            self.ledger.save_copier(&copier).await?;
            return Ok(Some(format!("the reload of {name} will end when that table has no open exception")));
        }
        self.close_copy(mark, accounts).await
    }

    /// For a table whose changes travel from now on, with no copy before them.
    async fn enter_uncopied(&mut self, mark: &CopyMark, known: Option<Copier>) -> Result<()> {
        let name = self.ledger.name_of(&mark.table);
        let is_new = known.is_none();
        let mut copier = known.unwrap_or_else(|| self.ledger.new_copier(&name, &mark.source, &mark.origin));
        if mark.reason() == CopyReason::Skipped {
            copier.is_listed = false;
        } else if mark.reason() == CopyReason::Empty && is_new && !self.has_all_rows(&mark.table) {
            let has_key = !self.ledger.target.prepare(&mark.table).await?.key.is_empty();
            copier.is_listed = has_key && self.stake_of(Some(copier.clone()), &mark.table).share != Share::All;
        }
        copier.has_copied = true;
        self.ledger.save_copier(&copier).await
    }

    /// The end of a reload that has had to wait for exceptions, and need wait no longer.
    pub async fn due_end(&mut self) -> Result<Option<CopyMark>> {
        let held = |copier: &Copier| copier.copy.as_ref()?.held_end.clone();
        for end in Vec::from_iter(self.ledger.own_copiers().filter_map(held)) {
            if !self.ledger.has_exception_in(&self.ledger.name_of(&end.table)).await? {
                return Ok(Some(end));
            }
        }
        Ok(None)
    }

    pub async fn close_copy(&mut self, mark: &CopyMark, accounts: &mut Accounts<'_>) -> Result<Option<String>> {
        let name = self.ledger.name_of(&mark.table);
        let Some(id) = self.find_copier(&name, &mark.source, &mark.origin).map(|copier| copier.id) else {
            return Ok(None);
        };
        // Rows move away from a parent before that goes, and take a unique value after its holder has gone.
        self.write_postponed(id, *accounts.queueing).await?;
        let warning =
            self.sweep(mark).await?.map(|cause| format!("the reload of {name} removes no rows, since {cause}"));
        self.finish_postponed(id, accounts).await?;

        let stake = self.stake(&mark.source, &mark.origin, &mark.table);
        let has_claimed_all = stake.share == Share::Unknown
            && stake.copy().is_some_and(|copy| copy.claims_chunks && copy.reason == CopyReason::Requested)
            && !self.ledger.target.prepare(&mark.table).await?.key.is_empty();
        let is_shared = !stake.others.is_empty() || self.settings(&mark.table, &name).shared() == Some(true);
        let Some(mut copier) = stake.copier else { return Ok(warning) };
        copier.is_listed |= has_claimed_all;
        if copier.is_listed && !is_shared {
            let claimed = claims::count(&mut *self.ledger.target, id).await?;
            let has_strangers = self.count_rows(&mark.table, claimed + 1).await? > claimed;
            copier.is_listed = has_strangers && !self.has_all_rows(&mark.table);
        }
        if !copier.is_listed && !is_shared {
            claims::clear(&mut *self.ledger.target, id).await?;
        }
        self.ledger.abandon_copy(&mut copier).await?;
        copier.has_copied = true;
        self.ledger.save_copier(&copier).await?;
        Ok(warning)
    }

    /// Removes the rows that a reload has not brought, or else gives the reason why not.
    async fn sweep(&mut self, mark: &CopyMark) -> Result<Option<String>> {
        let name = self.ledger.name_of(&mark.table);
        let sweep_of = |executor: &Self| {
            let copier = executor.find_copier(&name, &mark.source, &mark.origin);
            copier.and_then(|copier| copier.copy.as_ref()).map_or(Sweep::Nothing, |copy| copy.sweep.clone())
        };
        if matches!(sweep_of(self), Sweep::Claimed | Sweep::Unlisted) {
            self.spare_rows_of_exceptions(mark).await?;
        }
        match sweep_of(self) {
            Sweep::Nothing => return Ok(None),
            Sweep::Withheld(cause) => return Ok(Some(cause)),
            Sweep::Claimed | Sweep::Unlisted => {}
        }
        if self.ledger.target.describe(&mark.table).await?.is_none() {
            return Ok(None);
        }
        let stake = self.stake(&mark.source, &mark.origin, &mark.table);
        let Some(list) = stake.copier.as_ref().map(|copier| self.ledger.key_list(copier)) else { return Ok(None) };
        let destination = self.ledger.target.prepare(&mark.table).await?;
        let table = GuardedTable { shape: mark.table.clone(), stake, destination };

        self.stamp(&Transaction::new(&mark.source, "", mark.position, Time::default())).await?;
        let target = &mut *self.ledger.target;
        target.control(Control::Savepoint).await?;
        match remove_stale_rows(target, &table, &list).await {
            Ok(removed) => {
                tracing::info!("reloaded {name}, and removed {removed} rows that the source does not have");
                target.control(Control::Keep).await?;
                Ok(None)
            }
            Err(trouble) => {
                let cause = trouble.refusal()?.message;
                target.control(Control::Undo).await?;
                Ok(Some(format!("{cause}. Mend that, and reload it again")))
            }
        }
    }

    /// A row that an open exception is about is left to that exception.
    async fn spare_rows_of_exceptions(&mut self, mark: &CopyMark) -> Result<()> {
        let name = self.ledger.name_of(&mark.table);
        let mut number = 0;
        while let Some(next) = self.ledger.next_exception_in(&name, number).await? {
            number = next;
            let is_ruled = self.ledger.exception(number).await?["before_rules"] != true;
            let mut index = 0;
            while let Some(piece) = self.ledger.exception_piece(number, index).await? {
                self.spare_rows_of(&piece, is_ruled, Occasion::Retry).await?;
                index += 1;
            }
        }
        Ok(())
    }
}

async fn remove_stale_rows(target: &mut dyn Target, table: &GuardedTable, list: &str) -> Result<u64, Trouble> {
    let (Some(own), Some(copy)) = (table.stake.id(), table.stake.copy()) else { return Ok(0) };
    let listed = with_key(&table.shape, copy.list_key.clone().unwrap_or_else(|| table.shape.key.clone()));
    let removed = match table.stake.share {
        _ if copy.sweep == Sweep::Claimed => {
            erase_claimed(target, table, own, |claim| claim.stamp.abs() != copy.number).await?
        }
        Share::All => target.sweep(&listed, list).await?,
        Share::Rest if listed == table.keyed_shape() => {
            list_claims_of_others(target, table, list).await?;
            target.sweep(&listed, list).await?
        }
        _ => return Err(Cause::SchemaMismatch.because("it holds rows from elsewhere too").into()),
    };
    target.check_deferred().await?;
    Ok(removed)
}
