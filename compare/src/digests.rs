//! Shows rows to be equal by digests that the two servers compute side by side, so that those rows are not fetched.
//!
//! That works where both ends are of one kind, and no rule changes the table's rows. A digest that differs proves
//! nothing: the rows may be changing, or be spelt in two ways. Such rows are left to the rounds, and the others count
//! as settled before the first round.

use freshet_capture::Tables;
use freshet_config::CaptureConfig;
use freshet_connector::digest::{DigestRequest, TableDigest};
use freshet_connector::reader::Reader;
use freshet_schemas::{Kind, QualifiedName, Result, Severity};

use crate::pipeline::Pipeline;
use crate::sequences;
use crate::table::{ComparedTable, RowsToRead};

/// The buckets of so many tables are in memory at once.
const TABLES_AT_ONCE: usize = 64;

/// The tables by their names at the source, without those that the rules are known to exclude.
#[derive(Default)]
pub struct DigestCheck {
    pub equal: Vec<QualifiedName>,
    pub undecided: Vec<QualifiedName>,
}

/// The digests of one table at both ends, with the same layout and the same number of buckets.
struct DigestPair {
    source: TableDigest,
    target: TableDigest,
}

impl DigestPair {
    fn new(source: Option<TableDigest>, target: Option<TableDigest>) -> Option<Self> {
        let (mut source, mut target) = source.zip(target)?;
        let count = source.buckets.len().min(target.buckets.len());
        source.fold_to(count);
        target.fold_to(count);
        (source.layout == target.layout).then_some(Self { source, target })
    }

    /// Counts the rows of the equal buckets, and leaves only the others to be read.
    fn settle(&self, table: &mut ComparedTable) {
        let mut unequal = Vec::new();
        for (index, bucket) in self.source.buckets.iter().enumerate() {
            if *bucket == self.target.buckets[index] {
                table.settled.equal += bucket.rows;
            } else {
                unequal.push(index);
            }
        }

        if unequal.is_empty() {
            table.to_read = RowsToRead::None;
        } else if table.settled.equal > 0 {
            // Without one equal row, nothing shows that the two servers hash alike.
            table.to_read = RowsToRead::Buckets {
                source_sql: self.source.condition(&unequal),
                target_sql: self.target.condition(&unequal),
            };
        }
        for (column, value) in &self.target.extremes {
            sequences::note_taken(&mut table.sequences, column, *value);
        }
    }
}

async fn digest_both_ends(
    source: &mut dyn Reader,
    source_requests: &[DigestRequest],
    target: &mut dyn Reader,
    target_requests: &[DigestRequest],
) -> Result<Vec<Option<DigestPair>>> {
    let (at_source, at_target) = tokio::try_join!(
        source.table_digests(source_requests),
        target.table_digests(target_requests)
    )?;
    let pairs = at_source.into_iter().zip(at_target);
    Ok(pairs.map(|(source, target)| DigestPair::new(source, target)).collect())
}

fn is_of_target_kind(pipeline: &Pipeline<'_>, capture: &CaptureConfig) -> Result<bool> {
    let target_kind = pipeline.topology.apply.target.clone()?.dialect().name();
    Ok(capture.source.clone()?.dialect().name() == target_kind)
}

/// Whether the rows that the capture sends are not simply those of the table with this name.
fn selects_rows(capture: &CaptureConfig, table: &QualifiedName) -> bool {
    let mut sections = capture.polling.settings_for(table);
    sections.any(|section| section.deleted_column.is_some()) || capture.polling.query(table).is_some()
}

/// Shows whole tables to be equal, without the time that it takes to describe them and to wait for the stages.
pub(crate) async fn check(pipeline: &Pipeline<'_>) -> Result<DigestCheck> {
    let captures = pipeline.topology.captures();
    let mut check = DigestCheck::default();
    for capture in &captures {
        let entries = pipeline.topology.entries_from(&capture.name);
        // With several sources, a table that equals one of them may lack the rows of another.
        let can_compare = captures.len() == 1 && is_of_target_kind(pipeline, capture)?;

        let mut source = Tables::connect(capture).await?;
        let mut requests = Vec::new();
        for table in source.list_names().await?.0 {
            let is_plain = !table.is_view && !selects_rows(capture, &table.name);
            if can_compare && is_plain && pipeline.rules.leaves_alone(&entries, &table.name) {
                requests.push(DigestRequest::whole(table.name));
            } else if !pipeline.rules.excludes_by_name(&entries, &table.name) {
                check.undecided.push(table.name);
            }
        }

        let mut target = pipeline.open_target_reader().await?;
        let pairs = digest_both_ends(&mut *source.reader, &requests, &mut *target, &requests).await?;
        for (request, pair) in requests.into_iter().zip(pairs) {
            if pair.is_some_and(|pair| pair.source.buckets == pair.target.buckets) {
                check.equal.push(request.table);
            } else {
                check.undecided.push(request.table);
            }
        }
    }
    Ok(check)
}

/// Settles as many of the tables' rows as the digests show to be equal.
pub(crate) async fn settle_equal_rows(pipeline: &Pipeline<'_>, tables: &mut [ComparedTable]) -> Result<()> {
    for capture in pipeline.topology.captures() {
        if !is_of_target_kind(pipeline, capture)? {
            continue;
        }
        match settle_tables_of(pipeline, capture, tables).await {
            // The rounds read what is left, and tell which table has the trouble.
            Err(error) if error.severity == Severity::Transient => {}
            other => other?,
        }
    }
    Ok(())
}

async fn settle_tables_of(
    pipeline: &Pipeline<'_>,
    capture: &CaptureConfig,
    tables: &mut [ComparedTable],
) -> Result<()> {
    let mut indexes = Vec::new();
    let mut source_requests = Vec::new();
    let mut target_requests = Vec::new();
    for (index, table) in tables.iter().enumerate() {
        if let Some((at_source, at_target)) = requests_for(pipeline, capture, table) {
            indexes.push(index);
            source_requests.push(at_source);
            target_requests.push(at_target);
        }
    }
    if indexes.is_empty() {
        return Ok(());
    }

    let (mut source, mut target) = tokio::try_join!(Tables::connect(capture), pipeline.open_target_reader())?;
    for start in (0..indexes.len()).step_by(TABLES_AT_ONCE) {
        let end = indexes.len().min(start + TABLES_AT_ONCE);
        let at_source = &source_requests[start..end];
        let at_target = &target_requests[start..end];
        let pairs = digest_both_ends(&mut *source.reader, at_source, &mut *target, at_target).await?;
        for (&index, pair) in indexes[start..end].iter().zip(pairs) {
            if let Some(pair) = pair {
                pair.settle(&mut tables[index]);
            }
        }
    }
    Ok(())
}

/// What to ask the source and the target, if the target should have just the rows of one of the capture's tables.
fn requests_for(
    pipeline: &Pipeline<'_>,
    capture: &CaptureConfig,
    table: &ComparedTable,
) -> Option<(DigestRequest, DigestRequest)> {
    let [source] = table.sources.as_slice() else {
        return None;
    };
    let entries = pipeline.topology.entries_from(&capture.name);
    let is_whole = table.target_schema.is_some() && table.range.is_none() && !table.has_deleted_flag;
    let is_plain = source.capture == capture.name
        && !selects_rows(capture, &source.schema.name)
        && pipeline.rules.at_most_renames(&entries, &source.schema);
    if !table.is_comparable() || !is_whole || !is_plain {
        return None;
    }

    // Renames leave each column in its place.
    let source_indexes = table.column_indexes_in(&source.output);
    let name_at_source = |&index: &usize| Some(source.schema.columns.get(source_indexes[index]?)?.name.clone());
    let names_at_source = |columns: &[usize]| -> Option<Vec<String>> { columns.iter().map(name_at_source).collect() };
    let names_at_target = |columns: &[usize]| -> Vec<String> {
        let names = columns.iter().map(|&index| table.schema.columns[index].name.clone());
        names.collect()
    };

    let key = table.identity_columns();
    let mut hashed: Vec<_> = (0..table.columns.len()).collect();
    hashed.retain(|index| table.columns[*index].is_compared || key.contains(index));
    let mut numbered = sequences::columns_of(table);
    numbered.retain(|&index| table.schema.columns[index].kind == Kind::Integer);

    let at_source = DigestRequest {
        table: source.schema.name.clone(),
        columns: Some(names_at_source(&hashed)?),
        key: names_at_source(&key)?,
        measured_columns: Vec::new(),
    };
    let at_target = DigestRequest {
        table: table.name.clone(),
        columns: Some(names_at_target(&hashed)),
        key: names_at_target(&key),
        measured_columns: names_at_target(&numbered),
    };
    Some((at_source, at_target))
}
