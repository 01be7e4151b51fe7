//! A stage's word that it is alive and what it is doing, which `freshet status` reads from the queue.

use std::collections::BTreeMap;
use std::time::Duration;

use freshet_queue::{Cursor, Outlet, Queue};
use freshet_schemas::{Fault, Result, Time};
use serde::{Deserialize, Serialize};

pub const REPORT_INTERVAL: Duration = Duration::from_secs(2);
/// After this silence a stage that never said goodbye counts as stopped.
const STALE_AFTER: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Starting,
    Copying,
    Running,
    /// Retrying after a passing fault.
    Waiting,
    /// By `freshet pause`, or by too many open exceptions.
    Paused,
    Stopped,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub(crate) format: u32,
    pub time: Time,
    pub state: State,
    pub detail: Option<String>,
    /// Whether it is `freshet pause` that it has paused for.
    #[serde(default)]
    pub paused_on_request: bool,
    /// Why the rule file as last saved is not in use.
    pub rules_error: Option<String>,
    /// What needs an operator though the stage goes on.
    pub warnings: Vec<String>,
    /// For each input, a place that the stage's checkpoint has reached. What lies before it may be trimmed.
    #[serde(default)]
    pub(crate) read: BTreeMap<String, Cursor>,
}

impl Report {
    pub(crate) fn starting() -> Self {
        Self {
            format: 1,
            time: Time::now(),
            state: State::Starting,
            detail: None,
            paused_on_request: false,
            rules_error: None,
            warnings: vec![],
            read: BTreeMap::new(),
        }
    }

    pub fn is_alive(&self) -> bool {
        !matches!(self.state, State::Stopped | State::Failed)
    }

    pub(crate) async fn as_posted(queue: &dyn Queue, outlet: &Outlet) -> Result<Option<Self>> {
        let unreadable = |error| format!("the status of {} cannot be read ({error}). Upgrade Freshet", outlet.owner);
        let report = queue.report(outlet).await?.map(|bytes| serde_json::from_slice(&bytes));
        report.transpose().map_err(|error| Fault::fatal(unreadable(error)))
    }

    pub async fn read(queue: &dyn Queue, outlet: &Outlet) -> Result<Option<Self>> {
        let Some(mut report) = Self::as_posted(queue, outlet).await? else { return Ok(None) };
        if report.is_alive() && report.time.age() > STALE_AFTER {
            report.state = State::Stopped;
            report.detail = Some(format!("last heard from at {}", report.time));
        }
        Ok(Some(report))
    }

    pub(crate) async fn post(mut self, queue: &dyn Queue, outlet: &Outlet) {
        self.time = Time::now();
        let Ok(bytes) = serde_json::to_vec(&self) else { return };
        // The stage itself meets the same trouble with the queue, and says so.
        if let Err(fault) = queue.post_report(outlet, &bytes).await {
            tracing::debug!("could not report the status: {fault}");
        }
    }
}
