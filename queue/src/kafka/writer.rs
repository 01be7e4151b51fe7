//! Writes records and a checkpoint in one Kafka transaction.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use freshet_schemas::{Fault, Result, crash_point};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::{DeliveryFuture, FutureProducer, FutureRecord, Producer};
use tokio::time::{Instant, sleep_until};

use super::client::{Clients, Context, warm_up};
use super::topics::{checkpoints, notes};
use crate::{Notes, Outlet, Record, Writer, blocking, fenced};

const CALL_TIMEOUT: Duration = Duration::from_secs(20);
/// The broker finishes a transaction after it has answered. One that begins sooner is held up by librdkafka for 20 ms.
const AFTERMATH: Duration = Duration::from_millis(2);
const DEFAULT_MESSAGE_BYTES: usize = 1_000_000;
/// Room for a record's key and Kafka's framing.
const RECORD_OVERHEAD: usize = 400;

pub(super) struct KafkaWriter {
    clients: Arc<Clients>,
    producer: FutureProducer<Context>,
    outlet: Outlet,
    notes: Notes,
    /// When the next transaction may begin.
    ready: Instant,
}

impl KafkaWriter {
    pub async fn open(clients: &Arc<Clients>, outlet: &Outlet) -> Result<Self> {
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
        let producer = clients.create(&defaults, &[("transactional.id", &outlet.owner)])?;
        let (clients, outlet) = (clients.clone(), outlet.clone());
        let writer = Self { clients, producer, outlet, notes: Notes::new(), ready: Instant::now() };
        let topic = checkpoints(&writer.outlet).topic;
        let start = move |producer: &FutureProducer<Context>| {
            warm_up(producer.client(), &topic);
            producer.init_transactions(CALL_TIMEOUT)
        };
        writer.call(start).await.map(|()| writer)
    }

    async fn call(
        &self,
        call: impl FnOnce(&FutureProducer<Context>) -> KafkaResult<()> + Send + 'static,
    ) -> Result<()> {
        let producer = self.producer.clone();
        blocking(move || call(&producer)).await?.map_err(|error| self.fault(&error))
    }

    fn fault(&self, error: &KafkaError) -> Fault {
        use RDKafkaErrorCode::{Fenced, InvalidProducerEpoch, ProducerFenced};
        let code = match error {
            KafkaError::Transaction(error) => Some(error.code()),
            other => other.rdkafka_error_code(),
        };
        let fatal = self.producer.client().fatal_error().map(|(code, _)| code);
        if [code, fatal].iter().any(|code| matches!(code, Some(Fenced | ProducerFenced | InvalidProducerEpoch))) {
            return fenced(&self.outlet);
        }
        self.clients.fault(&format!("writing {}", self.outlet.topic), error)
    }

    /// Queues the record now, so that records keep their order, and gives its delivery to wait for.
    fn send(&self, topic: &str, record: &Record) -> Result<DeliveryFuture> {
        let mut message = FutureRecord::<str, _>::to(topic).partition(0).payload(&record.payload);
        message.key = record.key.as_deref();
        // Compaction removes a key only behind a record without a payload.
        message.payload.take_if(|payload| payload.is_empty());
        self.producer.send_result(message).map_err(|(error, _)| self.fault(&error))
    }
}

#[async_trait]
impl Writer for KafkaWriter {
    fn record_limit(&self) -> usize {
        let limit = self.clients.property("message.max.bytes").and_then(|limit| limit.parse().ok());
        limit.unwrap_or(DEFAULT_MESSAGE_BYTES).min(DEFAULT_MESSAGE_BYTES) - RECORD_OVERHEAD
    }

    fn note(&mut self, notes: Notes) {
        self.notes.extend(notes);
    }

    async fn commit(&mut self, records: Vec<Record>, checkpoint: Vec<u8>) -> Result<()> {
        if Instant::now() < self.ready {
            sleep_until(self.ready).await;
        }
        self.producer.begin_transaction().map_err(|error| self.fault(&error))?;
        let checkpoint = Record { key: Some(self.outlet.owner.clone()), payload: checkpoint };
        let mut deliveries = Vec::new();
        for record in records {
            deliveries.push(self.send(&self.outlet.topic, &record)?);
        }
        for (key, payload) in std::mem::take(&mut self.notes) {
            deliveries.push(self.send(&notes(&self.outlet).topic, &Record { key: Some(key), payload })?);
        }
        deliveries.push(self.send(&checkpoints(&self.outlet).topic, &checkpoint)?);
        // Awaited here, because the commit would wait for them in slices of 100 ms.
        for delivery in deliveries {
            let delivered = delivery.await.map_err(|_| self.fault(&KafkaError::Canceled))?;
            delivered.map_err(|(error, _)| self.fault(&error))?;
        }
        crash_point("queue-before-commit");
        self.call(commit_delivered).await?;
        crash_point("queue-after-commit");
        self.ready = Instant::now() + AFTERMATH;
        Ok(())
    }
}

/// A delivery counts as in flight for a moment after it has been reported, and that would cost a whole slice too.
fn commit_delivered(producer: &FutureProducer<Context>) -> KafkaResult<()> {
    for _ in (0..100).take_while(|_| producer.in_flight_count() > 0) {
        std::thread::sleep(Duration::from_micros(100));
    }
    producer.commit_transaction(CALL_TIMEOUT)
}
