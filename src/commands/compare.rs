//! `freshet compare`: what it prints, and how it exits.

use freshet_config::{Config, suggest};
use freshet_queue::Queues;
use freshet_schemas::{Fault, Pattern, Result, json};
use serde_json::{Value as Json, json};

use crate::Exit;
use crate::cli::Compare;
use crate::compare::{Behind, Comparer, Difference, Observer, Subject, Tally};
use crate::exceptions::ledger;
use crate::output::{JsonArray, one_line, plain, say, say_table};

/// For each table, in the output for people.
const MOST_SHOWN: u64 = 20;

struct Report {
    apply: String,
    repairs: bool,
    differences: Option<JsonArray>,
    /// Of the table at hand.
    shown: u64,
    tables: Vec<Json>,
    sequences: Vec<Json>,
    notes: Vec<String>,
    /// The patterns that have matched no table so far.
    idle: Vec<Pattern>,
    exit: Exit,
}

pub async fn compare(config: &Config, options: &Compare) -> Result<Exit> {
    let patterns =
        options.tables.iter().map(|table| table.parse().map_err(Fault::usage)).collect::<Result<Vec<Pattern>>>()?;
    let is_asked = |name: &str| options.apply.as_ref().is_none_or(|asked| asked.trim().eq_ignore_ascii_case(name));
    let applies: Vec<_> = config.applies.iter().filter(|apply| is_asked(&apply.name)).collect();
    if applies.is_empty() {
        let (asked, known) =
            (options.apply.as_deref().unwrap_or_default(), config.applies.iter().map(|apply| &*apply.name));
        return Err(Fault::usage(format!("there is no apply `{asked}`. {}", suggest(asked, known))));
    }
    if options.repair && applies.iter().filter(|apply| apply.is_two_way).count() > 1 {
        return Err(Fault::usage(
            "the sites write to each other, so say which is to be mended. Name its apply with --apply",
        ));
    }
    let (apply, shown, tables, sequences, notes) = Default::default();
    let differences = options.format.json.then(|| JsonArray::open("{\"differences\": [")).transpose()?;
    let mut report = Report {
        apply,
        repairs: options.repair,
        differences,
        shown,
        tables,
        sequences,
        notes,
        idle: patterns.clone(),
        exit: Exit::Done,
    };
    let (queues, mut outcome) = (Queues::new(&config.queue), Ok(()));
    for apply in applies {
        report.apply.clone_from(&apply.name);
        let compared =
            async { Comparer::open(config, apply, &queues).await?.run(&patterns, options.repair, &mut report).await };
        outcome = outcome.and(compared.await.map_err(|fault| fault.at(format_args!("apply {}", apply.name))));
        if report.exit == Exit::SomeRemain
            && let Ok(open @ 1..) = async { ledger(config, apply).await?.count_open_exceptions().await }.await
        {
            let remedy = "Their rows differ until they are retried. See `freshet exceptions list`";
            report.notes.push(format!("{}: open exceptions: {open}. {remedy}", apply.name));
        }
    }
    let (has_tables, idle) = (!report.tables.is_empty(), report.idle.first().cloned());
    let exit = report.close()?;
    outcome?;
    match idle {
        Some(idle) => Err(Fault::usage(format!(
            "`{idle}`: no table that is replicated has such a name. Write one as schema.table"
        ))),
        None if !has_tables => Err(Fault::usage("no table is replicated. Run `freshet check`")),
        None => Ok(exit),
    }
}

impl Report {
    fn close(self) -> Result<Exit> {
        if let Some(differences) = self.differences {
            differences.close(&format!(
                "],\n\"tables\": {:#},\n\"sequences\": {:#}}}",
                json!(self.tables),
                json!(self.sequences)
            ))?;
        } else if !self.tables.is_empty() {
            let fields = [
                "apply",
                "table",
                "source_rows",
                "target_rows",
                "missing",
                "extra",
                "differing",
                "changing",
                "repaired",
            ];
            let fields = &fields[..fields.len() - usize::from(!self.repairs)];
            let heading = fields.iter().map(|field| field.replace('_', " ").to_uppercase()).collect();
            let compared = self.tables.iter().filter(|table| table["skipped"].is_null() && table["error"].is_null());
            say_table(
                [heading]
                    .into_iter()
                    .chain(compared.map(|table| fields.iter().map(|field| plain(&table[field])).collect())),
            )?;
            self.notes.iter().try_for_each(|note| say(one_line(note)))?;
        }
        Ok(self.exit)
    }
}

impl Observer for Report {
    fn difference(
        &mut self,
        Subject { name, table, .. }: &Subject,
        difference: &Difference,
        failure: Option<&str>,
    ) -> Result<()> {
        let subject_row = difference.found.iter().chain(&difference.expected).next().cloned().unwrap_or_default();
        let key = json::row(table, &if table.key.is_empty() { subject_row } else { table.only_key(&subject_row) });
        let [source, target] =
            [&difference.expected, &difference.found].map(|row| row.as_ref().map(|row| json::row(table, row)));
        let columns: Vec<_> = difference.columns.iter().map(|&column| &table.columns[column].name).collect();
        if let Some(differences) = &mut self.differences {
            return differences.push(&json!({
                "apply": self.apply, "table": name.to_string(), "kind": difference.kind(), "key": key, "columns": columns,
                "source": source, "target": target, "repaired": self.repairs && failure.is_none(), "error": failure,
            }));
        }
        self.shown += 1;
        if self.shown > MOST_SHOWN {
            return Ok(());
        }
        let [source, target] = [source, target].map(Option::unwrap_or_default);
        let cell = |name: &&String| format!("; {name} is {}, and {} at the source", target[name], source[name]);
        let outcome = failure
            .map_or(if self.repairs { ": repaired" } else { "" }.to_owned(), |why| format!(": not repaired: {why}"));
        say(one_line(&format!(
            "{}: {name} {key}{}{outcome}",
            difference.kind(),
            columns.iter().map(cell).collect::<String>()
        )))
    }

    fn table(&mut self, subject: &Subject, sequences: Vec<Behind>) -> Result<()> {
        self.idle.retain(|pattern| !subject.is_called(pattern));
        let Subject { name, tally, .. } = subject;
        let Tally { missing_columns, skipped, error, changing, repaired, .. } = tally;
        if error.is_some() {
            self.exit = Exit::Failed;
        } else if self.exit == Exit::Done
            && skipped.is_none()
            && (tally.differences() > *repaired || !missing_columns.is_empty())
        {
            self.exit = Exit::SomeRemain;
        }
        let unshown = std::mem::take(&mut self.shown).saturating_sub(MOST_SHOWN);
        let notes = [
            error.iter().chain(skipped).next().map(|why| format!("not compared: {why}")),
            missing_columns
                .first()
                .filter(|_| skipped.is_none())
                .map(|_| format!("the target lacks {}", missing_columns.join(", "))),
            (*changing > 0).then(|| format!("{changing} rows were not judged, since changes of them are on their way")),
            (unshown > 0).then(|| format!("{unshown} more differences are not shown. --json lists all")),
        ];
        self.notes.extend(notes.into_iter().flatten().map(|note| format!("{name}: {note}")));
        let place = json!({"apply": self.apply, "table": name.to_string()});
        for behind in sequences {
            let Behind { sequence, next, taken, repaired, error, .. } = &behind;
            let outcome =
                error.as_deref().unwrap_or(if *repaired { "It has been advanced" } else { "--repair advances it" });
            self.notes.push(format!(
                "{name}: the sequence {sequence} is behind: it gives {next} next, and {taken} is taken. {outcome}"
            ));
            if error.is_some() {
                self.exit = Exit::Failed;
            }
            self.sequences.push(json::joined([place.clone(), json!(behind)]).into());
        }
        self.tables.push(json::joined([place, json!(tally)]).into());
        Ok(())
    }
}
