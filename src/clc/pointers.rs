//! Counts how a function uses each pointer, to tell whether a copy may give it another address space.

use rustc_hash::FxHashMap;

use super::Unit;
use super::syntax::{ExpressionKind, SymbolId};

/// How often one variable is named.
#[derive(Clone, Copy, Default)]
pub(super) struct PointerUses {
    all: usize,
    /// As `name[..]`.
    indexed: usize,
    /// As `*name` or `name->field`.
    dereferenced: usize,
    /// Whether one of those is under a `&`.
    is_addressed: bool,
}

impl PointerUses {
    /// The uses of each variable in an item.
    pub fn count(unit: &Unit, item: usize) -> FxHashMap<SymbolId, Self> {
        let mut uses = FxHashMap::<SymbolId, Self>::default();
        for expression in unit.expressions_in(item) {
            if let Some(symbol) = indexed(unit, &expression.kind) {
                uses.entry(symbol).or_default().indexed += 1;
            }
            if let Some(symbol) = dereferenced(unit, &expression.kind) {
                uses.entry(symbol).or_default().dereferenced += 1;
            }
            match expression.kind {
                ExpressionKind::Name(symbol) => uses.entry(symbol).or_default().all += 1,
                ExpressionKind::AddressOf(operand) => {
                    let parts = unit.parts(operand).iter().map(|part| &part.kind);
                    for symbol in parts.filter_map(|part| indexed(unit, part).or(dereferenced(unit, part))) {
                        uses.entry(symbol).or_default().is_addressed = true;
                    }
                }
                _ => {}
            }
        }
        uses
    }

    pub fn is_only_indexed(self) -> bool {
        self.all == self.indexed && !self.is_addressed
    }

    /// Whether the pointer, or one made from it, is used as a value.
    pub fn escapes(self) -> bool {
        self.all > self.indexed + self.dereferenced || self.is_addressed
    }
}

/// The name must stand right before the bracket, where a copy can replace it.
fn indexed(unit: &Unit, expression: &ExpressionKind) -> Option<SymbolId> {
    let ExpressionKind::Index { base, brackets, .. } = expression else { return None };
    let ExpressionKind::Name(symbol) = unit[*base].kind else { return None };
    (unit.meanings[brackets.start - 1] == Some(symbol)).then_some(symbol)
}

fn dereferenced(unit: &Unit, expression: &ExpressionKind) -> Option<SymbolId> {
    let ExpressionKind::Dereference(operand) = *expression else { return None };
    let ExpressionKind::Name(symbol) = unit[operand].kind else { return None };
    Some(symbol)
}
