"""Runs operations as they are enqueued."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, SupportsFloat

from . import _clflow, _pyopencl
from ._arguments import (
    Access,
    Buffer,
    host_argument,
    image_shape,
    name_of,
    no_names,
    scalar,
    sizes,
    weakly,
    whole,
)
from ._errors import ArgumentError, Cancelled, Error, checked
from ._pipeline import Pipeline, Run, Value, profile_of
from ._process import stop_at_exit
from ._program import Launch, Program, read_source
from ._waiting import called_back

if TYPE_CHECKING:
    import pyopencl
    import pyopencl.array
    from numpy.typing import ArrayLike, DTypeLike, NDArray

    from ._options import NodeOptions
    from ._views import Profile

# How often `lend` looks whether its turn has been skipped.
POLL_SECONDS = 0.05


class Stream:
    """Runs kernels, transfers and functions as they are enqueued, with no graph declared ahead.

    `Runtime.stream` makes one. The result is that of running the operations one at a time, in order. A call
    that raises has changed nothing. An operation that fails later spoils what it writes, and the calls that
    wait for that raise its error. Its own host functions and callbacks can only `cancel` it.

    Leaving a `with` block finishes it, unless by an exception, and then closes it.
    """

    def __init__(self, native: _clflow.Stream) -> None:
        self._native = native
        self._listeners: dict[_clflow.ListenerId, list[object]] = {}
        # A memory pool would give an array's memory to another once the array was gone.
        self._adopted: dict[_clflow.BufferId, object] = {}
        # Dropping a pipeline would cancel the runs that are enqueued.
        self._runs: list[Run] = []
        stop_at_exit(self)

    @checked
    def buffer(self, name: str, dtype: DTypeLike, shape: int | Sequence[int]) -> Buffer:
        """Makes a buffer of zeros, which takes memory only where it is used."""
        id, element = self._native.buffer(name, dtype, sizes(shape, no_names))
        return Buffer(id, name, element, shape, no_names)

    @checked
    def data(self, name: str, data: ArrayLike) -> Buffer:
        """Makes a buffer with the dtype, shape and contents of an array."""
        from ._arrays import dense

        array = dense(data)
        buffer = self.buffer(name, array.dtype, array.shape)
        self.set(buffer, array)
        return buffer

    @checked
    def image(self, name: str, format: str, size: Sequence[int]) -> Buffer:
        """Makes an image, as `Graph.image` does."""
        id, element, channels = self._native.image(name, format, size)
        return Buffer(id, name, element, image_shape(size, channels), no_names)

    @checked
    def adopt(
        self,
        name: str,
        memory: pyopencl.array.Array | pyopencl.Buffer,
        dtype: DTypeLike | None = None,
        *,
        device: int = 0,
        wait_for: Iterable[pyopencl.Event] | None = None,
    ) -> Buffer:
        """Uses a PyOpenCL array or buffer of the runtime's context, with no copy.

        Operations follow the events in `wait_for`. Without that, an array's queue is finished first, and a
        buffer must have no work under way. `lend`, `wait` and `finish` give the memory back to PyOpenCL.
        """
        id, element, shape = self._native.adopt(name, memory, dtype, device, wait_for is None)
        self._adopted[id] = memory
        buffer = Buffer(id, name, element, shape, no_names)
        for event in wait_for or ():
            self.after(event, buffer, device=device)
        return buffer

    @checked
    def free(self, buffer: Buffer) -> None:
        """Frees a buffer once the operations that use it are over."""
        if whole(buffer) in self._adopted:
            self.wait(buffer)
        self._native.free(buffer._id)
        self._adopted.pop(buffer._id, None)

    @checked
    def program(
        self, source: str | os.PathLike[str], options: str | Sequence[str] = "", *, name: str = ""
    ) -> Program[None]:
        """As `Graph.program`. A bare buffer counts as `read` if its parameter is const, else `read_write`."""
        program = self._native.program(name, *read_source(source, options))

        def launch(call: Launch, options: NodeOptions) -> None:
            given: dict[str, Any] = dict(options)
            if given.get("device") is not None:
                given["device"] = str(given["device"])
            self._native.kernel(program, *call, **given)

        return Program(launch, no_names)

    @checked
    def host(
        self, function: Callable[..., object], /, *accesses: Buffer | Access, name: str | None = None
    ) -> None:
        """Calls `function` once, on one of the stream's threads, with a NumPy view for each access."""
        self._native.host(name or name_of(function), function, [host_argument(each) for each in accesses])

    @checked
    def foreign(
        self,
        function: Callable[..., object],
        /,
        *accesses: Buffer | Access,
        device: int | str = 0,
        name: str | None = None,
    ) -> None:
        """Lets PyOpenCL code take its turn: `function(queue, *arrays)` enqueues work on whole buffers.

        Later operations follow all that it puts in that queue, and the event that it returns, if any.
        """
        arguments = [host_argument(each) for each in accesses]
        self._native.foreign(name or name_of(function), str(device), _pyopencl.foreign(function), arguments)

    @checked
    def after(self, event: pyopencl.Event, *accesses: Buffer | Access, device: int = 0) -> None:
        """Says that PyOpenCL uses adopted buffers until `event`. Operations that conflict with that follow it."""
        if not _pyopencl.is_event(event):
            raise ArgumentError(f"a PyOpenCL event is needed, not {type(event).__name__}")
        self.foreign(lambda *_: event, *accesses, device=device, name="after")

    @checked
    def lend(self, *accesses: Buffer | Access, device: int = 0) -> pyopencl.Event:
        """An event after which PyOpenCL may use adopted buffers so. Give them back with `after`.

        It waits only until the operations before have reached the device's queues.
        """
        cl = _pyopencl.module()
        markers: list[pyopencl.Event] = []
        has_had_turn = threading.Event()

        def mark(queue: pyopencl.CommandQueue, *_: object) -> None:
            markers.append(cl.enqueue_marker(queue))
            queue.flush()
            has_had_turn.set()

        self.foreign(mark, *accesses, device=device, name="lend")
        while not has_had_turn.wait(POLL_SECONDS):
            if self.done and not markers:
                self.wait(*accesses)
                raise Cancelled("the stream was cancelled")
        return markers[0]

    @checked
    def copy(self, source: Buffer | Access, target: Buffer, *, at: int = 0) -> None:
        """Copies a buffer, or what an access covers, into `target` from element `at` on."""
        self._native.copy(scalar(source), whole(target), at)

    @checked
    def fill(self, target: Buffer | Access, value: SupportsFloat) -> None:
        """Sets every element of a buffer, or those that an access covers."""
        self._native.fill(scalar(target), value)

    @checked
    def upload(self, buffer: Buffer, device: int | str = 0) -> None:
        """Starts bringing a buffer to a device. Never required."""
        self._native.upload(whole(buffer), str(device))

    @checked
    def download(self, buffer: Buffer) -> None:
        """Starts bringing a buffer to the host. Never required."""
        self._native.download(whole(buffer))

    @checked
    def run(
        self,
        pipeline: Pipeline,
        values: Mapping[str, Buffer | Value],
        outputs: Mapping[str, Buffer],
        *,
        name: str = "run",
    ) -> Run:
        """Enqueues a run of a pipeline, whose inputs and outputs may be the stream's buffers.

        If both have one runtime, and that has `download_outputs=False`, none of their data visits the host.
        """
        if not isinstance(pipeline, Pipeline):
            raise ArgumentError(f"a pipeline is needed, not {type(pipeline).__name__}")
        inputs = [(key, value._id) for key, value in dict(values).items() if isinstance(value, Buffer)]
        others = {key: value for key, value in values.items() if not isinstance(value, Buffer)}
        targets = [(key, whole(buffer)) for key, buffer in dict(outputs).items()]
        native = self._native.run(name, pipeline._native, inputs, targets, others)
        while self._runs and self._runs[0].done:
            del self._runs[0]
        self._runs.append(Run(native, pipeline))
        return Run(native, pipeline, self)

    @checked
    def get(self, source: Buffer | Access, *, copy: bool = True) -> NDArray[Any]:
        """The contents of a buffer or an access. It waits for the last write to them, and for nothing else.

        Without `copy` it is a read-only view of pinned memory, which holds them until they are next written.
        """
        return self._native.get(scalar(source), copy)

    @checked
    def set(self, target: Buffer | Access, value: Value) -> None:
        """Replaces the contents of a buffer or an access, with an array or by a function that fills a view."""
        if not isinstance(target, (Buffer, Access)):
            raise ArgumentError(f"a buffer is needed, not {type(target).__name__}")
        access = target.overwrite() if isinstance(target, Buffer) else target
        self._native.set(access._name, access._operand, value)

    @checked
    def wait(self, *accesses: Buffer | Access) -> None:
        """Waits for the operations that these accesses conflict with. A bare buffer counts as `read_write`."""
        self._native.wait([host_argument(each) for each in accesses])

    def finish(self) -> None:
        """Waits for everything, and raises the first failure since it was last called. `await` does the same."""
        self._native.finish()
        self._runs.clear()

    @checked
    def wait_for(self, seconds: float) -> bool:
        """Waits for at most so long, and says whether everything is over."""
        return self._native.wait_for(seconds)

    @property
    def done(self) -> bool:
        """Whether everything is over."""
        return self._native.wait_for(0)

    def on_complete(self, callback: Callable[[Error | None], object]) -> None:
        """Calls `callback` once everything enqueued so far is over, with what `finish` would raise, or None."""
        self._native.on_complete(callback)

    def on_read(self, buffer: Buffer, listener: Callable[[_clflow.Notice], object]) -> Callable[[], None]:
        """Calls `listener` as each operation that reads `buffer` is enqueued. Returns what removes it."""
        return self._listen(buffer, False, listener)

    def on_write(self, buffer: Buffer, listener: Callable[[_clflow.Notice], object]) -> Callable[[], None]:
        """As `on_read`, for the operations that write it."""
        return self._listen(buffer, True, listener)

    @checked
    def _listen(self, buffer: Buffer, writes: bool, listener: Callable[..., object]) -> Callable[[], None]:
        kept: list[object] = []
        id = self._native.listen(whole(buffer), writes, weakly(listener, kept))
        self._listeners[id] = kept

        def remove() -> None:
            self._native.remove_listener(id)
            self._listeners.pop(id, None)

        return remove

    def cancel(self) -> None:
        """Skips the operations that are still held on the host, from any thread. Later ones go ahead."""
        self._native.cancel()

    def take_profile(self) -> Profile:
        """Waits for everything, and returns what has run since the last call. It needs `profile=True`."""
        return profile_of(self._native.take_profile())

    def close(self) -> None:
        """Cancels it, waits for what has started, and frees its memory. Arrays and views stay valid."""
        self._native.close(True)
        self._adopted.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None:
                self.finish()
        finally:
            self.close()

    def __await__(self) -> Generator[Any, None, None]:
        yield from called_back(self.on_complete, self.cancel).__await__()
        self.finish()
