//! `freshet compare` between two PostgreSQL databases, where digests spare it most rows.

use serde_json::Value as Json;

use crate::rig::Rig;

const ROWS: u64 = 10_000;
/// A rule that changes nothing, but makes every row be read.
const READ_ALL_ROWS: &str = r#"subset("*", |row| true);"#;

/// The report without the counts of fetched rows, and those counts.
fn compare(rig: &Rig, exit_code: i32) -> (Json, Vec<u64>) {
    let mut report = rig.freshet("compare --json").expect(exit_code).json();
    let mut fetched_rows = Vec::new();
    for table in report["tables"].as_array_mut().unwrap() {
        fetched_rows.push(table["fetched_rows"].take().as_u64().unwrap());
    }
    // The target's values of an extra row are hidden where a filter may have excluded it.
    for difference in report["differences"].as_array_mut().unwrap() {
        if difference["kind"] == "extra" {
            difference["target"].take();
        }
    }
    (report, fetched_rows)
}

#[test]
#[ignore = "needs servers"]
fn digests_give_the_report_that_reading_all_rows_gives() {
    let rig = Rig::postgres_without_kafka().capturing("copy = false");
    // The two ends differ in the order of the columns, in their types, and in a collation.
    rig.source.run(
        "create table a (id int primary key, x text, y text, big bigint, amount numeric, ratio float8, span interval);
         create table b (code text, day date, n int, primary key (code, day));
         create table c (n int, note text)",
    );
    rig.target.run(
        "create table a (own int, y varchar, x text, id bigserial primary key, big bigint, amount numeric, ratio float8,
                         span interval);
         create table b (code text collate \"C\", day date, n int, primary key (code, day));
         create table c (n int, note text)",
    );
    for database in [&rig.source, &rig.target] {
        database.run(&format!(
            "insert into a (id, x, y, big, amount, ratio, span)
             select i, 'x' || i, '', 0, 1.0, 0.3, '1 month' from generate_series(1, {ROWS}) i;
             insert into b select 'é' || i, '2026-01-31', i from generate_series(1, {ROWS}) i;
             insert into c select i / 2, 'note' from generate_series(1, {ROWS}) i"
        ));
    }
    rig.freshet("setup").expect(0);
    rig.freshet("run --once").expect(0);
    let (equal, fetched_rows) = compare(&rig, 0);
    assert_eq!(fetched_rows, [0, 0, 0]);
    assert_eq!(equal["tables"][0]["source_rows"], ROWS);
    assert_eq!(equal["sequences"][0]["taken"], ROWS);

    // Each change is far from the others, so that no other makes its bucket differ.
    rig.target.run(
        "update a set y = null where id = 100;
         update a set x = y, y = x where id = 200;
         update a set x = 'x' || (601 - id) where id in (300, 301);
         update a set big = 4294967297 where id = 400;
         update a set big = null where id = 500;
         update a set amount = 1.00, own = 1 where id = 600;
         update a set ratio = 0.1::float8 + 0.2 where id = 700;
         update a set span = '30 days' where id = 800;
         delete from a where id = 900;
         update b set code = 'É1' where code = 'é1';
         delete from c where n = 7",
    );
    // Capture is stopped, so this change is on its way.
    rig.source.run("update a set big = 1 where id = 1000");
    let (by_digests, fetched_rows) = compare(&rig, 3);
    assert_eq!(by_digests["differences"].as_array().unwrap().len(), 13);
    assert_eq!(by_digests["tables"][0]["changing"], 1);
    assert!(fetched_rows.iter().all(|&count| count < ROWS), "{fetched_rows:?}");

    rig.write("apply.rhai", READ_ALL_ROWS);
    let (by_rows, fetched_rows) = compare(&rig, 3);
    assert!(fetched_rows.iter().all(|&count| count > ROWS), "{fetched_rows:?}");
    assert_eq!(by_digests, by_rows);

    rig.write("apply.rhai", r#"include("*");"#);
    rig.freshet("run --once").expect(0);
    rig.freshet("compare --repair").expect(0);
    rig.assert_same("select id, x, y, big, ratio, span::text from a order by id");
}
