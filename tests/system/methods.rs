//! The suite that every capture method passes, on each database that it works on.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::rig::{Database, Done, Kind, PIPELINE, Rig, STAGES, on_embedded_queue, wait_for};

const TIMESTAMP: &str = "method = 'timestamp'\ntimestamp_column = 'at'\ninterval = '50ms'\nkey_interval = '200ms'";
const DIFF: &str = "method = 'diff'\ninterval = '50ms'";

macro_rules! suite {
    ($($(#[$attribute:meta])* $name:ident: $kind:ident, $settings:expr;)*) => {$(
        mod $name {
            use super::*;
            suite!(@tests [$(#[$attribute])*] $kind, $settings, survives_kills_under_concurrent_writers);
            suite!(@tests [$(#[$attribute])*] $kind, $settings, follows_schema_changes);
            suite!(@tests [$(#[$attribute])*] $kind, $settings, is_compared_repaired_and_reloaded);
        }
    )*};
    (@tests [$($attribute:tt)*] $kind:ident, $settings:expr, $test:ident) => {
        #[test]
        $($attribute)*
        fn $test() {
            super::$test(Case { kind: Kind::$kind, settings: $settings });
        }
    };
}

suite! {
    #[ignore = "needs servers"] redo: Postgres, "";
    #[ignore = "needs servers"] redo_without_event_trigger: Postgres, "event_trigger = false";
    #[ignore = "needs servers"] trigger: Postgres, "method = 'trigger'";
    #[ignore = "needs servers"] trigger_without_event_trigger: Postgres, "method = 'trigger'\nevent_trigger = false";
    #[ignore = "needs servers"] timestamp: Postgres, TIMESTAMP;
    #[ignore = "needs servers"] diff: Postgres, DIFF;
    trigger_on_sqlite: Sqlite, "";
    timestamp_on_sqlite: Sqlite, TIMESTAMP;
    diff_on_sqlite: Sqlite, DIFF;
}

#[derive(Clone, Copy)]
struct Case {
    kind: Kind,
    settings: &'static str,
}

impl Case {
    fn rig(self, config: &str) -> Rig {
        let rig = Rig::new(self.kind, self.kind, config).capturing(self.settings);
        if self.kind == Kind::Sqlite {
            rig.source.rows("pragma journal_mode = wal");
        }
        let accounts = "
            create table account (id integer primary key, balance integer not null, note text, at timestamp);
            create index on_at on account (at);
            with recursive s (i) as (select 1 union all select i + 1 from s where i < 20) insert into account select i, 100, 'n', NOW from s";
        rig.with_source(&self.sql(accounts))
    }

    fn sql(self, sql: &str) -> String {
        sql.replace("NOW", if self.kind == Kind::Sqlite { "strftime('%Y-%m-%d %H:%M:%f')" } else { "now()" })
    }

    /// One transaction, which keeps the sum of the balances and the number of the notes.
    fn transfer(self, db: &Database, rng: &mut fastrand::Rng, note: i64) {
        let (from, to, begin) =
            (rng.u8(1..=10), rng.u8(11..=20), if self.kind == Kind::Sqlite { "begin immediate" } else { "begin" });
        db.run(&self.sql(&format!(
            "{begin}; update account set balance = balance - 1, at = NOW where id = {from};
             update account set balance = balance + 1, at = NOW where id = {to};
             insert into entry values ({note}, NOW); delete from entry where id = {note} - 20 and id % 3 = 0; commit"
        )));
    }
}

fn survives_kills_under_concurrent_writers(case: Case) {
    let rig = case.rig(&if case.kind == Kind::Sqlite { on_embedded_queue(PIPELINE) } else { PIPELINE.to_owned() });
    let rig = rig.with_source("create table entry (id integer primary key, at timestamp)");
    let (mut stages, done) = (STAGES.map(|stage| rig.start(stage)), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let (_done, done) = (Done(&done), &done);
        for writer in 0..2 {
            let db = rig.source.another_connection();
            scope.spawn(move || {
                let (mut rng, mut note) = (fastrand::Rng::with_seed(writer as u64), writer);
                wait_for("the end of the load", || {
                    note += 2;
                    case.transfer(&db, &mut rng, note);
                    done.load(Ordering::Relaxed)
                });
            });
        }
        wait_for("the copy", || rig.target.number("select count(*) from entry") > 0);
        for stage in [0, 1, 2, 0] {
            let seen = rig.target.number("select max(id) from entry");
            wait_for("more transfers", || {
                assert_eq!(rig.target.rows("select sum(balance) from account"), ["2000"], "a part of a transaction");
                rig.target.number("select max(id) from entry") > seen + 20
            });
            stages[stage].kill();
            stages[stage] = rig.start(STAGES[stage]);
        }
        wait_for("all stages to run", || rig.freshet("status").stdout.matches("running").count() == 3);
        rig.freshet("compare").expect(0);
    });
    rig.wait_for_same("select * from entry order by id");
    rig.wait_for_same("select * from account order by id");
    assert_eq!(rig.queue(), [""; 0]);
}

fn follows_schema_changes(case: Case) {
    let rig = case.rig(&on_embedded_queue(PIPELINE));
    rig.configure("schema_changes = 'all'");
    rig.freshet("run --once").expect(0);
    let retype = "alter table account alter balance type numeric(8, 1) using balance / 8.0";
    let volatile = "alter table account add luck float8 not null default random()";
    let on_postgres = [
        retype,
        volatile,
        "alter table account alter balance drop not null; update account set balance = null, at = NOW where id = 9",
    ];
    let steps = [
        "alter table account add tier text not null default 'it''s basic'",
        "alter table account rename column note to remark",
        "alter table account drop column remark",
        // Several at once, with writes in between and capture stopped.
        "alter table account add x integer default 1; update account set x = 2, at = NOW where id = 3; alter table account add y text;
         update account set y = 'y', at = NOW where id = 4; alter table account drop column x; alter table account rename column y to z",
    ];
    for (id, step) in (100..).zip(steps.iter().chain(on_postgres.iter().filter(|_| case.kind == Kind::Postgres))) {
        let write = |id| {
            format!(
                "insert into account (id, balance, at) values ({id}, 8, NOW); update account set balance = 16, at = NOW where id = 1"
            )
        };
        rig.source.run(&case.sql(&format!("{}; delete from account where id = {id} - 90", write(id))));
        rig.source.run(&case.sql(step));
        rig.source.run(&case.sql(&write(id + 100)));
        let outcome = rig.freshet("run --once");
        assert_eq!(rig.exceptions(), [0; 0], "{step}");
        outcome.expect(0);
        rig.assert_same("select * from account order by id");
    }
    rig.source
        .run(&case.sql("create table fresh (id integer primary key, at timestamp); insert into fresh values (1, NOW)"));
    rig.freshet("run --once").expect(0);
    rig.assert_same("select * from fresh");
    rig.source
        .run(&case.sql("alter table fresh rename to stale; insert into stale values (2, NOW); drop table account"));
    rig.freshet("run --once").expect(0);
    rig.assert_same("select * from stale order by id");
    assert!(["fresh", "account"].iter().all(|gone| rig.target.try_rows(&format!("select * from {gone}")).is_err()));
    let records = rig.freshet("tail outbound").json_lines();
    let has =
        |action: &str, column: &str| records.iter().any(|line| line["action"] == action && line["column"] == column);
    assert!(has("add_column", "tier") && has("rename_column", "remark") && has("drop_column", "remark"));
}

fn is_compared_repaired_and_reloaded(case: Case) {
    let rig = case.rig(&on_embedded_queue(PIPELINE));
    rig.freshet("run --once").expect(0);
    let damage = "delete from account where id = 3; update account set note = 'x' where id = 4; insert into account (id, balance) values (99, 0)";
    rig.target.run(damage);
    // Capture is stopped, so this is lag.
    rig.source
        .run(&case.sql("update account set balance = 0, at = NOW where id = 5; delete from account where id = 6"));
    let report = rig.freshet("compare --json").expect(3).json();
    let told =
        |one: &serde_json::Value| format!("{} {} {}", one["kind"], one["key"]["id"], one["columns"]).replace('"', "");
    assert_eq!(
        Vec::from_iter(report["differences"].as_array().unwrap().iter().map(told)),
        ["extra 99 []", "differing 4 [note]", "missing 3 []"]
    );
    assert_eq!(report["tables"][0]["changing"], 2);
    rig.freshet("compare --repair").expect(0);
    rig.freshet("run --once").expect(0);
    rig.assert_same("select * from account order by id");

    let _run = rig.start("freshet run");
    rig.target.run(damage);
    rig.freshet("reload account").expect(0);
    rig.source.run(&case.sql("insert into account values (50, 1, 'new', NOW)"));
    rig.wait_for_same("select * from account order by id");
    rig.freshet("compare").expect(0);
}
