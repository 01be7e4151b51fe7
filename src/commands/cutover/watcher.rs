//! Reads the sources' records of a cutover for `freshet status`, over connections that it keeps.

use std::time::Duration;

use freshet_config::{CaptureConfig, Config};
use freshet_connector::cutover::CutoverSession;
use freshet_schemas::Result;
use futures_util::future::join_all;
use serde_json::json;
use tokio::time::timeout;

use super::ends::open_for_reading;
use super::record::Record;
use crate::monitor::Status;

/// A source that does not answer must not hold up the status.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct CutoverWatcher<'a> {
    config: &'a Config,
    sources: Vec<WatchedSource<'a>>,
}

struct WatchedSource<'a> {
    capture: &'a CaptureConfig,
    session: Option<Box<dyn CutoverSession>>,
    /// The record of the last reading. There is none if the source has not answered that.
    record: Option<Record>,
}

impl<'a> CutoverWatcher<'a> {
    pub fn new(config: &'a Config) -> Self {
        let sources = config.captures.iter().map(|capture| WatchedSource {
            capture,
            session: None,
            record: None,
        });
        Self {
            config,
            sources: sources.collect(),
        }
    }

    pub async fn refresh(&mut self) {
        let config = self.config;
        join_all(self.sources.iter_mut().map(|source| source.refresh(config))).await;
    }

    pub fn add_to(&self, statuses: &mut [Status]) {
        for source in &self.sources {
            let Some(record) = &source.record else { continue };
            if let Some(status) = statuses.iter_mut().find(|status| status.name == source.capture.name) {
                status.cutover = Some(json!(record.phase));
                status.warnings.push(record.describe(self.config));
            }
        }
    }
}

impl WatchedSource<'_> {
    async fn refresh(&mut self, config: &Config) {
        let answer = timeout(PATIENCE, self.read(config)).await;
        self.record = match answer {
            Ok(Ok(record)) => record,
            Ok(Err(_)) | Err(_) => None,
        };
    }

    /// A session is kept only once it has answered, so one that hangs or is broken is not asked again.
    async fn read(&mut self, config: &Config) -> Result<Option<Record>> {
        if let Some(mut session) = self.session.take()
            && let Ok(record) = Record::read(&mut *session).await
        {
            self.session = Some(session);
            return Ok(record);
        }
        let mut session = open_for_reading(config, self.capture).await?;
        let record = Record::read(&mut *session).await?;
        self.session = Some(session);
        Ok(record)
    }
}
