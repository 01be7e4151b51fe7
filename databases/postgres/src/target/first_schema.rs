//! Creates a mirror's whole schema, in the open transaction.

use std::collections::BTreeMap;

use async_trait::async_trait;
use freshet_connector::mirror::{BuildScope, MirrorTarget, SchemaScript, SchemaStatement, Unbuilt};
use freshet_schemas::{Error, QualifiedName, Result, Table};
use tokio_postgres::error::SqlState;

use super::connection::PostgresTarget;
use super::{unbuilt, unchecked};
use crate::errors::classify;

/// A dump's statements are meant for these settings. An amount of money is written as the server's locale has it.
const DUMP_SETTINGS: &str = "set local search_path = ''; set local check_function_bodies = off; \
    set local lc_monetary to default";
/// What follows in the transaction is written for the connection's own settings.
const OWN_SETTINGS: &str = "set local standard_conforming_strings = on; set local default_tablespace to default; \
    set local default_table_access_method to default";
const MAX_NAMED_OBJECTS: usize = 30;

#[async_trait]
impl MirrorTarget for PostgresTarget {
    async fn create_schema(&mut self, script: &SchemaScript) -> Result<Vec<String>> {
        self.pipeline.settle().await?;
        self.client.batch_execute(DUMP_SETTINGS).await.map_err(classify)?;
        let mut left: BTreeMap<String, Vec<&str>> = BTreeMap::new();
        let trusted = self.read_trusted_roles().await?;
        for statement in &script.statements {
            let SchemaStatement { object, sql, owner, .. } = statement;
            if let Some(refusal) = self.refusal_of_statement(object, sql, owner.as_deref()).await? {
                return Err(refused(&refusal));
            }
            let marks_untrusted_code =
                statement.gives_code_to_owner && owner.iter().all(|role| !trusted.contains(role));
            if !statement.is_optional || marks_untrusted_code {
                let created = self.client.batch_execute(&statement.sql).await;
                created.map_err(|error| creation_error(statement, error))?;
            } else if let Some(refusal) = self.attempt(&statement.sql).await? {
                let objects = left.entry(refusal.message().to_owned()).or_default();
                objects.push(&statement.object);
                objects.dedup();
            }
        }
        self.client.batch_execute(OWN_SETTINGS).await.map_err(classify)?;
        if let Some(refusal) = self.refusal_of_new_functions(&trusted).await? {
            return Err(refused(&refusal));
        }
        Ok(left.iter().map(|(cause, objects)| left_out(cause, objects)).collect())
    }

    async fn set_aside(&mut self, table: &Table) -> Result<()> {
        let name = self.name_for(table);
        unbuilt::set_aside(self, &name).await
    }

    async fn lift_unvalidated_checks(&mut self, tables: &[&Table], is_copy_under_way: bool) -> Result<Vec<String>> {
        let names: Vec<_> = tables.iter().map(|table| self.name_for(table)).collect();
        unchecked::lift(self, &names, is_copy_under_way).await
    }

    async fn restore_checks(&mut self, lifted: &[String]) -> Result<()> {
        unchecked::restore(self, lifted).await
    }

    async fn doubt_foreign_keys(&mut self, tables: &[QualifiedName]) -> Result<()> {
        unbuilt::doubt_foreign_keys(self, tables).await
    }

    async fn build(&mut self, scope: BuildScope<'_>) -> Result<()> {
        unbuilt::build(self, scope).await
    }

    async fn unbuilt(&mut self) -> Result<Vec<Unbuilt>> {
        unbuilt::list(self).await
    }
}

fn left_out(cause: &str, objects: &[&str]) -> String {
    let named = &objects[..objects.len().min(MAX_NAMED_OBJECTS)];
    let others = match objects.len() - named.len() {
        0 => String::new(),
        count => format!("; and {count} more"),
    };
    format!("left out ({cause}): {}{others}", named.join("; "))
}

fn refused(refusal: &str) -> Error {
    Error::fatal(format!(
        "the target has been left as it was, since {refusal}. Then run `freshet setup` again"
    ))
}

fn creation_error(statement: &SchemaStatement, error: tokio_postgres::Error) -> Error {
    const DUPLICATES: [SqlState; 3] = [
        SqlState::DUPLICATE_TABLE,
        SqlState::DUPLICATE_OBJECT,
        SqlState::DUPLICATE_FUNCTION,
    ];
    let Some(refusal) = error.as_db_error() else {
        return classify(error);
    };
    let code = refusal.code();
    let remedy = if DUPLICATES.contains(code) {
        "The target is not empty. Drop that there, or name an empty database"
    } else if *code == SqlState::INSUFFICIENT_PRIVILEGE {
        "Give the target's user that right, or have a superuser create the extension or run this command"
    } else if statement.sql.starts_with("CREATE EXTENSION") {
        "Install the extension's package on the target's server, or drop the extension at the source"
    } else if *code == SqlState::OUT_OF_MEMORY {
        "Raise max_locks_per_transaction at the target"
    } else if *code == SqlState::UNDEFINED_OBJECT {
        "Create that at the target"
    } else {
        "If the target's version of PostgreSQL lacks something that the object uses, change the object at the source"
    };
    Error::fatal(format!(
        "the target has been left as it was, since it refuses the {}: {} [{}]. {remedy}. Then run `freshet setup` again",
        statement.object,
        refusal.message(),
        code.code()
    ))
}
