//! An entry's control topic, on which `pause`, `resume`, `send`, `reload` and `compare` leave their requests.
//!
//! An entry is paused if the last of the first two says so. The others are errands. Each is run once, because
//! the offset after it is committed with what it does.

use freshet_queue::{Outlet, Queue, Reader, Record, Start};
use freshet_schemas::{Fault, Result};
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;
/// JSON's escapes can make it six times as long, and it must fit one record.
pub const MOST_MESSAGE_BYTES: u64 = 128 << 10;
const MOST_ERRANDS_AT_ONCE: usize = 100;

#[derive(Serialize, Deserialize)]
#[serde(tag = "request", rename_all = "lowercase")]
pub enum Request {
    Pause,
    Resume,
    #[serde(untagged)]
    Errand(Errand),
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "request", rename_all = "lowercase")]
pub enum Errand {
    Send {
        subject: String,
        body: String,
    },
    /// For a capture, with patterns.
    Reload {
        tables: Vec<String>,
    },
    /// A reload that a stage asks for, of tables whose changes it has held back.
    Resend {
        tables: Vec<String>,
    },
    /// Does nothing. A capture that has passed it has sent all that the source had committed before.
    Flush,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    #[serde(flatten)]
    request: Request,
}

impl Request {
    pub async fn leave(self, queue: &dyn Queue, outlet: &Outlet) -> Result<()> {
        queue.create(outlet).await?;
        queue
            .append(
                &outlet.control(),
                serde_json::to_vec(&Stored { format: FORMAT, request: self }).unwrap_or_default(),
            )
            .await
    }

    fn read(topic: &str, (offset, record): &(i64, Record)) -> Result<Self> {
        let stored = serde_json::from_slice(&record.payload).ok().filter(|stored: &Stored| stored.format == FORMAT);
        let unknown =
            || format!("{topic}, offset {offset}: this is no request that this version knows. Upgrade Freshet");
        stored.map(|stored| stored.request).ok_or_else(|| Fault::fatal(unknown()))
    }
}

pub(crate) struct Control {
    reader: Box<dyn Reader>,
    outlet: Outlet,
    pub paused: bool,
    /// The offset after the last errand.
    pub errands_end: i64,
}

impl Control {
    /// It has read all the requests left so far.
    pub async fn open(queue: &dyn Queue, outlet: &Outlet) -> Result<Self> {
        let outlet = outlet.control();
        let (end, reader) =
            (queue.end(&outlet).await?, queue.reader(&outlet, Start::Oldest, Some(&outlet.topic)).await?);
        let (mut control, mut next) = (Self { reader, outlet, paused: false, errands_end: 0 }, 0);
        while next < end
            && let Some(record) = control.reader.next_before(end).await.map_err(|fault| control.excused(fault))?
        {
            control.take(&record)?;
            next = record.0 + 1;
        }
        Ok(control)
    }

    /// Waits for another request. Cancelling the wait loses nothing.
    pub async fn next(&mut self) -> Result<()> {
        let record = self.reader.next().await.map_err(|fault| self.excused(fault))?;
        self.take(&record)
    }

    /// Only requests that have been dealt with are trimmed, which can happen just as this reader begins.
    fn excused(&self, fault: Fault) -> Fault {
        let trimmed = || Fault::passing(format!("{} was trimmed while it was being read", self.outlet.topic));
        if self.outlet.has_overtaken(&fault) { trimmed() } else { fault }
    }

    fn take(&mut self, record: &(i64, Record)) -> Result<()> {
        match Request::read(&self.outlet.topic, record)? {
            Request::Pause => self.paused = true,
            Request::Resume => self.paused = false,
            Request::Errand(_) => self.errands_end = record.0 + 1,
        }
        Ok(())
    }
}

pub async fn is_paused(queue: &dyn Queue, outlet: &Outlet) -> Result<bool> {
    Ok(queue.end(&outlet.control()).await? > 0 && Control::open(queue, outlet).await?.paused)
}

/// The first of the errands between two offsets, each with the offset after it.
pub(crate) async fn errands(queue: &dyn Queue, outlet: &Outlet, from: i64, end: i64) -> Result<Vec<(i64, Errand)>> {
    let outlet = outlet.control();
    let (mut reader, mut errands) = (queue.reader(&outlet, Start::Offset(from), None).await?, Vec::new());
    while errands.len() < MOST_ERRANDS_AT_ONCE
        && let Some(record) = reader.next_before(end).await?
    {
        if let Request::Errand(errand) = Request::read(&outlet.topic, &record)? {
            errands.push((record.0 + 1, errand));
        }
    }
    if errands.is_empty() {
        return Err(Fault::passing(format!("{} does not show the request that it has announced", outlet.topic)));
    }
    Ok(errands)
}

#[cfg(test)]
mod tests {
    use freshet_config::{Backend, QueueConfig};
    use freshet_queue::Queues;
    use freshet_schemas::{Severity, Time};

    use super::*;

    #[tokio::test(flavor = "multi_thread")]
    async fn a_trim_that_overtakes_the_reader_of_requests_is_no_gap() {
        let folder = tempfile::tempdir().unwrap();
        let queue = Queues::new(&QueueConfig::new(Backend::File(folder.path().join("q")), "p")).of("a").unwrap();
        let outlet = Outlet::stream("p", "a");
        Request::Resume.leave(&*queue, &outlet).await.unwrap();
        let mut control = Control::open(&*queue, &outlet).await.unwrap();
        for request in [Request::Errand(Errand::Flush), Request::Pause] {
            request.leave(&*queue, &outlet).await.unwrap();
        }
        queue.trim(&outlet.control(), 2, Time(i64::MAX)).await.unwrap();
        assert_eq!(control.next().await.unwrap_err().severity, Severity::Passing);
        assert!(Control::open(&*queue, &outlet).await.unwrap().paused);
    }
}
