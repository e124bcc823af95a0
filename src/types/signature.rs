//! A kernel's parameters and limits, as a driver reports them.

use serde::{Deserialize, Serialize};

use super::ElementType;

/// What a driver says of one kernel, built for one device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Signature {
    /// The kernel's name.
    pub name: String,
    /// Its parameters, in order.
    pub parameters: Vec<Parameter>,
    /// The most work items in one of its work-groups on that device.
    pub max_work_group_size: usize,
    /// The work-group size that `reqd_work_group_size` demands.
    pub required_work_group_size: Option<[usize; 3]>,
    /// Bytes of local memory that it declares, not counting arguments.
    pub local_memory: u64,
}

/// One parameter of a kernel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Parameter {
    /// Its name in the source.
    pub name: String,
    /// What kind of argument it takes.
    pub kind: ParameterKind,
    /// The type without qualifiers or `*`, such as `float4`, `image2d_t` or a typedef's name.
    pub type_name: String,
    /// Whether the kernel cannot write through it: `const`, `__constant` or `read_only`.
    pub read_only: bool,
}

/// What kind of argument a kernel parameter takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ParameterKind {
    /// A `__global` pointer.
    Global,
    /// A `__constant` pointer.
    Constant,
    /// A `__local` pointer.
    Local,
    /// A scalar, vector or struct, by value.
    Value,
    /// An image.
    Image,
    /// A sampler.
    Sampler,
}

impl Parameter {
    /// The element type and vector width (1 for a scalar) of the value or of what it points to.
    /// `None` for `void`, structs, images and samplers.
    #[inline]
    pub fn element(&self) -> Option<(ElementType, usize)> {
        ElementType::from_c_name(&self.type_name).map_or_else(|| self.parse_element(), |ty| Some((ty, 1)))
    }

    fn parse_element(&self) -> Option<(ElementType, usize)> {
        let base = self.type_name.trim_end_matches(|c: char| c.is_ascii_digit());
        let width = self.type_name[base.len()..].parse().unwrap_or(1);
        let ty = match base.strip_prefix("unsigned ") {
            Some(signed) => ElementType::from_c_name(&format!("u{signed}")),
            None => ElementType::from_c_name(base),
        }?;
        [1, 2, 3, 4, 8, 16].contains(&width).then_some((ty, width))
    }
}
