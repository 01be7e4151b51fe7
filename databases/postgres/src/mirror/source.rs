//! A connection to the source of a mirror.

use async_trait::async_trait;
use freshet_connector::mirror::{LargeObjectReport, LargeObjectRequest, MirrorSource, SchemaScript, SchemaStatement};
use freshet_connector::{Database, Finding};
use freshet_schemas::{Error, QualifiedName, Result};

use super::own_objects::OwnObjects;
use super::pg_dump::PgDump;
use super::{large_objects, script};
use crate::address::PostgresAddress;
use crate::constants::{EVENT_TRIGGER_SCHEMA, OWN_SCHEMA};
use crate::errors::classify;
use crate::objects;
use crate::session::{Endpoint, LibpqLogin, Session};
use crate::sql::{dollar_quoted, literal, name_at};

/// Gives the triggers and rules that apply cannot silence, each with the statement that makes it an ordinary one. An
/// event trigger of an extension or of a hosted service is not the user's to change.
const ACTING_ON_REPLICAS: &str = "
    select format('the %s %I of %s', kind, name, relation::regclass),
           format('ALTER TABLE %s %s %s %I', relation::regclass,
                  case enabled when 'A' then 'ENABLE' else 'DISABLE' end, upper(kind), name)
    from (select 'trigger', tgname, tgrelid, tgenabled
          from pg_trigger join pg_proc p on p.oid = tgfoid join pg_namespace n on n.oid = pronamespace
          where nspname::text <> all ($1)
          union all select 'rule', rulename, ev_class, ev_enabled from pg_rewrite) acting (kind, name, relation, enabled)
    where enabled in ('A', 'R')
    union all
    select format('the event trigger %I', evtname),
           format('ALTER EVENT TRIGGER %I %s', evtname, case evtenabled when 'A' then 'ENABLE' else 'DISABLE' end)
    from pg_event_trigger e join pg_proc p on p.oid = evtfoid join pg_namespace n on n.oid = pronamespace
    where evtenabled in ('A', 'R') and nspname::text <> all ($1) and pg_has_role(evtowner, 'usage')
      and not exists (select from pg_depend where classid = e.tableoid and objid = e.oid and deptype = 'e')
    order by 1";

/// Gives a line for each thing that is not in the dump.
const NOT_DUMPED: &str = "
    select format('the subscription %I does not travel. Create it at the target after the cutover', subname)
    from pg_subscription join pg_database d on d.oid = subdbid where datname = current_database()
    union all
    select format('the database''s own settings do not travel: %s. Set those that you need with ALTER DATABASE',
                  string_agg(distinct split_part(setting, '=', 1), ', '))
    from pg_db_role_setting join pg_database d on d.oid = setdatabase, unnest(setconfig) setting
    where datname = current_database() having count(*) > 0
    order by 1";

/// SQL for what decides how the database sorts and stores text. `to_jsonb` reads columns that some versions lack.
const LOCALE: &str = "(
    select concat_ws(' ', pg_encoding_to_char(encoding),
                     coalesce(to_jsonb(d) ->> 'datlocale', to_jsonb(d) ->> 'daticulocale', datcollate))
    from pg_database d where datname = current_database())";

pub(crate) struct PostgresMirrorSource {
    address: PostgresAddress,
    endpoint: Endpoint,
    session: Session,
}

impl PostgresMirrorSource {
    pub async fn connect(address: &PostgresAddress, application: &str) -> Result<Self> {
        let endpoint = Endpoint::parse(address, application)?;
        Ok(Self {
            address: address.clone(),
            session: Session::connect_qualifying(&endpoint).await?,
            endpoint,
        })
    }

    async fn dump(&self) -> Result<String> {
        let login = LibpqLogin::new(&self.address, &self.endpoint)?;
        let version = self.session.version;
        let dumping = tokio::task::spawn_blocking(move || PgDump::find(version)?.schema(&login));
        dumping.await.map_err(|error| Error::fatal(error.to_string()))?
    }

    /// Returns a statement that fails at a target which sorts or stores text in another way.
    async fn locale_statement(&self) -> Result<SchemaStatement> {
        let query = format!("select {LOCALE}");
        let row = self.session.client.query_one(&query, &[]).await.map_err(classify)?;
        let locale = literal(row.get(0));
        let block = format!(
            "begin if lower(replace({LOCALE}, '-', '')) <> lower(replace({locale}, '-', '')) then
                raise 'the source has %, and the target %, so text may sort differently', {locale}, {LOCALE};
             end if; end"
        );
        Ok(SchemaStatement {
            object: "the database's encoding and locale, which only CREATE DATABASE can set".to_owned(),
            sql: format!("do {}", dollar_quoted(&block)),
            is_optional: true,
            ..SchemaStatement::default()
        })
    }
}

#[async_trait]
impl MirrorSource for PostgresMirrorSource {
    async fn check(&mut self) -> Result<Vec<Finding>> {
        let schemas = [OWN_SCHEMA, EVENT_TRIGGER_SCHEMA];
        let client = &self.session.client;
        let rows = client.query(ACTING_ON_REPLICAS, &[&schemas.as_slice()]).await;
        let mut findings = Vec::new();
        for row in rows.map_err(classify)? {
            let (object, remedy): (&str, &str) = (row.get(0), row.get(1));
            findings.push(Finding::problem(format!(
                "{object} is set to act on replicated rows, so at the target it would change or double them. \
                 Run {remedy} at the source, and set it back after the cutover"
            )));
        }
        Ok(findings)
    }

    async fn check_target(
        &mut self,
        target: &dyn Database,
        application: &str,
        trusted_roles: &[String],
    ) -> Result<Vec<Finding>> {
        let Some(address) = target.downcast::<PostgresAddress>() else {
            return Err(Error::usage("only a PostgreSQL target takes this schema"));
        };
        let target = Endpoint::parse(address, application)?;
        let refusals = objects::refusals(&self.endpoint, &target, trusted_roles).await?;
        Ok(refusals.into_iter().map(Finding::problem).collect())
    }

    async fn require_tools(&mut self) -> Result<()> {
        PgDump::find(self.session.version).map(drop)
    }

    async fn extension_tables(&mut self) -> Result<Vec<QualifiedName>> {
        const QUERY: &str = "
            select nspname::text, relname::text
            from pg_depend join pg_class c on c.oid = objid join pg_namespace n on n.oid = relnamespace
            where classid = 'pg_class'::regclass and deptype = 'e' and relkind in ('r', 'p')";
        let rows = self.session.client.query(QUERY, &[]).await.map_err(classify)?;
        Ok(rows.iter().map(|row| name_at(row, 0)).collect())
    }

    async fn schema(&mut self) -> Result<SchemaScript> {
        let dump = self.dump().await?;
        let client = &self.session.client;
        let own_objects = OwnObjects::read(client).await?;

        let mut statements = script::statements(&dump, |heading| own_objects.has(heading));
        statements.extend(own_objects.identity_statements());
        statements.push(self.locale_statement().await?);
        let notes = client.query(NOT_DUMPED, &[]).await.map_err(classify)?;
        Ok(SchemaScript {
            statements,
            notes: notes.iter().map(|row| row.get(0)).collect(),
        })
    }

    async fn update_large_objects(
        &mut self,
        target: &dyn Database,
        request: &LargeObjectRequest<'_>,
    ) -> Result<LargeObjectReport> {
        let Some(address) = target.downcast::<PostgresAddress>() else {
            return Err(Error::usage("only a PostgreSQL target takes large objects"));
        };
        let endpoint = Endpoint::parse(address, request.application)?;
        let target = Session::connect_qualifying(&endpoint).await?;
        // The target has the source's event triggers. One that logs commands would add rows that the source lacks.
        target.silence_triggers().await?;
        large_objects::update(&self.session.client, &target.client, request).await
    }
}
