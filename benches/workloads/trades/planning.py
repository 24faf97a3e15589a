"""Game trees and vehicle routes."""

import math
from typing import Any

import torch

from harness.agreement import Tolerance
from harness.inputs import below, i32, normal, uniform
from harness.workload import Array

from ..registry import trade


def street_distances(cities: int) -> Array:
    """The distances are whole numbers, so that every form breaks a tie in the same way."""
    place = below(10_000, cities, 2)
    return (place[:, None] - place).abs().sum(-1).int()


@trade(
    """
let game = arange(size(node));
let (n, total) = (visits[game, node], value[game, node]);
let bonus = exploration * prior[game, node] * sqrt(1 + sum(n, axis = 1, keepdims = true) as f32) / (1 + n);
let action = argmax(if legal { total / maximum(n, 1) + bonus } else { -INF }, axis = 1);
visits[game, node, action] += 1;
value[game, node, action] -= 1;
action
""",
    inputs=lambda G, N, A: dict(
        visits=below(20, G, N, A, dtype=i32),
        value=normal(G, N, A),
        prior=uniform(G, N, A, high=2 / A),
        node=below(N, G),
        legal=uniform(G, A) < 0.7,
        exploration=1.25,
    ),
    size=dict(G=256, N=64, A=362),  # Each game of Go descends one level, and leaves a virtual loss on its edge.
    tiny=dict(G=5, N=3, A=10),
    tolerance=Tolerance(),
    assigns="visits value",
    touched=lambda legal, node, **_: 13 * legal.numel() + 24 * len(node),
    fills=dict(visits="below:20", prior="uniform", node="below:{N}"),
)
def tree_search_select(visits: Array, value: Array, prior: Array, node: Array, legal: Array, exploration: float) -> Any:
    game = torch.arange(len(node), device=node.device)
    n, total = visits[game, node], value[game, node]
    bonus = exploration * prior[game, node] * (1 + n.sum(1, keepdim=True)).sqrt() / (1 + n)
    action = torch.where(legal, total / n.clamp(min=1) + bonus, -math.inf).argmax(1)
    visits[game, node, action] += 1
    value[game, node, action] -= 1
    return action


@trade(
    """
let [count, n] = shape(tours);
let (k, next) = (arange(n), roll(tours, -1, axis = 1));
let edge = distance[tours, next];
let joined = distance[tours[..., None], tours[.., None]] + distance[next[..., None], next[.., None]];
let change = if k[.., None] < k { joined - edge[..., None] - edge[.., None] } else { 0 };
let change = reshape(change, [count, -1]);
let best = argmin(change, axis = 1, keepdims = true);
let (i, j) = (best / n, best % n);
(take_along_axis(tours, if i < k && k <= j { i + 1 + j - k } else { k }, axis = 1), min(change, axis = 1))
""",
    inputs=lambda B, N: dict(tours=uniform(B, N).argsort(1).int(), distance=street_distances(N)),
    size=dict(B=2048, N=200),  # Each tour of a population makes its best move.
    tiny=dict(B=4, N=9),
    tolerance=Tolerance(),
    fills=dict(tours="below:{N}", distance="below:20000"),
)
def two_opt_move(tours: Array, distance: Array) -> Any:
    n = tours.shape[1]
    k, following = torch.arange(n, device=tours.device), tours.roll(-1, 1)
    edge = distance[tours, following]
    joined = distance[tours[..., None], tours[:, None]] + distance[following[..., None], following[:, None]]
    change, best = torch.where(k[:, None] < k, joined - edge[..., None] - edge[:, None], 0).flatten(1).min(1)
    i, j = best[:, None] // n, best[:, None] % n
    return tours.gather(1, torch.where((i < k) & (k <= j), i + 1 + j - k, k)), change
