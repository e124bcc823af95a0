"""The devices and threads that pipelines and streams share."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack

from . import _clflow, _pyopencl
from ._errors import ArgumentError, GraphError, checked
from ._pipeline import Pipeline, Value
from ._stream import Stream
from ._views import Plan

if TYPE_CHECKING:
    import pyopencl

    from ._graph import Graph
    from ._options import Options


class Runtime:
    """Compiles graphs and makes streams, on some devices. `Options` lists the keywords.

    Any number of threads may use one. No driver is loaded until something needs a device.
    """

    @checked
    def __init__(self, **options: Unpack[Options]) -> None:
        settings: dict[str, Any] = dict(options)
        chosen = settings.get("devices")
        context = settings.pop("devices") if _pyopencl.is_context(chosen) else None
        if context is None and chosen is not None and not isinstance(chosen, str):
            settings["devices"] = ",".join(map(str, chosen if isinstance(chosen, Sequence) else [chosen]))
        self._native = _clflow.Runtime(settings, None if context is None else context.int_ptr)

    @property
    def devices(self) -> list[_clflow.Device]:
        """The devices that it uses."""
        return self._native.devices()

    @checked
    def compile(self, graph: Graph) -> Pipeline:
        """Checks and plans a graph, builds its programs and allocates its buffers."""
        return Pipeline(self._native.compile(_native_graph(graph)), graph._origins, graph._functions)

    @checked
    def plan(self, graph: Graph, machine: Mapping[str, Any] | None = None) -> Plan:
        """Checks and plans a graph. For a `machine` that is described, it needs no driver."""
        import json

        return Plan(self._native.plan(_native_graph(graph), None if machine is None else json.dumps(machine)))

    @checked
    def machine(self, *, calibrate: bool = False) -> dict[str, Any]:
        """Describes the host and the devices. With `calibrate`, it first measures those that it does not know."""
        import json

        return dict(json.loads(self._native.machine(calibrate)))

    @checked
    def check_accesses(self, graph: Graph, /, **values: Value) -> list[GraphError]:
        """Runs a graph once, slowly, and lists the kernels that break their declared accesses."""
        found = self._native.check_accesses(_native_graph(graph), values)
        return [graph._origins.place(node, message) or GraphError(message) for node, message in found]

    def stream(self) -> Stream:
        """Makes a stream on these devices."""
        return Stream(self._native.stream())

    @checked
    def pyopencl_context(self, device: int = 0) -> pyopencl.Context:
        """One device's context, for PyOpenCL to make memory in that a stream can adopt."""
        context: pyopencl.Context = _pyopencl.module().Context.from_int_ptr(self._native.context(device))
        return context


def _native_graph(graph: Graph) -> _clflow.Graph:
    native = getattr(graph, "_native", None)
    if not isinstance(native, _clflow.Graph):
        raise ArgumentError(f"a graph is needed, not {type(graph).__name__}")
    return native


@functools.cache
def _shared_runtime(process: int) -> Runtime:
    return Runtime()


def runtime_for(runtime: Runtime | None, options: Options) -> Runtime:
    """The runtime that is given, a new one for some options, or else the one that this process shares."""
    if runtime is None:
        return Runtime(**options) if options else _shared_runtime(os.getpid())
    if options or not isinstance(runtime, Runtime):
        raise ArgumentError("give either a `Runtime` or the options for a new one")
    return runtime


def devices() -> list[_clflow.Device]:
    """Every OpenCL device of every platform."""
    return runtime_for(None, {}).devices
