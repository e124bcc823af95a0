"""The keywords that several calls share."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, SupportsFloat, TypedDict

if TYPE_CHECKING:
    import pyopencl

    from ._clflow import Completion
    from ._graph import Node

When = Literal["auto", "always", "never"]


class Options(TypedDict, total=False):
    """The keywords of `Runtime` and `Graph.compile`. None of them changes a result.

    devices: "all", "gpu", "cpu", indices into `clflow.devices()`, or a `pyopencl.Context` to share.
    threads: how many threads run host nodes. By default there is one for each core.
    optimize: whether kernels are fused, batched, chained and split. They are by default.
    split, chain: when a kernel is divided over devices, and when a loop becomes one launch.
    fuse_stencils: when stencils are fused across kernels and the rounds of a loop.
    policy: the name of the policy that places nodes.
    memory_limit: the most bytes to use on each device. Data is evicted to the host as needed.
    queues: the most queues to use on each device.
    download_outputs: whether every run brings its outputs to the host, as it does by default.
    pin_memory: whether host memory that a GPU transfers is pinned, as it is by default.
    runs_once: says that each pipeline will run only once, so that less memory is pinned.
    learn: whether pipelines learn their kernels' costs and plan again, as they do by default.
    profile: whether every step is timed, for `take_profile`. This slows small kernels.
    """

    devices: str | int | Sequence[int] | pyopencl.Context
    threads: int
    optimize: bool
    split: When
    chain: When
    fuse_stencils: When
    policy: str
    memory_limit: int
    queues: int
    download_outputs: bool
    pin_memory: bool
    runs_once: bool
    learn: bool
    profile: bool


class FileOptions(TypedDict, total=False):
    """The keywords of `load` and `loads`. Each is a dict by name.

    params: values for the file's params and shape names.
    data: a data file for each of these buffers, whatever the graph file says.
    hosts, foreign, callbacks: the functions that its `host`, `foreign` and `on_complete` keys name.
    """

    params: Mapping[str, SupportsFloat | str] | None
    data: Mapping[str, str | os.PathLike[str]] | None
    hosts: Mapping[str, Callable[..., object]] | None
    foreign: Mapping[str, Callable[..., object]] | None
    callbacks: Mapping[str, Callable[[Completion], object]] | None


class NodeOptions(TypedDict, total=False):
    """The keywords of every node. On a loop, branch or subgraph they apply to the nodes inside.

    name: names it in errors, callbacks and drawings.
    device: runs it on the device with this index, or on a "gpu" or "cpu".
    after: earlier nodes to follow, with which it shares no buffer.
    uses: names for things that are not buffers, such as a log. Their users run in the order declared.
    priority: of the nodes that are ready, those of higher priority go first. The default is 0.
    cost_us: a hint at how long it takes, in microseconds.
    on_complete: called with a `Completion` when it ends, however it ends.
    """

    name: str
    device: int | str
    after: Node | Iterable[Node]
    uses: str | Iterable[str]
    priority: int
    cost_us: float
    on_complete: Callable[[Completion], object]
