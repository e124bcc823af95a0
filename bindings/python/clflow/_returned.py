"""Refuses what a user's function returns where that shows its results to be lost."""

from __future__ import annotations

import sys
from collections.abc import Coroutine, Sequence
from typing import Any

from ._errors import ArgumentError


def check(result: object, arguments: Sequence[object]) -> None:
    """Raises if `result` is a coroutine, or an array that is no view of one of the function's `arguments`."""
    if isinstance(result, Coroutine):
        result.close()
        raise ArgumentError("it returned a coroutine, which nothing awaits; use `def`, not `async def`")
    if any(result is argument for argument in arguments):
        return
    if _is_other_host_array(result, arguments) or _is_other_device_array(result, arguments):
        raise ArgumentError(
            "it returned an array that is none of its arguments, and would be lost; "
            "write results into an argument, as in `y[...] = result`, and return nothing"
        )


def _is_other_host_array(result: Any, arguments: Sequence[Any]) -> bool:
    np = sys.modules.get("numpy")
    if np is None or not isinstance(result, np.ndarray) or result.size == 0:
        return False
    views = [argument for argument in arguments if isinstance(argument, np.ndarray)]
    return not any(np.may_share_memory(result, view) for view in views)


def _is_other_device_array(result: Any, arguments: Sequence[Any]) -> bool:
    cl_array = sys.modules.get("pyopencl.array")
    if cl_array is None or not isinstance(result, cl_array.Array) or result.size == 0:
        return False
    arrays = [argument for argument in arguments if isinstance(argument, cl_array.Array)]
    return not any(result.base_data == array.base_data for array in arrays)
