//! Finds what Freshet has done to the source's own schemas, so that a dump can be cleared of it.

use std::collections::HashSet;

use freshet_connector::mirror::SchemaStatement;
use freshet_schemas::Result;
use tokio_postgres::Client;

use super::script::Heading;
use crate::constants::{EVENT_TRIGGER_SCHEMA, IDENTITY_NOTE, OWN_SCHEMA, PUBLICATION_COMMENT};
use crate::errors::classify;

/// Gives the kind, the schema and the name of each object as its heading in a dump has them.
const HEADINGS: &str = r"
    with own_function as (
        select p.oid from pg_proc p join pg_namespace n on n.oid = pronamespace where nspname::text = any ($1)),
    own_publication as (select oid, pubname from pg_publication where obj_description(oid, 'pg_publication') = $2),
    relation as (select c.oid, nspname, relname from pg_class c join pg_namespace n on n.oid = relnamespace)
    select kind, translate(schema, E'\r\n', '  '), translate(name, E'\r\n', '  ') from (
        select 'TRIGGER', nspname::text, relname || ' ' || tgname from pg_trigger join relation r on r.oid = tgrelid
        where tgfoid in (table own_function)
        union all select 'EVENT TRIGGER', '-', evtname from pg_event_trigger where evtfoid in (table own_function)
        union all select 'PUBLICATION', '-', pubname from own_publication
        union all select 'COMMENT', '-', 'PUBLICATION ' || quote_ident(pubname) from own_publication
        union all select 'PUBLICATION TABLE', nspname, pubname || ' ' || relname
        from pg_publication_rel join own_publication p on p.oid = prpubid join relation r on r.oid = prrelid
    ) own (kind, schema, name)";

/// Gives each table whose replica identity Freshet has changed, with the one that its user had given it. Any owner can
/// write the note, so that is only compared with the identities that the table can have.
const FORMER_IDENTITIES: &str = "
    select c.oid::regclass::text, case when noted in ('nothing', 'full') or exists (
               select from pg_index join pg_class i on i.oid = indexrelid
               where indrelid = c.oid and noted = format('using index %I', i.relname))
           then noted else 'default' end
    from pg_description d join pg_class c on c.reltype = d.objoid and c.relkind = 'r',
         substr(description, length($1::text) + 1) noted
    where classoid = 'pg_type'::regclass and starts_with(description, $1)
      and (c.relreplident = 'f' or c.relreplident = 'd' and noted in ('nothing', 'full'))
    order by 1";

pub(super) struct OwnObjects {
    headings: HashSet<(String, String, String)>,
    /// A table's name, and its former identity as `ALTER TABLE` takes it.
    former_identities: Vec<(String, String)>,
}

impl OwnObjects {
    /// The session must print every name with its schema.
    pub async fn read(client: &Client) -> Result<Self> {
        let schemas = [OWN_SCHEMA, EVENT_TRIGGER_SCHEMA];
        let headings = client
            .query(HEADINGS, &[&schemas.as_slice(), &PUBLICATION_COMMENT])
            .await
            .map_err(classify)?;
        let identities = client
            .query(FORMER_IDENTITIES, &[&IDENTITY_NOTE])
            .await
            .map_err(classify)?;
        Ok(Self {
            headings: headings
                .iter()
                .map(|row| (row.get(0), row.get(1), row.get(2)))
                .collect(),
            former_identities: identities.iter().map(|row| (row.get(0), row.get(1))).collect(),
        })
    }

    pub fn has(&self, heading: &Heading) -> bool {
        let Heading { kind, schema, name, .. } = heading.clone();
        self.headings.contains(&(kind, schema, name))
    }

    /// The statements that give the tables their users' identities again. They come after the dump's.
    pub fn identity_statements(&self) -> impl Iterator<Item = SchemaStatement> {
        self.former_identities.iter().map(|(table, identity)| SchemaStatement {
            object: format!("the replica identity of {table}"),
            sql: format!("alter table if exists only {table} replica identity {identity}"),
            ..SchemaStatement::default()
        })
    }
}
