//! An empty database to check, and the table and rows that the checks use.

use std::sync::{Arc, LazyLock};

use freshet::databases::CONNECTORS;
use freshet_apply::ConfiguredPlanner;
use freshet_config::Config;
use freshet_connector::reader::{Reader, Selection};
use freshet_connector::target::{Access, RowSet, Target, TargetSettings, WriteError};
use freshet_connector::{Connector, Connectors, Database, Dialect};
use freshet_memory::{Features, MemoryDatabase};
use freshet_schemas::{Column, Kind as ColumnKind, QualifiedName, Row, RowChange, Table, TableSchema, Value};
use tokio::runtime::Runtime;

use crate::rig::{Kind, PIPELINE, Rig, on_embedded_queue};

static WITH_MEMORY: LazyLock<Vec<&'static Connector>> =
    LazyLock::new(|| CONNECTORS.iter().chain([&freshet_memory::CONNECTOR]).collect());

pub struct Subject {
    address: String,
    /// Further lines for a section of `freshet.toml` that has the address.
    options: &'static str,
    /// It keeps this test's objects on a shared server apart from those of others.
    prefix: String,
    runtime: Runtime,
    /// The database lives as long as this does.
    _owner: Box<dyn std::any::Any>,
}

impl Subject {
    pub fn of(kind: Kind) -> Self {
        let rig = Rig::new(kind, Kind::Sqlite, &on_embedded_queue(PIPELINE));
        let options = match kind {
            Kind::Oracle(server) => server.driver_setting(),
            _ => "",
        };
        Self::new(rig.source.url(), options, Box::new(rig))
    }

    pub fn in_memory(features: Features) -> Self {
        let database = MemoryDatabase::create(features);
        Self::new(database.address(), "", Box::new(database))
    }

    fn new(address: String, options: &'static str, owner: Box<dyn std::any::Any>) -> Self {
        let prefix = format!("c{:08x}", fastrand::u32(..));
        Self {
            address,
            options,
            prefix,
            runtime: Runtime::new().unwrap(),
            _owner: owner,
        }
    }

    pub fn run(&self, checks: impl Future<Output = ()>) {
        self.runtime.block_on(checks);
    }

    /// A configuration with the database at both ends. `capture` has the lines that the capture's section lacks.
    pub fn config(&self, capture: &str) -> Config {
        let Self {
            address,
            options,
            prefix,
            ..
        } = self;
        let text = format!(
            "[queue]\nprefix = '{prefix}'\n\
             [capture.shop]\nsource = '{address}'\n{options}\n{capture}\n\
             [apply.copy]\nfrom = 'shop'\ntarget = '{address}'\n{options}"
        );
        Config::from_unsaved_text(&text, Connectors(&WITH_MEMORY)).unwrap()
    }

    fn database(&self) -> Arc<dyn Database> {
        self.config("tables = ['*']").applies[0].target.clone().unwrap()
    }

    pub fn dialect(&self) -> &'static dyn Dialect {
        self.database().dialect()
    }

    /// Its writes fire triggers, as a user's would.
    pub async fn target(&self) -> Box<dyn Target> {
        let settings = TargetSettings {
            application: "conformance".to_owned(),
            owner: format!("{}.copy", self.prefix),
            access: Access::Write,
            fire_triggers: true,
            trusted_roles: None,
            planner: Arc::new(ConfiguredPlanner::new(&self.config("tables = ['*']").applies[0])),
        };
        self.database().open_target(settings).await.unwrap()
    }

    pub async fn reader(&self) -> Box<dyn Reader> {
        self.database().open_reader("conformance").await.unwrap()
    }

    /// What another connection sees of a target table.
    pub async fn committed_rows(&self, name: &QualifiedName) -> Vec<String> {
        let mut reader = self.reader().await;
        reader.begin().await.unwrap();
        let rows = scan(
            &mut *reader,
            name,
            Selection {
                in_key_order: true,
                ..Selection::default()
            },
        )
        .await;
        reader.end().await.unwrap();
        rows
    }
}

/// A table from a kind of database that no target knows. `id` is its key, and `code` is unique.
pub fn table(name: &str) -> TableSchema {
    let id = Column {
        nullable: false,
        ..Column::new("id", ColumnKind::Integer, "")
    };
    let code = Column::new("code", ColumnKind::Integer, "");
    let text = Column {
        precision: Some(100),
        ..Column::new("it's text", ColumnKind::Text, "")
    };
    let mut table = Table::new(
        QualifiedName::new("public", name),
        "another",
        vec![id, code, text],
        vec![0],
    );
    table.unique_keys.push(vec![1]);
    table.into()
}

pub fn row(id: i64, text: &str) -> Row {
    vec![Value::Int(id), Value::Int(id * 10), Value::text(text)]
}

/// Writes a row as `1|10|text`, whether the database gives a number as one or as its digits.
pub fn show(row: &[Value]) -> String {
    let show_value = |value: &Value| match value {
        Value::Int(number) => number.to_string(),
        Value::Text(text) => text.to_string(),
        other => format!("{other:?}"),
    };
    row.iter().map(show_value).collect::<Vec<_>>().join("|")
}

/// Returns whether the change's precondition held.
pub async fn write(target: &mut dyn Target, change: &RowChange) -> Result<bool, WriteError> {
    let rejected = target.write(&RowSet::of(change)).await?;
    Ok(rejected.is_empty())
}

pub async fn commit(target: &mut dyn Target, changes: &[RowChange]) {
    target.begin().await.unwrap();
    for change in changes {
        assert!(write(target, change).await.unwrap(), "{change:?}");
    }
    target.commit().await.unwrap();
}

/// Creates a table with the rows `1|10|a` up to `count`, and returns it with its name at the target.
pub async fn create(target: &mut dyn Target, name: &str, count: i64) -> (TableSchema, QualifiedName) {
    let table = table(name);
    target.begin().await.unwrap();
    target.create(&table).await.unwrap();
    target.commit().await.unwrap();
    let inserts: Vec<_> = (1..=count)
        .rev()
        .map(|id| RowChange::insert(&table, row(id, "a")))
        .collect();
    commit(target, &inserts).await;
    let name = target.prepare(&table).await.unwrap().name.clone();
    (table, name)
}

pub async fn scan(reader: &mut dyn Reader, name: &QualifiedName, selection: Selection<'_>) -> Vec<String> {
    let description = reader.describe(name).await.unwrap().unwrap();
    reader.scan(&description.schema, selection).await.unwrap();
    let mut shown = Vec::new();
    loop {
        let rows = reader.rows().await.unwrap();
        if rows.is_empty() {
            return shown;
        }
        shown.extend(rows.iter().map(|row| show(row)));
    }
}
