//! Existing OpenCL code and compiled pipelines join in a stream.

use clflow::opencl::KernelAccess;
use clflow::{Buffer, Error, Options, Pipeline, Runtime, Status, view};

use super::{add, buffers, hold, open, scale, slow_copy};
use crate::support::{self, Log, builder, runtime};

#[test]
fn foreign_work_on_its_own_queue_is_ordered_by_events() {
    let (mut stream, program) = open(&runtime(2));
    let ([source, x, y], context) = (buffers(&mut stream, ["source", "x", "y"]), stream.context().clone());
    stream.fill(source, 7).unwrap();
    let held = hold(&mut stream, source.read_write());
    slow_copy(&mut stream, program, source, x, 1 << 21);
    for device in [0, 1] {
        let queue = context.queue(device, false).unwrap();
        let accesses = (x.read(), y.overwrite());
        let copy = move |work: clflow::run::stream::Foreign<'_>| {
            Ok(queue.copy(&work.memory[0], 0, &work.memory[1], 0, 16, work.waits, true)?)
        };
        stream.foreign("copy", device, accesses, copy).unwrap();
        scale(&mut stream, program, y, x, 2);
    }
    drop(held);
    assert_eq!(stream.get(x).unwrap(), [28, 8, 12, 16]);
    stream.foreign("refuse", 0, y.write(), |_| Err("not today".into())).unwrap();
    assert_eq!(stream.finish().unwrap_err().to_string(), "node `refuse` failed: not today");
    assert!(stream.get(y).is_err() && stream.get(x).is_ok());
}

#[test]
fn an_adopted_buffer_gets_its_results_and_its_owner_may_change_it_between_waits() {
    let (mut stream, program) = open(&runtime(2));
    let context = stream.context().clone();
    let own = context.buffer_from_slice(0, KernelAccess::ReadWrite, &[1u32, 2, 3, 4]).unwrap();
    let x = stream.adopt::<u32>("x", own.memory()).unwrap();
    add(&mut stream, program, x, 10, 1);
    stream.wait(x.write()).unwrap();
    assert_eq!(own.to_vec().unwrap(), [11, 12, 13, 14]);
    own.write(0, &[0]).unwrap();
    add(&mut stream, program, x, 1, 1);
    stream.finish().unwrap();
    assert_eq!(own.to_vec().unwrap(), [1, 13, 14, 15]);

    let raw = own.memory().raw().unwrap();
    // SAFETY: `own` keeps it valid.
    let twice = unsafe { stream.adopt_raw::<u32>("twice", 0, raw) };
    assert!(twice.unwrap_err().to_string().contains("has already"));
    stream.set(x, &[5; 4]).and_then(|()| stream.free(x)).and_then(|()| stream.finish()).unwrap();
    // SAFETY: as above.
    let again = unsafe { stream.adopt_raw::<u32>("again", 0, raw) }.unwrap();
    stream.get_mut(again.read_write()).unwrap()[1] = 6;

    let constant = context.buffer_from_slice(0, KernelAccess::ReadOnly, &[0u32; 4]).unwrap();
    let constant = stream.adopt::<u32>("constant", constant.memory()).unwrap();
    let refusal = stream.kernel(program, "add").global([4]).args((constant, 1)).enqueue().unwrap_err();
    assert!(refusal.to_string().contains("may only read"), "{refusal}");
    let stranger = support::context(1).allocate(0, 16).unwrap();
    assert!(stream.adopt::<u32>("stranger", &stranger).unwrap_err().to_string().contains("another context"));
    drop(stream);
    assert_eq!(own.to_vec().unwrap(), [5, 6, 5, 5]);
}

/// `out = 3 * in`, on one device.
fn triple(runtime: &Runtime, device: usize, log: &Log) -> (Pipeline, Buffer<u32>, Buffer<u32>) {
    let (mut graph, program) = support::graph();
    let (input, output) = (graph.input("in", [4]), graph.output("out", [4]));
    let node = graph.kernel(program, "scale").global([4]).args((input.read(), output.overwrite(), 3));
    node.device(device).on_complete(log.callback());
    (runtime.compile(&graph).unwrap(), input, output)
}

#[test]
fn a_pipeline_shares_buffers_on_its_device_with_no_transfer() {
    let runtime = builder(1).options(Options::new().download_outputs(false)).profile(true).build().unwrap();
    let ((mut stream, program), (mut pipeline, input, output)) =
        (open(&runtime), triple(&runtime, 0, &Log::default()));
    let x = stream.buffer::<u32>("x", [4]).unwrap();
    let mut runs = Vec::new();
    for _ in 0..3 {
        add(&mut stream, program, x, 1, 0);
        runs.push(
            stream.pipeline("triple", &mut pipeline).input(input, x).output(output, x).enqueue().unwrap(),
        );
    }
    for traffic in runs.into_iter().map(|run| run.wait().unwrap().traffic) {
        assert_eq!((traffic.launches, traffic.bytes_to_devices, traffic.bytes_to_host), (1, 0, 0));
    }
    let (outer, inner) = (stream.take_profile().unwrap(), pipeline.take_profile().unwrap());
    for dot in [view::measured_schedule_dot(&outer), view::measured_schedule_dot(&inner)] {
        assert!(!dot.contains("upload") && !dot.contains("download"), "{dot}");
    }
    assert_eq!(stream.get(x).unwrap(), [39; 4]);
    assert_eq!(pipeline.get(output).unwrap(), [39; 4]);
}

#[test]
fn a_pipeline_takes_its_turn_from_any_device_or_runtime() {
    let (own, log) = (runtime(2), Log::default());
    for (runtime, device) in [(own.clone(), 1), (runtime(1), 0)] {
        let ((mut stream, program), (mut pipeline, input, output)) =
            (open(&own), triple(&runtime, device, &log));
        let [x, y] = buffers(&mut stream, ["x", "y"]);
        let unset = stream.pipeline("triple", &mut pipeline).output(output, y).enqueue().unwrap();
        assert!(matches!(unset.wait(), Err(Error::InputNotSet(_))) && stream.finish().is_err());
        log.take();

        let held = hold(&mut stream, x.read_write());
        add(&mut stream, program, x, 1, 0);
        let run =
            stream.pipeline("triple", &mut pipeline).input(input, x).output(output, y).enqueue().unwrap();
        add(&mut stream, program, y, 1, 0);
        assert!(!run.is_finished());
        drop(held);
        assert_eq!(pipeline.get(output).unwrap(), [6, 9, 12, 15]);
        assert_eq!(stream.get(y).unwrap(), [7, 10, 13, 16]);
        assert_eq!(log.take(), ["scale: done"]);

        stream.host("fail", x.write(), |_| Err("no".into())).unwrap();
        let run =
            stream.pipeline("triple", &mut pipeline).input(input, x).output(output, y).enqueue().unwrap();
        assert_eq!(run.wait().unwrap_err().status(), Status::Failed);
        assert!(stream.get(y).is_err() && pipeline.get(output).is_err() && log.take().len() == 1);
        pipeline.run().unwrap();

        let long = stream.buffer("long", [5]).unwrap();
        let refusal = stream.pipeline("triple", &mut pipeline).input(input, long).enqueue().unwrap_err();
        assert_eq!(refusal.to_string(), "`in` and `long` differ in size");
    }
}

#[test]
fn adopted_buffers_cannot_share_memory() {
    let mut stream = runtime(1).stream().unwrap();
    let step = stream.context().devices()[0].capabilities().sub_buffer_alignment;
    let whole = stream.context().allocate(0, 3 * step).unwrap();
    let [front, back, last] = [0..2, 1..3, 2..3].map(|at| whole.sub_buffer(at.start * step..at.end * step));
    stream.adopt::<u8>("front", &front.unwrap()).unwrap();
    for shared in [back.unwrap(), whole] {
        assert!(stream.adopt::<u8>("shared", &shared).unwrap_err().to_string().contains("has already"));
    }
    stream.adopt::<u8>("last", &last.unwrap()).unwrap();
}

#[test]
fn foreign_work_sees_nothing_of_what_was_freed() {
    let mut stream = runtime(1).stream().unwrap();
    for _ in 0..8 {
        let x = stream.buffer::<u32>("x", [1024]).unwrap();
        stream.foreign("write nothing", 0, x.overwrite(), |_| Ok(None)).unwrap();
        assert_eq!(stream.get(x).unwrap(), [0; 1024]);
        stream.fill(x, 7).unwrap();
        stream.upload(x, 0).unwrap();
        stream.free(x).unwrap();
        stream.finish().unwrap();
    }
}

#[test]
fn a_freed_part_of_some_memory_can_be_adopted_again_among_many() {
    let mut stream = runtime(1).stream().unwrap();
    let step = stream.context().devices()[0].capabilities().sub_buffer_alignment;
    let whole = stream.context().allocate(0, 64 * step).unwrap();
    let part = |first: usize, count: usize| whole.sub_buffer(first * step..(first + count) * step).unwrap();
    let parts: Vec<_> = (0..32).map(|at| stream.adopt::<u8>("part", &part(2 * at, 2)).unwrap()).collect();
    stream.free(parts[10]).unwrap();
    for overlapping in [part(19, 2), part(21, 2), part(23, 1), part(0, 64)] {
        assert!(stream.adopt::<u8>("overlapping", &overlapping).is_err());
    }
    stream.adopt::<u8>("again", &part(20, 2)).unwrap();
}
