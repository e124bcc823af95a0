"""Data files, as graph files read and write them."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from . import _clflow
from ._errors import checked

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray


@checked
def load_array(path: str | os.PathLike[str]) -> NDArray[Any]:
    """Reads a data file that a graph file could load, such as a `.png`."""
    return _clflow.load_array(path)


@checked
def save_array(path: str | os.PathLike[str], array: ArrayLike) -> None:
    """Writes a data file in the format that its name says, whole or not at all."""
    _clflow.save_array(path, array)
