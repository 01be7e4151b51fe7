//! A poll's changes come in an order that the source's own constraints allow.

use crate::rig::{DIFF, Rig, TIMESTAMP};

const TABLES: &str = "
    create table parent (id int primary key, name text unique, at timestamptz not null default now());
    create table child (id int primary key, parent int references parent on delete cascade, place int unique,
                        at timestamptz not null default now());
    create table note (id int primary key, child int references child on delete cascade,
                       at timestamptz not null default now());
    create table node (id int primary key, up int references node on delete cascade, at timestamptz not null default now())";

#[test]
#[ignore = "needs servers"]
fn foreign_keys_and_unique_keys_of_the_target_hold_at_every_step() {
    for method in [DIFF, TIMESTAMP] {
        let rig = Rig::postgres_without_kafka().capturing(method);
        rig.configure("fire_triggers = true\n");
        rig.target.run(TABLES);
        let rig = rig.with_source(&format!(
            "{TABLES}; insert into parent values (1, 'a'), (2, 'b'), (3, 'c'), (4, 'd');
             insert into child values (1, 1, 1), (2, 1, 2), (3, 3, 3); insert into note values (1, 1), (2, 3);
             insert into node values (1, null), (2, 1), (3, 2)"
        ));
        rig.freshet("run --once").expect(0);
        rig.source.run(
            "update note set child = 2, at = now() where id = 2; delete from parent where id = 3;
             update child set parent = 2, place = 9, at = now() where id = 2;
             update child set parent = 2, place = 2, at = now() where id = 1;
             update child set at = now() where id = 2;
             delete from parent where id in (1, 4); insert into parent values (5, 'a'), (6, 'd');
             insert into node values (5, 4), (4, null); update node set up = 5, at = now() where id = 3;
             delete from node where id = 1",
        );
        rig.freshet("run --once").expect(0);
        for table in ["parent", "child", "note", "node"] {
            rig.assert_same(&format!("select * from {table} order by id"));
        }
    }
}

/// The target can take a swap here, since it lacks that key.
#[test]
#[ignore = "needs servers"]
fn children_that_swap_unique_values_still_move_before_their_parent_goes() {
    for method in [DIFF, TIMESTAMP] {
        let rig = Rig::postgres_without_kafka().capturing(method);
        rig.configure("fire_triggers = true\n");
        rig.target.run(&TABLES.replace("place int unique", "place int"));
        let rig = rig.with_source(&format!(
            "{TABLES}; insert into parent values (1, 'a'), (2, 'b');
             insert into child values (1, 1, 1), (2, 1, 2); insert into note values (1, 1)"
        ));
        rig.freshet("run --once").expect(0);
        rig.source.run(
            "update child set place = null; update child set parent = 2, place = 3 - id, at = now();
             delete from parent where id = 1",
        );
        rig.freshet("run --once").expect(0);
        for table in ["parent", "child", "note"] {
            rig.assert_same(&format!("select * from {table} order by id"));
        }
    }
}
