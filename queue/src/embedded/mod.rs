//! The queue in one SQLite file: durable, and shared by the processes of one machine.

mod file;
mod reader;
mod space;
mod writer;

use std::path::Path;

use async_trait::async_trait;
use freshet_schemas::{Result, Time};
use rusqlite::types::FromSql;
use rusqlite::{OptionalExtension, TransactionBehavior};

use self::file::QueueFile;
use self::reader::EmbeddedReader;
use self::writer::{EmbeddedWriter, insert_records};
use crate::contract::{KeyedState, Queue, Reader, Record, Start, Writer};
use crate::topic_set::TopicSet;

pub(crate) struct Embedded {
    file: QueueFile,
}

impl Embedded {
    pub fn new(path: &Path) -> Self {
        Self {
            file: QueueFile::new(path),
        }
    }

    /// Runs a query for one value of a topic, without creating the file.
    async fn query_value<T>(&self, topic_set: &TopicSet, query: &'static str) -> Result<Option<T>>
    where
        T: FromSql + Send + 'static,
    {
        if !self.file.exists() {
            return Ok(None);
        }
        let topic = topic_set.topic.clone();
        let value = self
            .file
            .call(move |db| db.query_row(query, [topic], |row| row.get(0)).optional());
        Ok(value.await?.flatten())
    }
}

#[async_trait]
impl Queue for Embedded {
    async fn create(&self, topic_set: &TopicSet) -> Result<()> {
        const INSERT: &str = "insert or ignore into outlets (topic) values (?1)";
        let topic = topic_set.topic.clone();
        self.file.call(|db| db.execute(INSERT, [topic])).await?;
        Ok(())
    }

    async fn remove(&self, topic_set: &TopicSet) -> Result<()> {
        let topics = [
            topic_set.topic.clone(),
            topic_set.control().topic,
            topic_set.skipped().topic,
        ];
        let removal = self.file.call(move |db| {
            let tx = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            tx.execute("delete from records where topic in (?1, ?2, ?3)", topics.clone())?;
            tx.execute("delete from notes where topic in (?1, ?2, ?3)", topics.clone())?;
            tx.execute("delete from outlets where topic in (?1, ?2, ?3)", topics)?;
            tx.commit()
        });
        removal.await?;
        space::give_back(&self.file).await
    }

    async fn exists(&self, topic_set: &TopicSet) -> Result<bool> {
        const SELECT: &str = "select true from outlets where topic = ?1";
        let found = self.query_value(topic_set, SELECT).await?;
        Ok(found.unwrap_or(false))
    }

    async fn unsafe_settings(&self, topic_set: &TopicSet) -> Result<Vec<String>> {
        // The file has no settings, but a file that cannot be read should be reported.
        self.end(topic_set).await?;
        Ok(Vec::new())
    }

    /// A file takes no time to connect to.
    fn prepare_writer(&self, _topic_set: &TopicSet) -> Result<()> {
        Ok(())
    }

    async fn writer(&self, topic_set: &TopicSet) -> Result<(Box<dyn Writer>, Option<Vec<u8>>)> {
        let (writer, checkpoint) = EmbeddedWriter::open(&self.file, topic_set).await?;
        Ok((Box::new(writer), checkpoint))
    }

    async fn reader(&self, topic_set: &TopicSet, start: Start, _group: Option<&str>) -> Result<Box<dyn Reader>> {
        Ok(Box::new(EmbeddedReader::new(&self.file, topic_set, start)))
    }

    async fn end(&self, topic_set: &TopicSet) -> Result<i64> {
        const SELECT: &str = "select next_offset from outlets where topic = ?1";
        let end = self.query_value(topic_set, SELECT).await?;
        Ok(end.unwrap_or(0))
    }

    async fn checkpoint(&self, topic_set: &TopicSet) -> Result<Option<Vec<u8>>> {
        const SELECT: &str = "select checkpoint from outlets where topic = ?1";
        self.query_value(topic_set, SELECT).await
    }

    async fn keyed_state(&self, topic_set: &TopicSet) -> Result<KeyedState> {
        let topic = topic_set.topic.clone();
        let state = self.file.call(move |db| {
            let mut select = db.prepare("select key, payload from notes where topic = ?1")?;
            select.query_map([topic], |row| row.try_into())?.collect()
        });
        state.await
    }

    async fn append(&self, topic_set: &TopicSet, payload: Vec<u8>) -> Result<()> {
        const RESERVE_OFFSET: &str = "insert into outlets (topic, next_offset) values (?1, 1)
                           on conflict do update set next_offset = next_offset + 1 returning next_offset - 1";
        let topic = topic_set.topic.clone();
        let appended = self.file.call(move |db| {
            let tx = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let offset = tx.query_row(RESERVE_OFFSET, [&topic], |row| row.get(0))?;
            insert_records(&tx, &topic, offset, [Record::new(None, payload)])?;
            tx.commit()
        });
        appended.await
    }

    async fn trim(&self, topic_set: &TopicSet, offset: i64, time: Time) -> Result<()> {
        // Deletes only from the oldest end, since a clock may have been set back, and in small steps, since writers
        // wait meanwhile.
        const DELETE_OLDEST: &str = "
            with oldest as (select offset, time from records where topic = ?1 and offset < ?2 order by offset limit 100)
            delete from records where topic = ?1 and offset < coalesce(
                (select min(offset) from oldest where time >= ?3), (select max(offset) + 1 from oldest))";
        loop {
            let parameters = (topic_set.topic.clone(), offset, time.0);
            let deleted = self.file.call(|db| db.execute(DELETE_OLDEST, parameters)).await?;
            if deleted == 0 {
                return space::give_back(&self.file).await;
            }
        }
    }

    async fn post_report(&self, topic_set: &TopicSet, report: &[u8]) -> Result<()> {
        const UPDATE: &str = "update outlets set report = ?2 where topic = ?1";
        let parameters = (topic_set.topic.clone(), report.to_vec());
        self.file.call(|db| db.execute(UPDATE, parameters)).await?;
        Ok(())
    }

    async fn report(&self, topic_set: &TopicSet) -> Result<Option<Vec<u8>>> {
        const SELECT: &str = "select report from outlets where topic = ?1";
        self.query_value(topic_set, SELECT).await
    }
}
