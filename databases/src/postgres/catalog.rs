//! A table as the catalog describes it now.

use freshet_schemas::{Column, ForeignKey, Kind, QualifiedName, Result, Table};
use tokio_postgres::Client;

use super::types::{self, ColumnType};
use super::{DIALECT, Session, fault};
use crate::quote;

/// From this version on, the log carries the values of stored generated columns.
pub const LOGS_GENERATED_COLUMNS: i32 = 180_000;

#[derive(Clone, Debug)]
pub struct Relation {
    pub oid: u32,
    pub name: QualifiedName,
    pub partitioned: bool,
    pub attributes: Vec<Attribute>,
    /// The best candidate for the table's key comes first.
    pub unique_indexes: Vec<UniqueIndex>,
    pub foreign_keys: Vec<ForeignKey>,
}

#[derive(Clone, Debug)]
pub struct Attribute {
    pub name: String,
    pub column_type: ColumnType,
    pub not_null: bool,
    pub generated: Option<String>,
    pub is_virtual: bool,
    /// Where it is not the type's own.
    pub collation: Option<String>,
    /// `GENERATED ALWAYS AS IDENTITY`: an insert can override it, and an update cannot.
    pub always_identity: bool,
}

impl Attribute {
    /// A column of which only the name and the type are known.
    pub fn plain(name: &str, column_type: ColumnType) -> Self {
        let name = name.to_owned();
        Self {
            name,
            column_type,
            not_null: false,
            generated: None,
            is_virtual: false,
            collation: None,
            always_identity: false,
        }
    }
}

/// One over plain columns and all rows.
#[derive(Clone, Debug)]
pub struct UniqueIndex {
    pub columns: Vec<String>,
    /// Where each column's comparison operators live.
    pub operator_schemas: Vec<String>,
    pub deferrable: bool,
    pub not_null: bool,
}

impl Relation {
    pub async fn find(client: &Client, name: &QualifiedName) -> Result<Option<Self>> {
        const QUERY: &str = "
            select c.oid, c.relkind = 'p' from pg_class c join pg_namespace n on n.oid = c.relnamespace
            where n.nspname = $1::text::name and c.relname = $2::text::name and c.relkind in ('r', 'p')";
        let Some(row) = client.query_opt(QUERY, &[&name.schema, &name.name]).await.map_err(fault)? else {
            return Ok(None);
        };
        Self::describe(client, row.get(0), name.clone(), row.get(1)).await.map(Some)
    }

    /// A table that has been dropped has no attributes.
    pub async fn describe(client: &Client, oid: u32, name: QualifiedName, partitioned: bool) -> Result<Self> {
        const ATTRIBUTES: &str = "
            select attname::text, atttypid, atttypmod, attnotnull, pg_get_expr(adbin, adrelid),
                   attgenerated = 'v', attidentity = 'a',
                   (select attcollation::regcollation::text from pg_type where oid = atttypid and typcollation <> attcollation)
            from pg_attribute left join pg_attrdef on adrelid = attrelid and adnum = attnum and attgenerated <> ''
            where attrelid = $1 and attnum > 0 and not attisdropped order by attnum";
        const INDEXES: &str = "
            select array_agg(a.attname::text order by place), array_agg(n.nspname::text order by place),
                   not i.indimmediate, bool_and(a.attnotnull)
            from pg_index i, generate_series(0, i.indnkeyatts - 1) place, pg_attribute a, pg_opclass o, pg_namespace n
            where i.indrelid = $1 and i.indisunique and i.indisvalid and not i.indisexclusion
              and i.indpred is null and i.indexprs is null and a.attrelid = i.indrelid and a.attnum = i.indkey[place]
              and o.oid = i.indclass[place] and n.oid = o.opcnamespace
            group by i.indexrelid, i.indimmediate, i.indisreplident, i.indisprimary
            order by i.indisreplident desc, i.indisprimary desc, i.indexrelid";
        const FOREIGN_KEYS: &str = "
            select n.nspname::text, p.relname::text, array_agg(own.attname::text order by place),
                   array_agg(other.attname::text order by place)
            from pg_constraint c, unnest(conkey, confkey) with ordinality pair (own_number, other_number, place),
                 pg_class p, pg_namespace n, pg_attribute own, pg_attribute other
            where conrelid = $1 and contype = 'f' and conparentid = 0
              and p.oid = coalesce(pg_partition_root(confrelid), confrelid) and n.oid = p.relnamespace
              and (own.attrelid, own.attnum) = (conrelid, own_number)
              and (other.attrelid, other.attnum) = (confrelid, other_number)
            group by c.oid, 1, 2 order by c.oid";
        let foreign_key = |row: tokio_postgres::Row| ForeignKey {
            parent: QualifiedName { schema: row.get(0), name: row.get(1) },
            columns: row.get::<_, Vec<String>>(2).into_iter().zip(row.get::<_, Vec<String>>(3)).collect(),
        };
        let foreign_keys = client.query(FOREIGN_KEYS, &[&oid]).await.map_err(fault)?;
        let foreign_keys = foreign_keys.into_iter().map(foreign_key).collect();
        let rows = client.query(ATTRIBUTES, &[&oid]).await.map_err(fault)?;
        let ids: Vec<_> = rows.iter().map(|row| (row.get(1), row.get(2))).collect();
        let attributes = rows.iter().zip(types::resolve(client, &ids).await?).map(|(row, column_type)| Attribute {
            name: row.get(0),
            column_type,
            not_null: row.get(3),
            generated: row.get(4),
            is_virtual: row.get(5),
            always_identity: row.get(6),
            collation: row.get(7),
        });
        let attributes = attributes.collect();
        let rows = client.query(INDEXES, &[&oid]).await.map_err(fault)?;
        let unique_indexes = rows.iter().map(|row| UniqueIndex {
            columns: row.get(0),
            operator_schemas: row.get(1),
            deferrable: row.get(2),
            not_null: row.get(3),
        });
        Ok(Self { oid, name, partitioned, attributes, unique_indexes: unique_indexes.collect(), foreign_keys })
    }

    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.name == name)
    }

    /// A column compared with a text, by its key's own operator: an extension's may not be on the search path, and
    /// citext would then compare as text.
    pub fn comparison(&self, attribute: &Attribute, column: &str, operator: &str, text: &str) -> String {
        format!("{} {text}::{}", self.left_side(attribute, column, operator), attribute.column_type.plain)
    }

    /// An equality that can only be met by looking the text up. With a plain one, a planner that takes the table for
    /// empty, as after an analysis during our large transaction, would read its whole index for each statement.
    pub fn lookup(&self, attribute: &Attribute, column: &str, text: &str) -> String {
        match attribute.column_type.kind {
            Kind::Array => self.comparison(attribute, column, "=", text),
            _ => format!(
                "{} any (array[{text}::{}])",
                self.left_side(attribute, column, "="),
                attribute.column_type.plain
            ),
        }
    }

    fn left_side(&self, attribute: &Attribute, column: &str, operator: &str) -> String {
        let mut keys = self.unique_indexes.iter().flat_map(|index| index.columns.iter().zip(&index.operator_schemas));
        let column = attribute.column_type.without_domain(column);
        match keys.find(|(name, _)| **name == attribute.name) {
            Some((_, schema)) => format!("{column} operator({}.{operator})", quote(schema)),
            None => format!("{column} {operator}"),
        }
    }

    /// The index that identifies the rows of `table`, if there is one.
    fn key_index(&self, table: &Table) -> Option<&UniqueIndex> {
        self.unique_indexes.iter().find(|index| index.not_null && table.key_from_names(&index.columns).is_some())
    }

    /// The shape of rows with these attributes, which may be older than the catalog's.
    pub async fn shape(&self, session: &Session, attributes: &[Attribute]) -> Result<Table> {
        let columns = attributes.iter().map(|attribute| Column {
            nullable: !attribute.not_null,
            generated: attribute.generated.clone(),
            carried: attribute.generated.is_none()
                || (session.version >= LOGS_GENERATED_COLUMNS && !attribute.is_virtual),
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
        let collation =
            |attribute: &Attribute| Some((Table::collation_attribute(&attribute.name), attribute.collation.clone()?));
        table.attributes = attributes.iter().filter_map(collation).collect();
        table.set_foreign_keys(&self.foreign_keys);
        table.types = types::user_types(&session.client, attributes.iter().map(|a| a.column_type.id)).await?;
        Ok(table)
    }
}
