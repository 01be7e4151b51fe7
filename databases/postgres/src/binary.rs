//! Writes values in PostgreSQL's binary forms, which spare the server parsing them.
//!
//! It covers only the common types, and only the plainest spellings of their values. All others go as text, for the
//! server to judge. That is why times are not read with `Moment`: it also takes offsets, leap seconds and nanoseconds,
//! which the server treats in its own way.

use freshet_schemas::Value;
use jiff::civil::Date;

use crate::types::ColumnType;

/// The days from 1 March of the year 0 to 1 January 2000, from which the server counts.
const EPOCH_DAYS: i32 = 730_425;
const MICROSECONDS_A_DAY: i64 = 86_400_000_000;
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
        "date" => |value, out| add(out, days(text(value)?)?.to_be_bytes()),
        "time without time zone" => |value, out| add(out, microseconds(text(value)?)?.to_be_bytes()),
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

/// The days from the server's epoch to a date.
fn days(text: &[u8]) -> Option<i32> {
    let [year @ .., b'-', m1, m2, b'-', d1, d2] = text else {
        return None;
    };
    if year.len() != 4 {
        return None;
    }
    let year = number(year).filter(|year| *year > 0)?;
    let month = number(&[*m1, *m2])?;
    let day = number(&[*d1, *d2])?;
    Date::new(year as i16, month as i8, day as i8).ok()?;

    // In a year that begins with March, the leap day comes last, and every five months have 153 days.
    let (year, month) = if month > 2 {
        (year, month - 3)
    } else {
        (year - 1, month + 9)
    };
    let leap_days = year / 4 - year / 100 + year / 400;
    let day_of_year = (153 * month + 2) / 5 + day - 1;
    Some(year * 365 + leap_days + day_of_year - EPOCH_DAYS)
}

/// The microseconds from midnight to a time of day.
fn microseconds(text: &[u8]) -> Option<i64> {
    let [h1, h2, b':', m1, m2, b':', s1, s2, rest @ ..] = text else {
        return None;
    };
    let fraction = match rest {
        [] => 0,
        [b'.', digits @ ..] if (1..=6).contains(&digits.len()) => number(digits)? * 10_i32.pow(6 - digits.len() as u32),
        _ => return None,
    };
    let part = |digits: [u8; 2], limit: i32| number(&digits).filter(|part| *part < limit);
    let seconds = part([*h1, *h2], 24)? * 3_600 + part([*m1, *m2], 60)? * 60 + part([*s1, *s2], 60)?;
    Some(i64::from(seconds) * 1_000_000 + i64::from(fraction))
}

fn timestamp(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let (day, [b' ', clock @ ..]) = text.split_at_checked(10)? else {
        return None;
    };
    let since_epoch = i64::from(days(day)?) * MICROSECONDS_A_DAY + microseconds(clock)?;
    add(out, since_epoch.to_be_bytes())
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

#[cfg(test)]
mod tests {
    use jiff::ToSpan;
    use jiff::civil::date;

    use super::*;

    #[test]
    fn days_are_counted_as_the_calendar_does() {
        for day in date(1, 1, 1).series(97.days()) {
            let expected = day.duration_since(date(2000, 1, 1)).as_hours() / 24;
            assert_eq!(days(day.to_string().as_bytes()).map(i64::from), Some(expected), "{day}");
        }
        assert_eq!(days(b"2000-02-29"), Some(59));
        assert_eq!(days(b"1900-02-29"), None);
    }

    #[test]
    fn only_plain_times_of_day_are_counted() {
        assert_eq!(microseconds(b"00:00:01.5"), Some(1_500_000));
        assert_eq!(microseconds(b"23:59:59.999999"), Some(MICROSECONDS_A_DAY - 1));
        for text in ["24:00:00", "00:60:00", "00:00:60", "00:00:00.1234567"] {
            assert_eq!(microseconds(text.as_bytes()), None);
        }
    }
}
