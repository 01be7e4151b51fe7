use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::{Fault, Result};

const MOST_BYTES: u64 = 1 << 20;

/// Reads a file that a person writes: the configuration or rules.
pub fn read_text_file(path: &Path) -> Result<String> {
    let fault = |problem: &str| Fault::usage(problem).at(path.display());
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| fault(&format!("cannot be read: {error}. Check the path and its permissions")))?;
    if bytes.len() as u64 > MOST_BYTES {
        return Err(fault("is larger than the limit of 1 MiB. Check that this is the right file"));
    }
    let text = String::from_utf8(bytes).map_err(|_| fault("is not UTF-8 text. Save it with the encoding UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
