//! Indexes and foreign keys follow the rows, and large objects follow the rules.

use super::{arm, assert_same_schema, mirror_rig};
use crate::rig::wait_for;

const SHOP: &str = "
    create table customer (id int primary key, region text, photo oid, scans oid[]);
    create table orders (id int primary key, customer int constraint buyer references customer);
    create index by_customer on orders (customer);
    insert into customer values (1, 'EU', lo_from_bytea(11, 'one'), array[lo_from_bytea(12, 'scan')]),
                                (2, 'US', lo_from_bytea(21, 'secret'), null);
    insert into orders values (1, 1), (2, 2)";
/// The start of `md5('3')`.
const FIRST_FILLER: &str = "eccbc87e4b5ce2fe";
const IS_VALID: &str = "select convalidated from pg_constraint where conname = 'buyer'";

#[test]
#[ignore = "needs PostgreSQL"]
fn hidden_rows_leave_their_keys_not_valid_and_their_large_objects_behind() {
    let rig = mirror_rig().with_source(SHOP);
    rig.write(
        "capture.rhai",
        "include(\"*\"); exclude(\"customer\", |change| change.row.region == \"US\");",
    );
    rig.target.run("select lo_from_bytea(99, 'the target''s own')");
    let broken = "the foreign key buyer of orders is NOT VALID: some rows refer to rows that customer lacks";
    rig.freshet("run --once").expect(3).says(broken);
    rig.freshet("check").says(broken);
    assert_eq!(rig.target.rows(IS_VALID), ["f"]);
    let large_objects = "select oid from pg_largeobject_metadata order by 1";
    assert_eq!(rig.target.rows(large_objects), ["11", "12", "99"]);

    rig.source
        .run("delete from orders where id = 2; update customer set scans = null");
    rig.freshet("run --once");
    rig.freshet("run --once").expect(0);
    assert_eq!(rig.target.rows(IS_VALID), ["t"]);
    assert_eq!(rig.target.rows(large_objects), ["11", "99"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn indexes_survive_a_kill_and_a_migration_during_the_copy() {
    let mut rig = mirror_rig().with_source(&format!(
        "{SHOP}; alter table orders add filler text;
         insert into orders select n, 1, repeat(md5(n::text), 30) from generate_series(3, 6000) n"
    ));
    // Capture goes from commit to commit, until the stream has some of the rows.
    arm(&mut rig, "queue-after-commit.STOP");
    let mut capture = rig.start("freshet-capture");
    loop {
        wait_for("capture to commit", || capture.is_stopped());
        if rig.freshet("tail shop").stdout.contains(FIRST_FILLER) {
            break;
        }
        rig.write("queue-after-commit.STOP", "");
        capture.signal("CONT");
    }
    capture.kill();
    let readers = [rig.start("freshet-staging"), rig.start("freshet-apply")];
    wait_for("the first rows", || {
        rig.target.number("select count(*) from orders") > 0
    });
    drop(readers);
    assert_eq!(rig.target.rows("select to_regclass('by_customer')"), ["NULL"]);
    assert_eq!(rig.target.rows(IS_VALID), ["f"]);
    rig.freshet("check")
        .says("the index by_customer of orders is not built until the copy");

    rig.source.run("alter table orders rename customer to client");
    rig.write("index-built.KILL", "");
    assert_eq!(rig.start("freshet run --once").exit_code(), None);
    rig.freshet("run --once").expect(0);
    rig.freshet("reload orders").expect(0);
    rig.freshet("run --once").expect(0);
    rig.assert_same("select count(*), sum(client) from orders");
    assert_same_schema(&rig);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn old_rows_arrive_that_break_a_check_which_is_not_valid() {
    let rig = mirror_rig().with_source(
        "create domain amount as int;
         create table stock (id int primary key, count int, price amount) partition by range (id);
         create table first_stock partition of stock default;
         insert into stock values (1, -1, 1), (2, 2, -2), (3, 3, 3);
         alter table stock add constraint counted check (count > 0) not valid;
         alter domain amount add constraint priced check (value > 0) not valid;
         comment on constraint counted on stock is 'For new rows';
         comment on constraint priced on domain amount is 'For new prices';
         create table later_stock partition of stock for values from (10) to (20); insert into stock values (10, 1, 1)",
    );
    // The partition that is younger than the check has it as valid.
    let validity =
        "select conrelid::regclass::text, convalidated from pg_constraint where conname = 'counted' order by 1";
    rig.freshet("run --once").expect(0);
    rig.assert_same("select * from stock order by id");
    rig.assert_same(validity);

    rig.target.run("delete from stock");
    rig.freshet("reload stock").expect(0);
    rig.freshet("run --once").expect(0);
    rig.assert_same("select * from stock order by id");
    rig.assert_same(validity);

    rig.target.run("delete from stock");
    rig.freshet("compare --repair").expect(0);
    rig.assert_same("select * from stock order by id");
    rig.assert_same(validity);
    assert_same_schema(&rig);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_large_objects_of_a_hidden_table_stay_behind_when_that_is_dropped() {
    let rig = mirror_rig().with_source(
        "create table shown (id int primary key, scan oid); insert into shown values (1, lo_from_bytea(11, 'one'));
         create table hidden (id int primary key, scan oid); insert into hidden values (1, lo_from_bytea(21, 'two'))",
    );
    rig.write("capture.rhai", "include(\"*\"); exclude(\"hidden\");");
    rig.freshet("run --once").expect(0).says("large objects stay behind");
    rig.source.run("drop table hidden");
    rig.freshet("run --once").expect(0);
    assert_eq!(rig.target.rows("select oid from pg_largeobject_metadata"), ["11"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_event_trigger_that_logs_commands_adds_no_row_at_the_target() {
    let rig = mirror_rig();
    rig.source.run(
        "create table command (id serial primary key, tag text);
         create function log_command() returns event_trigger language plpgsql
             as 'begin insert into public.command (tag) values (tg_tag); end';
         create event trigger logger on ddl_command_end execute function log_command();
         alter event trigger logger enable always",
    );
    let remedy = "ALTER EVENT TRIGGER logger ENABLE";
    rig.freshet("setup").expect(1).says(remedy);
    rig.source.run(remedy);
    rig.freshet("setup").expect(0);
    rig.freshet("run --once").expect(0);
    rig.assert_same("select id, tag from command order by id");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_key_that_the_source_drops_is_no_longer_to_be_built() {
    let rig = mirror_rig().with_source(
        "create table customer (id int primary key); insert into customer values (1);
         create table visit (id int primary key, customer int constraint guest references customer)
             partition by range (id);
         create table first_visit partition of visit default; insert into visit values (1, 1)",
    );
    rig.write(
        "capture.rhai",
        "include(\"*\"); exclude(\"customer\", |change| change.row.id == 1);",
    );
    rig.freshet("run --once")
        .expect(3)
        .says("the foreign key guest of visit is not built");

    rig.source.run("alter table visit rename customer to client");
    rig.freshet("run --once")
        .expect(3)
        .says("add constraint guest FOREIGN KEY (client) REFERENCES customer(id)");

    rig.source.run("alter table visit drop constraint guest");
    rig.freshet("run --once").expect(0);
    assert_same_schema(&rig);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_check_that_reads_another_table_waits_for_its_rows() {
    // Whichever table is copied first, its check lacks the other's row.
    let rig = mirror_rig().with_source(
        "create table a (id int primary key); create table b (id int primary key);
         insert into a values (1); insert into b values (1);
         create function in_a(int) returns bool return $1 in (select id from a);
         create function in_b(int) returns bool return $1 in (select id from b);
         alter table a add constraint paired check (in_b(id)); alter table b add constraint paired check (in_a(id));
         comment on constraint paired on a is 'Both or neither'",
    );
    rig.freshet("run --once").expect(0);
    rig.assert_same("select * from a, b");
    assert_same_schema(&rig);
}
