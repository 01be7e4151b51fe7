//! `mirror` between two kinds of database: what the commands do to give the target the source's schema.
//!
//! The stream brings tables, columns and primary keys, in order with the rows. Defaults, constraints, indexes and
//! sequences are not in it. They are read from the source's catalog (`source`), and made once apply has caught up
//! with that reading, since a new constraint could refuse the older rows that are on their way (`follow`).

mod follow;
mod source;

use freshet_apply::{ReportFilter, RetryAction, RetryOptions, StateStore};
use freshet_config::{ApplyConfig, Config};
use freshet_connector::SchemaDrift;
use freshet_connector::portable::{PortableSchema, SchemaReport, UpdateScope};
use freshet_connector::target::{Access, Cause};
use freshet_schemas::Result;

pub use self::follow::start_following;
use self::source::SchemaSource;
use crate::commands::cutover::notice::finished_cutover;
use crate::exceptions;
use crate::output::one_line;

/// Whether the apply mirrors a source of another kind than its target, and can do so.
pub fn translates(apply: &ApplyConfig) -> bool {
    apply.mirrors && !apply.mirrors_same_kind() && freshet_apply::mirror::refusals(apply).is_empty()
}

async fn describe(config: &Config, apply: &ApplyConfig) -> Result<PortableSchema> {
    SchemaSource::open(config, apply).await?.describe().await
}

/// Creates the schema at a target that this apply has not written yet, and lists what is left.
pub async fn set_up(config: &Config, apply: &ApplyConfig, progress: fn(&str)) -> Result<()> {
    let name = &apply.name;
    let schema = SchemaSource::open(config, apply).await?.describe_whole().await?;
    let mut state_store = StateStore::open(&config.queue.prefix, apply, Access::Write).await?;
    let has_run = state_store.checkpoint().read().await?.is_some();
    let target = state_store.portable_target()?;
    let report = if has_run {
        target.compare_schema(&schema).await?
    } else {
        target.create_tables(&schema).await?;
        let update = target.update_schema(&schema, UpdateScope::Everything).await?;
        let (tables, objects) = (schema.tables.len(), update.done.len());
        progress(&format!(
            "{name}: the target has the schema (tables: {tables}, new objects: {objects})"
        ));
        update.report
    };

    for left in &report.left {
        progress(&one_line(&format!("{name}: {left}")));
    }
    for difference in &report.differences {
        tracing::warn!("apply {name}: the {} {}", difference.object, difference.problem);
    }
    Ok(())
}

/// Finds what the target lacks of the source's schema. It changes nothing.
pub async fn compare(config: &Config, apply: &ApplyConfig) -> Result<SchemaDrift> {
    let schema = describe(config, apply).await?;
    let mut state_store = exceptions::open_state_store(config, apply).await?;
    let report = state_store.portable_target()?.compare_schema(&schema).await?;
    Ok(report.into())
}

/// Gives the target the objects that it lacks, and returns what still differs. Apply must have caught up.
pub async fn bring_up_to_date(config: &Config, apply: &ApplyConfig) -> Result<SchemaReport> {
    // A table that is missing from the description would keep its old constraints, and its identity would not move.
    let schema = SchemaSource::open(config, apply).await?.describe_whole().await?;
    update(config, apply, &schema, UpdateScope::Everything).await
}

/// The schemas of the translating applies, as the sources had them before a `run --once`.
pub struct SchemasAtStart<'a>(Vec<(&'a ApplyConfig, PortableSchema)>);

impl<'a> SchemasAtStart<'a> {
    /// It also drops the constraints that the sources no longer have.
    pub async fn read(config: &'a Config) -> Result<Self> {
        let mut schemas = Vec::new();
        for apply in config.applies.iter().filter(|apply| translates(apply)) {
            let schema = describe(config, apply).await?;
            update(config, apply, &schema, UpdateScope::Loosen).await?;
            schemas.push((apply, schema));
        }
        Ok(Self(schemas))
    }

    /// Gives them to the targets after the run. Returns whether nothing differs any more.
    pub async fn make(&self, config: &Config) -> Result<bool> {
        let mut are_equal = true;
        for (apply, schema) in &self.0 {
            // An apply with too many exceptions has stopped short of the end.
            if exceptions::count_open(config, apply).await? < apply.max_open_exceptions {
                let report = update(config, apply, schema, UpdateScope::Everything).await?;
                warn_of_differences(&report);
                are_equal &= report.differences.is_empty();
            }
        }
        Ok(are_equal)
    }
}

/// Gives the target the schema, and returns what still differs. For `Everything`, apply must have caught up with it.
async fn update(
    config: &Config,
    apply: &ApplyConfig,
    schema: &PortableSchema,
    scope: UpdateScope,
) -> Result<SchemaReport> {
    // The target's schema is the application's own by then, and the source's is out of date.
    if finished_cutover(config, apply).await?.is_some() {
        return Ok(SchemaReport::default());
    }
    let mut state_store = StateStore::open(&config.queue.prefix, apply, Access::Write).await?;
    let target = state_store.portable_target()?;
    let update = target.update_schema(schema, scope).await?;
    for done in &update.done {
        tracing::info!("{done}");
    }
    if scope == UpdateScope::Everything {
        target.set_sequences(schema).await?;
    }
    if update.has_loosened {
        retry_refused_rows(config, apply).await?;
    }
    Ok(update.report)
}

/// Rows may have arrived between the drop of a constraint at the source and its drop at the target.
async fn retry_refused_rows(config: &Config, apply: &ApplyConfig) -> Result<()> {
    let filter = ReportFilter {
        kind: Some(Cause::Constraint.name().to_owned()),
        ..ReportFilter::default()
    };
    let selected = exceptions::select_matching(config, std::slice::from_ref(apply), filter).await;
    let action = RetryAction::Retry(RetryOptions::default());
    let failures = exceptions::process(config, selected, action, &mut drop).await;
    exceptions::fail_if_any(&failures)
}

fn warn_of_differences(report: &SchemaReport) {
    for difference in &report.differences {
        tracing::warn!(
            "the {} {}. `freshet compare --schema` shows the SQL that mends it",
            difference.object,
            difference.problem
        );
    }
}
