//! The slices and numbers that a host function borrows for its arguments.

use std::sync::Arc;

use super::kernel_args::for_tuples;
use crate::graph::{
    BufferUse, Builder, Expr, HostCall, HostError, HostFunction, HostResult, Mistake, Param, Read, Reduce,
    Term, Write,
};
use crate::types::{Element, ElementType, Storable};

impl HostCall<'_> {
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
    fn slice<T: Storable>(&mut self, mutable: bool) -> Result<*mut [T], HostError> {
        if self.checked {
            self.check_buffer::<T>(mutable)?;
        }
        let access = &self.call.located[self.accesses];
        self.accesses += 1;
        let start = self.call.memory[access.buffer.index()].0.cast::<T>().wrapping_add(access.start);
        Ok(std::ptr::slice_from_raw_parts_mut(start, access.end - access.start))
    }

    fn check_buffer<T: Storable>(&self, mutable: bool) -> HostResult {
        let (graph, position) = (self.call.graph, self.accesses + self.scalars + 1);
        let access =
            graph.accesses(self.call.node).get(self.accesses).filter(|_| self.next_scalar().is_none());
        let wanted = ElementType::of::<T>();
        let access = access.ok_or_else(|| format!("argument {position} must be a buffer of {wanted}"))?;
        let (buffer, found) = (graph.buffer_name(access.buffer), graph.buffer(access.buffer).ty);
        if !found.matches(wanted) {
            Err(Mistake::WrongType { buffer: buffer.into(), found, wanted }.into())
        } else if mutable && !access.mode.writes() {
            Err(format!("the function writes argument {position}, but `{buffer}` is declared `read`").into())
        } else {
            Ok(())
        }
    }

    fn next_scalar(&self) -> Option<&Term> {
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
/// | a slice of [`BufferUse`]s | a `Vec` of [`Bytes`] |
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
        impl<T: Storable> HostArgs for $name<T> {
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

/// The elements that a [`BufferUse`] covers, as native bytes that are aligned for their type.
#[derive(Debug)]
pub enum Bytes<'a> {
    /// Those of a `read` access.
    Read(&'a [u8]),
    /// Those of any other.
    Write(&'a mut [u8]),
}

impl HostArgs for &[BufferUse] {
    type Views<'a> = Vec<Bytes<'a>>;
    /// The size of each buffer's elements.
    type Lengths = Vec<usize>;

    fn declare(self, node: &mut Builder<'_>) -> Vec<usize> {
        let declare = |&used: &BufferUse| {
            node.access(used);
            node.0.resolve_any(used.buffer()).map_or(0, |buffer| buffer.ty.size())
        };
        self.iter().map(declare).collect()
    }

    fn borrow<'a>(sizes: &Vec<usize>, cursor: &mut Cursor<'a>) -> Result<Self::Views<'a>, HostError> {
        let borrow = |size: &usize| {
            let access = &cursor.call.located[cursor.accesses];
            cursor.accesses += 1;
            let start = cursor.call.memory[access.buffer.index()].0.wrapping_add(access.start * size);
            let bytes = std::ptr::slice_from_raw_parts_mut(start, access.range().len() * size);
            // SAFETY: `HostCall::new` vouches for the memory, and the cursor hands each access out once.
            unsafe { if access.mode.writes() { Bytes::Write(&mut *bytes) } else { Bytes::Read(&*bytes) } }
        };
        Ok(sizes.iter().map(borrow).collect())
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
