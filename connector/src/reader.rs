//! Reading a database's tables, which needs no right but to select. Copying, polling and comparing are built on it.

use std::collections::HashMap;
use std::time::Duration;

use async_trait::async_trait;
use freshet_schemas::{ObjectChange, QualifiedName, Result, Row, TableSchema, Value};

use crate::description::TableDescription;
use crate::digest::{DigestRequest, TableDigest};
use crate::portable::PortableSource;

/// About how many bytes of rows one call of [`Reader::rows`] returns.
pub const BATCH_BYTES: usize = 512 << 10;
/// How many keys one scan may ask for.
pub const MAX_SELECTED_KEYS: usize = 200;

/// One connection that reads tables. It has one snapshot and one scan at a time.
#[async_trait]
pub trait Reader: Send {
    /// Takes a snapshot. Every call until `end` sees the database as it is now.
    async fn begin(&mut self) -> Result<()>;

    /// Ends the snapshot. A scan must have been read to its end, or else the caller drops the reader instead.
    async fn end(&mut self) -> Result<()>;

    /// Lists the user's tables and views, without the system's and Freshet's own. Only those that are `wanted` need a
    /// signature and parents.
    async fn list(&mut self, wanted: &(dyn for<'n> Fn(&'n QualifiedName) -> bool + Sync)) -> Result<Vec<TableListing>>;

    /// Returns the definition of a table or a view, or `None` if there is none with that name.
    async fn describe(&mut self, name: &QualifiedName) -> Result<Option<TableDescription>>;

    /// Does what `describe` does for each name, but need not give the partitions' names and bounds.
    async fn describe_all(&mut self, names: &[QualifiedName]) -> Result<Vec<Option<TableDescription>>> {
        let mut descriptions = Vec::new();
        for name in names {
            descriptions.push(self.describe(name).await?);
        }
        Ok(descriptions)
    }

    /// Describes all objects of the schema, for a target of the same kind that mirrors it. The default is for a database
    /// that cannot be mirrored in this way.
    async fn describe_objects(&mut self) -> Result<Option<ObjectChange>> {
        Ok(None)
    }

    /// Describes the result of a SELECT as if it were a table with this name and no key.
    async fn describe_query(&mut self, name: &QualifiedName, sql: &str) -> Result<TableDescription>;

    /// Returns roughly how many rows the table has. A figure from the statistics will do.
    async fn estimate_rows(&mut self, name: &QualifiedName) -> Result<u64>;

    /// Starts reading the selected rows. They have the columns of `table`, which may be fewer than the database has.
    async fn scan(&mut self, table: &TableSchema, selection: Selection<'_>) -> Result<()>;

    /// Returns the scan's next rows, of about [`BATCH_BYTES`] bytes at most. An empty list means that the scan has
    /// ended.
    async fn rows(&mut self) -> Result<Vec<Row>>;

    /// Says whether the table has an index on all its rows that begins with this column.
    async fn is_indexed(&mut self, name: &QualifiedName, column: &str) -> Result<bool>;

    /// Returns a warning for each way in which reading could hold up the database's writers, or fail. Each ends with
    /// its fix.
    async fn warnings_about_reading(&mut self) -> Result<Vec<String>>;

    /// Lists the transactions that other connections have open, or returns `None` if the database does not tell. It is
    /// called outside a snapshot.
    async fn open_transactions(&mut self) -> Result<Option<Vec<OpenTransaction>>>;

    /// Lists the sequences that give values to the table's columns.
    async fn sequences(&mut self, name: &QualifiedName) -> Result<Vec<Sequence>>;

    /// Does what `sequences` does for each name. It is called in a snapshot.
    async fn sequences_of_all(&mut self, names: &[QualifiedName]) -> Result<Vec<Vec<Sequence>>> {
        let mut sequences = Vec::new();
        for name in names {
            sequences.push(self.sequences(name).await?);
        }
        Ok(sequences)
    }

    /// Returns the digest of the content of each of these large objects. An object that does not exist is left out, and
    /// one that the user may not read has `None`. The default is for a database that has no large objects.
    async fn large_object_digests(&mut self, _ids: &[i64]) -> Result<HashMap<i64, Option<String>>> {
        Ok(HashMap::new())
    }

    /// Returns a digest for each request, which the server computes. `None` stands for a table that is missing, or that
    /// only a comparison of rows can judge. It is called outside a snapshot.
    async fn table_digests(&mut self, requests: &[DigestRequest]) -> Result<Vec<Option<TableDigest>>> {
        Ok(requests.iter().map(|_| None).collect())
    }

    /// Returns the part that describes a whole schema, for a mirror of another kind.
    fn portable(&mut self) -> Option<&mut dyn PortableSource> {
        None
    }

    /// Makes the sequence go on after `last`, unless it is further already. This is a reader's only write, and it is
    /// called outside a snapshot.
    async fn advance_sequence(&mut self, sequence: &Sequence, last: i64) -> Result<()>;
}

/// What a list of tables says of one, without the cost of describing it.
#[derive(Clone)]
pub struct TableListing {
    pub name: QualifiedName,
    /// A number that the table keeps when it is renamed, where the database has one.
    pub id: Option<i64>,
    pub is_view: bool,
    /// Any text that changes whenever the table's definition does.
    pub signature: String,
    /// The tables that its foreign keys refer to.
    pub parents: Vec<QualifiedName>,
}

/// The rows that a scan reads. The default is all rows, in any order.
#[derive(Clone, Copy, Default)]
pub struct Selection<'a> {
    /// A SELECT to read in place of the table.
    pub query: Option<&'a str>,
    pub in_key_order: bool,
    /// Only the rows whose key comes after this one.
    pub after: Option<&'a [Value]>,
    /// Only the rows with one of these keys. There is at least one, and at most [`MAX_SELECTED_KEYS`].
    pub keys: Option<&'a [Row]>,
    /// Only the rows in which this column is NULL, or at least the value. If the value is NULL, only the rows with
    /// NULL.
    pub since: Option<(&'a str, &'a Value)>,
    /// SQL that is safe to run: a partition's condition from the database itself, or an operator's that has been checked.
    pub condition: Option<&'a str>,
    /// Whether the condition may leave so few rows that sorting them is better than reading the table in key order.
    pub may_sort: bool,
    pub max_rows: Option<u64>,
}

pub enum OpenTransaction {
    /// The id stays the same for as long as the transaction is open. The database may hide the age from some users.
    Running { id: String, age: Option<Duration> },
    /// The transaction waits for a two-phase commit, and nothing says when it began.
    Prepared,
}

/// A generator of a column's values, such as that of an identity column.
#[derive(Clone, Debug)]
pub struct Sequence {
    pub name: String,
    pub column: String,
    /// The value that it gives next, which may be beyond its type.
    pub next: i128,
    pub step: i64,
}
