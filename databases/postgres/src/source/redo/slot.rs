//! The capture's logical replication slot: its state, and how to start reading it.

use std::time::Duration;

use freshet_connector::quote;
use freshet_schemas::{Error, Position, Result};
use tokio::time::{Instant, sleep, timeout};
use tokio_postgres::types::PgLsn;

use crate::errors::classify;
use crate::session::{CopyReader, CopyWriter, QUALIFY_NAMES, ReplicationConnection};
use crate::source::connection::SourceConnection;
use crate::sql::literal;

/// How long the server may take to notice that the slot's last reader has gone.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(3);
const NO_ANSWER: &str = "the source has not answered the request for its log";

pub(super) struct Slot {
    pub confirmed: Position,
    /// Whether the server has invalidated the slot.
    pub is_lost: bool,
    /// The server process that is reading the slot.
    active_process: Option<i32>,
}

pub(super) fn position_of(lsn: PgLsn) -> Position {
    Position::lsn(lsn.into())
}

pub(super) async fn find(source: &SourceConnection) -> Result<Option<Slot>> {
    const QUERY: &str = "
            select confirmed_flush_lsn, wal_status is not distinct from 'lost', active_pid from pg_replication_slots
            where slot_name = $1::text and database = current_database() and confirmed_flush_lsn is not null";
    let row = source
        .client()
        .query_opt(QUERY, &[&source.slot])
        .await
        .map_err(classify)?;
    Ok(row.map(|row| Slot {
        confirmed: position_of(row.get(0)),
        is_lost: row.get(1),
        active_process: row.get(2),
    }))
}

/// Returns how far the slot's reader should have been sent the log. The log on disk may end inside a record, so a
/// sender that waits for more has sent all that it can.
pub(super) async fn due_position(source: &SourceConnection) -> Result<Option<Position>> {
    const QUERY: &str = "
        select case when wait_event ilike 'WalSenderWaitForWal' then sent_lsn
                    when not pg_is_in_recovery() then pg_current_wal_flush_lsn() end
        from pg_replication_slots join pg_stat_replication on pid = active_pid join pg_stat_activity using (pid)
        where slot_name = $1::text";
    match source.client().query_opt(QUERY, &[&source.slot]).await {
        Ok(row) => Ok(row.and_then(|row| row.get::<_, Option<PgLsn>>(0)).map(position_of)),
        // Capture does without this where a provider refuses the views.
        Err(error) if error.as_db_error().is_some() => Ok(None),
        Err(error) => Err(classify(error)),
    }
}

pub(super) async fn wait_until_free(source: &SourceConnection) -> Result<()> {
    let deadline = Instant::now() + RELEASE_TIMEOUT;
    while let Some(process) = find(source).await?.and_then(|slot| slot.active_process) {
        if Instant::now() > deadline {
            let slot = &source.slot;
            return Err(Error::transient(format!(
                "the slot {slot} is in use by server process {process}. Stop its reader"
            )));
        }
        sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}

/// Moves the free slot's restart position up to what has been confirmed. A stream would do that too, but it takes four
/// times as long to pass over the log.
pub(super) async fn release_confirmed_log(source: &SourceConnection) -> Result<()> {
    const ADVANCE: &str = "select pg_replication_slot_advance(slot_name, confirmed_flush_lsn)
                           from pg_replication_slots where slot_name = $1::text";
    if !advances_safely(source.session.version) {
        return Ok(());
    }
    match source.client().execute(ADVANCE, &[&source.slot]).await {
        Ok(_) => Ok(()),
        // If the server refuses, the stream does it.
        Err(error) if error.as_db_error().is_some() => Ok(()),
        Err(error) => Err(classify(error)),
    }
}

/// Before the releases of May 2025, advancing a slot could let vacuum remove catalog rows that are still needed to
/// decode a transaction which was open at that place.
fn advances_safely(server_version: i32) -> bool {
    matches!(
        (server_version / 10_000, server_version % 10_000),
        (14, 18..) | (15, 13..) | (16, 9..) | (17, 5..) | (18.., _)
    )
}

pub(super) fn lost_error(source: &SourceConnection) -> Error {
    let causes =
        "max_slot_wal_keep_size or idle_replication_slot_timeout, or on a standby without hot_standby_feedback";
    Error::gap(format!(
        "the server has invalidated the slot {}, as under {causes}",
        source.slot
    ))
}

/// Opens a connection with the settings that shape the messages of `pgoutput`.
pub(super) async fn open_for_decoding(source: &SourceConnection) -> Result<ReplicationConnection> {
    let mut connection = ReplicationConnection::open(&source.endpoint).await?;
    let settings = format!(
        "{QUALIFY_NAMES}; set client_encoding = {}",
        literal(&source.charset.name)
    );
    let answered = timeout(source.endpoint.silence_timeout, connection.execute(&settings)).await;
    answered.map_err(|_| Error::transient(NO_ANSWER))??;
    Ok(connection)
}

/// Has the server send the transactions whose commit begins at `from` or later.
pub(super) async fn start_replication(source: &SourceConnection, from: Position) -> Result<(CopyReader, CopyWriter)> {
    let connection = open_for_decoding(source).await?;
    let slot = quote(&source.slot);
    let options = format!(
        "proto_version '1', publication_names {}, messages 'true'",
        literal(&slot)
    );
    let command = format!("START_REPLICATION SLOT {slot} LOGICAL {from} ({options})");
    let started = timeout(source.endpoint.silence_timeout, connection.start(&command)).await;
    started.map_err(|_| Error::transient(NO_ANSWER))?
}

#[cfg(test)]
mod tests {
    use super::advances_safely;

    #[test]
    fn a_slot_is_advanced_only_by_a_server_that_keeps_its_catalog_rows() {
        for first_safe in [140_018, 150_013, 160_009, 170_005] {
            assert!(!advances_safely(first_safe - 1));
            assert!(advances_safely(first_safe));
        }
        assert!(advances_safely(180_000));
    }
}
