//! The target gets the whole schema, whenever the source's changes and whatever is killed.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use super::{LARGE_OBJECTS, arm, assert_same_schema, create_roles, load_schema, mirror_rig};
use crate::rig::{Kind, Rig, TRIGGER, env_var, example, wait_for};

const OWN_TRACES: &str = "
    select pubname::text from pg_publication union all select evtname from pg_event_trigger
    union all select tgname from pg_trigger where tgname like 'freshet%'
    union all select description from pg_description where description like '%Freshet%'
    union all select nspname from pg_namespace where nspname = 'freshet_watch'";

#[test]
#[ignore = "needs PostgreSQL"]
fn the_guide_moves_every_kind_of_object() {
    let rig = Rig::postgres_without_kafka();
    for file in ["freshet.toml", "capture.rhai"] {
        std::fs::remove_file(rig.path(file)).unwrap();
    }
    load_schema(&rig.source);
    create_roles(&rig.target);
    // The default prefix would give this test's slot the name of another test's.
    let own_prefix = format!("sed -i 's/^prefix = .*/prefix = \"{}\"/' freshet.toml\n", rig.name);
    rig.shell(&[example("migrate-init"), own_prefix].concat()).expect(0);

    rig.freshet("check")
        .expect(1)
        .says("give the target the source's schema");
    let printed = rig.freshet("setup --print").expect(0).says("The target of apply");
    assert!(!printed.stdout.contains("CREATE TABLE shop."));
    let setup = rig.shell(&example("migrate-setup")).expect(0);
    assert!(!setup.stdout.contains("left out"), "{}", setup.stdout);
    rig.freshet("setup").expect(0);
    rig.freshet("check").expect(0);

    let mut run = rig.start("freshet run");
    rig.shell(&example("migrate-wait")).expect(0);
    rig.assert_same(LARGE_OBJECTS);
    run.signal("TERM");
    assert_eq!(run.exit_code(), Some(0));
    assert!(!run.log().contains("NOT VALID"), "{}", run.log());

    rig.source.run(
        "select lo_unlink(900003), lo_put(900002, 2000000, 'edited'), lo_from_bytea(900004, 'new');
         revoke all on large object 900001 from shop_reader;
         insert into shop.orders (customer, net) values (100, 1)",
    );
    rig.freshet("run --once").expect(0).says("copied: 3, removed: 1");
    rig.assert_same(LARGE_OBJECTS);
    rig.source.run("select lo_put(900001, 0, 'A')");
    let compared = rig.freshet("compare").expect(3).says("--repair at once");
    assert!(!compared.stdout.contains("pg_dump"));
    rig.freshet("compare --repair").expect(0);
    rig.assert_same(LARGE_OBJECTS);

    assert_eq!(rig.target.rows(OWN_TRACES), [""; 0]);
    assert_same_schema(&rig);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn no_schema_change_is_lost_or_made_twice_around_setup() {
    for method in ["", TRIGGER] {
        let mut rig = mirror_rig().capturing(method);
        rig.source.run(
            "create table item (id int primary key, a text, b text); insert into item values (1, 'a', 'b');
             create table doomed (id int primary key)",
        );
        arm(&mut rig, "first-schema-before-commit.KILL");
        assert_eq!(rig.start("freshet setup").exit_code(), None);
        assert_eq!(rig.target.rows("select to_regclass('item')"), ["NULL"]);
        rig.freshet("run --once").expect(2).says("Run `freshet setup`");

        // These are in the log, and in the schema too. Making the swap twice would undo it.
        let swap = "alter table item rename a to c; alter table item rename b to a; alter table item rename c to b";
        rig.source.run(swap);
        rig.source
            .run("create table brief (id int primary key); insert into brief values (1)");
        rig.source.run("drop table brief");
        arm(&mut rig, "first-schema-read.STOP");
        let mut setup = rig.start("freshet setup");
        wait_for("setup to have read the schema", || setup.is_stopped());
        rig.source.run("alter table item add during int");
        setup.signal("CONT");
        assert_eq!(setup.exit_code(), Some(0), "{}", setup.log());

        rig.source.run("alter table item add later int; drop table doomed");
        rig.source.run("update item set later = 7");
        rig.freshet("run --once").expect(0);
        rig.assert_same("select id, a, b, during, later from item");
        assert_eq!(rig.target.rows(OWN_TRACES), [""; 0]);
        assert_same_schema(&rig);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn changes_before_the_first_run_reach_a_first_mirror_and_a_later_one() {
    let mut rig =
        mirror_rig().with_source("create table item (id int primary key, a text); insert into item values (1, 'a')");
    rig.source
        .run("alter table item rename a to b; alter table item add c int");
    rig.freshet("run --once").expect(0);
    rig.assert_same("select id, b, c from item");

    let later = rig.another_database("LATER", Kind::Postgres);
    rig.configure("[apply.later]\nfrom = 'outbound'\ntarget = '${LATER}'\nschema_changes = 'mirror'\n");
    rig.source
        .run("alter table item drop c; alter table item rename b to c");
    rig.freshet("setup").expect(0).says("later: create the source's schema");
    rig.source
        .run("alter table item add d int; insert into item values (2, 'b', 3)");
    rig.freshet("run --once").expect(0);
    for target in [&rig.target, &later] {
        assert_eq!(target.rows("select * from item order by id"), ["1|a|NULL", "2|b|3"]);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_owner_who_is_no_superuser_is_told_what_was_left() {
    let mut rig = mirror_rig();
    let name = rig.name.clone();
    rig.source.run(&format!(
        "create role {name}_only_here; create extension pg_buffercache;
         create table item (id int primary key, parent int references item); create index on item (parent);
         insert into item values (1, 1); grant select on item to {name}_only_here;
         create function guarded() returns int language sql security definer return 1;
         create unlogged table cache (id int); select lo_from_bytea(7, 'seven');
         alter database {name} set work_mem = '5MB'"
    ));
    rig.target.run(&format!(
        "create role {name} login password 'it''s \\ odd'; alter database {name} owner to {name};
         grant set on parameter session_replication_role to {name}"
    ));
    let superuser = rig.target.url();
    let (_, server) = superuser.split_once('@').unwrap();
    // `pg_dump` must log in as Freshet does, here with a password file and a checked certificate.
    let source_url = rig.source.url();
    let (login, source_server) = source_url.trim_start_matches("postgres://").split_once('@').unwrap();
    let port = source_server.split([':', '/']).nth(1).unwrap();
    rig.write("passwords", &format!("*:*:*:{login}"));
    std::fs::set_permissions(rig.path("passwords"), Permissions::from_mode(0o600)).unwrap();
    let source = format!(
        "host=localhost port={port} dbname={name} user=postgres passfile=passwords silence_timeout=40 \
         sslmode=Verify-Full sslrootcert={}",
        env_var("POSTGRES_SOURCE_CERTIFICATE")
    );
    let target = format!("postgres://{name}:it%27s%20%5C%20odd@{server}");
    rig.variables = vec![("SOURCE", source), ("TARGET", target)];

    rig.source
        .run("create view shown as select 1; grant select on shown to public");
    rig.freshet("setup")
        .expect(1)
        .says("the function public.guarded() runs with the rights of its owner postgres")
        .says("the view public.shown runs with the rights");
    rig.source
        .run("alter function guarded security invoker; revoke select on shown from public");
    rig.freshet("setup")
        .expect(1)
        .says("extension pg_buffercache")
        .says("have a superuser")
        .says("freshet teardown");
    rig.target.run("create extension pg_buffercache");
    rig.freshet("setup")
        .expect(0)
        .says(&format!(
            "\"{name}_only_here\" does not exist): the grants on TABLE item"
        ))
        .says("the owner of table item")
        .says("they cannot be captured: public.cache")
        .says("settings do not travel: work_mem");
    let run = rig
        .freshet("run --once")
        .expect(0)
        .says("large objects lack their owner")
        .says("is no member of them");
    assert!(!run.stderr.contains("has changed the table"), "{}", run.stderr);
    rig.assert_same("select id, lo_get(7) from item");
    rig.assert_same("select indexdef from pg_indexes where tablename = 'item' order by 1");
    rig.target
        .run("create schema local; create table local.notes (id serial primary key)");
    let drift = rig.freshet("compare --schema").says("left alone: local.notes");
    assert_eq!(drift.stdout.matches("local").count(), 1, "{}", drift.stdout);
    rig.source.run("alter function guarded security definer");
    rig.freshet("run --once").expect(3);
    rig.freshet("exceptions list --json").says("Create the role postgres");
    assert_eq!(rig.target.rows("select proname from pg_proc where prosecdef"), [""; 0]);
    rig.source
        .run(&format!("drop owned by {name}_only_here; drop role {name}_only_here"));
    rig.target.run(&format!(
        "reassign owned by {name} to postgres; drop owned by {name}; drop role {name}"
    ));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_first_setup_describes_no_table_in_the_log() {
    let rig = mirror_rig();
    rig.source.run("create table quiet (id int primary key)");
    rig.source
        .run("select pg_create_logical_replication_slot(current_database() || '_spy', 'test_decoding')");
    rig.freshet("setup").expect(0);
    rig.source.run("create table seen (id int primary key)");

    let mentions = |text: &str| {
        rig.source.number(&format!(
            "select count(*) from pg_logical_slot_peek_binary_changes(current_database() || '_spy', null, null)
             where position('{text}'::bytea in data) > 0"
        ))
    };
    assert_eq!(mentions("quiet"), 0);
    assert!(mentions("seen") > 0);
    rig.source
        .run("select pg_drop_replication_slot(current_database() || '_spy')");
}
