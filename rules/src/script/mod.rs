//! The language of closures: a Rhai engine that reaches no file or network and cannot run for ever, with the types
//! and functions that rows need.

// The engine and its limits.
pub(crate) mod error;
mod limits;
pub(crate) mod memory;
mod nesting;
pub(crate) mod program;
pub(crate) mod sandbox;

// What is done with a script's text before it runs.
pub(crate) mod lint;
pub(crate) mod switch;
pub(crate) mod usage;

// The arguments of a closure.
pub(crate) mod change_view;
pub(crate) mod context;
pub(crate) mod db;
pub(crate) mod row_view;
pub(crate) mod trace;

// Values, and the functions and operators on them.
mod arithmetic;
mod arrays;
mod compare;
pub(crate) mod convert;
mod decimal;
pub(crate) mod fill;
mod json;
mod null;
mod scalar;
mod text;
pub(crate) mod time;
