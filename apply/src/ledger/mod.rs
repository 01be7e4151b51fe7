//! Freshet's own tables in the target: the checkpoint, the exceptions, the resolved conflicts and the copies of each apply.

mod copies;
mod exceptions;

use std::collections::HashSet;
use std::sync::atomic::{AtomicI64, Ordering};

pub(crate) use copies::Copier;
use freshet_config::{ApplyConfig, Conflicts, Mode};
use freshet_databases::origin;
use freshet_queue::{Cursor, Outlet};
use freshet_runtime::{Finding, Progress};
use freshet_schemas::{Fault, QualifiedName, Result, Row, Shape, Value};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::Access;
use crate::conflict::{self, Settings};
use crate::destination::{Catalogued, Destination};
use crate::modes::history_of;
use crate::target::{Control, Target};

const FORMAT: i64 = 1;
const TABLES: [(&str, &str); 9] = [
    ("checkpoints", "apply text primary key, owner bigint not null, epoch bigint not null, state text not null"),
    (
        "exceptions",
        "apply text, number bigint, state text not null, published bigint not null, revised bigint not null, \
         waits_for bigint not null, report text not null, primary key (apply, number)",
    ),
    (
        "exception_pieces",
        "apply text, number bigint, piece bigint, record blob not null, primary key (apply, number, piece)",
    ),
    (
        "exception_marks",
        "apply text, mark bigint, number bigint, exception text not null, primary key (apply, mark, number)",
    ),
    ("conflicts", "apply text, number bigint, report text not null, primary key (apply, number)"),
    (
        "copies",
        "apply text, name text, source text, origin text, ended bigint not null, primary key (name, apply, source, origin)",
    ),
    ("reloads", "apply text, name text, held_end text, primary key (apply, name)"),
    (origin::TABLE, origin::COLUMNS),
    ("format", "version bigint not null"),
];
/// Name, table and definition.
const INDEXES: [(&str, &str, &str); 3] = [
    ("open_exceptions", "exceptions", "(apply, number) where state = 'open'"),
    ("unpublished_exceptions", "exceptions", "(apply, number) where published = 0"),
    ("marks_by_exception", "exception_marks", "(exception)"),
];

#[derive(Default, Serialize, Deserialize)]
pub struct ApplyState {
    pub cursor: Option<Cursor>,
    pub progress: Progress,
}

/// A process's hold on the checkpoint, which outlasts its connections.
pub(crate) struct Claim {
    owner: i64,
    /// Zero before the first connection.
    epoch: AtomicI64,
}

impl Claim {
    pub fn new() -> Self {
        Self { owner: fastrand::i64(1..), epoch: AtomicI64::new(0) }
    }
}

pub struct Ledger {
    pub(crate) target: Box<dyn Target>,
    pub(crate) name: String,
    /// `PREFIX.NAME`, under which its rows are kept.
    pub(crate) owner: String,
    /// The tables whose copy is to remove the rows that it does not bring.
    pub(crate) replacing: HashSet<QualifiedName>,
    installed: bool,
    /// The epoch and the state as last read or written, which the next write expects to find.
    saved: [Value; 2],
}

fn unreadable() -> Fault {
    Fault::fatal("Freshet's own tables in the target have been altered. Restore them from the target's backup")
}

fn integer(row: Option<&Row>, column: usize) -> Result<i64> {
    if let Some(Value::Int(number)) = row.and_then(|row| row.get(column)) { Ok(*number) } else { Err(unreadable()) }
}

pub(crate) fn parse<T: serde::de::DeserializeOwned>(row: &Row, column: usize) -> Result<T> {
    serde_json::from_slice(row.get(column).and_then(Value::as_bytes).unwrap_or_default()).map_err(|_| unreadable())
}

fn to_text(value: &impl Serialize) -> Result<Value> {
    serde_json::to_string(value).map(Value::text).map_err(|error| Fault::fatal(format!("cannot write JSON: {error}")))
}

impl Ledger {
    /// With `Access::Write` it creates Freshet's tables where they are missing.
    pub async fn open(prefix: &str, config: &ApplyConfig, access: Access) -> Result<Self> {
        let owner = Outlet::exceptions(prefix, &config.name).owner;
        let mut target = crate::connect(&owner, config, access).await?;
        let installed = target.has_own_table("format").await?;
        let (name, replacing, saved) = (config.name.clone(), HashSet::new(), [Value::Null, Value::Null]);
        let mut ledger = Self { target, name, owner, replacing, installed, saved };
        if access == Access::Write && !installed {
            // Another apply may be doing the same.
            ledger
                .install()
                .await
                .map_err(|fault| Fault::passing(fault.message).at("creating Freshet's own tables"))?;
        }
        if ledger.installed {
            let format = ledger.target.own_table("format");
            let version =
                integer(ledger.target.query(&format!("select version from {format}"), &[]).await?.first(), 0)?;
            if version != FORMAT {
                return Err(Fault::fatal(format!(
                    "Freshet's tables in the target have format {version}. Upgrade Freshet"
                )));
            }
        }
        ledger.read_replacing().await.map(|()| ledger)
    }

    async fn install(&mut self) -> Result<()> {
        self.target.control(Control::Begin).await?;
        for (name, columns) in TABLES {
            // A capture of this database may have made the origin table.
            if !self.target.has_own_table(name).await? {
                self.target.create_own_table(name, columns).await?;
            }
        }
        for (name, table, definition) in INDEXES {
            let create = format!("create index freshet_{name} on {} {definition}", self.target.own_table(table));
            self.target.query(&create, &[]).await?;
        }
        let format = self.target.own_table("format");
        self.target.query(&format!("insert into {format} values ($1)"), &[Value::Int(FORMAT)]).await?;
        self.installed = true;
        self.target.control(Control::Commit).await
    }

    /// Runs a statement in which `{table}` is one of our tables, `$1` is this apply, and `values` follow.
    async fn run(&mut self, table: &str, sql: &str, values: impl IntoIterator<Item = Value>) -> Result<Vec<Row>> {
        if !self.installed {
            return Ok(Vec::new());
        }
        let values: Vec<_> = [Value::text(&self.owner)].into_iter().chain(values).collect();
        self.target.query(&sql.replace("{table}", &self.target.own_table(table)), &values).await
    }

    /// What stands in the way of applying rows of these shapes.
    pub async fn check(&mut self, tables: &[Shape], conflicts: &Conflicts) -> Result<Vec<Finding>> {
        let mut findings = self.target.check().await?;
        for table in tables {
            let has_history = Settings { conflicts, table, target_name: &self.name_of(table) }.mode() == Mode::History;
            let table = &if has_history { history_of(table) } else { table.clone() };
            let name_of = |name: &_| self.target.name_of(name, &table.dialect);
            match Destination::new(table, name_of, Catalogued::default(), conflicts) {
                Ok(destination) => findings.extend(conflict::check(table, &destination)),
                Err(fault) => {
                    findings.push(fault.into());
                    continue;
                }
            }
            findings.extend(self.target.check_table(table).await?);
        }
        Ok(findings)
    }

    /// The sections of the configuration that are about none of these tables.
    pub fn unmatched(&self, tables: &[Shape], conflicts: &Conflicts) -> Vec<Finding> {
        let names: Vec<_> = tables.iter().flat_map(|table| [table.name.clone(), self.name_of(table)]).collect();
        conflict::unmatched(conflicts, &names)
    }

    /// Where the table's rows go.
    pub fn name_of(&self, table: &Shape) -> QualifiedName {
        self.target.name_of(&table.name, &table.dialect)
    }

    pub async fn state(&mut self) -> Result<Option<ApplyState>> {
        let rows = self.run("checkpoints", "select state from {table} where apply = $1", []).await?;
        rows.first().map(|row| parse(row, 0)).transpose()
    }

    /// Removes the checkpoint, if there is one. Exceptions stay: they hold changes that are nowhere else.
    pub async fn forget_checkpoint(&mut self) -> Result<bool> {
        self.forget_all_copies().await?;
        Ok(!self.run("checkpoints", "delete from {table} where apply = $1 returning epoch", []).await?.is_empty())
    }

    /// Raises the epoch, so that no earlier connection can commit any more, and gives the state as it then is.
    /// The update waits for a commit still in flight, so one whose answer was lost is seen.
    pub(crate) async fn claim(&mut self, claim: &Claim) -> Result<ApplyState> {
        const CLAIM: &str = "
            insert into {table} as saved values ($1, $2, cast($3 as bigint) + 1, $4) on conflict (apply) do update
            set owner = $2, epoch = saved.epoch + 1 where $3 = 0 or saved.owner = $2 or saved.epoch <= $3
            returning epoch, state";
        let values = [
            Value::Int(claim.owner),
            Value::Int(claim.epoch.load(Ordering::Relaxed)),
            to_text(&ApplyState::default())?,
        ];
        let row = self.run("checkpoints", CLAIM, values).await?.pop();
        let row = row.ok_or_else(|| Fault::fatal("another process has taken over this apply. Run each entry once"))?;
        claim.epoch.store(integer(Some(&row), 0)?, Ordering::Relaxed);
        let state = parse(&row, 1)?;
        self.saved = row.try_into().map_err(|_| unreadable())?;
        self.read_replacing().await.map(|()| state)
    }

    /// Commits the target's open transaction with the checkpoint, if that is still as we left it.
    pub(crate) async fn commit(&mut self, state: &ApplyState) -> Result<()> {
        const SWAP: &str =
            "update {table} set state = $4 where apply = $1 and epoch = $2 and state = $3 returning epoch, state";
        let values = self.saved.clone().into_iter().chain([to_text(state)?]);
        let row = self.run("checkpoints", SWAP, values).await?.pop();
        let row = row.ok_or_else(|| Fault::passing("the checkpoint in the target was changed by something else"))?;
        self.saved = row.try_into().map_err(|_| unreadable())?;
        self.target.control(Control::Commit).await
    }

    async fn next_number(&mut self, table: &str) -> Result<i64> {
        integer(
            self.run(table, "select coalesce(max(number), 0) + 1 from {table} where apply = $1", []).await?.first(),
            0,
        )
    }

    /// A page of the numbers and reports in a table.
    async fn page(&mut self, table: &str, condition: &str, after: i64) -> Result<Vec<(i64, Json)>> {
        let select = format!(
            "select number, report from {{table}} where apply = $1 and number > $2 and {condition} order by number limit 100"
        );
        let rows = self.run(table, &select, [Value::Int(after)]).await?;
        rows.iter().map(|row| Ok((integer(Some(row), 0)?, parse(row, 1)?))).collect()
    }

    pub(crate) async fn record_conflicts(&mut self, records: Vec<Json>) -> Result<()> {
        let first = if records.is_empty() { 0 } else { self.next_number("conflicts").await? };
        for (number, mut record) in (first..).zip(records) {
            (record["apply"], record["number"], record["format"]) =
                (self.name.clone().into(), number.into(), FORMAT.into());
            self.run("conflicts", "insert into {table} values ($1, $2, $3)", [Value::Int(number), to_text(&record)?])
                .await?;
        }
        Ok(())
    }

    /// A page of the resolved conflicts after the one numbered `after`: number and record.
    pub async fn conflicts(&mut self, after: i64) -> Result<Vec<(i64, Json)>> {
        self.page("conflicts", "true", after).await
    }
}
