//! Writes the configuration of the pipeline that takes changes the other way, from a target to its source.
//!
//! The addresses and the queue's settings are copied as they are written, so a secret that is in a variable stays there.

use freshet_connector::{Connectors, OptionScope};
use toml::{Table, Value};

use crate::capture::CaptureConfig;
use crate::edits::{ConfigFile, section_of};

/// The tag on what the reverse apply writes, which keeps the original capture from sending it on.
pub const REVERSE_TAG: &str = "reverse";
const SUFFIX: &str = "_reverse";
const HEADING: &str =
    "# Written by `freshet cutover --reverse`. It takes the writes at the new database back to the old one.";

/// The name of an entry's counterpart in the reverse pipeline. That one's counterpart is the entry again.
pub fn reverse_name(entry: &str) -> String {
    match entry.strip_suffix(SUFFIX) {
        Some(original) if !original.is_empty() => original.to_owned(),
        _ => format!("{entry}{SUFFIX}"),
    }
}

impl CaptureConfig {
    /// Whether it is a capture as `cutover --reverse` writes them.
    pub fn is_way_back(&self) -> bool {
        !self.copy && self.name.ends_with(SUFFIX)
    }
}

/// What the reverse pipeline needs besides the original's settings.
pub struct Reversal<'a> {
    /// The names of the original's capture and apply.
    pub capture: &'a str,
    pub apply: &'a str,
    /// Patterns, by the names at the original's target.
    pub tables: Vec<String>,
    /// The rule file that gives the tables their former names.
    pub rules: Option<String>,
    pub schema_changes: &'static str,
}

impl ConfigFile {
    /// Returns the text of the reverse pipeline's configuration, for a file in the same folder.
    pub fn reversed(&self, reversal: &Reversal, connectors: Connectors) -> String {
        let original = self.document();
        let section = |entry| section_of(&original, entry).map(|(_, section)| section.clone());
        let old_capture = section(reversal.capture).unwrap_or_default();
        let old_apply = section(reversal.apply).unwrap_or_default();

        let mut capture = database_settings(&old_apply, "target", "source", connectors);
        let tables: Vec<_> = reversal.tables.iter().map(|table| without_variables(table)).collect();
        capture.insert("tables".into(), tables.into());
        capture.insert("copy".into(), false.into());
        copy_setting(&old_capture, "queue", &mut capture);

        let mut apply = database_settings(&old_capture, "source", "target", connectors);
        apply.insert("from".into(), reverse_name(reversal.capture).into());
        apply.insert("schema_changes".into(), reversal.schema_changes.into());
        apply.insert("tag".into(), REVERSE_TAG.into());
        copy_setting(&old_apply, "trusted_roles", &mut apply);
        if let Some(rules) = &reversal.rules {
            apply.insert("rules".into(), without_variables(rules).into());
        }

        let mut queues = Table::new();
        copy_setting(&original, "queue", &mut queues);
        copy_setting(&original, "queues", &mut queues);
        let capture = entry("capture", reverse_name(reversal.capture), capture);
        let apply = entry("apply", reverse_name(reversal.apply), apply);
        format!("{HEADING}\n\n{queues}\n{capture}\n{apply}")
    }

    /// Whether `other` has the counterparts of this capture and this apply, with their addresses swapped.
    pub fn is_reversed_by(&self, other: &Self, capture: &str, apply: &str) -> bool {
        let is_swapped = |own: Option<Value>, others: Option<Value>| own.is_some() && own == others;
        is_swapped(
            self.setting(capture, "source"),
            other.setting(&reverse_name(apply), "target"),
        ) && is_swapped(
            self.setting(apply, "target"),
            other.setting(&reverse_name(capture), "source"),
        )
    }

    fn setting(&self, entry: &str, key: &str) -> Option<Value> {
        section_of(&self.document(), entry)?.1.get(key).cloned()
    }
}

/// The section's address under its new key, with the options that hold for either use of the database.
fn database_settings(section: &Table, old_key: &str, new_key: &str, connectors: Connectors) -> Table {
    let mut settings = Table::new();
    settings.extend(
        section
            .get(old_key)
            .map(|address| (new_key.to_owned(), address.clone())),
    );
    for option in connectors.iter().flat_map(|connector| connector.options) {
        if option.scope == OptionScope::CaptureOrApply {
            copy_setting(section, option.key, &mut settings);
        }
    }
    settings
}

fn copy_setting(from: &Table, key: &str, to: &mut Table) {
    to.extend(from.get(key).map(|value| (key.to_owned(), value.clone())));
}

fn entry(stage: &str, name: String, settings: Table) -> Table {
    let entries = Table::from_iter([(name, Value::Table(settings))]);
    Table::from_iter([(stage.to_owned(), Value::Table(entries))])
}

/// Escapes what would be read as an environment variable.
fn without_variables(text: &str) -> String {
    text.replace("${", "$${")
}
