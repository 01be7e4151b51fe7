//! The four programs. This library exists so that they can share code, and is not an interface for others.
#![doc(hidden)]

mod cli;
mod commands;
mod compare;
mod output;
mod pipeline;

use std::io::IsTerminal;
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};
use freshet_config::Config;
use freshet_schemas::{Fault, Result, Severity};
use pipeline::Mode;
pub use pipeline::Role;
use tracing_subscriber::EnvFilter;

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
    let cli::Operator { config, command } = cli::Operator::parse();
    let level = if matches!(command, cli::Command::Demo { .. }) { "error" } else { "info" };
    execute(level, commands::dispatch(&config.path, command))
}

pub fn stage_main(role: Role) -> ExitCode {
    let command = cli::OneStage::command().name(role.program()).about(role.about());
    let cli::OneStage { config, names, standby } =
        cli::OneStage::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit());
    execute("info", async move {
        let config = load(&config.path)?;
        pipeline::run(&config, &pipeline::select(config.clone(), role, &names)?, Mode::of(false, standby))
            .await
            .map(|_| Exit::Done)
    })
}

fn load(path: &Path) -> Result<Config> {
    Config::load(path)
        .map_err(|faults| Fault::usage(faults.iter().map(Fault::to_string).collect::<Vec<_>>().join("\n")))
}

fn execute(log_level: &str, command: impl Future<Output = Result<Exit>>) -> ExitCode {
    let filter = EnvFilter::try_from_env("FRESHET_LOG").unwrap_or_else(|_| EnvFilter::new(log_level));
    // The driver would log the values of each statement.
    let filter = "tokio_postgres=off".parse().into_iter().fold(filter, EnvFilter::add_directive);
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false);
    logs.with_writer(std::io::stderr).with_ansi(std::io::stderr().is_terminal()).init();
    let outcome = tokio::runtime::Runtime::new()
        .map_err(|error| Fault::fatal(format!("cannot start: {error}")))
        .and_then(|runtime| {
            let outcome = runtime.block_on(command);
            // A call to a broker that is gone may still be waiting for its timeout.
            runtime.shutdown_background();
            outcome
        });
    let exit = outcome.unwrap_or_else(|fault| {
        fault.message.lines().for_each(|line| eprintln!("error: {line}"));
        if fault.severity == Severity::Usage { Exit::WrongCall } else { Exit::Failed }
    });
    ExitCode::from(exit as u8)
}
