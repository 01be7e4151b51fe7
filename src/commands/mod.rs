//! The commands of `freshet`.

mod check;
mod compare;
mod compare_row;
mod compare_schema;
mod completions;
mod conflicts;
mod control;
pub(crate) mod cutover;
mod demo;
mod exceptions;
mod init;
mod logminer;
mod mirror;
mod purge;
mod recover;
mod reload;
mod reload_range;
mod retry;
mod rules;
mod run;
mod scratch_capture;
mod self_test;
mod setup;
mod setup_summary;
mod skip;
mod status;
mod tail;
mod teardown;
pub(crate) mod wait;

use std::path::Path;

pub use check::refuse_self_writes;
use freshet_apply::Purgeable;
use freshet_schemas::Result;

use crate::cli::{Command, ConflictsCommand, ExceptionsCommand, LogminerCommand, RulesCommand};
use crate::configuration::{json_schema, load};
use crate::exit::Exit;
use crate::output::{print_line, print_progress};

/// `path` is the configuration file, which not every command needs.
pub async fn dispatch(path: &Path, command: Command) -> Result<Exit> {
    match command {
        Command::Demo { folder } => demo::demo(&folder).await,
        Command::Init(options) => init::init(path, &options).await,
        Command::Check { self_test, format } => match &self_test.schema {
            Some(schema) => self_test::self_test(path, schema, &self_test, format).await,
            None => check::check(path, format).await,
        },
        Command::Setup { print: true } => setup::print_sql(&load(path)?).await,
        Command::Setup { print: false } => setup::setup(&load(path)?, print_progress).await,
        Command::Teardown(options) => teardown::teardown(&load(path)?, &options, print_progress).await,
        Command::Run { once: false, options } => run::run(&load(path)?, &options).await,
        Command::Run { once: true, options } => run::run_once(&load(path)?, &options).await,
        Command::Status {
            watch: true, format, ..
        } => status::watch(&load(path)?, format).await,
        Command::Status { wait, format, .. } if wait.wait => wait::wait(&load(path)?, &wait, format).await,
        Command::Status { format, .. } => status::status(&load(path)?, format).await,
        Command::Console(options) => crate::console::serve(load(path)?, &options).await,
        Command::Tail(options) => tail::tail(&load(path)?, &options).await,
        Command::Exceptions(command) => dispatch_exceptions(path, command).await,
        Command::Conflicts(command) => dispatch_conflicts(path, command).await,
        Command::Rules(RulesCommand::Test { files, format }) => rules::test(path, files, format),
        Command::Pause { name } => control::pause(&load(path)?, &name).await,
        Command::Resume { name } => control::resume(&load(path)?, &name).await,
        Command::Send { name, body, subject } => control::send(&load(path)?, &name, subject, body).await,
        Command::Skip { topic, offset, format } => skip::skip(&load(path)?, &topic, offset, format).await,
        Command::Recover(options) => recover::recover(&load(path)?, &options).await,
        Command::Reload(options) => reload::reload(&load(path)?, &options).await,
        Command::Compare(options) => compare::compare(&load(path)?, &options).await,
        Command::Cutover(options) => cutover::cutover(&load(path)?, &options).await,
        Command::Logminer(LogminerCommand::Decode { file, .. }) => logminer::decode(&file),
        Command::Logminer(LogminerCommand::Export(options)) => logminer::export(&load(path)?, &options).await,
        Command::Completions { shell, stage } => completions::completions(shell, stage.as_deref()),
        Command::ConfigSchema => {
            print_line(json_schema())?;
            Ok(Exit::Done)
        }
    }
}

async fn dispatch_exceptions(path: &Path, command: ExceptionsCommand) -> Result<Exit> {
    let config = load(path)?;
    match command {
        ExceptionsCommand::List {
            summary: false,
            filter,
            format,
        } => exceptions::list(&config, &filter, format).await,
        ExceptionsCommand::List {
            summary: true,
            filter,
            format,
        } => exceptions::summarize(&config, &filter, format).await,
        ExceptionsCommand::Show { id, format } => exceptions::show(&config, &id, format).await,
        ExceptionsCommand::Retry {
            chosen,
            file,
            overwrite,
        } => retry::retry(&config, &chosen, file.as_deref(), overwrite).await,
        ExceptionsCommand::Discard { chosen, dry_run: false } => retry::discard(&config, &chosen).await,
        ExceptionsCommand::Discard { chosen, dry_run: true } => retry::preview_discard(&config, &chosen).await,
        ExceptionsCommand::Purge(options) => purge::purge(&config, Purgeable::ClosedExceptions, &options).await,
    }
}

async fn dispatch_conflicts(path: &Path, command: ConflictsCommand) -> Result<Exit> {
    let config = load(path)?;
    match command {
        ConflictsCommand::List { filter, format } => conflicts::list(&config, &filter, format).await,
        ConflictsCommand::Purge(options) => purge::purge(&config, Purgeable::Conflicts, &options).await,
    }
}
