"""What the native module asks of NumPy. Nothing imports this before an array or a dtype is needed."""

from __future__ import annotations

import ast
import sys
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _pyopencl
from ._errors import ArgumentError


def parse_dtype(literal: str) -> np.dtype[Any]:
    """The dtype that the header of a `.npy` file would describe so."""
    return descr_to_dtype(ast.literal_eval(literal))


def describe_dtype(dtype: DTypeLike) -> str:
    """The reverse, in the machine's byte order."""
    return repr(dtype_to_descr(np.dtype(dtype).newbyteorder("=")))


def dense(value: ArrayLike) -> NDArray[Any]:
    """The same values, row-major and in the machine's byte order. They are copied only if need be."""
    if _pyopencl.is_memory(value):
        raise ArgumentError("an array on the host is needed here, not PyOpenCL's")
    if _has_masked_elements(value):
        raise ArgumentError("a buffer has no mask; give the masked elements a value, with `array.filled(..)`")
    array = np.asarray(value)
    return np.asarray(array, array.dtype.newbyteorder("="), order="C")


def _has_masked_elements(value: ArrayLike) -> bool:
    # NumPy imports this module only on first use, which is slow.
    return "numpy.ma" in sys.modules and bool(np.count_nonzero(np.ma.getmask(value)))
