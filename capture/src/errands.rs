//! Runs the requests of `send`, `reload` and `compare`, each after all that the source had committed by then.

use freshet_runtime::Errand;
use freshet_schemas::{Change, Fault, Pattern, Position, QualifiedName, Result, UserMessage};

use crate::capture::Capture;
use crate::known::{Copying, KnownTable, Standing};

/// Errands that wait for the stream to reach a position, each with the control topic's offset after it.
pub(crate) struct Waiting(Position, Vec<(i64, Errand)>);

fn asked(tables: &[String]) -> impl Fn(&QualifiedName) -> bool {
    let patterns: Vec<Pattern> = tables.iter().filter_map(|pattern| pattern.parse().ok()).collect();
    move |name| patterns.iter().any(|pattern| pattern.matches(name))
}

impl Capture<'_> {
    /// Stops at a change that cannot be read, unless a copy will bring what it did. A reload that waits for its turn
    /// would never get it, so it begins here.
    pub async fn take_flaw(&mut self, id: i64, problem: &str) -> Result<()> {
        let is_sent =
            |table: &&KnownTable| self.is_taken && !table.is_lapsed() && !self.rules.drops_table(table.name());
        let Some(table) = self.known.with_id(id).filter(is_sent) else { return Ok(()) };
        let name = table.name().clone();
        match &table.standing {
            Standing::Copying(Copying { bookmark: None, condition: None, .. }) => return Ok(()),
            Standing::Live => {
                let errands = self.stage.errands(self.state.progress.requests).await?;
                if !errands
                    .iter()
                    .any(|(_, errand)| matches!(errand, Errand::Reload { tables } if asked(tables)(&name)))
                {
                    return Err(Fault::fatal(format!(
                        "{name}: {problem}. To copy the table again, run `freshet reload {name}` and start the capture"
                    )));
                }
            }
            _ => {}
        }
        self.known.set_standing(&name, Standing::reloading());
        Ok(())
    }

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
                    let is_asked = asked(&tables);
                    for name in self.known.names(|table| !table.is_lapsed() && is_asked(table.name())) {
                        self.known.set_standing(&name, Standing::reloading_on_request());
                    }
                }
                Errand::Resend { tables } => {
                    let is_asked = asked(&tables);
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
