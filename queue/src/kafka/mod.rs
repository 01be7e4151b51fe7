//! The queue on Apache Kafka: a transactional producer, and consumers at `read_committed`.

mod admin;
mod client;
mod creation;
mod login;
mod properties;
mod reader;
mod spare_readers;
mod topics;
mod writer;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use freshet_connector::Secret;
use freshet_schemas::{Result, Time};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use tokio::sync::OnceCell;

use self::admin::Admin;
use self::client::{ClientFactory, Context, KafkaClient, TIMEOUT, warm_up};
use self::creation::create_missing_topics;
use self::reader::KafkaReader;
use self::spare_readers::{LentReader, SpareReaders};
use self::topics::TopicSpec;
use self::writer::KafkaWriter;
use crate::blocking::blocking;
use crate::contract::{KeyedState, Queue, Reader, Record, Start, Writer};
use crate::topic_set::TopicSet;

/// The defaults of a producer that sends single records outside any transaction.
const SINGLE_RECORD_DEFAULTS: [(&str, &str); 2] = [("message.timeout.ms", "5000"), ("linger.ms", "0")];

pub(crate) struct Kafka {
    clients: Arc<ClientFactory>,
    admin: Admin,
    spare_readers: SpareReaders,
    /// The writers that are connecting and have fenced nobody yet, by their topic.
    prepared_writers: Mutex<HashMap<String, KafkaWriter>>,
    report_producer: OnceCell<KafkaClient<FutureProducer<Context>>>,
}

impl Kafka {
    pub fn new(brokers: &str, properties: &[(String, Secret)]) -> Result<Self> {
        let clients = Arc::new(ClientFactory::new(brokers, properties)?);
        Ok(Self {
            admin: Admin::new(&clients)?,
            spare_readers: SpareReaders::new(&clients),
            prepared_writers: Mutex::default(),
            clients,
            report_producer: OnceCell::new(),
        })
    }

    fn prepared_writers(&self) -> MutexGuard<'_, HashMap<String, KafkaWriter>> {
        self.prepared_writers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the prepared writer, or else a new one.
    fn connecting_writer(&self, topic_set: &TopicSet) -> Result<KafkaWriter> {
        let prepared = self.prepared_writers().remove(&topic_set.topic);
        match prepared {
            Some(writer) => Ok(writer),
            None => KafkaWriter::connect(&self.clients, &self.admin, topic_set),
        }
    }

    async fn send_one(&self, producer: &FutureProducer<Context>, topic_set: &TopicSet, payload: &[u8]) -> Result<()> {
        let record = FutureRecord::to(&topic_set.topic)
            .partition(0)
            .key(&topic_set.owner)
            .payload(payload);
        match producer.send(record, TIMEOUT).await {
            Ok(_) => Ok(()),
            Err((error, _)) => Err(self.clients.error(&topic_set.topic, &error)),
        }
    }

    /// Returns the last committed payload of a compacted topic, found by reading ever more of its tail. `connected` is
    /// a reader for the first pass, if the caller has one.
    async fn last_payload(&self, topic_set: &TopicSet, mut connected: Option<LentReader>) -> Result<Option<Vec<u8>>> {
        let (oldest, end) = self.admin.watermarks(&topic_set.topic).await?;
        let mut from = end;
        let mut tail_length = 8;
        while from > oldest {
            from = (end - tail_length).max(oldest);
            tail_length *= 8;

            let mut last = None;
            let reader = match connected.take() {
                Some(reader) => reader,
                None => self.spare_readers.lend(topic_set)?,
            };
            let keep = |record: Record| last = Some(record.payload);
            self.spare_readers
                .read_all(reader, Start::Offset(from), end, keep)
                .await?;
            if last.is_some() {
                return Ok(last);
            }
        }
        Ok(None)
    }

    async fn last_payload_if_topic_exists(&self, topic_set: &TopicSet) -> Result<Option<Vec<u8>>> {
        if !self.admin.has_topic(&topic_set.topic).await? {
            return Ok(None);
        }
        self.last_payload(topic_set, None).await
    }
}

#[async_trait]
impl Queue for Kafka {
    async fn create(&self, topic_set: &TopicSet) -> Result<()> {
        create_missing_topics(&self.admin, TopicSpec::all_of(topic_set)).await
    }

    async fn remove(&self, topic_set: &TopicSet) -> Result<()> {
        self.spare_readers.clear();
        self.prepared_writers().remove(&topic_set.topic);
        self.admin.delete_topics(&TopicSpec::all_of(topic_set)).await
    }

    async fn exists(&self, topic_set: &TopicSet) -> Result<bool> {
        for topic in TopicSpec::all_of(topic_set) {
            if self.admin.has_topic(&topic.name).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn unsafe_settings(&self, topic_set: &TopicSet) -> Result<Vec<String>> {
        self.admin.unsafe_settings(&TopicSpec::all_of(topic_set)).await
    }

    fn prepare_writer(&self, topic_set: &TopicSet) -> Result<()> {
        let writer = self.connecting_writer(topic_set)?;
        self.prepared_writers().insert(topic_set.topic.clone(), writer);
        Ok(())
    }

    async fn writer(&self, topic_set: &TopicSet) -> Result<(Box<dyn Writer>, Option<Vec<u8>>)> {
        // Fencing comes first: after it, the predecessor's last transaction is decided and no other can follow.
        // The checkpoint's reader only connects meanwhile.
        let checkpoints = topic_set.checkpoints();
        let reader = self.spare_readers.lend(&checkpoints)?;
        let mut writer = self.connecting_writer(topic_set)?;
        writer.fence().await?;
        let checkpoint = self.last_payload(&checkpoints, Some(reader)).await?;
        Ok((Box::new(writer), checkpoint))
    }

    async fn reader(&self, topic_set: &TopicSet, start: Start, group: Option<&str>) -> Result<Box<dyn Reader>> {
        let reader = KafkaReader::open(&self.clients, topic_set, start, group)?;
        Ok(Box::new(reader))
    }

    async fn end(&self, topic_set: &TopicSet) -> Result<i64> {
        if !self.admin.has_topic(&topic_set.topic).await? {
            return Ok(0);
        }
        let (_, end) = self.admin.watermarks(&topic_set.topic).await?;
        Ok(end)
    }

    async fn checkpoint(&self, topic_set: &TopicSet) -> Result<Option<Vec<u8>>> {
        self.last_payload_if_topic_exists(&topic_set.checkpoints()).await
    }

    async fn keyed_state(&self, topic_set: &TopicSet) -> Result<KeyedState> {
        let state_topic = topic_set.keyed_state();
        let mut state = KeyedState::new();
        let end = self.end(&state_topic).await?;
        if end > 0 {
            let reader = self.spare_readers.lend(&state_topic)?;
            let keep = |record: Record| {
                if let Some(key) = record.key {
                    state.insert(key, record.payload);
                }
            };
            self.spare_readers.read_all(reader, Start::Oldest, end, keep).await?;
        }
        state.retain(|_, payload| !payload.is_empty());
        Ok(state)
    }

    async fn append(&self, topic_set: &TopicSet, payload: Vec<u8>) -> Result<()> {
        // The producer is idempotent, so that the client's own retries cannot double a request.
        let fixed = [("enable.idempotence", "true")];
        let producer: KafkaClient<FutureProducer<Context>> = self.clients.create(&SINGLE_RECORD_DEFAULTS, &fixed)?;
        let topic = topic_set.topic.clone();
        let producer = blocking(move || {
            warm_up(producer.client(), &topic);
            producer
        })
        .await?;
        self.send_one(&producer, topic_set, &payload).await
    }

    async fn trim(&self, topic_set: &TopicSet, offset: i64, time: Time) -> Result<()> {
        self.admin.delete_records(&topic_set.topic, offset, time).await
    }

    async fn post_report(&self, topic_set: &TopicSet, report: &[u8]) -> Result<()> {
        let create = async || self.clients.create(&SINGLE_RECORD_DEFAULTS, &[]);
        let producer = self.report_producer.get_or_try_init(create).await?;
        self.send_one(producer, &topic_set.reports(), report).await
    }

    async fn report(&self, topic_set: &TopicSet) -> Result<Option<Vec<u8>>> {
        self.last_payload_if_topic_exists(&topic_set.reports()).await
    }
}
