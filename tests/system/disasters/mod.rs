//! The entries of the runbook. Each disaster is noticed, and the remedy that the message gives works.

mod hidden;
mod history;
mod queue;
mod remainder;
mod slot;
mod source;
mod target;
mod unique_values;
mod upgrade;

use crate::rig::{Rig, example};

const TABLE: &str =
    "create table t (id int primary key, at timestamp default current_timestamp); insert into t (id) values (1), (2)";
const ALL: &str = "select id from t order by id";
const REMEDY: &str = "run `freshet recover`";

/// Runs the pipeline until two rows have been copied and a third has been streamed.
fn under_way(rig: Rig) -> Rig {
    let rig = rig.with_source(TABLE);
    rig.freshet("run --once").expect(0);
    carry(&rig, "insert into t (id) values (3)");
    rig
}

#[track_caller]
fn carry(rig: &Rig, change: &str) {
    rig.source.run(change);
    rig.freshet("run --once").expect(0);
    rig.assert_same(ALL);
}

/// The check is made twice, since a stage that is simply started again must not get past the gap either.
#[track_caller]
fn expect_gap(rig: &Rig, cause: &str) {
    let before = rig.target.rows(ALL);
    for _ in 0..2 {
        rig.freshet("run --once").expect(1).says(cause).says(REMEDY);
    }
    rig.freshet("check").expect(1).says(REMEDY);
    assert_eq!(rig.target.rows(ALL), before);
}

#[track_caller]
fn recover(rig: &Rig) {
    rig.shell(&example("recover")).expect(0).says("will copy");
    carry(rig, "insert into t (id) values (99)");
    rig.freshet("recover").expect(0).says("There is no gap");
}
