//! A database whose changes are being logged for one capture.

use async_trait::async_trait;
use freshet_schemas::{Position, Result};

use super::installer::Installer;
use super::inventory::Inventory;
use super::resume::LogRange;
use super::snapshot::{SourceSnapshot, VisibilityTest};
use super::stream::ChangeStream;
use super::token::{ResumeToken, VisibilityToken};

/// A capture's connection to its source. The *log* is the database's own, or a change table that triggers fill.
#[async_trait]
pub trait Source: Installer {
    /// Returns the part of the log that can be read. It fails with a usage error that names `freshet setup` if there is
    /// no log.
    async fn log_range(&mut self) -> Result<LogRange>;

    /// Whether something that `setup` has installed for this capture is there, even if the log is not. The default is
    /// for a source that keeps nothing else of a capture's.
    async fn has_traces_of_setup(&mut self) -> Result<bool> {
        Ok(false)
    }

    /// Starts logging the tables that are new or altered, as far as this user may. What it leaves undone shows in the
    /// inventory's warnings.
    async fn prepare_tables(&mut self) -> Result<()>;

    /// For a source that logs its objects for a target that mirrors it. Returns a text that changes whenever that
    /// logging may have been interrupted, and fails while it is.
    async fn object_epoch(&mut self) -> Result<Option<String>> {
        Ok(None)
    }

    /// Lists the tables as they are now, and says which of them are being logged.
    async fn inventory(&mut self) -> Result<Inventory>;

    /// Returns a position that includes every transaction committed so far, and that a stream will reach without
    /// further writes.
    async fn current_position(&mut self) -> Result<Position>;

    /// Returns a position that the open stream should have reached by now, without writing anything. A source needs it
    /// if its stream can fall behind in silence, which would otherwise look like an idle source.
    async fn due_position(&mut self) -> Result<Option<Position>> {
        Ok(None)
    }

    /// Takes a snapshot to copy tables from. Its rows, its inventory and its boundary all belong to the same moment.
    async fn snapshot(&mut self) -> Result<SourceSnapshot>;

    /// Opens a stream of the transactions after `from`. `token` is the last one that the events up to there carried,
    /// and is empty if none did.
    async fn stream(&mut self, from: Position, token: &ResumeToken) -> Result<Box<dyn ChangeStream>>;

    /// Returns the bytes of log, or of a change table, that the database keeps for the capture of this name and of the
    /// same method. It returns `None` if it cannot tell.
    async fn held_bytes_for(&mut self, _capture: &str) -> Result<Option<u64>> {
        Ok(None)
    }

    /// Returns what `WriteGuard::record` would for the guard with this id, and so spares `check` a connection. The
    /// default is for a database that has no cutover.
    async fn cutover_record(&mut self, _guard_id: &str) -> Result<Option<String>> {
        Ok(None)
    }

    /// Gives up all that the log holds. The steps of `setup` that are then left to do begin a new one.
    async fn discard_log(&mut self) -> Result<()> {
        self.teardown().await?;
        Ok(())
    }

    /// Returns where a stream goes on, if the log is the one that had this identity, and an upgrade of the server has
    /// carried it over whole. The stream is at `position`. The default is for a database whose upgrades keep the identity.
    async fn position_after_upgrade(&mut self, _identity: &str, _position: Position) -> Result<Option<Position>> {
        Ok(None)
    }

    /// Returns the function that reads this source's visibility tokens. A source needs them only if a commit can be in
    /// its log before snapshots show it.
    fn visibility_test(&self) -> Option<VisibilityTest> {
        None
    }

    /// Returns the token that a snapshot would have if it were taken now. A source with a `visibility_test` must give
    /// one.
    async fn current_visibility(&mut self) -> Result<Option<VisibilityToken>> {
        Ok(None)
    }
}
