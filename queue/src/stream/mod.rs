//! A stream of change records on a topic. Its messages are numbered without gaps, so a reader knows that it has
//! missed none and seen none twice, whatever has happened to the topic.

mod reader;
mod skip;
mod writer;

use freshet_schemas::{Fault, Result};
pub use reader::{Cursor, Delivery, StreamReader};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
pub use skip::Skip;
pub use writer::{Bid, PIECE_WEIGHT, StreamWriter};

use crate::{Holder, Outlet, Queue};

const FORMAT: u32 = 1;

/// A place in a stream: before the message with this sequence number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub incarnation: i64,
    pub sequence: i64,
}

/// What a stream's writer commits with its records.
#[derive(Debug, Serialize, Deserialize)]
pub struct Checkpoint<S> {
    format: u32,
    holder: Holder,
    pub end: Mark,
    /// Whether the stream ends in the middle of a transaction.
    unfinished: bool,
    /// The stage's own state, as of the last whole transaction.
    pub state: S,
}

impl<S: DeserializeOwned> Checkpoint<S> {
    /// The last one committed, without disturbing the writer.
    pub async fn read(queue: &dyn Queue, outlet: &Outlet) -> Result<Option<Self>> {
        queue.checkpoint(outlet).await?.map(|bytes| Self::parse(&outlet.topic, &bytes)).transpose()
    }

    fn parse(topic: &str, bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        let unreadable = |error| Fault::gap(format!("the checkpoint of {topic} is not one of this stage's ({error})"));
        match serde_json::from_slice::<Version>(bytes).map_err(unreadable)?.format {
            FORMAT => serde_json::from_slice(bytes).map_err(unreadable),
            other => Err(Fault::fatal(format!("the checkpoint of {topic} has format {other}. Upgrade Freshet"))),
        }
    }
}
