"""Predictive control and tracking."""

import math
from typing import Any

import torch

from harness.agreement import Tolerance
from harness.inputs import normal
from harness.workload import Array

from ..registry import trade


def near_identity(count: int, n: int) -> Array:
    """Symmetric matrices whose eigenvalues lie between about 0.7 and 1.3."""
    noise = normal(count, n, n, scale=0.1 / math.sqrt(n))
    return torch.eye(n) + noise + noise.mT


@trade(
    """
let mut u = guess;
for _ in 0..10 {
    let slope = matmul(hessian, u[..., None])[..., 0] + linear;
    let next = clamp(u - rate * slope, -1, 1);
    if max(abs(next - u), axis = 1, keepdims = true) < 1e-3 { break; }
    u = next;
}
u
""",
    inputs=lambda B, N: dict(hessian=near_identity(B, N), linear=normal(B, N), guess=normal(B, N, scale=0.3), rate=0.9),
    size=dict(B=8192, N=80),  # Each robot plans 4 bounded controls over 20 steps, by projected gradients.
    tiny=dict(B=5, N=12),
    tolerance=Tolerance(1e-3, 2e-3),  # A problem at the threshold may stop one pass later.
)
def box_constrained_mpc(hessian: Array, linear: Array, guess: Array, rate: float) -> Any:
    u = guess
    for _ in range(10):
        following = (u - rate * ((hessian @ u[..., None])[..., 0] + linear)).clamp(-1, 1)
        u = torch.where((following - u).abs().amax(1, keepdim=True) < 1e-3, u, following)
    return u


@trade(
    """
let x = matmul(state, transpose(motion));
let p = matmul(matmul(motion, covariance), transpose(motion)) + process_noise;
let s = p[.., ..2, ..2] + sensor_noise;
let (a, b, c, d) = (s[.., 0, 0], s[.., 0, 1], s[.., 1, 0], s[.., 1, 1]);
let inverse = reshape(stack([d, -b, -c, a], axis = 1), [-1, 2, 2]) / (a * d - b * c)[.., None, None];
let gain = matmul(p[.., .., ..2], inverse);
state = x + matmul(gain, (measured - x[.., ..2])[..., None])[..., 0];
covariance = p - matmul(gain, p[.., ..2]);
""",
    inputs=lambda N: dict(
        state=normal(N, 4),
        covariance=near_identity(N, 4),
        measured=normal(N, 2),
        motion=torch.eye(4) + 0.1 * torch.eye(4).roll(2, 1).triu(),
        process_noise=0.01 * torch.eye(4),
        sensor_noise=0.5 * torch.eye(2),
    ),
    size=dict(N=2000),  # Each track has a position and a velocity in the plane.
    tiny=dict(N=7),
    tolerance=Tolerance(),
    assigns="state covariance",
)
def kalman_track_update(
    state: Array, covariance: Array, measured: Array, motion: Array, process_noise: Array, sensor_noise: Array
) -> Any:
    x, p = state @ motion.T, motion @ covariance @ motion.T + process_noise
    a, b, c, d = (p[:, :2, :2] + sensor_noise).flatten(1).unbind(1)
    gain = p[:, :, :2] @ (torch.stack([d, -b, -c, a], 1).view(-1, 2, 2) / (a * d - b * c)[:, None, None])
    state.copy_(x + (gain @ (measured - x[:, :2])[..., None])[..., 0])
    covariance.copy_(p - gain @ p[:, :2])
