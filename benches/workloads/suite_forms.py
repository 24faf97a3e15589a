"""suite.toml's workloads as a practised user of each GPU library would write them."""

from typing import Any

import numpy
import torch
import torch.nn.functional as F

from harness.timing import Call
from harness.workload import Array, Form, LazyModule, built_once, cupy, jax, jnp

from .pairs import squared_distances

cupy_special = LazyModule("cupyx.scipy.special")

ROOT_HALF = 0.7071067811865476


def black_scholes(xp: Any, erf: Form, s: Array, k: Array, t: Array, r: float, v: float) -> tuple[Array, Array]:
    sd = v * xp.sqrt(t)
    d1 = (xp.log(s / k) + (r + 0.5 * v * v) * t) / sd
    paid = k * xp.exp(-r * t)
    call = s * (0.5 + 0.5 * erf(d1 * ROOT_HALF)) - paid * (0.5 + 0.5 * erf((d1 - sd) * ROOT_HALF))
    return call, call - s + paid


def jacobi(u: Array) -> tuple[Array, Array]:
    following = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return following, abs(following - u[1:-1, 1:-1]).max()


def rmsnorm_backward(rsqrt: Form, x: Array, g: Array, w: Array) -> tuple[Array, Array]:
    r = rsqrt((x * x).mean(axis=-1, keepdims=True) + 1e-6)
    xn, gw = x * r, g * w
    return (gw - xn * (gw * xn).mean(axis=-1, keepdims=True)) * r, (g * xn).sum(0)


def torch_add_rmsnorm(x: Array, res: Array, w: Array) -> tuple[Array, Array]:
    h = x + res
    return h, F.rms_norm(h, w.shape, w, 1e-6)


def torch_stats(x: Array) -> tuple[Array, ...]:
    variance, mean = torch.var_mean(x, correction=0)
    return mean, variance, *torch.aminmax(x)


SHARED: dict[str, Form] = {
    "sum_abs": lambda x: abs(x).sum(),
    "transpose_add": lambda x, y: x + y.T,
    "cosine": lambda x, y: (x * y).sum() / ((x * x).sum() * (y * y).sum()) ** 0.5,
    "argmax_error": lambda x, y: abs(x - y).argmax(),
    "column_dot": lambda x, y: (x * y).sum(0),
    "normalize": lambda x: x / (x * x).sum() ** 0.5,
    "jacobi": jacobi,
    "cumsum_abs": lambda x: abs(x).cumsum(0),
    "nearest_centroid": lambda p, c: squared_distances(p, c).argmin(1),
}

TORCH: dict[str, Form] = SHARED | {
    "swiglu": lambda g, u: F.silu(g) * u,
    "black_scholes": lambda s, k, t, r, v: black_scholes(torch, torch.erf, s, k, t, r, v),
    "stats": torch_stats,
    "softmax": lambda x: torch.softmax(x, -1),
    "add_rmsnorm": torch_add_rmsnorm,
    "rmsnorm_backward": lambda x, g, w: rmsnorm_backward(torch.rsqrt, x, g, w),
    "cross_entropy": lambda x, label: F.cross_entropy(x, label[:, 0]),
    "drawdown": lambda x: (torch.cummax(x, 0).values - x).max(),
    "filter": lambda x, y: (x * y)[x > 0.5],
    "histogram": lambda x, y: torch.histc(x * y, 256, -4.0, 4.0),
    "gaussian_sum": lambda p, q, b: (torch.exp(-squared_distances(p, q)) * b).sum(1),
}


def jax_add_rmsnorm(x: Array, res: Array, w: Array) -> tuple[Array, Array]:
    h = x + res
    return h, h * jax.lax.rsqrt((h * h).mean(-1, keepdims=True) + 1e-6) * w


def jax_filter(x: Array, y: Array) -> tuple[Array, Array]:
    """A compiled function's shapes are fixed, so the kept values are padded, and come with their count."""
    keep = x > 0.5
    return jnp.compress(keep, x * y, size=x.size), keep.sum()


JAX: dict[str, Form] = SHARED | {
    "swiglu": lambda g, u: jax.nn.silu(g) * u,
    "black_scholes": lambda s, k, t, r, v: black_scholes(jnp, jax.lax.erf, s, k, t, r, v),
    "stats": lambda x: (x.mean(), x.var(), x.min(), x.max()),
    "softmax": lambda x: jax.nn.softmax(x, -1),
    "add_rmsnorm": jax_add_rmsnorm,
    "rmsnorm_backward": lambda x, g, w: rmsnorm_backward(jax.lax.rsqrt, x, g, w),
    "cross_entropy": lambda x, label: (
        jax.nn.logsumexp(x, -1, keepdims=True) - jnp.take_along_axis(x, label, -1)
    ).mean(),
    "drawdown": lambda x: (jax.lax.cummax(x) - x).max(),
    "filter": jax_filter,
    "histogram": lambda x, y: jnp.histogram(x * y, 256, (-4.0, 4.0))[0],
    "gaussian_sum": lambda p, q, b: (jnp.exp(-squared_distances(p, q)) * b).sum(1),
}


def option_prices(s: Array, k: Array, t: Array, r: float, v: float) -> tuple[Array, Array]:
    return black_scholes(cupy, cupy_special.erf, s, k, t, r, v)


def column_dot(x: Array, y: Array) -> Array:
    return cupy.sum(x * y, axis=0)


CUPY: dict[str, Form] = {
    "sum_abs": built_once(lambda: cupy.ReductionKernel("T x", "T s", "abs(x)", "a + b", "s = a", "0", "sum_abs")),
    "black_scholes": built_once(lambda: cupy.fuse(option_prices)),
    "column_dot": built_once(lambda: cupy.fuse(column_dot)),
    "cumsum_abs": SHARED["cumsum_abs"],
    "filter": TORCH["filter"],
}


def magnitude(value):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN201 (cuda.compute would read annotations)
    return abs(value)


def sums_of_magnitudes(maker: str, initial: str, x: Array, out: Array) -> Call:
    """Uses the prebuilt-object interface with preallocated outputs, cuda.compute's fastest."""
    numpy.row_stack = numpy.vstack  # numba-cuda still looks this name up; NumPy 2.5 dropped it
    import cuda.compute as cc

    args = {"d_in": cc.TransformIterator(x, magnitude), "d_out": out, "op": cc.OpKind.PLUS}
    args[initial] = numpy.zeros(1, x.dtype)
    algorithm = getattr(cc, maker)(**args)
    scratch = cupy.empty(max(1, algorithm(temp_storage=None, num_items=x.size, **args)), cupy.uint8)

    def call() -> Array:
        algorithm(temp_storage=scratch, num_items=x.size, **args)
        return out

    return call


CUDA_COMPUTE: dict[str, Form] = {
    "sum_abs": lambda x: sums_of_magnitudes("make_reduce_into", "h_init", x, cupy.empty(1, x.dtype)),
    "cumsum_abs": lambda x: sums_of_magnitudes("make_inclusive_scan", "init_value", x, cupy.empty_like(x)),
}
