//! The errors of the temporary files.

use std::fmt::Display;

use freshet_schemas::Error;

/// It ends the whole comparison. The files hold the rows of several tables, any of which may have lost some, and a
/// repair would take the target's for extra.
pub(super) fn spill_error(error: impl Display) -> Error {
    Error::fatal(format!(
        "a temporary file cannot be used: {error}. Make room in TMPDIR, or set it to another folder"
    ))
}

pub(super) fn damaged() -> Error {
    Error::fatal("the temporary file is damaged. Compare again")
}
