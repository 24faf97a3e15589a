"""The language's named functions, for use under `jit`. Each takes its description from the language's own table."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

from . import _native
from ._tracer import Axes, Operand, Tracer, call, dtype_name, record

__all__ = [
    "abs", "acos", "acosh", "all", "any", "arange", "argmax", "argmin", "argsort", "array", "asin", "asinh", "astype",
    "atan", "atan2", "atanh", "bincount", "broadcast_to", "cbrt", "ceil", "clamp", "concatenate", "copysign", "cos",
    "cosh", "count_nonzero", "count_ones", "cummax", "cummin", "cumprod", "cumsum", "digamma", "divide", "erf",
    "erfc", "erfinv", "exp", "exp2", "expm1", "filter", "flatnonzero", "flip", "floor", "floor_divide", "fma", "fmax",
    "fmin", "from_bits", "full", "gelu", "histogram", "hypot", "isfinite", "isinf", "isnan", "layer_norm",
    "leading_zeros", "lgamma", "log", "log10", "log1p", "log2", "log_softmax", "logaddexp", "logsumexp", "matmul",
    "max", "maximum", "mean", "median", "min", "minimum", "norm", "normal", "pad", "pow", "prod", "quantile", "relu",
    "remainder", "reshape", "rms_norm", "roll", "round", "rsqrt", "searchsorted", "shape", "sigmoid", "sign", "silu",
    "sin", "sinh", "size", "softmax", "softplus", "sort", "sqrt", "stack", "std", "stop_gradient", "sum", "take",
    "take_along_axis", "tan", "tanh", "to_bits", "topk", "transpose", "trunc", "uniform", "var", "windows",
]  # fmt: skip

Integer: TypeAlias = Tracer | int
Function = TypeVar("Function", bound=Callable[..., Any])
DESCRIPTIONS = dict(_native.functions())


class AlongAxes(Protocol):
    def __call__(self, x: Operand, /, axis: Axes | None = None, **options: Any) -> Tracer: ...


def described(function: Function, name: str | None = None) -> Function:
    function.__name__ = function.__qualname__ = name or function.__name__
    function.__doc__ = DESCRIPTIONS[function.__name__]
    return function


def unary(name: str) -> Callable[[Operand], Tracer]:
    return described(lambda x: call(name, x), name)


def binary(name: str) -> Callable[[Operand, Operand], Tracer]:
    return described(lambda a, b: call(name, a, b), name)


def along_axes(name: str) -> AlongAxes:
    def function(x: Operand, /, axis: Axes | None = None, **options: Any) -> Tracer:
        return call(name, x, axis=axis, **options)

    return described(function, name)


abs = unary("abs")
sign = unary("sign")
floor = unary("floor")
ceil = unary("ceil")
trunc = unary("trunc")
round = unary("round")
sqrt = unary("sqrt")
rsqrt = unary("rsqrt")
cbrt = unary("cbrt")
exp = unary("exp")
exp2 = unary("exp2")
expm1 = unary("expm1")
log = unary("log")
log2 = unary("log2")
log10 = unary("log10")
log1p = unary("log1p")
sin = unary("sin")
cos = unary("cos")
tan = unary("tan")
asin = unary("asin")
acos = unary("acos")
atan = unary("atan")
sinh = unary("sinh")
cosh = unary("cosh")
tanh = unary("tanh")
asinh = unary("asinh")
acosh = unary("acosh")
atanh = unary("atanh")
erf = unary("erf")
erfc = unary("erfc")
erfinv = unary("erfinv")
lgamma = unary("lgamma")
digamma = unary("digamma")
isnan = unary("isnan")
isinf = unary("isinf")
isfinite = unary("isfinite")
relu = unary("relu")
sigmoid = unary("sigmoid")
silu = unary("silu")
gelu = unary("gelu")
softplus = unary("softplus")
count_ones = unary("count_ones")
leading_zeros = unary("leading_zeros")
to_bits = unary("to_bits")
stop_gradient = unary("stop_gradient")
flatnonzero = unary("flatnonzero")

minimum = binary("minimum")
maximum = binary("maximum")
fmin = binary("fmin")
fmax = binary("fmax")
copysign = binary("copysign")
divide = binary("divide")
floor_divide = binary("floor_divide")
remainder = binary("remainder")
pow = binary("pow")
hypot = binary("hypot")
atan2 = binary("atan2")
logaddexp = binary("logaddexp")
matmul = binary("matmul")

sum = along_axes("sum")
prod = along_axes("prod")
min = along_axes("min")
max = along_axes("max")
mean = along_axes("mean")
var = along_axes("var")
std = along_axes("std")
norm = along_axes("norm")
argmin = along_axes("argmin")
argmax = along_axes("argmax")
any = along_axes("any")
all = along_axes("all")
count_nonzero = along_axes("count_nonzero")
logsumexp = along_axes("logsumexp")
median = along_axes("median")
softmax = along_axes("softmax")
log_softmax = along_axes("log_softmax")
layer_norm = along_axes("layer_norm")
rms_norm = along_axes("rms_norm")
cumsum = along_axes("cumsum")
cumprod = along_axes("cumprod")
cummin = along_axes("cummin")
cummax = along_axes("cummax")
sort = along_axes("sort")
argsort = along_axes("argsort")
flip = along_axes("flip")
size = along_axes("size")


@described
def fma(a: Operand, b: Operand, c: Operand) -> Tracer:
    return call("fma", a, b, c)


@described
def clamp(x: Operand, low: Operand, high: Operand) -> Tracer:
    return call("clamp", x, low, high)


@described
def astype(x: Operand, dtype: object) -> Tracer:
    return call("astype", x, dtype_name(dtype))


@described
def from_bits(x: Operand, dtype: object) -> Tracer:
    return call("from_bits", x, dtype_name(dtype))


@described
def transpose(x: Tracer, axes: Axes | None = None) -> Tracer:
    return call("transpose", x, axes=axes)


@described
def reshape(x: Tracer, shape: Axes) -> Tracer:
    return call("reshape", x, shape)


@described
def broadcast_to(x: Operand, shape: Axes) -> Tracer:
    return call("broadcast_to", x, shape)


@described
def roll(x: Tracer, shift: Integer, axis: Axes | None = None) -> Tracer:
    return call("roll", x, shift, axis=axis)


@described
def concatenate(arrays: Sequence[Tracer], axis: Integer = 0) -> Tracer:
    return call("concatenate", arrays, axis=axis)


@described
def stack(arrays: Sequence[Operand], axis: Integer = 0) -> Tracer:
    return call("stack", arrays, axis=axis)


@described
def pad(x: Tracer, width: Axes | Sequence[Axes], mode: str | None = None, **options: Any) -> Tracer:
    return call("pad", x, width, mode=mode, **options)


@described
def windows(x: Tracer, size: Axes, axis: Axes | None = None, step: Axes | None = None) -> Tracer:
    return call("windows", x, size, axis=axis, step=step)


@described
def take(x: Tracer, index: Integer, axis: Integer | None = None) -> Tracer:
    return call("take", x, index, axis=axis)


@described
def take_along_axis(x: Tracer, index: Tracer, axis: Integer | None = None) -> Tracer:
    return call("take_along_axis", x, index, axis=axis)


@described
def arange(n: Integer) -> Tracer:
    return call("arange", n)


@described
def full(shape: Axes, value: Operand) -> Tracer:
    return call("full", shape, value)


@described
def array(items: Sequence[Any]) -> Tracer:
    return call("array", items)


@described
def uniform(seed: Integer, shape: Axes) -> Tracer:
    return call("uniform", seed, shape)


@described
def normal(seed: Integer, shape: Axes) -> Tracer:
    return call("normal", seed, shape)


@described
def quantile(x: Tracer, q: Operand | Sequence[float], axis: Axes | None = None, **options: Any) -> Tracer:
    return call("quantile", x, array(q) if isinstance(q, Sequence) else q, axis=axis, **options)


@described
def searchsorted(sorted: Tracer, v: Operand, right: bool = False) -> Tracer:
    return call("searchsorted", sorted, v, right=right)


@described
def filter(values: Tracer, mask: Tracer, axis: Integer | None = None) -> Tracer:
    return call("filter", values, mask, axis=axis)


@described
def histogram(x: Tracer, bins: Integer, min: Operand, max: Operand, weights: Tracer | None = None) -> Tracer:
    return call("histogram", x, bins=bins, min=min, max=max, weights=weights)


@described
def bincount(index: Tracer, *, length: Integer, weights: Tracer | None = None) -> Tracer:
    return call("bincount", index, length=length, weights=weights)


@described
def topk(x: Tracer, k: Integer, axis: Integer = -1, largest: bool = True) -> tuple[Tracer, Tracer]:
    values, positions = record("unpack", call("topk", x, k, axis=axis, largest=largest), results=2)
    return values, positions


@described
def shape(x: Tracer) -> Tracer:
    return call("shape", x)
