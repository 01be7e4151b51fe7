//! `freshet exceptions`. They are read from the target, which holds each one whole.

use freshet_config::Config;
use freshet_schemas::{Fault, Result, json};
use serde_json::Value as Json;

use super::{exit_with_open, ledger};
use crate::Exit;
use crate::output::{JsonArray, plain, say, say_table};

pub async fn list(config: &Config, as_json: bool) -> Result<Exit> {
    const FIELDS: [&str; 6] = ["id", "kind", "op", "table", "key", "commit_time"];
    let mut ledgers = Vec::new();
    for apply in &config.applies {
        ledgers.push(ledger(config, apply).await?);
    }
    let mut array = as_json.then(|| JsonArray::open("[")).transpose()?;
    let (mut rows, mut any) = (vec![FIELDS.map(str::to_uppercase).to_vec()], false);
    for mut ledger in ledgers {
        let mut page = ledger.open_exceptions(0).await?;
        while let Some(&(last, _)) = page.last() {
            any = true;
            for (_, report) in page {
                match &mut array {
                    Some(array) => array.push(&report)?,
                    None => rows.push(FIELDS.map(|field| plain(&report[field])).to_vec()),
                }
            }
            page = ledger.open_exceptions(last).await?;
        }
    }
    match array {
        Some(array) => array.close("]")?,
        None if any => say_table(rows)?,
        None => say("No open exceptions.")?,
    }
    Ok(exit_with_open(any))
}

pub async fn show(config: &Config, id: &str, as_json: bool) -> Result<Exit> {
    let unknown = || Fault::usage(format!("there is no exception `{id}`. `freshet exceptions list` gives the ids"));
    let (name, number) = id.trim().rsplit_once('-').ok_or_else(unknown)?;
    let apply = config.applies.iter().find(|apply| apply.name.eq_ignore_ascii_case(name)).ok_or_else(unknown)?;
    let number = number.parse().map_err(|_| unknown())?;
    let mut ledger = ledger(config, apply).await?;
    let Some(Json::Object(mut report)) = ledger.exception(number).await? else { return Err(unknown()) };

    // The report has only the first changes, shortened. The stored pieces have all, and may not fit in memory.
    report.shift_remove("changes");
    let mut array = None;
    if as_json {
        let fields: String =
            report.iter().map(|(name, value)| format!("{}: {value},\n", Json::from(name.as_str()))).collect();
        array = Some(JsonArray::open(&format!("{{\n{fields}\"changes\": ["))?);
    } else {
        let shown = report.iter().filter(|(name, value)| !value.is_null() && *name != "format");
        say_table(shown.map(|(name, value)| vec![name.replace('_', " "), plain(value)]))?;
    }
    for piece in 0.. {
        let Some(changes) = ledger.exception_piece(number, piece).await? else { break };
        for change in changes.iter().map(|change| Json::from(json::change(change))) {
            array.as_mut().map_or_else(|| say(format_args!("  {}", plain(&change))), |array| array.push(&change))?;
        }
    }
    array.map_or(Ok(()), |array| array.close("]\n}")).map(|()| Exit::Done)
}
