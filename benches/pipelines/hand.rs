//! What hand-written OpenCL does: one in-order queue, pinned memory, and no events.

use std::cell::RefCell;
use std::collections::HashMap;

use clflow::opencl::{Context, Kernel, Memory, NdRange, Pinned, Program, Queue, Source};

pub enum Arg<'a> {
    Buffer(&'a Memory),
    Int(i32),
    Float(f32),
}

pub struct Hand {
    context: Context,
    program: Program,
    kernels: RefCell<HashMap<&'static str, Kernel>>,
    queue: Queue,
}

/// Pinned memory.
pub struct Staging(Pinned);

impl Staging {
    pub fn view<T: bytemuck::Pod>(&mut self) -> &mut [T] {
        // SAFETY: it is this many bytes, and the benchmarks wait for a transfer before they look.
        bytemuck::cast_slice_mut(unsafe { std::slice::from_raw_parts_mut(self.0.as_ptr(), self.0.size()) })
    }
}

impl Hand {
    pub fn new(context: &Context, source: &str) -> Self {
        let program = context.program(0, &Source::new(source)).unwrap();
        Self {
            context: context.clone(),
            program,
            kernels: RefCell::default(),
            queue: context.queue(0, false).unwrap(),
        }
    }

    pub fn buffer(&self, bytes: usize) -> Memory {
        self.context.allocate(0, bytes).unwrap()
    }

    pub fn buffers<const N: usize>(&self, bytes: usize) -> [Memory; N] {
        std::array::from_fn(|_| self.buffer(bytes))
    }

    pub fn staging(&self, bytes: usize) -> Staging {
        Staging(self.context.pinned(0, bytes).unwrap())
    }

    pub fn launch(&self, name: &'static str, range: NdRange, args: &[Arg<'_>]) {
        let mut kernels = self.kernels.borrow_mut();
        let kernel = kernels.entry(name).or_insert_with(|| self.program.kernel(name).unwrap());
        for (index, arg) in args.iter().enumerate() {
            match arg {
                Arg::Buffer(memory) => kernel.set_memory(index, Some(memory)),
                Arg::Int(value) => kernel.set_bytes(index, &value.to_ne_bytes()),
                Arg::Float(value) => kernel.set_bytes(index, &value.to_ne_bytes()),
            }
            .unwrap();
        }
        // SAFETY: the launches are those of the examples, on buffers of the same sizes.
        unsafe { self.queue.launch(kernel, &range, &[], false) }.unwrap();
    }

    pub fn fill(&self, memory: &Memory, value: i32) {
        self.queue.fill(memory, &value.to_ne_bytes(), 0, memory.size(), &[], false).unwrap();
    }

    pub fn copy(&self, from: &Memory, to: &Memory) {
        self.queue.copy(from, 0, to, 0, from.size(), &[], false).unwrap();
    }

    /// Starts to copy `host` to `memory`.
    pub fn up(&self, host: &Staging, memory: &Memory) {
        // SAFETY: it reads all of `host`, which is left alone until the next wait.
        unsafe { self.queue.write(memory, 0, host.0.as_ptr(), host.0.size(), &[], false) }.unwrap();
    }

    /// Copies `memory` to `host`, and waits.
    pub fn down<'h, T: bytemuck::Pod>(&self, memory: &Memory, host: &'h mut Staging) -> &'h [T] {
        let bytes = host.0.size();
        self.down_in_part([(memory, host, bytes)]);
        host.view()
    }

    /// Copies so many bytes of each memory to its host, and waits once.
    pub fn down_in_part<const N: usize>(&self, parts: [(&Memory, &mut Staging, usize); N]) {
        for (memory, host, bytes) in parts {
            assert!(bytes <= host.0.size());
            // SAFETY: it writes within `host`, which is borrowed until the wait is over.
            unsafe { self.queue.read(memory, 0, host.0.as_ptr(), bytes, &[], false) }.unwrap();
        }
        self.queue.finish().unwrap();
    }
}

/// Calls `copy` with where each row of each tile starts in a matrix, and in its tiles laid end to end.
pub fn tile_rows(t: usize, side: usize, mut copy: impl FnMut(usize, usize)) {
    for (row, tile) in (0..t * t * side).map(|row| (row, row / side)) {
        copy((tile / t * side + row % side) * t * side + tile % t * side, row * side);
    }
}
