//! Parses a line of `COPY`'s text format into a row.

use freshet_schemas::{Column, Kind, Row, Value};
use memchr::{memchr, memchr_iter};

use super::text::{from_text, parse_str, unescape_copy};

/// Returns `None` if the line does not fit the columns.
pub(crate) fn parse_copy_line(columns: &[Column], line: &[u8]) -> Option<Row> {
    let line = line.strip_suffix(b"\n")?;
    // Both are found out far sooner for a line than for each of its fields.
    let text = str::from_utf8(line).ok();
    let has_escapes = memchr(b'\\', line).is_some();

    let mut tabs = memchr_iter(b'\t', line);
    let mut start = 0;
    let mut row = Row::from_iter(columns.iter().map(|_| Value::Absent));
    for (column, value) in columns.iter().zip(&mut row) {
        if !column.carried {
            continue;
        }
        let end = tabs.next().unwrap_or(line.len());
        let field = line.get(start..end)?;
        let is_escaped = has_escapes && field.contains(&b'\\');
        match text {
            Some(text) if !is_escaped && column.kind != Kind::Bytes => {
                parse_str(column.kind, &text[start..end], value)?;
            }
            _ => *value = parse_field(column.kind, field)?,
        }
        start = end + 1;
    }
    Some(row)
}

fn parse_field(kind: Kind, field: &[u8]) -> Option<Value> {
    // Only the first backslash of a `bytea` is escaped, and skipping it saves a copy of twice the value's size.
    if kind == Kind::Bytes && field.starts_with(br"\\x") {
        return from_text(kind, &field[1..]);
    }
    match unescape_copy(field) {
        Some(text) => from_text(kind, &text),
        None => Some(Value::Null),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn columns(kinds: &[Kind]) -> Vec<Column> {
        kinds.iter().map(|&kind| Column::new("c", kind, "")).collect()
    }

    #[test]
    fn a_field_has_the_same_value_whatever_else_its_line_has() {
        let fields: [(Kind, &[u8], Value); 8] = [
            (Kind::Integer, b"-7", Value::Int(-7)),
            (Kind::Boolean, b"t", Value::Bool(true)),
            (Kind::Text, b"", Value::text("")),
            (Kind::Text, "é".as_bytes(), Value::text("é")),
            (Kind::Text, br"a\tb\\N", Value::text("a\tb\\N")),
            (Kind::Text, b"\xff", Value::RawText { bytes: vec![0xff] }),
            (Kind::Integer, br"\N", Value::Null),
            (Kind::Bytes, br"\\x00ff", Value::Bytes(vec![0, 0xff])),
        ];
        for (first_kind, first, first_value) in &fields {
            for (second_kind, second, second_value) in &fields {
                let line = [*first, b"\t", *second, b"\n"].concat();
                let row = parse_copy_line(&columns(&[*first_kind, *second_kind]), &line);
                assert_eq!(row, Some(vec![first_value.clone(), second_value.clone()]));
            }
        }
    }

    #[test]
    fn a_line_of_other_columns_is_refused() {
        assert_eq!(parse_copy_line(&columns(&[Kind::Text, Kind::Text]), b"a\n"), None);
        assert_eq!(parse_copy_line(&columns(&[Kind::Integer]), b"a\n"), None);
        assert_eq!(parse_copy_line(&columns(&[Kind::Bytes]), b"a\n"), None);
    }
}
