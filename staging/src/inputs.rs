//! Reads the input streams in turn.

use std::collections::BTreeMap;

use freshet_queue::{Cursor, Delivery, StreamReader};
use freshet_runtime::Stage;
use freshet_schemas::{EncodedEntry, Result};
use futures_util::future::select_all;

struct Input {
    name: String,
    reader: StreamReader,
}

/// The input that delivered last is kept at the back, so that a busy input starves no other.
pub(crate) struct Inputs(Vec<Input>);

/// Which inputs may deliver the next message.
#[derive(Clone, Copy)]
pub(crate) enum ReadFrom {
    Any,
    /// Only the input that delivered last, because it is in the middle of a transaction.
    Current,
}

impl Inputs {
    pub async fn open(stage: &Stage, names: &[String], cursors: &BTreeMap<String, Cursor>) -> Result<Self> {
        let mut inputs = Vec::new();
        for name in names {
            let reader = stage.read(name, cursors.get(name).copied()).await?;
            inputs.push(Input {
                name: name.clone(),
                reader,
            });
        }
        Ok(Self(inputs))
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.0.iter().map(|input| &input.name)
    }

    /// Waits for the next message, and returns it with its input's name. Cancelling the wait loses nothing.
    pub async fn next(&mut self, from: ReadFrom) -> Result<(String, Delivery<EncodedEntry>)> {
        let first = match from {
            ReadFrom::Any => 0,
            ReadFrom::Current => self.0.len() - 1,
        };
        let candidates = &mut self.0[first..];
        let reads = candidates.iter_mut().map(|input| Box::pin(input.reader.next_encoded()));
        let (delivery, index, _) = select_all(reads).await;

        let name = candidates[index].name.clone();
        candidates[index..].rotate_left(1);
        Ok((name, delivery?))
    }

    /// Tells lag tools how far each input has been read.
    pub fn store_group_offsets(&mut self, cursors: &BTreeMap<String, Cursor>) {
        for input in &mut self.0 {
            if let Some(cursor) = cursors.get(&input.name) {
                input.reader.store_group_offset(*cursor);
            }
        }
    }
}
