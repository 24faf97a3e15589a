"""Spiking neurons."""

from typing import Any

import torch

from harness.agreement import Tolerance
from harness.inputs import normal, uniform
from harness.workload import Array

from ..registry import specialty


@specialty(
    """
let rising = v + dt * (0.04 * v * v + 5 * v + 140 - u + current);
let recovery = u + dt * 0.02 * (0.2 * v - u);
let spiked = rising >= 30;
v = if spiked { -65 } else { rising };
u = if spiked { recovery + 8 } else { recovery };
(spiked, count_nonzero(spiked))
""",
    inputs=lambda N: dict(
        v=uniform(N, low=-70, high=20), u=normal(N, shift=-13.0), current=uniform(N, high=10), dt=0.5
    ),
    size=dict(N=100_000),
    tiny=dict(N=100),
    tolerance=Tolerance(1e-3, 1e-3, outliers=1e-4),
    assigns="v u",
)
def izhikevich_step(v: Array, u: Array, current: Array, dt: float) -> Any:
    rising = v + dt * (0.04 * v * v + 5 * v + 140 - u + current)
    recovery = u + dt * 0.02 * (0.2 * v - u)
    spiked = rising >= 30
    v.copy_(torch.where(spiked, -65, rising))
    u.copy_(torch.where(spiked, recovery + 8, recovery))
    return spiked, spiked.sum()
