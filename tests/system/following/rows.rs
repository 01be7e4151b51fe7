//! Migrations that could double or alter the target's rows.

use super::{assert_mirrored, mirroring};
use crate::publishing::{parsed, records};
use crate::rig::{Kind, PIPELINE, Rig};

#[test]
#[ignore = "needs servers"]
fn a_trigger_or_rule_that_acts_on_replicas_does_not_act_again_at_the_target() {
    let rig = mirroring(
        Rig::postgres_without_kafka(),
        "create table t (id int primary key); create table log (id int);
         create function note() returns trigger language plpgsql as 'begin insert into public.log values (new.id); return new; end'",
    );
    rig.source.run(
        "create trigger noted after insert on t for each row execute function note(); alter table t enable always trigger noted;
         create rule ignored as on insert to t do instead nothing; alter table t enable replica rule ignored;
         insert into t values (1)",
    );
    rig.freshet("run --once").expect(0);
    rig.assert_same("select * from t");
    rig.assert_same("select * from log");
    let report = rig.freshet("compare --schema").expect(3).stdout;
    assert!(report.contains("trigger noted on public.t differs in when it fires"));
    assert!(!report.contains("enable always"), "{report}");

    rig.source
        .run("alter table t enable trigger noted, disable rule ignored");
    rig.freshet("run --once").expect(0);
    assert_mirrored(&rig);
}

/// Here the descriptions of the objects go through Kafka, and through a staging that also publishes.
#[test]
#[ignore = "needs servers"]
fn a_new_column_gets_its_domains_default_only_where_the_source_gave_it() {
    let config = PIPELINE.replace("[apply.", "[staging.outbound.publish]\nschemas = false\n[apply.");
    let rig = mirroring(
        Rig::new(Kind::Postgres, Kind::Postgres, &config),
        "create domain optional as text default 'x'; create domain required as text not null default 'y';
         create table a (id int primary key); create table b (id int primary key); insert into a values (1); insert into b values (1)",
    );
    rig.source
        .run("alter table a add v optional default null; alter table b add v required");
    rig.source.run("create index by_v on a (v); insert into a values (2)");
    rig.freshet("run --once").expect(0);
    assert_eq!(rig.target.rows("select v from a order by id"), ["NULL", "NULL"]);
    assert_mirrored(&rig);

    rig.freshet("tail outbound").expect(0).says("index public.by_v");
    let events = records(&format!("{}.outbound.public.a", rig.name));
    let mut published = Vec::from_iter(
        events
            .iter()
            .map(|event| parsed(&event["payload"])["after"]["id"].as_i64()),
    );
    published.sort();
    assert_eq!(published, [Some(1), Some(2)]);
}

#[test]
#[ignore = "needs servers"]
fn tables_with_rows_are_attached_to_one_without_a_key() {
    let rig = mirroring(
        Rig::postgres_without_kafka(),
        "create table events (day int) partition by range (day); create table early (day int); insert into early values (1), (1)",
    );
    rig.source
        .run("alter table events attach partition early for values from (0) to (10); insert into events values (2)");
    rig.source
        .run("create table rest partition of events default; insert into events values (50)");
    rig.freshet("run --once").expect(0);
    assert_mirrored(&rig);

    rig.source.run("alter table events detach partition early");
    rig.source.run("insert into early values (3)");
    rig.source
        .run("alter table events attach partition early for values from (0) to (10)");
    rig.freshet("run --once").expect(0);
    assert_mirrored(&rig);
}

#[test]
#[ignore = "needs servers"]
fn a_running_capture_follows_a_table_into_a_parent_that_it_did_not_know() {
    let rig = mirroring(
        Rig::postgres_without_kafka(),
        "create table events (day int) partition by range (day); create table early (day int); insert into early values (1), (1)",
    );
    let mut run = rig.start("freshet run");
    rig.source
        .run("alter table events attach partition early for values from (0) to (10); insert into events values (2)");
    run.wait_for_log("copied public.events", 1);

    // The log has described the partition before the copy, and does not do so again.
    rig.source.run("insert into events values (3)");
    rig.wait_for_same("select day from events order by day");
    run.kill();
    rig.freshet("run --once").expect(0);
    assert_mirrored(&rig);
}
