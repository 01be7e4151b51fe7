//! `freshet check`: from the files to the servers. It changes nothing.

use std::collections::HashMap;
use std::path::Path;

use freshet_apply::{StateStore, check_target, unmatched_sections};
use freshet_capture::{Loss, OpenSource};
use freshet_config::{ApplyConfig, CaptureConfig, Config};
use freshet_connector::source::Plan;
use freshet_connector::target::Access;
use freshet_connector::{Finding, Level};
use freshet_queue::{Queues, TopicSet};
use freshet_rules::{Evaluator, RuleSource};
use freshet_runtime::{Report, State};
use freshet_schemas::{Error, Result, Severity, TableSchema};
use serde_json::json;

use super::cutover::notice;
use super::scratch_capture::leftover_warning;
use super::{mirror, setup_summary};
use crate::cli::Format;
use crate::databases::CONNECTORS;
use crate::exit::Exit;
use crate::gaps::{Gap, GapFinder, Search, SourceAccess};
use crate::held_tables;
use crate::monitor::retained_log;
use crate::output::{one_line, print_json, print_line};

pub async fn check(path: &Path, format: Format) -> Result<Exit> {
    let findings = match Config::load(path, CONNECTORS) {
        Ok(config) => Checker::run(&config, Depth::Cutovers).await,
        Err(errors) => {
            let mut findings = Findings::default();
            for error in errors {
                findings.add_error("configuration", error);
            }
            findings
        }
    };
    findings.print(format)?;

    if findings.problem_count() == 0 {
        Ok(Exit::Done)
    } else if findings.is_configuration_wrong {
        Ok(Exit::Usage)
    } else {
        Ok(Exit::Failed)
    }
}

/// Refuses an apply that would overwrite its own source with what its rules give. This is the one problem that is not
/// left to `freshet check`.
pub async fn refuse_self_writes(config: &Config) -> Result<()> {
    if config.applies.iter().all(|apply| apply.own_capture.is_none()) {
        return Ok(());
    }
    match Checker::run(config, Depth::Tables).await.self_write {
        Some(error) => Err(error),
        None => Ok(()),
    }
}

/// Returns a line for each problem in the rules, the privileges and the tables.
pub async fn problems(config: &Config) -> Vec<String> {
    let findings = Checker::run(config, Depth::Gaps).await.all.into_iter();
    let problems = findings.filter(|(_, finding)| finding.level == Level::Problem);
    problems
        .map(|(place, finding)| format!("{place}: {}", finding.message))
        .collect()
}

/// Returns each rule that is certainly wrong for the tables as the sources have them now, after its entry's name.
pub async fn rule_mistakes(config: &Config) -> Vec<(String, String)> {
    Checker::run(config, Depth::Tables).await.rule_mistakes
}

#[derive(Default)]
struct Findings {
    /// Each finding follows its place.
    all: Vec<(String, Finding)>,
    is_configuration_wrong: bool,
    self_write: Option<Error>,
    rule_mistakes: Vec<(String, String)>,
}

impl Findings {
    fn add(&mut self, place: &str, finding: Finding) {
        self.all.push((place.to_owned(), finding));
    }

    fn add_error(&mut self, place: &str, error: Error) {
        self.is_configuration_wrong |= error.severity == Severity::Usage;
        self.add(place, error.into());
    }

    fn add_result(&mut self, place: &str, result: Result<Vec<Finding>>) {
        match result {
            Ok(findings) => self
                .all
                .extend(findings.into_iter().map(|finding| (place.to_owned(), finding))),
            Err(error) => self.add_error(place, error),
        }
    }

    fn add_gaps(&mut self, place: &str, gaps: &[Gap]) {
        for gap in gaps {
            // A source's plan may have named the same loss.
            let finding = Finding::from(gap.error().clone());
            self.all.retain(|(other, known)| other != place || *known != finding);
            self.add(place, finding);
        }
    }

    fn problem_count(&self) -> usize {
        self.all
            .iter()
            .filter(|(_, finding)| finding.level == Level::Problem)
            .count()
    }

    fn print(&self, format: Format) -> Result<()> {
        if format.json {
            let mut items = Vec::new();
            for (place, finding) in &self.all {
                items.push(json!({"level": finding.level, "place": place, "message": finding.message}));
            }
            return print_json(&items.into());
        }

        for (place, finding) in &self.all {
            let level = match finding.level {
                Level::Problem => "problem",
                Level::Warning => "warning",
            };
            print_line(format_args!("{level}: {place}: {}", one_line(&finding.message)))?;
        }
        let problems = self.problem_count();
        let warnings = self.all.len() - problems;
        print_line(format_args!("problems: {problems}, warnings: {warnings}"))
    }
}

/// The tables at one point of a pipeline. They are unknown behind a source or a rule file that has a problem.
type KnownTables = Option<Vec<TableSchema>>;

/// How much is checked. Each includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Depth {
    Tables,
    Gaps,
    Cutovers,
}

/// Follows the tables from the sources, through the rules, to the targets.
struct Checker<'a> {
    config: &'a Config,
    queues: Queues,
    depth: Depth,
    findings: Findings,
    /// The rules of each entry whose rule file loads.
    rules: HashMap<&'a str, Evaluator>,
    /// The tables that leave each entry that has been checked.
    outputs: HashMap<&'a str, KnownTables>,
}

impl<'a> Checker<'a> {
    async fn run(config: &'a Config, depth: Depth) -> Findings {
        let mut checker = Self {
            config,
            queues: Queues::new(&config.queue),
            depth,
            findings: Findings::default(),
            rules: HashMap::new(),
            outputs: HashMap::new(),
        };
        checker.load_rules();
        checker.findings.add_result("queue", check_queues(config).await);
        for capture in &config.captures {
            let tables = checker.check_capture(capture).await;
            checker.check_rules(&capture.name, tables);
        }
        for staging in &config.stagings {
            checker.check_stream(&staging.name);
            let place = format!("staging {}", staging.name);
            checker.check_inputs(&place, &staging.name).await;
        }
        for apply in &config.applies {
            let input = checker.check_stream(&apply.from);
            let tables = checker.check_rules(&apply.name, input);
            let place = format!("apply {}", apply.name);
            let result = checker.check_target(apply, &place, tables).await;
            checker.findings.add_result(&place, result);
            checker.findings.add_result(&place, mirror::check(config, apply).await);
            checker.check_inputs(&place, &apply.name).await;
        }
        checker.check_held_tables().await;
        checker.findings
    }

    fn load_rules(&mut self) {
        for (name, file) in self.config.entries() {
            match RuleSource::new(file, self.config.lowers_names(name)).load() {
                Ok(rules) => {
                    self.rules.insert(name, Evaluator::new(rules));
                }
                Err(error) => self.findings.add_error(&format!("rules of {name}"), error),
            }
        }
    }

    /// Asks all of the source on one connection, and returns the captured tables.
    async fn check_capture(&mut self, capture: &CaptureConfig) -> KnownTables {
        let place = format!("capture {}", capture.name);
        let mut source = match OpenSource::open(&self.config.queue.prefix, capture).await {
            Ok(source) => source,
            Err(error) => {
                self.findings.add_error(&place, error);
                let gaps = self.find_gaps(&capture.name, SourceAccess::Unreachable).await;
                self.findings.add_gaps(&place, &gaps);
                return None;
            }
        };
        if self.depth == Depth::Cutovers
            && let Some(finding) = notice::finding(self.config, capture, &mut source).await
        {
            self.findings.add(&place, finding);
        }
        let inspection = inspect_source(self.config, capture, &mut source).await;
        // This comes last, since it may open the source's log.
        let gaps = self.find_gaps(&capture.name, SourceAccess::Open(&mut source)).await;

        let has_lost_log = gaps
            .iter()
            .any(|gap| matches!(gap, Gap::Source(gap) if gap.loss == Loss::Log));
        let tables = match inspection {
            Ok(Inspection { tables, plan, warnings }) => {
                let findings = plan.map(|plan| findings_of_plan(plan, has_lost_log));
                self.findings.add_result(&place, findings);
                self.findings.add_result(&place, Ok(warnings));
                Some(tables)
            }
            Err(error) => {
                self.findings.add_error(&place, error);
                None
            }
        };
        self.findings.add_gaps(&place, &gaps);
        tables
    }

    async fn check_inputs(&mut self, place: &str, entry: &str) {
        let gaps = self.find_gaps(entry, SourceAccess::Unopened).await;
        self.findings.add_gaps(place, &gaps);
    }

    async fn find_gaps(&mut self, entry: &str, source: SourceAccess<'_>) -> Vec<Gap> {
        if self.depth < Depth::Gaps {
            return Vec::new();
        }
        let finder = GapFinder {
            config: self.config,
            queues: &self.queues,
            search: Search::Quick,
        };
        // Whatever keeps it from looking is found by the other checks.
        finder.find(entry, source).await.unwrap_or_default()
    }

    /// Checks an entry's rules against the tables that enter it, and returns those that leave it.
    fn check_rules(&mut self, entry: &'a str, input: KnownTables) -> KnownTables {
        let mut output = None;
        if let Some(rules) = self.rules.get(entry)
            && let Some(input) = input
        {
            let is_apply = self.config.applies.iter().any(|apply| apply.name == entry);
            let (findings, tables) = rules.check(&input, is_apply);
            let has_mistakes = findings.iter().any(|finding| finding.is_mistake);
            if !has_mistakes || tables.len() == input.len() {
                output = Some(tables);
            }

            let place = format!("rules of {entry}");
            for finding in findings {
                if finding.is_mistake {
                    let mistake = (entry.to_owned(), finding.message.clone());
                    self.findings.rule_mistakes.push(mistake);
                    self.findings.add_error(&place, Error::usage(finding.message));
                } else {
                    self.findings.add(&place, Finding::warning(finding.message));
                }
            }
        }
        self.outputs.insert(entry, output.clone());
        output
    }

    /// Checks the stagings that lead to a stream, each once, and returns the stream's tables.
    fn check_stream(&mut self, stream: &'a str) -> KnownTables {
        if let Some(tables) = self.outputs.get(stream) {
            return tables.clone();
        }
        let staging = self.config.stagings.iter().find(|staging| staging.name == stream)?;
        let mut inputs = Vec::new();
        for input in &staging.from {
            inputs.push(self.check_stream(input));
        }
        let all_known: Option<Vec<_>> = inputs.into_iter().collect();
        self.check_rules(stream, all_known.map(|inputs| inputs.concat()))
    }

    async fn check_target(&mut self, apply: &ApplyConfig, place: &str, tables: KnownTables) -> Result<Vec<Finding>> {
        let mut state_store = StateStore::open(&self.config.queue.prefix, apply, Access::ReadOnly).await?;
        let mut findings = check_target(&mut state_store, tables.as_deref().unwrap_or_default(), apply).await?;
        if let Some(tables) = &tables {
            findings.extend(unmatched_sections(&state_store, tables, &apply.conflicts));
        }
        findings.extend(dead_ends(self.config, apply));

        let tables = tables.unwrap_or_default();
        let self_writes: Vec<_> = tables
            .iter()
            .filter_map(|table| apply.self_write(&state_store.name_of(table)))
            .collect();
        if let Some(first) = self_writes.first() {
            self.findings.self_write = Some(Error::usage(first).at(place));
            self.findings.is_configuration_wrong = true;
        }
        findings.extend(self_writes.into_iter().map(Finding::problem));
        Ok(findings)
    }

    async fn check_held_tables(&mut self) {
        // Whatever keeps the checkpoints from being read has been found by the other checks.
        for (entry, table) in held_tables::all(self.config).await.unwrap_or_default() {
            let finding = if table.is_covered {
                Finding::warning(table.message)
            } else {
                Finding::problem(table.message)
            };
            self.findings.add(&format!("rules of {entry}"), finding);
        }
        for (capture, message) in held_tables::awaiting_reload(self.config).await.unwrap_or_default() {
            self.findings
                .add(&format!("capture {capture}"), Finding::problem(message));
        }
    }
}

async fn check_queues(config: &Config) -> Result<Vec<Finding>> {
    let queues = Queues::new(&config.queue);
    let mut findings = Vec::new();
    for name in config.entry_names() {
        let problems = queues.of(name)?.unsafe_settings(&TopicSet::of(config, name)).await?;
        findings.extend(problems.into_iter().map(Finding::problem));
    }
    Ok(findings)
}

/// What a source has answered.
struct Inspection {
    tables: Vec<TableSchema>,
    plan: Result<Plan>,
    /// They are of the room that Freshet takes there.
    warnings: Vec<Finding>,
}

async fn inspect_source(config: &Config, capture: &CaptureConfig, source: &mut OpenSource) -> Result<Inspection> {
    let tables = source.installer().table_schemas().await?;
    let plan = source.installer().plan().await;

    // A queue that is out of reach is a problem of its own, and keeps capture waiting.
    let state = reported_state(config, &capture.name)
        .await
        .unwrap_or(Some(State::Waiting));
    let retained_bytes = source.held_bytes(&capture.name).await;
    let mut warnings = Vec::from_iter(retained_log::warning(retained_bytes, state).map(Finding::warning));
    warnings.extend(leftover_warning(config, capture, source).await);
    Ok(Inspection {
        tables: tables.into_iter().map(TableSchema::new).collect(),
        plan,
        warnings,
    })
}

/// Once the log is lost, the steps are no problem of their own: `freshet recover` runs them, and `setup` is no remedy.
fn findings_of_plan(plan: Plan, has_lost_log: bool) -> Vec<Finding> {
    let mut of_steps = setup_summary::findings(&plan.steps);
    of_steps.retain(|finding| !has_lost_log || finding.level != Level::Problem);
    [plan.findings, of_steps].concat()
}

async fn reported_state(config: &Config, entry: &str) -> Result<Option<State>> {
    let queue = Queues::new(&config.queue).of(entry)?;
    let report = Report::read(&*queue, &TopicSet::of(config, entry)).await?;
    Ok(report.map(|report| report.state))
}

/// Warns of the captures of an apply's target that lead to a third site, and pass over what the apply writes.
fn dead_ends(config: &Config, apply: &ApplyConfig) -> Vec<Finding> {
    let tag = &apply.tag;
    let sources = config.captures_behind(&apply.from);
    let mut findings = Vec::new();
    for capture in &config.captures {
        let name = capture.name.as_str();
        if !apply.is_captured_by(name) || capture.accepts_tag(Some(tag.as_bytes())) {
            continue;
        }
        let is_third_site = |next: &&ApplyConfig| {
            let reads_capture = config.captures_behind(&next.from).contains(&name);
            reads_capture && !sources.iter().any(|source| next.is_captured_by(source))
        };
        if let Some(next) = config.applies.iter().find(is_third_site) {
            let remedy = format!("If it should, give the capture `{name}` include_tags = [\"{tag}\"]");
            findings.push(Finding::warning(format!(
                "what it writes does not go on to `{}`. {remedy}",
                next.name
            )));
        }
    }
    findings
}
