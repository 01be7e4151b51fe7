//! Finds what stands in the way of a mirror, and what it will lack. It changes nothing.

use std::collections::HashSet;

use freshet_apply::mirror::{Selection, TargetContents, refusals, survey, unbuilt};
use freshet_config::{ApplyConfig, Config, MirroredSource};
use freshet_connector::{Finding, Level};
use freshet_schemas::{Error, QualifiedName, Result, TableSchema};

use crate::commands::setup::open_installer;

pub(super) const APPLICATION: &str = "freshet setup";
const MAX_NAMED_TABLES: usize = 30;

/// A table of the source whose rows do not arrive.
pub struct LeftTable {
    pub name: QualifiedName,
    /// Whether `tables` or a rule leaves it out. Otherwise it cannot be captured.
    pub is_by_choice: bool,
}

/// For `freshet check`. A contradiction in the configuration is an error.
pub async fn check(config: &Config, apply: &ApplyConfig) -> Result<Vec<Finding>> {
    let (contents, mut findings) = inspect(config, apply).await?;
    if contents != TargetContents::FirstSchema {
        findings.push(Finding::problem(
            "still to do: give the target the source's schema. Run `freshet setup`",
        ));
    }
    let unbuilt = unbuilt(&config.queue.prefix, apply).await?;
    findings.extend(unbuilt.into_iter().map(Finding::warning));
    Ok(findings)
}

/// For `freshet setup`, before it changes anything.
pub async fn refuse_problems(config: &Config) -> Result<()> {
    for apply in &config.applies {
        let at_apply = |error: Error| error.at(format_args!("apply {}", apply.name));
        let (_, findings) = inspect(config, apply).await.map_err(at_apply)?;
        let mut problems = Vec::new();
        for finding in findings {
            match finding.level {
                Level::Problem => problems.push(finding.message),
                Level::Warning => tracing::warn!("apply {}: {}", apply.name, finding.message),
            }
        }
        if !problems.is_empty() {
            return Err(at_apply(Error::fatal(problems.join("\n"))));
        }
    }
    Ok(())
}

/// Logs the indexes and foreign keys that these applies have yet to build, and says whether there are any.
pub async fn has_unbuilt(config: &Config, applies: &[&ApplyConfig]) -> Result<bool> {
    let mut has_any = false;
    for apply in applies {
        for message in unbuilt(&config.queue.prefix, apply).await? {
            tracing::warn!("apply {}: {message}", apply.name);
            has_any = true;
        }
    }
    Ok(has_any)
}

async fn inspect(config: &Config, apply: &ApplyConfig) -> Result<(TargetContents, Vec<Finding>)> {
    let refusals = refusals(apply);
    if !refusals.is_empty() {
        return Err(Error::usage(refusals.join("\n")));
    }
    let Some(source) = apply.mirrored.as_ref().filter(|_| apply.mirrors_same_kind()) else {
        return Ok((TargetContents::FirstSchema, Vec::new()));
    };

    let mut reader = source.capture.source.clone()?.open_mirror_source(APPLICATION).await?;
    let mut findings = reader.check().await?;
    findings.extend(left_table_warnings(&tables_without_rows(config, apply).await?));
    let contents = contents_of(config, apply, source).await?;
    if contents == TargetContents::Nothing
        && let Err(error) = reader.require_tools().await
    {
        findings.push(error.into());
    }
    if contents != TargetContents::FirstSchema {
        let target = apply.target.clone()?;
        findings.extend(reader.check_target(&*target, APPLICATION, &apply.trusted_roles).await?);
    }
    Ok((contents, findings))
}

pub(super) async fn contents_of(
    config: &Config,
    apply: &ApplyConfig,
    source: &MirroredSource,
) -> Result<TargetContents> {
    let mut tables = arriving_tables(config, source).await?;
    let mut reader = source.capture.source.clone()?.open_mirror_source(APPLICATION).await?;
    let of_extensions = reader.extension_tables().await?;
    tables.retain(|table| !of_extensions.contains(&table.name));
    survey(&config.queue.prefix, apply, &tables).await
}

async fn arriving_tables(config: &Config, source: &MirroredSource) -> Result<Vec<TableSchema>> {
    let captured = open_installer(config, &source.capture).await?.table_schemas().await?;
    let selection = Selection::load(source)?;
    let arriving = captured.into_iter().filter(|table| !selection.leaves_out(&table.name));
    Ok(arriving.map(TableSchema::new).collect())
}

/// Lists the source's tables whose rows do not reach this mirror.
pub async fn tables_without_rows(config: &Config, apply: &ApplyConfig) -> Result<Vec<LeftTable>> {
    let Some(source) = &apply.mirrored else {
        return Ok(Vec::new());
    };
    // All tables are listed first, so that one which is created meanwhile is not taken for left out.
    let all = Selection::source_tables(source).await?;
    let arriving = arriving_tables(config, source).await?;
    let arriving: HashSet<_> = arriving.iter().map(|table| &table.name).collect();
    let selection = Selection::load(source)?;
    let left = all.into_iter().filter(|name| !arriving.contains(name));
    let left = left.map(|name| LeftTable {
        is_by_choice: selection.leaves_out(&name),
        name,
    });
    Ok(left.collect())
}

fn left_table_warnings(tables: &[LeftTable]) -> Vec<Finding> {
    let causes = [
        (true, "`tables` or a rule leaves them out"),
        (false, "they cannot be captured"),
    ];
    let mut warnings = Vec::new();
    for (is_by_choice, cause) in causes {
        let chosen = tables.iter().filter(|table| table.is_by_choice == is_by_choice);
        let mut names: Vec<_> = chosen.map(|table| table.name.to_string()).collect();
        if names.len() > MAX_NAMED_TABLES {
            let others = names.split_off(MAX_NAMED_TABLES);
            names.push(format!("and {} more", others.len()));
        }
        if !names.is_empty() {
            warnings.push(Finding::warning(format!(
                "the stream brings no rows of these tables, since {cause}: {}",
                names.join(", ")
            )));
        }
    }
    warnings
}
