//! What every back end of the queue promises.
//!
//! - A writer appends records and saves its checkpoint atomically.
//! - Readers see only what was committed, in order.
//! - A new writer under the same name fences the old one.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use freshet_schemas::{Error, ErrorKind, Result, Time};

use crate::topic_set::TopicSet;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub key: Option<String>,
    pub payload: Vec<u8>,
    /// The size of all earlier records of a stream. Only Kafka stores it, since it cannot be asked for a topic's size.
    pub bytes_before: Option<u64>,
}

impl Record {
    pub fn new(key: Option<String>, payload: Vec<u8>) -> Self {
        Self {
            key,
            payload,
            bytes_before: None,
        }
    }
}

/// A topic for other consumers. Freshet creates it, and never reads, trims or removes it.
#[derive(Debug)]
pub struct PublicTopic {
    pub name: String,
    pub partitions: i32,
}

/// A record for a [`PublicTopic`].
#[derive(Debug)]
pub struct Publication {
    pub topic: Arc<PublicTopic>,
    /// The key chooses the partition. Records without a key all go to the first partition, and so keep their order.
    pub key: Option<String>,
    /// A record without a value is a tombstone.
    pub value: Option<String>,
    pub header: Option<(&'static str, String)>,
}

impl Publication {
    pub fn bytes(&self) -> usize {
        let key = self.key.as_ref().map_or(0, String::len);
        let value = self.value.as_ref().map_or(0, String::len);
        let header = self.header.as_ref().map_or(0, |(name, value)| name.len() + value.len());
        key + value + header
    }
}

/// The part of a writer's state that is too large to write with every checkpoint. A commit writes only the keys that
/// have changed.
pub type KeyedState = BTreeMap<String, Vec<u8>>;

/// Where a reader starts.
#[derive(Clone, Copy, Debug)]
pub enum Start {
    Oldest,
    Offset(i64),
}

#[async_trait]
pub trait Queue: Send + Sync {
    /// Creates the entry's topics, where they are missing.
    async fn create(&self, topic_set: &TopicSet) -> Result<()>;

    /// Removes the entry's records, checkpoint, keyed state, report and requests.
    async fn remove(&self, topic_set: &TopicSet) -> Result<()>;

    /// Whether any of the entry's topics is there, as one is from `create` until `remove`.
    async fn exists(&self, topic_set: &TopicSet) -> Result<bool>;

    /// Describes the settings of existing topics under which records could be lost, each with its remedy.
    async fn unsafe_settings(&self, topic_set: &TopicSet) -> Result<Vec<String>>;

    /// Begins to connect a writer, so that `writer` takes less time. It fences nobody. The topics must exist.
    fn prepare_writer(&self, topic_set: &TopicSet) -> Result<()>;

    /// Fences the topic's earlier writers. Returns the new writer, and the last checkpoint that any of them committed.
    async fn writer(&self, topic_set: &TopicSet) -> Result<(Box<dyn Writer>, Option<Vec<u8>>)>;

    /// Opens a reader. If `group` is given, lag tools see the reader as that consumer group.
    async fn reader(&self, topic_set: &TopicSet, start: Start, group: Option<&str>) -> Result<Box<dyn Reader>>;

    /// Returns the offset after the last committed record. Offsets may have gaps.
    async fn end(&self, topic_set: &TopicSet) -> Result<i64>;

    /// Returns the last committed checkpoint, without fencing the writer.
    async fn checkpoint(&self, topic_set: &TopicSet) -> Result<Option<Vec<u8>>>;

    /// Returns the keyed state that the writers of a stream have committed.
    async fn keyed_state(&self, topic_set: &TopicSet) -> Result<KeyedState>;

    /// Adds a record outside any transaction, to a topic that has no writer.
    async fn append(&self, topic_set: &TopicSet, payload: Vec<u8>) -> Result<()>;

    /// Removes the records before `offset` that are older than `time`.
    async fn trim(&self, topic_set: &TopicSet, offset: i64, time: Time) -> Result<()>;

    /// Replaces the entry's status report, outside any transaction.
    async fn post_report(&self, topic_set: &TopicSet, report: &[u8]) -> Result<()>;

    async fn report(&self, topic_set: &TopicSet) -> Result<Option<Vec<u8>>>;
}

#[async_trait]
pub trait Writer: Send + Sync {
    /// Returns the size of the largest payload that the queue takes.
    fn record_limit(&self) -> usize;

    /// Adds keyed state to the next commit. An empty value removes its key.
    fn put_keyed_state(&mut self, changed: KeyedState);

    /// Adds records for other consumers to the next commit.
    fn publish(&mut self, publications: Vec<Publication>) -> Result<()>;

    /// Stores all or nothing. After an error it is not known which: drop the writer and open a new one.
    async fn commit(&mut self, records: Vec<Record>, checkpoint: Vec<u8>) -> Result<()>;
}

#[async_trait]
pub trait Reader: Send + Sync {
    /// Waits for the next record and its offset. Cancelling the wait loses nothing.
    async fn next(&mut self) -> Result<(i64, Record)>;

    /// Returns the next record, or `None` once every record before `end` has been returned.
    async fn next_before(&mut self, end: i64) -> Result<Option<(i64, Record)>>;

    /// Tells lag tools that everything before `offset` is done. Freshet never reads this offset back.
    fn store_group_offset(&mut self, offset: i64);
}

/// The error of a writer that has been fenced. It is transient, because only the stage's next try shows, through its
/// claim, whether a successor has taken over.
pub(crate) fn fenced(topic_set: &TopicSet) -> Error {
    let topic = &topic_set.topic;
    let message = format!("another writer has opened {topic}, or a commit took too long and was undone");
    Error::transient(message).with_kind(ErrorKind::Fenced)
}

/// The error of a reader whose next records have been trimmed.
pub(crate) fn records_trimmed(topic_set: &TopicSet) -> Error {
    let topic = &topic_set.topic;
    let cause = format!("{topic} no longer holds the records that are next to be read");
    Error::gap(cause).with_kind(ErrorKind::RecordsTrimmed)
}

pub(crate) fn record_damaged(cause: &str) -> Error {
    Error::gap(cause).with_kind(ErrorKind::RecordDamaged)
}
