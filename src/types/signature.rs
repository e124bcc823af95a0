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
    /// Why that device cannot launch it, though it built.
    #[serde(default)]
    pub(crate) refusal: Option<String>,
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
    /// What `type_name` stands for, if that is not a built-in type and the compiler has said.
    #[serde(default)]
    pub(crate) definition: Option<Definition>,
}

/// What is known of a type that the source defines.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Definition {
    /// It is stored as an `int` or a `uint`.
    Enum {
        signed: bool,
    },
    /// A struct or union.
    Struct {
        bytes: usize,
    },
    Image {
        dims: u8,
    },
}

/// What kind of argument a kernel parameter takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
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
    /// The element type and vector width (1 for a scalar) of the value or of what it points to. An enum
    /// gives the integer type that stores it. `None` for `void`, `bool`, structs, images and samplers.
    #[inline]
    pub fn element(&self) -> Option<(ElementType, usize)> {
        match self.definition {
            Some(Definition::Enum { signed: true }) => Some((ElementType::I32, 1)),
            Some(Definition::Enum { signed: false }) => Some((ElementType::U32, 1)),
            _ => ElementType::parse_c_type(&self.type_name),
        }
    }

    /// Whether elements of this type mean to the kernel what they do to the host. Plain numbers may make up
    /// any struct. Of a record, only the size is compared.
    #[inline]
    pub(crate) fn takes(&self, given: ElementType) -> bool {
        match (&self.definition, self.element()) {
            (_, Some(vector)) if matches!(given, ElementType::C64 | ElementType::C128) => {
                vector == (given.scalar(), 2)
            }
            _ if !given.is_number() && self.type_name != "bool" => {
                self.value_bytes().is_none_or(|bytes| bytes == given.size())
            }
            // The compiler chooses an enum's sign.
            (Some(Definition::Enum { .. }), _) => matches!(given, ElementType::I32 | ElementType::U32),
            (_, Some((own, _))) => given == own,
            _ if self.type_name == "bool" => matches!(given, ElementType::I8 | ElementType::U8),
            _ => true,
        }
    }

    /// The size of the value or of what it points to, if it is known. A vector of three takes the room of four.
    pub(crate) fn value_bytes(&self) -> Option<usize> {
        match self.definition {
            Some(Definition::Struct { bytes }) => Some(bytes),
            _ => self.element().map(|(element, width)| element.size() * width.next_power_of_two()),
        }
    }

    /// Whether an image parameter takes one of so many dimensions. Arrays and 1-D images take none.
    pub(crate) fn takes_image(&self, dims: u8) -> bool {
        match (&*self.type_name, &self.definition) {
            ("image2d_t", _) => dims == 2,
            ("image3d_t", _) => dims == 3,
            (_, definition) => *definition == Some(Definition::Image { dims }),
        }
    }
}
