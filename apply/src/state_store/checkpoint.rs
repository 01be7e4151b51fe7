//! Stores an apply's checkpoint. It is written by compare-and-set, so that a replaced process cannot commit.

use freshet_queue::{Cursor, Holder, Lease};
use freshet_runtime::Progress;
use freshet_schemas::{Column, Error, Kind, Position, Result, Row, Table, TableSchema, Value, crash_point};
use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

use super::encoding::{integer, parse_json};
use super::own_tables::OwnTables;
use crate::target::TargetConnection;

const TABLE: &str = "checkpoints";

/// What a checkpoint holds.
#[derive(Default, Serialize, Deserialize)]
pub struct ApplyState {
    pub cursor: Option<Cursor>,
    pub progress: Progress,
    /// Whether `freshet setup` has prepared the target as a mirror.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_first_schema: bool,
    /// That schema has the source's changes up to here. It is cleared once the stream has got further.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_schema_position: Option<Position>,
}

impl ApplyState {
    pub(crate) fn forget_passed_first_schema(&mut self) {
        let reached = self.progress.reached.map(|(position, _)| position);
        if reached > self.first_schema_position {
            self.first_schema_position = None;
        }
    }
}

/// Identifies the checkpoint as it was last read or written. The next write expects to find it so.
#[derive(Clone)]
pub(super) struct CheckpointVersion {
    epoch: Value,
    digest: Value,
}

impl CheckpointVersion {
    /// No stored checkpoint matches this.
    pub const UNREAD: Self = Self {
        epoch: Value::Null,
        digest: Value::Null,
    };
}

pub struct CheckpointStore<'a> {
    tables: OwnTables<'a>,
    version: &'a mut CheckpointVersion,
}

impl<'a> CheckpointStore<'a> {
    pub(super) fn new(tables: OwnTables<'a>, version: &'a mut CheckpointVersion) -> Self {
        Self { tables, version }
    }

    pub async fn read(&mut self) -> Result<Option<ApplyState>> {
        let select = "select state from {table} where apply = $1";
        let rows = self.tables.read(TABLE, select, []).await?;
        rows.first().map(|row| parse_json(row, 0)).transpose()
    }

    /// Returns the process that has written the checkpoint.
    pub(crate) async fn holder(&mut self) -> Result<Option<Holder>> {
        let select = "select owner, epoch from {table} where apply = $1";
        let rows = self.tables.read(TABLE, select, []).await?;
        let Some(row) = rows.first() else { return Ok(None) };
        Ok(Some(Holder {
            owner: integer(row, 0)?,
            epoch: integer(row, 1)?,
        }))
    }

    /// Returns whether there was a checkpoint.
    pub(super) async fn delete(&mut self) -> Result<bool> {
        let delete = "delete from {table} where apply = $1";
        let deleted = self.tables.write(TABLE, delete, []).await?;
        Ok(deleted > 0)
    }

    /// Raises the epoch, and returns the state as it then is.
    ///
    /// The update waits for a commit that is still in flight, so a commit whose reply was lost is seen.
    pub(super) async fn take_over(&mut self, lease: &Lease) -> Result<ApplyState> {
        const CLAIM: &str =
            "update {table} set owner = $2, epoch = epoch + 1 where apply = $1 and (owner = $2 or epoch <= $3)";
        const READ: &str = "select owner, epoch, digest, state from {table} where apply = $1";

        let rows = self.tables.read(TABLE, READ, []).await?;
        if let Some(row) = rows.first() {
            lease.check(Holder {
                owner: integer(row, 0)?,
                epoch: integer(row, 1)?,
            })?;
            // A frozen predecessor may hold the row's lock.
            self.tables.target.end_predecessors().await?;
        } else {
            self.insert_first(lease).await?;
        }

        let owner = Value::Int(lease.owner);
        let values = [owner.clone(), Value::Int(lease.max_takeover_epoch())];
        self.tables.write(TABLE, CLAIM, values).await?;

        let mut rows = self.tables.read(TABLE, READ, []).await?;
        let row = rows.pop().filter(|row| row[0] == owner).ok_or_else(Error::superseded)?;
        lease.hold(integer(&row, 1)?);
        *self.version = CheckpointVersion {
            epoch: row[1].clone(),
            digest: row[2].clone(),
        };
        parse_json(&row, 3)
    }

    async fn insert_first(&mut self, lease: &Lease) -> Result<()> {
        let state = self.tables.scope.to_json(&ApplyState::default())?;
        let epoch = match lease.max_takeover_epoch() {
            i64::MAX => 0,
            epoch => epoch,
        };
        let insert = "insert into {table} values ($1, $2, $3, $4, $5)";
        let values = [Value::Int(lease.owner), Value::Int(epoch), digest(&state), state];
        let inserted = self.tables.write(TABLE, insert, values).await;
        // Another process may be doing the same.
        inserted.map_err(|error| Error::transient(error.message))?;
        Ok(())
    }

    pub(super) async fn commit(&mut self, state: &ApplyState) -> Result<()> {
        const SWAP: &str = "update {table} set digest = $4, state = $5 where apply = $1 and epoch = $2 and digest = $3";

        let state = self.tables.scope.to_json(state)?;
        let new_digest = digest(&state);
        let old = self.version.clone();
        let values = [old.epoch, old.digest, new_digest.clone(), state];
        let is_committed = self.tables.update_and_commit(TABLE, SWAP, values).await?;
        if !is_committed {
            return Err(Error::transient(
                "the checkpoint in the target was changed by something else",
            ));
        }
        self.version.digest = new_digest;
        crash_point("target-after-commit");
        Ok(())
    }
}

/// A state is compared by its hash, since Oracle cannot compare long texts.
fn digest(state: &Value) -> Value {
    let hash = SipHasher13::new().hash(state.as_bytes().unwrap_or_default());
    Value::Int(hash.cast_signed())
}

/// Describes the columns that [`find_cursor`] needs.
pub(super) fn table_schema(target: &TargetConnection) -> TableSchema {
    let columns = vec![
        Column::new("apply", Kind::Text, "VARCHAR2"),
        Column::new("state", Kind::Text, "CLOB"),
    ];
    Table::new(target.own_name(TABLE), "", columns, Vec::new()).into()
}

pub(super) fn find_cursor(checkpoints: &[Row], owner: &str) -> Result<Option<Cursor>> {
    let is_own = |row: &&Row| row[0].as_bytes() == Some(owner.as_bytes());
    let Some(row) = checkpoints.iter().find(is_own) else {
        return Ok(None);
    };
    let state: ApplyState = parse_json(row, 1)?;
    Ok(state.cursor)
}
