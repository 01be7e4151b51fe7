//! Supplies the slot's messages: in bulk while far behind, and by the replication stream once near.
//!
//! The stream holds the slot all the while. A task of its own answers the server, so the connection lives however long
//! the queue holds the reader up.

use std::time::Duration;

use bytes::Bytes;
use freshet_schemas::{Error, Position, Result};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use tokio_postgres::Client;
use tokio_util::task::AbortOnDropHandle;

use super::bulk::BulkReader;
use super::pgoutput::{self, Feedback};
use super::slot::{self, start_replication};
use crate::errors::classify;
use crate::session::{CopyReader, CopyWriter, check_silent_process};
use crate::source::connection::SourceConnection;

const MAX_FEEDBACK_INTERVAL: Duration = Duration::from_secs(10);
const MAX_HAND_OVER_WAIT: Duration = Duration::from_millis(500);

/// After the last round, the stream waits for the round to be acknowledged, so that it need not pass over that log.
struct HandOver {
    from: Position,
    deadline: Instant,
}

impl HandOver {
    fn is_due(&self, acknowledged: Position) -> bool {
        acknowledged >= self.from || Instant::now() >= self.deadline
    }
}

pub(super) struct Feed {
    source: SourceConnection,
    /// While there is one, the stream only holds the slot and takes acknowledgements.
    bulk: Option<BulkReader>,
    /// While there is one, the stream is not read either.
    hand_over: Option<HandOver>,
    reader: CopyReader,
    feedback: watch::Sender<Feedback>,
    feedback_task: AbortOnDropHandle<Result<()>>,
    /// When the server was last heard, or asked for a reply.
    last_contact: Instant,
}

impl Feed {
    pub async fn start(source: &SourceConnection, from: Position) -> Result<Self> {
        let bulk = BulkReader::start(source, from).await?;
        Self::start_with(source, from, bulk).await
    }

    async fn start_with(source: &SourceConnection, from: Position, bulk: Option<BulkReader>) -> Result<Self> {
        let interval = feedback_interval(source.client()).await?;
        // During a round, this stream is not read. So it soon stalls, and costs the server nothing.
        let (reader, writer) = start_replication(source, from).await?;
        // This is asked once the slot is ours. The server would start from the slot's later position without a word.
        if let Some(slot) = slot::find(source).await?
            && slot.confirmed > from
        {
            return Err(Error::gap(format!(
                "something else has moved the slot {} from {from} to {}",
                source.slot, slot.confirmed
            )));
        }
        let (feedback, updates) = watch::channel(Feedback::default());
        Ok(Self {
            source: source.clone(),
            bulk,
            hand_over: None,
            reader,
            feedback,
            feedback_task: AbortOnDropHandle::new(tokio::spawn(send_feedback(writer, updates, interval))),
            last_contact: Instant::now(),
        })
    }

    /// Whether the messages come without the stream's framing.
    pub fn is_bulk(&self) -> bool {
        self.bulk.is_some()
    }

    /// The next message that has already arrived.
    pub fn buffered(&mut self) -> Result<Option<Bytes>> {
        match &mut self.bulk {
            Some(bulk) => Ok(bulk.buffered()),
            None if self.hand_over.is_some() => Ok(None),
            None => self.reader.buffered(),
        }
    }

    /// Waits for more, and returns false if the server has been silent. Cancelling the wait loses nothing.
    pub async fn fill(&mut self) -> Result<bool> {
        if let Some(bulk) = &mut self.bulk {
            if self.feedback_task.is_finished() {
                return Err(Error::transient("the replication connection has ended"));
            }
            bulk.fill().await;
            return Ok(true);
        }
        if let Some(hand_over) = &self.hand_over {
            if !hand_over.is_due(self.acknowledged()) {
                sleep_until(hand_over.deadline).await;
            }
            return Ok(true);
        }
        let deadline = self.last_contact + self.source.endpoint.silence_timeout / 2;
        let Ok(filled) = timeout_at(deadline, self.reader.fill()).await else {
            return Ok(false);
        };
        filled?;
        self.last_contact = Instant::now();
        self.feedback
            .send_if_modified(|feedback| std::mem::take(&mut feedback.wants_reply));
        Ok(true)
    }

    /// Goes on after a round in bulk, if one has ended. `read_to` is the end of the last transaction that was read, or
    /// `None` within a transaction. Returns the end of the backlog, once all of it has been read.
    pub async fn follow_round(&mut self, read_to: Option<Position>) -> Result<Option<Position>> {
        let acknowledged = self.acknowledged();
        if let Some(hand_over) = self.hand_over.take_if(|hand_over| hand_over.is_due(acknowledged)) {
            self.restart(hand_over.from, false).await?;
        }
        let Some(bulk) = self.bulk.take_if(|bulk| bulk.has_ended()) else {
            return Ok(None);
        };
        let round = bulk.round;
        let outcome = bulk.outcome().await;
        let Some(read_to) = read_to else {
            let cause = outcome.err().map(|error| format!(": {error}")).unwrap_or_default();
            return Err(Error::transient(format!(
                "reading the log in bulk has ended within a transaction{cause}"
            )));
        };
        if let Err(error) = outcome {
            tracing::info!("going on by the stream from {read_to}: {error}");
            self.restart(read_to, false).await?;
            return Ok(None);
        }
        let from = read_to.max(Position::lsn(round.end));
        if round.is_partial() {
            self.restart(from, true).await?;
            return Ok(None);
        }
        let deadline = Instant::now() + MAX_HAND_OVER_WAIT;
        self.hand_over = Some(HandOver { from, deadline });
        Ok(Some(from))
    }

    fn acknowledged(&self) -> Position {
        Position::lsn(self.feedback.borrow().flushed)
    }

    async fn restart(&mut self, from: Position, may_read_in_bulk: bool) -> Result<()> {
        let restarted = self.replace_stream(from, may_read_in_bulk).await;
        // The stage's next start tells what has become of the slot.
        restarted.map_err(|error| Error::transient(error.message))
    }

    async fn replace_stream(&mut self, from: Position, may_read_in_bulk: bool) -> Result<()> {
        let feedback = *self.feedback.borrow();
        self.close().await;
        slot::wait_until_free(&self.source).await?;
        slot::release_confirmed_log(&self.source).await?;
        let restarted = if may_read_in_bulk {
            Self::start(&self.source, from).await?
        } else {
            Self::start_with(&self.source, from, None).await?
        };
        *self = restarted;
        self.feedback.send_replace(feedback);
        Ok(())
    }

    /// An idle server sends nothing unasked. So at first it is asked for a reply, and then given up.
    pub async fn break_silence(&mut self) -> Result<()> {
        if self.feedback.borrow().wants_reply {
            check_silent_process(&self.source.endpoint, self.reader.server_process()).await?;
        }
        self.feedback.send_modify(|feedback| feedback.wants_reply = true);
        self.last_contact = Instant::now();
        Ok(())
    }

    pub fn reply(&self) {
        // This wakes the feedback task.
        self.feedback.send_modify(|_| {});
    }

    /// Call it when the server has nothing more to send, so that what comes next is read at once.
    pub fn end_backlog(&mut self) {
        self.reader.end_backlog();
    }

    pub fn acknowledge(&self, position: Position) {
        self.feedback
            .send_modify(|feedback| feedback.flushed = position.major.cast_unsigned());
    }

    pub async fn close(&mut self) {
        self.bulk = None;
        let Self {
            reader,
            feedback,
            feedback_task,
            ..
        } = self;
        drop(std::mem::take(feedback));
        // Closing a socket with unread data resets it, and the last acknowledgement could be lost with it.
        let hang_up = async {
            while reader.fill().await.is_ok() {
                reader.discard();
            }
        };
        // A task that has been awaited, as by a restart that failed, must not be awaited again.
        let last_feedback = async {
            if !feedback_task.is_finished() {
                let _ = feedback_task.await;
            }
        };
        let _ = timeout(Duration::from_secs(1), async { tokio::join!(last_feedback, hang_up) }).await;
    }
}

/// How often to answer the server, so that it does not give up on us.
async fn feedback_interval(client: &Client) -> Result<Duration> {
    const QUERY: &str = "select setting::int from pg_settings where name = 'wal_sender_timeout'";
    let milliseconds: i32 = client.query_one(QUERY, &[]).await.map_err(classify)?.get(0);
    if milliseconds == 0 {
        return Ok(MAX_FEEDBACK_INTERVAL);
    }
    let sender_timeout = Duration::from_millis(milliseconds.unsigned_abs().into());
    Ok(MAX_FEEDBACK_INTERVAL.min(sender_timeout / 4))
}

async fn send_feedback(
    mut writer: CopyWriter,
    mut updates: watch::Receiver<Feedback>,
    interval: Duration,
) -> Result<()> {
    loop {
        let closed = matches!(timeout(interval, updates.changed()).await, Ok(Err(_)));
        let update = pgoutput::status_update(*updates.borrow_and_update());
        writer.send(&update).await?;
        if closed {
            return writer.close().await;
        }
    }
}
