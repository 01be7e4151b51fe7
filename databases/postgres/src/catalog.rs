//! Reads the definition of a table from PostgreSQL's catalog.

use std::collections::{BTreeMap, BTreeSet};

use freshet_connector::{ColumnIdentity, PartitionAttachment, TableDescription, quote};
use freshet_schemas::{Column, ForeignKey, Kind, Partition, QualifiedName, Result, Table, UserType, Value};
use tokio_postgres::Client;
use tokio_postgres::types::ToSql;

use crate::catalog_client::CatalogClient;
use crate::catalog_query::{AttributeJson, RelationJson, UniqueIndex, relation_query};
use crate::constants::DIALECT;
use crate::errors::{classify_as_transient, unreadable_catalog};
use crate::session::Session;
use crate::types::{ColumnType, TypeId};
use crate::{types, values};

/// From this version on, the log carries the values of stored generated columns.
pub(crate) const LOGS_GENERATED_COLUMNS: i32 = 180_000;

/// A table or a view, as `pg_class` and its neighbours describe it.
#[derive(Clone, Debug)]
pub(crate) struct Relation {
    pub oid: u32,
    pub name: QualifiedName,
    pub partitioned: bool,
    /// A materialized view and a foreign table count as views too.
    pub is_view: bool,
    pub attributes: Vec<Attribute>,
    /// The best candidate for the table's key comes first.
    pub unique_indexes: Vec<UniqueIndex>,
    pub foreign_keys: Vec<ForeignKey>,
    pub partitions: BTreeMap<i64, Option<Partition>>,
    pub attachments: BTreeMap<i64, PartitionAttachment>,
    /// The user-defined types at the time of the description. With `None`, the current ones are looked up.
    pub types: Option<Vec<UserType>>,
    pub storage: i64,
    pub signature: String,
}

/// A column, as `pg_attribute` describes it.
#[derive(Clone, Debug)]
pub(crate) struct Attribute {
    pub name: String,
    pub number: Option<i32>,
    /// The value in the rows that are older than the column, unless they have been rewritten.
    pub fill: Option<Value>,
    pub column_type: ColumnType,
    pub not_null: bool,
    pub generated: Option<String>,
    pub is_virtual: bool,
    /// The collation, if it is not the type's own.
    pub collation: Option<String>,
    /// `GENERATED ALWAYS AS IDENTITY`: an insert can override it, and an update cannot.
    pub always_identity: bool,
    /// This and `expression` have the meaning that [`ColumnIdentity`] gives them.
    pub version: Option<i64>,
    pub expression: Option<i64>,
    /// The collation that `TableAttributes::source_collation` describes.
    pub source_order: Option<String>,
}

impl Attribute {
    /// A column of which only the name and the type are known.
    pub fn plain(name: &str, column_type: ColumnType) -> Self {
        Self {
            name: name.to_owned(),
            number: None,
            fill: None,
            column_type,
            not_null: false,
            generated: None,
            is_virtual: false,
            collation: None,
            always_identity: false,
            version: None,
            expression: None,
            source_order: None,
        }
    }

    fn from_json(json: AttributeJson, types: &BTreeMap<TypeId, ColumnType>) -> Self {
        let column_type = types[&json.type_id].clone();
        let fill = match json.missing {
            None => Some(Value::Null),
            // A fill with bytes that are no text counts as unknown, so the rows are copied instead.
            Some(text) if text.contains(char::REPLACEMENT_CHARACTER) => None,
            Some(text) => values::from_text(column_type.kind, text.as_bytes()),
        };
        Self {
            name: json.name,
            number: Some(json.number),
            fill,
            column_type,
            not_null: json.not_null,
            generated: json.generated,
            is_virtual: json.is_virtual,
            collation: json.collation,
            always_identity: json.always_identity,
            version: json.version,
            expression: json.expression,
            source_order: json.source_order,
        }
    }
}

/// How much a lookup reads of a table's partitions.
#[derive(Clone, Copy)]
pub(crate) enum PartitionDetail {
    Oids,
    NamesAndBounds,
}

impl PartitionDetail {
    fn condition(self) -> &'static str {
        match self {
            Self::Oids => "false",
            Self::NamesAndBounds => "true",
        }
    }
}

async fn column_types<'a>(
    client: &dyn CatalogClient,
    tables: impl IntoIterator<Item = &'a RelationJson>,
) -> Result<BTreeMap<TypeId, ColumnType>> {
    let mut ids = BTreeSet::new();
    for table in tables {
        ids.extend(table.attributes.iter().map(|attribute| attribute.type_id));
    }
    if ids.is_empty() {
        return Ok(BTreeMap::new());
    }
    let resolved = types::resolve(client, &Vec::from_iter(ids)).await?;
    Ok(resolved
        .into_iter()
        .map(|column_type| (column_type.id, column_type))
        .collect())
}

impl Relation {
    /// Finds a table, without the details of its partitions.
    pub async fn find(client: &dyn CatalogClient, name: &QualifiedName) -> Result<Option<Self>> {
        Ok(Self::find_all(client, &[name]).await?.pop().flatten())
    }

    /// Finds the table for each name, in two queries however many there are.
    pub async fn find_all(client: &dyn CatalogClient, names: &[&QualifiedName]) -> Result<Vec<Option<Self>>> {
        let found = Self::query_names(client, names, PartitionDetail::Oids).await?;
        let without_view = |found: Option<Self>| found.filter(|relation| !relation.is_view);
        Ok(found.into_iter().map(without_view).collect())
    }

    pub async fn find_table_or_view(
        client: &dyn CatalogClient,
        name: &QualifiedName,
        detail: PartitionDetail,
    ) -> Result<Option<Self>> {
        Ok(Self::query_names(client, &[name], detail).await?.pop().flatten())
    }

    /// Returns `None` for a table that has been dropped.
    pub async fn find_by_oid(client: &Client, oid: u32) -> Result<Option<Self>> {
        let sql = relation_query("$1", PartitionDetail::NamesAndBounds.condition());
        Ok(Self::query(client, &sql, &[&oid]).await?.pop().flatten())
    }

    /// Finds the table or the view for each name.
    pub async fn query_names(
        client: &dyn CatalogClient,
        names: &[&QualifiedName],
        detail: PartitionDetail,
    ) -> Result<Vec<Option<Self>>> {
        const OID: &str = "(select c.oid from pg_class c join pg_namespace n on n.oid = relnamespace
            where (nspname, relname) = (asked_schema::name, asked_name::name) and relkind in ('r', 'p', 'v', 'm', 'f'))";
        let sql = format!(
            "select ({}) from unnest($1::text[], $2::text[]) with ordinality asked (asked_schema, asked_name, turn) order by turn",
            relation_query(OID, detail.condition())
        );
        let (schemas, names): (Vec<_>, Vec<_>) = names.iter().map(|name| (&name.schema, &name.name)).unzip();
        Self::query(client, &sql, &[&schemas, &names]).await
    }

    async fn query(
        client: &dyn CatalogClient,
        sql: &str,
        parameters: &[&(dyn ToSql + Sync)],
    ) -> Result<Vec<Option<Self>>> {
        // The text is read as it is stored, since the server would fail on a default that it cannot convert.
        let sql = format!(
            "select pg_catalog.convert_to(description, pg_catalog.getdatabaseencoding()) from ({sql}) found (description)"
        );
        // The catalog's functions fail on an object that is dropped while they run.
        let rows = client
            .query_catalog(&sql, parameters)
            .await
            .map_err(classify_as_transient)?;

        let mut found: Vec<Option<RelationJson>> = Vec::new();
        for row in &rows {
            let stored = row.get::<_, Option<&[u8]>>(0).unwrap_or(b"null");
            let text = values::stored_text(client.plain(), stored).await?;
            found.push(serde_json::from_str(&text).map_err(unreadable_catalog)?);
        }
        let types = column_types(client, found.iter().flatten()).await?;
        let with_types = |json: Option<RelationJson>| Some(Self::with_types(json?, &types));
        Ok(found.into_iter().map(with_types).collect())
    }

    pub async fn from_json(client: &Client, json: RelationJson) -> Result<Self> {
        let types = column_types(client, [&json]).await?;
        Ok(Self::with_types(json, &types))
    }

    fn with_types(json: RelationJson, types: &BTreeMap<TypeId, ColumnType>) -> Self {
        let attributes = json
            .attributes
            .into_iter()
            .map(|attribute| Attribute::from_json(attribute, types));
        let mut partitions: BTreeMap<_, _> = json.parts.into_iter().map(|oid| (oid, None)).collect();
        for (oid, partition) in json.partitions {
            partitions.insert(oid, Some(partition));
        }
        Self {
            oid: json.oid,
            name: json.name,
            partitioned: json.kind == 'p',
            is_view: !matches!(json.kind, 'r' | 'p'),
            attributes: attributes.collect(),
            unique_indexes: json.unique_indexes,
            foreign_keys: json.foreign_keys,
            partitions,
            attachments: json.attachments.into_iter().collect(),
            types: json.types,
            storage: json.storage,
            signature: json.signature,
        }
    }

    /// A table of which only the oid and the name are known.
    pub fn empty(oid: u32, name: QualifiedName) -> Self {
        Self {
            oid,
            name,
            partitioned: false,
            is_view: false,
            attributes: Vec::new(),
            unique_indexes: Vec::new(),
            foreign_keys: Vec::new(),
            partitions: BTreeMap::new(),
            attachments: BTreeMap::new(),
            types: None,
            storage: 0,
            signature: String::new(),
        }
    }

    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.name == name)
    }

    /// SQL that compares a column with a text. It uses the operator of the column's key, since an extension's may not
    /// be on the search path, and `citext` would then compare as text.
    pub fn comparison(&self, attribute: &Attribute, column: &str, operator: &str, text: &str) -> String {
        let left = self.column_and_operator(attribute, column, operator);
        format!("{left} {text}::{}", attribute.column_type.plain)
    }

    /// SQL for an equality that can only be met by looking the text up. After an analysis during a large transaction of
    /// ours, the planner takes the table for empty. With a plain equality it would then read the whole index each time.
    pub fn lookup(&self, attribute: &Attribute, column: &str, text: &str) -> String {
        if attribute.column_type.kind == Kind::Array {
            return self.comparison(attribute, column, "=", text);
        }
        let left = self.column_and_operator(attribute, column, "=");
        format!("{left} any (array[{text}::{}])", attribute.column_type.plain)
    }

    fn column_and_operator(&self, attribute: &Attribute, column: &str, operator: &str) -> String {
        let mut keys = self
            .unique_indexes
            .iter()
            .flat_map(|index| index.columns.iter().zip(&index.operator_schemas));
        let column = attribute.column_type.without_domain(column);
        match keys.find(|(name, _)| **name == attribute.name) {
            Some((_, schema)) => format!("{column} operator({}.{operator})", quote(schema)),
            None => format!("{column} {operator}"),
        }
    }

    /// The index that identifies the rows of `table`, if there is one.
    fn key_index(&self, table: &Table) -> Option<&UniqueIndex> {
        self.unique_indexes
            .iter()
            .find(|index| index.not_null && table.key_from_names(&index.columns).is_some())
    }

    pub async fn description(&self, session: &Session) -> Result<TableDescription> {
        let identity = |attribute: &Attribute| ColumnIdentity {
            number: attribute.number,
            type_code: Some(types::code(attribute.column_type.id)),
            version: attribute.version,
            expression: attribute.expression,
            fill: attribute.fill.clone(),
        };
        Ok(TableDescription {
            stored: None,
            schema: self.table_schema(&session.client, session.version).await?.into(),
            id: Some(self.oid.into()),
            signature: self.signature.clone(),
            identities: self.attributes.iter().map(identity).collect(),
            storage: Some(self.storage),
            partitions: self.partitions.clone(),
            attachments: self.attachments.clone(),
        })
    }

    pub async fn table_schema(&self, client: &Client, server_version: i32) -> Result<Table> {
        let attributes = &self.attributes;
        let columns = attributes.iter().map(|attribute| Column {
            nullable: !attribute.not_null,
            generated: attribute.generated.clone(),
            carried: attribute.generated.is_none()
                || (server_version >= LOGS_GENERATED_COLUMNS && !attribute.is_virtual),
            ..attribute.column_type.column(&attribute.name)
        });
        let mut table = Table::new(self.name.clone(), DIALECT, columns.collect(), Vec::new());
        if let Some(index) = self.key_index(&table) {
            table.key = table.key_from_names(&index.columns).unwrap_or_default();
            table.key_deferrable = index.deferrable;
        }
        let immediate = self.unique_indexes.iter().filter(|index| !index.deferrable);
        let unique_keys = immediate.filter_map(|index| table.key_from_names(&index.columns));
        table.unique_keys = unique_keys.filter(|key| *key != table.key).collect();
        for attribute in attributes {
            if let Some(collation) = &attribute.collation {
                table.attributes.set_collation(&attribute.name, collation);
            }
            if let Some(order) = &attribute.source_order {
                table.attributes.set_source_collation(&attribute.name, order);
            }
        }
        table.attributes.set_foreign_keys(&self.foreign_keys);
        table.types = match &self.types {
            Some(types) => types.clone(),
            None => types::user_types(client, attributes.iter().map(|column| column.column_type.id)).await?,
        };
        Ok(table)
    }
}
