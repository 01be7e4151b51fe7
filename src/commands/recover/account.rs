//! Says what closing a gap will copy, and what no copy can make up for.

use freshet_capture::Loss;
use freshet_config::{Config, Mode};
use freshet_schemas::{QualifiedName, Time};

use super::salvage::{Salvage, applies_behind};
use crate::commands::reload::tables_of;
use crate::gaps::Gap;

/// The tables beyond this many are only counted.
const MAX_NAMED_TABLES: usize = 20;

pub async fn describe(config: &Config, entry: &str, gap: &Gap, salvage: Option<&Salvage>) -> Vec<String> {
    let mut lines = vec![format!("{entry}: {}", gap.error().without_gap_remedy())];
    match gap {
        Gap::Checkpoint(_) => lines.push(format!(
            "{entry}: its stream will begin anew. The messages of `freshet send` that its readers have not read are \
             lost, and so is any `send`, `reload` or `pause` that was waiting. Repeat them"
        )),
        Gap::Requests(_) => lines.push(format!(
            "{entry}: nothing will be copied. Repeat any `send`, `reload` or `pause` that was waiting"
        )),
        Gap::Source(gap) if matches!(gap.loss, Loss::Identity(_)) => lines.push(format!(
            "{entry}: the upgrade has kept every change, so nothing will be copied"
        )),
        Gap::Source(gap) => {
            lines.extend(describe_copy(config, entry, entry, &history_loss(gap.whole_until, None)).await)
        }
        Gap::Input(gap) => {
            let loss = history_loss(gap.whole_until, salvage);
            lines.extend(describe_copy(config, entry, &gap.input, &loss).await);
            lines.push(format!(
                "{entry}: the messages of `freshet send` that were in the gap are lost, and no copy brings them. It \
                 gets those that `{}` still holds after the gap. If the topic is damaged in several places, the gap \
                 reaches to the last of them, and what lies between them is lost too",
                gap.input
            ));
            lines.push(format!(
                "{entry}: a table that was dropped in the gap stays at the targets, and one whose key was changed \
                 keeps its old key there. Make such changes by hand"
            ));
        }
    }
    lines
}

/// Says which changes a history will lack.
fn history_loss(whole_until: Option<Time>, salvage: Option<&Salvage>) -> String {
    let since = match whole_until {
        Some(time) => format!("after {time}"),
        None => "of the gap".to_owned(),
    };
    let Some(salvage) = salvage.filter(|salvage| !salvage.unchanged_tables.is_empty()) else {
        return format!("the changes {since}, at most until its table is copied");
    };
    let loss = format!("the changes {since}, except those that the topic still holds after the gap");
    if salvage.other_tables.is_empty() {
        return loss;
    }
    format!(
        "{loss}. It lacks even those of {}, which may have been altered in the gap",
        list(&salvage.other_tables)
    )
}

/// The copy is of the tables in `stream`, for `entry` and all that is behind it.
async fn describe_copy(config: &Config, entry: &str, stream: &str, history_loss: &str) -> Vec<String> {
    let applies = applies_behind(config, entry);
    let names: Vec<_> = applies.iter().map(|apply| apply.name.as_str()).collect();
    let recipients = match names.as_slice() {
        [] => "its readers".to_owned(),
        names => names.join(", "),
    };

    let mut lines = Vec::new();
    let captures = config.captures_behind(stream);
    for capture in config.captures.iter().filter(|entry| captures.contains(&&*entry.name)) {
        // The source may be out of this machine's reach.
        let tables = match tables_of(&config.queue.prefix, capture).await {
            Ok(tables) => list(&tables),
            Err(_) => "all tables".to_owned(),
        };
        let capture = &capture.name;
        lines.push(format!(
            "{entry}: will copy {tables} from {capture} to {recipients}, as far as the rules pass them, and remove \
             outdated rows as a reload does"
        ));
    }

    for apply in applies {
        if apply.is_two_way {
            lines.push(format!(
                "{}: its conflict handlers decide between the two sites' rows, and rows that were deleted in the gap \
                 stay. `freshet compare` shows them. Until its table is copied, an update of a row that was inserted \
                 in the gap becomes an exception, which `freshet exceptions retry --overwrite` applies",
                apply.name
            ));
        }
        let sections = apply.conflicts.tables.iter();
        for section in sections.filter(|section| section.mode == Some(Mode::History)) {
            lines.push(format!(
                "{}: the history of {} will lack {history_loss}. If its table has to wait for a rule, it lacks \
                 the changes of that time too. It takes no copied rows, unless it is empty. If the source does not log \
                 whole rows, reload the table once that copy has ended. Until then, an update that lacks a value \
                 becomes an exception",
                apply.name, section.table
            ));
        }
    }
    lines
}

fn list(tables: &[QualifiedName]) -> String {
    let named: Vec<_> = tables.iter().take(MAX_NAMED_TABLES).map(ToString::to_string).collect();
    match tables.len() - named.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more tables", named.join(", ")),
    }
}
