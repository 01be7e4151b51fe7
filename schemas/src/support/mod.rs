//! Small helpers for files and processes that several crates need.

mod crash_point;
mod inode;
mod text_file;

pub use crash_point::{crash_point, test_limit};
pub use inode::Inode;
pub use text_file::{read_text, read_text_file};
