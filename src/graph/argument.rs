//! The arguments of a kernel, as they are stored.

use smallvec::SmallVec;

use super::{Mistake, Term};
use crate::types::{ElementType, Number, Sampling};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Argument {
    /// The buffer of the node's access with this index. The pointer is to its first element.
    Buffer(u32),
    /// As `Buffer`, but a device need hold only the part that is accessed there. The pointer is to
    /// the start of that part. Made by the planner.
    Window(u32),
    /// A `ulong`: the element at which the `Window` of this access starts.
    WindowStart(u32),
    /// A null pointer.
    Null,
    Scalar(Scalar),
    Bytes(Vec<u8>),
    /// This many bytes of local memory.
    Local(usize),
    Sampler(Sampling),
}

impl Argument {
    /// Its value, if it is a single integer, given the value of each param.
    pub fn integer(&self, values: &[Number]) -> Option<i128> {
        let Self::Scalar(scalar) = self else { return None };
        scalar.as_integer()?.evaluate(values).ok()?.to_int()
    }
}

/// A scalar or vector.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Scalar {
    /// `None` takes the type of the kernel's parameter.
    pub ty: Option<ElementType>,
    pub lanes: SmallVec<[Term; 1]>,
}

impl Scalar {
    /// Its bytes as a kernel takes them, given the value of each param. The type must be known.
    pub fn encode(&self, values: &[Number]) -> Result<SmallVec<[u8; 16]>, Mistake> {
        let ty = self.ty.expect("binding gives every scalar a type");
        let mut bytes = SmallVec::new();
        for lane in &self.lanes {
            encode(ty, lane.evaluate(values)?, &mut bytes)?;
        }
        // A vector of three takes the room of four.
        bytes.resize(self.lanes.len().next_power_of_two() * ty.size(), 0);
        Ok(bytes)
    }

    /// Its one term, unless it is a vector or a float. In a plan for a described machine, it has no type to tell by.
    pub fn as_integer(&self) -> Option<&Term> {
        let [term] = &self.lanes[..] else { return None };
        (!self.ty.is_some_and(|ty| ty.is_float())).then_some(term)
    }

    #[inline]
    pub fn single(ty: Option<ElementType>, value: Term) -> Self {
        Self { ty, lanes: SmallVec::from_buf([value]) }
    }
}

fn encode(ty: ElementType, value: Number, bytes: &mut impl Extend<u8>) -> Result<(), Mistake> {
    ty.encode(value, bytes).ok_or_else(|| Mistake::DoesNotFit { value: value.to_string(), ty })
}
