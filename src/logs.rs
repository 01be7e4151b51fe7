//! Logs on standard error, for people or as JSON lines.

use std::io::IsTerminal;

use freshet_schemas::{Fault, Time};
use serde_json::json;
use tracing_subscriber::EnvFilter;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub fn start(level: &str, format: Format) {
    let filter = EnvFilter::try_from_env("FRESHET_LOG").unwrap_or_else(|_| EnvFilter::new(level));
    // The driver would log the values of each statement.
    let filter = "tokio_postgres=off".parse().into_iter().fold(filter, EnvFilter::add_directive);
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(std::io::stderr);
    match format {
        Format::Text => logs.with_ansi(std::io::stderr().is_terminal()).init(),
        Format::Json => logs.json().flatten_event(true).with_span_list(false).init(),
    }
}

/// Why the program ends, whatever the log level.
pub fn last_word(fault: &Fault, format: Format) {
    match format {
        Format::Text => fault.message.lines().for_each(|line| eprintln!("error: {line}")),
        Format::Json => {
            eprintln!("{}", json!({"timestamp": Time::now().to_string(), "level": "ERROR", "message": fault.message}));
        }
    }
}
