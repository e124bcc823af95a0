//! Finds the declarations that must leave a kernel when it is copied as a plain function.
//!
//! Only a kernel may declare variables in local or constant memory. The local ones become fields of a struct,
//! and the constant ones go to the program's scope, as do the types and enums that either may need.

use rustc_hash::FxHashMap;

use super::Unit;
use super::syntax::{AddressSpace, Shape, Span, Statement, StatementKind, SymbolId, SymbolKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Destination {
    LocalStruct,
    ProgramScope,
}

#[derive(Default)]
pub(super) struct MovedDeclarations {
    /// In the kernel's order.
    statements: Vec<(Span, Destination)>,
    symbols: FxHashMap<SymbolId, Destination>,
}

impl MovedDeclarations {
    /// Takes each of a kernel's outermost statements that would mean the same outside it.
    pub fn find(unit: &Unit, body: &[Statement]) -> Self {
        let mut moved = Self::default();
        for statement in body {
            let Some(destination) = destination(unit, statement) else { continue };
            // A pragma before it belongs to the body.
            let pragmas = statement.span.clone().take_while(|&token| is_pragma(unit, token)).count();
            let span = statement.span.start + pragmas..statement.span.end;
            if span.clone().all(|token| moved.can_move(unit, token, &span, destination)) {
                let named = span.clone().filter_map(|token| unit.meanings[token]);
                let declared = named.filter(|&symbol| span.contains(&unit[symbol].token));
                moved.symbols.extend(declared.map(|symbol| (symbol, destination)));
                moved.statements.push((span, destination));
            }
        }
        moved
    }

    pub fn statements(&self, wanted: Destination) -> impl Iterator<Item = Span> {
        let chosen = self.statements.iter().filter(move |(_, destination)| *destination == wanted);
        chosen.map(|(span, _)| span.clone())
    }

    pub fn destination_of(&self, symbol: SymbolId) -> Option<Destination> {
        self.symbols.get(&symbol).copied()
    }

    /// Whether one token of `statement` keeps its meaning there.
    fn can_move(&self, unit: &Unit, token: usize, statement: &Span, destination: Destination) -> bool {
        let Some(id) = unit.meanings[token] else {
            // An array of pointers needs more than the `local` taken out.
            let declares_pointer = &*unit.tokens[token] == "*" && !is_in_length(unit, token);
            return !(destination == Destination::LocalStruct && declares_pointer);
        };
        let symbol = &unit[id];
        if statement.contains(&symbol.token) {
            let declares_variable = symbol.token == token && symbol.kind == SymbolKind::Variable;
            return destination == Destination::ProgramScope || declares_variable;
        }
        let is_top_level = !symbol.items.is_empty();
        is_top_level
            || self.destination_of(id) == Some(Destination::ProgramScope)
            || literal(unit, id).is_some()
    }
}

/// What can stand for a constant integer where it is out of scope.
pub(super) fn literal(unit: &Unit, symbol: SymbolId) -> Option<String> {
    let value = unit[symbol].value?;
    let ty = match unit[symbol].ty.shape {
        Shape::Number { element, .. } => element.c_name(),
        Shape::Size => "size_t",
        // Only an enum's constants have a value besides.
        _ => "int",
    };
    Some(format!("(({ty}){value})"))
}

/// Where a statement has to go, if it declares only what cannot stay or only types.
fn destination(unit: &Unit, statement: &Statement) -> Option<Destination> {
    let StatementKind::Declaration(variables) = &statement.kind else { return None };
    let all_in = |space| variables.iter().all(|&(variable, _)| unit[variable].ty.space == space);
    let has_initialiser = variables.iter().any(|(_, initialiser)| initialiser.is_some());
    if statement.is_labelled {
        None
    } else if variables.is_empty() || all_in(AddressSpace::Constant) {
        Some(Destination::ProgramScope)
    } else {
        (all_in(AddressSpace::Local) && !has_initialiser).then_some(Destination::LocalStruct)
    }
}

fn is_pragma(unit: &Unit, token: usize) -> bool {
    unit.tokens[token].starts_with('#')
}

/// Whether a token of a declaration lies in the brackets of an array's length.
fn is_in_length(unit: &Unit, token: usize) -> bool {
    let mut before = unit.tokens[..token].iter().rev().map(|token| &**token);
    before.find(|token| matches!(*token, "[" | "]" | ";" | "{" | "}")) == Some("[")
}
