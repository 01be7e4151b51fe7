//! Reports the differences, and mends them.
//!
//! A mend is an ordinary change from the row that was found to the row that was expected. It is made while apply waits,
//! and only if the stream has not touched the row since it was judged.

use freshet_apply::Mender;
use freshet_config::{ApplyConfig, Fates};
use freshet_schemas::{Result, Row, RowChange, Value};
use serde::Serialize;

use super::sheet::{is_moving, row_at};
use super::{Comparer, Difference, Observer, Subject};

const PAGE_ROWS: usize = 1_000;
const PAGE_BYTES: usize = 8 << 20;
/// Rows go before others take their unique values.
const KINDS: [&str; 3] = ["expected is null", "expected is not null and found is not null", "found is null"];

/// A sequence that would give out a value that is taken.
#[derive(Serialize)]
pub(crate) struct Behind {
    pub sequence: String,
    pub column: String,
    pub next: i64,
    /// The last value that is taken.
    pub taken: i64,
    pub repaired: bool,
    pub error: Option<String>,
}

impl Subject {
    fn mend(&self, Difference { member, expected, found, columns, .. }: &Difference) -> RowChange {
        let table = &self.members[*member].output;
        let places = self.places_in(table);
        let row = |own: &Row, is_kept: &dyn Fn(usize) -> bool| {
            let mut row = vec![Value::Absent; table.columns.len()];
            let cells = places.iter().enumerate().filter_map(|(column, place)| Some((column, (*place)?)));
            cells.filter(|(column, _)| is_kept(*column)).for_each(|(column, place)| row[place] = own[column].clone());
            row
        };
        match (expected, found) {
            (Some(expected), Some(found)) => {
                RowChange::update(table, row(found, &|_| true), row(expected, &|column| columns.contains(&column)))
            }
            (Some(expected), None) => RowChange::insert(table, row(expected, &|_| true)),
            (None, found) => {
                RowChange::delete(table, row(found.as_ref().unwrap_or(&vec![Value::Absent; places.len()]), &|_| true))
            }
        }
    }
}

/// A row that has changed since it was judged must be left, not resolved.
fn without_handlers(apply: &ApplyConfig) -> ApplyConfig {
    let mut apply = apply.clone();
    apply.conflicts.handlers.clear();
    apply.conflicts.tables.iter_mut().for_each(|table| table.fates = Fates::default());
    apply
}

impl Comparer<'_> {
    pub(super) async fn conclude(
        &mut self,
        batch: &mut [Subject],
        repairs: bool,
        observer: &mut impl Observer,
    ) -> Result<()> {
        let (config, mut mender) = (without_handlers(self.apply), None);
        for subject in batch {
            for (kind, mut after) in
                KINDS.map(|kind| (kind, 0)).into_iter().filter(|_| subject.is_due()).collect::<Vec<_>>()
            {
                while let page = self.page(subject, kind, &mut after)?
                    && !page.is_empty()
                {
                    if repairs && mender.is_none() {
                        mender = Some(Mender::open(&self.config.queue.prefix, &config).await?);
                    }
                    let failures = match &mut mender {
                        Some(mender) => self.repair(mender, subject, &page).await?,
                        None => vec![None; page.len()],
                    };
                    page.iter()
                        .zip(failures)
                        .try_for_each(|(one, failure)| observer.difference(subject, one, failure.as_deref()))?;
                }
            }
            observer.table(subject, self.sequences(subject, repairs).await?)?;
        }
        Ok(())
    }

    fn page(&self, subject: &Subject, kind: &str, after: &mut i64) -> Result<Vec<Difference>> {
        let select = format!(
            "select rowid, identity, member, expected, found from differences where subject = ?1 and rowid > ?2 and {kind} order by rowid"
        );
        self.sheet.call(|db| {
            let mut select = db.prepare_cached(&select)?;
            let (mut rows, mut page, mut bytes) = (select.query([subject.number as i64, *after])?, Vec::new(), 0);
            while page.len() < PAGE_ROWS
                && bytes < PAGE_BYTES
                && let Some(row) = rows.next()?
            {
                let (expected, found, member) = (row_at(row, 3)?, row_at(row, 4)?, row.get::<_, i64>(2)? as usize);
                bytes += expected.iter().chain(&found).flatten().map(Value::weight).sum::<usize>();
                let columns = expected
                    .iter()
                    .zip(&found)
                    .flat_map(|(expected, found)| subject.differing_columns(expected, found))
                    .collect();
                page.push(Difference { identity: row.get(1)?, member, expected, found, columns });
                *after = row.get(0)?;
            }
            Ok(page)
        })
    }

    /// Gives for each difference why it stays, if it does.
    async fn repair(
        &mut self,
        mender: &mut Mender<'_>,
        subject: &mut Subject,
        page: &[Difference],
    ) -> Result<Vec<Option<String>>> {
        let hop = (self.apply.from.as_str(), self.apply.name.as_str());
        // Once before, so that apply has little to wait for.
        let from = subject.cursor;
        let from = self.read_stream(std::slice::from_mut(subject), hop, from, false).await?;
        mender.begin().await?;
        subject.cursor = self.read_stream(std::slice::from_mut(subject), hop, from, false).await?;
        let mut failures = Vec::new();
        for difference in page {
            let has_changed =
                !subject.is_due() || self.sheet.call(|db| is_moving(db, subject, &difference.identity))?;
            failures.push(has_changed.then(|| "it has changed since it was compared. Compare again".to_owned()));
        }
        let due = page.iter().zip(&failures).filter(|(_, failure)| failure.is_none());
        let mended = mender
            .mend(&subject.members[0].capture, due.map(|(difference, _)| subject.mend(difference)).collect())
            .await?;
        subject.tally.repaired += mended.iter().filter(|failure| failure.is_none()).count() as u64;
        failures.iter_mut().filter(|failure| failure.is_none()).zip(mended).for_each(|(failure, own)| *failure = own);
        Ok(failures)
    }

    /// Those of a table that others write too are theirs to keep apart.
    async fn sequences(&self, subject: &Subject, repairs: bool) -> Result<Vec<Behind>> {
        let mut behind = Vec::new();
        for (sequence, taken) in subject.sequences.iter().filter(|_| subject.is_due() && !subject.is_shared) {
            let is_behind =
                |taken: &i64| (i128::from(*taken) - sequence.next) * i128::from(sequence.step.signum()) >= 0;
            let (Some(taken), Ok(next)) = (taken.filter(is_behind), sequence.next.try_into()) else { continue };
            let advanced =
                if repairs { Some(self.target_reader().await?.advance(sequence, taken).await) } else { None };
            let (repaired, error) =
                (matches!(advanced, Some(Ok(()))), advanced.and_then(Result::err).map(|fault| fault.message));
            behind.push(Behind {
                sequence: sequence.name.clone(),
                column: sequence.column.clone(),
                next,
                taken,
                repaired,
                error,
            });
        }
        Ok(behind)
    }
}
