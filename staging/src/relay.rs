//! The main loop: reads a message, has it transformed, and decides when to commit.

use std::ops::ControlFlow;

use freshet_config::StagingConfig;
use freshet_queue::{Cursor, Delivery, Queue, StreamReader, TopicSet};
use freshet_runtime::{Context, ControlRequest, LastMessages, Place, Recipient, Stage};
use freshet_schemas::{
    Change, EncodedChanges, EncodedEntry, Entry, Error, JoinMark, Position, Result, TransactionChunk, UserMessage,
};
use tokio_util::sync::CancellationToken;

use crate::inputs::ReadFrom;
use crate::publisher::Publisher;
use crate::streams::Streams;
use crate::transform::Transformer;

pub(crate) struct Relay<'a> {
    stage: &'a Stage,
    streams: Streams<'a>,
    recipient: Recipient,
    transformer: Transformer<'a>,
    /// Whether this loop has started a commit that moves the checkpoint, and has not yet told the stage.
    has_unreported_progress: bool,
}

impl<'a> Relay<'a> {
    pub async fn open(stage: &'a Stage, config: &'a StagingConfig) -> Result<Self> {
        let _starting = stage.activity(Place::Stage, "opening its streams");
        let mut streams = Streams::open(stage, &config.from).await?;
        let generations = &mut streams.state.generations;
        let publisher = match &config.publish {
            Some(publishing) => {
                stage.status.set_warnings(generations.warnings());
                Some(Publisher::new(stage, publishing, generations.clone()))
            }
            None => {
                generations.invalidate_all();
                None
            }
        };
        let transformer = Transformer::new(stage, streams.state.progress.lineage.clone(), publisher);
        let joins = &streams.state.progress.joins;
        let recipient = Recipient::new(stage, &streams.state.progress);
        stage.connected();
        stage.request_joins(joins).await?;
        Ok(Self {
            stage,
            streams,
            recipient,
            transformer,
            has_unreported_progress: false,
        })
    }

    pub async fn run(mut self) -> Result<()> {
        let stage = self.stage;
        let stop = stage.stop();
        let mut large_transaction = None;
        loop {
            let is_in_transaction = self.transformer.is_in_transaction();
            if is_in_transaction {
                large_transaction.get_or_insert_with(|| stage.activity(Place::Stage, "passing on a large transaction"));
            } else {
                large_transaction = None;
            }
            let read_from = if is_in_transaction {
                ReadFrom::Current
            } else {
                ReadFrom::Any
            };
            let request_offset = self.streams.state.progress.requests;
            let is_committing = self.streams.output.is_committing();
            let is_commit_due = self.streams.is_commit_due();
            let pacing_delay = self.streams.output.pacing_delay();
            let drained = all_drained(&stage.context, self.cursors());

            tokio::select! {
                biased;
                () = stop.cancelled() => return self.streams.close().await,
                committed = self.streams.output.committed(), if is_committing => {
                    committed?;
                    self.report_committed();
                }
                () = stage.requests.wait(request_offset), if !is_in_transaction => {
                    self.run_requests().await?;
                    self.start_commit().await?;
                }
                next = self.streams.inputs.next(read_from) => {
                    if next.as_ref().is_err_and(Error::is_gap) {
                        // What came before the gap still goes through. A recovery would pass over it.
                        self.streams.close().await?;
                    }
                    let (input, delivery) = next?;
                    let flow = self.handle_delivery(&input, delivery, &stop).await?;
                    if flow.is_break() {
                        return self.streams.close().await;
                    }
                    // Under a backlog nothing else here waits, and the process's other tasks need their turn.
                    tokio::task::yield_now().await;
                }
                () = pacing_delay, if is_commit_due => self.start_commit().await?,
                drained = drained => {
                    drained?;
                    self.streams.close().await?;
                    stage.context.finish(&stage.name, self.streams.output.end());
                    return Ok(());
                }
            }
        }
    }

    fn cursors(&self) -> Vec<(String, Option<Cursor>)> {
        let names = self.streams.inputs.names();
        names.map(|name| (name.clone(), self.streams.cursor(name))).collect()
    }

    async fn start_commit(&mut self) -> Result<()> {
        let moves_checkpoint = self.streams.start_commit().await?;
        self.has_unreported_progress |= moves_checkpoint;
        Ok(())
    }

    fn report_committed(&mut self) {
        self.streams.report_committed();
        if self.has_unreported_progress {
            self.has_unreported_progress = false;
            self.stage.progressed();
        }
    }

    /// Passes on one message. Returns `Break` if the stage was told to stop meanwhile.
    async fn handle_delivery(
        &mut self,
        input: &str,
        delivery: Delivery<EncodedEntry>,
        stop: &CancellationToken,
    ) -> Result<ControlFlow<()>> {
        if self.transformer.publishes() && begins_large_transaction(&delivery) {
            let flow = self.look_ahead(input, stop).await?;
            if flow.is_break() {
                return Ok(flow);
            }
        }

        let Some(result) = stop.run_until_cancelled(self.transform(input, delivery)).await else {
            return Ok(ControlFlow::Break(()));
        };
        if let Err(error) = result {
            // What came before a failed rule still goes through.
            self.streams.close().await?;
            return Err(error);
        }

        if self.streams.output.is_full() {
            self.start_commit().await?;
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Reads on to the end of a large transaction before any of it is published, to learn whether it is abandoned.
    async fn look_ahead(&mut self, input: &str, stop: &CancellationToken) -> Result<ControlFlow<()>> {
        let context = &self.stage.context;
        let queue = context.queues.of(input)?;
        let topic_set = TopicSet::stream(context.prefix(), input);
        let cursor = self.streams.cursor(input);
        self.streams.start_commit().await?;

        let doing = format!("waiting for the end of a large transaction in `{input}`");
        let _waiting = self.stage.activity(Place::Stage, doing);
        let reading = is_abandoned(&*queue, &topic_set, cursor);
        let Some(is_abandoned) = stop.run_until_cancelled(reading).await else {
            return Ok(ControlFlow::Break(()));
        };
        self.transformer.set_will_be_abandoned(is_abandoned?);
        Ok(ControlFlow::Continue(()))
    }

    async fn transform(&mut self, input: &str, delivery: Delivery<EncodedEntry>) -> Result<()> {
        let _transforming = self.stage.activity(Place::Stage, "working on one message");
        for (encoded, cursor_after) in delivery.into_entries() {
            // A capture sends a heartbeat only when it has nothing else.
            if matches!(encoded.entry, Entry::Heartbeat(_)) {
                self.streams.output.note_dry_input();
            }
            let reached = encoded.entry.source_progress();
            let messages = match &encoded.entry {
                Entry::Chunk(chunk) => LastMessages::of(&chunk.transaction),
                _ => LastMessages::default(),
            };
            if let Entry::Chunk(chunk) = &encoded.entry
                && self.is_only_for_rules(chunk, &encoded.changes)
            {
                self.transformer
                    .process_encoded(chunk, &encoded.changes, input, &mut self.streams)?;
            } else if let Some(entry) = self.recipient.receive(encoded.decode()?) {
                self.transformer.process(entry, Some(input), &mut self.streams).await?;
            }
            self.streams.state.progress.last_messages.add(messages);
            if reached.is_some() {
                self.streams.state.progress.reached = reached;
            }
            if !self.transformer.is_in_transaction() {
                self.streams.set_cursor(input, cursor_after);
                self.follow_joins().await?;
            }
        }
        Ok(())
    }

    /// Whether the chunk is just rows, of which nothing but the rules may drop, change or read any.
    fn is_only_for_rules(&self, chunk: &TransactionChunk, changes: &EncodedChanges) -> bool {
        let transaction = &chunk.transaction;
        if self.transformer.publishes() || !changes.has_only_rows() || JoinMark::of(transaction).is_some() {
            return false;
        }
        changes.row_runs().all(|run| {
            self.recipient.takes_all_rows_of(run.table) && self.transformer.admits_any_row(transaction, run.table)
        })
    }

    /// Keeps the checkpoint's joins in step with its cursors.
    async fn follow_joins(&mut self) -> Result<()> {
        let joins = &mut self.streams.state.progress.joins;
        if joins == self.recipient.joins() {
            return Ok(());
        }
        joins.clone_from(self.recipient.joins());
        self.stage.request_joins(joins).await
    }

    /// Runs the pending control requests. Only `freshet send` concerns a staging.
    async fn run_requests(&mut self) -> Result<()> {
        let progress = &self.streams.state.progress;
        let position = progress.reached.map_or(Position::counter(0), |(position, _)| position);
        let requests = self.stage.requests.read(progress.requests).await?;

        for (offset_after, request) in requests {
            if let ControlRequest::Send { subject, body, sent_at } = request {
                let message = UserMessage {
                    subject,
                    body: body.into(),
                };
                let chunk = TransactionChunk {
                    transaction: self.stage.transaction_of_message(offset_after, position, sent_at),
                    index: 0,
                    last: true,
                    changes: vec![Change::Message(message)],
                };
                self.transformer
                    .process(Entry::Chunk(chunk), None, &mut self.streams)
                    .await?;
            }
            self.streams.set_request_offset(offset_after);
        }
        Ok(())
    }
}

/// Returns when `--once` is done with every input. Otherwise it never returns.
async fn all_drained(context: &Context, cursors: Vec<(String, Option<Cursor>)>) -> Result<()> {
    for (input, cursor) in cursors {
        context.drained(&input, cursor).await?;
    }
    Ok(())
}

fn begins_large_transaction(delivery: &Delivery<EncodedEntry>) -> bool {
    let [only] = delivery.entries.as_slice() else {
        return false;
    };
    matches!(&only.entry, Entry::Chunk(chunk) if chunk.index == 0 && !chunk.last)
}

/// Whether the large transaction at `cursor` ends in an `Abandon`. It waits until the stream has the end.
async fn is_abandoned(queue: &dyn Queue, topic_set: &TopicSet, cursor: Option<Cursor>) -> Result<bool> {
    let mut reader = StreamReader::open(queue, topic_set, cursor, None).await?;
    loop {
        let delivery = reader.next_encoded().await?;
        match delivery.entries.last().map(|last| &last.entry) {
            Some(Entry::Chunk(chunk)) if chunk.last => return Ok(false),
            Some(Entry::Abandon) => return Ok(true),
            _ => {}
        }
    }
}
