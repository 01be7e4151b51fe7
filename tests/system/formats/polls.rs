//! The state files of formats 2 and 3 still open, and no row in them is sent again. See `scripts/make-fixture-polls`.

use serde_json::{Value as Json, json};

use crate::rig::{Database, Rig, in_project};

const DIGESTS: &str = "select subject, hex(key), hex(digest) from rows order by 1, 2";

fn restored(sample: &str) -> Rig {
    let rig = Rig::sqlite();
    let fixture = in_project("tests/fixtures").join(sample);
    let config = std::fs::read_to_string(fixture.join("freshet.toml")).unwrap();
    rig.write("freshet.toml", &config);
    for file in ["source.db", "freshet.queue", "prices.state", "visits.state"] {
        Database::sqlite(rig.path(file)).run_file(&fixture.join(format!("{file}.sql")));
    }
    rig
}

fn changes(rig: &Rig, capture: &str) -> Vec<Json> {
    let lines = rig.freshet(&format!("tail {capture}")).json_lines().into_iter();
    lines
        .filter(|line| line["transaction"].as_str().is_some_and(|id| id != "copy"))
        .map(|line| json!([line["op"], line["old"], line["new"]]))
        .collect()
}

#[test]
fn a_poll_finds_only_what_has_changed_since_a_file_of_either_format() {
    for sample in ["polls-2", "polls-3"] {
        let rig = restored(sample);
        rig.source.run(
            "update price set n = 7 where id = 2; delete from price where id = 3; delete from log where rowid = 1;
             delete from visit where id = 1; insert into visit values (4, 4)",
        );
        rig.freshet("run --once").expect(0);
        let expected = [
            json!(["delete", {"id": 3, "n": 3}, null]),
            json!(["delete", {"n": 1}, null]),
            json!(["update", {"id": 2, "n": 2}, {"id": 2, "n": 7}]),
        ];
        assert_eq!(changes(&rig, "prices"), expected);
        let expected = [
            json!(["erase", {"id": 1}, null]),
            json!(["upsert", null, {"id": 4, "version": 4}]),
        ];
        assert_eq!(changes(&rig, "visits"), expected);
    }
}

#[test]
fn one_poll_gives_the_rows_of_format_2_their_digests() {
    let upgraded = restored("polls-2");
    upgraded.freshet("run --once").expect(0);
    let sample = restored("polls-3");
    for file in ["prices.state", "visits.state"] {
        let digests = |rig: &Rig| Database::sqlite(rig.path(file)).rows(DIGESTS);
        assert_eq!(digests(&upgraded), digests(&sample));
    }
}
