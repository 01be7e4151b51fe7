//! What can be said of a script without running it.

use std::sync::LazyLock;

use regex::Regex;
use rhai::{AST, ASTNode, Expr, Module};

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

/// The columns that a function names through its parameter at `place`, which is a row or else a change.
pub(crate) fn columns_named(ast: &AST, function: &str, place: usize, is_row: bool) -> Vec<String> {
    let Some(definition) = ast.iter_fn_def().find(|own| own.name == function && own.params.len() > place) else {
        return Vec::new();
    };
    let (parameter, mut alone, mut columns) = (&definition.params[place], Module::new(), Vec::new());
    alone.set_script_fn(definition.clone());
    AST::new([], alone).walk(&mut |path: &[ASTNode]| {
        if let Some(ASTNode::Expr(chain @ (Expr::Dot(link, ..) | Expr::Index(link, ..)))) = path.last()
            && matches!(&link.lhs, Expr::Variable(variable, ..) if variable.1 == *parameter)
            && let ([_, column, ..], true) | ([_, "row" | "old" | "found", column, ..], false) =
                (&*names(chain), is_row)
        {
            columns.push((*column).to_owned());
        }
        true
    });
    columns.sort();
    columns.dedup();
    columns
}

/// The names in a chain such as `change.row["total"].abs()`, up to the first part that is none.
fn names(mut chain: &Expr) -> Vec<&str> {
    let mut names = Vec::new();
    loop {
        let (part, rest) = match chain {
            Expr::Dot(link, ..) | Expr::Index(link, ..) => (&link.lhs, Some(&link.rhs)),
            last => (last, None),
        };
        names.push(match part {
            Expr::Variable(variable, ..) if names.is_empty() => variable.1.as_str(),
            Expr::Property(property, _) => property.2.as_str(),
            Expr::StringConstant(text, _) => text.as_str(),
            _ => return names,
        });
        let Some(rest) = rest else { return names };
        chain = rest;
    }
}
