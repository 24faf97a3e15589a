"""Econometrics, Bayesian inference and epidemic forecasts."""

import math
from typing import Any

import torch

from harness.agreement import Tolerance
from harness.inputs import below, i32, normal, uniform
from harness.workload import Array

from ..registry import trade


@trade(
    """
let offsets = pad(cumsum(options), [1, 0]);
let log_p = log_softmax(matmul(attributes, taste), segments = offsets);
let loss = -mean(log_p[offsets[..-1] + chosen]);
(loss, grad(loss, taste))
""",
    inputs=lambda N, K: dict(
        attributes=normal(6 * N, K),
        options=2 + torch.randperm(N) % 9,
        chosen=below(2, N),
        taste=normal(K, scale=0.3),
    ),
    size=dict(N=900_000, K=16),  # Each trip has 2 to 10 routes, and a multiple of 9 trips has 6 on average.
    tiny=dict(N=18, K=3),
    tolerance=Tolerance(),
    fills=dict(options="below:12", chosen="below:2"),
)
def conditional_logit_gradient(attributes: Array, options: Array, chosen: Array, taste: Array) -> Any:
    trip = torch.repeat_interleave(options, output_size=len(attributes))
    taken = options.cumsum(0) - options + chosen

    def loss_of(taste: Array) -> Array:
        utility = attributes @ taste
        top = utility.new_full(options.shape, -math.inf).scatter_reduce(0, trip, utility.detach(), "amax")
        total = torch.zeros_like(top).index_add(0, trip, (utility - top[trip]).exp())
        return (top + total.log() - utility[taken]).mean()

    slope, loss = torch.func.grad_and_value(loss_of)(taste)
    return loss, slope


@trade(
    """
let energy = |q| {
    let (mu, log_tau, z) = (q[.., ..1], q[.., 1..2], q[.., 2..]);
    let misfit = (effect - mu - exp(log_tau) * z) / error;
    0.5 * (sum(q * q, axis = 1) + sum(misfit * misfit, axis = 1))
};
let (mut q, mut p) = (position, momentum);
for _ in 0..steps {
    q += 0.5 * dt * p;
    p -= dt * grad(sum(energy(q)), q);
    q += 0.5 * dt * p;
}
let gain = energy(position) - energy(q) + 0.5 * sum(momentum * momentum - p * p, axis = 1);
if (log(chance) < gain)[.., None] { q } else { position }
""",
    inputs=lambda C, J: dict(
        position=normal(C, J + 2, scale=0.5),
        momentum=normal(C, J + 2),
        chance=uniform(C),
        effect=normal(J),
        error=uniform(J, low=1, high=2),
        dt=0.05,
        steps=6,
    ),
    size=dict(C=1024, J=8),  # Each chain samples the model of the eight schools.
    tiny=dict(C=6, J=3),
    tolerance=Tolerance(outliers=2e-3),  # A draw at the threshold changes a whole chain.
    fills=dict(chance="uniform", error="uniform"),
)
def hamiltonian_monte_carlo(
    position: Array, momentum: Array, chance: Array, effect: Array, error: Array, dt: float, steps: int
) -> Any:
    def energy(q: Array) -> Array:
        misfit = (effect - q[:, :1] - q[:, 1:2].exp() * q[:, 2:]) / error
        return 0.5 * (q.square().sum(1) + misfit.square().sum(1))

    q, p = position, momentum
    for _ in range(steps):
        q = q + 0.5 * dt * p
        p = p - dt * torch.func.grad(lambda q: energy(q).sum())(q)
        q = q + 0.5 * dt * p
    gain = energy(position) - energy(q) + 0.5 * (momentum.square() - p.square()).sum(1)
    return torch.where((chance.log() < gain)[:, None], q, position)


@trade(
    """
let weight = softmax(-0.5 * sum(pow((particles[.., ..2] - observed) / spread, 2), axis = 1));
let count = size(weight);
let parent = searchsorted(cumsum(weight), (arange(count) as f32 + jitter) / count);
(particles[minimum(parent, count - 1)], matmul(weight, particles), 1 / sum(weight * weight))
""",
    inputs=lambda N: dict(particles=normal(N, 4), observed=normal(2), spread=0.7, jitter=0.37),
    size=dict(N=8192),
    tiny=dict(N=40),
    tolerance=Tolerance(outliers=2e-2),  # Rounding in the running sum moves some draws to the next parent.
)
def particle_resample(particles: Array, observed: Array, spread: float, jitter: float) -> Any:
    weight = (-0.5 * ((particles[:, :2] - observed) / spread).square().sum(1)).softmax(0)
    count = len(weight)
    parent = torch.searchsorted(weight.cumsum(0), (torch.arange(count, device=weight.device) + jitter) / count)
    return particles[parent.clamp(max=count - 1)], weight @ particles, 1 / weight.square().sum()


@trade(
    """
let incidence = sum(windows(cases, 7, step = 7), axis = -1) as f32 / population[.., None] * 1e5;
(quantile(incidence, levels, axis = 0), mean((max(incidence, axis = 2) > alert) as f32, axis = 0))
""",
    inputs=lambda M, R, D: dict(
        cases=below(200, M, R, D, dtype=i32),
        population=uniform(R, low=1e5, high=1e6),
        levels=torch.tensor([0.025, 0.1, 0.25, 0.5, 0.75, 0.9, 0.975]),
        alert=200.0,
    ),
    size=dict(M=1000, R=3143, D=28),  # An ensemble forecasts four weeks for each county of the United States.
    tiny=dict(M=11, R=4, D=14),
    tolerance=Tolerance(1e-3, 2e-3),  # One member at the threshold moves a probability by 0.001.
    fills=dict(cases="below:200", population="uniform", levels="below:2"),
)
def epidemic_forecast_bands(cases: Array, population: Array, levels: Array, alert: float) -> Any:
    incidence = cases.unfold(2, 7, 7).sum(-1).float() / population[:, None] * 1e5
    return incidence.quantile(levels, 0), (incidence.amax(2) > alert).float().mean(0)
