//! The faults of drivers that are not here, which `drivers/faulty.c` puts into PoCL, and processes in
//! which a driver is reached in an unusual way. A library is loaded once per process, so each test runs
//! again in a child.
#![cfg(target_os = "linux")]

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, thread};

use clflow::opencl::{self, Context, Event, KernelAccess, Rect};
use clflow::{Graph, Runtime};
use opencl3::event::{CL_COMPLETE, create_user_event, set_user_event_status};

use crate::support::PATIENCE;

const FAULT: &str = "CLFLOW_TEST_FAULT";
const ADD: &str = "kernel void add(global int* x, int amount) { x[get_global_id(0)] += amount; }";

static FAULTY_LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/suite/drivers/faulty.c");
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let built = tempfile::NamedTempFile::new_in(folder).unwrap().into_temp_path();
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-Wl,-Bsymbolic", "-o"]).arg(&built).arg(source);
    // The calls that it does not define are found in the real library.
    cc.args(["-Wl,--no-as-needed", "-l:libOpenCL.so.1", "-ldl"]);
    assert!(cc.status().unwrap().success());
    let library = folder.join("libfaulty.so");
    built.persist(&library).unwrap();
    library
});

fn is_child() -> bool {
    env::var_os(FAULT).is_some()
}

/// Runs the current test again through `command`, on two of PoCL's devices.
fn run_child(mut command: Command, fault: &str, cache: &Path) {
    command.args(["--exact", thread::current().name().unwrap()]);
    command.env(FAULT, fault).env("CLFLOW_CACHE_DIR", cache).env("POCL_DEVICES", "pthread pthread");
    command.env("OCL_ICD_VENDORS", "/etc/OpenCL/vendors/pocl.icd").env_remove("OCL_ICD_FILENAMES");
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && text.contains(" 1 passed"), "with {fault}: {text}");
}

/// Checks `claim` with each of the faults in turn. Those runs share a disk cache.
fn with_faults(faults: &[&str], claim: impl FnOnce()) {
    if is_child() {
        return claim();
    }
    let cache = tempfile::tempdir().unwrap();
    for fault in faults {
        let mut command = Command::new(env::current_exe().unwrap());
        command.env("OPENCL_DYLIB_PATH", &*FAULTY_LIBRARY);
        run_child(command, fault, cache.path());
    }
}

/// Fills, copies, and launches kernels that can be fused, in as many independent chains as there may be devices.
fn run_graph(runtime: &Runtime) -> clflow::Result<()> {
    let mut graph = Graph::new();
    // SAFETY: each work item touches its own element.
    let program = unsafe { graph.program("main", ADD) };
    let mut outputs = Vec::new();
    for chain in 0..2 {
        let x = graph.buffer::<i32>(&format!("x{chain}"), [64]);
        let y = graph.output::<i32>(&format!("y{chain}"), [64]);
        graph.fill(x, 1);
        for amount in [20, 300] {
            graph.kernel(program, "add").global([64]).args((x.read_write().element(), amount)).cost_us(1e6);
        }
        graph.copy(x, y);
        outputs.push(y);
    }
    let mut pipeline = runtime.compile(&graph)?;
    pipeline.run()?;
    for y in outputs {
        assert_eq!(pipeline.get(y)?, [321; 64]);
    }
    Ok(())
}

fn run_stream(runtime: &Runtime) {
    let mut stream = runtime.stream().unwrap();
    // SAFETY: each work item touches its own element.
    let program = unsafe { stream.program("main", ADD) };
    let x = stream.buffer::<i32>("x", [64]).unwrap();
    let y = stream.buffer::<i32>("y", [64]).unwrap();
    stream.fill(x, 1).unwrap();
    stream.kernel(program, "add").global([64]).args((x, 20)).enqueue().unwrap();
    stream.copy(x, y).unwrap();
    assert_eq!(stream.get(y).unwrap(), [21; 64]);
}

fn run_both() {
    let runtime = Runtime::builder().learn(false).build().unwrap();
    run_graph(&runtime).unwrap();
    run_stream(&runtime);
}

#[test]
fn work_goes_to_another_device_if_one_cannot_be_used() {
    with_faults(&["unavailable", "busy", "no compiler", "refused kernels"], run_both);
}

#[test]
fn the_declared_kernels_run_if_generated_ones_are_refused_even_from_the_cache() {
    with_faults(&["none", "refused generated kernels"], run_both);
}

#[test]
fn pocl_is_not_asked_for_a_binary_cold_or_warm() {
    with_faults(&["endless binaries", "endless binaries"], run_both);
}

#[test]
fn a_fill_needs_no_event_from_its_caller() {
    with_faults(&["lost fills"], || {
        let context = Context::all().unwrap();
        let x = context.buffer_from_slice(0, KernelAccess::ReadWrite, &[0u8; 4]).unwrap();
        let event = context.default_queue(0).unwrap().fill(x.memory(), &[7], 0, 4, &[], false).unwrap();
        assert_eq!((event, x.to_vec().unwrap()), (None, vec![7; 4]));
    });
}

#[test]
fn a_box_with_as_many_rows_as_its_pitch_is_copied_row_for_row() {
    with_faults(&["dense boxes"], || {
        let context = Context::all().unwrap();
        let ramp: Vec<u8> = (1..=16).collect();
        let from = context.buffer_from_slice(0, KernelAccess::ReadWrite, &ramp).unwrap();
        let to = context.buffer_from_slice(0, KernelAccess::ReadWrite, &[0u8; 16]).unwrap();
        let rect = Rect { offset: 0, row_pitch: 4, slice_pitch: 0 };
        let queue = context.default_queue(0).unwrap();
        queue.copy_rect(from.memory(), &rect, to.memory(), &rect, [2, 4, 1], &[], false).unwrap();
        assert_eq!(to.to_vec().unwrap(), [1, 2, 0, 0, 5, 6, 0, 0, 9, 10, 0, 0, 13, 14, 0, 0]);
    });
}

/// An event that completes a moment from now, so that what waits for it is enqueued well before it runs.
fn soon(context: &Context) -> Event {
    let raw = create_user_event(context.raw(0).unwrap()).unwrap();
    // SAFETY: the event is valid, and has no queue.
    let event = unsafe { context.adopt_event(0, raw) }.unwrap();
    let own = event.clone();
    thread::spawn(move || {
        thread::sleep(Duration::from_millis(100));
        set_user_event_status(own.raw().unwrap(), CL_COMPLETE).unwrap();
    });
    event
}

#[test]
fn an_upload_behind_a_download_sends_the_downloaded_bytes() {
    with_faults(&["early writes"], || {
        let context = Context::all().unwrap();
        let from = context.buffer_from_slice(0, KernelAccess::ReadWrite, &[42u8]).unwrap();
        let upload_queue = context.default_queue(0).unwrap();
        for download_queue in [upload_queue.clone(), context.queue(0, false).unwrap()] {
            let to = context.buffer_from_slice(0, KernelAccess::ReadWrite, &[0u8]).unwrap();
            let mut byte = 1u8;
            let host = &raw mut byte;
            // SAFETY: the byte outlives both commands, which are ordered.
            let download =
                unsafe { download_queue.read(from.memory(), 0, host, 1, &[&soon(&context)], true) };
            upload_queue.barrier(&[&download.unwrap().unwrap()], false).unwrap();
            // SAFETY: as above.
            unsafe { upload_queue.write(to.memory(), 0, host, 1, &[], false) }.unwrap();
            assert_eq!(to.to_vec().unwrap(), [42]);
        }
    });
}

#[test]
fn an_upload_after_a_finished_download_is_one_call() {
    let context = Context::all().unwrap();
    let x = context.buffer_from_slice(0, KernelAccess::ReadWrite, &[42u8]).unwrap();
    let queue = context.default_queue(0).unwrap();
    let bytes = x.to_vec().unwrap();
    let calls = context.calls();
    // SAFETY: the bytes outlive the command.
    unsafe { queue.write(x.memory(), 0, bytes.as_ptr(), 1, &[], false) }.unwrap();
    let made = context.calls() - calls;
    queue.finish().unwrap();
    assert_eq!(made, 1);
}

#[test]
fn finishing_a_flushed_queue_of_an_unknown_driver_waits() {
    with_faults(&["early finish"], || {
        let context = Context::all().unwrap();
        let queue = context.queue(0, false).unwrap();
        let command = queue.barrier(&[&soon(&context)], true).unwrap().unwrap();
        queue.flush().unwrap();
        queue.finish().unwrap();
        assert!(command.is_complete().unwrap());
    });
}

#[test]
fn the_oclgrind_launcher_is_obeyed_once_its_library_is_named() {
    let launched = || {
        let mut command = Command::new("oclgrind");
        command.arg(env::current_exe().unwrap()).env_remove("OPENCL_DYLIB_PATH");
        command
    };
    if !is_child() {
        return run_child(launched(), "none", tempfile::tempdir().unwrap().path());
    }
    if env::var_os("OPENCL_DYLIB_PATH").is_none() {
        let error = opencl::devices().unwrap_err();
        let opencl::Error::Preloaded { path, .. } = &error else { panic!("{error}") };
        assert!(env::var_os("OPENCL_DYLIB_PATH").is_none());
        let mut command = launched();
        command.env("OPENCL_DYLIB_PATH", path).env_remove("LD_PRELOAD");
        return run_child(command, "none", tempfile::tempdir().unwrap().path());
    }
    let devices = opencl::devices().unwrap();
    assert_eq!(devices.iter().map(opencl::Device::platform_name).collect::<Vec<_>>(), ["Oclgrind"]);
    run_both();
}

#[test]
#[cfg(feature = "cli")]
fn the_command_obeys_the_oclgrind_launcher() {
    let mut command = Command::new("oclgrind");
    command.args([env!("CARGO_BIN_EXE_clflow"), "devices"]).env_remove("OPENCL_DYLIB_PATH");
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stdout).contains("Oclgrind"), "{output:?}");
}

#[test]
fn a_forked_child_gets_an_error_and_its_parent_goes_on() {
    with_faults(&["none"], || {
        let runtime = Runtime::new().unwrap();
        run_graph(&runtime).unwrap();
        let context = Context::all().unwrap();
        let inherited = context.buffer_from_slice(0, KernelAccess::ReadWrite, &[1]).unwrap();

        // SAFETY: this process runs no other test, and its other threads are idle.
        let child = unsafe { libc::fork() };
        if child == 0 {
            // SAFETY: it only ends a child that hangs.
            unsafe { libc::alarm(PATIENCE.as_secs() as u32) };
            let is_forked = |result| matches!(result, Err(clflow::Error::OpenCl(opencl::Error::Forked)));
            let refused = is_forked(run_graph(&Runtime::new().unwrap()))
                && is_forked(run_graph(&runtime))
                && matches!(inherited.to_vec(), Err(opencl::Error::Forked));
            drop((inherited, context));
            // SAFETY: it ends the child without the parent's exit handlers.
            unsafe { libc::_exit(i32::from(!refused)) };
        }
        let mut status = -1;
        // SAFETY: the pointer is to a live integer.
        unsafe { libc::waitpid(child, &raw mut status, 0) };
        assert_eq!(status, 0);
        run_graph(&runtime).unwrap();
    });
}
