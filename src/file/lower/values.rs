//! Declares the launch sizes, ranges and used rows that a run works out from buffers' values.

use super::given::{Given, Supplied};
use super::lowering::{Lowering, Meaning};
use crate::file::error::{At, Outcome};
use crate::file::expr;
use crate::file::syntax::{self, Argument, Node, Num, Pair};
use crate::graph::{BufferUse, ComputedAxis, Expr, Mode, Term};

/// The `global` size of a launch.
pub(super) struct GlobalSize {
    pub numbers: Vec<usize>,
    pub computed: Vec<ComputedAxis>,
}

impl<'a> Lowering<'a> {
    /// A buffer that is bound keeps the `used` that it has in the file which includes this one.
    pub(super) fn used_rows(&mut self, given: &Given<'_>) -> Outcome {
        for (name, buffer) in self.unit.file.buffers.iter() {
            let Some(rows) = &buffer.used else { continue };
            let is_bound = |(theirs, it): &(_, _)| *theirs == name && matches!(it, Supplied::Bound { .. });
            if !given.contents.iter().any(is_bound) {
                self.set_used(name, buffer.index.as_deref(), rows).at("used").at(name).at("buffers")?;
            }
        }
        Ok(())
    }

    /// In a list of buffers, `rows` may use the list's `index`.
    fn set_used(&mut self, name: &str, index: Option<&'a str>, rows: &Num) -> Outcome {
        let members = match self.names.get(name) {
            Some(Meaning::Buffers(members)) => members.to_vec(),
            _ => vec![self.buffer(name)?],
        };
        for (position, member) in members.into_iter().enumerate() {
            index
                .map(|index| self.declare(index, Meaning::Value(Term::Number(position.into()))))
                .transpose()?;
            let rows = self.term(rows);
            if let Some(index) = index {
                self.names.swap_remove(index);
            }
            let handle = self.data().handle(member);
            self.builder().set_used(handle, Expr(rows?));
        }
        Ok(())
    }

    pub(super) fn global_size(&self, axes: &[Num]) -> Outcome<GlobalSize> {
        let mut global = GlobalSize { numbers: Vec::with_capacity(axes.len()), computed: Vec::new() };
        for (axis, number) in axes.iter().enumerate() {
            let size = self.term(number).at(axis)?;
            if size.reads_buffers() {
                global.numbers.push(0);
                global.computed.push(ComputedAxis { axis, size });
            } else {
                global.numbers.push(expr::constant(&size).and_then(expr::size).at(axis)?);
            }
        }
        Ok(global)
    }

    /// The ends of a range, if either uses a buffer's value.
    pub(super) fn computed_range(&self, range: Option<&Pair<Num>>) -> Outcome<Option<[Term; 2]>> {
        let Some(Pair([start, end])) = range else { return Ok(None) };
        let ends = [self.term(start).at(0).at("range")?, self.term(end).at(1).at("range")?];
        Ok(ends.iter().any(Term::reads_buffers).then_some(ends))
    }

    /// Gives the node that was just declared the computed ranges among its `args`.
    pub(super) fn computed_ranges(&mut self, node: &Node) -> Outcome {
        let mut accesses = 0;
        for argument in node.args.iter().flatten() {
            if let Argument::Table(table) = argument
                && let Some([start, end]) = self.computed_range(table.range.as_deref())?
            {
                self.builder().compute_range(accesses, start, end);
            }
            accesses += usize::from(match argument {
                Argument::Bare(number) => self.names_buffer(number.text()),
                Argument::Vector(_) => false,
                Argument::Table(table) => table.accesses().next().is_some(),
                Argument::Whole(..) => true,
            });
        }
        Ok(())
    }

    /// Declares a copy if its range or position uses a buffer's value, and says whether it did.
    pub(super) fn computed_copy(&mut self, node: &Node, copy: &syntax::Copy) -> Outcome<bool> {
        let from = self.handle(&copy.from).at("from")?;
        let whole = Pair([0, self.data().buffer(from.id).len as i64].map(Num::Int));
        let Pair([start, end]) = copy.range.as_deref().unwrap_or(&whole);
        let range = [self.term(start).at(0).at("range")?, self.term(end).at(1).at("range")?];
        let at = self.term(copy.at.as_ref().unwrap_or(&Num::Int(0))).at("at")?;
        if !range.iter().chain([&at]).any(Term::reads_buffers) {
            return Ok(false);
        }
        let to = self.handle(&copy.to).at("to")?;
        self.add(node, |builder| {
            builder.copy_between(BufferUse::new(from, Mode::Read), range.map(Expr), to, Expr(at))
        });
        Ok(true)
    }
}
