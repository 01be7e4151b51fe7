//! `freshet cutover`: moves an application's writes from an apply's sources to its target.
//!
//! How far it has got is recorded at the source, before each step that the record announces. Every step can be repeated.
//! So after a kill the command goes on from the record, and once that says "done" it leaves the target alone.
//!
//! | Module | Job |
//! |---|---|
//! | `steps` | The order of the work, before the stop and during it. Start here |
//! | `ends`, `record` | The sessions at the sources and the target, and the record |
//! | `stages` | Runs the stages that nobody else does, and waits for them |
//! | `checks`, `verify` | The reasons to refuse, and the comparison of the rows |
//! | `mirrored` | Completes and compares what a mirror has besides rows |
//! | `sequences` | Decides where each of the target's sequences goes on |
//! | `reverse`, `undo` | The two ways back |
//! | `report`, `notice`, `watcher` | What this command prints, and what the others make of a cutover |

mod checks;
mod ends;
mod mirrored;
pub(crate) mod notice;
mod record;
mod report;
mod reverse;
mod sequences;
mod stages;
mod steps;
mod undo;
mod verify;
pub mod watcher;

use freshet_config::{ApplyConfig, Config};
use freshet_schemas::{Error, Result};

pub(super) use self::record::program;
use crate::cli::CutoverArgs;
use crate::exceptions::find_apply;
use crate::exit::Exit;

pub async fn cutover(config: &Config, options: &CutoverArgs) -> Result<Exit> {
    let apply = chosen_apply(config, options.apply.as_deref())?;
    if options.undo {
        Box::pin(undo::undo(config, apply, options)).await?;
    } else {
        Box::pin(steps::cut_over(config, apply, options)).await?;
    }
    Ok(Exit::Done)
}

fn chosen_apply<'a>(config: &'a Config, name: Option<&str>) -> Result<&'a ApplyConfig> {
    match (name, config.applies.as_slice()) {
        (Some(name), _) => find_apply(config, name),
        (None, [only]) => Ok(only),
        (None, []) => Err(Error::usage(
            "the configuration has no target to cut over to. Add an [apply.NAME] section",
        )),
        (None, _) => Err(Error::usage(
            "there are several targets. Name the apply of the one to cut over to, with --apply",
        )),
    }
}
