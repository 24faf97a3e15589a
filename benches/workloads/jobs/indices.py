"""Writing at indices. The peer `repeatable` is eager PyTorch with its deterministic algorithms."""

from typing import Any

import torch

from harness.inputs import below, f32, near_one, normal
from harness.workload import Array, Form, Job, jax, whole

from ..registry import job


def repeatable(form: Form) -> Form:
    def run(**inputs: Array) -> Any:
        torch.use_deterministic_algorithms(True)
        torch.utils.deterministic.fill_uninitialized_memory = False
        try:
            return form(**inputs)
        finally:
            torch.use_deterministic_algorithms(False)

    return run


@job("indices", dict(m=512, n=768, rows=50257), dict(m=16384, n=4096, rows=128256), tiny=dict(m=30, n=16, rows=50))
def embedding_update(m: int, n: int, rows: int) -> Job:
    def in_torch(table: Array, token: Array, g: Array) -> Any:
        return table.index_add_(0, token, g, alpha=-0.01)

    zipf = (rows ** (near_one(m) - 0.5)).long() - 1
    touched = zipf.nbytes + (m + 2 * len(zipf.unique())) * n * f32.itemsize
    return Job(
        ["table[token] -= 0.01 * g;"],
        dict(table=normal(rows, n), token=zipf, g=normal(m, n)),
        whole(in_torch),
        others={"repeatable": repeatable(in_torch)},
        assigned=("table",),
        touched_bytes=touched,
    )


@job(
    "indices",
    dict(nodes=2708, edges=10556, n=16),
    dict(nodes=1 << 18, edges=1 << 22, n=64),
    tiny=dict(nodes=11, edges=60, n=8),
)
def message_passing(nodes: int, edges: int, n: int) -> Job:
    def in_torch(x: Array, source: Array, target: Array, w: Array) -> Any:
        return torch.zeros_like(x).index_add_(0, target, x[source] * w[:, None])

    inputs = dict(x=normal(nodes, n), source=below(nodes, edges), target=below(nodes, edges), w=near_one(edges))
    return Job(
        ["sum(x[source] * w[.., None], groups = target, length = size(x, axis = 0))"],
        inputs,
        whole(in_torch),
        lambda x, source, target, w: jax.ops.segment_sum(x[source] * w[:, None], target, nodes),
        {"repeatable": repeatable(in_torch)},
    )


@job("indices", dict(n=1 << 24, groups=100), dict(n=1 << 24, groups=1 << 20), tiny=dict(n=300, groups=7))
def group_by(n: int, groups: int) -> Job:
    def in_torch(key: Array, x: Array, groups: int) -> Any:
        total = x.new_zeros(groups).index_add_(0, key, x)
        return total, x.new_full((groups,), -torch.inf).scatter_reduce_(0, key, x, "amax")

    program = "(sum(x, groups = key, length = groups), max(x, groups = key, length = groups, initial = -INF))"
    return Job(
        [program],
        dict(key=below(groups, n), x=normal(n), groups=groups),
        whole(in_torch),
        lambda key, x, groups: (jax.ops.segment_sum(x, key, groups), jax.ops.segment_max(x, key, groups)),
        {"repeatable": repeatable(in_torch)},
        static=("groups",),
    )
