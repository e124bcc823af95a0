//! What the table and the kernel that walks it agree on.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::plan::optimize::callee::Callee;
use crate::types::ElementType;

/// The shift of a phase whose one task has the whole work-group.
pub(super) const WHOLE: u32 = 31;
/// How many columns describe the launch: three each of global size, local size and offset, and the axes.
pub(super) const GEOMETRY: usize = 10;
/// The tasks that one piece of the generated code runs.
pub(super) struct Kind {
    pub callee: Rc<Callee>,
    /// For each lane of each scalar, whether it is an argument of the launch and not in the table.
    pub varies: Vec<bool>,
    /// Each column's value, if all tasks agree on it. After the geometry, a buffer has its allocation and
    /// offset, local memory its offset, and each lane of a scalar its words or its index.
    pub constants: Vec<Option<u32>>,
}

/// The parameters that the generated kernel has after the table and the launch's place in it.
#[derive(Default)]
pub(super) struct Shape {
    pub memories: usize,
    pub scalars: BTreeMap<ElementType, usize>,
    pub local: bool,
    /// The units in a record.
    pub stride: usize,
}
