//! Runs the steps of a block that are on the host.

use smallvec::SmallVec;

use crate::graph::{
    Access, Block3, BufferDecl, ComputedRange, Contents, HostCall, HostMemory, HostResult, Mode, ReduceOp,
    Scalar,
};
use crate::plan::Plan;
use crate::plan::block::Transfer;
use crate::plan::ir::{WorkId, WorkOp};
use crate::run::error::catch;
use crate::types::{Element, ElementType, Number, with_element};

/// The bytes of the element that a buffer is full of at the start.
pub(super) fn constant(buffer: &BufferDecl) -> SmallVec<[u8; 16]> {
    let value = if let Contents::Fill(value) = buffer.contents() { *value } else { Number::Int(0) };
    let mut bytes = SmallVec::new();
    buffer.ty.encode(value, &mut bytes).expect("validation has checked that it fits");
    bytes
}

/// What host steps work on.
#[derive(Clone, Copy)]
pub(super) struct Host<'a> {
    pub plan: &'a Plan,
    /// By storage.
    pub memory: &'a [HostMemory],
    pub values: &'a [Number],
}

impl Host<'_> {
    pub fn bytes(self, access: &Access) -> *mut [u8] {
        let size = self.plan.work.buffer(access.buffer).ty.size();
        let start = self.memory[access.buffer.index()].0.wrapping_add(access.start * size);
        std::ptr::slice_from_raw_parts_mut(start, access.range().len() * size)
    }

    /// Runs a node of the work whose accesses, by storage, are `located`.
    ///
    /// # Safety
    ///
    /// Their host copies must be allocated, and nothing that conflicts with them may be running.
    #[inline(always)]
    pub unsafe fn run(&self, node: WorkId, located: &[Access]) -> HostResult {
        match self.plan.work.computed_ranges(node) {
            // SAFETY: the caller vouches for these accesses.
            [] => unsafe { self.run_on(node, located) },
            // SAFETY: the same.
            ranges => unsafe { self.run_within(node, located, ranges) },
        }
    }

    /// # Safety
    ///
    /// As for [`run`](Self::run).
    #[inline(never)]
    unsafe fn run_within(&self, node: WorkId, located: &[Access], ranges: &[ComputedRange]) -> HostResult {
        let mut narrowed = located.to_vec();
        ComputedRange::narrow(
            ranges,
            &mut narrowed,
            |id| self.plan.work.buffer_name(id).into(),
            self.values,
        )?;
        // SAFETY: each is part of one that the caller vouches for.
        unsafe { self.run_on(node, &narrowed) }
    }

    /// # Safety
    ///
    /// As for [`run`](Self::run).
    #[inline(always)]
    unsafe fn run_on(&self, node: WorkId, located: &[Access]) -> HostResult {
        match &self.plan.work.node(node).op {
            WorkOp::Host => {
                let (function, origin) = self.plan.work.function(node);
                // SAFETY: passes keep a host node's operands first and of the same size; the caller
                // vouches for the memory, and validation has shown that they do not alias.
                let mut call = unsafe {
                    HostCall::new(self.plan.work.declared(), origin, located, self.memory, self.values)
                };
                catch(|| function(&mut call))?
            }
            // SAFETY: the caller vouches for the same.
            op => unsafe { self.built_in(op, located) },
        }
    }

    /// # Safety
    ///
    /// As for [`run`](Self::run).
    #[inline(never)]
    unsafe fn built_in(&self, op: &WorkOp, located: &[Access]) -> HostResult {
        if op.only_waits() {
            return Ok(());
        }
        let ty = self.plan.work.buffer(located[0].buffer).ty;
        let target = &located[usize::from(!matches!(op, WorkOp::Fill(_)))];
        // SAFETY: the node has its target to itself, and validation keeps a source from overlapping it.
        let target = unsafe { &mut *self.bytes(target) };
        if let WorkOp::Fill(value) = op {
            fill(target, &Scalar::single(Some(ty), (**value).clone()).encode(self.values)?);
            return Ok(());
        }
        // SAFETY: nothing writes the source meanwhile.
        let source = unsafe { &*self.bytes(&located[0]) };
        copy_or_combine(op, ty, source, target);
        Ok(())
    }

    /// Fills part of a storage with the constant that it starts with.
    ///
    /// # Safety
    ///
    /// As for [`run`](Self::run).
    pub unsafe fn initialize(self, transfer: &Transfer) {
        let access = Access::new(transfer.storage, Mode::Overwrite, transfer.range.clone());
        // SAFETY: the caller vouches for it.
        fill(unsafe { &mut *self.bytes(&access) }, &constant(self.plan.work.buffer(transfer.storage)));
    }
}

/// Repeats one element's bytes over aligned memory.
pub(in crate::run) fn fill(target: &mut [u8], element: &[u8]) {
    fn typed<T: Element>(target: &mut [u8], element: &[u8]) {
        bytemuck::cast_slice_mut(target).fill(bytemuck::pod_read_unaligned::<T>(element));
    }
    match element.len() {
        _ if element.iter().all(|&byte| byte == element[0]) => target.fill(element[0]),
        2 => typed::<u16>(target, element),
        4 => typed::<u32>(target, element),
        8 => typed::<u64>(target, element),
        size => target.chunks_exact_mut(size).for_each(|each| each.copy_from_slice(element)),
    }
}

/// Does a node that only brings the elements of `source` into `target`.
pub(super) fn copy_or_combine(op: &WorkOp, ty: ElementType, source: &[u8], target: &mut [u8]) {
    match op {
        WorkOp::CopyBox(shape) => copy_box(**shape, ty.size(), source, target),
        WorkOp::Combine(op) => {
            with_element!(ty, T => combine::<T>(*op, bytemuck::cast_slice(source), bytemuck::cast_slice_mut(target)))
        }
        _ => target.copy_from_slice(source),
    }
}

/// Copies a box of elements of `size` bytes from the start of one slice to the start of another.
pub(super) fn copy_box(shape: Block3, size: usize, source: &[u8], target: &mut [u8]) {
    let row = shape.size[0] * size;
    for [from, to] in shape.rows() {
        target[to * size..][..row].copy_from_slice(&source[from * size..][..row]);
    }
}

fn combine<T: Element>(op: ReduceOp, source: &[T], target: &mut [T]) {
    for (&new, old) in source.iter().zip(target) {
        // As with `fmin` and `fmax`, a number replaces a NaN, unless it is still the copy's identity.
        let is_nan = (*old).partial_cmp(old).is_none();
        let value = || new.into().to_f64();
        *old = match op {
            ReduceOp::Add => old.accumulate(new),
            ReduceOp::Min if new < *old || is_nan && value() < f64::INFINITY => new,
            ReduceOp::Max if new > *old || is_nan && value() > f64::NEG_INFINITY => new,
            _ => *old,
        };
    }
}
