"""NumPy, JAX and CuPy, and the choice among the libraries."""

import functools
import sys
from typing import Any

from . import _native
from ._errors import DataError, DTypeError, Error
from ._protocol import Library, mistake
from ._torch import Torch


class NumPy(Library):
    is_writable = True  # it refuses to put a read-only array in an unversioned capsule
    lacks_small_floats = True

    def __init__(self, array_type: type) -> None:
        self.is_suspect = hasattr(array_type, "mask")

    def fault(self, name: str, array: Any) -> Error | None:
        dtype = array.dtype
        if dtype.kind not in "biuf" or dtype.itemsize > 8 or dtype.isbuiltin == 2:
            held = "complex numbers" if dtype.kind == "c" else dtype
            remedy = "convert it with `astype` to bool, an integer type, float16, float32 or float64"
            return mistake(f"`{name}` holds {held}, which a program cannot take from NumPy", remedy, DTypeError)
        if self.is_suspect and not callable(array.mask) and sys.modules["numpy"].any(array.mask):
            remedy = "pass `.compressed()` or `.filled(value)`, or pass `.data` and `.mask` and use `filter`"
            return mistake(f"`{name}` has masked elements, which a program would read as values", remedy)
        if not dtype.isnative:
            remedy = f'pass `{name}.astype({name}.dtype.newbyteorder("="))`'
            return mistake(f"`{name}` is byte-swapped: its dtype is {dtype.str}", remedy)
        if not array.flags.aligned:
            return mistake(f"`{name}` is not aligned for {dtype}", f"pass `{name}.copy()`")
        return None

    def adopt(self, result: Any, leader: str, output: int) -> object:
        return sys.modules["numpy"].from_dlpack(result)


class Jax(Library):
    NARROWER = {"i64": "i32", "u64": "u32", "f64": "f32"}

    def __init__(self, array_type: type) -> None:
        self.is_suspect = issubclass(array_type, sys.modules["jax"].core.Tracer)

    def fault(self, name: str, array: Any) -> Error | None:
        if not self.is_suspect:
            return None
        cause = f"`{name}` is being traced by `jax.jit`, `vmap` or `grad`, so it has no values"
        return mistake(cause, "call the program outside the transformed function, or through `jax.pure_callback`")

    def adopt(self, result: Any, leader: str, output: int) -> object:
        jax, wide = sys.modules["jax"], result.dtype
        if (narrow := self.NARROWER.get(wide)) and not jax.config.jax_enable_x64:
            result, has_changed = narrowing(wide, narrow)(result)
            if has_changed:
                raise mistake(
                    f"output {output} has {wide} values that {narrow} cannot hold, "
                    f"and `{leader}` makes it a JAX array, which has no {wide}",
                    f"write `as {narrow}` in the program if that will do, or turn on `jax_enable_x64`",
                    DataError,
                )
        return jax.numpy.from_dlpack(result)


@functools.cache
def narrowing(wide: str, narrow: str) -> "_native.Program":
    """The program that narrows an array, and says whether that changed any value. A NaN stays a NaN."""
    return _native.compile(f"let y = x as {narrow}; (y, any((y as {wide}) != x && x == x))")


class CuPy(Library):
    is_writable = True
    allocates = True

    def stream(self, ordinal: int) -> tuple[int, object]:
        cuda = sys.modules["cupy"].cuda
        stream = cuda.get_current_stream(ordinal)
        # CuPy destroys a Stream with its last reference. An ExternalStream is not one, and is someone else's.
        return stream.ptr, stream if isinstance(stream, cuda.Stream) else None

    def empty(self, beside: Any, dtype: str, shape: tuple[int, ...]) -> object:
        with beside.device:
            return sys.modules["cupy"].empty(shape, dtype)

    def cut(self, result: Any, shape: list[int], length: int, shrink: bool) -> object:
        with result.device:
            kept = result.ravel()[:length].reshape(shape)
            return kept.copy() if shrink else kept

    def adopt(self, result: Any, leader: str, output: int) -> object:
        try:
            return sys.modules["cupy"].from_dlpack(result)
        except (BufferError, NotImplementedError, TypeError) as failure:
            cause = f"output {output} is {result.dtype}, and `{leader}` makes it a CuPy array, which cannot hold that"
            raise mistake(cause, "write `as f32` in the program", DTypeError) from failure

    def release_cache(self) -> None:
        sys.modules["cupy"].get_default_memory_pool().free_all_blocks()


KNOWN = [("torch", "Tensor", Torch), ("cupy", "ndarray", CuPy), ("jax", "Array", Jax), ("numpy", "ndarray", NumPy)]


def library_of(value: object) -> Library | None:
    """The library whose array `value` is, or None if it is no array."""
    for module, name, library in KNOWN:
        if isinstance(value, getattr(sys.modules.get(module), name, ())):
            return library(type(value))
    return Library(type(value)) if hasattr(value, "__dlpack__") else None


def owner_of_stream(ordinal: int, handle: int) -> object:
    """What keeps alive the stream that a consumer names in `__dlpack__`, or None if it may be destroyed."""
    libraries: list[Library] = []
    if cupy := sys.modules.get("cupy"):
        libraries.append(CuPy(cupy.ndarray))
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        libraries.append(Torch(torch.Tensor))
    for current, owner in filter(None, (library.stream(ordinal) for library in libraries)):
        if current == handle:
            return owner
    # JAX destroys no stream, and `__dlpack__` asks the same of others.
    return handle
