"""Choosing the next token from the logits."""

from typing import Any

import torch

from harness.agreement import Tolerance
from harness.inputs import below, normal, uniform
from harness.workload import Array

from ..registry import kernel


def sampling_inputs(B: int, V: int, **more: Any) -> dict[str, Any]:
    return dict(logits=normal(B, V, scale=3.0), noise=-uniform(B, V, low=1e-9, high=0.999999).log(), **more)


@kernel(
    "topk(logits, k)",
    inputs=lambda B, V, k: dict(logits=normal(B, V, scale=3.0), k=k),
    size=dict(B=32, V=128256, k=50),
    tiny=dict(B=3, V=500, k=20),
    tolerance=Tolerance(0, 0),
)
def topk_logits(logits: Array, k: int) -> Any:
    return tuple(logits.topk(k))


@kernel(
    """
let (values, ids) = topk(logits, k);
let choice = argmax(values - log(take_along_axis(noise, ids)), axis = -1, keepdims = true);
take_along_axis(ids, choice)[.., 0]
""",
    inputs=lambda B, V: sampling_inputs(B, V, k=50),
    size=dict(B=32, V=128256),
    tiny=dict(B=8, V=500),
    tolerance=Tolerance(0, 0, outliers=0.04),
)
def top_k_sample(logits: Array, noise: Array, k: int) -> Any:
    values, ids = logits.topk(k)
    return ids.gather(-1, (values.softmax(-1) / noise.gather(-1, ids)).argmax(-1, keepdim=True))[:, 0]


@kernel(
    """
let probs = softmax(logits);
let least = quantile(logits, 1 - p, weights = probs, axis = -1, keepdims = true);
argmax(if logits >= least { probs / noise } else { 0 }, axis = -1)
""",
    inputs=lambda B, V: sampling_inputs(B, V, p=0.9),
    size=dict(B=32, V=128256),
    tiny=dict(B=8, V=500),
    tolerance=Tolerance(0, 0, outliers=0.04),
)
def top_p_sample(logits: Array, noise: Array, p: float) -> Any:
    probs, ids = logits.softmax(-1).sort(-1, descending=True)
    probs = probs.masked_fill(probs.cumsum(-1) - probs >= p, 0)
    return ids.gather(-1, (probs / noise.gather(-1, ids)).argmax(-1, keepdim=True))[:, 0]


@kernel(
    """
let row = arange(size(logits, axis = 0))[.., None];
let seen = logits[row, history];
logits[row, history] = if seen < 0 { seen * penalty } else { seen / penalty };
""",
    # A penalty near 1 keeps the logits finite over thousands of calls.
    inputs=lambda B, V, L: dict(logits=normal(B, V, scale=3.0), history=below(V, B, L), penalty=1.0001),
    size=dict(B=32, V=128256, L=2048),
    tiny=dict(B=3, V=200, L=30),
    tolerance=Tolerance(1e-6, 1e-7),
    assigns="logits",
    touched=lambda logits, history, **_: history.nbytes + 2 * history.numel() * logits.element_size(),
)
def repetition_penalty(logits: Array, history: Array, penalty: float) -> Any:
    seen = logits.gather(1, history)
    logits.scatter_(1, history, torch.where(seen < 0, seen * penalty, seen / penalty))
