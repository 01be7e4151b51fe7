//! The operator's commands.

mod check;
mod demo;
mod exceptions;
mod setup;
mod status;
mod tail;

use std::path::Path;

use freshet_apply::{Access, Ledger};
use freshet_config::{ApplyConfig, Config};
use freshet_queue::Outlet;
use freshet_schemas::{Fault, Result};

use crate::cli::{Command, Exceptions};
use crate::{Exit, load, pipeline};

pub async fn dispatch(path: &Path, command: Command) -> Result<Exit> {
    match command {
        Command::Demo { folder } => demo::demo(&folder).await,
        Command::Check(format) => check::check(path, format.json).await,
        Command::Setup { print: true } => setup::print(&load(path)?).await,
        Command::Setup { print: false } => setup::setup(&load(path)?, crate::output::tell).await,
        Command::Teardown => setup::teardown(&load(path)?).await,
        Command::Run { once } => run(&load(path)?, once).await,
        Command::Status(format) => status::status(&load(path)?, format.json).await,
        Command::Tail(options) => tail::tail(&load(path)?, &options).await,
        Command::Exceptions(Exceptions::List(format)) => exceptions::list(&load(path)?, format.json).await,
        Command::Exceptions(Exceptions::Show { id, format }) => exceptions::show(&load(path)?, &id, format.json).await,
    }
}

async fn run(config: &Config, once: bool) -> Result<Exit> {
    let finished = pipeline::run(config, once).await?;
    if !once {
        return Ok(Exit::Done);
    }
    if !finished {
        return Err(Fault::fatal("stopped before all was carried over. Run it again to go on"));
    }
    let mut open = 0;
    for apply in &config.applies {
        open += ledger(config, apply).await?.count_open_exceptions().await?;
    }
    if open > 0 {
        tracing::warn!("open exceptions: {open}. See `freshet exceptions list`");
    }
    Ok(exit_with_open(open > 0))
}

fn exit_with_open(exceptions_remain: bool) -> Exit {
    if exceptions_remain { Exit::ExceptionsRemain } else { Exit::Done }
}

async fn ledger(config: &Config, apply: &ApplyConfig) -> Result<Ledger> {
    Ledger::open(&config.queue.prefix, apply, Access::Look)
        .await
        .map_err(|fault| fault.at(format_args!("apply {}", apply.name)))
}

/// Every entry's name and outlet, in the order that data flows.
fn outlets(config: &Config) -> impl Iterator<Item = (&str, Outlet)> {
    let prefix = &config.queue.prefix;
    let streams = config.stream_names().map(|name| (name, Outlet::stream(prefix, name)));
    streams.chain(config.applies.iter().map(|apply| (apply.name.as_str(), Outlet::exceptions(prefix, &apply.name))))
}
