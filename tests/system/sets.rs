//! Set-based apply: many rows go into PostgreSQL by array statements and `COPY`.

use crate::rig::{Process, Rig};

/// At the target, `how` is the start of the statement that has inserted the row, and `try` counts the inserts.
fn items() -> Rig {
    let rig = Rig::postgres_without_kafka()
        .with_source("create table item (id int primary key, note text, raw bytea, u uuid)");
    rig.target.run("create table item (id int primary key, note text, raw bytea, u uuid, how text default left(current_query(), 4), try serial)");
    rig.freshet("run --once").expect(0);
    rig
}

/// Only a target that has answered quickly gets a `COPY`, and a busy machine needs several chances to.
fn run_until_known_to_be_near(rig: &Rig) -> Process {
    rig.source.run("create table probe (id int primary key)");
    let run = rig.start("freshet run");
    for id in 0..15 {
        rig.source.run(&format!("insert into probe values ({id})"));
        rig.wait_for_same("select count(*) from probe");
    }
    run
}

const ITEMS: &str = "select id, note, raw from item order by id";

#[test]
#[ignore = "needs servers"]
fn many_new_rows_are_copied_with_every_character() {
    let rig = items();
    let _run = run_until_known_to_be_near(&rig);
    rig.source.run(
        r"insert into item select id, note, convert_to(note, 'UTF8') from generate_series(1, 3000) id,
          unnest((array[E'a\tb\nc\rd', '\N', '\.', E'\n\\.\n', '', 'é\', null])[id % 7 + 1 : id % 7 + 1]) note",
    );
    rig.wait_for_same(ITEMS);
    assert_eq!(rig.target.rows("select distinct how from item"), ["copy"]);
}

#[test]
#[ignore = "needs servers"]
fn plain_values_are_copied_in_binary_and_others_as_text() {
    let columns =
        "id int8 primary key, a int2, b int4, c bool, d float8, e char(3), f varchar(9), g numeric, h numeric(30, 9),
                   i date, j timestamp, k timestamptz(3), l uuid, m json, n jsonb, o time, p float4";
    let rig = Rig::postgres_without_kafka().with_source(&format!("create table t ({columns})"));
    rig.target
        .run(&format!("create table t ({columns}, how text default current_query())"));
    rig.freshet("run --once").expect(0);
    let _run = run_until_known_to_be_near(&rig);
    rig.source.run("create temporary table drawn (like t)");
    let draw = |first: i64| {
        format!(
            "truncate drawn; insert into drawn select id, id - 9000, nullif(id % 5, 0) * -99999, id % 2 = 0, 1e300 / id, id % 99, id,
                 round(((random() - 0.5) * 10 ^ (id % 40 - 20))::numeric, id % 23), (random() - 0.5) * 10 ^ (id % 30 - 9), at, at, at,
                 md5(id::text)::uuid, json_build_array(id, 'é'), jsonb_build_object('at', at), at::time, 1e30 / id
             from (select id, timestamp '0001-01-01' + random() * (id % 10) * interval '400000 days' + id % 3 * interval '0.05 s' as at
                   from generate_series({first}, {first} + 1999) id) drawn"
        )
    };
    let insert = "insert into t select * from drawn order by id";
    let odd = [
        "g = 'NaN'",
        "i = '0044-03-15 BC'",
        "j = 'infinity'",
        "k = '12026-01-01'",
    ];
    rig.source.run(&format!("select setseed(0.6); {}; {insert}", draw(1)));
    for (first, odd) in (2001..).step_by(2000).zip(odd) {
        rig.wait_for_same("select count(*) from t");
        rig.source.run(&format!(
            "{}; update drawn set {odd} where id = {first}; {insert}",
            draw(first)
        ));
    }
    rig.wait_for_same("select id, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p from t order by id");
    let formats = rig
        .target
        .rows("select substring(how from 'format (\\w+)'), count(*) from t where id <= 2000 or id % 2000 = 1 group by 1 order by 1");
    assert_eq!(formats, ["binary|2000", "text|4"]);
}

#[test]
#[ignore = "needs servers"]
fn a_copy_in_pieces_goes_on_as_text_and_is_undone_whole_if_a_row_fails() {
    let tables = ["odd", "rounded", "taken"];
    let create = tables.map(|table| format!("create table {table} (id int primary key, note text, amount numeric)"));
    let rig = Rig::postgres_without_kafka().with_source(&create.join(";"));
    for table in tables {
        rig.target.run(&format!(
            "create table {table} (id int primary key, note text, amount numeric(9, 2), how text default current_query())"
        ));
    }
    rig.freshet("run --once").expect(0);
    let _run = run_until_known_to_be_near(&rig);
    // The amount is in the second of three pieces.
    let insert = |table: &str, amount: &str| {
        rig.source.run(&format!(
            "insert into {table} select id, repeat('x', 50), case id when 1500 then '{amount}' else 1.25 end
             from generate_series(1, 2000) id"
        ));
        rig.source.run("insert into probe select min(id) - 1 from probe");
        rig.wait_for_same("select min(id) from probe");
    };

    insert("odd", "NaN");
    rig.assert_same("select id, note, amount from odd order by id");
    let formats = "select substring(how from 'format (\\w+)'), min(id), max(id) from odd group by 1 order by 1";
    assert_eq!(rig.target.rows(formats), ["binary|1|1499", "text|1500|2000"]);

    insert("rounded", "1.255");
    rig.target.run("insert into taken values (1)");
    insert("taken", "1.25");
    assert_eq!(rig.exception_summaries(), ["1 invalid_value", "2 row_exists"]);
    assert_eq!(rig.target.number("select count(*) from rounded"), 0);
    assert_eq!(rig.target.number("select count(*) from taken"), 1);
}

#[test]
#[ignore = "needs servers"]
fn a_taken_key_among_many_new_rows_is_a_conflict_like_any_other() {
    let rig = items();
    rig.target.run("insert into item values (2000, 'theirs')");
    rig.source
        .run("insert into item select generate_series(1, 3000), 'ours'");
    rig.freshet("run --once").expect(3);
    assert_eq!(
        (
            rig.exception_summaries(),
            rig.target.number("select count(*) from item")
        ),
        (vec!["1 row_exists".to_owned()], 1)
    );
    rig.configure("[[apply.warehouse.conflict]]\ntable = 'public.item'\nmethod = 'overwrite'\n");
    rig.freshet("exceptions retry --all").expect(0);
    rig.assert_same(ITEMS);
}

#[test]
#[ignore = "needs servers"]
fn a_conflict_undoes_no_other_row_unless_a_later_one_depends_on_it() {
    let rig = items();
    rig.configure("[[apply.warehouse.conflict]]\ntable = 'public.item'\nmethod = 'overwrite'\n");
    rig.target.run("insert into item values (50, 'theirs')");
    rig.source
        .run("insert into item select generate_series(1, 100), 'ours'");
    rig.freshet("run --once").expect(0);
    rig.assert_same(ITEMS);
    assert_eq!(rig.target.number("select max(try) from item"), 100);

    // The update's handler inserts the missing row, which must have gone again before the other takes its key.
    rig.target.run("delete from item where id = 1");
    rig.source.run(
        "update item set note = 'new' where id = 1; delete from item where id = 1; update item set id = 1 where id = 2",
    );
    rig.freshet("run --once").expect(0);
    rig.assert_same(ITEMS);
}
