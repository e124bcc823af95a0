//! Notes a rule for each number of a node that is declared as an expression of shape names, and leaves
//! to the run those that use buffers' values.

use super::term::size;
use super::{
    Binary, Builder, ComputedAxis, ComputedRange, Dims, Expr, LaunchSize, Mistake, NodeId, ParamKind, Place,
    Program, SizeRule, Subject, Term,
};
use crate::types::Source;

impl Builder<'_> {
    /// Sets one of the sizes of a launch.
    pub(crate) fn set_launch_size(&mut self, node: NodeId, size: LaunchSize, extents: Dims) {
        self.forget_launch_size(node, size);
        let axes = extents.0.into_iter().enumerate();
        let numbers = axes.map(|(axis, it)| self.launch_axis(node, size, axis, it.0)).collect();
        self.change_launch(node, |launch| *launch.size_mut(size) = numbers);
    }

    fn launch_axis(&mut self, node: NodeId, size: LaunchSize, axis: usize, term: Term) -> usize {
        if size != LaunchSize::Global || !term.reads_buffers() {
            return self.follow(node, Place::Launch { size, axis }, term);
        }
        self.check_params(&term);
        self.change_launch(node, |launch| launch.computed.push(ComputedAxis { axis, size: term }));
        0
    }

    /// Drops the rules for a size of the last node, which is being replaced.
    #[inline(always)]
    pub(crate) fn forget_launch_size(&mut self, node: NodeId, size: LaunchSize) {
        self.forget(node, |place| matches!(place, Place::Launch { size: old, .. } if old == size));
        if size == LaunchSize::Global {
            self.change_launch(node, |launch| launch.computed.clear());
        }
    }

    #[inline(always)]
    fn forget(&mut self, node: NodeId, is_replaced: impl Fn(Place) -> bool) {
        let rules = &mut self.0.size_rules;
        for at in (rules.partition_point(|rule| rule.node < node)..rules.len()).rev() {
            if is_replaced(rules[at].place) {
                rules.remove(at);
            }
        }
    }

    /// Sets the range of an access of the last node.
    pub(crate) fn set_range(&mut self, access: usize, start: Term, end: Term) {
        if start.reads_buffers() || end.reads_buffers() {
            return self.compute_range(access, start, end);
        }
        let node = self.0.last_node();
        // It is missing if its handle was refused.
        let Some(index) = self.0.node(node).accesses.range().nth(access) else { return };
        let place = Place::End { access };
        self.forget(node, |old| old == place);
        self.0.accesses[index].start = self.follow(node, Place::Start { access }, start);
        self.0.accesses[index].end = self.follow(node, place, end);
    }

    /// Leaves the range of an access of the last node to the run. Until then it covers its whole buffer.
    pub(crate) fn compute_range(&mut self, access: usize, start: Term, end: Term) {
        let node = self.0.last_node();
        let Some(index) = self.0.node(node).accesses.range().nth(access) else { return };
        self.forget(node, |old| old == Place::End { access });
        let buffer = self.0.accesses[index].buffer;
        self.0.accesses[index] = self.0.accesses[index].moved(buffer, 0..self.0.buffer(buffer).len);
        self.follow_length(access);
        self.check_params(&start);
        self.check_params(&end);
        self.options(node).ranges.push(ComputedRange { access, start, end });
    }

    /// Notes that a number in a node is `term`, and returns what stands for it meanwhile.
    pub(crate) fn follow(&mut self, node: NodeId, place: Place, term: Term) -> usize {
        let number = self.stand_in(&term);
        match &number {
            Err(mistake) => self.0.report(Subject::Node(node), mistake.clone()),
            Ok(_) if term.is_constant() => {}
            Ok(_) => self.0.size_rules.push(SizeRule { node, place, term }),
        }
        number.unwrap_or(1)
    }

    /// Defines a macro for a program. Where `value` follows shape names, each new value costs a build.
    pub fn define(&mut self, program: Program, name: &str, value: Expr) {
        let checked = match self.is_ours(program) {
            true => Source::check_macro_name(name).map_err(Mistake::Invalid),
            false => Err(Mistake::Foreign("program")),
        };
        match checked.and_then(|()| self.check_follows_sizes(&value.0)) {
            Ok(()) => self.0.programs[program.index as usize].defines.push((name.to_owned(), value.0)),
            Err(mistake) => self.0.report(Subject::Graph, mistake),
        }
    }

    /// Refuses an expression of anything but this graph's shape names.
    pub(crate) fn check_follows_sizes(&self, term: &Term) -> Result<(), Mistake> {
        if term.reads_buffers() {
            return Err(Mistake::Invalid("this size or define cannot be a buffer's value".into()));
        }
        if term.any_param(&mut |graph, index| self.0.resolve_param(graph, index).is_none()) {
            return Err(Mistake::Foreign("param"));
        }
        if term.any_param(&mut |_, index| self.0.params[index as usize].kind != ParamKind::Size) {
            let why = "a size or define can use shape names, but no param or counter; declare a shape name \
                       with `Graph::size`, or declare the nodes of each round with a loop of your own";
            return Err(Mistake::Invalid(why.into()));
        }
        Ok(())
    }

    /// A number for a size while its names have no values. Fails if no values could make it one.
    pub(crate) fn stand_in(&self, term: &Term) -> Result<usize, Mistake> {
        self.check_follows_sizes(term)?;
        if term.is_constant() {
            return size(term, &[]);
        }
        let mut term = term.clone();
        term.substitute(&|index| Term::Number(self.0.params[index as usize].value));
        Ok(size(&term, &[]).unwrap_or(1).max(1))
    }

    /// Makes an access of the last node end where its buffer does, at any size.
    #[cold]
    pub(super) fn follow_length(&mut self, access: usize) {
        let node = self.0.last_node();
        let extents = self.0.buffer(self.0.accesses(node)[access].buffer).extents().iter().cloned();
        let len = extents.reduce(|all, extent| Term::binary(Binary::Multiply, all, extent));
        let place = Place::End { access };
        self.0.size_rules.extend(len.map(|term| SizeRule { node, place, term }));
    }
}
