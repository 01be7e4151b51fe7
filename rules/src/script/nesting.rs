//! Rhai bounds a value's size but not its depth, and copies and drops it by recursion. So a script that wraps a value
//! in a loop would overflow the stack. Its variables are looked at now and then, which most calls end before.

use std::cell::Cell;

use rhai::{Dynamic, Engine};

pub(super) const MOST_DEPTH: usize = 128;
/// An operation adds at most one level.
const OPERATIONS_BETWEEN_LOOKS: u64 = 512;

thread_local! {
    static IS_DUE: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn count(operations: u64) {
    if operations.is_multiple_of(OPERATIONS_BETWEEN_LOOKS) {
        IS_DUE.set(true);
    }
}

fn is_deeper(value: &Dynamic, levels: usize) -> bool {
    let inside = |item: &Dynamic| levels == 0 || is_deeper(item, levels - 1);
    value.as_array_ref().is_ok_and(|items| items.iter().any(inside))
        || value.as_map_ref().is_ok_and(|items| items.values().any(inside))
}

pub(super) fn register(engine: &mut Engine) {
    #[expect(deprecated, reason = "Rhai marks its volatile interfaces so")]
    engine.on_var(|_, _, context| {
        // A shared one may be locked by the very call that is running.
        let is_too_deep = |(_, _, value): (_, _, &Dynamic)| !value.is_shared() && is_deeper(value, MOST_DEPTH);
        match IS_DUE.take() && context.scope().iter_raw().any(is_too_deep) {
            true => Err(format!("a value is nested more than {MOST_DEPTH} deep, which is the limit").into()),
            false => Ok(None),
        }
    });
}
