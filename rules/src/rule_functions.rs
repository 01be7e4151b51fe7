//! The functions that a rule file calls, and the rules that they register.

use std::any::TypeId;
use std::sync::{Arc, Mutex, PoisonError};

use freshet_schemas::{Kind, NewName};
use rhai::{Array, Dynamic, Engine, FnPtr, NativeCallContext};
use wildmatch::WildMatch;

use crate::cast::{cast, kind_named};
use crate::rule::{Action, Hook, Rule, Scope};
use crate::script::convert::{kind_of, to_value};
use crate::script::error::ScriptResult;
use crate::script::fill::Fill;
use crate::script::time::{Clock, TimeValue};
use crate::script::trace;
use crate::script::usage::Usage;

/// Each rule's count and label are part of a checkpoint, which must fit one message.
const MAX_RULES: usize = 5_000;
const MAX_LABEL_CHARACTERS: usize = 100;

/// Each function is registered for any number of arguments up to this, so that a wrong call gets our own message.
const MAX_ARGUMENTS: usize = 5;

/// Each function's name, and examples of its arguments, separated by ` or `.
const FUNCTIONS: [(&str, &str); 19] = [
    (
        "include",
        r#""public.*" or "public.orders", |change| change.row.total > 0"#,
    ),
    (
        "exclude",
        r#""public.audit_*" or "public.orders", |change| change.op == "delete""#,
    ),
    (
        "include_message",
        r#""orders.*" or "orders.*", |message| message.source == "shop""#,
    ),
    ("exclude_message", r#""debug*" or "*", |message| message.body == """#),
    ("subset", r#""public.customer", |row| row.region == "EU""#),
    (
        "transform",
        r#""public.customer", |row| { row.email = row.email.to_lower(); row }"#,
    ),
    ("keep_columns", r#""public.customer", ["id", "name"]"#),
    ("drop_column", r#""public.customer", "tax_id""#),
    ("allow", r#""public.pay_2026" or "public.customer", "card_type""#),
    ("rename_column", r#""public.customer", "name", "full_name""#),
    (
        "add_column",
        r#""public.customer", "site", "east" or "public.customer", "since", "2026-01-01", "date""#,
    ),
    ("cast_column", r#""public.customer", "id", "text""#),
    ("rename_table", r#""public.customer", "crm.client""#),
    ("rename_schema", r#""public", "crm""#),
    ("conflict_handler", r#""public.customer", |conflict| "incoming""#),
    ("dml_handler", r#""public.customer", |change, db| db.apply()"#),
    (
        "error_handler",
        r#""public.customer", |error, db| error.kind == "row_missing""#,
    ),
    ("ddl_handler", r#""public.*", |change, db| db.apply()"#),
    ("message_handler", r#""*", |message, db| print(message.body)"#),
];

/// Collects the rules while the file runs. It holds `None` afterwards, so that a closure cannot add a rule.
#[derive(Clone)]
pub(crate) struct Registry(Arc<Mutex<Option<Vec<Rule>>>>);

impl Registry {
    /// Returns the rules, and refuses any more.
    pub fn close(self) -> Vec<Rule> {
        let mut rules = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        rules.take().unwrap_or_default()
    }

    fn add(&self, rule: Rule) -> ScriptResult<()> {
        let mut rules = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let rules = rules.as_mut().ok_or("a rule cannot be added from inside a closure")?;
        if rules.len() == MAX_RULES {
            return Err(format!("a file has at most {MAX_RULES} rules. Use patterns").into());
        }
        rules.push(rule);
        Ok(())
    }
}

pub(crate) fn register(engine: &mut Engine) -> Registry {
    let registry = Registry(Arc::new(Mutex::new(Some(Vec::new()))));
    for (name, examples) in FUNCTIONS {
        for count in 0..=MAX_ARGUMENTS {
            let registry = registry.clone();
            let types = vec![TypeId::of::<Dynamic>(); count];
            engine.register_raw_fn(name, types, move |call: NativeCallContext, arguments| {
                let arguments: Vec<_> = arguments.iter().map(|argument| argument.flatten_clone()).collect();
                let scope = parse_scope(name, &arguments)?.ok_or_else(|| wrong_call(name, examples))?;
                let action = parse_action(name, &arguments)?.ok_or_else(|| wrong_call(name, examples))?;
                registry.add(Rule {
                    label: label(name, &arguments),
                    position: call.call_position(),
                    scope,
                    action,
                    usage: Usage::default(),
                    text_hash: 0,
                })
            });
        }
    }

    engine
        .register_type_with_name::<Fill>("value that can only be put into a column")
        .register_fn("commit_time", || fact_of_change(Fill::CommitTime))
        .register_fn("source", || fact_of_change(Fill::Source))
        .register_fn("operation", || fact_of_change(Fill::Operation));
    registry
}

/// The value differs between changes that have the same row.
fn fact_of_change(fill: Fill) -> Fill {
    trace::note_unrepeatable();
    fill
}

fn wrong_call(name: &str, examples: &str) -> String {
    let calls: Vec<_> = examples
        .split(" or ")
        .map(|example| format!("{name}({example})"))
        .collect();
    format!("write {}", calls.join(" or "))
}

fn label(name: &str, arguments: &[Dynamic]) -> String {
    let texts = arguments.iter().take(2).filter(|argument| argument.is_string());
    let quoted: Vec<_> = texts.map(|text| format!("\"{text}\"")).collect();
    let call = format!("{name}({})", quoted.join(", "));
    call.chars().take(MAX_LABEL_CHARACTERS).collect()
}

fn trimmed_text(argument: &Dynamic) -> Option<String> {
    Some(argument.as_immutable_string_ref().ok()?.trim().to_owned())
}

/// Parses the first argument. Returns `None` if it is not text.
fn parse_scope(function: &str, arguments: &[Dynamic]) -> ScriptResult<Option<Scope>> {
    let Some(pattern) = arguments.first().and_then(trimmed_text) else {
        return Ok(None);
    };
    let scope = match function {
        "include_message" | "exclude_message" | "message_handler" => {
            Scope::Subjects(WildMatch::new_case_insensitive(&pattern))
        }
        "rename_schema" => Scope::Tables(format!("{}.*", pattern.trim_end_matches(".*")).parse()?),
        _ => Scope::Tables(pattern.parse()?),
    };
    Ok(Some(scope))
}

/// Parses the arguments after the first. Returns `None` if they are not those of the function.
fn parse_action(function: &str, arguments: &[Dynamic]) -> ScriptResult<Option<Action>> {
    let name_at = |position: usize| trimmed_text(arguments.get(position)?).filter(|name| !name.is_empty());
    let new_name = || name_at(1).map(|name| name.parse::<NewName>()).transpose();
    let closure = || arguments.get(1)?.clone().try_cast::<FnPtr>();
    let handler = |hook| closure().map(|closure| Action::Handle(hook, closure));

    let action = match (function, arguments.len()) {
        ("include" | "include_message", 1) => Some(Action::Include(None)),
        ("exclude" | "exclude_message", 1) => Some(Action::Exclude(None)),
        ("include" | "include_message", 2) => closure().map(|closure| Action::Include(Some(closure))),
        ("exclude" | "exclude_message", 2) => closure().map(|closure| Action::Exclude(Some(closure))),
        ("subset", 2) => closure().map(Action::Subset),
        ("transform", 2) => closure().map(Action::Transform),
        ("keep_columns", 2) => parse_names(&arguments[1]).map(Action::KeepColumns),
        ("drop_column", 2) => name_at(1).map(Action::DropColumn),
        ("allow", 1) => Some(Action::Allow(None)),
        ("allow", 2) => name_at(1).map(|column| Action::Allow(Some(column))),
        ("rename_column", 3) => name_at(1)
            .zip(name_at(2))
            .map(|(from, to)| Action::RenameColumn { from, to }),
        ("add_column", 3 | 4) => {
            let (kind, fill) = parse_fill(&arguments[2], arguments.get(3))?;
            name_at(1).map(|name| Action::AddColumn { name, kind, fill })
        }
        ("cast_column", 3) => {
            let kind = name_at(2).as_deref().map(kind_named).transpose()?;
            name_at(1)
                .zip(kind)
                .map(|(name, kind)| Action::CastColumn { name, kind })
        }
        ("rename_table", 2) => new_name()?.map(Action::RenameTable),
        ("rename_schema", 2) => match new_name()? {
            Some(NewName { schema: None, name }) => Some(Action::RenameSchema(name)),
            _ => None,
        },
        ("conflict_handler", 2) => handler(Hook::Conflict),
        ("dml_handler", 2) => handler(Hook::Dml),
        ("error_handler", 2) => handler(Hook::Error),
        ("ddl_handler", 2) => handler(Hook::Ddl),
        ("message_handler", 2) => handler(Hook::Message),
        _ => None,
    };
    Ok(action)
}

/// Returns `None` unless the argument is an array of one or more texts.
fn parse_names(argument: &Dynamic) -> Option<Vec<String>> {
    let names = argument.read_lock::<Array>().filter(|names| !names.is_empty())?;
    names.iter().map(trimmed_text).collect()
}

/// Parses the value and the optional type of `add_column`, and returns the column's kind and what fills it.
fn parse_fill(value: &Dynamic, type_name: Option<&Dynamic>) -> ScriptResult<(Kind, Fill)> {
    let computed = match value.read_lock::<TimeValue>().and_then(|time| time.clock) {
        Some(Clock::Now) => Some(Fill::Now),
        Some(Clock::Shifted) => return Err("now() cannot be shifted here. Use a transform".into()),
        None => value.clone().try_cast::<Fill>(),
    };
    if let Some(fill) = computed {
        if type_name.is_some() {
            return Err("this value has a type of its own. Use cast_column to change it".into());
        }
        let is_time = matches!(fill, Fill::CommitTime | Fill::Now);
        let kind = if is_time { Kind::TimestampTz } else { Kind::Text };
        return Ok((kind, fill));
    }

    let value_kind = kind_of(value);
    let kind = match type_name {
        Some(name) => kind_named(&name.to_string())?,
        None => value_kind,
    };
    let constant = cast(value_kind, kind, &to_value(value_kind, value)?).ok_or("the constant is not of that type")?;
    Ok((kind, Fill::Constant(constant)))
}
