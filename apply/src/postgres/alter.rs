//! The statements for a schema change. Each is sent on its own, so none can bring a second along.

use freshet_databases::postgres::create::{column_definition, column_type, create_schema, create_types, target_name};
use freshet_databases::postgres::values::to_text;
use freshet_databases::postgres::{fault, literal, qualified};
use freshet_databases::{column_list, quote};
use freshet_schemas::{Column, Kind, QualifiedName, Result, SchemaAction, SchemaChange};

use super::{PostgresTarget, trouble};
use crate::target::Target;
use crate::trouble::{Cause, Trouble, unknown_change};

impl PostgresTarget {
    pub(super) async fn alter_table(&mut self, change: &SchemaChange) -> Result<(), Trouble> {
        let SchemaChange { table, action, .. } = change;
        let name = target_name(&table.name, &table.dialect);
        let (alter, column) =
            (format!("alter table {}", qualified(&name)), quote(change.column.as_deref().unwrap_or_default()));
        let statements = match (action, change.described_column()) {
            (SchemaAction::CreateTable, _) => return Ok(self.create(table).await?),
            (SchemaAction::AddPartition, _) => return self.add_partition(change, &name).await,
            (SchemaAction::DropPartition, _) => return self.drop_partition(change).await,
            (SchemaAction::RenameTable, _) => self.rename(change, &name).await?,
            (SchemaAction::DropTable, _) => vec![format!("drop table {}", qualified(&name))],
            (SchemaAction::AddColumn, Some(added)) => self.add_column(change, added, &alter).await?,
            (SchemaAction::RenameColumn, _) => {
                vec![format!(
                    "{alter} rename {} to {column}",
                    quote(change.previous_name.as_deref().unwrap_or_default())
                )]
            }
            (SchemaAction::RetypeColumn, Some(retyped)) => {
                create_types(&self.client, table).await?;
                let was = change.column_before();
                let new_type = column_type(table, retyped);
                let via =
                    if retyped.kind.is_number() && was.is_some_and(|was| was.kind.is_number()) { "" } else { "::text" };
                self.check_past_values(change, &format!("{column}{via}::{new_type}")).await?;
                // Its default might not convert, and only rows from before the column was added have needed it.
                let default = (!via.is_empty()).then(|| format!("{alter} alter {column} drop default"));
                let using = if retyped.generated.is_some() {
                    String::new()
                } else {
                    format!(" using {column}{via}::{new_type}")
                };
                default
                    .filter(|_| !using.is_empty())
                    .into_iter()
                    .chain([format!("{alter} alter {column} type {new_type}{using}")])
                    .collect()
            }
            (SchemaAction::RelaxColumn, Some(relaxed)) => {
                let lost = [(change.ends_generation(), "expression if exists"), (relaxed.nullable, "not null")];
                lost.iter()
                    .filter(|lost| lost.0)
                    .map(|(_, what)| format!("{alter} alter {column} drop {what}"))
                    .collect()
            }
            (SchemaAction::DropColumn, _) => vec![format!("{alter} drop {column}")],
            (SchemaAction::ChangeKey, _) => self.change_key(change, &name, &alter).await?,
            _ => return Err(unknown_change().into()),
        };
        // A table with checks still pending cannot be altered.
        self.check_deferred().await?;
        self.note_alteration();
        for statement in statements {
            self.client.execute(&statement, &[]).await.map_err(trouble)?;
        }
        Ok(())
    }

    /// The source has converted the rows that it has. Those that only the target keeps must not lose by a new type.
    async fn check_past_values(&mut self, change: &SchemaChange, converted: &str) -> Result<(), Trouble> {
        let (table, name) = (self.table(&change.table).await?, change.column.as_deref().unwrap_or_default());
        let is_past = match &table.destination.deleted_column {
            Some(flag) => quote(flag),
            None if change.table.counter().is_some() => "true".to_owned(),
            None => return Ok(()),
        };
        let Some(attribute) = table.relation.attribute(name) else { return Ok(()) };
        let (column, old_type) = (quote(name), &attribute.column_type.declared);
        let is_altered = match matches!(attribute.column_type.kind, Kind::Integer | Kind::Decimal) {
            true => format!("({converted})::text::numeric <> {column}::text::numeric"),
            false => format!("({converted})::text::{old_type}::text <> {column}::text"),
        };
        let select = format!("select from {} where {is_past} and {is_altered} limit 1", table.rows);
        match self.client.execute(&select, &[]).await.map_err(trouble)? {
            0 => Ok(()),
            _ => Err(Cause::InvalidValue.because("that would alter values which the source no longer has").into()),
        }
    }

    /// The default stays, for rows that are older than the column and arrive later: from a retry, or another source.
    async fn add_column(&self, change: &SchemaChange, added: &Column, alter: &str) -> Result<Vec<String>> {
        create_types(&self.client, &change.table).await?;
        let fill = to_text(added.kind, &change.fill).filter(|_| added.generated.is_none());
        let added = Column { nullable: added.nullable || fill.is_none(), ..added.clone() };
        let default =
            fill.map(|text| format!(" default {}", literal(&String::from_utf8_lossy(&text)))).unwrap_or_default();
        let definition = column_definition(&self.client, &change.table, &added).await?;
        Ok(Vec::from_iter(definition.map(|definition| format!("{alter} add {definition}{default}"))))
    }

    async fn rename(&self, change: &SchemaChange, name: &QualifiedName) -> Result<Vec<String>> {
        let before = change.table_before();
        let old = target_name(&before.name, &before.dialect);
        create_schema(&self.client, &name.schema).await?;
        let moved = format!("alter table {} set schema {}", qualified(&old), quote(&name.schema));
        let renamed =
            format!("alter table {}.{} rename to {}", quote(&name.schema), quote(&old.name), quote(&name.name));
        Ok([(old.schema != name.schema).then_some(moved), (old.name != name.name).then_some(renamed)]
            .into_iter()
            .flatten()
            .collect())
    }

    async fn change_key(&self, change: &SchemaChange, name: &QualifiedName, alter: &str) -> Result<Vec<String>> {
        const PRIMARY: &str =
            "select conname::text from pg_constraint where conrelid = to_regclass($1) and contype = 'p'";
        let (table, primary) =
            (&change.table, self.client.query_opt(PRIMARY, &[&qualified(name)]).await.map_err(fault)?);
        let dropped = primary.as_ref().filter(|_| !change.is_addition());
        let mut statements =
            Vec::from_iter(dropped.map(|row| format!("{alter} drop constraint {}", quote(row.get(0)))));
        if !table.key.is_empty() {
            let kind = if primary.is_some() && dropped.is_none() { "unique" } else { "primary key" };
            let deferrable = if table.key_deferrable { " deferrable initially deferred" } else { "" };
            statements.push(format!("{alter} add {kind} ({}){deferrable}", column_list(table, &table.key)));
        }
        statements.extend((!table.has_steady_key()).then(|| format!("{alter} replica identity full")));
        Ok(statements)
    }
}
