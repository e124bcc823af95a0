//! Finds out what a kernel does that matters to whoever calls it from another.

use rustc_hash::{FxHashMap, FxHashSet};

use super::builtins::{Asks, Builtin};
use super::syntax::{
    AddressSpace, Callee, Declared, ExpressionKind, Shape, Span, Statement, StatementKind, SymbolId,
    SymbolKind, Type,
};
use super::variation::may_diverge;
use super::{Reason, Unit, hazards, operators};
use crate::types::ElementType;

/// Where a parameter's data is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Space {
    /// Behind a `global` pointer, or a `constant` one that could as well be `global`.
    Global,
    Local,
    /// In the argument itself: a number, struct, image or sampler.
    Value,
}

pub(crate) struct Parameter {
    pub space: Space,
    /// The element type and vector width of the value or of what it points to.
    pub element: Option<(ElementType, usize)>,
    /// Whether it is only ever used as `name[..]`, so that a variable can stand for an element.
    pub only_indexed: bool,
    pub span: Span,
    pub symbol: SymbolId,
}

/// A statement that declares variables in local memory.
pub(crate) struct LocalDeclaration {
    pub span: Span,
    pub variables: Vec<SymbolId>,
}

/// A kernel that is understood, with all that it calls.
pub(crate) struct Kernel {
    /// The item that defines it.
    pub item: usize,
    pub parameters: Vec<Parameter>,
    /// With its braces.
    pub body: Span,
    pub locals: Vec<LocalDeclaration>,
    pub asks: Asks,
    /// Whether its work items share barriers or local memory.
    pub cooperates: bool,
    /// Whether its work items may pass data to each other, by those or by atomics or fences.
    pub synchronizes: bool,
    /// Whether some work items of a group may miss a barrier that others reach.
    pub diverges: bool,
    /// Whether it has a barrier in a loop, a branch or a helper, or after a `return`.
    pub nests_barriers: bool,
    /// A float variable that holds a product which a copy might round differently.
    pub unsteady_product: Option<SymbolId>,
    /// Whether it has a loop, and so may run for any time.
    pub loops: bool,
    /// The `for` of each loop in its own body that has no loop in it and no pragma before it.
    pub inner_loops: Vec<usize>,
    /// Whether it computes with floats. A compiler may round those differently if it knows more, say that a
    /// loop goes round twice, so a copy must be told no more than the kernel was.
    pub has_floats: bool,
    /// Whether it may reach memory as another type than its parameters have.
    pub casts_pointers: bool,
    /// Roughly the bytes of each work item's arrays and structs.
    pub private_bytes: u64,
}

impl Kernel {
    pub fn new(unit: &Unit, name: &str) -> Result<Self, Reason> {
        let (item, function) = unit.find(name).ok_or("its kernel's definition was not found")?;
        let body = function.body.as_ref().expect("a definition has a body");
        let mut items = unit.used_by([item]);
        if items.contains(&item) {
            return Err("its kernel calls itself".into());
        }
        items.insert(item);
        let mut kernel = Self {
            item,
            parameters: Vec::new(),
            body: body.span.clone(),
            locals: Vec::new(),
            asks: Asks::GlobalId,
            cooperates: false,
            synchronizes: false,
            diverges: false,
            nests_barriers: hazards::nests_barriers(unit, item, &items),
            unsteady_product: hazards::unsteady_product(unit, &items),
            loops: false,
            inner_loops: inner_loops(unit, &body.statements),
            has_floats: items.iter().any(|&item| has_floats(unit, item)),
            casts_pointers: false,
            private_bytes: 0,
        };
        if let Some(problem) = items.iter().find_map(|&item| unit.items[item].problem.clone()) {
            return Err(problem);
        }
        kernel.locals =
            body.statements.iter().filter_map(|statement| local_declaration(unit, statement)).collect();
        for &item in &items {
            kernel.add_variables(unit, item)?;
            kernel.add_code(unit, item)?;
        }
        let escaping = escaping_names(unit, item);
        for declared in &function.parameters {
            kernel.parameters.push(parameter(unit, declared, &escaping)?);
        }
        // A caller passes `global` pointers, which only `constant` variables and casts could tell apart.
        let is_own = |symbol| kernel.parameters.iter().any(|parameter| parameter.symbol == symbol);
        let is_passed_on =
            |symbol: SymbolId| is_constant_pointer(&unit[symbol].ty) && escaping.contains(&symbol);
        if kernel.parameters.iter().any(|parameter| is_passed_on(parameter.symbol)) {
            let symbols = items.iter().flat_map(|&item| unit.items[item].symbols.clone()).map(SymbolId);
            let mut others = symbols.filter(|&symbol| !is_own(symbol));
            if kernel.casts_pointers || others.any(|symbol| may_hold_constant_pointer(unit, symbol)) {
                return Err("its kernel passes a `constant` pointer on".into());
            }
        }
        if kernel.cooperates {
            kernel.asks = Asks::Groups;
            kernel.synchronizes = true;
            kernel.diverges = may_diverge(unit, &items);
        }
        Ok(kernel)
    }

    /// Whether it declares variables in local memory.
    pub fn has_locals(&self) -> bool {
        !self.locals.is_empty()
    }

    /// Takes in the variables of one item that the kernel uses.
    fn add_variables(&mut self, unit: &Unit, item: usize) -> Result<(), Reason> {
        let symbols = unit.items[item].symbols.clone().map(SymbolId);
        let inner = symbols.filter(|&id| unit[id].kind == SymbolKind::Variable && unit[id].items.is_empty());
        for variable in inner {
            let ty = &unit[variable].ty;
            let can_move = || self.locals.iter().any(|declaration| declaration.variables.contains(&variable));
            match (&ty.shape, ty.space) {
                (Shape::Aggregate { bytes, .. }, AddressSpace::Private) => {
                    self.private_bytes = self.private_bytes.saturating_add(*bytes);
                }
                (Shape::Pointer(target), AddressSpace::Private) => {
                    self.cooperates |= target.space == AddressSpace::Local;
                }
                (_, AddressSpace::Private) | (Shape::Handle, AddressSpace::Global) => {}
                (_, AddressSpace::Local) if can_move() => self.cooperates = true,
                // Only a kernel may declare these, and a copy is a plain function.
                _ => return Err(format!("its kernel declares `{}`, which cannot move", unit.name(variable))),
            }
        }
        Ok(())
    }

    /// Takes in the calls, casts and loops of one item that the kernel uses.
    fn add_code(&mut self, unit: &Unit, item: usize) -> Result<(), Reason> {
        for expression in unit.expressions_in(item) {
            match &expression.kind {
                ExpressionKind::Call { callee, name, .. } => match *callee {
                    Callee::Builtin(Builtin::Atomic) => self.synchronizes = true,
                    Callee::Builtin(Builtin::Plain) => {
                        self.synchronizes |= unit.tokens[*name].ends_with("mem_fence")
                    }
                    Callee::Builtin(Builtin::Query(query)) => self.asks = self.asks.max(query.asks()),
                    Callee::Builtin(Builtin::Barrier) => self.cooperates = true,
                    Callee::Helper(helper) if unit.definition(helper).is_none() => {
                        return Err(format!(
                            "its kernel calls `{}`, which is only declared",
                            unit.name(helper)
                        ));
                    }
                    _ => {}
                },
                ExpressionKind::Cast(ty, _) => self.casts_pointers |= matches!(ty.shape, Shape::Pointer(_)),
                _ => {}
            }
        }
        let bodies = unit.items[item].function.iter().flat_map(|function| &function.body);
        for statement in bodies.flat_map(|body| &body.statements) {
            statement.walk(&mut |each| self.loops |= repeats(unit, each));
        }
        Ok(())
    }
}

/// `do { ... } while (0)` is how macros make a statement, and no loop.
fn repeats(unit: &Unit, statement: &Statement) -> bool {
    match statement.kind {
        StatementKind::Loop { condition, .. } => condition.is_none_or(|id| unit[id].value != Some(0)),
        StatementKind::Goto => true,
        _ => false,
    }
}

fn has_floats(unit: &Unit, item: usize) -> bool {
    unit.tokens[unit.items[item].span.clone()].iter().any(|token| {
        let is_number = token.starts_with(|c: char| c.is_ascii_digit() || c == '.') && &**token != ".";
        is_number && operators::integer(token).is_none()
            || ["float", "double", "half", "imagef", "imageh"].iter().any(|word| token.contains(word))
            || ["M_", "FLT_", "DBL_"].iter().any(|start| token.starts_with(start))
    })
}

fn inner_loops(unit: &Unit, body: &[Statement]) -> Vec<usize> {
    let has_loop = |statement: &Statement| {
        let mut found = false;
        statement.walk(&mut |each| found |= repeats(unit, each));
        found
    };
    let mut starts = Vec::new();
    for statement in body {
        statement.walk(&mut |each| {
            if &*unit.tokens[each.span.start] == "for"
                && let StatementKind::Block(parts) = &each.kind
                && let [_, Statement { kind: StatementKind::Loop { body, .. }, .. }] = &parts[..]
                && !has_loop(body)
            {
                starts.push(each.span.start);
            }
        });
    }
    starts
}

fn is_constant_pointer(ty: &Type) -> bool {
    matches!(&ty.shape, Shape::Pointer(target) if target.space == AddressSpace::Constant)
}

/// The fields of a struct and the elements of an array are not known, so any might be one.
fn may_hold_constant_pointer(unit: &Unit, symbol: SymbolId) -> bool {
    let ty = &unit[symbol].ty;
    is_constant_pointer(ty) || matches!(ty.shape, Shape::Aggregate { .. }) && ty.space != AddressSpace::Local
}

/// A statement whose variables are all in local memory, if it would mean the same outside its kernel.
fn local_declaration(unit: &Unit, statement: &Statement) -> Option<LocalDeclaration> {
    let StatementKind::Declaration(declared) = &statement.kind else { return None };
    let is_local = |&(variable, initialiser): &(SymbolId, Option<_>)| {
        unit[variable].ty.space == AddressSpace::Local && initialiser.is_none()
    };
    let is_portable = |token: usize| match unit.meanings[token] {
        Some(symbol) if unit[symbol].items.is_empty() => {
            unit[symbol].token == token && unit[symbol].kind == SymbolKind::Variable
        }
        Some(_) => true,
        // A label, a pragma or an array of pointers needs more than the `local` taken out.
        None => {
            !matches!(&*unit.tokens[token], ":" | "*" if !is_product(unit, token))
                && !unit.tokens[token].starts_with('#')
        }
    };
    let moves =
        !declared.is_empty() && declared.iter().all(is_local) && statement.span.clone().all(is_portable);
    let variables = declared.iter().map(|&(variable, _)| variable);
    moves.then(|| LocalDeclaration { span: statement.span.clone(), variables: variables.collect() })
}

/// Whether a token of a declaration lies in the brackets of an array's length.
fn is_product(unit: &Unit, token: usize) -> bool {
    let mut before = unit.tokens[..token].iter().rev().map(|token| &**token);
    before.find(|token| matches!(*token, "[" | "]" | ";" | "{" | "}")) == Some("[")
}

/// The variables that an item uses in any way but to read or write `name[..]`.
fn escaping_names(unit: &Unit, item: usize) -> FxHashSet<SymbolId> {
    // For each variable, its uses less those that only index it.
    let mut other_uses = FxHashMap::<SymbolId, usize>::default();
    let indexed = |kind: &ExpressionKind| match kind {
        ExpressionKind::Index { base, brackets, .. } => match unit[*base].kind {
            ExpressionKind::Name(symbol) => unit.meanings[brackets.start - 1].filter(|&it| it == symbol),
            _ => None,
        },
        _ => None,
    };
    for expression in unit.expressions_in(item) {
        match expression.kind {
            ExpressionKind::Name(symbol) => *other_uses.entry(symbol).or_default() += 1,
            ExpressionKind::AddressOf(operand) => {
                for symbol in unit.parts(operand).iter().filter_map(|part| indexed(&part.kind)) {
                    *other_uses.entry(symbol).or_default() += 1;
                }
            }
            ref other => {
                indexed(other).into_iter().for_each(|symbol| *other_uses.entry(symbol).or_default() -= 1)
            }
        }
    }
    other_uses.into_iter().filter(|&(_, uses)| uses > 0).map(|(symbol, _)| symbol).collect()
}

fn parameter(unit: &Unit, declared: &Declared, escaping: &FxHashSet<SymbolId>) -> Result<Parameter, Reason> {
    let symbol = declared.symbol.ok_or("its kernel has a parameter with no name")?;
    let (space, data) = match &unit[symbol].ty.shape {
        Shape::Pointer(target) if target.space == AddressSpace::Local => (Space::Local, &target.shape),
        Shape::Pointer(target) => (Space::Global, &target.shape),
        value => (Space::Value, value),
    };
    let spells = |wanted: &str| unit.tokens[declared.span.clone()].iter().any(|token| &**token == wanted);
    if space != Space::Value && !spells("*") && !spells("[") {
        return Err("its kernel hides a pointer in a typedef".into());
    }
    if space == Space::Value && unit[symbol].token + 1 != declared.span.end {
        return Err(format!("its kernel has an attribute on `{}`", unit.name(symbol)));
    }
    let element = match *data {
        Shape::Number { element, lanes } => Some((element, lanes)),
        _ => None,
    };
    Ok(Parameter {
        space,
        element,
        only_indexed: !escaping.contains(&symbol),
        span: declared.span.clone(),
        symbol,
    })
}
