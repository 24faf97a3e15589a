"""Every function and operator of the language, against NumPy."""

import math
import re
from pathlib import Path

import gpu_fuse
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

RANDOM = np.random.default_rng(0)
SHAPE = (5, 37)
x, y = RANDOM.normal(size=SHAPE), RANDOM.normal(size=SHAPE)
p, u = RANDOM.uniform(0.5, 1.5, SHAPE), RANDOM.uniform(-1, 1, SHAPE)
i, j = RANDOM.integers(-50, 50, SHAPE, np.int32), RANDOM.integers(1, 8, SHAPE, np.int32)
odd = np.array([np.nan, np.inf, -np.inf, -0.0, 0.5, 1.5, 2.5, -2.5])
offsets = np.array([0, 2, 3, 5])
INPUTS = {"x": x, "y": y, "p": p, "u": u, "i": i, "j": j, "odd": odd, "offsets": offsets}

erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)
row = {"axis": -1, "keepdims": True}

SAME_NAME = {
    "x": "abs sign floor ceil trunc round cbrt exp exp2 expm1 sin cos tan atan sinh cosh tanh",
    "odd": "abs sign floor ceil trunc round isnan isinf isfinite min max argmin argmax",
    "p": "sqrt log log2 log10 log1p",
    "u": "asin acos asinh atanh",
    "x, y": "fmin fmax minimum maximum copysign floor_divide remainder hypot logaddexp atan2",
    "i, j": "minimum maximum floor_divide remainder",
    "p, y": "pow",
}
REDUCTIONS = {
    name: getattr(np, name)
    for name in ("sum", "prod", "min", "max", "mean", "var", "std", "argmin", "argmax", "any", "all", "count_nonzero")
} | {
    "norm": lambda a, **options: np.sqrt(np.sum(a * a, **options)),
    "logsumexp": lambda a, **options: np.log(np.sum(np.exp(a), **options)),
}
SCANS = {"cumsum": np.add, "cumprod": np.multiply, "cummin": np.minimum, "cummax": np.maximum}

CASES = {
    "clamp(x, -0.5, 0.5)": np.clip(x, -0.5, 0.5),
    "fma(x, y, p)": x * y + p,
    "matmul(x, transpose(y))": x @ y.T,
    "grad(sum(x * stop_gradient(x)), x)": x,
    "vjp(x * x, x, y)": 2 * x * y,
    "jvp(x * x, x, y)": 2 * x * y,
    "rsqrt(p)": p**-0.5,
    "erf(x)": erf(x),
    "erfc(x)": erfc(x),
    "divide(i, j)": i / j,
    "astype(i, f64)": i.astype(np.float64),
    "acosh(p + 1)": np.acosh(p + 1),
    "erfinv(erf(u))": u,
    "lgamma(x)": np.vectorize(math.lgamma)(x),
    "digamma(p + 1) - digamma(p)": 1 / p,
    "count_ones(j)": np.bitwise_count(j).astype(np.int32),
    "leading_zeros(j)": 31 - np.log2(j).astype(np.int32),
    "to_bits(x)": x.view(np.uint64),
    "from_bits(j << 27, f32)": (j << 27).view(np.float32),
    "relu(x)": np.maximum(x, 0),
    "sigmoid(x)": 1 / (1 + np.exp(-x)),
    "silu(x)": x / (1 + np.exp(-x)),
    "gelu(x)": x * erfc(-x / math.sqrt(2)) / 2,
    "softplus(x)": np.logaddexp(x, 0),
    "-x + y * p - u / p": -x + y * p - u / p,
    "x % p": np.fmod(x, p),
    "i / j": np.trunc(i / j).astype(np.int32),
    "i % j": np.fmod(i, j),
    "(i << j) ^ (i >> j) | !i & j": (i << j) ^ (i >> j) | ~i & j,
    "x < y && x >= u || i == j": (x < y) & (x >= u) | (i == j),
    "(x <= y) & (x > u) ^ !(i != j)": (x <= y) & (x > u) ^ ~(i != j),
    "(x * 10) as i16": (x * 10).astype(np.int16),
    "if x > 0 { y } else { PI }": np.where(x > 0, y, np.pi),
    "map(x, |v| v * v)": x * x,
    "var(x, axis = 1, ddof = 1)": x.var(1, ddof=1),
    "sum(i)": i.sum(dtype=np.int64),
    "mean(i, axis = [0, 1])": i.mean((0, 1)),
    "reduce(i, 0, |a, b| a ^ b, axis = 1)": np.bitwise_xor.reduce(i, 1),
    "scan(i, 0, |a, b| a ^ b, axis = 1)": np.bitwise_xor.accumulate(i, 1),
    "cumsum(x, axis = 1, exclusive = true)": np.cumulative_sum(x, axis=1, include_initial=True)[:, :-1],
    "softmax(x)": np.exp(x) / np.exp(x).sum(**row),
    "log_softmax(x, axis = 0)": x - np.log(np.exp(x).sum(0)),
    "layer_norm(x, eps = 0.25)": (x - x.mean(**row)) / np.sqrt(x.var(**row) + 0.25),
    "rms_norm(x, eps = 0.25)": x / np.sqrt((x * x).mean(**row) + 0.25),
    "x[1.., None, -2..3;-3]": x[1:, None, -2:3:-3],
    "transpose(x)": x.T,
    "reshape(x, [-1, 5])": x.reshape(-1, 5),
    "broadcast_to(x, [2, 5, 37])": np.broadcast_to(x, (2, 5, 37)),
    "flip(x, axis = 1)": np.flip(x, 1),
    "roll(x, -3, axis = 1)": np.roll(x, -3, 1),
    "concatenate([x, y], axis = 1)": np.concatenate([x, y], 1),
    "x[..., None, 0]": x[..., None, 0],
    "stack([x, y, p], axis = -2)": np.stack([x, y, p], -2),
    "pad(i, 2)": np.pad(i, 2),
    "pad(x, [[1, 0], [2, 3]], value = 0.1)": np.pad(x, [(1, 0), (2, 3)], constant_values=0.1),
    "windows(x, 4)": sliding_window_view(x, 4, -1),
    "windows(x, [2, 0])": sliding_window_view(x, (2, 0)),
    "windows(x, [7, 2], axis = [1, 0], step = [3, 2])": sliding_window_view(x, (7, 2), (1, 0))[::2, ::3],
    "x[.., ..2, None] * array([[0.1, 0.2], [1, 0.3]])": x[:, :2, None] * np.array([[0.1, 0.2], [1, 0.3]]),
    f"x * take(array({(np.arange(50) / 7).tolist()}), i)": x * (np.arange(50) / 7)[i],
    "let (m, n) = shape(x); reshape(x * m / n, shape(x)[..;-1])": (x * 5 / 37).reshape(37, 5),
    "take(x, i)": np.take(x, i),
    "take(x, j[0], axis = 1)": np.take(x, j[0], 1),
    "take_along_axis(x, j)": np.take_along_axis(x, j, -1),
    "i + arange(37)": i + np.arange(37, dtype=np.int64),
    "x + full([5, 1], 2.5)": x + 2.5,
    "x / size(x, axis = 1)": x / 37,
    "fmin(odd, 1.0)": np.fmin(odd, 1.0),
    "sort(odd)": np.sort(odd),
    "argsort(i, axis = 0)": np.argsort(i, 0, stable=True),
    "let (_, nearest) = topk(i, 5, largest = false); nearest": np.argsort(i, stable=True)[:, :5],
    "median(i, axis = 1)": np.median(i, 1),
    "median(x[..4], axis = 0, keepdims = true)": np.median(x[:4], 0, keepdims=True),
    "quantile(x, array([0.1, 0.7]), axis = 1)": np.quantile(x, [0.1, 0.7], 1),
    "quantile(x, 0.3, weights = p)": np.quantile(x, 0.3, weights=p, method="inverted_cdf"),
    "searchsorted(sort(i[0]), i, right = true)": np.searchsorted(np.sort(i[0]), i, "right"),
    "filter(x, y > 0)": x[y > 0],
    "flatnonzero(x > 0)": np.flatnonzero(x > 0),
    "histogram(x, bins = 7, min = -1, max = 2)": np.histogram(x, 7, (-1, 2))[0],
    "histogram(x, bins = 7, min = -1, max = 2, weights = p)": np.histogram(x, 7, (-1, 2), weights=p)[0],
    "bincount(j, length = 9)": np.bincount(j.ravel(), minlength=9),
}
for operands, names in SAME_NAME.items():
    for name in names.split():
        CASES[f"{name}({operands})"] = getattr(np, name)(*(INPUTS[operand] for operand in operands.split(", ")))
for name, reduction in REDUCTIONS.items():
    operand, values = ("j > 1", j > 1) if name in ("any", "all", "count_nonzero") else ("p", p)
    CASES[f"{name}({operand})"] = reduction(values)
    CASES[f"{name}({operand}, axis = 0)"] = reduction(values, axis=0)
    CASES[f"{name}({operand}, axis = -1, keepdims = true)"] = reduction(values, **row)
    stretches = np.split(values, offsets[1:-1])
    CASES[f"{name}({operand}, segments = offsets)"] = np.stack([reduction(part, axis=0) for part in stretches])
for mode in ("constant", "edge", "reflect", "wrap"):
    for rows in (1, 2, 5):
        for width in ([1, 0], [4, 5], [6, 23]):
            CASES[f'pad(x[..{rows}], {width}, mode = "{mode}")'] = np.pad(x[:rows], width, mode)
for name, operation in SCANS.items():
    CASES[f"{name}(p)"] = operation.accumulate(p.ravel())
    CASES[f"{name}(p, axis = 0, reverse = true)"] = operation.accumulate(p[::-1])[::-1]
    CASES[f"{name}(p, segments = offsets)"] = np.vstack([operation.accumulate(part) for part in np.split(p, [2, 3])])
weights = np.exp(p[:3])
CASES["softmax(p, segments = offsets[..3])"] = np.vstack(
    [weights[:2] / weights[:2].sum(axis=0), np.ones_like(p[2:3]), np.zeros_like(p[3:])]
)

# The mean and the standard deviation of each source of random numbers.
MOMENTS = {"uniform": (0.5, math.sqrt(1 / 12)), "normal": (0.0, 1.0)}


@pytest.mark.parametrize("text", CASES)
def test_agrees_with_numpy(text):
    program, expected = gpu_fuse.compile(text), np.asarray(CASES[text])
    result = program(**{name: INPUTS[name] for name in program.inputs})
    np.testing.assert_allclose(result, expected, rtol=1e-12, atol=1e-14, strict=True)


@pytest.mark.parametrize("name", MOMENTS)
def test_random_numbers_have_their_moments(name):
    program, values = gpu_fuse.compile(f"values = {name}(seed, [size(values)]);"), np.empty((2, 1 << 18), np.float32)
    for seed in range(2):
        program(values=values[seed], seed=seed)
    np.testing.assert_allclose((values.mean(), values.std()), MOMENTS[name], atol=0.01)
    assert abs(np.corrcoef(values)[0, 1]) < 0.01


def test_every_function_of_the_manual_has_a_case():
    manual = (Path(__file__).parents[2] / "docs/language.md").read_text().partition("\n## Functions")[2]
    documented = set(re.findall(r"^\| `(\w+)\(", manual.partition("\n## ")[0], re.MULTILINE))
    assert len(documented) > 80
    assert documented <= set(re.findall(r"(\w+)\(", " ".join(CASES))) | set(MOMENTS)
