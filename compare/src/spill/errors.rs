//! The errors of the temporary files.

use freshet_schemas::{Error, Severity};
use rusqlite::ErrorCode;

pub(super) fn spill_error(error: rusqlite::Error) -> Error {
    let (severity, remedy) = match error.sqlite_error_code() {
        Some(ErrorCode::CannotOpen | ErrorCode::NotADatabase) => (
            Severity::Usage,
            ". Check the path in the configuration, and its permissions",
        ),
        Some(ErrorCode::DatabaseCorrupt) => (Severity::Fatal, ". Restore the file from a backup"),
        Some(ErrorCode::DiskFull) => (Severity::Transient, ". Make room beside the file, and in TMPDIR"),
        Some(ErrorCode::SystemIoFailure) => (
            Severity::Transient,
            ". Make room beside the file if its disk is full, or check that disk",
        ),
        _ => (Severity::Transient, ""),
    };
    Error::new(severity, format!("SQLite: {error}{remedy}")).at("the temporary file, whose folder SQLITE_TMPDIR sets")
}

pub(super) fn damaged() -> Error {
    Error::fatal("the temporary file is damaged. Compare again")
}
