//! What the other commands make of a cutover.

use freshet_capture::OpenSource;
use freshet_config::{ApplyConfig, CaptureConfig, Config};
use freshet_connector::Finding;
use freshet_queue::{Checkpoint, Queues, TopicSet};
use freshet_runtime::StreamState;
use freshet_schemas::{Error, Result};
use futures_util::future::join_all;

use super::ends::{captures_of, open_source, open_target, record_on_connection, remove_guard, source_record};
use super::record::{Phase, Record, cutover_command, program, program_for};
use super::reverse;
use crate::cli::TeardownArgs;
use crate::commands::setup::at_capture;

/// Returns `None` too if the source is out of reach. Nothing that protects a target may go by this.
async fn record_at(config: &Config, capture: &CaptureConfig) -> Option<Record> {
    source_record(config, capture).await.ok()?
}

/// Returns the record of each capture that has one, as far as the sources can be reached.
async fn records(config: &Config) -> Vec<(&str, Record)> {
    let probes = config.captures.iter().map(|capture| record_at(config, capture));
    let mut records = Vec::new();
    for (capture, answer) in config.captures.iter().zip(join_all(probes).await) {
        if let Some(record) = answer {
            records.push((capture.name.as_str(), record));
        }
    }
    records
}

/// For `freshet check`. It is a problem if no database takes the application's writes.
pub async fn finding(config: &Config, capture: &CaptureConfig, source: &mut OpenSource) -> Option<Finding> {
    let read = record_on_connection(config, capture, source).await;
    // Whatever keeps the record from being read is found by the other checks.
    let record = read.ok().flatten()?;
    Some(match record.phase {
        Phase::Prepared | Phase::Done => Finding::warning(record.describe(config)),
        Phase::Closed | Phase::Opening => Finding::problem(record.describe(config)),
    })
}

/// Returns the record of the cutover that has moved the application to this apply's target. It fails if that is in doubt.
///
/// A cutover closes all its sources before it is done. So one that is open answers for those that are out of reach.
pub async fn finished_cutover(config: &Config, apply: &ApplyConfig) -> Result<Option<Record>> {
    let mut doubt = None;
    let mut has_open_source = false;
    for capture in captures_of(config, apply) {
        match source_record(config, capture).await {
            Ok(Some(record)) if record.apply == apply.name && record.phase == Phase::Done => return Ok(Some(record)),
            Ok(Some(record)) if record.apply == apply.name && record.phase == Phase::Closed => {}
            Ok(_) => has_open_source = true,
            Err(error) => doubt = Some(at_capture(capture)(error)),
        }
    }
    match doubt {
        Some(error) if !has_open_source => Err(error),
        _ => Ok(None),
    }
}

/// Refuses to make a target equal to its source while the application writes that target, or may.
pub async fn refuse_overwriting(config: &Config, apply: &ApplyConfig) -> Result<()> {
    if let Some(record) = finished_cutover(config, apply).await? {
        return Err(Error::fatal(format!(
            "{}. This would overwrite what the application has written there since. To go back to the source, run \
             `{} --undo` first",
            record.describe(config),
            cutover_command(config, &record.apply)
        )));
    }
    refuse_early_way_back(config, apply).await
}

/// The target of a reverse pipeline has the newest rows until the cutover away from it is done.
async fn refuse_early_way_back(config: &Config, apply: &ApplyConfig) -> Result<()> {
    if !captures_of(config, apply).iter().any(|capture| capture.is_way_back()) {
        return Ok(());
    }
    let mut target = open_target(config, apply).await?;
    let is_early = match Record::read(&mut *target).await? {
        Some(record) => record.phase != Phase::Done,
        // An undo removes the record and this pipeline, and leaves its file.
        None => {
            let queues = Queues::new(&config.queue);
            let queue = queues.of(&apply.name)?;
            !queue.exists(&TopicSet::of(config, &apply.name)).await?
        }
    };
    if is_early {
        return Err(Error::fatal(format!(
            "`{}` is the way back from a cutover that is not done, or has been undone or torn down. This would \
             overwrite the original source, which may have the newest rows. Run `{} cutover --reverse` first",
            apply.name,
            program_for(&reverse::path(config))
        )));
    }
    Ok(())
}

/// Refuses a new stream, as after `teardown`, whose first copy would bring old rows to where the application has moved.
/// It fails if the source cannot tell.
pub async fn refuse_new_copy(config: &Config, queues: &Queues, capture: &CaptureConfig) -> Result<()> {
    if !capture.copy {
        return Ok(());
    }
    let record = source_record(config, capture).await?;
    refuse_copy_after(config, queues, capture, record).await
}

/// Tells `setup` what capture would refuse. A source that is out of reach is left to the steps that need it.
pub async fn foresee_new_copy(config: &Config, queues: &Queues, capture: &CaptureConfig) -> Result<()> {
    if !capture.copy {
        return Ok(());
    }
    let record = record_at(config, capture).await;
    refuse_copy_after(config, queues, capture, record).await
}

async fn refuse_copy_after(
    config: &Config,
    queues: &Queues,
    capture: &CaptureConfig,
    record: Option<Record>,
) -> Result<()> {
    let Some(record) = record else {
        return Ok(());
    };
    let reaches_target = config.downstream_of(&capture.name).contains(&record.apply.as_str());
    if record.phase != Phase::Done || !reaches_target {
        return Ok(());
    }
    let queue = queues.of(&capture.name)?;
    let stream = TopicSet::stream(&config.queue.prefix, &capture.name);
    if Checkpoint::<StreamState>::read(&*queue, &stream).await?.is_some() {
        return Ok(());
    }
    Err(Error::fatal(format!(
        "{}. A new stream would copy its old rows over what the application has written there since. Set copy = false, \
         or to begin anew from the source, run `{} teardown --open` first",
        record.describe(config),
        program(config)
    )))
}

/// Refuses to tear down an entry that may hold changes which a closed source's target still lacks.
pub async fn refuse_unfinished(config: &Config, chosen: &[&str], options: &TeardownArgs) -> Result<()> {
    for (capture, record) in records(config).await {
        let is_needed = |entry: &&str| config.downstream_of(entry).contains(&record.apply.as_str());
        let opens_it = (options.open || options.force) && chosen.contains(&capture);
        if record.phase == Phase::Closed && chosen.iter().any(is_needed) && !opens_it {
            return Err(Error::fatal(record.describe(config)));
        }
    }
    Ok(())
}

/// Removes a capture's guard. One that has moved the writes away stays, unless `--open` is given, since a forgotten
/// client would otherwise write to a database that nobody reads. Returns a phrase for what it has done.
pub async fn tear_down(config: &Config, capture: &CaptureConfig, options: &TeardownArgs) -> Result<Option<String>> {
    let Some(record) = record_at(config, capture).await else {
        return Ok(None);
    };
    if record.phase == Phase::Done && !options.open {
        let program = program(config);
        return Ok(Some(format!(
            "the source goes on refusing writes, since it has been cut over. `{program} teardown --open` ends that"
        )));
    }
    let mut session = open_source(config, capture, &record.apply).await?;
    remove_guard(&mut *session, record).await.map_err(at_capture(capture))?;
    Ok(Some(
        "removed the cutover's guard, so the source takes writes".to_owned(),
    ))
}
