//! Who has copied rows into which table, and the lists of keys of the copies that replace.

use freshet_schemas::{CopyMark, QualifiedName, Result, Value};
use siphasher::sip::SipHasher13;

use super::{Ledger, integer, parse, to_text};

pub(crate) struct Copier<'a> {
    /// At the target.
    pub table: &'a QualifiedName,
    pub source: &'a str,
    /// The table at the source.
    pub origin: &'a str,
}

impl Ledger {
    /// Gives whether it has ended a copy before, and whether others have copied into the table, through any apply.
    pub(crate) async fn enter_copier(&mut self, copier: &Copier<'_>, ends: bool) -> Result<(bool, bool)> {
        const LOOK: &str = "
            select cast(coalesce(max(case when (apply, source, origin) = ($1, $3, $4) then ended end), 0) as bigint),
                   count(case when (apply, source, origin) <> ($1, $3, $4) then 1 end) from {table} where name = $2";
        const ENTER: &str = "
            insert into {table} as own values ($1, $2, $3, $4, $5) on conflict (name, apply, source, origin)
            do update set ended = 1 where own.ended < $5";
        let values = [&copier.table.to_string(), copier.source, copier.origin].map(Value::text);
        let found = self.run("copies", LOOK, values.clone()).await?;
        self.run("copies", ENTER, values.into_iter().chain([Value::Int(ends.into())])).await?;
        Ok((integer(found.first(), 0)? > 0, integer(found.first(), 1)? > 0))
    }

    pub(crate) async fn is_written_by_others(&mut self, table: &QualifiedName) -> Result<bool> {
        let select = "select apply from {table} where name = $2 and apply <> $1 limit 1";
        Ok(!self.run("copies", select, [Value::text(table.to_string())]).await?.is_empty())
    }

    pub(crate) async fn has_several_copiers(&mut self, table: &QualifiedName) -> Result<bool> {
        let select = "select origin from {table} where apply = $1 and name = $2 limit 2";
        let own = self.run("copies", select, [Value::text(table.to_string())]).await?;
        Ok(own.len() > 1 || self.is_written_by_others(table).await?)
    }

    /// For a table that has been dropped or renamed.
    pub(crate) async fn forget_copiers(&mut self, table: &QualifiedName) -> Result<()> {
        self.run("copies", "delete from {table} where apply = $1 and name = $2", [Value::text(table.to_string())])
            .await?;
        self.close_list(table).await
    }

    pub(super) async fn forget_all_copies(&mut self) -> Result<()> {
        self.read_replacing().await?;
        for table in self.replacing.clone() {
            self.close_list(&table).await?;
        }
        self.run("copies", "delete from {table} where apply = $1", []).await.map(drop)
    }

    pub(crate) async fn read_replacing(&mut self) -> Result<()> {
        let rows = self.run("reloads", "select name from {table} where apply = $1", []).await?;
        let name = |row: &Vec<Value>| str::from_utf8(row.first()?.as_bytes()?).ok()?.parse().ok();
        self.replacing = rows.iter().map(name).collect::<Option<_>>().ok_or_else(super::unreadable)?;
        Ok(())
    }

    /// The quoted name of the list, if the table is being replaced.
    pub(crate) fn list(&self, table: &QualifiedName) -> Option<String> {
        let hash = || SipHasher13::new().hash(format!("{} {table}", self.owner).as_bytes());
        self.replacing.contains(table).then(|| self.target.own_table(&format!("reload_{:016x}", hash())))
    }

    pub(crate) async fn open_list(&mut self, table: &QualifiedName) -> Result<()> {
        self.close_list(table).await?;
        self.run("reloads", "insert into {table} (apply, name) values ($1, $2)", [Value::text(table.to_string())])
            .await?;
        self.replacing.insert(table.clone());
        Ok(())
    }

    /// Keeps the list open, and the end of its copy for later.
    pub(crate) async fn hold_end(&mut self, table: &QualifiedName, end: &CopyMark) -> Result<()> {
        let update = "update {table} set held_end = $3 where apply = $1 and name = $2";
        self.run("reloads", update, [Value::text(table.to_string()), to_text(end)?]).await.map(drop)
    }

    pub(crate) async fn held_ends(&mut self) -> Result<Vec<CopyMark>> {
        let rows =
            self.run("reloads", "select held_end from {table} where apply = $1 and held_end is not null", []).await?;
        rows.iter().map(|row| parse(row, 0)).collect()
    }

    pub(crate) async fn close_list(&mut self, table: &QualifiedName) -> Result<()> {
        let Some(list) = self.list(table) else { return Ok(()) };
        self.target.query(&format!("drop table if exists {list}"), &[]).await?;
        self.run("reloads", "delete from {table} where apply = $1 and name = $2", [Value::text(table.to_string())])
            .await?;
        self.replacing.remove(table);
        Ok(())
    }
}
