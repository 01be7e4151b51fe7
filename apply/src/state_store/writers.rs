//! Stores which source tables write each target table, and keeps a copy of that in memory.

use std::collections::HashMap;

use freshet_schemas::{CopyMark, QualifiedName, Result, Value};
use siphasher::sip::SipHasher13;

use super::encoding::parse_json;
use super::own_tables::OwnTables;
use super::writer_record::{Cleanup, WriterRecord};
use super::{claims, format_1, postponed};
use crate::target::TargetConnection;

const TABLE: &str = "copiers";

/// The writers of every apply, as this connection has last read or written them.
pub(crate) struct KnownWriters {
    /// The apply whose writers count as its own.
    owner: String,
    by_table: HashMap<QualifiedName, Vec<WriterRecord>>,
    /// Whether they have been refreshed in the open transaction.
    is_fresh: bool,
}

impl KnownWriters {
    pub(super) fn new(owner: String) -> Self {
        Self {
            owner,
            by_table: HashMap::new(),
            is_fresh: false,
        }
    }

    /// Makes the next refresh read the writers again. Call this when a transaction begins.
    pub fn expire(&mut self) {
        self.is_fresh = false;
    }

    pub fn of_table(&self, table: &QualifiedName) -> &[WriterRecord] {
        self.by_table.get(table).map_or(&[], Vec::as_slice)
    }

    /// Returns the target tables that have a writer.
    pub(super) fn tables(&self) -> impl Iterator<Item = &QualifiedName> {
        let written = self.by_table.iter().filter(|(_, writers)| !writers.is_empty());
        written.map(|(table, _)| table)
    }

    /// Whether the writer belongs to this apply.
    pub fn is_own(&self, writer: &WriterRecord) -> bool {
        writer.apply == self.owner
    }

    /// Returns the writers of this apply.
    pub fn own(&self) -> impl Iterator<Item = &WriterRecord> {
        self.by_table.values().flatten().filter(|writer| self.is_own(writer))
    }

    /// Returns clones of those writers of this apply that meet the condition.
    pub fn own_where(&self, condition: impl Fn(&WriterRecord) -> bool) -> Vec<WriterRecord> {
        self.own().filter(|writer| condition(writer)).cloned().collect()
    }

    /// Whether one of this apply's histories has missed changes.
    pub fn has_gaps(&self) -> bool {
        self.own().any(|writer| writer.last_row_before_gap.is_some())
    }

    pub fn own_by_id(&self, id: i64) -> Option<&WriterRecord> {
        self.own().find(|writer| writer.id == id)
    }

    /// Returns the table's writers that this apply has for one capture.
    pub fn of_source(&self, table: &QualifiedName, source: &str) -> Vec<&WriterRecord> {
        let is_of_source = |writer: &&WriterRecord| self.is_own(writer) && writer.source == source;
        self.of_table(table).iter().filter(is_of_source).collect()
    }

    /// Finds this apply's writer of a target table. `origin` is the table's name at the source.
    pub fn find(&self, table: &QualifiedName, source: &str, origin: &str) -> Option<&WriterRecord> {
        let mut writers = self.of_table(table).iter();
        writers.find(|writer| self.is_own(writer) && writer.source == source && writer.origin == origin)
    }

    /// Finds the writer that a copy's begin or end is about.
    pub fn find_for_copy(&self, table: &QualifiedName, mark: &CopyMark) -> Option<&WriterRecord> {
        self.find(table, &mark.source, &mark.origin)
    }

    /// Whether the table has more than one writer, or a writer of another apply.
    pub fn has_other_writers(&self, table: &QualifiedName) -> bool {
        let writers = self.of_table(table);
        writers.len() > 1 || writers.iter().any(|writer| !self.is_own(writer))
    }

    /// Returns a writer for this apply that is not stored yet.
    pub fn new_writer(&self, table: &QualifiedName, source: &str, origin: &str) -> WriterRecord {
        WriterRecord::new(&self.owner, table.clone(), source, origin)
    }

    fn add(&mut self, writer: WriterRecord) {
        self.by_table.entry(writer.table.clone()).or_default().push(writer);
    }
}

pub(crate) struct WriterStore<'a> {
    tables: OwnTables<'a>,
    known: &'a mut KnownWriters,
}

impl<'a> WriterStore<'a> {
    pub(super) fn new(tables: OwnTables<'a>, known: &'a mut KnownWriters) -> Self {
        Self { tables, known }
    }

    /// Reads all writers. Call this whenever a rollback, a retry or another apply may have changed them.
    pub async fn read(&mut self) -> Result<()> {
        let writers = match self.tables.scope.format {
            None => Vec::new(),
            Some(1) => format_1::read_writers(self.tables.target).await?,
            Some(_) => {
                let select = format!("select state from {}", self.tables.target.own_table(TABLE));
                let rows = self.tables.target.query(&select, &[]).await?;
                rows.iter().map(|row| parse_json(row, 0)).collect::<Result<_>>()?
            }
        };
        self.known.by_table.clear();
        for writer in writers {
            self.known.add(writer);
        }
        Ok(())
    }

    /// Reads all writers once in a transaction, since another apply or a retry may have changed them before it.
    pub async fn refresh(&mut self) -> Result<()> {
        if !self.known.is_fresh {
            self.read().await?;
            self.known.is_fresh = true;
        }
        Ok(())
    }

    pub async fn save(&mut self, writer: &WriterRecord) -> Result<()> {
        self.remove(writer).await?;
        let insert = format!("insert into {} values ($1, $2)", self.tables.target.own_table(TABLE));
        let values = [Value::Int(writer.id), self.tables.scope.to_json(writer)?];
        self.tables.target.change(&insert, &values).await?;
        self.known.add(writer.clone());
        Ok(())
    }

    /// Removes the writer's own row. Its claims and what is stored for its copy stay.
    pub async fn remove(&mut self, writer: &WriterRecord) -> Result<()> {
        let delete = format!("delete from {} where id = $1", self.tables.target.own_table(TABLE));
        self.tables.target.change(&delete, &[Value::Int(writer.id)]).await?;
        if let Some(writers) = self.known.by_table.get_mut(&writer.table) {
            writers.retain(|other| other.id != writer.id);
        }
        Ok(())
    }

    /// Removes the writer with all that is stored for it.
    pub async fn forget(&mut self, mut writer: WriterRecord) -> Result<()> {
        self.drop_copy(&mut writer).await?;
        claims::clear(self.tables.target, writer.id).await?;
        self.remove(&writer).await
    }

    /// Takes the writer's open copy away, with its key list and its postponed rows. The caller saves the writer.
    pub async fn drop_copy(&mut self, writer: &mut WriterRecord) -> Result<()> {
        self.drop_key_list(writer).await?;
        if writer.copy.is_none() {
            return Ok(());
        }
        writer.copy = None;
        postponed::clear(self.tables.target, writer.id).await
    }

    async fn drop_key_list(&mut self, writer: &WriterRecord) -> Result<()> {
        if writer.has_key_list() {
            let list = key_list(self.tables.target, writer);
            self.tables.target.drop_list(&list).await?;
        }
        Ok(())
    }

    /// Keeps the writer's open reload from removing rows, because it can no longer tell which it has not brought.
    pub async fn withhold_cleanup(&mut self, writer_id: i64, cause: &str) -> Result<()> {
        let Some(mut writer) = self.known.own_by_id(writer_id).cloned() else {
            return Ok(());
        };
        self.drop_key_list(&writer).await?;
        let Some(copy) = writer.copy.as_mut().filter(|copy| copy.cleanup.removes_rows()) else {
            return Ok(());
        };
        copy.cleanup = Cleanup::Withheld(format!("{cause}. Reload it again"));
        self.save(&writer).await
    }

    /// Forgets this apply's writers. Those of a table with several writers stay, so that its rows can be told apart.
    pub(super) async fn forget_all_copies(&mut self) -> Result<()> {
        self.read().await?;
        for mut writer in self.known.own_where(|_| true) {
            if self.known.of_table(&writer.table).len() == 1 {
                self.forget(writer).await?;
            } else {
                self.drop_copy(&mut writer).await?;
                self.save(&writer).await?;
            }
        }
        Ok(())
    }
}

/// Returns the quoted name of the table that lists the keys which the writer's reload has brought.
pub(crate) fn key_list(target: &TargetConnection, writer: &WriterRecord) -> String {
    let hash = SipHasher13::new().hash(format!("{} {}", writer.apply, writer.table).as_bytes());
    target.own_table(&format!("reload_{hash:016x}"))
}
