//! `freshet compare`: what it prints, and how it exits.

use freshet_compare::{
    CompareCounts, CompareMode, ComparedTable, Comparer, Difference, LaggingSequence, Observer, Range, RangeRows,
};
use freshet_config::{ApplyConfig, Config};
use freshet_queue::Queues;
use freshet_schemas::{Error, Pattern, Result, json};
use serde::Serialize;
use serde_json::{Value as Json, json};

use super::compare_row::ShownRow;
use super::compare_schema::compare_schema;
use super::cutover::notice;
use crate::cli::CompareArgs;
use crate::configuration::{is_named, parse_patterns, unknown_name};
use crate::exceptions;
use crate::exit::Exit;
use crate::output::{JsonArray, one_line, plain, print_line, print_table};

/// How many differences of each table the output for people shows.
const MAX_SHOWN: u64 = 20;
const FIELDS: [&str; 8] = [
    "apply",
    "table",
    "source_rows",
    "target_rows",
    "missing",
    "extra",
    "differing",
    "changing",
];

pub async fn compare(config: &Config, options: &CompareArgs) -> Result<Exit> {
    let patterns = parse_patterns(&options.tables)?;
    let applies = chosen_applies(config, options)?;
    if options.schema {
        return compare_schema(config, applies, options.format.json).await;
    }
    if options.repair {
        for apply in &applies {
            notice::refuse_overwriting(config, apply).await?;
        }
    }
    let queues = Queues::new(&config.queue);
    let mut range = None;
    if let Some(sql) = &options.condition {
        let checked = Range {
            condition: sql.parse()?,
            rows: RangeRows::All,
        };
        // No target is repaired if another would refuse the condition.
        check_range(config, &applies, &queues, &patterns, &checked).await?;
        range = Some(checked);
    }

    let mut printer = Printer::open(options, &patterns)?;
    let mut first_error = None;
    for apply in applies {
        if let Err(error) = compare_apply(config, apply, &queues, range.clone(), &mut printer).await {
            first_error.get_or_insert(error.at(format_args!("apply {}", apply.name)));
        }
        if printer.exit == Exit::SomeRemain
            && let Ok(open @ 1..) = exceptions::count_open(config, apply).await
        {
            let remedy = "Their rows differ until they are retried. See `freshet exceptions list`";
            printer
                .notes
                .push(format!("{}: open exceptions: {open}. {remedy}", apply.name));
        }
    }
    printer.print_summary()?;

    if let Some(error) = first_error {
        return Err(error);
    }
    if let Some(pattern) = printer.unmatched_patterns.first() {
        return Err(Error::usage(format!(
            "`{pattern}`: no table that is replicated has such a name. Write one as schema.table"
        )));
    }
    if printer.tables.is_empty() {
        return Err(Error::usage("no table is replicated. Run `freshet check`"));
    }
    // Status 0 would say that something has been found equal.
    if printer.tables.iter().all(|table| !table["skipped"].is_null()) {
        return Ok(Exit::Failed);
    }
    Ok(printer.exit)
}

fn chosen_applies<'a>(config: &'a Config, options: &CompareArgs) -> Result<Vec<&'a ApplyConfig>> {
    let named = options.apply.as_deref();
    let is_chosen = |apply: &&ApplyConfig| named.is_none_or(|named| is_named(&apply.name, named));
    let applies: Vec<_> = config.applies.iter().filter(is_chosen).collect();
    if applies.is_empty() {
        let known = config.applies.iter().map(|apply| apply.name.as_str());
        return Err(unknown_name("apply", named.unwrap_or_default(), known));
    }
    if options.repair && applies.iter().filter(|apply| apply.is_two_way).count() > 1 {
        return Err(Error::usage(
            "the sites write to each other, so say which is to be mended. Name its apply with --apply",
        ));
    }
    Ok(applies)
}

async fn compare_apply(
    config: &Config,
    apply: &ApplyConfig,
    queues: &Queues,
    range: Option<Range>,
    printer: &mut Printer,
) -> Result<()> {
    printer.apply.clone_from(&apply.name);
    let mut comparer = Comparer::open(config, apply, queues).await?;
    if let Some(range) = range {
        comparer.set_range(range);
    }
    let patterns = printer.patterns.clone();
    printer.mirrors = apply.mirrors;
    if printer.mode == CompareMode::Repair {
        let report = freshet_apply::mirror::update_large_objects(&config.queue.prefix, apply).await?;
        printer.notes.extend(report.problems);
    }
    comparer.run(&patterns, printer.mode, printer).await
}

/// Fails if one of the applies cannot use the range for these tables.
pub(super) async fn check_range(
    config: &Config,
    applies: &[&ApplyConfig],
    queues: &Queues,
    patterns: &[Pattern],
    range: &Range,
) -> Result<()> {
    for apply in applies {
        let at_apply = |error: Error| error.at(format_args!("apply {}", apply.name));
        let mut comparer = Comparer::open(config, apply, queues).await.map_err(at_apply)?;
        comparer.set_range(range.clone());
        comparer.check_range(patterns).await.map_err(at_apply)?;
    }
    Ok(())
}

/// Prints differences as they come, and collects the summary.
struct Printer {
    mode: CompareMode,
    patterns: Vec<Pattern>,
    /// The name of the apply that is being compared.
    apply: String,
    /// Whether that apply mirrors, and so brings large objects.
    mirrors: bool,
    /// This is `None` in the output for people.
    json_differences: Option<JsonArray>,
    /// How many differences the current table has had, in the output for people.
    difference_count: u64,
    tables: Vec<Json>,
    sequences: Vec<Json>,
    notes: Vec<String>,
    unmatched_patterns: Vec<Pattern>,
    exit: Exit,
}

impl Printer {
    fn open(options: &CompareArgs, patterns: &[Pattern]) -> Result<Self> {
        let json_differences = if options.format.json {
            Some(JsonArray::open("{\"differences\": [")?)
        } else {
            None
        };
        Ok(Self {
            mode: if options.repair {
                CompareMode::Repair
            } else {
                CompareMode::ReportOnly
            },
            patterns: patterns.to_vec(),
            apply: String::new(),
            mirrors: false,
            json_differences,
            difference_count: 0,
            tables: Vec::new(),
            sequences: Vec::new(),
            notes: Vec::new(),
            unmatched_patterns: patterns.to_vec(),
            exit: Exit::Done,
        })
    }

    fn print_summary(&mut self) -> Result<()> {
        if let Some(differences) = self.json_differences.take() {
            let tables = json!(self.tables);
            let sequences = json!(self.sequences);
            return differences.close(&format!("],\n\"tables\": {tables:#},\n\"sequences\": {sequences:#}}}"));
        }
        if self.tables.is_empty() {
            return Ok(());
        }

        let mut fields = FIELDS.to_vec();
        if self.mode == CompareMode::Repair {
            fields.push("repaired");
        }
        let heading = fields.iter().map(|field| field.replace('_', " ").to_uppercase());
        let mut rows = vec![heading.collect()];
        for table in &self.tables {
            if table["skipped"].is_null() && table["error"].is_null() {
                rows.push(fields.iter().map(|field| plain(&table[field])).collect());
            }
        }
        print_table(rows)?;

        for note in &self.notes {
            print_line(one_line(note))?;
        }
        Ok(())
    }

    fn update_exit(&mut self, table: &ComparedTable) {
        let counts = &table.counts;
        let is_asked_by_name = self
            .patterns
            .iter()
            .any(|pattern| !pattern.has_wildcard() && table.matches(pattern));
        if counts.error.is_some() || (counts.skipped.is_some() && is_asked_by_name) {
            self.exit = Exit::Failed;
        } else if self.exit == Exit::Done && table.is_comparable() && !counts.is_equal() {
            self.exit = Exit::SomeRemain;
        }
    }
}

/// An item of `differences` in the JSON output.
#[derive(Serialize)]
struct JsonDifference<'d> {
    apply: &'d str,
    table: String,
    kind: &'d str,
    key: Option<ShownRow<'d>>,
    columns: Vec<&'d String>,
    source: Option<ShownRow<'d>>,
    target: Option<ShownRow<'d>>,
    repaired: bool,
    error: Option<&'d str>,
}

impl Observer for Printer {
    fn difference(&mut self, table: &ComparedTable, difference: &Difference, failure: Option<&str>) -> Result<()> {
        let schema = &table.schema;
        let expected = difference.expected.as_ref();
        let found = difference.found.as_ref().map(|found| table.redacted(expected, found));
        let source = expected.map(|row| ShownRow::new(schema, row));
        let target = found.map(|row| ShownRow::new(schema, row));
        let key = target.as_ref().or(source.as_ref()).map(ShownRow::key);
        let column_name = |column: usize| &schema.columns[column].name;
        let columns: Vec<_> = difference.columns(table).into_iter().map(column_name).collect();
        let kind = difference.kind().name();
        let is_repaired = self.mode == CompareMode::Repair && failure.is_none();

        if let Some(differences) = &mut self.json_differences {
            return differences.push(&JsonDifference {
                apply: &self.apply,
                table: table.name.to_string(),
                kind,
                key,
                columns,
                source,
                target,
                repaired: is_repaired,
                error: failure,
            });
        }

        self.difference_count += 1;
        if self.difference_count > MAX_SHOWN {
            return Ok(());
        }
        let [key, source, target] = [key, source, target].map(|row| row.map_or(Json::Null, |row| row.shortened()));
        let mut line = format!("{kind}: {} {key}", table.name);
        for name in columns {
            line += &format!("; {name} is {}, and {} at the source", target[name], source[name]);
        }
        if let Some(failure) = failure {
            line += &format!(": not repaired: {failure}");
        } else if is_repaired {
            line += ": repaired";
        }
        print_line(one_line(&line))
    }

    fn table(&mut self, table: &ComparedTable, sequences: Vec<LaggingSequence>) -> Result<()> {
        self.unmatched_patterns.retain(|pattern| !table.matches(pattern));
        self.update_exit(table);

        let mut notes = notes_on_counts(&table.counts, self.mirrors);
        let unshown = std::mem::take(&mut self.difference_count).saturating_sub(MAX_SHOWN);
        if unshown > 0 {
            notes.push(format!("{unshown} more differences are not shown. --json lists all"));
        }

        let place = json!({"apply": self.apply, "table": table.name.to_string()});
        for sequence in sequences {
            notes.push(note_on_sequence(&sequence));
            if sequence.error.is_some() {
                self.exit = Exit::Failed;
            }
            self.sequences
                .push(json::merge_objects([place.clone(), json!(sequence)]).into());
        }

        for note in notes {
            self.notes.push(format!("{}: {note}", table.name));
        }
        self.tables
            .push(json::merge_objects([place, json!(table.counts)]).into());
        Ok(())
    }
}

/// What a table's line in the summary does not say.
fn notes_on_counts(counts: &CompareCounts, mirrors: bool) -> Vec<String> {
    if let Some(reason) = counts.error.as_ref().or(counts.skipped.as_ref()) {
        return vec![format!("not compared: {reason}")];
    }

    let mut notes = Vec::new();
    if counts.missing_table {
        notes.push("the target lacks the table. --repair creates it".to_owned());
    }
    if !counts.missing_columns.is_empty() {
        notes.push(format!("the target lacks {}", counts.missing_columns.join(", ")));
    }
    let mut note_count = |count: u64, what: &str| {
        if count > 0 {
            notes.push(format!("{count} {what}"));
        }
    };
    note_count(
        counts.changing,
        "rows were not judged, since changes of them are on their way. Compare again once they have arrived",
    );
    note_count(
        counts.colliding,
        "source rows have the same key at the target as another",
    );
    note_count(
        counts.kept,
        "rows that the source lacks are kept, since a rule excludes deletes or others write the table",
    );
    note_count(counts.newly_differing, "rows have come to differ during the repair");
    let remedy = if mirrors {
        "Apply brings them from time to time, and --repair at once"
    } else {
        "They are not replicated: copy them with pg_dump, set schema_changes = \"mirror\", or keep the data in a \
         bytea column"
    };
    note_count(
        counts.missing_large_objects,
        &format!("large objects that its rows refer to are missing or differ at the target. {remedy}"),
    );
    notes
}

fn note_on_sequence(lagging: &LaggingSequence) -> String {
    let outcome = match &lagging.error {
        Some(error) => error.as_str(),
        None if lagging.repaired => "It has been advanced",
        None => "--repair advances it",
    };
    format!(
        "the sequence {} is behind: it gives {} next, and {} is taken. {outcome}",
        lagging.sequence, lagging.next, lagging.taken
    )
}
