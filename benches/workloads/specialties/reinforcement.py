"""Reinforcement learning."""

import math
from typing import Any

import torch
import torch.nn.functional as F

from harness.agreement import Tolerance
from harness.inputs import normal, uniform
from harness.workload import Array

from ..registry import specialty


@specialty(
    """
let going = gamma * (!done) as f32;
let delta = reward + going * value[1..] - value[..-1];
let chain = |(a1, b1), (a2, b2)| (a1 * a2, b1 * a2 + b2);
let (_, backwards) = scan((flip(going * decay, axis = 0), flip(delta, axis = 0)), (1.0, 0.0), chain, axis = 0);
let advantage = flip(backwards, axis = 0);
((advantage - mean(advantage)) / (std(advantage, ddof = 1) + 1e-8), advantage + value[..-1])
""",
    inputs=lambda T, E: dict(
        reward=normal(T, E), value=normal(T + 1, E), done=uniform(T, E) < 0.05, gamma=0.99, decay=0.95
    ),
    size=dict(T=16, E=4096),
    tiny=dict(T=6, E=9),
    tolerance=Tolerance(),
)
def generalised_advantage(reward: Array, value: Array, done: Array, gamma: float, decay: float) -> Any:
    going = gamma * (~done).float()
    delta = reward + going * value[1:] - value[:-1]
    steps = [delta[-1]]
    for t in reversed(range(len(reward) - 1)):
        steps.append(delta[t] + decay * going[t] * steps[-1])
    advantage = torch.stack(steps[::-1])
    return (advantage - advantage.mean()) / (advantage.std() + 1e-8), advantage + value[:-1]


@specialty(
    """
let log_p = sum(-0.5 * pow((action - mu) / exp(log_std), 2) - log_std - 0.5 * log(2 * PI), axis = 1);
let ratio = exp(log_p - old_log_p);
let policy = -mean(minimum(ratio * advantage, clamp(ratio, 0.8, 1.2) * advantage));
(policy + 0.5 * mean(pow(value - target, 2)), mean(ratio - 1 - (log_p - old_log_p)))
""",
    inputs=lambda B, A: dict(
        action=normal(B, A, scale=0.3),
        mu=normal(B, A, scale=0.3),
        log_std=normal(A, scale=0.05),
        old_log_p=normal(B, scale=0.1, shift=-A),
        advantage=normal(B),
        value=normal(B),
        target=normal(B),
    ),
    size=dict(B=24576, A=12),
    tiny=dict(B=30, A=3),
    tolerance=Tolerance(),
)
def ppo_loss(
    action: Array, mu: Array, log_std: Array, old_log_p: Array, advantage: Array, value: Array, target: Array
) -> Any:
    log_p = (-0.5 * ((action - mu) / log_std.exp()).square() - log_std - 0.5 * math.log(2 * math.pi)).sum(1)
    ratio = (log_p - old_log_p).exp()
    policy = -(ratio * advantage).minimum(ratio.clamp(0.8, 1.2) * advantage).mean()
    return policy + 0.5 * F.mse_loss(value, target), (ratio - 1 - (log_p - old_log_p)).mean()
