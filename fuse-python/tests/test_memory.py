"""Whose memory results and scratch use, and how much of it."""

import contextlib

import numpy as np
import pytest
from gpu_fuse import compile

N = 1 << 22
# Its first scan is stored, in scratch as large as `x`.
NEEDS_SCRATCH = "max(cumsum(flip(cumsum(x))))"


def test_short_filtered_tensors_hold_their_own_size(torch, device):
    x, below = torch.arange(N, device=device), compile("(filter(x, x < k), sum(x), flatnonzero(x >= k))")
    few, total, many = below(x=x, k=3)
    assert (few.tolist(), few.untyped_storage().nbytes(), total.item()) == ([0, 1, 2], 24, N * (N - 1) // 2)
    assert torch.equal(many, x[3:])


def test_short_filtered_arrays_do_not_keep_the_memory_that_they_were_written_to():
    x, below = np.arange(N, dtype=np.float32), compile("filter(x, x < k)")
    written_to = below(x=x, k=N).ctypes.data
    short = below(x=x, k=3)
    assert (below(x=x, k=N).ctypes.data, short.tolist()) == (written_to, [0, 1, 2])


@pytest.mark.parametrize("text", ["x + 1", "filter(x, x > 0)"])
def test_results_are_pytorchs_own_memory(gpu, text):
    x = gpu.ones(N, device="cuda")
    before = gpu.cuda.memory_allocated()
    result = compile(text)(x)
    assert gpu.cuda.memory_allocated() - before == result.nbytes
    del result
    assert gpu.cuda.memory_allocated() == before


def test_scratch_is_pytorchs_own_memory_also_in_a_graph(gpu):
    program, x = compile(NEEDS_SCRATCH), gpu.ones(N, dtype=gpu.int64, device="cuda")
    gpu.cuda.reset_peak_memory_stats()
    before = gpu.cuda.memory_allocated()
    assert program(x).item() == N * (N + 1) // 2
    assert gpu.cuda.max_memory_allocated() - before >= x.nbytes
    assert gpu.cuda.memory_allocated() == before
    graph = gpu.cuda.CUDAGraph()
    with gpu.cuda.graph(graph):
        result = program(x)
    x *= 2
    graph.replay()
    assert result.item() == N * (N + 1)


def cache_all_the_memory(torch):
    blocks = []
    for size in (1 << 34, 1 << 30, 1 << 26, 1 << 19):
        with contextlib.suppress(torch.OutOfMemoryError):
            while True:
                blocks.append(torch.empty(size, dtype=torch.uint8, device="cuda"))


def test_a_call_finds_room_while_pytorch_caches_all_the_memory(gpu):
    x = gpu.ones(64 * N, dtype=gpu.int64, device="cuda")
    try:
        cache_all_the_memory(gpu)
        assert gpu.cuda.mem_get_info()[0] < 32 << 20
        assert compile(NEEDS_SCRATCH)(x).item() == len(x) * (len(x) + 1) // 2
        assert len(compile("filter(x, x > 0)")(x)) == len(x)
        # Scratch of under 1 MiB is gpu-fuse's own. It needs PyTorch's cache to be emptied.
        cache_all_the_memory(gpu)
        for count in range(40_000, 120_000, 4_000):
            assert compile(NEEDS_SCRATCH)(x[:count]).item() == count * (count + 1) // 2
    finally:
        gpu.cuda.empty_cache()


def test_results_and_scratch_are_cupys_own_memory(cupy):
    x, pool = cupy.asarray(np.arange(N)), cupy.get_default_memory_pool()
    before = pool.used_bytes()
    results = compile(f"(x + 1, filter(x, x < 3), {NEEDS_SCRATCH})")(x)
    assert x.nbytes < pool.used_bytes() - before < x.nbytes + 4096
    assert (results[0][-1].item(), results[1].tolist()) == (N, [0, 1, 2])
    assert results[2].item() == np.arange(N).cumsum()[::-1].cumsum().max()
