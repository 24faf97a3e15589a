"""Reductions over all pairs of points, as KeOps does them."""

from typing import Any

import torch

from harness.agreement import Tolerance
from harness.inputs import normal, uniform
from harness.workload import Array

from ..registry import kernel


@kernel(
    """
let diff = x[.., None] - y[None];
let (_, nearest) = topk(sum(diff * diff, axis = -1), 8, largest = false);
nearest
""",
    inputs=lambda M, N: dict(x=uniform(M, 3), y=uniform(N, 3)),
    size=dict(M=16384, N=32768),
    tiny=dict(M=10, N=70),
    tolerance=Tolerance(0, 0, outliers=5e-3),
)
def knn8(x: Array, y: Array) -> Any:
    return torch.cdist(x, y).topk(8, largest=False).indices


@kernel(
    """
let diff = x[.., None] - y[None];
-eps * logsumexp((g - 0.5 * sum(diff * diff, axis = -1)) / eps + logb, axis = 1)
""",
    inputs=lambda M, N: dict(
        x=uniform(M, 3), y=uniform(N, 3), g=normal(N, scale=0.01), logb=normal(N).log_softmax(0), eps=0.01
    ),
    size=dict(M=32768, N=32768),
    tiny=dict(M=10, N=70),
    tolerance=Tolerance(1e-3, 1e-4),
)
def sinkhorn_step(x: Array, y: Array, g: Array, logb: Array, eps: float) -> Any:
    return -eps * ((g - 0.5 * torch.cdist(x, y).square()) / eps + logb).logsumexp(1)
