//! Lets copied rows past the checks that are NOT VALID. The source may have older rows that break them.
//!
//! Such a check is dropped and added again in the transaction that writes the rows. That reads no row, and nobody else
//! sees the table without it.

use freshet_connector::qualified;
use freshet_schemas::{QualifiedName, Result};

use super::connection::PostgresTarget;
use super::unbuilt;
use crate::errors::classify;

/// Gives the statement that drops each check, those that add it again, its oid and its name. An inherited one is
/// dropped at its origin. A domain can be deep inside a column's type, so the checks of all domains are given.
const CHECKS: &str = "
    with recursive holder (oid) as (
        select unnest({family})
        union select inhparent from pg_inherits join holder on holder.oid = inhrelid)
    select format('alter %s %s drop constraint %I', kind, name, conname),
           concat_ws('; ', format('alter %s %s add constraint %I %s', kind, name, conname, pg_get_constraintdef(k.oid)),
               (select format('comment on constraint %I on %s %s is %L', conname, nullif(kind, 'table'), name, text)
                from obj_description(k.oid, 'pg_constraint') text where text is not null)),
           k.oid, conname::text
    from pg_constraint k, lateral (
        select 'table', conrelid::regclass::text where conrelid in (table holder)
        union all select 'domain', contypid::regtype::text where contypid <> 0) owner (kind, name)
    where contype in ('c', 'n') and not convalidated and coninhcount = 0
    order by k.oid";

/// Returns the statements that [`restore`] needs.
pub(super) async fn lift(target: &mut PostgresTarget, tables: &[QualifiedName]) -> Result<Vec<String>> {
    let names: Vec<_> = tables.iter().map(qualified).collect();
    let mut lifted = Vec::new();
    for check in target.query_qualifying(CHECKS, &[&names]).await? {
        let (removal, addition): (&str, String) = (check.get(0), check.get(1));
        // If the target's user may not drop it, only the rows that break it become exceptions.
        let refusal = target.attempt(removal).await?;
        if refusal.is_none() {
            lifted.push(addition);
            lifted.extend(unbuilt::relinking(target, check.get(2), check.get(3)).await?);
        }
    }
    Ok(lifted)
}

pub(super) async fn restore(target: &mut PostgresTarget, lifted: &[String]) -> Result<()> {
    target.pipeline.settle().await?;
    target.client.batch_execute(&lifted.join("; ")).await.map_err(classify)
}
