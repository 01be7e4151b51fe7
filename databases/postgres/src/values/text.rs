//! The text forms of values, of rows and of `COPY`, under the settings that every session fixes.

use std::borrow::Cow;

use freshet_schemas::{Kind, Value};

use crate::constants::MAX_SECOND_DIGITS;

/// Parses a value. Returns `None` if the text is not of that kind, which means that the table has another schema.
#[inline]
pub fn from_text(kind: Kind, bytes: &[u8]) -> Option<Value> {
    let mut value = Value::Null;
    parse_text(kind, bytes, &mut value)?;
    Some(value)
}

/// Does what [`from_text`] does, straight into a value's place in its row. To move a value that has just been built
/// stalls the processor for longer than it takes to parse it.
#[inline]
pub(crate) fn parse_text(kind: Kind, bytes: &[u8], value: &mut Value) -> Option<()> {
    if kind == Kind::Bytes {
        *value = Value::Bytes(hex::decode(bytes.strip_prefix(b"\\x")?).ok()?);
        return Some(());
    }
    if kind == Kind::Integer
        && let Some(number) = small_natural(bytes)
    {
        *value = Value::Int(number);
        return Some(());
    }
    let Ok(text) = str::from_utf8(bytes) else {
        *value = Value::RawText { bytes: bytes.to_vec() };
        return Some(());
    };
    parse_str(kind, text, value)
}

/// Does what [`parse_text`] does, for any kind but bytes.
#[inline]
pub(super) fn parse_str(kind: Kind, text: &str, value: &mut Value) -> Option<()> {
    match kind {
        Kind::Boolean => *value = Value::Bool(text == "t"),
        Kind::Integer => *value = Value::Int(text.parse().ok()?),
        // A `real` prints in at most 9 digits, which a double keeps, so it too comes back as the same text.
        Kind::Float => *value = Value::Float(text.parse().ok()?),
        _ => *value = Value::text(text),
    }
    Some(())
}

/// Parses up to 18 digits, which cannot overflow and need no check for UTF-8.
#[inline]
fn small_natural(digits: &[u8]) -> Option<i64> {
    if !(1..=18).contains(&digits.len()) {
        return None;
    }
    digits.iter().try_fold(0, |number, digit| {
        digit.is_ascii_digit().then(|| number * 10 + i64::from(digit - b'0'))
    })
}

/// Returns the text that a column of `kind` reads as this value, or `None` for NULL.
#[inline]
pub(crate) fn to_text(kind: Kind, value: &Value) -> Option<Cow<'_, [u8]>> {
    let text = match value {
        Value::Null | Value::Absent => return None,
        Value::Bool(value) if matches!(kind, Kind::Integer | Kind::Decimal) => u8::from(*value).to_string(),
        Value::Bool(value) => value.to_string(),
        Value::Int(value) => value.to_string(),
        Value::Float(value) if value.is_infinite() => value.to_string().replace("inf", "Infinity"),
        Value::Float(value) => value.to_string(),
        Value::Text(_) | Value::RawText { .. } if kind != Kind::Bytes => return value.as_bytes().map(Cow::Borrowed),
        Value::Bytes(bytes) if kind == Kind::Uuid => hex::encode(bytes),
        Value::Text(_) | Value::RawText { .. } | Value::Bytes(_) => format!("\\x{}", hex::encode(value.as_bytes()?)),
    };
    Some(Cow::Owned(text.into_bytes()))
}

/// Splits a row, as `record_out` prints it, into its fields. A field is `None` for NULL.
pub fn record_fields(text: &[u8]) -> Option<Vec<Option<Vec<u8>>>> {
    let mut bytes = text.strip_prefix(b"(")?.strip_suffix(b")")?.iter().copied().peekable();
    let mut fields = Vec::new();
    let mut field: Option<Vec<u8>> = None;
    let mut is_quoted = false;
    while let Some(byte) = bytes.next() {
        match byte {
            b',' if !is_quoted => fields.push(field.take()),
            b'"' if is_quoted && bytes.peek() == Some(&b'"') => {
                bytes.next();
                field.get_or_insert_default().push(byte);
            }
            b'"' => {
                // A pair of quotes is an empty text, and not NULL.
                field.get_or_insert_default();
                is_quoted = !is_quoted;
            }
            b'\\' => field.get_or_insert_default().push(bytes.next()?),
            _ => field.get_or_insert_default().push(byte),
        }
    }
    fields.push(field);
    Some(fields)
}

/// Adds one field of `COPY`'s text format.
#[inline]
pub(crate) fn escape_copy(field: Option<&[u8]>, line: &mut Vec<u8>) {
    let Some(mut rest) = field else {
        return line.extend_from_slice(b"\\N");
    };
    while let Some(at) = rest
        .iter()
        .position(|byte| matches!(byte, b'\\' | b'\t' | b'\n' | b'\r'))
    {
        line.extend_from_slice(&rest[..at]);
        line.extend_from_slice(match rest[at] {
            b'\t' => b"\\t",
            b'\n' => b"\\n",
            b'\r' => b"\\r",
            _ => b"\\\\",
        });
        rest = &rest[at + 1..];
    }
    line.extend_from_slice(rest);
}

/// Reads one field of `COPY`'s text format. Returns `None` for NULL.
#[inline]
pub fn unescape_copy(field: &[u8]) -> Option<Cow<'_, [u8]>> {
    if !field.contains(&b'\\') {
        return Some(Cow::Borrowed(field));
    }
    if field == b"\\N" {
        return None;
    }
    let mut plain = Vec::with_capacity(field.len());
    let mut bytes = field.iter().copied();
    while let Some(byte) = bytes.next() {
        let escape = if byte == b'\\' { bytes.next() } else { None };
        // These are all the escapes that the server writes.
        plain.push(match escape {
            None => byte,
            Some(b'b') => 0x08,
            Some(b'f') => 0x0C,
            Some(b'n') => b'\n',
            Some(b'r') => b'\r',
            Some(b't') => b'\t',
            Some(b'v') => 0x0B,
            Some(escaped) => escaped,
        });
    }
    Some(Cow::Owned(plain))
}

/// Cuts a time or an interval down to microseconds. Returns `None` if it has no further digits.
pub fn in_microseconds(kind: Kind, text: &str) -> Option<String> {
    const KEPT_DIGITS: usize = MAX_SECOND_DIGITS as usize;
    if !kind.is_time() {
        return None;
    }
    let (before, rest) = text.split_once('.')?;
    let digit_count = rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len());
    if digit_count <= KEPT_DIGITS {
        return None;
    }
    let kept = rest[..KEPT_DIGITS].trim_end_matches('0');
    let point = if kept.is_empty() { "" } else { "." };
    let after = &rest[digit_count..];
    Some(format!("{before}{point}{kept}{after}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_of_every_length_and_sign_are_read_exactly() {
        for number in [0, 7, -7, 999_999_999_999_999_999, i64::MAX, i64::MIN] {
            let text = number.to_string();
            assert_eq!(from_text(Kind::Integer, text.as_bytes()), Some(Value::Int(number)));
        }
        for text in ["", "1.5", "1x", "9223372036854775808"] {
            assert_eq!(from_text(Kind::Integer, text.as_bytes()), None);
        }
    }
}
