//! Staging: reads one or more streams, runs its rules, and writes its own stream.
//!
//! The cursor of each input is committed atomically with the output, so a restart neither skips nor repeats.
//! While a large transaction is passing, only its input is read, so pieces are never interleaved.

use std::collections::BTreeMap;

use freshet_config::StagingConfig;
use freshet_queue::{Cursor, Delivery, Outlet, StreamReader, StreamWriter};
use freshet_rules::Filter;
use freshet_runtime::{Context, Counts, Progress, Stage};
use freshet_schemas::{Entry, Result};
use futures_util::future::select_all;
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
struct StagingState {
    /// By the input's name.
    inputs: BTreeMap<String, Cursor>,
    progress: Progress,
}

pub async fn run(context: Context, config: StagingConfig) -> Result<()> {
    let outlet = Outlet::stream(&context.prefix, &config.name);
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
    filter: Filter,
    /// The counts of a transaction whose last piece has not come yet.
    unfinished: Option<Counts>,
    /// Whether the state is ahead of the last commit.
    unsaved: bool,
}

impl<'a> Relay<'a> {
    async fn open(stage: &'a Stage, from: &[String]) -> Result<Self> {
        let (output, state) = StreamWriter::open::<StagingState>(stage.queue(), &stage.outlet).await?;
        let state = state.unwrap_or_default();
        let mut inputs = Vec::new();
        for name in from {
            let (outlet, cursor) = (stage.input(name).await?, state.inputs.get(name).copied());
            let reader = StreamReader::open(stage.queue(), &outlet, cursor, Some(&stage.outlet.owner)).await?;
            inputs.push(Input { name: name.clone(), reader });
        }
        stage.connected();
        Ok(Self { stage, inputs, output, state, filter: Filter::default(), unfinished: None, unsaved: false })
    }

    async fn run(mut self) -> Result<()> {
        let context = &self.stage.context;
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
            let committing = self.output.is_committing();
            let due = !committing && (self.unsaved || self.output.is_due());
            tokio::select! {
                biased;
                () = context.stop.cancelled() => return self.output.commit(&self.state).await,
                committed = self.output.committed(), if committing => {
                    committed?;
                    if std::mem::take(&mut moved) {
                        self.stage.progressed();
                    }
                }
                (delivery, index) = next_of(&mut self.inputs[first..]) => {
                    self.inputs[first + index..].rotate_left(1);
                    if let Err(fault) = self.relay(delivery?) {
                        self.output.committed().await?;
                        return Err(fault);
                    }
                    if self.output.is_full() {
                        moved |= self.start_commit().await?;
                    }
                }
                () = async {}, if due => moved |= self.start_commit().await?,
                drained = drained => {
                    drained?;
                    self.output.commit(&self.state).await?;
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
        for input in &mut self.inputs {
            self.state.inputs.get(&input.name).inspect(|cursor| input.reader.announce(**cursor));
        }
        Ok(std::mem::take(&mut self.unsaved))
    }

    /// Passes on a message of the input at the back.
    fn relay(&mut self, delivery: Delivery) -> Result<()> {
        for entry in delivery.entries {
            self.state.progress.pass(&entry);
            if self.unfinished.is_none() {
                self.filter.adopt(self.stage.rules());
            }
            match entry {
                Entry::Piece(piece) => {
                    let mut counts = self.unfinished.take().unwrap_or_default();
                    if piece.index == 0 {
                        self.output.begin(piece.transaction.clone());
                    }
                    for change in piece.changes {
                        match self.filter.run(&piece.transaction, change)? {
                            Some(change) => self.output.push(change).map(|()| counts.delivered += 1)?,
                            None => counts.filtered += 1,
                        }
                    }
                    if piece.last {
                        self.output.finish()?;
                        self.state.progress.counts += counts;
                    } else {
                        self.unfinished = Some(counts);
                    }
                }
                Entry::Abandon => {
                    self.unfinished = None;
                    self.output.abandon()?;
                }
                Entry::Copy(mark) if self.filter.drops_table(&mark.table.name) => {}
                Entry::Copy(_) | Entry::Heartbeat(_) => self.output.add(entry)?,
            }
        }
        if let (None, Some(input)) = (self.unfinished, self.inputs.last()) {
            self.state.inputs.insert(input.name.clone(), delivery.after);
            self.unsaved = true;
        }
        Ok(())
    }
}

async fn next_of(inputs: &mut [Input]) -> (Result<Delivery>, usize) {
    let (delivery, index, _) = select_all(inputs.iter_mut().map(|input| Box::pin(input.reader.next()))).await;
    (delivery, index)
}
