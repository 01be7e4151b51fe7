//! The statements by which apply writes PostgreSQL: the cheaper forms are taken, and give the same rows.

use crate::rig::Rig;

/// The target's table `seen` gets the statement that has written each row of `t`. Unlike a trigger, a check leaves the
/// table fit for bulk statements.
fn watched() -> Rig {
    let table = "create table t (id int primary key, amount numeric(9, 2), at timestamp, u uuid)";
    let rig = Rig::postgres_without_kafka().with_source(&format!(
        "{table}; insert into t select id, id, '2026-01-01', md5(id::text)::uuid from generate_series(1, 300) id"
    ));
    rig.target.run(&format!(
        "{table}; create table seen (turn serial, id int, how text);
         create function note(int) returns bool language sql as
             'insert into public.seen (id, how) values ($1, current_query()) returning true';
         alter table t add check (note(id))"
    ));
    rig.freshet("run --once").expect(0);
    rig
}

fn replicate(rig: &Rig, changes: &str) {
    rig.target.run("truncate seen");
    rig.source.run(changes);
    rig.freshet("run --once").expect(0);
    rig.assert_same("select * from t order by id");
}

/// Says for each statement whether it has this text.
fn statements_have(rig: &Rig, text: &str) -> Vec<String> {
    rig.target.rows(&format!(
        "select (strpos(how, '{text}') > 0)::text from seen group by how"
    ))
}

#[test]
#[ignore = "needs servers"]
fn a_column_goes_in_its_own_type_unless_one_of_its_values_needs_text() {
    let rig = watched();
    replicate(&rig, "update t set amount = -amount / 7 where id < 9");
    assert_eq!(statements_have(&rig, "text[]"), ["false"]);

    replicate(
        &rig,
        "update t set amount = case id when 1 then 'NaN'::numeric else 0 end, at = null where id < 9",
    );
    assert_eq!(statements_have(&rig, "text[]"), ["true"]);
    assert_eq!(statements_have(&rig, "uuid[]"), ["true"]);
}

#[test]
#[ignore = "needs servers"]
fn updates_go_in_key_order_unless_they_may_pass_on_a_unique_value() {
    let rig = watched();
    let updates = "update t set amount = -amount where id = 30; update t set amount = -amount where id = 4;
                   update t set amount = -amount where id = 200";
    let order = "select id from seen order by turn";
    replicate(&rig, updates);
    assert_eq!(rig.target.rows(order), ["4", "30", "200"]);

    rig.target.run("alter table t add unique (amount)");
    replicate(&rig, updates);
    assert_eq!(rig.target.rows(order), ["30", "4", "200"]);
}
