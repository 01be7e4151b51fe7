//! SQLite's schema in PostgreSQL. Where it can, a test lets SQLite itself say what is right.

use super::{assert_refused, attempt, columns, has_object, mirror_of};
use crate::rig::{DIFF, Kind, TIMESTAMP, in_project, wait_for};

const SHOP: &str = r#"
    pragma foreign_keys = off;
    create table Customer (
        Id integer primary key autoincrement,
        Email varchar(5) not null collate nocase unique,
        Born date, Joined datetime default current_timestamp, Seen datetime, Odd date,
        Vip boolean default 0 check (vip in (0, 1)),
        Note text default 'it''s', Score real default -1.5, Token text default (hex(randomblob(4))),
        constraint halves check (id / 2 >= 0));
    create table Orders (
        id integer primary key,
        customer integer constraint of_customer references customer on delete cascade deferrable initially deferred,
        lost integer references customer (id),
        code text, n int default '7', untyped unique, big text);
    create unique index one_open on orders (customer) where code = 'open';
    create index by_code on orders (lower(code), n desc);
    create index by_big on orders (big);
    create view vips as select * from customer where vip;
    create trigger noop after insert on orders begin select 1; end;
    insert into customer (id, email, born, joined, seen, odd) values
        (1, 'longer than five', '2024-02-29', '2024-01-01T10:00:00.5', '2024-01-01 10:00:00Z', '2023-02-29'),
        (9, 'gone', null, null, null, null);
    delete from customer where id = 9;
    insert into orders values (1, 1, 404, 'open', 1, 1, hex(randomblob(4000))), (2, 1, null, 'done', 2, '1', null)"#;

#[test]
#[ignore = "needs servers"]
fn the_schema_arrives_as_far_as_it_is_exact_and_the_rest_is_listed() {
    let rig = mirror_of(Kind::Sqlite);
    rig.source.run(SHOP);
    let mut setup = rig.freshet("setup").expect(0);
    for left in [
        "view main.vips",
        "trigger main.noop",
        "check halves of main.Customer: it divides",
        "default of column Token",
        "declared sizes (Email)",
        "foreign key (lost) of main.Orders: rows of the source break it",
        "unique key (untyped)",
        "index by_big",
    ] {
        setup = setup.says(&format!("left the {left}"));
    }
    assert_eq!(setup.stdout.matches("left the").count(), 9, "{}", setup.stdout);

    // This comes after the target has its tables, and before their first copy.
    rig.source.run("alter table orders add column Due date");
    rig.freshet("run --once").expect(0);
    assert_eq!(
        columns(&rig, "customer"),
        "id bigint, email text, born date, joined timestamp without time zone, seen timestamp with time zone, \
         odd text, vip boolean, note text, score double precision, token text"
    );
    assert!(columns(&rig, "orders").ends_with("big text, due date"));
    rig.freshet("compare").expect(0);

    let defaults = "insert into customer (email) values ('É')
        returning id, vip, note, score, joined = date_trunc('second', statement_timestamp() at time zone 'UTC')";
    assert_eq!(
        attempt(&rig, &format!("set local timezone = 'Asia/Tokyo'; {defaults}")),
        "10|f|it's|-1.5|t"
    );
    assert_eq!(
        attempt(&rig, "insert into orders (lost) values (5) returning id, n"),
        "3|7"
    );
    assert_eq!(attempt(&rig, "insert into customer (email) values ('É'), ('é')"), "");
    assert_refused(
        &rig,
        "insert into customer (email) values ('LONGER than five')",
        "customer_email_idx",
    );
    assert_refused(
        &rig,
        "insert into orders (customer, code) values (1, 'open')",
        "one_open",
    );
    let orphan = "insert into orders (customer) values (5)";
    assert_eq!(attempt(&rig, orphan), "");
    assert_refused(&rig, &format!("{orphan}; set constraints all immediate"), "of_customer");
    assert_eq!(attempt(&rig, "delete from customer; select count(*) from orders"), "0");

    // Each of these is something that PostgreSQL would read as a date.
    for (id, value) in [
        (20, "'today'"),
        (21, "20240229"),
        (22, "'2024-02-29 10:00'"),
        (23, "'02/03/2024'"),
    ] {
        rig.source.run(&format!(
            "insert into customer (id, email, born) values ({id}, '{id}', {value})"
        ));
        rig.freshet("run --once").expect(3);
    }
    assert_eq!(
        rig.exception_summaries(),
        [
            "1 invalid_value",
            "2 invalid_value",
            "3 invalid_value",
            "4 invalid_value"
        ]
    );
    rig.target.run("alter table customer alter born type text");
    rig.freshet("exceptions retry --all").expect(0);
    rig.freshet("reload main.Customer").expect(0);
    rig.freshet("run --once").expect(0);
    rig.assert_same("select id, born from customer order by id");

    rig.target
        .run("drop index by_code; alter table customer alter note set default 'other'");
    let drift = rig.freshet("compare --schema").expect(3);
    let drift = drift
        .says("by_code")
        .says("default of column Note")
        .says("view main.vips");
    let mend: Vec<_> = drift.stdout.lines().filter(|line| line.ends_with(';')).collect();
    rig.target.run(&mend.concat());
    rig.freshet("compare --schema").expect(0);
}

#[test]
#[ignore = "needs servers"]
fn a_translated_check_takes_exactly_the_rows_that_sqlite_takes() {
    let checks = [
        "n between -1 and 2",
        "not n in (1, null)",
        "t like 'A\\_%'",
        "t <> '' and length(trim(t)) > 1",
        "t = lower(t)",
        "upper(t) not in ('É', 'A')",
        "(n is null) = (t is null)",
        "case when n > 0 then t else 'a' end = 'a'",
        "ifnull(r, 0.1) <= 0.1 or abs(n) == 2",
        "d >= '2024-01-01'",
    ];
    let rows = [
        "null, null, null, null",
        "1, 'a', 0.1, '2024-01-01'",
        "2, 'A', 0.2, '2023-12-31'",
        "-2, 'é', 0.2, null",
        "3, 'É', 0.3, null",
        "0, '', null, null",
        "0, ' b ', null, null",
        "null, 'a\\x', null, null",
        "null, 'a_x', null, null",
    ];
    let rig = mirror_of(Kind::Sqlite);
    for (index, check) in checks.iter().enumerate() {
        rig.source.run(&format!(
            "create table t{index} (n int, t text, r real, d date, check ({check}))"
        ));
    }
    rig.freshet("setup").expect(0);
    for (index, check) in checks.iter().enumerate() {
        let inserts = rows.map(|row| format!("insert into t{index} values ({row})"));
        let at_source = inserts.each_ref().map(|insert| rig.source.try_rows(insert).is_ok());
        let at_target = inserts.each_ref().map(|insert| rig.target.try_rows(insert).is_ok());
        assert_eq!(at_source, at_target, "{check}");
        assert!(at_source.contains(&true) && at_source.contains(&false), "{check}");
    }
}

#[test]
#[ignore = "needs servers"]
fn later_migrations_arrive_with_nobodys_help() {
    let rig = mirror_of(Kind::Sqlite).with_source(
        "pragma foreign_keys = off;
         create table Item (id integer primary key, n int constraint small check (n < 10));
         create table Part (id integer primary key, item int constraint of_item references item);
         create index old on part (item);
         insert into item values (1, 1); insert into part values (1, 1)",
    );
    rig.target.run("create index own on item (n)");
    let run = rig.start("freshet run");
    rig.wait_for_same("select * from part");

    rig.source.run(
        "create table Later (id integer primary key, At datetime, n int default 3 constraint positive check (n > 0));
         insert into later values (5, '2024-01-01 10:00:00', 1);
         create table Loose (id integer primary key, untyped unique); insert into loose values (1, 1), (2, '1');
         alter table part add column Made date default '2024-01-01';
         drop index old; create index new on part (made)",
    );
    wait_for("the new objects", || {
        has_object(&rig, "positive") && has_object(&rig, "new")
    });
    assert_eq!(
        columns(&rig, "later"),
        "id bigint, at timestamp without time zone, n bigint"
    );
    assert_eq!(attempt(&rig, "insert into later default values returning id, n"), "6|3");
    assert_eq!(
        attempt(&rig, "insert into part (id) values (2) returning made"),
        "2024-01-01"
    );
    assert!(!has_object(&rig, "old") && has_object(&rig, "own"));
    rig.wait_for_same("select id from loose order by id");

    // This is how SQLite drops a constraint. Another table refers to the one that goes.
    rig.source.run(
        "begin; create table item_new (id integer primary key, n int constraint large check (n < 100));
         insert into item_new select * from item; drop table item; alter table item_new rename to Item;
         insert into item values (2, 50); commit",
    );
    rig.wait_for_same("select * from item order by id");
    wait_for("the rebuilt table's constraints", || {
        has_object(&rig, "large") && has_object(&rig, "of_item")
    });
    assert_eq!(rig.exceptions().len(), 0, "{}", run.log());
    rig.freshet("compare --schema").expect(0);
}

#[test]
#[ignore = "needs servers"]
fn rows_that_swap_unique_values_between_two_polls_arrive() {
    const SEATS: &str = "select id, place from seat order by id";
    for method in [DIFF, TIMESTAMP] {
        let rig = mirror_of(Kind::Sqlite).capturing(method).with_source(
            "create table seat (id integer primary key, place int not null unique, at int);
             create table ticket (id integer primary key, seat int references seat on delete cascade, at int);
             insert into seat values (1, 1, 1), (2, 2, 1), (3, 3, 1); insert into ticket values (1, 1, 1)",
        );
        rig.freshet("run --once").expect(0);
        assert!(has_object(&rig, "seat_place_key"));

        rig.source.run(
            "delete from seat where id = 3; update seat set place = -place; update seat set place = 3 + place, at = 2;
             insert into seat values (4, 3, 2)",
        );
        rig.freshet("run --once").expect(0);
        assert_eq!(rig.target.rows(SEATS), ["1|2", "2|1", "4|3"]);
        rig.assert_same("select * from ticket");

        // No order gets round a row of the target's own, and the attempt must leave nothing behind.
        rig.target.run("insert into seat values (9, 9, 0)");
        rig.source
            .run("update seat set place = 9, at = 3 where id = 1; update seat set place = 2, at = 3 where id = 2");
        rig.freshet("run --once").expect(3);
        assert_eq!(rig.exception_summaries(), ["1 constraint"]);
        assert_eq!(rig.target.rows(SEATS), ["1|2", "2|1", "4|3", "9|9"]);
    }
}

#[test]
#[ignore = "needs servers"]
fn a_stored_record_of_translated_objects_tells_them_from_the_users() {
    let rig = mirror_of(Kind::Sqlite);
    rig.target
        .run_file(&in_project("tests/fixtures/mirror/translated.v1.sql"));
    rig.target.run("create index own on item (code)");
    let translated = ["item_code_key", "small", "of_parent", "by_n"];
    assert!(translated.iter().all(|name| has_object(&rig, name)));

    // The source has lost those objects and the default since, and its rows break the constraints.
    let rig = rig.with_source(
        "create table item (id integer primary key, code text, n int, parent int, born date);
         insert into item values (1, 'a', 50, 7, 'soon'), (2, 'a', 50, 7, null)",
    );
    rig.freshet("run --once").expect(0);
    rig.assert_same("select * from item order by id");
    assert!(!translated.iter().any(|name| has_object(&rig, name)));
    assert_eq!(attempt(&rig, "insert into item default values returning n"), "NULL");
    assert!(has_object(&rig, "own"));
}

#[test]
#[ignore = "needs servers"]
fn no_object_shows_what_a_rule_hides_or_refuses_what_it_gives() {
    let rig = mirror_of(Kind::Sqlite);
    rig.write(
        "capture.rhai",
        r#"include("*"); exclude("secret"); subset("team", |row| row.id == 1);"#,
    );
    rig.write("staging.rhai", r#"transform("person", |row| { row.pin = "x"; row });"#);
    let rig = rig.with_source(
        "create table secret (id integer primary key, word text default 'hush');
         create table team (id integer primary key);
         create table person (id integer primary key, team int references team, age int check (age > 0),
                              pin text default 'hush' unique check (length(pin) = 4));
         insert into team values (1), (2); insert into person values (1, 1, 1, '1111'), (2, 2, 2, '2222')",
    );
    rig.freshet("run --once").expect(0);
    assert_eq!(rig.target.rows("select pin from person"), ["x", "x"]);
    assert!(!rig.target.dump().contains("hush"));
    assert_refused(&rig, "update person set age = 0", "person_age_check");
    let report = rig.freshet("compare --schema").expect(0);
    report
        .says("a rule changes or hides `pin`")
        .says("a rule filters the rows of main.team");

    // The index shows that the running process has read the schema before the rule comes.
    let _run = rig.start("freshet run");
    rig.source.run("create index by_team on person (team)");
    wait_for("the index", || has_object(&rig, "by_team"));
    let masks_age = r#"transform("person", |row| { row.pin = "x"; row.age = 0; row });"#;
    rig.write("staging.rhai", masks_age);
    wait_for("the drop of the check", || !has_object(&rig, "person_age_check"));
}

#[test]
#[ignore = "needs servers"]
fn names_that_the_target_would_cut_are_refused() {
    let long = "x".repeat(63);
    let rig = mirror_of(Kind::Sqlite);
    rig.source.run(&format!(
        "create table {long}a (id integer primary key); create table {long}b (id integer primary key);
         create table wide (id integer primary key, {long}c int)"
    ));
    let setup = rig.freshet("setup").expect(2);
    setup.says("would have one name").says("of main.wide has more than");
    assert!(!has_object(&rig, "wide"));

    rig.source.run(&format!("drop table {long}b; drop table wide"));
    rig.source.run(
        "create table t1 (code text primary key); insert into t1 values (null);
         create table t1_pkey (id integer primary key)",
    );
    rig.freshet("setup")
        .expect(0)
        .says("rows with NULL in the key column code");
    assert_eq!(columns(&rig, "t1_pkey"), "id bigint");
    rig.source.run("update t1 set code = 'a'");
    rig.freshet("run --once").expect(0);
    rig.source
        .run(&format!("create table {long}b (id integer primary key)"));
    rig.freshet("run --once").expect(3);
    rig.freshet("exceptions discard --all").expect(0);
    rig.freshet("cutover --yes").says("would have one name");
}

#[test]
#[ignore = "needs servers"]
fn without_mirror_a_date_stays_text_and_names_can_still_be_folded() {
    let rig = mirror_of(Kind::Sqlite);
    let config = std::fs::read_to_string(rig.path("freshet.toml")).unwrap();
    rig.write("freshet.toml", &config.replace("'mirror'", "'all'"));
    let rig = rig
        .with_source("create table T (D date default '2024-01-01', N int); insert into t values ('2024-01-01', 1.5)");
    rig.freshet("run --once").expect(0);
    assert_eq!(columns(&rig, "t"), "d text, n numeric");
    assert_eq!(attempt(&rig, "insert into t default values returning d"), "NULL");
}

#[test]
#[ignore = "needs servers"]
fn a_cutover_completes_the_schema_and_changes_find_their_way_back() {
    let rig = mirror_of(Kind::Sqlite).with_source(
        "create table Visit (Id integer primary key autoincrement, At datetime, Sent datetime, Guests int);
         insert into visit values (1, '2024-01-01T10:00:00.500', '2024-01-01T10:00:00.000Z', 1), (8, null, null, 1);
         delete from visit where id = 8",
    );
    rig.freshet("run --once").expect(0);
    rig.source
        .run("create index late on visit (guests); create view recent as select * from visit");
    rig.freshet("cutover --yes --reverse")
        .expect(0)
        .says("left the view main.recent");
    assert!(has_object(&rig, "late"));

    rig.target
        .run("update visit set guests = 2; insert into visit (at) values ('2024-02-01 09:00:00')");
    rig.freshet("-c freshet.reverse.toml run --once").expect(0);
    rig.assert_same("select id, guests from visit order by id");
    assert_eq!(
        rig.source.rows("select id, at from visit where id > 1"),
        ["9|2024-02-01 09:00:00"]
    );

    // The original pipeline must not take back what the application changes from now on.
    rig.target.run("drop index late");
    rig.freshet("run --once").expect(0);
    assert!(!has_object(&rig, "late"));
}

#[test]
#[ignore = "needs servers"]
fn a_table_that_waits_for_a_rule_is_told_from_drift() {
    let rig = mirror_of(Kind::Sqlite);
    rig.write("capture.rhai", r#"exclude("secret");"#);
    let rig =
        rig.with_source("create table t (id int primary key); create table secret (id int primary key, pin text)");
    rig.freshet("run --once").expect(0);
    rig.source.run("alter table secret rename to former");
    rig.freshet("run --once").expect(3);
    rig.freshet("compare --schema").expect(3).says("main.former waits");

    rig.write("capture.rhai", r#"exclude("former");"#);
    rig.freshet("run --once").expect(0);
    rig.freshet("compare --schema").expect(0);
}
