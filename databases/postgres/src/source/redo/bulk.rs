//! Reads a round of a backlog through SQL, which spares the server a packet for each change.
//!
//! It consumes a temporary copy of the slot, which the server drops with the connection. The capture's own slot is held
//! meanwhile by a stream that is not read, and moves only by that stream's acknowledgements. So nothing that happens
//! here can lose a change: after any failure, a new stream starts at the last commit that was read.

use std::time::Duration;

use bytes::{Buf, Bytes};
use freshet_connector::quote;
use freshet_schemas::{Error, Position, Result, crash_point};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::bulk_plan::{Round, is_sparse};
use super::pgoutput::{self, Message};
use super::slot::open_for_decoding;
use crate::session::{ReplicationConnection, server_timeouts};
use crate::source::connection::SourceConnection;
use crate::sql::literal;
use crate::values::Charset;

/// A batch ends at the first commit after this many bytes, so that the stream can take over after it.
const BATCH_BYTES: usize = 256 << 10;
/// Only a transaction that takes a batch beyond this is split.
const MAX_BATCH_BYTES: usize = 2 << 20;
const COPY_SIGNATURE: &[u8] = b"PGCOPY\n\xff\r\n\0";
const COPY_HEADER_BYTES: usize = 19;
/// The number of fields, and the length of the only one.
const ROW_HEADER_BYTES: usize = 6;

/// The server ends a call whose client has gone. It keeps a step's changes in a temporary file, which compressed values
/// can make far larger than their log. So that gets a limit of 1 GB, if this user may set one.
const LIMITS: &str = "
    set client_connection_check_interval = 200;
    do $$ begin
        perform set_config(name, '1GB', false) from pg_settings
        where name = 'temp_file_limit' and setting::int not between 0 and 1048576;
    exception when insufficient_privilege then null;
    end $$";

/// Dropping it closes its connection.
pub(super) struct BulkReader {
    pub round: Round,
    batches: mpsc::Receiver<Vec<Bytes>>,
    batch: std::vec::IntoIter<Bytes>,
    task: AbortOnDropHandle<Result<()>>,
}

impl BulkReader {
    /// Returns `None` if the stream should do the reading.
    pub async fn start(source: &SourceConnection, from: Position) -> Result<Option<Self>> {
        let Some(round) = Round::plan(source, from).await? else {
            return Ok(None);
        };
        let patience = source.endpoint.silence_timeout;
        let connection = match within(patience, connect(source)).await {
            Ok(connection) => connection,
            Err(error) => {
                tracing::info!("the backlog is not read in bulk: {error}");
                return Ok(None);
            }
        };
        tracing::info!("reading the log in bulk from {from} to {}", Position::lsn(round.end));

        let (sender, batches) = mpsc::channel(1);
        let steps = Steps {
            copy: literal(&format!("freshet_bulk_{}", connection.server_process())),
            connection,
            slot: source.slot.clone(),
            charset: source.charset.clone(),
            round,
            patience,
            sender,
        };
        Ok(Some(Self {
            round,
            batches,
            batch: Vec::new().into_iter(),
            task: AbortOnDropHandle::new(tokio::spawn(steps.run())),
        }))
    }

    /// Waits for more messages, or for the end. Cancelling the wait loses nothing.
    pub async fn fill(&mut self) {
        if let Some(batch) = self.batches.recv().await {
            self.batch = batch.into_iter();
        }
    }

    /// The next message of `pgoutput` that has already arrived.
    pub fn buffered(&mut self) -> Option<Bytes> {
        self.batch.next()
    }

    pub fn has_ended(&self) -> bool {
        self.batches.is_closed() && self.batches.is_empty() && self.batch.as_slice().is_empty()
    }

    /// Fails unless the whole round has been read. Call it once the reader has ended.
    pub async fn outcome(self) -> Result<()> {
        self.task.await.map_err(|error| Error::transient(error.to_string()))?
    }
}

async fn connect(source: &SourceConnection) -> Result<ReplicationConnection> {
    let mut connection = open_for_decoding(source).await?;
    let settings = format!("{}; {LIMITS}", server_timeouts(&source.endpoint));
    connection.execute(&settings).await?;
    if connection
        .first_value("select current_setting('temp_file_limit')")
        .await?
        == "-1"
    {
        connection.close().await?;
        return Err(Error::transient(
            "that needs a temp_file_limit. Set one for Freshet's user",
        ));
    }
    Ok(connection)
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let outcome = timeout(limit, work).await;
    outcome.map_err(|_| Error::transient(format!("nothing has moved for {limit:?}")))?
}

struct Steps {
    connection: ReplicationConnection,
    slot: String,
    /// The name of the slot's copy, as a literal.
    copy: String,
    charset: Charset,
    round: Round,
    /// The limit of each wait. A step holds a snapshot, so it is also given up at the first commit after this time.
    patience: Duration,
    sender: mpsc::Sender<Vec<Bytes>>,
}

impl Steps {
    async fn run(mut self) -> Result<()> {
        let outcome = self.read_round().await;
        // The connection ends either way.
        let _ = within(self.patience, self.connection.close()).await;
        outcome
    }

    async fn read_round(&mut self) -> Result<()> {
        let copy_slot = format!(
            "select pg_copy_logical_replication_slot({}, {copy}, true); select pg_replication_slot_advance({copy}, '{}')",
            literal(&self.slot),
            Position::lsn(self.round.start),
            copy = self.copy,
        );
        within(self.patience, self.connection.execute(&copy_slot)).await?;

        let mut reached = self.round.start;
        loop {
            let restart = self.restart_position().await?;
            let end = self.round.step_end(restart, reached);
            let end = end.ok_or_else(|| Error::transient("each step would read too much of the log again"))?;
            let change_bytes = self.read_step(end).await?;
            crash_point("after-bulk-step");
            if end == self.round.end {
                return Ok(());
            }
            if is_sparse(end - reached, change_bytes) {
                return Err(Error::transient("few captured changes commit in this part of the log"));
            }
            reached = end;
        }
    }

    async fn restart_position(&mut self) -> Result<u64> {
        let query = format!(
            "select restart_lsn - '0/0' from pg_replication_slots where slot_name = {}",
            self.copy
        );
        let restart = within(self.patience, self.connection.first_value(&query)).await?;
        restart.parse().map_err(|_| Error::transient("the slot's copy is lost"))
    }

    /// Passes on the transactions up to `end`, and returns their size.
    async fn read_step(&mut self, end: u64) -> Result<u64> {
        let query = format!(
            "copy (select data from pg_logical_slot_get_binary_changes({}, '{}', null,
                       'proto_version', '1', 'publication_names', {}, 'messages', 'true')) to stdout (format binary)",
            self.copy,
            Position::lsn(end),
            literal(&quote(&self.slot)),
        );
        let deadline = Instant::now() + self.patience;
        within(self.patience, self.connection.start_copy_out(&query)).await?;

        let mut batch = Vec::new();
        let mut batch_bytes = 0;
        let mut step_bytes = 0;
        let mut is_past_round = false;
        while let Some(rows) = within(self.patience, self.connection.copied_rows()).await? {
            for message in rows.into_iter().filter_map(only_field) {
                // The server stops after the record that reaches `end`, which may be a commit that the stream sends.
                is_past_round |= self.begins_past_round(&message);
                if is_past_round {
                    break;
                }
                let is_commit = message.starts_with(b"C");
                batch_bytes += message.len();
                step_bytes += message.len() as u64;
                batch.push(message);

                let limit = if is_commit { BATCH_BYTES } else { MAX_BATCH_BYTES };
                if batch_bytes < limit {
                    continue;
                }
                within(self.patience, pass_on(&self.sender, std::mem::take(&mut batch))).await?;
                batch_bytes = 0;
                if is_commit && Instant::now() > deadline {
                    return Err(Error::transient("a step has taken too long"));
                }
            }
        }
        within(self.patience, pass_on(&self.sender, batch)).await?;
        Ok(step_bytes)
    }

    fn begins_past_round(&self, message: &[u8]) -> bool {
        message.starts_with(b"B")
            && matches!(
                pgoutput::parse_unframed(message, &self.charset),
                Some(Message::Begin { commit, .. }) if commit >= self.round.end
            )
    }
}

/// Returns once the batch has been taken, so that at most two are in memory, however long their values are.
async fn pass_on(sender: &mpsc::Sender<Vec<Bytes>>, batch: Vec<Bytes>) -> Result<()> {
    const GONE: &str = "capture has stopped reading";
    sender.send(batch).await.map_err(|_| Error::transient(GONE))?;
    sender.reserve().await.map(drop).map_err(|_| Error::transient(GONE))
}

/// Takes the value out of a row of a binary `COPY`. The first row follows the header, and the trailer has no value.
fn only_field(mut row: Bytes) -> Option<Bytes> {
    let header = if row.starts_with(COPY_SIGNATURE) {
        COPY_HEADER_BYTES
    } else {
        0
    };
    if row.len() < header + ROW_HEADER_BYTES {
        return None;
    }
    row.advance(header + ROW_HEADER_BYTES);
    Some(row)
}
