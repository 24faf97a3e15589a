"""The stopwatch, for every library that is timed from Python."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

Call = Callable[[], Any]
Wait = Callable[[Any], Any]
"""Waits until the result of a call is there."""

BATCH_US = 20_000
# A loop of thousands of small launches can take this long and still be bound by the host.
LONGEST_CAPTURED_US = 200_000


def microseconds_per_call(call: Call, wait: Wait) -> float:
    """The median of five batches, each about 20 ms long. src/bench/timing.rs does the same."""

    def batch(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            result = call()
        wait(result)
        return (time.perf_counter() - start) / count * 1e6

    once = batch(1)
    if once > BATCH_US:
        return statistics.median([once, batch(1), batch(1)])
    count = max(3, min(500, int(BATCH_US / batch(3))))
    return statistics.median(batch(count) for _ in range(5))


def graph_microseconds(call: Call, wait: Wait, call_us: float) -> float:
    """The time of a call in a replayed CUDA graph. PyTorch's current stream must not be the default one."""
    repeats = 50 if call_us < 200 else 3 if call_us < BATCH_US else 1
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        for _ in range(repeats):
            call()
    return microseconds_per_call(graph.replay, wait) / repeats
