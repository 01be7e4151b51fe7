//! Runs the statements of a plan, and decides what a failure means.

use std::collections::{HashMap, HashSet};

use freshet_connector::quote;
use freshet_connector::target::{Catalog, Cause, DataError, Savepoints, Transactions, WriteError};
use freshet_schemas::{Error, Extent, Result};
use tokio_postgres::error::SqlState;

use super::store::Store;
use crate::constants::OWN_SCHEMA;
use crate::errors::classify;
use crate::objects::description::{Description, Form};
use crate::objects::plan::{Fallback, Plan, Postponed, UNCHECKED_BODIES};
use crate::target::PostgresTarget;
use crate::target::errors::alteration_error;
use crate::target::table::{LET_IT_SILENCE, TriggerMode};
use crate::target::untrusted::{begins_with, changes_functions};

const REMEDY: &str = "Make the change at the target yourself, and retry. `freshet compare --schema` shows what differs. \
    Or discard it, if the target can do without";

pub(super) struct Runner<'a> {
    pub target: &'a mut PostgresTarget,
    pub postponed: Vec<Postponed>,
    pub trusted_roles: Vec<String>,
    /// By each object's label, the role that has written its expressions.
    authors: HashMap<String, String>,
    /// By the same, the statement that gives an untrusted role's code to that role. It must not exist without that.
    handovers: HashMap<String, String>,
    /// The objects that the log has named.
    altered: HashSet<String>,
    /// A description of the whole schema is no transaction of the source's. What fails of it must not hold up the rest.
    goes_on_after_failure: bool,
}

impl<'a> Runner<'a> {
    pub async fn begin(
        target: &'a mut PostgresTarget,
        extent: Extent,
        objects: &[Description],
    ) -> Result<Self, WriteError> {
        target.pipeline.settle().await?;
        target.record_ddl_in_transaction();
        let setting = format!("set local {UNCHECKED_BODIES}");
        target.client.batch_execute(&setting).await.map_err(classify)?;
        let trusted_roles = target.read_trusted_roles().await?;
        Ok(Self {
            target,
            authors: authors(objects),
            handovers: handovers(objects, &trusted_roles),
            trusted_roles,
            postponed: Vec::new(),
            altered: HashSet::new(),
            goes_on_after_failure: extent == Extent::Whole,
        })
    }

    pub async fn run_plan(&mut self, plan: Plan) -> Result<(), WriteError> {
        for refusal in plan.refusals {
            self.refuse(&refusal)?;
        }
        for obstacle in &plan.obstacles {
            self.fail(Cause::SchemaChange.because(format!("{obstacle}, and Freshet has no statement for that")))?;
        }
        for statement in plan.statements {
            self.run(&statement.subject, &statement.sql, statement.fallback).await?;
        }
        Ok(())
    }

    /// `subject` is the kind and the name of the statement's object.
    pub async fn run(&mut self, subject: &str, sql: &str, fallback: Option<Fallback>) -> Result<(), WriteError> {
        let author = self.authors.get(subject).map(String::as_str);
        if let Some(refusal) = self.target.refusal_of_statement(subject, sql, author).await? {
            return self.refuse(&refusal);
        }
        let mut statements = vec![sql.to_owned()];
        if begins_with(sql, "create ") {
            statements.extend(self.handovers.get(subject).cloned());
        }

        let is_judged_afterwards = changes_functions(sql);
        if is_judged_afterwards {
            self.target.savepoint().await?;
        }
        let may_be_undone = fallback.is_some() || self.goes_on_after_failure || is_judged_afterwards;
        let mut outcome = if may_be_undone || statements.len() > 1 {
            attempt(self.target, &statements).await?
        } else {
            execute(self.target, sql).await?
        };
        if is_judged_afterwards {
            if let Some(refusal) = self.target.refusal_of_new_functions(&self.trusted_roles).await? {
                self.target.rollback_to_savepoint().await?;
                return self.refuse(&refusal);
            }
            self.target.release_savepoint().await?;
            self.target.pipeline.settle().await?;
        }
        if let (Err(error), Some(fallback)) = (&outcome, fallback)
            && let Some(code) = &error.code
            && fallback.codes.iter().any(|start| code.starts_with(start))
        {
            outcome = attempt(self.target, &fallback.statements).await?;
            if let (Ok(()), Some(postponed)) = (&outcome, fallback.postponed) {
                tracing::debug!("{subject}: `{}` waits for a copy of the rows", postponed.clause);
                self.postponed.push(postponed);
            }
        }

        let Err(error) = outcome else {
            if self.altered.insert(subject.to_owned()) {
                tracing::info!("the {subject} follows the source");
            }
            return Ok(());
        };
        let cause = error.message.trim_end_matches('.');
        self.fail(DataError {
            kind: Cause::SchemaChange,
            message: format!("the source has changed the {subject}, and the target cannot follow: {cause}"),
            ..error
        })
    }

    fn refuse(&self, refusal: &str) -> Result<(), WriteError> {
        if !self.goes_on_after_failure {
            return Err(Cause::SchemaChange.because(format!("{refusal}. Then retry")).into());
        }
        tracing::warn!("{refusal}. Then `freshet compare --schema` gives the SQL for it");
        Ok(())
    }

    fn fail(&self, mut error: DataError) -> Result<(), WriteError> {
        if self.goes_on_after_failure {
            // The server's message may show a row.
            let what = error.message.split(": ").next().unwrap_or_default();
            tracing::warn!("{what}. `freshet compare --schema` gives the SQL that mends it");
            return Ok(());
        }
        error.message = format!("{}. {REMEDY}", error.message);
        Err(error.into())
    }
}

/// A check has no owner, but the command that adds it also describes its table or its domain.
fn authors(objects: &[Description]) -> HashMap<String, String> {
    let parents: HashMap<_, _> = objects
        .iter()
        .filter(|object| matches!(object.form, Form::Table | Form::Domain))
        .map(|parent| (&parent.identity, parent))
        .collect();
    let mut authors = HashMap::new();
    for object in objects {
        let mut author = object.owner.clone();
        if matches!(object.form, Form::Check | Form::DomainCheck) {
            let name = object.on.as_ref().or(object.domain.as_ref());
            let owner = name.and_then(|name| parents.get(name)?.owner.clone());
            author = Some(owner.unwrap_or_else(|| "that owns it".to_owned()));
        }
        authors.extend(author.map(|author| (object.label(), author)));
    }
    authors
}

fn handovers(objects: &[Description], trusted_roles: &[String]) -> HashMap<String, String> {
    let handover = |code: &Description| {
        let owner = quote(code.owner.as_deref().unwrap_or_default());
        (code.label(), format!("alter {} owner to {owner}", code.reference()))
    };
    let untrusted = objects.iter().filter(|object| object.is_untrusted_code(trusted_roles));
    untrusted.map(handover).collect()
}

/// Runs what has waited for a copy. What still fails waits for the next one, and `compare --schema` shows it meanwhile.
pub(super) async fn run_postponed(target: &mut PostgresTarget) -> Result<()> {
    let Some(store) = Store::open_existing(target).await? else {
        return Ok(());
    };
    for postponed in store.postponed().await? {
        let sql = format!("alter table {} {}", postponed.table, postponed.clause);
        if attempt(target, &[sql]).await?.is_ok() {
            target.record_ddl_in_transaction();
            store.finish(&postponed).await?;
        }
    }
    Ok(())
}

/// Runs all the statements or none.
async fn attempt(target: &mut PostgresTarget, statements: &[String]) -> Result<Result<(), DataError>> {
    target.savepoint().await?;
    target.pipeline.settle().await?;
    for sql in statements {
        let outcome = execute(target, sql).await?;
        if outcome.is_err() {
            target.rollback_to_savepoint().await?;
            return Ok(outcome);
        }
    }
    target.release_savepoint().await?;
    target.pipeline.settle().await?;
    Ok(Ok(()))
}

/// Makes apply wait if a statement that writes rows could run the source's triggers or rules as the target's user.
///
/// It reaches children too, and other tables by their keys. So any table counts, whose rows would make apply wait
/// anyway.
async fn require_silence(target: &mut PostgresTarget, sql: &str) -> Result<()> {
    const REACTING: &str = "
        select tgrelid::regclass::text from pg_trigger join pg_proc p on p.oid = tgfoid join pg_namespace n on n.oid = pronamespace
        where not tgisinternal and tgenabled in ('A', 'O') and nspname <> $1::text
        union all select ev_class::regclass::text from pg_rewrite join pg_class c on c.oid = ev_class
        where relkind in ('r', 'p') and ev_enabled in ('A', 'O') limit 1";
    let writes_rows = begins_with(sql, "update ") || begins_with(sql, "truncate ");
    if !writes_rows || target.triggers != TriggerMode::CannotSilence {
        return Ok(());
    }
    let found = target.client.query_opt(REACTING, &[&OWN_SCHEMA]).await;
    let Some(row) = found.map_err(classify)? else {
        return Ok(());
    };
    let table: &str = row.get(0);
    Err(Error::transient(format!(
        "a schema change has to write rows, and {table} has triggers or rules, which this user cannot silence. \
         {LET_IT_SILENCE}"
    )))
}

/// Each statement is sent on its own, so none can bring a second along.
async fn execute(target: &mut PostgresTarget, sql: &str) -> Result<Result<(), DataError>> {
    require_silence(target, sql).await?;
    // A table with checks still pending cannot be altered.
    if let Err(error) = target.check_deferred().await {
        return error.into_data_error().map(Err);
    }
    let Err(error) = target.client.execute(sql, &[]).await else {
        return Ok(Ok(()));
    };
    match error.as_db_error() {
        // An extension or a library is not installed. That concerns this change only.
        Some(missing) if *missing.code() == SqlState::UNDEFINED_FILE => {
            Ok(Err(Cause::SchemaChange.because(missing.message())))
        }
        _ => alteration_error(error).into_data_error().map(Err),
    }
}
