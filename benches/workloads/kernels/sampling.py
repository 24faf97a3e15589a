"""Choosing the next token from the logits."""

from typing import Any

import torch

from harness.agreement import Tolerance
from harness.inputs import below, normal, uniform
from harness.workload import Array

from ..registry import kernel
from .unrolled import lines


def sampling_inputs(B: int, V: int, **more: Any) -> dict[str, Any]:
    return dict(logits=normal(B, V, scale=3.0), noise=-uniform(B, V, low=1e-9, high=0.999999).log(), **more)


def bisection(rounds: int, keep_low: str) -> str:
    return (
        f"let step = |lo, hi| {{ let mid = 0.5 * (lo + hi); let up = {keep_low}; "
        "(if up { mid } else { lo }, if up { hi } else { mid }) };\n"
        + lines(rounds, lambda k: "let (lo, hi) = step(lo, hi);")
    )


@kernel(
    None,
    inputs=lambda B, V, k: dict(logits=normal(B, V, scale=3.0), k=k),
    size=dict(B=32, V=128256, k=50),
    tiny=dict(B=3, V=500, k=20),
    tolerance=Tolerance(0, 0),
    lacks="no topk or sort; 50 written-out argmax rounds are 50 sweeps, and k could not be an argument",
)
def topk_logits(logits: Array, k: int) -> Any:
    return tuple(logits.topk(k))


@kernel(
    """
let (lo, hi) = (min(logits, axis = -1, keepdims = true), max(logits, axis = -1, keepdims = true));
"""
    + bisection(26, "sum((logits >= mid) as f32, axis = -1, keepdims = true) >= k")
    + "argmax(if logits >= lo { logits - log(noise) } else { -INF }, axis = -1)",
    inputs=lambda B, V: sampling_inputs(B, V, k=50),
    size=dict(B=32, V=128256),
    tiny=dict(B=8, V=500),
    tolerance=Tolerance(0, 0, outliers=0.04),
    lacks="no topk or loop: 26 bisection sweeps written out",
)
def top_k_sample(logits: Array, noise: Array, k: int) -> Any:
    values, ids = logits.topk(k)
    return ids.gather(-1, (values.softmax(-1) / noise.gather(-1, ids)).argmax(-1, keepdim=True))[:, 0]


@kernel(
    """
let probs = softmax(logits);
let hi = max(logits, axis = -1, keepdims = true);
let lo = hi - 32;
"""
    + bisection(26, "sum(if logits >= mid { probs } else { 0 }, axis = -1, keepdims = true) >= p")
    + "argmax(if logits >= lo { probs / noise } else { 0 }, axis = -1)",
    inputs=lambda B, V: sampling_inputs(B, V, p=0.9),
    size=dict(B=32, V=128256),
    tiny=dict(B=8, V=500),
    tolerance=Tolerance(0, 0, outliers=0.04),
    lacks="no sort or loop: 26 bisection sweeps written out",
)
def top_p_sample(logits: Array, noise: Array, p: float) -> Any:
    probs, ids = logits.softmax(-1).sort(-1, descending=True)
    probs = probs.masked_fill(probs.cumsum(-1) - probs >= p, 0)
    return ids.gather(-1, (probs / noise.gather(-1, ids)).argmax(-1, keepdim=True))[:, 0]


@kernel(
    """
let (b, v) = (size(logits, axis = 0), size(logits, axis = 1));
let seen = reshape(bincount(history + v * arange(b)[.., None], length = b * v), [b, v]) > 0;
logits = if !seen { logits } else if logits < 0 { logits * penalty } else { logits / penalty };
""",
    # A penalty near 1 keeps the logits finite over thousands of calls.
    inputs=lambda B, V, L: dict(logits=normal(B, V, scale=3.0), history=below(V, B, L), penalty=1.0001),
    size=dict(B=32, V=128256, L=2048),
    tiny=dict(B=3, V=200, L=30),
    tolerance=Tolerance(1e-6, 1e-7),
    lacks="no scatter: a dense batch x vocab bincount and a rewrite of every logit",
    assigns="logits",
    touched=lambda logits, history, **_: history.nbytes + 2 * history.numel() * logits.element_size(),
)
def repetition_penalty(logits: Array, history: Array, penalty: float) -> Any:
    seen = logits.gather(1, history)
    logits.scatter_(1, history, torch.where(seen < 0, seen * penalty, seen / penalty))
