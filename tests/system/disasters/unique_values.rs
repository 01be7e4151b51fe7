//! Unique values move in a gap, and a later change reaches the target before the copy does.

use crate::rig::Rig;

const ROWS: &str = "select id, code from t order by id";
const TABLES: &str = "create table t (id int primary key, code int unique, note text);
    insert into t values (1, 10, 'a'), (2, 20, 'b'), (3, 30, 'c');
    create table u (id int primary key)";
const SWAP: &str = "update t set code = 0 where id = 1; update t set code = 10 where id = 2;
    update t set code = 20 where id = 1";

/// Swaps two rows' codes in a gap, and closes it.
fn recover_from_swap(rig: &Rig) {
    recover_from(rig, SWAP);
}

/// Runs the statements in a gap, and closes it.
fn recover_from(rig: &Rig, missed: &str) {
    rig.source.run(missed);
    rig.source.run("drop table \"freshet_shop:state\"");
    rig.freshet("recover").expect(0).says("will copy");
}

fn copied() -> Rig {
    let rig = Rig::sqlite().with_source(TABLES);
    rig.freshet("run --once").expect(0);
    rig.target.run("create unique index codes on t (code)");
    rig
}

#[test]
fn the_copy_takes_the_place_of_a_change_that_failed_on_an_outdated_row() {
    let rig = copied();
    recover_from_swap(&rig);
    rig.source.run(
        "begin; update t set note = 'later' where id = 1; delete from t where id = 3; insert into u values (1); commit",
    );
    rig.freshet("run --once").expect(0);
    rig.assert_same("select * from t order by id");
    rig.assert_same("select * from u");
    assert!(rig.target.number("select count(*) from freshet_exceptions") > 0);
}

#[test]
fn an_exception_from_before_the_gap_stays() {
    let rig = copied();
    rig.target.run("update t set note = 'other' where id = 3");
    rig.source.run("update t set note = 'new' where id = 3");
    rig.freshet("run --once").expect(3);

    recover_from_swap(&rig);
    rig.source.run("update t set note = 'later' where id = 1");
    rig.freshet("run --once").expect(3);
    rig.assert_same(ROWS);
    assert_eq!(rig.exceptions()[0]["kind"], "row_differs");
    assert_eq!(rig.target.rows("select note from t where id = 3"), ["other"]);
}

/// Leaves row 4 in an exception, as the upsert of a gap's copy.
fn refuse_a_copied_row(rig: &Rig) {
    rig.freshet("run --once").expect(0);
    rig.target.run("create unique index notes on t (note)");
    recover_from(rig, "insert into t values (4, 40, 'a')");
    rig.freshet("run --once").expect(3);
}

fn accept_and_retry(rig: &Rig) {
    rig.target.run("drop index notes");
    rig.freshet("exceptions retry warehouse-1").says("applied");
    rig.freshet("run --once").expect(0);
}

#[test]
fn an_upsert_stays_that_has_the_last_values_of_a_softly_deleted_row() {
    let rig = Rig::sqlite();
    rig.configure("\n[[apply.warehouse.table]]\ntable = 't'\nmode = 'soft_delete'\n");
    let rig = rig.with_source(TABLES);
    refuse_a_copied_row(&rig);

    recover_from(&rig, "delete from t where id = 4");
    rig.freshet("run --once").expect(3);
    accept_and_retry(&rig);
    assert_eq!(rig.target.rows("select id, note from t where freshet_deleted"), ["4|a"]);
}

#[test]
fn an_upsert_stays_whose_row_a_held_update_needs() {
    let rig = Rig::sqlite().with_source(TABLES);
    refuse_a_copied_row(&rig);
    rig.source.run("update t set note = 'd' where id = 4");
    rig.freshet("run --once").expect(3);

    recover_from(&rig, "update t set note = 'e' where id = 4");
    rig.freshet("run --once").expect(3);
    accept_and_retry(&rig);
    rig.assert_same("select * from t order by id");
}
