//! Staging: reads one or more streams, runs its rules, and writes its own stream.
//!
//! The cursor of each input is committed atomically with the output, so a restart neither skips nor repeats.
//! While a large transaction is passing, only its input is read, so pieces are never interleaved.

use std::collections::BTreeMap;

use freshet_config::StagingConfig;
use freshet_queue::{Cursor, Delivery, Outlet, StreamReader, StreamWriter};
use freshet_rules::Evaluator;
use freshet_runtime::{Context, Counts, Errand, Progress, Stage};
use freshet_schemas::{Change, Entry, Piece, Position, Result, UserMessage};
use futures_util::future::select_all;
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
struct StagingState {
    /// By the input's name.
    inputs: BTreeMap<String, Cursor>,
    progress: Progress,
}

pub async fn run(context: Context, config: StagingConfig) -> Result<()> {
    let outlet = Outlet::stream(context.prefix(), &config.name);
    let stage = Stage::new(context, &config.name, outlet, config.rules.as_ref())?;
    stage.supervise(|| async { Relay::open(&stage, &config.from).await?.run().await }).await
}

struct Input {
    name: String,
    reader: StreamReader,
}

struct Relay<'a> {
    stage: &'a Stage,
    /// The input served last is at the back, so that a busy one starves no other.
    inputs: Vec<Input>,
    output: StreamWriter,
    state: StagingState,
    rules: Evaluator,
    /// The counts of a transaction whose last piece has not come yet.
    unfinished: Option<Counts>,
    /// Whether the state is ahead of the last commit.
    unsaved: bool,
    /// The cursors in the commit under way.
    committing: BTreeMap<String, Cursor>,
}

impl<'a> Relay<'a> {
    async fn open(stage: &'a Stage, from: &[String]) -> Result<Self> {
        let (output, state) = StreamWriter::open(stage.bid().await?, Ok(StagingState::default())).await?;
        stage.check_errands(state.progress.requests).await?;
        let mut inputs = Vec::new();
        for name in from {
            let reader = stage.read(name, state.inputs.get(name).copied()).await?;
            inputs.push(Input { name: name.clone(), reader });
        }
        stage.connected();
        Ok(Self {
            stage,
            inputs,
            output,
            state,
            rules: Evaluator::default(),
            unfinished: None,
            unsaved: false,
            committing: BTreeMap::new(),
        })
    }

    async fn run(mut self) -> Result<()> {
        let (context, stop) = (&self.stage.context, self.stage.stop());
        let mut moved = false;
        loop {
            let cursors: Vec<_> = self.inputs.iter().map(|input| (input.name.clone(), self.cursor(input))).collect();
            let drained = async {
                for (name, cursor) in cursors {
                    context.drained(&name, cursor).await?;
                }
                Result::<()>::Ok(())
            };
            let first = if self.unfinished.is_some() { self.inputs.len() - 1 } else { 0 };
            let (committing, rested) = (self.output.is_committing(), self.output.rested());
            let due = !committing && (self.unsaved || self.output.is_due());
            tokio::select! {
                biased;
                () = stop.cancelled() => return self.close().await,
                committed = self.output.committed(), if committing => {
                    committed?;
                    self.report_committed();
                    if std::mem::take(&mut moved) {
                        self.stage.progressed();
                    }
                }
                () = self.stage.wait_for_errands(self.state.progress.requests), if self.unfinished.is_none() => {
                    self.send_messages().await?;
                    moved |= self.start_commit().await?;
                }
                (delivery, index) = next_of(&mut self.inputs[first..]) => {
                    self.inputs[first + index..].rotate_left(1);
                    if let Err(fault) = self.relay(delivery?) {
                        // What came before a failed rule still goes through.
                        return self.close().await.and(Err(fault));
                    }
                    if self.output.is_full() {
                        moved |= self.start_commit().await?;
                    }
                    // Under a backlog nothing else here waits, and the process's other tasks need their turn.
                    tokio::task::yield_now().await;
                }
                () = rested, if due => moved |= self.start_commit().await?,
                drained = drained => {
                    drained?;
                    self.close().await?;
                    context.finish(&self.stage.name, self.output.end());
                    return Ok(());
                }
            }
        }
    }

    fn cursor(&self, input: &Input) -> Option<Cursor> {
        self.state.inputs.get(&input.name).copied()
    }

    /// Gives whether the commit moves the checkpoint.
    async fn start_commit(&mut self) -> Result<bool> {
        self.output.start_commit(&self.state).await?;
        self.report_committed();
        self.committing.clone_from(&self.state.inputs);
        for input in &mut self.inputs {
            self.state.inputs.get(&input.name).inspect(|cursor| input.reader.announce(**cursor));
        }
        Ok(std::mem::take(&mut self.unsaved))
    }

    /// Call only when the commit that `committing` speaks of has succeeded.
    fn report_committed(&mut self) {
        std::mem::take(&mut self.committing)
            .into_iter()
            .for_each(|(name, cursor)| self.stage.has_read(&name, Some(cursor)));
    }

    /// Readers must not be left inside a transaction, which they would hold open.
    async fn close(&mut self) -> Result<()> {
        self.output.abandon();
        self.start_commit().await?;
        self.output.committed().await.map(|()| self.report_committed())
    }

    async fn send_messages(&mut self) -> Result<()> {
        let position = self.state.progress.reached.map_or(Position::counter(0), |(position, _)| position);
        for (after, errand) in self.stage.errands(self.state.progress.requests).await? {
            if let Errand::Send { subject, body } = errand {
                let transaction = self.stage.transaction_of_message(after, position);
                let changes = vec![Change::Message(UserMessage { subject, body: body.into() })];
                self.pass(Entry::Piece(Piece { transaction, index: 0, last: true, changes }))?;
            }
            (self.state.progress.requests, self.unsaved) = (after, true);
        }
        Ok(())
    }

    fn pass(&mut self, entry: Entry) -> Result<()> {
        if self.unfinished.is_none() {
            self.rules.adopt(self.stage.rules(), &mut self.state.progress.rules);
        }
        match entry {
            Entry::Piece(piece) => {
                let mut counts = self.unfinished.take().unwrap_or_default();
                if piece.index == 0 {
                    self.output.begin(piece.transaction.clone());
                }
                for change in piece.changes {
                    match self.rules.run(&piece.transaction, change)? {
                        Some(change) => self.output.push(change).map(|()| counts.delivered += 1)?,
                        None => counts.filtered += 1,
                    }
                }
                if !piece.last {
                    self.unfinished = Some(counts);
                    return Ok(());
                }
                self.state.progress.counts += counts;
                self.rules.take_matches().add_to(&mut self.state.progress.rules);
                self.output.finish();
            }
            Entry::Abandon => {
                self.unfinished = None;
                self.rules.take_matches();
                self.output.abandon();
            }
            Entry::Copy(mark) => self.rules.mark(mark)?.into_iter().for_each(|mark| self.output.add(Entry::Copy(mark))),
            Entry::Heartbeat(_) => self.output.add(entry),
        }
        Ok(())
    }

    /// Passes on a message of the input at the back.
    fn relay(&mut self, delivery: Delivery) -> Result<()> {
        for (entry, after) in delivery.into_entries() {
            let reached = entry.reaches();
            self.pass(entry)?;
            self.state.progress.reached = reached.or(self.state.progress.reached);
            if let (None, Some(input)) = (self.unfinished, self.inputs.last()) {
                self.state.inputs.insert(input.name.clone(), after);
                self.unsaved = true;
            }
        }
        Ok(())
    }
}

async fn next_of(inputs: &mut [Input]) -> (Result<Delivery>, usize) {
    let (delivery, index, _) = select_all(inputs.iter_mut().map(|input| Box::pin(input.reader.next()))).await;
    (delivery, index)
}
