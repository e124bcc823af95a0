//! A failure or a cancellation skips what needs its results, and leaves the stream usable.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::channel;
use std::sync::{Arc, Mutex};

use clflow::graph::Program;
use clflow::run::stream::KernelLaunch;
use clflow::{Buffer, Error, Result, Status, Stream};

use super::{add, buffers, hold, open, scale, slow_copy};
use crate::support::{PATIENCE, builder, runtime};

#[test]
fn a_failure_skips_its_dependants_only() {
    for panics in [false, true] {
        let (mut stream, program) = open(&runtime(2));
        let ([bad, after, read, apart], (sender, receiver)) =
            (buffers(&mut stream, ["bad", "after", "read", "apart"]), channel());
        let tell = |stream: &mut Stream| {
            stream.on_complete_with(sender.clone(), |outcome, sender| {
                sender.send(outcome.err().map(|error| error.status())).unwrap()
            })
        };
        tell(&mut stream);
        let fail =
            move |_: (&[u32], &mut [u32])| if panics { panic!("no luck") } else { Err("no luck".into()) };
        stream.host("fail", (read.read(), bad.write().range(..2)), fail).unwrap();
        scale(&mut stream, program, bad, after, 2);
        add(&mut stream, program, after, 1, 1);
        add(&mut stream, program, read, 1, 0);
        add(&mut stream, program, apart, 1, 1);
        tell(&mut stream);

        let message = stream.get(after).unwrap_err().to_string();
        assert!(
            message.starts_with("`after` is incomplete, because node `fail` failed")
                && message.contains("no luck"),
            "{message}"
        );
        assert!(
            stream.wait((apart.read(), bad.read())).is_err()
                && stream.wait((apart.read(), read.write())).is_ok()
        );
        assert_eq!(stream.get_range(bad.read().range(2..)).unwrap(), [3, 4]);
        assert_eq!(stream.get(read).unwrap(), [2, 3, 4, 5]);
        assert!(stream.finish().unwrap_err().to_string().starts_with("node `fail` failed"));

        stream.fill(bad, 4).unwrap();
        scale(&mut stream, program, bad, after, 2);
        tell(&mut stream);
        assert_eq!(stream.get(after).unwrap(), [8; 4]);
        stream.finish().unwrap();
        assert_eq!(receiver.try_iter().collect::<Vec<_>>(), [None, Some(Status::Failed), None]);
    }
}

#[test]
fn a_callback_that_panics_is_reported_and_the_next_still_fires() {
    let (mut stream, (sender, receiver)) = (runtime(1).stream().unwrap(), channel());
    stream.on_complete(|_| panic!("oops"));
    stream.on_complete(move |outcome| sender.send(outcome.is_err()).unwrap());
    assert_eq!(stream.finish().unwrap_err().to_string(), "the stream's callback failed: it panicked: oops");
    assert_eq!(receiver.try_recv(), Ok(true));
    stream.finish().unwrap();
}

#[test]
fn cancelling_skips_what_is_held_and_later_work_goes_ahead() {
    let (mut stream, program) = open(&runtime(1));
    let [x, y] = buffers(&mut stream, ["x", "y"]);
    let ((started, has_started), (go, may_go), canceller) = (channel(), channel(), stream.canceller());
    let cancel = move |x: &mut [u32]| {
        started.send(())?;
        may_go.recv_timeout(PATIENCE)?;
        canceller.cancel();
        x[0] = 9;
        Ok(())
    };
    stream.host("cancel", x.read_write(), cancel).unwrap();
    scale(&mut stream, program, x, y, 2);
    has_started.recv_timeout(PATIENCE).unwrap();
    go.send(()).unwrap();
    assert!(matches!(stream.finish(), Err(Error::Cancelled)));
    assert!(matches!(stream.get(y), Err(Error::Spoiled { .. })));
    scale(&mut stream, program, x, y, 2);
    assert_eq!(stream.get(y).unwrap(), [18, 4, 6, 8]);
}

#[test]
fn dropping_a_busy_stream_skips_what_is_held_and_frees_everything() {
    let runtime = runtime(2);
    let (mut stream, program) = open(&runtime);
    let ([x, y], (sender, receiver)) = (buffers(&mut stream, ["x", "y"]), channel());
    slow_copy(&mut stream, program, x, y, 1 << 22);
    stream.download(y).unwrap();
    let (held, calls) = (hold(&mut stream, x.read_write()), Arc::new(AtomicU32::new(0)));
    for step in 0..100 {
        let calls = calls.clone();
        add(&mut stream, program, x, 1, step % 2);
        stream.host("count", x.read(), move |_| Ok(_ = calls.fetch_add(1, Ordering::Relaxed))).unwrap();
    }
    stream.on_complete(move |outcome| sender.send(outcome.unwrap_err().status()).unwrap());
    stream.cancel();
    drop(held);
    drop(stream);
    assert_eq!(
        (receiver.try_recv(), Arc::into_inner(calls).unwrap().into_inner()),
        (Ok(Status::Cancelled), 0)
    );
    let live = crate::support::left_alive(runtime.context().unwrap());
    assert_eq!((live.memory, live.queues, live.kernels, live.events), (0, 0, 0, 0));
}

#[test]
fn a_callback_may_enqueue_on_its_stream_or_drop_it_but_not_wait_for_it() {
    let (mut stream, program) = open(&builder(1).threads(1).build().unwrap());
    let ([x], (sender, receiver)) = (buffers(&mut stream, ["x"]), channel());
    let shared = Arc::new(Mutex::new(Some(stream)));
    shared.lock().unwrap().as_mut().unwrap().on_complete_with(shared.clone(), move |_, shared| {
        let mut stream = shared.lock().unwrap().take().unwrap();
        add(&mut stream, program, x, 1, 0);
        let refusal = stream.finish().unwrap_err().to_string();
        stream.on_complete(move |_| sender.send(refusal).unwrap());
    });
    assert!(receiver.recv_timeout(PATIENCE).unwrap().contains("cannot wait for it"));
}

#[test]
fn releasing_the_context_under_a_stream_is_an_error() {
    let (mut stream, program) = open(&runtime(1));
    let [x] = buffers(&mut stream, ["x"]);
    add(&mut stream, program, x, 1, 0);
    let held = hold(&mut stream, x.read_write());
    add(&mut stream, program, x, 1, 0);
    stream.context().release();
    drop(held);
    assert!(stream.finish().unwrap_err().to_string().contains("released"));
    assert!(stream.get(x).is_err());
}

/// Uses every kind of operation, and returns `y`.
fn work(
    stream: &mut Stream,
    program: Program,
    [x, y]: [Buffer<u32>; 2],
    fired: &Arc<AtomicU32>,
) -> Result<Vec<u32>> {
    stream.on_complete_with(fired.clone(), |_, fired| _ = fired.fetch_add(1, Ordering::Relaxed));
    let zeros = stream.buffer::<u32>("zeros", [4])?;
    stream.set(x, &[1, 2, 3, 4])?;
    stream.fill(y, 10)?;
    stream.kernel(program, "add").global([4]).args((x, 1)).device(0).cost_us(1.0).enqueue()?;
    stream.kernel(program, "sum2").global([4]).args((x, zeros, zeros)).device(0).enqueue()?;
    stream.kernel(program, "sum2").global([4]).args((zeros, y, y)).device(1).enqueue()?;
    stream.host("reverse", y.read_write(), |y| {
        y.reverse();
        Ok(())
    })?;
    stream.foreign("copy", 0, (x.read(), y.write()), |work| {
        Ok(work.queue.copy(&work.memory[0], 0, &work.memory[1], 0, 4, &[], true)?)
    })?;
    stream.copy_range(zeros.read().range(3..), y, 3)?;
    stream.free(zeros)?;
    Ok(stream.get(y)?.to_vec())
}

#[test]
fn a_fault_at_any_call_gives_an_error_or_the_right_result() {
    let runtime = runtime(2);
    let (context, wanted, mut errors) = (runtime.context().unwrap(), [2, 14, 13, 5], 0);
    let sources =
        (0..2).map(|device| context.program(device, &include_str!("../kernels.cl").into()).unwrap());
    let _built: Vec<_> = sources.collect();
    for call in 1.. {
        let ((mut stream, program), fired) = (open(&runtime), Arc::new(AtomicU32::new(0)));
        let (pair, start) = (["x", "y"].map(|name| stream.buffer(name, [4]).unwrap()), context.calls());
        context.fail_call(call);
        let (result, finished) = (work(&mut stream, program, pair, &fired), stream.finish());
        context.fail_call(0);
        let reached = context.calls() - start >= call;
        match result {
            Ok(values) => assert_eq!(values, wanted, "call {call}"),
            Err(error) => {
                assert!(error.to_string().contains("CL_OUT_OF_RESOURCES"), "call {call}: {error}");
                errors += 1;
            }
        }
        assert!(reached || finished.is_ok(), "call {call}");
        _ = stream.finish();
        assert_eq!(work(&mut stream, program, pair, &fired).unwrap(), wanted, "after call {call}");
        stream.finish().unwrap();
        assert_eq!(fired.load(Ordering::Relaxed), 2);
        drop(stream);
        let live = crate::support::left_alive(context);
        assert_eq!((live.memory, live.queues, live.kernels, live.events), (0, 0, 0, 0), "call {call}");
        if !reached {
            break;
        }
    }
    assert!(errors > 20, "{errors}");
}

#[test]
fn a_freed_buffer_outlasts_a_kernel_that_is_given_none_of_its_elements() {
    let mut stream = builder(1).threads(2).build().unwrap().stream().unwrap();
    let source = "kernel void nine(global uint* y, global const uint* unused) { y[0] = 9; }";
    // SAFETY: its one work item touches only the first element of `y`.
    let program = unsafe { stream.program("main", source) };
    let [x, y, other] = buffers(&mut stream, ["x", "y", "other"]);
    let held = hold(&mut stream, y.read_write());
    stream.kernel(program, "nine").global([1]).args((y, x.read().range(0..0))).enqueue().unwrap();
    stream.free(x).unwrap();
    // The stream's threads get their chance to free it.
    for _ in 0..8 {
        drop(hold(&mut stream, other.read_write()));
        stream.get(other).unwrap();
    }
    drop(held);
    assert!(stream.wait_for(PATIENCE));
    assert_eq!(stream.get(y).unwrap(), [9, 2, 3, 4]);
}

#[test]
fn a_launch_like_the_last_is_refused_for_what_differs() {
    let (mut stream, program) = open(&runtime(1));
    let [x, y, freed] = buffers(&mut stream, ["x", "y", "freed"]);
    let floats = stream.data("floats", [4], &[0f32; 4]).unwrap();
    stream.upload(floats, 0).unwrap();
    [x, y, freed].into_iter().for_each(|each| add(&mut stream, program, each, 0, 0));
    stream.free(freed).unwrap();
    type Change<'a> = &'a dyn Fn(KernelLaunch<'_>) -> KernelLaunch<'_>;
    let changes: [(Change<'_>, _); 8] = [
        (&|launch| launch.args((y, -1)), "does not fit"),
        (&|launch| launch.args((y, 0.5)), "does not fit"),
        (&|launch| launch.args((floats, 1)), "`floats` of f32"),
        (&|launch| launch.args((freed, 1)), "freed"),
        (&|launch| launch.args((y.read_write().range(2..5), 1)), "which has only 4"),
        (&|launch| launch.args((y, 1)).local([3]), "multiple"),
        (&|launch| launch.args((y, 1)).device(7), "7"),
        (&|launch| launch.args((y, 1)).cost_us(-1.0), "cost_us"),
    ];
    for (change, words) in changes {
        for each in [x, y] {
            stream.kernel(program, "add").global([4]).args((each, 1)).enqueue().unwrap();
        }
        let message = change(stream.kernel(program, "add").global([4])).enqueue().unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
    assert_eq!(stream.get(x).unwrap(), [9, 10, 11, 12]);
    assert_eq!(stream.get(y).unwrap(), [9, 10, 11, 12]);
}
