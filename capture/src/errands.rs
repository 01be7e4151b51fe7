//! Runs the requests of `send`, `reload` and `compare`, each after all that the source had committed by then.

use freshet_runtime::Errand;
use freshet_schemas::{Change, Pattern, Position, Result, UserMessage};

use crate::capture::Capture;
use crate::known::Standing;

/// Errands that wait for the stream to reach a position, each with the control topic's offset after it.
pub(crate) struct Waiting(Position, Vec<(i64, Errand)>);

impl Capture<'_> {
    pub async fn take_errands(&mut self) -> Result<()> {
        if self.errands.is_none() && self.stage.has_errands(self.state.progress.requests) {
            let errands = self.stage.errands(self.state.progress.requests).await?;
            self.is_survey_due |= errands.iter().any(|(_, errand)| !matches!(errand, Errand::Send { .. }));
            self.errands = Some(Waiting(self.source.horizon().await?, errands));
        }
        Ok(())
    }

    /// `is_caught_up` says that the stream has come up to a later snapshot. False if none was due.
    pub fn run_due_errands(&mut self, is_caught_up: bool) -> Result<bool> {
        let is_due = |waiting: &mut Waiting| is_caught_up || self.state.position >= waiting.0;
        let Some(Waiting(_, errands)) = self.errands.take_if(is_due) else { return Ok(false) };
        for (after, errand) in errands {
            match errand {
                Errand::Send { subject, body } => {
                    self.begin(self.stage.transaction_of_message(after, self.state.position))?;
                    self.push(Change::Message(UserMessage { subject, body: body.into() }))?;
                    self.finish()?;
                }
                Errand::Reload { tables } => {
                    let patterns: Vec<Pattern> = tables.iter().filter_map(|pattern| pattern.parse().ok()).collect();
                    let is_asked = |name: &_| patterns.iter().any(|pattern| pattern.matches(name));
                    for name in self.known.names(|table| !table.is_lapsed() && is_asked(table.name())) {
                        self.known.set_standing(&name, Standing::reloading());
                    }
                }
                Errand::Flush => {}
            }
            self.state.progress.requests = after;
        }
        Ok(true)
    }
}
