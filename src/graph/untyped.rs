//! The one builder under the typed API and the graph files. Element types are values here, and loops
//! are opened and closed by calls, so a binding for another language can use it as it is.
//!
//! Invariant: every handle is checked here, so a graph holds only indices of its own. A bad one is
//! kept as the graph's mistake; everything else that can be wrong is left to `validate`.

use std::ops::Range;
use std::path::PathBuf;

use super::{
    Access, Argument, BufferDecl, BufferId, Condition, Contents, Declarations, Expr, ForeignFunction, Graph,
    HostFunction, Launch, Mistake, Mode, NodeId, NodeKind, NodeOptions, Op, Param, ParamKind, Pattern, Place,
    Program, Scope, SizeRule, Subject, Term, Tiling,
};
use crate::types::{ElementType, ImageFormat, ImageSize, Number, Source};

/// Adds to a graph whose element types are known only at run time, as in a binding for another language.
///
/// It has the parts that [`Graph`]'s own methods take typed handles for. Programs and kernels need none:
/// give [`args`](super::KernelBuilder::args) an [`Arg`](super::Arg) for each argument. [`Graph::node`] sets a
/// node's options. As ever, [`Graph::validate`] reports the first mistake.
pub struct Builder<'g>(pub(crate) &'g mut Declarations);

/// An access through a handle that has not been checked yet.
#[derive(Clone, Copy, Debug)]
pub struct BufferUse {
    buffer: BufferId,
    access: Access,
    /// What the buffer must hold, where the caller will read it as a Rust type.
    element: Option<ElementType>,
}

impl BufferUse {
    /// A use of all of `buffer`.
    #[inline]
    pub fn new(buffer: BufferId, mode: Mode) -> Self {
        Self { buffer, access: Access::new(buffer.id, mode, 0..Access::TO_THE_END), element: None }
    }

    /// `access` to a buffer that must hold `element`s.
    #[inline(always)]
    pub(crate) fn typed(buffer: BufferId, access: Access, element: ElementType) -> Self {
        Self { buffer, access, element: Some(element) }
    }

    /// Covers only these elements, counted flat.
    #[must_use]
    pub fn with_range(self, range: Range<usize>) -> Self {
        // An end that was given must not be taken for the end of the buffer.
        let end = range.end.min(Access::TO_THE_END - 1);
        Self { access: self.access.moved(self.access.buffer, range.start..end), ..self }
    }

    /// Promises which elements each work item touches.
    #[must_use]
    pub fn with_pattern(self, pattern: Option<Pattern>) -> Self {
        Self { access: self.access.with_pattern(pattern), ..self }
    }

    /// The buffer that is used.
    pub fn buffer(self) -> BufferId {
        self.buffer
    }

    /// Whether it was given a [range](Self::with_range), even one that covers the whole buffer.
    pub fn has_range(self) -> bool {
        self.access.end != Access::TO_THE_END
    }

    /// What is done with it.
    pub fn mode(self) -> Mode {
        self.access.mode
    }

    pub(crate) fn with_mode(self, mode: Mode) -> Self {
        Self { access: self.access.with_mode(mode), ..self }
    }
}

/// One argument of a kernel or host function.
pub(crate) enum Operand {
    Buffer(BufferUse),
    /// Anything but a buffer.
    Value(Argument),
}

/// A loop whose body is being declared.
#[derive(Clone, Copy, Debug)]
pub struct OpenLoop {
    /// The loop as a node.
    pub node: NodeId,
    /// Counts its rounds from 0.
    pub counter: Param<u64>,
}

impl Graph {
    /// Declares parts whose element types are known only at run time.
    #[inline]
    pub fn builder(&mut self) -> Builder<'_> {
        Builder(self.edit())
    }
}

/// Buffers, params and programs.
impl Builder<'_> {
    /// Declares a buffer, as [`Graph::buffer`] does.
    pub fn buffer(&mut self, name: &str, ty: ElementType, shape: &[usize]) -> BufferId {
        let id = self.0.add_buffer(name, ty, shape);
        self.0.handle(id)
    }

    /// Declares an image, as [`Graph::image`] does.
    pub fn image(&mut self, name: &str, format: ImageFormat, size: ImageSize) -> BufferId {
        let id = self.0.add_image(name, format, size);
        self.0.handle(id)
    }

    /// Makes a buffer an input.
    pub fn mark_input(&mut self, buffer: BufferId) {
        self.change(buffer, |found| found.role.input = true);
    }

    /// Makes a buffer an output.
    pub fn mark_output(&mut self, buffer: BufferId) {
        self.change(buffer, |found| found.role.output = true);
    }

    /// Gives a buffer of structs the fields of `record`.
    pub fn describe(&mut self, buffer: BufferId, record: ElementType) {
        let mistake = match self.whole(buffer) {
            Ok(found) if found.tiling().is_some() => Mistake::Invalid("describe it before tiling it".into()),
            Ok(found) if found.ty.matches(record) => return found.ty = record,
            Ok(found) => Mistake::Invalid(format!(
                "it holds {}, which cannot be described as {record}, of {} bytes",
                found.ty,
                record.size()
            )),
            Err(mistake) => mistake,
        };
        self.report_setting(buffer, mistake);
    }

    /// Gives a buffer its starting contents, and notes the data file that they came from.
    pub(crate) fn initialize(&mut self, buffer: BufferId, contents: Contents, file: Option<PathBuf>) {
        self.change(buffer, |found| {
            found.details_mut().contents = contents;
            if file.is_some() {
                found.details_mut().load = file;
            }
        });
    }

    /// Makes a buffer an output, which the command writes to `file`.
    pub(crate) fn save_to(&mut self, buffer: BufferId, file: PathBuf) {
        self.mark_output(buffer);
        self.change(buffer, |found| found.details_mut().save = Some(file));
    }

    /// Says how many rows of a buffer, along its first axis, count at the end of a run.
    pub fn set_used(&mut self, buffer: BufferId, rows: Expr) {
        match self.foreign_handle(&rows.0) {
            Some(mistake) => self.report_setting(buffer, mistake),
            None => self.change(buffer, |found| found.details_mut().used = Some(rows.0)),
        }
    }

    /// Divides a buffer into `grid` tiles.
    pub(crate) fn tile(&mut self, buffer: BufferId, grid: &[usize]) -> Result<Tiling, Mistake> {
        self.whole(buffer)?;
        self.0.add_tiles(buffer.id, grid)
    }

    pub(crate) fn param<T>(&mut self, name: &str, value: Number, kind: ParamKind) -> Param<T> {
        self.0.add_param(name, value, kind)
    }

    pub(crate) fn program(&mut self, name: &str, source: Source) -> Program {
        self.0.add_program(name.to_owned(), source)
    }

    /// The handle of the program that was declared at this position.
    pub(crate) fn program_at(&self, index: u32) -> Program {
        Program { graph: self.0.identity ^ self.0.programs[index as usize].stamp, index }
    }

    pub(super) fn is_ours(&self, program: Program) -> bool {
        (program.index as usize) < self.0.programs.len() && self.program_at(program.index) == program
    }

    /// Keeps a mistake in a setting of `buffer`, which need not be this graph's.
    pub(crate) fn report_setting(&mut self, buffer: BufferId, mistake: Mistake) {
        let is_ours = self.0.resolve_any(buffer).is_ok();
        self.0.report(if is_ours { Subject::Buffer(buffer) } else { Subject::Graph }, mistake);
    }

    fn change(&mut self, buffer: BufferId, change: impl FnOnce(&mut BufferDecl)) {
        match self.whole(buffer) {
            Ok(found) => change(found),
            Err(mistake) => self.report_setting(buffer, mistake),
        }
    }

    /// The buffer behind a handle, for a setting that a single tile cannot have.
    fn whole(&mut self, buffer: BufferId) -> Result<&mut BufferDecl, Mistake> {
        if self.0.resolve_any(buffer)?.tile_of().is_some() {
            return Err(Mistake::Invalid("this applies to a whole buffer, not to one tile".into()));
        }
        Ok(self.0.buffer_mut(buffer.id))
    }
}

/// Nodes. An argument goes to the node that was declared last.
impl Builder<'_> {
    /// A launch with no sizes or arguments yet.
    pub(crate) fn kernel(&mut self, program: Program, kernel: &str) -> NodeId {
        let launch = Launch { program: program.index, kernel: kernel.to_owned(), ..Launch::default() };
        let node = self.0.add_node("", Op::Kernel(Box::new(launch)));
        if !self.is_ours(program) {
            self.report(Mistake::Foreign("program"));
        }
        node
    }

    /// Changes the launch of a kernel node.
    #[inline(always)]
    pub(crate) fn change_launch(&mut self, node: NodeId, change: impl FnOnce(&mut Launch)) {
        if let Op::Kernel(launch) = &mut self.0.node_mut(node).op {
            change(launch);
        }
    }

    #[inline(always)]
    pub(crate) fn kernel_argument(&mut self, operand: Operand) {
        let node = self.0.last_node();
        let argument = match operand {
            Operand::Buffer(used) => {
                let position = self.0.accesses(node).len() as u32;
                self.access(used);
                Argument::Buffer(position)
            }
            Operand::Value(value) => {
                if let Argument::Scalar(scalar) = &value {
                    scalar.lanes.iter().for_each(|lane| self.check_params(lane));
                }
                value
            }
        };
        self.change_launch(node, |launch| launch.arguments.push(argument));
    }

    /// Lets the arguments from this position on point to other types than their buffers hold.
    pub(crate) fn cast_arguments(&mut self, first: usize) {
        self.change_launch(self.0.last_node(), |launch| launch.casts.extend(first..launch.arguments.len()));
    }

    /// How many arguments the last node's kernel has been given.
    pub(crate) fn argument_count(&self) -> usize {
        self.0.node(self.0.last_node()).launch().map_or(0, |launch| launch.arguments.len())
    }

    /// A host node. `arguments` declares those with [`access`](Self::access) and
    /// [`host_scalar`](Self::host_scalar), and gives the function that takes them.
    #[inline(always)]
    pub(crate) fn host(&mut self, name: &str, arguments: impl FnOnce(&mut Self) -> HostFunction) -> NodeId {
        let node = self.0.add_blank_node(name);
        let function = arguments(self);
        let blank = std::mem::replace(&mut self.0.node_mut(node).op, Op::Host(function));
        // It owns nothing, and dropping it would double the cost of a node.
        std::mem::forget(blank);
        node
    }

    /// A library call. `arguments` declares those as for a host node.
    pub(crate) fn foreign(
        &mut self,
        name: &str,
        function: ForeignFunction,
        arguments: impl FnOnce(&mut Self),
    ) -> NodeId {
        let node = self.0.add_node(name, Op::Foreign(function));
        arguments(self);
        node
    }

    /// Gives the last node, which is a function, an access.
    pub(crate) fn function_access(&mut self, used: BufferUse) {
        if used.has_range() {
            self.note_next_access_is_ranged();
        }
        self.access(used);
    }

    pub(super) fn note_next_access_is_ranged(&mut self) {
        let node = self.0.last_node();
        let access = self.0.accesses(node).len();
        self.options(node).ranged_accesses.push(access);
    }

    pub(crate) fn host_scalar(&mut self, value: Term) {
        self.check_params(&value);
        let node = self.0.last_node();
        let accesses = self.0.accesses(node).len();
        let scalars = &mut self.options(node).scalars;
        scalars.push((accesses + scalars.len(), value));
    }

    /// Copies the elements that `from` covers into `to`, starting at element `at`.
    pub fn copy(&mut self, from: BufferUse, to: BufferId, at: usize) -> NodeId {
        let node = self.node(Op::Copy, [from.with_mode(Mode::Read)]);
        let len = self.0.accesses(node).first().map_or(0, |from| from.range().len());
        self.access(BufferUse::new(to, Mode::Overwrite).with_range(at..at.saturating_add(len)));
        if let Some(SizeRule { term: end, .. }) = self.0.size_rules.last().filter(|rule| rule.node == node) {
            let end = Expr(end.clone()) - from.access.start + at;
            self.follow(node, Place::End { access: 1 }, end.0);
        }
        node
    }

    pub(crate) fn fill(&mut self, target: BufferUse, value: Term) -> NodeId {
        let node = self.node(Op::Nothing, [target.with_mode(Mode::Overwrite).with_pattern(None)]);
        self.check_params(&value);
        self.0.node_mut(node).op = Op::Fill(Box::new(value));
        node
    }

    /// As [`Graph::upload`].
    pub fn upload(&mut self, buffer: BufferId) -> NodeId {
        self.node(Op::Upload, [BufferUse::new(buffer, Mode::Read)])
    }

    /// As [`Graph::download`].
    pub fn download(&mut self, buffer: BufferId) -> NodeId {
        self.node(Op::Download, [BufferUse::new(buffer, Mode::Read)])
    }

    /// As [`Graph::swap`].
    pub fn swap(&mut self, first: BufferId, second: BufferId) -> NodeId {
        self.node(Op::Swap, [first, second].map(|buffer| BufferUse::new(buffer, Mode::ReadWrite)))
    }

    /// Names a node. A host node's function keeps the name that it had.
    pub(crate) fn rename(&mut self, node: NodeId, name: &str) {
        if matches!(self.0.node(node).op, Op::Host(_) | Op::Foreign(_)) {
            let function = self.0.text(self.0.node(node).name).to_owned();
            self.options(node).function.get_or_insert(function);
        }
        self.0.node_mut(node).name = self.0.intern(name);
    }

    pub(crate) fn options(&mut self, node: NodeId) -> &mut NodeOptions {
        self.0.node_mut(node).options_mut()
    }

    /// Appends an access to the last node.
    #[inline(always)]
    pub(crate) fn access(&mut self, used: BufferUse) {
        match self.0.resolve_any(used.buffer) {
            Ok(found) if used.element.is_none_or(|element| element.matches(found.ty)) => {
                let follows_names = !found.extents().is_empty();
                self.0.add_access(used.access);
                if follows_names && used.access.end == Access::TO_THE_END {
                    self.follow_length(self.0.accesses(self.0.last_node()).len() - 1);
                }
            }
            Ok(_) => self.report(Mistake::Foreign("buffer")),
            Err(mistake) => self.report(mistake),
        }
    }

    /// Checks that an expression of the last node uses only this graph's params and buffers.
    #[inline]
    pub(crate) fn check_params(&mut self, term: &Term) {
        if let Some(mistake) = self.foreign_handle(term) {
            self.report(mistake);
        }
    }

    #[inline]
    fn foreign_handle(&self, term: &Term) -> Option<Mistake> {
        if term.any_param(&mut |graph, index| self.0.resolve_param(graph, index).is_none()) {
            return Some(Mistake::Foreign("param"));
        }
        term.reads_buffers().then(|| term.buffers().find_map(|buffer| self.0.resolve_any(buffer).err()))?
    }

    fn node<const N: usize>(&mut self, op: Op, uses: [BufferUse; N]) -> NodeId {
        let node = self.0.add_node("", op);
        for used in uses {
            self.access(used);
        }
        node
    }

    #[cold]
    fn report(&mut self, mistake: Mistake) {
        let node = self.0.last_node();
        self.0.report(Subject::Node(node), mistake);
    }
}

/// Loops, branches and groups. Each holds the nodes that are declared before its [`close`](Self::close).
impl Builder<'_> {
    /// Declares the param in which a loop will count its rounds.
    pub fn counter(&mut self, name: &str) -> Param<u64> {
        self.param(name, Number::Int(0), ParamKind::Index)
    }

    /// Goes round `rounds` times. `counter` names the counter, and may be empty.
    pub fn begin_repeat(&mut self, counter: &str, rounds: Expr) -> OpenLoop {
        let counter = self.counter(counter);
        let node = self.begin(Scope::Repeat { rounds: rounds.0, index: counter.index });
        OpenLoop { node, counter }
    }

    /// Goes on while `condition` holds.
    pub fn begin_while(
        &mut self,
        counter: &str,
        condition: impl Into<Condition>,
        max_rounds: Expr,
    ) -> OpenLoop {
        let counter = self.counter(counter);
        self.begin_while_with(counter, condition.into(), max_rounds)
    }

    /// As [`begin_while`](Self::begin_while), with a new [`counter`](Self::counter) that the condition may use.
    pub fn begin_while_with(
        &mut self,
        counter: Param<u64>,
        condition: Condition,
        max_rounds: Expr,
    ) -> OpenLoop {
        let scope = Scope::While { condition: condition.0, rounds: max_rounds.0, index: counter.index };
        OpenLoop { node: self.begin(scope), counter }
    }

    /// An index for the loop that was just begun, which starts at `from` and grows by `step`.
    pub fn stepped_index(&mut self, open: &OpenLoop, from: Expr, step: Expr) -> Expr {
        let counter = Expr::from(open.counter);
        match Term::stepped(counter.0.clone(), from.0, step.0) {
            Ok(index) => Expr(index),
            Err(mistake) => {
                self.0.report(Subject::Node(open.node), mistake);
                counter
            }
        }
    }

    /// The arm for a condition that holds. See [`otherwise`](Self::otherwise).
    pub fn begin_if(&mut self, condition: impl Into<Condition>) -> NodeId {
        self.begin(Scope::If { condition: condition.into().0 })
    }

    pub(crate) fn begin_else(&mut self) {
        self.0.add_node("", Op::Else);
    }

    /// Only groups nodes, and shows as `kind`.
    pub(crate) fn begin_group(&mut self, kind: NodeKind) -> NodeId {
        self.begin(Scope::Group(kind))
    }

    pub(crate) fn end(&mut self) {
        self.0.add_node("", Op::End);
    }

    fn begin(&mut self, scope: Scope) -> NodeId {
        let node = self.0.add_node("", Op::Begin(Box::new(scope.clone())));
        scope.terms().for_each(|term| self.check_params(term));
        if self.0.mistake.is_none() {
            self.0.add_value_accesses(node);
        }
        node
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nodes(graph: &Graph) -> Vec<(NodeKind, Vec<Access>)> {
        graph.nodes().map(|node| (graph.kind(node), graph.declared().accesses(node).to_vec())).collect()
    }

    #[test]
    fn types_that_are_known_only_at_run_time_give_the_same_graph() {
        let mut typed = Graph::new();
        let x = typed.input::<f32>("x", [4]);
        let y = typed.output::<f32>("y", [8]);
        typed.repeat(2, |graph, round| {
            graph.fill(y, round);
            graph.copy_range(x.read().range(1..), y, 2);
        });

        let mut untyped = Graph::new();
        let mut builder = untyped.builder();
        let x = builder.buffer("x", "float".parse().unwrap(), &[4]);
        let y = builder.buffer("y", "float".parse().unwrap(), &[8]);
        let repeat = builder.begin_repeat("", 2.into());
        builder.fill(BufferUse::new(y, Mode::Overwrite), Expr::from(repeat.counter).0);
        builder.copy(BufferUse::new(x, Mode::Read).with_range(1..4), y, 2);
        builder.end();

        assert_eq!(untyped.validate(), Ok(()));
        assert_eq!(nodes(&untyped), nodes(&typed));
    }

    #[test]
    fn a_handle_of_another_graph_is_refused() {
        let theirs = Graph::new().builder().buffer("x", ElementType::U8, &[1]);
        let uses: [fn(&mut Builder<'_>, BufferId); 2] =
            [|builder, buffer| _ = builder.upload(buffer), |builder, buffer| builder.mark_output(buffer)];
        for use_it in uses {
            let mut graph = Graph::new();
            graph.builder().buffer("x", ElementType::U8, &[1]);
            use_it(&mut graph.builder(), theirs);
            assert_eq!(graph.validate().unwrap_err().mistake(), &Mistake::Foreign("buffer"));
        }
    }
}
