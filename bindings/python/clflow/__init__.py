"""A dataflow task-graph scheduler for OpenCL.

Declare kernels and Python functions that read and write named buffers. clflow derives the dependencies,
merges small kernels, spreads the work over devices and moves the data. The result is always what running
the nodes in order would give.

    graph = clflow.Graph()
    kernels = graph.program("kernel void twice(global float* x) { x[get_global_id(0)] *= 2; }")
    x = graph.input("x", np.float32, ("n",), output=True)
    kernels.twice(("n",), None, x)
    graph.compile().run(x=[1, 2, 3])["x"]
"""

from ._arguments import Access, Buffer, Expr, Local, Sampler
from ._clflow import VERSION as _VERSION
from ._clflow import Completion, Device, Notice, Stats, Tuning
from ._data import load_array, save_array
from ._errors import ArgumentError, Cancelled, DriverError, Error, GraphError, RunError
from ._graph import Branch, Graph, Loop, Node, Tiles, load, loads
from ._options import FileOptions, NodeOptions, Options
from ._pipeline import Pipeline, Run
from ._program import Kernel, Program
from ._runtime import Runtime, devices
from ._stream import Stream
from ._views import Plan, Profile

__version__ = _VERSION

__all__ = [
    "Access",
    "ArgumentError",
    "Branch",
    "Buffer",
    "Cancelled",
    "Completion",
    "Device",
    "DriverError",
    "Error",
    "Expr",
    "FileOptions",
    "Graph",
    "GraphError",
    "Kernel",
    "Local",
    "Loop",
    "Node",
    "NodeOptions",
    "Notice",
    "Options",
    "Pipeline",
    "Plan",
    "Profile",
    "Program",
    "Run",
    "RunError",
    "Runtime",
    "Sampler",
    "Stats",
    "Stream",
    "Tiles",
    "Tuning",
    "devices",
    "load",
    "load_array",
    "loads",
    "save_array",
]
