//! Notes what a running closure's answer depends on, so that the answer can be used again for other rows.

use std::cell::RefCell;

thread_local! {
    static TRACE: RefCell<Trace> = const { RefCell::new(Trace { columns: Vec::new(), is_repeatable: true }) };
}

struct Trace {
    columns: Vec<usize>,
    is_repeatable: bool,
}

/// Call this before a closure starts.
pub(crate) fn start() {
    TRACE.with_borrow_mut(|trace| {
        trace.columns.clear();
        trace.is_repeatable = true;
    });
}

/// Notes that the closure has read or assigned the column with this index.
pub(crate) fn note_column(column: usize) {
    TRACE.with_borrow_mut(|trace| add_once(&mut trace.columns, column));
}

/// Notes that the closure must run for every row. Each function that has an effect, or whose result does not follow
/// from its arguments, must call this.
pub(crate) fn note_unrepeatable() {
    TRACE.with_borrow_mut(|trace| trace.is_repeatable = false);
}

/// Whether the closure has depended on nothing but its columns since `start`.
pub(crate) fn is_repeatable() -> bool {
    TRACE.with_borrow(|trace| trace.is_repeatable)
}

/// Appends the columns that the closure has used since `start`, unless the list has them.
pub(crate) fn add_columns_to(columns: &mut Vec<usize>) {
    TRACE.with_borrow(|trace| {
        for &column in &trace.columns {
            add_once(columns, column);
        }
    });
}

fn add_once(columns: &mut Vec<usize>, column: usize) {
    if !columns.contains(&column) {
        columns.push(column);
    }
}
