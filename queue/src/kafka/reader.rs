//! Reads one partition from a given offset. It joins no consumer group: the position is the caller's.

use std::sync::Arc;

use async_trait::async_trait;
use freshet_schemas::{Error, Result};
use rdkafka::consumer::{Consumer, StreamConsumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::client::{ClientFactory, Context, KafkaClient, TIMEOUT, WarmUp, warm_up};
use super::topics::is_keyed_by_owner;
use super::writer::BYTES_BEFORE_HEADER;
use crate::contract::{Reader, Record, Start, record_damaged, records_trimmed};
use crate::topic_set::TopicSet;

pub(super) struct KafkaReader {
    clients: Arc<ClientFactory>,
    /// It is `None` only while the reader is being dropped.
    consumer: Option<Arc<KafkaClient<StreamConsumer<Context>>>>,
    warm_up: WarmUp,
    /// Where to start fetching, once the consumer is connected.
    pending_start: Option<Start>,
    topic_set: TopicSet,
    is_keyed_by_owner: bool,
}

impl KafkaReader {
    /// Returns at once. The reader connects in the background, and the first read waits for that.
    pub fn open(clients: &Arc<ClientFactory>, topic_set: &TopicSet, start: Start, group: Option<&str>) -> Result<Self> {
        // A reader without a group mostly stops at the topic's end, and learns of that by an empty fetch.
        let fetch_wait_ms = if group.is_some() { "500" } else { "10" };
        let mut reader = Self::connect(clients, topic_set, group, fetch_wait_ms)?;
        reader.pending_start = Some(start);
        Ok(reader)
    }

    /// Returns a reader that fetches only during `read_all`, and never waits for new records.
    pub fn for_passes(clients: &Arc<ClientFactory>, topic_set: &TopicSet) -> Result<Self> {
        Self::connect(clients, topic_set, None, "1")
    }

    fn connect(
        clients: &Arc<ClientFactory>,
        topic_set: &TopicSet,
        group: Option<&str>,
        fetch_wait_ms: &str,
    ) -> Result<Self> {
        let defaults = [
            // One more fetch comes on top of this, which is a few megabytes once it is decompressed.
            ("queued.max.messages.kbytes", "2048"),
            ("fetch.queue.backoff.ms", "10"),
            ("fetch.error.backoff.ms", "100"),
            ("fetch.wait.max.ms", fetch_wait_ms),
        ];
        let fixed = [
            // librdkafka assigns partitions only to a consumer that names a group.
            ("group.id", group.unwrap_or(&topic_set.topic)),
            ("isolation.level", "read_committed"),
            ("auto.offset.reset", "error"),
            ("enable.auto.commit", if group.is_some() { "true" } else { "false" }),
            ("enable.auto.offset.store", "false"),
            ("enable.partition.eof", "true"),
            // A broker does not check what it reads from its disk, and by default neither does librdkafka.
            ("check.crcs", "true"),
        ];
        let consumer = clients.create::<StreamConsumer<Context>>(&defaults, &fixed)?;
        let mut reader = Self {
            clients: clients.clone(),
            consumer: Some(Arc::new(consumer)),
            warm_up: WarmUp::default(),
            pending_start: None,
            topic_set: topic_set.clone(),
            is_keyed_by_owner: false,
        };
        reader.turn_to(topic_set);
        Ok(reader)
    }

    /// Begins to connect to the leader of the topic that is read next. The reader must not be fetching.
    pub fn turn_to(&mut self, topic_set: &TopicSet) {
        self.topic_set = topic_set.clone();
        self.is_keyed_by_owner = is_keyed_by_owner(topic_set);
        let Some(consumer) = self.consumer.clone() else { return };
        let topic = topic_set.topic.clone();
        self.warm_up = WarmUp::start(move || warm_up(consumer.client(), &topic));
    }

    fn stop_fetching(&self) -> Result<()> {
        let Some(consumer) = &self.consumer else { return Ok(()) };
        let topic = &self.topic_set.topic;
        consumer.unassign().map_err(|error| self.clients.error(topic, &error))
    }

    fn assign(&self, start: Start) -> Result<()> {
        let Some(consumer) = &self.consumer else { return Ok(()) };
        let offset = match start {
            Start::Oldest => Offset::Beginning,
            Start::Offset(offset) => Offset::Offset(offset),
        };
        let topic = &self.topic_set.topic;
        let failed = |error: KafkaError| self.clients.error(topic, &error);
        let mut assignment = TopicPartitionList::new();
        assignment.add_partition_offset(topic, 0, offset).map_err(failed)?;
        consumer.assign(&assignment).map_err(failed)
    }

    fn position(&self) -> Option<i64> {
        let positions = self.consumer.as_ref()?.position().ok()?;
        let partition = positions.find_partition(&self.topic_set.topic, 0)?;
        partition.offset().to_raw().filter(|offset| *offset >= 0)
    }

    /// Reads all committed records from `start`, and does not stop before `end`: a new leader may show fewer.
    pub async fn read_all(&mut self, start: Start, end: i64, mut consume: impl FnMut(Record)) -> Result<()> {
        self.pending_start = Some(start);
        loop {
            match self.next_before(i64::MAX).await? {
                Some((_, record)) => consume(record),
                None if self.position() >= Some(end) => return self.stop_fetching(),
                None => {}
            }
        }
    }

    /// Returns the next record, or `None` when the reader has reached the end of what is committed.
    async fn receive(&mut self) -> Result<Option<(i64, Record)>> {
        self.warm_up.finish().await;
        if let Some(start) = self.pending_start {
            self.assign(start)?;
            self.pending_start = None;
        }

        let Some(consumer) = &self.consumer else {
            return Ok(None);
        };
        loop {
            let message = match consumer.recv().await {
                Ok(message) => message,
                Err(KafkaError::PartitionEOF(_)) => return Ok(None),
                // One broker of several has failed. The client moves to another by itself.
                Err(KafkaError::MessageConsumption(RDKafkaErrorCode::BrokerTransportFailure)) => continue,
                Err(error) => return Err(self.read_error(error)),
            };
            let offset = message.offset();
            if self.is_foreign(&message) {
                let topic = message.topic();
                tracing::warn!("{topic}, offset {offset}: passed over, since it is not Freshet's");
                continue;
            }
            let record = Record {
                key: message.key().map(|key| String::from_utf8_lossy(key).into_owned()),
                payload: message.payload().unwrap_or_default().to_vec(),
                bytes_before: bytes_before(&message),
            };
            return Ok(Some((offset, record)));
        }
    }

    fn is_foreign(&self, message: &BorrowedMessage) -> bool {
        self.is_keyed_by_owner && message.key() != Some(self.topic_set.owner.as_bytes())
    }

    fn read_error(&self, error: KafkaError) -> Error {
        use RDKafkaErrorCode::{AutoOffsetReset, BadCompression, BadMessage};
        let topic = &self.topic_set.topic;
        let converted = match error {
            KafkaError::MessageConsumption(AutoOffsetReset) => records_trimmed(&self.topic_set),
            KafkaError::MessageConsumption(BadMessage | BadCompression) => {
                let place = match self.position() {
                    Some(next) => format!("{topic}, offset {next} or the next"),
                    None => format!("{topic}, the next offset"),
                };
                record_damaged("the broker's copy is damaged, unless another replica has a sound one").at(place)
            }
            _ => self.clients.error(&format!("reading {topic}"), &error),
        };
        converted.with_source(error)
    }
}

fn bytes_before(message: &BorrowedMessage) -> Option<u64> {
    let mut headers = message.headers()?.iter();
    let header = headers.find(|header| header.key == BYTES_BEFORE_HEADER)?;
    str::from_utf8(header.value?).ok()?.parse().ok()
}

#[async_trait]
impl Reader for KafkaReader {
    async fn next(&mut self) -> Result<(i64, Record)> {
        loop {
            if let Some(record) = self.receive().await? {
                return Ok(record);
            }
        }
    }

    async fn next_before(&mut self, end: i64) -> Result<Option<(i64, Record)>> {
        let in_time = tokio::time::timeout(TIMEOUT, self.receive()).await;
        let received = match in_time {
            Ok(received) => received?,
            Err(elapsed) => return Err(self.clients.error(&self.topic_set.topic, &elapsed)),
        };
        Ok(received.filter(|(offset, _)| *offset < end))
    }

    fn store_group_offset(&mut self, offset: i64) {
        let Some(consumer) = &self.consumer else { return };
        if let Err(error) = consumer.store_offset(&self.topic_set.topic, 0, offset - 1) {
            tracing::debug!("could not store the offset for lag tools: {error}");
        }
    }
}

impl Drop for KafkaReader {
    /// Closing a consumer waits for the broker, which may be gone.
    fn drop(&mut self) {
        let consumer = self.consumer.take();
        std::thread::spawn(move || drop(consumer));
    }
}
