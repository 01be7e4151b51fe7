//! A PostgreSQL backlog is read in bulk, and arrives exactly once however that ends.

use crate::rig::{PostgresServer, Rig, wait_for};

const IN_BULK: &str = "reading the log in bulk";
const BY_STREAM: &str = "going on by the stream";
/// The table has no key, so a doubled row would show.
const DIGEST: &str = "select count(*), sum(n), count(distinct at), max(note) from t";

/// On a shared server, the log of other tests would make the steps too sparse to go on with.
fn started_on(server: &PostgresServer) -> Rig {
    let mut rig = Rig::postgres_without_kafka();
    rig.source = server.database("postgres");
    let rig = rig.with_source("create table t (n int, at timestamptz, note text)");
    rig.freshet("run --once").expect(0);
    rig
}

/// Writes 28 MB of log, with one transaction that is open throughout. Most of it is messages that capture ignores.
fn write_backlog(rig: &Rig) {
    let long = rig.source.another_connection();
    long.run("begin; insert into t values (-1, now(), 'über')");
    rig.source.run(
        "do $$ begin for k in 1..280 loop
             insert into t select k * 10 + i, now(), 'naïve' from generate_series(1, 10) i;
             perform pg_logical_emit_message(false, 'padding', repeat('x', 100000));
             commit;
         end loop; end $$",
    );
    long.run("commit");
}

#[test]
#[ignore = "needs servers"]
fn a_backlog_arrives_once_after_a_step_that_fails_and_after_a_kill_between_steps() {
    let server = PostgresServer::new();
    let rig = started_on(&server);

    // The first step fits in memory, and the second needs a temporary file.
    rig.source
        .run("alter database postgres set work_mem = '8MB'; alter database postgres set temp_file_limit = '1MB'");
    write_backlog(&rig);
    rig.freshet("run --once").expect(0).says(BY_STREAM).says("[53400]");
    rig.assert_same(DIGEST);
    rig.source.run("alter database postgres reset temp_file_limit");

    write_backlog(&rig);
    rig.write("after-bulk-step.KILL", "");
    let mut command = rig.command("freshet-capture");
    command.env("FRESHET_CRASH_POINTS", rig.folder.path());
    assert_eq!(rig.background(&mut command).exit_code(), None);
    write_backlog(&rig);
    let written = rig.source.rows("select pg_current_wal_flush_lsn()").remove(0);
    let run = rig.freshet("run --once").expect(0).says(IN_BULK);
    assert!(!run.stderr.contains(BY_STREAM), "{}", run.stderr);
    rig.assert_same(DIGEST);
    let slots = format!(
        "select temporary, confirmed_flush_lsn >= '{written}' from pg_replication_slots
         where database = current_database()"
    );
    wait_for("the slot to advance, and its copies to go", || {
        rig.source.rows(&slots) == ["f|t"]
    });
}

#[test]
#[ignore = "needs servers"]
fn a_backlog_of_several_rounds_arrives_once() {
    let server = PostgresServer::new();
    let mut rig = started_on(&server);
    write_backlog(&rig);

    // Rounds follow each other until less than 16 MB is left. Nearly all end in the middle of a record.
    rig.write("bulk-round-bytes.LIMIT", "5000001");
    let folder = rig.folder.path().display().to_string();
    rig.variables.push(("FRESHET_CRASH_POINTS", folder));
    let run = rig.freshet("run --once").expect(0);
    assert!(run.stderr.matches(IN_BULK).count() >= 3, "{}", run.stderr);
    assert!(!run.stderr.contains(BY_STREAM), "{}", run.stderr);
    rig.assert_same(DIGEST);
}
