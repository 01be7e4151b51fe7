//! A target table, matched to the schema of the rows that arrive for it.

use std::collections::BTreeSet;
use std::sync::Arc;

use freshet_connector::target::{
    CatalogFacts, DataError, Destination, InexactUniqueIndex, Planner, TargetKey, missing_column,
};
use freshet_connector::{qualified, quote};
use freshet_schemas::{Kind, Result, Table, TableSchema};
use tokio_postgres::Row;

use super::create::target_name;
use super::shapes::Templates;
use crate::catalog::{Attribute, Relation};
use crate::catalog_client::CatalogClient;
use crate::constants::{DIALECT, OWN_SCHEMA};
use crate::errors::classify;
use crate::sql::own_rows;

/// The remedy for [`TriggerMode::CannotSilence`].
pub(super) const LET_IT_SILENCE: &str = "Run GRANT SET ON PARAMETER session_replication_role (on PostgreSQL 14, use a \
    superuser, and on a hosted service its admin role)";

/// Whether the target's triggers and foreign keys act on what apply writes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TriggerMode {
    Fire,
    Silenced,
    /// They should be silenced, and the user may not. That matters only for tables that have some.
    CannotSilence,
}

pub(super) struct TargetTable {
    /// The schema of the source's rows.
    pub schema: TableSchema,
    pub destination: Arc<Destination>,
    pub relation: Relation,
    /// The table's quoted name, for INSERT.
    pub name: String,
    /// The table's name for statements that must not reach tables which inherit from it.
    pub rows: String,
    /// The target's column for each column of `schema`.
    pub columns: Vec<Option<Attribute>>,
    /// The statements that only count their rows. They go with the table when that is altered.
    pub counted: Templates,
}

impl TargetTable {
    /// Looks up the table for each schema, and leaves out those that do not exist.
    pub async fn find_all(
        client: &dyn CatalogClient,
        schemas: &[&TableSchema],
        triggers: TriggerMode,
        planner: &dyn Planner,
    ) -> Result<Vec<Self>> {
        let names: Vec<_> = schemas
            .iter()
            .map(|schema| target_name(&schema.name, planner.source_dialect(schema)))
            .collect();
        let relations = Relation::find_all(client, &Vec::from_iter(&names)).await?;
        let oids: Vec<_> = relations.iter().flatten().map(|relation| relation.oid).collect();
        if oids.is_empty() {
            return Ok(Vec::new());
        }

        // These are the values of `tgenabled` that fire: always, on a replica, and at the origin.
        let firing = if triggers == TriggerMode::Silenced {
            ["A", "R"]
        } else {
            ["A", "O"]
        };
        let has_triggers_or_foreign_keys = client
            .query_catalog(FIRES_TRIGGERS, &[&oids, &firing.as_slice(), &OWN_SCHEMA])
            .await
            .map_err(classify)?;
        let inexact_unique_indexes = client.query_catalog(LOOSE_KEYS, &[&oids]).await.map_err(classify)?;

        let found = schemas
            .iter()
            .zip(relations)
            .filter_map(|(schema, relation)| Some((schema, relation?)));
        let mut tables = Vec::new();
        for ((schema, relation), fires) in found.zip(has_triggers_or_foreign_keys) {
            tables.push(Self::new(
                schema,
                relation,
                fires.get(0),
                &inexact_unique_indexes,
                planner,
            )?);
        }
        Ok(tables)
    }

    fn new(
        schema: &TableSchema,
        relation: Relation,
        has_triggers_or_foreign_keys: bool,
        inexact_unique_indexes: &[Row],
        planner: &dyn Planner,
    ) -> Result<Self> {
        let source = planner.source_dialect(schema);
        let name = target_name(&schema.name, source);
        let columns: Vec<_> = schema
            .columns
            .iter()
            .map(|column| relation.attribute(&column.name).cloned())
            .collect();
        let facts = catalog_facts(
            schema,
            &relation,
            &columns,
            has_triggers_or_foreign_keys,
            inexact_unique_indexes,
        );
        let destination = planner.plan(schema, &|name| target_name(name, source), facts)?;
        Ok(Self {
            schema: schema.clone(),
            destination: destination.into(),
            name: qualified(&name),
            rows: own_rows(&name, relation.partitioned),
            columns,
            relation,
            counted: Templates::default(),
        })
    }

    /// Returns the target's column for a column of `schema`, and fails if the target lacks it.
    pub fn attribute(&self, column: usize) -> Result<&Attribute, DataError> {
        let missing = || missing_column(&self.destination.name, &self.schema.columns[column].name);
        self.columns[column].as_ref().ok_or_else(missing)
    }

    /// The quoted name of the column that flags softly deleted rows, if there is one.
    pub fn deleted_flag(&self) -> Option<String> {
        self.destination.deleted_column.as_deref().map(quote)
    }

    /// The statement that deletes the rows `t` that meet a condition, softly if the table has a flag for that.
    pub fn delete_statement(&self, condition: &str) -> String {
        let rows = &self.rows;
        match self.deleted_flag() {
            Some(flag) => format!("update {rows} t set {flag} = true where t.{flag} is not true and ({condition})"),
            None => format!("delete from {rows} t where {condition}"),
        }
    }

    /// Says why the table cannot be written until somebody has acted.
    pub fn obstacle(&self, triggers: TriggerMode) -> Option<String> {
        if self.destination.has_triggers_or_foreign_keys && triggers == TriggerMode::CannotSilence {
            return Some(format!(
                "{} has triggers or foreign keys, which this user cannot silence. {LET_IT_SILENCE}, \
                 or, unless this is a mirror, set fire_triggers = true",
                self.destination.name
            ));
        }
        self.destination
            .missing_deleted_column("boolean not null default false", |flag| {
                self.relation.attribute(flag).is_some()
            })
    }

    /// Whether every statement for it finds its rows in the key's index, and runs nobody else's SQL.
    pub fn has_one_plan(&self) -> bool {
        let Destination {
            key,
            key_is_unique,
            kinds,
            has_triggers_or_foreign_keys,
            ..
        } = &*self.destination;
        *key_is_unique && !has_triggers_or_foreign_keys && key.iter().all(|&column| kinds[column] != Kind::Array)
    }
}

/// `loose_key_rows` is the result of [`LOOSE_KEYS`], which may be about other tables too.
fn catalog_facts(
    schema: &Table,
    relation: &Relation,
    columns: &[Option<Attribute>],
    has_triggers_or_foreign_keys: bool,
    loose_key_rows: &[Row],
) -> CatalogFacts {
    let indexes_of = |names: Vec<&str>| {
        names
            .into_iter()
            .filter_map(|name| schema.column_index(name))
            .collect::<Vec<_>>()
    };
    let is_like_source = |column: usize| {
        let source = &schema.columns[column];
        let collation = schema.attributes.collation(&source.name);
        let is_same = |target: &Attribute| {
            target.column_type.declared == source.native_type && target.collation.as_deref() == collation
        };
        schema.dialect == DIALECT && columns[column].as_ref().is_some_and(is_same)
    };

    let mut inexact_unique_indexes = Vec::new();
    let mut inexact_columns = BTreeSet::new();
    for row in loose_key_rows.iter().filter(|row| relation.oid == row.get::<_, u32>(0)) {
        inexact_unique_indexes.push(InexactUniqueIndex {
            columns: indexes_of(row.get(1)),
            nulls_collide: row.get(2),
        });
        inexact_columns.extend(indexes_of(row.get(3)));
    }
    inexact_columns.retain(|&column| !is_like_source(column));

    let immediate = relation.unique_indexes.iter().filter(|index| !index.deferrable);
    let unique_keys = immediate.filter_map(|index| {
        let key = schema.key_from_names(&index.columns)?;
        Some(TargetKey::new(key, index.not_null))
    });
    let kinds = columns.iter().map(|column| Some(column.as_ref()?.column_type.kind));
    CatalogFacts {
        inexact_columns: inexact_columns.into_iter().collect(),
        unique_keys: unique_keys.collect(),
        inexact_unique_indexes,
        foreign_keys: relation.foreign_keys.clone(),
        kinds: kinds.collect(),
        has_triggers_or_foreign_keys,
    }
}

/// Says for each table whether a write runs a trigger or a rule, other than Freshet's own.
const FIRES_TRIGGERS: &str = "
            select exists (select from pg_trigger join pg_proc p on p.oid = tgfoid join pg_namespace n on n.oid = pronamespace
                           where tgrelid = any (family) and tgenabled::text = any ($2) and nspname <> $3::text)
                or exists (select from pg_rewrite where ev_class = any (family) and ev_enabled::text = any ($2))
            from (select id, turn, array(select relid::oid from pg_partition_tree(id)) || id as family
                  from unnest($1::oid[]) with ordinality asked (id, turn) offset 0) tables order by turn";

/// Lists the unique indexes that are not plain. Each comes with its table, its columns, whether NULLs collide in it,
/// and the columns in which different texts can be equal.
///
/// An expression counts as its column if it does no more than change the case or trim. Any other is left out.
const LOOSE_KEYS: &str = r#"
    select indrelid, array(select attname::text from generate_series(1, indnkeyatts) place, pg_attribute
                           where attrelid = indrelid and quote_ident(attname) = regexp_replace(
                               pg_get_indexdef(indexrelid, place, true), '(lower|upper|btrim)\(|TRIM\(BOTH FROM |::text| COLLATE "C"|\)', '', 'g')),
           nulls_collide,
           array(select attname::text
                 from unnest(indkey::int2[], indclass::oid[], indcollation::oid[]) part (number, class, collation_id)
                 join pg_attribute on attrelid = indrelid and attnum = number
                 join pg_opclass c on c.oid = class left join pg_collation l on l.oid = collation_id
                 where c.opcname like 'citext%' or not l.collisdeterministic)
    from pg_index i, coalesce((to_jsonb(i) ->> 'indnullsnotdistinct')::bool, false) nulls_collide
    where indrelid = any ($1) and indisunique and (
        nulls_collide or indpred is not null or indexprs is not null or not indimmediate
        or exists (select from pg_opclass where oid = any (indclass) and opcnamespace <> 'pg_catalog'::regnamespace)
        or exists (select from pg_collation where oid = any (indcollation) and not collisdeterministic))"#;
