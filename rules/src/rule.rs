//! One rule: what it applies to, and what it does.

use freshet_schemas::{Kind, NewName, Pattern, QualifiedName};
use rhai::{FnPtr, Position};
use wildmatch::WildMatch;

use crate::identifiers::contains_name;
use crate::script::fill::Fill;
use crate::script::usage::Usage;

pub(crate) struct Rule {
    /// The call that made the rule, without its closure or constant, which could hold a secret.
    pub label: String,
    pub position: Position,
    pub scope: Scope,
    pub action: Action,
    /// What the rule's closure does with columns. It is empty for a rule without a closure.
    pub usage: Usage,
    /// A hash of the rule's lines, by which an edit of the rule is noticed.
    pub text_hash: u64,
}

pub(crate) enum Scope {
    Tables(Pattern),
    /// The subjects of user messages.
    Subjects(WildMatch),
}

pub(crate) enum Action {
    Include(Option<FnPtr>),
    Exclude(Option<FnPtr>),
    Subset(FnPtr),
    Transform(FnPtr),
    KeepColumns(Vec<String>),
    DropColumn(String),
    /// Lets the named column through, or else the whole table, though it may hold what another rule hides.
    Allow(Option<String>),
    RenameColumn {
        from: String,
        to: String,
    },
    AddColumn {
        name: String,
        kind: Kind,
        fill: Fill,
    },
    CastColumn {
        name: String,
        kind: Kind,
    },
    RenameTable(NewName),
    RenameSchema(String),
    Handle(Hook, FnPtr),
}

/// The event that a handler is called for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    Conflict,
    Ddl,
    Dml,
    Error,
    Message,
}

impl Rule {
    pub fn matches_table(&self, table: &QualifiedName) -> bool {
        matches!(&self.scope, Scope::Tables(pattern) if pattern.matches(table))
    }

    pub fn matches_subject(&self, subject: &str) -> bool {
        matches!(&self.scope, Scope::Subjects(pattern) if pattern.matches(subject))
    }

    pub fn has_wildcard(&self) -> bool {
        match &self.scope {
            Scope::Tables(pattern) => pattern.has_wildcard(),
            Scope::Subjects(_) => true,
        }
    }

    pub fn closure(&self) -> Option<&FnPtr> {
        match &self.action {
            Action::Include(closure) | Action::Exclude(closure) => closure.as_ref(),
            Action::Subset(closure) | Action::Transform(closure) | Action::Handle(_, closure) => Some(closure),
            _ => None,
        }
    }

    /// Whether the rule has a closure that decides which changes pass.
    pub fn is_filter(&self) -> bool {
        matches!(
            self.action,
            Action::Exclude(Some(_)) | Action::Include(Some(_)) | Action::Subset(_)
        )
    }

    pub fn is_transform(&self) -> bool {
        matches!(self.action, Action::Transform(_))
    }

    pub fn is_handler(&self) -> bool {
        matches!(self.action, Action::Handle(..))
    }

    pub fn handles(&self, hook: Hook) -> bool {
        matches!(self.action, Action::Handle(handled, _) if handled == hook)
    }

    /// Whether the rule is of a kind that keeps rows or values from leaving the stage.
    pub fn hides(&self) -> bool {
        let removes = matches!(
            self.action,
            Action::Exclude(None) | Action::DropColumn(_) | Action::KeepColumns(_)
        );
        removes || self.is_filter() || self.is_transform()
    }

    pub fn drops_columns(&self) -> bool {
        matches!(self.action, Action::DropColumn(_) | Action::KeepColumns(_))
    }

    /// Whether the rule changes a table's name or its columns, and not only its rows.
    pub fn reshapes(&self) -> bool {
        use Action::{AddColumn, CastColumn, DropColumn, KeepColumns, RenameColumn, RenameSchema, RenameTable};
        matches!(
            self.action,
            KeepColumns(_)
                | DropColumn(_)
                | RenameColumn { .. }
                | AddColumn { .. }
                | CastColumn { .. }
                | RenameTable(_)
                | RenameSchema(_)
        )
    }

    /// Whether the target may get other rows or values than the source has.
    pub fn changes_rows(&self) -> bool {
        let reshapes = matches!(self.action, Action::AddColumn { .. } | Action::CastColumn { .. });
        reshapes || self.hides() || self.handles(Hook::Dml)
    }

    pub fn renames(&self) -> bool {
        matches!(
            self.action,
            Action::RenameColumn { .. } | Action::RenameTable(_) | Action::RenameSchema(_)
        )
    }

    /// The columns that the rule drops or masks by name.
    pub fn secret_columns(&self) -> Vec<&str> {
        match &self.action {
            Action::DropColumn(column) => vec![column],
            Action::Transform(_) => self.usage.masked.iter().map(String::as_str).collect(),
            _ => Vec::new(),
        }
    }

    /// Whether the rule fails on a table that lacks this column.
    pub fn needs_column(&self, column: &str) -> bool {
        match &self.action {
            Action::DropColumn(dropped) => !self.has_wildcard() && dropped.eq_ignore_ascii_case(column),
            Action::KeepColumns(kept) => !self.has_wildcard() && contains_name(kept, column),
            Action::Transform(_) if contains_name(&self.usage.edited, column) => true,
            _ => contains_name(&self.usage.named, column),
        }
    }
}
