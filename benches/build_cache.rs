//! Times a cold build and a warm one on each device. The driver's own cache is first as users have it,
//! empty for the cold build and filled by it, and then off.
//!
//! Run with `cargo bench --bench build_cache`. Each build is in a fresh process, as a user's would be.
//! Opening the device is not timed.

use std::error::Error;
use std::ffi::OsString;
use std::process::Command;
use std::sync::LazyLock;
use std::time::Instant;

use clflow::opencl::{self, Context, Source};

const ROUNDS: usize = 3;
const CACHE_FOLDERS: [&str; 4] = ["CLFLOW_CACHE_DIR", "POCL_CACHE_DIR", "CUDA_CACHE_PATH", "NEO_CACHE_DIR"];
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
    if let Some(device) = std::env::args().find_map(|word| word.strip_prefix("--child=")?.parse().ok()) {
        return build_once(device);
    }
    LazyLock::force(&ENVIRONMENT);
    for (index, device) in opencl::devices()?.iter().enumerate() {
        for (state, variables) in [("on", &[][..]), ("off", &DRIVER_CACHES_OFF)] {
            let (mut cold, mut warm) = (Vec::new(), Vec::new());
            for _ in 0..ROUNDS {
                let cache = tempfile::tempdir()?;
                cold.push(time_child(index, cache.path(), variables, false)?);
                warm.push(time_child(index, cache.path(), variables, true)?);
            }
            let (cold, warm) = (median(cold), median(warm));
            let ratio = warm / cold;
            println!(
                "{device}, its cache {state}: cold {cold:.1} ms, warm {warm:.2} ms, warm/cold {ratio:.4}"
            );
        }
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

fn time_child(device: usize, cache: &std::path::Path, variables: &[(&str, &str)], warm: bool) -> Result<f64> {
    let output = Command::new(std::env::current_exe()?)
        .arg(format!("--child={device}"))
        .envs(ENVIRONMENT.iter().cloned())
        .envs(CACHE_FOLDERS.map(|name| (name, cache.join(name))))
        .envs(variables.iter().copied())
        .output()?;
    match String::from_utf8(output.stdout)?.trim().split_once(' ') {
        Some((time, cached)) if cached.parse() == Ok(warm) => Ok(time.parse()?),
        Some(_) => Err("the cache was not used as expected".into()),
        None => Err(String::from_utf8_lossy(&output.stderr).into()),
    }
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}
