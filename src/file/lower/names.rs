//! The one namespace of params, shape names, loop indices and buffers, and the value of a number in it.

use super::given::Given;
use super::lowering::{Lowering, Meaning};
use super::size::Size;
use crate::file::error::{At, Fault, Outcome, fail, over_limit, unknown};
use crate::file::expr::{self, Meanings};
use crate::file::library::Unit;
use crate::file::limits;
use crate::file::syntax::{Num, Pair};
use crate::graph::{BufferId, BufferIndex, Expr, ParamKind, Term};
use crate::types::Number;

/// The values that no file can write as a literal, unless it gives their names another meaning.
fn builtin(name: &str) -> Option<Term> {
    let (_, value) =
        [("inf", f64::INFINITY), ("nan", f64::NAN)].into_iter().find(|(word, _)| *word == name)?;
    Some(Term::Number(Number::Float(value)))
}

fn term(number: &Num, meanings: &dyn Meanings) -> Outcome<Term> {
    match number {
        Num::Int(value) => Ok(Term::Number((*value).into())),
        Num::Float(value) => Ok(Term::Number((*value).into())),
        Num::Text(text) => expr::parse(text, meanings),
    }
}

/// The value of a number that may use no names.
pub(super) fn literal(number: &Num) -> Outcome<Number> {
    struct Nothing;
    impl Meanings for Nothing {
        fn value(&self, name: &str) -> Outcome<Term> {
            builtin(name).ok_or_else(|| format!("`{name}` is not a number").into())
        }

        fn extent(&self, buffer: &str, _: usize, _: Option<usize>) -> Outcome<usize> {
            fail(format!("the extent of `{buffer}` is not known here"))
        }

        fn source(&self, buffer: &str) -> Outcome<BufferId> {
            fail(format!("the value of `{buffer}` is not known here"))
        }
    }
    expr::constant(&term(number, &Nothing)?)
}

/// A param that is declared as a float stays one, since a define takes its type from its value.
fn like(declared: &Num, value: Number) -> Number {
    let float = Number::Float(value.to_f64());
    let is_exact = float.to_int() == value.to_int();
    if matches!(declared, Num::Float(_)) && is_exact { float } else { value }
}

/// Refuses a name that is neither a param of the file nor an axis of one of its shapes.
pub(super) fn check_settable(unit: &Unit, name: &str) -> Outcome {
    let shapes = unit.file.buffers.iter().map(|(_, buffer)| &buffer.shape);
    let axes = shapes.chain(unit.file.images.iter().map(|(_, image)| &image.size)).flatten().flatten();
    let known = unit.file.params.names().chain(axes.filter_map(|axis| expr::lone_name(axis.text())));
    if known.clone().any(|known| known == name) { Ok(()) } else { Err(unknown("param", name, known)) }
}

impl<'a> Lowering<'a> {
    pub(super) fn declare_names(&mut self, given: &Given<'a>) -> Outcome {
        let file = &self.unit.file;
        // With room for shape names and loop indices, so that a large table is never moved.
        self.names.reserve(file.params.0.len() + file.buffers.0.len() + file.images.0.len() + 64);
        for (name, value) in file.params.iter() {
            self.declare(name, Meaning::Param(value)).at(name).at("params")?;
        }
        let buffers = file.buffers.names().map(|name| ("buffers", name));
        for (section, name) in buffers.chain(file.images.names().map(|name| ("images", name))) {
            self.declare(name, Meaning::Undeclared).at(name).at(section)?;
        }
        for &(name, value) in given.values.iter().rev() {
            match self.names.get(name) {
                Some(&Meaning::Param(declared)) => {
                    self.define_param(name, Term::Number(like(declared, value)))
                }
                None => _ = self.names.insert(name, Meaning::Value(Term::Number(value))),
                Some(_) => {}
            }
        }
        Ok(())
    }

    pub(super) fn declare(&mut self, name: &'a str, meaning: Meaning<'a>) -> Outcome {
        match self.names.insert(name, meaning) {
            _ if name.is_empty() => fail("a name cannot be empty"),
            None => Ok(()),
            Some(_) => fail(format!(
                "the name `{name}` is taken; params, shape names, loop indices and buffers share one namespace"
            )),
        }
    }

    /// A param that depends on others that can change is only a name for its expression.
    fn define_param(&mut self, name: &'a str, mut term: Term) {
        if let Term::Number(value) = term {
            let kind = if self.unit.structural.contains(name) { ParamKind::Fixed } else { ParamKind::Free };
            let param = self.builder().param::<()>(name, value, kind);
            if kind == ParamKind::Free {
                term = Expr::from(param).0;
            }
        }
        self.names.insert(name, Meaning::Value(term));
    }

    pub(super) fn remaining_params(&mut self) -> Outcome {
        self.unit.file.params.names().try_for_each(|name| self.resolve(name, 0))
    }

    /// Works out the params that `number` uses. Only declarations need this; by the time of the nodes
    /// every param has its value.
    pub(super) fn prepare(&mut self, number: &'a Num, depth: usize) -> Outcome {
        let mut outcome = Ok(());
        expr::for_each_name(number.text(), |name, _| {
            if outcome.is_ok() {
                outcome = self.resolve(name, depth);
            }
        });
        outcome
    }

    fn resolve(&mut self, name: &'a str, depth: usize) -> Outcome {
        let Some(&Meaning::Param(number)) = self.names.get(name) else { return Ok(()) };
        if depth > limits::EXPRESSION_DEPTH {
            return over_limit(format!(
                "params define one another deeper than the limit of {}",
                limits::EXPRESSION_DEPTH
            ));
        }
        self.names.insert(name, Meaning::Resolving);
        let term = self.prepare(number, depth + 1).and_then(|()| self.term(number));
        match term.at(name).at("params") {
            Ok(term) => {
                self.define_param(name, term);
                Ok(())
            }
            // The steps lead from the top of the file, so the levels above must add none.
            Err(fault) => Err(Fault::Placed(self.unit.text.place(fault))),
        }
    }

    /// Whether `number` uses only names that have a value by now, or params that do.
    pub(super) fn is_known(&self, number: &'a Num) -> bool {
        let (mut waiting, mut seen, mut known) = (vec![number], Vec::new(), true);
        while let Some(number) = waiting.pop().filter(|_| known && seen.len() <= limits::EXPRESSION_TERMS) {
            expr::for_each_name(number.text(), |name, _| match self.names.get(name) {
                Some(&Meaning::Param(inner)) if !seen.contains(&name) => {
                    seen.push(name);
                    waiting.push(inner);
                }
                Some(Meaning::Param(_) | Meaning::Value(_)) => {}
                _ => known = false,
            });
        }
        known
    }

    pub(super) fn term(&self, number: &Num) -> Outcome<Term> {
        let term = term(number, self)?;
        self.spend(Size::of_term(&term))?;
        Ok(term)
    }

    pub(super) fn constant(&self, number: &Num) -> Outcome<Number> {
        expr::constant(&self.term(number)?)
    }

    pub(super) fn size(&self, number: &Num) -> Outcome<usize> {
        expr::size(self.constant(number)?)
    }

    pub(super) fn sizes(&self, numbers: &[Num]) -> Outcome<Vec<usize>> {
        let mut sizes = Vec::with_capacity(numbers.len());
        for (index, number) in numbers.iter().enumerate() {
            sizes.push(self.size(number).at(index)?);
        }
        Ok(sizes)
    }

    pub(super) fn range(&self, Pair([start, end]): &Pair<Num>) -> Outcome<std::ops::Range<usize>> {
        // The largest `end` is the graph's mark for "to the end".
        Ok(self.size(start).at(0)?..self.size(end).at(1)?.min(usize::MAX - 1))
    }

    pub(super) fn buffer(&self, name: &str) -> Outcome<BufferIndex> {
        match self.names.get(name) {
            Some(Meaning::Buffer(id)) => Ok(*id),
            Some(Meaning::Undeclared) => fail(format!("`{name}` must be declared before its extent is used")),
            Some(Meaning::Buffers(_)) => fail(format!("`{name}` has a `count`; pick one, as in `{name}[0]`")),
            Some(_) => fail(format!("`{name}` is a number, but a buffer is needed")),
            None => self.member(name).unwrap_or_else(|| {
                Err(unknown(
                    "buffer",
                    name,
                    self.unit.file.buffers.names().chain(self.unit.file.images.names()),
                ))
            }),
        }
    }
}

impl Meanings for Lowering<'_> {
    fn value(&self, name: &str) -> Outcome<Term> {
        match self.names.get(name) {
            Some(Meaning::Value(term)) => Ok(term.clone()),
            Some(Meaning::Param(_) | Meaning::Resolving) => {
                fail(format!("`{name}` is defined in terms of itself"))
            }
            Some(_) => fail(format!(
                "`{name}` is a buffer, but a number is needed; its first element is `value({name})`"
            )),
            None => builtin(name)
                .ok_or_else(|| unknown("param, shape name, index or buffer", name, self.names.keys())),
        }
    }

    fn source(&self, name: &str) -> Outcome<BufferId> {
        match self.names.get(name) {
            Some(Meaning::Undeclared) => {
                fail(format!("the value of `{name}` is not known when buffers are declared"))
            }
            _ => Ok(self.data().handle(self.buffer(name)?)),
        }
    }

    fn extent(&self, name: &str, axis: usize, tile: Option<usize>) -> Outcome<usize> {
        let buffer = self.data().buffer(self.buffer(name)?);
        let Some(&whole) = buffer.shape().get(axis) else {
            return fail(format!("`{name}` has the shape {:?}, so it has no axis {axis}", buffer.shape()));
        };
        let count = buffer.tiling().map_or(1, |tiling| tiling.grid[axis]);
        match (tile, buffer.tiling()) {
            (Some(tile), _) if tile >= count => {
                fail(format!("`{name}` has {count} tiles along axis {axis}, so none is {tile}"))
            }
            (Some(tile), Some(tiling)) => Ok(tiling.span(axis, tile).len()),
            _ => Ok(whole),
        }
    }
}
