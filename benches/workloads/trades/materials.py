"""Phase fields and finite elements."""

from typing import Any

from harness.agreement import Tolerance
from harness.inputs import f64, normal, uniform
from harness.workload import Array

from ..registry import trade


@trade(
    """
let laplacian = |u| roll(u, 1, axis = 0) + roll(u, -1, axis = 0) + roll(u, 1, axis = 1) + roll(u, -1, axis = 1) - 4 * u;
let mut c = mixture;
for _ in 0..10 {
    c += dt * laplacian(c * c * c - c - kappa * laplacian(c));
}
let steepness = pow(roll(c, -1, axis = 0) - c, 2) + pow(roll(c, -1, axis = 1) - c, 2);
(c, mean(0.25 * pow(c * c - 1, 2) + 0.5 * kappa * steepness))
""",
    inputs=lambda S: dict(mixture=uniform(S, S, low=-0.5, high=0.5), dt=0.01, kappa=0.5),
    size=dict(S=4096),
    tiny=dict(S=12),
    tolerance=Tolerance(),
    fills=dict(mixture="uniform"),
)
def cahn_hilliard(mixture: Array, dt: float, kappa: float) -> Any:
    def laplacian(u: Array) -> Array:
        return u.roll(1, 0) + u.roll(-1, 0) + u.roll(1, 1) + u.roll(-1, 1) - 4 * u

    c = mixture
    for _ in range(10):
        c = c + dt * laplacian(c * c * c - c - kappa * laplacian(c))
    steepness = (c.roll(-1, 0) - c).square() + (c.roll(-1, 1) - c).square()
    return c, (0.25 * (c * c - 1).square() + 0.5 * kappa * steepness).mean()


@trade(
    """
let along_first = |m, x| reshape(matmul(m, reshape(x, [shape(x)[0], size(m, axis = 0), -1])), shape(x));
let (r, s, t) = (matmul(u, transpose(d)), matmul(d, u), along_first(d, u));
let flux = |i, j, k| metric[.., i] * r + metric[.., j] * s + metric[.., k] * t;
matmul(flux(0, 1, 2), d) + matmul(transpose(d), flux(1, 3, 4)) + along_first(transpose(d), flux(2, 4, 5))
""",
    inputs=lambda E, P: dict(
        u=normal(E, P, P, P, dtype=f64), metric=normal(E, 6, P, P, P, dtype=f64), d=normal(P, P, dtype=f64)
    ),
    size=dict(E=16384, P=8),  # This is Nekbone's operator, on hexahedra of degree 7.
    tiny=dict(E=3, P=4),
    tolerance=Tolerance(),
)
def spectral_element_laplacian(u: Array, metric: Array, d: Array) -> Any:
    r, s, t = u @ d.T, d @ u, (d @ u.flatten(2)).view_as(u)

    def flux(i: int, j: int, k: int) -> Array:
        return metric[:, i] * r + metric[:, j] * s + metric[:, k] * t

    return flux(0, 1, 2) @ d + d.T @ flux(1, 3, 4) + (d.T @ flux(2, 4, 5).flatten(2)).view_as(u)
