"""Arguments, results and errors, with NumPy's arrays."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import gpu_fuse
import numpy as np
import pytest
from gpu_fuse import compile

BASE = np.arange(48, dtype=np.float32).reshape(6, 8)


class Producer:
    """An array of a library that gpu-fuse does not know."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OldProducer(Producer):
    """One from before DLPack had versions."""

    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda stream=None: array.__dlpack__(stream=stream)


@pytest.mark.parametrize("dtype", ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"])
def test_each_dtype_goes_in_and_comes_back(dtype):
    x = BASE.astype(dtype)
    np.testing.assert_array_equal(compile("flip(x)")(x), np.flip(x), strict=True)


@pytest.mark.parametrize(
    "view",
    [BASE.T, BASE[::-1, 1::3], BASE[2:, 1:], BASE[:0], BASE[1, 2, ...], np.broadcast_to(BASE[1], (3, 8))],
    ids=["transposed", "stepped", "offset", "empty", "no axes", "repeated"],
)
def test_views_are_read_where_they_lie(view):
    np.testing.assert_array_equal(compile("x * 2")(x=view), view * np.float32(2), strict=True)


def test_assignment_writes_the_view_and_nothing_else():
    array, expected = BASE.copy(), BASE.copy()
    expected[::-2, 1:] += 0.5 * BASE[0, 1:]
    assert compile("y += a * x;")(y=array[::-2, 1:], a=0.5, x=BASE[0, 1:]) is None
    np.testing.assert_array_equal(array, expected)


def test_several_outputs_are_a_tuple_of_writable_arrays():
    low, high = compile("(min(x, axis = 1), max(x))")(BASE)
    low += 1
    assert (low.tolist(), high.item()) == ([1, 9, 17, 25, 33, 41], 47)


@pytest.mark.parametrize("scalar", [True, 3, 2.5, 2**63, np.bool_(True), np.int8(3), np.float32(2.5), np.float64(2.5)])
def test_a_scalar_takes_the_type_of_the_array(scalar):
    expected = BASE * np.float32(scalar)
    np.testing.assert_array_equal(compile("a * x")(a=scalar, x=BASE), expected, strict=True)


def test_an_argument_is_let_go_and_a_result_outlives_it():
    x = BASE.copy()
    result, alive = compile("x + 1")(x), weakref.ref(x)
    del x
    gc.collect()
    assert alive() is None
    np.testing.assert_array_equal(result, BASE + 1)


@pytest.mark.parametrize("producer", [Producer, OldProducer])
def test_an_unknown_library_gets_an_array_that_speaks_dlpack(producer):
    result = compile("x + 1")(producer(BASE))
    assert isinstance(result, gpu_fuse.Array)
    assert (result.shape, result.dtype, result.device) == ((6, 8), "f32", "cpu")
    shared, copied = np.from_dlpack(result), np.from_dlpack(result, copy=True)
    compile("y *= 2;")(result)
    np.testing.assert_array_equal(shared, 2 * (BASE + 1))
    np.testing.assert_array_equal(copied, BASE + 1)
    np.testing.assert_array_equal(np.from_dlpack(OldProducer(result)), shared)


def test_a_program_needs_no_array():
    assert np.from_dlpack(compile("arange(n) * 2")(n=3), device="cpu").tolist() == [0, 2, 4]


def test_threads_share_a_program():
    program = compile("sum(x * k)")
    with ThreadPoolExecutor(4) as pool:
        totals = list(pool.map(lambda k: program(x=BASE, k=k).item(), range(200)))
    assert totals == [1128 * k for k in range(200)]


def test_a_program_can_be_looked_at_with_no_gpu():
    program = compile("x / sum(x)")
    assert "__global__" in program.cuda_source(x=BASE)
    assert program.cuda_source("sm_80", x=BASE) != program.cuda_source("sm_90", x=BASE)
    assert "sum" in program.explain(x=BASE)
    assert program.dot().startswith("digraph")
    np.testing.assert_array_equal(eval(repr(program))(BASE), program.unfused()(BASE))


ARRAY = BASE.copy()
MISTAKES = [
    ("summ(x)", {}, gpu_fuse.ParseError, "`sum`"),
    ("x + y", {"x": BASE}, gpu_fuse.ArgumentError, "`y` is not given"),
    ("sum(x, keepdims=True)", {"x": BASE}, gpu_fuse.ArgumentError, "write `true`"),
    ("x", {"x": BASE, "z": 1}, gpu_fuse.ArgumentError, "no input named `z`"),
    ("x", {"x": [1, 2]}, gpu_fuse.ArgumentError, "`x` is a list"),
    ("x", {"x": np.complex64(1j)}, gpu_fuse.ArgumentError, "`x` is a complex64"),
    ("x", {"x": 2**64}, gpu_fuse.ArgumentError, "64 bits"),
    ("x", {"x": BASE.astype(np.complex64)}, gpu_fuse.DTypeError, "`x` holds complex numbers"),
    ("x", {"x": Producer(BASE.astype(np.complex64))}, gpu_fuse.DTypeError, "`x` cannot be used: arrays cannot hold"),
    ("x", {"x": Producer(BASE.astype(">f4"))}, gpu_fuse.ArgumentError, "`x` is a Producer that does not export"),
    ("x", {"x": np.zeros(2, "M8[s]")}, gpu_fuse.DTypeError, "`x` holds datetime64[s]"),
    ("x", {"x": np.zeros(2, object)}, gpu_fuse.DTypeError, "`x` holds object"),
    ("x + y", {"y": BASE, "x": BASE.astype(">f4")}, gpu_fuse.ArgumentError, "`x` is byte-swapped"),
    ("x", {"x": np.zeros(3, "u1, f4")["f1"]}, gpu_fuse.ArgumentError, "pass `x.copy()`"),
    ("mean(x)", {"x": np.ma.masked_equal([1, 3, -9999], -9999)}, gpu_fuse.ArgumentError, "`x` has masked elements"),
    ("y + x", {"y": BASE, "x": np.ma.masked}, gpu_fuse.ArgumentError, "`.filled(value)`"),
    ("(x, x as bf16)", {"x": BASE}, gpu_fuse.DTypeError, "output 1 is bf16, and `x` makes it a NumPy array"),
    ("x as f8e5m2", {"x": BASE}, gpu_fuse.DTypeError, "write `as f32`"),
    ("x", {"x": np.zeros(9, np.uint8)[1:].view(np.float32)}, gpu_fuse.ArgumentError, "`x` is not aligned"),
    ("x", {"x": np.zeros([1] * 9)}, gpu_fuse.LimitError, "rank 9"),
    ("x << 1", {"x": BASE}, gpu_fuse.DTypeError, "x << 1"),
    ("x - max(x, axis = -1)", {"x": BASE}, gpu_fuse.ShapeError, "keepdims = true"),
    ("take(x, i)", {"x": BASE, "i": np.array([48])}, gpu_fuse.DataError, "out of range"),
    ("y += 1;", {"y": np.frombuffer(bytes(8))}, gpu_fuse.ArgumentError, "read-only"),
    ("y += 1;", {"y": OldProducer(ARRAY)}, gpu_fuse.ArgumentError, "read-only"),
    ("y += x;", {"y": ARRAY[1:], "x": ARRAY[:-1]}, gpu_fuse.ArgumentError, "overlaps"),
]


@pytest.mark.parametrize(("text", "inputs", "exception", "words"), MISTAKES, ids=[case[3] for case in MISTAKES])
def test_a_mistake_is_an_exception_that_names_the_cause(text, inputs, exception, words):
    with pytest.raises(exception) as raised:
        compile(text)(**inputs)
    assert words in str(raised.value)


def test_a_masked_array_with_nothing_masked_is_its_data():
    assert compile("mean(x)")(np.ma.masked_equal([1, 3], -9999)) == 2


def test_a_call_whose_result_is_refused_assigns_nothing():
    y = BASE.copy()
    with pytest.raises(gpu_fuse.DTypeError):
        compile("y += 1; y as bf16")(y)
    np.testing.assert_array_equal(y, BASE)


def test_several_inputs_go_by_name():
    with pytest.raises(TypeError, match="by name"):
        compile("x - y")(BASE, BASE)
    with pytest.raises(TypeError, match="given twice"):
        compile("x")(BASE, x=BASE)


def test_lists_shapes_and_dtypes_are_arguments():
    params, grads = [np.ones((2, 2)), np.ones(2)], (np.arange(5.0), np.array(5.0))
    step = compile("params -= grads; astype(reshape(params, dims), dtype)")
    result = step(params=params, grads=grads, dims=(2, -1), dtype="i8")
    np.testing.assert_array_equal(result, np.array([[1, 0, -1], [-2, -3, -4]], np.int8), strict=True)
    assert params[1].tolist() == [-3, -4]
