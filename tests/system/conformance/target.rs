//! The promises of a target's traits.

use std::borrow::Cow;
use std::collections::BTreeSet;

use freshet_connector::target::{Action, Cause, RowSet, SetRow, Target, WriteError};
use freshet_schemas::{Column, Kind, Row, RowChange, SchemaAction, SchemaChange, Table, TableSchema, Truncate, Value};

use super::subject::{Subject, commit, create, row, show, write};

pub async fn check_all(subject: &Subject) {
    let target = &mut *subject.target().await;
    each_action_writes_only_the_rows_whose_precondition_holds(subject, target).await;
    rows_and_own_tables_commit_together(subject, target).await;
    a_broken_constraint_is_an_error_of_the_data(subject, target).await;
    a_row_is_found_with_the_columns_that_differ(target).await;
    unlisted_rows_are_deleted_and_the_rest_truncated(subject, target).await;
    an_added_column_has_its_fill(subject, target).await;
    values_stay_what_they_are(subject, target).await;
}

/// Writes a set of old and new rows, and returns the indexes of those that were rejected.
async fn write_set(target: &mut dyn Target, table: &TableSchema, action: Action, rows: &[(Row, Row)]) -> Vec<usize> {
    let rows = rows
        .iter()
        .map(|(old, new)| SetRow {
            old,
            new: Cow::Borrowed(new),
        })
        .collect();
    let mut rejected = target.write(&RowSet { table, action, rows }).await.unwrap();
    rejected.sort_unstable();
    rejected
}

async fn each_action_writes_only_the_rows_whose_precondition_holds(subject: &Subject, target: &mut dyn Target) {
    let (table, name) = create(target, "actions", 5).await;
    let new = |id, text| (Row::new(), row(id, text));
    let old = |id, text| (row(id, text), Row::new());
    let key = |id| (table.only_key(&row(id, "")), Row::new());
    let update = |id, text| (row(id, text), row(id, "updated"));
    let cases = [
        (Action::Insert, vec![new(1, "twin"), new(6, "inserted")], vec![0]),
        (
            Action::Update,
            vec![update(1, "other"), update(2, "a"), update(9, "a")],
            vec![0, 2],
        ),
        (
            Action::Delete,
            vec![old(1, "other"), old(3, "a"), old(9, "a")],
            vec![0, 2],
        ),
        (Action::Upsert, vec![new(4, "upserted"), new(7, "upserted")], vec![]),
        (Action::Erase, vec![key(5), key(9)], vec![]),
        (Action::ExpectAbsent, vec![key(9), key(1)], vec![1]),
    ];
    target.begin().await.unwrap();
    for (action, rows, rejected) in cases {
        assert_eq!(write_set(target, &table, action, &rows).await, rejected, "{action:?}");
    }
    target.commit().await.unwrap();
    let expected = [
        "1|10|a",
        "2|20|updated",
        "4|40|upserted",
        "6|60|inserted",
        "7|70|upserted",
    ];
    assert_eq!(subject.committed_rows(&name).await, expected);
}

/// Exactly-once rests on this.
async fn rows_and_own_tables_commit_together(subject: &Subject, target: &mut dyn Target) {
    let (table, name) = create(target, "together", 0).await;
    assert!(!target.has_own_table("probe").await.unwrap());
    target
        .create_own_table(
            "probe",
            "id bigint primary key, state clob not null, record blob not null",
        )
        .await
        .unwrap();
    assert!(target.has_own_table("probe").await.unwrap());
    let probe = target.own_table("probe");
    let insert = format!("insert into {probe} values ($1, $2, $3)");
    let select = format!("select id, state, record from {probe} order by id");
    let own_row = |id| vec![Value::Int(id), Value::text("$1 'é'"), Value::Bytes(vec![0, 255])];
    let other = &mut *subject.target().await;

    for id in [1, 2] {
        target.begin().await.unwrap();
        assert!(write(target, &RowChange::insert(&table, row(id, "a"))).await.unwrap());
        assert_eq!(target.change(&insert, &own_row(id)).await.unwrap(), 1);
        assert_eq!(subject.committed_rows(&name).await, [""; 0]);
        assert_eq!(other.query(&select, &[]).await.unwrap(), Vec::<Row>::new());
        if id == 1 {
            target.rollback().await.unwrap();
        } else {
            target.commit().await.unwrap();
        }
    }
    assert_eq!(subject.committed_rows(&name).await, ["2|20|a"]);

    // Outside a transaction, a statement commits by itself.
    target.change_each(&insert, &[own_row(3), own_row(4)]).await.unwrap();
    let first_two = other.first_rows(&select, "2");
    assert_eq!(other.query(&first_two, &[]).await.unwrap(), [own_row(2), own_row(3)]);
    for (integers, values) in other.integers(&BTreeSet::from([1, 4, i64::MIN]), 1) {
        let select = format!("select id from {probe} where id in (select value from {integers})");
        assert_eq!(other.query(&select, &values).await.unwrap(), [[Value::Int(4)]]);
    }

    // An update that finds no row commits nothing.
    let update = format!("update {probe} set id = 5 where id = $1");
    for (id, has_row) in [(1, false), (4, true)] {
        target.begin().await.unwrap();
        assert!(write(target, &RowChange::insert(&table, row(id, "b"))).await.unwrap());
        let is_committed = target.update_and_commit(&update, &[Value::Int(id)]).await.unwrap();
        assert_eq!(is_committed, has_row);
        if !is_committed {
            target.rollback().await.unwrap();
        }
    }
    assert_eq!(subject.committed_rows(&name).await, ["2|20|a", "4|40|b"]);
}

async fn a_broken_constraint_is_an_error_of_the_data(subject: &Subject, target: &mut dyn Target) {
    let (table, name) = create(target, "constrained", 1).await;
    let mut same_code = row(4, "a");
    same_code[1] = Value::Int(10);

    target.begin().await.unwrap();
    assert!(
        write(target, &RowChange::insert(&table, row(2, "before")))
            .await
            .unwrap()
    );
    if let Some(savepoints) = target.savepoints() {
        savepoints.savepoint().await.unwrap();
    }
    assert!(
        write(target, &RowChange::insert(&table, row(3, "after")))
            .await
            .unwrap()
    );
    let broken = write(target, &RowChange::insert(&table, same_code)).await;
    assert!(
        matches!(&broken, Err(WriteError::Data(error)) if error.kind == Cause::Constraint),
        "{broken:?}"
    );

    let Some(savepoints) = target.savepoints() else {
        target.rollback().await.unwrap();
        return assert_eq!(subject.committed_rows(&name).await, ["1|10|a"]);
    };
    savepoints.rollback_to_savepoint().await.unwrap();
    target.commit().await.unwrap();
    assert_eq!(subject.committed_rows(&name).await, ["1|10|a", "2|20|before"]);
}

async fn a_row_is_found_with_the_columns_that_differ(target: &mut dyn Target) {
    let (table, _) = create(target, "found", 1).await;
    target.begin().await.unwrap();
    if let Some(rows) = target.row_access() {
        let found = rows
            .find(&RowChange::delete(&table, row(1, "other")))
            .await
            .unwrap()
            .unwrap();
        assert_eq!((show(&found.row), found.differing), ("1|10|a".to_owned(), vec![2]));
        assert!(
            rows.find(&RowChange::delete(&table, row(2, "a")))
                .await
                .unwrap()
                .is_none()
        );
    }
    target.rollback().await.unwrap();
}

async fn unlisted_rows_are_deleted_and_the_rest_truncated(subject: &Subject, target: &mut dyn Target) {
    let (table, name) = create(target, "listed", 4).await;
    let list = target.own_table("reload_1");
    // A list outlives its transaction.
    for id in [2, 4, 9] {
        target.begin().await.unwrap();
        target.list_keys(&table, &list, &[vec![Value::Int(id)]]).await.unwrap();
        target.commit().await.unwrap();
    }
    target.begin().await.unwrap();
    assert_eq!(target.count_rows(&table, 3).await.unwrap(), 3);
    assert_eq!(target.delete_unlisted(&table, &list).await.unwrap(), 2);
    assert_eq!(target.count_rows(&table, 3).await.unwrap(), 2);
    target.drop_list(&list).await.unwrap();
    target.commit().await.unwrap();

    let truncate = Truncate { table, partition: None };
    target.begin().await.unwrap();
    target.truncate(&[&truncate]).await.unwrap();
    target.rollback().await.unwrap();
    assert_eq!(subject.committed_rows(&name).await, ["2|20|a", "4|40|a"]);
    target.begin().await.unwrap();
    target.truncate(&[&truncate]).await.unwrap();
    target.commit().await.unwrap();
    assert_eq!(subject.committed_rows(&name).await, [""; 0]);
}

async fn an_added_column_has_its_fill(subject: &Subject, target: &mut dyn Target) {
    let (before, name) = create(target, "altered", 1).await;
    let mut after = Table::clone(&before);
    after.columns.push(Column::new("added", Kind::Integer, ""));
    let after = TableSchema::new(after);
    let wider_row = [row(2, "a"), vec![Value::Int(8)]].concat();
    let insert = RowChange::insert(&after, wider_row);

    target.begin().await.unwrap();
    let early = write(target, &insert).await;
    assert!(
        matches!(&early, Err(WriteError::Data(error)) if error.kind == Cause::SchemaMismatch),
        "{early:?}"
    );
    target.rollback().await.unwrap();

    let mut addition = SchemaChange::new(SchemaAction::AddColumn, Some(&before), &after);
    addition.column = Some("added".to_owned());
    addition.fill = Value::Int(7);
    target.begin().await.unwrap();
    target.alter(&addition).await.unwrap();
    target.commit().await.unwrap();
    commit(target, &[insert]).await;
    assert_eq!(target.describe(&after).await.unwrap().unwrap().columns.len(), 4);
    assert_eq!(subject.committed_rows(&name).await, ["1|10|a|7", "2|20|a|8"]);
}

async fn values_stay_what_they_are(subject: &Subject, target: &mut dyn Target) {
    let (table, name) = create(target, "extremes", 0).await;
    let rows = [
        vec![
            Value::Int(i64::MIN),
            Value::Null,
            Value::text("'); drop table t; -- $1 ? :1 \\ \t é😀"),
        ],
        vec![Value::Int(i64::MAX), Value::Null, Value::Null],
    ];
    commit(target, &rows.clone().map(|row| RowChange::insert(&table, row))).await;
    assert_eq!(
        subject.committed_rows(&name).await,
        rows.each_ref().map(|row| show(row))
    );
    // An old value of NULL matches NULL.
    commit(target, &rows.map(|row| RowChange::delete(&table, row))).await;
    assert_eq!(subject.committed_rows(&name).await, [""; 0]);
}
