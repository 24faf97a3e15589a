"""Similarity search."""

from typing import Any

import torch

from harness.agreement import Tolerance
from harness.inputs import below, i32, u8, uniform
from harness.workload import Array

from ..registry import specialty


@specialty(
    """
let x = query[.., None] ^ known;
let x = x - (x >> 1 & 0x55555555);
let x = (x & 0x33333333) + (x >> 2 & 0x33333333);
let distance = sum(((x + (x >> 4)) & 0x0f0f0f0f) * 0x01010101 >> 24, axis = -1);
(min(distance, axis = 1), argmin(distance, axis = 1))
""",
    inputs=lambda Q, N: dict(query=below(2**31, Q, 8, dtype=i32), known=below(2**31, N, 8, dtype=i32)),
    size=dict(Q=2000, N=10_000),  # binary descriptors of 256 bits
    tiny=dict(Q=6, N=20),
    tolerance=Tolerance(),
    lacks="no population count: shifts and masks, as in PyTorch",
    fills=dict(query="below:2147483648", known="below:2147483648"),
)
def hamming_match(query: Array, known: Array) -> Any:
    x = query[:, None] ^ known
    x = x - (x >> 1 & 0x55555555)
    x = (x & 0x33333333) + (x >> 2 & 0x33333333)
    return tuple((((x + (x >> 4)) & 0x0F0F0F0F) * 0x01010101 >> 24).sum(-1).min(1))


@specialty(
    "sum(take(table, 256 * arange(shape(codes)[1]) + codes), axis = 1)",
    inputs=lambda N, M: dict(codes=below(256, N, M, dtype=u8), table=uniform(M, 256)),
    size=dict(N=4_000_000, M=32),  # one query's distances to vectors stored by product quantisation
    tiny=dict(N=30, M=4),
    tolerance=Tolerance(),
    fills=dict(codes="below:256"),
)
def quantised_distances(codes: Array, table: Array) -> Any:
    return table[torch.arange(len(table), device=table.device), codes.long()].sum(1)
