//! Turns the slot's messages into events.

use std::sync::Arc;

use async_trait::async_trait;
use freshet_connector::origin;
use freshet_connector::source::{ChangeStream, Event, LastCommitFingerprint, TableLookup};
use freshet_schemas::{Change, Error, Position, Result, RowChange, Time, Transaction, UserMessage};

use super::continuity::fingerprint;
use super::ddl_logging::{OWN_MESSAGES, TOKEN_VIEW};
use super::feed::Feed;
use super::pgoutput::{self, Message};
use crate::constants::OWN_SCHEMA;
use crate::errors::{classify, is_about_data};
use crate::session::Session;
use crate::source::connection::SourceConnection;
use crate::source::event_trigger;
use crate::source::notes::read_note;
use crate::source::relations::RelationCache;
use crate::source::tags::ORIGIN_PREFIX;
use crate::values::Charset;

pub(super) struct LogStream {
    feed: Feed,
    charset: Charset,
    relations: RelationCache,
    session: Arc<Session>,
    /// The view that holds the secret with which the event trigger signs its messages.
    token_view: String,
    has_event_trigger: bool,
    source_name: String,
    /// The id of the transaction being read.
    transaction: Option<u32>,
    fingerprint: Option<LastCommitFingerprint>,
    /// A transaction's begin is held back until its first change, since what comes before that may tag it.
    pending_begin: Option<Transaction>,
    /// The end of the last transaction that was read, or else the stream's start.
    read_to: Position,
    /// Whether the feed holds no whole message.
    drained: bool,
}

impl LogStream {
    pub async fn start(source: &SourceConnection, from: Position) -> Result<Self> {
        let feed = Feed::start(source, from).await?;
        let relations = RelationCache::open(source).await?;
        let has_event_trigger = event_trigger::is_working(source, TOKEN_VIEW).await?;
        Ok(Self {
            feed,
            charset: source.charset.clone(),
            relations,
            session: source.session.clone(),
            token_view: source.event_trigger_object(TOKEN_VIEW),
            has_event_trigger,
            source_name: source.settings.name.clone(),
            transaction: None,
            fingerprint: None,
            pending_begin: None,
            read_to: from,
            drained: false,
        })
    }

    async fn handle(
        &mut self,
        message: Message<'_>,
        registry: &dyn TableLookup,
        events: &mut Vec<Event>,
    ) -> Result<()> {
        match message {
            Message::Keepalive { end, wants_reply } => {
                if wants_reply {
                    self.feed.reply();
                }
                if self.transaction.is_none() {
                    self.feed.end_backlog();
                    events.push(Event::Idle(Position::lsn(end)));
                }
            }
            Message::Begin { commit, time, id } => {
                self.transaction = Some(id);
                self.fingerprint = Some(fingerprint(commit, time, id));
                self.relations.begin(id, registry);
                let position = Position::lsn(commit);
                self.pending_begin = Some(Transaction::new(&self.source_name, id.to_string(), position, time));
            }
            Message::Commit { end } => {
                self.transaction = None;
                self.read_to = Position::lsn(end);
                let token = self.fingerprint.map(LastCommitFingerprint::to_token);
                self.push_event(Event::Commit(Position::lsn(end), token), events);
            }
            Message::Origin(name) => self.tag_from_origin(name),
            Message::Relation(relation) => {
                let is_own = relation.name.as_ref().is_some_and(|name| name.schema == OWN_SCHEMA);
                let root = self.root_of(relation.oid, registry).await?;
                let schema_events = self.relations.learn(relation, root, registry).await?;
                if !is_own {
                    for event in schema_events {
                        self.push_event(event, events);
                    }
                }
            }
            Message::Insert { relation, new } => {
                let layout = self.relations.layout(relation)?;
                let change = RowChange::insert(&layout.table, layout.row(&new)?);
                self.push_change(Change::Row(change), events);
            }
            Message::Update { relation, old, new } => {
                let change = self.relations.layout(relation)?.update(old.as_ref(), &new)?;
                self.push_change(Change::Row(change), events);
            }
            Message::Delete { relation, old } => {
                let layout = self.relations.layout(relation)?;
                let change = RowChange::delete(&layout.table, layout.row(&old)?);
                self.push_change(Change::Row(change), events);
            }
            Message::Truncate { relations } => {
                let transaction = self.transaction.unwrap_or_default();
                let truncates = self.relations.truncates(&relations, transaction, registry).await?;
                for truncate in truncates {
                    self.push_change(Change::Truncate(truncate), events);
                }
            }
            Message::Emitted { prefix, content } if prefix == OWN_MESSAGES.as_bytes() => {
                if let Some(note) = self.signed_note(content).await? {
                    let event = read_note(&self.session, note).await?;
                    self.push_event(event, events);
                }
            }
            Message::Emitted { prefix, content } => {
                let message = UserMessage {
                    subject: self.charset.decode_lossily(prefix),
                    body: content.to_vec(),
                };
                self.push_change(Change::Message(message), events);
            }
            Message::Ignored => {}
        }
        Ok(())
    }

    fn tag_from_origin(&mut self, name: &[u8]) {
        if let Some(transaction) = &mut self.pending_begin
            && let Some(tag) = name.strip_prefix(ORIGIN_PREFIX.as_bytes())
        {
            transaction.tag = Some(self.charset.decode_lossily(tag).into_bytes());
            // Under an origin, the log gives that origin's time in place of the commit's.
            transaction.commit_time = Time::now();
        }
    }

    /// The log does not say whose partition a table is. Where no event trigger announces a detach, the current catalog
    /// must show it, or the table's later rows would pass for its former root's.
    async fn root_of(&mut self, oid: u32, registry: &dyn TableLookup) -> Result<u32> {
        const ROOT: &str = "select coalesce(pg_partition_root(oid)::oid, oid) from pg_class where oid = $1";
        let known = registry
            .by_id(oid.into())
            .and_then(|table| u32::try_from(table.id?).ok());
        if let Some(known) = known
            && (self.has_event_trigger || known == oid)
        {
            return Ok(known);
        }
        let row = self.session.client.query_opt(ROOT, &[&oid]).await.map_err(classify)?;
        let current: Option<u32> = row.map(|row| row.get(0));
        if let Some(known) = known
            && let Some(transaction) = self.transaction
            && current == Some(oid)
        {
            let was_attached = self.relations.was_attached(oid, transaction).await?;
            return Ok(if was_attached { known } else { oid });
        }
        Ok(current.or(known).unwrap_or(oid))
    }

    /// Returns the note in a message, if this capture's event trigger has signed it. Any user can emit a message, but
    /// none can read the token.
    async fn signed_note<'m>(&self, message: &'m [u8]) -> Result<Option<&'m [u8]>> {
        if message.is_empty() {
            return Ok(None);
        }
        let select = format!("select token from {}", self.token_view);
        match self.session.client.query_one(&select, &[]).await {
            Ok(row) => Ok(message.strip_prefix(row.get::<_, &str>(0).as_bytes())),
            Err(error) if is_about_data(&error) => Ok(None),
            Err(error) => Err(classify(error)),
        }
    }

    fn push_event(&mut self, event: Event, events: &mut Vec<Event>) {
        events.extend(self.pending_begin.take().map(Event::Begin));
        events.push(event);
    }

    /// A row of the origin table is not passed on. It gives its transaction a tag and a path.
    fn push_change(&mut self, mut change: Change, events: &mut Vec<Event>) {
        if let Change::Row(change) = &mut change {
            self.charset.convert(&mut change.old);
            self.charset.convert(&mut change.new);
        }
        if change.table().is_none_or(|table| table.name.schema != OWN_SCHEMA) {
            self.push_event(Event::Change(change), events);
        } else if let (Some(transaction), Change::Row(marker)) = (&mut self.pending_begin, &change) {
            let value = |name| marker.latest(marker.table.column_index(name)?).as_bytes();
            origin::set_origin(transaction, value("tag"), value("path"));
        }
    }
}

#[async_trait]
impl ChangeStream for LogStream {
    async fn ready(&mut self) -> Result<()> {
        if self.drained {
            let has_more = self.feed.fill().await?;
            self.drained = !has_more;
        }
        Ok(())
    }

    async fn read(&mut self, registry: &dyn TableLookup) -> Result<Vec<Event>> {
        if self.drained {
            self.feed.break_silence().await?;
        }
        // A new stream may bring rows with it, which must have arrived before the catalog is looked at.
        let read_to = self.transaction.is_none().then_some(self.read_to);
        let backlog_end = self.feed.follow_round(read_to).await?;
        self.relations.refresh(registry);
        let mut events = self.relations.unannounced_changes(registry).await?;
        if !events.is_empty() {
            return Ok(events);
        }
        events.extend(backlog_end.map(Event::Idle));
        while let Some(payload) = self.feed.buffered()? {
            let message = if self.feed.is_bulk() {
                pgoutput::parse_unframed(&payload, &self.charset)
            } else {
                pgoutput::parse(&payload, &self.charset)
            };
            let message = message
                .ok_or_else(|| Error::fatal("the server sent a replication message that Freshet does not know"))?;
            self.handle(message, registry, &mut events).await?;
            if events.last().is_some_and(Event::changes_registry) {
                return Ok(events);
            }
        }
        self.drained = true;
        Ok(events)
    }

    async fn acknowledge(&mut self, position: Position) -> Result<()> {
        self.feed.acknowledge(position);
        Ok(())
    }

    async fn close(&mut self) -> Result<()> {
        self.feed.close().await;
        Ok(())
    }
}
