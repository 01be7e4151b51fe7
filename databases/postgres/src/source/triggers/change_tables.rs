//! The capture's three tables at the source: how they are created, how transactions get positions, and the purge.

use crate::constants::{PATH_SETTING, TAG_SETTING};
use freshet_connector::source::Step;
use freshet_schemas::Result;
use tokio_postgres::Client;

use crate::errors::classify;
use crate::source::connection::{SourceConnection, with_lock_timeout};
use crate::sql::current_snapshot;

pub(super) const FORMAT: i32 = 1;

/// This numbers the changes, since each moves it on. A sequence would change what `lastval()` gives the application.
pub(super) const LOG_POSITION: &str = "(pg_current_wal_insert_lsn() - '0/0')::bigint";

/// The change table's identity begins with this where the server refuses to give its own.
pub(super) const WITHOUT_SERVER_ID: &str = "oid:";

/// The quoted names of the tables.
#[derive(Clone)]
pub(super) struct ChangeTables {
    /// The triggers append the changes here.
    pub changes: String,
    /// Capture lists the transactions here, each with its position.
    pub commits: String,
    /// Its one row says how far transactions have been given positions, and purged.
    pub state: String,
}

impl ChangeTables {
    pub fn of(source: &SourceConnection) -> Self {
        Self {
            changes: source.own_object("changes"),
            commits: source.own_object("commits"),
            state: source.own_object("state"),
        }
    }

    /// `has_remains` says that some of the tables are there. They go in the same transaction, so that no trigger misses
    /// its table.
    pub async fn create_step(&self, source: &SourceConnection, has_remains: bool) -> Step {
        let Self {
            changes,
            commits,
            state,
        } = self;
        let user = &source.user;
        let numbering = if can_read_log_position(source.client()).await {
            format!("default {LOG_POSITION}")
        } else {
            "generated always as identity".to_owned()
        };
        let has_server_id = source
            .client()
            .batch_execute("select from pg_control_system()")
            .await
            .is_ok();
        let mark = if has_server_id { "" } else { WITHOUT_SERVER_ID };
        let creation = format!(
            "create table {changes} (
    xid xid8 default pg_current_xact_id(), seq bigint {numbering}, at timestamptz default clock_timestamp(),
    tag text default nullif(current_setting('{TAG_SETTING}', true), ''), path text default current_setting('{PATH_SETTING}', true),
    op text not null, relation oid, root oid, layout text, old_row text, new_row text, primary key (xid, seq));
create table {commits} (position bigint primary key, xid xid8 not null, changes bigint not null, at timestamptz not null);
create table {state} (
    format int primary key, identity text not null, numbered pg_snapshot not null, newest bigint not null, purged bigint not null);
insert into {state} values ({FORMAT}, '{mark}' || gen_random_uuid(), pg_current_snapshot(), 0, 0);
grant select, insert, update, delete on {changes}, {commits}, {state} to {user}"
        );
        if has_remains {
            let replacement = format!("{};\n{creation}", self.drop_statement());
            return Step::new(
                "replace what is left of a lost change table",
                with_lock_timeout(&replacement),
            );
        }
        Step::new("create the change table", format!("begin;\n{creation};\ncommit;"))
    }

    /// Returns the step that ends the use of a sequence, for the event trigger's notes too. Its lock waits for the
    /// writers, so no transaction has numbers of both kinds.
    pub async fn drop_sequence_step(&self, client: &Client) -> Result<Option<Step>> {
        const SEQUENCES: &str =
            "select from pg_attribute where attrelid = to_regclass($1) and attname = 'seq' and attidentity <> ''";
        let changes = &self.changes;
        let sequences = client.execute(SEQUENCES, &[changes]).await.map_err(classify)?;
        if sequences == 0 || !can_read_log_position(client).await {
            return Ok(None);
        }
        let sql = format!(
            "alter table {changes} alter seq drop identity; alter table {changes} alter seq set default {LOG_POSITION}"
        );
        Ok(Some(Step::new(
            "number the changes without a sequence",
            with_lock_timeout(&sql),
        )))
    }

    /// SQL for the changes of the transactions that the snapshot `numbered` does not see.
    pub fn unnumbered(&self) -> String {
        let Self { changes, state, .. } = self;
        format!(
            "(select xid, seq, at from {changes} where xid >= (select pg_snapshot_xmax(numbered) from {state}) union all
              select xid, seq, at from {changes} where xid = any (array(select pg_snapshot_xip(numbered) from {state}))) unnumbered"
        )
    }

    /// Begins a transaction for `finish_numbering`. Its lock is taken before the snapshot, so that snapshots only
    /// advance.
    pub async fn begin_numbering(&self, client: &Client) -> Result<()> {
        let state = &self.state;
        // Positions must not be given out twice, whatever the server's setting.
        let begin = format!(
            "begin; select set_config('synchronous_commit', 'local', true) where current_setting('synchronous_commit') = 'off';
             select from {state} for update"
        );
        client.batch_execute(&begin).await.map_err(classify)
    }

    /// Gives positions to the transactions that a snapshot sees, commits, and returns the last position.
    pub async fn finish_numbering(&self, client: &Client, snapshot: &str) -> Result<i64> {
        let Self { commits, state, .. } = self;
        let number = format!(
            "with added as (
                 insert into {commits}
                 select (select newest from {state}) + row_number() over (order by max(seq)), xid, count(*), max(at)
                 from {} where pg_visible_in_snapshot(xid, $1::text::pg_snapshot) group by xid returning 1)
             update {state} set numbered = $1::text::pg_snapshot, newest = newest + (select count(*) from added) returning newest",
            self.unnumbered()
        );
        let newest = client.query_one(&number, &[&snapshot]).await.map_err(classify)?.get(0);
        client.batch_execute("commit").await.map_err(classify)?;
        Ok(newest)
    }

    /// Gives positions to all transactions that have committed, and returns the last position.
    pub async fn number_all(&self, client: &Client) -> Result<i64> {
        self.begin_numbering(client).await?;
        let snapshot = current_snapshot(client).await?;
        self.finish_numbering(client, &snapshot).await
    }

    /// Whether none of the three tables has been dropped.
    pub async fn are_all_there(&self, client: &Client) -> Result<bool> {
        const QUERY: &str = "select num_nulls(to_regclass($1), to_regclass($2), to_regclass($3)) = 0";
        let row = client
            .query_one(QUERY, &[&self.changes, &self.commits, &self.state])
            .await;
        Ok(row.map_err(classify)?.get(0))
    }

    /// Deletes all changes that have been committed. Returns false if the state has lost its row.
    pub async fn empty(&self, client: &Client) -> Result<bool> {
        let Self {
            changes,
            commits,
            state,
        } = self;
        // It is one statement, so that the snapshot which it stores is the one that it deletes by.
        let empty = format!(
            "with numbered as (delete from {commits}), logged as (delete from {changes})
             update {state} set numbered = pg_current_snapshot(), purged = newest"
        );
        Ok(client.execute(&empty, &[]).await.map_err(classify)? > 0)
    }

    pub fn drop_statement(&self) -> String {
        format!(
            "drop table if exists {}, {}, {} cascade",
            self.changes, self.commits, self.state
        )
    }

    /// Whether `pg_upgrade` has brought the tables here, and with them the meaning of their transaction ids. It makes
    /// the catalog anew and keeps the rows, so the state's row is then older than its table. No restore has that effect.
    pub async fn are_older_than_catalog(&self, client: &Client) -> Result<bool> {
        let state = &self.state;
        let select =
            format!("select from {state} s join pg_type t on t.typrelid = s.tableoid where age(s.xmin) > age(t.xmin)");
        Ok(client.execute(&select, &[]).await.map_err(classify)? > 0)
    }

    /// Deletes the transactions up to this position.
    pub async fn purge(&self, client: &Client, position: i64) -> Result<()> {
        let Self {
            changes,
            commits,
            state,
        } = self;
        let purge = format!(
            "with sent as (delete from {commits} where position <= $1 returning xid),
                  gone as (delete from {changes} where xid = any (array(select xid from sent)))
             update {state} set purged = greatest(purged, $1)"
        );
        client.execute(&purge, &[&position]).await.map_err(classify)?;
        Ok(())
    }
}

/// Some hosted services refuse to give the position, unless `wal_level` is `logical`.
async fn can_read_log_position(client: &Client) -> bool {
    client.batch_execute(&format!("select {LOG_POSITION}")).await.is_ok()
}
