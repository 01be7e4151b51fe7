//! The rules of one file: compiling them, and calling their closures.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::fmt::Display;

use freshet_schemas::{Error, QualifiedName, Result};
use rhai::{AST, Dynamic, Engine, EvalAltResult, FuncArgs, ParseError, Position};
use siphasher::sip::SipHasher13;

use crate::rule::{Action, Hook, Rule, Scope};
use crate::rule_functions;
use crate::script::error::{describe, location};
use crate::script::program::Program;
use crate::script::usage::{FileUsage, Parameter, Usage};
use crate::script::{db, lint, sandbox, switch};
use crate::table_rules::TableRules;

/// A compiled rule file. The default has no rules, and passes everything.
#[derive(Default)]
pub struct RuleSet {
    file: String,
    program: Option<Program>,
    rules: Vec<Rule>,
    /// Whether names are put into lower case after the rules. It is a setting, and so is not in the file.
    pub(crate) lowers_names: bool,
}

impl RuleSet {
    /// Compiles and runs the text of a rule file. `file` is the name that errors give it.
    pub fn compile(file: &str, text: &str) -> Result<Self> {
        if text.trim().is_empty() {
            let problem =
                "the file is empty, which could be a save in progress. To pass all changes, write include(\"*\");";
            return Err(Error::usage(problem).at(file));
        }

        let mut engine = sandbox::new_engine(text);
        db::register(&mut engine);
        let registry = rule_functions::register(&mut engine);
        let ast = parse(&mut engine, file, text)?;

        sandbox::reset_limits();
        engine
            .run_ast(&ast)
            .map_err(|error| Error::usage(describe(file, *error, Position::NONE)))?;
        let mut rules = registry.close();
        set_text_hashes(&mut rules, text);
        set_usage(&mut rules, &ast, text);

        let set = Self {
            file: file.to_owned(),
            program: Some(Program::new(engine, ast)),
            rules,
            lowers_names: false,
        };
        set.check_closure_parameters()?;
        Ok(set)
    }

    fn check_closure_parameters(&self) -> Result<()> {
        for rule in self.rules.iter().filter(|rule| rule.closure().is_some()) {
            let (max_arguments, example) = match rule.action {
                Action::Handle(..) => (2, " or two, as in |change, db| db.apply()"),
                Action::Subset(_) | Action::Transform(_) => (1, ", the row"),
                _ => (1, ", as in |change| change.op == \"delete\""),
            };
            if !(1..=max_arguments).any(|count| self.takes_arguments(rule, count)) {
                let problem = format!("the closure must take one argument{example}");
                return Err(Error::usage(self.at(rule, problem)));
            }
        }
        Ok(())
    }

    /// The rules in the order of the file. Other modules refer to a rule by its index in this list.
    pub(crate) fn all(&self) -> &[Rule] {
        &self.rules
    }

    pub(crate) fn rule(&self, index: usize) -> &Rule {
        &self.rules[index]
    }

    pub(crate) fn of_table<'n>(&self, table: &'n QualifiedName) -> TableRules<'_, 'n> {
        TableRules::new(&self.rules, table)
    }

    /// Whether a rule may keep rows or values of some table from passing.
    pub fn may_hide_values(&self) -> bool {
        self.rules.iter().any(Rule::hides)
    }

    /// Whether every row of every table passes as it is, whichever tables there are or have been.
    pub fn passes_all_rows(&self) -> bool {
        let mut has_includes = false;
        let mut includes_all = false;
        for rule in &self.rules {
            let Scope::Tables(pattern) = &rule.scope else { continue };
            if rule.hides() {
                return false;
            }
            if matches!(rule.action, Action::Include(_)) {
                has_includes = true;
                includes_all |= pattern.matches_every_table();
            }
        }
        includes_all || !has_includes
    }

    /// Whether a rule hides the table, or some of its rows or values.
    pub fn hides_part_of(&self, table: &QualifiedName) -> bool {
        self.of_table(table).iter().any(Rule::hides)
    }

    /// Whether a rule without a wildcard hides the table, or some of its rows or values.
    pub fn hides_by_name(&self, table: &QualifiedName) -> bool {
        self.of_table(table)
            .iter()
            .any(|rule| rule.hides() && !rule.has_wildcard())
    }

    /// The place and the call of the first rule that changes a table's name or its columns.
    pub fn first_reshaping_rule(&self) -> Option<String> {
        let rule = self.rules.iter().find(|rule| rule.reshapes())?;
        Some(self.at(rule, &rule.label))
    }

    /// Whether the table passes with all its rows and values, though perhaps under other names.
    pub fn at_most_renames(&self, table: &QualifiedName) -> bool {
        let rules = self.of_table(table);
        !rules.drops_table() && !rules.iter().any(Rule::changes_rows)
    }

    /// Whether the table passes just as it is.
    pub fn leaves_alone(&self, table: &QualifiedName) -> bool {
        self.at_most_renames(table) && !self.of_table(table).iter().any(Rule::renames) && !self.lowers_names
    }

    /// Whether a rule passes only some of the table's changes.
    pub fn filters_rows(&self, table: &QualifiedName) -> bool {
        self.of_table(table).filter().is_some()
    }

    /// A name that the rules have given, as it leaves the stage. Like PostgreSQL, this folds only A to Z.
    pub fn spell(&self, name: &str) -> String {
        if self.lowers_names {
            name.to_ascii_lowercase()
        } else {
            name.to_owned()
        }
    }

    pub fn spell_qualified(&self, name: &QualifiedName) -> QualifiedName {
        QualifiedName::new(self.spell(&name.schema), self.spell(&name.name))
    }

    pub fn has_handler(&self, hook: Hook) -> bool {
        self.rules.iter().any(|rule| rule.handles(hook))
    }

    /// Whether the table has a DML handler.
    pub fn handles_rows(&self, table: &QualifiedName) -> bool {
        self.of_table(table).iter().any(|rule| rule.handles(Hook::Dml))
    }

    pub fn has_renames(&self) -> bool {
        self.rules.iter().any(Rule::renames)
    }

    pub fn has_transforms(&self) -> bool {
        self.rules.iter().any(Rule::is_transform)
    }

    pub fn has_transform_for(&self, table: &QualifiedName) -> bool {
        self.of_table(table).transforms().next().is_some()
    }

    /// A number that changes when the transforms of the table do.
    pub fn transforms_fingerprint(&self, table: &QualifiedName) -> u64 {
        let mut fingerprint = 0_u64;
        for rule in self.of_table(table).transforms() {
            fingerprint = fingerprint.rotate_left(1) ^ rule.text_hash;
        }
        fingerprint
    }

    /// The table patterns of the rules that one of the two sets has and the other lacks. Only rules that decide what
    /// rows look like at a target count.
    pub fn tables_changed_by(&self, newer: &Self) -> BTreeSet<String> {
        let old = self.row_rule_hashes();
        let new = newer.row_rule_hashes();
        old.symmetric_difference(&new)
            .map(|(pattern, _)| pattern.clone())
            .collect()
    }

    fn row_rule_hashes(&self) -> BTreeSet<(String, u64)> {
        let mut hashes = BTreeSet::new();
        for rule in &self.rules {
            if let Scope::Tables(pattern) = &rule.scope
                && !matches!(rule.action, Action::Handle(..) | Action::Allow(_))
            {
                hashes.insert((pattern.to_string(), rule.text_hash));
            }
        }
        hashes
    }

    /// Whether the rule's closure can be called with this many arguments.
    pub(crate) fn takes_arguments(&self, rule: &Rule, count: usize) -> bool {
        let Some((closure, program)) = rule.closure().zip(self.program.as_ref()) else {
            return false;
        };
        program.takes_arguments(closure, count)
    }

    /// Runs the rule's closure. A rule without a closure gives true.
    pub(crate) fn call(&self, rule: &Rule, arguments: impl FuncArgs) -> Result<Dynamic, String> {
        let Some((closure, program)) = rule.closure().zip(self.program.as_ref()) else {
            return Ok(Dynamic::TRUE);
        };
        match program.call(closure, arguments) {
            Ok(answer) => Ok(answer.flatten()),
            Err(error) => Err(self.describe_error(rule, *error)),
        }
    }

    /// Runs the closure of a filter, and returns whether it matches. `()` is no match.
    pub(crate) fn test(&self, rule: &Rule, argument: impl rhai::Variant + Clone) -> Result<bool, String> {
        let answer = self.call(rule, (argument,))?;
        match answer.as_bool() {
            Ok(is_match) => Ok(is_match),
            Err(_) if answer.is_unit() => Ok(false),
            Err(_) => Err(self.wrong_answer(rule, "true or false", &answer)),
        }
    }

    /// Returns the error message for a closure that gave a value of the wrong type.
    pub(crate) fn wrong_answer(&self, rule: &Rule, wanted: &str, answer: &Dynamic) -> String {
        let found = self.program.as_ref().map_or("", |program| program.type_name(answer));
        self.at(
            rule,
            format_args!("the closure must give {wanted}, but gave a value of type {found}"),
        )
    }

    pub(crate) fn describe_error(&self, rule: &Rule, error: EvalAltResult) -> String {
        describe(&self.file, error, rule.position)
    }

    /// Puts the rule's file, line and column before a message.
    pub(crate) fn at(&self, rule: &Rule, problem: impl Display) -> String {
        format!("{}: {problem}", location(&self.file, rule.position))
    }
}

fn parse(engine: &mut Engine, file: &str, text: &str) -> Result<AST> {
    let syntax_error = |ParseError(problem, position)| Error::usage(problem.to_string()).at(location(file, position));
    let mut ast = engine.compile(text).map_err(syntax_error)?;

    let rewritten = switch::rewrite(engine, text).map_err(|problem| Error::usage(problem).at(file))?;
    if let Some(rewritten) = rewritten {
        ast = engine.compile(rewritten).map_err(syntax_error)?;
    }

    if let Some((line, problem)) = lint::first_mistake(text) {
        return Err(Error::usage(problem).at(format_args!("{file}:{line}")));
    }
    Ok(ast)
}

/// Hashes each rule's lines, up to where the next rule starts. Indentation, blank lines and comment lines do not count.
fn set_text_hashes(rules: &mut [Rule], text: &str) {
    let lines: Vec<_> = text.lines().map(str::trim).collect();
    let first_lines: BTreeSet<_> = rules.iter().filter_map(|rule| rule.position.line()).collect();
    for rule in rules {
        // Line numbers start at 1.
        let first_line = rule.position.line().unwrap_or(1);
        let next_rule = first_lines.range(first_line + 1..).next();
        let last_line = next_rule.map_or(lines.len(), |next| next - 1);

        let rule_lines = lines.get(first_line - 1..last_line).unwrap_or_default();
        let code: Vec<_> = rule_lines
            .iter()
            .copied()
            .filter(|line| !line.is_empty() && !line.starts_with("//"))
            .collect();
        rule.text_hash = hash_lines(&code);
    }
}

/// Polls and publishing store what they derive from this, so neither the algorithm nor the bytes may change.
fn hash_lines(lines: &[&str]) -> u64 {
    let mut bytes = (lines.len() as u64).to_le_bytes().to_vec();
    for line in lines {
        bytes.extend(line.bytes());
        bytes.push(0xff);
    }
    SipHasher13::new().hash(&bytes)
}

fn set_usage(rules: &mut [Rule], ast: &AST, text: &str) {
    // Compiling its regular expressions takes much of a short command's time, and only a closure needs them.
    let file_usage = LazyCell::new(|| FileUsage::of(text));
    for rule in rules {
        let Some(closure) = rule.closure() else { continue };
        let parameter = match rule.action {
            Action::Subset(_) | Action::Transform(_) => Parameter::Row,
            _ => Parameter::Change,
        };
        rule.usage = Usage::of(ast, &file_usage, closure, parameter);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_tables_does_not_pass_all_rows() {
        let passes_all = |text: &str| RuleSet::compile("rules.rhai", text).unwrap().passes_all_rows();
        assert!(RuleSet::default().passes_all_rows());
        assert!(passes_all(r#"include("*.*"); exclude_message("*");"#));
        assert!(!passes_all(r#"include("public.*");"#));
        assert!(!passes_all(r#"include("*"); exclude("secret");"#));
    }

    #[test]
    fn a_rule_has_the_hash_that_earlier_releases_have_stored() {
        let text = "transform(\"t\", |row| {\n  // A comment.\n  row.name = \"é\"; row });\n";
        let rules = RuleSet::compile("rules.rhai", text).unwrap();
        assert_eq!(rules.rule(0).text_hash, 15_431_237_751_860_610_043);
    }
}
