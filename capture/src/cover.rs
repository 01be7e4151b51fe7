//! Keeps a rename from taking a table out from under a rule that names it.
//!
//! The rules see to that where the stream tells of the rename. It does not for a table that they drop whole, or in a
//! database whose tables have no ids. There the table comes as a new one, and is known by its id, or else by coming
//! just as the other has gone.

use std::collections::HashSet;

use freshet_databases::Described;
use freshet_schemas::{QualifiedName, Result};
use serde::{Deserialize, Serialize};

use crate::capture::Capture;
use crate::source::Inventory;

/// A table of which a rule without a wildcard hides something.
#[derive(Serialize, Deserialize)]
pub(crate) struct Covered {
    name: QualifiedName,
    id: Option<i64>,
    is_gone: bool,
}

impl Capture<'_> {
    pub fn note_covered(&mut self, inventory: &Inventory) {
        let listed = inventory.tables.iter().map(|table| &table.listed).chain(&inventory.others);
        let named = self.rules.rules().hidden_tables();
        let covered = listed.filter(|table| named.iter().any(|pattern| pattern.matches(&table.name)));
        let mut present: HashSet<_> = covered.map(|table| (table.name.clone(), table.id)).collect();
        for covered in &mut self.state.covered {
            covered.is_gone = !present.remove(&(covered.name.clone(), covered.id));
        }
        self.state.covered.extend(present.into_iter().map(|(name, id)| Covered { name, id, is_gone: false }));
    }

    /// Call it when no new table is waiting to be told of.
    pub fn forget_uncovered(&mut self, inventory: &Inventory) {
        let listed = inventory.tables.iter().map(|table| &table.listed).chain(&inventory.others);
        let ids: HashSet<_> = listed.filter_map(|table| table.id).collect();
        let is_waiting = !self.unsettled.is_empty()
            || inventory.others.iter().any(|table| !table.is_view && self.config.wants(&table.name));
        self.state.covered.retain(|covered| !covered.is_gone || covered.id.map_or(is_waiting, |id| ids.contains(&id)));
    }

    pub fn check_cover(&self, new: &Described) -> Result<()> {
        let may_be_it = |covered: &&Covered| covered.id.map_or(covered.is_gone, |id| new.id == Some(id));
        let mut earlier = self.state.covered.iter().filter(may_be_it);
        earlier.try_for_each(|covered| self.rules.rules().check_rename(&covered.name, &new.shape.name))
    }
}
