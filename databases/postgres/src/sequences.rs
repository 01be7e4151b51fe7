//! Finds the sequences that give values to tables' columns, and reads how far each has got.

use freshet_connector::reader::Sequence;
use freshet_connector::{join, qualified};
use freshet_schemas::{QualifiedName, Result};
use tokio_postgres::{Client, Row};

use crate::errors::classify_as_transient;

const SEQUENCES: &str = "
    select place, seqrelid::regclass::text, attname::text, seqincrement
    from unnest($1::text[]) with ordinality asked (name, place), lateral (
        select attnum, attname, seqrelid, seqincrement from pg_attribute, pg_sequence, lateral (
            select objid from pg_depend where classid = 'pg_class'::regclass and refclassid = classid
                and (refobjid, refobjsubid) = (attrelid, attnum)
            union select refobjid from pg_attrdef d join pg_depend on classid = 'pg_attrdef'::regclass and objid = d.oid
                where (adrelid, adnum) = (attrelid, attnum) and refclassid = 'pg_class'::regclass) used (oid)
        where attrelid = to_regclass(name) and attnum > 0 and seqrelid = used.oid offset 0) found
    where has_sequence_privilege(seqrelid, 'select') order by place, attnum";

/// Returns the sequences of each table, in two queries however many there are.
pub(crate) async fn of_tables(client: &Client, tables: &[QualifiedName]) -> Result<Vec<Vec<Sequence>>> {
    let mut sequences = vec![Vec::new(); tables.len()];
    let names: Vec<_> = tables.iter().map(qualified).collect();
    let found = client
        .query(SEQUENCES, &[&names])
        .await
        .map_err(classify_as_transient)?;
    if found.is_empty() {
        return Ok(sequences);
    }

    let select = |row: &Row| {
        format!(
            "(select array[last_value, is_called::int] from {})",
            row.get::<_, &str>(1)
        )
    };
    let query = format!("values ({})", join(&found, "), (", select));
    let states = client.query(&query, &[]).await.map_err(classify_as_transient)?;

    for (row, state) in found.iter().zip(states) {
        let place: i64 = row.get(0);
        let step: i64 = row.get(3);
        let state: Vec<i64> = state.get(0);
        let last_value = state[0];
        let is_called = state[1] == 1;
        sequences[place as usize - 1].push(Sequence {
            name: row.get(1),
            column: row.get(2),
            next: i128::from(last_value) + i128::from(if is_called { step } else { 0 }),
            step,
        });
    }
    Ok(sequences)
}
