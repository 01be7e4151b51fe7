//! Puts the messages of `freshet send` into the stream, after all that the source had committed by then.

use freshet_schemas::{Change, Position, Result, UserMessage};

use crate::capture::Capture;

/// Messages that wait for the stream to reach a position, each with the control topic's offset after it.
pub(crate) struct Waiting(Position, Vec<(i64, UserMessage)>);

impl Capture<'_> {
    /// `until` is a position that is known to lie after the messages.
    pub async fn waiting_messages(&mut self, until: Option<Position>) -> Result<Option<Waiting>> {
        let messages = self.stage.messages(self.state.progress.requests).await?;
        Ok(match until {
            _ if messages.is_empty() => None,
            Some(until) => Some(Waiting(until, messages)),
            None => Some(Waiting(self.source.horizon().await?, messages)),
        })
    }

    pub fn send_if_due(&mut self, waiting: &mut Option<Waiting>) -> Result<()> {
        let is_due = |waiting: &mut Waiting| self.state.position >= waiting.0 && self.open_transaction().is_none();
        for (after, message) in waiting.take_if(is_due).into_iter().flat_map(|waiting| waiting.1) {
            self.begin(self.stage.transaction_of_message(after, self.state.position));
            self.push(Change::Message(message))?;
            self.finish()?;
            self.state.progress.requests = after;
        }
        Ok(())
    }
}
