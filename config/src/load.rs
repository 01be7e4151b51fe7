//! From the file's text to a `Config` whose entries refer to each other soundly.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use freshet_schemas::{Fault, Pattern, read_text_file};
use toml::de::DeTable;

use crate::section::{Document, Section, Setting};
use crate::variables::{Environment, expand_url};
use crate::{
    ApplyConfig, Backend, CaptureConfig, Config, Database, DatabaseSetting, Method, QueueConfig, Secret, StagingConfig,
    suggest,
};

const MOST_NAME_CHARACTERS: usize = 60;

impl Config {
    pub fn load(path: &Path) -> Result<Self, Vec<Fault>> {
        let text = read_text_file(path).map_err(|fault| vec![fault])?;
        Self::parse(path, &text, &|name| std::env::var(name).ok())
    }

    pub(crate) fn parse(path: &Path, text: &str, environment: Environment) -> Result<Self, Vec<Fault>> {
        let document = Document { path, text, environment, problems: RefCell::default() };
        let table = DeTable::parse(text).map_err(|error| {
            let problem = format!("this is not valid TOML: {}", error.message());
            vec![document.fault(error.span().map_or(0, |span| span.start), problem)]
        })?;
        let config = read(Section::root(&document, table.get_ref()));
        let mut problems = document.problems.take();
        problems.sort_by_key(|(offset, _)| *offset);
        if problems.is_empty() { Ok(config) } else { Err(problems.into_iter().map(|(_, fault)| fault).collect()) }
    }
}

fn read(mut root: Section) -> Config {
    let document = root.document;
    let queue = read_queue(document, root.section("queue"));
    let [captures, stagings, applies] =
        ["capture", "staging", "apply"].map(|key| root.section(key).map(Section::named_sections).unwrap_or_default());

    let mut names = HashSet::new();
    for (name, section) in captures.iter().chain(&stagings).chain(&applies) {
        check_name(document, section.offset, name, &['_', '-']);
        if !names.insert(name.to_lowercase()) {
            document.report(section.offset, format!("two entries are called `{name}`. Rename one"));
        }
    }
    if names.is_empty() {
        document.report(0, "there is nothing to run. Add a [capture.NAME] and an [apply.NAME] section");
    }

    let streams: Vec<_> = captures.iter().chain(&stagings).map(|(name, _)| name.clone()).collect();
    let offsets: Vec<_> = stagings.iter().map(|(_, section)| section.offset).collect();
    let config = Config {
        queue,
        captures: captures.into_iter().map(|(name, section)| read_capture(name, section)).collect(),
        stagings: stagings.into_iter().map(|(name, section)| read_staging(name, section, &streams)).collect(),
        applies: applies.into_iter().map(|(name, section)| read_apply(name, section, &streams)).collect(),
    };
    for (staging, offset) in config.stagings.iter().zip(offsets) {
        if let Some(twice) = reached_twice(&config.stagings, &staging.name) {
            let problem = format!("the changes of `{twice}` would reach `{}` more than once", staging.name);
            document.report(offset, format!("{problem}. Remove the loop or the second route from `from`"));
        }
    }
    config
}

fn folder<'a>(document: &Document<'a>) -> &'a Path {
    document.path.parent().unwrap_or(Path::new(""))
}

fn check_name(document: &Document, offset: usize, name: &str, marks: &[char]) {
    let fits = |c: char| c.is_ascii_alphanumeric() || marks.contains(&c);
    if name.is_empty() || name.len() > MOST_NAME_CHARACTERS || !name.chars().all(fits) {
        let marks = String::from_iter(marks);
        let remedy = format!("Use 1 to {MOST_NAME_CHARACTERS} ASCII letters, digits and any of `{marks}`");
        document.report(offset, format!("`{name}` cannot be part of a topic's name. {remedy}"));
    }
}

fn read_queue(document: &Document, section: Option<Section>) -> QueueConfig {
    let in_file = |name: &str| Backend::File(folder(document).join(name));
    let mut queue = QueueConfig { backend: in_file("freshet.queue"), prefix: "freshet".to_owned() };
    let Some(mut section) = section else { return queue };
    if let Some(prefix) = section.text("prefix") {
        check_name(document, prefix.offset, &prefix.text, &['_', '-', '.']);
        queue.prefix = prefix.text;
    }
    let properties = section.section("properties").map(Section::properties).unwrap_or_default();
    match (section.text("kafka"), section.text("file")) {
        (Some(_), Some(file)) => document.report(file.offset, "[queue] has both `kafka` and `file`. Remove one"),
        (Some(kafka), None) if kafka.text.is_empty() => {
            document.report(kafka.offset, "`kafka` is empty. Write \"HOST:PORT\"");
        }
        (Some(kafka), None) => {
            let properties = properties.into_iter().map(|(name, value)| (name, Secret::new(value.text))).collect();
            queue.backend = Backend::Kafka { brokers: kafka.text, properties };
        }
        (None, Some(file)) => queue.backend = in_file(&file.text),
        (None, None) => {}
    }
    queue
}

fn read_database(section: &mut Section, key: &'static str) -> DatabaseSetting {
    section.require(key, "\"postgres://USER:PASSWORD@HOST/DATABASE\" or \"sqlite:FILE\"");
    let document = section.document;
    let Setting { text, offset } = section.template(key).ok_or_else(|| document.fault(section.offset, key))?;
    let fault = |problem: &str| document.fault(offset, format!("`{key}`: {problem}"));
    let address = expand_url(&text, document.environment).map_err(|problem| fault(&problem))?;
    Database::parse(&address, folder(document))
        .inspect_err(|problem| document.report(offset, format!("`{key}`: {problem}")))
        .map_err(fault)
}

fn read_rules(section: &mut Section) -> Option<PathBuf> {
    section.text("rules").map(|file| folder(section.document).join(file.text))
}

fn read_capture(name: String, mut section: Section) -> CaptureConfig {
    let document = section.document;
    let source = read_database(&mut section, "source");
    let method = section.text("method").and_then(|method| match method.text.to_lowercase().as_str() {
        "redo" => Some(Method::Redo),
        "trigger" => Some(Method::Trigger),
        other => {
            let advice = suggest(other, ["redo", "trigger"]);
            document.report(method.offset, format!("this version has no method `{other}`. {advice}"));
            None
        }
    });
    section.require("tables", "[\"public.*\"]");
    let pattern = |setting: Setting| {
        setting.text.parse::<Pattern>().map_err(|problem| document.report(setting.offset, problem)).ok()
    };
    let tables = section.texts("tables").into_iter().filter_map(pattern).collect();
    CaptureConfig { name, source, method, tables, rules: read_rules(&mut section) }
}

fn read_from(section: &mut Section, streams: &[String]) -> Vec<String> {
    section.require("from", "\"NAME\", the capture or staging to read");
    let document = section.document;
    let resolve = |from: Setting| {
        let stream = streams.iter().find(|stream| stream.eq_ignore_ascii_case(&from.text));
        if stream.is_none() {
            let advice = suggest(&from.text, streams.iter().map(String::as_str));
            document.report(from.offset, format!("`{}` is not a capture or a staging. {advice}", from.text));
        }
        stream.cloned()
    };
    section.texts("from").into_iter().filter_map(resolve).collect()
}

fn read_staging(name: String, mut section: Section, streams: &[String]) -> StagingConfig {
    StagingConfig { name, from: read_from(&mut section, streams), rules: read_rules(&mut section) }
}

fn read_apply(name: String, mut section: Section, streams: &[String]) -> ApplyConfig {
    let mut from = read_from(&mut section, streams);
    if from.len() > 1 {
        section.document.report(section.offset, "an apply reads one stream. Join several in a [staging.NAME] first");
    }
    ApplyConfig {
        name,
        from: from.pop().unwrap_or_default(),
        target: read_database(&mut section, "target"),
        rules: read_rules(&mut section),
        fire_triggers: section.flag("fire_triggers").unwrap_or(false),
    }
}

/// A stream that feeds `start` by two routes, or through a loop.
fn reached_twice<'a>(stagings: &'a [StagingConfig], start: &'a str) -> Option<&'a str> {
    let inputs: HashMap<_, _> = stagings.iter().map(|staging| (staging.name.as_str(), &staging.from)).collect();
    let mut seen = HashSet::new();
    let mut waiting = vec![start];
    while let Some(name) = waiting.pop() {
        if !seen.insert(name) {
            return Some(name);
        }
        waiting.extend(inputs.get(name).into_iter().flat_map(|from| from.iter().map(String::as_str)));
    }
    None
}

#[cfg(test)]
mod tests;
