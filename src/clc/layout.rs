//! Works out the fields of the struct that a kernel's parameter points to.

use super::Unit;
use super::syntax::{Shape, Span, Type};
use crate::types::{ElementType, Member, StructLayout};

/// Structs inside one another. Deeper ones are not followed.
const MAX_DEPTH: usize = 16;

/// The struct that a parameter points to, as a record.
///
/// `None` if it is no struct, or holds something whose place the text does not settle: a union, an
/// enum, a `bool`, a pointer or an `aligned` attribute. Where anything in it is `packed`, all is taken to
/// be, so the caller must check the size against the compiler's.
pub(crate) fn pointee(unit: &Unit, kernel: &str, position: usize) -> Option<ElementType> {
    let parameter = unit.find(kernel)?.1.parameters.get(position)?;
    let Shape::Pointer(target) = &unit[parameter.symbol?].ty.shape else { return None };
    let words = defining_words(unit, parameter.span.clone());
    if words.iter().any(|word| matches!(*word, "union" | "aligned")) {
        return None;
    }
    let layout = Layout { unit, is_packed: words.contains(&"packed") };
    let member = layout.member(target, 0)?;
    matches!(member.ty, ElementType::Record(_)).then_some(member.ty).filter(|_| member.shape.is_empty())
}

/// The tokens that define the types which a declaration names, less any underscores around them.
fn defining_words(unit: &Unit, declaration: Span) -> Vec<&str> {
    let symbols = declaration.filter_map(|token| unit.meanings[token]);
    let direct: Vec<_> = symbols.flat_map(|symbol| unit[symbol].items.iter().copied()).collect();
    let items = unit.used_by(direct.iter().copied()).into_iter().chain(direct);
    let tokens = items.flat_map(|item| &unit.tokens[unit.items[item].span.clone()]);
    tokens.map(|token| token.trim_matches('_')).collect()
}

struct Layout<'u> {
    unit: &'u Unit,
    is_packed: bool,
}

impl Layout<'_> {
    fn member(&self, ty: &Type, depth: usize) -> Option<Member> {
        let member = match ty.shape {
            _ if depth == MAX_DEPTH => return None,
            Shape::Number { element, lanes } => Member::vector(element, lanes),
            Shape::Aggregate { is_array: true, bytes, .. } => {
                let element = self.unit.field(ty, "")?;
                let length = bytes.checked_div(element.bytes())?;
                self.member(element, depth + 1)?.array(&[length.try_into().ok()?])
            }
            Shape::Aggregate { fields, .. } => self.record(fields?, depth)?,
            _ => return None,
        };
        Some(if self.is_packed { Member { alignment: 1, ..member } } else { member })
    }

    fn record(&self, aggregate: usize, depth: usize) -> Option<Member> {
        let mut layout = StructLayout::default();
        for field in &self.unit.aggregates[aggregate] {
            let member = self.member(&field.ty, depth + 1)?;
            let offset = layout.next_offset(&member);
            layout.place(&field.name, member, offset);
        }
        let size = layout.size();
        layout.finish(size).ok()
    }
}
