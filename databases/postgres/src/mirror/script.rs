//! Takes the output of `pg_dump` apart, into objects and their statements.
//!
//! A function's body or a comment's text can hold anything, also what looks like a heading. So the text is read as
//! SQL, with its quotes, and not line by line.

use freshet_connector::mirror::SchemaStatement;

/// Of the settings that a dump makes, these say how its statements are meant. The others are for its session, and may
/// be unknown to an older server.
const KEPT_SETTINGS: [&str; 3] = [
    "standard_conforming_strings",
    "default_table_access_method",
    "default_tablespace",
];
/// The kinds of object that may need a role or a right which the target lacks, and that neither rows nor queries need.
const OPTIONAL_KINDS: [&str; 9] = [
    "ACL",
    "DEFAULT ACL",
    "COMMENT",
    "SECURITY LABEL",
    "EVENT TRIGGER",
    "USER MAPPING",
    "PUBLICATION",
    "PUBLICATION TABLE",
    "PUBLICATION TABLES IN SCHEMA",
];

/// What `pg_dump` says of an object before its statements.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Heading {
    /// Such as `TABLE` or `FK CONSTRAINT`.
    pub kind: String,
    /// It is `-` for an object that is in no schema.
    pub schema: String,
    pub name: String,
    pub owner: Option<String>,
}

impl Heading {
    fn parse(comment: &str) -> Option<Self> {
        let fields = comment.strip_prefix("-- Name: ")?;
        let (fields, rest) = fields.trim_end_matches('\n').rsplit_once("; Owner: ")?;
        let (owner, _) = rest.split_once("; Tablespace: ").unwrap_or((rest, ""));
        let (fields, schema) = fields.rsplit_once("; Schema: ")?;
        let (name, kind) = fields.rsplit_once("; Type: ")?;
        Some(Self {
            kind: kind.to_owned(),
            schema: schema.to_owned(),
            name: name.to_owned(),
            owner: (owner != "-").then(|| owner.to_owned()),
        })
    }

    fn object(&self) -> String {
        let kind = match self.kind.as_str() {
            "ACL" => "the grants on".to_owned(),
            "COMMENT" => "the comment on".to_owned(),
            other => other.to_lowercase(),
        };
        match self.schema.as_str() {
            "-" => format!("{kind} {}", self.name),
            schema => format!("{kind} {} in {schema}", self.name),
        }
    }
}

/// Returns the statements for a transaction at the target. `is_left_out` picks the objects that must not travel.
pub(super) fn statements(dump: &str, is_left_out: impl Fn(&Heading) -> bool) -> Vec<SchemaStatement> {
    let mut statements = Vec::new();
    let mut previous = "";
    for (heading, sql) in split(dump) {
        if let Some(setting) = sql.strip_prefix("SET ").filter(|_| !is_run_as_grantor(sql)) {
            statements.extend(local_setting(setting));
        } else if !heading.kind.is_empty() && !is_left_out(&heading) && !acts_on_replicas(sql) {
            statements.push(statement(&heading, sql, previous));
        }
        previous = sql;
    }
    statements
}

fn local_setting(setting: &str) -> Vec<SchemaStatement> {
    let (name, value) = setting.split_once(" = ").unwrap_or_default();
    let set = |object: String, value: &str, is_optional| SchemaStatement {
        object,
        sql: format!("set local {name} = {value}"),
        is_optional,
        ..SchemaStatement::default()
    };
    let shown = value.trim_end_matches(';');
    match name {
        // Without the tablespace, its objects go to the default one, and not to that of the objects before them.
        "default_tablespace" => vec![
            set("the default tablespace".to_owned(), "''", false),
            set(format!("the use of the tablespace {shown}"), value, true),
        ],
        _ if KEPT_SETTINGS.contains(&name) => vec![set(format!("the setting {name} = {shown}"), value, false)],
        _ => Vec::new(),
    }
}

/// `previous` is the statement before this one.
fn statement(heading: &Heading, sql: &str, previous: &str) -> SchemaStatement {
    let mut object = heading.object();
    let is_owner = sql.starts_with("ALTER ") && is_followed_by_one_name(sql, " OWNER TO ");
    if is_owner {
        object = format!("the owner of {object}");
    }
    // Without its owner, such a routine would have the rights of the target's user.
    let is_definer = is_owner && previous.contains(" SECURITY DEFINER");
    if is_definer {
        object.push_str(", which is SECURITY DEFINER");
    }
    // A missing permissive policy shows fewer rows. A missing restrictive one would show more.
    let is_permissive_policy = heading.kind == "POLICY" && !sql.contains(" AS RESTRICTIVE ");
    let gives_code_to_owner = is_owner && is_code(heading, sql, previous);
    let sql = match sql.strip_prefix("CREATE SCHEMA ") {
        Some(name) => format!("CREATE SCHEMA IF NOT EXISTS {name}"),
        None => sql.to_owned(),
    };
    SchemaStatement {
        object,
        sql,
        owner: heading.owner.clone(),
        gives_code_to_owner,
        is_optional: (is_owner && !is_definer)
            || is_permissive_policy
            || OPTIONAL_KINDS.contains(&heading.kind.as_str()),
    }
}

/// Whether a statement sets the owner of what `Description::is_untrusted_code` takes for code.
fn is_code(heading: &Heading, sql: &str, previous: &str) -> bool {
    let first_line = previous.lines().next().unwrap_or_default();
    if first_line.ends_with("() RETURNS trigger") && !first_line.contains(['"', '\'']) {
        return false;
    }
    // Some versions alter a materialized view as a table.
    sql.starts_with("ALTER FUNCTION ")
        || sql.starts_with("ALTER AGGREGATE ")
        || sql.starts_with("ALTER MATERIALIZED VIEW ")
        || heading.kind == "MATERIALIZED VIEW"
}

/// The check of the source has refused such triggers and rules, but one may have been set so since then.
fn acts_on_replicas(sql: &str) -> bool {
    let clauses = [
        " ALWAYS TRIGGER ",
        " REPLICA TRIGGER ",
        " ALWAYS RULE ",
        " REPLICA RULE ",
    ];
    sql.starts_with("ALTER TABLE ") && clauses.iter().any(|clause| sql.contains(&format!(" ENABLE{clause}")))
}

/// Whether the statement ends with these words and a name.
fn is_followed_by_one_name(sql: &str, words: &str) -> bool {
    let Some((_, rest)) = sql.trim_end_matches(';').rsplit_once(words) else {
        return false;
    };
    let is_quoted = rest.starts_with('"') && rest.ends_with('"');
    is_quoted || rest.bytes().all(is_in_name)
}

/// A grant that the owner has not made comes between a SET and a RESET of the session's user.
fn is_run_as_grantor(sql: &str) -> bool {
    sql.starts_with("SET SESSION AUTHORIZATION ")
}

/// Returns each statement with the last heading before it.
fn split(dump: &str) -> Vec<(Heading, &str)> {
    let mut statements = Vec::new();
    let mut heading = Heading::default();
    let mut rest = dump.trim_start();
    while !rest.is_empty() {
        // A backslash begins a command for `psql`, such as `\restrict`.
        let is_sql = !rest.starts_with("--") && !rest.starts_with('\\');
        let length = if is_sql {
            statement_length(rest)
        } else {
            length_through(rest, 0, "\n")
        };
        let (text, after) = rest.split_at(length);
        if is_sql {
            statements.push((heading.clone(), text));
        } else if let Some(next) = Heading::parse(text) {
            heading = next;
        }
        rest = after.trim_start();
    }
    statements
}

/// Returns the length of the first statement, with its semicolon.
fn statement_length(sql: &str) -> usize {
    let bytes = sql.as_bytes();
    let mut ending = if is_run_as_grantor(sql) {
        "RESET SESSION AUTHORIZATION;"
    } else {
        ";"
    };
    let mut depth = 0;
    let mut index = 0;
    while let Some(&byte) = bytes.get(index) {
        let mut next = index + 1;
        match byte {
            // `pg_dump` writes a quote in a text as two, which here reads as two texts.
            b'\'' => next = length_through(sql, next, "'"),
            b'"' => next = length_through(sql, next, "\""),
            b'$' => {
                if let Some(tag) = dollar_tag(sql, index) {
                    next = length_through(sql, index + tag.len(), tag);
                }
            }
            b'(' => depth += 1,
            b')' => depth -= 1,
            // Such a body has statements of its own. Only its last END is at the start of a line.
            b'B' if sql[index..].starts_with("BEGIN ATOMIC\n") => ending = "\nEND;",
            b';' if depth == 0 && sql[..next].ends_with(ending) => return next,
            _ => {}
        }
        index = next;
    }
    sql.len()
}

/// Returns the index after the first `end` from `start` on, or the text's length.
fn length_through(text: &str, start: usize, end: &str) -> usize {
    let found = text[start..].find(end);
    found.map_or(text.len(), |offset| start + offset + end.len())
}

/// Returns the tag, such as `$_$`, if the dollar sign at this index begins one.
fn dollar_tag(sql: &str, index: usize) -> Option<&str> {
    let is_part_of_name = sql[..index].bytes().next_back().is_some_and(is_in_name);
    let length = sql[index + 1..].find(|letter: char| !letter.is_ascii_alphabetic() && letter != '_')?;
    let end = index + 1 + length;
    let is_tag = !is_part_of_name && sql[end..].starts_with('$');
    is_tag.then(|| &sql[index..=end])
}

fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$'
}

#[cfg(test)]
mod tests {
    use super::*;

    const DUMP: &str = r#"\restrict abc

SET transaction_timeout = 0;
SELECT pg_catalog.set_config('search_path', '', false);

--
-- Name: f(integer); Type: FUNCTION; Schema: é; Owner: me
--

CREATE FUNCTION "é".f(integer) RETURNS text LANGUAGE sql AS $_$select $1 || $$;
-- Name: t; Type: TABLE; Schema: é; Owner: me
$$ $_$;

ALTER FUNCTION "é".f(integer) OWNER TO "M e";

--
-- Name: TABLE t; Type: ACL; Schema: é; Owner: me
--

SET SESSION AUTHORIZATION you;
GRANT SELECT ON TABLE "é".t TO them;
RESET SESSION AUTHORIZATION;

\unrestrict abc
"#;

    #[test]
    fn only_the_objects_of_a_dump_travel() {
        let statements = statements(DUMP, |_| false);
        let found: Vec<_> = statements
            .iter()
            .map(|statement| {
                (
                    statement.object.as_str(),
                    statement.sql.lines().count(),
                    statement.is_optional,
                )
            })
            .collect();
        let expected = [
            ("function f(integer) in é", 3, false),
            ("the owner of function f(integer) in é", 1, true),
            ("the grants on TABLE t in é", 3, true),
        ];
        assert_eq!(found, expected);
        assert_eq!(statements[1].owner.as_deref(), Some("me"));
        let giving: Vec<_> = statements.iter().map(|next| next.gives_code_to_owner).collect();
        assert_eq!(giving, [false, true, false]);
    }
}
