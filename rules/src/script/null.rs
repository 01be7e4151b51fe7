//! NULL is `()`. As in SQL, functions and arithmetic pass it on, and no comparison with it holds.

use std::any::TypeId;
use std::sync::{Mutex, PoisonError};

use rhai::{Dynamic, Engine, ImmutableString, LexError, NativeCallContext, Token};

use super::view::RowView;
use crate::handler::Database;

/// What a `()` written after `==` or `!=` is read as. That asks whether a value is NULL, which a comparison with a
/// NULL that came from a row does not. It is one of Unicode's noncharacters.
pub(super) const WRITTEN_NULL: char = '\u{10FFFF}';
/// They give false, since `&&`, `||` and `if` take nothing but true or false.
const TESTS: [&str; 5] = ["contains", "ends_with", "is_empty", "regex_match", "starts_with"];

#[derive(Clone, Copy, PartialEq)]
enum After {
    Name,
    Equality,
    LoneNull,
    Other,
}

#[expect(deprecated, reason = "Rhai marks these two hooks as liable to change")]
pub(super) fn register(engine: &mut Engine) {
    let previous = Mutex::new(After::Other);
    engine.on_parse_token(move |token, _, _| {
        let mut previous = previous.lock().unwrap_or_else(PoisonError::into_inner);
        let (token, after) = match (token, *previous) {
            (Token::Unit, After::Equality) => (Token::CharConstant(WRITTEN_NULL), After::Other),
            (Token::Unit, After::Other) => (Token::Unit, After::LoneNull),
            (Token::EqualsTo | Token::NotEqualsTo, After::LoneNull) => {
                let problem = "to ask whether a value is NULL, put () on the right: value == ()";
                (Token::LexError(LexError::Runtime(problem.to_owned()).into()), After::Other)
            }
            (token @ (Token::EqualsTo | Token::NotEqualsTo), _) => (token, After::Equality),
            // Rhai's own must keep making nothing of NULL inside `${}`.
            (Token::Identifier(name), _) if **name == *"to_string" => {
                (Token::Identifier(Box::new("to_text".into())), After::Name)
            }
            (token @ (Token::Identifier(_) | Token::Reserved(_)), _) => (token, After::Name),
            (token, _) => (token, After::Other),
        };
        *previous = after;
        token
    });
    engine.on_missing_function(|name, arguments, _, _| {
        let is_ours = arguments.first().is_some_and(|first| first.is::<RowView>() || first.is::<Database>());
        let has_null = arguments.iter().any(|argument| argument.is_unit());
        Ok((has_null && !is_ours && !crate::rule::is_rule_function(name))
            .then(|| if TESTS.contains(&name) { Dynamic::FALSE } else { Dynamic::UNIT }))
    });
    engine.register_fn("to_text", |call: NativeCallContext, value: Dynamic| match value.is_unit() {
        true => Ok(value),
        false => call.call_native_fn("to_string", (value,)),
    });

    let (null, any, text) = (TypeId::of::<()>(), TypeId::of::<Dynamic>(), TypeId::of::<ImmutableString>());
    // Rhai has rules of its own for text and `()`, which only an exact signature replaces.
    for types in [[null, any], [any, null], [null, text], [text, null]] {
        for operator in ["+", "-", "*", "/", "%"] {
            engine.register_raw_fn(operator, types, |_, _| Ok(()));
            engine.register_raw_fn(format!("{operator}="), types, |_, arguments| {
                *arguments[0] = Dynamic::UNIT;
                Ok(())
            });
        }
    }
    for property in ["len", "year", "month", "day", "hour", "minute", "second"] {
        engine.register_get(property, |(): &mut ()| ());
    }
    engine.register_raw_fn("index$get$", [null, any], |_, _| Ok(()));
}
