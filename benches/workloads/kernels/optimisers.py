"""Updates of many parameters at once."""

from typing import Any

import torch

from harness.agreement import Tolerance
from harness.inputs import normal, uniform
from harness.workload import Array

from ..registry import kernel
from .unrolled import lines


def block_shapes(H: int) -> list[tuple[int, ...]]:
    """The 12 parameters of a GPT-2 block."""
    return [(H,), (H,), (3 * H, H), (3 * H,), (H, H), (H,), (H,), (H,), (4 * H, H), (4 * H,), (H, 4 * H), (H,)]


def adamw_inputs(H: int, layers: int) -> dict[str, Any]:
    out: dict[str, Any] = dict(lr=1e-3, b1=0.9, b2=0.95, eps=1e-8, wd=0.1, step=torch.tensor(10.0))
    for k, s in enumerate(block_shapes(H) * layers):
        out.update(
            {f"p{k}": normal(*s), f"g{k}": normal(*s), f"m{k}": normal(*s, scale=0.1), f"v{k}": uniform(*s, low=0.1)}
        )
    return out


def fused_adamw(lr: float, b1: float, b2: float, eps: float, wd: float, step: Array, t: dict[str, Array]) -> None:
    p, g, m, v = ([t[f"{c}{k}"] for k in range(len(t) // 4)] for c in "pgmv")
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


def adamw_text(tensors: int) -> str:
    def update(k: int) -> str:
        return (
            f"m{k} = b1 * m{k} + (1 - b1) * g{k}; v{k} = b2 * v{k} + (1 - b2) * g{k} * g{k}; "
            f"p{k} = p{k} * (1 - lr * wd) - lr / c1 * m{k} / (sqrt(v{k}) / sqrt(c2) + eps);"
        )

    return "let (c1, c2) = (1 - pow(b1, step), 1 - pow(b2, step));\n" + lines(tensors, update)


@kernel(
    adamw_text(12),
    inputs=adamw_inputs,
    size=dict(H=2048, layers=1),
    tiny=dict(H=8, layers=1),
    tolerance=Tolerance(1e-5, 1e-6),
    lacks="no tensor lists: text generated for each tensor, 16 tensors at most",
    assigns="p m v",
)
def adamw_12_tensors(lr: float, b1: float, b2: float, eps: float, wd: float, step: Array, **t: Array) -> Any:
    fused_adamw(lr, b1, b2, eps, wd, step, t)


@kernel(
    None,
    inputs=adamw_inputs,
    size=dict(H=768, layers=12),
    tiny=dict(H=8, layers=12),
    tolerance=Tolerance(1e-5, 1e-6),
    lacks="GPT-2 small's 144 block tensors are 576 arrays; the limit is 64, so it takes 9 or more calls",
    assigns="p m v",
)
def adamw_144_tensors(lr: float, b1: float, b2: float, eps: float, wd: float, step: Array, **t: Array) -> Any:
    fused_adamw(lr, b1, b2, eps, wd, step, t)


@kernel(
    "let total = sqrt(" + " + ".join(f"sum(g{k} * g{k})" for k in range(48)) + ");\n"
    "let c = minimum(max_norm / (total + 1e-6), 1);\n" + lines(48, lambda k: f"g{k} *= c;") + "total",
    inputs=lambda H: dict({f"g{k}": normal(*s) for k, s in enumerate(block_shapes(H) * 4)}, max_norm=1.0),
    size=dict(H=2048),
    tiny=dict(H=8),
    tolerance=Tolerance(1e-3, 1e-9),
    lacks="no tensor lists: text generated for each tensor, 64 tensors at most",
    assigns="g",
)
def clip_grad_norm_48_tensors(max_norm: float, **t: Array) -> Any:
    grads = list(t.values())  # the body of clip_grad_norm_(foreach=True)
    total = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(grads)))
    torch._foreach_mul_(grads, (max_norm / (total + 1e-6)).clamp(max=1.0))
    return total
