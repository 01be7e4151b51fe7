//! What version 1 stored still opens.
//!
//! The fixture is a pipeline stopped with work in every store: changes in the source's change table, records in
//! both topics, one to be skipped, a copy that was cut short, a message that has been sent, a resolved conflict and an
//! open exception. `scripts/make-fixture` wrote it.

mod kafka;
mod polls;
mod postgres;

use crate::rig::{Database, Kind, OracleServer, PIPELINE, Rig, in_project, on_embedded_queue};

#[test]
fn a_pipeline_stopped_under_format_1_goes_on() {
    let rig = Rig::sqlite();
    let fixture = in_project("tests/fixtures/format-1");
    rig.write(
        "freshet.toml",
        &std::fs::read_to_string(fixture.join("freshet.toml")).unwrap(),
    );
    for file in [
        "source.db",
        "target.db",
        "freshet.queue",
        "prices.state",
        "visits.state",
    ] {
        Database::sqlite(rig.path(file)).run_file(&fixture.join(format!("{file}.sql")));
    }
    rig.source
        .run("update price set n = 7 where id = 2; insert into visit values (3, 3)");

    assert_eq!(rig.status("warehouse")["parked"], 1);
    rig.write(
        "capture.rhai",
        r#"exclude_message("note", |message| message.body == "kept");"#,
    );
    rig.freshet("run --once")
        .expect(3)
        .says("passed over, as `freshet skip` has asked");
    assert_eq!(rig.status("shop")["rules"][0]["matches"], 1);
    assert_eq!(rig.freshet("conflicts list --json").json()[0]["found"]["n"], 5);
    rig.assert_same("select * from item where id > 1 order by id");
    rig.assert_same("select id, length(pad) from wide order by id");
    for table in ["price", "visit"] {
        rig.assert_same(&format!("select * from {table} order by id"));
    }
    // Had a state file been lost, its table would have been copied again.
    assert_eq!(rig.freshet("tail prices").json_lines().last().unwrap()["old"]["n"], 2);
    let visits = rig.freshet("tail visits").json_lines();
    assert_eq!(
        Vec::from_iter(visits.iter().filter_map(|line| line["new"]["id"].as_i64())),
        [1, 2, 3]
    );
    let shown = rig.freshet("exceptions show warehouse-1 --json").expect(0).json();
    assert_eq!(
        (&shown["found"]["name"], &shown["changes"][0]["new"]["name"]),
        (&"theirs".into(), &"ours".into())
    );
    assert_eq!(rig.freshet("tail warehouse").json_lines().len(), 1);

    rig.source.run("update item set name = 'later' where id = 1");
    rig.freshet("run --once").expect(3);
    assert_eq!(rig.exception_summaries(), ["1 row_differs", "2 held [1]"]);
    rig.target.run("update item set name = 'first' where id = 1");
    rig.freshet("exceptions retry warehouse-1").expect(0);
    rig.assert_same("select * from item order by id");
}

#[test]
#[ignore = "needs servers"]
fn what_the_triggers_of_format_1_log_in_postgres_is_read() {
    let mut rig = Rig::postgres_without_kafka().capturing("method = 'trigger'");
    rig.variables.push(("PREFIX", "freshet".to_owned()));
    rig.source.run("create table item (id int primary key, name text)");
    rig.source.run_file(&in_project("tests/fixtures/format-1/triggers.sql"));
    rig.freshet("run --once").expect(0);
    rig.source
        .run("insert into item values (1, 'a'), (2, 'b'); update item set name = 'c' where id = 1");
    rig.source
        .run("alter table item add n int default 7; delete from item where id = 2");
    rig.freshet("run --once").expect(0);
    rig.assert_same("select * from item");
    let lines = rig.freshet("tail shop").json_lines();
    let ops = Vec::from_iter(lines.iter().filter_map(|line| line["op"].as_str()));
    assert!(
        ops.ends_with(&["insert", "insert", "update", "schema", "delete"]),
        "{ops:?}"
    );
}

#[test]
#[ignore = "needs servers"]
fn what_the_triggers_of_format_1_log_in_oracle_is_read() {
    let rig = Rig::new(
        Kind::Oracle(OracleServer::StandIn),
        Kind::Postgres,
        &on_embedded_queue(PIPELINE),
    );
    let mut rig = rig.capturing("method = 'trigger'");
    rig.variables.push(("PREFIX", "freshet".to_owned()));
    rig.source
        .run("create table item (id number(19) primary key, n number(19))");
    // The user, the table's id and the signature that follows from those are this server's own.
    let facts = |script: &str| {
        let mut facts = script
            .split_once(".nextval, ")
            .unwrap()
            .1
            .split(", ")
            .map(|fact| fact.trim_matches('\''));
        let id = facts.next().unwrap();
        let signature = facts.next().unwrap();
        [format!(" {id},"), signature.to_owned(), signature[..13].to_uppercase()]
    };
    let mut script = std::fs::read_to_string(in_project("tests/fixtures/format-1/oracle-triggers.sql")).unwrap();
    for (then, now) in facts(&script).iter().zip(facts(&rig.freshet("setup --print").stdout)) {
        script = script.replace(then, &now);
    }
    rig.source
        .oracle()
        .run_script(&script.replace("FIXTURE", &rig.name.to_uppercase()));
    rig.freshet("run --once").expect(0);
    rig.source
        .run("insert into item values (1, 1); insert into item values (2, 2); update item set n = 3");
    rig.source.run("delete from item where id = 2");
    rig.freshet("run --once").expect(0);
    rig.assert_same("select * from item");
    let lines = rig.freshet("tail shop").json_lines();
    let ops = Vec::from_iter(lines.iter().filter_map(|line| line["op"].as_str()));
    assert!(
        ops.ends_with(&["insert", "insert", "update", "update", "delete"]),
        "{ops:?}"
    );
}
