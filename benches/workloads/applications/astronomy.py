"""Astronomy."""

from typing import Any

import torch

from harness.agreement import Tolerance
from harness.inputs import near_one, normal, uniform
from harness.workload import Array

from ..registry import application


@application(
    """
let x = (frames - dark) / flat;
let keep = abs(x - mean(x, axis = 0)) <= 2.5 * std(x, axis = 0);
sum(if keep { x } else { 0 }, axis = 0) / count_nonzero(keep, axis = 0)
""",
    inputs=lambda N, S: dict(frames=normal(N, S, S, scale=30.0, shift=1000.0), dark=uniform(S, S), flat=near_one(S, S)),
    size=dict(N=24, S=2048),
    tiny=dict(N=24, S=5),
    tolerance=Tolerance(1e-4, outliers=1e-3),  # samples at the threshold
    fills=dict(flat="uniform"),
)
def sigma_clipped_stack(frames: Array, dark: Array, flat: Array) -> Any:
    x = (frames - dark) / flat
    spread, centre = torch.std_mean(x, 0, correction=0)
    keep = (x - centre).abs() <= 2.5 * spread
    return torch.where(keep, x, 0).sum(0) / keep.sum(0)
