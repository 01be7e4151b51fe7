//! `freshet.toml`, typed and validated. Loading reports every problem that it finds, each with its line.

mod database;
mod load;
mod section;
mod variables;

use std::path::PathBuf;

pub use database::{Database, DatabaseSetting, Secret};
use freshet_schemas::Pattern;

#[derive(Clone, Debug)]
pub struct Config {
    pub queue: QueueConfig,
    pub captures: Vec<CaptureConfig>,
    pub stagings: Vec<StagingConfig>,
    pub applies: Vec<ApplyConfig>,
}

#[derive(Clone, Debug)]
pub struct QueueConfig {
    pub backend: Backend,
    pub prefix: String,
}

#[derive(Clone, Debug)]
pub enum Backend {
    Kafka { brokers: String, properties: Vec<(String, Secret)> },
    File(PathBuf),
}

#[derive(Clone, Debug)]
pub struct CaptureConfig {
    pub name: String,
    pub source: DatabaseSetting,
    /// Unset means the usual method for the source's kind of database.
    pub method: Option<Method>,
    pub tables: Vec<Pattern>,
    pub rules: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Redo,
    Trigger,
}

#[derive(Clone, Debug)]
pub struct StagingConfig {
    pub name: String,
    pub from: Vec<String>,
    pub rules: Option<PathBuf>,
}

#[derive(Clone, Debug)]
pub struct ApplyConfig {
    pub name: String,
    pub from: String,
    pub target: DatabaseSetting,
    pub rules: Option<PathBuf>,
    /// Whether the target's triggers, foreign keys and cascades act on applied rows.
    pub fire_triggers: bool,
}

impl Config {
    /// The entries that write a stream of change records.
    pub fn stream_names(&self) -> impl Iterator<Item = &str> {
        let captures = self.captures.iter().map(|capture| capture.name.as_str());
        captures.chain(self.stagings.iter().map(|staging| staging.name.as_str()))
    }

    /// Every entry's name and rule file, in the order that data flows.
    pub fn entries(&self) -> impl Iterator<Item = (&str, Option<&PathBuf>)> {
        let captures = self.captures.iter().map(|entry| (entry.name.as_str(), entry.rules.as_ref()));
        let stagings = self.stagings.iter().map(|entry| (entry.name.as_str(), entry.rules.as_ref()));
        let applies = self.applies.iter().map(|entry| (entry.name.as_str(), entry.rules.as_ref()));
        captures.chain(stagings).chain(applies)
    }
}

/// The end of a message about a name that is not among `known`.
pub fn suggest<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    let wrong = wrong.to_lowercase();
    match known.iter().min_by_key(|name| strsim::damerau_levenshtein(&wrong, name)) {
        Some(nearest) if known.len() > 1 => format!("The nearest is `{nearest}` (known: {})", known.join(", ")),
        Some(only) => format!("The only one is `{only}`"),
        None => "There is none to choose from".to_owned(),
    }
}
