//! The record of a cutover, which is kept at its source, and what it means for an operator.

use std::path::Path;

use freshet_config::Config;
use freshet_connector::cutover::CutoverSession;
use freshet_schemas::{Error, Result, Time};
use serde::{Deserialize, Serialize};

use crate::output::shell_word;

const FORMAT: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    /// The guard is being installed, and lets all writes through.
    Prepared,
    /// The guard is closed, or is about to be.
    Closed,
    /// The target has been verified, and may have been written since.
    Done,
    /// The guard is being removed.
    Opening,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    format: u32,
    pub phase: Phase,
    /// The apply to whose target the writes move.
    pub apply: String,
    /// When writes were stopped, or until then when the cutover began.
    pub since: Time,
    /// Whether `--reverse` has been given, to this run or an earlier one. A cut back that is done has one too.
    pub has_reverse: bool,
    pub writes_off_seconds: Option<f64>,
}

impl Record {
    pub fn new(apply: &str) -> Self {
        Self {
            format: FORMAT,
            phase: Phase::Prepared,
            apply: apply.to_owned(),
            since: Time::now(),
            has_reverse: false,
            writes_off_seconds: None,
        }
    }

    pub async fn read(session: &mut dyn CutoverSession) -> Result<Option<Self>> {
        session.record().await?.as_deref().map(Self::parse).transpose()
    }

    pub fn parse(text: &str) -> Result<Self> {
        let record = serde_json::from_str::<Self>(text).ok();
        let known = record.filter(|record| record.format == FORMAT);
        known.ok_or_else(|| Error::fatal("the record of a cutover has a later format. Upgrade Freshet"))
    }

    pub async fn save(&self, session: &mut dyn CutoverSession) -> Result<()> {
        session.save_record(&serde_json::json!(self).to_string()).await
    }

    /// Says how things stand, with the way on and the way back.
    pub fn describe(&self, config: &Config) -> String {
        let command = cutover_command(config, &self.apply);
        let since = format!("{:.19} UTC", self.since.as_text());
        match self.phase {
            Phase::Prepared => format!(
                "a cutover is prepared, and the source still takes writes. `{command}` goes on with it, and \
                 `{command} --undo` removes what it has installed"
            ),
            Phase::Closed => format!(
                "the source has refused writes since {since}, and the target is not ready for them. `{command}` goes on, \
                 and `{command} --undo` opens the source again"
            ),
            Phase::Done => format!(
                "the source has been cut over to the target of `{}`, and has refused writes since {since}",
                self.apply
            ),
            Phase::Opening => format!("the source is being opened again. `{command} --undo` finishes that"),
        }
    }
}

/// The start of a command line for this configuration.
pub fn program(config: &Config) -> String {
    match &config.file {
        Some(file) => program_for(&file.path),
        None => "freshet".to_owned(),
    }
}

pub fn program_for(path: &Path) -> String {
    if path == Path::new("freshet.toml") {
        return "freshet".to_owned();
    }
    format!("freshet -c {}", shell_word(&path.to_string_lossy()))
}

pub fn cutover_command(config: &Config, apply: &str) -> String {
    if config.applies.len() > 1 {
        return format!("{} cutover --apply {apply}", program(config));
    }
    format!("{} cutover", program(config))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = include_str!("../../../tests/fixtures/cutover/record.v1.json");

    #[test]
    fn a_stored_record_opens_and_a_later_format_does_not() {
        let expected = Record {
            phase: Phase::Done,
            since: Time(1_798_761_600_000_000_000),
            has_reverse: true,
            writes_off_seconds: Some(1.25),
            ..Record::new("target")
        };
        assert_eq!(Record::parse(SAMPLE), Ok(expected));
        assert!(Record::parse(&SAMPLE.replace("\"format\":1", "\"format\":2")).is_err());
    }
}
