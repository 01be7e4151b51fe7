//! The jobs of a target, one trait each. Five are required, and five are optional.
//!
//! Apply works without the optional ones. It refuses at the start the settings that need one which the target lacks.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use freshet_schemas::{
    Column, QualifiedName, Result, Row, RowChange, SchemaChange, Table, TableSchema, Truncate, Value, crash_point,
};

use super::destination::Destination;
use super::error::WriteError;
use super::objects::ObjectWriter;
use super::retyping::Retyping;
use super::row_set::{FoundRow, RowSet};
use super::rows::Rows;
use crate::dialect::Dialect;
use crate::finding::Finding;
use crate::mirror::MirrorTarget;
use crate::portable::PortableTarget;
use crate::sql::join;

/// One connection to a target.
#[async_trait]
pub trait Target: Send + Transactions + TableWriter + Catalog + KeyLists + StateSql {
    /// Returns the dialect that this database's connector has.
    fn dialect(&self) -> &'static dyn Dialect;

    /// Lists what stands in the way of applying, each with its fix.
    async fn check(&mut self) -> Result<Vec<Finding>>;

    /// Lists what stands in the way of writing rows of this table. It creates nothing.
    async fn check_table(&mut self, table: &TableSchema) -> Result<Vec<Finding>>;

    /// Runs an `update` of one of Freshet's own tables, and commits the open transaction if that has found a row.
    /// Returns false if it has found none. The caller must then roll back, or drop the connection.
    async fn update_and_commit(&mut self, update: &str, values: &[Value]) -> Result<bool> {
        let updated = self.change(update, values).await?;
        if updated == 0 {
            return Ok(false);
        }
        crash_point("target-before-commit");
        self.commit().await?;
        Ok(true)
    }

    /// Returns `Some(self)` if the target implements [`Savepoints`].
    fn savepoints(&mut self) -> Option<&mut dyn Savepoints>;

    /// Returns `Some(self)` if the target implements [`RowAccess`].
    fn row_access(&mut self) -> Option<&mut dyn RowAccess>;

    /// Returns `Some(self)` if the target implements [`HandlerSql`].
    fn handler_sql(&mut self) -> Option<&mut dyn HandlerSql>;

    /// Returns `Some(self)` if the target implements [`PortableTarget`].
    fn portable(&mut self) -> Option<&mut dyn PortableTarget> {
        None
    }

    /// Returns `Some(self)` if the target implements [`Backfill`].
    fn backfill(&mut self) -> Option<&mut dyn Backfill>;

    /// Returns `Some(self)` if the target implements [`NullKeys`]. Only a database with
    /// [`crate::Capabilities::null_in_primary_key`] needs that.
    fn null_keys(&mut self) -> Option<&mut dyn NullKeys> {
        None
    }

    /// Returns `Some(self)` if the target implements [`ObjectWriter`].
    fn objects(&mut self) -> Option<&mut dyn ObjectWriter> {
        None
    }

    /// Returns `Some(self)` if the target implements [`MirrorTarget`].
    fn mirror(&mut self) -> Option<&mut dyn MirrorTarget> {
        None
    }
}

/// A connection has one transaction at a time. Rows, exceptions and the checkpoint are all written in it.
#[async_trait]
pub trait Transactions: Send {
    /// Begins a transaction, and waits until no other connection of this apply has one.
    async fn begin(&mut self) -> Result<()>;

    /// Commits all that was written since `begin`, or none of it.
    async fn commit(&mut self) -> Result<()>;

    /// Undoes all that was written since `begin`, and ends the transaction.
    async fn rollback(&mut self) -> Result<()>;

    /// How long apply should gather work into one transaction, for a database whose commits are costly. With zero,
    /// each batch is committed at once.
    ///
    /// The time runs from `begin`. Apply commits sooner when it stops, pauses or reaches the end of `--once`, when the
    /// transaction has grown large, before rows of another origin, and around a source transaction of several chunks.
    fn commit_interval(&self) -> Duration {
        Duration::ZERO
    }

    /// Records where the rows of the open transaction come from, so that a capture of this database can give them this
    /// tag and path. It is called before any row is written. See [`crate::origin`].
    async fn set_origin(&mut self, tag: &str, path: &str) -> Result<()>;

    /// Checks now the constraints that would wait for the commit, and returns a data error if one is violated.
    async fn check_deferred(&mut self) -> Result<(), WriteError>;

    /// Keeps this apply's other connections from beginning a transaction for as long as this connection lives. A
    /// database that lets waiting connections take turns need do nothing.
    async fn lock_out_others(&mut self) -> Result<()> {
        Ok(())
    }

    /// Ends the connections that earlier runs of this apply have left, if the database lets a plain user do that.
    async fn end_predecessors(&mut self) -> Result<()> {
        Ok(())
    }

    /// Makes this one of several connections whose transactions are open together. Returns false if the database
    /// cannot do that.
    async fn become_worker(&mut self, _number: usize) -> Result<bool> {
        Ok(false)
    }
}

/// Writes sets of rows.
#[async_trait]
pub trait TableWriter: Send {
    /// Announces tables that are about to be prepared, for a database that looks up many as quickly as one.
    async fn prefetch(&mut self, _tables: &[&TableSchema]) -> Result<()> {
        Ok(())
    }

    /// Says how rows of this table are written. It creates nothing: a missing table is created by the first write.
    async fn prepare(&mut self, table: &TableSchema) -> Result<Arc<Destination>>;

    /// Makes the next `prepare` read the catalog again, for one table or for all.
    fn invalidate(&mut self, table: Option<&Table>);

    /// Writes the rows whose precondition holds, and returns the indexes of the others.
    async fn write(&mut self, set: &RowSet<'_>) -> Result<Vec<usize>, WriteError>;

    /// Writes each set in turn. Call it straight after a savepoint, which it may go back to. It may reject a row that
    /// `write` would take.
    async fn write_all(&mut self, sets: &[RowSet<'_>]) -> Result<Vec<Vec<usize>>, WriteError> {
        let mut rejected = Vec::new();
        for set in sets {
            rejected.push(self.write(set).await?);
        }
        Ok(rejected)
    }

    /// Removes all rows of each table, or those of the partition that a truncate names. In a table with soft deletes,
    /// it marks them as deleted.
    async fn truncate(&mut self, truncates: &[&Truncate]) -> Result<(), WriteError>;

    /// Counts the table's rows, and stops at `limit`. Rows that are deleted softly do not count.
    async fn count_rows(&mut self, table: &TableSchema, limit: u64) -> Result<u64, WriteError>;
}

/// Reads and changes the definitions of the target's tables. A `table` here is always the source's.
#[async_trait]
pub trait Catalog: Send {
    /// Returns the name of the target table that takes the rows of `table`, which is from a database with this dialect.
    fn target_name(&self, table: &QualifiedName, source: &dyn Dialect) -> QualifiedName;

    /// Returns the target table as it is now, if it exists.
    async fn describe(&mut self, table: &TableSchema) -> Result<Option<Table>>;

    /// Says whether [`Self::describe`] would find the table.
    async fn has_table(&mut self, table: &TableSchema) -> Result<bool> {
        Ok(self.describe(table).await?.is_some())
    }

    /// Returns the type that the column has in a table that Freshet creates, as `describe` would spell it.
    fn type_for(&self, table: &Table, column: &Column) -> String;

    /// Returns what remains to be done to `target_column` after this change of the source column's type.
    /// [`Retyping::of_type`] does most of the work.
    fn retyping(&self, change: &SchemaChange, target_table: &Table, target_column: &Column) -> Retyping;

    /// Creates the target table, unless it exists. After a data error, the caller must go back to a savepoint.
    async fn create(&mut self, table: &TableSchema) -> Result<(), WriteError>;

    /// Makes the source's schema change in the target table. It returns a data error for a change that the database
    /// rejects or has no statement for.
    async fn alter(&mut self, change: &SchemaChange) -> Result<(), WriteError>;

    /// Says that the open transaction alters a table. The target must forget its prepared tables now, and again if the
    /// alteration is undone.
    fn record_ddl_in_transaction(&mut self);

    /// Says whether the target table is partitioned as the source's is, and lacks the partition that the change adds.
    async fn lacks_partition(&mut self, _change: &SchemaChange) -> Result<bool> {
        Ok(false)
    }
}

/// Lists of keys, kept at the target because they can be larger than memory. A reload lists the keys that it brings,
/// and then deletes the other rows. `list` is a name from [`StateSql::own_table`].
#[async_trait]
pub trait KeyLists: Send {
    /// Adds values of the table's key to a list, which is created if need be.
    async fn list_keys(&mut self, table: &TableSchema, list: &str, keys: &[Row]) -> Result<(), WriteError>;

    /// Drops the list, if it exists.
    async fn drop_list(&mut self, list: &str) -> Result<()>;

    /// Deletes the rows whose key is not on the list, and returns their number.
    async fn delete_unlisted(&mut self, table: &TableSchema, list: &str) -> Result<u64, WriteError>;
}

/// The little SQL that apply needs for Freshet's own tables: checkpoints, exceptions and the like. It is never used on
/// a user's table. Statements have `$1`, `$2`, ... for integers, texts and bytes.
#[async_trait]
pub trait StateSql: Send {
    /// Returns the name of one of Freshet's own tables as a statement needs it, with quotes.
    fn own_table(&self, name: &str) -> String;

    /// Returns the name that the catalog has for one of Freshet's own tables.
    fn own_name(&self, name: &str) -> QualifiedName;

    /// Says whether this one of Freshet's own tables exists. `name` is as for `own_table`.
    async fn has_own_table(&mut self, name: &str) -> Result<bool>;

    /// Creates one of Freshet's own tables. `columns` is what stands in the brackets of CREATE TABLE. Its types, which
    /// the target may have to translate, are `text`, `clob` for text that may be long, `bigint` and `blob`.
    async fn create_own_table(&mut self, name: &str, columns: &str) -> Result<()>;

    /// Creates the index, unless it exists.
    async fn create_own_index(&mut self, index: &OwnIndex) -> Result<()> {
        let condition = match index.only {
            Some((column, value)) => format!(" where {column} = {value}"),
            None => String::new(),
        };
        let table = self.own_table(index.table);
        let OwnIndex { name, columns, .. } = index;
        let create = format!("create index if not exists freshet_{name} on {table} ({columns}){condition}");
        self.change(&create, &[]).await?;
        Ok(())
    }

    /// Says whether the database's encoding has every character.
    async fn supports_all_characters(&mut self) -> Result<bool> {
        Ok(true)
    }

    /// Runs a query, in the open transaction if there is one, and returns all its rows.
    async fn query(&mut self, sql: &str, values: &[Value]) -> Result<Vec<Row>>;

    /// Runs a statement that writes, and returns the number of rows. It commits unless a transaction is open.
    async fn change(&mut self, sql: &str, values: &[Value]) -> Result<u64>;

    /// Runs a statement that writes, once for each list of values.
    async fn change_each(&mut self, sql: &str, lists: &[Vec<Value>]) -> Result<()> {
        for values in lists {
            self.change(sql, values).await?;
        }
        Ok(())
    }

    /// Returns the query with a limit of `count` rows. `count` is SQL, such as a number or a parameter.
    fn first_rows(&self, select: &str, count: &str) -> String {
        format!("{select} limit {count}")
    }

    /// Returns table expressions with a column `value`, which together have these integers. Each comes with the values
    /// of its parameters, which are numbered from `first`.
    fn integers(&self, integers: &BTreeSet<i64>, first: usize) -> Vec<(String, Vec<Value>)>;
}

/// An index on one of Freshet's own tables.
pub struct OwnIndex {
    pub name: &'static str,
    pub table: &'static str,
    pub columns: &'static str,
    /// A column and a literal, if the index is needed only for the rows in which those are equal.
    pub only: Option<(&'static str, &'static str)>,
}

/// The parameter of [`StateSql::integers`], for a database that reads JSON arrays.
pub fn json_array(integers: &BTreeSet<i64>) -> Vec<Value> {
    let items = join(integers, ",", |integer| integer.to_string());
    vec![Value::text(format!("[{items}]"))]
}

/// Optional: savepoints, which nest. Without them, apply rolls back and repeats what came before the savepoint.
#[async_trait]
pub trait Savepoints: Send {
    /// Sets a savepoint in the open transaction, inside any that are set already.
    async fn savepoint(&mut self) -> Result<()>;

    /// Ends the latest savepoint, and keeps what was written since.
    async fn release_savepoint(&mut self) -> Result<()>;

    /// Ends the latest savepoint, and undoes what was written since.
    async fn rollback_to_savepoint(&mut self) -> Result<()>;
}

/// Optional: reading single rows.
///
/// Without it, conflict handlers and `on_delete_differs` are refused, and an exception does not show the target's row.
/// A table with an inexact key takes only inserts. A history cannot fill in values that the source has not logged.
#[async_trait]
pub trait RowAccess: Send {
    /// Finds the row with the change's key, and locks it until the transaction ends. In a history, it is the last row
    /// with that key.
    async fn find(&mut self, change: &RowChange) -> Result<Option<FoundRow>, WriteError>;
}

/// Optional: the SQL of a user's handlers, with `$1`, `$2`, ... for the values. Apply also asks a few questions
/// about a user's tables through it, in standard SQL.
///
/// Without it, handlers in rules are refused. With `fire_triggers`, a repair is refused and a reload removes no rows
/// where the target has foreign keys that could act on other rows.
#[async_trait]
pub trait HandlerSql: Send {
    /// Runs one statement in the open transaction, and returns the number of rows that it has changed. Check the values
    /// with [`super::check_values`].
    async fn execute(&mut self, sql: &str, values: &[Value]) -> Result<u64, WriteError>;

    /// Runs one query in the open transaction, and returns its rows. Check their number with [`super::check_selected`].
    async fn select(&mut self, sql: &str, values: &[Value]) -> Result<Rows, WriteError>;
}

/// Optional: giving a new column its value in some of a table's rows, as a table with several sources needs.
///
/// Without it, such an addition becomes an exception. A column that the target already has keeps its values.
#[async_trait]
pub trait Backfill: Send {
    /// Keeps others from writing the target table until the transaction ends.
    async fn lock_table(&mut self, table: &QualifiedName) -> Result<()>;

    /// Returns the condition that a column, whose name is quoted, has another value than `$1`.
    fn differs_condition(&self, column: &str) -> String {
        format!("{column} <> $1")
    }

    /// Sets a column to one value in the rows that a list picks.
    async fn fill(
        &mut self,
        table: &TableSchema,
        column: &Column,
        value: &Value,
        list: &str,
        rows: KeySelection,
    ) -> Result<(), WriteError>;
}

/// Optional: the rows that have NULL in their key. No key finds them, so a copy would otherwise double them.
#[async_trait]
pub trait NullKeys: Send {
    /// Returns these columns of each such row. Rows that are deleted softly do not count.
    async fn rows_with_null_key(
        &mut self,
        table: &Table,
        destination: &Destination,
        columns: &[usize],
    ) -> Result<Vec<Row>>;

    /// Deletes all such rows. In a table with soft deletes, it marks them as deleted.
    async fn delete_rows_with_null_key(&mut self, table: &Table, destination: &Destination) -> Result<(), WriteError>;
}

/// Which rows a list of keys picks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeySelection {
    Only,
    AllBut,
}
