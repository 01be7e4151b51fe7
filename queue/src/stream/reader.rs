//! Reads a stream, joins fragments, and refuses anything out of order.

use freshet_schemas::{Decoder, EncodedEntry, Entry, Error, ErrorKind, Fragment, MAX_MESSAGE_BYTES, Message, Result};

use super::offset::{Cursor, StreamOffset, stream_rewritten};
use super::skip::Skip;
use crate::contract::{Queue, Reader, Record, Start};
use crate::topic_set::TopicSet;

/// One of the `Decoder`'s ways to read a message.
type Decode<E> = fn(&mut Decoder, &[u8]) -> Result<Message<E>>;

/// The entries of one message.
#[derive(Debug)]
pub struct Delivery<E = Entry> {
    pub entries: Vec<E>,
    pub bytes: usize,
    pub(super) before: Cursor,
    pub(super) after: Cursor,
}

impl<E> Delivery<E> {
    /// Returns each entry with the cursor after it.
    pub fn into_entries(self) -> impl Iterator<Item = (E, Cursor)> {
        let Self {
            entries, before, after, ..
        } = self;
        let count = entries.len();
        entries.into_iter().enumerate().map(move |(index, entry)| {
            let done = index + 1;
            if done == count {
                return (entry, after);
            }
            let inside_message = Cursor {
                entries: before.entries + done,
                history_after: after.stream_offset.history,
                ..before
            };
            (entry, inside_message)
        })
    }
}

pub struct StreamReader {
    reader: Box<dyn Reader>,
    topic: String,
    skips: Vec<Skip>,
    decoder: Decoder,
    /// The position that the next record must have. A reader without a cursor learns it from its first record.
    expected: Option<StreamOffset>,
    /// The index that the next chunk must have. It is unknown only to a reader that has just joined.
    next_chunk_index: Option<i64>,
    /// The fragments that have been read of the current message.
    fragments: Vec<u8>,
    /// Where the current message begins.
    message_start: Option<Cursor>,
}

impl StreamReader {
    /// Reads from `cursor`, or from the stream's first message.
    pub async fn open(
        queue: &dyn Queue,
        topic_set: &TopicSet,
        cursor: Option<Cursor>,
        group: Option<&str>,
    ) -> Result<Self> {
        let start = cursor.map_or(Start::Oldest, |cursor| Start::Offset(cursor.offset));
        let reader = Self::new(queue, topic_set, start, group).await?;
        Ok(Self {
            expected: cursor.map(|cursor| cursor.stream_offset),
            next_chunk_index: Some(0),
            message_start: cursor,
            ..reader
        })
    }

    /// Reads from wherever `start` falls, even inside a transaction. Use it to inspect a stream, never to replicate one.
    pub async fn join(queue: &dyn Queue, topic_set: &TopicSet, start: Start) -> Result<Self> {
        Self::new(queue, topic_set, start, None).await
    }

    async fn new(queue: &dyn Queue, topic_set: &TopicSet, start: Start, group: Option<&str>) -> Result<Self> {
        Ok(Self {
            skips: Skip::all(queue, topic_set).await?,
            reader: queue.reader(topic_set, start, group).await?,
            topic: topic_set.topic.clone(),
            decoder: Decoder::default(),
            expected: None,
            next_chunk_index: None,
            fragments: Vec::new(),
            message_start: None,
        })
    }

    /// Waits for the next message. Cancelling the wait loses nothing.
    pub async fn next(&mut self) -> Result<Delivery> {
        self.next_with(Decoder::decode).await
    }

    /// Does what `next` does, with all its checks, but leaves the rows encoded.
    pub async fn next_encoded(&mut self) -> Result<Delivery<EncodedEntry>> {
        self.next_with(Decoder::decode_except_rows).await
    }

    async fn next_with<E: AsRef<Entry>>(&mut self, decode: Decode<E>) -> Result<Delivery<E>> {
        loop {
            let (offset, record) = self.reader.next().await?;
            if let Some(delivery) = self.process_record(offset, &record, decode)? {
                return Ok(delivery);
            }
        }
    }

    /// Returns the next message, or `None` once all messages before the offset `end` have been returned.
    pub async fn next_before(&mut self, end: i64) -> Result<Option<Delivery>> {
        while let Some((offset, record)) = self.reader.next_before(end).await? {
            if let Some(delivery) = self.process_record(offset, &record, Decoder::decode)? {
                return Ok(Some(delivery));
            }
        }
        Ok(None)
    }

    /// Tells lag tools how far the caller has got.
    pub fn store_group_offset(&mut self, cursor: Cursor) {
        self.reader.store_group_offset(cursor.offset);
    }

    /// Returns `None` for a record that is skipped, and for a fragment that does not complete a message.
    fn process_record<E: AsRef<Entry>>(
        &mut self,
        offset: i64,
        record: &Record,
        decode: Decode<E>,
    ) -> Result<Option<Delivery<E>>> {
        let result = match self.decode_in_sequence(offset, record, decode) {
            Ok((message, position)) => self.assemble(offset, message, position, &record.payload, decode),
            Err(_) if self.skips.iter().any(|skip| skip.covers(offset, &record.payload)) => {
                let topic = &self.topic;
                tracing::warn!("{topic}, offset {offset}: passed over, as `freshet skip` has asked");
                Ok(None)
            }
            Err(error) => Err(error),
        };
        result.map_err(|error| error.at(format_args!("{}, offset {offset}", self.topic)))
    }

    /// Returns the record's message and position if it is the stream's next. This does not move the reader.
    fn decode_in_sequence<E>(
        &mut self,
        offset: i64,
        record: &Record,
        decode: Decode<E>,
    ) -> Result<(Message<E>, StreamOffset)> {
        let suggest_skip = |error: Error| {
            let topic = &self.topic;
            let remedy = format!("If something else wrote this record, pass it with `freshet skip {topic} {offset}`");
            Error::fatal(format!("{error}. {remedy}")).with_kind(error.kind)
        };
        let message = decode(&mut self.decoder, &record.payload).map_err(suggest_skip)?;

        let has_just_joined = self.next_chunk_index.is_none();
        let expected = self.expected.unwrap_or(StreamOffset {
            incarnation: message.incarnation,
            sequence: if has_just_joined { message.sequence } else { 0 },
            history: None,
        });
        if message.incarnation != expected.incarnation {
            let cause = "the stream was started afresh, and is not the one that this reader has followed";
            return Err(suggest_skip(Error::gap(cause)));
        }
        if message.sequence != expected.sequence {
            if self.expected.is_none() {
                let error = Error::gap("the start of the stream has been trimmed, and this reader is new");
                return Err(error.with_kind(ErrorKind::RecordsTrimmed));
            }
            let error = Error::gap(format!(
                "message {} stands where message {} is due",
                message.sequence, expected.sequence
            ));
            let is_repeat = message.sequence < expected.sequence;
            return Err(if is_repeat { suggest_skip(error) } else { error });
        }

        let position = expected.with_record_key(record.key.as_deref());
        if position.has_other_history(&expected) {
            return Err(stream_rewritten());
        }
        Ok((message, position))
    }

    /// Moves the reader past a record, and returns the message that the record completes.
    fn assemble<E: AsRef<Entry>>(
        &mut self,
        offset: i64,
        mut message: Message<E>,
        position: StreamOffset,
        payload: &[u8],
        decode: Decode<E>,
    ) -> Result<Option<Delivery<E>>> {
        let before = *self
            .message_start
            .get_or_insert(Cursor::before_message(offset, position));
        let next_position = position.after(payload);
        self.expected = Some(next_position);

        let mut bytes = payload.len();
        if let Some(fragment) = message.fragment {
            let Some(joined) = self.join_fragment(fragment)? else {
                if self.fragments.is_empty() {
                    // The fragment was passed over, so no message begins here.
                    self.message_start = None;
                }
                return Ok(None);
            };
            bytes = joined.len();
            message = decode(&mut self.decoder, &joined)?;
        }

        // A reader that resumes inside a message must find the message that it has read in part.
        let remembered = StreamOffset {
            history: before.history_after,
            ..next_position
        };
        if next_position.has_other_history(&remembered) {
            return Err(stream_rewritten());
        }
        self.check_chunk_order(&message.entries)?;
        let already_processed = before.entries.min(message.entries.len());
        message.entries.drain(..already_processed);

        let after = Cursor::before_message(offset + 1, next_position);
        self.message_start = Some(after);
        Ok(Some(Delivery {
            entries: message.entries,
            bytes,
            before,
            after,
        }))
    }

    /// Adds a fragment, and returns the encoded message if that was its last.
    fn join_fragment(&mut self, fragment: Fragment) -> Result<Option<Vec<u8>>> {
        if fragment.index > 0 && self.fragments.is_empty() && self.next_chunk_index.is_none() {
            // The reader has joined in the middle of a message.
            return Ok(None);
        }
        if self.fragments.len() + fragment.bytes.len() > MAX_MESSAGE_BYTES {
            return Err(Error::fatal(
                "the fragments add up to more than any message that Freshet writes",
            ));
        }
        self.fragments.extend(fragment.bytes);
        if !fragment.last {
            return Ok(None);
        }
        Ok(Some(std::mem::take(&mut self.fragments)))
    }

    /// Checks that the chunks of a large transaction come in order, one to a message, with nothing between them.
    fn check_chunk_order(&mut self, entries: &[impl AsRef<Entry>]) -> Result<()> {
        let is_alone = entries.len() == 1;
        for entry in entries {
            let entry: &Entry = entry.as_ref();
            let is_expected = |index| self.next_chunk_index.is_none_or(|expected| expected == index);
            let is_in_order = match entry {
                Entry::Chunk(chunk) => is_expected(chunk.index) && (chunk.is_whole() || is_alone),
                Entry::Abandon => is_alone,
                Entry::Heartbeat(_) | Entry::Copy(_) => is_expected(0),
            };
            if !is_in_order {
                return Err(Error::gap("the pieces of a transaction are out of order"));
            }
            self.next_chunk_index = match entry {
                Entry::Chunk(chunk) if !chunk.last => Some(chunk.index.wrapping_add(1)),
                _ => Some(0),
            };
        }
        Ok(())
    }
}
