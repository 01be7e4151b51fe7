//! A Rhai engine that reaches no file or network and cannot run for ever.

use rhai::packages::{
    BasicArrayPackage, BasicBlobPackage, BasicMapPackage, BasicMathPackage, BitFieldPackage, CorePackage, LogicPackage,
    MoreStringPackage, Package,
};
use rhai::{Engine, EvalAltResult, FLOAT, INT};

use crate::{number, view};

const MOST_OPERATIONS: u64 = 1_000_000;
const MOST_CALL_DEPTH: usize = 32;
const MOST_EXPRESSION_DEPTH: usize = 64;
const MOST_ITEMS: usize = 1_000_000;

pub(crate) type Outcome<T> = Result<T, Box<EvalAltResult>>;

pub(crate) fn sandbox() -> Engine {
    let mut engine = Engine::new_raw();
    CorePackage::new().register_into_engine(&mut engine);
    BitFieldPackage::new().register_into_engine(&mut engine);
    LogicPackage::new().register_into_engine(&mut engine);
    BasicMathPackage::new().register_into_engine(&mut engine);
    BasicArrayPackage::new().register_into_engine(&mut engine);
    BasicBlobPackage::new().register_into_engine(&mut engine);
    BasicMapPackage::new().register_into_engine(&mut engine);
    MoreStringPackage::new().register_into_engine(&mut engine);
    engine
        .set_max_operations(MOST_OPERATIONS)
        .set_max_call_levels(MOST_CALL_DEPTH)
        .set_max_expr_depths(MOST_EXPRESSION_DEPTH, MOST_EXPRESSION_DEPTH)
        .set_max_string_size(freshet_schemas::MAX_MESSAGE_BYTES)
        .set_max_array_size(MOST_ITEMS)
        .set_max_map_size(MOST_ITEMS)
        // A misspelt variable is then an error when the file loads, not when a row arrives.
        .set_strict_variables(true)
        .disable_symbol("eval")
        .on_print(|text| tracing::info!("rule: {text}"))
        .on_debug(|text, _, _| tracing::debug!("rule: {text}"));
    let no_sleep = || -> Outcome<()> { Err("rules may not sleep".into()) };
    engine.register_fn("sleep", move |_: INT| no_sleep()).register_fn("sleep", move |_: FLOAT| no_sleep());
    view::register(&mut engine);
    number::register(&mut engine);
    engine
}
