//! Reads and decodes the input in a task of its own, so that the next batch is ready when the target is.

use std::sync::Arc;

use freshet_queue::{Cursor, Delivery, StreamReader};
use freshet_runtime::Stage;
use freshet_schemas::{Entry, Fault, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

/// The encoded bytes read ahead, and so the size of a batch under backlog.
const READ_AHEAD: usize = 2 << 20;

type Fed = (Result<Delivery>, Option<OwnedSemaphorePermit>);

pub(crate) struct Feed {
    deliveries: mpsc::UnboundedReceiver<Fed>,
    /// Taken from the channel, but not part of the last batch.
    held: Option<Result<Delivery>>,
    done: watch::Sender<Option<Cursor>>,
    _reader: AbortOnDropHandle<()>,
}

impl Feed {
    pub async fn open(stage: &Stage, from: &str, cursor: Option<Cursor>) -> Result<Self> {
        let input = stage.input(from).await?;
        let reader = StreamReader::open(stage.queue(), &input, cursor, Some(&stage.outlet.owner)).await?;
        let ((sender, deliveries), (done, announced)) = (mpsc::unbounded_channel(), watch::channel(None));
        Ok(Self {
            deliveries,
            held: None,
            done,
            _reader: AbortOnDropHandle::new(tokio::spawn(read(reader, sender, announced))),
        })
    }

    /// Cancelling the wait loses nothing.
    pub async fn next(&mut self) -> Result<Delivery> {
        match self.held.take() {
            Some(held) => held,
            None => self.deliveries.recv().await.ok_or_else(|| Fault::fatal("the stream's reader has stopped"))?.0,
        }
    }

    /// Adds the whole transactions that are already waiting.
    pub fn extend(&mut self, batch: &mut Delivery) {
        while batch.bytes < READ_AHEAD
            && let Ok((delivery, _)) = self.deliveries.try_recv()
        {
            match delivery {
                Ok(delivery) if !starts_batch(&delivery) => {
                    batch.entries.extend(delivery.entries);
                    (batch.after, batch.bytes) = (delivery.after, batch.bytes + delivery.bytes);
                }
                other => return self.held = Some(other),
            }
        }
    }

    pub fn announce(&self, cursor: Cursor) {
        self.done.send_replace(Some(cursor));
    }
}

fn starts_batch(delivery: &Delivery) -> bool {
    starts_large_transaction(delivery) || delivery.entries.first().is_some_and(Entry::begins_keyless_copy)
}

pub(crate) fn starts_large_transaction(delivery: &Delivery) -> bool {
    matches!(delivery.entries.as_slice(), [Entry::Piece(piece)] if !piece.is_whole())
}

async fn read(mut reader: StreamReader, sender: mpsc::UnboundedSender<Fed>, mut done: watch::Receiver<Option<Cursor>>) {
    let room = Arc::new(Semaphore::new(READ_AHEAD));
    loop {
        tokio::select! {
            Ok(()) = done.changed() => done.borrow_and_update().iter().for_each(|cursor| reader.announce(*cursor)),
            delivery = reader.next() => {
                let bytes = delivery.as_ref().map_or(0, |delivery| delivery.bytes.min(READ_AHEAD));
                let (failed, permit) = (delivery.is_err(), room.clone().acquire_many_owned(bytes as u32).await.ok());
                if sender.send((delivery, permit)).is_err() || failed {
                    return;
                }
            }
        }
    }
}
