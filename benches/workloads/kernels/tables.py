"""Queries, windows and statistics of data frames."""

from typing import Any

import torch

from harness.agreement import Tolerance
from harness.inputs import below, f64, i32, normal, u8, uniform
from harness.workload import Array

from ..registry import kernel


def lineitem_inputs(N: int) -> dict[str, Any]:
    return dict(
        ship=below(2526, N, dtype=i32),
        qty=below(51, N, low=1).double(),
        price=uniform(N, dtype=f64, low=900, high=105000),
        disc=below(11, N).double() / 100,
        tax=below(9, N).double() / 100,
        flag=below(3, N, dtype=u8),
        status=below(2, N, dtype=u8),
    )


@kernel(
    """
let key = flag * 2 + status;
let keep = ship <= 2436;
let total = |v| bincount(key, length = 6, weights = if keep { v } else { 0 });
let n = total(1.0 as f64);
let net = price * (1 - disc);
(total(qty), total(price), total(net), total(net * (1 + tax)), total(qty) / n, total(price) / n, total(disc) / n, n)
""",
    inputs=lineitem_inputs,
    size=dict(N=24_000_000),  # scale factor 4
    tiny=dict(N=500),
    tolerance=Tolerance(1e-9, 0),
    waits_for_host=True,
)
def tpch_q1(ship: Array, qty: Array, price: Array, disc: Array, tax: Array, flag: Array, status: Array) -> Any:
    key = torch.where(ship <= 2436, flag * 2 + status, 6).long()

    def total(v: Array) -> Any:
        return torch.bincount(key, v, 7)[:6]

    n, net, q, p = torch.bincount(key, minlength=7)[:6].double(), price * (1 - disc), total(qty), total(price)
    return q, p, total(net), total(net * (1 + tax)), q / n, p / n, total(disc) / n, n


@kernel(
    """
let w = windows(x, window);
(mean(w, axis = 1), std(w, axis = 1, ddof = 1))
""",
    inputs=lambda N, W: dict(x=normal(N, shift=100.0), window=W),
    size=dict(N=20_000_000, W=60),
    tiny=dict(N=300, W=20),
    tolerance=Tolerance(1e-3, 1e-4),
)
def rolling_mean_std(x: Array, window: int) -> Any:
    std, mean = torch.std_mean(x.unfold(0, window, 1), 1)
    return mean, std


def keyed_inputs(N: int, G: int) -> dict[str, Any]:
    return dict(key=below(G, N), v=normal(N), groups=G)


MIN_MAX = """
(min(v, groups = key, length = groups, initial = INF), max(v, groups = key, length = groups, initial = -INF))
"""


def min_max(key: Array, v: Array, groups: int) -> Any:
    return (
        v.new_full((groups,), torch.inf).scatter_reduce_(0, key, v, "amin"),
        v.new_full((groups,), -torch.inf).scatter_reduce_(0, key, v, "amax"),
    )


@kernel(
    MIN_MAX,
    inputs=keyed_inputs,
    size=dict(N=50_000_000, G=100),
    tiny=dict(N=300, G=7),
    tolerance=Tolerance(0, 0),
)
def groupby_min_max_100(key: Array, v: Array, groups: int) -> Any:
    return min_max(key, v, groups)


@kernel(
    MIN_MAX,
    inputs=keyed_inputs,
    size=dict(N=50_000_000, G=1_000_000),
    tiny=dict(N=300, G=70),
    tolerance=Tolerance(0, 0),
)
def groupby_min_max_1m(key: Array, v: Array, groups: int) -> Any:
    return min_max(key, v, groups)


@kernel(
    "quantile(x, q, axis = 1)",
    inputs=lambda R, N: dict(x=normal(R, N), q=torch.tensor([0.25, 0.5, 0.99])),
    size=dict(R=16, N=1_000_000),
    tiny=dict(R=3, N=101),
    tolerance=Tolerance(1e-5, 1e-6),
)
def median_quantiles(x: Array, q: Array) -> Any:
    return torch.quantile(x, q, dim=1)
