//! Publishes stored exceptions to the topic, each once.
//!
//! The topic's checkpoint names the exceptions of its last commit. If the process dies before it has marked them
//! in the target, the next one marks them instead of sending them again.

use freshet_queue::{Record, Writer};
use freshet_runtime::Stage;
use freshet_schemas::{Fault, Result};
use serde::{Deserialize, Serialize};

use crate::exception::fitted;
use crate::ledger::Ledger;

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Published {
    format: u32,
    /// Number and time raised.
    exceptions: Vec<(i64, i64)>,
}

pub(crate) struct Publisher {
    topic: Box<dyn Writer>,
    /// No exception up to this number is unpublished.
    through: i64,
}

impl Publisher {
    pub async fn open(stage: &Stage, ledger: &mut Ledger) -> Result<Self> {
        let (topic, checkpoint) = stage.queue().writer(&stage.outlet).await?;
        if let Some(checkpoint) = checkpoint {
            let published = serde_json::from_slice(&checkpoint).ok().filter(|last: &Published| last.format == FORMAT);
            let unknown = || {
                Fault::fatal(format!("the checkpoint of {} has an unknown format. Upgrade Freshet", stage.outlet.topic))
            };
            ledger.mark_published(&published.ok_or_else(unknown)?.exceptions).await?;
        }
        let mut publisher = Self { topic, through: 0 };
        publisher.publish(ledger).await?;
        Ok(publisher)
    }

    pub async fn publish(&mut self, ledger: &mut Ledger) -> Result<()> {
        loop {
            let (mut records, mut exceptions) = (Vec::new(), Vec::new());
            for (number, raised, report) in ledger.unpublished(self.through).await? {
                let key = report["id"].as_str().map(str::to_owned);
                records.push(Record { key, payload: fitted(report, self.topic.record_limit()) });
                exceptions.push((number, raised));
            }
            let Some(&(last, _)) = exceptions.last() else { return Ok(()) };
            let published = Published { format: FORMAT, exceptions };
            self.topic.commit(records, serde_json::to_vec(&published).unwrap_or_default()).await?;
            ledger.mark_published(&published.exceptions).await?;
            self.through = last;
        }
    }
}
