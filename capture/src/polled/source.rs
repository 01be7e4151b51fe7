//! A polled database as a capture's source. Its stream and its snapshots share one poller.

use std::sync::Arc;
use std::time::Instant;

use freshet_config::CaptureConfig;
use freshet_connector::source::{Inventory, LogRange};
use freshet_rules::RuleFile;
use freshet_runtime::Stage;
use freshet_schemas::{Position, Result};
use tokio::sync::{Mutex, watch};

use super::poller::{KeyScan, Poller};
use super::snapshot::PollSnapshot;
use super::state_file::{RowFormat, StateFile, changes, stored_tables};
use super::stream::PollStream;
use crate::registry::TableRegistry;

pub(crate) struct PolledSource {
    pub(super) config: CaptureConfig,
    /// It is opened when it is first needed, so that `freshet check` creates no file.
    poller: Option<Arc<Mutex<Poller>>>,
}

impl PolledSource {
    pub fn new(config: &CaptureConfig) -> Self {
        Self {
            config: config.clone(),
            poller: None,
        }
    }

    /// Unless a running capture has attached itself, the poller leaves the file as it is.
    fn poller(&mut self) -> Result<Arc<Mutex<Poller>>> {
        if let Some(poller) = &self.poller {
            return Ok(poller.clone());
        }
        let loaded = self.config.rules.clone().map(RuleFile::load).transpose()?;
        let (_, rules) = watch::channel(loaded.map(|(_, rules)| rules).unwrap_or_default());
        let file = StateFile::open_for_dry_run(&self.config.polling.state)?;
        let poller = Arc::new(Mutex::new(Poller::new(&self.config, file, rules)?));
        self.poller = Some(poller.clone());
        Ok(poller)
    }

    pub async fn log_range(&mut self) -> Result<LogRange> {
        match &self.poller {
            Some(poller) => poller.lock().await.file.log_range(),
            None => StateFile::open(&self.config.polling.state)?.log_range(),
        }
    }

    /// Opens the poller for a running capture.
    pub fn attach(&mut self, stage: &Stage, registry: &TableRegistry) -> Result<()> {
        let file = StateFile::open(&self.config.polling.state)?;
        let mut poller = Poller::new(&self.config, file, stage.rules_in_effect())?;
        poller.copying.clone_from(registry.copying());
        // A file from before a table's copy would wait for that for ever. A new logging epoch has it copied again.
        for table in registry.all().filter(|table| table.is_live()) {
            let stored = stored_tables::find(&poller.file, table.name())?;
            if stored.is_some_and(|stored| stored.format == RowFormat::Uncopied) {
                stored_tables::remove(&poller.file, table.name())?;
            }
        }
        self.poller = Some(Arc::new(Mutex::new(poller)));
        Ok(())
    }

    /// Empties the state file, and has its log go on from the stream's position.
    pub async fn start_afresh(&mut self, position: Position) -> Result<()> {
        tracing::warn!(
            "{} is missing, or is not the file that this stream was captured with. All tables are copied again",
            self.config.polling.state.display()
        );
        self.poller()?.lock().await.file.reset(position.major)
    }

    pub async fn inventory(&mut self) -> Result<Inventory> {
        let shared = self.poller()?;
        let mut poller = shared.lock().await;
        if poller.inventory().is_none() {
            poller.poll(KeyScan::IfDue).await?;
        }
        Ok(poller.inventory().cloned().unwrap_or_default())
    }

    pub async fn current_position(&mut self) -> Result<Position> {
        let shared = self.poller()?;
        let mut poller = shared.lock().await;
        poller.poll(KeyScan::Always).await?;
        Ok(poller.file.log_range()?.newest)
    }

    pub async fn snapshot(&mut self, registry: &TableRegistry) -> Result<(Inventory, PollSnapshot)> {
        let shared = self.poller()?;
        let mut poller = shared.lock().await;
        let started = Instant::now();
        let mut source = None;
        // Only the source can tell which rows meet a condition.
        let copies_range = registry.all().any(|table| table.addressed.range_count() > 0);
        if copies_range || poller.copies_from_source()? {
            source = Some(poller.poll_and_keep_snapshot(KeyScan::IfDue).await?);
        } else if poller.is_due() {
            poller.poll(KeyScan::IfDue).await?;
        }
        let position = poller.file.log_range()?.newest;
        let inventory = poller.inventory().cloned().unwrap_or_default();
        let snapshot = PollSnapshot::new(shared.clone(), position, started.elapsed(), source);
        Ok((inventory, snapshot))
    }

    pub async fn stream(&mut self, from: Position) -> Result<PollStream> {
        let poller = self.poller()?;
        changes::undo_encrypted_polls(&poller.lock().await.file, from.major)?;
        Ok(PollStream::new(poller, self.config.name.clone(), from))
    }
}
