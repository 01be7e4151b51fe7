//! A table that a poll cannot sort in memory, and whose keys the source orders in another way than the state file.

use crate::rig::{Database, Rig};

/// The rows take over 5 MB. Some are wide enough to be looked up at once, and some are longer than a block of the sort.
const TABLE: &str = "
    pragma journal_mode = wal; create table t (id text collate nocase primary key, n int, at int, pad text);
    with recursive numbers (n) as (select 1 union all select n + 1 from numbers where n < 6000)
    insert into t select iif(n % 2, 'a long common prefix ', 'A LONG COMMON PREFIX ') || (n * 7919 % 6007), n, n,
                         printf('%.*c', case n % 1000 when 1 then 2000 when 2 then 20000 else 850 end, 'x')
    from numbers";
const ROWS: &str = "select id, n, at, length(pad) from t order by n";

#[test]
fn a_poll_sends_exactly_the_changes_in_the_order_of_the_scan_and_reads_no_unchanged_row_from_its_file() {
    for method in ["'diff'", "'timestamp'\ntimestamp_column = 'at'\noverlap = '0s'"] {
        let settings = format!("method = {method}\ninterval = '1h'");
        let rig = Rig::sqlite().capturing(&settings).with_source(TABLE);
        for _ in 0..2 {
            rig.freshet("run --once").expect(0);
        }
        rig.source.run(
            "update t set pad = pad || 'y', at = 7000 where n in (1001, 1002, 3000, 4500);
             delete from t where n % 1500 = 7; insert into t values ('', 6001, 7000, ''), ('z', 6002, 7000, '')",
        );
        rig.freshet("run --once").expect(0);

        // The index tells that a row is unchanged, so a poll does not notice this damage.
        Database::sqlite(rig.path("shop.state")).run("update rows set value = x'ff'");
        // `timestamp` reads all rows to find this one.
        rig.source.run("insert into t values ('late', 6003, 0, '')");
        rig.freshet("run --once").expect(0);
        rig.assert_same(ROWS);

        let mut lines = rig.freshet("tail shop").json_lines();
        lines.retain(|line| line["transaction"].as_str().is_some_and(|id| id != "copy"));
        let written = Vec::from_iter(lines.iter().filter_map(|line| line["new"]["n"].as_i64()));
        assert_eq!(written, [1001, 1002, 3000, 4500, 6001, 6002, 6003]);
        assert_eq!(lines.len(), written.len() + 4);
    }
}
