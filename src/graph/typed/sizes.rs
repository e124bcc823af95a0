//! Declares shape names, and what follows them.

use super::host_args::Cursor;
use crate::graph::{
    Argument, BufferId, BufferUse, Builder, Dims, Expr, ExtentList, Extents, Graph, HostArgs, HostError,
    KernelArgs, NodeBuilder, Operand, Param, ParamKind, Place, Read, Reduce, STAND_IN, Term, Write,
};
use crate::graph::{Buffer, Mistake, NodeId, Subject};
use crate::types::{ElementType, ImageFormat, ImageSize, Storable};

impl Graph {
    /// A shape name, which takes its value from the inputs of each run. The same name gives the same handle.
    ///
    /// Shapes, launch sizes, ranges and scalars may be expressions of such names.
    ///
    /// ```
    /// use clflow::{Graph, Runtime, dims};
    ///
    /// let mut graph = Graph::new();
    /// let n = graph.size("n");
    /// let x = graph.input::<u32>("x", dims![n, 2]);
    /// let sums = graph.output::<u32>("sums", n);
    /// graph.host("add", (x.read(), sums.overwrite()), |(x, sums)| {
    ///     sums.iter_mut().zip(x.chunks(2)).for_each(|(sum, pair)| *sum = pair[0] + pair[1]);
    ///     Ok(())
    /// });
    ///
    /// let mut pipeline = Runtime::new()?.compile(&graph)?;
    /// pipeline.set(x, &[1, 2, 3, 4])?;
    /// pipeline.run()?;
    /// assert_eq!(pipeline.get(sums)?, [3, 7]);
    /// # Ok::<(), clflow::Error>(())
    /// ```
    pub fn size(&mut self, name: &str) -> Param<u64> {
        self.builder().size(name)
    }

    /// As [`image`](Self::image), with a `size` that follows shape names: `dims![width, height]`.
    pub fn sized_image<T: Storable>(&mut self, name: &str, format: ImageFormat, size: Dims) -> Buffer<T> {
        let image = self.builder().sized_image(name, format, size);
        self.typed_image(name, format, image)
    }

    /// As [`copy_range`](Self::copy_range), with positions that follow shape names or buffers' values.
    pub fn copy_between<T: Storable>(
        &mut self,
        from: Between<Read<T>>,
        to: Buffer<T>,
        at: impl Into<Expr>,
    ) -> NodeBuilder<'_> {
        let Between { access, start, end } = from;
        self.declare(|builder| builder.copy_between(access.untyped(), [start, end], to.id(), at.into()))
    }

    /// As [`fill_range`](Self::fill_range), with a range that follows shape names or buffers' values.
    pub fn fill_between<T: Storable>(
        &mut self,
        target: Between<Write<T>>,
        value: impl Into<Expr>,
    ) -> NodeBuilder<'_> {
        let Between { access, start, end } = target;
        self.declare(|builder| builder.fill_between(access.untyped(), [start, end], value.into()))
    }
}

impl Builder<'_> {
    /// As [`Graph::size`].
    pub fn size(&mut self, name: &str) -> Param<u64> {
        let mut params = (0..).zip(&self.0.params);
        match params.find(|(_, param)| param.kind == ParamKind::Size && param.name == name) {
            Some((index, param)) => Param::new(self.0.identity ^ param.stamp, index),
            None => self.param(name, STAND_IN.into(), ParamKind::Size),
        }
    }

    /// Declares a buffer whose shape may follow shape names.
    #[inline]
    pub fn sized_buffer(&mut self, name: &str, ty: ElementType, shape: impl Extents) -> BufferId {
        match shape.list() {
            ExtentList::Numbers(shape) => self.buffer(name, ty, shape),
            ExtentList::Expressions(Dims(extents)) => {
                self.with_extents(extents, |builder, shape| builder.buffer(name, ty, shape))
            }
        }
    }

    /// Declares an image whose width, height and depth may follow shape names.
    pub fn sized_image(&mut self, name: &str, format: ImageFormat, size: Dims) -> BufferId {
        let axes = size.0.len();
        let channels = Some(format.channels()).filter(|&channels| channels > 1);
        let extents = size.0.into_iter().rev().chain(channels.map(Expr::from)).collect();
        self.with_extents(extents, |builder, shape| match shape[..axes] {
            [height, width] => builder.image(name, format, [width, height].into()),
            [depth, height, width] => builder.image(name, format, ImageSize::from([width, height, depth])),
            _ => {
                let why = "an image's size is [width, height] or [width, height, depth]";
                builder.0.report(Subject::Graph, Mistake::Invalid(why.into()));
                builder.buffer(name, format.element(), shape)
            }
        })
    }

    /// Copies the elements of `from` between two positions into `to`, starting at element `at`.
    pub fn copy_between(&mut self, from: BufferUse, range: [Expr; 2], to: BufferId, at: Expr) -> NodeId {
        let node = self.copy(from, to, 0);
        let [start, end] = range;
        let is_computed = [&start, &end, &at].iter().any(|position| position.0.reads_buffers());
        let set_range = if is_computed { Self::compute_range } else { Self::set_range };
        set_range(self, 1, at.0.clone(), (at + end.clone() - start.clone()).0);
        set_range(self, 0, start.0, end.0);
        node
    }

    /// Sets the elements of `target` between two positions to `value`.
    pub fn fill_between(&mut self, target: BufferUse, [start, end]: [Expr; 2], value: Expr) -> NodeId {
        let node = self.fill(target, value.0);
        self.set_range(0, start.0, end.0);
        node
    }

    /// Gives the last access of the last node a range.
    pub(super) fn narrow_last(&mut self, start: Expr, end: Expr) {
        let accesses = self.0.accesses(self.0.last_node()).len();
        self.set_range(accesses.saturating_sub(1), start.0, end.0);
    }

    /// Gives a kernel an argument of local memory.
    pub(super) fn local_bytes(&mut self, bytes: Expr) {
        let node = self.0.last_node();
        let argument = self.0.node(node).launch().map_or(0, |launch| launch.arguments.len());
        let bytes = self.follow(node, Place::LocalBytes { argument }, bytes.0);
        self.kernel_argument(Operand::Value(Argument::Local(bytes)));
    }

    fn with_extents(
        &mut self,
        extents: Vec<Expr>,
        declare: impl FnOnce(&mut Self, &[usize]) -> BufferId,
    ) -> BufferId {
        let terms: Vec<Term> = extents.into_iter().map(|extent| extent.0).collect();
        let shape: Result<Vec<_>, _> = terms.iter().map(|term| self.stand_in(term)).collect();
        let buffer = declare(self, shape.as_deref().unwrap_or(&vec![1; terms.len()]));
        match shape {
            Err(mistake) => self.report_setting(buffer, mistake),
            Ok(_) if terms.iter().all(Term::is_constant) => {}
            Ok(_) => self.0.buffer_mut(buffer.id).details_mut().extents = terms,
        }
        buffer
    }
}

/// An access whose range may follow shape names; see [`Read::between`].
#[derive(Clone, Debug)]
#[must_use = "an access does nothing until a node takes it"]
pub struct Between<A> {
    access: A,
    start: Expr,
    end: Expr,
}

macro_rules! between {
    ($($name:ident)*) => {$(
        impl<T> $name<T> {
            /// As [`range`](Self::range), for positions that may use shape names or buffers' values.
            pub fn between(self, start: impl Into<Expr>, end: impl Into<Expr>) -> Between<Self> {
                Between { access: self, start: start.into(), end: end.into() }
            }
        }
    )*};
}
between!(Read Write Reduce);

impl<A: KernelArgs> KernelArgs for Between<A> {
    fn declare(self, node: &mut Builder<'_>) {
        self.access.declare(node);
        node.narrow_last(self.start, self.end);
    }
}

impl<A: HostArgs> HostArgs for Between<A> {
    type Views<'a> = A::Views<'a>;
    type Lengths = A::Lengths;

    fn declare(self, node: &mut Builder<'_>) -> Self::Lengths {
        let lengths = self.access.declare(node);
        node.narrow_last(self.start, self.end);
        lengths
    }

    fn borrow<'a>(lengths: &Self::Lengths, cursor: &mut Cursor<'a>) -> Result<Self::Views<'a>, HostError> {
        A::borrow(lengths, cursor)
    }
}

/// A kernel argument: as [`Local`](crate::Local), for a number of bytes that follows shape names.
#[derive(Clone, Debug, PartialEq)]
pub struct SizedLocal(pub Expr);

impl KernelArgs for SizedLocal {
    fn declare(self, node: &mut Builder<'_>) {
        node.local_bytes(self.0);
    }
}
