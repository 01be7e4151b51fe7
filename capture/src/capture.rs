//! One run of a capture: copy the tables that need it, follow the source, and again when a table joins.

use std::collections::{BTreeMap, HashSet};

use freshet_config::CaptureConfig;
use freshet_queue::StreamWriter;
use freshet_rules::Evaluator;
use freshet_runtime::{Counts, Progress, Stage};
use freshet_schemas::{Change, Fault, Result, Transaction};

use crate::follow::Ending;
use crate::source::{Source, SourceTable};
use crate::state::{CaptureState, Standing};

pub(crate) struct Capture<'a> {
    pub stage: &'a Stage,
    config: &'a CaptureConfig,
    pub source: Box<dyn Source>,
    pub output: StreamWriter,
    pub state: CaptureState,
    pub rules: Evaluator,
    /// The transaction being written, and its counts so far.
    open: Option<(Transaction, Counts)>,
}

impl<'a> Capture<'a> {
    pub async fn open(stage: &'a Stage, config: &'a CaptureConfig, mut source: Box<dyn Source>) -> Result<Self> {
        // The log is looked at first: a predecessor may move it and the checkpoint on until it is fenced.
        let log = source.log().await;
        let (output, state) = StreamWriter::open::<CaptureState>(stage.queue(), &stage.outlet).await?;
        let log = log.map_err(|fault| match &state {
            Some(_) if fault.severity == freshet_schemas::Severity::Usage => {
                Fault::gap("what `freshet setup` installed at the source has been removed")
            }
            _ => fault,
        })?;
        let state = state.unwrap_or_else(|| CaptureState {
            source: log.identity.clone(),
            position: log.oldest,
            live: BTreeMap::new(),
            copy: None,
            progress: Progress::default(),
        });
        if state.source != log.identity {
            return Err(Fault::gap("the source is not the database that this stream was captured from"));
        }
        if state.position < log.oldest {
            let (needed, oldest) = (state.position, log.oldest);
            return Err(Fault::gap(format!(
                "the stream is at {needed}, but the source keeps changes only from {oldest}"
            )));
        }
        if state.position > source.log().await?.newest {
            return Err(Fault::gap(format!("the source is older than the stream, which is at {}", state.position)));
        }
        Ok(Self { stage, config, source, output, state, rules: Evaluator::default(), open: None })
    }

    pub async fn run(mut self) -> Result<()> {
        let context = &self.stage.context;
        self.forget_unwanted_tables();
        let mut horizon = None;
        while !self.stage.stop().is_cancelled() {
            let uncopied = self.uncopied_tables().await?;
            if !uncopied.is_empty() {
                if self.config.copy {
                    self.copy(uncopied).await?
                } else {
                    self.follow_without_copy(uncopied)
                }
                continue;
            }
            if context.once.is_some() && horizon.is_none() {
                horizon = Some(self.source.horizon().await?);
            }
            if self.follow(horizon).await? == Ending::Reached {
                context.finish(&self.stage.name, self.output.end());
                break;
            }
        }
        self.output.commit(&self.state).await
    }

    fn follow_without_copy(&mut self, tables: Vec<SourceTable>) {
        for table in tables {
            let name = table.name.to_string();
            self.state.copy.iter_mut().for_each(|copy| drop(copy.tables.remove(&name)));
            self.state.live.insert(name, table.enrolment);
        }
    }

    /// False for a transaction whose tag is not asked for, or that has been through this capture before.
    pub fn takes(&self, transaction: &Transaction) -> bool {
        self.config.takes(transaction.tag.as_deref()) && !transaction.path.contains(&self.stage.name)
    }

    /// Their changes pass unread from now on, so they need a new copy if they are ever wanted again.
    fn forget_unwanted_tables(&mut self) {
        let wanted = |name: &String| {
            self.config.tables.iter().any(|pattern| name.parse().is_ok_and(|name| pattern.matches(&name)))
        };
        self.state.live.retain(|name, _| wanted(name));
        self.state.copy.iter_mut().for_each(|copy| copy.tables.retain(|name, _| wanted(name)));
    }

    /// A partly copied table comes first, and parents come before their children.
    pub async fn uncopied_tables(&mut self) -> Result<Vec<SourceTable>> {
        let inventory = self.source.inventory().await?;
        self.stage.set_warnings(inventory.warnings);
        if self.open.is_none() {
            self.rules.adopt(self.stage.rules(), &mut self.state.progress.rules);
        }
        let mut waiting = inventory.tables;
        waiting.retain(|table| match self.state.standing(&table.name) {
            _ if self.rules.drops_table(&table.name) => false,
            (Standing::Live | Standing::Copied, enrolment) => enrolment < table.enrolment,
            (Standing::PartlyCopied | Standing::Uncopied, _) => true,
        });
        let mut ordered: Vec<_> =
            waiting.extract_if(.., |table| self.state.standing(&table.name).0 == Standing::PartlyCopied).collect();
        while !waiting.is_empty() {
            let names: HashSet<_> = waiting.iter().map(|table| table.name.clone()).collect();
            let is_free =
                |table: &mut SourceTable| table.parents.iter().all(|p| *p == table.name || !names.contains(p));
            let before = ordered.len();
            ordered.extend(waiting.extract_if(.., is_free));
            if ordered.len() == before {
                // They refer to each other in a ring.
                ordered.append(&mut waiting);
            }
        }
        Ok(ordered)
    }

    pub fn open_transaction(&self) -> Option<&Transaction> {
        self.open.as_ref().map(|(transaction, _)| transaction)
    }

    pub fn begin(&mut self, transaction: Transaction) {
        self.rules.adopt(self.stage.rules(), &mut self.state.progress.rules);
        self.output.begin(transaction.clone());
        self.open = Some((transaction, Counts::default()));
    }

    /// Runs the rules on a change of the open transaction, and writes it if it passes.
    pub fn push(&mut self, change: Change) -> Result<()> {
        let (transaction, counts) =
            self.open.as_mut().ok_or_else(|| Fault::fatal("a change came outside any transaction"))?;
        match self.rules.run(transaction, change)? {
            Some(change) => self.output.push(change).map(|()| counts.delivered += 1)?,
            None => counts.filtered += 1,
        }
        Ok(())
    }

    pub fn count_filtered(&mut self) {
        self.open.iter_mut().for_each(|(_, counts)| counts.filtered += 1);
    }

    pub fn finish(&mut self) -> Result<()> {
        if let Some((transaction, counts)) = self.open.take() {
            self.state.progress.pass_transaction(&transaction);
            self.state.progress.counts += counts;
            self.rules.take_matches().add_to(&mut self.state.progress.rules);
        }
        self.output.finish()
    }

    pub fn abandon(&mut self) -> Result<()> {
        self.open = None;
        self.rules.take_matches();
        self.output.abandon()
    }
}
