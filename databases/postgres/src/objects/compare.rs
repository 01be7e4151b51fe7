//! Compares the schemas of two databases.

use freshet_connector::SchemaDrift;
use freshet_schemas::Result;

use super::description::Description;
use super::plan::{Purpose, TargetFacts, plan};
use super::trust::{self, Scope};
use super::{catalog, logging, spelling, unrelated};
use crate::errors::classify;
use crate::session::{Endpoint, Session};

/// It changes neither. The target's transaction can write only for the sake of `spelling`, and is rolled back.
pub(crate) async fn compare(source: &Endpoint, target: &Endpoint, is_mirror: bool) -> Result<SchemaDrift> {
    let ((_, wanted), (target, mut actual)) = tokio::try_join!(describe(source), describe(target))?;
    let mut own_tables = Vec::new();
    if is_mirror {
        own_tables = unrelated::set_aside(&wanted, &mut actual);
    }
    spelling::harmonize(&target.client, &wanted, &mut actual).await?;
    let roles = catalog::roles(&target.client).await?;
    let facts = TargetFacts {
        // A superuser can run what this prints.
        possible_owners: roles.clone(),
        roles,
        trusted_roles: Vec::new(),
        server_version: target.version,
    };
    target.client.batch_execute("rollback").await.map_err(classify)?;

    let plan = plan(&wanted, &actual, &facts, &Purpose::Compare);
    let mut notes = Vec::from_iter(plan.note_on_roles());
    notes.extend(plan.notes_on_silenced());
    if plan.drops_data {
        notes.push(
            "this SQL drops tables or columns with their data. If one was only renamed, rename it instead".to_owned(),
        );
    }
    if !own_tables.is_empty() {
        notes.push(format!(
            "only the target has these tables, which are left alone: {}",
            own_tables.join(", ")
        ));
    }
    Ok(SchemaDrift {
        differences: plan.differences,
        sql: plan.statements.into_iter().map(|statement| statement.sql).collect(),
        notes,
    })
}

/// Returns a message for each of the source's objects that would give a role more rights at the target.
pub(crate) async fn refusals(source: &Endpoint, target: &Endpoint, named_roles: &[String]) -> Result<Vec<String>> {
    let (source, mut objects) = describe(source).await?;
    let target = Session::connect_qualifying(target).await?;
    let roles = catalog::roles(&target.client).await?;
    let owners = catalog::possible_owners(&target.client).await?;
    let trusted = trust::trusted_roles(&target.client, named_roles).await?;

    objects.retain(|object| object.owner.iter().any(|role| !owners.contains(role)));
    let mut refusals: Vec<_> = objects
        .iter()
        .filter_map(|object| object.owner_refusal(&roles, &trusted))
        .collect();
    let query = trust::objects_query(Scope::All);
    let found = source.client.query(&query, &[&trusted]).await.map_err(classify)?;
    refusals.extend(found.iter().map(trust::refusal));
    Ok(refusals)
}

async fn describe(endpoint: &Endpoint) -> Result<(Session, Vec<Description>)> {
    let session = Session::connect_qualifying(endpoint).await?;
    let client = &session.client;
    client
        .batch_execute("begin isolation level repeatable read")
        .await
        .map_err(classify)?;
    let described = catalog::describe_everything(client).await?;
    let descriptions = described.iter().map(logging::read).collect::<Result<_>>()?;
    Ok((session, descriptions))
}
