//! Freshet does not harm the source.

use crate::rig::{Kind, PIPELINE, Rig, on_embedded_queue, wait_for};

fn slot(rig: &Rig, columns: &str) -> Vec<String> {
    rig.source.rows(&format!(
        "select {columns} from pg_replication_slots where database = '{}' and not temporary",
        rig.name
    ))
}

#[test]
#[ignore = "needs servers"]
fn no_update_or_delete_of_the_users_fails() {
    for method in ["", "event_trigger = false", "method = 'trigger'"] {
        writes_work_under(method);
    }
}

fn writes_work_under(settings: &str) {
    let rig = Rig::postgres_without_kafka().capturing(settings).with_source(
        "create table keyless (n int); create table deferred (n int primary key deferrable);
         create table no_identity (n int primary key); alter table no_identity replica identity nothing;
         create table computed (n int, twice int generated always as (n * 2) stored);
         create unlogged table scratch (n int);
         create table parted (n int) partition by list (n); create table parted_2 partition of parted for values in (2)",
    );
    let mut tables = vec![
        "keyless",
        "deferred",
        "no_identity",
        "computed",
        "scratch",
        "parted",
        "later",
    ];
    let version = rig.source.number("show server_version_num");
    // Somebody else's publications, under which a full replica identity would be refused.
    let is_redo = !settings.contains("method");
    if is_redo && version >= 150_000 {
        rig.source.run(
            "create table listed (n int primary key, secret int); create publication listing for table listed (n);
             create table derived (n int primary key, twice int generated always as (n * 2) stored);
             create publication plain for table derived",
        );
        rig.freshet("setup")
            .expect(0)
            .says("public.listed is in a publication with a column list");
        tables.extend(["listed", "derived"]);
    }
    if is_redo && version >= 180_000 {
        rig.source.run("create table virtual (n int, v int generated always as (n)); create table virtual_keyed (n int primary key, v int generated always as (n))");
        rig.freshet("setup").expect(0).says("public.virtual is not captured");
        rig.source
            .run("alter table no_identity add v int generated always as (n)");
        if settings.contains("event_trigger") {
            rig.freshet("setup").expect(0).says("takes updates again");
        }
        tables.extend(["virtual", "virtual_keyed"]);
    }
    rig.source
        .run("create table later (n int); create table parted_1 partition of parted for values in (1)");
    // Before capture has seen the new tables, and after.
    for _ in 0..2 {
        for table in &tables {
            let writes =
                format!("insert into {table} values (1); update {table} set n = 1; delete from {table} returning n");
            assert_eq!(rig.source.rows(&writes), ["1"]);
        }
        rig.freshet("run --once")
            .expect(0)
            .says("public.scratch is not captured");
    }
}

#[test]
#[ignore = "needs servers"]
fn setup_gives_way_to_a_long_transaction() {
    let rig = Rig::postgres();
    rig.source.run("create table busy (n int)");
    let long = rig.source.another_connection();
    long.run("begin; insert into busy values (1)");
    let mut setup = rig.start("freshet setup");
    // Were setup to wait for its lock, these would queue behind it and never return.
    wait_for("setup to give up", || {
        rig.source.run("update busy set n = n");
        !setup.is_running()
    });
    assert!(
        setup.exit_code() == Some(1) && setup.log().contains("holds a lock"),
        "{}",
        setup.log()
    );
    long.run("commit");
    rig.freshet("setup").expect(0);
}

#[test]
#[ignore = "needs servers"]
fn the_slot_advances_while_the_captured_tables_are_idle() {
    let rig = Rig::postgres().with_source("create table idle (id int primary key)");
    let _capture = rig.start("freshet-capture");
    rig.source.run("create table busy as select generate_series(1, 100000)");
    let written = rig.source.rows("select pg_current_wal_lsn()").remove(0);
    wait_for("the slot", || {
        slot(&rig, &format!("confirmed_flush_lsn >= '{written}'")) == ["t"]
    });
}

#[test]
#[ignore = "needs servers"]
fn the_connection_outlives_back_pressure_and_nothing_is_acknowledged_early() {
    let rig = Rig::new(Kind::Postgres, Kind::Postgres, &on_embedded_queue(PIPELINE));
    rig.source
        .run(&format!("alter database {} set wal_sender_timeout = '2s'", rig.name));
    let rig = rig.with_source("create table t (id int primary key, pad text)");
    let capture = rig.start("freshet-capture");
    capture.wait_for_log("running", 1);
    let reader = slot(&rig, "active_pid");

    let queue = crate::rig::Database::sqlite(rig.path("freshet.queue"));
    queue.run("begin immediate");
    let before = rig.source.rows("select pg_current_wal_insert_lsn(), now()").remove(0);
    let (lsn, time) = before.split_once('|').unwrap();
    rig.source
        .run("insert into t select i, repeat('x', 1000) from generate_series(1, 40000) i");
    let answered = format!(
        "select (reply_time > '{time}'::timestamptz + '6 s')::int from pg_stat_replication where pid = {}",
        reader[0]
    );
    wait_for("three timeouts' worth of answers", || {
        rig.source.rows(&answered)[0] == "1"
    });
    assert_eq!(
        slot(&rig, &format!("confirmed_flush_lsn <= '{lsn}'::pg_lsn + 1000000")),
        ["t"]
    );
    queue.run("rollback");
    wait_for("the rows", || rig.status("shop")["delivered"] == 40_000);
    assert_eq!(slot(&rig, "active_pid"), reader);
}
