//! An evaluator remembers what closures have answered. That must never show in what it gives.

use std::sync::Arc;

use freshet_rules::{Evaluator, RuleSet};
use freshet_schemas::*;

fn table(names: [&str; 3]) -> TableSchema {
    let columns = names.map(|name| Column::new(name, Kind::Any, "")).to_vec();
    Arc::new(Table::new(QualifiedName::new("s", "t"), "sqlite", columns, vec![0]))
}

fn rules(script: &str) -> Arc<RuleSet> {
    Arc::new(RuleSet::compile("r.rhai", script).unwrap())
}

fn transaction(number: i64) -> Transaction {
    Transaction::new(&format!("site {number}"), "1", Position::counter(1), Time(number << 32))
}

/// Returns inserts, updates and deletes that repeat a few values, under two orders of the columns.
fn changes() -> Vec<RowChange> {
    let values = [
        Value::Int(0),
        Value::Int(1),
        Value::text("1"),
        Value::Null,
        Value::Absent,
    ];
    let mut rows = Vec::new();
    for a in &values {
        for b in &values {
            rows.push(vec![Value::Int(7), a.clone(), b.clone()]);
        }
    }

    let mut changes = Vec::new();
    for table in [table(["id", "a", "b"]), table(["id", "b", "a"])] {
        for (index, row) in rows.iter().enumerate() {
            let other = &rows[index * 7 % rows.len()];
            changes.push(RowChange::insert(&table, row.clone()));
            changes.push(RowChange::update(&table, row.clone(), other.clone()));
            changes.push(RowChange::delete(&table, row.clone()));
        }
    }
    changes
}

#[test]
fn a_change_gets_the_same_result_whatever_came_before_it() {
    for script in [
        r#"subset("t", |row| row.a == 0 || row.b == 1); subset("t", |row| row.b == ());"#,
        r#"transform("t", |row| { if row.a == 1 { row.b = row.b + 1; } row });"#,
        r#"fn mask(row) { row["a"] = type_of(row.b); row } transform("t", |row| mask(row));"#,
        r#"transform("t", |row| { row.a = commit_time(); row });"#,
        r#"transform("t", |row| { row.a = source(); row }); transform("t", |row| { row.b = operation(); row });"#,
    ] {
        let rules = rules(script);
        let mut experienced = Evaluator::new(rules.clone());
        for (change, number) in changes().into_iter().zip(0..) {
            let change = Change::Row(change);
            let expected = Evaluator::new(rules.clone()).run(&transaction(number), change.clone());
            assert_eq!(experienced.run(&transaction(number), change), expected, "{script}");
        }
    }
}

#[test]
fn a_closure_that_uses_a_variable_or_the_clock_runs_for_every_row() {
    let row = vec![Value::Int(7), Value::Null, Value::Null];
    let change = Change::Row(RowChange::insert(&table(["id", "a", "b"]), row.clone()));

    let counting = r#"let count = 0; transform("t", |row| { count += 1; row.a = count; row });"#;
    let mut evaluator = Evaluator::new(rules(counting));
    let first = evaluator.run(&transaction(0), change.clone()).unwrap();
    assert_ne!(evaluator.run(&transaction(0), change).unwrap(), first);

    // The old row's value from the clock is left absent, and the new row must not get that answer.
    let update = Change::Row(RowChange::update(&table(["id", "a", "b"]), row.clone(), row));
    let mut evaluator = Evaluator::new(rules(r#"transform("t", |row| { row.a = now(); row });"#));
    let Some(Change::Row(stamped)) = evaluator.run(&transaction(0), update).unwrap() else {
        panic!("the update passes")
    };
    assert_eq!(stamped.old[1], Value::Absent);
    assert!(matches!(stamped.new[1], Value::Text(_)));
}
