"""The exceptions, and finding the user's line that a mistake is in."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, ParamSpec, TypeVar

if TYPE_CHECKING:
    from ._clflow import BufferId, Document, Mistake, NodeId

P = ParamSpec("P")
T = TypeVar("T")


class Error(Exception):
    """Any failure of clflow's. If one of your functions raised an exception, that is its `__cause__`."""

    __module__ = "clflow"


class ArgumentError(Error, TypeError, ValueError):
    """A call was given a value that it cannot take."""

    __module__ = "clflow"


class GraphError(Error):
    """A graph, its file or its data was refused, and nothing ran.

    `filename` and `lineno` say where the node or buffer was declared, or are None.
    """

    __module__ = "clflow"

    def __init__(
        self,
        message: str,
        filename: str | None = None,
        lineno: int | None = None,
        mistake: Mistake | None = None,
    ) -> None:
        super().__init__(message)
        self.filename = filename
        self.lineno = lineno
        self._mistake = mistake

    def __reduce__(self) -> tuple[type[GraphError], tuple[str, str | None, int | None]]:
        return type(self), (str(self), self.filename, self.lineno)


class DriverError(Error):
    """There is no OpenCL driver or no such device, or the driver refused something."""

    __module__ = "clflow"


class RunError(Error):
    """A node, a transfer or a callback failed, or left a buffer incomplete."""

    __module__ = "clflow"


class Cancelled(RunError):
    """The run was cancelled."""

    __module__ = "clflow"


class Origins:
    """Where each node and buffer of a graph was declared: in Python, or else in a graph file."""

    def __init__(self, document: Document | None = None) -> None:
        self.document = document
        self.lines: list[tuple[NodeId | BufferId, str, int]] = []

    def note(self, subject: NodeId | BufferId) -> None:
        """Records the innermost line on the stack that is not this package's."""
        frame = sys._getframe(3)
        while frame.f_back and frame.f_globals.get("__package__") == __package__:
            frame = frame.f_back
        self.lines.append((subject, frame.f_code.co_filename, frame.f_lineno))

    def place(self, subject: NodeId | BufferId | None, message: str) -> GraphError | None:
        """The error at the line that declared `subject`, if Python did."""
        import linecache

        for declared, filename, lineno in self.lines:
            if declared == subject:
                text = linecache.getline(filename, lineno).strip()
                where = f'  File "{filename}", line {lineno}\n    {text}'.rstrip()
                return GraphError(f"{message}\n{where}", filename, lineno)
        return None

    def explain(self, mistake: Mistake) -> GraphError:
        """The error for a mistake, with its place if it has one."""
        placed = self.place(mistake.subject(), str(mistake))
        if placed is None and self.document and mistake.subject():
            return self.document.explain(mistake)
        return placed or GraphError(str(mistake))


def checked(function: Callable[P, T]) -> Callable[P, T]:
    """Makes every refusal an `Error`, placed by the `_origins` of the first argument that has any."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except GraphError as error:
            origins = next((vars(arg)["_origins"] for arg in args if "_origins" in dir(arg)), None)
            if origins is None or error._mistake is None:
                raise
            raise origins.explain(error._mistake) from None
        except Error:
            raise
        except (TypeError, ValueError, OverflowError) as error:
            notes = "".join(f", {note}" for note in getattr(error, "__notes__", ()))
            raise ArgumentError(f"{error}{notes}") from None

    return call
