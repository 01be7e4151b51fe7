//! A compiled file, whose closures are called once or twice for every row.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};

use rhai::{AST, ASTNode, Caches, Dynamic, Engine, EvalContext, Expr, FnPtr, FuncArgs, Scope};

use super::error::ScriptResult;
use super::sandbox::reset_limits;
use super::{row_view, trace};

static NEXT_PROGRAM_ID: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// The functions that the program with this id has looked up. `FnPtr::call` would look for each again.
    static RESOLVED: Cell<Option<(u64, Caches)>> = const { Cell::new(None) };
}

pub(crate) struct Program {
    engine: Engine,
    ast: AST,
    id: u64,
}

impl Program {
    pub fn new(mut engine: Engine, ast: AST) -> Self {
        let mut properties = BTreeSet::new();
        ast.walk(&mut |path: &[ASTNode]| {
            if let Some(ASTNode::Expr(Expr::Property(property, _))) = path.last() {
                properties.insert(property.2.clone());
            }
            true
        });
        for name in &properties {
            row_view::register_column(&mut engine, name);
        }

        Self {
            engine,
            ast,
            id: NEXT_PROGRAM_ID.fetch_add(1, Ordering::Relaxed),
        }
    }

    pub fn call(&self, closure: &FnPtr, arguments: impl FuncArgs) -> ScriptResult<Dynamic> {
        // A closure may change the variables that it has captured, and so may others.
        if closure.is_curried() {
            trace::note_unrepeatable();
        }
        let mut values = closure.curry().to_vec();
        arguments.parse(&mut values);

        let mut caches = match RESOLVED.take() {
            Some((id, caches)) if id == self.id => caches,
            _ => Caches::new(),
        };
        let mut scope = Scope::new();
        let mut global = self.engine.new_global_runtime_state();
        global.lib.push(self.ast.shared_lib().clone());

        reset_limits();
        let mut context = EvalContext::new(&self.engine, &mut global, &mut caches, &mut scope, None);
        let answer = context.call_fn_raw(closure.fn_name(), false, false, &mut Vec::from_iter(&mut values));
        RESOLVED.set(Some((self.id, caches)));
        answer
    }

    /// Whether the closure can be called with this many arguments, besides the variables that it captures.
    pub fn takes_arguments(&self, closure: &FnPtr, count: usize) -> bool {
        let parameters = closure.curry().len() + count;
        let mut functions = self.ast.iter_functions();
        functions.any(|function| function.name == closure.fn_name() && function.params.len() == parameters)
    }

    /// The name of a value's type, as a script's author knows it.
    pub fn type_name(&self, value: &Dynamic) -> &str {
        self.engine.map_type_name(value.type_name())
    }
}
