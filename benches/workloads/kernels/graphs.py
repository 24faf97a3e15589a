"""Graph networks, at the sizes of ogbn-arxiv, and embeddings."""

from typing import Any

import torch
import torch.nn.functional as F

from harness.agreement import Tolerance
from harness.inputs import below, bf16, normal, uniform
from harness.workload import Array

from ..registry import kernel

aten = torch.ops.aten


def sorted_rows(rows: int, edges: int) -> tuple[Array, Array]:
    """The sorted row of each edge, and the rows' offsets. No row is empty, and a few are hubs."""
    extra = (uniform(edges - rows) ** 1.5 * rows).long().clamp(max=rows - 1)
    row = torch.cat([torch.arange(rows), torch.randperm(rows)[extra]]).sort().values
    return row, torch.searchsorted(row, torch.arange(rows + 1))


def unsorted_edges_inputs(N: int, E: int, C: int) -> dict[str, Any]:
    return dict(msg=normal(E, C), dst=sorted_rows(N, E)[0][torch.randperm(E)], nodes=N)


@kernel(
    "sum(msg, groups = dst, length = nodes) / maximum(bincount(dst, length = nodes), 1)[.., None]",
    inputs=unsorted_edges_inputs,
    size=dict(N=169343, E=1166243, C=128),
    tiny=dict(N=11, E=60, C=8),
    tolerance=Tolerance(1e-4, 1e-5),
)
def scatter_mean_coo(msg: Array, dst: Array, nodes: int) -> Any:
    count = msg.new_zeros(nodes).index_add_(0, dst, msg.new_ones(len(dst)))
    return msg.new_zeros(nodes, msg.shape[1]).index_add_(0, dst, msg) / count.clamp(min=1)[:, None]


@kernel(
    """
let greatest = max(msg, groups = dst, length = nodes, initial = -INF);
if bincount(dst, length = nodes)[.., None] > 0 { greatest } else { 0 }
""",
    inputs=unsorted_edges_inputs,
    size=dict(N=169343, E=1166243, C=128),
    tiny=dict(N=11, E=60, C=8),
    tolerance=Tolerance(0, 0),
)
def scatter_max_coo(msg: Array, dst: Array, nodes: int) -> Any:
    return msg.new_zeros(nodes, msg.shape[1]).scatter_reduce_(
        0, dst[:, None].expand_as(msg), msg, "amax", include_self=False
    )


@kernel(
    "max(take(x, src, axis = 0), segments = offsets)",
    inputs=lambda N, E, C: dict(x=normal(N, C), src=below(N, E), offsets=sorted_rows(N, E)[1]),
    size=dict(N=169343, E=1166243, C=128),
    tiny=dict(N=11, E=60, C=8),
    tolerance=Tolerance(0, 0),
)
def gather_segment_max_csr(x: Array, src: Array, offsets: Array) -> Any:
    return F.embedding_bag(src, x, offsets, mode="max", include_last_offset=True)


def sorted_edges_inputs(N: int, E: int, H: int) -> dict[str, Any]:
    dst, offsets = sorted_rows(N, E)
    return dict(score=normal(E, H), dst=dst, offsets=offsets)


@kernel(
    "softmax(score, segments = offsets)",
    inputs=sorted_edges_inputs,
    size=dict(N=169343, E=1166243, H=8),
    tiny=dict(N=11, E=60, H=4),
    tolerance=Tolerance(1e-4, 1e-7),
)
def edge_softmax(score: Array, dst: Array, offsets: Array) -> Any:
    zeros = score.new_zeros(len(offsets) - 1, score.shape[1])
    e = (score - zeros.scatter_reduce(0, dst[:, None].expand_as(score), score, "amax", include_self=False)[dst]).exp()
    return e / zeros.index_add(0, dst, e)[dst]


@kernel(
    "sum(dy, groups = ids, length = vocab)",
    inputs=lambda T, V, H: dict(dy=normal(T, H, dtype=bf16), ids=below(V, T), vocab=V),
    size=dict(T=8192, V=128256, H=4096),
    tiny=dict(T=30, V=50, H=16),
    tolerance=Tolerance(2e-2, 4e-2),
)
def embedding_bwd(dy: Array, ids: Array, vocab: int) -> Any:
    return aten.embedding_dense_backward(dy, ids, vocab, -1, False)
