//! Finds the constructs that some drivers compile differently in a copy of a kernel than in the kernel.

use std::collections::BTreeSet;

use super::Unit;
use super::builtins::Builtin;
use super::syntax::{
    Callee, Expression, ExpressionId, ExpressionKind, Shape, Statement, StatementKind, SymbolId,
};

fn is_barrier(expression: &Expression) -> bool {
    matches!(expression.kind, ExpressionKind::Call { callee: Callee::Builtin(Builtin::Barrier), .. })
}

fn statements(unit: &Unit, item: usize) -> impl Iterator<Item = &Statement> {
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

/// A float variable that is given a product in one round or arm, and outlives that. A compiler that fuses
/// across statements may fuse it into a later sum or not, depending on how it has laid the loop or branch out.
pub(super) fn carried_product(unit: &Unit, items: &BTreeSet<usize>) -> Option<SymbolId> {
    let mut found = None;
    for statement in items.iter().flat_map(|&item| statements(unit, item)) {
        statement.walk(&mut |each| {
            if matches!(
                each.kind,
                StatementKind::If { .. } | StatementKind::Switch { .. } | StatementKind::Loop { .. }
            ) {
                let mut products =
                    unit.expressions_under(each).filter_map(|part| assigned_product(unit, part));
                found =
                    found.or_else(|| products.find(|&variable| !each.span.contains(&unit[variable].token)));
            }
        });
    }
    found
}

/// The float variable that an expression assigns a product to.
fn assigned_product(unit: &Unit, expression: &Expression) -> Option<SymbolId> {
    let ExpressionKind::Assignment { target, operator, value } = expression.kind else { return None };
    let variable = unit.variable(target)?;
    let is_float = matches!(unit[variable].ty.shape, Shape::Number { element, .. } if element.is_float());
    (is_float && (operator == Some("*") || operator.is_none() && is_product(unit, value))).then_some(variable)
}

fn is_product(unit: &Unit, id: ExpressionId) -> bool {
    match unit[id].kind {
        ExpressionKind::Binary("*", ..) => true,
        ExpressionKind::Unary("-" | "+", operand) | ExpressionKind::Cast(_, operand) => {
            is_product(unit, operand)
        }
        ExpressionKind::Conditional { yes, no, .. } => is_product(unit, yes) || is_product(unit, no),
        _ => false,
    }
}
