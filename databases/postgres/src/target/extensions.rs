//! Finds an extension's types and functions in whichever schema the target has that extension.

use freshet_connector::quote;
use freshet_schemas::Result;
use tokio_postgres::Client;

use crate::errors::classify;

/// Returns a type or an expression of the source's, with the target's schema for each member of an extension.
pub(super) async fn relocate(client: &Client, sql: &str) -> Result<String> {
    /// The one schema in which an extension has a type or a function of this name, unless the named schema has one.
    const ELSEWHERE: &str = "
        with named (catalog, oid, home) as (
            select tableoid, oid, typnamespace from pg_type where typname = $2::text::name
            union all select tableoid, oid, pronamespace from pg_proc where proname = $2::text::name)
        select min(nspname::text) from named join pg_namespace n on n.oid = home
        join pg_depend on (classid, objid, deptype) = (catalog, named.oid, 'e')
        having count(distinct nspname) = 1
           and not exists (select from named join pg_namespace n on n.oid = home where nspname = $1::text::name)";
    let mut words = words(sql).into_iter().map(str::to_owned).collect::<Vec<_>>();
    for index in 2..words.len() {
        if words[index - 1] != "." {
            continue;
        }
        let (schema, name) = (unquote(&words[index - 2]), unquote(&words[index]));
        if let Some(row) = client.query_opt(ELSEWHERE, &[&schema, &name]).await.map_err(classify)? {
            words[index - 2] = quote(row.get(0));
        }
    }
    Ok(words.concat())
}

/// Cuts SQL that the server has printed into names, quoted names, literals and single other characters.
pub(super) fn words(sql: &str) -> Vec<&str> {
    let is_in_name = |c: char| c.is_alphanumeric() || c == '_' || c == '$';
    let mut words = Vec::new();
    let mut rest = sql;
    while let Some(first) = rest.chars().next() {
        let length = if first == '"' || first == '\'' {
            quoted_length(rest, first)
        } else if is_in_name(first) {
            rest.find(|c| !is_in_name(c)).unwrap_or(rest.len())
        } else {
            first.len_utf8()
        };
        let (word, after) = rest.split_at(length);
        words.push(word);
        rest = after;
    }
    words
}

/// The length of the quoted word that the text starts with. A doubled quote is part of it.
fn quoted_length(text: &str, quote: char) -> usize {
    let mut length = 0;
    while text[length..].starts_with(quote) {
        match text[length + 1..].find(quote) {
            Some(inside) => length += inside + 2,
            None => return text.len(),
        }
    }
    length
}

pub(super) fn unquote(word: &str) -> String {
    match word.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inside) => inside.replace("\"\"", "\""),
        None => word.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dot_in_quotes_separates_nothing() {
        let sql = r#"ext.f('it''s a.b', "x"".y".t(3)[])"#;
        let expected = [
            "ext",
            ".",
            "f",
            "(",
            "'it''s a.b'",
            ",",
            " ",
            r#""x"".y""#,
            ".",
            "t",
            "(",
            "3",
            ")",
            "[",
            "]",
            ")",
        ];
        assert_eq!(words(sql), expected);
        assert_eq!(unquote(expected[7]), r#"x".y"#);
    }
}
