//! The clauses that statements are made of, and the arrays of the values that those clauses name.

use std::borrow::Cow;

use freshet_connector::quote;
use freshet_connector::target::{Action, Cause, RowSet, Side};
use freshet_schemas::{Kind, Value};

use super::encoding::{Array, BinaryColumn};
use super::query::{BuildResult, Query, Text, printed, target_column};
use crate::catalog::Attribute;
use crate::constants::DIALECT;
use crate::target::fit::silent_change;
use crate::target::shapes::Template;
use crate::target::table::TargetTable;
use crate::types::ColumnType;
use crate::values::{in_microseconds, to_text};

/// A relation has at most 1,600 columns. The old and new values of a wide table can be more, and are subscripted.
const MAX_UNNESTED: usize = 1_500;

pub(super) struct Builder<'a> {
    table: &'a TargetTable,
    set: &'a RowSet<'a>,
    /// The columns whose values the clauses so far have named, in the order of the parameters.
    inputs: Vec<(Side, usize)>,
}

impl<'a> Builder<'a> {
    pub fn new(table: &'a TargetTable, set: &'a RowSet<'a>) -> Self {
        Self {
            table,
            set,
            inputs: Vec::new(),
        }
    }

    /// SQL for one of the source's values, which the caller must cast. It adds the column to the parameters if need be.
    fn input(&mut self, side: Side, column: usize) -> String {
        let place = match self.inputs.iter().position(|input| *input == (side, column)) {
            Some(place) => place,
            None => {
                self.inputs.push((side, column));
                self.inputs.len() - 1
            }
        };
        if place < MAX_UNNESTED {
            format!("d.p{place}")
        } else {
            format!("(${}::text[])[d.n]", place + 2)
        }
    }

    /// SQL for one of the source's values, in the type of the target's column.
    pub fn value(&mut self, side: Side, column: usize) -> BuildResult<String> {
        let text = self.input(side, column);
        let attribute = self.table.attribute(column)?;
        let ColumnType { plain, sized, .. } = &attribute.column_type;
        if !self.may_round_unseen(column, attribute) {
            return Ok(format!("{text}::{plain}"));
        }
        // If the server would round the value, it is given a text that it refuses.
        Ok(format!(
            "(case when {text}::{sized} = {text}::{plain} then '' else 'would be rounded: ' end || {text})::{plain}"
        ))
    }

    /// Whether the values must be checked. Even in the source's type, a rule can give a decimal too many digits.
    fn may_not_fit(&self, column: usize, attribute: &Attribute) -> bool {
        let ColumnType { kind, scale, .. } = attribute.column_type;
        !self.is_like_source(column, attribute) || scale.is_some() && kind == Kind::Decimal
    }

    /// Whether only the server can tell if a value fits.
    pub fn may_round_unseen(&self, column: usize, attribute: &Attribute) -> bool {
        let ColumnType { kind, plain, sized, .. } = &attribute.column_type;
        matches!(kind, Kind::Array | Kind::Interval) && sized != plain && !self.is_like_source(column, attribute)
    }

    /// Whether the column has the type that its values come from, so that all fit unless a rule has changed them.
    fn is_like_source(&self, column: usize, attribute: &Attribute) -> bool {
        self.set.table.dialect == DIALECT
            && self.set.table.columns[column].native_type == attribute.column_type.declared
    }

    /// The condition that the target's value equals the source's, in a form that can use the key's index.
    pub fn equals(&mut self, side: Side, column: usize) -> BuildResult<String> {
        let attribute = self.table.attribute(column)?;
        let stored = target_column(attribute);
        let text = self.input(side, column);
        if self.table.destination.key_is_unique {
            Ok(self.table.relation.lookup(attribute, &stored, &text))
        } else {
            Ok(self.table.relation.comparison(attribute, &stored, "=", &text))
        }
    }

    /// The conditions that the target's row has the key of the source's, and is not softly deleted.
    pub fn same_key(&mut self) -> BuildResult<Vec<String>> {
        let side = self.set.locating_side();
        let mut conditions = Vec::new();
        for &column in &self.table.destination.key {
            if self.is_null_key(column) {
                conditions.push(format!("{} is null", target_column(self.table.attribute(column)?)));
            } else {
                conditions.push(self.equals(side, column)?);
            }
        }
        if let Some(flag) = self.table.deleted_flag() {
            conditions.push(format!("t.{flag} is not true"));
        }
        Ok(conditions)
    }

    /// A row with NULL in its key comes in a set of its own, so the first row tells.
    fn is_null_key(&self, column: usize) -> bool {
        let side = self.set.locating_side();
        (side == Side::Old || self.table.destination.key_takes_null)
            && *self.set.rows[0].value(side, column) == Value::Null
    }

    /// Each compared column, with the condition that the target's row holds its old value.
    pub fn comparisons(&mut self) -> BuildResult<Vec<(usize, String)>> {
        let Self { table, set, .. } = *self;
        let mut comparisons = Vec::new();
        for column in set.compared(&table.destination) {
            if table.attribute(column)?.generated.is_none() {
                comparisons.push((column, self.same_old_value(column)?));
            }
        }
        Ok(comparisons)
    }

    fn same_old_value(&mut self, column: usize) -> BuildResult<String> {
        let attribute = self.table.attribute(column)?;
        let column_type = &attribute.column_type;
        let stored = column_type.without_domain(&target_column(attribute));
        let old = self.input(Side::Old, column);
        let plain = format!("{old}::{}", column_type.plain);
        let sized = format!("{old}::{}", column_type.sized);
        let (stored, old) = match column_type.kind {
            Kind::Text => (format!("{stored} collate \"C\""), plain),
            Kind::Boolean | Kind::Integer | Kind::Bytes | Kind::Uuid => (stored, plain),
            Kind::Date | Kind::Time | Kind::Timestamp | Kind::TimestampTz => (stored, sized),
            // Without a key, 1.0 and 1.00 are two rows.
            Kind::Decimal | Kind::Float if !self.table.destination.key.is_empty() => (stored, sized),
            // These have no equality, like json, or a loose one, like box.
            _ => (format!("({}) collate \"C\"", printed(&stored)), printed(&sized)),
        };
        Ok(format!("{stored} is not distinct from {old}"))
    }

    /// The condition that `t` is the one row which `d` changes, as the source last saw it, and meets `conditions` too.
    pub fn matching_row(&mut self, mut conditions: Vec<String>) -> BuildResult<String> {
        conditions.extend(self.same_key()?);
        conditions.extend(self.comparisons()?.into_iter().map(|(_, same)| same));
        let condition = if conditions.is_empty() {
            "true".to_owned()
        } else {
            conditions.join(" and ")
        };

        let TargetTable { destination, rows, .. } = self.table;
        let is_unique = destination.key_is_unique && !destination.key.iter().any(|&key| self.is_null_key(key));
        if is_unique || self.set.action == Action::Upsert {
            return Ok(condition);
        }
        let first = format!("select t.tableoid, t.ctid from {rows} t, d where {condition} limit 1");
        Ok(format!("(t.tableoid, t.ctid) = ({first})"))
    }

    /// The query for the source's rows whose key the target lacks.
    pub fn absent_rows(&mut self) -> BuildResult<String> {
        // The `offset` keeps this a lookup for each row, for the reason that `Relation::lookup` gives.
        let fence = if self.table.destination.key_is_unique {
            " offset 0"
        } else {
            ""
        };
        let same_key = self.same_key()?.join(" and ");
        let rows = &self.table.rows;
        Ok(format!(
            "select * from d where not exists (select from {rows} t where {same_key}{fence})"
        ))
    }

    /// The columns that a new row is given values for.
    pub fn inserted(&self) -> BuildResult<Vec<(usize, &'a Attribute)>> {
        let mut columns = Vec::new();
        for column in self.set.present(Side::New) {
            let attribute = self.table.attribute(column)?;
            if attribute.generated.is_none() {
                columns.push((column, attribute));
            }
        }
        Ok(columns)
    }

    pub fn insert(&mut self, from: &str) -> BuildResult<String> {
        let mut names = Vec::new();
        let mut values = Vec::new();
        for (column, attribute) in self.inserted()? {
            names.push(quote(&attribute.name));
            values.push(self.value(Side::New, column)?);
        }
        if let Some(flag) = self.table.deleted_flag() {
            names.push(flag);
            values.push("false".to_owned());
        }
        let names = if names.is_empty() {
            String::new()
        } else {
            format!("({})", names.join(", "))
        };
        Ok(format!(
            "insert into {} {names} overriding system value select {} from {from}",
            self.table.name,
            values.join(", ")
        ))
    }

    /// `returning` is the clause that ends the statement, and may be empty.
    pub fn delete(&mut self, returning: &str) -> BuildResult<String> {
        let condition = self.matching_row(Vec::new())?;
        let rows = &self.table.rows;
        Ok(match self.table.deleted_flag() {
            Some(flag) => format!("update {rows} t set {flag} = true from d where {condition}{returning}"),
            None => format!("delete from {rows} t using d where {condition}{returning}"),
        })
    }

    /// `returning` is as for [`Self::delete`].
    pub fn update(&mut self, returning: &str) -> BuildResult<String> {
        let Self { table, set, .. } = *self;
        let mut assignments = Vec::new();
        // An update cannot set these columns, so it matches only a row that already has their new values.
        let mut same_identities = Vec::new();
        for column in set.changed(&table.destination.key) {
            let attribute = table.attribute(column)?;
            if attribute.always_identity {
                same_identities.push(self.equals(Side::New, column)?);
            } else if attribute.generated.is_none() {
                let value = self.value(Side::New, column)?;
                assignments.push(format!("{} = {value}", quote(&attribute.name)));
            }
        }

        let rows = &table.rows;
        let condition = self.matching_row(same_identities)?;
        if assignments.is_empty() {
            return Ok(format!("select d.n from {rows} t, d where {condition}"));
        }
        let assignments = assignments.join(", ");
        Ok(format!(
            "update {rows} t set {assignments} from d where {condition}{returning}"
        ))
    }

    /// The values of a column, as the texts that the target's column reads.
    pub fn texts(&self, side: Side, column: usize) -> BuildResult<Vec<Option<Text<'a>>>> {
        let attribute = self.table.attribute(column)?;
        let Attribute { name, column_type, .. } = attribute;
        let is_checked = side == Side::New && self.may_not_fit(column, attribute);
        let loses_nanoseconds = self.table.destination.may_cut_nanoseconds.contains(&column);

        let mut texts = Vec::with_capacity(self.set.rows.len());
        for value in self.set.rows.iter().map(|row| row.value(side, column)) {
            let shortened = match value {
                Value::Text(text) if loses_nanoseconds => in_microseconds(column_type.kind, text),
                _ => None,
            };
            let text = match shortened {
                Some(text) => Some(Cow::Owned(text.into_bytes())),
                None => to_text(column_type.kind, value),
            };
            if is_checked
                && let Some(text) = &text
                && let Some(harm) = silent_change(column_type, value, text)
            {
                let problem = format!("the column {name} is {}, which would {harm}", column_type.declared);
                return Err(Cause::InvalidValue.because(problem));
            }
            texts.push(text.map(Text));
        }
        Ok(texts)
    }

    /// Returns `None` if all values of the column must go as text.
    pub fn binary_column(&self, side: Side, column: usize) -> Option<BinaryColumn<'a>> {
        let attribute = self.table.attribute(column).ok()?;
        let is_checked = side == Side::New && self.may_not_fit(column, attribute);
        BinaryColumn::new(&attribute.column_type, is_checked)
    }

    /// The array of each unnested input, or `None` for one that must go as text.
    ///
    /// All are filled in one pass. The rows lie all over memory, and to fetch one costs more than to encode it.
    fn binary_arrays(&self) -> BuildResult<Vec<Option<Array>>> {
        let mut arrays: Vec<Option<(BinaryColumn, Array)>> = Vec::new();
        for &(side, column) in self.inputs.iter().take(MAX_UNNESTED) {
            // These are text in binary too. JSON that is not valid must fail only if its row is written.
            let is_text = matches!(self.table.attribute(column)?.column_type.kind, Kind::Text | Kind::Json);
            let encoder = self.binary_column(side, column).filter(|_| !is_text);
            arrays.push(encoder.map(|encoder| (encoder, Array::with_capacity(self.set.rows.len()))));
        }
        for row in &self.set.rows {
            for (slot, &(side, column)) in arrays.iter_mut().zip(&self.inputs) {
                let Some((encoder, array)) = slot else { continue };
                let added = array.add_in_binary(encoder, row.value(side, column));
                if added.is_none() {
                    *slot = None;
                }
            }
        }
        Ok(arrays.into_iter().map(|slot| slot.map(|(_, array)| array)).collect())
    }

    /// The statement's parameters, and for each input whether it goes in binary.
    fn parameters(&self) -> BuildResult<(Vec<Array>, Vec<bool>)> {
        let mut parameters = Vec::with_capacity(self.inputs.len() + 1);
        parameters.push(Array::numbers(self.set.rows.len()));
        let mut in_binary = Vec::with_capacity(self.inputs.len());
        let mut binary_arrays = self.binary_arrays()?.into_iter();
        for &(side, column) in &self.inputs {
            let binary = binary_arrays.next().flatten();
            in_binary.push(binary.is_some());
            parameters.push(match binary {
                Some(array) => array,
                None => Array::of_texts(&self.texts(side, column)?),
            });
        }
        Ok((parameters, in_binary))
    }

    /// Gathers the values for the statement of an earlier set with the same shape. Returns `None` if that takes a
    /// column in another form than these values need.
    pub fn fill(mut self, template: &Template) -> BuildResult<Option<Query>> {
        self.inputs.clone_from(&template.inputs);
        let (parameters, in_binary) = self.parameters()?;
        if in_binary != template.in_binary {
            return Ok(None);
        }
        Ok(Some(Query {
            sql: template.sql.clone(),
            parameters,
            has_one_plan: self.table.has_one_plan(),
        }))
    }

    /// Puts the definition of `d` before `rest`, and gathers the values.
    pub fn finish(self, rest: &str) -> BuildResult<Query> {
        let (query, _) = self.finish_with_template(rest)?;
        Ok(query)
    }

    /// Does what [`Self::finish`] does, and also returns what [`Self::fill`] needs.
    pub fn finish_with_template(self, rest: &str) -> BuildResult<(Query, Template)> {
        let has_one_plan = self.table.has_one_plan();
        // In the select list, unlike in FROM, the elements are not stored first.
        let unnest = |number: usize, element: &str| {
            if has_one_plan {
                format!("unnest(${number}::{element}[])")
            } else {
                // The subselect hides the number of rows, which a kept plan does not know either. Knowing it, the
                // planner would scan the whole table for each batch.
                format!("unnest((select ${number}::{element}[]))")
            }
        };

        let (parameters, in_binary) = self.parameters()?;
        let mut columns = vec![format!("{} as n", unnest(1, "int"))];
        for (place, &(_, column)) in self.inputs.iter().enumerate().take(MAX_UNNESTED) {
            let element = if in_binary[place] {
                self.table.attribute(column)?.column_type.plain.as_str()
            } else {
                "text"
            };
            columns.push(format!("{} as p{place}", unnest(place + 2, element)));
        }
        let template = Template {
            sql: format!("with d as (select {}){rest}", columns.join(", ")).into(),
            inputs: self.inputs,
            in_binary,
        };
        let query = Query {
            sql: template.sql.clone(),
            parameters,
            has_one_plan,
        };
        Ok((query, template))
    }
}
