//! Builds the Rhai engine that runs a rule file, with its limits and with our types and functions.

use rhai::packages::{
    BasicArrayPackage, BasicBlobPackage, BasicMapPackage, BasicMathPackage, BitFieldPackage, CorePackage, LogicPackage,
    MoreStringPackage, Package,
};
use rhai::{Dynamic, Engine, FLOAT, INT};

use super::error::ScriptResult;
use super::limits::{self, MAX_CALL_DEPTH, MAX_EXPRESSION_DEPTH, MAX_ITEMS, MAX_OPERATIONS};
use super::{arithmetic, arrays, change_view, compare, json, memory, nesting, null, row_view, text, time, trace};

const OPERATIONS_PER_CLOCK_CHECK: u64 = 64;

/// Starts the counts of time and memory again. Call this before a script starts.
pub(crate) fn reset_limits() {
    limits::reset_clock();
    memory::reset();
}

/// Returns an engine for the rule file with this text.
pub(crate) fn new_engine(file_text: &str) -> Engine {
    let mut words = file_text.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    let uses_this = words.any(|word| word == "this");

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
        .set_max_operations(MAX_OPERATIONS)
        .set_max_call_levels(MAX_CALL_DEPTH)
        .set_max_expr_depths(MAX_EXPRESSION_DEPTH, MAX_EXPRESSION_DEPTH)
        .set_max_string_size(freshet_schemas::MAX_MESSAGE_BYTES)
        .set_max_array_size(MAX_ITEMS)
        .set_max_map_size(MAX_ITEMS)
        // A misspelt variable is then an error when the file loads, not when a row arrives.
        .set_strict_variables(true)
        // The built-in operators would come before ours.
        .set_fast_operators(false)
        .disable_symbol("eval")
        .on_progress(move |operations| check_limits(operations, uses_this).err().map(Dynamic::from))
        .on_print(|text| {
            trace::note_unrepeatable();
            tracing::info!("rule: {text}");
        })
        .on_debug(|text, _, _| {
            trace::note_unrepeatable();
            tracing::debug!("rule: {text}");
        });

    let no_sleep = || -> ScriptResult<()> { Err("rules may not sleep".into()) };
    engine
        .register_fn("sleep", move |_: INT| no_sleep())
        .register_fn("sleep", move |_: FLOAT| no_sleep());

    compare::register(&mut engine);
    json::register(&mut engine);
    arrays::register(&mut engine);
    nesting::register(&mut engine);
    null::register(&mut engine);
    arithmetic::register(&mut engine);
    text::register(&mut engine);
    time::register(&mut engine);
    change_view::register(&mut engine);
    row_view::register(&mut engine);
    engine
}

/// Rhai calls this for each operation, and ends the script if it fails.
fn check_limits(operations: u64, uses_this: bool) -> Result<(), String> {
    nesting::count_operation();
    if uses_this {
        nesting::require_variable_reads()?;
    }
    memory::check(0)?;

    let is_clock_due = operations % OPERATIONS_PER_CLOCK_CHECK == OPERATIONS_PER_CLOCK_CHECK - 1;
    if is_clock_due && limits::is_overdue() {
        return Err("it ran too long".to_owned());
    }
    Ok(())
}
