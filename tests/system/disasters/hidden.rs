//! A stage that has lost its checkpoint lets no hidden data into its topics. Every secret here has `hush` in it.

use std::fs;

use crate::rig::{Kind, PIPELINE, Rig, TRIGGER, on_embedded_queue};

const TABLE: &str = "create table t (id int primary key, secret text); insert into t values (1, 'hush')";
const COPY: &str = "create table t_new (id int primary key, secret text); insert into t_new select * from t";
const RULE: &str = r#"drop_column("t", "secret");"#;
const BOTH_RULES: &str = r#"drop_column("t", "secret"); drop_column("t_new", "secret");"#;

#[track_caller]
fn assert_no_secret(rig: &Rig, stream: &str) {
    let records = rig.freshet(&format!("tail {stream}")).expect(0).stdout;
    assert!(!records.contains("hush"), "{stream} has a secret");
}

#[test]
fn without_an_apply_neither_a_start_nor_setup_nor_a_standby_sends_a_renamed_table() {
    let streams = PIPELINE.split("[apply.").next().unwrap();
    let rig = Rig::new(Kind::Sqlite, Kind::Sqlite, &on_embedded_queue(streams));
    rig.write("staging.rhai", r#"exclude("t");"#);
    let rig = rig.with_source(&format!("{TABLE}; create table open (id int primary key)"));
    rig.freshet("run --once").expect(0);
    rig.source.run("alter table t rename to moved");
    rig.delete_sqlite_file("freshet.queue");

    for command in ["run --once", "setup", "run --once"] {
        rig.freshet(command).expect(1).says("may have been renamed");
    }
    let mut standby = rig.start("freshet-capture --standby");
    standby.wait_for_log("may have been renamed", 1);
    assert_eq!(standby.exit_code(), Some(1));
    assert_no_secret(&rig, "outbound");

    rig.write("staging.rhai", r#"exclude("moved");"#);
    rig.source.run("insert into open values (1)");
    rig.shell("freshet setup; freshet recover").expect(0);
    rig.freshet("run --once").expect(0);
    rig.freshet("tail outbound").expect(0).says("open");
    assert_no_secret(&rig, "outbound");
}

/// `losing_log` is the SQL that takes the log away, with `PREFIX` for the topics' prefix.
fn a_lost_log_and_queue_are_no_first_start(source: Kind, settings: &str, losing_log: &str) {
    let streams = PIPELINE.split("[staging.").next().unwrap();
    let rig = Rig::new(source, Kind::Sqlite, &on_embedded_queue(streams)).capturing(settings);
    rig.write("capture.rhai", r#"exclude("t");"#);
    let rig = rig.with_source(&format!("{TABLE}; create table open (id int primary key)"));
    rig.source
        .run("insert into open values (1); alter table t rename to moved");
    rig.delete_sqlite_file("freshet.queue");
    rig.source.run(&losing_log.replace("PREFIX", &rig.name));

    rig.freshet("setup").expect(1).says("may have been renamed");
    rig.write("capture.rhai", r#"exclude("moved");"#);
    rig.freshet("setup").expect(0);
    rig.freshet("run --once").expect(0);
    rig.freshet("tail shop").expect(0).says("open");
    assert_no_secret(&rig, "shop");
}

#[test]
fn without_an_apply_the_triggers_tell_of_an_earlier_run() {
    a_lost_log_and_queue_are_no_first_start(Kind::Sqlite, TRIGGER, r#"drop table "freshet_shop:state""#);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn without_an_apply_the_publication_or_the_function_tells_of_an_earlier_run() {
    let drop_slot =
        "select pg_drop_replication_slot(slot_name) from pg_replication_slots where database = current_database()";
    a_lost_log_and_queue_are_no_first_start(Kind::Postgres, "", drop_slot);
    a_lost_log_and_queue_are_no_first_start(Kind::Postgres, TRIGGER, "drop table freshet.PREFIX_shop_commits");
}

#[test]
fn a_capture_and_setup_wait_for_a_target_that_does_not_answer() {
    let rig = Rig::sqlite();
    let config = fs::read_to_string(rig.path("freshet.toml")).unwrap();
    let with_broken_target = config.replace("${TARGET}", "sqlite:broken.db");
    rig.write("broken.db", &"This is no database. ".repeat(100));
    rig.write("capture.rhai", RULE);

    let rig = rig.with_source(&format!(
        "{TABLE}; create table twin (id int primary key, secret text); insert into twin values (1, 'public')"
    ));
    rig.freshet("run --once").expect(0);
    rig.source.run(COPY);
    rig.delete_sqlite_file("freshet.queue");

    rig.write("freshet.toml", &with_broken_target);
    let mut capture = rig.start("freshet-capture");
    capture.wait_for_log("`warehouse` does not say whether this is a first start", 2);
    capture.kill();
    // Without its change table, the source looks new too.
    for table in ["state", "layouts", "changes"] {
        rig.source.run(&format!(r#"drop table "freshet_shop:{table}""#));
    }
    rig.freshet("setup")
        .expect(1)
        .says("`warehouse` does not say whether this is a first start");
    rig.write("freshet.toml", &config);
    rig.freshet("setup").expect(1).says("main.t_new waits");

    rig.write("capture.rhai", BOTH_RULES);
    rig.freshet("setup").expect(0);
    rig.freshet("recover").expect(0);
    rig.freshet("run --once").expect(0);
    assert_eq!(rig.target.rows("select * from t_new"), ["1"]);
    rig.assert_same("select * from twin");
    assert_no_secret(&rig, "shop");
}

#[test]
fn a_staging_that_begins_anew_behind_a_trimmed_stream_holds_the_same_tables_back() {
    let streams = PIPELINE.split("[apply.").next().unwrap();
    let config = on_embedded_queue(streams).replace("[capture.shop]", "[capture.shop]\nkeep = '1ms'");
    let rig = Rig::new(Kind::Sqlite, Kind::Sqlite, &config);
    rig.write("staging.rhai", RULE);
    let rig = rig.with_source(TABLE);
    rig.freshet("run --once").expect(0);
    rig.source.run(COPY);
    rig.freshet("run --once").expect(3).says("main.t_new waits");

    rig.freshet("teardown outbound").expect(0);
    rig.freshet("run --once")
        .expect(3)
        .says("gets a copy of its own")
        .says("main.t_new waits");
    assert_no_secret(&rig, "outbound");

    rig.write("staging.rhai", BOTH_RULES);
    rig.freshet("run --once").expect(0);
    rig.freshet("tail outbound").expect(0).says("t_new");
    assert_no_secret(&rig, "outbound");
}
