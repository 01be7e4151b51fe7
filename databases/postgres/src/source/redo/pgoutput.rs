//! Parses the replication stream: its framing, and version 1 of `pgoutput`. Values borrow from the message.

use bytes::Buf;
use freshet_schemas::{QualifiedName, Time};

use crate::source::relations::{Cell, LoggedColumn, LoggedRelation, Tuple};
use crate::values::Charset;

/// The time from 1970 to PostgreSQL's epoch, 2000.
const EPOCH_MICROSECONDS: i64 = 946_684_800_000_000;

#[derive(Debug, PartialEq)]
pub(super) enum Message<'a> {
    /// The server has sent every transaction that committed before `end`.
    Keepalive {
        end: u64,
        wants_reply: bool,
    },
    Begin {
        commit: u64,
        time: Time,
        id: u32,
    },
    Commit {
        end: u64,
    },
    Relation(LoggedRelation),
    Insert {
        relation: u32,
        new: Tuple<'a>,
    },
    Update {
        relation: u32,
        old: Option<Tuple<'a>>,
        new: Tuple<'a>,
    },
    Delete {
        relation: u32,
        old: Tuple<'a>,
    },
    Truncate {
        relations: Vec<u32>,
    },
    /// The name of the replication origin that the transaction's connection had set.
    Origin(&'a [u8]),
    /// A message from `pg_logical_emit_message`, inside the transaction.
    Emitted {
        prefix: &'a [u8],
        content: &'a [u8],
    },
    /// A type's name, or a message that was emitted outside any transaction.
    Ignored,
}

/// Returns `None` for a message that is cut short or of an unknown kind.
pub(super) fn parse<'a>(mut bytes: &'a [u8], charset: &Charset) -> Option<Message<'a>> {
    let input = &mut bytes;
    match input.try_get_u8().ok()? {
        b'k' => {
            let end = input.try_get_u64().ok()?;
            let _server_time = take(input, 8)?;
            let wants_reply = input.try_get_u8().ok()? != 0;
            Some(Message::Keepalive { end, wants_reply })
        }
        b'w' => {
            let _positions_and_time = take(input, 24)?;
            logical(input, charset)
        }
        _ => None,
    }
}

/// Parses a message as the SQL functions give it, without the stream's framing.
pub(super) fn parse_unframed<'a>(mut bytes: &'a [u8], charset: &Charset) -> Option<Message<'a>> {
    logical(&mut bytes, charset)
}

fn logical<'a>(input: &mut &'a [u8], charset: &Charset) -> Option<Message<'a>> {
    Some(match input.try_get_u8().ok()? {
        b'B' => {
            let commit = input.try_get_u64().ok()?;
            let microseconds = input.try_get_i64().ok()?;
            let time = Time(microseconds.saturating_add(EPOCH_MICROSECONDS).saturating_mul(1000));
            let id = input.try_get_u32().ok()?;
            Message::Begin { commit, time, id }
        }
        b'C' => {
            let _flags_and_start = take(input, 9)?;
            let end = input.try_get_u64().ok()?;
            Message::Commit { end }
        }
        b'R' => Message::Relation(relation(input, charset)?),
        b'I' => Message::Insert {
            relation: input.try_get_u32().ok()?,
            new: tuple(input)?,
        },
        b'U' => {
            let relation = input.try_get_u32().ok()?;
            let old = if input.first() == Some(&b'N') {
                None
            } else {
                Some(tuple(input)?)
            };
            Message::Update {
                relation,
                old,
                new: tuple(input)?,
            }
        }
        b'D' => Message::Delete {
            relation: input.try_get_u32().ok()?,
            old: tuple(input)?,
        },
        b'T' => {
            let count = input.try_get_u32().ok()?;
            let _options = take(input, 1)?;
            Message::Truncate {
                relations: (0..count).map(|_| input.try_get_u32().ok()).collect::<Option<_>>()?,
            }
        }
        b'O' => {
            let _position = take(input, 8)?;
            Message::Origin(terminated(input)?)
        }
        b'M' => {
            let is_transactional = input.try_get_u8().ok()? & 1 != 0;
            let _position = take(input, 8)?;
            if !is_transactional {
                return Some(Message::Ignored);
            }
            let prefix = terminated(input)?;
            let content = counted(input)?;
            Message::Emitted { prefix, content }
        }
        b'Y' => Message::Ignored,
        _ => return None,
    })
}

fn relation(input: &mut &[u8], charset: &Charset) -> Option<LoggedRelation> {
    let oid = input.try_get_u32().ok()?;
    let name = QualifiedName {
        schema: string(input, charset)?,
        name: string(input, charset)?,
    };
    let logs_old_values = input.try_get_u8().ok()? == b'f';
    let columns = (0..input.try_get_u16().ok()?).map(|_| {
        let in_identity = input.try_get_u8().ok()? & 1 != 0;
        let name = string(input, charset)?;
        Some(LoggedColumn {
            name,
            type_id: Some((input.try_get_u32().ok()?, input.try_get_i32().ok()?)),
            in_identity,
        })
    });
    Some(LoggedRelation {
        oid,
        name: Some(name),
        logs_old_values,
        columns: columns.collect::<Option<_>>()?,
    })
}

fn tuple<'a>(input: &mut &'a [u8]) -> Option<Tuple<'a>> {
    let key_only = input.try_get_u8().ok()? == b'K';
    let count = usize::from(input.try_get_u16().ok()?);
    let mut cells = Vec::with_capacity(count.min(input.len()));
    for _ in 0..count {
        cells.push(match input.try_get_u8().ok()? {
            b'n' => Cell::Null,
            b'u' => Cell::Unchanged,
            b't' => Cell::Text(counted(input)?),
            _ => return None,
        });
    }
    Some(Tuple { key_only, cells })
}

fn take<'a>(input: &mut &'a [u8], count: usize) -> Option<&'a [u8]> {
    input.split_off(..count)
}

/// Takes bytes that follow their length.
fn counted<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = input.try_get_u32().ok()?;
    take(input, length as usize)
}

/// Takes bytes that end with a NUL.
fn terminated<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = input.iter().position(|&byte| byte == 0)?;
    Some(&take(input, length + 1)?[..length])
}

fn string(input: &mut &[u8], charset: &Charset) -> Option<String> {
    Some(charset.decode_lossily(terminated(input)?))
}

#[derive(Clone, Copy, Default)]
pub(super) struct Feedback {
    /// The queue has everything before this position. Zero acknowledges nothing.
    pub flushed: u64,
    pub wants_reply: bool,
}

pub(super) fn status_update(Feedback { flushed, wants_reply }: Feedback) -> Vec<u8> {
    let lsn = flushed.to_be_bytes();
    let now = (Time::now().0 / 1000 - EPOCH_MICROSECONDS).to_be_bytes();
    [b"r".as_slice(), &lsn, &lsn, &lsn, &now, &[wants_reply.into()]].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(bytes: &[u8]) -> Option<Message<'_>> {
        super::parse(bytes, &Charset::default())
    }

    #[test]
    fn an_update_is_parsed_and_any_part_of_one_is_refused() {
        let update = [
            b"w".as_slice(),
            &[0; 24],
            b"U\0\0\0\x07K\0\x02t\0\0\0\x011nN\0\x02t\0\0\0\x0212u",
        ]
        .concat();
        let old = Some(Tuple {
            key_only: true,
            cells: vec![Cell::Text(b"1"), Cell::Null],
        });
        let new = Tuple {
            key_only: false,
            cells: vec![Cell::Text(b"12"), Cell::Unchanged],
        };
        assert_eq!(parse(&update), Some(Message::Update { relation: 7, old, new }));
        assert!((0..update.len()).all(|length| parse(&update[..length]).is_none()));
    }

    #[test]
    fn damaged_messages_are_survived() {
        let logical: [&[u8]; 8] = [
            &[b"B".as_slice(), &[1; 20]].concat(),
            &[b"C".as_slice(), &[1; 25]].concat(),
            b"R\0\0\0\x07public\0t\0f\0\x01\x01id\0\0\0\0\x17\xff\xff\xff\xff",
            b"I\0\0\0\x07N\0\x02t\0\0\0\x011n",
            b"U\0\0\0\x07O\0\x01t\0\0\0\x011N\0\x01u",
            b"T\0\0\0\x02\0\0\0\0\x07\0\0\0\x08",
            b"O\0\0\0\0\0\0\0\x01origin\0",
            b"M\x01\0\0\0\0\0\0\0\x01freshet\0\0\0\0\x02hi",
        ];
        let mut samples = Vec::from(logical.map(|message| [b"w".as_slice(), &[0; 24], message].concat()));
        samples.push([b"k".as_slice(), &[1; 17]].concat());
        freshet_fuzz::bytes(20_000, &samples, |bytes| parse(bytes).is_some());
    }
}
