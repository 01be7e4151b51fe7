//! Keeps a table's statements by the shape of the sets that they write, so that their SQL is built only once.

use std::sync::{Arc, Mutex, PoisonError};

use freshet_connector::target::{Action, RowSet, Side};
use freshet_schemas::Value;

/// The updates of a wide table can have very many shapes.
const MAX_SHAPES: usize = 8;

/// All that the clauses of a statement take from its set.
#[derive(PartialEq, Eq)]
pub(super) struct Shape {
    action: Action,
    columns: Vec<ColumnShape>,
}

#[derive(PartialEq, Eq)]
struct ColumnShape {
    has_old: bool,
    has_new: bool,
    is_null_key: bool,
    is_changed: bool,
}

impl Shape {
    pub fn of(set: &RowSet, key: &[usize]) -> Self {
        let first = &set.rows[0];
        let shape_of = |column: usize| ColumnShape {
            has_old: first.value(Side::Old, column).is_present(),
            has_new: first.value(Side::New, column).is_present(),
            is_null_key: key.contains(&column) && *first.value(set.locating_side(), column) == Value::Null,
            is_changed: false,
        };
        let mut columns: Vec<_> = (0..set.table.columns.len()).map(shape_of).collect();
        for column in set.changed(key) {
            columns[column].is_changed = true;
        }
        Self {
            action: set.action,
            columns,
        }
    }
}

/// A statement without its values.
pub(super) struct Template {
    pub sql: Arc<str>,
    /// The columns whose values are its parameters, after the first.
    pub inputs: Vec<(Side, usize)>,
    /// For each input, whether the statement takes it in the column's own type and not as text.
    pub in_binary: Vec<bool>,
}

/// The templates of one table, the oldest first.
#[derive(Default)]
pub(super) struct Templates(Mutex<Vec<(Shape, Arc<Template>)>>);

impl Templates {
    pub fn get(&self, shape: &Shape) -> Option<Arc<Template>> {
        let templates = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (_, template) = templates.iter().find(|(known, _)| known == shape)?;
        Some(template.clone())
    }

    pub fn insert(&self, shape: Shape, template: Template) {
        let mut templates = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        templates.retain(|(known, _)| *known != shape);
        if templates.len() == MAX_SHAPES {
            templates.remove(0);
        }
        templates.push((shape, Arc::new(template)));
    }
}

#[cfg(test)]
mod tests {
    use freshet_schemas::{Column, Kind, QualifiedName, RowChange, Table};

    use super::*;

    fn shape_of_update(old: [Value; 3], new: [Value; 3]) -> Shape {
        let columns = ["id", "a", "b"].map(|name| Column::new(name, Kind::Integer, "integer"));
        let name = QualifiedName::new("public", "t");
        let table = Arc::new(Table::new(name, "postgres", columns.to_vec(), vec![0]));
        let change = RowChange::update(&table, old.to_vec(), new.to_vec());
        Shape::of(&RowSet::of(&change), &[0])
    }

    #[test]
    fn a_template_serves_only_the_sets_that_need_the_same_clauses() {
        use Value::{Absent, Int, Null};
        let templates = Templates::default();
        let template = Template {
            sql: "update".into(),
            inputs: Vec::new(),
            in_binary: Vec::new(),
        };
        templates.insert(shape_of_update([1, 0, 0].map(Int), [1, 5, 0].map(Int)), template);
        let serves = |old, new| templates.get(&shape_of_update(old, new)).is_some();

        assert!(serves([2, 3, 4].map(Int), [Int(2), Null, Int(4)]));
        assert!(!serves([1, 0, 0].map(Int), [1, 0, 5].map(Int)));
        assert!(!serves([1, 0, 0].map(Int), [1, 5, 5].map(Int)));
        assert!(!serves([Int(1), Absent, Int(0)], [1, 5, 0].map(Int)));
        assert!(!serves([1, 0, 0].map(Int), [Int(1), Int(5), Absent]));
        assert!(!serves([Null, Int(0), Int(0)], [Null, Int(5), Int(0)]));
    }
}
