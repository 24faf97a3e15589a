"""Genomics."""

from typing import Any

import torch

from harness.agreement import Tolerance
from harness.inputs import below, f32, i32, u8
from harness.workload import Array

from ..registry import application


@application(
    """
let kmer = windows(bases, 8) as i32;
let shift = 2 * arange(8);
let forward = sum(kmer << flip(shift), axis = -1);
let reverse_complement = sum((3 - kmer) << shift, axis = -1);
bincount(minimum(forward, reverse_complement), length = 65536)
""",
    inputs=lambda R, L: dict(bases=below(4, R, L, dtype=u8)),
    size=dict(R=200_000, L=150),
    tiny=dict(R=5, L=20),
    tolerance=Tolerance(),
    waits_for_host=True,
    fills=dict(bases="below:4"),
)
def canonical_kmer_counts(bases: Array) -> Any:
    kmer = bases.int().unfold(1, 8, 1)
    shift = 2 * torch.arange(8, dtype=i32, device=bases.device)
    forward, reverse_complement = (kmer << shift.flip(0)).sum(-1), ((3 - kmer) << shift).sum(-1)
    return forward.minimum(reverse_complement).flatten().bincount(minlength=65536)


@application(
    """
let code = packed[..., None] >> array([0, 2, 4, 6]) & 3;
let count = |value| count_nonzero(code == value, axis = [1, 2]) as f32;
let (first, both, second) = (count(0), count(2), count(3));
let called = first + both + second;
let p = (2 * first + both) / (2 * called);
(p, 1 - both / (2 * p * (1 - p) * called), count(1) / (4 * shape(packed)[1]))
""",
    inputs=lambda V, S: dict(packed=below(256, V, S // 4, dtype=u8)),
    size=dict(V=50_000, S=10_000),  # allele frequency, inbreeding and missingness, from two bits for each call
    tiny=dict(V=6, S=80),
    tolerance=Tolerance(1e-4, 1e-5),
    fills=dict(packed="below:256"),
)
def genotype_statistics(packed: Array) -> Any:
    code = packed[..., None] >> torch.arange(0, 8, 2, dtype=u8, device=packed.device) & 3
    first, missing, both, second = ((code == value).sum((1, 2), dtype=f32) for value in range(4))
    called = first + both + second
    p = (2 * first + both) / (2 * called)
    return p, 1 - both / (2 * p * (1 - p) * called), missing / (4 * packed.shape[1])
