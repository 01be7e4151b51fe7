//! Turns the log's tuples into rows of a table's shape.
//!
//! The log names the columns as they were at the time. The catalog adds keys and types where it still agrees.
//! A partition's rows count as its root's, in the root's order of columns.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use freshet_databases::postgres::catalog::{Attribute, Relation};
use freshet_databases::postgres::{Session, fault, types, values};
use freshet_schemas::{Fault, Partition, QualifiedName, Result, Row, RowChange, Shape, Truncate, Value};

use super::pgoutput::{self, Cell, Tuple};

pub(super) struct Relations {
    session: Arc<Session>,
    layouts: HashMap<u32, Layout>,
}

pub(super) struct Layout {
    pub table: Shape,
    /// For each logged column: its index in the shape, and whether it is in the replica identity.
    columns: Vec<(usize, bool)>,
    /// The root's oid, and the partition's own name.
    partition: Option<(u32, QualifiedName)>,
}

impl Relations {
    pub fn new(session: Arc<Session>) -> Self {
        Self { session, layouts: HashMap::new() }
    }

    pub fn layout(&self, oid: u32) -> Result<&Layout> {
        self.layouts
            .get(&oid)
            .ok_or_else(|| Fault::fatal(format!("the log has a change of relation {oid}, undescribed")))
    }

    pub async fn learn(&mut self, logged: pgoutput::Relation) -> Result<()> {
        const ROOT: &str = "
            select c.oid, n.nspname::text, c.relname::text from pg_class c join pg_namespace n on n.oid = c.relnamespace
            where c.oid = pg_partition_root($1::oid)";
        let client = &self.session.client;
        let root = client.query_opt(ROOT, &[&logged.oid]).await.map_err(fault)?;
        let root = root.map(|row| (row.get::<_, u32>(0), QualifiedName { schema: row.get(1), name: row.get(2) }));
        let partition = root.as_ref().map(|(oid, _)| (*oid, logged.name.clone()));
        let (oid, name) = root.unwrap_or((logged.oid, logged.name));
        let current = Relation::describe(client, oid, name, partition.is_some()).await?;

        let is_logged = |name: &str| logged.columns.iter().any(|column| column.name == name);
        let mut attributes = current.attributes.clone();
        attributes.retain(|attribute| attribute.generated.is_some() || is_logged(&attribute.name));
        let ids: Vec<_> = logged.columns.iter().map(|column| column.type_id).collect();
        let mut columns = Vec::new();
        for (column, column_type) in logged.columns.iter().zip(types::resolve(client, &ids).await?) {
            let index =
                attributes.iter().position(|attribute| attribute.name == column.name).unwrap_or(attributes.len());
            match attributes.get_mut(index) {
                Some(attribute) => attribute.column_type = column_type,
                None => attributes.push(Attribute::plain(&column.name, column_type)),
            }
            columns.push((index, column.in_identity));
        }
        let mut table = current.shape(&self.session, &attributes).await?;

        // A row is found by what is logged of it.
        let identity = columns.iter().filter(|(_, in_identity)| *in_identity).map(|(index, _)| *index);
        if !logged.logs_old_values && identity.clone().collect::<HashSet<_>>() != table.key_indexes().collect() {
            table.key = identity.filter_map(|index| index.try_into().ok()).collect();
        }
        self.layouts.insert(logged.oid, Layout { table: Arc::new(table), columns, partition });
        Ok(())
    }

    /// Truncating every partition is truncating the table. A default partition then also held the rows of those made
    /// since: the ones that are no older than the transaction, and of which the log has not spoken yet.
    pub async fn truncates(&self, oids: &[u32], transaction: u32) -> Result<Vec<Truncate>> {
        const ALL_LEAVES: &str =
            "select coalesce(bool_and(relid = any ($2::oid[])), false) from pg_partition_tree($1::oid) where isleaf";
        // A hash partition's condition holds its table's oid, so it means nothing elsewhere.
        const CONDITION: &str = "
            select case when bool_and(condition not like '%satisfies_hash_partition(%')
                        then string_agg('(' || condition || ')', ' or ') end
            from pg_inherits own join pg_partitioned_table parent on parent.partrelid = own.inhparent
            join pg_inherits part on part.inhparent = own.inhparent
                and (part.inhrelid = $1 or parent.partdefid = $1 and age(part.xmin) <= age($2::text::xid)
                     and not exists (select from pg_partition_tree(part.inhrelid) where relid = any ($3::oid[]))),
            coalesce(pg_get_partition_constraintdef(part.inhrelid), 'true') condition
            where own.inhrelid = $1";
        let (transaction, logged) = (transaction.to_string(), Vec::from_iter(self.layouts.keys()));
        let client = &self.session.client;
        let (mut truncates, mut whole_roots) = (Vec::new(), HashSet::new());
        for oid in oids {
            let Layout { table, partition, .. } = self.layout(*oid)?;
            let partition = match partition {
                None => None,
                Some((root, _)) if whole_roots.contains(root) => continue,
                Some((root, _)) if client.query_one(ALL_LEAVES, &[root, &oids]).await.map_err(fault)?.get(0) => {
                    whole_roots.insert(*root);
                    None
                }
                Some((_, name)) => {
                    let condition =
                        client.query_one(CONDITION, &[oid, &transaction, &logged]).await.map_err(fault)?.get(0);
                    Some(Box::new(Partition { name: name.clone(), condition }))
                }
            };
            truncates.push(Truncate { table: table.clone(), partition });
        }
        Ok(truncates)
    }
}

impl Layout {
    pub fn row(&self, tuple: &Tuple) -> Result<Row> {
        let mut row = vec![Value::Absent; self.table.columns.len()];
        if tuple.cells.len() != self.columns.len() {
            return Err(Fault::fatal(format!("the log has a row that is not as wide as {}", self.table.name)));
        }
        for (cell, &(index, in_identity)) in tuple.cells.iter().zip(&self.columns) {
            let column = &self.table.columns[index];
            row[index] = match cell {
                _ if tuple.key_only && !in_identity => Value::Absent,
                Cell::Unchanged => Value::Absent,
                Cell::Null => Value::Null,
                Cell::Text(text) => values::from_text(column.kind, text).ok_or_else(|| {
                    Fault::fatal(format!(
                        "the log has a value of {}.{} that is not of its type",
                        self.table.name, column.name
                    ))
                })?,
            };
        }
        Ok(row)
    }

    /// No old row is logged where only the key is kept and the key has not changed.
    pub fn update(&self, old: Option<&Tuple>, new: &Tuple) -> Result<RowChange> {
        let new = self.row(new)?;
        let old = old.map_or_else(|| Ok(self.table.only_key(&new)), |old| self.row(old))?;
        Ok(RowChange::update(&self.table, old, new))
    }
}
