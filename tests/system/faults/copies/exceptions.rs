//! Open exceptions, and the reloads that come after them.

use super::{ROWS, T, fill, on_both, open, reload, rig};
use crate::rig::{Kind, Rig, TIMESTAMP, wait_for};

on_both!(
    an_exception_can_be_retried_after_one_of_its_tables_is_reloaded,
    a_reload_cures_what_a_new_mask_has_broken,
    a_reload_keeps_the_last_values_of_soft_deleted_rows,
    a_retry_brings_back_no_row_that_went_in_a_gap,
    a_retry_brings_back_no_row_of_a_shared_table_that_went_in_a_gap,
    an_exception_about_a_living_row_does_not_delay_a_reload
);

const TWO_TABLES: &str = "create table t (id int primary key, v text); create table o (id int primary key, v text);
    insert into t values (1, 'a'), (2, 'b'); insert into o values (1, 'a')";

fn an_exception_can_be_retried_after_one_of_its_tables_is_reloaded(kind: Kind) {
    let rig = rig(kind, kind).with_source(TWO_TABLES);
    rig.freshet("run --once").expect(0);
    rig.target.run("update o set v = 'changed here'");
    rig.source
        .run("begin; delete from t where id = 1; update t set v = 'c'; update o set v = 'b'; commit");
    rig.freshet("run --once").expect(3);
    reload(&rig, "t", 3);
    rig.assert_same(ROWS);
    let left = &rig.exceptions()[0];
    assert_eq!(
        [&left["superseded"], &left["change_count"], &left["change_index"]],
        [2, 1, 0]
    );

    rig.target.run("update o set v = 'a'");
    rig.freshet("exceptions retry --all").expect(0);
    rig.assert_same("select * from t, o");
}

fn a_reload_keeps_the_last_values_of_soft_deleted_rows(kind: Kind) {
    let rig = rig(kind, kind);
    rig.configure("\n[[apply.warehouse.table]]\ntable = 't'\nmode = 'soft_delete'\n");
    let rig = rig.with_source(TWO_TABLES);
    rig.freshet("run --once").expect(0);
    rig.target.run("update t set v = 'changed here' where id = 1");
    rig.source
        .run("begin; update t set v = 'last'; insert into t values (3, 'brief'); commit");
    rig.source.run("delete from t where id > 1");
    rig.freshet("run --once").expect(3);
    reload(&rig, "t", 0);
    assert_eq!(
        rig.target.rows("select id, v from t where not freshet_deleted"),
        ["1|last"]
    );
    assert_eq!(
        rig.target.rows("select id, v from t where freshet_deleted order by id"),
        ["2|last", "3|brief"]
    );
}

fn a_reload_cures_what_a_new_mask_has_broken(kind: Kind) {
    let rig = rig(kind, kind);
    let mask = |kept| {
        rig.write(
            "staging.rhai",
            &format!("transform(\"t\", |row| {{ row.v = row.v.mask({kept}); row }});"),
        )
    };
    mask(4);
    rig.source
        .run(&TWO_TABLES.replace("(1, 'a'), (2, 'b')", "(1, '123456'), (2, '654321')"));
    rig.freshet("setup").expect(0);
    rig.freshet("run --once").expect(0);
    mask(2);
    for changes in [
        "update t set v = '111111' where id = 1",
        "update t set v = '222222' where id = 1; update o set v = 'b'",
    ] {
        rig.source.run(&format!("begin; {changes}; commit"));
        rig.freshet("run --once").expect(3);
    }
    assert_eq!(rig.exception_summaries(), ["1 row_differs", "2 held [1]"]);
    reload(&rig, "t", 0);
    assert_eq!(rig.target.rows(ROWS), ["1|****22", "2|****21"]);
    rig.assert_same("select * from o");
}

#[test]
#[ignore = "needs servers"]
fn a_reload_that_nobody_asked_for_leaves_a_row_to_its_exception() {
    let rig = rig(Kind::Postgres, Kind::Postgres).with_source(TWO_TABLES);
    rig.freshet("run --once").expect(0);
    rig.target.run("update o set v = 'changed here'");
    rig.source
        .run("begin; delete from t where id = 1; update o set v = 'b'; commit");
    rig.source.run("alter table t add r float8 default random()");
    rig.freshet("run --once").expect(3);
    assert_eq!(rig.target.rows(ROWS), ["1|a", "2|b"]);
    rig.target.run("update o set v = 'a'");
    rig.freshet("exceptions retry --all").expect(0);
    rig.assert_same("select * from t, o");
}

#[test]
fn an_exception_from_before_a_teardown_is_not_applied_unawares() {
    let rig = rig(Kind::Sqlite, Kind::Sqlite).with_source(TWO_TABLES);
    rig.freshet("run --once").expect(0);
    rig.target.run("insert into t values (3, 'in the way')");
    rig.source.run("insert into t values (3, 'c')");
    rig.freshet("run --once").expect(3);
    rig.freshet("teardown").expect(0);
    rig.source.run("delete from t where id = 3");
    rig.freshet("setup").expect(0);
    reload(&rig, "*", 3);
    rig.freshet("exceptions retry --all")
        .expect(3)
        .says("from before `freshet teardown`");
    rig.assert_same(ROWS);
    rig.freshet("exceptions discard --all").expect(0);
}

#[test]
#[ignore = "needs servers"]
fn a_held_drop_that_is_retried_in_the_middle_of_a_reload_loses_no_row() {
    let mut rig = rig(Kind::Postgres, Kind::Postgres).with_source(&format!("{T}; insert into t values (0, 'old')"));
    rig.freshet("run --once").expect(0);
    rig.source.run(&format!("drop table t; {T}"));
    rig.source.run(&fill("t", "i, 'new'", 20_000));
    rig.freshet("run --once").expect(3);

    rig.variables
        .push(("FRESHET_CRASH_POINTS", rig.folder.path().display().to_string()));
    let _later_stages = [rig.start("freshet-staging"), rig.start("freshet-apply")];
    rig.write("capture.rhai", "include(\"*\", |change| { for i in 0..100 {} true });");
    rig.freshet("reload t").expect(0);
    rig.write("copying.STOP", "");
    let capture = rig.start("freshet-capture");
    let is_frozen = || !rig.path("copying.STOP").exists() && capture.is_stopped();
    wait_for("capture to freeze", is_frozen);
    // The rule makes each chunk slow. So two chunks later, the commit with the copy's begin has ended.
    for _ in 0..2 {
        rig.write("copying.STOP", "");
        capture.signal("CONT");
        wait_for("capture to freeze again", is_frozen);
    }
    let is_reloading = "select count(*) from freshet.copiers where state like '%Unlisted%'";
    wait_for("the reload", || rig.target.number(is_reloading) == 1);

    rig.configure("schema_changes = 'all'\n");
    rig.freshet("exceptions retry --all");
    capture.signal("CONT");
    capture.wait_for_log("copied public.t", 1);
    rig.source.run("insert into t values (-1, 'after the reload')");
    wait_for("the row after the reload", || {
        rig.freshet("exceptions retry --all");
        rig.target.number("select count(*) from t where id = -1") == 1
    });
    rig.assert_same(ROWS);
    assert_eq!(open(&rig), [""; 0]);
}

/// The rows of its marks that the server reads, as a measure of its work that does not depend on the machine.
#[test]
#[ignore = "needs servers"]
fn storing_a_large_exception_reads_each_mark_only_a_few_times() {
    let rig = rig(Kind::Postgres, Kind::Postgres).with_source(T);
    rig.freshet("run --once").expect(0);
    rig.target
        .run("insert into t values (1, 'in the way'); analyze freshet.exception_marks");
    rig.source.run(&fill("t", "i, 'v'", 60_000));
    rig.freshet("run --once").expect(3);
    let statistic = |sum: &str| {
        rig.target.number(&format!(
            "select {sum} from pg_stat_user_tables t where relname = 'exception_marks'"
        ))
    };
    wait_for("the statistics", || statistic("n_tup_ins") >= 60_000);
    let read = statistic("seq_tup_read + (select sum(idx_tup_read) from pg_stat_user_indexes where relid = t.relid)");
    assert!(read < 60_000, "{read} rows were read");
}

#[test]
#[ignore = "needs servers"]
fn a_held_reload_removes_the_stale_row_that_is_in_its_own_way() {
    let rig = rig(Kind::Postgres, Kind::Postgres).with_source(
        "create table t (id int primary key, v text unique, c int); insert into t values (1, 'a'), (5, 'b')",
    );
    rig.freshet("run --once").expect(0);
    rig.source.run("alter table t drop c");
    rig.source.run("update t set id = 2 where id = 1");
    reload(&rig, "t", 3);
    rig.configure("schema_changes = 'all'\n");
    rig.freshet("exceptions retry --all").expect(0);
    rig.assert_same(ROWS);
}

#[test]
#[ignore = "needs servers"]
fn values_that_a_reload_has_yet_to_bring_are_not_compared() {
    let rig = rig(Kind::Postgres, Kind::Postgres)
        .with_source("create table t (id int primary key deferrable, v text); insert into t values (1, 'a')");
    rig.freshet("run --once").expect(0);
    rig.source.run("alter table t add c float8 default random()");
    rig.source.run("update t set v = 'b'");
    rig.source.run("alter table t rename c to d");
    rig.source.run("update t set v = 'c'");
    rig.freshet("run --once").expect(3);
    assert_eq!(rig.exception_summaries()[0], "1 schema_change");
    rig.configure("schema_changes = 'all'\n");
    rig.freshet("exceptions retry --all").expect(0);
    rig.assert_same("select * from t");
}

#[test]
fn a_copied_row_follows_its_own_insert_out_of_an_exception() {
    let rig = rig(Kind::Sqlite, Kind::Sqlite);
    rig.configure("\n[[apply.warehouse.table]]\ntable = 't'\nshared = true\n");
    rig.target.run(&format!("{T}; insert into t values (9, 'theirs')"));
    let rig = rig.with_source(&format!(
        "{T}; create table o (id int primary key, v text); insert into o values (1, 'a')"
    ));
    rig.freshet("run --once").expect(0);

    rig.target.run("update o set v = 'damaged'");
    rig.source.run("update o set v = 'b'; insert into t values (1, 'ours')");
    rig.freshet("run --once").expect(3);
    // Capture reloads the table to bring the new column's values.
    rig.source.run("alter table t add c int default 7");
    rig.freshet("run --once").expect(3);

    rig.target.run("update o set v = 'a'");
    rig.freshet("exceptions retry --all").expect(0);
    assert_eq!(
        rig.target.rows("select * from t order by id"),
        ["1|ours|7", "9|theirs|NULL"]
    );
}

#[test]
fn a_polled_update_follows_its_rows_insert_out_of_an_exception() {
    let rig = rig(Kind::Sqlite, Kind::Sqlite).capturing(TIMESTAMP);
    rig.target
        .run("create table t (id int primary key, at int check (at <> 2)); insert into t values (9, 0)");
    let rig = rig.with_source("create table t (id int primary key, at int); insert into t values (1, 1)");
    rig.freshet("run --once").expect(0);
    rig.source.run("insert into t values (2, 2), (3, 3)");
    rig.freshet("run --once").expect(3);
    rig.source.run("update t set at = 4 where id = 3");
    rig.freshet("run --once").expect(3);

    rig.target.run(
        "create table mended (id int primary key, at int); insert into mended select * from t;
         drop table t; alter table mended rename to t",
    );
    rig.freshet("exceptions retry --all").expect(0);
    assert_eq!(
        rig.target.rows("select * from t order by id"),
        ["1|1", "2|2", "3|4", "9|0"]
    );
}

#[test]
fn a_reload_cures_an_exception_that_holds_a_new_column() {
    let rig = rig(Kind::Sqlite, Kind::Sqlite).with_source(TWO_TABLES);
    rig.freshet("run --once").expect(0);
    rig.target.run("update t set v = 'changed here' where id = 1");
    rig.source.run("update t set v = 'c' where id = 1");
    rig.freshet("run --once").expect(3);
    rig.source
        .run("update t set v = 'd' where id = 1; alter table t add c int");
    rig.freshet("setup").expect(0);
    rig.source.run("update t set c = 1");
    rig.freshet("run --once").expect(3);
    reload(&rig, "t", 0);
    rig.assert_same("select * from t order by id");
}

/// Leaves an exception that inserts row 3 of `t`. Then `t` is written without triggers, so that capture reloads it.
fn write_in_a_gap_behind_an_exception(rig: Rig, statement: &str) -> Rig {
    let rig = rig.with_source(TWO_TABLES);
    rig.freshet("run --once").expect(0);
    rig.target.run("update o set v = 'damaged'");
    rig.source.run("update o set v = 'b'; insert into t values (3, 'c')");
    rig.freshet("run --once").expect(3);
    for trigger in rig
        .source
        .rows("select name from sqlite_master where type = 'trigger' and tbl_name = 't'")
    {
        rig.source.run(&format!("drop trigger \"{trigger}\""));
    }
    rig.source.run(statement);
    rig
}

fn fix_and_retry(rig: &Rig) {
    rig.target.run("update o set v = 'a'");
    rig.freshet("exceptions retry --all").expect(0);
}

fn a_retry_brings_back_no_row_that_went_in_a_gap(target: Kind) {
    let rig = write_in_a_gap_behind_an_exception(rig(Kind::Sqlite, target), "delete from t where id = 3");
    rig.freshet("run --once")
        .expect(3)
        .says("will end when warehouse-1 is closed");
    fix_and_retry(&rig);
    assert_eq!(rig.target.rows(ROWS), ["1|a", "2|b"]);
}

fn a_retry_brings_back_no_row_of_a_shared_table_that_went_in_a_gap(target: Kind) {
    let rig = rig(Kind::Sqlite, target);
    rig.configure("\n[[apply.warehouse.table]]\ntable = 't'\nshared = true\n");
    rig.target.run(&format!("{T}; insert into t values (9, 'theirs')"));
    let rig = write_in_a_gap_behind_an_exception(rig, "delete from t where id = 3");
    rig.freshet("run --once").expect(3);
    fix_and_retry(&rig);
    assert_eq!(rig.target.rows(ROWS), ["1|a", "2|b", "9|theirs"]);
}

fn an_exception_about_a_living_row_does_not_delay_a_reload(target: Kind) {
    let rig = write_in_a_gap_behind_an_exception(rig(Kind::Sqlite, target), "delete from t where id = 2");
    rig.freshet("run --once").expect(3);
    assert_eq!(rig.target.rows(ROWS), ["1|a"]);
    fix_and_retry(&rig);
    assert_eq!(rig.target.rows(ROWS), ["1|a", "3|c"]);
}

#[test]
fn a_reload_cures_a_change_of_a_soft_deleting_table_that_waits_behind_a_failed_rule() {
    let rig = rig(Kind::Sqlite, Kind::Sqlite).with_source(TWO_TABLES);
    rig.configure("\n[[apply.warehouse.table]]\ntable = 't'\nmode = 'soft_delete'\n");
    rig.write(
        "apply.rhai",
        r#"transform("o", |row| { if row.v == "b" { throw "bad row" } row });"#,
    );
    rig.freshet("run --once").expect(0);
    rig.target.run("update t set v = 'changed here' where id = 1");
    rig.source
        .run("begin; update t set v = 'c' where id = 1; update o set v = 'b'; commit");
    rig.freshet("run --once").expect(3);
    reload(&rig, "t", 3);

    rig.write("apply.rhai", r#"include("*");"#);
    rig.freshet("exceptions retry --all").expect(0);
    assert_eq!(rig.target.rows(ROWS), ["1|c", "2|b"]);
}

#[test]
#[ignore = "needs servers"]
fn a_reload_cures_a_change_that_follows_a_rename_in_its_transaction() {
    let rig = rig(Kind::Postgres, Kind::Postgres).with_source(TWO_TABLES);
    rig.configure("schema_changes = 'all'\n");
    rig.freshet("run --once").expect(0);
    rig.target.run("update t set v = 'changed here' where id = 1");
    rig.source
        .run("begin; alter table t rename to u; update u set v = 'c' where id = 1; commit");
    rig.freshet("run --once").expect(3);
    reload(&rig, "u", 0);
    rig.assert_same("select * from u order by id");
}
