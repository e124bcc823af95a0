//! The public `Context`. Most claims are checked on every device of the machine.

mod cache;
mod commands;
mod interop;
mod lifetime;
mod memory;
mod platforms;
mod programs;

use std::collections::HashSet;
use std::sync::Arc;

use clflow::opencl::{self, Buffer, Context, Error, Kernel, KernelAccess, NdRange, Source};
use clflow::{DeviceKind, Element};
use parking_lot::Mutex;

const ADD: &str = "kernel void add(global int* x, int amount) { x[get_global_id(0)] += amount; }";

/// A context of all devices that leaves the user's disk cache alone.
fn context() -> Context {
    let context = Context::all().unwrap();
    context.set_cache_dir(None);
    context
}

/// Runs `claim` on each device, in a fresh context.
fn on_each_device(claim: impl Fn(&Context, usize)) {
    for (index, device) in opencl::devices().unwrap().iter().enumerate() {
        println!("on {device}");
        claim(&context(), index);
    }
}

fn buffer<T: Element>(context: &Context, device: usize, data: &[T]) -> Buffer<T> {
    context.buffer_from_slice(device, KernelAccess::ReadWrite, data).unwrap()
}

/// The kernel of [`ADD`], ready to launch.
fn adder(context: &Context, x: &Buffer<i32>, amount: i32) -> Kernel {
    let mut add = context.program(x.memory().device(), &Source::new(ADD)).unwrap().kernel("add").unwrap();
    add.set_memory(0, Some(x.memory())).unwrap();
    add.set_scalar(1, amount).unwrap();
    add
}

/// Launches on the default queue.
fn launch(context: &Context, kernel: &Kernel, range: NdRange) -> opencl::Result<()> {
    // SAFETY: the tests keep their arguments alive, and launch within them.
    unsafe { context.default_queue(kernel.device())?.launch(kernel, &range, &[], false) }.map(drop)
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: opencl::Result<T>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "`{words}` is not in: {message}");
}

#[test]
fn devices_come_in_one_order_on_every_thread() {
    let lists: Vec<_> = (0..8).map(|_| std::thread::spawn(|| opencl::devices().unwrap())).collect();
    let devices = opencl::devices().unwrap();
    lists.into_iter().for_each(|list| assert_eq!(list.join().unwrap(), devices));
    assert!(devices.is_sorted_by_key(|device| (device.kind() != DeviceKind::Gpu, device.platform_name())));
    assert_eq!(devices.iter().collect::<HashSet<_>>().len(), devices.len());
    for device in &devices {
        assert!(!device.name().is_empty() && !device.driver_version().is_empty());
        assert!(device.capabilities().max_allocation > 0 && device.capabilities().max_work_item_sizes[2] > 0);
    }
}

#[test]
fn a_context_is_made_from_kinds_a_platform_or_chosen_devices() {
    let all = opencl::devices().unwrap();
    assert_eq!(context().devices(), all);
    for kind in [DeviceKind::Gpu, DeviceKind::Cpu, DeviceKind::Other] {
        let expected: Vec<_> = all.iter().filter(|device| device.kind() == kind).cloned().collect();
        match Context::from_kinds(&[kind]) {
            Ok(context) => assert_eq!(context.devices(), expected),
            Err(error) => assert!(expected.is_empty() && error.to_string().contains(all[0].name())),
        }
    }
    let by_platform = opencl::platforms().unwrap().into_iter().map(|it| Context::from_platform(&it).unwrap());
    assert_eq!(by_platform.map(|context| context.devices().len()).sum::<usize>(), all.len());
    let reversed: Vec<_> = all.into_iter().rev().collect();
    assert_eq!(Context::from_devices(&reversed).unwrap().devices(), reversed);
    assert_refused(Context::from_devices(&[]), "at least one device");
    assert_refused(context().allocate(99, 4), "there is no device 99");
}

#[test]
fn only_the_devices_used_are_opened() {
    let device = opencl::devices().unwrap().remove(0);
    let context = Context::from_devices(&[device.clone(), device]).unwrap();
    assert_eq!(context.live_objects().total(), 0);
    context.allocate(1, 4).unwrap();
    assert_eq!(context.live_objects().contexts, 1);
    assert_ne!(context.raw(0).unwrap(), context.raw(1).unwrap());
}

#[test]
fn the_fastest_device_is_found_overall_and_by_kind() {
    let context = context();
    let fastest = context.fastest_device();
    assert_eq!(context.fastest_device_of(context.devices()[fastest].kind()), Some(fastest));
    for kind in [DeviceKind::Gpu, DeviceKind::Cpu, DeviceKind::Other] {
        let found = context.fastest_device_of(kind).map(|index| context.devices()[index].kind());
        assert_eq!(found, context.devices().iter().map(|device| device.kind()).find(|other| *other == kind));
    }
}

#[test]
fn an_applications_own_context_buffer_and_event_join_in() {
    use opencl3::memory::{CL_MEM_READ_WRITE, ClMem};

    let platform = Context::from_platform(&opencl::platforms().unwrap()[0]).unwrap();
    let ids: Vec<_> = platform.devices().iter().map(|device| device.raw()).collect();
    let (last, null) = (ids.len() - 1, std::ptr::null_mut());
    let theirs = opencl3::context::Context::from_devices(&ids, &[], None, null).unwrap();
    // SAFETY: every handle is alive, and the data outlives the write, which `to_vec` waits for.
    unsafe {
        let queue = opencl3::command_queue::CommandQueue::create(&theirs, ids[last], 0).unwrap();
        let mut raw = opencl3::memory::Buffer::<i32>::create(&theirs, CL_MEM_READ_WRITE, 3, null).unwrap();
        let written = queue.enqueue_write_buffer(&mut raw, 0, 0, &[1, 2, 3], &[]).unwrap();

        let cache = tempfile::tempdir().unwrap();
        for _cold_then_warm in 0..2 {
            let context = Context::from_raw(theirs.get()).unwrap();
            context.set_cache_dir(Some(cache.path().to_owned()));
            assert_eq!((context.devices(), context.raw(last).unwrap()), (platform.devices(), theirs.get()));
            let x = Buffer::from_memory(&context, context.adopt_memory(last, raw.get()).unwrap()).unwrap();
            let event = context.adopt_event(last, written.get()).unwrap();
            let ours = context.default_queue(last).unwrap();
            ours.launch(&adder(&context, &x, 10), &NdRange::new([3]), &[&event], false).unwrap();
            context.release();
        }
        let mut result = [0; 3];
        queue.enqueue_read_buffer(&raw, 1, 0, &mut result, &[]).unwrap();
        assert_eq!(result, [21, 22, 23]);
        assert_refused(platform.adopt_event(0, written.get()), "does not belong");
        assert_refused(platform.adopt_memory(0, raw.get()), "does not belong");
    }
}

#[test]
fn handles_print_compare_hash_and_cross_threads() {
    fn shareable<T: Clone + Send + Sync + Eq + std::hash::Hash + std::fmt::Display>(
        one: T,
        other: T,
        words: &str,
    ) {
        assert!(one == one.clone() && one != other);
        assert!(one.to_string().contains(words), "{one}");
        assert_eq!(HashSet::from([one.clone(), one, other]).len(), 2);
    }
    let ours = context();
    shareable(ours.clone(), context(), ours.devices()[0].name());
    shareable(buffer(&ours, 0, &[1u8]), buffer(&ours, 0, &[1u8]), "buffer of 1 u8 on device 0");
    shareable(ours.allocate(0, 8).unwrap(), ours.allocate(0, 8).unwrap(), "8 bytes");
    shareable(ours.default_queue(0).unwrap(), ours.queue(0, false).unwrap(), "queue");
    let programs = [ADD, ""].map(|text| ours.program(0, &Source::new(text)).unwrap());
    shareable(programs[0].clone(), programs[1].clone(), "[add]");
    assert_eq!(ours.default_queue(0).unwrap().raw().unwrap(), ours.default_queue(0).unwrap().raw().unwrap());
}

#[test]
fn removing_an_error_handler_removes_that_handler_and_no_other() {
    let context = context();
    let heard = Arc::new(Mutex::new(Vec::new()));
    let handlers = ["first", "second", "third"].map(|name| {
        let heard = heard.clone();
        context.add_error_handler(move |error| {
            assert!(matches!(error, Error::Call { .. }));
            heard.lock().push(name);
        })
    });
    let fail = || {
        context.fail_call(1);
        assert_refused(context.allocate(0, 4), "failed with CL_OUT_OF_RESOURCES");
        std::mem::take(&mut *heard.lock())
    };
    assert_eq!(fail(), ["first", "second", "third"]);
    assert!(context.remove_error_handler(handlers[1]));
    assert!(!context.remove_error_handler(handlers[1]));
    assert!(!self::context().remove_error_handler(handlers[0]));
    assert_eq!(fail(), ["first", "third"]);
}

#[test]
fn error_handlers_may_panic_or_use_the_context() {
    let context = context();
    context.add_error_handler(|_| panic!("this handler is broken"));
    let inner = context.clone();
    let handler = context.add_error_handler(move |_| {
        inner.fail_call(1);
        inner.default_queue(0).unwrap_err();
        inner.default_queue(0).unwrap();
        inner.release();
    });
    context.fail_call(1);
    assert_refused(context.default_queue(0), "clCreateContext");
    assert!(context.is_released() && context.remove_error_handler(handler));
}

#[test]
fn error_handlers_hear_of_failed_builds() {
    let context = context();
    let heard = Arc::new(Mutex::new(String::new()));
    let log = heard.clone();
    context.add_error_handler(move |error| log.lock().push_str(&error.to_string()));
    context.program(0, &Source::new("kernel void k() { no_such_name; }")).unwrap_err();
    assert!(heard.lock().contains("no_such_name"));
}
