"""Layers and losses of training, as Liger writes them by hand."""

from typing import Any

import torch
import torch.nn.functional as F

from harness.agreement import Tolerance
from harness.inputs import below, bf16, f32, normal, uniform
from harness.workload import Array

from ..registry import kernel

aten = torch.ops.aten


@kernel(
    "rms_norm(x, eps = eps) * w",
    inputs=lambda T, H: dict(x=normal(T, H, dtype=bf16), w=normal(H, dtype=bf16), eps=1e-6),
    size=dict(T=8192, H=4096),
    tiny=dict(T=9, H=96),
    tolerance=Tolerance(2e-2, 2e-2),
)
def rmsnorm_fwd(x: Array, w: Array, eps: float) -> Any:
    return F.rms_norm(x, w.shape, w, eps)


def rmsnorm_bwd_inputs(T: int, H: int) -> dict[str, Any]:
    x = normal(T, H, dtype=bf16)
    return dict(
        dy=normal(T, H, dtype=bf16),
        x=x,
        w=normal(H, dtype=bf16),
        rstd=(x.float().square().mean(-1, keepdim=True) + 1e-6).rsqrt(),
    )


@kernel(
    """
let xh = x * rstd;
let g = dy * w;
let dx = (g - xh * mean(g * xh, axis = -1, keepdims = true)) * rstd;
(dx as bf16, sum(dy * xh, axis = 0) as bf16)
""",
    inputs=rmsnorm_bwd_inputs,
    size=dict(T=8192, H=4096),
    tiny=dict(T=9, H=96),
    tolerance=Tolerance(2e-2, 5e-2),
)
def rmsnorm_bwd(dy: Array, x: Array, w: Array, rstd: Array) -> Any:
    if x.device.type != "cpu" and hasattr(
        aten, "_fused_rms_norm_backward"
    ):  # what autograd runs for F.rms_norm on CUDA
        return aten._fused_rms_norm_backward(dy, x, [x.shape[-1]], rstd, w, [True, True])
    xh, g = x.float() * rstd, dy.float() * w.float()
    return ((g - xh * (g * xh).mean(-1, keepdim=True)) * rstd).to(x.dtype), (dy * xh).sum(0).to(w.dtype)


def layernorm_bwd_inputs(T: int, H: int) -> dict[str, Any]:
    x = normal(T, H, dtype=bf16)
    var, mu = torch.var_mean(x.float(), -1, correction=0, keepdim=True)
    return dict(dy=normal(T, H, dtype=bf16), x=x, w=normal(H, dtype=bf16), mu=mu, rstd=(var + 1e-5).rsqrt())


@kernel(
    """
let xh = (x - mu) * rstd;
let g = dy * w;
let dx = (g - mean(g, axis = -1, keepdims = true) - xh * mean(g * xh, axis = -1, keepdims = true)) * rstd;
(dx as bf16, sum(dy * xh, axis = 0) as bf16, sum(dy, axis = 0))
""",
    inputs=layernorm_bwd_inputs,
    size=dict(T=8192, H=4096),
    tiny=dict(T=9, H=96),
    tolerance=Tolerance(2e-2, 5e-2),
)
def layernorm_bwd(dy: Array, x: Array, w: Array, mu: Array, rstd: Array) -> Any:
    if x.device.type == "cpu":  # the CPU op wants its statistics in the weight's dtype
        out = aten.native_layer_norm_backward(
            dy.float(), x.float(), [x.shape[-1]], mu, rstd, w.float(), w.float(), [True] * 3
        )
        return tuple(t.to(x.dtype) for t in out)
    return aten.native_layer_norm_backward(dy, x, [x.shape[-1]], mu, rstd, w, w, [True] * 3)


@kernel(
    """
let shape = [size(x, axis = 0), size(x, axis = 1), size(x, axis = 2), size(x, axis = 3)];
let y = reshape(layer_norm(reshape(x, [size(x, axis = 0), groups, -1])), shape);
silu(y * w[.., None, None] + b[.., None, None])
""",
    inputs=lambda N, C, S, G: dict(
        x=normal(N, C, S, S, dtype=bf16), w=normal(C, dtype=bf16), b=normal(C, dtype=bf16), groups=G
    ),
    size=dict(N=16, C=320, S=128, G=32),  # SDXL UNet, first level
    tiny=dict(N=2, C=12, S=5, G=4),
    tolerance=Tolerance(3e-2, 3e-2),
)
def groupnorm_silu_fwd(x: Array, w: Array, b: Array, groups: int) -> Any:
    return F.silu(F.group_norm(x, groups, w, b))


def rope_inputs(B: int, T: int, HQ: int, HK: int, D: int) -> dict[str, Any]:
    angle = uniform(T, D // 2, high=6.28).repeat(1, 2)
    return dict(
        q=normal(B, T, HQ, D, dtype=bf16).transpose(1, 2),
        k=normal(B, T, HK, D, dtype=bf16).transpose(1, 2),
        cos=angle.cos().to(bf16),
        sin=angle.sin().to(bf16),
    )


@kernel(
    """
let h = size(q, axis = -1) / 2;
let rope = |x| x * cos + concatenate([-x[.., .., .., h..], x[.., .., .., ..h]], axis = -1) * sin;
(rope(q), rope(k))
""",
    inputs=rope_inputs,  # transposed views, as in Hugging Face
    size=dict(B=2, T=4096, HQ=32, HK=8, D=128),
    tiny=dict(B=2, T=5, HQ=4, HK=2, D=16),
    tolerance=Tolerance(2e-2, 4e-2),
)
def rope_qk(q: Array, k: Array, cos: Array, sin: Array) -> Any:
    def rope(x: Array) -> Any:
        a, b = x.chunk(2, -1)
        return x * cos + torch.cat((-b, a), -1) * sin

    return rope(q), rope(k)


def swiglu_inputs(T: int, N: int) -> dict[str, Any]:
    return dict(dy=normal(T, N, dtype=bf16), a=normal(T, N, dtype=bf16), b=normal(T, N, dtype=bf16))


@kernel(
    "let s = sigmoid(a); (dy * b * s * (1 + a * (1 - s)), dy * a * s)",
    inputs=swiglu_inputs,
    size=dict(T=8192, N=14336),
    tiny=dict(T=7, N=40),
    tolerance=Tolerance(2e-2, 2e-2),
)
def swiglu_bwd(dy: Array, a: Array, b: Array) -> Any:
    return aten.silu_backward(dy * b, a), dy * F.silu(a)


def cross_entropy_inputs(T: int, V: int) -> dict[str, Any]:
    return dict(logits=normal(T, V, dtype=bf16, scale=2.0), target=below(V, T).masked_fill(uniform(T) < 0.2, -100))


@kernel(
    """
let t = target[.., None];
let valid = t != -100;
let n = sum(valid) as f32;
let x = logits as f32;
let lse = logsumexp(x, axis = -1, keepdims = true);
let loss = sum(if valid { lse - take_along_axis(x, t) } else { 0 }) / n;
logits = if valid { (exp(x - lse) - (arange(size(x, axis = 1)) == t) as f32) / n } else { 0 };
loss
""",
    inputs=cross_entropy_inputs,
    size=dict(T=4096, V=128256),
    tiny=dict(T=12, V=300),
    tolerance=Tolerance(2e-2, 1e-12),
    assigns="logits",
)
def cross_entropy_grad_inplace(logits: Array, target: Array) -> Any:
    grad, loss = torch.func.grad_and_value(lambda z: F.cross_entropy(z.float(), target))(logits)
    logits.copy_(grad)
    return loss


def two_distributions_inputs(T: int, V: int) -> dict[str, Any]:
    return dict(logq=normal(T, V).log_softmax(-1), logp=normal(T, V).log_softmax(-1))


@kernel(
    """
let (p, q, n) = (exp(logp), exp(logq), size(logp, axis = 0));
let logm = log(beta * p + (1 - beta) * q);
(sum(beta * p * (logp - logm) + (1 - beta) * q * (logq - logm)) / n, (1 - beta) * q * (logq - logm) / n)
""",
    inputs=lambda T, V: dict(two_distributions_inputs(T, V), beta=0.5),
    size=dict(T=1024, V=128256),
    tiny=dict(T=6, V=300),
    tolerance=Tolerance(1e-3, 1e-11, outliers=2e-3),
)
def jsd_with_grad(logq: Array, logp: Array, beta: float) -> Any:
    def jsd(logq: Array) -> Any:
        logm = torch.lerp(logq.exp(), logp.exp(), beta).log()
        kl_p, kl_q = [F.kl_div(logm, t, reduction="batchmean", log_target=True) for t in (logp, logq)]
        return beta * kl_p + (1 - beta) * kl_q

    grad, loss = torch.func.grad_and_value(jsd)(logq)
    return loss, grad


@kernel(
    """
let t = tanh(alpha * x);
let g = dy * w * (1 - t * t);
((g * alpha) as bf16, sum(g * x), sum(dy * t, axis = 0), sum(dy as f32, axis = 0))
""",
    inputs=lambda T, H: dict(
        dy=normal(T, H, dtype=bf16), x=normal(T, H, dtype=bf16), w=normal(H), alpha=torch.tensor([0.5])
    ),
    size=dict(T=8192, H=4096),
    tiny=dict(T=9, H=96),
    tolerance=Tolerance(1e-2, 2e-2),
)
def dyt_bwd(dy: Array, x: Array, w: Array, alpha: Array) -> Any:
    t = torch.tanh(alpha * x)
    g = aten.tanh_backward(dy * w, t)
    return (g * alpha).to(x.dtype), (g * x).sum(), (dy * t).sum(0), dy.sum(0, dtype=f32)


@kernel(
    """
let total = |t| sum(t, axis = -1, keepdims = true);
let mut tau = max(x, axis = -1, keepdims = true) - 1;
for _ in 0..size(x, axis = -1) {
    let next = tau + (total(relu(x - tau)) - 1) / total((x > tau) as f32);
    if next <= tau { break; }
    tau = next;
}
relu(x - tau)
""",
    inputs=lambda T, V: dict(x=normal(T, V)),
    size=dict(T=8192, V=4096),
    tiny=dict(T=6, V=200),
    tolerance=Tolerance(1e-4, 1e-5),
)
def sparsemax(x: Array) -> Any:
    z = x.sort(-1, descending=True).values
    run = z.cumsum(-1) - 1
    k = (z * torch.arange(1, x.shape[-1] + 1, device=x.device) > run).sum(-1, keepdim=True)
    return (x - run.gather(-1, k - 1) / k).relu()
