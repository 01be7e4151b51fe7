//! What capture and apply do differently while they are far behind.

use crate::rig::Rig;

#[test]
#[ignore = "needs PostgreSQL"]
fn a_backlog_asks_the_catalog_only_about_the_tables_that_have_changed() {
    let rig = Rig::postgres_without_kafka()
        .capturing("event_trigger = false")
        .with_source(
            "create table plain (id int primary key, v int not null unique);
             create table loose (like plain including all);
             create table twins (like plain including all)",
        );
    rig.freshet("run --once").expect(0);

    rig.source
        .run("do $$ begin for i in 1..150 loop insert into plain values (i, i); commit; end loop; end $$");
    rig.source.run("alter table loose alter v drop not null");
    rig.source.run("alter table twins drop constraint twins_v_key");
    rig.source.run("insert into loose values (1, null)");
    rig.source.run("insert into twins values (1, 1), (2, 1)");

    let run = rig
        .shell("FRESHET_LOG=freshet_postgres=debug freshet run --once")
        .expect(0);
    let asked = ["plain", "loose", "twins"].map(|table| {
        let line = format!("asking the catalog about public.{table}");
        run.stderr.contains(&line)
    });
    assert_eq!(asked, [false, true, true], "{}", run.stderr);
    for table in ["plain", "loose", "twins"] {
        rig.assert_same(&format!("select * from {table} order by id"));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn batches_share_a_target_transaction_up_to_the_exception_that_fills_the_limit() {
    let mut rig = Rig::postgres_without_kafka().with_source("create table t (id int primary key, code int, note text)");
    rig.configure("max_open_exceptions = 2\nfire_triggers = true\n");
    // A slow machine must not end a transaction after its first batch.
    rig.write("backlog-milliseconds.LIMIT", "60000");
    let folder = rig.folder.path().display().to_string();
    rig.variables.push(("FRESHET_CRASH_POINTS", folder));
    rig.target.run(
        "create table t (id int primary key, code int unique deferrable initially deferred, note text,
                         written_in bigint default txid_current())",
    );
    rig.freshet("run --once").expect(0);

    // The first two transactions pause apply, so that the others wait in the queue.
    rig.target
        .run("insert into t values (-1, 1), (-2, 2), (-70, 70), (-130, 130)");
    rig.source.run(
        "do $$ begin for k in 1..150 loop
             if k = 100 then alter table t add extra int; end if;
             insert into t values (k, k, repeat('x', 100000));
             commit;
         end loop; end $$",
    );
    rig.freshet("run --once").expect(3);
    rig.target.run("delete from t where id in (-1, -2)");
    rig.freshet("exceptions retry --all").expect(0);

    rig.freshet("run --once").expect(3);
    assert_eq!(rig.exception_summaries(), ["3 constraint", "4 constraint"]);
    let written = rig.target.rows("select count(*), max(id) from t where id > 0");
    assert_eq!(written, ["128|129"]);
    // One batch has at most 32 of these rows.
    let most_rows = "select count(*) from t group by written_in order by 1 desc limit 1";
    assert!(rig.target.number(most_rows) > 32);

    rig.target.run("delete from t where id < 0");
    rig.freshet("exceptions retry --all").expect(0);
    rig.freshet("run --once").expect(0);
    rig.assert_same("select id, code, md5(note), extra from t order by id");
}
