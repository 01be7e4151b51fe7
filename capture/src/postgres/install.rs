//! `check`, `setup` and `teardown` for a PostgreSQL source.

use std::time::Duration;

use async_trait::async_trait;
use freshet_databases::postgres::catalog::{LOGS_GENERATED_COLUMNS, Relation};
use freshet_databases::postgres::{ReplicationConnection, fault, literal, own_rows, qualified};
use freshet_databases::{origin, quote};
use freshet_runtime::Finding;
use freshet_schemas::{Fault, Result, Table};
use tokio::time::sleep;
use tokio_postgres::error::SqlState;

use super::Redo;
use super::survey::{Member, SurveyedTable};
use crate::source::{Installer, Plan, Step, unmatched};

/// The user's statements queue behind a lock that we wait for, so we wait briefly and try again.
/// It is below the usual `deadlock_timeout`, so that in a deadlock it is we who give way.
const LOCK_TIMEOUT: Duration = Duration::from_millis(500);
const LOCK_ATTEMPTS: u32 = 10;

fn with_lock_timeout(statements: &str) -> String {
    format!("begin; set local lock_timeout = '{}ms'; {statements}; commit;", LOCK_TIMEOUT.as_millis())
}

#[async_trait]
impl Installer for Redo {
    async fn plan(&mut self) -> Result<Plan> {
        let mut plan = Plan::default();
        let user = self.plan_server(&mut plan).await?;
        plan.steps.extend(self.plan_tagging().await?);
        let survey = self.survey().await?;
        let names: Vec<_> = survey.wanted.iter().map(|table| &table.root.name).collect();
        plan.findings.extend(unmatched(&self.patterns, &names));
        for table in &survey.wanted {
            self.plan_table(table, &user, &mut plan);
        }
        for member in &survey.surplus {
            let drop = format!("alter publication {} drop table only {}", quote(&self.slot), qualified(&member.name));
            plan.steps
                .push(Step { purpose: format!("stop publishing {}", member.name), sql: with_lock_timeout(&drop) });
        }
        match self.slot().await? {
            Some(slot) if slot.lost => plan.findings.push(self.lost_slot().into()),
            Some(_) => {}
            // Last, since decoding fails on log that is older than the publication.
            None => plan.steps.push(Step {
                purpose: format!("create the slot {}, once the transactions now open have ended", self.slot),
                sql: format!("select pg_create_logical_replication_slot({}, 'pgoutput');", literal(&self.slot)),
            }),
        }
        Ok(plan)
    }

    async fn shapes(&mut self) -> Result<Vec<Table>> {
        let mut shapes = Vec::new();
        for table in self.survey().await?.wanted.iter().filter(|table| table.obstacle().is_none()) {
            if let Some(relation) = Relation::find(&self.session.client, &table.root.name).await? {
                let mut shape = relation.shape(&self.session, &relation.attributes).await?;
                let is_set_up = table.enrolment().is_some();
                if table
                    .leaves
                    .iter()
                    .any(|leaf| !leaf.logs_old_values && (is_set_up || leaf.bar_to_old_values.is_some()))
                {
                    shape.set_logs_only_key();
                }
                shapes.push(shape);
            }
        }
        Ok(shapes)
    }

    async fn execute(&mut self, step: &Step) -> Result<()> {
        let client = &self.session.client;
        for _ in 0..LOCK_ATTEMPTS {
            let Err(error) = client.batch_execute(&step.sql).await else { return Ok(()) };
            client.batch_execute("rollback").await.map_err(fault)?;
            match error.code() {
                Some(&SqlState::LOCK_NOT_AVAILABLE) => sleep(LOCK_TIMEOUT).await,
                Some(&SqlState::INSUFFICIENT_PRIVILEGE) => {
                    let refusal = error.as_db_error().map_or("", |error| error.message());
                    return Err(Fault::fatal(format!(
                        "{refusal}. Give the output of `freshet setup --print` to a DBA"
                    )));
                }
                _ => return Err(fault(error)),
            }
        }
        Err(Fault::fatal("a long transaction holds a lock on the table. Run `freshet setup` again when it has ended"))
    }

    async fn teardown(&mut self) -> Result<Vec<String>> {
        self.wait_for_free_slot().await?;
        let (client, name) = (&self.session.client, &self.slot);
        let mut removed = Vec::new();
        let drop_slot = "select pg_drop_replication_slot(slot_name) from pg_replication_slots
                         where slot_name = $1::text and database = current_database()";
        if client.execute(drop_slot, &[name]).await.map_err(fault)? > 0 {
            removed.push(format!("the slot {name}"));
        }
        if client.execute("select from pg_publication where pubname = $1::text", &[name]).await.map_err(fault)? > 0 {
            client.batch_execute(&format!("drop publication {}", quote(name))).await.map_err(fault)?;
            removed.push(format!("the publication {name} (its tables keep their replica identity)"));
        }
        removed.extend(self.remove_tagging().await?);
        Ok(removed)
    }
}

impl Redo {
    /// Gives the user's quoted name.
    async fn plan_server(&self, plan: &mut Plan) -> Result<String> {
        const QUERY: &str = "
            select quote_ident(current_user), current_setting('wal_level') = 'logical', not pg_is_in_recovery(),
                   (select count(*) from pg_replication_slots where slot_name <> $1::text)
                       < current_setting('max_replication_slots')::int,
                   (select pubinsert and pubupdate and pubdelete and pubtruncate and not pubviaroot
                           and coalesce(to_jsonb(p) ->> 'pubgencols', 's') = 's'
                    from pg_publication p where pubname = $1::text)";
        let row = self.session.client.query_one(QUERY, &[&self.slot]).await.map_err(fault)?;
        let user: String = row.get(0);
        let demands = [
            "wal_level is not logical. Run ALTER SYSTEM SET wal_level = logical, and restart the server",
            "the source is a standby. Point `source` at the primary",
            "the server has no free replication slot. Raise max_replication_slots, and restart it",
        ];
        plan.findings.extend(
            (1..).zip(demands).filter(|(index, _)| !row.get::<_, bool>(*index)).map(|(_, text)| Finding::problem(text)),
        );
        if let Err(fault) = ReplicationConnection::open(&self.endpoint).await {
            let remedy = format!("Streaming needs ALTER ROLE {user} REPLICATION, and a free max_wal_senders");
            plan.findings.push(Finding::problem(format!("{fault}. {remedy}")));
        }

        // Partitions are published as themselves: through the root, PostgreSQL would not send their truncation.
        let mut options = "publish = 'insert, update, delete, truncate', publish_via_partition_root = false".to_owned();
        if self.session.version >= LOGS_GENERATED_COLUMNS {
            // Without this, REPLICA IDENTITY FULL on a table with such a column makes the user's updates fail.
            options.push_str(", publish_generated_columns = stored");
        }
        let (name, quoted) = (&self.slot, quote(&self.slot));
        plan.steps.extend(match row.get(4) {
            Some(true) => None,
            Some(false) => Some(Step {
                purpose: format!("restore the options of the publication {name}"),
                sql: format!("alter publication {quoted} set ({options});"),
            }),
            None => Some(Step {
                purpose: format!("create the publication {name}"),
                sql: format!(
                    "create publication {quoted} with ({options});\ncomment on publication {quoted} is {};",
                    literal(origin::PUBLICATION_COMMENT)
                ),
            }),
        });
        Ok(user)
    }

    fn plan_table(&self, table: &SurveyedTable, user: &str, plan: &mut Plan) {
        let SurveyedTable { root, leaves, .. } = table;
        let name = &root.name;
        for leaf in leaves.iter().filter(|leaf| leaf.logs_old_values && leaf.bar_to_old_values.is_some()) {
            if leaf.has_primary_key {
                let alter = format!("alter table only {} replica identity default", qualified(&leaf.name));
                let purpose = format!("log only the key of {}, so that it takes updates again", leaf.name);
                plan.steps.push(Step { purpose, sql: with_lock_timeout(&alter) });
            } else if table.enrolment().is_some() {
                let remedy = "Add a primary key, or take it out of `tables`, then run `freshet setup`";
                plan.findings.push(Finding::problem(format!("PostgreSQL refuses updates of {}. {remedy}", leaf.name)));
            }
        }
        if let Some(obstacle) = table.obstacle() {
            return plan.findings.push(Finding::warning(obstacle));
        }
        if !root.readable {
            plan.findings.push(Finding::problem(format!(
                "{name} cannot be read. Run GRANT USAGE ON SCHEMA {} TO {user}; GRANT SELECT ON {} TO {user}",
                quote(&name.schema),
                qualified(name)
            )));
        }
        if root.hides_rows {
            let remedy = format!("Run ALTER ROLE {user} BYPASSRLS");
            plan.findings
                .push(Finding::problem(format!("row security would hide rows of {name} from the copy. {remedy}")));
        }
        if let Some(bar) = leaves.iter().find_map(|leaf| leaf.bar_to_old_values.as_ref()) {
            plan.findings.push(Finding::warning(format!(
                "{name} {bar}, so only its key is logged and a changed target row goes unnoticed. \
                 To have old values compared, change that and run `freshet setup`"
            )));
        }

        let steps_before = plan.steps.len();
        for leaf in leaves.iter().filter(|leaf| !leaf.logs_old_values && leaf.bar_to_old_values.is_none()) {
            let alter = format!("alter table only {} replica identity full", qualified(&leaf.name));
            plan.steps
                .push(Step { purpose: format!("log old values of {}", leaf.name), sql: with_lock_timeout(&alter) });
        }
        plan.steps.extend(
            table.published().iter().filter(|member| member.enrolment.is_none()).map(|member| self.publish(member)),
        );
        if plan.steps.len() > steps_before && !root.owned {
            let remedy = "Give the output of `freshet setup --print` to its owner";
            plan.findings.push(Finding::warning(format!("{user} does not own {name}, so cannot set it up. {remedy}")));
        }
    }

    fn publish(&self, member: &Member) -> Step {
        let (rows, table) = (own_rows(&member.name, member.partitioned), qualified(&member.name));
        // The lock waits out open writers, whose changes would be neither published nor in the copy.
        let mut statements = format!("lock table {rows} in share mode; ");
        statements.push_str(&format!("alter publication {} add table only {table}", quote(&self.slot)));
        Step { purpose: format!("publish {}", member.name), sql: with_lock_timeout(&statements) }
    }
}
