"""Declares graphs, and loads and saves their files."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self, SupportsFloat, Unpack

from . import _clflow, _pyopencl
from ._arguments import (
    Access,
    Buffer,
    Expr,
    Scalar,
    Shape,
    Size,
    host_argument,
    image_shape,
    name_of,
    scalar,
    sizes,
    weakly,
    whole,
)
from ._errors import ArgumentError, DriverError, GraphError, Origins, checked
from ._options import FileOptions, NodeOptions, Options
from ._program import Launch, Program, read_source
from ._runtime import Runtime, runtime_for
from ._views import Plan

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

    from ._pipeline import Pipeline

Path = str | os.PathLike[str]


class Node:
    """A node of a graph, to name in another's `after`."""

    __slots__ = ("_id",)

    def __init__(self, id: _clflow.NodeId) -> None:
        self._id = id


class Loop(Node):
    """A loop, which holds the nodes that are declared in its `with` block. `as` gives its index."""

    __slots__ = ("_graph", "index")

    def __init__(self, id: _clflow.NodeId, graph: _clflow.Graph, index: Expr) -> None:
        super().__init__(id)
        self._graph = graph
        self.index = index

    def __enter__(self) -> Expr:
        return self.index

    def __exit__(self, *_: object) -> None:
        self._graph.close()


class Branch(Node):
    """A branch, which holds the nodes that are declared in its `with` block."""

    __slots__ = ("_graph",)

    def __init__(self, id: _clflow.NodeId, graph: _clflow.Graph) -> None:
        super().__init__(id)
        self._graph = graph

    def otherwise(self) -> None:
        """The rest of the block runs if the condition does not hold."""
        self._graph.otherwise()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._graph.close()


class Tiles:
    """The tiles of a buffer. `tiles[row, column]` is one of them, as a dense buffer of its own."""

    def __init__(self, native: _clflow.Tiles, buffer: Buffer) -> None:
        self._native = native
        self.whole = buffer

    @checked
    def __getitem__(self, position: int | tuple[int, ...]) -> Buffer:
        id, shape = self._native.at(position if isinstance(position, tuple) else (position,))
        return Buffer(id, f"{self.whole.name}[{position}]", self.whole.dtype, shape, self.whole._parse)

    # Python would otherwise index it without end.
    __iter__ = None


class Graph:
    """Named buffers, and the nodes that read and write them.

    Its result is what running the nodes one at a time, in the order declared, would give. A mistake is
    reported when it is compiled, with the line that declared it. Every node takes the keywords of
    `NodeOptions`.

    A shape is row-major, and a name in it follows the inputs of each run. A buffer starts as zeros and keeps
    its contents from one run to the next.
    """

    def __init__(self) -> None:
        self._native = _clflow.Graph()
        self._origins = Origins()
        # The native graph refers to these weakly, so that the collector sees every cycle through them.
        self._functions: list[object] = []
        self._names: dict[str, _clflow.Operand] = {}

    def __repr__(self) -> str:
        return f"<clflow.Graph of {self._native.node_count()} nodes>"

    def __copy__(self) -> Graph:
        """A graph that takes the handles made so far, and goes on by itself."""
        other = Graph()
        other._native = self._native.copy_graph()
        other._origins.document = self._origins.document
        other._origins.lines = self._origins.lines.copy()
        other._functions = self._functions.copy()
        other._names = self._names.copy()
        return other

    @checked
    def buffer(
        self,
        name: str,
        dtype: DTypeLike,
        shape: Shape,
        *,
        data: ArrayLike | None = None,
        input: bool = False,
        output: bool = False,
    ) -> Buffer:
        """Declares a buffer, which starts as `data` if that is given.

        An `input` must be given contents before the first run, and an `output` is returned by each.
        """
        id, element = self._native.buffer(name, dtype, sizes(shape, self._parse))
        return self._declared(Buffer(id, name, element, shape, self._parse), data, input, output)

    @checked
    def input(self, name: str, dtype: DTypeLike, shape: Shape, *, output: bool = False) -> Buffer:
        """Declares a buffer that must be given contents before the first run."""
        return self.buffer(name, dtype, shape, input=True, output=output)

    @checked
    def output(self, name: str, dtype: DTypeLike, shape: Shape, *, used: Size | None = None) -> Buffer:
        """Declares a buffer that each run returns.

        With `used`, such as `count.value()`, only so many rows of it are downloaded and returned.
        """
        buffer = self.buffer(name, dtype, shape, output=True)
        if used is not None:
            self._native.set_used(buffer._id, scalar(used, self._parse))
        return buffer

    @checked
    def data(self, name: str, data: ArrayLike, *, output: bool = False) -> Buffer:
        """Declares a buffer with the dtype, shape and contents of an array."""
        from ._arrays import dense

        array = dense(data)
        return self.buffer(name, array.dtype, array.shape, data=array, output=output)

    @checked
    def image(
        self,
        name: str,
        format: str,
        size: Sequence[Size],
        *,
        data: ArrayLike | None = None,
        input: bool = False,
        output: bool = False,
    ) -> Buffer:
        """Declares an image of a format such as "rgba/unorm8", and a size of `(width, height[, depth])`.

        On the host it is an array of `([depth,] height, width[, channels])`.
        """
        id, element, channels = self._native.image(name, format, sizes(size, self._parse))
        return self._declared(
            Buffer(id, name, element, image_shape(size, channels), self._parse), data, input, output
        )

    @checked
    def tile(self, buffer: Buffer, grid: int | Sequence[int]) -> Tiles:
        """Stores a buffer as a grid of tiles, which are placed separately. Nodes use a tile or the whole."""
        return Tiles(self._native.tile(whole(buffer), sizes(grid, self._parse)), buffer)

    @checked
    def param(self, name: str, value: SupportsFloat) -> Expr:
        """Declares a number that can change from run to run with no new plan."""
        self._names[name] = self._native.param(name, value)
        return Expr(self._names[name])

    @checked
    def size(self, name: str) -> Expr:
        """A shape name as an expression, for arithmetic. Each run gives it the value that its inputs have."""
        return Expr(self._native.size(name))

    @checked
    def program(
        self,
        source: Path,
        options: str | Sequence[str] = "",
        *,
        name: str = "",
        defines: Mapping[str, Scalar] | None = None,
    ) -> Program[Node]:
        """Declares OpenCL C, as text or as a `pathlib.Path`. It is built when the graph is compiled.

        `defines` are macros, whose values may follow shape names. Each new value then costs a build.

        Kernels are native code. Each must stay within its buffers, and keep to the accesses that its node
        declares; `Runtime.check_accesses` tests that.
        """
        program = self._native.program(name, *read_source(source, options))
        for macro, value in dict(defines or {}).items():
            self._native.define(program, macro, scalar(value, self._parse))

        def launch(call: Launch, options: NodeOptions) -> Node:
            return Node(self._added(self._native.kernel(program, *call), options))

        return Program(launch, self._parse)

    @checked
    def host(
        self,
        function: Callable[..., object],
        /,
        *args: Buffer | Access | Scalar,
        **options: Unpack[NodeOptions],
    ) -> Node:
        """Calls `function` on any thread, with a NumPy view for each access and a number for each expression.

        It gives its results by writing into the views, so returning any other array is an error. A bare buffer
        counts as `read_write`.
        """
        arguments = [host_argument(value, self._parse) for value in args]
        return Node(
            self._added(self._native.host(name_of(function), self._keep(function), arguments), options)
        )

    @checked
    def foreign(
        self,
        function: Callable[..., object],
        /,
        *args: Buffer | Access | Scalar,
        **options: Unpack[NodeOptions],
    ) -> Node:
        """Lets PyOpenCL code take its turn on a device: `function(queue, *arrays, *numbers)` enqueues work.

        Each array is a whole buffer, and serves only for that call. Later nodes follow all that it puts in
        the queue, and the event that it returns, if any. A bare buffer counts as `read_write`.
        """
        is_number = [not isinstance(value, (Buffer, Access)) for value in args]
        if is_number != sorted(is_number):
            raise ArgumentError("a library call takes its buffers before its numbers")
        arguments = [host_argument(value, self._parse) for value in args]
        node = self._native.foreign(name_of(function), self._keep(_pyopencl.foreign(function)), arguments)
        return Node(self._added(node, options))

    @checked
    def copy(
        self, source: Buffer | Access, target: Buffer, *, at: Size = 0, **options: Unpack[NodeOptions]
    ) -> Node:
        """Copies a buffer, or what an access covers, into `target` from element `at` on."""
        position = scalar(at, self._parse)
        if isinstance(source, Buffer) and isinstance(position, _clflow.Operand):
            source = source.read(0)
        return Node(self._added(self._native.copy(scalar(source), whole(target), position), options))

    @checked
    def fill(self, target: Buffer | Access, value: Scalar, **options: Unpack[NodeOptions]) -> Node:
        """Sets every element of a buffer, or those that an access covers."""
        return Node(self._added(self._native.fill(scalar(target), scalar(value, self._parse)), options))

    @checked
    def swap(self, first: Buffer, second: Buffer, **options: Unpack[NodeOptions]) -> Node:
        """Exchanges the contents of two buffers of one size, without copying."""
        return Node(self._added(self._native.swap(whole(first), whole(second)), options))

    @checked
    def upload(self, buffer: Buffer, **options: Unpack[NodeOptions]) -> Node:
        """Brings a buffer to the node's device, or to the one that uses it next. Never required."""
        return Node(self._added(self._native.upload(whole(buffer)), options))

    @checked
    def download(self, buffer: Buffer, **options: Unpack[NodeOptions]) -> Node:
        """Brings a buffer to the host. Never required."""
        return Node(self._added(self._native.download(whole(buffer)), options))

    @checked
    def snapshot(self, buffer: Buffer, path: Path, *numbers: Scalar, **options: Unpack[NodeOptions]) -> Node:
        """Writes a buffer to a data file during the run, as in `snapshot(u, "snap/u-{:04}.npy", i)`."""
        values = [scalar(number, self._parse) for number in numbers]
        return Node(self._added(self._native.snapshot(whole(buffer), os.fspath(path), values), options))

    @checked
    def subgraph(
        self,
        other: Graph,
        bindings: Mapping[str, Buffer | Scalar] | None = None,
        **options: Unpack[NodeOptions],
    ) -> Node:
        """Runs the nodes of `other` as one node. `bindings` says what stands for its buffers and params.

        Each that is not bound gets a copy of its own, named `name.theirs`.
        """
        if not isinstance(other, Graph):
            raise ArgumentError(f"a graph is needed, not {type(other).__name__}")
        given = dict(bindings or {}).items()
        buffers = [(name, ours._id) for name, ours in given if isinstance(ours, Buffer)]
        params = [(name, scalar(ours, self._parse)) for name, ours in given if not isinstance(ours, Buffer)]
        self._functions += other._functions
        node = self._native.subgraph(options.pop("name", ""), other._native.copy_graph(), buffers, params)
        return Node(self._added(node, options))

    @checked
    def repeat(
        self,
        rounds: Size,
        *,
        start: Scalar | None = None,
        step: Scalar | None = None,
        **options: Unpack[NodeOptions],
    ) -> Loop:
        """`with graph.repeat(10) as i:` runs the block's nodes ten times, with `i` from 0 unless `start` says."""
        stepping = None
        if start is not None or step is not None:
            first = scalar(0 if start is None else start, self._parse)
            stepping = (first, scalar(1 if step is None else step, self._parse))
        node, index = self._native.begin_repeat(scalar(rounds, self._parse), stepping)
        return Loop(self._added(node, options), self._native, Expr(index))

    @checked
    def repeat_while(
        self, condition: Buffer | Expr | str, max_rounds: Size, **options: Unpack[NodeOptions]
    ) -> Loop:
        """Runs a `with` block's nodes while `condition` holds. Needing more than `max_rounds` fails the run.

        A buffer holds as a condition unless its first element is 0.
        """
        node, index = self._native.begin_while(self._condition(condition), scalar(max_rounds, self._parse))
        return Loop(self._added(node, options), self._native, Expr(index))

    @checked
    def when(self, condition: Buffer | Expr | str, **options: Unpack[NodeOptions]) -> Branch:
        """Runs a `with` block's nodes if `condition` holds. See also `Branch.otherwise`."""
        return Branch(self._added(self._native.begin_if(self._condition(condition)), options), self._native)

    @property
    def buffers(self) -> dict[str, Buffer]:
        """Every buffer and image, by name. An axis that follows a name has a number that only stands in for it."""
        return {
            name: Buffer(id, name, dtype, shape, self._parse)
            for id, name, dtype, shape in self._native.buffers()
        }

    @property
    def inputs(self) -> list[str]:
        """The names of the buffers that must be given contents."""
        return self._native.inputs()

    @property
    def outputs(self) -> list[str]:
        """The names of the buffers that a run returns."""
        return self._native.outputs()

    @property
    def params(self) -> dict[str, int | float]:
        """The value that each param starts with."""
        return {name: value for name, _, value in self._native.params()}

    @checked
    def validate(self) -> None:
        """Raises the first mistake that can be seen without a device. Compiling does this too."""
        self._native.validate()

    def warnings(self) -> list[GraphError]:
        """What is allowed but is probably not meant, such as a buffer that nothing uses."""
        return [self._origins.explain(mistake) for mistake in self._native.warnings()]

    @checked
    def compile(self, runtime: Runtime | None = None, **options: Unpack[Options]) -> Pipeline:
        """Makes a pipeline on `runtime`, on a new one with these `Options`, or else on a shared one."""
        return runtime_for(runtime, options).compile(self)

    @checked
    def plan(self, runtime: Runtime | None = None, **options: Unpack[Options]) -> Plan:
        """Plans it as `compile` would, but allocates nothing."""
        return runtime_for(runtime, options).plan(self)

    @checked
    def save(self, path: Path) -> None:
        """Writes it as a TOML or JSON graph file. Functions are saved by name, for `load` to be given."""
        self._native.validate()
        self._native.save(path)

    @checked
    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        try:
            plan = self.plan()
        except DriverError:
            plan = Plan(runtime_for(None, {})._native.sketch(self._native))
        return plan._bundle(schedule=False)

    def _parse(self, text: str) -> _clflow.Operand:
        if not text.isidentifier():
            return self._native.expression(text)
        if text not in self._names:
            self._names[text] = self._native.size(text)
        return self._names[text]

    def _condition(self, condition: Buffer | Expr | str) -> Any:
        return scalar(condition.value() if isinstance(condition, Buffer) else condition, self._parse)

    def _keep(self, function: Callable[..., object]) -> Callable[..., object]:
        return weakly(function, self._functions)

    def _declared(self, buffer: Buffer, data: ArrayLike | None, input: bool, output: bool) -> Buffer:
        self._origins.note(buffer._id)
        self._native.mark(buffer._id, input, output)
        if data is not None:
            self._native.initialize(buffer._id, buffer.name, buffer.dtype, data)
        return buffer

    def _added(self, node: _clflow.NodeId, options: NodeOptions) -> _clflow.NodeId:
        self._origins.note(node)
        if options:
            self._set_options(node, {name: value for name, value in options.items() if value is not None})
        return node

    def _set_options(self, node: _clflow.NodeId, options: dict[str, Any]) -> None:
        if "on_complete" in options:
            callback = options.pop("on_complete")
            self._native.on_complete(node, name_of(callback), self._keep(callback))
        if "device" in options:
            options["device"] = str(options["device"])
        if "after" in options:
            earlier = [options["after"]] if isinstance(options["after"], Node) else options["after"]
            options["after"] = [each._id if isinstance(each, Node) else each for each in earlier]
        if "uses" in options:
            options["uses"] = [options["uses"]] if isinstance(options["uses"], str) else list(options["uses"])
        self._native.set_options(node, **options)


@checked
def load(path: Path, **options: Unpack[FileOptions]) -> Graph:
    """Reads a TOML or JSON graph file, with the programs, data and graphs that it names.

    `FileOptions` lists the keywords. A run returns the outputs, and does not write their `save` files.
    """
    return _open(path, None, **options)


@checked
def loads(text: str, *, format: Literal["toml", "json"] = "toml", **options: Unpack[FileOptions]) -> Graph:
    """As `load`, from text. Its paths are relative to the working directory."""
    return _open(f"text.{format}", text, **options)


def _open(path: Path, text: str | None, /, **options: Any) -> Graph:
    graph = Graph()
    given = {key: dict(options.pop(key, None) or {}).items() for key in FileOptions.__optional_keys__}
    if options:
        raise ArgumentError(f"there is no option `{next(iter(options))}`")
    document = _clflow.load(
        path,
        text,
        params=list(given["params"]),
        data=list(given["data"]),
        hosts={name: graph._keep(function) for name, function in given["hosts"]},
        foreign={name: graph._keep(_pyopencl.foreign(function)) for name, function in given["foreign"]},
        callbacks={name: graph._keep(function) for name, function in given["callbacks"]},
    )
    graph._native = document.graph()
    graph._origins = Origins(document)
    graph._names = {name: operand for name, operand, _ in graph._native.params()}
    return graph
