//! Writes terms as expressions that read back the same.

use std::convert::Infallible;

use rustc_hash::FxHashMap;

use crate::file::expr::{check, too_many_terms};
use crate::file::limits;
use crate::file::syntax::Num;
use crate::graph::{Binary, BufferIndex, Operation, Symbol, Term, Unary};

/// The params and buffers of a graph, as expressions write them.
#[derive(Default)]
pub(super) struct Spellings {
    pub params: Vec<String>,
    /// Those that can be written.
    pub buffers: FxHashMap<BufferIndex, String>,
}

/// A term as a file holds it.
pub(super) fn number(term: &Term, names: &Spellings) -> Result<Num, String> {
    match term {
        Term::Number(number) => Ok((*number).into()),
        _ => Ok(Num::Text(print_checked(term, names)?.into())),
    }
}

/// As [`print()`], but refuses a term that a file may not hold.
pub(super) fn print_checked(term: &Term, names: &Spellings) -> Result<String, String> {
    // Printing a long chain takes quadratic time, so it is refused first.
    let operators = term.symbols().filter(|symbol| matches!(symbol, Symbol::Binary(_))).count();
    if operators >= limits::EXPRESSION_TERMS {
        return Err(too_many_terms());
    }
    if term.buffers().any(|buffer| !names.buffers.contains_key(&buffer.id)) {
        return Err(
            "a file cannot use the value of a single tile, or of a buffer with a backquote in its name"
                .into(),
        );
    }
    let text = print(term, names);
    check(&text).map(|()| text)
}

/// How tightly the outermost operator of some text binds.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Strength {
    Either,
    Both,
    Comparison,
    Sum,
    Product,
    Atom,
}

struct Printed {
    text: String,
    strength: Strength,
}

impl Printed {
    fn atom(text: String) -> Self {
        Self { text, strength: Strength::Atom }
    }

    fn bracketed_if(self, needed: bool) -> String {
        if needed { format!("({})", self.text) } else { self.text }
    }

    fn unary(op: Unary, operand: Self) -> Self {
        let function = match op {
            Unary::Negate => {
                let is_weak = operand.strength < Strength::Atom;
                return Self::atom(format!("-{}", operand.bracketed_if(is_weak)));
            }
            Unary::Floor => "floor",
            Unary::Abs => "abs",
            Unary::Ceil => "ceil",
            Unary::Sqrt => "sqrt",
            Unary::Log2 => "log2",
        };
        Self::atom(format!("{function}({})", operand.text))
    }

    fn binary(op: Binary, left: Self, right: Self) -> Self {
        let call = |function| Self::atom(format!("{function}({}, {})", left.text, right.text));
        let (sign, strength) = match op {
            Binary::Add => ("+", Strength::Sum),
            Binary::Subtract => ("-", Strength::Sum),
            Binary::Multiply => ("*", Strength::Product),
            Binary::Divide => ("/", Strength::Product),
            Binary::Remainder => ("%", Strength::Product),
            Binary::Compare(comparison) => (comparison.sign(), Strength::Comparison),
            Binary::And => ("&&", Strength::Both),
            Binary::Or => ("||", Strength::Either),
            Binary::Min => return call("min"),
            Binary::Max => return call("max"),
            Binary::RoundUp => return call("round_up"),
            Binary::Power => return call("pow"),
        };
        // Operators of one strength group from the left, but comparisons do not group.
        let left_is_weak =
            left.strength < strength || left.strength == strength && strength == Strength::Comparison;
        let right_is_weak = right.strength <= strength;
        let text =
            format!("{} {sign} {}", left.bracketed_if(left_is_weak), right.bracketed_if(right_is_weak));
        Self { text, strength }
    }
}

/// Writes `term` so that the loader reads it back, given the names in it.
pub(super) fn print(term: &Term, names: &Spellings) -> String {
    let Ok(printed) = term.fold::<Printed, Infallible>(|operation| {
        Ok(match operation {
            Operation::Number(number) => Printed::atom(number.to_string().to_lowercase()),
            Operation::Param(index) => Printed::atom(names.params[index as usize].clone()),
            Operation::Element(buffer, index) => Printed::atom(match &*index.text {
                "0" => format!("value({})", names.buffers[&buffer]),
                index => format!("value({}, {index})", names.buffers[&buffer]),
            }),
            Operation::Unary(op, operand) => Printed::unary(op, operand),
            Operation::Binary(op, left, right) => Printed::binary(op, left, right),
        })
    });
    printed.text
}
