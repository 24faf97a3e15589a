"""Recommendation."""

from typing import Any

import torch.nn.functional as F

from harness.agreement import Tolerance
from harness.inputs import below, normal
from harness.workload import Array

from ..registry import application


@application(
    """
let v = take(factors, ids, axis = 0);
let pairs = 0.5 * sum(pow(sum(v, axis = 1), 2) - sum(v * v, axis = 1), axis = 1);
sigmoid(bias + sum(take(linear, ids), axis = 1) + pairs)
""",
    inputs=lambda B, K, V, D: dict(
        ids=below(V, B, K), factors=normal(V, D, scale=0.1), linear=normal(V, scale=0.1), bias=-1.0
    ),
    size=dict(B=65536, K=39, V=4_000_000, D=16),
    tiny=dict(B=9, K=5, V=50, D=4),
    tolerance=Tolerance(),
    fills=dict(ids="below:{V}"),
)
def factorisation_machine(ids: Array, factors: Array, linear: Array, bias: float) -> Any:
    v = F.embedding(ids, factors)
    pairs = 0.5 * (v.sum(1).square() - v.square().sum(1)).sum(1)
    return (bias + linear[ids].sum(1) + pairs).sigmoid()
