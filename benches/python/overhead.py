"""What the Python package costs beside PyOpenCL: a small call, the import, and declaring many nodes.

    python benches/python/overhead.py [DEVICE]

DEVICE is an index from `clflow devices`. By default it is the first GPU, or else the first device.
"""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
from numpy.typing import NDArray

import clflow

SOURCE = """
kernel void scale(global const float* x, global float* y, float gain) {
    y[get_global_id(0)] = gain * x[get_global_id(0)];
}
kernel void square(global const float* x, global float* y) {
    y[get_global_id(0)] = x[get_global_id(0)] * x[get_global_id(0)];
}
kernel void shift(global const float* x, global float* y) { y[get_global_id(0)] = x[get_global_id(0)] + 1; }
"""
LENGTH = 1000
NODES = 100_000
# The ways take turns, so that a change in the machine's speed reaches all alike. The first turn warms up.
TURNS = 6
CALLS_PER_TURN = 2000
IMPORTS = 9

Call = Callable[[NDArray[np.float32]], NDArray[Any]]


def with_clflow(device: int) -> Call:
    graph = clflow.Graph()
    kernels = graph.program(SOURCE)
    x, y = graph.input("x", np.float32, "n"), graph.output("y", np.float32, "n")
    a, b = graph.buffer("a", np.float32, "n"), graph.buffer("b", np.float32, "n")
    kernels.scale("n", None, x, a, 3.0)
    kernels.square("n", None, a, b)
    kernels.shift("n", None, b, y)
    pipeline = graph.compile(devices=device)
    return lambda x: pipeline.run(x=x)["y"]


def pyopencl_queue(device: int) -> cl.CommandQueue:
    devices = [each for platform in cl.get_platforms() for each in platform.get_devices()]
    return cl.CommandQueue(cl.Context([devices[device]]))


def with_usual_pyopencl(device: int) -> Call:
    """As it is usually written: with PyOpenCL's arrays, and arguments in each call."""
    queue = pyopencl_queue(device)
    program = cl.Program(queue.context, SOURCE).build()
    scale, square, shift = program.scale, program.square, program.shift

    def call(given: NDArray[np.float32]) -> NDArray[Any]:
        x: Any = cl_array.to_device(queue, given)
        y: Any = cl_array.empty_like(x)
        scale(queue, x.shape, None, x.data, y.data, np.float32(3))
        square(queue, x.shape, None, y.data, x.data)
        shift(queue, x.shape, None, x.data, y.data)
        return np.asarray(y.get())

    return call


def time_one_launch(device: int) -> float:
    """The median seconds to launch one kernel and wait in the driver, with no transfer."""
    queue = pyopencl_queue(device)
    kernel = cl.Program(queue.context, "kernel void nothing() {}").build().nothing
    times = []
    for _ in range(CALLS_PER_TURN):
        start = time.perf_counter()
        cl.enqueue_nd_range_kernel(queue, kernel, (1,), None)
        queue.finish()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def with_pyopencl(device: int, *, pinned: bool = False, polls: bool = False) -> Call:
    """Allocates and sets every argument ahead, and waits only once: in the driver, or by polling."""
    queue = pyopencl_queue(device)
    context = queue.context
    program = cl.Program(context, SOURCE).build()
    x, a, b, y = (cl.Buffer(context, cl.mem_flags.READ_WRITE, 4 * LENGTH) for _ in range(4))
    kernels = [cl.Kernel(program, name) for name in ("scale", "square", "shift")]
    kernels[0].set_args(x, a, np.float32(3))
    kernels[1].set_args(a, b)
    kernels[2].set_args(b, y)
    staging = cl.Buffer(context, cl.mem_flags.ALLOC_HOST_PTR, 8 * LENGTH)
    flags = cl.map_flags.WRITE
    up, down = cl.enqueue_map_buffer(queue, staging, flags, 0, (2, LENGTH), np.dtype(np.float32))[0]

    def call(given: NDArray[np.float32], keeps_alive: object = (a, b)) -> NDArray[Any]:
        if pinned:
            up[:] = given
        # Dropping this event would wait for it.
        upload = cl.enqueue_copy(queue, x, up if pinned else given, is_blocking=False)
        for kernel in kernels:
            cl.enqueue_nd_range_kernel(queue, kernel, (LENGTH,), None)
        result: NDArray[Any] = down if pinned else np.empty(LENGTH, np.float32)
        download = cl.enqueue_copy(queue, result, y, is_blocking=not polls)
        if polls:
            queue.flush()
            while download.command_execution_status > cl.command_execution_status.COMPLETE:
                os.sched_yield()
        del upload
        return result.copy() if pinned else result

    return call


def time_calls(ways: dict[str, Call]) -> dict[str, float]:
    """The median seconds of a call of each."""
    given = np.arange(LENGTH, dtype=np.float32)
    times: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(TURNS):
        for name, call in ways.items():
            np.testing.assert_allclose(call(given), (3 * given) ** 2 + 1)
            for _ in range(CALLS_PER_TURN):
                start = time.perf_counter()
                call(given)
                times[name].append(time.perf_counter() - start)
    return {name: statistics.median(each[CALLS_PER_TURN:]) for name, each in times.items()}


def time_import(module: str) -> float:
    """The median seconds that a new interpreter takes to import it, after NumPy."""
    code = f"import time, numpy; start = time.perf_counter(); import {module}; print(time.perf_counter() - start)"
    return statistics.median(
        float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(IMPORTS)
    )


def time_declaring() -> dict[str, float]:
    """The seconds to declare many nodes of each kind."""
    graph = clflow.Graph()
    kernels = graph.program(SOURCE)
    x, y = graph.buffer("x", np.float32, LENGTH), graph.buffer("y", np.float32, LENGTH)
    kinds: dict[str, Callable[[], object]] = {
        "kernels": lambda: kernels.scale((LENGTH,), None, x, y, 2.0),
        "host functions": lambda: graph.host(print, x.read(), y.overwrite()),
    }
    times = {}
    for kind, declare in kinds.items():
        start = time.perf_counter()
        for _ in range(NODES):
            declare()
        times[kind] = time.perf_counter() - start
    return times


def main() -> None:
    devices = clflow.devices()
    usual = next((device for device in devices if device.kind == "gpu"), devices[0])
    device = devices[int(sys.argv[1])] if len(sys.argv) > 1 else usual
    print(f"on {device.name}")
    calls = time_calls(
        {
            "clflow": with_clflow(device.index),
            "PyOpenCL, as usual": with_usual_pyopencl(device.index),
            "PyOpenCL, prepared": with_pyopencl(device.index),
            "PyOpenCL, prepared and pinned": with_pyopencl(device.index, pinned=True),
            "PyOpenCL, prepared and polling": with_pyopencl(device.index, polls=True),
        }
    )
    for name, seconds in calls.items():
        print(
            f"three kernels on {LENGTH} floats, {name}: {seconds * 1e6:.1f} us, {seconds / calls['clflow']:.2f}x"
        )
    print(f"one empty launch and a wait: {time_one_launch(device.index) * 1e6:.1f} us")
    for module in ("clflow", "pyopencl"):
        print(f"import {module}, after NumPy: {time_import(module) * 1e3:.1f} ms")
    for kind, seconds in time_declaring().items():
        print(f"declaring {NODES} {kind}: {seconds:.2f} s")


if __name__ == "__main__":
    main()
