//! The identities that a comparison with a range is about, and at which ends each has been found.

use freshet_connector::reader::MAX_SELECTED_KEYS;
use freshet_schemas::{Result, Row, Value, pack, unpack};

use super::cipher::Digest;
use super::errors::{damaged, spill_error};
use super::file::SpillFile;
use crate::table::ComparedTable;

#[derive(Clone, Copy)]
pub(crate) enum End {
    Source,
    Target,
}

impl End {
    fn column(self) -> &'static str {
        match self {
            Self::Source => "is_at_source",
            Self::Target => "is_at_target",
        }
    }
}

/// Adds the identity of a row that is in the range at one end.
pub(crate) fn add(spill: &SpillFile, table: &ComparedTable, row: &Row) -> Result<()> {
    const INSERT: &str = "insert or ignore into scope values (?1, ?2, ?3, false, false)";
    let identity = table.identity(row);
    let key = table.schema.key_of(row);
    let can_look_up = !key.is_empty() && !key.contains(&Value::Null);
    let key = can_look_up.then(|| spill.cipher.encrypt(&pack(&key))).transpose()?;
    spill.execute(INSERT, (table.id, spill.cipher.digest(&identity), key))?;
    Ok(())
}

pub(crate) fn remove(spill: &SpillFile, table: &ComparedTable, identity: &[u8]) -> Result<()> {
    const DELETE: &str = "delete from scope where table_id = ?1 and identity = ?2";
    spill.execute(DELETE, (table.id, spill.cipher.digest(identity)))?;
    Ok(())
}

/// Records that an end has the identity. Returns false if it is outside the scope.
pub(crate) fn set_found(spill: &SpillFile, table: &ComparedTable, end: End, identity: &[u8]) -> Result<bool> {
    let update = format!(
        "update scope set {} = true where table_id = ?1 and identity = ?2",
        end.column()
    );
    let updated = spill.execute(&update, (table.id, spill.cipher.digest(identity)))?;
    Ok(updated > 0)
}

/// Does what `set_found` does, and also returns false if the end is known to have the identity already.
///
/// A lookup can return a row a second time, where the database takes keys for equal that Freshet does not.
pub(crate) fn set_found_once(spill: &SpillFile, table: &ComparedTable, end: End, identity: &[u8]) -> Result<bool> {
    let column = end.column();
    let update = format!("update scope set {column} = true where table_id = ?1 and identity = ?2 and not {column}");
    let updated = spill.execute(&update, (table.id, spill.cipher.digest(identity)))?;
    Ok(updated > 0)
}

/// Whether one end lacks the identity in its range, and cannot be asked for it, since its key has a NULL.
pub(crate) fn is_unverified(spill: &SpillFile, table: &ComparedTable, identity: &Digest) -> Result<bool> {
    const SELECT: &str = "select 1 from scope
                          where table_id = ?1 and identity = ?2 and key is null and not (is_at_source and is_at_target)";
    spill.exists(SELECT, (table.id, identity))
}

/// Goes through the keys that have not been found at one end, as many at a time as one scan can look up.
pub(crate) struct WantedKeys {
    end: End,
    last_identity: Vec<u8>,
}

impl WantedKeys {
    pub fn new(end: End) -> Self {
        Self {
            end,
            last_identity: Vec::new(),
        }
    }

    /// The next keys. There are none at the end.
    pub fn next(&mut self, spill: &SpillFile, table: &ComparedTable) -> Result<Vec<Row>> {
        let select = format!(
            "select identity, key from scope
             where table_id = ?1 and identity > ?2 and key is not null and not {} order by identity",
            self.end.column()
        );
        let mut keys = Vec::new();
        spill.select(&select, (table.id, self.last_identity.clone()), |row| {
            self.last_identity = row.get(0).map_err(spill_error)?;
            let packed = spill.decrypt_column(row, 1)?.unwrap_or_default();
            keys.push(unpack(&packed).ok_or_else(damaged)?);
            Ok(keys.len() < MAX_SELECTED_KEYS)
        })?;
        Ok(keys)
    }
}
