use std::sync::Arc;

use freshet_schemas::{Column, Kind, Position, Shape, Table, Time, Transaction, Value};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::Access;
use crate::sqlite::SqliteTarget;
use crate::target::{Action, Destination};

fn table(name: &str, key: Vec<u16>) -> Shape {
    let columns = ["id", "a", "b"].map(|name| Column::new(name, Kind::Integer, "integer")).to_vec();
    Arc::new(Table::new(QualifiedName::new("main", name), "sqlite", columns, key))
}

fn row(values: [i64; 3]) -> Row {
    values.map(|value| if value < 0 { Value::Absent } else { Value::Int(value) }).to_vec()
}

fn netted(changes: &[RowChange]) -> Vec<(Action, Row, Row)> {
    let destination = Destination::new("t".into(), &changes[0].table, &[vec![0]], false);
    let sets = net(changes.iter().map(|change| (change, &destination)));
    sets.iter().flat_map(|set| set.rows.iter().map(|row| (set.action, row.old.to_vec(), row.new.to_vec()))).collect()
}

#[test]
fn a_chain_of_updates_keeps_its_first_precondition_and_its_last_values() {
    let t = table("t", vec![0]);
    let changes =
        [RowChange::update(&t, row([1, 0, 0]), row([1, 0, 5])), RowChange::update(&t, row([1, 0, 5]), row([1, 7, -1]))];
    assert_eq!(netted(&changes), [(Action::Update, row([1, 0, 0]), row([1, 7, 5]))]);
}

#[test]
fn changes_that_cancel_out_are_still_checked() {
    let t = table("t", vec![0]);
    let changes = [RowChange::insert(&t, row([1, 2, 3])), RowChange::delete(&t, row([1, 2, 3]))];
    assert_eq!(netted(&changes), [(Action::Vacant, row([1, 2, 3]), vec![])]);
}

#[test]
fn a_change_that_does_not_follow_from_the_one_before_is_not_netted() {
    let t = table("t", vec![0]);
    let changes = [RowChange::insert(&t, row([1, 2, 3])), RowChange::update(&t, row([1, 9, 3]), row([1, 4, 3]))];
    assert_eq!(netted(&changes).iter().map(|set| set.0).collect::<Vec<_>>(), [Action::Insert, Action::Update]);
}

type Draw = (bool, u8, [i64; 3], [i64; 3]);

/// Few keys and values, so that changes often follow from each other and often conflict.
fn any_transactions() -> impl Strategy<Value = Vec<Vec<Draw>>> {
    let any_row = || (0..3i64, 0..2i64, prop_oneof![4 => Just(0i64), 1 => -1..2i64]).prop_map(<[i64; 3]>::from);
    prop::collection::vec(prop::collection::vec((prop::bool::weighted(0.8), 0..8u8, any_row(), any_row()), 1..3), 1..25)
}

fn pieces(transactions: Vec<Vec<Draw>>, tables: &[Shape; 2]) -> Vec<Piece> {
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
    let piece = |draws: Vec<Draw>| Piece {
        transaction: transaction.clone(),
        index: 0,
        last: true,
        changes: draws.into_iter().map(change).collect(),
    };
    transactions.into_iter().map(piece).collect()
}

/// Which pieces failed, where and how, and the rows that are left.
async fn outcome(
    pieces: &[Piece],
    tables: &[Shape; 2],
    as_sets: bool,
) -> (Vec<(usize, Option<usize>, Cause)>, Vec<Row>) {
    let mut target = SqliteTarget::open(":memory:".as_ref(), false, Access::Write).unwrap();
    target.control(Control::Begin).await.unwrap();
    for table in tables {
        target.prepare(table).await.unwrap();
    }
    let mut writer = Writer::new(&mut target);
    let mut failures = Vec::new();
    if as_sets {
        failures = writer.write(pieces).await.unwrap();
    } else {
        for (index, piece) in pieces.iter().enumerate() {
            failures.extend(writer.row_by_row(piece).await.unwrap().map(|failure| (index, failure)));
        }
    }
    let rows = target
        .query("select 0, * from keyed union all select 1, * from keyless order by 1, 2, 3, 4", &[])
        .await
        .unwrap();
    (failures.into_iter().map(|(index, failure)| (index, failure.change, failure.refusal.kind)).collect(), rows)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default() })]

    #[test]
    fn sets_and_single_rows_give_the_same_tables_and_failures(transactions in any_transactions()) {
        let tables = [table("keyed", vec![0]), table("keyless", vec![])];
        let pieces = pieces(transactions, &tables);
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).build().unwrap();
        prop_assert_eq!(runtime.block_on(outcome(&pieces, &tables, true)), runtime.block_on(outcome(&pieces, &tables, false)));
    }
}
