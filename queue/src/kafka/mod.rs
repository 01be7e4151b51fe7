//! The queue on Apache Kafka: a transactional producer, and consumers at `read_committed`.
//!
//! An outlet is four topics of one partition: its records, its requests, and compacted ones for its checkpoint and its
//! report. A stream has two more, for its notes and for what has been skipped. Each outlet has its own checkpoint topic,
//! because an open transaction holds back all readers of a topic.

mod client;
mod reader;
mod topics;
mod writer;

use std::sync::Arc;

use async_trait::async_trait;
use client::{Clients, Context, TIMEOUT};
use freshet_config::Secret;
use freshet_schemas::{Result, Time};
use rdkafka::admin::AdminClient;
use rdkafka::producer::{FutureProducer, FutureRecord};
use reader::KafkaReader;
use tokio::sync::OnceCell;
use topics::{checkpoints, notes, reports};
use writer::KafkaWriter;

use crate::{Notes, Outlet, Queue, Reader, Record, Start, Writer};

const POSTING: [(&str, &str); 2] = [("message.timeout.ms", "5000"), ("linger.ms", "0")];

#[derive(Clone)]
pub(crate) struct Kafka {
    clients: Arc<Clients>,
    admin: Arc<AdminClient<Context>>,
    reporter: Arc<OnceCell<FutureProducer<Context>>>,
}

impl Kafka {
    pub fn new(brokers: &str, properties: &[(String, Secret)]) -> Result<Self> {
        let clients = Arc::new(Clients::new(brokers, properties)?);
        let admin = Arc::new(clients.create(&[], &[])?);
        Ok(Self { clients, admin, reporter: Arc::default() })
    }

    async fn post(&self, producer: &FutureProducer<Context>, outlet: &Outlet, payload: &[u8]) -> Result<()> {
        let record = FutureRecord::to(&outlet.topic).partition(0).key(&outlet.owner).payload(payload);
        producer.send(record, TIMEOUT).await.map(drop).map_err(|(error, _)| self.clients.fault(&outlet.topic, &error))
    }

    async fn exists(&self, outlet: &Outlet) -> Result<bool> {
        Ok(self.cluster().await?.partitions.contains_key(&outlet.topic))
    }

    /// The last committed payload of a compacted topic, found by reading ever more of its tail.
    async fn latest(&self, outlet: &Outlet) -> Result<Option<Vec<u8>>> {
        let (oldest, end) = self.watermarks(&outlet.topic).await?;
        let (mut from, mut reach) = (end, 8);
        while from > oldest {
            (from, reach) = ((end - reach).max(oldest), reach * 8);
            let mut latest = None;
            let reader = KafkaReader::open(&self.clients, outlet, Start::Offset(from), None).await?;
            reader.read_past(end, |record| latest = Some(record.payload)).await?;
            if latest.is_some() {
                return Ok(latest);
            }
        }
        Ok(None)
    }

    async fn latest_if_any(&self, outlet: &Outlet) -> Result<Option<Vec<u8>>> {
        if self.exists(outlet).await? { self.latest(outlet).await } else { Ok(None) }
    }
}

#[async_trait]
impl Queue for Kafka {
    async fn create(&self, outlet: &Outlet) -> Result<()> {
        self.create_topics(outlet).await
    }

    async fn remove(&self, outlet: &Outlet) -> Result<()> {
        self.delete_topics(outlet).await
    }

    async fn hazards(&self, outlet: &Outlet) -> Result<Vec<String>> {
        self.topic_hazards(outlet).await
    }

    async fn writer(&self, outlet: &Outlet) -> Result<(Box<dyn Writer>, Option<Vec<u8>>)> {
        // In this order: once the predecessor is fenced, its last transaction is decided and no other can follow.
        let writer = KafkaWriter::open(self.clone(), outlet).await?;
        Ok((Box::new(writer), self.latest(&checkpoints(outlet)).await?))
    }

    async fn reader(&self, outlet: &Outlet, start: Start, group: Option<&str>) -> Result<Box<dyn Reader>> {
        Ok(Box::new(KafkaReader::open(&self.clients, outlet, start, group).await?))
    }

    async fn end(&self, outlet: &Outlet) -> Result<i64> {
        if !self.exists(outlet).await? {
            return Ok(0);
        }
        Ok(self.watermarks(&outlet.topic).await?.1)
    }

    async fn checkpoint(&self, outlet: &Outlet) -> Result<Option<Vec<u8>>> {
        self.latest_if_any(&checkpoints(outlet)).await
    }

    async fn notes(&self, outlet: &Outlet) -> Result<Notes> {
        let (outlet, mut notes) = (notes(outlet), Notes::new());
        if let end @ 1.. = self.end(&outlet).await? {
            let reader = KafkaReader::open(&self.clients, &outlet, Start::Oldest, None).await?;
            reader.read_past(end, |Record { key, payload }| notes.extend(key.map(|key| (key, payload)))).await?;
        }
        notes.retain(|_, payload| !payload.is_empty());
        Ok(notes)
    }

    async fn append(&self, outlet: &Outlet, payload: Vec<u8>) -> Result<()> {
        // Idempotent, so that the client's own retries cannot double a request.
        let producer = self.clients.create(&POSTING, &[("enable.idempotence", "true")])?;
        self.post(&producer, outlet, &payload).await
    }

    async fn trim(&self, outlet: &Outlet, offset: i64, time: Time) -> Result<()> {
        self.delete_records(&outlet.topic, offset, time).await
    }

    async fn post_report(&self, outlet: &Outlet, report: &[u8]) -> Result<()> {
        let reporter = self.reporter.get_or_try_init(async || self.clients.create(&POSTING, &[])).await?;
        self.post(reporter, &reports(outlet), report).await
    }

    async fn report(&self, outlet: &Outlet) -> Result<Option<Vec<u8>>> {
        self.latest_if_any(&reports(outlet)).await
    }
}
