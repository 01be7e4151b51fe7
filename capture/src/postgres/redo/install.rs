//! `check`, `setup` and `teardown` for the log of a PostgreSQL source.

use async_trait::async_trait;
use freshet_databases::postgres::catalog::LOGS_GENERATED_COLUMNS;
use freshet_databases::postgres::{ReplicationConnection, fault, literal, own_rows, qualified};
use freshet_databases::{origin, quote};
use freshet_runtime::Finding;
use freshet_schemas::{Result, Table};

use super::{OWN_MESSAGES, Redo};
use crate::postgres::survey::{Member, SurveyedTable};
use crate::postgres::watch::Watch;
use crate::postgres::{LOCK_ATTEMPTS, with_lock_timeout};
use crate::source::{Installer, Plan, Step};

const HAS_FAILOVER_SLOTS: i32 = 170_000;

#[async_trait]
impl Installer for Redo {
    async fn plan(&mut self) -> Result<Plan> {
        let mut plan = self.0.empty_plan().await?;
        self.plan_server(&mut plan).await?;
        plan.steps.extend(self.0.plan_tagging(true).await?);
        plan.steps.extend(self.0.plan_watch(&self.watch()).await?);
        let survey = self.0.survey(&self.0.session).await?;
        plan.findings.extend(survey.unmatched(&self.0.config));
        for table in &survey.wanted {
            self.plan_table(table, &mut plan);
        }
        for member in survey.surplus.iter().filter(|member| member.enrolment.is_some()) {
            let drop = format!("alter publication {} drop table only {}", quote(&self.0.slot), qualified(&member.name));
            plan.steps.push(Step::new(format!("stop publishing {}", member.name), with_lock_timeout(&drop)));
        }
        let failover = if self.0.session.version >= HAS_FAILOVER_SLOTS { ", failover => true" } else { "" };
        match self.slot().await? {
            Some(slot) if slot.lost => plan.findings.push(self.lost_slot().into()),
            Some(_) => {}
            // Last, since decoding fails on log that is older than the publication.
            None => plan.steps.push(Step::new(
                format!("create the slot {}, once the transactions now open have ended", self.0.slot),
                format!("select pg_create_logical_replication_slot({}, 'pgoutput'{failover});", literal(&self.0.slot)),
            )),
        }
        Ok(plan)
    }

    async fn shapes(&mut self) -> Result<Vec<Table>> {
        let logs_only_key = |table: &SurveyedTable| {
            let stays = |leaf: &Member| table.enrolment().is_some() || leaf.bar_to_old_values.is_some();
            table.leaves.iter().any(|leaf| !leaf.logs_old_values && stays(leaf))
        };
        self.0.shapes(|table| table.obstacle().is_none().then(|| logs_only_key(table))).await
    }

    async fn execute(&mut self, step: &Step) -> Result<()> {
        self.0.execute(step, LOCK_ATTEMPTS).await
    }

    async fn teardown(&mut self) -> Result<Vec<String>> {
        self.wait_for_free_slot().await?;
        let (client, name) = (&self.0.session.client, &self.0.slot);
        let mut removed = Vec::from_iter(self.0.remove_watch().await?);
        let drop_slot = "select pg_drop_replication_slot(slot_name) from pg_replication_slots
                         where slot_name = $1::text and database = current_database()";
        if client.execute(drop_slot, &[name]).await.map_err(fault)? > 0 {
            removed.push(format!("the slot {name}"));
        }
        if client.execute("select from pg_publication where pubname = $1::text", &[name]).await.map_err(fault)? > 0 {
            client.batch_execute(&format!("drop publication {}", quote(name))).await.map_err(fault)?;
            removed.push(format!("the publication {name} (its tables keep their replica identity)"));
        }
        removed.extend(self.0.remove_tagging().await?);
        Ok(removed)
    }
}

impl Redo {
    async fn plan_server(&self, plan: &mut Plan) -> Result<()> {
        const QUERY: &str = "
            select current_setting('wal_level') = 'logical', not pg_is_in_recovery(),
                   (select count(*) from pg_replication_slots where slot_name <> $1::text)
                       < current_setting('max_replication_slots')::int,
                   (select pubinsert and pubupdate and pubdelete and pubtruncate and not pubviaroot
                           and coalesce(to_jsonb(p) ->> 'pubgencols', 's') = 's'
                    from pg_publication p where pubname = $1::text)";
        let row = self.0.session.client.query_one(QUERY, &[&self.0.slot]).await.map_err(fault)?;
        let user = &self.0.user;
        let demands = [
            "wal_level is not logical. Run ALTER SYSTEM SET wal_level = logical, and restart the server",
            "the source is a standby. Point `source` at the primary",
            "the server has no free replication slot. Raise max_replication_slots, and restart it",
        ];
        plan.findings.extend(
            (0..).zip(demands).filter(|(index, _)| !row.get::<_, bool>(*index)).map(|(_, text)| Finding::problem(text)),
        );
        if let Err(fault) = ReplicationConnection::open(&self.0.endpoint).await {
            let remedy = format!("Streaming needs ALTER ROLE {user} REPLICATION, and a free max_wal_senders");
            plan.findings.push(Finding::problem(format!("{fault}. {remedy}")));
        }

        // Partitions are published as themselves: through the root, PostgreSQL would not send their truncation.
        let mut options = "publish = 'insert, update, delete, truncate', publish_via_partition_root = false".to_owned();
        if self.0.session.version >= LOGS_GENERATED_COLUMNS {
            // Without this, REPLICA IDENTITY FULL on a table with such a column makes the user's updates fail.
            options.push_str(", publish_generated_columns = stored");
        }
        let (name, quoted) = (&self.0.slot, quote(&self.0.slot));
        plan.steps.extend(match row.get(3) {
            Some(true) => None,
            Some(false) => Some(Step::new(
                format!("restore the options of the publication {name}"),
                format!("alter publication {quoted} set ({options});"),
            )),
            None => Some(Step::new(
                format!("create the publication {name}"),
                format!(
                    "create publication {quoted} with ({options});\ncomment on publication {quoted} is {};",
                    literal(origin::PUBLICATION_COMMENT)
                ),
            )),
        });
        Ok(())
    }

    fn watch(&self) -> Watch {
        let (token, publication, user) = (self.0.watch_object("token"), literal(&self.0.slot), &self.0.user);
        let entries =
            format!("pg_publication_rel r join pg_publication p on p.oid = prpubid and pubname = {publication}");
        // What PostgreSQL might refuse updates of under a full identity is left to capture, which looks more closely.
        let enrol = format!(
            "if not exists (select from pg_attribute where attrelid = subject and attgenerated <> ''
                               and current_setting('server_version_num')::int >= {LOGS_GENERATED_COLUMNS})
                   and not exists (select from pg_publication_rel r where prrelid = root and to_jsonb(r) ->> 'prattrs' is not null) then
                    if made.relkind = 'r' then
                        execute format('alter table only %s replica identity full', subject::regclass);
                    end if;
                    if (case when exists (select from pg_index where indrelid = root and indisprimary and indimmediate)
                             then subject = root
                             else made.relkind = 'r' and not exists (select from {entries} where prrelid = root) end) then
                        execute format('alter publication %I add table only %s', {publication}, subject::regclass);
                        select r.oid into enrolment from {entries} where prrelid = subject;
                    end if;
                end if;"
        );
        Watch {
            // A message is decoded at the position of its end, where it ties with the next row and can come second.
            // The empty one takes that place.
            emit: format!(
                "perform pg_logical_emit_message(true, '{OWN_MESSAGES}', token || note) from {token}; \
                 perform pg_logical_emit_message(true, '{OWN_MESSAGES}', '');"
            ),
            is_enrolled: format!(
                "exists (select from {entries} where coalesce(pg_partition_root(prrelid)::oid, prrelid) = root)"
            ),
            enrol,
            object: "token",
            // A table would be sent to the subscribers of a publication of all tables.
            preparation: format!(
                "create materialized view if not exists {token} as select gen_random_uuid()::text as token;\n\
                 revoke all on {token} from public;\ngrant select on {token} to {user};\n"
            ),
        }
    }

    fn plan_table(&self, table: &SurveyedTable, plan: &mut Plan) {
        let name = &table.root.name;
        plan.steps.extend(repairs(table));
        let is_stuck = |leaf: &&Member| leaf.refuses_updates() && !leaf.has_primary_key && table.enrolment().is_some();
        for leaf in table.leaves.iter().filter(is_stuck) {
            let remedy = "Add a primary key, or take it out of `tables`, then run `freshet setup`";
            plan.findings.push(Finding::problem(format!("PostgreSQL refuses updates of {}. {remedy}", leaf.name)));
        }
        if let Some(obstacle) = table.obstacle() {
            return plan.findings.push(Finding::warning(obstacle));
        }
        if let Some(bar) = table.leaves.iter().find_map(|leaf| leaf.bar_to_old_values.as_ref()) {
            plan.findings.push(Finding::warning(format!(
                "{name} {bar}, so only its key is logged and a changed target row goes unnoticed. \
                 To have old values compared, change that and run `freshet setup`"
            )));
        }
        table.plan(self.enrolment(table), &self.0.user, plan);
    }

    /// A table that is published with only its key logged is left as it is.
    pub(super) fn upkeep(&self, table: &SurveyedTable) -> Vec<Step> {
        let is_due = table.obstacle().is_none() && table.published().iter().any(|member| member.enrolment.is_none());
        repairs(table).chain(if is_due { self.enrolment(table) } else { Vec::new() }).collect()
    }

    fn enrolment(&self, table: &SurveyedTable) -> Vec<Step> {
        let silent = table.leaves.iter().filter(|leaf| !leaf.logs_old_values && leaf.bar_to_old_values.is_none());
        let identities = silent.map(|leaf| set_identity(leaf, "full", format!("log old values of {}", leaf.name)));
        let unpublished = table.published().iter().filter(|member| member.enrolment.is_none());
        identities.chain(unpublished.map(|member| self.publish(member))).collect()
    }

    fn publish(&self, member: &Member) -> Step {
        let (rows, table) = (own_rows(&member.name, member.partitioned), qualified(&member.name));
        // The lock waits out open writers, whose changes would be neither published nor in the copy.
        let mut statements = format!("lock table {rows} in share mode; ");
        statements.push_str(&format!("alter publication {} add table only {table}", quote(&self.0.slot)));
        Step::new(format!("publish {}", member.name), with_lock_timeout(&statements))
    }
}

fn set_identity(leaf: &Member, identity: &str, purpose: String) -> Step {
    Step::new(
        purpose,
        with_lock_timeout(&format!("alter table only {} replica identity {identity}", qualified(&leaf.name))),
    )
}

fn repairs(table: &SurveyedTable) -> impl Iterator<Item = Step> {
    let broken = table.leaves.iter().filter(|leaf| leaf.refuses_updates() && leaf.has_primary_key);
    broken.map(|leaf| {
        set_identity(leaf, "default", format!("log only the key of {}, so that it takes updates again", leaf.name))
    })
}
