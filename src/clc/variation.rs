//! Finds what a kernel's values and control flow depend on, such as the work item or the data in memory.
//!
//! A value *varies* if it may depend on the cause in question. Variables and functions are marked as varying
//! until nothing changes, without regard to the order of assignments, so each errs toward varying.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;

use super::builtins::{Builtin, Query, has_second_result};
use super::operators::integer;
use super::syntax::{
    AddressSpace, Callee, Expression, ExpressionId, ExpressionKind, Function, Shape, Statement,
    StatementKind, SymbolId, SymbolKind, Unit,
};

/// A value passes along one more assignment in each sweep at least. Past this many, the answer is yes.
const MAX_SWEEPS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Cause {
    /// Which of a group's work items it is.
    WorkItem,
    Data,
    /// Anything that no compiler knows, if it is told the kernel's constant arguments and unrolls its loops.
    RunTime,
}

/// What in a kernel may depend on the contents of memory.
pub(crate) struct DataDependence {
    /// How often a loop goes round, or where an access lands that is not plainly in a buffer.
    pub has_loops_or_indices: bool,
    /// Which arm of an `if` or a `switch` is taken.
    pub has_branches: bool,
    /// Anything at all about which accesses are made, and where.
    pub has_accesses: bool,
}

struct Analysis<'u> {
    unit: &'u Unit,
    cause: Cause,
    /// The variables, and the functions whose results, may vary.
    varying: FxHashSet<SymbolId>,
    /// The functions that have a barrier or call one that has.
    waiting: FxHashSet<SymbolId>,
    /// The loops that work items may leave at different times, by their first tokens.
    uneven_loops: FxHashSet<usize>,
    has_uneven_branch: bool,
    diverges: bool,
    /// Whether it has a `goto`, or did not settle. Any answer may then be yes.
    is_lost: bool,
}

/// Why only some work items may be at a point of a function.
#[derive(Clone, Copy, Default)]
struct Missing {
    /// They took another arm of a branch that is still open.
    branched: bool,
    broke: bool,
    continued: bool,
    returned: bool,
}

impl Missing {
    fn any(self) -> bool {
        self.branched || self.broke || self.continued || self.returned
    }
}

/// Whether some work items of a group might reach a barrier that others miss. The specification forbids
/// that, yet a GPU lets it pass when the others leave the kernel. They would not leave a generated kernel
/// that goes on after the call.
pub(super) fn may_diverge(unit: &Unit, items: &BTreeSet<usize>) -> bool {
    let analysis = Analysis::of(unit, items, Cause::WorkItem, []);
    analysis.diverges || analysis.is_lost
}

/// Tells whether an expression may differ among the work items of a group. It errs toward yes.
pub(super) fn varies_by_item<'u>(
    unit: &'u Unit,
    items: &BTreeSet<usize>,
) -> impl Fn(ExpressionId) -> bool + use<'u> {
    let analysis = Analysis::of(unit, items, Cause::WorkItem, []);
    move |id| analysis.varies(id)
}

impl Unit {
    pub(super) fn may_be_floating(&self, id: ExpressionId) -> bool {
        self.parts(id).iter().any(|part| is_floating(self, part))
    }
}

/// Whether a compiler could work out a floating product, quotient or function, if it knew every parameter but
/// the `unknown` ones and unrolled every loop. It would round that otherwise than the device does.
pub(super) fn may_fold_floats(
    unit: &Unit,
    kernel: usize,
    unknown: impl IntoIterator<Item = SymbolId>,
) -> bool {
    let mut items = unit.used_by([kernel]);
    items.insert(kernel);
    let analysis = Analysis::of(unit, &items, Cause::RunTime, unknown);
    let is_name = |part: &Expression| matches!(part.kind, ExpressionKind::Name(_));
    let folds = |operands: &[ExpressionId]| {
        let parts = || operands.iter().flat_map(|&operand| unit.parts(operand));
        // What has only literals is worked out in the kernel as it is written too.
        parts().any(is_name)
            && parts().any(|part| is_floating(unit, part))
            && !operands.iter().any(|&operand| analysis.varies(operand))
    };
    let mut expressions = items.iter().flat_map(|&item| unit.expressions_in(item));
    expressions.any(|expression| match expression.kind {
        ExpressionKind::Binary("*" | "/", left, right)
        | ExpressionKind::Assignment { target: left, operator: Some("*" | "/"), value: right } => {
            folds(&[left, right])
        }
        ExpressionKind::Call { callee: Callee::Builtin(Builtin::Plain), name, ref arguments } => {
            let factors = arguments.get(..2).filter(|_| &*unit.tokens[name] == "mad");
            folds(factors.unwrap_or(arguments))
        }
        _ => false,
    })
}

/// Whether an expression may bring a float into those around it.
fn is_floating(unit: &Unit, expression: &Expression) -> bool {
    let holds_floats = |mut ty| {
        while let Some(element) = unit.field(ty, "") {
            ty = element;
        }
        match ty.shape {
            Shape::Number { element, .. } => element.is_float(),
            Shape::Aggregate { .. } => true,
            _ => false,
        }
    };
    match expression.kind {
        ExpressionKind::Literal(token) => integer(&unit.tokens[token]).is_none(),
        ExpressionKind::Name(symbol) | ExpressionKind::Call { callee: Callee::Helper(symbol), .. } => {
            holds_floats(&unit[symbol].ty)
        }
        ExpressionKind::Cast(ref ty, _) => holds_floats(ty),
        ExpressionKind::Call { name, .. } => {
            ["float", "double"].iter().any(|ty| unit.tokens[name].contains(ty))
        }
        ExpressionKind::Other => {
            ["M_", "FLT_", "DBL_"].iter().any(|start| unit.tokens[expression.token].starts_with(start))
        }
        _ => false,
    }
}

impl DataDependence {
    /// `kernel` is the item that defines it.
    pub fn of(unit: &Unit, kernel: usize) -> Self {
        let mut items = unit.used_by([kernel]);
        items.insert(kernel);
        let analysis = Analysis::of(unit, &items, Cause::Data, []);
        let expressions = || items.iter().flat_map(|&item| unit.expressions_in(item));
        let has_indices = expressions().any(|expression| analysis.moves_access(expression));
        let has_loops_or_indices = analysis.is_lost || has_indices || !analysis.uneven_loops.is_empty();
        let steers_access = |expression: &Expression| match expression.kind {
            ExpressionKind::Index { base, index, .. } => {
                analysis.varies(index) || analysis.is_moved_pointer(base)
            }
            ExpressionKind::Conditional { condition, yes, no } => {
                analysis.varies(condition) && (has_access(unit, yes) || has_access(unit, no))
            }
            ExpressionKind::Binary("&&" | "||", left, right) => {
                analysis.varies(left) && has_access(unit, right)
            }
            _ => false,
        };
        Self {
            has_loops_or_indices,
            has_accesses: has_loops_or_indices
                || analysis.has_uneven_branch
                || expressions().any(steers_access),
            has_branches: analysis.is_lost || analysis.has_uneven_branch,
        }
    }
}

fn has_access(unit: &Unit, id: ExpressionId) -> bool {
    unit.parts(id).iter().any(|part| {
        matches!(
            part.kind,
            ExpressionKind::Index { .. } | ExpressionKind::Dereference(_) | ExpressionKind::Call { .. }
        )
    })
}

/// The private variables that a pointer may change.
fn untracked_variables(unit: &Unit, item: usize) -> impl Iterator<Item = SymbolId> {
    let aggregates = unit.items[item].symbols.clone().map(SymbolId).filter(|&symbol| {
        unit[symbol].kind == SymbolKind::Variable && matches!(unit[symbol].ty.shape, Shape::Aggregate { .. })
    });
    aggregates.chain(unit.addressed_in(item)).filter(|&symbol| unit[symbol].ty.space == AddressSpace::Private)
}

impl<'u> Analysis<'u> {
    /// `items` holds a kernel and all that it uses. The `given` variables vary from the start.
    fn of(
        unit: &'u Unit,
        items: &BTreeSet<usize>,
        cause: Cause,
        given: impl IntoIterator<Item = SymbolId>,
    ) -> Self {
        // A compiler sees through pointers to private variables.
        let untracked = items
            .iter()
            .filter(|_| cause != Cause::RunTime)
            .flat_map(|&item| untracked_variables(unit, item));
        let mut analysis = Analysis {
            unit,
            cause,
            varying: untracked.chain(given).collect(),
            waiting: FxHashSet::default(),
            uneven_loops: FxHashSet::default(),
            has_uneven_branch: false,
            diverges: false,
            is_lost: false,
        };
        for _ in 0..MAX_SWEEPS {
            let known = analysis.facts();
            for function in items.iter().filter_map(|&item| unit.items[item].function.as_ref()) {
                let statements = function.body.iter().flat_map(|body| &body.statements);
                statements
                    .fold(Missing::default(), |missing, each| analysis.statement(function, each, missing));
            }
            if analysis.facts() == known {
                return analysis;
            }
        }
        Analysis { is_lost: true, ..analysis }
    }

    /// Whether the base of an index is a pointer that varies. A row of an array of arrays is spelt like a
    /// value in memory, but is none.
    fn is_moved_pointer(&self, base: ExpressionId) -> bool {
        let is_array = self.unit.type_of(base).is_some_and(|ty| !matches!(ty.shape, Shape::Pointer(_)));
        !is_array && self.varies(base)
    }

    /// Whether an access to private, local or constant memory may land in a place that varies.
    fn moves_access(&self, expression: &Expression) -> bool {
        let is_buffer = |id: ExpressionId| match self.unit[id].kind {
            ExpressionKind::Name(symbol) => {
                matches!(&self.unit[symbol].ty.shape, Shape::Pointer(target) if target.space == AddressSpace::Global)
            }
            _ => false,
        };
        match &expression.kind {
            ExpressionKind::Index { base, .. } if is_buffer(*base) => false,
            ExpressionKind::Index { base, index, .. } => self.varies(*index) || self.is_moved_pointer(*base),
            ExpressionKind::Dereference(address) => self.varies(*address),
            ExpressionKind::Call { callee: Callee::Builtin(builtin), name, arguments } => {
                // The access in `&a[i]` is an expression of its own.
                let is_apart = |id: ExpressionId| matches!(self.unit[id].kind, ExpressionKind::AddressOf(_));
                let moves = |&id: &ExpressionId| !is_apart(id) && self.is_moved_pointer(id);
                let varies = |&id: &ExpressionId| self.varies(id);
                match &*self.unit.tokens[*name] {
                    name if name.starts_with("vstore") => arguments.iter().skip(1).any(varies),
                    name if name.starts_with("vload") || name.starts_with("async_") => {
                        arguments.iter().any(varies)
                    }
                    name if has_second_result(name) => arguments.last().is_some_and(moves),
                    _ => *builtin == Builtin::Atomic && arguments.first().is_some_and(moves),
                }
            }
            _ => false,
        }
    }

    fn facts(&self) -> usize {
        self.varying.len() + self.waiting.len() + self.uneven_loops.len()
    }

    /// Takes who may be missing before a statement, and returns who may be after it.
    fn statement(&mut self, function: &Function, statement: &Statement, before: Missing) -> Missing {
        let mut after = before;
        match &statement.kind {
            StatementKind::Nothing => {}
            StatementKind::Expression(id) => _ = self.evaluate(function, *id, before),
            StatementKind::Declaration(variables) => {
                for &(variable, initialiser) in variables {
                    if initialiser.is_some_and(|id| self.evaluate(function, id, before)) {
                        self.varying.insert(variable);
                    }
                }
            }
            StatementKind::Block(inner) => {
                after = inner.iter().fold(before, |missing, each| self.statement(function, each, missing));
            }
            StatementKind::If { condition, arms } => {
                after.branched |= self.branch_on(function, *condition, before);
                after = arms.iter().fold(after, |missing, arm| self.statement(function, arm, missing));
                after.branched = before.branched;
            }
            StatementKind::Switch { subject, body } => {
                after.branched |= self.branch_on(function, *subject, before);
                after = self.statement(function, body, after);
                after = Missing { branched: before.branched, broke: before.broke, ..after };
            }
            StatementKind::Loop { condition, step, body, .. } => {
                let mut inside = before;
                inside.branched |= self.uneven_loops.contains(&statement.span.start);
                let ends_unevenly = condition.is_some_and(|id| self.evaluate(function, id, inside));
                step.inspect(|&id| _ = self.evaluate(function, id, inside));
                let at_end = self.statement(function, body, inside);
                if ends_unevenly || at_end.broke || at_end.returned {
                    self.uneven_loops.insert(statement.span.start);
                }
                after.returned = at_end.returned;
            }
            StatementKind::Break => after.broke |= before.any(),
            StatementKind::Continue => after.continued |= before.any(),
            StatementKind::Return(value) => {
                if value.is_some_and(|id| self.evaluate(function, id, before)) || self.is_uneven(before) {
                    self.varying.insert(function.symbol);
                }
                after.returned |= before.any();
            }
            StatementKind::Goto => self.is_lost = true,
        }
        after
    }

    /// Whether a value varies just because it is assigned here. A compiler still knows it within its branch.
    fn is_uneven(&self, missing: Missing) -> bool {
        missing.any() && self.cause != Cause::RunTime
    }

    /// Returns whether work items may take different arms.
    fn branch_on(&mut self, function: &Function, condition: ExpressionId, missing: Missing) -> bool {
        let varies = self.evaluate(function, condition, missing);
        self.has_uneven_branch |= varies;
        varies
    }

    /// Notes the effects of a whole expression, and returns whether its value varies.
    fn evaluate(&mut self, function: &Function, id: ExpressionId, missing: Missing) -> bool {
        let parts = self.unit.parts(id);
        let varies = self.varies(id);
        let may_skip = varies && parts.iter().any(|part| part.kind.may_skip_an_operand());
        let is_partial = self.is_uneven(missing) || may_skip;
        for part in parts {
            match &part.kind {
                kind if kind.target().is_some() && (varies || is_partial) => {
                    let variable = kind.target().and_then(|target| self.unit.variable(target));
                    // All work items read the same from a variable in local memory.
                    self.varying
                        .extend(variable.filter(|&it| self.unit[it].ty.space == AddressSpace::Private));
                }
                ExpressionKind::Call { callee, arguments, .. } if self.call(*callee, arguments) => {
                    self.waiting.insert(function.symbol);
                    self.diverges |= is_partial;
                }
                _ => {}
            }
        }
        varies
    }

    /// Passes arguments on to a helper's parameters, and returns whether the call may wait at a barrier.
    fn call(&mut self, callee: Callee, arguments: &[ExpressionId]) -> bool {
        let helper = match callee {
            Callee::Builtin(builtin) => return builtin == Builtin::Barrier,
            Callee::Helper(helper) => helper,
        };
        let definition =
            self.unit.definition(helper).and_then(|item| self.unit.items[item].function.as_ref());
        for (parameter, &argument) in definition.iter().flat_map(|it| &it.parameters).zip(arguments) {
            if self.varies(argument) {
                self.varying.extend(parameter.symbol);
            }
        }
        self.waiting.contains(&helper)
    }

    fn varies(&self, id: ExpressionId) -> bool {
        let is_data = self.cause == Cause::Data;
        let is_run_time = self.cause == Cause::RunTime;
        let is_source = |part: &Expression| match part.kind {
            ExpressionKind::Name(symbol) => {
                let is_shared = self.unit[symbol].ty.space == AddressSpace::Local;
                self.varying.contains(&symbol) || is_shared && (is_data || is_run_time)
            }
            ExpressionKind::Call { callee: Callee::Helper(symbol), .. } => self.varying.contains(&symbol),
            ExpressionKind::Call { callee: Callee::Builtin(builtin), name, .. } => match builtin {
                Builtin::Atomic => true,
                Builtin::Query(_) if is_run_time => true,
                Builtin::Query(query) => !is_data && matches!(query, Query::GlobalId | Query::LocalId),
                _ => is_data && self.unit.tokens[name].starts_with("vload"),
            },
            ExpressionKind::Index { .. } | ExpressionKind::Dereference(_) => is_data,
            _ => false,
        };
        self.unit.parts(id).iter().any(is_source)
    }
}
