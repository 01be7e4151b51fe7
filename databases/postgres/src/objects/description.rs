//! One object as `describe.sql` gives it. The names of the fields are those in the source's log and in the records.
//!
//! Names in the fields `name` and `schema`, in an address and of roles are bare. All other texts are SQL.

use std::collections::HashSet;

use freshet_connector::quote;
use freshet_schemas::QualifiedName;
use serde::{Deserialize, Serialize};

/// What an object is. Objects are created in this order, as far as what they need allows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Form {
    Schema,
    Extension,
    Collation,
    Enum,
    Range,
    Composite,
    Domain,
    Routine,
    /// A kind that Freshet can compare and drop, but not create.
    #[default]
    Other,
    Sequence,
    Table,
    DomainCheck,
    View,
    MaterializedView,
    Check,
    /// A primary key, a unique constraint or an exclusion constraint.
    Key,
    Index,
    ForeignKey,
    Statistics,
    Trigger,
    Rule,
    Policy,
    DefaultPrivileges,
}

/// How `pg_get_object_address` finds an object, on any server.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Address {
    pub kind: String,
    pub names: Vec<String>,
    pub arguments: Vec<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Description {
    /// The oids of its catalog and of itself. They mean something only in its own database.
    pub id: String,
    pub form: Form,
    pub address: Address,
    /// Its whole name, as most statements take it: `public.f(integer)`, `audit on public.orders`.
    pub identity: String,
    pub schema: Option<String>,
    pub name: String,
    /// The relation that it belongs to.
    pub on: Option<String>,
    /// The domain that it is a check of.
    pub domain: Option<String>,
    /// The table that it is or belongs to, by the name under which the rows travel.
    pub table: Option<QualifiedName>,
    pub server_version: i32,

    /// The ids of what must exist before it, and of what only its columns' defaults need.
    pub needs: Vec<String>,
    pub default_needs: Vec<String>,
    /// Whether it comes and goes with something else, as a partition's index or an identity's sequence does.
    pub is_implied: bool,
    /// Whether rows can keep it from being created.
    pub checks_rows: bool,

    pub owner: Option<String>,
    pub grants: Vec<Grant>,
    /// The privileges on a new object of its kind.
    pub first_grants: Vec<Grant>,
    pub comment: Option<String>,

    /// What the server prints for it: a whole statement, or the part that is special to its kind. For a table, that is
    /// the partition key.
    pub definition: Option<String>,
    /// What is compared in place of the definition, where that has parts which can be altered, or is not known.
    pub shape: Option<String>,
    /// What `create or replace` cannot change of a routine, or the commands that a policy is for.
    pub signature: Option<String>,
    /// The expressions in the definition, and the `from` list or the routine's parameters that they refer to.
    pub expressions: Vec<String>,
    pub scope: Option<String>,
    /// Storage options, each as `name=value`.
    pub options: Vec<String>,

    pub columns: Vec<ColumnDescription>,
    pub is_unlogged: bool,
    pub of_type: Option<String>,
    pub parents: Vec<String>,
    pub bound: Option<String>,
    pub method: Option<String>,
    pub has_row_security: bool,
    pub forces_row_security: bool,
    pub clustered_on: Option<String>,
    pub replica_identity: Option<String>,

    /// Of a routine.
    pub is_security_definer: bool,
    /// Of an extension.
    pub version: Option<String>,
    /// Of an enum.
    pub labels: Vec<Numbered>,
    /// These two are of a domain.
    pub default: Option<String>,
    pub not_null: bool,
    /// These two are of a sequence.
    pub range: [i64; 2],
    pub owned_by: Option<String>,
    /// The names of all indexes of an index's table.
    pub siblings: Vec<String>,
    /// These four are of a constraint. Only a foreign key involves partitions.
    pub involves_partitions: bool,
    pub is_not_valid: bool,
    pub deferral: Option<String>,
    pub index_id: Option<String>,
    /// When a trigger or a rule fires, as the catalog's letter.
    pub firing: Option<char>,
    /// Of a policy.
    pub roles: Vec<String>,
    /// The target of a statistics object.
    pub statistics: Option<i32>,
}

/// A column of a relation, or a field of a composite type.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct ColumnDescription {
    pub number: i64,
    pub name: String,
    #[serde(rename = "type")]
    pub type_name: String,
    /// The type without its length or precision.
    pub base_type: String,
    /// The catalog's `typcategory`.
    pub category: char,
    pub collation: Option<String>,
    pub not_null: bool,
    /// From PostgreSQL 18 on, NOT NULL is a constraint with a name.
    pub not_null_name: Option<String>,
    /// The default, or the expression of a generated column.
    pub default: Option<String>,
    /// It is `stored` or `virtual`.
    pub generated: Option<String>,
    pub identity: Option<Identity>,
    pub is_inherited: bool,
    /// Whether the table does not declare it as well.
    pub is_only_inherited: bool,
    pub statistics: Option<i32>,
    /// The catalog's letters for its storage, and for that of its type.
    pub storage: char,
    pub first_storage: char,
    pub compression: Option<String>,
    pub options: Vec<String>,
    pub comment: Option<String>,
    pub grants: Vec<Grant>,
}

#[derive(Clone, Deserialize)]
pub(crate) struct Identity {
    /// It is `always` or `by default`.
    pub when: String,
    /// The name and the settings of its sequence.
    pub sequence: String,
}

/// A label or a column, with a number that it keeps when it is renamed.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Numbered {
    pub number: i64,
    pub name: String,
}

#[derive(Clone, Deserialize)]
pub(crate) struct Grant {
    /// `None` stands for the object's owner.
    pub role: Option<String>,
    pub privilege: String,
    pub is_grantable: bool,
}

impl Description {
    /// What makes it the same object at both ends.
    pub fn key(&self) -> (&str, &str) {
        (&self.address.kind, &self.identity)
    }

    /// Its kind and its name, for people.
    pub fn label(&self) -> String {
        format!("{} {}", self.address.kind, self.identity)
    }

    /// Its kind and its name, as `alter`, `drop` and `comment on` take them.
    pub fn reference(&self) -> String {
        if let Some(domain) = &self.domain {
            return format!("constraint {} on domain {domain}", quote(&self.name));
        }
        let keyword = match self.address.kind.as_str() {
            "table constraint" => "constraint",
            "statistics object" => "statistics",
            "foreign-data wrapper" => "foreign data wrapper",
            // `aggregate` would need a star for an empty list of arguments.
            "aggregate" => "routine",
            "user mapping" => {
                return format!(
                    "user mapping for {}",
                    self.identity.replacen(" on server ", " server ", 1)
                );
            }
            kind => kind,
        };
        format!("{keyword} {}", self.identity)
    }

    /// The start of a statement that alters the table or the domain that it belongs to.
    pub fn alter_parent(&self) -> String {
        match &self.domain {
            Some(domain) => format!("alter domain {domain}"),
            None => format!("alter table {}", self.on.as_deref().unwrap_or_default()),
        }
    }

    /// Its name with its schema. For a key, that is also the name of its index.
    pub fn qualified_name(&self) -> String {
        let schema = self.schema.as_deref().unwrap_or_default();
        format!("{}.{}", quote(schema), quote(&self.name))
    }

    pub fn definition(&self) -> &str {
        self.definition.as_deref().unwrap_or_default()
    }

    pub fn has_shape_of(&self, other: &Self) -> bool {
        let shape = self.shape.as_ref().or(self.definition.as_ref());
        let other_shape = other.shape.as_ref().or(other.definition.as_ref());
        self.form == other.form && self.on == other.on && shape == other_shape
    }

    pub fn column(&self, name: &str) -> Option<&ColumnDescription> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub fn is_constraint(&self) -> bool {
        matches!(
            self.form,
            Form::Check | Form::Key | Form::ForeignKey | Form::DomainCheck
        )
    }

    /// Whether those who use it get its owner's rights. `roles` are those whose privileges count.
    fn lends_rights(&self, roles: &HashSet<String>) -> bool {
        let uses_invoker = |option: &String| {
            let value = option.strip_prefix("security_invoker=");
            matches!(value, Some("true" | "on" | "yes" | "1"))
        };
        let is_for_others = |grant: &Grant| grant.role.as_ref().is_some_and(|role| roles.contains(role));
        let mut grants = self
            .grants
            .iter()
            .chain(self.columns.iter().flat_map(|column| &column.grants));
        match self.form {
            Form::Routine => self.is_security_definer,
            Form::View => !self.options.iter().any(uses_invoker) && grants.any(is_for_others),
            _ => false,
        }
    }

    /// Whether it is an untrusted role's code, which under another owner would pass for trusted. A materialized view
    /// is refreshed as its owner. No expression can call a procedure or a trigger's function.
    pub fn is_untrusted_code(&self, trusted: &[String]) -> bool {
        let is_code = match self.form {
            Form::Routine => self.address.kind != "procedure" && self.signature.as_deref() != Some(" trigger"),
            Form::MaterializedView => true,
            _ => false,
        };
        is_code && self.owner.iter().any(|owner| !trusted.contains(owner))
    }

    /// Says why it must not be created under another owner, and what to do. Returns `None` if it may be.
    pub fn owner_refusal(&self, roles: &HashSet<String>, trusted: &[String]) -> Option<String> {
        let owner = self.owner.as_deref()?;
        let (cause, alternative) = if self.lends_rights(roles) {
            (
                format!("runs with the rights of its owner {owner}, and at the target it would have those of"),
                "give it another owner at the source",
            )
        } else if self.is_untrusted_code(trusted) {
            (
                format!("is code of the role {owner}, and at the target it would pass for that of"),
                "add the role to this apply's `trusted_roles`",
            )
        } else {
            return None;
        };
        Some(format!(
            "the {} {cause} Freshet's user. Create the role {owner} there and make that user a member of it, or \
             {alternative}",
            self.label()
        ))
    }

    pub fn all_needs(&self) -> impl Iterator<Item = &String> {
        self.needs.iter().chain(&self.default_needs)
    }
}

impl ColumnDescription {
    pub fn has_type_of(&self, other: &Self) -> bool {
        self.type_name == other.type_name && self.collation == other.collation
    }

    pub fn type_with_collation(&self) -> String {
        match &self.collation {
            Some(collation) => format!("{} collate {collation}", self.type_name),
            None => self.type_name.clone(),
        }
    }
}
