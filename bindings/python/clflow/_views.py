"""Plans and profiles: as text, as drawings, and in a notebook."""

from __future__ import annotations

import os
from typing import Any

from . import _clflow
from ._errors import Error, checked

REPORT_HEIGHT_PIXELS = 720


def render(dot: str) -> str:
    """Lays a drawing out as SVG, with Graphviz."""
    import subprocess

    try:
        done = subprocess.run(["dot", "-Tsvg"], input=dot, capture_output=True, encoding="utf-8", check=False)
    except OSError as error:
        raise Error("drawing needs Graphviz; install it, such as with `apt install graphviz`") from error
    if done.returncode != 0:
        raise Error(f"Graphviz failed: {done.stderr}")
    return done.stdout


class Plan:
    """How a graph runs on a machine: where each node goes, what moves, and what waits for what.

    `print` gives a summary, and a notebook draws its schedule.
    """

    def __init__(self, native: _clflow.Plan) -> None:
        self._native = native

    def __str__(self) -> str:
        return self._native.text()

    def to_dict(self) -> dict[str, Any]:
        """The summary as data, as `clflow plan --format json` prints it."""
        import json

        return dict(json.loads(self._native.json()))

    @checked
    def dot(self, *, schedule: bool = False) -> str:
        """The graph in Graphviz's DOT, or with `schedule` the steps that it becomes."""
        return self._native.dot(schedule)

    def svg(self, *, schedule: bool = False) -> str:
        """The same drawing as SVG. This needs Graphviz."""
        return render(self.dot(schedule=schedule))

    @checked
    def why(self, first: str, second: str) -> str:
        """Says why the node named `second` waits for `first`, or that it does not."""
        return self._native.why(first, second)

    @property
    def generated_source(self) -> str | None:
        """The OpenCL C that the optimiser wrote, if it wrote any."""
        return self._native.generated_source()

    def _bundle(self, *, schedule: bool) -> dict[str, str]:
        try:
            return {"image/svg+xml": self.svg(schedule=schedule), "text/plain": str(self)}
        except Error as error:
            return {"text/plain": f"{self}\n({error})"}

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return self._bundle(schedule=True)


class Profile:
    """The times of every step of some runs. A notebook shows its report."""

    def __init__(self, native: _clflow.Profile) -> None:
        self._native = native

    def report(self) -> str:
        """One HTML page: advice, a timeline, each device's load and the critical path."""
        return self._native.report()

    def trace(self) -> str:
        """JSON for Perfetto, or Chrome's trace viewer."""
        return self._native.trace()

    @checked
    def dot(self, *, schedule: bool = False) -> str:
        """As `Plan.dot`, with the times that were measured. A stream has only a schedule."""
        return self._native.dot(schedule)

    @checked
    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the trace if the name ends in `.json`, and otherwise the report."""
        text = self.trace() if os.fspath(path).endswith(".json") else self.report()
        try:
            with open(path, "w", encoding="utf-8") as file:
                file.write(text)
        except OSError as error:
            raise Error(f"cannot write {path}: {error.strerror}") from error

    def _repr_html_(self) -> str:
        import html

        # A frame keeps the report's styles and script apart from the notebook's.
        style = f"width: 100%; height: {REPORT_HEIGHT_PIXELS}px; border: none"
        return (
            f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(self.report())}"></iframe>'
        )
