//! `freshet check`: from the files to the servers. It changes nothing.

use std::path::Path;

use freshet_apply::{Access, Ledger};
use freshet_config::{CaptureConfig, Config};
use freshet_rules::RuleFile;
use freshet_runtime::{Finding, Level};
use freshet_schemas::{Result, Severity};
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
    for (name, file) in config.entries() {
        let loaded = file.cloned().map(RuleFile::load).transpose();
        findings.add(&format!("rules of {name}"), loaded.map(|_| Vec::new()));
    }
    findings.add("queue", examine_queue(config).await);
    for capture in &config.captures {
        findings.add(&format!("capture {}", capture.name), examine_source(config, capture).await);
    }
    for apply in &config.applies {
        let found = async { Ledger::open(&config.queue.prefix, apply, Access::Look).await?.check().await };
        findings.add(&format!("apply {}", apply.name), found.await);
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

async fn examine_source(config: &Config, capture: &CaptureConfig) -> Result<Vec<Finding>> {
    let plan = freshet_capture::installer(&config.queue.prefix, capture).await?.plan().await?;
    let undone =
        plan.steps.iter().map(|step| Finding::problem(format!("still to do: {}. Run `freshet setup`", step.purpose)));
    Ok(plan.findings.iter().cloned().chain(undone).collect())
}
