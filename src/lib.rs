//! The four programs. This library exists so that they can share code, and is not an interface for others.
#![doc(hidden)]

mod allocator;
mod cli;
mod commands;
mod config_watcher;
mod configuration;
mod console;
pub mod databases;
mod exceptions;
mod exit;
mod gaps;
mod held_tables;
mod logs;
mod lookalikes;
mod monitor;
mod new_stream;
mod output;
mod pipeline;
mod schema_drift;
mod stage;
mod translation;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};
use freshet_schemas::{Error, Result, Severity};

use crate::exit::Exit;
use crate::pipeline::RunMode;
pub use crate::stage::StageKind;

#[global_allocator]
static ALLOCATOR: freshet_rules::MeteredAllocator = freshet_rules::MeteredAllocator;

/// The `main` of `freshet`.
pub fn main() -> ExitCode {
    let cli::FreshetArgs { common, command } = parse_arguments(cli::FreshetArgs::command());
    let log_level = match &command {
        cli::Command::Demo { .. } => "error",
        cli::Command::Check { self_test, .. } if self_test.schema.is_some() => "warn",
        _ => "info",
    };
    execute(
        log_level,
        common.log_format,
        commands::dispatch(&common.config, command),
    )
}

/// The `main` of a program that runs one stage.
pub fn stage_main(stage: StageKind) -> ExitCode {
    let cli::StageArgs { common, names, options } = parse_arguments(cli::StageArgs::command_for(stage));
    execute("info", common.log_format, async move {
        let config = configuration::load(&common.config)?;
        if stage == StageKind::Apply {
            commands::refuse_self_writes(&config).await?;
        }
        let selected = pipeline::select(config.clone(), stage, &names)?;
        pipeline::run(&config, &selected, RunMode::Continuous, &options).await?;
        Ok(Exit::Done)
    })
}

/// Ends the process if the arguments are wrong, or ask for help.
fn parse_arguments<T: FromArgMatches>(command: clap::Command) -> T {
    let parsed = command
        .try_get_matches()
        .and_then(|matches| T::from_arg_matches(&matches));
    let error = match parsed {
        Ok(parsed) => return parsed,
        Err(error) => error,
    };

    // The message repeats an argument that is out of place, and an address has its password.
    let message = error.to_string();
    let mut safe_message = message.clone();
    for argument in std::env::args_os() {
        safe_message = hide_password(&safe_message, &argument.to_string_lossy());
    }
    if safe_message == message || !error.use_stderr() {
        error.exit();
    }
    eprint!("{safe_message}");
    std::process::exit(Exit::Usage as i32)
}

/// Takes an argument's `USER:PASSWORD`, and all from its `password=` on, out of a message.
fn hide_password(message: &str, argument: &str) -> String {
    const KEY: &str = "password";
    let lower_case = argument.to_ascii_lowercase();
    let mut keys = lower_case.match_indices(KEY).map(|(at, _)| at);
    let key = keys.find(|at| lower_case[at + KEY.len()..].trim_start().starts_with('='));
    let (before, option) = argument.split_at(key.unwrap_or(argument.len()));

    let mut message = message.to_owned();
    if !option.is_empty() {
        message = message.replace(option, "password=...");
    }
    if let Some((_, rest)) = before.split_once("://")
        && let Some((login, _)) = rest.rsplit_once('@')
    {
        message = message.replace(&format!("//{login}@"), "//...@");
    }
    message
}

fn execute(log_level: &str, log_format: logs::Format, command: impl Future<Output = Result<Exit>>) -> ExitCode {
    let exit = match run_with_logs(log_level, log_format, command) {
        Ok(exit) => exit,
        Err(error) => {
            logs::print_final_error(&error, log_format);
            if error.severity == Severity::Usage {
                Exit::Usage
            } else {
                Exit::Failed
            }
        }
    };
    ExitCode::from(exit as u8)
}

fn run_with_logs(
    log_level: &str,
    log_format: logs::Format,
    command: impl Future<Output = Result<Exit>>,
) -> Result<Exit> {
    allocator::limit_arenas();
    logs::start(log_level, log_format)?;
    let runtime = tokio::runtime::Runtime::new().map_err(|error| Error::fatal(format!("cannot start: {error}")))?;
    let result = runtime.block_on(command);
    // A call to a broker that is gone may still be waiting for its timeout.
    runtime.shutdown_background();
    result
}
