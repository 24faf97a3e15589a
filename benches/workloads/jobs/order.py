"""Top-k, sorting and quantiles."""

from typing import Any

import torch

from harness.agreement import Tolerance
from harness.inputs import normal, uniform
from harness.workload import Array, Form, Job, cupy, jax, jnp, whole

from ..pairs import PAIRS, keops, squared_distances
from ..registry import job


@job(
    "order",
    dict(m=16, n=256),
    dict(m=65536, n=256),
    tiny=dict(m=9, n=32),
    tolerance=Tolerance(outliers=1e-3),  # near ties
)
def expert_routing(m: int, n: int) -> Job:
    def route(softmax: Form, topk: Form, x: Array) -> Any:
        weights, experts = topk(softmax(x, -1), 8)
        return weights / weights.sum(-1, keepdims=True), experts

    program = "let (weights, experts) = topk(softmax(x), 8); "
    program += "(weights / sum(weights, axis = -1, keepdims = true), experts)"
    return Job(
        [program],
        dict(x=normal(m, n)),
        whole(lambda x: route(torch.softmax, torch.topk, x)),
        lambda x: route(jax.nn.softmax, jax.lax.top_k, x),
    )


@job(
    "order",
    dict(m=1, n=128256, k=50),
    dict(m=256, n=128256, k=50),
    dict(m=1, n=1 << 27, k=1000),
    tiny=dict(m=3, n=500, k=20),
    tolerance=Tolerance(outliers=0.01),  # ties
)
def top_k(m: int, n: int, k: int) -> Job:
    return Job(
        ["topk(abs(x), k)"],
        dict(x=normal(m, n), k=k),
        whole(lambda x, k: x.abs().topk(k)),
        lambda x, k: jax.lax.top_k(abs(x), k),
        static=("k",),
    )


@job(
    "order",
    dict(m=1, n=128256),
    dict(m=64, n=128256),
    tiny=dict(m=8, n=500),
    tolerance=Tolerance(outliers=0.04),  # a draw at the edge of a token
)
def nucleus_sample(m: int, n: int) -> Job:
    def in_torch(x: Array, u: Array) -> Any:
        p, token = x.softmax(-1).sort(descending=True)
        total = (p * (p.cumsum(-1) - p < 0.9)).cumsum(-1)
        return token.gather(-1, (total < u * total[:, -1:]).sum(-1, keepdim=True))

    def in_token_order(x: Array, u: Array) -> Any:
        """The program draws from the same distribution as the peers, but it does not sort the tokens."""
        p, token = x.softmax(-1).sort(descending=True)
        total = torch.zeros_like(p).scatter_(-1, token, p * (p.cumsum(-1) - p < 0.9)).cumsum(-1)
        return (total < u * total[:, -1:]).sum(-1, keepdim=True)

    def in_jax(x: Array, u: Array) -> Any:
        token = jnp.argsort(x, descending=True)
        p = jnp.take_along_axis(jax.nn.softmax(x), token, -1)
        total = (p * (p.cumsum(-1) - p < 0.9)).cumsum(-1)
        return jnp.take_along_axis(token, (total < u * total[:, -1:]).sum(-1, keepdims=True), -1)

    program = """let p = softmax(x);
        let least = quantile(x, 0.1, weights = p, axis = -1, keepdims = true);
        let total = cumsum(if x >= least { p } else { 0.0 }, axis = -1);
        sum(total < u * total[.., -1..], axis = -1, keepdims = true)"""
    return Job(
        [program], dict(x=normal(m, n, scale=3.0), u=uniform(m, 1)), whole(in_torch), in_jax, reference=in_token_order
    )


@job(
    "order",
    dict(m=1024, n=1024),
    dict(m=16384, n=65536),
    tiny=dict(m=10, n=70),
    tolerance=Tolerance(outliers=1e-3),  # near ties
)
def nearest_neighbours(m: int, n: int) -> Job:
    nearest = keops("SqDist(p, q)", ["p=Vi(3)", "q=Vj(3)"], reduction_op="ArgKMin", opt_arg=10)
    return Job(
        [PAIRS + "let (_, nearest) = topk(d2, 10, largest = false); nearest"],
        dict(p=normal(m, 3), q=normal(n, 3)),
        whole(lambda p, q: squared_distances(p, q).topk(10, largest=False).indices),
        lambda p, q: jax.lax.top_k(-squared_distances(p, q), 10)[1],
        {"keops": nearest},
    )


@job(
    "order",
    dict(m=1, n=4096),
    dict(m=1 << 20, n=32),
    dict(m=32768, n=1024),
    dict(m=1, n=1 << 26),
    tiny=dict(m=3, n=100),
)
def sort(m: int, n: int) -> Job:
    def in_cupy(x: Array) -> Any:
        return cupy.sort(x[0] if m == 1 else x)

    return Job(
        ["sort(x)"], dict(x=normal(m, n)), whole(lambda x: x.sort().values), lambda x: x.sort(), {"cupy": in_cupy}
    )


@job("order", dict(m=131072, n=255), dict(m=1, n=(1 << 26) + 1), tiny=dict(m=3, n=101))
def median_deviation(m: int, n: int) -> Job:
    def in_torch(x: Array) -> Any:
        median = (lambda a: a.median().view(1, 1)) if m == 1 else (lambda a: a.median(-1, keepdim=True).values)
        return median((x - median(x)).abs())

    program = "median(abs(x - median(x, axis = -1, keepdims = true)), axis = -1, keepdims = true)"
    return Job(
        [program],
        dict(x=normal(m, n)),
        whole(in_torch),
        lambda x: jnp.median(abs(x - jnp.median(x, -1, keepdims=True)), -1, keepdims=True),
    )
