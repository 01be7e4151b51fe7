//! Keeps a stream's layouts in step with the log and with the known tables.

use std::sync::Arc;

use freshet_connector::TableDescription;
use freshet_connector::source::{Certainty, Event, SchemaEvent, TableLookup};
use freshet_schemas::{Error, Result, Truncate};

use super::detached::DetachedPartitions;
use super::infer::infer_description;
use super::layout::{Layout, Layouts};
use super::logged::LoggedRelation;
use super::survey::Survey;
use super::truncates;
use super::unannounced::{ChangeDetector, has_changed};
use crate::session::Session;
use crate::source::connection::SourceConnection;

pub(crate) struct RelationCache {
    session: Arc<Session>,
    layouts: Layouts,
    /// The version of the known tables that the layouts have been checked against.
    registry_version: u64,
    detached: DetachedPartitions,
    detector: ChangeDetector,
    /// The transaction that began last. Only the redo log tells it.
    transaction: Option<u32>,
    /// It is taken when the log first describes a known table.
    survey: Option<Survey>,
}

fn inferred_event(description: TableDescription) -> Event {
    let event = SchemaEvent {
        description,
        logging_epoch: None,
        certainty: Certainty::Inferred,
    };
    Event::Schema(event.into())
}

impl RelationCache {
    pub async fn open(source: &SourceConnection) -> Result<Self> {
        Ok(Self {
            session: source.session.clone(),
            layouts: Layouts::default(),
            registry_version: 0,
            detached: DetachedPartitions::new(source.slot.clone()),
            detector: ChangeDetector::open(source).await?,
            transaction: None,
            survey: None,
        })
    }

    pub fn has(&self, oid: u32) -> bool {
        self.layouts.contains_key(&oid)
    }

    pub fn layout(&self, oid: u32) -> Result<&Layout> {
        self.layouts
            .get(&oid)
            .ok_or_else(|| Error::fatal(format!("the log has a change of relation {oid}, undescribed")))
    }

    /// Gives the layouts the schemas that the known tables have gained since the last call, such as one with a new key.
    pub fn refresh(&mut self, registry: &dyn TableLookup) {
        if self.registry_version == registry.version() {
            return;
        }
        self.registry_version = registry.version();
        self.detector.refresh(registry);
        for layout in self.layouts.values_mut() {
            let Some(known) = registry.by_id(layout.root.into()) else {
                continue;
            };
            let is_current = layout
                .known_schema
                .as_ref()
                .is_some_and(|schema| Arc::ptr_eq(schema, &known.schema));
            // A known table may have been attached to one that became known only later. The log does not describe it
            // again then.
            let known_root = known.id.and_then(|id| u32::try_from(id).ok());
            let was_known = layout.known_schema.is_some();
            let root = known_root.filter(|_| was_known).unwrap_or(layout.root);
            let is_partition = root != layout.logged.oid;
            if !is_current && layout.logged.fits(known, is_partition) {
                *layout = Layout::new(layout.logged.clone(), root, &known.schema, Some(known));
            }
        }
    }

    /// Makes the layout for a relation that the log describes, and returns the schema changes that this reveals.
    /// A table that is gone and was never known gets no layout.
    pub async fn learn(&mut self, logged: LoggedRelation, root: u32, registry: &dyn TableLookup) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        events.extend(without_partition(logged.oid, root, registry).map(inferred_event));

        let known = registry
            .by_id(root.into())
            .filter(|known| known.id == Some(root.into()));
        let Some(description) = self.describe(&logged, root, known, registry).await? else {
            self.layouts.remove(&logged.oid);
            return Ok(events);
        };
        self.layouts
            .insert(logged.oid, Layout::new(logged, root, &description.schema, known));
        if known.is_none_or(|known| has_changed(known, &description)) {
            events.push(inferred_event(description));
        }
        Ok(events)
    }

    async fn describe(
        &mut self,
        logged: &LoggedRelation,
        root: u32,
        known: Option<&TableDescription>,
        registry: &dyn TableLookup,
    ) -> Result<Option<TableDescription>> {
        let is_partition = root != logged.oid;
        if let Some(known) = known
            && logged.fits(known, is_partition)
            && (!is_partition || known.partitions.contains_key(&logged.oid.into()))
        {
            if self.survey_confirms(root, known, registry).await? {
                return Ok(Some(known.clone()));
            }
            let updated = self.detector.updated(root, known).await?;
            return Ok(Some(updated.unwrap_or_else(|| known.clone())));
        }
        infer_description(&self.session, logged, root, known).await
    }

    async fn survey_confirms(
        &mut self,
        root: u32,
        known: &TableDescription,
        registry: &dyn TableLookup,
    ) -> Result<bool> {
        let Some(transaction) = self.transaction else {
            return Ok(false);
        };
        let survey = match &mut self.survey {
            Some(survey) => survey,
            untaken => untaken.insert(Survey::take(&self.session.client, &self.detector, registry, transaction).await?),
        };
        Ok(survey.confirms(root, &known.schema, transaction))
    }

    /// Call it before reading rows that have already arrived, so that the catalog has all that they depend on.
    pub async fn unannounced_changes(&mut self, registry: &dyn TableLookup) -> Result<Vec<Event>> {
        let changed = self.detector.changed_tables(&self.layouts, registry).await?;
        Ok(changed.into_iter().map(inferred_event).collect())
    }

    /// Call it at the start of each transaction.
    pub fn begin(&mut self, transaction: u32, registry: &dyn TableLookup) {
        self.transaction = Some(transaction);
        self.detached.release(transaction, &mut self.layouts, registry);
    }

    /// Whether a transaction wrote to this table, which is no partition now, while it still was one.
    pub async fn was_attached(&mut self, oid: u32, transaction: u32) -> Result<bool> {
        self.detached.was_attached(&self.session.client, oid, transaction).await
    }

    /// Says which rows of which tables a transaction has removed by truncating these relations together.
    pub async fn truncates(&self, oids: &[u32], transaction: u32, registry: &dyn TableLookup) -> Result<Vec<Truncate>> {
        truncates::resolve(&self.session.client, &self.layouts, oids, transaction, registry).await
    }
}

/// If `oid` is known as a partition of another table than `root`, returns that table without it.
fn without_partition(oid: u32, root: u32, registry: &dyn TableLookup) -> Option<TableDescription> {
    let former = registry
        .by_id(oid.into())
        .filter(|known| known.id != Some(root.into()))?;
    let mut former = former.clone();
    former.partitions.remove(&oid.into())?;
    former.signature.clear();
    Some(former)
}
