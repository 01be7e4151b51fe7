//! Runs each entry through the rules, and hands what passes to the output and to the publisher.

use freshet_rules::{Evaluator, Lineage};
use freshet_runtime::{CounterKey, Counters, Stage};
use freshet_schemas::{
    Address, Change, CopyMark, EncodedChanges, Entry, JoinMark, Result, RowRun, Table, Transaction, TransactionChunk,
};

use crate::checkpoint::ChangePosition;
use crate::publisher::Publisher;
use crate::streams::Streams;

/// The rules' matches, the lineage and the counters cover the open transaction. They reach the checkpoint at its end.
pub(crate) struct Transformer<'a> {
    stage: &'a Stage,
    rules: Evaluator,
    lineage: Lineage,
    counters: Counters,
    publisher: Option<Publisher<'a>>,
    is_in_transaction: bool,
    /// Whether the open transaction is known to end in an `Abandon`, and so must not be published.
    will_be_abandoned: bool,
}

impl<'a> Transformer<'a> {
    pub fn new(stage: &'a Stage, lineage: Lineage, publisher: Option<Publisher<'a>>) -> Self {
        Self {
            stage,
            rules: Evaluator::default(),
            lineage,
            counters: Counters::default(),
            publisher,
            is_in_transaction: false,
            will_be_abandoned: false,
        }
    }

    pub fn publishes(&self) -> bool {
        self.publisher.is_some()
    }

    /// Whether a transaction has begun and its last chunk has not come yet.
    pub fn is_in_transaction(&self) -> bool {
        self.is_in_transaction
    }

    pub fn set_will_be_abandoned(&mut self, will_be_abandoned: bool) {
        self.will_be_abandoned = will_be_abandoned;
    }

    /// `input` names the stream that the entry comes from. It is `None` for a user message sent to this staging.
    pub async fn process(&mut self, entry: Entry, input: Option<&str>, streams: &mut Streams<'_>) -> Result<()> {
        self.follow_rule_file(streams);
        match entry {
            Entry::Chunk(ref chunk) if JoinMark::of(&chunk.transaction).is_some() => streams.output.add(entry),
            Entry::Chunk(mut chunk) => {
                self.drop_held_changes(&mut chunk);
                self.process_chunk(chunk, input, streams).await?;
            }
            Entry::Abandon => self.abandon_transaction(streams),
            Entry::Copy(mark) => self.process_copy_mark(mark, input, streams).await?,
            Entry::Heartbeat(_) => streams.output.add(entry),
        }
        Ok(())
    }

    /// Whether the table's rows need no check for hidden data.
    pub fn admits_any_row(&self, transaction: &Transaction, table: &Table) -> bool {
        self.lineage.admits_any_row(&transaction.source, &table.name)
    }

    /// Does what `process` does, for a chunk that is not published and has only rows that `admits_any_row` vouches for.
    pub fn process_encoded(
        &mut self,
        chunk: &TransactionChunk,
        changes: &EncodedChanges,
        input: &str,
        streams: &mut Streams,
    ) -> Result<()> {
        self.follow_rule_file(streams);
        if chunk.index == 0 {
            streams.output.begin(chunk.transaction.clone());
        }
        for run in changes.row_runs() {
            self.process_rows(&chunk.transaction, &run, streams)?;
        }
        self.end_chunk(chunk.last, Some(input), streams);
        Ok(())
    }

    /// Decodes the rows only if a rule needs their values.
    fn process_rows(&mut self, transaction: &Transaction, run: &RowRun, streams: &mut Streams) -> Result<()> {
        let count = run.count as u64;
        if let Some(table) = self.rules.run_without_values(run.table, count) {
            for row in run.rows() {
                streams.output.push_encoded(&table, row)?;
            }
            self.counters.counts_for(CounterKey::of_rows(table, run.op)).delivered += count;
            return Ok(());
        }

        for row in run.rows() {
            if let Some(change) = self.counters.run(&mut self.rules, transaction, row.decode()?)? {
                streams.output.push(change)?;
            }
        }
        Ok(())
    }

    /// New rules take effect between transactions.
    fn follow_rule_file(&mut self, streams: &mut Streams) {
        if !self.is_in_transaction {
            self.rules
                .set_rules(self.stage.rules(), &mut streams.state.progress.rules);
        }
    }

    /// Takes out the changes of tables that are held back.
    fn drop_held_changes(&mut self, chunk: &mut TransactionChunk) {
        let rules = self.rules.rules();
        let transaction = &chunk.transaction;
        // Collecting from the vector's own iterator reuses its allocation.
        chunk.changes = std::mem::take(&mut chunk.changes)
            .into_iter()
            .filter_map(|change| self.counters.screen(&mut self.lineage, rules, transaction, change))
            .collect();
    }

    async fn process_chunk(
        &mut self,
        chunk: TransactionChunk,
        input: Option<&str>,
        streams: &mut Streams<'_>,
    ) -> Result<()> {
        if chunk.index == 0 {
            streams.output.begin(chunk.transaction.clone());
        }

        for (index, change) in chunk.changes.into_iter().enumerate() {
            let position = self.position_to_publish(input, chunk.index, index, streams);
            self.process_change(&chunk.transaction, change, position, streams)
                .await?;
        }

        let next_chunk = self.position_to_publish(input, chunk.index + 1, 0, streams);
        if let Some(publisher) = &mut self.publisher {
            publisher.flush(next_chunk, streams);
        }

        self.end_chunk(chunk.last, input, streams);
        Ok(())
    }

    fn end_chunk(&mut self, is_last: bool, input: Option<&str>, streams: &mut Streams) {
        self.is_in_transaction = !is_last;
        if is_last {
            self.finish_transaction(input, streams);
        }
    }

    /// Returns the position of a change if that change is still to be published.
    fn position_to_publish<'i>(
        &self,
        input: Option<&'i str>,
        chunk: i64,
        change: usize,
        streams: &Streams,
    ) -> Option<ChangePosition<'i>> {
        if !self.publishes() || self.will_be_abandoned {
            return None;
        }
        let position = ChangePosition {
            input: input?,
            chunk,
            change,
        };
        if streams.state.is_published(position) {
            None
        } else {
            Some(position)
        }
    }

    async fn process_change(
        &mut self,
        transaction: &Transaction,
        change: Change,
        publish_at: Option<ChangePosition<'_>>,
        streams: &mut Streams<'_>,
    ) -> Result<()> {
        // The fingerprint goes by the table's name before the rules.
        let transforms = match change.table() {
            Some(table) if publish_at.is_some() => self.rules.rules().transforms_fingerprint(&table.name),
            _ => 0,
        };
        let Some(change) = self.counters.run(&mut self.rules, transaction, change)? else {
            return Ok(());
        };
        if let Some(position) = publish_at
            && change.table().is_none_or(|table| is_public(table))
            && let Some(publisher) = &mut self.publisher
        {
            publisher
                .publish_change(transaction, &change, transforms, position, streams)
                .await?;
        }
        streams.output.push(change)
    }

    fn finish_transaction(&mut self, input: Option<&str>, streams: &mut Streams) {
        if let Some(input) = input {
            streams.state.clear_published(input);
        }
        let progress = &mut streams.state.progress;
        progress.count(self.counters.drain());
        progress.lineage = self.lineage.clone();
        self.rules.take_matches().add_to(&mut progress.rules);
        streams.output.finish();
    }

    fn abandon_transaction(&mut self, streams: &mut Streams) {
        self.is_in_transaction = false;
        self.will_be_abandoned = false;
        self.counters = Counters::default();
        self.rules.take_matches();
        self.lineage = streams.state.progress.lineage.clone();
        streams.output.abandon();
    }

    async fn process_copy_mark(
        &mut self,
        mark: CopyMark,
        input: Option<&str>,
        streams: &mut Streams<'_>,
    ) -> Result<()> {
        let catch_up = self.lineage.release(self.rules.rules(), &mark);
        // The rules see the mark before anything is written, so that a rule which fails on it leaves the table held.
        let passed = if self.lineage.admits_copy_mark(&mark) {
            self.rules.output_copy_mark(mark)?
        } else {
            None
        };
        if let Some(chunk) = catch_up {
            self.process_chunk(chunk, input, streams).await?;
        }
        streams.state.progress.lineage = self.lineage.clone();

        let Some(mark) = passed else { return Ok(()) };
        if let Some(publisher) = &mut self.publisher
            && is_public(&mark.table)
        {
            publisher.publish_copy_mark(&mark, streams).await?;
        }
        streams.output.add(Entry::Copy(mark));
        Ok(())
    }
}

/// Whether a record with this table is published. One that is only for some reader, or for histories, is not.
fn is_public(table: &Table) -> bool {
    if !table.attributes.has_address() {
        return true;
    }
    let address = Address::of(table);
    address.only.is_none() && !address.for_histories
}
