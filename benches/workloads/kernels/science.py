"""Simulations and special functions."""

from typing import Any

import torch

from harness.agreement import Tolerance
from harness.inputs import f32, i32, normal, uniform
from harness.workload import Array

from ..registry import kernel


@kernel(
    """
let (ar, ai, br, bi) = (a[.., ..1], a[.., 1..], b[.., ..1], b[.., 1..]);
let (re, im) = (ar * br + ai * bi, ai * br - ar * bi);
concatenate([re, im], axis = 1) / (hypot(re, im) + 1e-6)
""",
    inputs=lambda N: dict(a=normal(N, 2), b=normal(N, 2)),
    size=dict(N=1 << 25),  # the cross-power spectrum of phase correlation
    tiny=dict(N=100),
    tolerance=Tolerance(1e-4, 1e-5),
    lacks="no complex dtype: pairs of reals, slices and concatenate",
)
def complex_cross_power(a: Array, b: Array) -> Any:
    c = torch.view_as_complex(a) * torch.view_as_complex(b).conj()
    return torch.view_as_real(c / (c.abs() + 1e-6))


@kernel(
    "erfinv(x)",
    inputs=lambda N: dict(x=uniform(N, low=-0.9999, high=0.9999)),
    size=dict(N=1 << 26),
    tiny=dict(N=1000),
    tolerance=Tolerance(1e-4, 1e-6),
)
def erfinv(x: Array) -> Any:
    return torch.erfinv(x)


D2Q9 = (
    [(0, 0, 4 / 9)]
    + [(x, y, 1 / 9) for x, y in ((1, 0), (0, 1), (-1, 0), (0, -1))]
    + [(x, y, 1 / 36) for x, y in ((1, 1), (-1, 1), (-1, -1), (1, -1))]
)


def lattice_inputs(S: int) -> dict[str, Any]:
    cx, cy, w = (torch.tensor(c, dtype=f32).view(9, 1, 1) for c in zip(*D2Q9, strict=True))
    return dict(f=w * uniform(9, S, S, low=0.9, high=1.1), cx=cx, cy=cy, w=w, omega=1.2)


@kernel(
    "let s = concatenate(["
    + ", ".join(f"roll(roll(f[{k}], {dy}, axis = 0), {dx}, axis = 1)[None]" for k, (dx, dy, _) in enumerate(D2Q9))
    + """]);
let rho = sum(s, axis = 0);
let (ux, uy) = (sum(s * cx, axis = 0) / rho, sum(s * cy, axis = 0) / rho);
let cu = 3 * (cx * ux + cy * uy);
s + omega * (w * rho * (1 + cu + 0.5 * cu * cu - 1.5 * (ux * ux + uy * uy)) - s)
""",
    inputs=lattice_inputs,
    size=dict(S=4096),
    tiny=dict(S=12),
    tolerance=Tolerance(1e-4, 1e-6),
)
def lbm_d2q9_step(f: Array, cx: Array, cy: Array, w: Array, omega: float) -> Any:
    s = torch.stack([f[k].roll((y, x), (0, 1)) for k, (x, y, _) in enumerate(D2Q9)])
    rho = s.sum(0)
    ux, uy = (s * cx).sum(0) / rho, (s * cy).sum(0) / rho
    cu = 3 * (cx * ux + cy * uy)
    return s + omega * (w * rho * (1 + cu + 0.5 * cu * cu - 1.5 * (ux * ux + uy * uy)) - s)


@kernel(
    """
let (mut x, mut y, mut n) = (cr, ci, 0);
for _ in 0..100 {
    if x * x + y * y > 4 { break; }
    (x, y) = (x * x - y * y + cr, 2 * x * y + ci);
    n += 1;
}
n as i32
""",
    inputs=lambda S: dict(cr=torch.linspace(-2, 0.6, S)[None], ci=torch.linspace(-1.2, 1.2, S)[:, None]),
    size=dict(S=4096),
    tiny=dict(S=24),
    tolerance=Tolerance(0, 0, outliers=1e-2),
)
def mandelbrot100(cr: Array, ci: Array) -> Any:
    x, y = torch.broadcast_tensors(cr, ci)
    n = torch.zeros_like(x, dtype=i32)
    for _ in range(100):
        n += x * x + y * y <= 4
        x, y = x * x - y * y + cr, 2 * x * y + ci
    return n


@kernel(
    """
let f = |(x, y, z)| (10 * (y - x), x * (28 - z) - y, x * y - 8.0 / 3 * z);
let add = |(x, y, z), h, (a, b, c)| (x + h * a, y + h * b, z + h * c);
let s = (x, y, z);
let k1 = f(s);
let k2 = f(add(s, dt / 2, k1));
let k3 = f(add(s, dt / 2, k2));
let k4 = f(add(s, dt, k3));
add(s, dt / 6, add(add(add(k1, 2, k2), 2, k3), 1, k4))
""",
    inputs=lambda N: dict(x=normal(N, scale=8.0), y=normal(N, scale=8.0), z=normal(N, scale=8.0, shift=25.0), dt=0.01),
    size=dict(N=1 << 24),
    tiny=dict(N=100),
    tolerance=Tolerance(1e-4, 1e-4),
)
def lorenz_rk4_step(x: Array, y: Array, z: Array, dt: float) -> Any:
    def f(x: Array, y: Array, z: Array) -> Any:
        return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z

    def add(s: Array, h: float, k: Array) -> Any:
        return tuple(torch.add(a, b, alpha=h) for a, b in zip(s, k, strict=True))

    s = (x, y, z)
    k1 = f(*s)
    k2 = f(*add(s, dt / 2, k1))
    k3 = f(*add(s, dt / 2, k2))
    k4 = f(*add(s, dt, k3))
    return add(s, dt / 6, add(add(add(k1, 2, k2), 2, k3), 1, k4))
