//! Runs a CLBlast matrix product between two kernels of a stream, and checks it.
//!
//! Run with `cargo run --example clblast`. CLBlast is loaded when the example starts, so only running it
//! needs the library: `apt install libclblast-dev`.

use std::error::Error;
use std::ptr::null_mut;

use clflow::Runtime;
use clflow::opencl::{Event, RawHandle};
use libloading::{Library, library_filename};

const N: usize = 48;
const SOURCE: &str = "
    kernel void pattern(global float* out, uint period) { out[get_global_id(0)] = get_global_id(0) % period; }
    kernel void halve(global float* x) { x[get_global_id(0)] *= 0.5f; }";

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

fn main() -> Result<(), Box<dyn Error>> {
    // SAFETY: loading CLBlast only initialises its own caches.
    let library = unsafe { Library::new(library_filename("clblast")) }.map_err(|error| {
        format!("cannot load CLBlast ({error}); install it, as with `apt install libclblast-dev`")
    })?;
    // It keeps OpenCL objects until the process ends, so it is never unloaded.
    let library: &Library = Box::leak(Box::new(library));
    // SAFETY: the type is that of `clblast_c.h`.
    let sgemm = *unsafe { library.get::<Sgemm>(b"CLBlastSgemm") }?;

    let mut stream = Runtime::new()?.stream()?;
    let (context, device) = (stream.context().clone(), stream.context().fastest_device());
    // SAFETY: each launch has one work item for each element of its buffer.
    let program = unsafe { stream.program("main", SOURCE) };
    let [a, b, c] = ["a", "b", "c"].map(|name| stream.buffer::<f32>(name, [N, N]));
    let (a, b, c) = (a?, b?, c?);

    for (matrix, period) in [(a, 7), (b, 5)] {
        stream.kernel(program, "pattern").global([N * N]).args((matrix.overwrite(), period)).enqueue()?;
    }
    stream.foreign("gemm", device, (a.read(), b.read(), c.read_write()), move |work| {
        let (a, b, c) = (work.memory[0].raw()?, work.memory[1].raw()?, work.memory[2].raw()?);
        let (mut queue, mut event) = (work.queue.raw()?, null_mut());
        // SAFETY: the handles are alive and of one context, and each matrix has N by N floats.
        #[rustfmt::skip]
        let status = unsafe {
            sgemm(ROW_MAJOR, NO_TRANSPOSE, NO_TRANSPOSE, N, N, N, 1.0, a, 0, N, b, 0, N, 0.0, c, 0, N, &mut queue, &mut event)
        };
        if status != 0 {
            return Err(format!("CLBlastSgemm returned {status}").into());
        }
        // opencl3's event releases the reference that CLBlast gave us.
let event = clflow::opencl3::event::Event::new(event);
Ok(Some(Event::from_opencl3(&context, device, &event)?))
    })?;
    stream.kernel(program, "halve").global([N * N]).args(c.read_write()).enqueue()?;

    // The sums are small whole numbers, so they are exact in any order.
    let plain =
        |at: usize| (0..N).map(|k| (at / N * N + k) % 7 * ((k * N + at % N) % 5)).sum::<usize>() as f32 / 2.0;
    let wrong = stream.get(c)?.iter().enumerate().filter(|&(at, &value)| value != plain(at)).count();
    if wrong > 0 {
        return Err(format!("{wrong} elements differ from the plain product").into());
    }
    println!("CLBlast's {N} by {N} product matches the plain one");
    Ok(stream.finish()?)
}
