"""What nodes take: buffers, accesses, expressions, local memory and samplers."""

from __future__ import annotations

import functools
import math
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, SupportsFloat, SupportsIndex, TypeAlias

from ._clflow import BufferId, Operand
from ._errors import ArgumentError, checked

if TYPE_CHECKING:
    import numpy as np

# Text is a name, or an expression as a graph file writes it.
Scalar: TypeAlias = "SupportsFloat | Expr | str"
Size: TypeAlias = "SupportsIndex | Expr | str"
Shape: TypeAlias = "Size | Sequence[Size]"
Parse: TypeAlias = Callable[[str], Operand]


class Argument:
    """Anything that already knows its form as a node's argument."""

    __slots__ = ("_operand",)

    def __init__(self, operand: Operand) -> None:
        self._operand = operand


def no_names(text: str) -> Operand:
    """The parser where there is no graph to look a name up in."""
    raise ArgumentError(f"{text!r} is text, but a number is needed here")


def scalar(value: object, parse: Parse = no_names) -> Any:
    """The native form of an expression. The native module checks what is left."""
    if isinstance(value, Argument):
        return value._operand
    return parse(value) if isinstance(value, str) else value


def listed(shape: Shape) -> tuple[Size, ...]:
    """The extents of a shape, which may be a single one."""
    if isinstance(shape, tuple):
        return shape
    return tuple(shape) if isinstance(shape, Sequence) and not isinstance(shape, str) else (shape,)


def sizes(shape: Shape, parse: Parse) -> list[Any]:
    """The native form of a shape, or of the size of a launch."""
    return [extent if type(extent) is int else scalar(extent, parse) for extent in listed(shape)]


def kernel_argument(value: object, parse: Parse) -> Any:
    """The native form of anything that a kernel can take."""
    if isinstance(value, Argument):
        return value._operand
    if isinstance(value, (int, float)):
        return value
    if isinstance(value, str):
        return parse(value)
    if value is None:
        return Operand.null()
    if isinstance(value, (tuple, list)):
        return Operand.vector([scalar(lane, parse) for lane in value])
    if isinstance(value, Local):
        return Operand.local(scalar(value.size, parse))
    if isinstance(value, (bytes, bytearray)):
        return Operand.record(bytes(value))
    return _numpy_argument(value)


def _numpy_argument(value: Any) -> Any:
    if getattr(value, "ndim", 0) > 0:
        raise ArgumentError("an array is not an argument; make it a buffer, with `data` or `input`")
    kind = value.dtype.kind if hasattr(value, "dtype") else None
    if kind == "V":
        return Operand.record(value.tobytes())
    if kind == "c" or isinstance(value, complex):
        return Operand.vector([value.real, value.imag])
    return value


def host_argument(value: object, parse: Parse = no_names) -> Any:
    """The native form of anything that a host function can take. Nothing can tell what it does to a buffer."""
    return scalar(value.read_write() if isinstance(value, Buffer) else value, parse)


def _operator(sign: str, *, reflected: bool = False) -> Callable[[Expr, SupportsFloat | Expr], Expr]:
    @checked
    def apply(self: Expr, other: SupportsFloat | Expr) -> Expr:
        left, right = (other, self) if reflected else (self, other)
        return Expr(Operand.binary(sign, scalar(left), scalar(right)))

    return apply


def _comparison(sign: str) -> Callable[[Expr, SupportsFloat | Expr], Expr]:
    @checked
    def compare(self: Expr, other: SupportsFloat | Expr) -> Expr:
        return _Condition(Operand.binary(sign, self._operand, scalar(other)))

    return compare


def _connective(sign: str, *, reflected: bool = False) -> Callable[[Expr, bool | Expr], Expr]:
    def join(self: Expr, other: bool | Expr) -> Expr:
        left, right = (other, self) if reflected else (self, other)
        if not all(isinstance(side, (_Condition, bool)) for side in (left, right)):
            raise ArgumentError(
                f"`{sign}` joins conditions, as in `(i > 0) {sign} (flag != 0)`, and does not work on bits; "
                "to test a bit, write `(i >> bit) % 2 == 1`"
            )
        return _Condition(Operand.binary(sign, scalar(left), scalar(right)))

    return join


@checked
def _shift_left(value: Any, bits: Any) -> Expr:
    product: Expr = value * _power_of_two(bits)
    return product


@checked
def _shift_right(value: Any, bits: Any) -> Expr:
    divisor = _power_of_two(bits)
    # A division that leaves a remainder goes through a float, which would round a large integer.
    multiple: Expr = value - value % divisor
    return multiple // divisor


def _power_of_two(bits: SupportsIndex | Expr) -> Expr:
    if not isinstance(bits, Expr) and operator.index(bits) < 0:
        raise ArgumentError(f"a shift cannot be by {bits} bits")
    return Expr(Operand.binary("**", 2, scalar(bits)))


class Expr(Argument):
    """A number that is worked out when a node runs: a param, a shape name, a loop's index, a buffer's
    `value`, or arithmetic on those.

    It has `+ - * / // % ** << >>`, `abs` and the comparisons. Integers stay exact. `&` and `|` join
    comparisons, and do not work on bits.
    """

    __slots__ = ()
    # Makes `numpy.float32(2) * expr` come here.
    __array_ufunc__ = None

    __add__, __radd__ = _operator("+"), _operator("+", reflected=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", reflected=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", reflected=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("//"), _operator("//", reflected=True)
    __mod__, __rmod__ = _operator("%"), _operator("%", reflected=True)
    __pow__, __rpow__ = _operator("**"), _operator("**", reflected=True)
    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__ = _comparison(">"), _comparison(">=")
    __eq__, __ne__ = _comparison("=="), _comparison("!=")  # type: ignore[assignment]
    __and__, __rand__ = _connective("&"), _connective("&", reflected=True)
    __or__, __ror__ = _connective("|"), _connective("|", reflected=True)

    def __lshift__(self, bits: SupportsIndex | Expr) -> Expr:
        return _shift_left(self, bits)

    def __rlshift__(self, value: SupportsIndex) -> Expr:
        return _shift_left(value, self)

    def __rshift__(self, bits: SupportsIndex | Expr) -> Expr:
        return _shift_right(self, bits)

    def __rrshift__(self, value: SupportsIndex) -> Expr:
        return _shift_right(value, self)

    def __neg__(self) -> Expr:
        return self * -1

    def __abs__(self) -> Expr:
        return self.max(0 - self)

    def __bool__(self) -> bool:
        raise ArgumentError(
            "an expression has no value until a run; use `graph.when` for `if`, `&` and `|` for `and` and `or`, "
            "and `a.max(b)` and `a.min(b)` for `max` and `min`"
        )

    @checked
    def min(self, other: SupportsFloat | Expr) -> Expr:
        """The lesser of the two."""
        return Expr(Operand.binary("min", self._operand, scalar(other)))

    @checked
    def max(self, other: SupportsFloat | Expr) -> Expr:
        """The greater of the two."""
        return Expr(Operand.binary("max", self._operand, scalar(other)))

    @checked
    def round_up(self, multiple: SupportsFloat | Expr) -> Expr:
        """The next multiple of `multiple` at or above it, as a global size must be of a local one."""
        return Expr(Operand.binary("round_up", self._operand, scalar(multiple)))


class _Condition(Expr):
    """A comparison, or several that are joined. Its value is 1 or 0."""

    __slots__ = ()


class Access(Argument):
    """How a node uses a buffer. A `Buffer`'s methods make these."""

    __slots__ = ("_name",)

    def __init__(self, name: str, operand: Operand) -> None:
        super().__init__(operand)
        self._name = name


class Buffer(Argument):
    """A buffer, image or tile of the graph or stream that made it.

    Passed bare to a graph's kernel, its use is read from the kernel's text. Its methods say so outright.
    They cover the elements from `start` up to `stop`, counted flat. With either of those, a host
    function gets a flat view, and with neither, one of the buffer's shape. They take these keywords:

    element: promises that each work item touches only the element at its own global index.
    halo: promises that each work item reads at most this many rows from its own.
    cast: lets the kernel's parameter point to another type. The bytes are passed as they are.
    """

    __slots__ = ("_id", "_parse", "_plain", "dtype", "name", "shape")

    def __init__(self, id: BufferId, name: str, dtype: np.dtype[Any], shape: Shape, parse: Parse) -> None:
        super().__init__(Operand.access(id, "inferred", None, False, None, False))
        self._id = id
        self._parse = parse
        # Its accesses that have only a mode, which large graphs use over and over.
        self._plain: dict[str, Access] = {}
        self.name = name
        self.dtype = dtype
        self.shape = listed(shape)

    def __repr__(self) -> str:
        return f"<clflow.Buffer {self.name}: {self.dtype}{list(self.shape)}>"

    def read(
        self,
        start: Size | None = None,
        stop: Size | None = None,
        *,
        element: bool = False,
        halo: int | None = None,
        cast: bool = False,
    ) -> Access:
        """Reads it. A host function gets a read-only view."""
        return self._access("read", start, stop, element, halo, cast)

    def write(
        self,
        start: Size | None = None,
        stop: Size | None = None,
        *,
        element: bool = False,
        cast: bool = False,
    ) -> Access:
        """May change any of it; the rest stays as it was."""
        return self._access("write", start, stop, element, None, cast)

    def read_write(
        self,
        start: Size | None = None,
        stop: Size | None = None,
        *,
        element: bool = False,
        cast: bool = False,
    ) -> Access:
        """Reads and changes it."""
        return self._access("read_write", start, stop, element, None, cast)

    def overwrite(
        self,
        start: Size | None = None,
        stop: Size | None = None,
        *,
        element: bool = False,
        cast: bool = False,
    ) -> Access:
        """Replaces all that the access covers without reading it, so the old contents need not travel."""
        return self._access("overwrite", start, stop, element, None, cast)

    def reduce(
        self, op: Literal["add", "min", "max"], start: Size | None = None, stop: Size | None = None
    ) -> Access:
        """Only accumulates into it and never uses the value, so such nodes may run at once."""
        return self._access(op, start, stop, False, None, False)

    @checked
    def value(self, index: Size = 0) -> Expr:
        """The element with this flat index, as it is when the node that uses the expression starts."""
        return Expr(Operand.value(self._id, scalar(index, self._parse)))

    def _access(
        self, mode: str, start: Size | None, stop: Size | None, element: bool, halo: int | None, cast: bool
    ) -> Access:
        if start is not None or stop is not None or halo is not None or element or cast:
            return self._new_access(mode, start, stop, element, halo, cast)
        if mode not in self._plain:
            self._plain[mode] = self._new_access(mode, start, stop, element, halo, cast)
        return self._plain[mode]

    @checked
    def _new_access(
        self, mode: str, start: Size | None, stop: Size | None, element: bool, halo: int | None, cast: bool
    ) -> Access:
        span = None
        if start is not None or stop is not None:
            ends = (0 if start is None else start, self._size() if stop is None else stop)
            span = (scalar(ends[0], self._parse), scalar(ends[1], self._parse))
        return Access(self.name, Operand.access(self._id, mode, span, element, halo, cast))

    def _size(self) -> Any:
        extents = sizes(self.shape, self._parse)
        return math.prod(Expr(it) if isinstance(it, Operand) else operator.index(it) for it in extents)


class Local:
    """A kernel's argument: this many bytes of local memory."""

    def __init__(self, size: Size) -> None:
        self.size = size


class Sampler(Argument):
    """A kernel's argument: how an image is sampled.

    `addressing` is "none", "clamp", "clamp_to_edge", "repeat" or "mirrored_repeat".
    """

    __slots__ = ()

    @checked
    def __init__(
        self,
        *,
        normalized: bool = False,
        addressing: str = "clamp_to_edge",
        filter: Literal["nearest", "linear"] = "nearest",
    ) -> None:
        super().__init__(Operand.sampler(normalized, addressing, filter))


def whole(buffer: object) -> BufferId:
    """The id of what must be a buffer, with no access."""
    if not isinstance(buffer, Buffer):
        raise ArgumentError(f"a buffer is needed, not {type(buffer).__name__}")
    return buffer._id


def image_shape(size: Shape, channels: int) -> tuple[Size, ...]:
    """The shape of an image as an array: its slowest axis first, and then its channels if it has several."""
    return (*reversed(listed(size)), *([channels] if channels > 1 else []))


def name_of(function: object) -> str:
    """What to call the node of a function."""
    if not callable(function):
        raise ArgumentError(f"a function is needed, not {type(function).__name__}")
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


def weakly(function: Callable[..., object], owner: list[object]) -> Callable[..., object]:
    """A weak reference that calls `function`, which `owner` keeps alive.

    The collector cannot see a reference from native code. An object whose method is a node of its own
    pipeline would otherwise never be freed.
    """
    holder = functools.partial(function)
    owner.append(holder)
    proxy: Callable[..., object] = weakref.proxy(holder)
    return proxy
