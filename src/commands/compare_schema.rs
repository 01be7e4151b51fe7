//! `freshet compare --schema`. Its output for people is a script that psql can run at the target.

use freshet_config::{ApplyConfig, Config};
use freshet_connector::SchemaDrift;
use freshet_schemas::{Result, json};
use serde_json::{Value as Json, json};

use crate::exit::Exit;
use crate::output::{one_line, print_json, print_line};
use crate::{exceptions, held_tables, schema_drift};

/// If some of the applies mirror, only those are compared.
pub async fn compare_schema(config: &Config, mut applies: Vec<&ApplyConfig>, as_json: bool) -> Result<Exit> {
    if applies.iter().any(|apply| apply.mirrors) {
        applies.retain(|apply| apply.mirrors);
    }
    let mut reports = Vec::new();
    let mut has_drifted = false;
    for apply in applies {
        let compared = schema_drift::of_apply(config, apply).await;
        let mut drift = compared.map_err(|error| error.at(format_args!("apply {}", apply.name)))?;
        if !drift.differences.is_empty() {
            has_drifted = true;
            if apply.mirrors {
                drift.notes.extend(notes_on_held_tables(config).await);
                drift.notes.push(note_on_stream(config, apply).await);
            }
        }
        if as_json {
            reports.push(Json::from(json::merge_objects([
                json!({"apply": apply.name}),
                json!(drift),
            ])));
        } else {
            print_script(&apply.name, &drift)?;
        }
    }
    if as_json {
        print_json(&Json::from(reports))?;
    }
    Ok(Exit::done_unless(has_drifted))
}

/// A table that waits for a rule is missing at the target too, and SQL is not its remedy.
async fn notes_on_held_tables(config: &Config) -> Vec<String> {
    let held = held_tables::all(config).await.unwrap_or_default();
    Vec::from_iter(held.iter().map(|(entry, table)| format!("{entry}: {}", table.message)))
}

/// A difference may only be a change that has yet to arrive.
async fn note_on_stream(config: &Config, apply: &ApplyConfig) -> String {
    match exceptions::count_open(config, apply).await {
        Ok(open @ 1..) => {
            format!("open exceptions: {open}. They may hold these changes. See `freshet exceptions list`")
        }
        _ => "changes that are still on their way show here too. `freshet status --wait` waits for them".to_owned(),
    }
}

fn print_script(apply: &str, drift: &SchemaDrift) -> Result<()> {
    let comment = |text: &str| print_line(format_args!("-- {}", one_line(&format!("{apply}: {text}"))));
    if drift.differences.is_empty() {
        comment("the schemas are equal")?;
    }
    for difference in &drift.differences {
        comment(&format!(
            "{} {} {}",
            difference.kind, difference.name, difference.problem
        ))?;
    }
    for note in &drift.notes {
        comment(&format!("note: {note}"))?;
    }
    for statement in &drift.sql {
        print_line(format_args!("{statement};"))?;
    }
    Ok(())
}
