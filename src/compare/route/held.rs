//! The tables that a stage holds back when a comparison begins. They are not even read, since the rules may fail on them.

use freshet_rules::HeldTable;
use freshet_schemas::{QualifiedName, Result};

use super::Route;
use crate::compare::Subject;

impl Route<'_> {
    pub(super) async fn read_held_tables(&mut self) -> Result<()> {
        for entry in Vec::from_iter(self.rules.keys().copied()) {
            let lineage = self.lineage_of(entry).await?;
            self.held.extend(lineage.held_tables(self.rules[entry][0].rules()));
        }
        Ok(())
    }

    pub(super) fn find_held(&self, capture: &str, at_source: &QualifiedName) -> Option<&HeldTable> {
        self.held.iter().find(|table| table.source == capture && table.at_source == *at_source)
    }

    /// Gives the subject an error if one of its tables is held.
    pub fn bar_if_held(&self, subject: &mut Subject) {
        let held = subject.members.iter().find_map(|member| self.find_held(&member.capture, &member.source.name));
        if let Some(held) = held {
            subject.tally.error = Some(held.message.clone());
        }
    }
}
