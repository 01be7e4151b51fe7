//! The positive and the negative rule set of one file, and what they decide.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use freshet_schemas::{Change, Fault, Pattern, QualifiedName, Result, Transaction};
use rhai::{AST, Dynamic, Engine, EvalAltResult, FnPtr, NativeCallContext, Position};

use crate::engine::{Outcome, sandbox};
use crate::view::ChangeView;

struct Rule {
    includes: bool,
    pattern: Pattern,
    condition: Option<FnPtr>,
    position: Position,
}

/// The default passes everything.
#[derive(Default)]
pub struct RuleSet {
    file: String,
    script: Option<(Engine, AST)>,
    rules: Vec<Rule>,
}

impl RuleSet {
    /// `file` names the text in errors.
    pub fn compile(file: &str, text: &str) -> Result<Self> {
        if text.trim().is_empty() {
            let problem =
                "the file is empty, which could be a save in progress. To pass all changes, write include(\"*\");";
            return Err(Fault::usage(problem).at(file));
        }
        let registered = Arc::new(Mutex::new(Some(Vec::new())));
        let mut engine = sandbox();
        for (name, includes) in [("include", true), ("exclude", false)] {
            let registered = registered.clone();
            let add = move |call: NativeCallContext, pattern: &str, condition: Option<FnPtr>| -> Outcome<()> {
                let rule = Rule { includes, pattern: pattern.parse()?, condition, position: call.call_position() };
                let mut registered = registered.lock().unwrap_or_else(PoisonError::into_inner);
                registered.as_mut().ok_or("a rule cannot be added from inside a closure")?.push(rule);
                Ok(())
            };
            let add_plain = add.clone();
            engine.register_fn(name, move |call: NativeCallContext, pattern: &str| add_plain(call, pattern, None));
            engine.register_fn(name, move |call: NativeCallContext, pattern: &str, condition: FnPtr| {
                add(call, pattern, Some(condition))
            });
        }
        let ast = engine.compile(text).map_err(|error| Fault::usage(error.0.to_string()).at(place(file, error.1)))?;
        engine.run_ast(&ast).map_err(|error| Fault::usage(describe(file, *error, Position::NONE)))?;
        let rules = registered.lock().unwrap_or_else(PoisonError::into_inner).take().unwrap_or_default();
        for rule in &rules {
            let called = |name: &str| rule.condition.as_ref().is_some_and(|condition| condition.fn_name() == name);
            let captured = rule.condition.as_ref().map_or(0, |condition| condition.curry().len());
            let mut forms = ast.iter_functions().filter(|function| called(function.name)).peekable();
            if forms.peek().is_some() && !forms.any(|function| function.params.len() == captured + 1) {
                let problem = "the closure must take one argument, as in |change| change.op == \"delete\"";
                return Err(Fault::usage(problem).at(place(file, rule.position)));
            }
        }
        Ok(Self { file: file.to_owned(), script: Some((engine, ast)), rules })
    }

    /// Whether any of the rules at these indexes matches.
    fn any_matches(&self, indexes: &[usize], view: &ChangeView) -> Result<bool> {
        for rule in indexes.iter().map(|&index| &self.rules[index]) {
            let (Some(condition), Some((engine, ast))) = (&rule.condition, &self.script) else { return Ok(true) };
            let answer: Dynamic = condition
                .call(engine, ast, (view.clone(),))
                .map_err(|error| Fault::passing(describe(&self.file, *error, rule.position)))?;
            match answer.as_bool() {
                Ok(true) => return Ok(true),
                Ok(false) => {}
                Err(_) if answer.is_unit() => {}
                Err(found) => {
                    let problem = format!("the closure must give true or false, but gave a value of type {found}");
                    return Err(Fault::passing(problem).at(place(&self.file, rule.position)));
                }
            }
        }
        Ok(false)
    }

    fn plan(&self, table: &QualifiedName) -> Plan {
        let applying = |includes: bool| {
            let applies = |rule: &Rule| rule.includes == includes && rule.pattern.matches(table);
            (0..self.rules.len()).filter(|&index| applies(&self.rules[index])).collect::<Vec<_>>()
        };
        let always = |indexes: &[usize]| indexes.iter().any(|&index| self.rules[index].condition.is_none());
        let (excludes, includes) = (applying(false), applying(true));
        let all_included = always(&includes) || !self.rules.iter().any(|rule| rule.includes);
        if always(&excludes) || (!all_included && includes.is_empty()) {
            Plan::Drop
        } else if all_included && excludes.is_empty() {
            Plan::Pass
        } else {
            Plan::Ask { excludes, includes: (!all_included).then_some(includes) }
        }
    }
}

fn place(file: &str, position: Position) -> String {
    match (position.line(), position.position()) {
        (Some(line), column) => format!("{file}:{line}:{}", column.unwrap_or(1)),
        (None, _) => file.to_owned(),
    }
}

/// The innermost cause, at the innermost position that Rhai knows.
fn describe(file: &str, mut error: EvalAltResult, outer: Position) -> String {
    let position = error.take_position().or_else(outer);
    match error {
        EvalAltResult::ErrorInFunctionCall(_, _, inner, _) => describe(file, *inner, position),
        EvalAltResult::ErrorRuntime(thrown, _) => format!("{}: {thrown}", place(file, position)),
        error => format!("{}: {error}", place(file, position)),
    }
}

/// What the rules mean for one table, worked out once.
enum Plan {
    Pass,
    Drop,
    Ask { excludes: Vec<usize>, includes: Option<Vec<usize>> },
}

/// A rule set at work.
#[derive(Default)]
pub struct Filter {
    rules: Arc<RuleSet>,
    plans: HashMap<QualifiedName, Plan>,
}

impl Filter {
    /// Changes to `rules` unless they are the ones in use. Call it between transactions.
    pub fn adopt(&mut self, rules: Arc<RuleSet>) {
        if !Arc::ptr_eq(&self.rules, &rules) {
            *self = Self { rules, plans: HashMap::new() };
        }
    }

    /// Whether `run` can fail.
    pub fn has_closures(&self) -> bool {
        self.rules.rules.iter().any(|rule| rule.condition.is_some())
    }

    /// Whether no change of the table can pass, whatever its values.
    pub fn drops_table(&self, table: &QualifiedName) -> bool {
        matches!(self.rules.plan(table), Plan::Drop)
    }

    /// The change, if it passes. An error is a closure that failed, which neither drops nor passes it.
    pub fn run(&mut self, transaction: &Transaction, change: Change) -> Result<Option<Change>> {
        let Some(table) = change.table().filter(|_| !self.rules.rules.is_empty()) else { return Ok(Some(change)) };
        let plan = match self.plans.get(&table.name) {
            Some(plan) => plan,
            None => self.plans.entry(table.name.clone()).or_insert(self.rules.plan(&table.name)),
        };
        let (excludes, includes) = match plan {
            Plan::Pass => return Ok(Some(change)),
            Plan::Drop => return Ok(None),
            Plan::Ask { excludes, includes } => (excludes, includes),
        };
        let table = table.clone();
        let view = ChangeView::new(change, transaction);
        let passes = || -> Result<bool> {
            Ok(!self.rules.any_matches(excludes, &view)?
                && includes.as_ref().map_or(Ok(true), |includes| self.rules.any_matches(includes, &view))?)
        };
        let passes = passes().map_err(|fault| {
            let at = format!("a change of {} at position {}", table.name, transaction.position);
            Fault::passing(format!("{fault} (for {at}). Mend the rule file"))
        })?;
        Ok(passes.then(|| view.into_change()))
    }
}
