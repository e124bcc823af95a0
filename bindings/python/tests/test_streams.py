"""Eager streams, and sharing with PyOpenCL."""

import threading
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest
from numpy.testing import assert_array_equal
from support import KERNELS, PATIENCE, passer, scaler

import clflow


def test_operations_run_as_if_in_order() -> None:
    heard: list[object] = []
    with clflow.Runtime(profile=True).stream() as stream:
        kernels = stream.program(KERNELS)
        x = stream.data("x", np.array([[1, 2], [3, 4]], np.int32))
        y = stream.buffer("y", np.int32, 6)
        remove = stream.on_write(x, lambda it: heard.append((it.operation, it.start, it.stop)))
        kernels.add(4, None, x, 10, name="bump", device=0)
        remove()
        stream.host(lambda x: np.negative(x[0], out=x[0]), x)
        stream.fill(y, 7)
        stream.copy(x.read(1), y, at=1)
        stream.set(y.overwrite(5), [9])
        stream.set(y.overwrite(0, 1), lambda view: view.fill(8))
        stream.on_complete(heard.append)
        assert_array_equal(stream.get(x), [[-11, -12], [13, 14]])
        assert_array_equal(stream.get(y), [8, -12, 13, 14, 7, 9])
        assert "bump" in stream.take_profile().trace()
        stream.free(x)
        with pytest.raises(clflow.GraphError, match="freed"):
            stream.get(x)
    assert heard == [("bump", 0, 4), None]


def test_a_failure_spoils_what_it_writes() -> None:
    stream = clflow.Runtime().stream()
    x = stream.buffer("x", "u1", 1)
    stream.host(lambda x: x[5], x)
    for call in (lambda: stream.get(x), stream.finish):
        with pytest.raises(clflow.RunError) as caught:
            call()
        assert isinstance(caught.value.__cause__, IndexError)


def test_a_streams_own_function_cannot_wait_for_it() -> None:
    stream = clflow.Runtime().stream()
    stream.host(stream.finish)
    with pytest.raises(clflow.RunError, match="its own stream"):
        stream.finish()


def test_cancelling_skips_what_is_held() -> None:
    stream = clflow.Runtime().stream()
    x = stream.buffer("x", "u1", 1)
    release = threading.Event()
    ran: list[object] = []
    stream.host(lambda _: release.wait(PATIENCE), x)
    stream.host(ran.append, x)
    assert not stream.wait_for(0.01)
    stream.cancel()
    release.set()
    with pytest.raises(clflow.Cancelled):
        stream.finish()
    assert (ran, stream.done) == ([], True)


@pytest.fixture
def queue() -> cl.CommandQueue:
    return cl.CommandQueue(cl.Context(cl.get_platforms()[0].get_devices()[:1]))


def test_pyopencl_memory_is_shared_with_no_copy(queue: cl.CommandQueue) -> None:
    array = cl_array.to_device(queue, np.arange(512, dtype=np.int32))
    raw = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 8)
    with clflow.Runtime(devices=queue.context).stream() as stream:
        stream.program(KERNELS).add(256, None, stream.adopt("half", array[256:]), 1000)
        stream.fill(stream.adopt("raw", raw, np.float32), 1.5)
        with pytest.raises(clflow.ArgumentError, match="dense"):
            stream.adopt("odd", array[::2])
    assert_array_equal(array.get()[254:258], [254, 255, 1256, 1257])
    assert_array_equal(cl_array.Array(queue, 2, np.float32, data=raw).get(), [1.5, 1.5])


def test_a_pipeline_takes_and_gives_pyopencl_arrays(queue: cl.CommandQueue) -> None:
    pipeline = scaler().compile(devices=queue.context, download_outputs=False)
    for length in (3, 5):
        array = cl_array.to_device(queue, np.arange(length, dtype=np.float32))
        stats = pipeline.run_times(1, x=array)
        pipeline.get_into("y", array)
        assert_array_equal(array.get(), 2 * np.arange(length))
        assert (stats.bytes_to_devices, stats.bytes_to_host) == (0, 0)
    with pytest.raises(clflow.ArgumentError, match="holds i32, not f32"):
        pipeline.run(x=cl_array.zeros(queue, 3, np.int32))
    with pytest.raises(clflow.Error, match="context"):
        scaler().compile().run(x=array)


def test_a_pyopencl_array_is_taken_while_the_sizes_disagree(queue: cl.CommandQueue) -> None:
    pipeline = passer().compile(devices=queue.context)
    pipeline.run(a=[1, 2], b=[3, 4])
    with pytest.raises(clflow.Error, match="disagree"):
        pipeline.run(a=cl_array.to_device(queue, np.array([5, 6, 7], np.float32)))
    assert_array_equal(pipeline.run(b=[0, 0, 0])["a"], [5, 6, 7])
    pipeline.set(a=cl_array.to_device(queue, np.array([8], np.float32)))
    assert_array_equal(pipeline.run(b=[0])["a"], [8])


@pytest.mark.parametrize("start", [1, 256, 512])
def test_an_input_may_be_any_dense_slice_of_a_pyopencl_array(queue: cl.CommandQueue, start: int) -> None:
    pipeline = scaler().compile(devices=queue.context)
    numbers = np.arange(512, dtype=np.float32)
    part = cl_array.to_device(queue, numbers)[start:]
    for given in (part, part.with_queue(None)):
        assert_array_equal(pipeline.run(x=given)["y"], 2 * numbers[start:], strict=True)


def test_an_input_may_be_an_empty_pyopencl_array(queue: cl.CommandQueue) -> None:
    pipeline = scaler().compile(devices=queue.context)
    assert pipeline.run(x=cl_array.empty(queue, 0, np.float32))["y"].shape == (0,)


def test_events_order_the_two_libraries(queue: cl.CommandQueue) -> None:
    array = cl_array.zeros(queue, 4, np.int32)
    add: Any = cl.Kernel(cl.Program(queue.context, KERNELS).build(), "add")
    with clflow.Runtime(devices=queue.context).stream() as stream:
        x = stream.adopt("x", array, wait_for=[add(queue, (4,), None, array.data, np.int32(1))])
        stream.host(lambda x: np.multiply(x, 10, out=x), x)
        stream.after(add(queue, (4,), None, array.data, np.int32(2), wait_for=[stream.lend(x)]), x)
        stream.host(lambda x: np.multiply(x, 10, out=x), x)
        assert_array_equal(stream.get(x), [120] * 4)


def test_lending_what_is_spoiled_is_an_error(queue: cl.CommandQueue) -> None:
    stream = clflow.Runtime(devices=queue.context).stream()
    x = stream.adopt("x", cl_array.zeros(queue, 4, np.int32))
    stream.host(lambda x: x[5], x)
    with pytest.raises(clflow.RunError, match="IndexError"):
        stream.lend(x)


def test_a_pipeline_and_a_library_call_take_turns_on_a_stream() -> None:
    runtime = clflow.Runtime(devices=0, download_outputs=False)
    queue = cl.CommandQueue(runtime.pyopencl_context())
    array = cl_array.to_device(queue, np.arange(6, dtype=np.float32))

    def shift(queue: cl.CommandQueue, y: Any) -> None:
        y += 1

    with runtime.stream() as stream:
        x, y = stream.adopt("x", array), stream.buffer("y", np.float32, 6)
        run = stream.run(scaler().compile(runtime), {"x": x, "gain": 3}, {"y": y})
        stream.foreign(shift, y)
        assert_array_equal(stream.get(y), 3 * np.arange(6) + 1)
        assert run.wait().bytes_to_host == 0


@pytest.mark.parametrize("from_file", [False, True])
def test_a_library_call_is_a_node(from_file: bool) -> None:
    def shift(queue: cl.CommandQueue, x: Any, amount: int) -> object:
        x += amount
        return cl.enqueue_marker(queue)

    if from_file:
        text = """
            buffers.x = { type = "i32", shape = ["n"], input = true, output = true }
            nodes = [{ repeat = 4, index = "i", body = [{ foreign = "shift", args = ["x", "i"] }] }]
        """
        graph = clflow.loads(text, foreign={"shift": shift})
    else:
        graph = clflow.Graph()
        x = graph.input("x", np.int32, "n", output=True)
        with graph.repeat(4) as i:
            graph.foreign(shift, x, i)
    pipeline = graph.compile(devices=0)
    assert_array_equal(pipeline.run(x=[1, 2, 3])["x"], [7, 8, 9])
    assert_array_equal(pipeline.run(x=[1])["x"], [7])
