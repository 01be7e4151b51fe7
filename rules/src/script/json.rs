//! JSON as Rhai's maps and arrays, with exact numbers.

use std::collections::BTreeMap;

use freshet_schemas::{Kind, Value};
use rhai::{Array, Dynamic, Engine, Map};
use serde_json::value::RawValue;

use super::Outcome;
use super::cell::to_value;
use super::number::Number;

const MOST_DEPTH: usize = 128;

fn too_deep<T>() -> Outcome<T> {
    Err(format!("this JSON is nested more than {MOST_DEPTH} deep").into())
}

pub(super) fn read(text: &str) -> Outcome<Dynamic> {
    read_at(parse(text)?, 0)
}

/// The parser's own message could quote the row.
fn parse<'a, T: serde::Deserialize<'a>>(text: &'a str) -> Outcome<T> {
    serde_json::from_str(text).map_err(|_| "this text is not JSON".into())
}

fn read_at(json: &RawValue, depth: usize) -> Outcome<Dynamic> {
    let text = json.get();
    Ok(match text.as_bytes().first() {
        _ if depth > MOST_DEPTH => return too_deep(),
        Some(b'{') => {
            let fields = parse::<BTreeMap<String, &RawValue>>(text)?.into_iter();
            fields.map(|(name, field)| Ok((name.into(), read_at(field, depth + 1)?))).collect::<Outcome<Map>>()?.into()
        }
        Some(b'[') => {
            let items = parse::<Vec<&RawValue>>(text)?.into_iter();
            items.map(|item| read_at(item, depth + 1)).collect::<Outcome<Array>>()?.into()
        }
        Some(b'"') => parse::<String>(text)?.into(),
        Some(b't' | b'f') => (text == "true").into(),
        Some(b'n') | None => Dynamic::UNIT,
        Some(_) => text.parse().map_or_else(|_| Number::dynamic(text), Dynamic::from_int),
    })
}

pub(super) fn write(value: &Dynamic) -> Outcome<String> {
    write_at(value, 0)
}

fn write_at(value: &Dynamic, depth: usize) -> Outcome<String> {
    if depth > MOST_DEPTH {
        return too_deep();
    }
    if let Ok(map) = value.as_map_ref() {
        let field =
            |(name, field): (&str, _)| Ok(format!("{}: {}", serde_json::json!(name), write_at(field, depth + 1)?));
        let fields = map.iter().map(|(name, value)| field((name, value))).collect::<Outcome<Vec<_>>>()?;
        return Ok(format!("{{{}}}", fields.join(", ")));
    }
    if let Ok(array) = value.as_array_ref() {
        let items = array.iter().map(|item| write_at(item, depth + 1)).collect::<Outcome<Vec<_>>>()?;
        return Ok(format!("[{}]", items.join(", ")));
    }
    Ok(match to_value(Kind::Any, value)? {
        Value::Text(digits) if value.is::<Number>() => digits.into(),
        plain => freshet_schemas::json::value(&plain).to_string(),
    })
}

pub(super) fn register(engine: &mut Engine) {
    engine
        .register_fn("parse_json", read)
        .register_fn("to_json", |map: Map| write(&map.into()))
        .register_fn("to_json", |array: Array| write(&array.into()));
}
