//! The source's tables, with the facts that decide whether and how each can be logged.

use std::collections::HashMap;

use freshet_connector::source::{Plan, SourceSettings, Step, unmatched_patterns};
use freshet_connector::{Finding, qualified, quote};
use freshet_schemas::{QualifiedName, Result};
use tokio_postgres::types::ToSql;

use super::connection::SourceConnection;
use super::replica_identity::{ReplicaIdentity, identity_query_for_all_tables};
use crate::constants::{EVENT_TRIGGER_SCHEMA, OWN_SCHEMA};
use crate::errors::classify;
use crate::session::Session;
use crate::sql::name_at;

/// A table or a partition.
#[derive(Clone)]
pub(super) struct RelationStatus {
    pub name: QualifiedName,
    pub partitioned: bool,
    /// It is false for an unlogged or a foreign table.
    pub is_in_wal: bool,
    pub has_primary_key: bool,
    pub identity: ReplicaIdentity,
    pub is_owned: bool,
    pub is_readable: bool,
    pub has_row_security: bool,
    /// The oid of its entry in our publication.
    pub publication_entry: Option<u32>,
    /// The oid of our trigger for rows, if that always fires.
    pub row_trigger: Option<u32>,
    /// The oid of our trigger for truncates, if that always fires.
    pub truncate_trigger: Option<u32>,
    /// Whether it has a trigger of ours, even a disabled one.
    pub has_trigger: bool,
}

/// A table with its partitions.
pub(super) struct TableStatus {
    pub root: RelationStatus,
    /// Where the rows are: the table itself, or its partitions.
    pub leaves: Vec<RelationStatus>,
}

pub(super) struct SourceTables {
    pub wanted: Vec<TableStatus>,
    /// These are logged, though the configuration no longer asks for them.
    pub surplus: Vec<RelationStatus>,
}

impl SourceTables {
    pub async fn read(source: &SourceConnection) -> Result<Self> {
        Self::read_in(source, &source.session).await
    }

    /// Reads the catalog as another session sees it.
    pub async fn read_in(source: &SourceConnection, session: &Session) -> Result<Self> {
        let [row_trigger, truncate_trigger] = source.trigger_names();
        let query = status_query(&identity_query_for_all_tables(source));
        let parameters: [&(dyn ToSql + Sync); 5] = [
            &source.slot,
            &OWN_SCHEMA,
            &row_trigger,
            &truncate_trigger,
            &EVENT_TRIGGER_SCHEMA,
        ];
        let rows = session.client.query(&query, &parameters).await.map_err(classify)?;
        let by_oid: HashMap<u32, _> = rows
            .iter()
            .map(|row| (row.get(0), RelationStatus::from_row(row)))
            .collect();

        let mut wanted = Vec::new();
        let mut surplus = Vec::new();
        let mut places = HashMap::new();
        for row in &rows {
            let relation = RelationStatus::from_row(row);
            let root_oid: u32 = row.get(1);
            let Some(root) = by_oid.get(&root_oid).filter(|root| source.settings.wants(&root.name)) else {
                if relation.is_published() || relation.has_trigger {
                    surplus.push(relation);
                }
                continue;
            };
            let place = *places.entry(root_oid).or_insert(wanted.len());
            if place == wanted.len() {
                wanted.push(TableStatus {
                    root: root.clone(),
                    leaves: Vec::new(),
                });
            }
            if !relation.partitioned {
                wanted[place].leaves.push(relation);
            }
        }
        Ok(Self { wanted, surplus })
    }

    pub fn unmatched_patterns(&self, settings: &SourceSettings) -> Vec<Finding> {
        let names: Vec<_> = self.wanted.iter().map(|table| &table.root.name).collect();
        unmatched_patterns(&settings.tables, &names)
    }
}

impl RelationStatus {
    /// Reads a row of [`status_query`].
    fn from_row(row: &tokio_postgres::Row) -> Self {
        Self {
            name: name_at(row, 2),
            partitioned: row.get(4),
            is_in_wal: row.get(5),
            has_primary_key: row.get(8),
            identity: ReplicaIdentity {
                is_full: row.get(6),
                is_key: row.get(7),
                obstacle_to_full: row.get(9),
                set_full: row.get(17),
                set_key: row.get(18),
                repair: row.get(19),
            },
            is_owned: row.get::<_, Option<bool>>(10).unwrap_or(false),
            is_readable: row.get::<_, Option<bool>>(11).unwrap_or(false),
            has_row_security: row.get(12),
            publication_entry: row.get(13),
            row_trigger: row.get(14),
            truncate_trigger: row.get(15),
            has_trigger: row.get(16),
        }
    }

    pub fn is_published(&self) -> bool {
        self.publication_entry.is_some()
    }
}

impl TableStatus {
    /// The table and its leaves, each once.
    pub fn relations(&self) -> impl Iterator<Item = &RelationStatus> {
        let partitioned_root = self.root.partitioned.then_some(&self.root);
        partitioned_root.into_iter().chain(&self.leaves)
    }

    /// Adds the steps to the plan, with what keeps this user from running them or from copying the table.
    pub fn add_to_plan(&self, steps: Vec<Step>, user: &str, plan: &mut Plan) {
        let name = &self.root.name;
        if !self.root.is_readable {
            plan.findings.push(Finding::problem(format!(
                "{name} cannot be read. Run GRANT USAGE ON SCHEMA {} TO {user}; GRANT SELECT ON {} TO {user}",
                quote(&name.schema),
                qualified(name)
            )));
        }
        if self.root.has_row_security {
            let remedy = format!("Run ALTER ROLE {user} BYPASSRLS");
            plan.findings.push(Finding::problem(format!(
                "row security would hide rows of {name} from the copy. {remedy}"
            )));
        }
        if !steps.is_empty() && !self.root.is_owned {
            plan.needs_another_user = true;
            let remedy = "Give the output of `freshet setup --print` to its owner";
            plan.findings.push(Finding::warning(format!(
                "{user} does not own {name}, so cannot set it up. {remedy}"
            )));
        }
        plan.steps.extend(steps);
    }
}

/// `identity` is the subquery about replica identities.
fn status_query(identity: &str) -> String {
    format!(
        "
    select c.oid, coalesce(pg_partition_root(c.oid)::oid, c.oid), n.nspname::text, c.relname::text, c.relkind = 'p',
           c.relkind <> 'f' and c.relpersistence = 'p', c.relreplident = 'f', is_key,
           exists (select from pg_index where indrelid = c.oid and indisvalid and indimmediate and indisprimary), bar,
           pg_has_role(c.relowner, 'usage'),
           has_schema_privilege(n.oid, 'usage') and has_table_privilege(c.oid, 'select'), row_security_active(c.oid),
           entry.oid, ours.for_rows, ours.for_truncates, tgrelid is not null, set_full, set_key, repair
    from pg_class c join pg_namespace n on n.oid = c.relnamespace
    left join pg_publication_rel entry
        on entry.prrelid = c.oid and entry.prpubid = (select oid from pg_publication where pubname = $1::text)
    left join (select tgrelid, max(oid) filter (where tgname = $3::text and tgenabled = 'A') as for_rows,
                      max(oid) filter (where tgname = $4::text and tgenabled = 'A') as for_truncates
               from pg_trigger where tgname in ($3, $4) group by 1) ours on tgrelid = c.oid,
    {identity}
    where (c.relkind in ('r', 'p') or c.relkind = 'f' and c.relispartition) and c.relpersistence <> 't'
      and n.nspname not in ('pg_catalog', 'information_schema', $2::text, $5::text)
    order by 3, 4"
    )
}
