"""`jit`, against the same Python run by NumPy."""

import copy
import pickle
import re
from pathlib import Path

import gpu_fuse
import numpy as np
import pytest
from gpu_fuse import _native, jit

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(2, 4, 6))
I, J = RANDOM.integers(-9, 9, (4, 6)), RANDOM.integers(1, 4, (4, 6))  # noqa: E741


def rope(xp, x, y):
    low, high = x[..., : x.shape[-1] // 2], x[..., x.shape[-1] // 2 :]
    return xp.concatenate([low * y[:, :1] - high, high + low], axis=-1)


def local_updates(xp, x, y):
    z = x * 2
    z[0] = y[1]
    z[1:, ::2] += 1
    z[[0, 0, 2], 1] -= 5
    return z


FORMS = [
    (lambda xp, a, b: (a / b, a // b, a % b, a**b, 7 / b, 7 // b, -7 % b, 2**b, -a, +a, abs(a)), I, J),
    (lambda xp, a, b: (a & b, a | 3, 1 ^ b, ~a, a << b, a >> 1, (a < b) & ~(a == 0) | (b <= 2), a != b), I, J),
    (lambda xp, x, y: (x / y, x // y, x % y, x**2, np.float64(2) * x, x @ y.T, x[None].mT @ y), X, Y),
    (lambda xp, x, i: (x[1:, ::2], x[::-1, None, -1], x[..., 2], x[i[0], 1:], x[[2, 0]], x[()]), X, J),
    (lambda xp, x, y: [x.sum(1), x.max(), y.mean(axis=(0, 1), keepdims=True), xp.var(y, 0, ddof=1), x.argmax(0)], X, Y),
    (lambda xp, x, y: (x.reshape(3, -1), y.reshape((2, *y.shape[:1], 3)).transpose(2, 0, 1), xp.sort(x, 0)), X, Y),
    (lambda xp, x, i: (x.astype(np.float32), (x * 9).astype(i.dtype), i.astype("int8"), i.astype(float)), X, I),
    (lambda xp, x, y: (xp.where(x > 0, y, 0.5) + xp.arange(len(x[0])), xp.pad(x, ((1, 0), (0, 2)), "edge")), X, Y),
    (lambda xp, x, y: (xp.stack([a * b for a, b in zip(x, y, strict=True)]), xp.quantile(x, [0.2, 0.5], 1)), X, Y),
    (rope, X, Y),
    (local_updates, X, Y),
]


@pytest.mark.parametrize(("form", "a", "b"), FORMS)
def test_it_means_what_numpy_means(form, a, b):
    got, expected = jit(form)(gpu_fuse, a, b), form(np, a, b)
    assert type(got) is type(expected)
    for ours, theirs in zip(*([r] if isinstance(r, np.ndarray) else r for r in (got, expected)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-12, strict=True)


def test_it_gives_the_program_of_the_text():
    traced = jit(lambda x, scale: gpu_fuse.sum(abs(x), axis=1) * scale).program(X, 2.0)
    written = gpu_fuse.compile("sum(abs(x), axis = 1) * scale")
    assert traced.cuda_source(x=X, scale=2.0) == written.cuda_source(x=X, scale=2.0)
    assert repr(pickle.loads(pickle.dumps(traced))) == repr(written)


def test_every_function_is_there():
    names = {name for name, _ in _native.functions()}
    assert names - set(gpu_fuse.__all__) == set()
    assert all(getattr(gpu_fuse, name).__doc__ for name in names)


def test_it_assigns_its_arguments():
    @jit
    def step(w, cache, counts, g, position, rate):
        rate *= 2
        w -= rate * g
        cache[:, position] = w[:, 0]
        cache[0, :2] += 1
        gpu_fuse.add_at(counts, [1, 1, 2], 1)
        g[...] = 0

    w, cache, counts, g = X.copy(), np.zeros((4, 3)), np.zeros(3, np.int64), Y.copy()
    assert step(w, cache, counts, g, 2, 0.25) is None
    np.testing.assert_array_equal(w, X - 0.5 * Y)
    np.testing.assert_array_equal(cache, np.c_[[1, 0, 0, 0], [1, 0, 0, 0], w[:, 0]])
    assert counts.tolist() == [0, 2, 1] and not g.any()


def test_a_list_of_arrays_is_one_input():
    @jit
    def descend(params, grads):
        params -= 5 * grads / gpu_fuse.norm(grads)

    params = [np.ones((2, 1)), np.ones(1)]
    descend(params, (np.array([[3.0], [0.0]]), np.array([4.0])))
    assert [own.tolist() for own in params] == [[[-2.0], [1.0]], [-3.0]]


def test_loops_folds_and_derivatives():
    @jit
    def forms(x, steps):
        def newton(_, carried):
            root, count = carried
            gpu_fuse.break_if(abs(root * root - x) < 1e-9, carried)
            assert root.shape == x.shape and root.dtype == np.float64 and count.dtype != x.dtype
            return (root + x / root) / 2, count + 1

        root, count = gpu_fuse.fori_loop(0, steps, newton, (x, 0))
        total = gpu_fuse.fori_loop(1, steps, lambda i, total: total + i, 0)
        _, h = gpu_fuse.scan((0 * x + 0.5, x), (1.0, 0.0), lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), axis=0)
        square = x * x
        dx, dsquare = gpu_fuse.grad((3 * square).sum(), (x, square))
        best, _ = gpu_fuse.topk(x, 2)
        return root, count, total, h, gpu_fuse.reduce(x, 1.0, lambda a, b: a * b), dx, dsquare, best

    expected = [[1, 2, 3], [0, 5, 6], 190, [1, 4.5, 11.25], 36, [6, 24, 54], [3, 3, 3], [9, 4]]
    for got, wanted in zip(forms(np.array([1.0, 4.0, 9.0]), 20), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-9)


def test_it_is_traced_again_only_for_what_it_has_looked_at():
    traces = []

    @jit(static=("power",))
    def generic(x, scale=1.0, *, power=1, negate=False):
        traces.append("generic")
        for _ in range(power - 1):
            x = x * x
        return -x * scale if negate else x * scale

    for x in X, I, X[0]:
        np.testing.assert_array_equal(generic(x, 2), x * 2)
        np.testing.assert_array_equal(generic(x, power=2, negate=True, scale=3), -x * x * 3)
    assert len(traces) == 2

    @jit
    def curious(x, n, scale):
        traces.append("curious")
        return generic(x.sum() * 0 + x[:n].shape[0], scale)

    results = [
        curious(x, n, scale).item() for x, n, scale in [(X, 2, 1), (X, 2, 5), (X, 3, 1), (X[:1], 3, 1), (Y, 2, 1)]
    ]
    assert results == [2, 10, 3, 1, 2] and traces.count("curious") == 3


@jit
def doubled(x):
    """Twice x."""
    return 2 * x


def test_it_behaves_as_a_function(torch):
    assert pickle.loads(pickle.dumps(doubled)) is copy.deepcopy(doubled) is doubled and doubled.__doc__ == "Twice x."
    for call in doubled, lambda: doubled(X, Y), lambda: doubled(X, x=X), lambda: doubled(y=X):
        pytest.raises(TypeError, call)
    x = torch.ones(3, requires_grad=True)
    doubled(x=x).sum().backward()
    assert x.grad.tolist() == [2, 2, 2] and "1 pass" in doubled.explain(X)
    assert jit(lambda x: x.astype(torch.bfloat16))(x.detach()).dtype == torch.bfloat16


def test_pytorch_sees_the_call(torch):
    x, w = torch.ones(3, requires_grad=True), torch.ones(2, requires_grad=True)
    scaled = jit(lambda x, ws: x * ws.sum() * x.shape[0])
    with pytest.raises(gpu_fuse.ArgumentError, match="a list of arrays records none"):
        scaled(x, [w])
    scaled(x, [w.detach()]).sum().backward()
    assert x.grad.tolist() == [6, 6, 6]
    with torch.no_grad():
        compiled = torch.compile(lambda x: doubled(x + 1) + scaled(x, [w, w]), backend="eager")
        assert compiled(x).tolist() == compiled(x).tolist() == [16, 16, 16]


def changes_a_view(x):
    row = x[0]
    row += 1
    return x


def assigns_in_a_loop(x):
    def body(i, carried):
        x[i] = 0
        return carried

    return gpu_fuse.fori_loop(0, 2, body, x)


def leaks_from_a_loop(x):
    inside = []
    gpu_fuse.fori_loop(0, 2, lambda i, carried: inside.append(i) or carried, x)
    return inside[0]


@pytest.mark.parametrize(
    ("function", "kind", "words"),
    [
        (lambda x: x if x.sum() > 0 else -x, gpu_fuse.ArgumentError, "gpu_fuse.where(condition, a, b)"),
        (lambda x: [x for _ in range(x.size)], gpu_fuse.ArgumentError, "fori_loop"),
        (lambda x: x + Y, gpu_fuse.ArgumentError, "ndarray that is none of its arguments"),
        (lambda x: np.asarray(x), gpu_fuse.ArgumentError, "no elements yet"),
        (lambda x: x + [1, 2], gpu_fuse.ParseError, "found a list"),
        (lambda x: {"x": x}, gpu_fuse.ArgumentError, "dict"),
        (lambda x: None, gpu_fuse.ParseError, "neither returns nor assigns"),
        (lambda x: x.sum(keepdim=True), gpu_fuse.ParseError, "did you mean `keepdims`?"),
        (lambda x: x.astype("flaot32"), gpu_fuse.ParseError, "unknown dtype"),
        (lambda x: x - x.max(axis=-1), gpu_fuse.ShapeError, "keepdims = true"),
        (lambda x: gpu_fuse.filter(x, x > 0).shape, gpu_fuse.ShapeError, "not known"),
        (lambda x: gpu_fuse.break_if(x > 0, x), gpu_fuse.ArgumentError, "in no loop"),
        (changes_a_view, gpu_fuse.ArgumentError, "x[1:] += y"),
        (assigns_in_a_loop, gpu_fuse.ArgumentError, "carry it"),
        (leaks_from_a_loop, gpu_fuse.ArgumentError, "outside the function, loop or fold"),
    ],
)
def test_mistakes_say_what_to_write(function, kind, words):
    x = X.copy()
    with pytest.raises(kind) as raised:
        jit(function)(x)
    assert words in str(raised.value)
    np.testing.assert_array_equal(x, X)


def test_an_error_shows_the_traced_line():
    @jit
    def centred(x, y):
        peak = x.max(axis=-1)
        return x - peak + y

    line = centred.__wrapped__.__code__.co_firstlineno + 2
    with pytest.raises(gpu_fuse.ShapeError) as raised:
        centred(X, 0)
    assert f"{__file__}:{line}\n  | peak = x.max(axis=-1)\n" in str(raised.value)
    with pytest.raises(gpu_fuse.ShapeError) as raised:
        centred(X[0], X[:, 0])
    assert f"| y\n  | ^ this has shape [4]\n --> {__file__}:{line + 1}\n" in str(raised.value)


def test_mistakes_outside_a_trace():
    with pytest.raises(gpu_fuse.ArgumentError, match="@gpu_fuse.jit"):
        gpu_fuse.arange(3)
    with pytest.raises(gpu_fuse.ArgumentError, match="no parameter"):
        jit(static=["y"])(lambda x: x)
    with pytest.raises(gpu_fuse.ArgumentError, match="unhashable"):
        doubled({"x": X})


def test_the_manuals_examples_run():
    page = (Path(__file__).parents[2] / "docs/jit.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert len(examples) == 3
    exec("\n".join(examples), {})
