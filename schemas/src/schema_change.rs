//! A change to a table's definition. `message.v1.avsc` documents each field.

use crate::{Column, Partition, TableSchema, TypeForm, Value, holds_every_value};

#[derive(Clone, Debug, PartialEq)]
pub struct SchemaChange {
    /// The table after the change, or the last definition of a dropped table.
    pub table: TableSchema,
    pub before: Option<TableSchema>,
    pub action: SchemaAction,
    pub column: Option<String>,
    pub previous_name: Option<String>,
    pub partition: Option<Box<Partition>>,
    /// What existing rows hold in an added column. It is absent if a copy of the table follows to tell.
    pub fill: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SchemaAction {
    CreateTable,
    RenameTable,
    DropTable,
    AddColumn,
    RenameColumn,
    /// The column has another type or expression, or its type has other labels.
    RetypeColumn,
    /// The column takes NULL from now on, is no longer generated, or is in a unique key that has been dropped.
    RelaxColumn,
    DropColumn,
    AddPartition,
    DropPartition,
    ChangeKey,
}

impl SchemaAction {
    /// Every action, in the order of their declaration.
    pub fn all() -> impl Iterator<Item = Self> {
        std::iter::successors(Some(Self::CreateTable), |action| action.following())
    }

    /// Unlike an array, a match does not compile once an action is missing from it.
    fn following(self) -> Option<Self> {
        match self {
            Self::CreateTable => Some(Self::RenameTable),
            Self::RenameTable => Some(Self::DropTable),
            Self::DropTable => Some(Self::AddColumn),
            Self::AddColumn => Some(Self::RenameColumn),
            Self::RenameColumn => Some(Self::RetypeColumn),
            Self::RetypeColumn => Some(Self::RelaxColumn),
            Self::RelaxColumn => Some(Self::DropColumn),
            Self::DropColumn => Some(Self::AddPartition),
            Self::AddPartition => Some(Self::DropPartition),
            Self::DropPartition => Some(Self::ChangeKey),
            Self::ChangeKey => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::CreateTable => "create_table",
            Self::RenameTable => "rename_table",
            Self::DropTable => "drop_table",
            Self::AddColumn => "add_column",
            Self::RenameColumn => "rename_column",
            Self::RetypeColumn => "retype_column",
            Self::RelaxColumn => "relax_column",
            Self::DropColumn => "drop_column",
            Self::AddPartition => "add_partition",
            Self::DropPartition => "drop_partition",
            Self::ChangeKey => "change_key",
        }
    }
}

impl SchemaChange {
    pub fn new(action: SchemaAction, before: Option<&TableSchema>, table: &TableSchema) -> Self {
        Self {
            table: table.clone(),
            before: before.cloned(),
            action,
            column: None,
            previous_name: None,
            partition: None,
            fill: Value::Absent,
        }
    }

    /// Whether all that could be read before the change can still be read. A table's first key counts as an addition,
    /// and so does a wider type.
    pub fn is_addition(&self) -> bool {
        use SchemaAction::{AddColumn, AddPartition, ChangeKey, CreateTable, RelaxColumn, RetypeColumn};
        match self.action {
            CreateTable | AddColumn | RelaxColumn | AddPartition => true,
            ChangeKey => self.before.as_ref().is_some_and(|before| before.key.is_empty()),
            RetypeColumn => self.is_widening(),
            _ => false,
        }
    }

    /// Whether the column's type holds all that it held: it has grown, or its enum has gained labels.
    pub fn is_widening(&self) -> bool {
        let (Some(was), Some(column)) = (self.column_before(), self.column_after()) else {
            return false;
        };
        if self.changes_expression() {
            return false;
        }
        if was.native_type != column.native_type {
            return holds_every_value(&column.native_type, &was.native_type);
        }

        let old_types = self.table_before().labelled_types(was);
        let new_types = self.table.labelled_types(column);
        let mut pairs = old_types.into_iter().zip(new_types);
        pairs.all(|(old, new)| old.labels == new.labels || (new.form == TypeForm::Enum && new.has_labels_of(old)))
    }

    /// Whether a generated column is computed in another way.
    pub fn changes_expression(&self) -> bool {
        let was = self.column_before().and_then(|column| column.generated.as_ref());
        let now = self.column_after().and_then(|column| column.generated.as_ref());
        was.zip(now).is_some_and(|(was, now)| was != now)
    }

    fn retyping_summary(&self, column: &str) -> String {
        let type_name = self.column_after().map(Column::type_name).unwrap_or_default();
        if self.column_before().is_none_or(|was| was.type_name() != type_name) {
            format!("made the column `{column}` {type_name}")
        } else if self.changes_expression() {
            format!("given the column `{column}` another expression")
        } else {
            format!("altered {type_name}, the type of the column `{column}`")
        }
    }

    fn relaxing_summary(&self, column: &str) -> String {
        if self.ends_generation() {
            format!("stopped generating the column `{column}`")
        } else if self.allows_null() {
            format!("let the column `{column}` take NULL")
        } else {
            format!("dropped a unique key on the column `{column}`")
        }
    }

    /// Describes the change for people, in words that follow "the source has".
    pub fn summary(&self) -> String {
        let column = self.column.as_deref().unwrap_or_default();
        let old_name = self.name_before().unwrap_or_default();
        let partition = self
            .partition
            .as_ref()
            .map(|partition| partition.name.to_string())
            .unwrap_or_default();
        match self.action {
            SchemaAction::CreateTable => "created the table".to_owned(),
            SchemaAction::RenameTable => format!("renamed {old_name} to {}", self.table.name),
            SchemaAction::DropTable => "dropped the table".to_owned(),
            SchemaAction::AddColumn => format!("added the column `{column}`"),
            SchemaAction::RenameColumn => format!("renamed the column `{old_name}` to `{column}`"),
            SchemaAction::RetypeColumn => self.retyping_summary(column),
            SchemaAction::RelaxColumn => self.relaxing_summary(column),
            SchemaAction::DropColumn => format!("dropped the column `{column}`"),
            SchemaAction::AddPartition => format!("added the partition {partition}"),
            SchemaAction::DropPartition => format!("dropped or detached the partition {partition}"),
            SchemaAction::ChangeKey => format!("made the key ({})", self.table.key_names().join(", ")),
        }
    }

    /// The column as the change leaves it.
    pub fn column_after(&self) -> Option<&Column> {
        let index = self.table.column_index(self.column.as_ref()?)?;
        Some(&self.table.columns[index])
    }

    /// The column that had the same name as `column_after` before the change.
    pub fn column_before(&self) -> Option<&Column> {
        let before = self.before.as_ref()?;
        let index = before.column_index(&self.column_after()?.name)?;
        Some(&before.columns[index])
    }

    /// The table before the change. If the record does not have that, it is the table after the change.
    pub fn table_before(&self) -> &TableSchema {
        self.before.as_ref().unwrap_or(&self.table)
    }

    /// Whether the column takes NULL, and did not before.
    pub fn allows_null(&self) -> bool {
        let was_nullable = self.column_before().is_some_and(|was| was.nullable);
        !was_nullable && self.column_after().is_some_and(|column| column.nullable)
    }

    /// Whether the change turns a generated column into an ordinary one.
    pub fn ends_generation(&self) -> bool {
        let columns = self.column_before().zip(self.column_after());
        columns.is_some_and(|(was, column)| was.generated.is_some() && column.generated.is_none())
    }

    /// The name that a renamed table or column had before the change.
    pub fn name_before(&self) -> Option<String> {
        match &self.before {
            Some(before) if self.action == SchemaAction::RenameTable => Some(before.name.to_string()),
            _ => self.previous_name.clone(),
        }
    }
}
