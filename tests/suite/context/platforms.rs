//! Machines with two platforms, and with none. The loader reads its list of drivers once per process,
//! so each test runs again in a child with another list.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use clflow::DeviceKind;
use clflow::opencl::{self, Context, Error, Source};

use super::programs::STORE;
use super::{assert_refused, cache, context};

const CHILD: &str = "CLFLOW_TEST_CHILD";
const OCLGRIND: &str = "/usr/lib/oclgrind/liboclgrind-rt-icd.so";

/// Runs the tests that `filters` choose with only the drivers listed in `vendors`.
fn run_child(vendors: &Path, filters: &[&str]) {
    let output = Command::new(env::current_exe().unwrap())
        .args(filters)
        .env(CHILD, "1")
        .env("OCL_ICD_VENDORS", vendors)
        .env("CLFLOW_CACHE_DIR", vendors.join("cache"))
        .env_remove("OCL_ICD_FILENAMES")
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !text.contains(" 0 passed"), "{text}");
}

#[test]
fn with_no_driver_the_error_says_how_to_get_one() {
    if env::var_os(CHILD).is_none() {
        return run_child(tempfile::tempdir().unwrap().path(), &["context::platforms::with_no_driver"]);
    }
    assert!(matches!(opencl::devices(), Err(Error::NoDriver { .. })));
    assert_refused(Context::all(), "apt install pocl-opencl-icd");
}

#[test]
fn oclgrind_works_beside_another_platform() {
    if env::var_os(CHILD).is_none() {
        assert!(Path::new(OCLGRIND).exists(), "this test needs `apt install oclgrind`");
        let vendors = tempfile::tempdir().unwrap();
        for entry in fs::read_dir("/etc/OpenCL/vendors").unwrap().map(Result::unwrap) {
            fs::copy(entry.path(), vendors.path().join(entry.file_name())).unwrap();
        }
        fs::write(vendors.path().join("oclgrind.icd"), OCLGRIND).unwrap();
        return run_child(vendors.path(), &["context::", "--skip", "context::cache", "--skip", "no_driver"]);
    }
    let context = context();
    let simulator = context.devices().iter().position(|device| device.platform_name() == "Oclgrind").unwrap();
    let real = context.fastest_device();
    assert_ne!(context.devices()[real].platform(), context.devices()[simulator].platform());
    assert_eq!(context.devices()[simulator].kind(), DeviceKind::Other);

    // The cache and binaries both notice a change of driver.
    let dir = Context::all().unwrap().cache_dir().unwrap();
    assert_eq!(dir, env::var_os("CLFLOW_CACHE_DIR").unwrap());
    let source = Source::new(STORE).options("-D VALUE=7");
    for (device, warm) in [(real, false), (simulator, false), (real, true), (simulator, true)] {
        assert_eq!(cache::build(&dir, device, &source), (7, warm));
    }
    let binary = context.program(real, &source).unwrap().binary().unwrap();
    assert_refused(context.program_from_binary(simulator, &binary), "another device or driver");

    // Oclgrind explains each refusal through the context's callback.
    let (sender, heard) = std::sync::mpsc::channel();
    context.add_error_handler(move |error| sender.send(error.clone()).unwrap());
    let memory = context.allocate(simulator, 8).unwrap();
    let overlapping = context.default_queue(simulator).unwrap().copy(&memory, 0, &memory, 2, 4, &[], false);
    assert_refused(overlapping, "clEnqueueCopyBuffer failed with CL_MEM_COPY_OVERLAP");
    let heard: Vec<_> = heard.try_iter().collect();
    assert!(matches!(heard[..], [Error::Notice(_), Error::Call { .. }]), "{heard:?}");
}
