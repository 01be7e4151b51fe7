//! Staging: reads one or more streams, runs its rules, and writes its own stream.
//!
//! ```text
//! inputs ─▶ transform ─────────────────────────────────▶ streams (output and checkpoint, in one commit)
//!               └─▶ publisher ─▶ events ─▶ debezium ──────▲
//!                                  └─ published_rows, partition_bounds
//! ```
//!
//! `relay` is the loop that drives this. The lower branch runs only if the staging publishes for other consumers.
//!
//! Rows arrive checked but not decoded. Those whose values no rule needs are copied to the output as they are.
//!
//! The cursor of each input is committed atomically with the output, so a restart neither skips nor repeats.
//! While a large transaction is passing, only its input is read, so chunks are never interleaved.
//!
//! Events for other consumers go in the same commits. They cannot be abandoned as chunks can, so a large transaction is
//! published only once its input is known to have all of it, and the checkpoint counts how much of it has been.

mod checkpoint;
mod debezium;
mod events;
mod inputs;
mod partition_bounds;
mod published_rows;
mod publisher;
mod recovery;
mod relay;
mod streams;
mod transform;

use freshet_config::StagingConfig;
use freshet_queue::TopicSet;
use freshet_runtime::{Context, Stage, supervise};
use freshet_schemas::Result;

pub use crate::recovery::rejoin;
use crate::relay::Relay;

pub async fn run(context: Context, config: StagingConfig) -> Result<()> {
    let topic_set = TopicSet::stream(context.prefix(), &config.name);
    let stage = Stage::new(context, &config.name, topic_set, config.rules.as_ref())?.with_routes(&config.routes);
    let attempt = || async {
        let relay = Relay::open(&stage, &config).await?;
        relay.run().await
    };
    supervise(&stage, attempt).await
}
