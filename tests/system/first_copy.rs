//! The short ways that a first copy takes give the same tables, counts and exceptions as the long ones.

use crate::rig::{Rig, wait_for};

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

/// A chunk has fewer than 1,300 of these rows.
const ROWS: &str = "select id, repeat('x', 400) || id from generate_series(1, 12000) id";

#[test]
#[ignore = "needs servers"]
fn chunks_go_into_an_empty_table_together_and_a_refused_row_stands_alone() {
    let rig = Rig::postgres_without_kafka().with_source(&format!(
        "create table early (id int primary key, note text); insert into early {ROWS};
         create table picky (like early including all); insert into picky select * from early where id <= 2500"
    ));
    rig.write("apply.rhai", r#"rename_table("public.early", "public.renamed");"#);
    rig.target.run(
        "create table renamed (id int primary key, note text, written_at timestamptz default statement_timestamp());
         create view early as table renamed;
         create table picky (id int primary key check (id <> 3), note text)",
    );

    // Apply starts last, and finds the chunks waiting.
    let mut capture = rig.start("freshet-capture");
    let mut staging = rig.start("freshet-staging");
    wait_for("the copy to be staged", || {
        rig.status("outbound")["delivered"] == 14_500
    });
    capture.kill();
    staging.kill();
    rig.freshet("run --once").expect(3);

    rig.assert_same("select count(*), md5(string_agg(id || note, '' order by id)) from early");
    let most_rows = "select max(count) from (select count(*) from renamed group by written_at) statements";
    assert!(rig.target.number(most_rows) > 2_000);
    rig.assert_same("select count(*), sum(id) from picky where id <> 3");
    assert_eq!(rig.exceptions().len(), 1);
    let status = rig.status("warehouse");
    assert_eq!(status["delivered"], 14_499);
    assert_eq!(status["parked"], 1);
}
