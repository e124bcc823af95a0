//! CLBlast's matrix product, as a library call.

use std::ptr::null_mut;

use clflow::graph::HostError;
use clflow::opencl::{Event, Foreign, RawHandle};

const ROW_MAJOR: i32 = 101;
const NO_TRANSPOSE: i32 = 111;

/// `CLBlastSgemm`. Each matrix is a `cl_mem`, an offset and a leading dimension.
#[rustfmt::skip]
type Sgemm = unsafe extern "C" fn(
    layout: i32, transpose_a: i32, transpose_b: i32, m: usize, n: usize, k: usize,
    alpha: f32, RawHandle, usize, usize, RawHandle, usize, usize,
    beta: f32, RawHandle, usize, usize,
    queue: *mut RawHandle, event: *mut RawHandle,
) -> i32;

#[derive(Clone, Copy)]
pub struct Blas {
    sgemm: Sgemm,
}

impl Blas {
    pub fn load() -> Result<Self, HostError> {
        let library = super::load::library("clblast", "libclblast-dev")?;
        // SAFETY: the type is that of `clblast_c.h`.
        Ok(Self { sgemm: *unsafe { library.get(b"CLBlastSgemm") }? })
    }

    /// Takes three matrices of `f32`, and makes the third the product of the others.
    pub fn gemm(self, call: Foreign<'_>) -> Result<Option<Event>, HostError> {
        let shapes: Vec<_> = call.shapes.iter().map(Vec::as_slice).collect();
        let [&[m, k], &[rows, n], product] = shapes[..] else { return Err("it takes three matrices".into()) };
        if rows != k || product != [m, n] {
            return Err(format!("the shapes {shapes:?} do not make a product").into());
        }
        let [a, b, c] = [call.memory[0].raw()?, call.memory[1].raw()?, call.memory[2].raw()?];
        let mut queue = call.queue.raw()?;
        // SAFETY: the handles are alive and of one context, and CLBlast checks the buffers' sizes.
        #[rustfmt::skip]
        let status = unsafe {
            (self.sgemm)(ROW_MAJOR, NO_TRANSPOSE, NO_TRANSPOSE, m, n, k, 1.0, a, 0, k, b, 0, n, 0.0, c, 0, n, &mut queue, null_mut())
        };
        // All its work is in the queue, so there is no event to return.
        if status == 0 { Ok(None) } else { Err(format!("CLBlastSgemm returned {status}").into()) }
    }
}
