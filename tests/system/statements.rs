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

#[test]
#[ignore = "needs servers"]
fn a_large_batch_only_counts_its_rows_and_still_finds_each_conflict() {
    let rig = watched();
    rig.configure("[[apply.warehouse.conflict]]\ntable = 'public.t'\nmethod = 'overwrite'\n");
    let batch = |round: i32| {
        format!(
            "update t set amount = amount + 1 where id <= 150; delete from t where id - {round} in (200, 250);
             insert into t (id) select generate_series({round}001, {round}100)"
        )
    };
    replicate(&rig, &batch(1));
    assert_eq!(statements_have(&rig, "array_agg"), ["false", "false"]);

    let conflicts = [
        "update t set at = null, amount = 0 where id = 7",
        "delete from t where id = 203",
        "insert into t values (4050, 1)",
    ];
    let resolved = "select count(*) from freshet.conflicts";
    for (round, conflict) in (2..).zip(conflicts) {
        rig.target.run(conflict);
        replicate(&rig, &batch(round));
        assert_eq!(rig.target.number(resolved), i64::from(round) - 1, "{conflict}");
        assert!(!statements_have(&rig, "array_agg").contains(&"false".to_owned()));
    }
}
