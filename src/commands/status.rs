//! `freshet status`: each stage's own report, and its checkpoint. It needs no stage to be running.

use freshet_config::{ApplyConfig, Config};
use freshet_queue::{Checkpoint, Outlet, Queue, Queues};
use freshet_rules::RuleCount;
use freshet_runtime::{Progress, Report, State, StreamState, is_paused};
use freshet_schemas::Result;
use futures_util::future::join_all;
use serde::Serialize;
use serde_json::{Value as Json, json};

use super::{exit_with_open, held, ledger, outlets};
use crate::output::{one_line, plain, say, say_json, say_table};
use crate::{Exit, Role};

#[derive(Default, Serialize)]
struct Status {
    name: String,
    stage: &'static str,
    state: Option<State>,
    detail: Option<String>,
    position: Option<String>,
    /// The age of the last transaction or heartbeat that has passed.
    lag_seconds: Option<f64>,
    received: u64,
    filtered: u64,
    delivered: u64,
    resolved: u64,
    parked: u64,
    open_exceptions: Option<u64>,
    /// The log, or the change table, that the source keeps for a capture.
    held_bytes: Option<u64>,
    rules: Vec<RuleCount>,
    rules_error: Option<String>,
    warnings: Vec<String>,
    /// Why a part of this status is unknown.
    error: Option<String>,
}

pub async fn status(config: &Config, json: bool) -> Result<Exit> {
    let queues = Queues::new(&config.queue);
    let entries =
        outlets(config).map(|(name, outlet)| Ok((queues.of(name)?, name, outlet))).collect::<Result<Vec<_>>>()?;
    let statuses =
        join_all(entries.iter().map(|(queue, name, outlet)| status_of(config, &**queue, name, outlet))).await;
    if json {
        say_json(&json!(statuses))?;
    } else {
        say_for_people(&statuses)?;
    }
    if statuses.iter().any(|status| status.error.is_some()) {
        return Ok(Exit::Failed);
    }
    Ok(exit_with_open(statuses.iter().any(|status| status.open_exceptions > Some(0))))
}

async fn status_of(config: &Config, queue: &dyn Queue, name: &str, outlet: &Outlet) -> Status {
    let apply = config.applies.iter().find(|apply| apply.name == name);
    let capture = config.captures.iter().find(|capture| capture.name == name);
    let role = match apply {
        Some(_) => Role::Apply,
        None if capture.is_some() => Role::Capture,
        None => Role::Staging,
    };
    let mut status = Status { name: name.to_owned(), stage: role.name(), ..Status::default() };
    let held = async { held::held_bytes(config, capture?).await };
    let (report, progress, held) =
        tokio::join!(Report::read(queue, outlet), progress_of(config, queue, outlet, apply), held);
    let state = report.as_ref().ok().and_then(|report| Some(report.as_ref()?.state));
    match report {
        Ok(Some(Report { state, detail, rules_error, warnings, .. })) => {
            status = Status { state: Some(state), detail, rules_error, warnings, ..status };
        }
        Ok(None) => (status.state, status.detail) = (Some(State::Stopped), Some("it has never run".to_owned())),
        Err(fault) => status.error = Some(fault.message),
    }
    status.held_bytes = held;
    status.warnings.extend(held::warning(held, state));
    if status.state == Some(State::Stopped) && is_paused(queue, outlet).await.unwrap_or(false) {
        status.warnings.push(format!("it is also paused. Run `freshet resume {name}`"));
    }
    match progress {
        Ok((Progress { reached, counts, rules, .. }, open_exceptions)) => Status {
            position: reached.map(|(position, _)| position.to_string()),
            lag_seconds: reached.map(|(_, time)| (time.age().as_secs_f64() * 10.0).round() / 10.0),
            received: counts.received(),
            filtered: counts.filtered,
            delivered: counts.delivered,
            resolved: counts.resolved,
            parked: counts.parked,
            rules,
            open_exceptions,
            ..status
        },
        Err(fault) => Status { error: Some(fault.message), ..status },
    }
}

/// With an apply's count of open exceptions.
async fn progress_of(
    config: &Config,
    queue: &dyn Queue,
    outlet: &Outlet,
    apply: Option<&ApplyConfig>,
) -> Result<(Progress, Option<u64>)> {
    if let Some(apply) = apply {
        let mut ledger = ledger(config, apply).await?;
        return Ok((ledger.state().await?.unwrap_or_default().progress, Some(ledger.count_open_exceptions().await?)));
    }
    let checkpoint = Checkpoint::<StreamState>::read(queue, outlet).await?;
    Ok((checkpoint.map(|checkpoint| checkpoint.state.progress).unwrap_or_default(), None))
}

fn say_for_people(statuses: &[Status]) -> Result<()> {
    let fields = [
        "name",
        "stage",
        "state",
        "position",
        "lag_seconds",
        "received",
        "filtered",
        "delivered",
        "resolved",
        "parked",
    ];
    let row = |status: Json| fields.map(|field| plain(&status[field])).to_vec();
    let heading = fields.map(|field| field.replace("_seconds", " (s)").to_uppercase().replace("(S)", "(s)")).to_vec();
    say_table([heading].into_iter().chain(statuses.iter().map(|status| row(json!(status)))))?;
    for status in statuses {
        let rules =
            status.rules_error.as_ref().map(|error| format!("the last good rules are in effect, because {error}"));
        let open = status.open_exceptions.filter(|&open| open > 0);
        let open = open.map(|open| format!("open exceptions: {open}. See `freshet exceptions list`"));
        for note in status.error.iter().chain(&status.detail).chain(&rules).chain(&status.warnings).chain(&open) {
            say(format_args!("{}: {}", status.name, one_line(note)))?;
        }
    }
    let rules = statuses.iter().flat_map(|status| status.rules.iter().map(move |rule| (status, rule)));
    let mut rules = rules
        .map(|(status, rule)| {
            vec![format!("  {}:{}", status.name, rule.line), rule.matches.to_string(), one_line(&rule.rule)]
        })
        .peekable();
    if rules.peek().is_some() {
        say("\nMatches of the rules, by entry and line:")?;
        say_table(rules)?;
    }
    Ok(())
}
