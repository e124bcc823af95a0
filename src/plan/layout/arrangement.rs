//! All that lowering, verifying and simulating read.

use super::Layout;
use crate::plan::ir::Work;
use crate::plan::place::Placement;
use crate::plan::{Machine, Options};

/// Some work, placed and laid out on a machine. It only borrows, so trying another placement or another
/// machine takes a new one and changes nothing.
#[derive(Clone, Copy)]
pub(crate) struct Arrangement<'a> {
    pub work: &'a Work,
    pub machine: &'a Machine,
    pub options: &'a Options,
    pub placement: &'a Placement,
    pub layout: &'a Layout,
}
