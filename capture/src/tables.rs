//! Reads a source's tables as a capture's configuration has them: with its queries and its declared keys, and without
//! the rows that it counts as deleted.

use std::collections::HashSet;

use async_trait::async_trait;
use freshet_config::{CaptureConfig, Method, PolledTable};
use freshet_connector::TableDescription;
use freshet_connector::reader::{Reader, Selection, TableListing};
use freshet_connector::source::{RowLimit, ScanRange, Snapshot};
use freshet_schemas::{Error, QualifiedName, Result, Row, Table, TableSchema, Value};

/// A connection to the source that reads tables.
pub struct Tables {
    pub reader: Box<dyn Reader>,
    config: CaptureConfig,
    /// The column that marks the rows of the current scan as deleted.
    scan_deleted_column: Option<usize>,
}

/// A table as the configuration has it.
#[derive(Clone)]
pub(crate) struct ConfiguredTable {
    /// The error says why the table cannot be captured.
    pub description: Result<TableDescription, String>,
    /// The keys that the source enforces, other than the description's key. A poll's descriptions lack them.
    pub unique_keys: Vec<Vec<u16>>,
}

/// What a listing shows of a table's definition. While this stays the same, so does the definition.
#[derive(PartialEq, Eq)]
pub(crate) struct TableVersion {
    id: Option<i64>,
    signature: String,
}

impl TableVersion {
    pub fn of(listing: &TableListing) -> Self {
        Self {
            id: listing.id,
            signature: listing.signature.clone(),
        }
    }
}

/// A value from a `[[capture.NAME.table]]` section, and where in the file that is.
struct Setting<'a, T> {
    value: T,
    place: &'a str,
}

impl Tables {
    pub async fn connect(config: &CaptureConfig) -> Result<Self> {
        let application = format!("freshet-capture {}", config.name);
        let reader = config.source.clone()?.open_reader(&application).await?;
        Ok(Self {
            reader,
            config: config.clone(),
            scan_deleted_column: None,
        })
    }

    /// Returns the value from the first of the table's sections that has one.
    fn setting<'a, T>(
        &'a self,
        table: &QualifiedName,
        get: impl Fn(&'a PolledTable) -> Option<T>,
    ) -> Option<Setting<'a, T>> {
        self.config.polling.settings_for(table).find_map(|section| {
            Some(Setting {
                value: get(section)?,
                place: section.place.as_str(),
            })
        })
    }

    fn declared_key(&self, table: &QualifiedName) -> Option<Setting<'_, &[String]>> {
        self.setting(table, |section| {
            (!section.key.is_empty()).then_some(section.key.as_slice())
        })
    }

    pub(crate) fn has_declared_key(&self, table: &QualifiedName) -> bool {
        self.declared_key(table).is_some()
    }

    pub(crate) fn timestamp_column(&self, table: &Table) -> Option<usize> {
        let name = self.setting(&table.name, |section| section.timestamp_column.as_ref())?;
        table.find_column(name.value)
    }

    pub(crate) fn deleted_column(&self, table: &Table) -> Option<usize> {
        let name = self.setting(&table.name, |section| section.deleted_column.as_ref())?;
        table.find_column(name.value)
    }

    /// Returns the tables, views and queries that the configuration asks for, and all other tables and views.
    pub async fn list(&mut self) -> Result<(Vec<TableListing>, Vec<TableListing>)> {
        let config = &self.config;
        let listings = self.reader.list(&|name| config.wants(name)).await?;
        Ok(self.split(listings))
    }

    /// Like `list`, but faster, since the listings need have no signatures and no parents.
    pub async fn list_names(&mut self) -> Result<(Vec<TableListing>, Vec<TableListing>)> {
        let listings = self.reader.list(&|_| false).await?;
        Ok(self.split(listings))
    }

    fn split(&self, mut listings: Vec<TableListing>) -> (Vec<TableListing>, Vec<TableListing>) {
        let config = &self.config;
        listings.retain(|table| config.polling.query(&table.name).is_none());
        let (mut wanted, others): (Vec<_>, _) = listings.into_iter().partition(|table| self.is_wanted(table));
        wanted.extend(config.polling.queries.iter().map(|(name, _)| TableListing {
            name: name.clone(),
            id: None,
            is_view: true,
            signature: String::new(),
            parents: Vec::new(),
        }));
        (wanted, others)
    }

    /// Only a poll reads views, and a wildcard takes in only those that have a key.
    fn is_wanted(&self, table: &TableListing) -> bool {
        let name = &table.name;
        if !self.config.wants(name) {
            return false;
        }
        !table.is_view || (self.is_polled() && (self.is_named(name) || self.has_declared_key(name)))
    }

    /// Whether `tables` has the table by its name, and not only by a wildcard.
    pub(crate) fn is_named(&self, table: &QualifiedName) -> bool {
        let mut patterns = self.config.tables.iter();
        patterns.any(|pattern| !pattern.has_wildcard() && pattern.matches(table))
    }

    fn is_polled(&self) -> bool {
        self.config.method.is_some_and(Method::polls)
    }

    /// Returns `None` for a table that cannot be captured.
    pub async fn table_schema(&mut self, listing: &TableListing) -> Result<Option<TableSchema>> {
        let table = self.describe_as_configured(listing).await?;
        Ok(table.description.ok().map(|description| description.schema))
    }

    /// Does what `table_schema` does for each listing, in as few queries as the database can.
    pub async fn table_schemas(&mut self, listings: &[TableListing]) -> Result<Vec<Option<TableSchema>>> {
        let names: Vec<_> = listings.iter().map(|listing| listing.name.clone()).collect();
        let descriptions = self.reader.describe_all(&names).await?;
        let mut schemas = Vec::new();
        for (listing, found) in listings.iter().zip(descriptions) {
            let is_query = self.config.polling.query(&listing.name).is_some();
            let description = match found {
                Some(description) if !is_query => description,
                _ => self.describe(&listing.name).await?,
            };
            let captured = if self.is_polled() {
                self.as_polled(description, listing).ok()
            } else {
                Some(description)
            };
            schemas.push(captured.map(|description| description.schema));
        }
        Ok(schemas)
    }

    pub(crate) async fn describe_as_configured(&mut self, listing: &TableListing) -> Result<ConfiguredTable> {
        let description = self.describe(&listing.name).await?;
        let mut unique_keys = description.schema.unique_keys.clone();
        if self.has_declared_key(&listing.name) && !description.schema.key.is_empty() {
            unique_keys.push(description.schema.key.clone());
        }
        let description = if self.is_polled() {
            self.as_polled(description, listing)
        } else {
            Ok(description)
        };
        Ok(ConfiguredTable {
            description,
            unique_keys,
        })
    }

    fn as_polled(&self, description: TableDescription, listing: &TableListing) -> Result<TableDescription, String> {
        // A poll merges changes, so a unique value can pass from row to row in no order that a target would take.
        let mut table = Table {
            unique_keys: Vec::new(),
            key_deferrable: false,
            ..Table::clone(&description.schema)
        };
        self.apply_settings(&mut table, listing.is_view)
            .map_err(|problem| format!("{} is not captured: {problem}", listing.name))?;
        // A diff sees what a rewrite has done to the rows. Timestamps stay as they were.
        let by_timestamp = self.config.method == Some(Method::Timestamp);
        Ok(TableDescription {
            schema: table.into(),
            storage: if by_timestamp { description.storage } else { None },
            partitions: Default::default(),
            ..description
        })
    }

    /// Gives the table its declared key, and checks that it has the columns that the settings name.
    fn apply_settings(&self, table: &mut Table, is_view: bool) -> Result<(), String> {
        check_unique_names(table)?;
        if let Some(key) = self.declared_key(&table.name) {
            let indexes = key.value.iter().map(|name| find_column(table, name, key.place));
            let indexes: Vec<usize> = indexes.collect::<Result<_, _>>()?;
            for &index in &indexes {
                table.columns[index].nullable = false;
            }
            table.key = indexes.into_iter().filter_map(|index| index.try_into().ok()).collect();
        }

        let by_timestamp = self.config.method == Some(Method::Timestamp);
        if table.key.is_empty() && (is_view || by_timestamp) {
            return Err("it has no key. Give it `key` in a [[capture.NAME.table]] section".to_owned());
        }
        if by_timestamp {
            let Some(timestamp) = self.setting(&table.name, |section| section.timestamp_column.as_ref()) else {
                return Err("no `timestamp_column` is set for it. Set one, or leave it out of `tables`".to_owned());
            };
            find_column(table, timestamp.value, timestamp.place)?;
        }

        // A `deleted_column` that is set for many tables need not be in each.
        let deleted = self.setting(&table.name, |section| {
            let is_for_one_table = section.table.as_ref().is_some_and(|pattern| !pattern.has_wildcard());
            section.deleted_column.as_ref().filter(|_| is_for_one_table)
        });
        if let Some(deleted) = deleted {
            find_column(table, deleted.value, deleted.place)?;
        }
        Ok(())
    }

    /// Starts a scan of a table, or of the query that has its name.
    pub async fn select(&mut self, table: &TableSchema, selection: Selection<'_>) -> Result<()> {
        self.scan_deleted_column = self.deleted_column(table);
        let query = self.config.polling.query(&table.name);
        let started = self.reader.scan(table, Selection { query, ..selection }).await;
        started.map_err(|error| error.at(&table.name))
    }

    /// Returns the scan's next rows that are not marked as deleted. There are none once the scan has ended.
    pub async fn undeleted_rows(&mut self) -> Result<Vec<Row>> {
        loop {
            let mut rows = self.reader.rows().await?;
            let has_ended = rows.is_empty();
            if let Some(column) = self.scan_deleted_column {
                rows.retain(|row| !row[column].is_truthy());
            }
            if has_ended || !rows.is_empty() {
                return Ok(rows);
            }
        }
    }

    /// Returns the row with its absent values as the source has them now, or `None` if it is gone.
    pub(crate) async fn fill_absent_values(&mut self, table: &TableSchema, mut row: Row) -> Result<Option<Row>> {
        self.reader.begin().await?;
        let found = self.read_row(&table.name, &table.key_of(&row)).await?;
        self.reader.end().await?;
        let Some((current_schema, current_row)) = found else {
            return Ok(None);
        };
        for (value, column) in row.iter_mut().zip(&table.columns) {
            if !value.is_present()
                && let Some(index) = current_schema.column_index(&column.name)
            {
                value.clone_from(&current_row[index]);
            }
        }
        Ok(Some(row))
    }

    /// Reads a row by its key, with the table schema that the source has now.
    async fn read_row(&mut self, table: &QualifiedName, key: &Row) -> Result<Option<(TableSchema, Row)>> {
        let Some(description) = self.reader.describe(table).await? else {
            return Ok(None);
        };
        let schema = description.schema;
        if schema.key.len() != key.len() {
            return Ok(None);
        }
        let selection = Selection {
            keys: Some(std::slice::from_ref(key)),
            ..Selection::default()
        };
        self.select(&schema, selection).await?;
        let row = self.reader.rows().await?.pop();
        // This ends the scan.
        self.reader.rows().await?;
        Ok(row.map(|row| (schema, row)))
    }
}

#[async_trait]
impl Snapshot for Tables {
    async fn describe(&mut self, table: &QualifiedName) -> Result<TableDescription> {
        if let Some(sql) = self.config.polling.query(table) {
            let described = self.reader.describe_query(table, sql).await;
            return described.map_err(|error| error.at(format_args!("query {table}")));
        }
        let description = self.reader.describe(table).await?;
        description.ok_or_else(|| Error::transient(format!("{table} has just been dropped")))
    }

    async fn estimate_rows(&mut self, table: &QualifiedName) -> Result<u64> {
        if self.config.polling.query(table).is_some() {
            return Ok(0);
        }
        self.reader.estimate_rows(table).await
    }

    async fn scan(&mut self, table: &TableSchema, mut range: ScanRange<'_>) -> Result<RowLimit> {
        // A declared key may have no index to start from, and rows that are left out would not count.
        if self.has_declared_key(&table.name) || self.deleted_column(table).is_some() {
            range.max_rows = None;
        }
        self.select(table, range.to_selection()).await?;
        Ok(range.row_limit())
    }

    async fn rows(&mut self) -> Result<Vec<Row>> {
        self.undeleted_rows().await
    }
}

fn check_unique_names(table: &Table) -> Result<(), String> {
    let mut names = HashSet::new();
    for column in &table.columns {
        let is_new = names.insert(&column.name);
        if !is_new {
            return Err(format!(
                "it has two columns called `{}`. Give each a name of its own",
                column.name
            ));
        }
    }
    Ok(())
}

/// Finds a column that the configuration names at `place`.
fn find_column(table: &Table, name: &str, place: &str) -> Result<usize, String> {
    let found = table.find_column(name).filter(|&index| table.columns[index].carried);
    found.ok_or_else(|| format!("it has no column `{name}`, or computes it. Correct that at {place}"))
}

/// SQLite allows NULL in a key, and such a key neither identifies a row nor compares.
pub(crate) fn has_null_key(table: &TableSchema, row: &[Value]) -> bool {
    table.key_indexes().any(|index| row.get(index) == Some(&Value::Null))
}

/// Puts tables before those whose foreign keys refer to them.
pub(crate) fn parents_first<T>(mut waiting: Vec<T>, listing: impl Fn(&T) -> &TableListing) -> Vec<T> {
    let mut ordered = Vec::new();
    while !waiting.is_empty() {
        let waiting_names: HashSet<_> = waiting.iter().map(|table| listing(table).name.clone()).collect();
        let is_ready = |table: &TableListing| {
            let mut parents = table.parents.iter();
            parents.all(|parent| *parent == table.name || !waiting_names.contains(parent))
        };
        let count_before = ordered.len();
        ordered.extend(waiting.extract_if(.., |table| is_ready(listing(table))));
        if ordered.len() == count_before {
            // They refer to each other in a cycle.
            ordered.append(&mut waiting);
        }
    }
    ordered
}
