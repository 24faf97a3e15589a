"""Rendering."""

from typing import Any

import torch
import torch.nn.functional as F

from harness.agreement import Tolerance
from harness.inputs import normal, uniform
from harness.workload import Array

from ..registry import application


@application(
    """
let optical = relu(density) * (t[.., 1..] - t[.., ..-1]);
let weight = (1 - exp(-optical)) * exp(-cumsum(optical, axis = 1, exclusive = true));
let opacity = sum(weight, axis = 1);
let pixel = sum(weight[..., None] * sigmoid(colour), axis = 1) + (1 - opacity[.., None]);
(pixel, sum(weight * t[.., ..-1], axis = 1), opacity)
""",
    inputs=lambda R, S: dict(density=normal(R, S), colour=normal(R, S, 3), t=uniform(R, S + 1, high=0.05).cumsum(1)),
    size=dict(R=1 << 16, S=192),
    tiny=dict(R=7, S=12),
    tolerance=Tolerance(),
    fills=dict(t="uniform"),
)
def volume_render(density: Array, colour: Array, t: Array) -> Any:
    optical = density.relu() * t.diff(dim=1)
    weight = (1 - (-optical).exp()) * (optical - optical.cumsum(1)).exp()
    opacity = weight.sum(1)
    pixel = (weight[..., None] * colour.sigmoid()).sum(1) + (1 - opacity[:, None])
    return pixel, (weight * t[:, :-1]).sum(1), opacity


@application(
    """
let offset = origin[.., None] - centre;
let b = sum(offset * direction[.., None], axis = -1);
let discriminant = b * b - sum(offset * offset, axis = -1) + radius * radius;
let t = -b - sqrt(discriminant);
let t = if discriminant > 0 && t > 1e-3 { t } else { far };
(min(t, axis = 1), argmin(t, axis = 1))
""",
    inputs=lambda R, S: dict(
        origin=normal(R, 3),
        direction=F.normalize(normal(R, 3), dim=1),
        centre=normal(S, 3, scale=4.0),
        radius=uniform(S, low=0.2, high=0.6),
        far=100.0,
    ),
    size=dict(R=1 << 19, S=256),
    tiny=dict(R=30, S=40),
    tolerance=Tolerance(outliers=1e-3),  # grazing rays
    fills=dict(radius="uniform"),
)
def ray_sphere_hits(origin: Array, direction: Array, centre: Array, radius: Array, far: float) -> Any:
    offset = origin[:, None] - centre
    b = (offset * direction[:, None]).sum(-1)
    discriminant = b * b - offset.square().sum(-1) + radius * radius
    t = -b - discriminant.sqrt()
    return tuple(torch.where((discriminant > 0) & (t > 1e-3), t, far).min(1))
