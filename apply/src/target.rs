//! What a kind of target database provides. Batching, conflicts and bookkeeping are the same for all.

use std::borrow::Cow;

use async_trait::async_trait;
use freshet_runtime::Finding;
use freshet_schemas::{Fault, Op, Result, Row, RowChange, Shape, Table, Truncate, Value};
use serde::Serialize;

#[async_trait]
pub(crate) trait Target: Send {
    /// What stands in the way of applying, each with its fix.
    async fn check(&mut self) -> Result<Vec<Finding>>;

    /// The same for the table that takes rows of this shape. It creates nothing.
    async fn check_table(&mut self, table: &Shape) -> Result<Vec<Finding>>;

    /// The quoted name of one of Freshet's own tables.
    fn own_table(&self, name: &str) -> String;

    async fn has_own_table(&mut self, name: &str) -> Result<bool>;

    /// `columns` uses the types `text`, `bigint` and `blob`.
    async fn create_own_table(&mut self, name: &str, columns: &str) -> Result<()>;

    /// Runs Freshet's own SQL, with `$1`, `$2`, ... for integers, texts and bytes.
    async fn query(&mut self, sql: &str, values: &[Value]) -> Result<Vec<Row>>;

    async fn control(&mut self, control: Control) -> Result<()>;

    /// Finds or creates the table that takes rows of this shape. It must come before any write of such rows.
    async fn prepare(&mut self, table: &Shape) -> Result<Destination>;

    /// Makes the next `prepare` look at the catalog again, for one table or for all.
    fn forget(&mut self, table: Option<&Table>);

    /// Writes the rows whose precondition holds, and gives the indexes of the others.
    async fn write(&mut self, set: &RowSet<'_>) -> Result<Vec<usize>, Trouble>;

    /// The target's row with the same key as `row`.
    async fn find(&mut self, table: &Shape, row: &[Value]) -> Result<Option<Row>, Trouble>;

    async fn has_rows(&mut self, table: &Shape) -> Result<bool, Trouble>;

    async fn truncate(&mut self, truncates: &[&Truncate]) -> Result<(), Trouble>;

    /// Checks the constraints that wait for the end of a transaction.
    async fn check_deferred(&mut self) -> Result<(), Trouble>;
}

/// There is at most one savepoint at a time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Control {
    Begin,
    Commit,
    Rollback,
    Savepoint,
    Keep,
    Undo,
}

/// How rows of one shape are written.
#[derive(Clone, Debug)]
pub(crate) struct Destination {
    /// Two shapes with the same name write the same table.
    pub name: String,
    /// The source's key, or else the target's. Without one, a row is found by all its values.
    pub key: Vec<usize>,
    /// Whether the target guarantees at every moment that a key has one row.
    pub key_is_unique: bool,
    /// Whether triggers or foreign keys act on it, which must see every change, in order.
    pub ordered: bool,
}

impl Destination {
    /// `unique_keys` are the target's immediate ones, as indexes into the shape, the best first.
    pub fn new(name: String, table: &Table, unique_keys: &[Vec<u16>], ordered: bool) -> Self {
        let key = Some(&table.key).filter(|key| !key.is_empty()).or(unique_keys.first()).cloned().unwrap_or_default();
        let key_is_unique = unique_keys.iter().any(|unique| unique.iter().all(|column| key.contains(column)));
        Self { name, key: key.into_iter().map(usize::from).collect(), key_is_unique, ordered }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Action {
    /// The row must be there with its old values.
    Delete,
    Erase,
    /// Writes nothing: no row may have this key. It is what remains of an insert and a delete.
    Vacant,
    /// The row must be there with its old values.
    Update,
    Upsert,
    /// No row may have this key.
    Insert,
}

impl From<Op> for Action {
    fn from(op: Op) -> Self {
        match op {
            Op::Insert => Self::Insert,
            Op::Update => Self::Update,
            Op::Delete => Self::Delete,
            Op::Upsert => Self::Upsert,
            Op::Erase => Self::Erase,
        }
    }
}

/// Rows of one table with distinct keys, which all have values in the same columns. Never empty.
/// Where the key is not unique, an update or a delete comes alone, and touches one row at most.
#[derive(Debug)]
pub(crate) struct RowSet<'a> {
    pub table: &'a Shape,
    pub action: Action,
    pub rows: Vec<SetRow<'a>>,
}

#[derive(Debug)]
pub(crate) struct SetRow<'a> {
    pub old: &'a [Value],
    pub new: Cow<'a, [Value]>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Old,
    New,
}

impl SetRow<'_> {
    pub fn value(&self, side: Side, column: usize) -> &Value {
        (if side == Side::Old { self.old } else { &self.new }).get(column).unwrap_or(&Value::Absent)
    }
}

impl<'a> RowSet<'a> {
    pub fn of(change: &'a RowChange) -> Self {
        let rows = vec![SetRow { old: &change.old, new: Cow::Borrowed(&change.new) }];
        Self { table: &change.table, action: change.op.into(), rows }
    }

    /// The side whose key says where a row lands.
    pub fn locating_side(&self) -> Side {
        if matches!(self.action, Action::Insert | Action::Upsert) { Side::New } else { Side::Old }
    }

    pub fn present(&self, side: Side) -> impl Iterator<Item = usize> {
        (0..self.table.columns.len()).filter(move |&column| self.rows[0].value(side, column).is_present())
    }

    /// The columns outside `key` whose old values the target's row must hold.
    pub fn compared(&self, key: &[usize]) -> impl Iterator<Item = usize> {
        let compares = key.is_empty() || matches!(self.action, Action::Update | Action::Delete);
        self.present(Side::Old)
            .filter(move |column| compares && !key.contains(column) && self.table.columns[*column].compared)
    }

    /// The columns that an update or an upsert has to set in a row that exists.
    pub fn changed(&self, key: &[usize]) -> impl Iterator<Item = usize> {
        self.present(Side::New).filter(move |&column| match self.action {
            Action::Update => self.rows.iter().any(|row| row.value(Side::New, column) != row.value(Side::Old, column)),
            _ => !key.contains(&column),
        })
    }
}

pub(crate) enum Trouble {
    /// Of the surroundings: the stage starts again.
    Fault(Fault),
    /// Of the data: the transaction becomes an exception.
    Refusal(Refusal),
}

impl From<Fault> for Trouble {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Refusal {
    pub kind: Cause,
    /// The database's own code.
    pub code: Option<String>,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Cause {
    RowExists,
    RowMissing,
    RowDiffers,
    Constraint,
    InvalidValue,
    SchemaMismatch,
    RuleError,
    DatabaseError,
}

impl Cause {
    pub fn because(self, message: impl Into<String>) -> Refusal {
        Refusal { kind: self, code: None, message: message.into() }
    }
}

impl From<Refusal> for Trouble {
    fn from(refusal: Refusal) -> Self {
        Self::Refusal(refusal)
    }
}

pub(crate) fn missing_column(table: &str, column: &str) -> Refusal {
    Cause::SchemaMismatch.because(format!("the target's table {table} has no column {column}. Add it"))
}

/// What `check` says of a table that exists. `has_column` takes an index into the shape.
pub(crate) fn mismatches(table: &Table, destination: &Destination, has_column: impl Fn(usize) -> bool) -> Vec<Finding> {
    let name = &destination.name;
    let lacking = table.columns.iter().enumerate().filter(|(index, column)| column.carried && !has_column(*index));
    let mut findings: Vec<_> =
        lacking.map(|(_, column)| Finding::problem(missing_column(name, &column.name).message)).collect();
    if !table.key.is_empty() && !table.key_deferrable && !destination.key_is_unique {
        let key = freshet_databases::column_list(table, &table.key);
        findings.push(Finding::warning(format!(
            "the target's table {name} has no unique key on {key}, which is slow. Add one"
        )));
    }
    findings
}

pub(crate) fn partial_truncate(truncate: &Truncate) -> Refusal {
    let partition = truncate.partition.as_ref().map(|partition| partition.name.to_string()).unwrap_or_default();
    Cause::SchemaMismatch.because(format!(
        "the partition {partition} was truncated, and its rows cannot be told apart here. Delete them by hand"
    ))
}
