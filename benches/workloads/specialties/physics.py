"""Quantum circuits, spin lattices and particle collisions."""

import math
from typing import Any

import torch

from harness.agreement import Tolerance
from harness.inputs import below, i8, normal, uniform
from harness.workload import Array

from ..registry import specialty


@specialty(
    """
let s = reshape(state, [-1, 2, 1 << qubit, 2]);
let times_minus_i = flip(s, axis = 3) * array([1.0, -1.0]);
reshape(cos(angle / 2) * s + sin(angle / 2) * flip(times_minus_i, axis = 1), [-1, 2])
""",
    inputs=lambda Q, K: dict(state=normal(1 << Q, 2), qubit=K, angle=0.7),
    size=dict(Q=25, K=7),
    tiny=dict(Q=6, K=2),
    tolerance=Tolerance(),
    lacks="no complex dtype: pairs of reals",
)
def qubit_x_rotation(state: Array, qubit: int, angle: float) -> Any:
    s = torch.view_as_complex(state).view(-1, 2, 1 << qubit)
    return torch.view_as_real((math.cos(angle / 2) * s - 1j * math.sin(angle / 2) * s.flip(1)).flatten())


@specialty(
    """
let around = roll(spin, 1, axis = 0) + roll(spin, -1, axis = 0) + roll(spin, 1, axis = 1) + roll(spin, -1, axis = 1);
let k = arange(shape(spin)[0]);
let flips = (k[.., None] + k) % 2 == colour && chance < exp(-2 * beta * (spin * around));
let next = if flips { -spin } else { spin };
(next, sum(next))
""",
    inputs=lambda S: dict(spin=2 * below(2, S, S, dtype=i8) - 1, chance=uniform(S, S), beta=0.44, colour=0),
    size=dict(S=8192),  # half of a checkerboard sweep, and the magnetisation
    tiny=dict(S=8),
    tolerance=Tolerance(0.01, outliers=1e-6),  # draws at the threshold
    fills=dict(spin="below:2", chance="uniform"),
)
def ising_metropolis(spin: Array, chance: Array, beta: float, colour: int) -> Any:
    around = spin.roll(1, 0) + spin.roll(-1, 0) + spin.roll(1, 1) + spin.roll(-1, 1)
    k = torch.arange(len(spin), device=spin.device)
    flips = ((k[:, None] + k) % 2 == colour) & (chance < (-2 * beta * (spin * around)).exp())
    following = torch.where(flips, -spin, spin)
    return following, following.sum()


@specialty(
    """
let mass = sqrt(2 * pt[.., 0] * pt[.., 1] * (cosh(eta[.., 0] - eta[.., 1]) - cos(phi[.., 0] - phi[.., 1])));
let selected = charge[.., 0] != charge[.., 1] && all(pt > 20 && abs(eta) < 2.4, axis = 1);
histogram(if selected { mass } else { -1 }, bins = 120, min = 0, max = 240)
""",
    inputs=lambda N: dict(
        pt=uniform(N, 2, low=5, high=80),
        eta=normal(N, 2, scale=1.5),
        phi=uniform(N, 2, low=-math.pi, high=math.pi),
        charge=2 * below(2, N, 2, dtype=i8) - 1,
    ),
    size=dict(N=16_000_000),
    tiny=dict(N=300),
    tolerance=Tolerance(1e-3, 2),  # masses at the edges of bins
    fills=dict(pt="below:80", charge="below:2"),
)
def dimuon_mass_spectrum(pt: Array, eta: Array, phi: Array, charge: Array) -> Any:
    mass = (2 * pt[:, 0] * pt[:, 1] * ((eta[:, 0] - eta[:, 1]).cosh() - (phi[:, 0] - phi[:, 1]).cos())).sqrt()
    selected = (charge[:, 0] != charge[:, 1]) & ((pt > 20) & (eta.abs() < 2.4)).all(1)
    return torch.where(selected, mass, -1).histc(120, 0, 240).long()
