//! Objects pass to and from opencl3.

use std::ptr::null_mut;

use clflow::Runtime;
use clflow::opencl::{Buffer, Context, Event, NdRange, Queue};
use clflow::opencl3;
use clflow::opencl3::command_queue::{CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, CommandQueue};
use clflow::opencl3::memory::{CL_MEM_READ_WRITE, ClMem};
use clflow::opencl3::types::{CL_BLOCKING, CL_NON_BLOCKING};

use super::{adder, buffer, context, on_each_device};

/// A context that opencl3 made, for one of the devices.
fn their_context(all: &Context, device: usize) -> opencl3::context::Context {
    opencl3::context::Context::from_device(&all.devices()[device].to_opencl3()).unwrap()
}

fn their_buffer(context: &opencl3::context::Context, len: usize) -> opencl3::memory::Buffer<i32> {
    // SAFETY: there is no host pointer.
    unsafe { opencl3::memory::Buffer::create(context, CL_MEM_READ_WRITE, len, null_mut()) }.unwrap()
}

#[test]
fn their_objects_work_here_after_they_have_dropped_them() {
    on_each_device(|all, device| {
        let theirs = their_context(all, device);
        let their_queue = CommandQueue::create_default(&theirs, 0).unwrap();
        let mut their_x = their_buffer(&theirs, 3);
        // SAFETY: the data is static, and as long as the buffer.
        let written =
            unsafe { their_queue.enqueue_write_buffer(&mut their_x, CL_NON_BLOCKING, 0, &[1, 2, 3], &[]) }
                .unwrap();

        let context = Context::from_opencl3(&theirs).unwrap();
        let queue = Queue::from_opencl3(&context, 0, &their_queue).unwrap();
        let x = Buffer::from_opencl3(&context, 0, &their_x).unwrap();
        let ready = Event::from_opencl3(&context, 0, &written).unwrap();
        drop((written, their_x, their_queue, theirs));

        // SAFETY: there is one work item for each element.
        unsafe { queue.launch(&adder(&context, &x, 10), &NdRange::new([3]), &[&ready], false) }.unwrap();
        queue.finish().unwrap();
        assert_eq!(x.to_vec().unwrap(), [11, 12, 13]);
    });
}

#[test]
fn our_objects_work_there_after_our_context_is_released() {
    on_each_device(|context, device| {
        let x = buffer(context, device, &[1, 2, 3]);
        let queue = context.queue(device, false).unwrap();
        // SAFETY: there is one work item for each element.
        let added = unsafe { queue.launch(&adder(context, &x, 10), &NdRange::new([3]), &[], true) }.unwrap();

        let theirs = context.to_opencl3(device).unwrap();
        let their_queue = queue.to_opencl3().unwrap();
        let their_x = x.to_opencl3().unwrap();
        let added = added.unwrap().to_opencl3().unwrap();
        context.release();

        let mut result = [0; 3];
        // SAFETY: the call blocks, and `result` is as long as the buffer.
        unsafe { their_queue.enqueue_read_buffer(&their_x, CL_BLOCKING, 0, &mut result, &[added.get()]) }
            .unwrap();
        assert_eq!(result, [11, 12, 13]);
        assert_eq!(their_x.context().unwrap(), theirs.get());
    });
}

#[test]
fn each_side_gives_back_its_own_reference() {
    let theirs = their_context(&context(), 0);
    let their_x = their_buffer(&theirs, 3);
    let context = Context::from_opencl3(&theirs).unwrap();
    let x = Buffer::from_opencl3(&context, 0, &their_x).unwrap();
    let again = x.to_opencl3().unwrap();
    assert_eq!(their_x.reference_count().unwrap(), 3);
    drop((x, again));
    assert_eq!(their_x.reference_count().unwrap(), 1);
}

#[test]
fn objects_that_do_not_fit_are_refused() {
    let other = context();
    let theirs = their_context(&other, 0);
    let context = Context::from_opencl3(&theirs).unwrap();

    let error = Buffer::from_opencl3(&other, 0, &their_buffer(&theirs, 3)).unwrap_err();
    assert!(error.to_string().contains("does not belong"), "{error}");
    let error =
        Queue::from_opencl3(&other, 0, &CommandQueue::create_default(&theirs, 0).unwrap()).unwrap_err();
    assert!(error.to_string().contains("does not belong"), "{error}");
    let unordered = CommandQueue::create_default(&theirs, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE).unwrap();
    let error = Queue::from_opencl3(&context, 0, &unordered).unwrap_err();
    assert!(error.to_string().contains("out of order"), "{error}");
    let error = context.allocate(0, 6).unwrap().to_opencl3::<f32>().unwrap_err();
    assert!(error.to_string().contains("not an array of `f32`"), "{error}");
}

#[test]
fn a_stream_sees_that_their_sub_buffer_overlaps_its_parent() {
    let theirs = their_context(&context(), 0);
    let whole = their_buffer(&theirs, 8);
    // SAFETY: the range is aligned, and inside the buffer.
    let part = unsafe { whole.create_sub_buffer(0, 0, 4) }.unwrap();
    let context = Context::from_opencl3(&theirs).unwrap();
    let [whole, part] = [whole, part].map(|each| Buffer::from_opencl3(&context, 0, &each).unwrap());

    let mut stream = Runtime::builder().devices(context).build().unwrap().stream().unwrap();
    stream.adopt::<i32>("whole", whole.memory()).unwrap();
    let error = stream.adopt::<i32>("part", part.memory()).unwrap_err();
    assert!(error.to_string().contains("has already"), "{error}");
}

#[test]
fn a_pipeline_takes_and_gives_memory_without_the_host() {
    let context = crate::support::context(1);
    let (mut graph, program) = crate::support::graph();
    let n = graph.size("n");
    let x = graph.input::<u32>("x", n);
    let y = graph.output::<u32>("y", n);
    graph.kernel(program, "scale").global(n).args((x.read(), y.overwrite(), 3u32));
    let options = clflow::Options::new().download_outputs(false);
    let runtime = Runtime::builder().devices(context.clone()).options(options).learn(false).build().unwrap();
    let mut pipeline = runtime.compile(&graph).unwrap();
    let memory_of = |context: &Context, values: &[u32]| {
        let buffer = context.buffer(0, clflow::opencl::KernelAccess::ReadWrite, values.len()).unwrap();
        buffer.write(0, values).unwrap();
        buffer
    };

    // Only contents of a new shape are uploaded.
    for (values, uploaded) in [(&[1, 2][..], 8), (&[3, 4], 0), (&[5, 6, 7], 12), (&[8, 9, 10], 0)] {
        let theirs = memory_of(&context, values);
        pipeline.set_from(x.id(), theirs.memory()).unwrap();
        let traffic = pipeline.run().unwrap().traffic;
        pipeline.get_into(y.id(), theirs.memory()).unwrap();
        assert_eq!((traffic.bytes_to_devices, traffic.bytes_to_host), (uploaded, 0));
        assert_eq!(theirs.to_vec().unwrap(), values.iter().map(|value| 3 * value).collect::<Vec<_>>());
    }
    let stranger = memory_of(&crate::support::context(1), &[1, 2, 3]);
    let refusal = pipeline.set_from(x.id(), stranger.memory()).unwrap_err();
    assert!(refusal.to_string().contains("of the runtime's context"), "{refusal}");
}
