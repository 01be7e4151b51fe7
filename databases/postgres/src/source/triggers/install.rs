//! `check`, `setup` and `teardown` for the triggers on a PostgreSQL source.

use async_trait::async_trait;
use freshet_connector::Finding;
use freshet_connector::source::{Installer, LogMethod, Plan, Step};
use freshet_schemas::{Result, Table};

use super::source::TriggerSource;
use super::table_triggers::Installed;
use super::{ddl_logging, table_triggers};
use crate::source::connection::{LOCK_ATTEMPTS, SourceConnection, with_lock_timeout};
use crate::source::inventory::current_schemas;
use crate::source::table_status::{SourceTables, TableStatus};
use crate::source::{event_trigger, tags};

#[async_trait]
impl Installer for TriggerSource {
    async fn plan(&mut self) -> Result<Plan> {
        let source = &self.connection;
        let mut plan = source.empty_plan().await?;
        let installed = Installed::find(source).await?;
        if let Some(publication) = &installed.publication_of_all_tables {
            plan.findings.push(Finding::warning(format!(
                "the publication {publication} of all tables sends the change table to its subscribers. \
                 Create Freshet's tables there too, or make it list its tables"
            )));
        }
        if installed.is_standby {
            plan.findings.push(Finding::problem(
                "the source is a standby. Point `source` at the primary",
            ));
        }

        plan.steps.extend(tags::plan(source, LogMethod::Trigger).await?);
        if installed.has_all_change_tables() {
            plan.steps
                .extend(self.tables.drop_sequence_step(source.client()).await?);
        } else {
            let has_remains = installed.has_some_change_table();
            plan.steps.push(self.tables.create_step(source, has_remains).await);
        }
        plan.steps.extend(table_triggers::function_step(source).await?);
        event_trigger::add_to_plan(source, &ddl_logging::parts(source), &mut plan).await?;

        let tables = SourceTables::read(source).await?;
        plan.findings.extend(tables.unmatched_patterns(&source.settings));
        for table in &tables.wanted {
            match table_triggers::obstacle(table) {
                Some(obstacle) => plan.findings.push(Finding::warning(obstacle)),
                None => table.add_to_plan(table_triggers::setup_steps(source, table), &source.user, &mut plan),
            }
        }
        for relation in tables.surplus.iter().filter(|relation| relation.has_trigger) {
            plan.steps.push(table_triggers::removal_step(source, relation));
        }
        Ok(plan)
    }

    async fn table_schemas(&mut self) -> Result<Vec<Table>> {
        let mut tables = SourceTables::read(&self.connection).await?.wanted;
        tables.retain(|table| table_triggers::obstacle(table).is_none());
        let found = current_schemas(&self.connection, &tables).await?;
        Ok(found.into_iter().flatten().collect())
    }

    async fn execute(&mut self, step: &Step) -> Result<()> {
        self.connection.execute(step, LOCK_ATTEMPTS).await
    }

    async fn teardown(&mut self) -> Result<Vec<String>> {
        let source = &self.connection;
        let mut removed = Vec::from_iter(event_trigger::remove(source).await?);
        let installed = Installed::find(source).await?;
        if installed.has_anything() {
            remove_triggers(source).await?;
            let drop = format!(
                "drop function if exists {} cascade; {}",
                source.own_object("log"),
                self.tables.drop_statement()
            );
            source
                .execute(&Step::new("", with_lock_timeout(&drop)), LOCK_ATTEMPTS)
                .await?;
            removed.push("the triggers and the change table".to_owned());
        }
        removed.extend(tags::remove(source).await?);
        Ok(removed)
    }
}

/// It takes one table at a time, so that no writer waits for the locks on the others.
async fn remove_triggers(source: &SourceConnection) -> Result<()> {
    let tables = SourceTables::read(source).await?;
    let wanted = tables.wanted.iter().flat_map(TableStatus::relations);
    let with_triggers: Vec<_> = wanted
        .chain(&tables.surplus)
        .filter(|relation| relation.has_trigger)
        .collect();
    for relation in with_triggers {
        let step = table_triggers::removal_step(source, relation);
        source.execute(&step, LOCK_ATTEMPTS).await?;
    }
    Ok(())
}
