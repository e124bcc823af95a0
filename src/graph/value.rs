//! The elements of buffers that expressions read.

use std::convert::Infallible;

use super::{
    Access, BufferIndex, Catalog, Declarations, Mistake, Mode, NodeId, Op, Operation, ParamKind, Term,
};
use crate::types::{Element, Number};

/// One `value(buffer, index)` in an expression.
#[derive(Clone, Copy)]
pub(crate) struct ValueRead {
    pub buffer: BufferIndex,
    /// `None` if only a run can tell.
    pub index: Option<Number>,
}

impl Catalog {
    /// Checks that a buffer has an element with this flat index.
    pub fn element_index(&self, buffer: BufferIndex, index: Number) -> Result<usize, Mistake> {
        let len = self.buffer(buffer).len;
        let found = u64::from_number(index).filter(|&at| at < len as u64).map(|at| at as usize);
        found.ok_or_else(|| Mistake::NoSuchElement { buffer: self.buffer_name(buffer).into(), index, len })
    }

    /// What an expression reads, in order.
    pub fn value_reads(&self, term: &Term) -> Vec<ValueRead> {
        let mut reads = Vec::new();
        if !term.reads_buffers() {
            return reads;
        }
        let Ok(_) = term.fold::<Option<Number>, Infallible>(|operation| {
            Ok(match operation {
                Operation::Number(number) => Some(number),
                Operation::Param(index) => {
                    let param = &self.params[index as usize];
                    (param.kind == ParamKind::Fixed).then_some(param.value)
                }
                Operation::Unary(op, operand) => operand.and_then(|operand| op.apply(operand).ok()),
                Operation::Binary(op, left, right) => {
                    left.zip(right).and_then(|(left, right)| op.apply(left, right).ok())
                }
                Operation::Element(buffer, index) => {
                    reads.push(ValueRead { buffer, index });
                    None
                }
            })
        });
        reads
    }

    /// The elements that some expressions may read: all of a buffer, where only a run can tell which.
    pub fn value_accesses<'t>(&self, terms: impl IntoIterator<Item = &'t Term>) -> Vec<Access> {
        let mut accesses = Vec::new();
        for ValueRead { buffer, index } in terms.into_iter().flat_map(|term| self.value_reads(term)) {
            let at = index.and_then(|index| self.element_index(buffer, index).ok());
            let range = at.map_or(0..self.buffer(buffer).len, |at| at..at + 1);
            let access = Access::new(buffer, Mode::Read, range);
            if !accesses.contains(&access) {
                accesses.push(access);
            }
        }
        accesses
    }
}

impl Declarations {
    /// What a node's expressions read, and then its accesses. Those of a loop or branch are the same thing.
    pub fn accesses_with_values(&self, node: NodeId) -> impl Iterator<Item = Access> {
        let declared = self.node(node);
        let has_more = !matches!(declared.op, Op::Begin(_)) && declared.reads_values();
        let values = if has_more { self.value_accesses(declared.terms()) } else { Vec::new() };
        values.into_iter().chain(self.accesses(node).iter().copied())
    }

    /// Gives the last node, a loop or branch, the accesses that its condition and count stand for.
    pub(super) fn add_value_accesses(&mut self, node: NodeId) {
        for access in self.value_accesses(self.node(node).terms()) {
            self.add_access(access);
        }
    }
}
