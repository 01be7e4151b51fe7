//! `freshet check`: from the files to the servers. It changes nothing.

use std::collections::HashMap;
use std::path::Path;

use freshet_apply::{Access, Ledger};
use freshet_config::{CaptureConfig, Config};
use freshet_rules::{Filter, RuleFile};
use freshet_runtime::{Finding, Level};
use freshet_schemas::{Result, Severity, Shape};
use serde_json::json;

use super::outlets;
use crate::Exit;
use crate::output::{one_line, say, say_json};

#[derive(Default)]
struct Findings {
    /// Each with its place.
    all: Vec<(String, Finding)>,
    in_configuration: bool,
}

impl Findings {
    fn add(&mut self, place: &str, found: Result<Vec<Finding>>) {
        let found = found.unwrap_or_else(|fault| {
            self.in_configuration |= fault.severity == Severity::Usage;
            vec![fault.into()]
        });
        self.all.extend(found.into_iter().map(|finding| (place.to_owned(), finding)));
    }
}

pub async fn check(path: &Path, json: bool) -> Result<Exit> {
    let mut findings = Findings::default();
    match Config::load(path) {
        Ok(config) => examine(&config, &mut findings).await,
        Err(faults) => faults.into_iter().for_each(|fault| findings.add("configuration", Err(fault))),
    }
    let problems = findings.all.iter().filter(|(_, finding)| finding.level == Level::Problem).count();
    if json {
        let item = |(place, finding): &(String, Finding)| json!({"level": finding.level, "place": place, "message": finding.message});
        say_json(&findings.all.iter().map(item).collect())?;
    } else {
        for (place, Finding { level, message }) in &findings.all {
            let level = if *level == Level::Problem { "problem" } else { "warning" };
            say(format_args!("{level}: {place}: {}", one_line(message)))?;
        }
        say(format_args!("problems: {problems}, warnings: {}", findings.all.len() - problems))?;
    }
    Ok(match problems {
        0 => Exit::Done,
        _ if findings.in_configuration => Exit::WrongCall,
        _ => Exit::Failed,
    })
}

async fn examine(config: &Config, findings: &mut Findings) {
    let mut flow = Flow { config, filters: HashMap::new(), sources: HashMap::new() };
    for (name, file) in config.entries() {
        let loaded = file.cloned().map(RuleFile::load).transpose().map(|loaded| {
            loaded.into_iter().for_each(|(_, rules)| flow.filters.entry(name).or_default().adopt(rules));
            Vec::new()
        });
        findings.add(&format!("rules of {name}"), loaded);
    }
    findings.add("queue", examine_queue(config).await);
    for capture in &config.captures {
        let shapes = flow.sources.entry(&capture.name).or_default();
        findings.add(&format!("capture {}", capture.name), examine_source(config, capture, shapes).await);
    }
    for apply in &config.applies {
        let tables = flow.tables_through(&apply.name, std::slice::from_ref(&apply.from));
        let found = async { Ledger::open(&config.queue.prefix, apply, Access::Look).await?.check(&tables).await };
        findings.add(&format!("apply {}", apply.name), found.await);
    }
}

/// Which tables reach which entry. Both maps go by the entry's name.
struct Flow<'a> {
    config: &'a Config,
    filters: HashMap<&'a str, Filter>,
    sources: HashMap<&'a str, Vec<Shape>>,
}

impl Flow<'_> {
    fn tables_through(&self, entry: &str, inputs: &[String]) -> Vec<Shape> {
        let mut tables = self.sources.get(entry).cloned().unwrap_or_default();
        for input in inputs {
            let staging = self.config.stagings.iter().find(|staging| staging.name == *input);
            tables.extend(self.tables_through(input, staging.map_or(&[], |staging| &staging.from)));
        }
        tables.retain(|table| !self.filters.get(entry).is_some_and(|filter| filter.drops_table(&table.name)));
        tables
    }
}

async fn examine_queue(config: &Config) -> Result<Vec<Finding>> {
    let queue = freshet_queue::open(&config.queue)?;
    let mut findings = Vec::new();
    for (_, outlet) in outlets(config) {
        findings.extend(queue.hazards(&outlet).await?.into_iter().map(Finding::problem));
    }
    Ok(findings)
}

async fn examine_source(config: &Config, capture: &CaptureConfig, shapes: &mut Vec<Shape>) -> Result<Vec<Finding>> {
    let mut installer = freshet_capture::installer(&config.queue.prefix, capture).await?;
    shapes.extend(installer.shapes().await?.into_iter().map(Shape::new));
    let plan = installer.plan().await?;
    let undone =
        plan.steps.iter().map(|step| Finding::problem(format!("still to do: {}. Run `freshet setup`", step.purpose)));
    Ok(plan.findings.iter().cloned().chain(undone).collect())
}
