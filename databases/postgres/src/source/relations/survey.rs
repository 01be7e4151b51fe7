//! Spares a backlog one look at the catalog for each table that the log describes.
//!
//! The log describes each table before its first row. The catalog is then asked what the log does not say, and must
//! show all that this row's transaction depends on. One look at all tables does that for every transaction that had
//! ended before it. It only rules changes out: any other table is asked about as usual.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use freshet_connector::source::TableLookup;
use freshet_schemas::{Result, TableSchema};
use tokio_postgres::Client;

use super::unannounced::ChangeDetector;
use super::unlogged::UnloggedFacts;
use crate::errors::classify;

/// A standby's snapshot does not list the running transactions.
const ENDED_TRANSACTIONS: &str = "
    select (case when pg_is_in_recovery() then pg_snapshot_xmin(s) else pg_snapshot_xmax(s) end)::xid::text::oid,
           array(select pg_snapshot_xip(s)::xid::text::oid)
    from pg_current_snapshot() s";
/// A stream that is behind by fewer transactions is not worth a survey.
const MIN_TRANSACTIONS_BEHIND: i32 = 100;
const TABLES_PER_QUERY: usize = 500;
/// Transaction ids wrap around, but never as soon as this.
const MAX_AGE: Duration = Duration::from_secs(3_600);

pub(super) struct Survey {
    taken: Instant,
    /// Every transaction before this one had ended, except those in `running`.
    horizon: u32,
    running: Vec<u32>,
    /// The tables that were as they are known, each with its known schema.
    unchanged: HashMap<u32, TableSchema>,
}

impl Survey {
    /// `transaction` is the one that the stream has reached.
    pub async fn take(
        client: &Client,
        detector: &ChangeDetector,
        registry: &dyn TableLookup,
        transaction: u32,
    ) -> Result<Self> {
        let row = client.query_one(ENDED_TRANSACTIONS, &[]).await.map_err(classify)?;
        let mut survey = Self {
            taken: Instant::now(),
            horizon: row.get(0),
            running: row.get(1),
            unchanged: HashMap::default(),
        };
        if survey.transactions_since(transaction) < MIN_TRANSACTIONS_BEHIND {
            return Ok(survey);
        }

        let mut roots = Vec::new();
        let mut tables = Vec::new();
        for table in registry.replicated() {
            if let Some(root) = table.id.and_then(|id| u32::try_from(id).ok()) {
                roots.push(root);
                tables.push(table);
            }
        }
        for (roots, tables) in roots.chunks(TABLES_PER_QUERY).zip(tables.chunks(TABLES_PER_QUERY)) {
            let facts = UnloggedFacts::read(client, roots).await?;
            for ((&root, known), facts) in roots.iter().zip(tables).zip(&facts) {
                if detector.is_unchanged(known, facts) {
                    survey.unchanged.insert(root, known.schema.clone());
                }
            }
        }
        Ok(survey)
    }

    fn transactions_since(&self, transaction: u32) -> i32 {
        self.horizon.wrapping_sub(transaction).cast_signed()
    }

    /// Whether the catalog has nothing to add to this known schema, as far as the transaction's rows are concerned.
    pub fn confirms(&self, root: u32, known: &TableSchema, transaction: u32) -> bool {
        let is_surveyed = self
            .unchanged
            .get(&root)
            .is_some_and(|schema| Arc::ptr_eq(schema, known));
        let had_ended = self.transactions_since(transaction) > 0 && !self.running.contains(&transaction);
        is_surveyed && had_ended && self.taken.elapsed() < MAX_AGE
    }
}

#[cfg(test)]
mod tests {
    use freshet_schemas::{QualifiedName, Table};

    use super::*;

    #[test]
    fn a_survey_holds_only_for_its_schemas_and_for_transactions_that_had_ended() {
        let name = QualifiedName::new("public", "t");
        let known = Arc::new(Table::new(name, "postgres", Vec::new(), Vec::new()));
        let survey = Survey {
            taken: Instant::now(),
            horizon: 10,
            running: vec![7],
            unchanged: HashMap::from_iter([(1, known.clone())]),
        };
        let confirmed = [u32::MAX, 7, 9, 10, 11].map(|transaction| survey.confirms(1, &known, transaction));
        assert_eq!(confirmed, [true, false, true, false, false]);
        assert!(!survey.confirms(2, &known, 9));
        assert!(!survey.confirms(1, &Arc::new(Table::clone(&known)), 9));
    }
}
