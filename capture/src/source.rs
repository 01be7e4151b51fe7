//! What a capture method provides. Copying, rules, checkpoints and heartbeats are the same for all.

use async_trait::async_trait;
use freshet_runtime::Finding;
use freshet_schemas::{Change, Pattern, Position, QualifiedName, Result, Row, Shape, Table, Transaction, Value};

use crate::state::{Bookmark, View};

/// Prepares a source for capture, and undoes that.
#[async_trait]
pub trait Installer: Send {
    /// What is wrong, and what is still to be done. It changes nothing.
    async fn plan(&mut self) -> Result<Plan>;

    /// The shapes of the tables that match the configuration.
    async fn shapes(&mut self) -> Result<Vec<Table>>;

    async fn execute(&mut self, step: &Step) -> Result<()>;

    /// Removes all that the steps created, and says what that was.
    async fn teardown(&mut self) -> Result<Vec<String>>;
}

#[derive(Default)]
pub struct Plan {
    pub findings: Vec<Finding>,
    pub steps: Vec<Step>,
}

pub struct Step {
    pub purpose: String,
    /// Complete as it stands, so that a DBA can run it instead.
    pub sql: String,
}

#[async_trait]
pub(crate) trait Source: Installer {
    /// Fails, naming `freshet setup`, if the source is not prepared.
    async fn log(&mut self) -> Result<Log>;

    async fn inventory(&mut self) -> Result<Inventory>;

    /// A position after every transaction committed so far, which a stream will reach without further writes.
    async fn horizon(&mut self) -> Result<Position>;

    async fn snapshot(&mut self) -> Result<(View, Box<dyn Snapshot>)>;

    /// The transactions after `from`. A method that merges transactions must not merge across any of `cuts`.
    async fn stream(&mut self, from: Position, cuts: &[Position]) -> Result<Box<dyn ChangeStream>>;
}

/// What the source still holds.
pub(crate) struct Log {
    /// Differs between sources whose positions do not compare.
    pub identity: String,
    pub oldest: Position,
    pub newest: Position,
}

#[derive(Default)]
pub(crate) struct Inventory {
    /// The tables that match the configuration and whose changes are being logged.
    pub tables: Vec<SourceTable>,
    pub warnings: Vec<String>,
}

pub(crate) struct SourceTable {
    pub name: QualifiedName,
    /// Rises whenever the logging of the table may have had a break.
    pub enrolment: i64,
    /// The tables that its foreign keys refer to.
    pub parents: Vec<QualifiedName>,
}

pub(crate) enum Event {
    Begin(Transaction),
    Change(Change),
    /// With the position to resume from.
    Commit(Position),
    /// The source has nothing more for now.
    Idle(Position),
}

#[async_trait]
pub(crate) trait ChangeStream: Send {
    /// Waits until `read` may have something. Cancelling the wait loses nothing.
    async fn ready(&mut self) -> Result<()>;

    /// A bounded number of the next events, without waiting for the source to write.
    async fn read(&mut self) -> Result<Vec<Event>>;

    /// All before `position` is safe in the queue, and the source may let go of it.
    async fn acknowledge(&mut self, position: Position) -> Result<()>;

    async fn close(self: Box<Self>) -> Result<()>;
}

/// The source's tables at one moment.
#[async_trait]
pub(crate) trait Snapshot: Send {
    /// Starts reading a table in key order, after the bookmark if that is of the table's key.
    async fn scan(&mut self, table: &QualifiedName, after: Option<&Bookmark>) -> Result<Scan>;

    /// The scan's next rows, a bounded number. None means that it has ended.
    async fn rows(&mut self) -> Result<Vec<Row>>;

    /// The row with the same key as `row`. Not during a scan.
    async fn find(&mut self, table: &Shape, row: &[Value]) -> Result<Option<Row>>;
}

pub(crate) struct Scan {
    pub table: Shape,
    pub estimated_rows: u64,
}

pub(crate) fn is_wanted(patterns: &[Pattern], table: &QualifiedName) -> bool {
    patterns.iter().any(|pattern| pattern.matches(table))
}

pub(crate) fn not_set_up(table: &QualifiedName) -> String {
    format!("{table} matches `tables` but is not being captured. Run `freshet setup`, and it will be copied")
}

/// A pattern that matches nothing is a typing error, or a table that is yet to come.
pub(crate) fn unmatched(patterns: &[Pattern], tables: &[&QualifiedName]) -> Vec<Finding> {
    let idle = patterns.iter().filter(|pattern| !tables.iter().any(|table| pattern.matches(table)));
    let message = |pattern| format!("`{pattern}` in `tables` matches no table. Correct it, or create the table");
    idle.map(message).map(if tables.is_empty() { Finding::problem } else { Finding::warning }).collect()
}
