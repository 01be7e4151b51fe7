//! A row of the target that is not as it should be.

use freshet_schemas::Row;

use crate::table::ComparedTable;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DifferenceKind {
    Extra = 0,
    Differing = 1,
    Missing = 2,
}

impl DifferenceKind {
    /// The kinds in the order of a repair: extra rows are deleted first, to free their unique values.
    pub(crate) const ALL: [Self; 3] = [Self::Extra, Self::Differing, Self::Missing];

    pub(crate) fn of(expected: Option<&Row>, found: Option<&Row>) -> Self {
        match (expected, found) {
            (Some(_), Some(_)) => Self::Differing,
            (Some(_), None) => Self::Missing,
            (None, _) => Self::Extra,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Extra => "extra",
            Self::Differing => "differing",
            Self::Missing => "missing",
        }
    }
}

/// How far a repair has got with a difference.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RepairState {
    /// The repair has not been tried, or has failed and may succeed once other rows are repaired.
    Open = 0,
    Written = 1,
    /// A repair must leave the row as it is.
    Blocked = 2,
}

/// At least one of `expected` and `found` is there. Both have the columns of the compared table.
pub struct Difference {
    /// The differences of one kind are reported in this order.
    pub(crate) read_order: i64,
    /// The digest of the rows' identity.
    pub(crate) identity: [u8; 16],
    /// The index of the source table.
    pub(crate) source: usize,
    pub expected: Option<Row>,
    pub found: Option<Row>,
    pub(crate) state: RepairState,
    /// Why a repair leaves the row as it is.
    pub(crate) failure: Option<String>,
}

impl Difference {
    pub fn kind(&self) -> DifferenceKind {
        DifferenceKind::of(self.expected.as_ref(), self.found.as_ref())
    }

    /// The columns in which the two rows differ.
    pub fn columns(&self, table: &ComparedTable) -> Vec<usize> {
        match (&self.expected, &self.found) {
            (Some(expected), Some(found)) => table.differing_columns(expected, found),
            _ => Vec::new(),
        }
    }
}
