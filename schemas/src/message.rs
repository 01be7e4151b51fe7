//! One message of a topic. `message.v1.avsc` documents each field.

use crate::Entry;

/// The largest message, before it is cut into fragments. It bounds a single row change, old and new values together.
pub const MAX_MESSAGE_BYTES: usize = 256 << 20;

/// `E` is `EncodedEntry` where the rows have not been decoded.
#[derive(Clone, Debug, PartialEq)]
pub struct Message<E = Entry> {
    pub incarnation: i64,
    pub sequence: i64,
    pub entries: Vec<E>,
    pub fragment: Option<Fragment>,
}

/// A part of an encoded message that was too large for the broker.
#[derive(Clone, Debug, PartialEq)]
pub struct Fragment {
    pub index: i32,
    pub last: bool,
    pub bytes: Vec<u8>,
}
