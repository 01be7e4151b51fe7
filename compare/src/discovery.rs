//! Finds the tables to compare, by passing the sources' tables through the rules and describing them at the target.

use freshet_apply::{KnownWriter, TargetTable};
use freshet_capture::Tables;
use freshet_config::CaptureConfig;
use freshet_schemas::{Pattern, QualifiedName, Result, Table, TableSchema};
use indexmap::IndexMap;

use crate::pipeline::Pipeline;
use crate::rule_chain::KeptRows;
use crate::sequences;
use crate::table::{ComparedTable, SourceTable, matches_either_name};

/// The tables that match a pattern by their name at the source or at the target. `only` has names at the target.
/// Their ids follow `last_id`.
pub(crate) async fn list_tables(
    pipeline: &mut Pipeline<'_>,
    patterns: &[Pattern],
    only: Option<&[QualifiedName]>,
    last_id: &mut i64,
) -> Result<Vec<ComparedTable>> {
    let mut by_target_name: IndexMap<QualifiedName, Vec<SourceTable>> = IndexMap::new();
    let mut connections = Vec::new();
    for capture in pipeline.topology.captures() {
        let mut connection = Tables::connect(capture).await?;
        connection.reader.begin().await?;
        for source in source_tables(pipeline, capture, &mut connection, patterns).await? {
            let name = pipeline.stages.state_store.name_of(&source.output);
            by_target_name.entry(name).or_default().push(source);
        }
        connections.push((capture, connection));
    }
    if !patterns.is_empty() {
        by_target_name.retain(|name, sources| {
            patterns
                .iter()
                .any(|pattern| matches_either_name(pattern, name, sources))
        });
    }
    if let Some(only) = only {
        by_target_name.retain(|name, _| only.contains(name));
    }

    let apply = pipeline.topology.apply;
    let mut target = pipeline.open_target_reader().await?;
    let state_store = &mut pipeline.stages.state_store;
    let names: Vec<_> = by_target_name.keys().cloned().collect();
    let outputs: Vec<_> = by_target_name.values().map(|sources| &sources[0].output).collect();
    target.begin().await?;
    let (target_tables, descriptions) = tokio::try_join!(
        TargetTable::read_all(state_store, apply, &outputs),
        target.describe_all(&names)
    )?;

    let mut tables = Vec::new();
    let at_target = target_tables.into_iter().zip(descriptions);
    for ((name, sources), (target_table, description)) in by_target_name.into_iter().zip(at_target) {
        let target_schema = description.map(|description| description.schema);
        *last_id += 1;
        let mut table = ComparedTable::new(*last_id, target_table, sources, target_schema, apply.connectors);

        let origins: Vec<_> = table
            .sources
            .iter()
            .map(|source| (&*source.capture, source.output.origin()))
            .collect();
        table.writers = KnownWriter::list(state_store, &name, &origins);

        let has_handler = |source: &SourceTable| pipeline.rules.has_dml_handler(&apply.name, &source.output);
        if table.sources.iter().any(has_handler) {
            table.counts.skipped = Some("a DML handler decides what it holds".to_owned());
        }
        tables.push(table);
    }

    sequences::read_target_sequences(&mut tables, &mut *target).await?;
    for (capture, mut connection) in connections {
        sequences::note_source_sequences(pipeline, &capture.name, &mut tables, &mut *connection.reader).await?;
    }
    Ok(tables)
}

/// The tables of a capture whose rows the rules let through. It may leave out those that no pattern can match.
async fn source_tables<'a>(
    pipeline: &Pipeline<'a>,
    capture: &'a CaptureConfig,
    connection: &mut Tables,
    patterns: &[Pattern],
) -> Result<Vec<SourceTable>> {
    let entries = pipeline.topology.entries_from(&capture.name);
    // Where all tables keep their names, the patterns can choose before any is described, which takes long.
    let keeps_names = pipeline.keeps_table_names()?;
    let is_chosen =
        |table: &QualifiedName| patterns.is_empty() || patterns.iter().any(|pattern| pattern.matches(table));
    let (mut listings, _) = connection.list_names().await?;
    listings.retain(|listing| !keeps_names || is_chosen(&listing.name));
    let captured_schemas = connection.table_schemas(&listings).await?;

    let mut sources = Vec::new();
    for (listing, captured_schema) in listings.into_iter().zip(captured_schemas) {
        let is_captured = captured_schema.is_some();
        let schema = match captured_schema {
            Some(schema) => schema,
            None => match connection.reader.describe(&listing.name).await? {
                Some(description) => description.schema,
                None => Table::new(listing.name, "", Vec::new(), Vec::new()).into(),
            },
        };
        let Some(output) = pipeline.rules.output_schema(&entries, &schema)? else {
            continue;
        };
        sources.push(SourceTable {
            capture: capture.name.clone(),
            dialect: capture.connectors.dialect_of(&schema),
            kept_rows: kept_rows(pipeline, &capture.name, connection, &schema).await?,
            schema,
            output,
            is_captured,
        });
    }
    Ok(sources)
}

/// The source is asked whether the table has partitions only if the rules make that matter.
async fn kept_rows<'a>(
    pipeline: &Pipeline<'a>,
    capture: &'a str,
    connection: &mut Tables,
    table: &TableSchema,
) -> Result<KeptRows> {
    let entries = pipeline.topology.entries_from(capture);
    let kept = pipeline.rules.kept_rows(&entries, capture, table)?;

    let mut partitioned = table.clone();
    TableSchema::make_mut(&mut partitioned).attributes.set_partitioned();
    let kept_if_partitioned = pipeline.rules.kept_rows(&entries, capture, &partitioned)?;
    if kept_if_partitioned == kept {
        return Ok(kept);
    }

    let description = connection.reader.describe(&table.name).await?;
    let is_partitioned = description.is_some_and(|description| !description.partitions.is_empty());
    Ok(if is_partitioned { kept_if_partitioned } else { kept })
}
