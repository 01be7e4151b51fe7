//! Follows the source's objects at a target that mirrors it.
//!
//! Each of the source's descriptions is held against the target's own catalog. So a change that somebody has made by
//! hand is not made again, and a retry does only what is left. `store` keeps what a catalog cannot tell: the former
//! name of each of the source's objects, by which `renames` knows a renamed object from a new one.

mod renames;
mod statements;
mod store;

use std::collections::{HashMap, HashSet};

use async_trait::async_trait;
use freshet_connector::qualified;
use freshet_connector::target::{ObjectWriter, WriteError};
use freshet_schemas::{Extent, ObjectChange, QualifiedName, Result, SchemaChange};

use self::statements::Runner;
use self::store::{Known, Store};
use super::connection::PostgresTarget;
use super::table::TriggerMode;
use super::unbuilt;
use crate::objects::description::{Address, Description, Form};
use crate::objects::plan::{Following, Plan, Purpose, TargetFacts, plan};
use crate::objects::{catalog, logging, spelling};
use crate::sql::literal;
use crate::values::to_text;

/// What the existing rows hold in the columns that the open transaction is about to add, as SQL.
pub(super) type Fills = HashMap<(QualifiedName, String), String>;

#[async_trait]
impl ObjectWriter for PostgresTarget {
    fn note_added_column(&mut self, change: &SchemaChange) {
        let Some(column) = change.column_after() else { return };
        let key = (change.table.name.clone(), column.name.clone());
        match to_text(column.kind, &change.fill) {
            Some(text) => self.fills.insert(key, literal(&String::from_utf8_lossy(&text))),
            None => self.fills.remove(&key),
        };
    }

    async fn follow(&mut self, change: &ObjectChange) -> Result<(), WriteError> {
        let objects = logging::descriptions(change)?;
        let runner = Runner::begin(self, change.extent, &objects).await?;
        let store = Store::open(runner.target).await?;
        store.keep_only_origin(&change.origin).await?;
        let mut follower = Follower {
            facts: TargetFacts {
                roles: catalog::roles(&runner.target.client).await?,
                possible_owners: catalog::possible_owners(&runner.target.client).await?,
                trusted_roles: runner.trusted_roles.clone(),
                server_version: runner.target.server_version,
            },
            runner,
            store,
            change,
        };
        match change.extent {
            Extent::Changed => follower.follow_changed(&objects).await?,
            Extent::Dropped => follower.follow_dropped(&objects).await?,
            Extent::Whole => follower.follow_whole(&objects).await?,
        }
        follower.store.postpone(&follower.runner.postponed).await?;
        Ok(())
    }

    async fn record(&mut self, schema: &ObjectChange) -> Result<()> {
        Store::open(self)
            .await?
            .replace_all(&logging::descriptions(schema)?)
            .await
    }

    async fn run_postponed(&mut self) -> Result<()> {
        statements::run_postponed(self).await
    }
}

struct Follower<'a> {
    runner: Runner<'a>,
    store: Store,
    change: &'a ObjectChange,
    facts: TargetFacts,
}

impl Follower<'_> {
    async fn follow_changed(&mut self, wanted: &[Description]) -> Result<(), WriteError> {
        let mut ids: Vec<_> = wanted.iter().map(|object| &object.id).collect();
        ids.extend(wanted.iter().filter_map(|key| key.index_id.as_ref()));
        let known = self.store.read(Some(ids)).await?;
        renames::rename(&mut self.runner, wanted, &known).await?;
        // A column goes only when the source says that it has dropped it.
        self.converge(wanted, &HashMap::new()).await?;
        Ok(self.store.save(wanted).await?)
    }

    async fn follow_dropped(&mut self, dropped: &[Description]) -> Result<(), WriteError> {
        let (parts, objects): (Vec<_>, Vec<_>) = dropped.iter().partition(|object| is_part_of_column(&object.address));
        let addresses: Vec<_> = objects.iter().map(|object| &object.address).collect();
        for address in &addresses {
            unbuilt::forget(self.runner.target, address).await?;
        }
        let mut actual = self.find(&addresses).await?;

        // The tables that lose a column or a default stay, without that.
        let owners: HashSet<_> = parts.iter().map(|part| owner_of(&part.address)).collect();
        let mut wanted = Vec::new();
        for owner in self.find(&Vec::from_iter(&owners)).await? {
            if actual.iter().all(|dropped| dropped.id != owner.id) {
                wanted.push(without_parts(&owner, &parts));
                actual.push(owner);
            }
        }

        let plan = self.plan(&wanted, &actual);
        self.runner.run_plan(plan).await?;
        Ok(self
            .store
            .forget(objects.iter().map(|object| &object.id).collect())
            .await?)
    }

    /// Makes up for changes that the stream lacks. Only what the source is known to have had is dropped.
    async fn follow_whole(&mut self, wanted: &[Description]) -> Result<(), WriteError> {
        let known = self.store.read(None).await?;
        let ids: HashSet<_> = wanted.iter().map(|object| &object.id).collect();
        let by_address: HashMap<_, _> = wanted.iter().map(|object| (&object.address, object)).collect();
        let mut replaced = Vec::new();
        let mut gone = Vec::new();
        for (_, former) in known.iter().filter(|(id, _)| !ids.contains(id)) {
            match by_address.get(&former.address) {
                None => gone.push(&former.address),
                // Another object has been renamed to its name.
                Some(successor) if known.contains_key(&successor.id) => replaced.push(&former.address),
                Some(_) => {}
            }
        }

        // What stands in the way goes first. What a column still uses can only go last.
        let mut first = self.find(&gone).await?;
        first.retain(|object| object.form >= Form::Table);
        first.extend(self.find(&replaced).await?);
        self.drop_all(&first).await?;
        renames::rename(&mut self.runner, wanted, &known).await?;
        self.converge(wanted, &known).await?;
        let last = self.find(&gone).await?;
        self.drop_all(&last).await?;
        Ok(self.store.save_only(wanted).await?)
    }

    async fn drop_all(&mut self, objects: &[Description]) -> Result<(), WriteError> {
        let plan = self.plan(&[], objects);
        self.runner.run_plan(plan).await
    }

    /// Brings the target's objects to the descriptions. Of the columns that those lack, it drops the ones in `known`.
    ///
    /// A new object also gets what its parent and the target's default privileges give it. A second pass corrects that.
    async fn converge(&mut self, wanted: &[Description], known: &HashMap<String, Known>) -> Result<(), WriteError> {
        let addresses: Vec<_> = wanted.iter().map(|object| &object.address).collect();
        let by_address: HashMap<_, _> = wanted.iter().map(|object| (&object.address, object)).collect();
        for pass in 0..2 {
            let mut actual = self.find(&addresses).await?;
            for object in &mut actual {
                let Some(wanted) = by_address.get(&object.address) else {
                    continue;
                };
                let was_at_source = |name: &str| known.get(&wanted.id).is_some_and(|former| former.has_part(name));
                object
                    .columns
                    .retain(|column| wanted.column(&column.name).is_some() || was_at_source(&column.name));
            }
            spelling::harmonize(&self.runner.target.client, wanted, &mut actual).await?;

            let plan = self.plan(wanted, &actual);
            let reported = &mut self.runner.target.reported_roles;
            if let Some(note) = plan.note_on_roles().filter(|_| !plan.missing_roles.is_subset(reported)) {
                tracing::warn!("{note}");
                reported.extend(plan.missing_roles.iter().cloned());
            }
            if pass == 0 {
                for note in plan.notes_on_silenced() {
                    tracing::warn!("{note}");
                }
            }
            let is_done = plan.statements.is_empty();
            self.runner.run_plan(plan).await?;
            if is_done {
                break;
            }
        }
        Ok(())
    }

    async fn find(&self, addresses: &[&Address]) -> Result<Vec<Description>> {
        let found = catalog::find(&self.runner.target.client, addresses).await?;
        Ok(found.into_iter().flatten().collect())
    }

    fn plan(&self, wanted: &[Description], actual: &[Description]) -> Plan {
        let target = &self.runner.target;
        let mut fills = HashMap::new();
        for table in wanted.iter().filter(|object| object.form == Form::Table) {
            let name = QualifiedName::new(table.schema.as_deref().unwrap_or_default(), &table.name);
            for ((_, column), fill) in target.fills.iter().filter(|((table, _), _)| *table == name) {
                fills.insert((table.identity.clone(), column.clone()), fill.clone());
            }
        }
        let following = Following {
            is_whole: self.change.extent == Extent::Whole,
            fills: &fills,
            awaits_rows: self.change.awaits_rows,
            recopied_tables: &self.change.recopied_tables,
            fires_triggers: target.triggers != TriggerMode::Silenced,
        };
        plan(wanted, actual, &self.facts, &Purpose::Follow(following))
    }
}

fn is_part_of_column(address: &Address) -> bool {
    address.kind.ends_with(" column") || address.kind == "default value"
}

/// The address of the table or the composite type that has a column.
fn owner_of(part: &Address) -> Address {
    let names: Vec<_> = part.names.iter().take(2).cloned().collect();
    let (kind, names) = match (part.kind.as_str(), names.as_slice()) {
        ("composite type column", [schema, name]) => ("type", vec![qualified(&QualifiedName::new(schema, name))]),
        _ => ("table", names),
    };
    Address {
        kind: kind.to_owned(),
        names,
        arguments: Vec::new(),
    }
}

fn without_parts(owner: &Description, parts: &[&Description]) -> Description {
    let mut rest = owner.clone();
    for part in parts {
        let [schema, name, column_name] = part.address.names.as_slice() else {
            continue;
        };
        if owner.schema.as_ref() != Some(schema) || owner.name != *name {
            continue;
        }
        if part.address.kind != "default value" {
            rest.columns.retain(|column| column.name != *column_name);
        } else if let Some(column) = rest.columns.iter_mut().find(|column| column.name == *column_name) {
            column.default.take_if(|_| column.generated.is_none());
        }
    }
    rest
}
