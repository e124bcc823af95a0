//! Times builds on each device, each in a fresh process, as a user's would be. Run with
//! `cargo bench --bench build_cache`.
//!
//! - A cold build beside a warm one. The driver's own cache is first as users have it, empty for the cold
//!   build and filled by it, and then off. Opening the device is not timed.
//! - A cold start, from loading the driver to the result of one kernel out of many, beside hand-written
//!   OpenCL. A parameter's type is first built in, and then a typedef, which clflow has to resolve.

use std::error::Error;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::ptr::{null, null_mut};
use std::sync::LazyLock;
use std::time::Instant;

use clflow::opencl::{self, Context, Source};
use clflow::{Graph, Runtime};
use opencl3::command_queue::CommandQueue;
use opencl3::device::{CL_DEVICE_TYPE_ALL, Device};
use opencl3::kernel::Kernel;
use opencl3::memory::{Buffer, CL_MEM_WRITE_ONLY};
use opencl3::program::Program;
use opencl3::types::CL_BLOCKING;

const ROUNDS: usize = 9;
const LIBRARY_KERNELS: usize = 200;
const ITEMS: usize = 1024;
const CACHE_FOLDERS: [&str; 5] =
    ["CLFLOW_CACHE_DIR", "POCL_CACHE_DIR", "CUDA_CACHE_PATH", "NEO_CACHE_DIR", "MESA_SHADER_CACHE_DIR"];
const DRIVER_CACHES_OFF: [(&str, &str); 3] =
    [("POCL_KERNEL_CACHE", "0"), ("CUDA_CACHE_DISABLE", "1"), ("NEO_CACHE_PERSISTENT", "0")];

/// As it was before OpenCL was loaded. Some loaders cut `OCL_ICD_FILENAMES` short as they read it, and a
/// child would then see other devices.
static ENVIRONMENT: LazyLock<Vec<(OsString, OsString)>> = LazyLock::new(|| std::env::vars_os().collect());

const KERNELS: &str = "
kernel void blur(global const uchar* in, global float* out, int w, int h) {
    int x = get_global_id(0), y = get_global_id(1);
    float sum = 0;
    for (int j = -2; j <= 2; j++)
        for (int i = -2; i <= 2; i++)
            sum += in[clamp(y + j, 0, h - 1) * w + clamp(x + i, 0, w - 1)];
    out[y * w + x] = sum / 25;
}

kernel void edges(global const float* in, global uchar* out, int w, float gain) {
    int at = get_global_id(1) * w + get_global_id(0);
    out[at] = convert_uchar_sat(gain * hypot(in[at + 1] - in[at], in[at + w] - in[at]));
}";

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["build", device] => build_once(device.parse()?),
        ["graph", device, ty] => start_once(ty, |source| run_graph(device.parse()?, source)),
        ["by-hand", name, ty] => start_once(ty, |source| run_by_hand(name, source)),
        _ => {
            LazyLock::force(&ENVIRONMENT);
            for (index, device) in opencl::devices()?.iter().enumerate() {
                compare_builds(index, device)?;
                compare_starts(index, device)?;
            }
            Ok(())
        }
    }
}

fn compare_builds(index: usize, device: &opencl::Device) -> Result<()> {
    for (state, variables) in [("on", &[][..]), ("off", &DRIVER_CACHES_OFF)] {
        let (mut cold, mut warm) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            let cache = tempfile::tempdir()?;
            cold.push(time_build(index, cache.path(), variables, false)?);
            warm.push(time_build(index, cache.path(), variables, true)?);
        }
        let (cold, warm) = (median(cold), median(warm));
        let ratio = warm / cold;
        println!("{device}, its cache {state}: cold {cold:.1} ms, warm {warm:.2} ms, warm/cold {ratio:.4}");
    }
    Ok(())
}

fn compare_starts(index: usize, device: &opencl::Device) -> Result<()> {
    for ty in ["float", "real"] {
        let (mut ours, mut by_hand) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            ours.push(time_start(&["graph", &index.to_string(), ty])?);
            by_hand.push(time_start(&["by-hand", device.name(), ty])?);
        }
        let (ours, by_hand) = (median(ours), median(by_hand));
        let ratio = ours / by_hand;
        println!(
            "{device}, 1 of {LIBRARY_KERNELS} kernels of `{ty}`: {ours:.0} ms, by hand {by_hand:.0} ms, {ratio:.2}x"
        );
    }
    Ok(())
}

/// Prints the milliseconds until both kernels exist, and whether the cache was used.
fn build_once(device: usize) -> Result<()> {
    let context = Context::all()?;
    context.raw(device)?;
    let start = Instant::now();
    let program = context.program(device, &Source::new(KERNELS))?;
    let _kernels = [program.kernel("blur")?, program.kernel("edges")?];
    println!("{} {}", start.elapsed().as_secs_f64() * 1e3, program.is_from_cache());
    Ok(())
}

/// Many kernels that all differ, with parameters of type `ty`. Kernel `k0` gives ones.
fn library(ty: &str) -> String {
    let kernel = |index| {
        format!(
            "kernel void k{index}(global {ty}* out) {{
                float x = get_global_id(0), sum = 0;
                for (int i = 0; i < {index}; i++) sum += sin(x + i) * exp(-x / {index}.5f);
                out[get_global_id(0)] = 1 + sum;
            }}\n"
        )
    };
    "typedef float real;\n".to_owned() + &(0..LIBRARY_KERNELS).map(kernel).collect::<String>()
}

/// Prints the milliseconds until `run` has the result of `k0`.
fn start_once(ty: &str, run: impl FnOnce(&str) -> Result<Vec<f32>>) -> Result<()> {
    let source = library(ty);
    let start = Instant::now();
    let result = run(&source)?;
    println!("{}", start.elapsed().as_secs_f64() * 1e3);
    assert_eq!(result, [1.0; ITEMS]);
    Ok(())
}

fn run_graph(device: usize, source: &str) -> Result<Vec<f32>> {
    let mut graph = Graph::new();
    // SAFETY: each work item writes its own element.
    let program = unsafe { graph.program("library", source) };
    let out = graph.output::<f32>("out", [ITEMS]);
    graph.kernel(program, "k0").global([ITEMS]).args(out.overwrite().element());
    let mut pipeline = Runtime::builder().devices([device]).build()?.compile(&graph)?;
    pipeline.run()?;
    Ok(pipeline.get(out)?.to_vec())
}

fn run_by_hand(device_name: &str, source: &str) -> Result<Vec<f32>> {
    let mut devices = opencl3::device::get_all_devices(CL_DEVICE_TYPE_ALL)?.into_iter().map(Device::new);
    let device = devices.find(|device| device.name().is_ok_and(|name| name.trim() == device_name));
    let context = opencl3::context::Context::from_device(&device.ok_or("the device is gone")?)?;
    let queue = CommandQueue::create_default(&context, 0)?;
    let program = Program::create_and_build_from_source(&context, source, "")?;
    let kernel = Kernel::create(&program, "k0")?;
    let mut result = vec![0.0; ITEMS];
    // SAFETY: the kernel takes one buffer, in which each work item has an element, and the read blocks.
    unsafe {
        let out = Buffer::<f32>::create(&context, CL_MEM_WRITE_ONLY, ITEMS, null_mut())?;
        kernel.set_arg(0, &out)?;
        queue.enqueue_nd_range_kernel(kernel.get(), 1, null(), &ITEMS, null(), &[])?;
        queue.enqueue_read_buffer(&out, CL_BLOCKING, 0, &mut result, &[])?;
    }
    Ok(result)
}

fn time_build(device: usize, cache: &Path, variables: &[(&str, &str)], warm: bool) -> Result<f64> {
    match run_child(&["build", &device.to_string()], cache, variables)?.split_once(' ') {
        Some((time, cached)) if cached.parse() == Ok(warm) => Ok(time.parse()?),
        _ => Err("the cache was not used as expected".into()),
    }
}

fn time_start(arguments: &[&str]) -> Result<f64> {
    Ok(run_child(arguments, tempfile::tempdir()?.path(), &[])?.parse()?)
}

/// What this program prints when it is run with these arguments, and with every cache in one folder.
fn run_child(arguments: &[&str], cache: &Path, variables: &[(&str, &str)]) -> Result<String> {
    let output = Command::new(std::env::current_exe()?)
        .args(arguments)
        .envs(ENVIRONMENT.iter().cloned())
        .envs(CACHE_FOLDERS.map(|name| (name, cache.join(name))))
        .envs(variables.iter().copied())
        .output()?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into());
    }
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}
