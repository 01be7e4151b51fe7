//! What capture does differently while it is far behind a PostgreSQL source.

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
