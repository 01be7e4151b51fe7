//! Capture: turns a source's committed changes into a stream of records.
//!
//! The source position is committed to the queue atomically with the records, and the source is told of it only
//! afterwards. A crash between the two makes the source keep some log that is no longer needed, and nothing else:
//! a restart asks for changes from the queue's position, not from the source's.

mod capture;
mod copy;
mod follow;
mod messages;
mod postgres;
mod source;
mod sqlite;
mod state;

use freshet_config::{CaptureConfig, Database, Method};
use freshet_queue::Outlet;
use freshet_runtime::{Context, Stage};
use freshet_schemas::{Fault, Result};
pub use source::{Installer, Plan, Step};

use crate::source::Source;

pub async fn run(context: Context, config: CaptureConfig) -> Result<()> {
    config.source.clone()?;
    let outlet = Outlet::stream(context.prefix(), &config.name);
    let stage = Stage::new(context, &config.name, outlet, config.rules.as_ref())?;
    let attempt = || async {
        let source = connect(stage.context.prefix(), &config).await?;
        capture::Capture::open(&stage, &config, source).await?.run().await
    };
    stage.supervise(attempt).await
}

/// What `check`, `setup` and `teardown` use.
pub async fn installer(prefix: &str, config: &CaptureConfig) -> Result<Box<dyn Installer>> {
    Ok(connect(prefix, config).await?)
}

async fn connect(prefix: &str, config: &CaptureConfig) -> Result<Box<dyn Source>> {
    match (config.source.clone()?, config.method) {
        (Database::Postgres { url, folder }, None | Some(Method::Redo)) => {
            Ok(Box::new(postgres::Redo::connect(&url, &folder, prefix, config).await?))
        }
        (Database::Sqlite(path), None | Some(Method::Trigger)) => Ok(Box::new(sqlite::Triggers::open(&path, config)?)),
        (Database::Postgres { .. }, _) => {
            Err(Fault::usage("PostgreSQL is captured from its log. Set method = \"redo\""))
        }
        (Database::Sqlite(_), _) => Err(Fault::usage("SQLite has no log to read. Set method = \"trigger\"")),
    }
}
