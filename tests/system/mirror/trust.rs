//! An ordinary role of the source cannot have its code run as the target's user.

use super::mirror_rig;
use crate::rig::{Rig, example};

const OPAQUE: &str = "returns int language plpgsql immutable as 'begin return $1; end'";

/// Creates a role that may create objects in `public`, and returns its name.
fn ordinary_role(rig: &Rig) -> String {
    let role = format!("{}_app", rig.name);
    rig.source
        .run(&format!("create role {role}; grant create on schema public to {role}"));
    role
}

fn run_as(rig: &Rig, role: &str, sql: &str) {
    rig.source.run(&format!("set role {role}; {sql}; reset role"));
}

fn trust(rig: &Rig, role: &str) {
    rig.configure(&example("trusted-roles").replace("app_owner", role));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn code_that_could_use_the_rights_of_the_targets_user_waits_for_trust() {
    let rig = mirror_rig();
    let role = ordinary_role(&rig);
    run_as(
        &rig,
        &role,
        &format!(
            "create function opaque(int) {OPAQUE};
             create function twice(int) returns int immutable return $1 * 2;
             create function wrapper(int) returns int immutable return opaque($1);
             create table item (id serial primary key, at timestamptz default now(), two int generated always as (twice(id)) stored);
             insert into item default values; create type span as range (subtype = float8);
             create table doubtful (id int primary key constraint querying check (query_to_xml('select 1', true, true, '') is not null));
             create index wrapped on doubtful (wrapper(id));
             create function abs(text) returns text return $1"
        ),
    );
    rig.freshet("setup")
        .expect(1)
        .says("index public.wrapped would have Freshet's user at the target run public.opaque(integer)")
        .says("constraint querying on table public.doubtful would have")
        .says("function public.abs(text) has the name of one of PostgreSQL's own")
        .says(&format!(
            "the function public.twice(integer) is code of the role {role}"
        ));

    // What is harmless, and what is never called, needs no trust.
    rig.target.run(&format!("create role {role}"));
    rig.source.run("drop table doubtful; drop function public.abs(text)");
    rig.freshet("setup").expect(0);
    rig.freshet("run --once").expect(0);
    run_as(
        &rig,
        &role,
        &format!(
            "create function unused(int) {OPAQUE};
             create table a (id int primary key check (twice(id) > 0)); create table b (id int primary key);
             create table c (id int primary key); insert into b values (1)"
        ),
    );
    rig.freshet("run --once").expect(0);

    for migration in [
        "alter table b add constraint direct check (opaque(id) > 0)",
        "alter table c add constraint setting check (set_config('app.x', '1', true) = '1')",
        "create domain amount as int default wrapper(1)",
        "alter function unused rename to sign",
        "create or replace function twice(int) returns int language plpgsql immutable as 'begin return $1 * 2; end'",
    ] {
        run_as(&rig, &role, migration);
    }
    rig.freshet("run --once").expect(3);
    let exceptions = rig.exceptions();
    assert_eq!(exceptions.len(), 5, "{exceptions:?}");
    for exception in &exceptions {
        assert!(
            exception["error"].to_string().contains("trusted_roles"),
            "{exception:?}"
        );
    }
    let arrived = "
        select conname::text from pg_constraint where conname in ('direct', 'setting')
        union all select typname from pg_type where typname = 'amount'
        union all select proname from pg_proc where pronamespace = 'public'::regnamespace
                  and (proname = 'sign' or proname = 'twice' and prosqlbody is null)
        order by 1";
    assert_eq!(rig.target.rows(arrived), [""; 0]);

    trust(&rig, &role);
    rig.freshet("exceptions retry --all").expect(0);
    assert_eq!(
        rig.target.rows(arrived),
        ["amount", "direct", "setting", "sign", "twice"]
    );
    for database in [&rig.source, &rig.target] {
        database.run(&format!(
            "reassign owned by {role} to postgres; drop owned by {role}; drop role {role}"
        ));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_target_that_has_the_tables_is_checked_too() {
    let rig = mirror_rig();
    let role = ordinary_role(&rig);
    let objects =
        "create table t (id int primary key); create function guarded() returns int security definer return 1";
    run_as(&rig, &role, objects);
    rig.target.run(objects);
    rig.freshet("setup")
        .expect(1)
        .says("the function public.guarded() runs with the rights of its owner");
    rig.source.run(&format!("drop owned by {role}; drop role {role}"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_migration_that_empties_a_table_waits_until_its_trigger_can_be_silenced() {
    let mut rig = mirror_rig();
    let name = rig.name.clone();
    rig.target.run(&format!(
        "create role {name} login password 'plain'; alter database {name} owner to {name}"
    ));
    let superuser = rig.target.url();
    let (_, server) = superuser.split_once('@').unwrap();
    rig.variables = vec![("TARGET", format!("postgres://{name}:plain@{server}"))];
    let rig = rig.with_source("create table item (id int primary key, code text); insert into item values (1, 'x')");
    rig.freshet("run --once").expect(0);

    rig.source.run(
        "create function noisy() returns trigger language plpgsql as 'begin perform lo_create(77); return null; end';
         create trigger noisy after truncate on item execute function noisy()",
    );
    rig.source
        .run("alter table item alter code type int using length(code)");
    let mut run = rig.start("freshet run --once");
    run.wait_for_log("which this user cannot silence", 1);
    rig.target
        .run(&format!("grant set on parameter session_replication_role to {name}"));
    assert_eq!(run.exit_code(), Some(0));
    rig.assert_same("select * from item");
    assert_eq!(rig.target.number("select count(*) from pg_largeobject_metadata"), 0);
    rig.target.run(&format!(
        "reassign owned by {name} to postgres; drop owned by {name}; drop role {name}"
    ));
}
