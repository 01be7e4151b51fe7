//! Writes a stream: takes it over, and commits its messages with the stage's state.
//!
//! A transaction too large for one message goes in chunks, and may be committed in part. The state that is saved
//! then is still that of the last whole transaction, so a restarted writer abandons the chunks and sends the
//! transaction again from its start. No source has to be able to resume in the middle of one.

use freshet_schemas::{Change, EncodedRow, Entry, Error, Result, TableSchema, Transaction};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::checkpoint::{Checkpoint, FORMAT};
use super::committer::{Commit, Committer};
use super::offset::StreamOffset;
use super::packer::MessagePacker;
use crate::contract::{KeyedState, Publication, Queue};
use crate::lease::{Holder, Lease};
use crate::topic_set::TopicSet;

/// The encoded bytes that may wait for one commit.
const MAX_COMMIT_BYTES: usize = 4 << 20;

/// The first step of taking over a stream. It fences no writer, and fails if a later process has the stream.
pub struct PendingLease<'a> {
    queue: &'a dyn Queue,
    topic_set: &'a TopicSet,
    lease: &'a Lease,
    pub incarnation: i64,
    /// Whether the stream has no checkpoint, and so is about to begin.
    pub is_new: bool,
}

impl<'a> PendingLease<'a> {
    pub async fn new(queue: &'a dyn Queue, topic_set: &'a TopicSet, lease: &'a Lease) -> Result<Self> {
        let checkpoint = Checkpoint::<IgnoredAny>::read(queue, topic_set).await?;
        let is_new = checkpoint.is_none();
        let incarnation = match checkpoint {
            Some(checkpoint) => {
                lease.check(checkpoint.holder)?;
                checkpoint.end.incarnation
            }
            None => fastrand::i64(1..1 << 53),
        };
        Ok(Self {
            queue,
            topic_set,
            lease,
            incarnation,
            is_new,
        })
    }
}

pub struct StreamWriter {
    holder: Holder,
    packer: MessagePacker,
    written_bytes: u64,
    /// The stream's size when this writer was opened.
    bytes_at_open: u64,
    /// The stream's size, with the finished records that wait, when the input last ran dry.
    bytes_at_dry_input: u64,
    committer: Committer,
    keyed_state: KeyedState,
    publications: Vec<Publication>,
    publication_bytes: usize,
}

impl StreamWriter {
    /// Takes the stream over. Returns the writer and the last committed state, or `initial_state` for a new stream.
    pub async fn open<S: Serialize + DeserializeOwned>(
        pending: PendingLease<'_>,
        initial_state: Result<S>,
    ) -> Result<(Self, S)> {
        let topic = &pending.topic_set.topic;
        let (queue_writer, saved) = pending.queue.writer(pending.topic_set).await?;
        let checkpoint = match saved {
            Some(bytes) => Checkpoint::parse(topic, &bytes)?,
            None if pending.is_new => Checkpoint::initial(pending.incarnation, initial_state?),
            None => return Err(Error::transient(format!("{topic} has just lost its checkpoint"))),
        };
        pending.lease.check(checkpoint.holder)?;
        if checkpoint.end.incarnation != pending.incarnation {
            return Err(Error::transient(format!("another process has just begun {topic}")));
        }

        let end = StreamOffset {
            history: checkpoint.end.history.or(Some(0)),
            ..checkpoint.end
        };
        let mut writer = Self {
            holder: Holder {
                owner: pending.lease.owner,
                epoch: checkpoint.holder.epoch + 1,
            },
            packer: MessagePacker::new(end, queue_writer.record_limit()),
            written_bytes: checkpoint.written_bytes,
            bytes_at_open: checkpoint.written_bytes,
            bytes_at_dry_input: checkpoint.written_bytes,
            committer: Committer::new(queue_writer),
            keyed_state: KeyedState::new(),
            publications: Vec::new(),
            publication_bytes: 0,
        };
        if checkpoint.ends_inside_transaction {
            writer.packer.add_as_own_message(Entry::Abandon);
        }

        // The new holder is committed at once, so that a predecessor that tries again finds itself superseded.
        writer.commit(&checkpoint.state).await?;
        pending.lease.hold(writer.holder.epoch);
        Ok((writer, checkpoint.state))
    }

    /// Opens a stream that has begun, for a command that changes its state. Its writer goes on from that state.
    pub async fn amend<S: Serialize + DeserializeOwned>(queue: &dyn Queue, topic_set: &TopicSet) -> Result<(Self, S)> {
        let lost = || Error::transient(format!("{} has just lost its checkpoint", topic_set.topic));
        queue.create(topic_set).await?;
        let checkpoint = Checkpoint::<IgnoredAny>::read(queue, topic_set).await?;
        let lease = Lease::on_behalf_of(checkpoint.ok_or_else(lost)?.holder);
        let pending = PendingLease::new(queue, topic_set, &lease).await?;
        Self::open(pending, Err(lost())).await
    }

    pub fn begin(&mut self, transaction: Transaction) {
        self.packer.begin(transaction);
    }

    /// Adds a change to the open transaction.
    pub fn push(&mut self, change: Change) -> Result<()> {
        self.packer.push(change)
    }

    /// Adds a row change that another stream has delivered, without decoding it. `table` takes the place of its own
    /// table, and must be as wide.
    pub fn push_encoded(&mut self, table: &TableSchema, row: EncodedRow) -> Result<()> {
        self.packer.push_encoded(table, row)
    }

    /// Ends the open transaction. A transaction without changes is not written.
    pub fn finish(&mut self) {
        self.packer.finish();
    }

    /// Discards the open transaction, if there is one, and tells readers to discard the chunks that they have of it.
    pub fn abandon(&mut self) {
        self.packer.abandon();
    }

    /// Adds a heartbeat, or the begin or end of a table's copy. Call it only between transactions.
    pub fn add(&mut self, entry: Entry) {
        self.packer.add(entry);
    }

    /// Adds keyed state to the next commit. Like the checkpoint's state, it must be as of the last whole transaction.
    pub fn put_keyed_state(&mut self, changed: KeyedState) {
        self.keyed_state.extend(changed);
    }

    /// Adds records for other consumers to the next commit, whatever becomes of the open transaction.
    pub fn publish(&mut self, publications: Vec<Publication>) {
        self.publication_bytes += publications.iter().map(Publication::bytes).sum::<usize>();
        self.publications.extend(publications);
    }

    /// Whether the caller must commit before it adds more.
    pub fn is_full(&self) -> bool {
        self.packer.record_bytes() + self.publication_bytes >= MAX_COMMIT_BYTES
    }

    /// Whether to commit although more input is ready. A new writer's commits start at one record and then grow, so
    /// that its readers need not idle until a whole commit has been filled.
    pub fn is_early_commit_due(&self) -> bool {
        let waiting_bytes = self.packer.record_bytes() as u64;
        let has_grown = waiting_bytes > 2 * (self.written_bytes - self.bytes_at_open);
        has_grown && !self.is_committing() && !self.packer.ends_inside_transaction()
    }

    /// Call it when the input has nothing more for now. Returns whether that ends a backlog, whose last commit then
    /// has no pacing delay. A steady flow keeps its pace: it runs dry before it has filled a commit, or never.
    pub fn note_dry_input(&mut self) -> bool {
        let bytes = self.written_bytes + self.packer.record_bytes() as u64;
        let ends_backlog = bytes - self.bytes_at_dry_input >= MAX_COMMIT_BYTES as u64;
        self.bytes_at_dry_input = bytes;
        if ends_backlog {
            self.committer.end_pacing_delay();
        }
        ends_backlog
    }

    /// Whether there is something to commit and no commit in flight.
    pub fn is_due(&self) -> bool {
        let has_unsent = !self.packer.is_empty() || !self.publications.is_empty();
        has_unsent && !self.is_committing()
    }

    /// Whether a commit that can wait should not start yet.
    pub fn is_busy(&self) -> bool {
        self.committer.is_busy()
    }

    /// Waits until the next commit may start. The delay grows with the size of the last commit.
    pub fn pacing_delay(&self) -> impl Future<Output = ()> + use<> {
        self.committer.pacing_delay()
    }

    /// Whether a commit has been started and not yet waited for.
    pub fn is_committing(&self) -> bool {
        self.committer.is_committing()
    }

    /// Returns the position after the last finished message. After a commit, that is the end of the stream.
    pub fn end(&self) -> StreamOffset {
        self.packer.end()
    }

    /// Waits for the commit in flight, then starts a commit of all that is ready, and returns without waiting for it.
    pub async fn start_commit(&mut self, state: &impl Serialize) -> Result<()> {
        self.committed().await?;

        let (mut records, record_bytes) = self.packer.take_records();
        for record in &mut records {
            record.bytes_before = Some(self.written_bytes);
            self.written_bytes += record.payload.len() as u64;
        }
        let checkpoint = Checkpoint {
            format: FORMAT,
            holder: self.holder,
            end: self.packer.end(),
            written_bytes: self.written_bytes,
            ends_inside_transaction: self.packer.ends_inside_transaction(),
            state,
        };
        let checkpoint = match serde_json::to_vec(&checkpoint) {
            Ok(bytes) => bytes,
            Err(error) => return Err(Error::fatal(format!("the checkpoint could not be written: {error}"))),
        };
        self.committer.start(Commit {
            records,
            publications: std::mem::take(&mut self.publications),
            keyed_state: std::mem::take(&mut self.keyed_state),
            checkpoint,
            bytes: record_bytes + std::mem::take(&mut self.publication_bytes),
        })
    }

    /// Waits for the commit in flight, if there is one. Cancelling the wait loses nothing.
    pub async fn committed(&mut self) -> Result<()> {
        self.committer.wait().await
    }

    pub async fn commit(&mut self, state: &impl Serialize) -> Result<()> {
        self.start_commit(state).await?;
        self.committed().await
    }
}
