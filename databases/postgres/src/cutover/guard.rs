//! Installs, closes, opens and removes the guard.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use freshet_connector::Finding;
use freshet_connector::cutover::WriteGuard;
use freshet_schemas::{Error, Result};
use tokio::time::sleep;
use tokio_postgres::Client;
use tokio_postgres::error::SqlState;

use super::objects::{Reach, write_function};
use super::session::PostgresCutover;
use super::standby::wait_for_standby;
use super::writers::wait_for_writers;
use crate::constants::{GUARDING_SETTING, OWN_SCHEMA};
use crate::errors::classify;
use crate::sql::literal;

/// The application's statements queue behind a lock that we wait for, so we wait briefly and try again.
const LOCK_TIMEOUT: Duration = Duration::from_millis(200);
const REMOVAL_PATIENCE: Duration = Duration::from_secs(10);
/// Large objects have no triggers. These functions are the only ways to write them.
const LARGE_OBJECT_WRITERS: &str = "
    select oid::regprocedure::text from pg_proc where pronamespace = 'pg_catalog'::regnamespace and proname in
        ('lo_creat', 'lo_create', 'lo_from_bytea', 'lo_put', 'lowrite', 'lo_truncate', 'lo_truncate64', 'lo_unlink')";
const HAS_LARGE_OBJECTS: &str = "select from pg_largeobject_metadata limit 1";
const IS_SUPERUSER: &str = "select where current_setting('is_superuser')::bool";

/// Whether the database has a closed guard that admits this application. Only a closed one's function names any.
pub(crate) async fn is_closed_for(client: &Client, admitted: &str) -> Result<bool> {
    const QUERY: &str = "
        select from pg_proc join pg_namespace n on n.oid = pronamespace
        where nspname = $1::text::name and starts_with(proname::text, 'cutover_') and strpos(prosrc, $2) > 0";
    let guards = client.execute(QUERY, &[&OWN_SCHEMA, &literal(admitted)]).await;
    Ok(guards.map_err(classify)? > 0)
}

/// Whether the database is the source of a cutover that is not done, and so still has the newest data.
pub(crate) async fn has_unfinished_cutover(client: &Client) -> Result<bool> {
    const PHASES: &str = "
        select obj_description(p.oid, 'pg_proc')::jsonb ->> 'phase'
        from pg_proc p join pg_namespace n on n.oid = pronamespace
        where nspname = $1::text::name and proname::text ~ '^cutover_[0-9a-f]+$'";
    let phases = client.query(PHASES, &[&OWN_SCHEMA]).await.map_err(classify)?;
    Ok(phases.iter().any(|row| row.get::<_, Option<&str>>(0) != Some("done")))
}

/// Returns the record of the guard with this id.
pub(crate) async fn read_record(client: &Client, guard_id: &str) -> Result<Option<String>> {
    comment_on(client, &write_function(guard_id)).await
}

/// Returns the comment on one of the guard's functions. It needs no right on their schema.
async fn comment_on(client: &Client, function: &str) -> Result<Option<String>> {
    const QUERY: &str = "
        select description from pg_proc p join pg_namespace n on n.oid = pronamespace
        join pg_description on objoid = p.oid and classoid = 'pg_proc'::regclass
        where nspname = split_part($1, '.', 1)::name and proname = split_part($1, '.', 2)::name";
    let rows = client.query(QUERY, &[&function]).await.map_err(classify)?;
    Ok(rows.last().map(|row| row.get(0)))
}

impl PostgresCutover {
    async fn reach(&self) -> Result<Reach> {
        let other_tables = format!(
            "select from ({}) tables where not is_wanted",
            self.objects.user_tables()
        );
        let has_others = self.exists(&other_tables).await?;
        Ok(if has_others { Reach::Tables } else { Reach::Database })
    }

    /// Returns the quoted names of the tables whose oids a query gives.
    async fn table_names(&self, oids: &str) -> Result<Vec<String>> {
        let query = format!("select oid::regclass::text from ({oids}) tables (oid) order by 1");
        self.texts(&query, &[]).await
    }

    /// Alters one table in a transaction of its own, so that no writer waits for the locks on the others.
    async fn alter_table(&self, table: &str, statements: &str, patience: Duration) -> Result<()> {
        let deadline = Instant::now() + patience;
        let sql = format!(
            "set local lock_timeout = {}; set local {GUARDING_SETTING} = on; {statements}",
            LOCK_TIMEOUT.as_millis()
        );
        loop {
            let Err(error) = self.session.client.batch_execute(&sql).await else {
                return Ok(());
            };
            match error.code() {
                // It has been dropped or renamed since it was listed.
                Some(&SqlState::UNDEFINED_TABLE) => return Ok(()),
                Some(&SqlState::LOCK_NOT_AVAILABLE) if Instant::now() < deadline => sleep(LOCK_TIMEOUT).await,
                Some(&SqlState::LOCK_NOT_AVAILABLE) => {
                    return Err(Error::fatal(format!(
                        "a transaction has held a lock on {table} for {patience:?}. Let it end"
                    )));
                }
                _ => return Err(classify(error).at(table)),
            }
        }
    }

    async fn create_missing_triggers(&self, patience: Duration) -> Result<()> {
        while let tables = self.table_names(&self.objects.unguarded_tables()).await?
            && !tables.is_empty()
        {
            for table in tables {
                let create = self.objects.create_trigger(&table);
                self.alter_table(&table, &create, patience).await?;
            }
        }
        Ok(())
    }

    /// Returns false if this user may not.
    async fn create_event_triggers(&self) -> Result<bool> {
        let create = self.objects.create_event_triggers();
        match self.session.client.batch_execute(&create).await {
            Ok(()) => Ok(true),
            Err(error) if error.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE) => Ok(false),
            Err(error) => Err(classify(error)),
        }
    }

    /// The statements that take the writing of large objects away from all but superusers. The comment on the second
    /// function notes what is to be given back.
    async fn revoke_large_object_writes(&self) -> Result<String> {
        let function = &self.objects.schema_function;
        let is_due = self.exists(HAS_LARGE_OBJECTS).await? && self.exists(IS_SUPERUSER).await?;
        if !is_due || comment_on(&self.session.client, function).await?.is_some() {
            return Ok(String::new());
        }
        let granted = format!("{LARGE_OBJECT_WRITERS} and has_function_privilege('public', oid, 'execute')");
        let writers = self.texts(&granted, &[]).await?.join(", ");
        if writers.is_empty() {
            return Ok(String::new());
        }
        Ok(format!(
            "revoke execute on function {writers} from public; comment on function {function} is {};",
            literal(&writers)
        ))
    }

    async fn restore_large_object_writes(&self) -> Result<String> {
        let function = &self.objects.schema_function;
        let Some(revoked) = comment_on(&self.session.client, function).await? else {
            return Ok(String::new());
        };
        let mut writers = self.texts(LARGE_OBJECT_WRITERS, &[]).await?;
        writers.retain(|writer| revoked.contains(writer));
        Ok(format!(
            "grant execute on function {} to public; comment on function {function} is null;",
            writers.join(", ")
        ))
    }
}

#[async_trait]
impl WriteGuard for PostgresCutover {
    async fn record(&mut self) -> Result<Option<String>> {
        comment_on(&self.session.client, &self.objects.write_function).await
    }

    async fn save_record(&mut self, record: &str) -> Result<()> {
        let mut sql = String::new();
        if self.record().await?.is_none() {
            let schema = format!("select from pg_namespace where nspname = '{OWN_SCHEMA}'");
            if !self.exists(&schema).await? {
                sql.push_str(&format!("create schema {OWN_SCHEMA};"));
            }
            sql.push_str(&self.objects.open_functions());
        }
        let function = &self.objects.write_function;
        sql.push_str(&format!("comment on function {function} is {}", literal(record)));
        self.run(&sql).await
    }

    async fn check(&mut self) -> Result<Vec<Finding>> {
        // A subscription's writes fire no statement triggers.
        let subscriptions = format!(
            "select distinct quote_ident(subname) from pg_subscription s join pg_subscription_rel on srsubid = s.oid
             where subenabled and srrelid in (select oid from ({}) tables where is_wanted)",
            self.objects.user_tables()
        );
        let not_owned = format!(
            "select oid from pg_class where oid in ({}) and not pg_has_role(relowner, 'usage')",
            self.objects.unguarded_tables()
        );

        let mut findings = Vec::new();
        if self.exists("select where pg_is_in_recovery()").await? {
            findings.push(Finding::problem(
                "the source is a standby, and writes are stopped at the primary. Add the primary to the hosts of `source`",
            ));
        }
        for name in self.texts(&subscriptions, &[]).await? {
            findings.push(Finding::problem(format!(
                "the subscription {name} writes the source's tables, and cannot be refused. Run ALTER SUBSCRIPTION {name} DISABLE"
            )));
        }
        let tables = self.table_names(&not_owned).await?;
        if let Some(first) = tables.first() {
            findings.push(Finding::problem(format!(
                "only its owner can make {first} refuse writes (such tables: {}). Grant the owner's role to this user, \
                 or put the owner's login into `source` for the cutover",
                tables.len()
            )));
        }
        Ok(findings)
    }

    async fn install(&mut self, patience: Duration) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        if !self.create_event_triggers().await? {
            warnings.push(
                "the source will not refuse changes of its schema, since this user may not create event triggers. \
                 Let nobody deploy one there"
                    .to_owned(),
            );
        }
        self.create_missing_triggers(patience).await?;

        let reach = self.reach().await?;
        if self.exists(HAS_LARGE_OBJECTS).await? && !(reach == Reach::Database && self.exists(IS_SUPERUSER).await?) {
            warnings.push(
                "the source will not refuse a transaction that writes only large objects. That takes a superuser, and \
                 a capture of all tables"
                    .to_owned(),
            );
        }
        wait_for_writers(self, reach, patience).await?;
        wait_for_standby(self, patience).await?;
        Ok(warnings)
    }

    async fn close(&mut self, patience: Duration) -> Result<()> {
        let reach = self.reach().await?;
        let mut sql = self.objects.closed_functions(reach);
        if reach == Reach::Database {
            sql.push_str(&self.revoke_large_object_writes().await?);
        }
        self.run(&sql).await?;
        wait_for_writers(self, reach, patience).await?;
        // Creating a trigger waits for the table's writers itself.
        self.create_missing_triggers(patience).await?;
        wait_for_standby(self, patience).await
    }

    async fn open(&mut self) -> Result<()> {
        let restore = self.restore_large_object_writes().await?;
        self.run(&(self.objects.open_functions() + &restore)).await
    }

    async fn remove(&mut self) -> Result<()> {
        let objects = &self.objects;
        for table in self.table_names(&objects.guarded_tables()).await? {
            let drop = format!("drop trigger if exists {} on {table}", objects.trigger);
            self.alter_table(&table, &drop, REMOVAL_PATIENCE).await?;
        }
        self.run(&format!(
            "drop function if exists {}, {} cascade;
             do $$ begin drop schema {OWN_SCHEMA};
             exception when dependent_objects_still_exist or insufficient_privilege then null; end $$",
            objects.schema_function, objects.write_function
        ))
        .await
    }
}
