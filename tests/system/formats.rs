//! What version 1 stored still opens.
//!
//! The fixture is a pipeline stopped with work in every store: changes in the source's change table, records in
//! both topics, a copy that was cut short, a message that has been sent, a resolved conflict and an open exception.

use crate::rig::{Rig, in_project};

#[test]
fn a_pipeline_stopped_under_format_1_goes_on() {
    let rig = Rig::sqlite();
    let fixture = in_project("tests/fixtures/format-1");
    rig.write("freshet.toml", &std::fs::read_to_string(fixture.join("freshet.toml")).unwrap());
    rig.source.run_file(&fixture.join("source.sql"));
    rig.target.run_file(&fixture.join("target.sql"));
    crate::rig::Database::sqlite(rig.path("freshet.queue")).run_file(&fixture.join("queue.sql"));

    assert_eq!(rig.status("warehouse")["parked"], 1);
    rig.write("capture.rhai", r#"exclude_message("note", |message| message.body == "kept");"#);
    rig.freshet("run --once").expect(3);
    assert_eq!(rig.status("shop")["rules"][0]["matches"], 1);
    assert_eq!(rig.freshet("conflicts list --json").json()[0]["found"]["n"], 5);
    rig.assert_same("select * from item where id > 1 order by id");
    rig.assert_same("select id, length(pad) from wide order by id");
    let shown = rig.freshet("exceptions show warehouse-1 --json").expect(0).json();
    assert_eq!((&shown["found"]["name"], &shown["changes"][0]["new"]["name"]), (&"theirs".into(), &"ours".into()));
    assert_eq!(rig.freshet("tail warehouse").json_lines().len(), 1);

    rig.source.run("update item set name = 'later' where id = 1");
    rig.freshet("run --once").expect(3);
    assert_eq!(rig.queue(), ["1 row_differs", "2 held [1]"]);
    rig.target.run("update item set name = 'first' where id = 1");
    rig.freshet("exceptions retry warehouse-1").expect(0);
    rig.assert_same("select * from item order by id");
}
