//! Makes the statements that take the target's objects to the source's descriptions. It needs no connection.
//!
//! `order` pairs the objects, and says what goes and in which order. `object` creates, alters or drops one of them.
//! `table`, `column` and `types` do that for the larger kinds, and `access` for owners, privileges and comments.

mod access;
mod column;
mod object;
mod order;
mod table;
mod types;

use std::collections::{BTreeSet, HashMap, HashSet};

use freshet_connector::{SchemaDifference, join};
use freshet_schemas::QualifiedName;

use self::order::{Matching, in_order_of_needs};
use super::description::{Description, Form};

/// Function bodies may name what is created after them.
pub(crate) const UNCHECKED_BODIES: &str = "check_function_bodies = off";

pub(crate) struct TargetFacts {
    pub roles: HashSet<String>,
    /// The roles that whoever runs the statements may give objects to.
    pub possible_owners: HashSet<String>,
    /// The roles whose code may run with the rights of whoever runs the statements.
    pub trusted_roles: Vec<String>,
    pub server_version: i32,
}

pub(crate) enum Purpose<'a> {
    /// The descriptions are all that the two ends have, and a person will run the statements.
    Compare,
    Follow(Following<'a>),
}

/// What apply knows of the rows, when it follows a change.
pub(crate) struct Following<'a> {
    /// Whether the descriptions are all that the source has.
    pub is_whole: bool,
    /// What existing rows hold in an added column, as SQL, by the table's identity and the column's name.
    pub fills: &'a HashMap<(String, String), String>,
    /// Whether a copy is yet to bring rows of one of the tables.
    pub awaits_rows: bool,
    /// The tables of which such a copy will bring every row.
    pub recopied_tables: &'a [QualifiedName],
    /// Whether a delete would make triggers and foreign keys act on other rows.
    pub fires_triggers: bool,
}

/// Statements run in this order, and within a phase in the order of what their objects need.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Release,
    Drop,
    Define,
    Defaults,
    /// This drops what a table has used until now.
    LateDrop,
    Owners,
    /// These need an index or an owner.
    Links,
    Access,
}

pub(crate) struct Statement {
    pub sql: String,
    /// The kind and the name of its object.
    pub subject: String,
    pub fallback: Option<Fallback>,
    phase: Phase,
}

/// What apply does if a statement fails.
pub(crate) struct Fallback {
    /// The beginnings of the SQLSTATEs that it is for.
    pub codes: &'static [&'static str],
    pub statements: Vec<String>,
    pub postponed: Option<Postponed>,
}

/// A clause of `alter table` that must wait for a copy.
#[derive(Clone)]
pub(crate) struct Postponed {
    /// The source's id of the object that it belongs to.
    pub id: String,
    pub table: String,
    pub clause: String,
}

#[derive(Default)]
pub(crate) struct Plan {
    pub statements: Vec<Statement>,
    pub differences: Vec<SchemaDifference>,
    /// Why objects are left as they are, although there are statements for them. Each ends with its remedy.
    pub refusals: Vec<String>,
    /// The differences that there is no statement for, each as a phrase.
    pub obstacles: Vec<String>,
    pub missing_roles: BTreeSet<String>,
    /// The triggers and rules that act on replicas at the source, and are kept from that at the target.
    pub silenced: Vec<String>,
    pub drops_data: bool,
}

impl Plan {
    pub fn notes_on_silenced(&self) -> Vec<String> {
        let note = |label: &String| {
            format!(
                "the {label} is ENABLE ALWAYS or ENABLE REPLICA at the source. At the target it is not, since it would \
                 act on the replicated rows. Make it an ordinary one at the source until the cutover"
            )
        };
        self.silenced.iter().map(note).collect()
    }

    pub fn note_on_roles(&self) -> Option<String> {
        if self.missing_roles.is_empty() {
            return None;
        }
        let roles = join(&self.missing_roles, ", ", |role| role.clone());
        Some(format!(
            "the target lacks the roles {roles}, or its user is no member of them, so what they own or may do is left \
             out. Mend that, and `freshet compare --schema` gives the SQL for the rest"
        ))
    }
}

/// Plans for one object at a time.
struct Planner<'a> {
    facts: &'a TargetFacts,
    purpose: &'a Purpose<'a>,
    plan: Plan,
    /// The label of the present object, and what differs in it so far.
    subject: String,
    aspects: Vec<String>,
    lacks_statement: bool,
}

/// Whatever is in `actual` and not in `wanted` is dropped, and so is any column that only `actual` has.
pub(crate) fn plan(wanted: &[Description], actual: &[Description], facts: &TargetFacts, purpose: &Purpose) -> Plan {
    let mut planner = Planner {
        facts,
        purpose,
        plan: Plan::default(),
        subject: String::new(),
        aspects: Vec::new(),
        lacks_statement: false,
    };
    let wanted: Vec<&Description> = wanted.iter().filter(|object| planner.can_exist(object)).collect();
    let matching = Matching::new(&wanted, actual, &planner);

    for removal in matching.removals() {
        planner.begin(removal.object);
        planner.remove(removal.object, removal.phase);
        if removal.is_listed {
            planner.list(removal.object, "is only at the target");
        }
    }
    for object in in_order_of_needs(wanted.iter().copied(), |object| object.needs.iter().collect()) {
        planner.begin(object);
        planner.converge(object, &matching);
    }

    let mut plan = planner.plan;
    plan.statements.sort_by_key(|statement| statement.phase);
    plan
}

impl Planner<'_> {
    fn begin(&mut self, object: &Description) {
        self.subject = object.label();
        self.aspects.clear();
        self.lacks_statement = false;
    }

    fn converge(&mut self, wanted: &Description, matching: &Matching) {
        if self.following().is_some()
            && self.would_lose_owner(wanted, matching)
            && let Some(refusal) = wanted.owner_refusal(&self.facts.roles, &self.facts.trusted_roles)
        {
            self.plan.refusals.push(refusal);
            return;
        }
        match matching.counterpart(wanted) {
            None => {
                self.create(wanted);
                // Default privileges are nothing but grants, which may all be for roles that the target lacks.
                let is_void = wanted.form == Form::DefaultPrivileges && self.aspects.is_empty();
                if (!matching.lacks_parent_of(wanted) && !is_void) || self.lacks_statement {
                    self.list(wanted, "is missing at the target");
                }
            }
            Some(actual) if matching.is_rebuilt(actual) => {
                self.create(wanted);
                if self.must_rebuild(wanted, actual) {
                    self.list(wanted, "differs in its definition");
                }
            }
            Some(actual) => {
                self.alter(wanted, actual);
                if !self.aspects.is_empty() {
                    let problem = format!("differs in {}", self.aspects.join(", "));
                    self.list(wanted, &problem);
                }
            }
        }
    }

    /// Whether the object would have another owner than the source's.
    fn would_lose_owner(&self, wanted: &Description, matching: &Matching) -> bool {
        let kept = matching
            .counterpart(wanted)
            .filter(|actual| !matching.is_rebuilt(actual));
        let has_owner = kept.is_some_and(|actual| actual.owner == wanted.owner);
        let gets_owner = wanted
            .owner
            .iter()
            .all(|role| self.facts.possible_owners.contains(role));
        !has_owner && !gets_owner
    }

    fn list(&mut self, object: &Description, problem: &str) {
        let mut problem = problem.to_owned();
        if self.lacks_statement {
            self.plan.obstacles.push(format!("the {} {problem}", object.label()));
            problem.push_str(", and Freshet has no SQL for that");
        }
        self.plan.differences.push(SchemaDifference {
            kind: object.address.kind.clone(),
            name: object.identity.clone(),
            problem,
        });
    }

    /// Adds a statement. `aspect` says what differs, in words that follow "differs in".
    fn push(&mut self, phase: Phase, aspect: &str, sql: String) {
        self.push_with(phase, aspect, sql, None);
    }

    fn push_with(&mut self, phase: Phase, aspect: &str, sql: String, fallback: Option<Fallback>) {
        self.note(aspect);
        self.plan.statements.push(Statement {
            sql,
            subject: self.subject.clone(),
            fallback,
            phase,
        });
    }

    /// Notes a difference that there is no statement for.
    fn give_up(&mut self, aspect: &str) {
        self.note(aspect);
        self.lacks_statement = true;
    }

    fn note(&mut self, aspect: &str) {
        if self.aspects.iter().all(|noted| noted != aspect) {
            self.aspects.push(aspect.to_owned());
        }
    }

    fn following(&self) -> Option<&Following<'_>> {
        match self.purpose {
            Purpose::Follow(following) => Some(following),
            Purpose::Compare => None,
        }
    }

    /// Whether all objects of both ends are known, so that one can be dropped with all that depends on it.
    fn sees_everything(&self) -> bool {
        self.following().is_none_or(|following| following.is_whole)
    }

    /// Whether the target has the role. One that it lacks is noted.
    fn has_role(&mut self, role: &str) -> bool {
        let exists = self.facts.roles.contains(role);
        if !exists {
            self.plan.missing_roles.insert(role.to_owned());
        }
        exists
    }

    /// Whether an object can be given to the role. One that it cannot be given to is noted.
    fn can_give_to(&mut self, role: &str) -> bool {
        let is_possible = self.facts.possible_owners.contains(role);
        if !is_possible {
            self.plan.missing_roles.insert(role.to_owned());
        }
        is_possible
    }

    /// A policy and default privileges mean nothing without their roles.
    fn can_exist(&mut self, object: &Description) -> bool {
        match object.form {
            Form::Policy => object.roles.iter().filter(|role| self.has_role(role)).count() > 0,
            Form::DefaultPrivileges => object.owner.iter().all(|role| self.can_give_to(role)),
            _ => true,
        }
    }
}
