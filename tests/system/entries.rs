//! One entry fails, is torn down or gets another table, while the others go on.

use std::fs;

use crate::rig::{DIFF, Database, HttpServer, Rig, example, wait_for};

const TABLES: &str = "create table t (id int primary key, secret text); insert into t values (1, 'hunter2');
                      create table u (id int primary key, secret text); insert into u values (1, 'hunter2')";
const ALL: &str = "select id from t order by id";
const ARCHIVE: &str = "[apply.archive]\nfrom = 'shop'\ntarget = 'sqlite:archive.db'\nrules = 'archive.rhai'\n";

fn with_archive() -> (Rig, Database) {
    let rig = Rig::sqlite().capturing("keep = '1s'");
    rig.configure(ARCHIVE);
    rig.write("archive.rhai", "// No rules.");
    let archive = Database::sqlite(rig.path("archive.db"));
    (rig.with_source(TABLES), archive)
}

fn edit_config(rig: &Rig, from: &str, to: &str) {
    let text = fs::read_to_string(rig.path("freshet.toml")).unwrap();
    assert!(text.contains(from));
    rig.write("freshet.toml", &text.replace(from, to));
}

fn wait_for_warning(rig: &Rig, entry: &str, text: &str) {
    wait_for(text, || rig.status(entry)["warnings"].to_string().contains(text));
}

#[test]
fn a_failed_entry_shows_everywhere_and_the_others_go_on() {
    let (rig, archive) = with_archive();
    rig.write("archive.rhai", "include(");
    rig.freshet("run --once").expect(2).says("apply archive");
    rig.assert_same(ALL);
    assert_eq!(rig.status("archive")["state"], "failed");

    let mut run = HttpServer::start(&rig, "freshet run");
    run.process.wait_for_log("The other entries go on", 1);
    rig.source.run("insert into t (id) values (2)");
    rig.wait_for_same(ALL);
    let (code, response) = run.request("GET /ready", &[], "");
    assert!(code == 503 && response.contains("archive: failed"), "{response}");
    run.process.signal("TERM");
    assert_eq!(run.process.exit_code(), Some(2));

    let mut run = HttpServer::start(&rig, "freshet run");
    run.process.wait_for_log("The other entries go on", 1);
    rig.write("archive.rhai", "// Mended.");
    rig.freshet("resume archive").expect(0);
    wait_for("all entries to be ready", || run.code("/ready") == 200);
    wait_for("the archive's rows", || archive.number("select count(*) from t") == 2);
    run.process.signal("TERM");
    assert_eq!(run.process.exit_code(), Some(0));

    // The readers of a stream whose writer fails take what it has, and end.
    rig.freshet("pause warehouse").expect(0);
    rig.source.run("insert into t (id) values (3)");
    rig.freshet("run --once").expect(0);
    rig.freshet("resume warehouse").expect(0);
    rig.write("capture.rhai", "include(");
    rig.freshet("run --once").expect(2).says("capture shop");
    rig.assert_same(ALL);
}

#[test]
fn an_entry_is_torn_down_alone_and_holds_no_records_after_that() {
    let (rig, archive) = with_archive();
    rig.freshet("run --once").expect(0);
    rig.freshet("teardown archiv").expect(2).says("`archive`");
    rig.freshet("teardown shop archive")
        .expect(2)
        .says("`outbound` reads from `shop`");

    let _others = ["freshet-capture", "freshet-staging", "freshet-apply warehouse"].map(|line| rig.start(line));
    rig.source.run("insert into t (id) values (2)");
    rig.wait_for_same(ALL);
    rig.freshet("teardown warehouse").expect(1).says("is running");

    let queue = Database::sqlite(rig.path("freshet.queue"));
    let in_stream = format!("topic = '{}.shop'", rig.name);
    let end = queue.number(&format!("select next_offset from outlets where {in_stream}"));
    let held = format!("select count(*) from records where {in_stream} and offset < {end}");
    assert_ne!(queue.rows(&held), ["0"]);
    rig.shell(&example("teardown-one"))
        .expect(0)
        .says("archive: gave up its place");
    wait_for("the stream to be trimmed", || queue.rows(&held) == ["0"]);
    assert_eq!(archive.rows(ALL), ["1"]);

    rig.source.run("insert into t (id) values (3)");
    rig.wait_for_same(ALL);
}

#[test]
fn a_capture_whose_source_is_gone_is_torn_down_only_on_the_operators_word() {
    let mut rig = Rig::sqlite().with_source(TABLES);
    rig.freshet("run --once").expect(0);
    let installed = "select count(*) from sqlite_schema where name like 'freshet%'";
    let checkpoints = "select count(*) from freshet_checkpoints";

    let gone = format!("sqlite:{}", rig.path("gone.db").display());
    rig.variables.push(("SOURCE", gone));
    rig.freshet("teardown --force").expect(2).says("add --source-gone");
    rig.freshet("tail shop").expect(0).says("hunter2");
    assert_eq!(rig.target.rows(checkpoints), ["1"]);

    rig.freshet("teardown --source-gone")
        .expect(0)
        .says("Nothing was removed there")
        .says("`freshet teardown shop`")
        .says("shop: removed the topic");
    assert_eq!(rig.target.rows(checkpoints), ["0"]);
    assert_ne!(rig.source.rows(installed), ["0"]);

    // The source was only away. The option does not keep it from being cleaned.
    rig.variables.pop();
    rig.freshet("teardown shop --source-gone").expect(0);
    assert_eq!(rig.source.rows(installed), ["0"]);
}

fn a_table_is_added_to_a_running_capture(rig: Rig) {
    edit_config(&rig, r#"["*"]"#, r#"["t"]"#);
    let rig = rig.with_source(TABLES);
    let run = rig.start("freshet run");
    rig.wait_for_same(ALL);

    edit_config(&rig, r#"["t"]"#, r#"["t", "#);
    run.wait_for_log("shop: the last good configuration is in effect", 1);

    // Neither a rule nor a setting that is meant for the table may come too late.
    rig.write("staging.rhai", r#"drop_column("u", "#);
    edit_config(&rig, r#"["t", "#, r#"["t", "u"]"#);
    wait_for_warning(&rig, "shop", "the rule file of `outbound` is not in effect");
    edit_config(&rig, "[apply.warehouse]", "[apply.warehouse]\ntag = 'other'");
    rig.write("staging.rhai", r#"drop_column("u", "secret");"#);
    wait_for_warning(&rig, "warehouse", "`tag` of [apply.warehouse] has changed");
    wait_for_warning(&rig, "shop", "`warehouse` runs with an earlier configuration");
    assert!(rig.target.try_rows("select * from u").is_err());

    rig.configure("[[apply.warehouse.table]]\ntable = 'u'\nmode = 'soft_delete'\n");
    edit_config(&rig, "tag = 'other'", "");
    rig.wait_for_same("select id from u");
    assert!(rig.target.try_rows("select secret from u").is_err());
    rig.source.run("delete from u");
    wait_for("the soft delete", || {
        rig.target.number("select count(*) from u where freshet_deleted") == 1
    });
    assert_eq!(rig.status("shop")["warnings"].to_string(), "[]");

    edit_config(&rig, r#"["t", "u"]"#, r#"["u"]"#);
    run.wait_for_log("shop: the changed tables", 2);
    rig.source.run("insert into u (id) values (7)");
    rig.wait_for_same("select id from u where id = 7");
    rig.source.run("insert into t (id) values (8)");
    rig.source.run("insert into u (id) values (8)");
    rig.wait_for_same("select id from u where id = 8");
    assert_eq!(rig.target.rows("select count(*) from t where id = 8"), ["0"]);
}

#[test]
fn a_table_is_added_to_a_running_poll() {
    a_table_is_added_to_a_running_capture(Rig::sqlite().capturing(DIFF));
}

#[test]
#[ignore = "needs servers"]
fn a_table_is_added_to_a_running_capture_of_the_log() {
    a_table_is_added_to_a_running_capture(Rig::postgres_without_kafka());
}

#[test]
fn a_new_table_does_not_reach_an_entry_that_the_same_edit_has_removed() {
    let (rig, archive) = with_archive();
    edit_config(&rig, r#"["*"]"#, r#"["t"]"#);
    let _run = rig.start("freshet run");
    rig.wait_for_same(ALL);

    edit_config(&rig, ARCHIVE, "");
    edit_config(&rig, r#"["t"]"#, r#"["t", "u"]"#);
    wait_for_warning(&rig, "shop", "`archive` runs with an earlier configuration");
    assert!(archive.try_rows("select * from u").is_err());
}

#[test]
fn a_restarted_capture_keeps_a_new_table_from_an_entry_that_the_same_edit_has_removed() {
    let (rig, archive) = with_archive();
    edit_config(&rig, r#"["*"]"#, r#"["t"]"#);
    rig.freshet("run --once").expect(0);
    let _others = ["freshet-staging", "freshet-apply warehouse"].map(|line| rig.start(line));
    let mut removed = rig.start("freshet-apply archive");
    wait_for("the archive", || rig.status("archive")["state"] == "running");

    edit_config(&rig, ARCHIVE, "");
    edit_config(&rig, r#"["t"]"#, r#"["t", "u"]"#);
    let capture = rig.start("freshet-capture");
    capture.wait_for_log("because `archive` runs with an earlier configuration", 2);

    removed.signal("TERM");
    assert_eq!(removed.exit_code(), Some(0));
    rig.wait_for_same("select id from u");
    assert!(archive.try_rows("select * from u").is_err());
}

#[test]
fn a_failed_capture_that_is_resumed_still_holds_a_new_table_back() {
    let rig = Rig::sqlite();
    edit_config(&rig, r#"["*"]"#, r#"["t"]"#);
    let rig = rig.with_source(TABLES);
    rig.write("capture.rhai", "include(");
    let run = rig.start("freshet run");
    run.wait_for_log("The other entries go on", 1);
    wait_for("the staging", || rig.status("outbound")["state"] == "running");

    rig.write("staging.rhai", r#"drop_column("u", "#);
    edit_config(&rig, r#"["t"]"#, r#"["t", "u"]"#);
    run.wait_for_log("its changed tables wait", 1);
    rig.write("capture.rhai", "// Mended.");
    rig.freshet("resume shop").expect(0);
    rig.wait_for_same(ALL);
    wait_for_warning(&rig, "shop", "the rule file of `outbound` is not in effect");
    assert!(rig.target.try_rows("select * from u").is_err());

    rig.write("staging.rhai", r#"drop_column("u", "secret");"#);
    rig.wait_for_same("select id from u");
    assert!(rig.target.try_rows("select secret from u").is_err());
}

#[test]
fn running_entries_learn_that_the_way_back_has_been_added() {
    let rig = Rig::sqlite().with_source(TABLES);
    let run = rig.start("freshet run");
    rig.wait_for_same(ALL);

    rig.configure(
        "\n[capture.depot]\nsource = '${TARGET}'\ntables = ['t']\n\
         [apply.back]\nfrom = 'depot'\ntarget = '${SOURCE}'\n",
    );
    run.wait_for_log("warehouse: the changed tables or entries", 1);
    run.wait_for_log("shop: the changed tables or entries", 1);
    rig.source.run("insert into t (id) values (2)");
    rig.wait_for_same(ALL);

    // The other site's row may be on its way, so a reload must not take it for outdated.
    rig.target
        .run("insert into t (id) values (9); delete from t where id = 2");
    rig.freshet("reload t --capture shop").expect(0);
    wait_for("the reload", || {
        rig.target.number("select count(*) from t where id = 2") == 1
    });
    rig.source.run("insert into t (id) values (3)");
    wait_for("a later change", || {
        rig.target.number("select count(*) from t where id = 3") == 1
    });
    assert_eq!(rig.target.rows(ALL), ["1", "2", "3", "9"]);
}

#[test]
fn a_running_capture_keeps_records_for_a_reader_that_is_added_on_another_queue() {
    let rig = Rig::sqlite().capturing("keep = '1s'").with_source(TABLES);
    let run = rig.start("freshet run");
    rig.wait_for_same(ALL);

    rig.write("archive.rhai", "// No rules.");
    rig.configure(&format!("\n{ARCHIVE}queue = 'far'\n[queues.far]\nfile = 'far.queue'\n"));
    edit_config(&rig, r#"["*"]"#, r#"["t", "u"]"#);
    run.wait_for_log("shop: the changed tables", 1);
    let archive = Database::sqlite(rig.path("archive.db"));
    let has = |ids: &[&str]| archive.try_rows(ALL).is_ok_and(|found| found == ids);
    let mut apply = rig.start("freshet-apply archive");
    wait_for("the first copy", || has(&["1"]));
    apply.kill();

    // Each heartbeat is a record, and three of them take longer than `keep` and a round of trimming.
    rig.source.run("insert into t (id) values (2)");
    rig.wait_for_same(ALL);
    let queue = Database::sqlite(rig.path("freshet.queue"));
    let end = format!("select next_offset from outlets where topic = '{}.shop'", rig.name);
    let end_before = queue.number(&end);
    wait_for("three heartbeats", || queue.number(&end) >= end_before + 3);

    let _apply = rig.start("freshet-apply archive");
    wait_for("the change", || has(&["1", "2"]));
}

#[test]
fn an_apply_that_runs_again_after_its_teardown_repeats_nothing() {
    for keep in ["keep = '7d'", "keep = '1ms'"] {
        let rig = Rig::sqlite().capturing(keep);
        rig.configure(&format!(
            "\n{ARCHIVE}[[apply.archive.table]]\ntable = 'u'\nmode = 'history'\n"
        ));
        rig.write("archive.rhai", "// No rules.");
        let rig = rig.with_source(TABLES);
        rig.freshet("run --once").expect(0);
        rig.source
            .run("delete from t; insert into t (id) values (2); update u set secret = 'new'");
        rig.freshet("run --once").expect(0);

        rig.freshet("teardown archive").expect(0);
        rig.source.run("insert into t (id) values (3)");
        rig.freshet("run --once").expect(0);

        let archive = Database::sqlite(rig.path("archive.db"));
        assert_eq!(archive.rows(ALL), ["2", "3"]);
        let history = archive.rows("select freshet_op from u order by freshet_sequence");
        assert_eq!(history, ["copy", "update"]);

        rig.freshet("teardown").expect(0);
        assert_eq!(archive.rows("select count(*) from freshet_checkpoints"), ["0"]);
    }
}

#[test]
fn a_failed_entry_that_is_removed_no_longer_counts() {
    let (rig, _archive) = with_archive();
    rig.freshet("run --once").expect(0);
    rig.write("archive.rhai", "include(");
    let mut run = HttpServer::start(&rig, "freshet run");
    run.process.wait_for_log("The other entries go on", 1);
    assert_eq!(run.code("/ready"), 503);

    rig.freshet("teardown archive").expect(0);
    edit_config(&rig, ARCHIVE, "");
    wait_for("the process to be ready", || run.code("/ready") == 200);
    run.process.signal("TERM");
    assert_eq!(run.process.exit_code(), Some(0));
}

#[test]
fn a_capture_that_is_restarted_alone_still_holds_a_new_table_back() {
    let rig = Rig::sqlite();
    edit_config(&rig, r#"["*"]"#, r#"["t"]"#);
    let rig = rig.with_source(TABLES);
    rig.freshet("run --once").expect(0);
    let _readers = ["freshet-staging", "freshet-apply"].map(|line| rig.start(line));
    wait_for("the staging", || rig.status("outbound")["state"] == "running");

    rig.write("staging.rhai", r#"drop_column("u", "#);
    edit_config(&rig, r#"["t"]"#, r#"["t", "u"]"#);
    let capture = rig.start("freshet-capture");
    capture.wait_for_log("because the rule file of `outbound` is not in effect", 1);
    assert!(rig.target.try_rows("select * from u").is_err());

    rig.write("staging.rhai", r#"drop_column("u", "secret");"#);
    rig.wait_for_same("select id from u");
    assert!(rig.target.try_rows("select secret from u").is_err());
}
