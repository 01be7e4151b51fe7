//! What a stream carries. `message.v1.avsc` documents each field.

use std::collections::BTreeMap;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use crate::{Change, Position, Shape, Time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Entry<T = Shape> {
    Piece(Piece<T>),
    /// The pieces of the unfinished transaction are void. Its writer restarted and sends it again.
    Abandon,
    Heartbeat(Heartbeat),
    Copy(CopyMark<T>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Piece<T = Shape> {
    pub transaction: Transaction,
    pub index: i64,
    pub last: bool,
    pub changes: Vec<Change<T>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transaction {
    pub source: CompactString,
    pub id: CompactString,
    pub position: Position,
    pub commit_time: Time,
    #[serde(with = "serde_bytes")]
    pub tag: Option<Vec<u8>>,
    pub path: Vec<String>,
    pub copy: bool,
    pub attributes: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Heartbeat {
    pub source: CompactString,
    pub position: Position,
    pub time: Time,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CopyMark<T = Shape> {
    pub edge: Edge,
    pub source: CompactString,
    pub origin: String,
    pub table: T,
    pub position: Position,
    pub rows: i64,
    pub replace: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Edge {
    Begin,
    End,
}

impl Transaction {
    pub fn new(source: &str, id: impl Into<CompactString>, position: Position, commit_time: Time) -> Self {
        Self {
            source: source.into(),
            id: id.into(),
            position,
            commit_time,
            tag: None,
            path: Vec::new(),
            copy: false,
            attributes: BTreeMap::new(),
        }
    }
}

impl<T> Piece<T> {
    pub fn is_whole(&self) -> bool {
        self.index == 0 && self.last
    }
}

impl Entry {
    /// The source position and time that a reader has reached with this entry, if it tells.
    pub fn reaches(&self) -> Option<(Position, Time)> {
        match self {
            Self::Piece(piece) if piece.last => Some((piece.transaction.position, piece.transaction.commit_time)),
            Self::Heartbeat(heartbeat) => Some((heartbeat.position, heartbeat.time)),
            _ => None,
        }
    }

    /// Apply looks at the target before such a copy, with all earlier changes committed. So it starts a message.
    pub fn begins_keyless_copy(&self) -> bool {
        matches!(self, Self::Copy(mark) if mark.edge == Edge::Begin && mark.table.key.is_empty())
    }
}

impl<T> Entry<T> {
    pub(crate) fn map_tables<U, E>(self, map: &mut impl FnMut(T) -> Result<U, E>) -> Result<Entry<U>, E> {
        Ok(match self {
            Self::Piece(Piece { transaction, index, last, changes }) => {
                let changes = changes.into_iter().map(|change| change.map_tables(map)).collect::<Result<_, E>>()?;
                Entry::Piece(Piece { transaction, index, last, changes })
            }
            Self::Abandon => Entry::Abandon,
            Self::Heartbeat(heartbeat) => Entry::Heartbeat(heartbeat),
            Self::Copy(CopyMark { edge, source, origin, table, position, rows, replace }) => {
                Entry::Copy(CopyMark { edge, source, origin, table: map(table)?, position, rows, replace })
            }
        })
    }
}
