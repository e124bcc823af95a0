//! Live objects, releasing everything, and injected faults.

use std::sync::Barrier;

use clflow::Sampling;
use clflow::opencl::{Context, Error, KernelAccess, NdRange, Result, Source};

use super::{ADD, adder, buffer, context, launch, on_each_device};

#[test]
fn live_objects_are_listed_until_dropped() {
    let context = context();
    let x = buffer(&context, 0, &[0]);
    let image = context.image(0, KernelAccess::ReadOnly, "rgba/f32".parse().unwrap(), [2, 2]).unwrap();
    let sampler = context.sampler(0, Sampling::default()).unwrap();
    let program = context.program(0, &Source::new(ADD)).unwrap();
    let others = (program.kernel("add"), context.queue(0, false).unwrap().marker(&[], true));
    assert_eq!(context.memory_objects(), [x.memory().clone(), image.memory().clone()]);
    assert_eq!((context.samplers(), context.programs()), (vec![sampler.clone()], vec![program]));
    let live = context.live_objects();
    assert_eq!([live.contexts, live.queues, live.programs, live.kernels], [1, 2, 1, 1]);
    assert_eq!([live.memory, live.samplers, live.events], [2, 1, 1]);

    drop((x, sampler, others));
    assert_eq!((context.memory_objects(), context.samplers()), (vec![image.memory().clone()], vec![]));
    assert_eq!(context.live_objects().total(), live.total() - 5);
}

#[test]
fn objects_outlive_the_handle_of_their_context() {
    let x = buffer(&context(), 0, &[1, 2]);
    assert_eq!(x.to_vec().unwrap(), [1, 2]);
}

#[test]
fn after_a_release_every_use_is_an_error_but_pinned_memory_stays() {
    on_each_device(|context, device| {
        let x = buffer(context, device, &[7; 1 << 16]);
        let part = x.memory().sub_buffer(0..4).unwrap();
        let (mut add, queue) = (adder(context, &x, 1), context.queue(device, false).unwrap());
        let (program, pinned) = (context.programs().remove(0), context.pinned(device, 4 << 16).unwrap());
        // SAFETY: `pinned` is as large as `x`, and the release waits for the read.
        let event =
            unsafe { queue.read(x.memory(), 0, pinned.as_ptr(), 4 << 16, &[], true) }.unwrap().unwrap();
        context.release();
        context.release();

        let uses = [
            x.to_vec().map(drop),
            part.raw().map(drop),
            part.sub_buffer(0..4).map(drop),
            add.set_scalar(1, 1),
            add.set_scalar(1, 2),
            launch(context, &add, NdRange::new([1])),
            program.kernel("add").map(drop),
            program.binary().map(drop),
            queue.marker(&[&event], true).map(drop),
            queue.finish(),
            event.clone().wait(),
            event.times().map(drop),
            context.program(device, &Source::new(ADD)).map(drop),
            context.allocate(device, 4).map(drop),
            context.raw(device).map(drop),
        ];
        assert!(uses.iter().all(|used| matches!(used, Err(Error::Released))), "{uses:?}");
        assert!(
            context.is_released() && context.programs().is_empty() && context.memory_objects().is_empty()
        );
        // SAFETY: the block is alive and aligned, and nothing else uses it now.
        let arrived = unsafe { std::slice::from_raw_parts(pinned.as_ptr().cast::<i32>(), 1 << 16) };
        assert!(arrived.iter().all(|&element| element == 7));
        drop((pinned, event));
        assert_eq!(context.live_objects().total(), 0);
    });
}

/// Uses every kind of object once.
fn workload(context: &Context, device: usize) -> Result<()> {
    let x = context.buffer::<i32>(device, KernelAccess::ReadWrite, 64)?;
    let mut add = context.program(device, &Source::new(ADD))?.kernel("add")?;
    add.set_memory(0, Some(x.memory()))?;
    add.set_scalar(1, 3)?;
    // SAFETY: the launch stays within `x`, which outlives it.
    let added = unsafe { context.queue(device, false)?.launch(&add, &NdRange::new([64]), &[], true) }?;
    context.default_queue(device)?.barrier(added.as_ref().as_slice(), false)?;
    assert_eq!(x.to_vec()?, [3; 64]);
    context.image(device, KernelAccess::ReadOnly, "rgba/f32".parse().unwrap(), [2, 2])?;
    context.sampler(device, Sampling::default())?;
    context.pinned(device, 64).map(drop)
}

#[test]
fn a_release_that_races_with_use_is_only_an_error() {
    on_each_device(|_, device| {
        for _ in 0..3 {
            let (context, started) = (context(), Barrier::new(4));
            std::thread::scope(|scope| {
                for _ in 0..3 {
                    scope.spawn(|| {
                        let first = workload(&context, device);
                        started.wait();
                        first.unwrap();
                        let error =
                            std::iter::repeat_with(|| workload(&context, device)).find_map(Result::err);
                        assert!(matches!(error, Some(Error::Released)), "{error:?}");
                    });
                }
                started.wait();
                let enough = context.calls() + 200;
                while context.calls() < enough {
                    std::thread::yield_now();
                }
                context.release();
            });
            assert_eq!(context.live_objects().total(), 0);
        }
    });
}

#[test]
fn a_fault_at_any_call_is_an_error_that_leaks_nothing() {
    on_each_device(|context, device| {
        workload(context, device).unwrap();
        let (live, before) = (context.live_objects(), context.calls());
        workload(context, device).unwrap();
        for call in 1..=context.calls() - before {
            context.fail_call(call);
            assert!(workload(context, device).unwrap_err().is_out_of_memory(), "call {call}");
            assert_eq!(context.live_objects(), live, "call {call}");
        }
        workload(context, device).unwrap();
    });
}

#[test]
fn a_wait_that_is_made_to_fail_still_waits() {
    on_each_device(|context, device| {
        let (x, queue) =
            (buffer(context, device, &vec![7u8; 8 << 20]), context.queue(device, false).unwrap());
        for by_event in [false, true] {
            let mut host = vec![0u8; x.len()];
            // SAFETY: `host` is as large as `x`, and is left alone until the wait below.
            let event =
                unsafe { queue.read(x.memory(), 0, host.as_mut_ptr(), x.len(), &[], by_event) }.unwrap();
            context.fail_call(1);
            event.map_or_else(|| queue.finish(), |event| event.wait()).unwrap_err();
            assert_eq!((host[x.len() - 1], host[0]), (7, 7));
        }
    });
}
