//! Queues, their commands and events.

use clflow::opencl::{self, Context, Event, KernelAccess, NdRange, Rect};

use super::{adder, assert_refused, buffer, launch, on_each_device};

#[test]
fn events_order_a_chain_across_queues_with_no_flush_by_the_caller() {
    on_each_device(|context, device| {
        let x = buffer(context, device, &[0; 64]);
        let add = adder(context, &x, 1);
        let queues = [(); 3].map(|()| context.queue(device, false).unwrap());
        let mut last: Option<Event> = None;
        for queue in queues.iter().cycle().take(60) {
            // SAFETY: each launch stays within `x`, and waits for the one before.
            last =
                unsafe { queue.launch(&add, &NdRange::new([64]), last.as_ref().as_slice(), true) }.unwrap();
        }
        let last = last.unwrap();
        while !last.clone().is_complete().unwrap() {
            std::thread::yield_now();
        }
        last.wait().unwrap();
        assert_eq!((x.to_vec().unwrap(), context.live_objects().events), (vec![60; 64], 1));
    });
}

#[test]
fn a_profiling_queue_gives_times() {
    on_each_device(|context, device| {
        let x = buffer(context, device, &[0; 64]);
        let queue = context.queue(device, true).unwrap();
        // SAFETY: the launch stays within `x`.
        let event = unsafe { queue.launch(&adder(context, &x, 1), &NdRange::new([64]), &[], true) };
        let event = event.unwrap().unwrap();
        event.wait().unwrap();
        let [queued, _, start, end] = event.times().unwrap();
        assert!(0 < queued && queued <= start && start <= end);
    });
}

#[test]
fn fills_and_copies_touch_only_their_bytes() {
    on_each_device(|context, device| {
        let queue = context.default_queue(device).unwrap();
        let from = buffer(context, device, &(0..64).collect::<Vec<u8>>());
        let to = buffer(context, device, &[0u8; 16]);
        let (source, target) = (from.memory(), to.memory());
        queue.fill(target, &[7, 8], 2, 4, &[], false).unwrap();
        queue.copy(source, 60, target, 7, 2, &[], false).unwrap();
        assert_eq!(to.to_vec().unwrap()[..10], [0, 0, 7, 8, 7, 8, 0, 60, 61, 0]);

        to.fill(0).unwrap();
        let corner = Rect { offset: 42, row_pitch: 4, slice_pitch: 16 };
        let spread = Rect { offset: 5, row_pitch: 3, slice_pitch: 0 };
        queue.copy_rect(source, &corner, target, &spread, [2, 2, 2], &[], false).unwrap();
        assert_eq!(to.to_vec().unwrap(), [0, 0, 0, 0, 0, 42, 43, 0, 46, 47, 0, 58, 59, 0, 62, 63]);

        assert_refused(
            queue.copy_rect(source, &corner, target, &spread, [2, 2, 3], &[], false),
            "past the end",
        );
        assert_refused(queue.copy(source, usize::MAX, target, 0, 2, &[], false), "past the end");
        assert_refused(queue.fill(target, &[1, 2, 3], 0, 3, &[], false), "power of two");
    });
}

#[test]
fn a_box_is_copied_wherever_it_starts_and_however_its_buffer_ends() {
    on_each_device(|context, device| {
        let (queue, mut rng) = (context.default_queue(device).unwrap(), fastrand::Rng::with_seed(1));
        for _ in 0..300 {
            let size = [rng.usize(1..9), rng.usize(1..5), rng.usize(1..4)];
            let [(source, from), (target, to)] = [(); 2].map(|()| {
                let row_pitch = size[0] + rng.usize(..6);
                let slice_pitch = row_pitch * (size[1] + rng.usize(..3));
                let rect = Rect { offset: rng.usize(..3 * slice_pitch), row_pitch, slice_pitch };
                let end = rect.offset + (size[2] - 1) * slice_pitch + (size[1] - 1) * row_pitch + size[0];
                let len = end + if rng.bool() { 0 } else { rng.usize(..2 * slice_pitch) };
                (rect, (0..len).map(|_| rng.u8(..)).collect::<Vec<_>>())
            });
            let mut wanted = to.clone();
            for (slice, row) in (0..size[2]).flat_map(|slice| (0..size[1]).map(move |row| (slice, row))) {
                let at = |rect: Rect| rect.offset + slice * rect.slice_pitch + row * rect.row_pitch;
                wanted[at(target)..][..size[0]].copy_from_slice(&from[at(source)..][..size[0]]);
            }
            let [from, to] = [from, to].map(|bytes| buffer(context, device, &bytes));
            queue.copy_rect(from.memory(), &source, to.memory(), &target, size, &[], false).unwrap();
            assert_eq!(to.to_vec().unwrap(), wanted, "{size:?} from {source:?} to {target:?}");
        }
    });
}

#[test]
fn an_image_moves_whole_through_pinned_memory_and_buffers() {
    on_each_device(|context, device| {
        let queue = context.default_queue(device).unwrap();
        let (format, pixels) = ("rgba/unorm8".parse().unwrap(), (0..24).collect::<Vec<u8>>());
        let [first, second] =
            [(); 2].map(|()| context.allocate_image(device, format, [3, 2].into()).unwrap());
        let flat = context.buffer::<u8>(device, KernelAccess::ReadWrite, 24).unwrap();
        let pinned = context.pinned(device, 24).unwrap();
        // SAFETY: both blocks of host memory are 24 bytes, and are left alone until the queue finishes.
        unsafe {
            queue.write(&first, 0, pixels.as_ptr(), 24, &[], false).unwrap();
            queue.copy(&first, 0, &second, 0, 24, &[], false).unwrap();
            queue.copy(&second, 0, flat.memory(), 0, 24, &[], false).unwrap();
            queue.read(&second, 0, pinned.as_ptr(), 24, &[], false).unwrap();
            assert_refused(queue.read(&second, 0, pinned.as_ptr(), 12, &[], false), "moved whole");
            queue.finish().unwrap();
            assert_eq!(std::slice::from_raw_parts(pinned.as_ptr(), pinned.size()), pixels);
        }
        assert_eq!(flat.to_vec().unwrap(), pixels);
    });
}

#[test]
fn an_empty_command_does_nothing_but_still_gives_its_event() {
    on_each_device(|context, device| {
        let queue = context.default_queue(device).unwrap();
        let x = buffer(context, device, &[1]);
        let add = adder(context, &x, 1);
        let marker = queue.marker(&[], true).unwrap().unwrap();
        // SAFETY: there are no work items.
        let launched = unsafe { queue.launch(&add, &NdRange::new([4, 0]), &[&marker], true) };
        for event in
            [launched, queue.fill(x.memory(), &[0], 4, 0, &[], true), queue.barrier(&[&marker], true)]
        {
            event.unwrap().unwrap().wait().unwrap();
        }
        assert_refused(launch(context, &add, NdRange::new([1]).with_local([0])), "work-group");
        assert_refused(launch(context, &add, NdRange { dims: 4, ..NdRange::new([1]) }), "axes");
        assert_eq!(x.to_vec().unwrap(), [1]);
    });
}

#[test]
fn objects_of_another_device_are_refused() {
    let device = opencl::devices().unwrap().remove(0);
    let context = Context::from_devices(&[device.clone(), device]).unwrap();
    context.set_cache_dir(None);
    let (x, queue) = (buffer(&context, 0, &[0]), context.queue(1, false).unwrap());
    let event = context.default_queue(0).unwrap().marker(&[], true).unwrap().unwrap();
    assert_refused(queue.marker(&[&event], false), "event belongs to device 0");
    assert_refused(queue.fill(x.memory(), &[0], 0, 4, &[], false), "memory object belongs to device 0");
    // SAFETY: the launch would stay within `x`.
    assert_refused(
        unsafe { queue.launch(&adder(&context, &x, 1), &NdRange::new([1]), &[], false) },
        "kernel belongs",
    );
}

#[test]
fn threads_share_a_context() {
    on_each_device(|context, device| {
        std::thread::scope(|scope| {
            for amount in 0..4 {
                scope.spawn(move || {
                    let x = buffer(context, device, &[0; 64]);
                    let (add, queue) = (adder(context, &x, amount), context.queue(device, false).unwrap());
                    for _ in 0..25 {
                        // SAFETY: the launch stays within `x`, which only this thread uses.
                        unsafe { queue.launch(&add, &NdRange::new([64]), &[], false) }.unwrap();
                        queue.finish().unwrap();
                    }
                    assert_eq!(x.to_vec().unwrap(), [25 * amount; 64]);
                });
            }
        });
    });
}

#[test]
fn waiting_for_a_failed_event_is_an_error() {
    on_each_device(|context, device| {
        let raw = opencl3::event::create_user_event(context.raw(device).unwrap()).unwrap();
        let theirs = opencl3::event::Event::new(raw);
        // SAFETY: `theirs` keeps the event alive.
        let event = unsafe { context.adopt_event(device, theirs.get()) }.unwrap();
        assert!(!event.is_complete().unwrap());
        opencl3::event::set_user_event_status(raw, -5).unwrap();
        assert_refused(event.wait(), "clWaitForEvents failed");
        assert!(event.is_complete().unwrap());
    });
}
