"""Seismic imaging."""

from typing import Any

import torch
import torch.nn.functional as F

from harness.agreement import Tolerance
from harness.inputs import f32, near_one, normal, uniform
from harness.workload import Array

from ..registry import specialty

SECOND_DERIVATIVE = (-205 / 72, 8 / 5, -1 / 5, 8 / 315, -1 / 560)


@specialty(
    """
let c = array([-1.0 / 560, 8.0 / 315, -0.2, 1.6, -205.0 / 72, 1.6, -0.2, 8.0 / 315, -1.0 / 560]);
let second = |k| sum(windows(pad(now, 4, axis = k), 9, axis = k) * c, axis = -1);
2 * now - before + pow(velocity * courant, 2) * (second(0) + second(1) + second(2))
""",
    inputs=lambda S: dict(now=normal(S, S, S), before=normal(S, S, S), velocity=near_one(S, S, S), courant=0.3),
    size=dict(S=320),
    tiny=dict(S=10),
    tolerance=Tolerance(),
    fills=dict(velocity="uniform"),
)
def acoustic_wave_step(now: Array, before: Array, velocity: Array, courant: float) -> Any:
    padded, n = F.pad(now, (4,) * 6), len(now)
    laplacian = 3 * SECOND_DERIVATIVE[0] * now
    for k in (-4, -3, -2, -1, 1, 2, 3, 4):
        moved = slice(4 + k, 4 + k + n)
        around = padded[moved, 4:-4, 4:-4] + padded[4:-4, moved, 4:-4] + padded[4:-4, 4:-4, moved]
        laplacian = laplacian + SECOND_DERIVATIVE[abs(k)] * around
    return 2 * now - before + (velocity * courant).square() * laplacian


@specialty(
    """
let samples = shape(traces)[-1];
let t = hypot(arange(samples) as f32, offset[.., None] / velocity[.., None]);
let live = t < samples - 1;
let moved = take_along_axis(traces, minimum(round(t), samples - 1) as i64, axis = -1);
sum(if live { moved } else { 0 }, axis = 1) / maximum(count_nonzero(live, axis = 1), 1)
""",
    inputs=lambda G, K, T: dict(
        traces=normal(G, K, T), offset=torch.linspace(0, T / 2, K), velocity=1 + uniform(G, T, high=2 / T).cumsum(1)
    ),
    size=dict(G=500, K=60, T=2000),
    tiny=dict(G=3, K=4, T=30),
    tolerance=Tolerance(outliers=1e-2),  # times halfway between samples
    fills=dict(offset="below:{T}", velocity="uniform"),
)
def normal_moveout_stack(traces: Array, offset: Array, velocity: Array) -> Any:
    samples = traces.shape[-1]
    t = torch.arange(samples, dtype=f32, device=traces.device).hypot(offset[:, None] / velocity[:, None])
    live = t < samples - 1
    moved = traces.gather(-1, t.round().clamp(max=samples - 1).long())
    return torch.where(live, moved, 0).sum(1) / live.sum(1).clamp(min=1)
