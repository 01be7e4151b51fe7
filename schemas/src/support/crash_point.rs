//! Named points at which a test has a process killed or frozen, or replaces a limit. A release build has none.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

static FOLDER: LazyLock<Option<PathBuf>> = LazyLock::new(|| std::env::var_os("FRESHET_CRASH_POINTS").map(Into::into));

/// If the folder that `FRESHET_CRASH_POINTS` names has the file `NAME.KILL` or `NAME.STOP`, this removes the file and
/// sends the process that signal.
pub fn crash_point(name: &str) {
    if cfg!(debug_assertions)
        && let Some(folder) = &*FOLDER
    {
        for signal in ["KILL", "STOP"] {
            let removed = std::fs::remove_file(folder.join(format!("{name}.{signal}")));
            if removed.is_ok() {
                let _ = Command::new("kill")
                    .args(["-s", signal, &std::process::id().to_string()])
                    .status();
            }
        }
    }
}

/// The number in the file `NAME.LIMIT` of the same folder. With it a test reaches a limit that it otherwise could not.
pub fn test_limit(name: &str) -> Option<u64> {
    if !cfg!(debug_assertions) {
        return None;
    }
    let file = FOLDER.as_ref()?.join(format!("{name}.LIMIT"));
    std::fs::read_to_string(file).ok()?.trim().parse().ok()
}
