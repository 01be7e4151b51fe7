//! Lets copied rows past the checks that are NOT VALID. The source may have older rows that break them.
//!
//! Such a check is dropped and added again in the transaction that writes the rows. That reads no row, and nobody else
//! sees the table without it. It comes back as NOT VALID on every partition, so those that had it valid are checked
//! again.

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

/// Gives the check `$2` on each table that inherits it: its oid, the table, whether it is valid, whether that table is
/// one of those in `$1`, and the statement that validates it. If a row that has just been written breaks it, it stays
/// NOT VALID.
const INHERITED: &str = "
    with recursive heir (relid, name) as (
        select inhrelid, conname from pg_constraint join pg_inherits on inhparent = conrelid where oid = $2
        union select inhrelid, name from heir join pg_inherits on inhparent = relid)
    select oid, conrelid, convalidated, conrelid = any ({family}), format('do %L', format(
               'begin alter table %s validate constraint %I; exception when integrity_constraint_violation then null; end',
               conrelid::regclass, conname))
    from heir join pg_constraint on (conrelid, conname) = (relid, name) order by oid";

/// Returns the statements that [`restore`] needs.
pub(super) async fn lift(
    target: &mut PostgresTarget,
    tables: &[QualifiedName],
    is_copy_under_way: bool,
) -> Result<Vec<String>> {
    let names: Vec<_> = tables.iter().map(qualified).collect();
    let mut lifted = Vec::new();
    for check in target.query_qualifying(CHECKS, &[&names]).await? {
        let (removal, addition): (&str, String) = (check.get(0), check.get(1));
        let (oid, name): (u32, &str) = (check.get(2), check.get(3));
        let inherited = target.query_qualifying(INHERITED, &[&names, &oid]).await?;
        // If the target's user may not drop it, only the rows that break it become exceptions.
        let refusal = target.attempt(removal).await?;
        if refusal.is_some() {
            continue;
        }
        lifted.push(addition);

        let mut former_oids = vec![oid];
        let mut checked_later: Vec<u32> = Vec::new();
        for heir in &inherited {
            former_oids.push(heir.get(0));
            let (was_valid, is_written): (bool, bool) = (heir.get(2), heir.get(3));
            // A validation reads the whole partition, which is too much for each of a copy's transactions.
            if was_valid && is_written && is_copy_under_way {
                checked_later.push(heir.get(1));
            } else if was_valid {
                lifted.push(heir.get(4));
            }
        }
        lifted.extend(unbuilt::relinking(target, &former_oids, name).await?);
        if !checked_later.is_empty() {
            lifted.push(unbuilt::listing(target, &checked_later, name).await?);
        }
    }
    Ok(lifted)
}

pub(super) async fn restore(target: &mut PostgresTarget, lifted: &[String]) -> Result<()> {
    target.pipeline.settle().await?;
    target.client.batch_execute(&lifted.join("; ")).await.map_err(classify)
}
