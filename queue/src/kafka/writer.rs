//! Writes records and a checkpoint in one Kafka transaction.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use freshet_schemas::{Error, Result, crash_point};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{DeliveryFuture, FutureProducer, FutureRecord, Producer};
use tokio::time::{Instant, sleep_until};

use super::admin::Admin;
use super::client::{ClientFactory, Context, KafkaClient, WarmUp, warm_up};
use super::creation::create_missing_topics;
use super::topics::TopicSpec;
use crate::blocking::blocking;
use crate::contract::{KeyedState, Publication, Record, Writer, fenced};
use crate::topic_set::TopicSet;

pub(super) const BYTES_BEFORE_HEADER: &str = "bytes_before";
const CALL_TIMEOUT: Duration = Duration::from_secs(20);
/// The pause between two transactions. The broker finishes a transaction after it has answered, and librdkafka holds
/// up for 20 ms a transaction that begins before that.
const TRANSACTION_GAP: Duration = Duration::from_millis(2);
const DEFAULT_MESSAGE_BYTES: usize = 1_000_000;
/// Room for a record's key and Kafka's framing.
const RECORD_OVERHEAD: usize = 400;

pub(super) struct KafkaWriter {
    clients: Arc<ClientFactory>,
    admin: Admin,
    producer: Arc<KafkaClient<FutureProducer<Context>>>,
    warm_up: WarmUp,
    topic_set: TopicSet,
    keyed_state: KeyedState,
    publications: Vec<Publication>,
    /// The public topics that are known to exist.
    public_topics: HashSet<String>,
    next_transaction_at: Instant,
}

impl KafkaWriter {
    /// Begins to connect the transactional producer. That disturbs no other writer.
    pub fn connect(clients: &Arc<ClientFactory>, admin: &Admin, topic_set: &TopicSet) -> Result<Self> {
        let defaults = [
            ("compression.type", "lz4"),
            ("linger.ms", "0"),
            // Shorter than the transaction's timeout, after which the broker would fence this very producer.
            ("message.timeout.ms", "30000"),
            // The broker asks for a retry while it finishes the previous transaction, which takes milliseconds.
            ("retry.backoff.ms", "5"),
            // A commit is bounded in bytes, and a huge value in small fragments is more records than the default.
            ("queue.buffering.max.messages", "0"),
        ];
        // The partitioner of Kafka's Java client, so that a key lands where Debezium would put it.
        let fixed = [("transactional.id", &*topic_set.owner), ("partitioner", "murmur2")];
        let producer: Arc<KafkaClient<FutureProducer<Context>>> = Arc::new(clients.create(&defaults, &fixed)?);
        let connecting = producer.clone();
        let checkpoint_topic = topic_set.checkpoints().topic;
        Ok(Self {
            clients: clients.clone(),
            admin: admin.clone(),
            producer,
            warm_up: WarmUp::start(move || warm_up(connecting.client(), &checkpoint_topic)),
            topic_set: topic_set.clone(),
            keyed_state: KeyedState::new(),
            publications: Vec::new(),
            public_topics: HashSet::new(),
            next_transaction_at: Instant::now(),
        })
    }

    /// Fences the earlier writers. It must come before the first commit.
    pub async fn fence(&mut self) -> Result<()> {
        self.warm_up.finish().await;
        self.call(|producer| producer.init_transactions(CALL_TIMEOUT)).await
    }

    async fn call(
        &self,
        call: impl FnOnce(&FutureProducer<Context>) -> KafkaResult<()> + Send + 'static,
    ) -> Result<()> {
        let producer = self.producer.clone();
        blocking(move || call(&producer))
            .await?
            .map_err(|error| self.error(&error))
    }

    fn error(&self, error: &KafkaError) -> Error {
        use RDKafkaErrorCode::{Fenced, InvalidProducerEpoch, ProducerFenced};
        let code = match error {
            KafkaError::Transaction(error) => Some(error.code()),
            other => other.rdkafka_error_code(),
        };
        let fatal_code = self.producer.client().fatal_error().map(|(code, _)| code);
        let is_fenced = |code| matches!(code, Some(Fenced | ProducerFenced | InvalidProducerEpoch));

        let converted = if is_fenced(code) || is_fenced(fatal_code) {
            fenced(&self.topic_set)
        } else {
            self.clients.error(&format!("writing {}", self.topic_set.topic), error)
        };
        converted.with_source(error.clone())
    }

    async fn create_public_topics(&mut self, publications: &[Publication]) -> Result<()> {
        let mut new_topics = Vec::new();
        for Publication { topic, .. } in publications {
            if !self.public_topics.contains(&topic.name) {
                self.public_topics.insert(topic.name.clone());
                new_topics.push(TopicSpec::public(topic));
            }
        }
        if new_topics.is_empty() {
            return Ok(());
        }
        create_missing_topics(&self.admin, new_topics).await
    }

    /// Queues the record now, so that records keep their order, and returns its delivery to wait for.
    fn send(&self, topic: &str, record: &Record) -> Result<DeliveryFuture> {
        let mut message = FutureRecord::<str, [u8]>::to(topic).partition(0);
        message.key = record.key.as_deref();
        // Compaction removes a key only behind a record without a payload.
        if !record.payload.is_empty() {
            message.payload = Some(&record.payload);
        }
        if let Some(bytes) = record.bytes_before {
            let header = Header {
                key: BYTES_BEFORE_HEADER,
                value: Some(&bytes.to_string()),
            };
            message.headers = Some(OwnedHeaders::new().insert(header));
        }
        self.producer
            .send_result(message)
            .map_err(|(error, _)| self.error(&error))
    }

    fn send_publication(&self, publication: &Publication) -> Result<DeliveryFuture> {
        let mut message = FutureRecord::<str, str>::to(&publication.topic.name);
        message.key = publication.key.as_deref();
        message.payload = publication.value.as_deref();
        if publication.key.is_none() {
            message.partition = Some(0);
        }
        if let Some((key, value)) = &publication.header {
            let header = Header {
                key,
                value: Some(value),
            };
            message.headers = Some(OwnedHeaders::new().insert(header));
        }

        match self.producer.send_result(message) {
            Ok(delivery) => Ok(delivery),
            Err((error, _)) if error.rdkafka_error_code() == Some(RDKafkaErrorCode::MessageSizeTooLarge) => {
                Err(Error::transient(format!(
                    "an event for {} has {} bytes. Raise message.max.bytes in [queue.properties], and \
                     max.message.bytes on the topic, or drop the large column with a rule",
                    publication.topic.name,
                    publication.bytes()
                )))
            }
            Err((error, _)) => Err(self.error(&error)),
        }
    }
}

#[async_trait]
impl Writer for KafkaWriter {
    fn record_limit(&self) -> usize {
        let configured = self.clients.property("message.max.bytes");
        let limit = configured.and_then(|limit| limit.parse().ok());
        limit.unwrap_or(DEFAULT_MESSAGE_BYTES).min(DEFAULT_MESSAGE_BYTES) - RECORD_OVERHEAD
    }

    fn put_keyed_state(&mut self, changed: KeyedState) {
        self.keyed_state.extend(changed);
    }

    fn publish(&mut self, publications: Vec<Publication>) -> Result<()> {
        self.publications.extend(publications);
        Ok(())
    }

    async fn commit(&mut self, records: Vec<Record>, checkpoint: Vec<u8>) -> Result<()> {
        let publications = std::mem::take(&mut self.publications);
        self.create_public_topics(&publications).await?;
        if Instant::now() < self.next_transaction_at {
            sleep_until(self.next_transaction_at).await;
        }
        self.producer.begin_transaction().map_err(|error| self.error(&error))?;

        // The checkpoint goes first, so that one request adds both topics to the transaction. librdkafka makes that
        // request a millisecond after the first record, and queueing megabytes takes longer.
        let checkpoint = Record::new(Some(self.topic_set.owner.clone()), checkpoint);
        let mut deliveries = vec![self.send(&self.topic_set.checkpoints().topic, &checkpoint)?];
        for record in records {
            deliveries.push(self.send(&self.topic_set.topic, &record)?);
        }
        for publication in publications {
            deliveries.push(self.send_publication(&publication)?);
        }
        for (key, payload) in std::mem::take(&mut self.keyed_state) {
            let record = Record::new(Some(key), payload);
            deliveries.push(self.send(&self.topic_set.keyed_state().topic, &record)?);
        }

        // The deliveries are awaited here, because the commit would wait for them in slices of 100 ms.
        for delivery in deliveries {
            let delivered = delivery.await.map_err(|_| self.error(&KafkaError::Canceled))?;
            delivered.map_err(|(error, _)| self.error(&error))?;
        }

        crash_point("queue-before-commit");
        self.call(commit_delivered).await?;
        crash_point("queue-after-commit");
        self.next_transaction_at = Instant::now() + TRANSACTION_GAP;
        Ok(())
    }
}

/// Commits once nothing counts as in flight. A delivery still does for a moment after it has been reported, and that
/// would make the commit wait 100 ms.
fn commit_delivered(producer: &FutureProducer<Context>) -> KafkaResult<()> {
    for _ in 0..100 {
        if producer.in_flight_count() <= 0 {
            break;
        }
        std::thread::sleep(Duration::from_micros(100));
    }
    producer.commit_transaction(CALL_TIMEOUT)
}
