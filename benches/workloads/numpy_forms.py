"""The workloads of suite.toml and everyday.toml as a practised user of NumPy or numexpr would write them."""

import numpy as np

from harness.workload import Array, Form, LazyModule

from .suite_forms import black_scholes, jacobi

numexpr, special = LazyModule("numexpr"), LazyModule("scipy.special")


def row_dot(a: Array, b: Array) -> Array:
    return np.einsum("...k,...k->...", a, b)


def softmax(x: Array) -> Array:
    y = x - x.max(-1, keepdims=True)
    np.exp(y, out=y)
    y /= y.sum(-1, keepdims=True)
    return y


def inverse_rms(x: Array) -> Array:
    return 1 / np.sqrt(row_dot(x, x)[:, None] / x.shape[1] + 1e-6)


def add_rmsnorm(x: Array, res: Array, w: Array) -> tuple[Array, Array]:
    h = x + res
    return h, h * inverse_rms(h) * w


def rmsnorm_backward(x: Array, g: Array, w: Array) -> tuple[Array, Array]:
    r = inverse_rms(x)
    xn, gw = x * r, g * w
    return (gw - xn * (row_dot(gw, xn)[:, None] / x.shape[1])) * r, np.einsum("mn,mn->n", g, xn)


def cross_entropy(x: Array, label: Array) -> Array:
    shifted = x - x.max(-1, keepdims=True)
    picked = np.take_along_axis(shifted, label, -1)
    return (np.log(np.exp(shifted, out=shifted).sum(-1, keepdims=True)) - picked).mean()


def squared_distances(p: Array, q: Array) -> Array:
    # A coordinate at a time is several times quicker than a sum over a last axis of three.
    return sum((p[:, None, k] - q[:, k]) ** 2 for k in range(p.shape[1]))


def haversine(a: Array, b: Array, c: Array, d: Array) -> Array:
    return 12742 * np.arcsin(np.sqrt(np.sin((c - a) / 2) ** 2 + np.cos(a) * np.cos(c) * np.sin((d - b) / 2) ** 2))


def replaced(y: Array, index: Array, v: Array) -> None:
    y[index] = v


NUMPY: dict[str, Form] = {
    "sum_abs": lambda x: abs(x).sum(),
    "swiglu": lambda g, u: g / (1 + np.exp(-g)) * u,
    "black_scholes": lambda s, k, t, r, v: black_scholes(np, special.erf, s, k, t, r, v),
    "transpose_add": lambda x, y: x + y.T,
    "stats": lambda x: (x.mean(), x.var(), x.min(), x.max()),
    "cosine": lambda x, y: x @ y / np.sqrt((x @ x) * (y @ y)),
    "argmax_error": lambda x, y: abs(x - y).argmax(),
    "column_dot": lambda x, y: np.einsum("mn,mn->n", x, y),
    "softmax": softmax,
    "add_rmsnorm": add_rmsnorm,
    "rmsnorm_backward": rmsnorm_backward,
    "normalize": lambda x: x / np.sqrt(x @ x),
    "cross_entropy": cross_entropy,
    "jacobi": jacobi,
    "cumsum_abs": lambda x: abs(x).cumsum(),
    "drawdown": lambda x: (np.maximum.accumulate(x) - x).max(),
    "filter": lambda x, y: np.compress(x > 0.5, x * y),
    "histogram": lambda x, y: np.histogram(x * y, 256, (-4.0, 4.0))[0],
    "nearest_centroid": lambda p, c: squared_distances(p, c).argmin(1),
    "gaussian_sum": lambda p, q, b: np.exp(-squared_distances(p, q)) @ b,
    # everyday.toml
    "copy_scaled": lambda x: 2.0 * x,
    "polynomial": lambda x: ((0.25 * x + 0.75) * x - 1.5) * x - 2.0,
    "threshold": lambda a, b: a * b - 4.1 * a > 2.5 * b,
    "haversine": haversine,
    "gamma_curve": lambda x: np.where(x < 0.6, x / 12.92, ((x + 0.055) / 1.055) ** 2.4),
    "exponential": lambda x: np.exp(x),
    "total": lambda x: x.sum(),
    "greatest": lambda x: x.max(),
    "row_argmax": lambda x: x.argmax(-1),
    "row_norms": lambda x: np.sqrt(row_dot(x, x)),
    "middle_mean": lambda x: x.mean(1),
    "column_scores": lambda x: (x - x.mean(0)) / x.std(0),
    "column_cumsum": lambda x: x.cumsum(0),
    "channels_first": lambda x: np.divide(x.transpose(2, 0, 1), 255, dtype=np.float32, order="C"),
    "brighten": lambda x: np.minimum(x, 205) + 50,
    "clock_fields": lambda t: (t // 3600 % 24, t // 60 % 60),
    "joined": lambda x, y: np.concatenate([x, y]),
    "periodic_laplacian": lambda u: np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1) - 4 * u,
    "shifted": lambda x, shift: np.roll(x, shift),
    "replaced": replaced,
    "lookup": lambda table, index: table.take(index),
    "group_totals": lambda key, amount: np.bincount(key, amount, 1000),
    "segment_totals": lambda x: np.add.reduceat(x.ravel(), np.arange(0, x.size, x.shape[1])),
    "row_spread": lambda x: x.std(-1),
    "row_lookup": lambda table, index: table.take(index, 0),
    "matrix_vector": lambda a, v: a @ v,
    "ordered": lambda x: np.sort(x),
    "middle": lambda x: np.median(x, -1),
    "ten_largest": lambda x: np.sort(np.partition(x, -10)[:, -10:])[:, ::-1].copy(),
}


def expression(text: str, **constants: Array) -> Form:
    """A float literal would turn numexpr's f32 into f64, so f32 programs name theirs."""
    return lambda **inputs: numexpr.evaluate(text, local_dict=inputs | constants)


def numexpr_jacobi(u: Array) -> tuple[Array, Array]:
    following = expression("(a + b + c + d) / 4")(a=u[:-2, 1:-1], b=u[2:, 1:-1], c=u[1:-1, :-2], d=u[1:-1, 2:])
    return following, expression("abs(a - b)")(a=following, b=u[1:-1, 1:-1]).max()


def numexpr_softmax(x: Array) -> Array:
    y = expression("exp(x - top)")(x=x, top=x.max(-1, keepdims=True))
    return numexpr.evaluate("y / total", local_dict={"y": y, "total": y.sum(-1, keepdims=True)}, out=y)


def numexpr_add_rmsnorm(x: Array, res: Array, w: Array) -> tuple[Array, Array]:
    h = expression("x + res")(x=x, res=res)
    return h, expression("h * r * w")(h=h, r=inverse_rms(h), w=w)


# numexpr's own reductions use one thread and are slower than NumPy's, so NumPy finishes these.
NUMEXPR: dict[str, Form] = {
    "sum_abs": lambda x: expression("abs(x)")(x=x).sum(),
    "swiglu": expression("g / (1 + exp(-g)) * u"),
    "transpose_add": lambda x, y: expression("x + y")(x=x, y=y.T),
    "argmax_error": lambda x, y: expression("abs(x - y)")(x=x, y=y).argmax(),
    "softmax": numexpr_softmax,
    "add_rmsnorm": numexpr_add_rmsnorm,
    "normalize": lambda x: expression("x / norm")(x=x, norm=np.sqrt(x @ x)),
    "jacobi": numexpr_jacobi,
    # everyday.toml
    "copy_scaled": expression("2.0 * x"),
    "polynomial": expression("((0.25 * x + 0.75) * x - 1.5) * x - 2.0"),
    "threshold": expression("a * b - 4.1 * a > 2.5 * b"),
    "haversine": expression("12742 * arcsin(sqrt(sin((c - a) / 2)**2 + cos(a) * cos(c) * sin((d - b) / 2)**2))"),
    "gamma_curve": expression(
        "where(x < a, x / b, ((x + c) / d)**e)",
        **dict(zip("abcde", map(np.float32, [0.6, 12.92, 0.055, 1.055, 2.4]), strict=True)),
    ),
    "exponential": expression("exp(x)"),
    "column_scores": lambda x: expression("(x - mean) / std")(x=x, mean=x.mean(0), std=x.std(0)),
}
