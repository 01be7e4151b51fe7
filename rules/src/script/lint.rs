//! What can be said of a script without running it.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;
use rhai::{AST, ASTNode, BinaryExpr, Expr, Module, Stmt};

/// Calls that would silently do something else than they seem to. The group marks the place.
static SLIPS: LazyLock<[(Regex, &str); 2]> = LazyLock::new(|| {
    [
        (
            r"[;{}]\s*(?://.*\n\s*)*([\w.]+\.(?:trim|replace))\([^;{}]*\);",
            "this gives new text and changes nothing. Assign its result, as in row.name = row.name.trim()",
        ),
        (
            r"[^=!<>]=\s*([\w.]+\.(?:clear|crop|make_lower|make_upper|pad|truncate))\(",
            "this works in place and gives (), which is NULL. Leave out the assignment",
        ),
    ]
    .map(|(pattern, problem)| (Regex::new(pattern).expect("the built-in expression is valid"), problem))
});

/// The line of the first slip outside a comment, and what is wrong with it.
pub(crate) fn slip(text: &str) -> Option<(usize, &'static str)> {
    SLIPS.iter().find_map(|(pattern, problem)| {
        let mut before = pattern.captures_iter(text).filter_map(|found| text.get(..found.get(1)?.start()));
        let before = before.find(|before| !before.rsplit('\n').next().is_some_and(|line| line.contains("//")))?;
        Some((before.matches('\n').count() + 1, *problem))
    })
}

/// What a closure does with columns, as far as its own text shows.
#[derive(Default)]
pub(crate) struct Uses {
    pub named: BTreeSet<String>,
    /// Those that stand after `switch`.
    pub switched: Vec<String>,
    edited: Vec<String>,
    /// Whether a filter may treat a row's delete otherwise than its insert.
    pub reads_operation: bool,
    /// Whether the row goes where it cannot be followed, such as into a function.
    escapes: bool,
}

impl Uses {
    /// `place` is that of the function's parameter which is a row, or else a change.
    pub fn of(ast: &AST, function: &str, place: usize, is_row: bool) -> Self {
        let mut uses = Self::default();
        let Some(definition) = ast.iter_fn_def().find(|own| own.name == function && own.params.len() > place) else {
            return uses;
        };
        let mut alone = Module::new();
        alone.set_script_fn(definition.clone());
        AST::new([], alone).walk(&mut |path: &[ASTNode]| {
            if let [outer @ .., ASTNode::Expr(Expr::Variable(variable, ..))] = path
                && variable.1 == definition.params[place]
            {
                uses.add(outer, is_row);
            }
            true
        });
        uses
    }

    pub fn may_edit(&self, column: &str) -> bool {
        self.escapes || self.edited.iter().any(|edited| edited.eq_ignore_ascii_case(column))
    }

    /// Takes one use of the parameter, given the nodes around it.
    fn add(&mut self, outer: &[ASTNode], is_row: bool) {
        let [.., around, ASTNode::Expr(chain @ (Expr::Dot(..) | Expr::Index(..)))] = outer else {
            self.reads_operation = true;
            self.escapes |= !matches!(outer.last(), Some(ASTNode::Stmt(Stmt::Expr(_) | Stmt::Return(..))));
            return;
        };
        let names = names(chain);
        self.reads_operation |=
            !matches!(names.get(1), Some(&("row" | "table" | "schema_name" | "table_name" | "source")));
        let (([_, column, ..], true) | ([_, "row" | "old" | "found", column, ..], false)) = (&*names, is_row) else {
            self.escapes = true;
            return;
        };
        self.named.insert((*column).to_owned());
        let is_bare = links(chain).count() == if is_row { 2 } else { 3 };
        match around {
            ASTNode::Stmt(Stmt::Assignment(sides)) if std::ptr::eq(&sides.1.lhs, *chain) => {
                self.edited.push((*column).to_owned())
            }
            // A method that works in place.
            ASTNode::Stmt(Stmt::Expr(_)) if !is_bare => self.edited.push((*column).to_owned()),
            ASTNode::Stmt(Stmt::Switch(switch, _)) if is_bare && std::ptr::eq(&switch.0, *chain) => {
                self.switched.push((*column).to_owned());
            }
            _ => {}
        }
    }
}

/// The parts of a chain such as `change.row["total"].abs()`.
fn links(chain: &Expr) -> impl Iterator<Item = &Expr> {
    fn split(chain: &Expr) -> Option<&BinaryExpr> {
        if let Expr::Dot(link, ..) | Expr::Index(link, ..) = chain { Some(link) } else { None }
    }
    let rests = std::iter::successors(Some(chain), |rest| Some(&split(rest)?.rhs));
    rests.map(|rest| split(rest).map_or(rest, |link| &link.lhs))
}

/// Its names, up to the first part that is none.
fn names(chain: &Expr) -> Vec<&str> {
    let names = links(chain).enumerate().map_while(|(place, part)| match part {
        Expr::Variable(variable, ..) if place == 0 => Some(variable.1.as_str()),
        Expr::Property(property, _) => Some(property.2.as_str()),
        Expr::StringConstant(text, _) => Some(text.as_str()),
        _ => None,
    });
    names.collect()
}
