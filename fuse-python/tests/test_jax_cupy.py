"""JAX's and CuPy's arrays, alone and beside PyTorch's."""

import gc

import gpu_fuse
import numpy as np
import pytest
from gpu_fuse import compile

N = 1 << 20


def delay(gpu, stream):
    """Holds up a CuPy stream for about 25 ms, so that work which is out of order overtakes it."""
    with gpu.cuda.stream(gpu.cuda.ExternalStream(stream.ptr)):
        gpu.cuda._sleep(50_000_000)


def test_jax_arrays_go_in_and_come_back_but_are_never_assigned(jax):
    x = jax.device_put(np.arange(6, dtype=np.float32).reshape(2, 3))
    total, halves = compile("(sum(x, axis = 0), (x / 2) as bf16)")(x)
    assert isinstance(total, jax.Array) and total.devices() == x.devices()
    assert (total.tolist(), halves.dtype, halves.tolist()) == (
        [3, 5, 7],
        jax.numpy.bfloat16,
        [[0, 0.5, 1], [1.5, 2, 2.5]],
    )
    with pytest.raises(gpu_fuse.ArgumentError, match="read-only"):
        compile("x += 1;")(x)


@pytest.mark.parametrize(
    ("text", "wide"),
    [
        ("(x as i64) * 4", 2**32),
        ("(x as i64) * -4", -(2**32)),
        ("(x as u64) * 4", 2**32),
        ("x as f64 + 1", 2**30 + 1),
        ("x as f64 * 1e200", 2**30 * 1e200),
    ],
)
def test_jax_without_x64_never_narrows_to_another_value(jax, text, wide):
    x = jax.device_put(np.int32([2**30]))
    with pytest.raises(gpu_fuse.DataError, match="(?s)output 1 .* `x` .*jax_enable_x64"):
        compile(f"(x, {text})")(x)
    with jax.enable_x64():
        assert compile(text)(x).tolist() == [wide]


def test_jax_without_x64_gets_wide_results_that_fit(jax):
    x = jax.device_put(np.float32([0.1, np.inf, np.nan]))
    position, wide, none = compile("(argmax(x[..2]), x as f64, flatnonzero(x < 0))")(x)
    assert (position.dtype, position.item(), none.dtype, none.shape) == (np.int32, 1, np.int32, (0,))
    np.testing.assert_array_equal(np.asarray(wide), np.asarray(x), strict=True)


@pytest.mark.parametrize("transform", ["jit", "vmap", "jacfwd"])
def test_a_jax_transform_takes_a_program_only_as_a_callback(jax, transform):
    double, x = compile("x * 2"), jax.device_put(np.ones(2, np.float32))
    with pytest.raises(gpu_fuse.ArgumentError, match="(?s)^`x` is being traced.*pure_callback"):
        getattr(jax, transform)(lambda x: double(x))(x)
    assert jax.jit(lambda x: jax.pure_callback(double, x, x))(x).tolist() == [2, 2]


def test_a_jax_array_that_cannot_be_exported_is_named(jax):
    x = jax.device_put(np.ones(2, np.float32))
    x.delete()
    for odd in (x, jax.random.key(0)):
        with pytest.raises(gpu_fuse.ArgumentError, match="^`x` is a "):
            compile("x")(odd)


def test_memory_that_jax_has_yet_to_write_or_read_is_left_alone(jax):
    @jax.jit
    def slowly(x, work):
        """`x`, read at the end of a long computation."""
        for _ in range(3):
            work = jax.lax.cumlogsumexp(work, reverse=True)
        return x + (work[0] < 0)

    program, results = compile("x + 1"), []
    work = jax.device_put(np.ones(N * (1 if jax.default_backend() == "cpu" else 64), np.float32))
    inputs = [jax.device_put(np.full(N, step, np.float32)) for step in range(4)]
    for x in inputs:
        results.append(slowly(program(slowly(x, work)), work))
        gc.collect()
        program(inputs[0])
    assert [np.unique(np.asarray(result)).tolist() for result in results] == [[1], [2], [3], [4]]


def test_cupy_views_go_in_and_arrays_come_back(cupy):
    host = np.arange(12, dtype=np.float32).reshape(3, 4)
    x = cupy.asarray(host)
    total = compile("x *= 2; sum(x, axis = 1)")(x[::-1, 1:])
    host[:, 1:] *= 2
    assert isinstance(total, cupy.ndarray)
    assert (total.tolist(), x.tolist()) == (host[::-1, 1:].sum(1).tolist(), host.tolist())


def test_a_call_is_in_order_with_cupys_stream_which_may_be_dropped(gpu, cupy):
    program, results = compile("x + 1"), []
    for step in range(3):
        x = cupy.zeros(N, cupy.uint8)
        cupy.cuda.Device().synchronize()
        with cupy.cuda.Stream(non_blocking=True) as stream:
            delay(gpu, stream)
            x.data.memset_async(step, N, stream)
            results.append(program(x))
            x.data.memset_async(9, N, stream)
            assert np.unique(results[-1].get()).tolist() == [step + 1]
    del stream, results
    gc.collect()
    gpu_fuse.synchronize()


def test_cupys_external_stream_may_be_destroyed(cupy):
    x, runtime = cupy.asarray(np.arange(4)), cupy.cuda.runtime
    for handle in [runtime.streamCreate() for _ in range(8)]:
        with cupy.cuda.ExternalStream(handle):
            assert compile("filter(x, x > 1)")(x).tolist() == [2, 3]
        runtime.streamDestroy(handle)
    gpu_fuse.synchronize()


@pytest.mark.parametrize("per_thread", [True, False])
def test_calls_replay_in_cupys_graph(cupy, per_thread):
    program, x = compile("count += 1; x / sum(x)"), cupy.asarray(np.ones(N, np.float32))
    count = cupy.zeros((), cupy.int32)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream.ptds if per_thread else cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        shares = program(x=x, count=count)
        graph = stream.end_capture()
        for _ in range(3):
            graph.launch(stream)
        assert (count.item(), shares[-1].item()) == (3, 1 / N)
        assert (program(x=x, count=count)[0].item(), count.item()) == (1 / N, 4)
    gpu_fuse.synchronize()


def test_libraries_on_different_streams_mix(gpu, cupy):
    add, x, y = compile("x + y"), gpu.ones(N, dtype=gpu.uint8, device="cuda"), cupy.zeros(N, cupy.uint8)
    add(x=x, y=y)
    with cupy.cuda.Stream(non_blocking=True) as stream, gpu.cuda.stream(gpu.cuda.Stream()):
        gpu.cuda.synchronize()
        delay(gpu, stream)
        y.data.memset_async(2, N, stream)
        assert add(x=x, y=y).cpu().unique().tolist() == [3]
        gpu.cuda._sleep(50_000_000)
        x.fill_(5)
        assert np.unique(add(y=y, x=x).get()).tolist() == [7]
