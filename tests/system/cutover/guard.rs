//! What a closed PostgreSQL source refuses, and what is handed over besides rows.

use super::{assert_refused, with_schema};
use crate::rig::{PostgresServer, Rig, wait_for};

const SCHEMA: &str = "
    create table item (id serial primary key, n int);
    create table quiet (id int generated always as identity primary key);
    create table part (id int primary key) partition by range (id);
    create table part_1 partition of part for values from (0) to (100);
    create unlogged table cache (id int primary key, v text);
    create sequence ticket increment -2 start -10; create sequence unused;
    create materialized view z_total as select sum(n) as n from item with no data;
    create view plain as select n from z_total;
    create materialized view a_double as select 2 * n as n from plain with no data";

#[test]
#[ignore = "needs servers"]
fn every_committed_write_arrives_and_every_later_one_is_refused() {
    let server = PostgresServer::new();
    server.restart_with("max_prepared_transactions = 2\nsynchronous_commit = off\nwal_writer_delay = 10s");
    let mut rig = Rig::postgres_without_kafka();
    server.database("postgres").run("create database shop");
    rig.source = server.database("shop");
    let rig = with_schema(rig, SCHEMA);
    rig.configure("schema_changes = 'all'");
    rig.source.run(
        "insert into item (n) values (1), (2), (3); delete from item where id = 3; insert into cache values (1, 'a');
         alter sequence unused restart 7; select nextval('ticket'), nextval('ticket'), lo_from_bytea(4711, 'a');
         refresh materialized view z_total; refresh materialized view a_double; create role visitor",
    );

    rig.write("cutover-prepared.STOP", "");
    let mut cutover = rig.start("freshet cutover --yes");
    wait_for("the preparation", || cutover.is_stopped());
    let [early, prepared, old_snapshot] = [(); 3].map(|()| rig.source.another_connection());
    early.run("begin; insert into item (n) values (10)");
    prepared.run("begin; insert into part values (1); prepare transaction 'late'");
    old_snapshot.run("begin isolation level repeatable read; select from item");
    rig.source.run(
        "create table newer (id int primary key); insert into newer values (1); insert into cache values (2, 'b')",
    );
    cutover.signal("CONT");

    wait_for("the stop", || rig.source.try_rows("delete from quiet").is_err());
    early.run("commit");
    let awaits_prepared =
        "select count(*) from pg_stat_activity where query like '%where gid = any%' and pid <> pg_backend_pid()";
    wait_for("the wait for the prepared transaction", || {
        rig.source.number(awaits_prepared) > 0
    });
    prepared.run("commit prepared 'late'");
    assert_eq!(cutover.exit_code(), Some(0));
    assert!(cutover.log().contains("Writes were off for"));

    for table in ["item", "part", "cache", "newer", "ticket", "unused"] {
        let columns = if matches!(table, "ticket" | "unused") {
            "last_value, is_called"
        } else {
            "*"
        };
        rig.assert_same(&format!("select {columns} from {table} order by 1"));
    }
    assert_eq!(rig.target.rows("select n from a_double"), ["26"]);
    assert_eq!(rig.target.rows("select nextval('item_id_seq')"), ["5"]);
    assert_eq!(
        rig.target
            .rows("select count(*) from pg_stats where tablename = 'item'"),
        ["2"]
    );

    assert_refused(&old_snapshot, "update item set n = 0");
    for write in [
        "insert into part_1 values (2)",
        "insert into part values (2)",
        "delete from newer",
        "update cache set v = 'c'",
        "truncate item",
        "copy quiet from '/dev/null'",
        "merge into item using (select 1) s (id) on s.id = item.id when matched then delete",
        "set local session_replication_role = replica; delete from item",
        "select set_config('freshet.tag', 'applied', true); delete from item",
        "create table afterwards as select 1",
        "alter table item disable trigger all",
        "drop table quiet",
    ] {
        assert_refused(&rig.source, write);
    }
    let large_object = "set local role visitor; select lo_create(0)";
    assert!(rig.source.try_rows(large_object).unwrap_err().contains("lo_create"));
    rig.source.run(
        "create temp table scratch (id serial primary key); insert into scratch default values; drop table scratch",
    );

    // The source stays closed through a teardown, and then nothing is left of the guard.
    assert_eq!(rig.status("shop")["cutover"], "done");
    rig.freshet("check").expect(0).says("has been cut over");
    assert_watch_keeps_its_connection(&rig);
    rig.freshet("teardown").expect(0).says("teardown --open");
    assert_refused(&rig.source, "delete from item");
    rig.freshet("teardown --open").expect(0);
    rig.source.run("delete from item");
    rig.source.run(large_object);
    let dump = rig.source.dump();
    assert!(!dump.contains("freshet") && !dump.contains("lo_put"), "{dump}");
}

/// The source must have been cut over. A connection that is lost is replaced.
fn assert_watch_keeps_its_connection(rig: &Rig) {
    const DONE: &str = r#""cutover":"done""#;
    const SESSIONS: &str =
        "from pg_stat_activity where datname = current_database() and application_name = 'freshet cutover'";
    let sessions = || rig.source.rows(&format!("select pid {SESSIONS}"));
    wait_for("the earlier commands' sessions to end", || sessions().is_empty());

    let watch = rig.start("freshet status --watch --json");
    watch.wait_for_log(DONE, 1);
    let first = sessions();
    assert_eq!(first.len(), 1);
    watch.wait_for_log(DONE, 2);
    assert_eq!(sessions(), first);

    rig.source
        .run(&format!("select pg_terminate_backend(pid, 5000) {SESSIONS}"));
    let readings = watch.log().matches(DONE).count();
    watch.wait_for_log(DONE, readings + 1);
}

#[test]
#[ignore = "needs servers"]
fn a_poll_is_drained_and_tables_outside_the_capture_stay_open() {
    let rig = Rig::postgres_without_kafka().capturing("method = 'diff'\ninterval = '1h'");
    let config = std::fs::read_to_string(rig.path("freshet.toml")).unwrap();
    rig.write("freshet.toml", &config.replace("[\"*\"]", "[\"sales.*\"]"));
    let rig = with_schema(
        rig,
        "create schema sales; create table parent (id int); create table sales.item (primary key (id)) inherits (parent);
         create table other (id int)",
    );
    rig.source.run("insert into sales.item values (1)");

    rig.write("cutover-prepared.STOP", "");
    let mut cutover = rig.start("freshet cutover --yes");
    wait_for("the preparation", || cutover.is_stopped());
    rig.source.run("insert into sales.item values (2)");
    let migration = rig.source.another_connection();
    migration.run("begin; create table sales.late (id int primary key)");
    rig.target.run("create table sales.late (id int primary key)");
    cutover.signal("CONT");
    wait_for("the stop", || {
        rig.source.try_rows("delete from sales.item where false").is_err()
    });
    let awaits_writer =
        "select count(*) from pg_stat_activity where datname = current_database() and pid <> pg_backend_pid()
         and query like '%virtualtransaction = any%'";
    wait_for("the wait for the migration", || rig.source.number(awaits_writer) > 0);
    migration.run("commit");
    assert_eq!(cutover.exit_code(), Some(0));
    assert!(cutover.log().contains("leaves out public.other"));
    assert_eq!(rig.target.rows("select id from sales.item order by 1"), ["1", "2"]);

    for write in [
        "delete from sales.item",
        "delete from parent",
        "delete from sales.late",
        "create table sales.newer (id int)",
        "alter table sales.item set schema public",
        "drop table sales.item",
    ] {
        assert_refused(&rig.source, write);
    }
    rig.source.run(
        "insert into other values (1); alter table other add n int; create table another (id int); drop table other",
    );
}

#[test]
#[ignore = "needs servers"]
fn a_mirror_logs_nothing_for_the_guard_but_all_that_a_user_does_meanwhile() {
    let mut rig = crate::mirror::mirror_rig();
    let folder = rig.folder.path().display().to_string();
    rig.variables.push(("FRESHET_CRASH_POINTS", folder));
    let rig = rig.with_source(
        "create table quiet (id int primary key); create table loud (id int primary key);
         create function react() returns event_trigger language plpgsql as $$ begin
             if current_query() like '%on public.loud for each statement%' then comment on table public.loud is 'seen'; end if;
         end $$;
         create event trigger reaction on ddl_command_end when tag in ('CREATE TRIGGER') execute function react()",
    );
    rig.freshet("run --once").expect(0);
    // A cutover silences ordinary event triggers.
    for database in [&rig.source, &rig.target] {
        database.run("alter event trigger reaction enable always");
    }
    rig.source
        .run("select pg_create_logical_replication_slot(current_database() || '_spy', 'test_decoding')");
    rig.write("cutover-installed.KILL", "");
    assert_eq!(rig.start("freshet cutover --yes").exit_code(), None);

    let mentions = |text: &str| {
        rig.source.number(&format!(
            "select count(*) from pg_logical_slot_peek_binary_changes(current_database() || '_spy', null, null)
             where position('{text}'::bytea in data) > 0"
        ))
    };
    assert_eq!(
        rig.source
            .number("select count(*) from pg_trigger where tgname like 'freshet_cutover%'"),
        2
    );
    assert_eq!(mentions("quiet"), 0);
    assert!(mentions("seen") > 0);
    rig.source
        .run("select pg_drop_replication_slot(current_database() || '_spy')");
}
