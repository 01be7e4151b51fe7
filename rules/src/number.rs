//! Exact decimals, and numbers that compare with a script's literals as a person would expect.

use std::cmp::Ordering;

use bigdecimal::BigDecimal;
use rhai::{Dynamic, Engine, FLOAT, INT};

/// Rhai's own decimal has 28 digits and rounds silently.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Number(BigDecimal);

impl Number {
    /// NaN and the infinities, which a decimal column can hold, become floats.
    pub fn dynamic(text: &str) -> Dynamic {
        match text.parse() {
            Ok(number) => Dynamic::from(Self(number)),
            Err(_) => text.parse().map_or_else(|_| text.into(), Dynamic::from_float),
        }
    }

    /// `0.1` in a script means one tenth, not the float nearest to it.
    fn compare_float(&self, literal: FLOAT) -> Option<Ordering> {
        match literal.to_string().parse::<BigDecimal>() {
            Ok(literal) => Some(self.0.cmp(&literal)),
            Err(_) => 0.0.partial_cmp(&literal),
        }
    }
}

pub(crate) fn register(engine: &mut Engine) {
    type Test = fn(Ordering) -> bool;
    let operators: [(&str, Test); 6] = [
        ("==", Ordering::is_eq),
        ("!=", Ordering::is_ne),
        ("<", Ordering::is_lt),
        ("<=", Ordering::is_le),
        (">", Ordering::is_gt),
        (">=", Ordering::is_ge),
    ];
    engine.register_type_with_name::<Number>("decimal");
    engine.register_fn("to_string", |number: &mut Number| number.0.to_plain_string());
    // Rhai's own float comparisons allow for a relative error, by which infinity is not greater than 5.
    engine.set_fast_operators(false);
    for (operator, holds) in operators {
        engine
            .register_fn(operator, move |a: FLOAT, b: FLOAT| a.partial_cmp(&b).is_some_and(holds))
            .register_fn(operator, move |a: FLOAT, b: INT| a.partial_cmp(&(b as FLOAT)).is_some_and(holds))
            .register_fn(operator, move |a: INT, b: FLOAT| (a as FLOAT).partial_cmp(&b).is_some_and(holds))
            .register_fn(operator, move |a: Number, b: Number| holds(a.cmp(&b)))
            .register_fn(operator, move |a: Number, b: INT| holds(a.0.cmp(&b.into())))
            .register_fn(operator, move |a: INT, b: Number| holds(BigDecimal::from(a).cmp(&b.0)))
            .register_fn(operator, move |a: Number, b: FLOAT| a.compare_float(b).is_some_and(holds))
            .register_fn(operator, move |a: FLOAT, b: Number| b.compare_float(a).is_some_and(|o| holds(o.reverse())));
    }
}
