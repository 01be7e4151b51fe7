//! A record as a sort keeps it, in its buffer and in its runs: a header of fixed size, the key and the value.

use std::cmp::Ordering;
use std::io::{Error, Result};

pub(crate) struct Entry<'a> {
    pub key: &'a [u8],
    pub order: u64,
    /// Whether the value has a block of its own, outside the runs. Then `value` is that block's offset.
    pub is_long: bool,
    pub value: &'a [u8],
}

impl<'a> Entry<'a> {
    pub fn append_to(&self, bytes: &mut Vec<u8>) -> Result<()> {
        let key_length = u32::try_from(self.key.len()).map_err(Error::other)?;
        let value_length = u16::try_from(self.value.len()).map_err(Error::other)?;
        bytes.extend_from_slice(&key_length.to_ne_bytes());
        bytes.extend_from_slice(&value_length.to_ne_bytes());
        bytes.extend_from_slice(&self.order.to_ne_bytes());
        bytes.push(u8::from(self.is_long));
        bytes.extend_from_slice(self.key);
        bytes.extend_from_slice(self.value);
        Ok(())
    }

    /// Returns the entry that the bytes begin with, and the rest of them.
    #[inline]
    pub fn read(bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (key_length, rest) = bytes.split_first_chunk()?;
        let (value_length, rest) = rest.split_first_chunk()?;
        let (order, rest) = rest.split_first_chunk()?;
        let (is_long, rest) = rest.split_first()?;
        let (key, rest) = rest.split_at_checked(u32::from_ne_bytes(*key_length) as usize)?;
        let (value, rest) = rest.split_at_checked(usize::from(u16::from_ne_bytes(*value_length)))?;
        let entry = Self {
            key,
            order: u64::from_ne_bytes(*order),
            is_long: *is_long != 0,
            value,
        };
        Some((entry, rest))
    }
}

/// Returns the start of a key as a number, which settles most comparisons.
pub(crate) fn prefix(key: &[u8]) -> u128 {
    let mut bytes = [0; 16];
    let length = key.len().min(bytes.len());
    bytes[..length].copy_from_slice(&key[..length]);
    u128::from_be_bytes(bytes)
}

/// Orders two serialized entries.
pub(crate) fn compare_entries(a: &[u8], b: &[u8]) -> Ordering {
    fn place(bytes: &[u8]) -> Option<(&[u8], u64)> {
        Entry::read(bytes).map(|(entry, _)| (entry.key, entry.order))
    }
    place(a).cmp(&place(b))
}
