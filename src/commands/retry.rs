//! `freshet exceptions retry` and `discard`.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;

use freshet_apply::{Desk, Edited, Fate, Outcome};
use freshet_config::{ApplyConfig, Config};
use freshet_queue::Queues;
use freshet_schemas::{Fault, Result, read_text};
use serde_json::json;

use super::exceptions::locate;
use super::{exit_by_exceptions, ledger};
use crate::Exit;
use crate::cli::Chosen;
use crate::output::{one_line, plain, tell};

/// An edited transaction is held in memory, at several times this.
const MOST_EDITED_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy)]
enum Verb<'a> {
    Retry(Option<&'a Edited>),
    Discard,
}

pub async fn retry(config: &Config, chosen: &Chosen, file: Option<&Path>) -> Result<Exit> {
    let Some(file) = file else { return work(config, chosen, &chosen.ids, Verb::Retry(None)).await };
    let text = match file == Path::new("-") {
        true => read_text(Ok(std::io::stdin()), MOST_EDITED_BYTES),
        false => read_text(File::open(file), MOST_EDITED_BYTES),
    };
    let name = file.display().to_string();
    let edited = Edited::parse(&name, &text.map_err(|fault| fault.at(&name))?)?;
    if let Some(other) = chosen.ids.iter().find(|id| !id.trim().eq_ignore_ascii_case(&edited.id)) {
        return Err(Fault::usage(format!("{name} is about {}, not {other}. Leave the id out", edited.id)));
    }
    work(config, chosen, std::slice::from_ref(&edited.id), Verb::Retry(Some(&edited))).await
}

pub async fn discard(config: &Config, chosen: &Chosen) -> Result<Exit> {
    work(config, chosen, &chosen.ids, Verb::Discard).await
}

async fn work(config: &Config, chosen: &Chosen, ids: &[String], verb: Verb<'_>) -> Result<Exit> {
    if ids.is_empty() && !chosen.all {
        return Err(Fault::usage("no exception is named. Give ids from `freshet exceptions list`, or --all"));
    }
    let named = ids.iter().map(|id| locate(config, id)).collect::<Result<Vec<_>>>()?;
    let mut plans = Vec::new();
    for apply in &config.applies {
        let numbers: BTreeSet<_> =
            named.iter().filter(|(own, _)| own.name == apply.name).map(|(_, number)| *number).collect();
        if chosen.all || !numbers.is_empty() {
            // So that a mistyped id changes nothing.
            let mut ledger = ledger(config, apply).await?;
            for &number in &numbers {
                ledger.exception(number).await?;
            }
            if !chosen.all || ledger.count_open_exceptions().await? > 0 {
                plans.push((apply, numbers));
            }
        }
    }
    let (queues, mut outcomes) = (Queues::new(&config.queue), Vec::new());
    let mut report = |outcome: Outcome| {
        if !chosen.format.json {
            let error = outcome.error.as_ref().map(|error| format!(": {}", one_line(error))).unwrap_or_default();
            tell(&format!("{}: {}{error}", outcome.id, plain(&json!(outcome.outcome)).replace('_', " ")));
        }
        outcomes.push(outcome);
    };
    let mut worked = Ok(());
    for (apply, numbers) in plans {
        let one = work_on(&queues, apply, numbers, verb, &mut report).await;
        worked = worked.and(one.map_err(|fault| fault.at(format_args!("apply {}", apply.name))));
    }
    match chosen.format.json {
        true => tell(&format!("{:#}", json!(outcomes))),
        false if outcomes.is_empty() && worked.is_ok() => tell("No open exceptions."),
        false => {}
    }
    worked?;
    let too_late = if matches!(verb, Verb::Discard) { Fate::AlreadyApplied } else { Fate::AlreadyDiscarded };
    if outcomes.iter().any(|outcome| outcome.outcome == too_late) {
        return Ok(Exit::Failed);
    }
    exit_by_exceptions(config).await
}

/// No numbers means all. Either way they go in commit order, with those that they release in between.
async fn work_on(
    queues: &Queues,
    apply: &ApplyConfig,
    mut numbers: BTreeSet<i64>,
    verb: Verb<'_>,
    report: &mut impl FnMut(Outcome),
) -> Result<()> {
    let (mut desk, all, mut last) = (Desk::open(queues, apply).await?, numbers.is_empty(), 0);
    loop {
        let asked = if all { desk.next_open(last).await? } else { numbers.first().copied() };
        let released = if all { None } else { desk.next_released(last).await? };
        let Some(next) = asked.into_iter().chain(released).min() else { break };
        numbers.remove(&next);
        report(match verb {
            _ if asked != Some(next) => desk.retry(next, None).await?,
            Verb::Retry(edited) => desk.retry(next, edited).await?,
            Verb::Discard => desk.discard(next).await?,
        });
        last = next;
    }
    desk.publish().await;
    Ok(())
}
