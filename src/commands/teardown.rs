//! `freshet teardown`, of all entries or of some. It can be run again, and then does only what is left.

use freshet_config::{ApplyConfig, CaptureConfig, Config};
use freshet_queue::{Queues, TopicSet};
use freshet_runtime::Report;
use freshet_schemas::{Error, Result};

use super::cutover::{notice, program};
use super::setup::{at_capture, open_installer};
use crate::cli::TeardownArgs;
use crate::configuration::find_entry;
use crate::exceptions::open_state_store;
use crate::exit::Exit;

/// `progress` is given a line for each step.
pub async fn teardown(config: &Config, options: &TeardownArgs, progress: fn(&str)) -> Result<Exit> {
    let named = options.names.iter().map(|name| find_entry(config, name));
    let named: Vec<_> = named.collect::<Result<_>>()?;
    let is_chosen = |name: &&str| named.is_empty() || named.contains(name);
    let chosen: Vec<_> = config.entry_names().filter(is_chosen).collect();

    notice::refuse_unfinished(config, &chosen, options).await?;
    let queues = Queues::new(&config.queue);
    for name in &chosen {
        refuse_running(config, &queues, name).await?;
        if !options.force {
            refuse_other_readers(config, &queues, name, &chosen).await?;
        }
    }

    for capture in config.captures.iter().filter(|entry| chosen.contains(&&*entry.name)) {
        tear_down_source(config, capture, options, progress).await?;
    }
    // The topics go before the checkpoints, so that a target which is gone for good holds no stream.
    for name in &chosen {
        let topic_set = TopicSet::of(config, name);
        queues.of(name)?.remove(&topic_set).await?;
        progress(&format!("{name}: removed the topic {}", topic_set.topic));
    }
    for apply in config.applies.iter().filter(|entry| chosen.contains(&&*entry.name)) {
        // A copy that will never end must not take its table's indexes along.
        for message in freshet_apply::mirror::build_rest(&config.queue.prefix, apply).await? {
            tracing::warn!("apply {}: {message}", apply.name);
        }
        let has_running_source = apply.routes.iter().any(|route| !chosen.contains(&&*route.capture));
        if has_running_source && let Some(reason) = reason_to_keep_checkpoint(config, apply).await {
            progress(&format!("{}: kept the checkpoint, {reason}", apply.name));
            continue;
        }
        if has_running_source {
            let left = freshet_apply::leave(&config.queue.prefix, apply).await;
            let has_left = left.map_err(|error| error.at(format_args!("apply {}", apply.name)))?;
            if has_left {
                progress(&format!(
                    "{}: gave up its place in the stream (the target keeps its tables and exceptions)",
                    apply.name
                ));
                continue;
            }
        }
        let had_checkpoint = open_state_store(config, apply).await?.forget_checkpoint().await?;
        if had_checkpoint {
            progress(&format!(
                "{}: removed the checkpoint (the target keeps its tables and exceptions)",
                apply.name
            ));
        }
    }
    for name in named {
        progress(&format!(
            "{name}: remove its section from the configuration, or it will begin anew"
        ));
    }
    Ok(Exit::Done)
}

/// Only the operator can tell a source that is gone from one that is down, where a slot would go on keeping log.
async fn tear_down_source(
    config: &Config,
    capture: &CaptureConfig,
    options: &TeardownArgs,
    progress: fn(&str),
) -> Result<()> {
    let name = &capture.name;
    // A mistake in the address says nothing about the source.
    capture.source.clone().map_err(at_capture(capture))?;
    let mut installer = match open_installer(config, capture).await {
        Ok(installer) => installer,
        Err(error) if options.source_gone => {
            tracing::warn!(
                "{error}. Nothing was removed there. If the source ever comes back, the capture's slot or triggers \
                 will fill its disk. Then run `{} teardown {name}` with this section",
                program(config)
            );
            return Ok(());
        }
        Err(mut error) => {
            error.message.push_str(
                ". If the source is only down, run this again when it is back. If it is gone for good, add --source-gone",
            );
            return Err(error);
        }
    };

    if let Some(done) = notice::tear_down(config, capture, options).await? {
        progress(&format!("{name}: {done}"));
    }
    for removed in installer.teardown().await.map_err(at_capture(capture))? {
        progress(&format!("{name}: removed {removed}"));
    }
    Ok(())
}

/// An apply that has left its stream rejoins with a copy, which after a cutover would overwrite the application's writes.
async fn reason_to_keep_checkpoint(config: &Config, apply: &ApplyConfig) -> Option<String> {
    match notice::finished_cutover(config, apply).await {
        Ok(None) => None,
        Ok(Some(_)) => Some("so that the old source is never copied over the target".to_owned()),
        Err(error) => Some(format!(
            "since the source cannot tell whether it has been cut over: {error}. If this apply is ever to get a new \
             copy, tear it down again when the source answers"
        )),
    }
}

pub(super) async fn is_running(config: &Config, queues: &Queues, name: &str) -> Result<bool> {
    let queue = queues.of(name)?;
    // A slot that fills the source's disk must be removable while the queue is down.
    let is_renewed = Report::is_renewed(&*queue, &TopicSet::of(config, name)).await;
    Ok(is_renewed.unwrap_or(false))
}

async fn refuse_running(config: &Config, queues: &Queues, name: &str) -> Result<()> {
    if is_running(config, queues, name).await? {
        return Err(Error::fatal(format!(
            "`{name}` is running. Stop its process and any standby, then run `freshet teardown` again"
        )));
    }
    Ok(())
}

/// Refuses to take a stream away from a reader that stays.
async fn refuse_other_readers(config: &Config, queues: &Queues, name: &str, chosen: &[&str]) -> Result<()> {
    for reader in config.readers_of(name).filter(|reader| !chosen.contains(reader)) {
        let is_set_up = queues.of(reader)?.exists(&TopicSet::of(config, reader)).await;
        if is_set_up.unwrap_or(true) {
            return Err(Error::usage(format!(
                "`{reader}` reads from `{name}`. Name it too, or take `{name}` out of its `from` and restart it. \
                 With --force, `{reader}` is left with a gap, which `freshet recover` closes"
            )));
        }
    }
    Ok(())
}
