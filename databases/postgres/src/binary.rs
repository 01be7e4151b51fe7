//! Writes values in PostgreSQL's binary forms, which spare the server parsing them.
//!
//! It covers only the common types, and only the plainest spellings of their values. All others go as text, for the
//! server to judge. That is why times are not read with `Moment`: it also takes offsets, leap seconds and nanoseconds,
//! which the server treats in its own way.

use freshet_schemas::Value;
use jiff::civil::{Date, DateTime, Time};

use crate::types::ColumnType;

const EPOCH: DateTime = DateTime::constant(2000, 1, 1, 0, 0, 0, 0);
const JSONB_VERSION: u8 = 1;
const MAX_DIGITS: usize = 100;
const NEGATIVE_SIGN: usize = 0x4000;

/// Appends a value that is not NULL. It returns `None` if the value must go as text.
pub type Writer = fn(&Value, &mut Vec<u8>) -> Option<()>;

/// Returns the writer for a column, or `None` if all its values must go as text.
pub fn writer(column: &ColumnType) -> Option<Writer> {
    Some(match &*column.plain {
        "smallint" => |value, out| add(out, i16::try_from(integer(value)?).ok()?.to_be_bytes()),
        "integer" => |value, out| add(out, i32::try_from(integer(value)?).ok()?.to_be_bytes()),
        "bigint" => |value, out| add(out, integer(value)?.to_be_bytes()),
        "boolean" => |value, out| match value {
            Value::Bool(value) => add(out, [u8::from(*value)]),
            _ => None,
        },
        "double precision" => |value, out| match value {
            Value::Float(value) => add(out, value.to_be_bytes()),
            _ => None,
        },
        "real" => |value, out| match value {
            Value::Float(value) => add(out, single(*value)?.to_be_bytes()),
            _ => None,
        },
        "bytea" => |value, out| add(out, value.as_bytes()?),
        "text" | "character varying" | "bpchar" | "json" => |value, out| add(out, text(value)?),
        "jsonb" => |value, out| {
            out.push(JSONB_VERSION);
            add(out, text(value)?)
        },
        "uuid" => |value, out| uuid(text(value)?, out),
        "numeric" => |value, out| numeric(text(value)?, out),
        "date" => |value, out| {
            let days = date(text(value)?)?.duration_since(EPOCH.date()).as_hours() / 24;
            add(out, (days as i32).to_be_bytes())
        },
        "time without time zone" => |value, out| {
            let since_midnight = time(text(value)?)?.duration_since(Time::midnight());
            add(out, (since_midnight.as_micros() as i64).to_be_bytes())
        },
        "timestamp without time zone" => |value, out| timestamp(text(value)?, out),
        "timestamp with time zone" => |value, out| timestamp(text(value)?.strip_suffix(b"+00")?, out),
        _ => return None,
    })
}

fn add(out: &mut Vec<u8>, bytes: impl AsRef<[u8]>) -> Option<()> {
    out.extend_from_slice(bytes.as_ref());
    Some(())
}

fn integer(value: &Value) -> Option<i64> {
    if let Value::Int(number) = value {
        Some(*number)
    } else {
        None
    }
}

fn text(value: &Value) -> Option<&[u8]> {
    if let Value::Text(text) = value {
        Some(text.as_bytes())
    } else {
        None
    }
}

/// Rounds the number's text, as the server would. The server judges one that is too large or too small.
fn single(number: f64) -> Option<f32> {
    let single: f32 = number.to_string().parse().ok()?;
    (single.is_normal() || number == 0.0).then_some(single)
}

fn uuid(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let mut groups = text.split(|byte| *byte == b'-');
    let mut bytes = [0; 6];
    for length in [4, 2, 2, 2, 6] {
        hex::decode_to_slice(groups.next()?, &mut bytes[..length]).ok()?;
        out.extend_from_slice(&bytes[..length]);
    }
    groups.next().is_none().then_some(())
}

/// Parses at most nine digits.
fn number(digits: &[u8]) -> Option<i32> {
    digits.iter().try_fold(0, |number, digit| {
        digit.is_ascii_digit().then(|| number * 10 + i32::from(digit - b'0'))
    })
}

fn date(text: &[u8]) -> Option<Date> {
    let [year @ .., b'-', m1, m2, b'-', d1, d2] = text else {
        return None;
    };
    if year.len() != 4 {
        return None;
    }
    let year = number(year).filter(|year| *year > 0)?;
    let month = number(&[*m1, *m2])?;
    let day = number(&[*d1, *d2])?;
    Date::new(year as i16, month as i8, day as i8).ok()
}

fn time(text: &[u8]) -> Option<Time> {
    let [h1, h2, b':', m1, m2, b':', s1, s2, rest @ ..] = text else {
        return None;
    };
    let nanoseconds = match rest {
        [] => 0,
        [b'.', digits @ ..] if (1..=6).contains(&digits.len()) => number(digits)? * 10_i32.pow(9 - digits.len() as u32),
        _ => return None,
    };
    let part = |first: &u8, second: &u8| number(&[*first, *second]).map(|part| part as i8);
    Time::new(part(h1, h2)?, part(m1, m2)?, part(s1, s2)?, nanoseconds).ok()
}

fn timestamp(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let (day, [b' ', clock @ ..]) = text.split_at_checked(10)? else {
        return None;
    };
    let since_epoch = date(day)?.to_datetime(time(clock)?).duration_since(EPOCH);
    add(out, (since_epoch.as_micros() as i64).to_be_bytes())
}

/// A `numeric` is groups of four digits on both sides of the point. They follow a header with their number, the power
/// of the first, the sign and the scale.
fn numeric(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let (sign, digits) = match text.strip_prefix(b"-") {
        Some(digits) => (NEGATIVE_SIGN, digits),
        None => (0, text),
    };
    let (whole, fraction) = match digits.iter().position(|byte| *byte == b'.') {
        Some(point) => (&digits[..point], &digits[point + 1..]),
        None => (digits, &[][..]),
    };
    if whole.is_empty() || digits.len() > MAX_DIGITS {
        return None;
    }

    let whole_groups = whole.len().div_ceil(4);
    let fraction_groups = fraction.len().div_ceil(4);
    for field in [whole_groups + fraction_groups, whole_groups - 1, sign, fraction.len()] {
        out.extend_from_slice(&(field as u16).to_be_bytes());
    }
    for group in whole.rchunks(4).rev() {
        out.extend_from_slice(&(number(group)? as u16).to_be_bytes());
    }
    for group in fraction.chunks(4) {
        let padded = number(group)? * 10_i32.pow(4 - group.len() as u32);
        out.extend_from_slice(&(padded as u16).to_be_bytes());
    }
    Some(())
}
