"""Passes contexts, memory and events to and from PyOpenCL, which is imported only once it is used."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _returned
from ._errors import ArgumentError, Error

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


def module() -> Any:
    """PyOpenCL, with its arrays."""
    try:
        import pyopencl.array
    except ImportError as error:
        raise Error("this needs PyOpenCL; install it with `pip install pyopencl`") from error
    return pyopencl


def _is_instance(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_context(value: object) -> bool:
    """Whether it is a `pyopencl.Context`."""
    return _is_instance(value, "pyopencl", "Context")


def is_event(value: object) -> bool:
    """Whether it is a `pyopencl.Event`."""
    return _is_instance(value, "pyopencl", "Event")


def is_array(value: object) -> bool:
    """Whether it is a `pyopencl.array.Array`."""
    return _is_instance(value, "pyopencl.array", "Array")


def is_memory(value: object) -> bool:
    """Whether it is an array or a memory object of PyOpenCL's."""
    return is_array(value) or _is_instance(value, "pyopencl", "MemoryObjectHolder")


def finish(memory: object) -> None:
    """Waits for the work in an array's queue. A plain buffer has none of its own."""
    queue = getattr(memory, "queue", None)
    if queue is not None:
        queue.finish()


def as_input(value: Any) -> Any:
    """The same values in a form that a pipeline can take. Only PyOpenCL's arrays may need another."""
    import numpy as np

    if not is_array(value):
        return value
    # It has no memory object.
    if value.size == 0:
        return np.empty(value.shape, value.dtype)
    if value.flags.c_contiguous and not _can_be_sub_buffer(value):
        return value.copy(value.queue or module().CommandQueue(value.context))
    return value


def _can_be_sub_buffer(array: Any) -> bool:
    offset_bits = 8 * array.offset
    return all(offset_bits % device.mem_base_addr_align == 0 for device in array.context.devices)


class Region(NamedTuple):
    """An array in device memory."""

    dtype: Any
    shape: tuple[int, ...]
    address: int
    offset: int


def region(memory: Any, dtype: DTypeLike | None) -> Region:
    """Describes an array, or a memory object that holds elements of `dtype`."""
    import numpy as np

    if is_array(memory):
        if not memory.flags.c_contiguous or memory.size == 0:
            raise ArgumentError("only an array that is dense, row-major and not empty can be shared")
        if not is_memory(memory.base_data):
            raise ArgumentError("an array in shared virtual memory cannot be shared")
        return Region(memory.dtype, memory.shape, memory.base_data.int_ptr, memory.offset)
    if not is_memory(memory):
        raise ArgumentError(f"a PyOpenCL array or buffer is needed, not {type(memory).__name__}")
    if dtype is None:
        raise ArgumentError("a PyOpenCL buffer has no type of its own, so `dtype` is needed")
    element = np.dtype(dtype)
    return Region(element, (memory.size // element.itemsize,), memory.int_ptr, 0)


def foreign(function: Callable[..., object]) -> Callable[..., object]:
    """Wraps `function` to take the address of a queue, the address, dtype and shape of each array, and numbers."""
    cl = module()

    def call(
        address: int, memories: Sequence[tuple[int, Any, Sequence[int]]], numbers: Sequence[float]
    ) -> object:
        queue = cl.CommandQueue.from_int_ptr(address)
        arrays = [
            cl.array.Array(queue, tuple(shape), dtype, data=cl.Buffer.from_int_ptr(memory))
            for memory, dtype, shape in memories
        ]
        result = function(queue, *arrays, *numbers)
        _returned.check(result, arrays)
        return result if is_event(result) else None

    return call
