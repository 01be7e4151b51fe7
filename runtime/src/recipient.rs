//! Takes out of a stream what is not for one reader. Nothing that it takes out is counted, or shown to the rules.

use freshet_config::Route;
use freshet_schemas::{
    Address, Addresser, Change, CopyMark, Entry, JoinMark, TableSchema, Transaction, TransactionChunk,
};

use crate::joins::Joins;
use crate::last_messages::LastMessages;
use crate::progress::Progress;
use crate::stage::Stage;

/// How many tables' verdicts are remembered. A message seldom has more that are addressed.
const MAX_VERDICTS: usize = 32;

pub struct Recipient {
    name: String,
    routes: Vec<Route>,
    /// Whether the reader is a staging, whose own readers need the addresses too.
    has_readers: bool,
    joins: Joins,
    last_messages: LastMessages,
    addresser: Addresser,
    /// For the addressed tables that have come last, what `readdress` has returned.
    verdicts: Vec<(TableSchema, Option<TableSchema>)>,
}

impl Recipient {
    /// `progress` is that of the checkpoint from which the stage reads.
    pub fn new(stage: &Stage, progress: &Progress) -> Self {
        Self {
            name: stage.name.clone(),
            routes: stage.routes.clone(),
            has_readers: stage.topic_set.is_stream(),
            joins: progress.joins.clone(),
            last_messages: progress.last_messages.clone(),
            addresser: Addresser::default(),
            verdicts: Vec::new(),
        }
    }

    /// Returns the joins as of the last entry. Only a whole transaction changes them.
    pub fn joins(&self) -> &Joins {
        &self.joins
    }

    /// Returns what is left of an entry. A chunk of a large transaction stays even if it is empty, to keep its place.
    pub fn receive(&mut self, entry: Entry) -> Option<Entry> {
        match entry {
            Entry::Chunk(chunk) => self.receive_chunk(chunk).map(Entry::Chunk),
            Entry::Copy(mark) => self.receive_copy_mark(mark).map(Entry::Copy),
            Entry::Heartbeat(_) | Entry::Abandon => Some(entry),
        }
    }

    /// Whether `receive` leaves this table's row changes as they are, in any transaction.
    pub fn takes_all_rows_of(&self, table: &TableSchema) -> bool {
        self.joins.is_empty() && !table.attributes.has_address()
    }

    fn receive_copy_mark(&mut self, mark: CopyMark) -> Option<CopyMark> {
        if self.joins.awaits(&mark.source) {
            return None;
        }
        let table = self.readdress(&mark.table)?;
        Some(CopyMark { table, ..mark })
    }

    fn receive_chunk(&mut self, mut chunk: TransactionChunk) -> Option<TransactionChunk> {
        let capture = chunk.transaction.source.as_str();
        if let Some(mark) = JoinMark::of(&chunk.transaction) {
            if let Some(route) = self.routes.iter().find(|route| route.capture == capture) {
                self.joins.follow(&self.name, route, &mark);
            }
            let passes_on = self.has_readers && !self.joins.awaits(capture);
            return passes_on.then_some(chunk);
        }

        let may_repeat = self.may_repeat(&chunk.transaction);
        if may_repeat {
            let is_addressed = |change: &Change| change.table().is_some_and(|table| table.attributes.has_address());
            chunk.changes.retain(is_addressed);
        }
        if has_any_address(&chunk.changes) {
            chunk.changes.retain_mut(|change| self.receive_change(change));
        }

        if self.joins.awaits(capture) {
            let has_new_rows = !may_repeat && !chunk.transaction.copy;
            chunk.changes.retain_mut(|change| match change {
                // The rules must learn of every schema change, to follow the data that they hide.
                Change::Schema(_) | Change::Objects(_) | Change::Message(_) => true,
                Change::Row(_) | Change::Truncate(_) => has_new_rows && self.divert_to_history(capture, change),
            });
        }
        let is_schema_change = |change: &Change| matches!(change, Change::Schema(_));
        if self.joins.is_recovering(capture) && chunk.changes.iter().any(is_schema_change) {
            chunk.transaction.set_recovery();
        }
        let is_void = chunk.is_whole() && chunk.changes.is_empty();
        if is_void { None } else { Some(chunk) }
    }

    /// Makes a change that comes before the capture's mark one for histories. Returns false if they cannot have it.
    fn divert_to_history(&mut self, capture: &str, change: &mut Change) -> bool {
        let Some(table) = change.table_mut() else { return false };
        if !self.joins.feeds_history(capture, table) {
            return false;
        }
        let address = Address {
            for_histories: true,
            ..Address::of(table)
        };
        *table = self.addresser.attach(&address, table);
        true
    }

    /// Whether the reader may have had this transaction before its gap.
    fn may_repeat(&self, transaction: &Transaction) -> bool {
        if self.joins.is_empty() {
            return false;
        }
        // A message may have been sent to a staging on the way.
        let source = transaction.source.as_str();
        let has_source = |route: &&Route| route.capture == source || route.stagings.iter().any(|name| name == source);
        let routes = self.routes.iter().filter(has_source);
        let Some(until) = routes
            .filter_map(|route| self.joins.repeats_until(&route.capture))
            .max()
        else {
            return false;
        };
        match transaction.sent_at() {
            Some(sent_at) => self.last_messages.includes(source, sent_at),
            None => transaction.commit_time <= until,
        }
    }

    /// Returns whether the change stays.
    fn receive_change(&mut self, change: &mut Change) -> bool {
        let Some(table) = change.table_mut().filter(|table| table.attributes.has_address()) else {
            return true;
        };
        let Some(readdressed) = self.verdict(table) else {
            return false;
        };
        *table = readdressed;
        true
    }

    /// Does what `readdress` does, without reading the address again for each row.
    fn verdict(&mut self, table: &TableSchema) -> Option<TableSchema> {
        if let Some((_, verdict)) = self
            .verdicts
            .iter()
            .find(|(known, _)| TableSchema::ptr_eq(known, table))
        {
            return verdict.clone();
        }
        let verdict = self.readdress(table);
        self.verdicts.insert(0, (table.clone(), verdict.clone()));
        self.verdicts.truncate(MAX_VERDICTS);
        verdict
    }

    /// Returns the table with the address that its record keeps, or `None` if the record is not for this reader.
    fn readdress(&mut self, table: &TableSchema) -> Option<TableSchema> {
        if !table.attributes.has_address() {
            return Some(table.clone());
        }
        let mut address = Address::of(table);
        if address.except.contains(&self.name) {
            return None;
        }
        // What is for a staging is for all its readers.
        address.only.take_if(|only| only.recipients.contains(&self.name));
        if address.only.as_ref().is_some_and(|only| !only.via.contains(&self.name)) {
            return None;
        }
        if !self.has_readers {
            address = Address {
                for_histories: address.for_histories,
                ..Address::default()
            };
        }
        Some(self.addresser.attach(&address, table))
    }
}

/// Looks at a table once for each run of its changes.
fn has_any_address(changes: &[Change]) -> bool {
    let table_of = |change: &Change| change.table().map(TableSchema::as_ptr);
    let runs = changes.chunk_by(|first, second| table_of(first) == table_of(second));
    let mut tables = runs.filter_map(|run| run[0].table());
    tables.any(|table| table.attributes.has_address())
}
