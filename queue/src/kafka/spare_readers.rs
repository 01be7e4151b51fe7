//! Lends out the readers for one pass over a topic. Connecting one takes several times as long as the pass, and a
//! stage's start or a command makes many passes in a row.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use freshet_schemas::Result;
use tokio::time::{Instant, sleep_until};

use super::client::ClientFactory;
use super::reader::KafkaReader;
use crate::contract::{Record, Start};
use crate::topic_set::TopicSet;

/// How long a reader is used again. It is short, so that a running stage keeps no idle connections.
const LIFETIME: Duration = Duration::from_secs(3);

/// A reader that is connecting to a topic's leader, and fetches nothing yet.
pub(super) struct LentReader {
    reader: KafkaReader,
    expires_at: Instant,
}

pub(super) struct SpareReaders {
    clients: Arc<ClientFactory>,
    idle: Arc<Mutex<Vec<LentReader>>>,
}

impl SpareReaders {
    pub fn new(clients: &Arc<ClientFactory>) -> Self {
        Self {
            clients: clients.clone(),
            idle: Arc::default(),
        }
    }

    pub fn lend(&self, topic_set: &TopicSet) -> Result<LentReader> {
        let spare = unexpired(&self.idle).pop();
        if let Some(mut spare) = spare {
            spare.reader.turn_to(topic_set);
            return Ok(spare);
        }

        let reader = KafkaReader::for_passes(&self.clients, topic_set)?;
        let expires_at = Instant::now() + LIFETIME;
        let idle = Arc::downgrade(&self.idle);
        tokio::spawn(async move {
            sleep_until(expires_at).await;
            if let Some(idle) = idle.upgrade() {
                drop(unexpired(&idle));
            }
        });
        Ok(LentReader { reader, expires_at })
    }

    /// Makes the pass, and takes the reader back. One that fails or is cancelled is never used again.
    pub async fn read_all(
        &self,
        mut lent: LentReader,
        start: Start,
        end: i64,
        consume: impl FnMut(Record),
    ) -> Result<()> {
        lent.reader.read_all(start, end, consume).await?;
        if Instant::now() < lent.expires_at {
            unexpired(&self.idle).push(lent);
        }
        Ok(())
    }

    /// Closes the idle readers, with what they know of topics.
    pub fn clear(&self) {
        unexpired(&self.idle).clear();
    }
}

/// Closes the readers that have expired, and returns the rest.
fn unexpired(idle: &Mutex<Vec<LentReader>>) -> MutexGuard<'_, Vec<LentReader>> {
    let mut readers = idle.lock().unwrap_or_else(PoisonError::into_inner);
    readers.retain(|reader| Instant::now() < reader.expires_at);
    readers
}

#[cfg(test)]
mod tests {
    use super::super::Kafka;
    use super::*;
    use crate::contract::Queue;

    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "needs Kafka: run scripts/test"]
    async fn a_reader_is_kept_after_its_pass_and_serves_another_topic() {
        let brokers = std::env::var("KAFKA_BOOTSTRAP").expect("run this through scripts/test");
        let kafka = Kafka::new(&brokers, &[]).unwrap();
        let prefix = format!("spare{}", fastrand::u64(..));
        let entries = ["a", "b"].map(|name| TopicSet::exceptions(&prefix, name));
        for entry in &entries {
            kafka.create(entry).await.unwrap();
            kafka.post_report(entry, entry.owner.as_bytes()).await.unwrap();
        }

        // A slow machine must not outlast it.
        let expires_at = Instant::now() + Duration::from_secs(3600);
        let spares = &kafka.spare_readers;
        let mut lent = spares.lend(&entries[0].reports()).unwrap();
        lent.expires_at = expires_at;
        spares.read_all(lent, Start::Oldest, 1, drop).await.unwrap();

        for entry in entries.iter().chain(&entries) {
            let report = kafka.report(entry).await.unwrap();
            assert_eq!(report.as_deref(), Some(entry.owner.as_bytes()));
            let idle: Vec<_> = unexpired(&spares.idle).iter().map(|spare| spare.expires_at).collect();
            assert_eq!(idle, [expires_at]);
        }
        for entry in &entries {
            kafka.remove(entry).await.unwrap();
        }
        assert!(unexpired(&spares.idle).is_empty());
    }
}
