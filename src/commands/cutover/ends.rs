//! The sessions at a cutover's sources and at its target, and the steps that all sources take together.

use std::time::Duration;

use freshet_apply::application_name;
use freshet_capture::OpenSource;
use freshet_config::{ApplyConfig, CaptureConfig, Config, reverse_name};
use freshet_connector::cutover::{CutoverSession, GuardSettings};
use freshet_schemas::{Error, Pattern, Result, crash_point};
use sha2::{Digest, Sha256};

use super::record::{Phase, Record};
use crate::commands::setup::at_capture;

pub struct Source<'a> {
    pub capture: &'a CaptureConfig,
    pub session: Box<dyn CutoverSession>,
}

pub struct Sources<'a> {
    pub all: Vec<Source<'a>>,
    /// The record as it was last read or saved.
    pub record: Option<Record>,
}

impl<'a> Sources<'a> {
    pub async fn open(config: &'a Config, apply: &ApplyConfig) -> Result<Self> {
        let mut all = Vec::new();
        for capture in captures_of(config, apply) {
            let session = open_source(config, capture, &apply.name).await?;
            all.push(Source { capture, session });
        }

        let record = read_record(&mut all).await?;
        if let Some(record) = record.as_ref().filter(|record| record.apply != apply.name) {
            return Err(Error::usage(record.describe(config)));
        }
        Ok(Self { all, record })
    }

    pub fn phase(&self) -> Option<Phase> {
        self.record.as_ref().map(|record| record.phase)
    }

    pub async fn save(&mut self, record: &Record) -> Result<()> {
        self.require_own_record().await?;
        // If the reply is lost, the record may have been saved all the same.
        self.record = Some(record.clone());
        for source in &mut self.all {
            let saved = record.save(&mut *source.session).await;
            saved.map_err(at_capture(source.capture))?;
        }
        Ok(())
    }

    /// Fails if another command has undone or advanced the cutover, since what this one has found out no longer holds.
    async fn require_own_record(&mut self) -> Result<()> {
        let stored = read_record(&mut self.all).await?;
        let step = |record: &Record| (record.phase, record.since);
        if stored.as_ref().map(step) == self.record.as_ref().map(step) {
            return Ok(());
        }
        self.record = stored;
        Err(Error::fatal(
            "another command has undone or continued the cutover meanwhile",
        ))
    }

    /// Returns the warnings.
    pub async fn install(&mut self, patience: Duration) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        for source in &mut self.all {
            let installed = source.session.install(patience).await;
            warnings.extend(installed.map_err(at_capture(source.capture))?);
        }
        Ok(warnings)
    }

    pub async fn close(&mut self, patience: Duration) -> Result<()> {
        for source in &mut self.all {
            let closed = source.session.close(patience).await;
            closed.map_err(at_capture(source.capture))?;
        }
        Ok(())
    }

    pub async fn admit_writes(&mut self) -> Result<()> {
        let Some(mut record) = self.record.clone() else {
            return Ok(());
        };
        record.phase = Phase::Opening;
        self.save(&record).await?;
        for source in &mut self.all {
            source.session.open().await.map_err(at_capture(source.capture))?;
        }
        crash_point("cutover-opened");
        Ok(())
    }

    /// The guards must be open. The record goes with them.
    pub async fn remove_guards(&mut self) -> Result<()> {
        for source in &mut self.all {
            source.session.remove().await.map_err(at_capture(source.capture))?;
        }
        self.record = None;
        Ok(())
    }
}

/// A kill may have come between two sources. What one of them has recorded holds for all.
async fn read_record(sources: &mut [Source<'_>]) -> Result<Option<Record>> {
    let mut records = Vec::new();
    for source in sources {
        let record = Record::read(&mut *source.session).await;
        records.extend(record.map_err(at_capture(source.capture))?);
    }
    Ok(records.into_iter().max_by_key(|record| record.phase))
}

/// The captures whose changes reach the apply.
pub fn captures_of<'a>(config: &'a Config, apply: &ApplyConfig) -> Vec<&'a CaptureConfig> {
    let reaches_apply = |capture: &&CaptureConfig| apply.routes.iter().any(|route| route.capture == capture.name);
    config.captures.iter().filter(reaches_apply).collect()
}

/// Opens one database, and removes its guard.
pub async fn remove_guard(session: &mut dyn CutoverSession, mut record: Record) -> Result<()> {
    record.phase = Phase::Opening;
    record.save(session).await?;
    session.open().await?;
    session.remove().await
}

/// `apply` names the apply to whose target the writes move. Its counterpart may still write the source.
pub async fn open_source(config: &Config, capture: &CaptureConfig, apply: &str) -> Result<Box<dyn CutoverSession>> {
    let opened = connect_to_source(config, capture, apply).await;
    opened.map_err(at_capture(capture))
}

/// Reads the record at a source. An error does not name the capture.
pub async fn source_record(config: &Config, capture: &CaptureConfig) -> Result<Option<Record>> {
    let mut session = open_for_reading(config, capture).await?;
    Record::read(&mut *session).await
}

/// Reads the record at a source that is open already.
pub async fn record_on_connection(
    config: &Config,
    capture: &CaptureConfig,
    source: &mut OpenSource,
) -> Result<Option<Record>> {
    // A poll has no connection of its own to lend.
    let Some(log) = source.log() else {
        return source_record(config, capture).await;
    };
    let text = log.cutover_record(&guard_id(config, &capture.name)).await?;
    text.as_deref().map(Record::parse).transpose()
}

/// Opens a session that is good for reading the record. An error does not name the capture.
pub async fn open_for_reading(config: &Config, capture: &CaptureConfig) -> Result<Box<dyn CutoverSession>> {
    connect_to_source(config, capture, "").await
}

async fn connect_to_source(config: &Config, capture: &CaptureConfig, apply: &str) -> Result<Box<dyn CutoverSession>> {
    let settings = guard_settings(config, &capture.name, capture.tables.clone(), &reverse_name(apply));
    capture.source.clone()?.open_cutover(settings).await
}

/// The session finds the guard that the target has if this cutover is the way back from an earlier one.
pub async fn open_target(config: &Config, apply: &ApplyConfig) -> Result<Box<dyn CutoverSession>> {
    let capture = apply.routes.first().map_or("", |route| &route.capture);
    let settings = guard_settings(config, &reverse_name(capture), Vec::new(), &apply.name);
    let opened = apply.target.clone()?.open_cutover(settings).await;
    opened.map_err(|error| error.at(format_args!("apply {}", apply.name)))
}

fn guard_settings(config: &Config, capture: &str, tables: Vec<Pattern>, admitted_apply: &str) -> GuardSettings {
    GuardSettings {
        id: guard_id(config, capture),
        tables,
        admitted: application_name(admitted_apply),
    }
}

fn guard_id(config: &Config, capture: &str) -> String {
    let hash = Sha256::digest(format!("{}.{capture}", config.queue.prefix));
    format!("{:02x}{:02x}{:02x}", hash[0], hash[1], hash[2])
}
