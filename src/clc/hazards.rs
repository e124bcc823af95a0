//! Finds the constructs that some drivers compile differently in a copy of a kernel than in the kernel.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::Unit;
use super::builtins::Builtin;
use super::preprocess::CONTRACT_FAST;
use super::syntax::{
    Callee, Expression, ExpressionId, ExpressionKind, Shape, Statement, StatementKind, SymbolId,
};

fn is_barrier(expression: &Expression) -> bool {
    matches!(expression.kind, ExpressionKind::Call { callee: Callee::Builtin(Builtin::Barrier), .. })
}

pub(super) fn statements(unit: &Unit, item: usize) -> impl Iterator<Item = &Statement> {
    let bodies = unit.items[item].function.iter().flat_map(|function| &function.body);
    bodies.flat_map(|body| &body.statements)
}

/// Whether a kernel has a barrier in a loop, a branch or a helper, or after a `return`.
pub(super) fn nests_barriers(unit: &Unit, kernel: usize, items: &BTreeSet<usize>) -> bool {
    let all = items.iter().flat_map(|&item| unit.expressions_in(item)).filter(|it| is_barrier(it)).count();
    let mut plain = 0;
    let mut may_have_returned = false;
    for statement in statements(unit, kernel) {
        if let StatementKind::Expression(id) = statement.kind {
            plain += usize::from(is_barrier(&unit[id]) && !may_have_returned);
        }
        statement.walk(&mut |each| may_have_returned |= matches!(each.kind, StatementKind::Return(_)));
    }
    plain < all
}

/// A float variable that holds a product which a compiler may or may not fuse into a later sum, depending on
/// the code around it. That is so only for a compiler that fuses across statements.
pub(super) fn unsteady_product(unit: &Unit, items: &BTreeSet<usize>) -> Option<SymbolId> {
    carried_product(unit, items).or_else(|| items.iter().find_map(|&item| shared_product(unit, item)))
}

impl Unit {
    /// Whether the program asks for products to be fused across statements, whatever its compiler's habit.
    pub fn contracts_across_statements(&self) -> bool {
        self.tokens.iter().any(|token| &**token == CONTRACT_FAST)
    }
}

/// The float variables of a function that are given a product, each with the value that it is given.
pub(super) fn given_products(unit: &Unit, item: usize) -> Vec<(SymbolId, ExpressionId)> {
    let mut products: Vec<_> =
        unit.expressions_in(item).iter().filter_map(|it| assigned_product(unit, it)).collect();
    for statement in statements(unit, item) {
        statement.walk(&mut |each| {
            let StatementKind::Declaration(variables) = &each.kind else { return };
            let initialised = variables.iter().filter_map(|&(variable, value)| Some((variable, value?)));
            products.extend(
                initialised.filter(|&(variable, value)| is_float(unit, variable) && is_product(unit, value)),
            );
        });
    }
    products
}

/// One that is added to something, and also used in another way.
fn shared_product(unit: &Unit, item: usize) -> Option<SymbolId> {
    let expressions = unit.expressions_in(item);
    let products: BTreeSet<_> = given_products(unit, item).into_iter().map(|given| given.0).collect();
    // For each variable, how often it is read, and how often that is as an operand of a sum. Adding to the
    // variable itself is no such sum, since that replaces the product.
    let mut reads = FxHashMap::<SymbolId, usize>::default();
    let mut sums = FxHashMap::<SymbolId, usize>::default();
    let variable = |id: ExpressionId| unit.variable(id);
    for expression in expressions {
        match expression.kind {
            ExpressionKind::Name(name) => *reads.entry(name).or_default() += 1,
            ExpressionKind::Binary("+" | "-", left, right) => {
                [left, right]
                    .into_iter()
                    .filter_map(variable)
                    .for_each(|it| *sums.entry(it).or_default() += 1);
            }
            ExpressionKind::Assignment { target, operator, value } => {
                variable(target).into_iter().for_each(|it| *reads.entry(it).or_default() -= 1);
                let added = variable(value).filter(|_| matches!(operator, Some("+" | "-")));
                added.into_iter().for_each(|it| *sums.entry(it).or_default() += 1);
            }
            _ => {}
        }
    }
    products.into_iter().find(|product| sums.get(product).is_some_and(|&sums| sums < reads[product]))
}

/// One that is given a product in a loop's round or a branch's arm, and outlives that.
fn carried_product(unit: &Unit, items: &BTreeSet<usize>) -> Option<SymbolId> {
    let mut found = None;
    for statement in items.iter().flat_map(|&item| statements(unit, item)) {
        statement.walk(&mut |each| {
            if matches!(
                each.kind,
                StatementKind::If { .. } | StatementKind::Switch { .. } | StatementKind::Loop { .. }
            ) {
                let mut products =
                    unit.expressions_under(each).filter_map(|part| Some(assigned_product(unit, part)?.0));
                found =
                    found.or_else(|| products.find(|&variable| !each.span.contains(&unit[variable].token)));
            }
        });
    }
    found
}

/// The float variable that an expression assigns a product to, and that product or one of its factors.
fn assigned_product(unit: &Unit, expression: &Expression) -> Option<(SymbolId, ExpressionId)> {
    let ExpressionKind::Assignment { target, operator, value } = expression.kind else { return None };
    let variable = unit.variable(target).filter(|&variable| is_float(unit, variable))?;
    match operator {
        Some("*" | "/") => Some((variable, target)),
        None if is_product(unit, value) => Some((variable, value)),
        _ => None,
    }
}

fn is_float(unit: &Unit, variable: SymbolId) -> bool {
    matches!(unit[variable].ty.shape, Shape::Number { element, .. } if element.is_float())
}

/// Whether an expression ends in a multiplication, as a GPU's division and its approximate functions do.
pub(super) fn is_product(unit: &Unit, id: ExpressionId) -> bool {
    match unit[id].kind {
        ExpressionKind::Binary("*" | "/", ..) => true,
        ExpressionKind::Call { callee: Callee::Builtin(_), name, .. } => {
            ["native_", "half_", "radians", "degrees"]
                .iter()
                .any(|start| unit.tokens[name].starts_with(start))
        }
        ExpressionKind::Unary("-" | "+", operand) | ExpressionKind::Cast(_, operand) => {
            is_product(unit, operand)
        }
        ExpressionKind::Conditional { yes, no, .. } => is_product(unit, yes) || is_product(unit, no),
        _ => false,
    }
}
