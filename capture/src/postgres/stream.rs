//! Reads the slot. A task of its own answers the server, so the connection lives however long the queue
//! holds the reader up.

use std::time::Duration;

use async_trait::async_trait;
use freshet_databases::postgres::{CopyReader, CopyWriter, ReplicationConnection, fault, literal};
use freshet_databases::quote;
use freshet_schemas::{Change, Fault, Position, Result, RowChange, Transaction};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::pgoutput::{self, Message};
use super::relations::Relations;
use super::{Redo, SEARCH_PATH};
use crate::source::{ChangeStream, Event};

const LONGEST_SILENCE: Duration = Duration::from_secs(10);

pub(super) struct LogStream {
    reader: CopyReader,
    relations: Relations,
    source_name: String,
    /// The id of the transaction being read.
    transaction: Option<u32>,
    acknowledged: watch::Sender<u64>,
    answerer: AbortOnDropHandle<Result<()>>,
    /// Whether the reader's buffer holds no whole message.
    drained: bool,
}

impl LogStream {
    pub async fn start(redo: &Redo, from: Position) -> Result<Self> {
        let patience = "select setting::int from pg_settings where name = 'wal_sender_timeout'";
        let patience: i32 = redo.session.client.query_one(patience, &[]).await.map_err(fault)?.get(0);
        let patience = Some(Duration::from_millis(patience.unsigned_abs().into())).filter(|limit| !limit.is_zero());
        let interval = patience.map_or(LONGEST_SILENCE, |limit| LONGEST_SILENCE.min(limit / 4));

        let mut connection = ReplicationConnection::open(&redo.endpoint).await?;
        connection.execute(SEARCH_PATH).await?;
        let (slot, publication) = (quote(&redo.slot), literal(&quote(&redo.slot)));
        let command = format!(
            "START_REPLICATION SLOT {slot} LOGICAL {from} (proto_version '1', publication_names {publication})"
        );
        let (reader, writer) = connection.start(&command).await?;
        // Zero acknowledges nothing.
        let (acknowledged, positions) = watch::channel(0);
        Ok(Self {
            reader,
            relations: Relations::new(redo.session.clone()),
            source_name: redo.source_name.clone(),
            transaction: None,
            acknowledged,
            answerer: AbortOnDropHandle::new(tokio::spawn(answer(writer, positions, interval))),
            drained: false,
        })
    }

    async fn take(&mut self, message: Message<'_>, events: &mut Vec<Event>) -> Result<()> {
        let row = |change| Event::Change(Change::Row(change));
        match message {
            Message::Keepalive { end, wants_reply } => {
                if wants_reply {
                    self.acknowledged.send_modify(|_| {});
                }
                if self.transaction.is_none() {
                    events.push(Event::Idle(Position::lsn(end)));
                }
            }
            Message::Begin { commit, time, id } => {
                self.transaction = Some(id);
                events.push(Event::Begin(Transaction::new(
                    &self.source_name,
                    id.to_string(),
                    Position::lsn(commit),
                    time,
                )));
            }
            Message::Commit { end } => {
                self.transaction = None;
                events.push(Event::Commit(Position::lsn(end)));
            }
            Message::Relation(relation) => self.relations.learn(relation).await?,
            Message::Insert { relation, new } => {
                let layout = self.relations.layout(relation)?;
                events.push(row(RowChange::insert(&layout.table, layout.row(&new)?)));
            }
            Message::Update { relation, old, new } => {
                events.push(row(self.relations.layout(relation)?.update(old.as_ref(), &new)?));
            }
            Message::Delete { relation, old } => {
                let layout = self.relations.layout(relation)?;
                events.push(row(RowChange::delete(&layout.table, layout.row(&old)?)));
            }
            Message::Truncate { relations } => {
                let truncates = self.relations.truncates(&relations, self.transaction.unwrap_or_default()).await?;
                events.extend(truncates.into_iter().map(|truncate| Event::Change(Change::Truncate(truncate))));
            }
            Message::Aside => {}
        }
        Ok(())
    }
}

async fn answer(mut writer: CopyWriter, mut positions: watch::Receiver<u64>, interval: Duration) -> Result<()> {
    loop {
        let closed = matches!(timeout(interval, positions.changed()).await, Ok(Err(_)));
        let update = pgoutput::status_update(*positions.borrow_and_update());
        writer.send(&update).await?;
        if closed {
            return writer.close().await;
        }
    }
}

#[async_trait]
impl ChangeStream for LogStream {
    async fn ready(&mut self) -> Result<()> {
        if self.drained {
            self.reader.fill().await?;
            self.drained = false;
        }
        Ok(())
    }

    async fn read(&mut self) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        while let Some(payload) = self.reader.buffered()? {
            let message = pgoutput::parse(&payload)
                .ok_or_else(|| Fault::fatal("the server sent a replication message that Freshet does not know"))?;
            self.take(message, &mut events).await?;
        }
        self.drained = true;
        Ok(events)
    }

    async fn acknowledge(&mut self, position: Position) -> Result<()> {
        self.acknowledged.send_replace(position.major.cast_unsigned());
        Ok(())
    }

    async fn close(self: Box<Self>) -> Result<()> {
        let Self { mut reader, acknowledged, answerer, .. } = *self;
        drop(acknowledged);
        // Closing a socket with unread data resets it, and the last acknowledgement could be lost with it.
        let hang_up = async {
            while reader.fill().await.is_ok() {
                reader.discard();
            }
        };
        let _ = timeout(Duration::from_secs(1), async { tokio::join!(answerer, hang_up) }).await;
        Ok(())
    }
}
