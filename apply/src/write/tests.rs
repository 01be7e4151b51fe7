//! Tests that netting keeps preconditions, and that the bulk path and the row path agree.

use std::sync::Arc;

use freshet_config::{ApplyConfig, ConflictConfig, Conflicts, Mode, Resolution, TableConfig};
use freshet_connector::target::{Access, Action, CatalogFacts, Cause, Planner, RowSet, TargetKey};
use freshet_connector::{Connectors, Database, Options};
use freshet_schemas::{
    Change, Column, Kind, Position, QualifiedName, Row, RowChange, Table, TableSchema, Time, Transaction,
    TransactionChunk, Value, pack,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::context::WriteContext;
use super::scheduler::{Grouping, Scheduler};
use crate::hold::Holds;
use crate::net::net;
use crate::outcome::{ExceptionCounters, Verdict};
use crate::target::planner::ConfiguredPlanner;
use crate::target::{Destinations, TargetConnection};

const CONNECTORS: Connectors = Connectors(&[&freshet_postgres::CONNECTOR, &freshet_sqlite::CONNECTOR]);

fn table(name: &str, key: Vec<u16>) -> TableSchema {
    let columns = ["id", "a", "b"]
        .map(|name| Column::new(name, Kind::Integer, "integer"))
        .to_vec();
    Arc::new(Table::new(QualifiedName::new("main", name), "sqlite", columns, key))
}

fn row(values: [i64; 3]) -> Row {
    values
        .map(|value| if value < 0 { Value::Absent } else { Value::Int(value) })
        .to_vec()
}

fn netted(changes: &[RowChange]) -> Vec<(Action, Row, Row)> {
    let found = CatalogFacts {
        unique_keys: vec![TargetKey::new(vec![0], true)],
        ..CatalogFacts::default()
    };
    let planner = ConfiguredPlanner::new(&config(&database("sqlite::memory:"), Conflicts::default()));
    let destination = planner.plan(&changes[0].table, &Clone::clone, found).unwrap();
    let sets = net(changes.iter().map(|change| (change, &destination)));
    sets.iter()
        .flat_map(|set| {
            set.rows
                .iter()
                .map(|row| (set.action, row.old.to_vec(), row.new.to_vec()))
        })
        .collect()
}

#[test]
fn a_chain_of_updates_keeps_its_first_precondition_and_its_last_values() {
    let t = table("t", vec![0]);
    let changes = [
        RowChange::update(&t, row([1, 0, 0]), row([1, 0, 5])),
        RowChange::update(&t, row([1, 0, 5]), row([1, 7, -1])),
    ];
    assert_eq!(netted(&changes), [(Action::Update, row([1, 0, 0]), row([1, 7, 5]))]);
}

#[test]
fn changes_that_cancel_out_are_still_checked() {
    let t = table("t", vec![0]);
    let changes = [
        RowChange::insert(&t, row([1, 2, 3])),
        RowChange::delete(&t, row([1, 2, 3])),
    ];
    assert_eq!(netted(&changes), [(Action::ExpectAbsent, row([1, 2, 3]), vec![])]);
}

#[test]
fn a_change_that_does_not_follow_from_the_one_before_is_not_netted() {
    let t = table("t", vec![0]);
    let changes = [
        RowChange::insert(&t, row([1, 2, 3])),
        RowChange::update(&t, row([1, 9, 3]), row([1, 4, 3])),
    ];
    assert_eq!(
        netted(&changes).iter().map(|set| set.0).collect::<Vec<_>>(),
        [Action::Insert, Action::Update]
    );
}

type Draw = (bool, u8, [i64; 3], [i64; 3]);

/// Few keys and values, so that changes often follow from each other and often conflict.
fn any_transactions() -> impl Strategy<Value = Vec<Vec<Draw>>> {
    let any_row = || (0..3i64, 0..2i64, prop_oneof![4 => Just(0i64), 1 => -1..2i64]).prop_map(<[i64; 3]>::from);
    prop::collection::vec(
        prop::collection::vec((prop::bool::weighted(0.8), 0..8u8, any_row(), any_row()), 1..3),
        1..25,
    )
}

fn chunks(transactions: Vec<Vec<Draw>>, tables: &[TableSchema; 2]) -> Vec<TransactionChunk> {
    let change = |(keyed, op, old, new): Draw| {
        let table = &tables[usize::from(!keyed)];
        Change::Row(match op {
            0..=2 => RowChange::insert(table, row(new)),
            3 => RowChange::update(table, row(old), row(new)),
            4 => RowChange::update(table, row(old), row([old[0], new[1], new[2]])),
            6 if keyed => RowChange::upsert(table, row(new)),
            7 if keyed => RowChange::erase(table, row(old)),
            _ => RowChange::delete(table, row(old)),
        })
    };
    let transaction = Transaction::new("s", "1", Position::counter(1), Time(0));
    let chunk = |draws: Vec<Draw>| TransactionChunk {
        transaction: transaction.clone(),
        index: 0,
        last: true,
        changes: draws.into_iter().map(change).collect(),
    };
    transactions.into_iter().map(chunk).collect()
}

fn any_conflicts() -> impl Strategy<Value = Conflicts> {
    use Resolution::{Delta, Discard, Maximum, Minimum, Overwrite};
    let method = prop::option::weighted(
        0.7,
        prop::sample::select(vec![Overwrite, Discard, Minimum, Maximum, Delta]),
    );
    (
        method,
        any::<bool>(),
        prop::bool::weighted(0.4),
        prop::bool::weighted(0.3),
    )
        .prop_map(|(method, listed, uncompared, soft)| {
            let any_table = || "*".parse().unwrap();
            let only = |column: &str, wanted: bool| Vec::from_iter(wanted.then(|| column.to_owned()));
            let resolution_column = Some("a".to_owned());
            let columns = only("a", listed);
            let handler = method.map(|method| ConflictConfig {
                place: String::new(),
                table: any_table(),
                method,
                resolution_column,
                columns,
            });
            let uncompared_columns = only("b", uncompared);
            let mode = soft.then_some(Mode::SoftDelete);
            let settings = TableConfig {
                uncompared_columns,
                mode,
                ..TableConfig::new(String::new(), any_table())
            };
            Conflicts {
                handlers: Vec::from_iter(handler),
                tables: vec![settings],
                types: Vec::new(),
            }
        })
}

/// For each chunk, where and how it failed and what it waits for, or else how many of its changes were resolved.
type Verdicts = Vec<Result<u64, (Option<usize>, Cause, Vec<i64>)>>;

/// It leaves nothing behind in the target.
async fn outcome(
    target: &mut TargetConnection,
    config: &ApplyConfig,
    chunks: &[TransactionChunk],
    tables: &[TableSchema; 2],
    in_bulk: bool,
) -> (Verdicts, Vec<Row>) {
    target.begin().await.unwrap();
    for table in tables {
        target.create(table).await.unwrap();
    }
    for first in [[0; 3], [1; 3]] {
        assert!(
            target
                .write(&RowSet::of(&RowChange::insert(&tables[0], row(first))))
                .await
                .is_ok()
        );
    }
    let context = WriteContext::new(config, Arc::default());
    let mut verdicts = Vec::new();
    // An exception holds most of what follows it on so few keys, so each run starts with none.
    for run in chunks.chunks(8) {
        let destinations = Destinations::of(target, run).await.unwrap();
        let exceptions = ExceptionCounters {
            next: 1,
            open: 0,
            max_open: 6,
        };
        let holds = Holds::new(run);
        let mut scheduler = Scheduler::new(&context, run, destinations, holds, exceptions, Grouping::Transactions);
        if !in_bulk {
            scheduler.schedule_all_row_by_row();
        }
        verdicts.extend(scheduler.run(target).await.unwrap());
    }
    let select = "select 0, * from keyed union all select 1, * from keyless";
    let mut rows = target.select(select, &[]).await.ok().unwrap().rows;
    rows.sort_by_key(|row| pack(row));
    target.rollback().await.unwrap();
    target.invalidate(None);
    let plain = |verdict: Verdict| {
        verdict
            .map(|handled| handled.resolved.len() as u64)
            .map_err(|failure| (failure.change, failure.error.kind, failure.waits_for))
    };
    (verdicts.into_iter().map(plain).collect(), rows)
}

fn database(address: &str) -> Arc<dyn Database> {
    CONNECTORS
        .parse_address(address, "".as_ref(), &Options::default())
        .unwrap()
}

fn config(database: &Arc<dyn Database>, conflicts: Conflicts) -> ApplyConfig {
    ApplyConfig {
        name: "a".into(),
        from: "s".into(),
        target: Ok(database.clone()),
        connectors: CONNECTORS,
        rules: None,
        fire_triggers: false,
        conflicts,
        max_open_exceptions: 1,
        tag: String::new(),
        target_captures: Vec::new(),
        own_capture: None,
        routes: Vec::new(),
        upstream_captures: Vec::new(),
        is_two_way: false,
        mirrors: false,
        mirrored: None,
        trusted_roles: Vec::new(),
        lower_case_names: false,
        destructive: false,
        parallelism: 1,
    }
}

fn compare_paths(database: &Arc<dyn Database>, cases: u32) {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
        .unwrap();
    let settings = ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        ..Default::default()
    };
    proptest!(settings, |(transactions in any_transactions(), conflicts in any_conflicts())| {
        let tables = [table("keyed", vec![0]), table("keyless", vec![])];
        let chunks = chunks(transactions, &tables);
        let config = config(database, conflicts);
        let mut target = runtime.block_on(TargetConnection::open("paths", &config, Access::Write)).unwrap();
        let [sets, rows] = [true, false].map(|in_bulk| runtime.block_on(outcome(&mut target, &config, &chunks, &tables, in_bulk)));
        prop_assert_eq!(sets, rows);
    });
}

#[test]
fn sets_and_single_rows_give_the_same_tables_and_exceptions_on_sqlite() {
    compare_paths(&database("sqlite::memory:"), 600);
}

#[test]
#[ignore = "needs servers"]
fn sets_and_single_rows_give_the_same_tables_and_exceptions_on_postgres() {
    let url = std::env::var("POSTGRES_TARGET").expect("run this through scripts/test") + "/postgres";
    compare_paths(&database(&url), 80);
}
