//! The begin of a copy, which decides what the copy may overwrite and remove.

use std::sync::Arc;

use freshet_connector::target::Destination;
use freshet_schemas::{CopyMark, CopyReason, Result, TableSchema};

use super::held_changes::has_held_name_change;
use super::null_keys::remove_null_key_rows;
use super::supersede::{Superseding, supersede_exceptions};
use crate::commit::Counters;
use crate::ownership::{KEPT_BY_DISCARD, Ownership, Share, WriterRegistry, has_rows};
use crate::session::Session;
use crate::state_store::{Cleanup, OpenCopy, WriterRecord, claims};

const HAS_OTHER_ROWS: &str = "it holds rows from elsewhere too. If it does not, set shared = false";

pub(super) async fn begin_copy(session: &mut Session<'_>, mark: &CopyMark, counters: &mut Counters<'_>) -> Result<()> {
    if session.config.mirrors
        && let Some(target) = session.state_store.target.portable()
    {
        target.refit_table(&mark.table).await?;
    }
    let destination = session.state_store.target.prepare(&mark.table).await?;
    let start = CopyStart::new(session, mark, destination);
    let name = session.state_store.name_of(&mark.table);
    let writers = &session.state_store.writers;
    let mut writer = match writers.find_for_copy(&name, mark) {
        Some(known) => known.clone(),
        None => writers.new_writer(&name, &mark.source, &mark.origin),
    };
    session.state_store.writer_store().drop_copy(&mut writer).await?;
    start.update_writer(session.registry(), &mut writer).await?;

    // A writer's share depends on whether it is copying, and what the copy may do depends on the share.
    let mut copy = OpenCopy::new(mark.reason());
    copy.first_exception = counters.exceptions.next;
    writer.copy = Some(copy.clone());
    let ownership = session.registry().ownership_of(Some(writer.clone()), &mark.table);
    start.plan_copy(&mut copy, &ownership, writer.has_copied);

    let repeats_first_copy = start.reason == CopyReason::First && start.begins_again;
    let brings_all_again = copy.cleanup == Cleanup::Unlisted || repeats_first_copy;
    if brings_all_again && ownership.share == Share::All {
        // Until a held rename or drop has been made, the rows are another table's. And by discarding a held truncate,
        // the operator may yet keep them from a reload that nobody has asked for.
        let is_held = if start.reason == CopyReason::Requested {
            has_held_name_change(session, &name).await?
        } else {
            session.state_store.exceptions().holds_table(&name).await?
        };
        copy.has_left_null_keys = is_held;
        if !is_held {
            remove_null_key_rows(session, mark, &start.destination).await?;
        }
    }

    let superseding = start.superseding(&copy.cleanup, ownership.share);
    writer.copy = Some(copy);
    session.state_store.writer_store().save(&writer).await?;
    if let Some(superseding) = superseding {
        supersede_exceptions(session, &writer, ownership.share, superseding).await?;
        counters.exceptions.open = session.state_store.exceptions().count_open().await?;
    }
    Ok(())
}

/// The circumstances in which a copy begins.
struct CopyStart<'a> {
    mark: &'a CopyMark,
    reason: CopyReason,
    destination: Arc<Destination>,
    /// Whether nothing is stored about the source table yet.
    is_new_writer: bool,
    /// Whether an earlier copy of the table has not ended.
    begins_again: bool,
    has_other_writers: bool,
    /// Whether the table has other writers, or the configuration says that it has rows from elsewhere.
    is_shared: bool,
    has_dml_handler: bool,
    has_soft_deletes: bool,
    is_two_way: bool,
    /// Why the target may rightly have rows that the source lacks, whoever has written them.
    reason_to_keep_rows: Option<&'static str>,
}

impl<'a> CopyStart<'a> {
    fn new(session: &mut Session<'_>, mark: &'a CopyMark, destination: Arc<Destination>) -> Self {
        let ownership = session.registry().ownership(&mark.source, &mark.origin, &mark.table);
        let known = ownership.writer.as_ref();
        let has_other_writers = !ownership.others.is_empty();
        let name = session.state_store.name_of(&mark.table);
        let settings = session.settings(&mark.table, &name);
        let is_two_way = session.config.is_two_way;
        let has_dml_handler = session.rules.rules().handles_rows(&mark.table.name);

        let is_kept_by_discard = known.is_some_and(|writer| writer.has_rows_kept_by_discard);
        let reason_to_keep_rows = if has_dml_handler {
            Some("a DML handler writes it")
        } else if settings.shared() == Some(false) {
            None
        } else if mark.keeps_rows() {
            Some("a rule keeps rows that the source has deleted. If they are to go, set shared = false")
        } else if is_kept_by_discard && mark.reason() != CopyReason::Requested {
            Some(KEPT_BY_DISCARD)
        } else if is_two_way {
            Some(HAS_OTHER_ROWS)
        } else {
            None
        };
        Self {
            mark,
            reason: mark.reason(),
            destination,
            is_new_writer: known.is_none(),
            begins_again: known.is_some_and(|writer| writer.copy.is_some()),
            has_other_writers,
            is_shared: has_other_writers || settings.shared() == Some(true),
            has_dml_handler,
            has_soft_deletes: settings.deleted_column().is_some(),
            is_two_way,
            reason_to_keep_rows,
        }
    }

    fn has_key(&self) -> bool {
        !self.destination.key.is_empty()
    }

    fn can_claim_rows(&self) -> bool {
        self.has_key() && !self.has_dml_handler
    }

    /// Decides how the writer's rows are told from others from now on.
    async fn update_writer(&self, mut registry: WriterRegistry<'_>, writer: &mut WriterRecord) -> Result<()> {
        let table = &self.mark.table;
        let is_first = self.reason == CopyReason::First;
        let is_requested = self.reason == CopyReason::Requested;
        if is_requested {
            writer.has_rows_kept_by_discard = false;
            writer.has_preexisting_rows = false;
        }
        writer.claims_rows = self.needs_claims(&mut registry, writer).await?;
        if !writer.claims_rows && !self.is_shared && !self.is_new_writer {
            claims::clear(&mut registry.state_store.target, writer.id).await?;
        }
        if !self.has_key() && is_first && self.is_new_writer && !self.has_other_writers {
            writer.has_preexisting_rows = has_rows(&mut registry.state_store.target, table).await?;
        }
        let brings_all_rows = is_requested || (is_first && !self.begins_again);
        if brings_all_rows && !self.is_shared {
            writer.claims_in_advance = !writer.claims_rows
                && self.can_claim_rows()
                && registry.expects_other_writers(&self.mark.source, table);
            writer.claims_rows |= writer.claims_in_advance;
        }
        Ok(())
    }

    /// Whether the writer must claim its rows because the table has others.
    async fn needs_claims(&self, registry: &mut WriterRegistry<'_>, writer: &WriterRecord) -> Result<bool> {
        if !self.can_claim_rows() {
            return Ok(false);
        }
        // Whoever asks for the reload of a table that only this source writes, asks for all of it.
        if self.reason == CopyReason::Requested && !self.is_shared {
            return Ok(false);
        }
        if self.reason == CopyReason::First && !self.is_new_writer {
            // The rows may be those of the table that has had this name, whose rename or drop is still to be made.
            let is_held = registry.state_store.exceptions().holds_table(&writer.table).await?;
            if is_held {
                return Ok(writer.claims_rows);
            }
        }
        let starts_afresh = match self.reason {
            CopyReason::First => !self.begins_again && (self.is_new_writer || !self.is_shared),
            CopyReason::Gap => self.is_new_writer,
            _ => false,
        };
        if !starts_afresh {
            return Ok(writer.claims_rows || (self.is_new_writer && self.has_other_writers));
        }
        if self.is_shared {
            return Ok(true);
        }
        has_rows(&mut registry.state_store.target, &self.mark.table).await
    }

    fn plan_copy(&self, copy: &mut OpenCopy, ownership: &Ownership, has_copied_before: bool) {
        copy.overwrites_unclaimed = self.may_overwrite_unclaimed(ownership);
        copy.skips_missing_rows = self.is_two_way && self.reason == CopyReason::Gap && self.mark.has_all_inserts();
        let begins_claiming =
            matches!(ownership.share, Share::Rest | Share::Unknown) && self.reason == CopyReason::Requested;
        copy.claims_chunks = begins_claiming || may_merge_keys(&self.mark.table, &self.destination);
        copy.cleanup = self.cleanup(ownership.share);
        copy.needs_empty_table = if self.has_key() {
            false
        } else if self.mark.replace {
            self.reason_to_keep_rows.is_some()
        } else {
            has_copied_before || !self.has_other_writers
        };
    }

    fn may_overwrite_unclaimed(&self, ownership: &Ownership) -> bool {
        match (ownership.share, &self.reason) {
            (Share::Claimed, CopyReason::Requested | CopyReason::Range) => {
                ownership.others.iter().all(|other| other.claims_rows)
            }
            (Share::Claimed, _) => false,
            (_, CopyReason::Requested | CopyReason::Range) => true,
            // The other site's changes may still be on their way to the source.
            _ if self.is_two_way => false,
            (_, CopyReason::First) => self.begins_again,
            _ => true,
        }
    }

    fn cleanup(&self, share: Share) -> Cleanup {
        let is_reload = matches!(self.reason, CopyReason::Requested | CopyReason::Gap);
        // The reload of a table without a key starts with a truncate.
        if !is_reload || self.mark.table.key.is_empty() {
            return Cleanup::Nothing;
        }
        if let Some(reason) = self.reason_to_keep_rows {
            return Cleanup::Withheld(reason.to_owned());
        }
        match share {
            Share::All => Cleanup::Unlisted,
            Share::Claimed => Cleanup::Claimed,
            Share::Rest | Share::Unknown => Cleanup::Withheld(HAS_OTHER_ROWS.to_owned()),
        }
    }

    /// Decides what becomes of the table's changes that wait in exceptions. With `None`, they stay as they are.
    fn superseding(&self, cleanup: &Cleanup, share: Share) -> Option<Superseding> {
        let follows_gap = self.reason == CopyReason::Gap && !self.is_two_way;
        let supersedes = self.reason == CopyReason::Requested || follows_gap;
        if !supersedes || self.has_dml_handler {
            return None;
        }
        // Without an immediate key, changes keep their old values until the copy, so all after a gap are bound to fail.
        if follows_gap && self.mark.table.has_immediate_key() {
            return self.superseding_of_upserts(cleanup);
        }
        match cleanup {
            // Only the exceptions have the last values of the rows that the source has deleted.
            Cleanup::Claimed | Cleanup::Unlisted if self.has_soft_deletes => Some(Superseding::Loosen),
            Cleanup::Claimed | Cleanup::Unlisted => Some(Superseding::Drop),
            Cleanup::Withheld(_) => Some(Superseding::Loosen),
            Cleanup::Nothing if share == Share::Unknown || self.reason_to_keep_rows.is_some() => None,
            Cleanup::Nothing => Some(Superseding::Drop),
        }
    }

    fn superseding_of_upserts(&self, cleanup: &Cleanup) -> Option<Superseding> {
        // If the source has deleted the row in the gap, only the exception has its last values.
        if self.has_soft_deletes {
            return None;
        }
        if matches!(cleanup, Cleanup::Claimed | Cleanup::Unlisted) {
            return Some(Superseding::DropUpsertsAndErases);
        }
        // The source may have deleted the row since, and no erase would show it.
        if self.mark.keeps_rows() {
            return None;
        }
        Some(Superseding::DropUpserts)
    }
}

/// Whether keys that differ at the source can be one at the target, with nothing in the row to show it.
fn may_merge_keys(table: &TableSchema, destination: &Destination) -> bool {
    let is_converted = |&column: &usize| destination.kinds[column] != table.columns[column].kind;
    let is_configured = !table.key_indexes().all(|column| destination.key.contains(&column));
    table.attributes.has_rewritten_key() || is_configured || destination.key.iter().any(is_converted)
}
