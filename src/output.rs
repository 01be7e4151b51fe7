//! Results on standard output.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use freshet_schemas::{Error, Result};
use serde::Serialize;
use serde_json::Value as Json;
use tabwriter::TabWriter;

pub fn print_line(line: impl Display) -> Result<()> {
    check_write(writeln!(io::stdout(), "{line}"))
}

/// Ends the process without an error if the reader has seen enough, as `head` does.
pub fn check_write(written: io::Result<()>) -> Result<()> {
    match written {
        Ok(()) => Ok(()),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => std::process::exit(0),
        Err(error) => Err(Error::fatal(format!("cannot write the output: {error}"))),
    }
}

/// Prints a line and ignores a failure. A command that changes things must not stop halfway because nobody is reading.
pub fn print_progress(line: &str) {
    let _ = writeln!(io::stdout(), "{line}");
}

pub fn print_json(value: &Json) -> Result<()> {
    print_line(format_args!("{value:#}"))
}

/// Escapes control characters. Names and values are the users' own, and must not start a line or steer the terminal.
pub fn one_line(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() {
            line.extend(c.escape_default());
        } else {
            line.push(c);
        }
    }
    line
}

/// A JSON value for people: text without its quotes, and a dash for nothing.
pub fn plain(value: &Json) -> String {
    match value {
        Json::Null => "-".to_owned(),
        Json::String(text) => one_line(text),
        Json::Array(items) if items.is_empty() => "-".to_owned(),
        Json::Array(items) if items.iter().all(Json::is_string) => {
            items.iter().map(plain).collect::<Vec<_>>().join(", ")
        }
        other => one_line(&other.to_string()),
    }
}

pub fn print_table(rows: impl IntoIterator<Item = Vec<String>>) -> Result<()> {
    let aligned = align_columns(rows).unwrap_or_default();
    print_line(String::from_utf8_lossy(&aligned).trim_end())
}

fn align_columns(rows: impl IntoIterator<Item = Vec<String>>) -> Option<Vec<u8>> {
    let mut table = TabWriter::new(Vec::new());
    for row in rows {
        writeln!(table, "{}", row.join("\t")).ok()?;
    }
    table.into_inner().ok()
}

/// A JSON array that is printed an item at a time, so that its length is not bounded by memory.
pub struct JsonArray {
    /// Then the last line is not ended yet, since a comma may follow.
    has_items: bool,
}

impl JsonArray {
    /// `opening` ends with the array's bracket.
    pub fn open(opening: &str) -> Result<Self> {
        print_line(opening)?;
        Ok(Self { has_items: false })
    }

    pub fn push(&mut self, item: &impl Serialize) -> Result<()> {
        let separator = if self.has_items { ",\n  " } else { "  " };
        self.has_items = true;
        let mut output = io::stdout().lock();
        check_write(output.write_all(separator.as_bytes()))?;
        check_write(serde_json::to_writer(output, item).map_err(io::Error::from))
    }

    pub fn close(self, closing: &str) -> Result<()> {
        if self.has_items {
            print_line("")?;
        }
        print_line(closing)
    }
}

/// Quotes a text for the shell where that is needed, so that a suggested command can be pasted.
pub fn shell_word(text: &str) -> String {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
    if is_plain {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}
