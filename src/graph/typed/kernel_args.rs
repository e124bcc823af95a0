//! The Rust values that a kernel takes as arguments.

use crate::graph::{
    Argument, Buffer, BufferUse, Builder, Expr, Mode, Operand, Param, Read, Reduce, Scalar, Term, Write,
};
use crate::types::{Number, Sampling, Storable};

/// A kernel argument: this many bytes of local memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Local(pub usize);

/// A kernel argument: a struct, passed as its bytes. Its layout must be the kernel's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ByValue<T>(pub T);

/// A kernel argument: a null pointer, for an optional buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Null;

/// A kernel argument: a buffer or an access whose bytes are passed as they are, though the parameter
/// points to another type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cast<A>(pub A);

/// One kernel argument, or a tuple or `Vec` of them.
///
/// | value | argument |
/// | --- | --- |
/// | `x.read()`, `x.write()`, `x.read_write()`, `x.overwrite()`, `x.reduce(op)` | a buffer or image |
/// | `x` | what the kernel's text shows; on a stream, `read` if the parameter is `const`, else `read_write` |
/// | a number, [`Param`] or [`Expr`] | a scalar, converted to the parameter's type if it fits |
/// | an array of numbers | a vector, likewise |
/// | [`Local`], [`Sampling`], [`ByValue`] | local memory, a sampler, a struct |
/// | [`Null`], [`Cast`] | a null pointer, a buffer for a pointer to another type |
pub trait KernelArgs {
    #[doc(hidden)]
    fn declare(self, node: &mut Builder<'_>);
}

macro_rules! kernel_args {
    ($([$($generics:tt)*] $type:ty => |$this:ident, $node:ident| $body:expr;)*) => {$(
        impl<$($generics)*> KernelArgs for $type {
            #[inline(always)]
            fn declare(self, $node: &mut Builder<'_>) {
                let $this = self;
                $body
            }
        }
    )*};
}

#[inline(always)]
fn value(node: &mut Builder<'_>, argument: Argument) {
    node.kernel_argument(Operand::Value(argument));
}

fn scalar<E: Into<Expr>>(node: &mut Builder<'_>, lanes: impl IntoIterator<Item = E>) {
    let lanes = lanes.into_iter().map(|lane| lane.into().0).collect();
    value(node, Argument::Scalar(Scalar { ty: None, lanes }));
}

fn cast(node: &mut Builder<'_>, arguments: impl KernelArgs) {
    let first = node.argument_count();
    arguments.declare(node);
    node.cast_arguments(first);
}

kernel_args! {
    [T: Storable] Read<T> => |this, node| node.kernel_argument(Operand::Buffer(this.untyped()));
    [T: Storable] Write<T> => |this, node| node.kernel_argument(Operand::Buffer(this.untyped()));
    [T: Storable] Reduce<T> => |this, node| node.kernel_argument(Operand::Buffer(this.untyped()));
    [T: Storable] Buffer<T> => |this, node| node.kernel_argument(Operand::Buffer(BufferUse::new(this.id(), Mode::Inferred)));
    [N: Into<Number>] N => |this, node| value(node, Argument::Scalar(Scalar::single(None, Term::Number(this.into()))));
    [T] Param<T> => |this, node| scalar(node, [this]);
    [] Expr => |this, node| scalar(node, [this]);
    [E: Into<Expr>, const N: usize] [E; N] => |this, node| scalar(node, this);
    [] Null => |_this, node| value(node, Argument::Null);
    [A: KernelArgs] Cast<A> => |this, node| cast(node, this.0);
    [] Local => |this, node| value(node, Argument::Local(this.0));
    [] Sampling => |this, node| value(node, Argument::Sampler(this));
    [T: bytemuck::NoUninit] ByValue<T> => |this, node| value(node, Argument::Bytes(bytemuck::bytes_of(&this.0).into()));
    [A: KernelArgs] Vec<A> => |this, node| this.into_iter().for_each(|argument| argument.declare(node));
}

/// Calls `$each` with the type names and field numbers of every tuple of up to 12.
macro_rules! for_tuples {
    ($each:ident) => {
        for_tuples!($each [] A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10 L 11);
    };
    ($each:ident [$($done:tt)*]) => {
        $each!($($done)*);
    };
    ($each:ident [$($done:tt)*] $name:ident $field:tt $($rest:tt)*) => {
        $each!($($done)*);
        for_tuples!($each [$($done)* $name $field] $($rest)*);
    };
}
pub(super) use for_tuples;

macro_rules! tuple {
    ($($name:ident $field:tt)*) => {
        impl<$($name: KernelArgs),*> KernelArgs for ($($name,)*) {
            #[inline(always)]
            fn declare(self, _node: &mut Builder<'_>) {
                $(self.$field.declare(_node);)*
            }
        }
    };
}
for_tuples!(tuple);
