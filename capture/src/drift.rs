//! The schema changes that lead from one description of a table to the next, and the rows that they leave unknown.
//!
//! Where it has to guess, as at a rename in a database that does not number its columns, it asks for a copy. So the
//! target ends up right even if the guess was wrong.

use std::collections::HashSet;

use freshet_databases::{Described, join};
use freshet_schemas::{Partition, QualifiedName, SchemaAction, SchemaChange, Value};

use crate::source::Certainty;

#[derive(Debug, Default)]
pub(crate) struct Drift {
    pub changes: Vec<SchemaChange>,
    pub needs: Need,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) enum Need {
    #[default]
    Nothing,
    /// The rows that meet this condition.
    Rows(String),
    Everything,
}

/// The index of a column before, and afterwards.
type Pair = (usize, usize);

struct Comparison<'a> {
    before: &'a Described,
    after: &'a Described,
    certainty: Certainty,
    drift: Drift,
}

pub(crate) fn drift(before: &Described, after: &Described, certainty: Certainty) -> Drift {
    let mut comparison = Comparison { before, after, certainty, drift: Drift::default() };
    if before.shape.name != after.shape.name {
        comparison.add(SchemaAction::RenameTable);
    }
    comparison.partitions();
    comparison.columns();
    comparison.drift
}

impl Comparison<'_> {
    fn add(&mut self, action: SchemaAction) -> &mut SchemaChange {
        let index = self.drift.changes.len();
        self.drift.changes.push(SchemaChange::new(action, Some(&self.before.shape), &self.after.shape));
        &mut self.drift.changes[index]
    }

    fn doubt(&mut self, is_doubtful: bool) {
        if is_doubtful {
            self.drift.needs = Need::Everything;
        }
    }

    fn has_same_type(&self, (old, new): Pair) -> bool {
        let codes = self.before.identities[old].type_code.zip(self.after.identities[new].type_code);
        let names = [&self.before.shape.columns[old], &self.after.shape.columns[new]].map(|column| &column.native_type);
        codes.map_or(names[0].eq_ignore_ascii_case(names[1]), |(old, new)| old == new)
    }

    /// By number where both have one, else by name, else by standing in the same place with the same type.
    fn pairs(&mut self, by_number: bool) -> Vec<Pair> {
        let Self { before, after, .. } = *self;
        let number = |of: &Described, index: usize| of.identities[index].number.filter(|_| by_number);
        let (olds, news) = (0..before.identities.len(), 0..after.identities.len());
        let mut partners: Vec<_> = (news.clone())
            .map(|new| {
                olds.clone().find(|&old| number(after, new).is_some() && number(before, old) == number(after, new))
            })
            .collect();
        for is_guess in [false, true] {
            for new in news.clone() {
                let in_place = new.checked_sub(1).map_or(Some(0), |left| partners[left].map(|old| old + 1));
                let named = before.shape.column_index(&after.shape.columns[new].name);
                let found = if is_guess {
                    in_place.filter(|&old| old < olds.end && self.has_same_type((old, new)))
                } else {
                    named
                };
                let is_open = |&old: &usize| {
                    !partners.contains(&Some(old)) && number(before, old).and(number(after, new)).is_none()
                };
                if let Some(old) = found.filter(|old| partners[new].is_none() && is_open(old)) {
                    partners[new] = Some(old);
                    self.doubt(is_guess);
                }
            }
        }
        news.zip(partners).filter_map(|(new, old)| Some((old?, new))).collect()
    }

    /// In an order in which each finds its new name free. Nothing if they go round in a ring.
    fn renames(&self, pairs: &[Pair]) -> Option<Vec<Pair>> {
        let (olds, news) = (&self.before.shape.columns, &self.after.shape.columns);
        let mut waiting: Vec<_> =
            pairs.iter().copied().filter(|&(old, new)| olds[old].name != news[new].name).collect();
        let mut ordered = Vec::new();
        while !waiting.is_empty() {
            let is_free = |&(_, new): &Pair| !waiting.iter().any(|&(old, _)| olds[old].name == news[new].name);
            ordered.push(waiting.remove(waiting.iter().position(is_free)?));
        }
        Some(ordered)
    }

    fn columns(&mut self) {
        let Self { before, after, .. } = *self;
        let (olds, news, is_inferred) =
            (&before.shape.columns, &after.shape.columns, self.certainty == Certainty::Inferred);
        let mut pairs = self.pairs(before.id == after.id);
        if self.renames(&pairs).is_none() {
            self.doubt(true);
            pairs = self.pairs(false);
        }
        // An exact source says so itself when it rewrites rows.
        let is_rewritten = is_inferred && (before.storage != after.storage || after.storage.is_none());
        for old in (0..olds.len()).filter(|old| !pairs.iter().any(|pair| pair.0 == *old)) {
            self.add(SchemaAction::DropColumn).column = Some(olds[old].name.clone());
        }
        for (old, new) in self.renames(&pairs).unwrap_or_default() {
            let change = self.add(SchemaAction::RenameColumn);
            (change.previous_name, change.column) = (Some(olds[old].name.clone()), Some(news[new].name.clone()));
        }
        for &(old, new) in &pairs {
            if !self.has_same_type((old, new)) {
                self.add(SchemaAction::RetypeColumn).column = Some(news[new].name.clone());
                self.doubt(is_rewritten);
            }
        }
        for new in (0..news.len()).filter(|new| !pairs.iter().any(|pair| pair.1 == *new)) {
            // Rows may have passed unnoticed after a column of the same name took the place of the old one.
            let is_replaced = is_inferred && before.shape.column_index(&news[new].name).is_some();
            let fill = after.identities[new].fill.clone().filter(|_| !is_rewritten && !is_replaced);
            self.doubt(fill.is_none() && news[new].carried);
            let change = self.add(SchemaAction::AddColumn);
            (change.column, change.fill) = (Some(news[new].name.clone()), fill.unwrap_or(Value::Absent));
        }
        let follow = |old: usize| pairs.iter().find(|pair| pair.0 == old).map(|pair| pair.1);
        if before.shape.key_indexes().map(follow).collect::<HashSet<_>>()
            != after.shape.key_indexes().map(Some).collect()
        {
            self.add(SchemaAction::ChangeKey);
        }
        for (old, new) in pairs.iter().map(|&(old, new)| (&olds[old], &news[new])) {
            let is_written_now = old.generated.is_some() && new.generated.is_none();
            // A target that could not compute it does not have it.
            if is_written_now && !old.carried {
                let change = self.add(SchemaAction::AddColumn);
                change.column = Some(new.name.clone());
                self.doubt(true);
            }
            if is_written_now || new.nullable && !old.nullable {
                self.add(SchemaAction::RelaxColumn).column = Some(new.name.clone());
            }
        }
    }

    fn partitions(&mut self) {
        let Self { before, after, certainty, .. } = *self;
        if before.id != after.id {
            return;
        }
        let only_in = |these: &Described, those: &Described| -> Vec<(i64, Partition)> {
            let unnamed =
                |id: i64| Partition::new(QualifiedName::new(&these.shape.name.schema, format!("#{id}")), None);
            let own = these.partitions.iter().filter(|(id, _)| !those.partitions.contains_key(id));
            own.map(|(&id, details)| (id, details.clone().unwrap_or_else(|| unnamed(id)))).collect()
        };
        let (gone, added) = (only_in(before, after), only_in(after, before));
        let filled = added.iter().filter(|(id, _)| certainty != Certainty::Created(*id));
        match filled.map(|(_, partition)| partition.condition.as_ref()).collect::<Option<Vec<_>>>() {
            Some(conditions) if conditions.is_empty() => {}
            Some(conditions) if after.shape.has_steady_key() => {
                self.drift.needs = Need::Rows(join(conditions, " or ", |condition| format!("({condition})")));
            }
            _ => self.doubt(true),
        }
        // A default partition may since have taken rows in the same range, which the target would remove too.
        let has_default = after.partitions.values().flatten().any(|partition| partition.condition.is_none());
        self.doubt(certainty == Certainty::Inferred && !gone.is_empty() && has_default);
        for (action, partitions) in [(SchemaAction::DropPartition, gone), (SchemaAction::AddPartition, added)] {
            for (_, partition) in partitions {
                self.add(action).partition = Some(partition.into());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use freshet_databases::Identity;
    use freshet_schemas::{Column, Kind, Table};

    use super::*;

    /// Each column is a name, then `:` and a type, then `#` and a number where the database has one.
    fn described(columns: &str) -> Described {
        let column = |text: &str| {
            let (text, number) =
                text.split_once('#').map_or((text, None), |(text, number)| (text, number.parse().ok()));
            let (name, declared) = text.split_once(':').unwrap_or((text, "int"));
            let identity = Identity { number, type_code: None, fill: number.map(|_| Value::Int(7)) };
            (Column::new(name, Kind::Any, declared), identity)
        };
        let (columns, identities) = columns.split(' ').map(column).unzip();
        let table = Table::new(QualifiedName::new("s", "t"), "", columns, vec![0]);
        Described { identities, storage: Some(1), ..Described::plain(table.into(), String::new()) }
    }

    fn told(before: &Described, after: &Described) -> String {
        let Drift { changes, needs } = drift(before, after, Certainty::Inferred);
        let told = |change: SchemaChange| {
            let parts = [Some(change.action.name().to_owned()), change.previous_name, change.column];
            join(parts.into_iter().flatten(), " ", |part| part)
        };
        format!("{}; {needs:?}", join(changes, ", ", told))
    }

    #[test]
    fn numbers_tell_a_rename_from_a_drop_and_a_guess_asks_for_a_copy() {
        for (before, after, expected) in [
            ("id#1 a#2", "id#1 a#2", "; Nothing"),
            ("id#1 a#2", "key#1 b#2", "rename_column id key, rename_column a b; Nothing"),
            ("id#1 a#2", "id#1 b#3", "drop_column a, add_column b; Nothing"),
            ("id#1 a#2 b#3", "id#1 b#2 c#3", "rename_column b c, rename_column a b; Nothing"),
            ("id#1 a#2", "id#1 a#3", "drop_column a, add_column a; Everything"),
            ("id#1 a#2 b#3", "id#1 b#2 a#3", "; Everything"),
            ("id#1 a#2", "id#1 a:text#2", "retype_column a; Nothing"),
            ("id a b", "id c b", "rename_column a c; Everything"),
            ("id a b", "id b c", "drop_column a, add_column c; Everything"),
            ("id a", "id b:text", "drop_column a, add_column b; Everything"),
            ("id a b", "id b", "drop_column a; Nothing"),
            ("id#1 a#2", "a#2", "drop_column id, change_key; Nothing"),
        ] {
            assert_eq!(told(&described(before), &described(after)), expected, "{before} to {after}");
        }
    }

    #[test]
    fn a_rewrite_leaves_new_and_retyped_values_unknown() {
        let rewritten = |columns| Described { storage: Some(2), ..described(columns) };
        assert_eq!(told(&described("id#1"), &rewritten("id#1")), "; Nothing");
        assert_eq!(told(&described("id#1"), &rewritten("id:text#1")), "retype_column id; Everything");
        let added = |after| drift(&described("id#1"), &after, Certainty::Inferred).changes.remove(0).fill;
        assert_eq!([added(described("id#1 a#2")), added(rewritten("id#1 a#2"))], [Value::Int(7), Value::Absent]);
    }
}
