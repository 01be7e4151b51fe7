//! Converts values to and from PostgreSQL's text forms.

mod charset;
mod copy_line;
mod text;

pub(crate) use charset::{Charset, stored_text};
pub(crate) use copy_line::parse_copy_line;
pub(crate) use text::{escape_copy, parse_text, to_text};
pub use text::{from_text, in_microseconds, record_fields, unescape_copy};
