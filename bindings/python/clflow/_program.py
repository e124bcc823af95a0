"""OpenCL C programs, whose kernels are called as PyOpenCL's are."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar, Unpack

from ._arguments import Parse, Shape, kernel_argument, sizes
from ._errors import GraphError, checked

if TYPE_CHECKING:
    from ._options import NodeOptions

# What a launch returns: a node in a graph, and nothing in a stream.
Launched = TypeVar("Launched")


class Launch(NamedTuple):
    """A call of a kernel, in native forms."""

    kernel: str
    global_size: list[Any]
    local_size: list[Any] | None
    offset: list[Any] | None
    arguments: list[Any]


class Source(NamedTuple):
    """A program's text, its compiler's options, and the file that it came from."""

    text: str
    options: str
    path: str | None


def read_source(source: str | os.PathLike[str], options: str | Sequence[str]) -> Source:
    """Takes text as it is, and reads a path."""
    joined = options if isinstance(options, str) else " ".join(options)
    if isinstance(source, str):
        return Source(source, joined, None)
    path = os.fspath(source)
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return Source(file.read(), joined, path)
    except OSError as error:
        raise GraphError(f"cannot read {path}: {error.strerror}") from error


class Program(Generic[Launched]):
    """An OpenCL C program. Each of its kernels is an attribute, and also `program["name"]`."""

    def __init__(self, launch: Callable[[Launch, NodeOptions], Launched], parse: Parse) -> None:
        self._launch = launch
        self._parse = parse

    def __getitem__(self, name: str) -> Kernel[Launched]:
        return Kernel(name, self._launch, self._parse)

    def __getattr__(self, name: str) -> Kernel[Launched]:
        # Notebooks and `copy` look for such methods.
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]


class Kernel(Generic[Launched]):
    """One kernel of a `Program`."""

    __slots__ = ("_launch", "_parse", "name")

    def __init__(self, name: str, launch: Callable[[Launch, NodeOptions], Launched], parse: Parse) -> None:
        self.name = name
        self._launch = launch
        self._parse = parse

    @checked
    def __call__(
        self,
        global_size: Shape,
        local_size: Shape | None,
        /,
        *args: object,
        global_offset: Shape | None = None,
        **options: Unpack[NodeOptions],
    ) -> Launched:
        """Launches it, as PyOpenCL's call does but with no queue. Sizes list the fastest axis first.

        An argument is a buffer or an access; a number, an expression or a name, which is converted to the
        parameter's type if it fits; a tuple for a vector; a NumPy record or bytes for a struct; `Local` or
        `Sampler`; or None for a null pointer. A stream's kernel takes only `name`, `device` and `cost_us`.
        """
        parse = self._parse
        launch = Launch(
            self.name,
            sizes(global_size, parse),
            None if local_size is None else sizes(local_size, parse),
            None if global_offset is None else sizes(global_offset, parse),
            [kernel_argument(value, parse) for value in args],
        )
        return self._launch(launch, options)
