//! Keeps a mirror's statements from bringing in code that `objects::trust` does not allow.
//!
//! The target's own catalog decides, so nothing that the source does meanwhile can mislead it. A statement that adds
//! an expression may evaluate it at once, so it is judged before it runs, by the names that it calls. One that changes
//! a function runs no code, so it is judged afterwards, and undone if need be.

use freshet_schemas::Result;

use super::connection::PostgresTarget;
use super::extensions::{unquote, words};
use crate::objects::trust::{self, Scope};

/// How the statements begin whose expressions or functions run when a row is written.
const EVALUATED: [&str; 11] = [
    "create table ",
    "create unlogged table ",
    "alter table ",
    "create domain ",
    "alter domain ",
    "create type ",
    "create index ",
    "create unique index ",
    "create statistics ",
    "create operator ",
    "create cast ",
];
/// How the statements begin that can change what a call does, or which function it finds.
const CHANGING_FUNCTIONS: [&str; 5] = [
    "create or replace function ",
    "create or replace aggregate ",
    "alter function ",
    "alter routine ",
    "alter schema ",
];
/// The settings of an operator and of a range that name a function.
const FUNCTION_SETTINGS: [&str; 2] = ["FUNCTION", "subtype_diff"];

pub(super) fn begins_with(sql: &str, start: &str) -> bool {
    let actual = sql.get(..start.len());
    actual.is_some_and(|actual| actual.eq_ignore_ascii_case(start))
}

pub(super) fn changes_functions(sql: &str) -> bool {
    CHANGING_FUNCTIONS.iter().any(|start| begins_with(sql, start))
}

/// These are called in an open transaction. A refusal is a message that ends with its remedy.
impl PostgresTarget {
    /// `author` owns the statement's `object` at the source. Without one, only the functions' owners count, which is
    /// enough where the server allows nothing but immutable functions.
    pub(super) async fn refusal_of_statement(
        &mut self,
        object: &str,
        sql: &str,
        author: Option<&str>,
    ) -> Result<Option<String>> {
        if !EVALUATED.iter().any(|start| begins_with(sql, start)) {
            return Ok(None);
        }
        self.refusal_of_calls(object, sql, author).await
    }

    /// Does the same for any SQL that a server has printed, such as an expression.
    pub(super) async fn refusal_of_calls(
        &mut self,
        object: &str,
        sql: &str,
        author: Option<&str>,
    ) -> Result<Option<String>> {
        let Some(named) = &self.trusted_roles else {
            return Ok(None);
        };
        let (schemas, names): (Vec<_>, Vec<_>) = called_functions(sql).into_iter().unzip();
        if names.is_empty() {
            return Ok(None);
        }
        let trusted = trust::trusted_roles(&self.client, named).await?;
        let query = trust::statement_query();
        let found = self
            .query_qualifying(&query, &[&trusted, &object, &author, &schemas, &names])
            .await?;
        Ok(found.first().map(trust::refusal))
    }

    /// Judges what the open transaction has done to functions. `trusted` was read before that.
    pub(super) async fn refusal_of_new_functions(&mut self, trusted: &[String]) -> Result<Option<String>> {
        let query = trust::objects_query(Scope::NewFunctions);
        let found = self.query_qualifying(&query, &[&trusted]).await?;
        Ok(found.first().map(trust::refusal))
    }

    pub(super) async fn read_trusted_roles(&mut self) -> Result<Vec<String>> {
        let named = self.trusted_roles.as_deref().unwrap_or_default();
        trust::trusted_roles(&self.client, named).await
    }
}

/// Returns the schema, if any, and the name of each function that the SQL may call.
fn called_functions(sql: &str) -> Vec<(Option<String>, String)> {
    let words = words(sql);
    let mut called = Vec::new();
    for (index, &word) in words.iter().enumerate() {
        let next = words.get(index + 1).copied();
        let is_name = word.starts_with(|first: char| first.is_alphabetic() || first == '_' || first == '"');
        if !is_name || next == Some(".") {
            continue;
        }
        let (before, schema) = match &words[..index] {
            [before @ .., schema, "."] => (before, Some(unquote(schema))),
            before => (before, None),
        };
        let is_setting = matches!(before, [.., setting, " ", "=", " "] if FUNCTION_SETTINGS.contains(setting));
        let is_table = matches!(before, [.., "REFERENCES", " "]);
        if is_setting || (next == Some("(") && !is_table) {
            called.push((schema, unquote(word)));
        }
    }
    called
}

#[cfg(test)]
mod tests {
    use super::*;

    fn calls(sql: &str) -> Vec<String> {
        let name = |(schema, name): (Option<String>, String)| format!("{}/{name}", schema.unwrap_or_default());
        called_functions(sql).into_iter().map(name).collect()
    }

    #[test]
    fn calls_are_found_whatever_is_quoted() {
        let check = r#"CHECK ((lower("it's"."a ""b"(x)) = 'no.call(1)''s'::text AND y = z AND app.f()))"#;
        assert_eq!(calls(check), ["/lower", r#"it's/a "b"#, "app/f"]);
        assert_eq!(calls("FOREIGN KEY (a) REFERENCES app.log(id)"), [""; 0]);
        let operator = "CREATE OPERATOR app.<+> (\n    FUNCTION = app.plus,\n    LEFTARG = numeric\n);";
        assert_eq!(calls(operator), ["app/plus"]);
        assert_eq!(calls("as range (subtype = date, subtype_diff = days)"), ["/days"]);
    }
}
