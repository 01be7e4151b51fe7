//! Runs the rules on changes, and writes those that pass to the stream, with copy marks and heartbeats.
//!
//! The checkpoint and the registry are stored as of the last whole transaction, since a commit may come in the middle
//! of a large one, and a restart sends that again from its start.

use freshet_config::CaptureConfig;
use freshet_connector::source::{ResumeToken, SnapshotBoundary, VisibilityTest};
use freshet_queue::{StreamOffset, StreamWriter};
use freshet_rules::{Evaluator, HeldTable, Lineage};
use freshet_runtime::{CounterKey, Counters, Place, Progress, Stage};
use freshet_schemas::{
    Change, CopyMark, CopyReason, Edge, Entry, Error, Heartbeat, JoinMark, Position, QualifiedName, Result,
    SchemaAction, TableSchema, Time, Transaction,
};

use crate::checkpoint::{BorrowedState, CommitSummary, SchemaState, StreamState, UnconfirmedCommits};
use crate::registry::TableRegistry;
use crate::sent_row::SentRow;

/// How many of its joins are remembered for each reader. A process that has been replaced may repeat an old request.
const JOINS_PER_READER: usize = 4;

/// Whether a transaction is captured, going by its tag and its path.
pub(crate) fn is_captured(config: &CaptureConfig, transaction: &Transaction) -> bool {
    config.accepts_tag(transaction.tag.as_deref()) && !transaction.path.contains(&config.name)
}

fn outside_transaction() -> Error {
    Error::fatal("a change came outside any transaction")
}

pub(crate) struct Output<'a> {
    stage: &'a Stage,
    config: &'a CaptureConfig,
    writer: StreamWriter,
    state: StreamState,
    progress: Progress,
    rules: Evaluator,
    /// The transaction that is being written.
    transaction: Option<Transaction>,
    /// Whether the transaction that began last is captured.
    is_captured: bool,
    /// The counts of the open transaction, which `progress` gets at its end.
    counters: Counters,
    /// The lineage as of the open transaction, which `progress` gets at its end.
    lineage: Lineage,
    /// The tables that go live without a copy. Their copy marks follow the open transaction.
    uncopied_tables: Vec<TableSchema>,
    /// Whether the open transaction has altered a table, and no description of objects has followed.
    has_undescribed_change: bool,
}

impl<'a> Output<'a> {
    pub fn new(
        stage: &'a Stage,
        config: &'a CaptureConfig,
        writer: StreamWriter,
        state: StreamState,
        progress: Progress,
    ) -> Self {
        Self {
            stage,
            config,
            writer,
            state,
            lineage: progress.lineage.clone(),
            progress,
            rules: Evaluator::default(),
            transaction: None,
            is_captured: true,
            counters: Counters::default(),
            uncopied_tables: Vec::new(),
            has_undescribed_change: false,
        }
    }

    // Transactions

    pub fn begin(&mut self, registry: &mut TableRegistry, mut transaction: Transaction) -> Result<()> {
        self.put_registry(registry)?;
        self.refresh_rules();
        self.is_captured = is_captured(self.config, &transaction);
        if !self.is_captured {
            // All that can still be sent in it is a schema change that somebody else has made.
            transaction.tag = None;
            transaction.path = Vec::new();
        }
        self.writer.begin(transaction.clone());
        self.transaction = Some(transaction);
        Ok(())
    }

    /// Begins a transaction of capture's own, for schema changes that it has noticed.
    pub fn begin_schema_transaction(&mut self, registry: &mut TableRegistry) -> Result<()> {
        let mut transaction = self.own_transaction("schema");
        if registry.is_recovering() {
            transaction.set_recovery();
        }
        self.begin(registry, transaction)
    }

    /// Begins a transaction of capture's own, for the rows of a copy.
    pub fn begin_copy_transaction(&mut self, registry: &mut TableRegistry, is_recovery: bool) -> Result<()> {
        let mut transaction = self.own_transaction("copy");
        transaction.copy = true;
        if is_recovery {
            transaction.set_recovery();
        }
        self.begin(registry, transaction)
    }

    fn own_transaction(&self, id: &str) -> Transaction {
        Transaction::new(&self.stage.name, id, self.state.position, Time::now())
    }

    /// Runs the rules on a change of the open transaction, and writes it if it passes.
    pub fn push(&mut self, change: Change) -> Result<()> {
        match &change {
            // A table that is created with its rows is described at once, and registered later.
            Change::Schema(change) if change.action != SchemaAction::CreateTable => self.has_undescribed_change = true,
            Change::Objects(_) => self.has_undescribed_change = false,
            _ => {}
        }
        self.push_from_source(change, None)
    }

    /// Pushes a change that the source has given. Only a poll gives a `sent_row`: it has the old values that the rules hide.
    pub fn push_from_source(&mut self, change: Change, sent_row: Option<&SentRow>) -> Result<()> {
        match self.filter(change, sent_row)? {
            Some(change) => self.write(change),
            None => Ok(()),
        }
    }

    /// The first half of a push: returns and counts the change as it is to be written, unless its table is held or
    /// a rule drops it.
    pub fn filter(&mut self, change: Change, sent_row: Option<&SentRow>) -> Result<Option<Change>> {
        let transaction = self.transaction.as_ref().ok_or_else(outside_transaction)?;
        let rules = self.rules.rules();
        match self.counters.screen(&mut self.lineage, rules, transaction, change) {
            Some(change) => self.run_rules(change, sent_row),
            None => Ok(None),
        }
    }

    /// The second half of a push: writes a change that `filter` has returned.
    pub fn write(&mut self, change: Change) -> Result<()> {
        self.writer.push(change)
    }

    fn run_rules(&mut self, change: Change, sent_row: Option<&SentRow>) -> Result<Option<Change>> {
        let transaction = self.transaction.as_ref().ok_or_else(outside_transaction)?;
        match sent_row {
            Some(sent_row) => sent_row.run_rules(&mut self.counters, &mut self.rules, transaction, change),
            None => self.counters.run(&mut self.rules, transaction, change),
        }
    }

    /// Returns what the rules would make of a change in the open transaction, without counting or writing it.
    pub fn preview(&mut self, change: Change) -> Result<Option<Change>> {
        let Some(transaction) = &self.transaction else {
            return Ok(None);
        };
        self.rules.take_matches().add_to(&mut self.progress.rules);
        let passed = self.rules.run(transaction, change)?;
        // The rules count their matches when the change is sent.
        self.rules.take_matches();
        Ok(passed)
    }

    pub fn count_filtered(&mut self, change: &Change) {
        self.counters.counts_for(CounterKey::of(change)).filtered += 1;
    }

    pub fn finish(&mut self, registry: &mut TableRegistry) -> Result<()> {
        if let Some(transaction) = self.transaction.take() {
            self.progress.pass_transaction(&transaction);
            self.progress.count(self.counters.drain());
            self.progress.lineage = self.lineage.clone();
            self.rules.take_matches().add_to(&mut self.progress.rules);
        }
        self.writer.finish();
        if std::mem::take(&mut self.has_undescribed_change) {
            self.request_whole_schema();
        }

        let reason = if self.config.copy {
            CopyReason::Empty
        } else {
            CopyReason::Skipped
        };
        for table in std::mem::take(&mut self.uncopied_tables) {
            self.write_copy_mark(registry, Edge::End, &table, 0, &reason)?;
        }
        Ok(())
    }

    /// Discards what has been written of the open transaction.
    pub fn abandon(&mut self) {
        self.writer.abandon();
    }

    pub fn is_in_transaction(&self) -> bool {
        self.transaction.is_some()
    }

    /// Whether the open transaction is captured, going by its tag and its path.
    pub fn is_transaction_captured(&self) -> bool {
        self.is_captured
    }

    /// Whether a transaction is open, and this snapshot contains it.
    pub fn is_transaction_in(&self, snapshot: Option<&SnapshotBoundary>, test: Option<VisibilityTest>) -> bool {
        match (snapshot, &self.transaction) {
            (Some(snapshot), Some(transaction)) => snapshot.contains(transaction, test),
            _ => false,
        }
    }

    // Records between transactions

    /// `source_time` is the source's time as of the position, or `None` if the source has nothing more.
    pub fn heartbeat(&mut self, source_time: Option<Time>) {
        if self.is_in_transaction() {
            return;
        }
        let heartbeat = Entry::Heartbeat(Heartbeat {
            source: self.stage.name.as_str().into(),
            position: self.state.position,
            time: source_time.unwrap_or_else(Time::now),
        });
        self.progress.pass(&heartbeat);
        self.writer.add(heartbeat);
    }

    /// Call it when the source has nothing more. After a backlog, a heartbeat tells the readers so.
    pub fn note_caught_up(&mut self) {
        let ends_backlog = self.writer.note_dry_input();
        if ends_backlog {
            self.heartbeat(None);
        }
    }

    pub fn has_sent_join_mark(&self, mark: &JoinMark) -> bool {
        self.state.joins.contains(mark)
    }

    pub fn write_join_mark(&mut self, mark: JoinMark) {
        self.writer.add(mark.to_entry(&self.stage.name, self.state.position));

        let joins = &mut self.state.joins;
        let is_of_reader = |earlier: &JoinMark| earlier.reader == mark.reader;
        let count = joins.iter().filter(|earlier| is_of_reader(earlier)).count();
        if count >= JOINS_PER_READER
            && let Some(oldest) = joins.iter().position(is_of_reader)
        {
            joins.remove(oldest);
        }
        joins.push(mark);
    }

    /// Schedules a copy mark for after the open transaction, so that a target knows where the table's rows come from.
    pub fn announce_without_copy(&mut self, table: TableSchema) {
        self.uncopied_tables.push(table);
    }

    /// Writes the record that begins or ends a table's copy.
    pub fn write_copy_mark(
        &mut self,
        registry: &mut TableRegistry,
        edge: Edge,
        table: &TableSchema,
        rows: u64,
        reason: &CopyReason,
    ) -> Result<()> {
        let mut mark = CopyMark {
            edge,
            source: self.stage.name.as_str().into(),
            origin: table.name.to_string(),
            table: table.clone(),
            position: self.state.position,
            rows: rows.cast_signed(),
            replace: matches!(reason, CopyReason::Requested | CopyReason::Gap),
        };
        mark.set_reason(reason);
        if let Some(registered) = registry.get(&table.name) {
            if registered.copy_state().is_some_and(|copy| copy.has_all_inserts) {
                mark.set_has_all_inserts();
            }
            if !registered.description.partitions.is_empty() {
                TableSchema::make_mut(&mut mark.table).attributes.set_partitioned();
            }
        }

        self.release_held_table(registry, &mark)?;
        if !self.lineage.admits_copy_mark(&mark) {
            return Ok(());
        }
        if let Some(mark) = self.rules.output_copy_mark(mark)? {
            self.writer.add(Entry::Copy(mark));
        }
        Ok(())
    }

    /// If the mark ends a table's hold, this sends the schema changes that the stream's readers have missed.
    fn release_held_table(&mut self, registry: &mut TableRegistry, mark: &CopyMark) -> Result<()> {
        if let Some(missed) = self.lineage.release(self.rules.rules(), mark) {
            // A rule that fails on the mark must leave the table held.
            self.rules.output_copy_mark(mark.clone())?;
            self.begin(registry, missed.transaction)?;
            for change in missed.changes {
                if let Some(change) = self.run_rules(change, None)? {
                    self.write(change)?;
                }
            }
            self.finish(registry)?;
        }
        self.progress.lineage = self.lineage.clone();
        Ok(())
    }

    // Rules

    pub fn rules(&self) -> &Evaluator {
        &self.rules
    }

    /// Switches to the rules that are in effect. Call it between transactions.
    pub fn refresh_rules(&mut self) {
        self.rules.set_rules(self.stage.rules(), &mut self.progress.rules);
    }

    /// Whether the configuration asks for the table, and no rule drops it.
    pub fn sends(&self, table: &QualifiedName) -> bool {
        self.config.wants(table) && !self.rules.drops_table(table)
    }

    /// Returns the tables that are held back, since they may have what a rule hides.
    pub fn held_tables(&self) -> Vec<HeldTable> {
        self.lineage.held_tables(self.rules.rules())
    }

    /// Has the holds remember which tables were to be copied to close a gap, since a held table's copy is given up.
    /// Call it between transactions.
    pub fn note_held_recoveries(&mut self, registry: &TableRegistry) {
        for table in self.held_tables() {
            if registry.copy_state(&table.name).is_some_and(|copy| copy.is_recovery) {
                self.lineage.note_gap(&self.stage.name, &table.name);
                self.progress.lineage = self.lineage.clone();
            }
        }
    }

    pub fn forget_unregistered_tables(&mut self, registry: &TableRegistry) {
        self.lineage.retain(|name| registry.get(name).is_some());
    }

    // For a target that mirrors

    /// Has the whole schema described from the next snapshot.
    pub fn request_whole_schema(&mut self) {
        self.state.is_whole_schema_due = self.config.is_mirrored;
    }

    pub fn is_whole_schema_due(&self) -> bool {
        self.config.is_mirrored && self.state.is_whole_schema_due
    }

    pub fn note_whole_schema_sent(&mut self) {
        self.state.is_whole_schema_due = false;
    }

    /// Between two epochs, the source may have changed objects without logging that.
    pub fn note_object_epoch(&mut self, epoch: Option<String>) {
        if epoch != self.state.object_epoch {
            self.state.object_epoch = epoch;
            self.request_whole_schema();
        }
    }

    pub fn source_identity(&self) -> &str {
        &self.state.source
    }

    // The checkpoint

    pub fn position(&self) -> Position {
        self.state.position
    }

    /// Returns a time that no record sent so far is later than, even if the source's clock is ahead.
    pub fn now(&self) -> Time {
        let reached = self.progress.reached.map(|(_, time)| time);
        Time::now().max(reached.unwrap_or_default())
    }

    /// Moves the position on. Without a token, the last one still holds.
    pub fn advance(&mut self, position: Position, token: Option<ResumeToken>) {
        self.state.position = self.state.position.max(position);
        if let Some(token) = token {
            self.state.resume_token = token;
        }
    }

    /// Returns the offset in the control topic before which every request has been run.
    pub fn request_offset(&self) -> i64 {
        self.progress.requests
    }

    pub fn set_request_offset(&mut self, offset: i64) {
        self.progress.requests = offset;
    }

    /// Adds the registry's changes to the next commit, unless they may belong to an open transaction.
    pub fn save_registry(&mut self, registry: &mut TableRegistry) -> Result<()> {
        if self.is_in_transaction() {
            return Ok(());
        }
        self.put_registry(registry)
    }

    fn put_registry(&mut self, registry: &mut TableRegistry) -> Result<()> {
        self.state.table_count = registry.count();
        let entries = registry.take_unsaved()?;
        self.writer.put_keyed_state(entries);
        Ok(())
    }

    // Commits. The methods without a comment are described at `StreamWriter`.

    /// Waits for the commit in flight, and starts the next. The arguments are the other parts of the checkpoint.
    pub async fn start_commit(
        &mut self,
        schema: SchemaState<'_>,
        unconfirmed_commits: &UnconfirmedCommits,
    ) -> Result<()> {
        let state = BorrowedState {
            stream: &self.state,
            schema,
            unconfirmed_commits,
            progress: &self.progress,
        };
        let _committing = self.stage.activity(Place::Queue, "committing");
        self.writer.start_commit(&state).await
    }

    /// Returns what the commit that started last adds to the one before.
    pub fn take_commit_summary(&mut self) -> CommitSummary {
        CommitSummary {
            position: self.state.position,
            progress: self.progress.take_delta(),
        }
    }

    pub async fn committed(&mut self) -> Result<()> {
        let _committing = self.stage.activity(Place::Queue, "committing");
        self.writer.committed().await
    }

    pub fn is_full(&self) -> bool {
        self.writer.is_full()
    }

    pub fn is_early_commit_due(&self) -> bool {
        self.writer.is_early_commit_due()
    }

    pub fn is_busy(&self) -> bool {
        self.writer.is_busy()
    }

    pub fn is_commit_due(&self) -> bool {
        self.writer.is_due()
    }

    pub fn is_committing(&self) -> bool {
        self.writer.is_committing()
    }

    pub fn pacing_delay(&self) -> impl Future<Output = ()> + use<> {
        self.writer.pacing_delay()
    }

    pub fn end(&self) -> StreamOffset {
        self.writer.end()
    }
}
