"""What a function under `jit` is given in place of its arrays and numbers."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, TypeAlias

from . import _native
from ._errors import ShapeError
from ._protocol import mistake
from ._trace import Step, current

DTYPES = {"float": "f64", "int": "i64", **dict(_native.dtypes())}


def encode(value: object) -> object:
    """`value` as an operand of a step."""
    if isinstance(value, Tracer):
        if not any(block is value._block for block in current().blocks):
            cause = "a traced value is used outside the function, loop or fold that made it"
            raise mistake(cause, "return it, and use the result")
        return (value._number,)
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value)
    if isinstance(value, list | tuple):
        return [encode(item) for item in value]
    raise mistake(
        f"a traced function uses a {type(value).__name__} that is none of its arguments",
        "pass an array as an argument, or write a constant one with `gpu_fuse.array`",
    )


def record(
    kind: str, *operands: object, results: int = 1, body: Sequence[Step] = (), **options: object
) -> list[Tracer]:
    """Adds a step to the current trace. An option that is None is left out."""
    given = [(name, encode(value)) for name, value in options.items() if value is not None]
    step = Step(kind, (), [encode(operand) for operand in operands], given, body)
    return [Tracer(number) for number in current().record(step, results)]


def call(name: str, /, *arguments: object, **options: Any) -> Tracer:
    """Calls a function or an operator of the language."""
    return record("call", name, *arguments, **options)[0]


def dtype_name(dtype: object) -> str:
    """The language's name for a dtype of NumPy, PyTorch or JAX, or for its name."""
    name = getattr(dtype, "name", None) or getattr(dtype, "__name__", None) or str(dtype).removeprefix("torch.")
    return DTYPES.get(name, name)


class DTypeName(str):
    """A dtype's name, which also equals that dtype of any library."""

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return str(self) == dtype_name(other)

    def __ne__(self, other: object) -> bool:
        return not self == other


def subscripts(key: Any) -> list[object]:
    def subscript(item: object) -> object:
        if isinstance(item, slice):
            return [item.start, item.stop, item.step]
        return "..." if item is Ellipsis else call("array", item) if isinstance(item, list | tuple) else item

    return [subscript(item) for item in (key if isinstance(key, tuple) else (key,))] or ["..."]


Binary: TypeAlias = "Callable[[Tracer, Operand], Tracer]"


def operator(name: str) -> tuple[Binary, Binary, Binary]:
    """The plain, reflected and in-place methods of one of Python's operators."""

    def plain(self: Tracer, other: Operand) -> Tracer:
        return call(name, self, other)

    def reflected(self: Tracer, other: Operand) -> Tracer:
        return call(name, other, self)

    def in_place(self: Tracer, other: Operand) -> Tracer:
        result = call(name, self, other)
        if self._is_argument:
            return self._become(result)
        if self._is_view:
            current().changed_views.add(result._number)
        return result

    return plain, reflected, in_place


def reduction(name: str) -> Callable[..., Tracer]:
    def method(self: Tracer, axis: Axes | None = None, **options: object) -> Tracer:
        return call(name, self, axis=axis, **options)

    return method


class Tracer:
    """An array or a number inside a function under `jit`. Its operators mean what they mean in NumPy."""

    __array_ufunc__ = None  # NumPy's scalars then leave `np.float32(2) * x` to it

    def __init__(self, number: int) -> None:
        self._number = number
        self._block = current().blocks[-1]
        self._is_argument = False
        """Whether it is an array of the caller's, which an assignment changes."""
        self._is_view = False
        """Whether NumPy would have it share memory with such an array."""

    def _become(self, value: Tracer) -> Tracer:
        if current().blocks[-1] is not self._block and (self._is_argument or self._block.kind != "loop"):
            raise mistake("a loop's body assigns an array from outside", "carry it, and assign the loop's result")
        if self._is_view:
            current().changed_views.add(value._number)
        self._number = (record("assign", self, value)[0] if self._is_argument else value)._number
        return self

    def _viewed(self, view: Tracer) -> Tracer:
        view._is_view = self._is_argument or self._is_view
        return view

    @property
    def dtype(self) -> str:
        """Its dtype, by the language's name. A function that asks is traced again for other dtypes and shapes."""
        return DTypeName(current().describe(self._number)[0])

    @property
    def shape(self) -> tuple[int, ...]:
        """Its extents. A function that asks is traced again for other dtypes and shapes."""
        shape = current().describe(self._number)[1]
        if shape is None:
            raise ShapeError("the length of a filtered value is not known while tracing\nhelp: use `gpu_fuse.size(x)`")
        return shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Tracer:
        return call("size", self)

    @property
    def T(self) -> Tracer:
        return self.transpose()

    @property
    def mT(self) -> Tracer:
        *leading, rows, columns = range(self.ndim)
        return self.transpose(*leading, columns, rows)

    def astype(self, dtype: object) -> Tracer:
        return call("astype", self, dtype if isinstance(dtype, Tracer) else dtype_name(dtype))

    def reshape(self, *shape: Axes) -> Tracer:
        is_whole = len(shape) == 1 and isinstance(shape[0], list | tuple)
        return self._viewed(call("reshape", self, shape[0] if is_whole else shape))

    def transpose(self, *axes: Axes) -> Tracer:
        is_whole = len(axes) == 1 and isinstance(axes[0], list | tuple)
        return self._viewed(call("transpose", self, axes=axes[0] if is_whole else axes or None))

    def __getitem__(self, key: Any) -> Tracer:
        return self._viewed(record("slice", self, subscripts(key))[0])

    def __setitem__(self, key: Any, value: Operand) -> None:
        if isinstance(value, Tracer):
            current().changed_views.discard(value._number)
        is_whole = self._is_argument and key is Ellipsis
        self._become(record("same", value)[0] if is_whole else record("set", self, subscripts(key), value)[0])

    def __len__(self) -> int:
        if not (shape := self.shape):
            raise mistake("an array with no axes has no length", "use `gpu_fuse.size(x)`")
        return shape[0]

    def __iter__(self) -> Iterator[Tracer]:
        return (self[position] for position in range(len(self)))

    def __neg__(self) -> Tracer:
        return record("negative", self)[0]

    def __pos__(self) -> Tracer:
        return record("same", self)[0]

    def __abs__(self) -> Tracer:
        return call("abs", self)

    def __invert__(self) -> Tracer:
        return call("!", self)

    __add__, __radd__, __iadd__ = operator("+")
    __sub__, __rsub__, __isub__ = operator("-")
    __mul__, __rmul__, __imul__ = operator("*")
    __truediv__, __rtruediv__, __itruediv__ = operator("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = operator("floor_divide")
    __mod__, __rmod__, __imod__ = operator("remainder")
    __pow__, __rpow__, __ipow__ = operator("pow")
    __matmul__, __rmatmul__, __imatmul__ = operator("matmul")
    __and__, __rand__, __iand__ = operator("&")
    __or__, __ror__, __ior__ = operator("|")
    __xor__, __rxor__, __ixor__ = operator("^")
    __lshift__, __rlshift__, __ilshift__ = operator("<<")
    __rshift__, __rrshift__, __irshift__ = operator(">>")
    __lt__, __le__, __gt__, __ge__ = operator("<")[0], operator("<=")[0], operator(">")[0], operator(">=")[0]

    def __eq__(self, other: Operand) -> Tracer:  # type: ignore[override]
        return call("==", self, other)

    def __ne__(self, other: Operand) -> Tracer:  # type: ignore[override]
        return call("!=", self, other)

    sum, prod, min, max = reduction("sum"), reduction("prod"), reduction("min"), reduction("max")
    mean, var, std, cumsum = reduction("mean"), reduction("var"), reduction("std"), reduction("cumsum")
    argmin, argmax, any, all = reduction("argmin"), reduction("argmax"), reduction("any"), reduction("all")

    def __bool__(self) -> NoReturn:
        raise mistake(
            "a traced value has no truth yet, so `if`, `while`, `and`, `or` and `not` cannot test it",
            "choose with `gpu_fuse.where(condition, a, b)`, and combine conditions with `&`, `|` and `~`; "
            "to branch on a number that is an argument, name it in `jit(static=...)`",
        )

    def __index__(self) -> NoReturn:
        raise mistake(
            "a traced value is not known yet, so Python cannot use it as a number",
            "use the functions of `gpu_fuse`, and `gpu_fuse.fori_loop` for a loop; "
            "or name the argument in `jit(static=...)`",
        )

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise mistake("a traced value has no elements yet", "use the functions of `gpu_fuse`, such as `gpu_fuse.sum`")


Operand: TypeAlias = Tracer | float
Axes: TypeAlias = Tracer | int | Sequence[Tracer | int]
