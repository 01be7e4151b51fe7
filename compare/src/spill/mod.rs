//! The temporary files in which rows are sorted and differences are kept. Each of their tables has a module. `sorter`
//! and `packing` put rows into `blocks`.

mod blocks;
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
