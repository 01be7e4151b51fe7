//! Input past the stated limits, given to a process whose memory is capped.

use crate::rig::{CommandOutput, Kind, OracleServer, PIPELINE, Rig, SmallDisk, on_embedded_queue};

fn capped(rig: &Rig, mebibytes: u32, command: &str) -> CommandOutput {
    // Each thread's stack counts, so their number must not follow the machine's.
    rig.shell(&format!(
        "ulimit -d {}; export TOKIO_WORKER_THREADS=2; {command}",
        mebibytes << 10
    ))
}

#[test]
fn endless_files_and_requests_are_refused() {
    let rig = Rig::sqlite().with_source("create table t (id int primary key)");
    for command in [
        "freshet check -c /dev/zero",
        "ln -sf /dev/zero staging.rhai; freshet-staging",
        "freshet exceptions retry warehouse-1 --file /dev/zero",
        "ln -s /dev/zero apply.test.json; freshet rules test apply.rhai",
        "yes | freshet send shop",
    ] {
        capped(&rig, 256, command).expect(2).says("limit");
    }
}

#[test]
fn scripts_that_are_too_deep_too_long_or_too_greedy_are_refused() {
    let rig = Rig::sqlite();
    for (script, cause) in [
        (
            format!("let a = {}1{};", "(".repeat(100_000), ")".repeat(100_000)),
            "complexity",
        ),
        (format!("let a = {}1;", "1 + ".repeat(200_000)), "complexity"),
        (
            format!("let a = {}1{};", "[".repeat(100_000), "]".repeat(100_000)),
            "complexity",
        ),
        ("fn f() { f() } f();".to_owned(), "overflow"),
        ("loop {}".to_owned(), "operations"),
        ("let a = []; loop { a = [a]; }".to_owned(), "nested more than 128"),
        ("let s = \"x\"; loop { s += s; }".to_owned(), "too large"),
        ("let a = []; a.pad(2000000000, 0);".to_owned(), "too large"),
        ("let s = \"\"; s.pad(20000000000, 'x');".to_owned(), "too large"),
        ("for i in 0..9000 { exclude(`t${i}`); }".to_owned(), "5000"),
    ] {
        rig.write("capture.rhai", &script);
        capped(&rig, 1_500, "freshet check")
            .expect(2)
            .says("capture.rhai")
            .says(cause);
    }
}

#[test]
fn samples_that_are_too_deep_or_too_wide_are_refused() {
    let rig = Rig::sqlite();
    let columns = Vec::from_iter((0..50_000).map(|n| format!("\"c{n}\": 1"))).join(",");
    let deep = format!("\"a\": {}{}", "[".repeat(100_000), "]".repeat(100_000));
    rig.write("capture.rhai", "exclude(\"t\", |change| change.row.a.len() > 0);");
    for (row, cause) in [(columns, "5000 columns"), (deep, "nested more than 128")] {
        let change = format!(r#"{{"op": "insert", "table": "s.t", "new": {{{row}}}}}"#);
        rig.write(
            "capture.test.json",
            &format!(r#"{{"cases": [{{"change": {change}, "expect": null}}]}}"#),
        );
        let output = capped(&rig, 256, "freshet rules test capture.rhai").says(cause);
        assert!([1, 2].contains(&output.code));
    }
}

#[test]
fn a_row_past_the_limit_waits_for_a_rule_and_nothing_else_is_lost() {
    let rig = Rig::sqlite().with_source("create table t (id int primary key, body blob)");
    rig.freshet("run --once").expect(0);
    rig.source
        .run("insert into t values (1, zeroblob(253 << 20)), (2, x'01')");
    capped(&rig, 2_000, "freshet run --once")
        .expect(1)
        .says("main.t")
        .says("the limit is 252 MiB");
    rig.write("capture.rhai", "exclude(\"t\", |change| change.row.id == 1);");
    capped(&rig, 2_000, "freshet run --once").expect(0);
    assert_eq!(rig.target.rows("select * from t"), ["2|\\x01"]);
}

#[test]
#[ignore = "needs servers"]
fn a_full_spill_folder_holds_up_a_large_oracle_transaction_until_there_is_room() {
    let mut rig = Rig::new(
        Kind::Oracle(OracleServer::StandIn),
        Kind::Postgres,
        &on_embedded_queue(PIPELINE),
    )
    .with_source("create table t (id number(9) primary key, pad varchar2(4000))");
    rig.freshet("run --once").expect(0);
    let disk = SmallDisk::mount(rig.path("spill"), "64k");
    rig.variables.push(("TMPDIR", disk.0.display().to_string()));
    rig.source
        .run("insert into t select n, repeat('x', 3900) from generate_series(1, 7000) n");
    let run = rig.start("freshet run");
    run.wait_for_log("Make room in TMPDIR", 1);
    disk.resize("1g");
    rig.wait_for_same("select count(*) n, sum(id) total from t");
}

#[test]
fn a_full_temporary_folder_ends_a_comparison_before_it_repairs_anything() {
    let rig = Rig::sqlite().capturing("copy = false");
    for database in [&rig.source, &rig.target] {
        database.run(
            "create table a (id integer primary key); insert into a values (1), (2);
             create table b (id integer primary key, body blob);
             with recursive numbers (n) as (select 1 union all select n + 1 from numbers where n < 6000)
             insert into b select n, zeroblob(3500) from numbers",
        );
    }
    rig.freshet("setup").expect(0);
    rig.freshet("run --once").expect(0);
    // The rows of `b` make the sort write those of `a` too.
    let output = rig.shell("trap '' XFSZ; ulimit -f 4096; freshet compare --repair");
    let output = output.expect(1).says("Make room in TMPDIR");
    assert!(!output.stdout.contains("main.a"), "{}", output.stdout);
    assert_eq!(rig.target.rows("select id from a order by id"), ["1", "2"]);
    rig.freshet("compare").expect(0);
}
