//! Transactions that could not be applied: keeping them, holding later ones behind them, and retrying them.

mod desk;
mod edit;
mod footprint;
mod publish;
mod report;

pub use desk::{Desk, Fate, Outcome};
pub use edit::Edited;
pub(crate) use footprint::Footprint;
pub(crate) use publish::Publisher;
pub(crate) use report::Parking;
