//! The short ways that a first copy takes give the same tables, counts and exceptions as the long ones.

use crate::rig::Rig;

/// The default of a column notes how often apply has looked a table up with a kept plan by then.
#[test]
#[ignore = "needs servers"]
fn tables_are_looked_up_with_a_kept_plan() {
    let rig = Rig::postgres_without_kafka().with_source(
        "create table a (id int primary key); create table b (like a including all); create table c (like a including all);
         insert into a values (1); insert into b values (1); insert into c values (1)",
    );
    rig.target.run(
        "create function kept_plans() returns bigint language sql as $$
             select sum(generic_plans)::bigint from pg_prepared_statements where statement like '%asked_schema%' $$;
         create table c (id int primary key, kept bigint default public.kept_plans())",
    );
    rig.freshet("run --once").expect(0);
    rig.assert_same("select id from a union all select id from b union all select id from c");
    assert!(rig.target.number("select kept from c") >= 3);
}
