//! Reads the slot. A task of its own answers the server, so the connection lives however long the queue
//! holds the reader up.

use std::time::Duration;

use async_trait::async_trait;
use freshet_databases::postgres::{CopyReader, CopyWriter, OWN_SCHEMA, ReplicationConnection, fault, literal};
use freshet_databases::{origin, quote};
use freshet_schemas::{Change, Fault, Position, Result, RowChange, Time, Transaction, UserMessage};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::pgoutput::{self, Message};
use super::relations::Relations;
use super::tags::ORIGIN_PREFIX;
use super::{OWN_MESSAGES, Redo, SEARCH_PATH};
use crate::source::{ChangeStream, Event};

const LONGEST_SILENCE: Duration = Duration::from_secs(10);

pub(super) struct LogStream {
    reader: CopyReader,
    relations: Relations,
    source_name: String,
    /// The id of the transaction being read.
    transaction: Option<u32>,
    /// Held back until its first change, since what comes before that may tag it.
    beginning: Option<Transaction>,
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
            "START_REPLICATION SLOT {slot} LOGICAL {from} (proto_version '1', publication_names {publication}, messages 'true')"
        );
        let (reader, writer) = connection.start(&command).await?;
        // Zero acknowledges nothing.
        let (acknowledged, positions) = watch::channel(0);
        Ok(Self {
            reader,
            relations: Relations::new(redo.session.clone()),
            source_name: redo.source_name.clone(),
            transaction: None,
            beginning: None,
            acknowledged,
            answerer: AbortOnDropHandle::new(tokio::spawn(answer(writer, positions, interval))),
            drained: false,
        })
    }

    async fn take(&mut self, message: Message<'_>, events: &mut Vec<Event>) -> Result<()> {
        let change = match message {
            Message::Keepalive { end, wants_reply } => {
                if wants_reply {
                    self.acknowledged.send_modify(|_| {});
                }
                events.extend(self.transaction.is_none().then(|| Event::Idle(Position::lsn(end))));
                return Ok(());
            }
            Message::Begin { commit, time, id } => {
                self.transaction = Some(id);
                self.beginning = Some(Transaction::new(&self.source_name, id.to_string(), Position::lsn(commit), time));
                return Ok(());
            }
            Message::Commit { end } => {
                self.transaction = None;
                events.extend(self.beginning.take().map(Event::Begin));
                events.push(Event::Commit(Position::lsn(end)));
                return Ok(());
            }
            Message::Origin(name) => {
                if let Some((transaction, tag)) =
                    self.beginning.as_mut().zip(name.strip_prefix(ORIGIN_PREFIX.as_bytes()))
                {
                    // Under an origin, the log gives that origin's time in place of the commit's.
                    (transaction.tag, transaction.commit_time) = (Some(tag.to_vec()), Time::now());
                }
                return Ok(());
            }
            Message::Relation(relation) => return self.relations.learn(relation).await,
            Message::Insert { relation, new } => {
                let layout = self.relations.layout(relation)?;
                Change::Row(RowChange::insert(&layout.table, layout.row(&new)?))
            }
            Message::Update { relation, old, new } => {
                Change::Row(self.relations.layout(relation)?.update(old.as_ref(), &new)?)
            }
            Message::Delete { relation, old } => {
                let layout = self.relations.layout(relation)?;
                Change::Row(RowChange::delete(&layout.table, layout.row(&old)?))
            }
            Message::Truncate { relations } => {
                let truncates = self.relations.truncates(&relations, self.transaction.unwrap_or_default()).await?;
                truncates.into_iter().for_each(|truncate| self.give(Change::Truncate(truncate), events));
                return Ok(());
            }
            Message::Emitted { prefix, content } if prefix != OWN_MESSAGES.as_bytes() => {
                Change::Message(UserMessage { subject: String::from_utf8_lossy(prefix).into(), body: content.to_vec() })
            }
            Message::Emitted { .. } | Message::Aside => return Ok(()),
        };
        self.give(change, events);
        Ok(())
    }

    fn give(&mut self, change: Change, events: &mut Vec<Event>) {
        if change.table().is_none_or(|table| table.name.schema != OWN_SCHEMA) {
            events.extend(self.beginning.take().map(Event::Begin));
            events.push(Event::Change(change));
        } else if let (Some(transaction), Change::Row(marker)) = (&mut self.beginning, &change) {
            let value = |name| marker.latest(marker.table.column_index(name)?).as_bytes();
            origin::stamp(transaction, value("tag"), value("path"));
        }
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
