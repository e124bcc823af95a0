"""Runs compiled graphs."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from . import _clflow
from ._arguments import weakly
from ._errors import ArgumentError, Error, Origins, checked
from ._process import stop_at_exit
from ._views import Plan, Profile
from ._waiting import called_back

if TYPE_CHECKING:
    import asyncio

    import pyopencl
    import pyopencl.array
    from numpy.typing import ArrayLike, NDArray

DeviceMemory: TypeAlias = "pyopencl.array.Array | pyopencl.Buffer"
Value: TypeAlias = "ArrayLike | DeviceMemory | Callable[[NDArray[Any]], object]"
Item: TypeAlias = "dict[str, Value]"
Results: TypeAlias = "dict[str, NDArray[Any]]"

# One frame goes up, one computes and one comes down, while the caller takes a fourth.
USUAL_DEPTH = 4
# How often a cancelled task cancels its run again, which may not have begun the first time.
CANCEL_SECONDS = 0.05


class Pipeline:
    """A graph that is planned, built and allocated, to run any number of times.

    Its methods take inputs, params and shape names as keywords, and each keeps its last value. A buffer's
    value is an array of any layout, which is converted to the buffer's dtype if its values fit. It may also
    be a function, which is called to fill a view of the pinned memory that the buffer is uploaded from, or
    a PyOpenCL array or buffer of the runtime's context, which is copied on the device.

    Runs release the GIL, and Ctrl-C cancels them. Threads take turns, so each gets its own results.
    """

    def __init__(self, native: _clflow.Pipeline, origins: Origins, functions: list[object]) -> None:
        self._native = native
        self._origins = origins
        self._functions = functions.copy()
        self._async_turn: tuple[asyncio.AbstractEventLoop, asyncio.Lock] | None = None
        stop_at_exit(self)

    @checked
    def run(self, /, **values: Value) -> Results:
        """Sets these values, runs the graph, and returns a copy of each output.

        After a failure, buffers keep what the other nodes wrote, and the next run goes ahead.
        """
        return self._native.run(values)

    @checked
    def update(self, /, **values: Value) -> Results:
        """As `run`, but redoes only what depends on a value that was set since the last run."""
        return self._native.update(values)

    @checked
    def run_times(self, times: int, /, **values: Value) -> _clflow.Stats:
        """Runs the graph so many times back to back, and copies no outputs. `get` reads them."""
        return self._native.run_times(times, values)

    @checked
    def start(self, /, **values: Value) -> Run:
        """Starts a run and returns at once. Setting a buffer first waits for the runs that were started."""
        return Run(self._native.start(values), self)

    async def run_async(self, /, **values: Value) -> Results:
        """As `run`, while the event loop goes on. Tasks take turns, and cancelling one cancels its run."""
        import asyncio

        loop = asyncio.get_running_loop()
        if self._async_turn is None or self._async_turn[0] is not loop:
            self._async_turn = (loop, asyncio.Lock())
        async with self._async_turn[1]:
            running = loop.run_in_executor(None, lambda: self.run(**values))
            try:
                return await asyncio.shield(running)
            except asyncio.CancelledError:
                while not running.done():
                    self.cancel()
                    await asyncio.wait([running], timeout=CANCEL_SECONDS)
                # Marks the run's own error as seen.
                running.exception()
                raise

    def frames(
        self, items: Iterable[Mapping[str, Value]], *, depth: int = USUAL_DEPTH, copy: bool = True
    ) -> Generator[Results, None, None]:
        """Runs the graph for each item's values, and yields the outputs in order.

        Up to `depth` frames are in flight, so one goes up while another computes and a third comes down. An
        item's params are for its frame alone. Without `copy`, the outputs are views of pinned memory, which
        hold their frame only until the next is asked for. The pipeline is in use until the iterator has
        ended or is closed.

        If `items` raises or an item is refused, the error comes after every earlier frame.
        """
        remaining = map(_by_name, items)
        first = next(remaining, None)
        while first is not None:
            first = yield from self._frames_of_one_size(first, remaining, depth, copy)

    def _frames_of_one_size(
        self, first: Item, rest: Iterator[Item], depth: int, copy: bool
    ) -> Generator[Results, None, Item | None]:
        """Returns the first item that needs other sizes, if there is one."""
        items = itertools.chain([first], rest)
        in_flight = 0
        with contextlib.closing(self._open_frames(first, depth)) as frames:
            while True:
                try:
                    item = next(items, None)
                    is_sent = item is not None and self._send(frames, item)
                except Exception:
                    yield from self._drain(frames, copy)
                    raise
                if not is_sent:
                    break
                in_flight += 1
                if in_flight == depth and (results := self._take(frames, copy)) is not None:
                    in_flight -= 1
                    yield results
            if item is first:
                raise ArgumentError("the arrays of one frame disagree about their sizes")
            yield from self._drain(frames, copy)
            return item

    def _drain(self, frames: _clflow.Frames, copy: bool) -> Iterator[Results]:
        """Ends the frames, and yields those that are in flight."""
        frames.end()
        while (results := self._take(frames, copy)) is not None:
            yield results

    @checked
    def _open_frames(self, first: Item, depth: int) -> _clflow.Frames:
        return self._native.frames(depth, first)

    @checked
    def _send(self, frames: _clflow.Frames, item: Item) -> bool:
        return frames.send(item)

    @checked
    def _take(self, frames: _clflow.Frames, copy: bool) -> Results | None:
        return frames.take(copy)

    @checked
    def set(self, /, **values: Value) -> None:
        """Sets values for the runs that start from now on."""
        self._native.set(values)

    @checked
    def get(self, name: str, *, copy: bool = True) -> NDArray[Any]:
        """One output, once the runs that were started are over.

        Without `copy` it is a read-only view of the pinned memory that it was downloaded to. That is always
        safe to read, but holds this output only until the next run or `set`.
        """
        return self._native.get(name, copy)

    @checked
    def get_into(self, name: str, target: DeviceMemory) -> None:
        """Copies one output to a PyOpenCL array or buffer of the runtime's context, on the device."""
        self._native.get_into(name, target)

    @checked
    def results(self) -> Results:
        """A copy of every output, once the runs that were started are over."""
        return self._native.results()

    @checked
    def inspect(self, name: str) -> NDArray[Any]:
        """A copy of any buffer, output or not. A temporary that the plan does not keep is computed again."""
        return self._native.inspect(name)

    @property
    def stats(self) -> _clflow.Stats:
        """What the last run that succeeded did."""
        stats = self._native.stats()
        if stats is None:
            raise Error("the pipeline has not finished a run yet")
        return stats

    @property
    def plan(self) -> Plan:
        """How it runs. A pipeline that learns may change this between runs."""
        return Plan(self._native.plan())

    @checked
    def on_complete(self, callback: Callable[[Error | None], object]) -> None:
        """Calls `callback` at the end of every run that starts from now on, with its error or None."""
        self._native.on_complete(weakly(callback, self._functions))

    def cancel(self) -> None:
        """Cancels the runs that have been started, from any thread. Later ones go ahead."""
        self._native.cancel()

    @checked
    def instance(self) -> Pipeline:
        """Another pipeline for the same plan, with buffers of its own, such as for another thread."""
        return Pipeline(self._native.instance(), self._origins, self._functions)

    @checked
    def replan(self) -> bool:
        """Plans again now with all that is known of the costs, and says whether the plan was replaced."""
        return self._native.replan()

    @checked
    def tune(self) -> list[_clflow.Tuning]:
        """Tunes its kernels now, rather than when its runs have paid for that."""
        return self._native.tune()

    @checked
    def bytes_per_device(self, *, peak: bool = False) -> list[int]:
        """The bytes that it holds on each device, or with `peak` the most that it has held."""
        return self._native.bytes_per_device(peak)

    def take_profile(self) -> Profile:
        """The times of the runs since this was last called. It must be compiled with `profile=True`."""
        return profile_of(self._native.take_profile())

    def close(self) -> None:
        """Cancels its runs and frees its memory now, as `with` does. Arrays and views stay valid."""
        self._native.close(True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return self.plan._bundle(schedule=False)


class Run:
    """A run that goes on in the background. `wait` for it or `await` it, and then read its pipeline."""

    def __init__(self, native: _clflow.Run, *keeps_alive: object) -> None:
        self._native = native
        self._keeps_alive = keeps_alive

    @checked
    def wait(self, timeout: float | None = None) -> _clflow.Stats:
        """Waits until it and its callbacks are over. After `timeout` seconds, it is cancelled."""
        if not self._native.wait_for(timeout):
            self._native.cancel()
            self._native.wait_for(None)
        return self._native.outcome()

    @checked
    def wait_for(self, seconds: float) -> bool:
        """Waits for at most so long, and says whether it is over."""
        return self._native.wait_for(seconds)

    @property
    def done(self) -> bool:
        """Whether it and its callbacks are over."""
        return self._native.wait_for(0)

    def cancel(self) -> None:
        """Starts nothing more of it. What a device or a host thread already has goes on to its end."""
        self._native.cancel()

    def on_complete(self, callback: Callable[[Error | None], object]) -> None:
        """Calls `callback` once, with its error or None. If it is over already, that is at once."""
        self._native.on_complete(callback)

    def __await__(self) -> Generator[Any, None, _clflow.Stats]:
        yield from called_back(self.on_complete, self.cancel).__await__()
        return self.wait()


def profile_of(native: _clflow.Profile | None) -> Profile:
    """Wraps a profile, if there is one."""
    if native is None:
        raise Error("there is no profile; give the runtime `profile=True`, and run something")
    return Profile(native)


def _by_name(item: Mapping[str, Value]) -> Item:
    if not isinstance(item, Mapping):
        raise ArgumentError(f"a frame is a dict of values by name, not {type(item).__name__}")
    return dict(item)
