//! Goes through a table's rows by identity, and finds those that are not as they should be.

use freshet_schemas::{Result, Row, pack};
use rusqlite::Connection;

use super::sheet::{Side, is_moving, row_at};
use super::{Comparer, Subject, Tally};

/// At least one of the rows is there. Both are in the subject's shape.
pub(crate) struct Difference {
    pub(super) identity: Vec<u8>,
    pub(super) member: usize,
    pub expected: Option<Row>,
    pub found: Option<Row>,
    /// Those in which the two differ.
    pub columns: Vec<usize>,
}

impl Difference {
    pub fn kind(&self) -> &'static str {
        match (&self.expected, &self.found) {
            (Some(_), Some(_)) => "differing",
            (Some(_), None) => "missing",
            (None, _) => "extra",
        }
    }
}

/// The rows of one identity. Of several equal ones only the last is kept, with their number.
#[derive(Default)]
struct Group {
    identity: Vec<u8>,
    member: usize,
    expected: (Vec<u8>, u64),
    whole: Option<Row>,
    found: (Vec<u8>, u64),
}

struct Judge<'a> {
    db: &'a Connection,
    subject: &'a Subject,
    is_caught_up: bool,
    round: u32,
    tally: Tally,
}

impl Comparer<'_> {
    pub(super) fn judge(&self, subject: &mut Subject, is_caught_up: bool, round: u32) -> Result<()> {
        let tally = self.sheet.call(|db| {
            let mut judge = Judge { db, subject, is_caught_up, round, tally: subject.tally.clone() };
            judge.all().map(|()| judge.tally)
        })?;
        subject.tally = tally;
        Ok(())
    }
}

impl Judge<'_> {
    fn all(&mut self) -> rusqlite::Result<()> {
        let select = format!("select * from rows{} order by identity, side, rowid", self.subject.number);
        let mut select = self.db.prepare(&select)?;
        let (mut rows, mut group) = (select.query([])?, Group::default());
        while let Some(line) = rows.next()? {
            let (identity, side, row) =
                (line.get_ref(0)?.as_blob()?, line.get::<_, u8>(1)?, line.get_ref(3)?.as_blob()?);
            if identity != group.identity {
                self.one(std::mem::replace(&mut group, Group { identity: identity.to_vec(), ..Group::default() }))?;
            }
            if side == Side::Target as u8 {
                group.found = (row.to_vec(), group.found.1 + 1);
                continue;
            }
            // Rows of two sources that have one key end up as one.
            let earlier = if self.subject.table.key.is_empty() { group.expected.1 } else { 0 };
            group.expected = (row.to_vec(), earlier + u64::from(side == Side::Source as u8 || !row.is_empty()));
            (group.member, group.whole) = (line.get::<_, i64>(2)? as usize, row_at(line, 4)?);
        }
        self.one(group)
    }

    fn one(&mut self, Group { identity, member, expected, whole, found }: Group) -> rusqlite::Result<()> {
        let subject = self.subject;
        if expected == found || expected.1 + found.1 == 0 {
            return Ok(());
        }
        let [wanted, held] = [&expected.0, &found.0].map(|row| freshet_schemas::unpack(row).unwrap_or_default());
        let paired = expected.1.min(found.1);
        let columns = if paired > 0 && !subject.table.key.is_empty() {
            subject.differing_columns(&wanted, &held)
        } else {
            Vec::new()
        };
        let (missing, extra) = (expected.1 - paired, if subject.is_shared { 0 } else { found.1 - paired });
        if columns.is_empty() && missing + extra == 0 {
            return Ok(());
        }
        let is_exact = self.is_caught_up && !subject.table.key.is_empty();
        let mut facts: Vec<_> =
            columns.iter().map(|&column| (column, pack([&wanted[column], &held[column]]))).collect();
        facts.extend((missing + extra > 0).then(|| (usize::MAX, vec![u8::from(missing > 0)])));
        if !is_exact && is_moving(self.db, subject, &identity)? || !self.is_confirmed(&identity, facts)? {
            self.tally.changing += 1;
            return Ok(());
        }
        let differing = u64::from(!columns.is_empty());
        let mut insert = self.db.prepare_cached("insert into differences values (?1, ?2, ?3, ?4, ?5)")?;
        let (whole, steady, found) =
            (whole.as_ref().map_or(expected.0.clone(), pack), Some(&expected.0), Some(&found.0));
        for (count, expected, found) in
            [(extra, None, found), (differing, steady, found), (missing, Some(&whole), None)]
        {
            for _ in 0..count {
                insert.execute((subject.number as i64, &identity, member as i64, expected, found))?;
            }
        }
        let Tally { missing: all_missing, extra: all_extra, differing: all_differing, .. } = &mut self.tally;
        (*all_missing, *all_extra, *all_differing) =
            (*all_missing + missing, *all_extra + extra, *all_differing + differing);
        Ok(())
    }

    /// Whether every round so far has found one of these facts.
    fn is_confirmed(&self, identity: &[u8], facts: Vec<(usize, Vec<u8>)>) -> rusqlite::Result<bool> {
        const CARRY: &str = "
            insert or ignore into doubts select ?1, ?2
            where ?1 = 0 or exists (select 1 from doubts where round = ?1 - 1 and digest = ?2)";
        let mut carry = self.db.prepare_cached(CARRY)?;
        facts.into_iter().try_fold(false, |any, (column, values)| {
            let digest = [&self.subject.number.to_be_bytes(), &column.to_be_bytes(), identity, &values].concat();
            Ok(carry.execute((self.round, digest))? > 0 || any)
        })
    }
}
