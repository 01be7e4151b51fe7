//! Finds the schema changes that alter what later rows hold, and that leave the logged columns as they were.
//!
//! The event trigger announces them. Without it they show only in the catalog, which is therefore asked before rows are
//! read. It may be ahead of those rows. That does no harm: a label is added early, and a reload begins early.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use freshet_connector::TableDescription;
use freshet_connector::source::TableLookup;
use freshet_schemas::{QualifiedName, Result, TypeForm};
use tokio_postgres::Client;

use super::layout::Layouts;
use super::unlogged::UnloggedFacts;
use crate::catalog::Relation;
use crate::constants::EVENT_TRIGGER_SCHEMA;
use crate::errors::classify;
use crate::session::Session;
use crate::source::connection::SourceConnection;
use crate::sql::name_at;

pub(super) struct ChangeDetector {
    session: Arc<Session>,
    /// Whether the event trigger announces that a table has been rewritten.
    announces_rewrites: bool,
    /// Whether it announces the labels of enums. That of an earlier version does not, until `setup` has replaced it.
    announces_labels: bool,
    /// The ids of the captured tables that use an enum, as of the last `refresh`.
    tables_with_enums: Vec<i64>,
    /// The version of the known tables when a change was last found. It is cleared at the next search.
    version_at_last_find: Option<u64>,
    /// For each table, a number that changes when one of its columns is altered.
    column_versions: HashMap<u32, i64>,
}

/// Whether `description`, which was made from `known`, has another schema or other storage.
pub(super) fn has_changed(known: &TableDescription, description: &TableDescription) -> bool {
    !Arc::ptr_eq(&known.schema, &description.schema) || known.storage != description.storage
}

impl ChangeDetector {
    pub async fn open(source: &SourceConnection) -> Result<Self> {
        const QUERY: &str = "
            select count(*) > 0, coalesce(bool_or(prosrc like '%''ALTER TYPE''%'), false)
            from pg_event_trigger join pg_proc p on p.oid = evtfoid join pg_namespace n on n.oid = pronamespace
            where evtenabled = 'A' and evtevent = 'ddl_command_end' and nspname = $1::text and proname = $2::text || '_watch'";
        let row = source
            .client()
            .query_one(QUERY, &[&EVENT_TRIGGER_SCHEMA, &source.prefix])
            .await
            .map_err(classify)?;
        Ok(Self {
            session: source.session.clone(),
            announces_rewrites: row.get(0),
            announces_labels: row.get(1),
            tables_with_enums: Vec::new(),
            version_at_last_find: None,
            column_versions: HashMap::new(),
        })
    }

    /// Call it when the known tables have changed.
    pub fn refresh(&mut self, registry: &dyn TableLookup) {
        if self.announces_labels {
            return;
        }
        self.tables_with_enums.clear();
        for table in registry.replicated() {
            if table
                .schema
                .types
                .iter()
                .any(|user_type| user_type.form == TypeForm::Enum)
            {
                self.tables_with_enums.extend(table.id);
            }
        }
    }

    pub async fn changed_tables(
        &mut self,
        layouts: &Layouts,
        registry: &dyn TableLookup,
    ) -> Result<Vec<TableDescription>> {
        // Nothing has come of the last find, so reporting it again would keep the rows from ever being read.
        let version_at_last_find = self.version_at_last_find.take();
        if version_at_last_find == Some(registry.version()) {
            return Ok(Vec::new());
        }

        let mut changed: HashMap<i64, TableDescription> = HashMap::new();
        if !self.tables_with_enums.is_empty() {
            changed.extend(self.relabelled_tables(registry).await?);
        }
        if !self.announces_rewrites {
            for root in self.altered_roots(layouts).await? {
                let id = i64::from(root);
                let known = registry
                    .by_id(id)
                    .filter(|table| registry.is_replicated(id) && table.id == Some(id));
                let Some(known) = changed.get(&id).or(known) else {
                    continue;
                };
                if let Some(updated) = self.updated(root, known).await? {
                    changed.insert(id, updated);
                }
            }
        }
        if !changed.is_empty() {
            self.version_at_last_find = Some(registry.version());
        }
        Ok(changed.into_values().collect())
    }

    async fn relabelled_tables(&self, registry: &dyn TableLookup) -> Result<Vec<(i64, TableDescription)>> {
        const LABELS: &str = "
            select nspname::text, typname::text,
                   array(select enumlabel::text from pg_enum where enumtypid = t.oid order by enumsortorder)
            from pg_type t join pg_namespace n on n.oid = typnamespace
            where typtype = 'e' and typname = any ($1::text[]::name[])";
        let tables: Vec<_> = self
            .tables_with_enums
            .iter()
            .filter_map(|&id| Some((id, registry.by_id(id)?)))
            .collect();
        let user_types = tables.iter().flat_map(|(_, table)| &table.schema.types);
        let names: BTreeSet<_> = user_types.map(|user_type| &user_type.name.name).collect();
        let names = Vec::from_iter(names);
        let rows = self.session.client.query(LABELS, &[&names]).await.map_err(classify)?;
        let current: HashMap<QualifiedName, Vec<String>> =
            rows.iter().map(|row| (name_at(row, 0), row.get(2))).collect();

        let mut relabelled = Vec::new();
        for (id, table) in tables {
            let mut user_types = table.schema.types.clone();
            for user_type in &mut user_types {
                if user_type.form == TypeForm::Enum
                    && let Some(labels) = current.get(&user_type.name)
                {
                    user_type.labels.clone_from(labels);
                }
            }
            if user_types != table.schema.types {
                let mut description = table.clone();
                Arc::make_mut(&mut description.schema).types = user_types;
                description.signature.clear();
                relabelled.push((id, description));
            }
        }
        Ok(relabelled)
    }

    /// The tables whose columns or unique keys have been altered since this was last asked.
    /// The redo log describes such a table again by itself, so only the tables that triggers log are looked at.
    async fn altered_roots(&mut self, layouts: &Layouts) -> Result<Vec<u32>> {
        const VERSIONS: &str = "
            select root, sum(version)::int8 from (
                select attrelid, xmin::text::int8 from pg_attribute where attrelid = any ($1) and attnum > 0
                union all select indrelid, indexrelid::int8 from pg_index where indrelid = any ($1) and indisunique
            ) part (root, version) group by root";
        let from_triggers = layouts.values().filter(|layout| layout.logged.name.is_none());
        let roots: Vec<u32> = from_triggers.map(|layout| layout.root).collect();
        if roots.is_empty() {
            return Ok(Vec::new());
        }
        let mut altered = Vec::new();
        for row in self.session.client.query(VERSIONS, &[&roots]).await.map_err(classify)? {
            let root: u32 = row.get(0);
            let versions: i64 = row.get(1);
            if self.column_versions.insert(root, versions) != Some(versions) {
                altered.push(root);
            }
        }
        Ok(altered)
    }

    /// Takes a known table whose logged columns have not changed, and returns it with what only the catalog shows.
    /// Returns `None` if that is nothing.
    pub async fn updated(&self, root: u32, known: &TableDescription) -> Result<Option<TableDescription>> {
        tracing::debug!("asking the catalog about {}", known.schema.name);
        let client = &self.session.client;
        let facts = UnloggedFacts::read(client, &[root]).await?.pop().unwrap_or_default();
        let mut description = facts.relaxed(known);
        if !self.announces_rewrites
            && let Some(rewritten) = rewritten(client, root, &description, &facts).await?
        {
            description = rewritten;
        }
        Ok(has_changed(known, &description).then_some(description))
    }

    /// Whether `updated` is sure to find nothing in these facts.
    pub fn is_unchanged(&self, known: &TableDescription, facts: &UnloggedFacts) -> bool {
        let may_be_rewritten = !self.announces_rewrites && facts.identities(known) != known.identities;
        !may_be_rewritten && !has_changed(known, &facts.relaxed(known))
    }
}

/// Returns the known table with its current storage, if a column has been converted to the type that it already had.
async fn rewritten(
    client: &Client,
    root: u32,
    known: &TableDescription,
    facts: &UnloggedFacts,
) -> Result<Option<TableDescription>> {
    let identities = facts.identities(known);
    if identities == known.identities {
        return Ok(None);
    }
    let storage = Relation::find_by_oid(client, root)
        .await?
        .map(|current| current.storage);
    if storage.is_none() || storage == known.storage {
        return Ok(None);
    }
    Ok(Some(TableDescription {
        identities,
        storage,
        signature: String::new(),
        ..known.clone()
    }))
}
