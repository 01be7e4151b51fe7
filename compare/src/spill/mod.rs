//! The temporary files in which rows are sorted and differences are kept. Each table of the SQLite file has a module.
//! Rows and long values go into encrypted files, through `sorter` and `packing`.

mod cipher;
pub(crate) mod differences;
mod errors;
mod file;
pub(crate) mod in_flight;
pub(crate) mod mismatches;
mod packing;
pub(crate) mod rows;
pub(crate) mod scope;
mod sorter;

pub(crate) use cipher::{Cipher, Digest};
pub(crate) use file::SpillFile;
