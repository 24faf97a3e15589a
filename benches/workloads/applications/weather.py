"""Weather and ocean."""

from typing import Any

import torch

from harness.agreement import Tolerance
from harness.inputs import f64, near_one, normal, uniform
from harness.workload import Array

from ..registry import application


@application(
    """
let ddx = |f| (roll(f, -1, axis = 1) - roll(f, 1, axis = 1)) / (2 * dx);
let ddy = |f| (roll(f, -1, axis = 0) - roll(f, 1, axis = 0)) / (2 * dx);
(
    h - dt * (ddx(h * u) + ddy(h * v)),
    u - dt * (u * ddx(u) + v * ddy(u) - coriolis * v + 9.81 * ddx(h)),
    v - dt * (u * ddx(v) + v * ddy(v) + coriolis * u + 9.81 * ddy(h)),
)
""",
    inputs=lambda H, W: dict(
        h=near_one(H, W, dtype=f64),
        u=normal(H, W, dtype=f64),
        v=normal(H, W, dtype=f64),
        coriolis=normal(H, 1, dtype=f64, scale=1e-4),
        dx=100.0,
        dt=1.0,
    ),
    size=dict(H=2400, W=3600),
    tiny=dict(H=6, W=9),
    tolerance=Tolerance(),
    fills=dict(h="uniform"),
)
def shallow_water_step(h: Array, u: Array, v: Array, coriolis: Array, dx: float, dt: float) -> Any:
    def ddx(f: Array) -> Any:
        return (f.roll(-1, 1) - f.roll(1, 1)) / (2 * dx)

    def ddy(f: Array) -> Any:
        return (f.roll(-1, 0) - f.roll(1, 0)) / (2 * dx)

    return (
        h - dt * (ddx(h * u) + ddy(h * v)),
        u - dt * (u * ddx(u) + v * ddy(u) - coriolis * v + 9.81 * ddx(h)),
        v - dt * (u * ddx(v) + v * ddy(v) + coriolis * u + 9.81 * ddy(h)),
    )


@application(
    """
let p = a[.., None, None] + b[.., None, None] * surface;
let thickness = 287.06 * t * (1 + 0.61 * q) * log(p[1..] / p[..-1]);
(cumsum(thickness, axis = 0, reverse = true), sum(q * (p[1..] - p[..-1]), axis = 0) / 9.81)
""",
    inputs=lambda L, H, W: dict(
        t=uniform(L, H, W, low=220, high=300),
        q=uniform(L, H, W, high=0.02),
        surface=uniform(H, W, low=9e4, high=1.03e5),
        a=torch.linspace(100, 0, L + 1),
        b=torch.linspace(0, 1, L + 1),
    ),
    size=dict(L=37, H=721, W=1440),  # geopotential and precipitable water, on hybrid levels at a quarter of a degree
    tiny=dict(L=5, H=3, W=4),
    tolerance=Tolerance(),
    fills=dict(t="uniform", q="uniform", surface="uniform", a="uniform", b="uniform"),
)
def hydrostatic_column(t: Array, q: Array, surface: Array, a: Array, b: Array) -> Any:
    p = a[:, None, None] + b[:, None, None] * surface
    thickness = 287.06 * t * (1 + 0.61 * q) * (p[1:] / p[:-1]).log()
    return thickness.flip(0).cumsum(0).flip(0), (q * p.diff(dim=0)).sum(0) / 9.81
