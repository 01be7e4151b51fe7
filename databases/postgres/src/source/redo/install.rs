//! `check`, `setup` and `teardown` for the log of a PostgreSQL source.

use async_trait::async_trait;
use freshet_connector::source::{Installer, LogMethod, Plan, Step};
use freshet_connector::{Finding, quote};
use freshet_schemas::{Result, Table};

use super::source::RedoSource;
use super::{ddl_logging, publication, server, slot, standby, upgrade};
use crate::catalog::LOGS_GENERATED_COLUMNS;
use crate::constants::PUBLICATION_COMMENT;
use crate::errors::classify;
use crate::source::connection::{LOCK_ATTEMPTS, SourceConnection, with_lock_timeout};
use crate::source::inventory::current_schemas;
use crate::source::replica_identity::{ChangedIdentity, changed_identities};
use crate::source::table_status::{SourceTables, TableStatus};
use crate::source::{event_trigger, tags};
use crate::sql::literal;

const HAS_FAILOVER_SLOTS: i32 = 170_000;

#[async_trait]
impl Installer for RedoSource {
    async fn plan(&mut self) -> Result<Plan> {
        let source = &self.connection;
        let is_standby = standby::is_standby(source).await?;
        let mut primary = None;
        if is_standby {
            primary = self.primary.if_reachable(source).await;
        }

        let mut plan = source.empty_plan().await?;
        server::check(source, &mut plan).await?;
        let own_slot = slot::find(source).await?;
        // Where there is a standby, the other server may have the slot.
        let is_first_setup = own_slot.is_none() && !is_standby && !source.endpoint.prefers_standby();
        plan_objects(primary.as_deref().unwrap_or(source), is_first_setup, &mut plan).await?;
        if is_standby && primary.is_none() {
            leave_to_dba(&mut plan);
        }

        let is_slot_at_primary = match &primary {
            Some(primary) => slot::find(primary).await?.is_some(),
            None => false,
        };
        match own_slot {
            Some(slot) if slot.is_lost => plan.findings.push(slot::lost_error(source).into()),
            Some(_) => {}
            // Of two slots one would go unread, and keep its server's log until the disk is full.
            None if is_slot_at_primary => plan.findings.push(Finding::problem(format!(
                "the slot {} is at the primary, which did not answer at first. Run the command again",
                source.slot
            ))),
            None if !is_standby && source.endpoint.prefers_standby() => plan.findings.push(Finding::problem(
                "`source` prefers a standby, but no standby is up, and one that is down may have the slot \
                 already. Start the standby, or set target_session_attrs=primary",
            )),
            // The slot comes last, since decoding fails on log that is older than the publication.
            None if is_standby => plan.steps.push(standby::create_slot_step(source)),
            None => plan.steps.push(create_slot_step(source)),
        }
        Ok(plan)
    }

    async fn table_schemas(&mut self) -> Result<Vec<Table>> {
        let mut tables = SourceTables::read(&self.connection).await?.wanted;
        tables.retain(|table| publication::obstacle(table).is_none());
        let found = current_schemas(&self.connection, &tables).await?;
        let mut schemas = Vec::new();
        for (table, schema) in tables.iter().zip(found) {
            let Some(mut schema) = schema else { continue };
            if publication::logs_only_key(table) {
                schema.attributes.set_logs_only_key();
            }
            schemas.push(schema);
        }
        Ok(schemas)
    }

    async fn execute(&mut self, step: &Step) -> Result<()> {
        if standby::is_standby(&self.connection).await? {
            self.primary.execute(&self.connection, step).await
        } else {
            self.connection.execute(step, LOCK_ATTEMPTS).await
        }
    }

    async fn teardown(&mut self) -> Result<Vec<String>> {
        let source = &self.connection;
        let mut removed = Vec::from_iter(drop_slot(source).await?);
        if !standby::is_standby(source).await? {
            if removed.is_empty() && source.endpoint.prefers_standby() {
                tracing::warn!(
                    "no standby is up. If one has the slot {}, that stays and holds back vacuum. Start the standby, \
                     and run `freshet teardown` again",
                    source.slot
                );
            }
            removed.extend(remove_objects(source).await?);
        } else if let Some(primary) = self.primary.connect(source).await? {
            removed.extend(drop_slot(&primary).await?);
            removed.extend(remove_objects(&primary).await?);
        } else {
            tracing::warn!(
                "the source is a standby, so the publication and the event trigger stay at the primary. {}, \
                 and run `freshet teardown` again",
                standby::NAME_THE_PRIMARY
            );
        }
        Ok(removed)
    }
}

/// A standby's copy of a slot that fails over goes by itself, when the primary's does.
pub(super) async fn drop_slot(source: &SourceConnection) -> Result<Option<String>> {
    const DROP: &str = "
        select pg_drop_replication_slot(slot_name) from pg_replication_slots s
        where slot_name = $1::text and database = current_database()
          and not (pg_is_in_recovery() and to_jsonb(s) @> '{\"synced\": true}')";
    slot::wait_until_free(source).await?;
    let dropped = source.client().execute(DROP, &[&source.slot]).await.map_err(classify)?;
    Ok((dropped > 0).then(|| format!("the slot {}", source.slot)))
}

pub(super) async fn has_publication(source: &SourceConnection) -> Result<bool> {
    const QUERY: &str = "select from pg_publication where pubname = $1::text";
    let found = source.client().execute(QUERY, &[&source.slot]).await;
    Ok(found.map_err(classify)? > 0)
}

/// Removes all but the slot.
async fn remove_objects(source: &SourceConnection) -> Result<Vec<String>> {
    let client = source.client();
    let name = &source.slot;

    let mut removed = Vec::from_iter(event_trigger::remove(source).await?);
    if has_publication(source).await? {
        let drop = format!("drop publication {}", quote(name));
        client.batch_execute(&drop).await.map_err(classify)?;
        removed.push(format!("the publication {name}"));
    }
    removed.extend(restore_identities(source).await?);
    removed.extend(tags::remove(source).await?);
    Ok(removed)
}

/// Plans all but the slot.
async fn plan_objects(source: &SourceConnection, is_first_setup: bool, plan: &mut Plan) -> Result<()> {
    plan_publication(source, plan).await?;
    plan.steps.extend(tags::plan(source, LogMethod::Redo).await?);
    event_trigger::add_to_plan(source, &ddl_logging::parts(source), plan).await?;

    let tables = SourceTables::read(source).await?;
    plan.findings.extend(tables.unmatched_patterns(&source.settings));
    let first_table_step = plan.steps.len();
    for table in &tables.wanted {
        plan_table(source, table, plan);
    }
    if is_first_setup && source.settings.is_mirrored {
        for step in &mut plan.steps[first_table_step..] {
            event_trigger::leave_unlogged(source, step);
        }
    }
    for relation in tables.surplus.iter().filter(|relation| relation.is_published()) {
        plan.steps.push(publication::unpublish_step(source, relation));
    }
    for table in changed_identities(source).await? {
        if !source.settings.wants(&table.root) && table.is_owned && !table.is_relied_on {
            plan.steps.push(restore_step(&table));
        }
    }
    Ok(())
}

/// A standby takes no writes, so without its primary the steps can only be printed.
fn leave_to_dba(plan: &mut Plan) {
    let mut has_steps = false;
    for step in plan.steps.iter_mut().filter(|step| step.loss_if_skipped.is_none()) {
        step.is_for_dba = true;
        has_steps = true;
    }
    if has_steps {
        plan.findings.push(Finding::problem(format!(
            "the source is a standby, and `setup` has to write at the primary. {}. Or run the output of \
             `freshet setup --print` at the primary, and then `freshet setup`",
            standby::NAME_THE_PRIMARY
        )));
    }
}

async fn plan_publication(source: &SourceConnection, plan: &mut Plan) -> Result<()> {
    const HAS_RIGHT_OPTIONS: &str = "
        select pubinsert and pubupdate and pubdelete and pubtruncate and not pubviaroot
               and coalesce(to_jsonb(p) ->> 'pubgencols', 's') = 's'
        from pg_publication p where pubname = $1::text";
    let found = source.client().query_opt(HAS_RIGHT_OPTIONS, &[&source.slot]).await;
    let has_right_options: Option<bool> = found.map_err(classify)?.map(|row| row.get(0));

    // Partitions are published as themselves: through the root, PostgreSQL would not send their truncation.
    let mut options = "publish = 'insert, update, delete, truncate', publish_via_partition_root = false".to_owned();
    if source.session.version >= LOGS_GENERATED_COLUMNS {
        // Without this, REPLICA IDENTITY FULL on a table with such a column makes the user's updates fail.
        options.push_str(", publish_generated_columns = stored");
    }
    let name = &source.slot;
    let quoted = quote(name);
    plan.steps.extend(match has_right_options {
        Some(true) => None,
        Some(false) => Some(Step::new(
            format!("restore the options of the publication {name}"),
            format!("alter publication {quoted} set ({options});"),
        )),
        None => Some(Step::new(
            format!("create the publication {name}"),
            format!(
                "create publication {quoted} with ({options});\ncomment on publication {quoted} is {};",
                literal(PUBLICATION_COMMENT)
            ),
        )),
    });
    Ok(())
}

fn plan_table(source: &SourceConnection, table: &TableStatus, plan: &mut Plan) {
    plan.steps.extend(publication::repair_steps(table));
    if let Some(obstacle) = publication::obstacle(table) {
        plan.findings.push(Finding::warning(obstacle));
        return;
    }
    if let Some(reason) = table
        .leaves
        .iter()
        .find_map(|leaf| leaf.identity.obstacle_to_full.as_ref())
    {
        let name = &table.root.name;
        plan.findings.push(Finding::warning(format!(
            "{name} {reason}, so only its key is logged and a changed target row goes unnoticed. \
             To have old values compared, change that and run `freshet setup`"
        )));
    }
    table.add_to_plan(publication::setup_steps(source, table), &source.user, plan);
}

fn create_slot_step(source: &SourceConnection) -> Step {
    let failover = if source.session.version >= HAS_FAILOVER_SLOTS {
        ", failover => true"
    } else {
        ""
    };
    let purpose = format!(
        "create the slot {}, once the transactions now open have ended",
        source.slot
    );
    let sql = format!(
        "select pg_create_logical_replication_slot({}, 'pgoutput'{failover});",
        literal(&source.slot)
    );
    Step::new(purpose, format!("{sql}\n{}", upgrade::note_creation(source)))
}

/// Call it once the publication is gone. It takes one table at a time, so that no writer waits for the others' locks.
async fn restore_identities(source: &SourceConnection) -> Result<Option<String>> {
    let mut restored = 0;
    for table in changed_identities(source).await? {
        let ChangedIdentity { name, restore, .. } = &table;
        if table.is_relied_on {
            tracing::info!("{name} keeps its replica identity, since another publication now needs it");
        } else if !table.is_owned {
            tracing::warn!("{name} keeps the replica identity that `setup` gave it. Have its owner run: {restore}");
        } else {
            let step = restore_step(&table);
            source
                .execute(&step, LOCK_ATTEMPTS)
                .await
                .map_err(|error| error.at(name))?;
            restored += 1;
        }
    }
    Ok((restored > 0).then(|| format!("the replica identities that `setup` gave to tables: {restored}")))
}

fn restore_step(table: &ChangedIdentity) -> Step {
    Step::new(
        format!("give {} its former replica identity", table.name),
        with_lock_timeout(&table.restore),
    )
}
