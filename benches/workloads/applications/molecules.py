"""Molecular dynamics."""

import math
from typing import Any

import torch

from harness.agreement import Tolerance
from harness.inputs import below, uniform
from harness.workload import Array

from ..registry import application


def neighbour_inputs(N: int, K: int) -> dict[str, Any]:
    """Atoms near the sites of a cubic lattice. Their neighbours are close in memory, as after a spatial sort."""
    side, atom = math.ceil(N ** (1 / 3)), torch.arange(N)
    sites = torch.stack([atom // side**2, atom // side % side, atom % side], 1)
    steps = (below(5, N, K, 3) - 2) * torch.tensor([side**2, side, 1])
    neighbours = ((atom[:, None] + steps.sum(-1)) % N).int()
    return dict(position=1.1 * sites + uniform(N, 3, high=0.1), neighbours=neighbours, cell=1.1 * side, cutoff=2.5)


@application(
    """
let d = position[.., None] - take(position, neighbours, axis = 0);
let d = d - cell * round(d / cell);
let r2 = sum(d * d, axis = -1);
let inverse2 = if r2 > 0 && r2 < cutoff * cutoff { 1 / r2 } else { 0 };
let inverse6 = pow(inverse2, 3);
let force = 24 * inverse2 * inverse6 * (2 * inverse6 - 1);
(sum(force[..., None] * d, axis = 1), sum(2 * inverse6 * (inverse6 - 1)))
""",
    inputs=neighbour_inputs,
    size=dict(N=1 << 19, K=64),
    tiny=dict(N=125, K=8),
    tolerance=Tolerance(outliers=1e-3),  # pairs at the cutoff
    fills=dict(position="below:81", neighbours="below:{N}"),
)
def lennard_jones_forces(position: Array, neighbours: Array, cell: float, cutoff: float) -> Any:
    d = position[:, None] - position[neighbours]
    d = d - cell * (d / cell).round()
    r2 = d.square().sum(-1)
    inverse2 = torch.where((r2 > 0) & (r2 < cutoff * cutoff), 1 / r2, 0)
    inverse6 = inverse2**3
    force = 24 * inverse2 * inverse6 * (2 * inverse6 - 1)
    return (force[..., None] * d).sum(1), (2 * inverse6 * (inverse6 - 1)).sum()


@application(
    """
let d = position[.., None] - position;
histogram(norm(d - cell * round(d / cell), axis = -1), bins = 200, min = 0.01, max = cell / 2)
""",
    inputs=lambda N: dict(position=uniform(N, 3, high=20), cell=20.0),
    size=dict(N=8192),
    tiny=dict(N=40),
    tolerance=Tolerance(1e-3, 4),  # pairs at the edges of bins
    fills=dict(position="below:20"),
)
def radial_distribution(position: Array, cell: float) -> Any:
    d = position[:, None] - position
    return (d - cell * (d / cell).round()).norm(dim=-1).histc(200, 0.01, cell / 2).long()
