//! `freshet status`, once or live.

use std::collections::BTreeMap;
use std::io::IsTerminal;

use freshet_config::Config;
use freshet_runtime::{REPORT_INTERVAL, State};
use freshet_schemas::{Result, Time};
use serde_json::json;

use super::cutover::watcher::CutoverWatcher;
use crate::cli::Format;
use crate::exit::Exit;
use crate::monitor::{Status, StatusReader};
use crate::output::{one_line, plain, print_json, print_line, print_table};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";
const FIELDS: [&str; 12] = [
    "name",
    "stage",
    "from",
    "state",
    "position",
    "lag_seconds",
    "idle_seconds",
    "received",
    "filtered",
    "delivered",
    "resolved",
    "parked",
];

pub async fn status(config: &Config, format: Format) -> Result<Exit> {
    let statuses = read(&mut StatusReader::new(config)?, &mut CutoverWatcher::new(config)).await;
    print(&statuses, format)?;

    if statuses.iter().any(|status| status.error.is_some()) {
        return Ok(Exit::Failed);
    }
    let has_open_exceptions = statuses.iter().any(|status| status.open_exceptions > Some(0));
    Ok(Exit::done_unless(has_open_exceptions))
}

pub async fn watch(config: &Config, format: Format) -> Result<Exit> {
    let mut reader = StatusReader::live(config)?;
    let mut cutovers = CutoverWatcher::new(config);
    let separator = if std::io::stdout().is_terminal() {
        CLEAR_SCREEN
    } else {
        "\n"
    };
    loop {
        let statuses = read(&mut reader, &mut cutovers).await;
        if format.json {
            print_line(json!(statuses))?;
        } else {
            let now = Time::now().as_text();
            print_line(format_args!("{separator}{now:.19} UTC. Ctrl-C ends this."))?;
            print_for_people(&statuses)?;
        }
        tokio::time::sleep(REPORT_INTERVAL).await;
    }
}

async fn read(reader: &mut StatusReader<'_>, cutovers: &mut CutoverWatcher<'_>) -> Vec<Status> {
    let (mut statuses, ()) = tokio::join!(reader.read(), cutovers.refresh());
    cutovers.add_to(&mut statuses);
    statuses
}

pub(super) fn print(statuses: &[Status], format: Format) -> Result<()> {
    if format.json {
        print_json(&json!(statuses))
    } else {
        print_for_people(statuses)
    }
}

fn print_for_people(statuses: &[Status]) -> Result<()> {
    let heading = FIELDS.map(|field| field.to_uppercase().replace("_SECONDS", " (s)"));
    let mut rows = vec![heading.to_vec()];
    for status in statuses {
        let status = json!(status);
        rows.push(FIELDS.map(|field| plain(&status[field]).replace(", ", ",")).to_vec());
    }
    print_table(rows)?;

    for status in statuses {
        for note in notes(status) {
            print_line(format_args!("{}: {}", status.name, one_line(&note)))?;
        }
    }
    print_queue_sizes(statuses)?;
    print_rule_matches(statuses)
}

pub(super) fn notes(status: &Status) -> Vec<String> {
    let mut notes: Vec<_> = status.error.iter().chain(&status.detail).cloned().collect();
    if let Some(error) = &status.rules_error
        && !matches!(status.state, Some(State::Stopped | State::Failed))
    {
        notes.push(format!("the last good rules are in effect, because {error}"));
    }
    notes.extend_from_slice(&status.warnings);
    if let Some(open @ 1..) = status.open_exceptions {
        notes.push(format!("open exceptions: {open}. See `freshet exceptions list`"));
    }
    notes
}

/// Prints a line for each stream on Kafka, and one for each file.
fn print_queue_sizes(statuses: &[Status]) -> Result<()> {
    let mut files: BTreeMap<&str, (u64, Option<u64>)> = BTreeMap::new();
    let mut lines = Vec::new();
    for status in statuses {
        let Some(queue) = &status.queue else { continue };
        if let Some(file) = &queue.file {
            let (messages, bytes) = files.entry(file).or_default();
            *messages += queue.messages;
            *bytes = queue.bytes;
        } else {
            lines.push((format!("the topic of {}", status.name), (queue.messages, queue.bytes)));
        }
    }
    lines.extend(files.into_iter().map(|(file, size)| (one_line(file), size)));

    for (place, (messages, bytes)) in lines {
        let size = bytes.map_or_else(|| "size unknown".to_owned(), readable_size);
        print_line(format_args!("queue: {place}: {size}, {messages} messages"))?;
    }
    Ok(())
}

fn readable_size(bytes: u64) -> String {
    let kibibytes = bytes as f64 / 1024.0;
    if kibibytes < 1024.0 {
        format!("{kibibytes:.1} KiB")
    } else {
        format!("{:.1} MiB", kibibytes / 1024.0)
    }
}

fn print_rule_matches(statuses: &[Status]) -> Result<()> {
    let mut rows = Vec::new();
    for status in statuses {
        for rule in &status.rules {
            let place = format!("  {}:{}", status.name, rule.line);
            rows.push(vec![place, rule.matches.to_string(), one_line(&rule.rule)]);
        }
    }
    if rows.is_empty() {
        return Ok(());
    }
    print_line("\nMatches of the rules, by entry and line:")?;
    print_table(rows)
}
