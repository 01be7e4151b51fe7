//! `freshet compare`, beyond the shared suite.

use serde_json::Value as Json;

use crate::rig::{Kind, PIPELINE, Rig, example, on_embedded_queue, wait_for};
use crate::topologies::network;

fn differences(report: &Json) -> Vec<String> {
    let told =
        |one: &Json| format!("{} {} {} {}", one["kind"], one["table"], one["key"], one["columns"]).replace('"', "");
    report["differences"].as_array().unwrap().iter().map(told).collect()
}

#[test]
#[ignore = "needs servers"]
fn it_finds_exactly_three_differences_in_a_large_table_under_load() {
    let rig = Rig::postgres().capturing("copy = false");
    for database in [&rig.source, &rig.target] {
        assert!(
            database
                .program("pgbench")
                .args(["-i", "-q", "-s", "1", "-I", "dtGp"])
                .output()
                .unwrap()
                .status
                .success()
        );
    }
    // Rows that pgbench never touches, so that they cause no exception, and a column of a row that it touches all the time.
    rig.source.run("insert into pgbench_accounts values (-1, 1, 0)");
    rig.target
        .run("insert into pgbench_accounts values (-2, 1, 0); update pgbench_branches set filler = 'odd'");
    rig.configure("[[apply.warehouse.table]]\ntable = 'pgbench_branches'\ncompare_old_values = false");
    rig.freshet("setup").expect(0);
    let _run = rig.start("freshet run");
    let _pgbench = rig.background(
        rig.source
            .program("pgbench")
            .args(["-n", "-c", "2", "-R", "50", "-T", "900"]),
    );
    wait_for("the load", || {
        rig.target.number("select count(*) from pgbench_history") > 10
    });
    let report = rig.freshet("compare --json").expect(3).json();
    let expected = [
        "extra public.pgbench_accounts {aid:-2} []",
        "missing public.pgbench_accounts {aid:-1} []",
        "differing public.pgbench_branches {bid:1} [filler]",
    ];
    assert_eq!(differences(&report), expected);
    let accounts = &report["tables"][0];
    assert_eq!(
        (&accounts["source_rows"], &accounts["changing"]),
        (&100_001.into(), &0.into())
    );
}

#[test]
#[ignore = "needs servers"]
fn it_goes_through_the_rules_and_across_kinds() {
    let rig = Rig::new(Kind::Postgres, Kind::Sqlite, &on_embedded_queue(PIPELINE));
    rig.write("capture.rhai", r#"include("log"); subset("t", |row| row.id < 9); transform("t", |row| { row.name = row.name.to_upper(); row.seen = now(); row });"#);
    rig.write(
        "apply.rhai",
        r#"rename_table("t", "u"); rename_column("t", "name", "title"); add_column("t", "loaded", now());"#,
    );
    rig.target.run("create table u (id integer, part text, title text, price numeric, ratio text, yes boolean, raw blob, seen text not null, loaded, own, primary key (id, part))");
    let rig = rig.with_source(
        "create table t (id int, part text, name text, price numeric(6, 2), ratio float8, yes bool, raw bytea, seen timestamptz, primary key (id, part));
         insert into t select i, 'É', 'n', 1.50 * i, 0.1::float8 + 0.2, true, '\\x00', null from generate_series(1, 9) i;
         create table log (n int); insert into log values (1), (1), (1), (2)",
    );
    rig.freshet("run --once").expect(0);
    rig.freshet("compare").expect(0);
    rig.target.run(
        "update u set price = 1.51, title = 'n', own = 1 where id = 1; delete from u where id = 2;
         delete from log where rowid in (select rowid from log where n = 1 limit 2); insert into log values (2)",
    );
    let expected = [
        "extra main.log {n:2} []",
        "missing main.log {n:1} []",
        "missing main.log {n:1} []",
        "differing main.u {id:1,part:É} [title,price]",
        "missing main.u {id:2,part:É} []",
    ];
    assert_eq!(differences(&rig.freshet("compare --json").expect(3).json()), expected);
    assert_eq!(
        differences(&rig.freshet("compare public.t --json").expect(3).json()),
        expected[3..]
    );
    rig.freshet("compare nothing").expect(2);
    rig.freshet("compare --repair").expect(0);
    rig.freshet("compare").expect(0);
    rig.source.run("update t set price = 0");
    rig.freshet("run --once").expect(0);
    rig.target.run("alter table u drop column raw");
    rig.freshet("compare").expect(3).says("the target lacks raw");
}

#[test]
#[ignore = "needs servers"]
fn the_page_on_reloading_and_comparing() {
    let rig = Rig::postgres_without_kafka();
    let tables = "create table customer (id serial primary key, credit int); create table orders (id int generated always as identity primary key)";
    rig.target.run(tables);
    let rig = rig.with_source(&format!(
        "{tables}; insert into customer (credit) values (1), (2), (3); delete from customer where id = 3"
    ));
    rig.shell(&example("reload-command")).expect(0);
    rig.freshet("run --once").expect(0);
    rig.target.run("update customer set credit = 0 where id = 2");
    let command = example("compare-command");
    let shown = example("compare-output");
    assert_eq!(rig.shell(&command).stdout, shown);
    rig.shell(&example("compare-repair"))
        .expect(0)
        .says("has been advanced");
    assert_eq!(
        rig.target.rows("insert into customer (credit) values (0) returning id"),
        ["4"]
    );
}

fn a_repair_does_not_replicate_back(kind: Kind, method: &str) {
    let entries = example("two-way-config").replace("copy = false", &format!("copy = false\n{method}"));
    let rig = network(&entries, kind);
    rig.source
        .run("create table t (id integer primary key, n integer); insert into t values (1, 1), (2, 2)");
    rig.target
        .run("create table t (id integer primary key, n integer); insert into t values (1, 9), (3, 3)");
    rig.freshet("setup").expect(0);
    rig.freshet("run --once").expect(0);
    rig.freshet("reload t").expect(2).says("--capture");
    rig.freshet("compare --repair").expect(2).says("--apply");
    rig.freshet("compare --repair --apply to_west").expect(0);
    rig.source.run("alter table t add note text");
    for _ in 0..2 {
        rig.freshet("run --once").expect(0);
    }
    assert_eq!(rig.source.rows("select id, n from t order by id"), ["1|1", "2|2"]);
    assert_eq!(rig.target.rows("select * from t order by id"), ["1|1|NULL", "2|2|NULL"]);
    // On SQLite, a copy brings the values of the new column. The repair's writes must not be among the changes.
    let mut sent = rig.freshet("tail west").expect(0).json_lines();
    sent.retain(|line| !line["new"].is_null() && line["transaction"] != "copy");
    assert!(sent.is_empty(), "{sent:#?}");
}

#[test]
fn a_repair_does_not_replicate_back_on_sqlite() {
    a_repair_does_not_replicate_back(Kind::Sqlite, "");
}

#[test]
#[ignore = "needs servers"]
fn a_repair_does_not_replicate_back_on_postgres() {
    for method in ["", "method = 'trigger'"] {
        a_repair_does_not_replicate_back(Kind::Postgres, method);
    }
}

#[test]
fn a_row_behind_an_exception_is_reported_and_not_repaired() {
    let rig = Rig::sqlite().with_source("create table t (id integer primary key, n); insert into t values (1, 1)");
    rig.freshet("compare").expect(1).says("freshet run --once");
    rig.freshet("run --once").expect(0);
    rig.target.run("update t set n = 9");
    rig.source.run("update t set n = 2");
    rig.freshet("run --once").expect(3);
    rig.freshet("compare --repair")
        .expect(3)
        .says("the exception warehouse-1 is about this row");
    rig.freshet("exceptions discard --all").expect(0);
    rig.freshet("compare --repair").expect(0);
    rig.assert_same("select * from t");
}

#[test]
fn a_history_and_what_a_handler_writes_are_left_alone() {
    let rig = Rig::sqlite();
    rig.configure("[[apply.warehouse.table]]\ntable = 'past'\nmode = 'history'");
    rig.write("apply.rhai", r#"dml_handler("own", |change| ());"#);
    let rig = rig.with_source(
        "create table past (id integer primary key); create table own (id integer primary key);
         insert into past values (1); insert into own values (1)",
    );
    rig.freshet("run --once").expect(0);
    rig.freshet("compare --repair")
        .expect(1)
        .says("it is a history")
        .says("a DML handler decides");
    assert_eq!(
        rig.target.rows("select (select count(*) from own), count(*) from past"),
        ["0|1"]
    );
}

#[test]
#[ignore = "needs servers"]
fn a_sequence_is_followed_through_a_rename_and_a_misspelt_table_is_refused() {
    let rig = Rig::postgres_without_kafka().with_source(
        "create table t (id serial primary key); insert into t default values; select setval('t_id_seq', 10)",
    );
    rig.write("staging.rhai", r#"rename_column("t", "id", "own");"#);
    rig.target.run("create table t (own serial primary key)");
    rig.freshet("run --once").expect(0);
    rig.freshet("compare t tt").expect(2).says("tt`: no table");
    rig.freshet("compare --repair").expect(0);
    assert_eq!(rig.target.number("select nextval('t_own_seq')"), 11);
}

#[test]
fn long_values_are_compared_to_their_ends_and_shown_whole_only_in_json() {
    let rig = Rig::sqlite().with_source(
        "create table t (id integer primary key, note text, raw blob);
         insert into t values (1, printf('%.*c', 300000, 'a') || 'b', unhex(printf('%.*c', 40000, 'f')));
         insert into t select 2, note, raw from t",
    );
    rig.freshet("run --once").expect(0);
    rig.target
        .run("update t set note = replace(note, 'b', 'c') where id = 2");

    let shown = rig.freshet("compare").expect(3).says("a... (300001 bytes)");
    assert!(shown.stdout.len() < 1_000);
    let report = rig.freshet("compare --json").expect(3).json();
    assert_eq!(differences(&report), ["differing main.t {id:2} [note]"]);
    let target = &report["differences"][0]["target"];
    assert!(target["note"] == "a".repeat(300_000) + "c");
    assert!(target["raw"] == format!("\\x{}", "f".repeat(40_000)));

    rig.freshet("compare --repair").expect(0);
    rig.assert_same("select id, length(note), substr(note, -1) from t order by id");
}
