"""Updates of many parameters at once."""

from functools import partial
from typing import Any

import torch

from harness.agreement import Tolerance
from harness.inputs import normal, uniform
from harness.workload import Array

from ..registry import kernel

Arrays = list[Array]


def block_shapes(H: int) -> list[tuple[int, ...]]:
    """The 12 parameters of a GPT-2 block."""
    return [(H,), (H,), (3 * H, H), (3 * H,), (H, H), (H,), (H,), (H,), (4 * H, H), (4 * H,), (H, 4 * H), (H,)]


def adamw_inputs(H: int, layers: int) -> dict[str, Any]:
    shapes = block_shapes(H) * layers
    return dict(lr=1e-3, b1=0.9, b2=0.95, eps=1e-8, wd=0.1, step=torch.tensor(10.0)) | dict(
        p=[normal(*shape) for shape in shapes],
        g=[normal(*shape) for shape in shapes],
        m=[normal(*shape, scale=0.1) for shape in shapes],
        v=[uniform(*shape, low=0.1) for shape in shapes],
    )


def fused_adamw(
    lr: float, b1: float, b2: float, eps: float, wd: float, step: Array, p: Arrays, g: Arrays, m: Arrays, v: Arrays
) -> None:
    # _fused_adamw_ fails under torch.compile, so a compiled optimiser takes the foreach path.
    if torch.compiler.is_compiling():
        torch._foreach_mul_(p, 1 - lr * wd)
        torch._foreach_lerp_(m, g, 1 - b1)
        torch._foreach_mul_(v, b2)
        torch._foreach_addcmul_(v, g, g, 1 - b2)
        denom = torch._foreach_add(torch._foreach_div(torch._foreach_sqrt(v), (1 - b2**step).sqrt()), eps)
        torch._foreach_addcdiv_(p, m, torch._foreach_mul(denom, (1 - b1**step) / -lr))
        return
    # This is what torch.optim.AdamW(fused=True) calls.
    options = dict(lr=lr, beta1=b1, beta2=b2, weight_decay=wd, eps=eps, amsgrad=False, maximize=False)
    torch._fused_adamw_(p, g, m, v, [], [step] * len(p), **options)


ADAMW = """
let (c1, c2) = (1 - pow(b1, step), 1 - pow(b2, step));
m = b1 * m + (1 - b1) * g;
v = b2 * v + (1 - b2) * g * g;
p = p * (1 - lr * wd) - lr / c1 * m / (sqrt(v) / sqrt(c2) + eps);
"""
adamw = partial(kernel, ADAMW, inputs=adamw_inputs, tolerance=Tolerance(1e-5, 1e-6), assigns="p m v")


@adamw(size=dict(H=2048, layers=1), tiny=dict(H=8, layers=1))
def adamw_12_tensors(**inputs: Any) -> Any:
    fused_adamw(**inputs)


@adamw(size=dict(H=768, layers=12), tiny=dict(H=8, layers=12))
def adamw_144_tensors(**inputs: Any) -> Any:
    fused_adamw(**inputs)


@kernel(
    "let total = norm(grads); grads *= minimum(max_norm / (total + 1e-6), 1); total",
    inputs=lambda H: dict(grads=[normal(*shape) for shape in block_shapes(H) * 4], max_norm=1.0),
    size=dict(H=2048),
    tiny=dict(H=8),
    tolerance=Tolerance(1e-3, 1e-9),
    assigns="grads",
)
def clip_grad_norm_48_tensors(grads: Arrays, max_norm: float) -> Any:
    # This is the body of clip_grad_norm_(foreach=True).
    total = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(grads)))
    torch._foreach_mul_(grads, (max_norm / (total + 1e-6)).clamp(max=1.0))
    return total
