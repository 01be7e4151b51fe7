//! `diff` and `timestamp`: the order of a poll, what their file holds, and tables that cannot be polled.
//! Also a queue that is put back from a backup, which only a poll can write on from.

mod history;
mod large;
mod order;
mod secrets;

use crate::rig::{DIFF, Rig, TIMESTAMP};

#[test]
fn a_value_that_is_ahead_hides_no_later_change_when_keys_are_never_compared() {
    let settings = "method = 'timestamp'\ntimestamp_column = 'at'\ninterval = '20ms'\noverlap = '0s'";
    let rig = Rig::sqlite()
        .capturing(&format!("{settings}\nkey_interval = 'never'"))
        .with_source(
            "pragma journal_mode = wal; create table t (id int primary key, at int);
         insert into t values (1, 1), (2, 1000), (3, 2)",
        );
    for _ in 0..2 {
        rig.freshet("run --once").expect(0);
    }
    rig.source
        .run("update t set at = 3 where id = 1; delete from t where id = 3");
    rig.freshet("run --once").expect(0);
    assert_eq!(rig.target.rows("select * from t order by id"), ["1|3", "2|1000", "3|2"]);

    let _run = rig.start("freshet run");
    for id in 4..6 {
        rig.source.run(&format!("insert into t values ({id}, {id})"));
        rig.wait_for_same("select * from t where id <> 3 order by id");
    }
}

#[test]
fn a_table_whose_rows_cannot_be_told_apart_waits_alone() {
    for method in [DIFF, TIMESTAMP] {
        let rig = Rig::sqlite().capturing(method);
        rig.configure("[[capture.shop.table]]\ntable = 'bad'\nkey = ['id']\n");
        let rig = rig.with_source(
            "pragma journal_mode = wal; create table bad (id int, at int); create table good (id int primary key, at int);
             insert into bad values (1, 1), (1, 2); insert into good values (0, 0)",
        );
        rig.freshet("run --once").expect(3).says("this table waits");
        let run = rig.start("freshet run");
        let problems = [
            (
                "insert into bad values (2, 3)",
                "two rows of main.bad have the same id",
                "delete from bad where at = 2",
            ),
            (
                "insert into bad values (null, 4), (3, 5)",
                "NULL in its key",
                "update bad set id = 4 where id is null",
            ),
        ];
        for (id, (bad_write, message, remedy)) in (1..).zip(problems) {
            rig.source.run(&format!(
                "begin; {bad_write}; insert into good values ({id}, {id}); commit"
            ));
            run.wait_for_log(message, 1);
            rig.wait_for_same("select * from good order by id");
            assert_eq!(rig.target.number("select count(*) from bad where id = 3"), 0);
            rig.source.run(remedy);
            rig.wait_for_same("select * from bad order by id");
        }
    }
}

#[test]
#[ignore = "needs servers"]
fn a_view_that_fails_waits_alone() {
    let rig = Rig::postgres_without_kafka().capturing(DIFF);
    rig.configure("[[capture.shop.table]]\ntable = 'a_view'\nkey = ['id']\n");
    let rig = rig.with_source(
        "create table t (id int primary key, n int); insert into t values (1, 1);
         create view a_view as select id, 6 / n as share from t",
    );
    let run = rig.start("freshet run");
    rig.wait_for_same("select * from a_view");
    rig.source.run("insert into t values (2, 0)");
    run.wait_for_log("public.a_view cannot be read", 1);
    rig.wait_for_same("select * from t order by id");
    rig.source.run("update t set n = 3");
    rig.wait_for_same("select * from a_view order by id");
}
