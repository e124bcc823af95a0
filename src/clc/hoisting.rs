//! Finds a multiplication that a compiler fuses into a sum only if it does not hoist it out of a loop.
//!
//! A product within the sum's own expression is fused first, and stays so. But NVIDIA's compiler later also fuses
//! one that comes through a variable, and the one that ends a division, if they are still beside the sum. Whether
//! they are depends on how it treats the loop, which may be the kernel's own or one that is put around a copy.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;

use super::Unit;
use super::hazards::{given_products, is_product, statements};
use super::syntax::{Expression, ExpressionId, ExpressionKind, Statement, StatementKind, SymbolId};
use super::variation::varies_by_item;

/// Whether a kernel, which is the item `kernel`, or any other of `items` adds such a multiplication to something.
pub(super) fn may_hoist_addend(unit: &Unit, kernel: usize, items: &BTreeSet<usize>) -> bool {
    let mut loops = Vec::new();
    for statement in items.iter().flat_map(|&item| statements(unit, item)) {
        statement
            .walk(&mut |each| loops.extend(matches!(each.kind, StatementKind::Loop { .. }).then_some(each)));
    }
    let products: Vec<_> = items.iter().flat_map(|&item| given_products(unit, item)).collect();
    let addends_in = |item: usize| {
        unit.expressions_in(item)
            .iter()
            .flat_map(|sum| unfused_addends(unit, sum, &products))
            .collect::<Vec<_>>()
    };
    let all: Vec<_> = items.iter().flat_map(|&item| addends_in(item)).collect();
    if all.is_empty() {
        return false;
    }
    // A helper may be called from any of the loops.
    let is_in_helper =
        !loops.is_empty() && items.iter().any(|&item| item != kernel && !addends_in(item).is_empty());
    let is_invariant_in = |statement: &Statement| {
        let changing = changing_in(unit, statement);
        let mut addends =
            unit.expressions_under(statement).flat_map(|sum| unfused_addends(unit, sum, &products));
        addends.any(|addend| !mentions(unit, addend, &changing))
    };
    let varies = varies_by_item(unit, items);
    is_in_helper || loops.into_iter().any(is_invariant_in) || !all.into_iter().all(varies)
}

/// If an expression is a sum with no product of its own, the multiplications that it may be given.
fn unfused_addends(
    unit: &Unit,
    sum: &Expression,
    products: &[(SymbolId, ExpressionId)],
) -> Vec<ExpressionId> {
    let (ExpressionKind::Binary("+" | "-", left, right)
    | ExpressionKind::Assignment { target: left, operator: Some("+" | "-"), value: right }) = sum.kind
    else {
        return Vec::new();
    };
    let operands = [left, right];
    if operands.iter().any(|&operand| matches!(unit[operand].kind, ExpressionKind::Binary("*", ..))) {
        return Vec::new();
    }
    let mut addends: Vec<_> = operands.into_iter().filter(|&operand| is_product(unit, operand)).collect();
    for variable in operands.into_iter().filter_map(|operand| unit.variable(operand)) {
        addends.extend(products.iter().filter(|given| given.0 == variable).map(|given| given.1));
    }
    // What has only literals is worked out alike everywhere.
    let is_unknown =
        |part: &Expression| matches!(part.kind, ExpressionKind::Name(_) | ExpressionKind::Call { .. });
    addends.retain(|&addend| unit.parts(addend).iter().any(is_unknown) && unit.may_be_floating(addend));
    addends
}

fn mentions(unit: &Unit, id: ExpressionId, variables: &FxHashSet<SymbolId>) -> bool {
    unit.parts(id)
        .iter()
        .any(|part| matches!(part.kind, ExpressionKind::Name(name) if variables.contains(&name)))
}

/// The variables that a loop assigns to, and those that it declares from them.
fn changing_in(unit: &Unit, statement: &Statement) -> FxHashSet<SymbolId> {
    let mut changing: FxHashSet<_> = unit.assigned_in(statement).collect();
    statement.walk(&mut |each| {
        let StatementKind::Declaration(variables) = &each.kind else { return };
        for &(variable, initialiser) in variables {
            if initialiser.is_some_and(|id| mentions(unit, id, &changing)) {
                changing.insert(variable);
            }
        }
    });
    changing
}
