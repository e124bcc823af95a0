//! Finds out what a kernel does that matters to whoever calls it from another.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::builtins::{Asks, Builtin};
use super::moved::{Destination, MovedDeclarations};
use super::pointers::PointerUses;
use super::syntax::{
    AddressSpace, Callee, Declared, ExpressionKind, Shape, Span, Statement, StatementKind, SymbolId,
    SymbolKind, Type,
};
use super::variation::may_diverge;
use super::{Reason, Unit, hazards, hoisting, operators};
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
    /// If that is a struct instead, which of its program's.
    pub aggregate: Option<usize>,
    /// Whether it is only ever used as `name[..]`, so that a variable can stand for an element.
    pub only_indexed: bool,
    pub span: Span,
    pub symbol: SymbolId,
}

/// A kernel that is understood, with all that it calls.
pub(crate) struct Kernel {
    /// The item that defines it.
    pub item: usize,
    pub parameters: Vec<Parameter>,
    /// With its braces.
    pub body: Span,
    pub(super) moved: MovedDeclarations,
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
    /// Whether it adds a quotient or a product that a compiler might hoist from a loop, and so not fuse.
    pub may_hoist_addend: bool,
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
    /// Whether it can be launched in work-groups of any shape and size.
    pub fn takes_any_group(&self) -> bool {
        /// A larger work-group multiplies a CPU's need for stack.
        const MOST_PRIVATE_BYTES: u64 = 256;
        self.asks < Asks::Groups && self.private_bytes <= MOST_PRIVATE_BYTES
    }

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
            moved: MovedDeclarations::find(unit, &body.statements),
            asks: Asks::GlobalId,
            cooperates: false,
            synchronizes: false,
            diverges: false,
            nests_barriers: hazards::nests_barriers(unit, item, &items),
            unsteady_product: hazards::unsteady_product(unit, &items),
            may_hoist_addend: hoisting::may_hoist_addend(unit, item, &items),
            loops: false,
            inner_loops: inner_loops(unit, &body.statements),
            has_floats: items.iter().any(|&item| has_floats(unit, item)),
            casts_pointers: false,
            private_bytes: 0,
        };
        if let Some(problem) = items.iter().find_map(|&item| unit.items[item].problem.clone()) {
            return Err(problem);
        }
        for &item in &items {
            kernel.add_variables(unit, item)?;
            kernel.add_code(unit, item)?;
        }
        let uses = PointerUses::count(unit, item);
        for declared in &function.parameters {
            kernel.parameters.push(parameter(unit, declared, &uses)?);
        }
        if kernel.needs_constant_pointers(unit, &items, &uses) {
            return Err("its kernel passes a `constant` pointer on".into());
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
        self.moved.statements(Destination::LocalStruct).next().is_some()
    }

    /// A caller passes `global` pointers for `constant` ones. Only a cast, or a place that holds a `constant`
    /// pointer, could tell them apart.
    fn needs_constant_pointers(
        &self,
        unit: &Unit,
        items: &BTreeSet<usize>,
        uses: &FxHashMap<SymbolId, PointerUses>,
    ) -> bool {
        let may_escape = |parameter: &Parameter| {
            // An array in a struct turns into a pointer unseen.
            let may_cast_field = parameter.element.is_none() && self.casts_pointers;
            may_cast_field || uses.get(&parameter.symbol).is_some_and(|uses| uses.escapes())
        };
        let is_constant = |parameter: &&Parameter| is_constant_pointer(&unit[parameter.symbol].ty);
        if !self.parameters.iter().filter(is_constant).any(may_escape) {
            return false;
        }
        let is_own = |symbol| self.parameters.iter().any(|parameter| parameter.symbol == symbol);
        let symbols = items.iter().flat_map(|&item| unit.items[item].symbols.clone()).map(SymbolId);
        let others = symbols.filter(|&symbol| !is_own(symbol)).map(|symbol| &unit[symbol].ty);
        let fields = unit.aggregates.iter().flatten().map(|field| &field.ty);
        self.casts_pointers || others.chain(fields).any(is_constant_pointer)
    }

    /// Takes in the variables of one item that the kernel uses.
    fn add_variables(&mut self, unit: &Unit, item: usize) -> Result<(), Reason> {
        let symbols = unit.items[item].symbols.clone().map(SymbolId);
        let inner = symbols.filter(|&id| unit[id].kind == SymbolKind::Variable && unit[id].items.is_empty());
        for variable in inner {
            let ty = &unit[variable].ty;
            let is_moved = self.moved.destination_of(variable).is_some();
            match (&ty.shape, ty.space) {
                (Shape::Aggregate { bytes, .. }, AddressSpace::Private) => {
                    self.private_bytes = self.private_bytes.saturating_add(*bytes);
                }
                (Shape::Pointer(target), AddressSpace::Private) => {
                    self.cooperates |= target.space == AddressSpace::Local;
                }
                (_, AddressSpace::Private) | (Shape::Handle, AddressSpace::Global) => {}
                (_, AddressSpace::Local) if is_moved => self.cooperates = true,
                (_, AddressSpace::Constant) if is_moved => {}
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

/// Whether it leads to constant memory, through any number of pointers.
fn is_constant_pointer(ty: &Type) -> bool {
    let Shape::Pointer(target) = &ty.shape else { return false };
    target.space == AddressSpace::Constant || is_constant_pointer(target)
}

fn parameter(
    unit: &Unit,
    declared: &Declared,
    uses: &FxHashMap<SymbolId, PointerUses>,
) -> Result<Parameter, Reason> {
    let symbol = declared.symbol.ok_or("its kernel has a parameter with no name")?;
    let (space, data) = match &unit[symbol].ty.shape {
        Shape::Pointer(target) if target.space == AddressSpace::Local => (Space::Local, &target.shape),
        Shape::Pointer(target) => (Space::Global, &target.shape),
        value => (Space::Value, value),
    };
    let spells = |wanted: &str| unit.tokens[declared.span.clone()].iter().any(|token| &**token == wanted);
    // A copy cannot change the address space that a typedef gives.
    let is_hidden = space != Space::Value && !spells("*") && !spells("[");
    if is_hidden && is_constant_pointer(&unit[symbol].ty) {
        return Err("its kernel hides a `constant` pointer in a typedef".into());
    }
    if space == Space::Value && unit[symbol].token + 1 != declared.span.end {
        return Err(format!("its kernel has an attribute on `{}`", unit.name(symbol)));
    }
    let element = match *data {
        Shape::Number { element, lanes } => Some((element, lanes)),
        _ => None,
    };
    let aggregate = match *data {
        Shape::Aggregate { is_array: false, fields, .. } => fields,
        _ => None,
    };
    Ok(Parameter {
        space,
        element,
        aggregate,
        only_indexed: !is_hidden && uses.get(&symbol).is_none_or(|uses| uses.is_only_indexed()),
        span: declared.span.clone(),
        symbol,
    })
}
