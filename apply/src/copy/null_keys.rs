//! SQLite allows NULL in a key. No copied row can be matched with such a row, so a copy that brings them again would
//! double them. They are removed at its begin, and its first chunk has them all.

use freshet_databases::{join, quote, sqlite};
use freshet_schemas::{CopyMark, Fault, Result, Time, Transaction};

use crate::destination::Destination;
use crate::executor::Executor;

impl Executor<'_> {
    /// Call it only where all of the table's rows are this source's to remove.
    pub(super) async fn remove_null_keys(&mut self, mark: &CopyMark, destination: &Destination) -> Result<()> {
        let table = &mark.table;
        let is_possible = table.dialect == sqlite::DIALECT && self.ledger.target.dialect() == sqlite::DIALECT;
        // A configured key finds its row by NULL too.
        if !is_possible || destination.key_takes_null || destination.key.is_empty() {
            return Ok(());
        }
        if self.count_rows(table, 1).await? == 0 {
            return Ok(());
        }
        let is_null = |&column: &usize| format!("{} is null", quote(&table.columns[column].name));
        let name = quote(&destination.name.name);
        let condition = join(&destination.key, " or ", is_null);
        let removal = match self.settings(table, &destination.name).deleted_column() {
            Some(flag) => format!("update {name} set {} = 1 where {condition}", quote(&flag)),
            None => format!("delete from {name} where {condition}"),
        };
        self.stamp(&Transaction::new(&mark.source, "", mark.position, Time::default())).await?;
        match self.ledger.target.execute(&removal, &[]).await {
            Ok(_) => Ok(()),
            Err(trouble) => Err(Fault::passing(trouble.refusal()?.message).at(&destination.name)),
        }
    }
}
