"""Pricing and trading."""

import math
from typing import Any

import torch

from harness.agreement import Tolerance
from harness.inputs import below, f64, normal, uniform
from harness.workload import Array

from ..registry import application


@application(
    """
let dt = years / shape(z)[1];
let path = spot * exp(cumsum((rate - 0.5 * vol * vol) * dt + vol * sqrt(dt) * z, axis = 1));
let alive = max(path, axis = 1) < barrier;
let payoff = exp(-rate * years) * if alive { relu(mean(path, axis = 1) - strike) } else { 0 };
(mean(payoff), std(payoff, ddof = 1))
""",
    inputs=lambda P, T: dict(z=normal(P, T), spot=100.0, strike=95.0, barrier=140.0, rate=0.03, vol=0.2, years=1.0),
    size=dict(P=1 << 18, T=252),
    tiny=dict(P=40, T=12),
    tolerance=Tolerance(),
)
def asian_barrier_option(
    z: Array, spot: float, strike: float, barrier: float, rate: float, vol: float, years: float
) -> Any:
    dt = years / z.shape[1]
    path = spot * ((rate - 0.5 * vol * vol) * dt + vol * math.sqrt(dt) * z).cumsum(1).exp()
    payoff = math.exp(-rate * years) * torch.where(path.amax(1) < barrier, (path.mean(1) - strike).relu(), 0)
    return payoff.mean(), payoff.std()


@application(
    """
let ahead = cumsum(quantity, axis = 1, exclusive = true);
let fill = clamp(order[.., None] - ahead, 0, quantity);
let filled = sum(fill, axis = 1);
(filled, sum(fill * price, axis = 1) / filled, count_nonzero(fill, axis = 1))
""",
    inputs=lambda S, L: dict(
        price=100 + uniform(S, L, dtype=f64).cumsum(1), quantity=below(500, S, L, low=1), order=below(4000, S, low=1)
    ),
    size=dict(S=500, L=20),  # a market order against the book of each symbol
    tiny=dict(S=5, L=20),
    tolerance=Tolerance(),
    fills=dict(price="uniform"),
)
def order_book_sweep(price: Array, quantity: Array, order: Array) -> Any:
    ahead = quantity.cumsum(1) - quantity
    fill = (order[:, None] - ahead).clamp(min=0).minimum(quantity)
    filled = fill.sum(1)
    return filled, (fill * price).sum(1) / filled, fill.count_nonzero(1)
