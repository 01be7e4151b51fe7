//! `method = "timestamp"` and `method = "diff"`, on any database that has a reader.
//!
//! A poll reads all tables in one snapshot and compares them with a file on Freshet's side. In one transaction of that
//! file it records what it has seen and the changes that it has found. The file is then a log like any other: the stream
//! reads a poll as one transaction, and it is purged once the queue has it. So a crash loses nothing and repeats nothing.
//! If the file is lost, every table is copied again.

mod check;
mod poll;
mod store;
mod stream;
mod sweep;
mod window;

use std::sync::Arc;

use async_trait::async_trait;
use freshet_config::{CaptureConfig, Method};
use freshet_databases::Described;
use freshet_schemas::{Fault, Position, QualifiedName, Result, Row, Shape};
use poll::Poller;
use store::Store;
use tokio::sync::Mutex;

use crate::source::{ChangeStream, Inventory, Log, Look, Part, Snapshot, Source};
use crate::state::{CaptureState, View};

pub(crate) struct Polled {
    config: CaptureConfig,
    /// Opened when it is first needed, so that `check` creates no file.
    poller: Option<Arc<Mutex<Poller>>>,
}

impl Polled {
    pub fn new(config: &CaptureConfig) -> Self {
        Self { config: config.clone(), poller: None }
    }

    fn poller(&mut self) -> Result<&Arc<Mutex<Poller>>> {
        Ok(match &mut self.poller {
            Some(poller) => poller,
            empty => empty.insert(Arc::new(Mutex::new(Poller::open(&self.config)?))),
        })
    }
}

#[async_trait]
impl Source for Polled {
    async fn log(&mut self) -> Result<Log> {
        self.poller()?.lock().await.store.log()
    }

    async fn start_afresh(&mut self, position: Position) -> Result<bool> {
        tracing::warn!(
            "{} is missing, or is not the file that this stream was captured with. All tables are copied again",
            self.config.polling.state.display()
        );
        self.poller()?.lock().await.store.reset(position.major).map(|()| true)
    }

    async fn keep_up(&mut self) -> Result<()> {
        Ok(())
    }

    async fn inventory(&mut self) -> Result<Inventory> {
        let mut poller = self.poller()?.lock().await;
        if poller.inventory.is_none() {
            poller.poll(false).await?;
        }
        Ok(poller.inventory.clone().unwrap_or_default())
    }

    async fn horizon(&mut self) -> Result<Position> {
        let mut poller = self.poller()?.lock().await;
        poller.poll(true).await?;
        Ok(poller.store.log()?.newest)
    }

    /// The rows of a diff are copied from the file, which has them as of its last poll.
    async fn look(&mut self) -> Result<Look> {
        let config = self.config.clone();
        let mut poller = self.poller()?.lock().await;
        let snapshot: Box<dyn Snapshot> = match config.method {
            Some(Method::Timestamp) => Box::new(poller.poll_and_hold(false).await?),
            _ => {
                if poller.is_due() {
                    poller.poll(false).await?;
                }
                Box::new(Stored { store: Store::open(&config.polling.state)?.snapshot()?, scan: None })
            }
        };
        Ok(Look {
            view: View::up_to(poller.store.log()?.newest),
            inventory: poller.inventory.clone().unwrap_or_default(),
            snapshot,
        })
    }

    async fn stream(&mut self, &CaptureState { position: from, .. }: &CaptureState) -> Result<Box<dyn ChangeStream>> {
        let name = self.config.name.clone();
        Ok(Box::new(stream::Polls::new(self.poller()?.clone(), name, from)))
    }
}

struct Stored {
    store: Store,
    /// The table, the last key that has been given, and how many more rows may be.
    scan: Option<(QualifiedName, Vec<u8>, u64)>,
}

#[async_trait]
impl Snapshot for Stored {
    async fn describe(&mut self, table: &QualifiedName) -> Result<Described> {
        Err(Fault::fatal(format!("the poll has not described {table}")))
    }

    async fn estimate_rows(&mut self, table: &QualifiedName) -> Result<u64> {
        self.store.count_rows(table)
    }

    async fn scan(&mut self, table: &Shape, Part { after, most_rows, .. }: Part<'_>) -> Result<bool> {
        self.scan =
            Some((table.name.clone(), freshet_schemas::pack(after.unwrap_or_default()), most_rows.unwrap_or(u64::MAX)));
        Ok(true)
    }

    async fn rows(&mut self) -> Result<Vec<Row>> {
        let Some((table, after, left)) = &mut self.scan else { return Ok(Vec::new()) };
        self.store.rows_after(table, after, *left).inspect(|rows| *left -= rows.len() as u64)
    }
}
