//! Host functions, and the slices that they borrow.
//!
//! The slices are sound because [`Graph::validate`](super::Graph::validate) refuses a host node whose
//! accesses overlap where one writes, and a plan orders every other conflicting use around the node.

use std::sync::Arc;

use super::argument::for_tuples;
use super::{Access, BufferInfo, Builder, Declarations, Expr, Mistake, NodeId, Param, Read, Reduce, Write};
use crate::types::{Element, Number};

/// Why a host function failed. Any error, `String` or `&str` converts with `?` or `.into()`.
pub type HostError = Box<dyn std::error::Error + Send + Sync>;

/// What a host function returns.
pub type HostResult = Result<(), HostError>;

pub(crate) type HostFunction = Arc<dyn Fn(&mut HostCall<'_>) -> HostResult + Send + Sync>;

/// The first element of a buffer's copy in host memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct HostMemory(pub *mut u8);

// SAFETY: it is only an address. Whoever dereferences it answers for ordering the accesses.
unsafe impl Send for HostMemory {}
// SAFETY: as above.
unsafe impl Sync for HostMemory {}

/// The arguments of one call of a host function whose types are not known until it runs, as when a
/// graph file names it.
pub struct HostCall<'a> {
    graph: &'a Declarations,
    node: NodeId,
    located: &'a [Access],
    memory: &'a [HostMemory],
    values: &'a [Number],
}

/// One argument of a [`HostCall`], for reading.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum HostArg<'a> {
    /// The elements that an access covers, as native bytes.
    Buffer(BufferInfo<'a>, &'a [u8]),
    /// A scalar.
    Scalar(Number),
}

impl HostArg<'_> {
    /// Its values, whatever their type.
    pub fn numbers(&self) -> Box<dyn ExactSizeIterator<Item = Number> + '_> {
        match *self {
            Self::Buffer(info, bytes) => {
                let ty = info.element_type();
                Box::new(bytes.chunks_exact(ty.size()).map(move |element| ty.decode(element)))
            }
            Self::Scalar(value) => Box::new(std::iter::once(value)),
        }
    }
}

impl<'a> HostCall<'a> {
    /// `graph` and `node` are as the user declared them; `values` holds each param's value.
    ///
    /// # Safety
    ///
    /// `located` must start with one access for each of the node's, of the same type and length. For
    /// each, `memory[buffer]` must be aligned and initialised up to the end of its range, and for `'a`
    /// nothing else may write that range, or read it if the node's access writes.
    #[inline]
    pub(crate) unsafe fn new(
        graph: &'a Declarations,
        node: NodeId,
        located: &'a [Access],
        memory: &'a [HostMemory],
        values: &'a [Number],
    ) -> Self {
        Self { graph, node, located, memory, values }
    }

    /// The name of the node.
    pub fn node(&self) -> &str {
        self.graph.node_name(self.node)
    }

    /// Every argument in order, for reading.
    ///
    /// # Errors
    /// If the value of a scalar cannot be worked out.
    pub fn arguments(&self) -> Result<Vec<HostArg<'_>>, HostError> {
        let info = |access: &Access| BufferInfo { data: self.graph, id: access.buffer };
        let declared = self.graph.accesses(self.node).iter().enumerate();
        let mut all: Vec<_> =
            declared.map(|(index, access)| HostArg::Buffer(info(access), self.bytes(index))).collect();
        for (position, term) in &self.graph.node(self.node).options().scalars {
            all.insert(*position, HostArg::Scalar(term.evaluate(self.values)?));
        }
        Ok(all)
    }

    fn raw(&self, access: usize) -> *mut [u8] {
        let size = self.graph.buffer(self.graph.accesses(self.node)[access].buffer).ty.size();
        let located = &self.located[access];
        let start = self.memory[located.buffer.index()].0.wrapping_add(located.start * size);
        std::ptr::slice_from_raw_parts_mut(start, located.range().len() * size)
    }

    /// What the node's access with this index covers.
    pub(crate) fn bytes(&self, access: usize) -> &[u8] {
        // SAFETY: `new` vouches for the range, and `&self` rules out a mutable slice.
        unsafe { &*self.raw(access) }
    }

    /// The same, if the access writes.
    pub(crate) fn bytes_mut(&mut self, access: usize) -> Option<&mut [u8]> {
        // SAFETY: `new` vouches for the range, and `&mut self` rules out any other slice.
        self.graph.accesses(self.node)[access].mode.writes().then(|| unsafe { &mut *self.raw(access) })
    }

    /// The value of each param.
    pub(crate) fn values(&self) -> &[Number] {
        self.values
    }

    /// The arguments as slices and numbers, after checking that they are what `A` describes:
    /// `call.typed::<(Read<f32>, Write<f32>, Param<u32>)>()` gives a `(&[f32], &mut [f32], u32)`.
    ///
    /// # Errors
    /// If their number, types or modes differ from those of `A`.
    pub fn typed<A: HostArgs>(&mut self) -> Result<A::Views<'_>, HostError> {
        let mut cursor = self.cursor(true);
        let views = A::borrow(&A::Lengths::default(), &mut cursor)?;
        let given = self.graph.accesses(self.node).len() + self.graph.node(self.node).options().scalars.len();
        match cursor.accesses + cursor.scalars {
            wanted if wanted == given => Ok(views),
            wanted => Err(format!("the function takes {wanted} arguments, but {given} were given").into()),
        }
    }

    #[inline]
    fn cursor(&self, checked: bool) -> Cursor<'_> {
        Cursor { call: self, checked, accesses: 0, scalars: 0 }
    }
}

impl std::fmt::Debug for HostCall<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("HostCall").field("node", &self.node()).finish_non_exhaustive()
    }
}

/// Hands out each argument of a call once. Public only so that [`HostArgs`] can name it.
#[doc(hidden)]
pub struct Cursor<'a> {
    call: &'a HostCall<'a>,
    /// False where the node was declared with the very types that borrow from it.
    checked: bool,
    accesses: usize,
    scalars: usize,
}

impl Cursor<'_> {
    #[inline(always)]
    fn slice<T: Element>(&mut self, mutable: bool) -> Result<*mut [T], HostError> {
        if self.checked {
            self.check_buffer::<T>(mutable)?;
        }
        let access = &self.call.located[self.accesses];
        self.accesses += 1;
        let start = self.call.memory[access.buffer.index()].0.cast::<T>().wrapping_add(access.start);
        Ok(std::ptr::slice_from_raw_parts_mut(start, access.end - access.start))
    }

    fn check_buffer<T: Element>(&self, mutable: bool) -> HostResult {
        let (graph, position) = (self.call.graph, self.accesses + self.scalars + 1);
        let access =
            graph.accesses(self.call.node).get(self.accesses).filter(|_| self.next_scalar().is_none());
        let access = access.ok_or_else(|| format!("argument {position} must be a buffer of {}", T::TYPE))?;
        let (buffer, found) = (graph.buffer_name(access.buffer), graph.buffer(access.buffer).ty);
        if found != T::TYPE {
            Err(Mistake::WrongType { buffer: buffer.into(), found, wanted: T::TYPE }.into())
        } else if mutable && !access.mode.writes() {
            Err(format!("the function writes argument {position}, but `{buffer}` is declared `read`").into())
        } else {
            Ok(())
        }
    }

    fn next_scalar(&self) -> Option<&super::Term> {
        let (position, term) = self.call.graph.node(self.call.node).options().scalars.get(self.scalars)?;
        (*position == self.accesses + self.scalars).then_some(term)
    }

    fn scalar<T: Element>(&mut self) -> Result<T, HostError> {
        let position = self.accesses + self.scalars + 1;
        let term = self.next_scalar().ok_or_else(|| format!("argument {position} must be a number"))?;
        let value = term.evaluate(self.call.values)?;
        self.scalars += 1;
        Ok(T::from_number(value)
            .ok_or_else(|| Mistake::DoesNotFit { value: value.to_string(), ty: T::TYPE })?)
    }
}

/// The arguments of a host node, and what its closure gets for them.
///
/// | declared | the closure gets |
/// | --- | --- |
/// | `x.read()` | `&[T]` |
/// | `x.write()`, `x.read_write()`, `x.overwrite()`, `x.reduce(op)` | `&mut [T]` |
/// | a [`Param`] | its value |
/// | a tuple, array or `Vec` of those | a tuple, array or `Vec` |
///
/// A slice cannot outlive the call, and one that was declared `read` cannot be written:
///
/// ```compile_fail,E0594
/// let mut graph = clflow::Graph::new();
/// let x = graph.buffer::<f32>("x", [1]);
/// graph.host("bad", x.read(), |x| Ok(x[0] = 1.0));
/// ```
pub trait HostArgs: Sized {
    /// What the closure gets.
    type Views<'a>;
    /// What the type alone does not say: the length of a `Vec`.
    #[doc(hidden)]
    type Lengths: Default + Send + Sync + 'static;

    #[doc(hidden)]
    fn declare(self, node: &mut Builder<'_>) -> Self::Lengths;
    #[doc(hidden)]
    fn borrow<'a>(lengths: &Self::Lengths, cursor: &mut Cursor<'a>) -> Result<Self::Views<'a>, HostError>;
}

macro_rules! slices {
    ($($name:ident $mutable:literal $($mut:ident)?;)*) => {$(
        impl<T: Element> HostArgs for $name<T> {
            type Views<'a> = &'a $($mut)? [T];
            type Lengths = ();

            #[inline(always)]
            fn declare(self, node: &mut Builder<'_>) {
                node.access(self.untyped());
            }

            #[inline(always)]
            fn borrow<'a>(_: &(), cursor: &mut Cursor<'a>) -> Result<Self::Views<'a>, HostError> {
                let slice = cursor.slice::<T>($mutable)?;
                // SAFETY: `HostCall::new` vouches for the memory, the cursor or the declaration for
                // its type and mode, and the cursor hands each access out once.
                Ok(unsafe { &$($mut)? *slice })
            }
        }
    )*};
}
slices! { Read false; Write true mut; Reduce true mut; }

impl<T: Element> HostArgs for Param<T> {
    type Views<'a> = T;
    type Lengths = ();

    fn declare(self, node: &mut Builder<'_>) {
        node.host_scalar(Expr::from(self).0);
    }

    fn borrow(_: &(), cursor: &mut Cursor<'_>) -> Result<T, HostError> {
        cursor.scalar()
    }
}

impl<A: HostArgs<Lengths = ()>> HostArgs for Vec<A> {
    type Views<'a> = Vec<A::Views<'a>>;
    type Lengths = usize;

    fn declare(self, node: &mut Builder<'_>) -> usize {
        let len = self.len();
        self.into_iter().for_each(|each| each.declare(node));
        len
    }

    fn borrow<'a>(len: &usize, cursor: &mut Cursor<'a>) -> Result<Self::Views<'a>, HostError> {
        (0..*len).map(|_| A::borrow(&(), cursor)).collect()
    }
}

impl<A: HostArgs<Lengths = ()>, const N: usize> HostArgs for [A; N] {
    type Views<'a> = [A::Views<'a>; N];
    type Lengths = ();

    #[inline(always)]
    fn declare(self, node: &mut Builder<'_>) {
        for each in self {
            each.declare(node);
        }
    }

    #[inline(always)]
    fn borrow<'a>(_: &(), cursor: &mut Cursor<'a>) -> Result<Self::Views<'a>, HostError> {
        let mut views = [const { None }; N];
        for view in &mut views {
            *view = Some(A::borrow(&(), cursor)?);
        }
        Ok(views.map(|view| view.expect("none failed")))
    }
}

macro_rules! tuple {
    ($($name:ident $field:tt)*) => {
        impl<$($name: HostArgs),*> HostArgs for ($($name,)*) {
            type Views<'a> = ($($name::Views<'a>,)*);
            type Lengths = ($($name::Lengths,)*);

            #[inline(always)]
            #[allow(clippy::unused_unit)]
            fn declare(self, _node: &mut Builder<'_>) -> Self::Lengths {
                ($(self.$field.declare(_node),)*)
            }

            #[inline(always)]
            fn borrow<'a>(_lengths: &Self::Lengths, _cursor: &mut Cursor<'a>) -> Result<Self::Views<'a>, HostError> {
                Ok(($($name::borrow(&_lengths.$field, _cursor)?,)*))
            }
        }
    };
}
for_tuples!(tuple);

/// Declares `args` on the last node, and wraps `function` to borrow them.
#[inline]
pub(super) fn bind<A: HostArgs>(
    node: &mut Builder<'_>,
    args: A,
    function: impl Fn(A::Views<'_>) -> HostResult + Send + Sync + 'static,
) -> HostFunction {
    let lengths = args.declare(node);
    Arc::new(move |call| function(A::borrow(&lengths, &mut call.cursor(false))?))
}

/// As [`bind`], for a function that is called once.
pub(crate) fn bind_once<A: HostArgs, F: FnOnce(A::Views<'_>) -> HostResult + Send + 'static>(
    node: &mut Builder<'_>,
    args: A,
    function: F,
) -> Box<dyn FnOnce(&mut HostCall<'_>) -> HostResult + Send> {
    let lengths = args.declare(node);
    Box::new(move |call| function(A::borrow(&lengths, &mut call.cursor(false))?))
}
