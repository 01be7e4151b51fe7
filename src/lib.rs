//! The four programs. This library exists so that they can share code, and is not an interface for others.
#![doc(hidden)]

mod cli;
mod commands;
mod compare;
mod console;
mod exceptions;
mod logs;
mod monitor;
mod output;
mod pipeline;

use std::path::Path;
use std::process::ExitCode;

use clap::{FromArgMatches, Parser};
use freshet_config::Config;
use freshet_schemas::{Fault, Result, Severity};
pub use pipeline::Role;

/// A command's exit status.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Exit {
    Done = 0,
    Failed = 1,
    WrongCall = 2,
    /// Open exceptions, or differences.
    SomeRemain = 3,
}

pub fn main() -> ExitCode {
    let cli::Operator { common, command } = cli::Operator::parse();
    let level = if matches!(command, cli::Command::Demo { .. }) { "error" } else { "info" };
    execute(level, common.log_format, commands::dispatch(&common.config, command))
}

pub fn stage_main(role: Role) -> ExitCode {
    let cli::OneStage { common, names, running } =
        cli::OneStage::from_arg_matches(&cli::OneStage::of(role).get_matches()).unwrap_or_else(|error| error.exit());
    execute("info", common.log_format, async move {
        let config = load(&common.config)?;
        pipeline::run(&config, &pipeline::select(config.clone(), role, &names)?, false, &running)
            .await
            .map(|_| Exit::Done)
    })
}

fn load(path: &Path) -> Result<Config> {
    Config::load(path).map_err(as_one)
}

fn as_one(faults: Vec<Fault>) -> Fault {
    Fault::usage(faults.iter().map(Fault::to_string).collect::<Vec<_>>().join("\n"))
}

fn execute(log_level: &str, format: logs::Format, command: impl Future<Output = Result<Exit>>) -> ExitCode {
    logs::start(log_level, format);
    let outcome = tokio::runtime::Runtime::new()
        .map_err(|error| Fault::fatal(format!("cannot start: {error}")))
        .and_then(|runtime| {
            let outcome = runtime.block_on(command);
            // A call to a broker that is gone may still be waiting for its timeout.
            runtime.shutdown_background();
            outcome
        });
    let exit = outcome.unwrap_or_else(|fault| {
        logs::last_word(&fault, format);
        if fault.severity == Severity::Usage { Exit::WrongCall } else { Exit::Failed }
    });
    ExitCode::from(exit as u8)
}
