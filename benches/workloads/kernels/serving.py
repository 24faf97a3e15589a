"""Steps of serving a language model, as vLLM, FlashInfer and SGLang write them by hand."""

from typing import Any

import torch
import torch.nn.functional as F

from harness.agreement import Tolerance
from harness.inputs import below, bf16, fp8, i32, i64, normal, uniform
from harness.workload import Array

from ..registry import kernel


@kernel(
    "residual += x; x = rms_norm(residual, eps = eps) * w;",
    inputs=lambda T, H: dict(
        x=normal(T, H, dtype=bf16), residual=normal(T, H, dtype=bf16), w=normal(H, dtype=bf16), eps=1e-6
    ),
    size=dict(T=32, H=4096),
    tiny=dict(T=5, H=96),
    tolerance=Tolerance(2e-2, 2e-2),
    assigns="x residual",
)
def add_rmsnorm_inplace_decode(x: Array, residual: Array, w: Array, eps: float) -> Any:
    residual += x
    x.copy_(F.rms_norm(residual, w.shape, w, eps))


@kernel(
    """
let scale = maximum(max(abs(x as f32), axis = -1, keepdims = true), 1e-10) / 448;
((x / scale) as f8e4m3, scale)
""",
    inputs=lambda T, H: dict(x=normal(T, H, dtype=bf16)),
    size=dict(T=8192, H=4096),
    tiny=dict(T=9, H=256),
    tolerance=Tolerance(0.13, 2e-3),
)
def fp8_quant_per_token(x: Array) -> Any:
    scale = x.abs().amax(-1, keepdim=True).float().clamp(min=1e-10) / 448
    return (x / scale).clamp(-448, 448).to(fp8), scale


@kernel(
    """
let (t, h) = (size(x, axis = 0), size(x, axis = 1));
let g = reshape(x as f32, [t, -1, 128]);
let scale = maximum(max(abs(g), axis = -1), 1e-10) / 448;
(reshape((g / scale[.., .., None]) as f8e4m3, [t, h]), scale)
""",
    inputs=lambda T, H: dict(x=normal(T, H, dtype=bf16)),
    size=dict(T=8192, H=7168),
    tiny=dict(T=9, H=256),
    tolerance=Tolerance(0.13, 2e-3),
)
def fp8_quant_group128(x: Array) -> Any:
    g = x.unflatten(-1, (-1, 128))
    scale = g.abs().amax(-1).float().clamp(min=1e-10) / 448
    return (g / scale[..., None]).clamp(-448, 448).to(fp8).flatten(1), scale


@kernel(
    """
let n = size(qw, axis = 0);
let q = (qw[.., .., None] >> (4 * arange(8))) & 15;
let w = (reshape(q, [n, -1, 128]) as bf16 - zeros[.., .., None]) * scales[.., .., None];
matmul(x, transpose(reshape(w, [n, -1])))
""",
    inputs=lambda N, K: dict(
        x=normal(1, K, dtype=bf16),
        qw=below(2**31 - 1, N, K // 8, dtype=i32, low=-(2**31)),
        scales=uniform(N, K // 128, dtype=bf16, low=0.001, high=0.004),
        zeros=below(10, N, K // 128, low=6).to(bf16),
    ),
    size=dict(N=14336, K=4096),
    tiny=dict(N=24, K=256),
    tolerance=Tolerance(2e-2, 2e-2),
)
def int4_gemv(x: Array, qw: Array, scales: Array, zeros: Array) -> Any:
    q = (qw[..., None] >> torch.arange(0, 32, 4, device=x.device, dtype=i32)) & 15
    w = (q.view(len(qw), -1, 128).to(x.dtype) - zeros[..., None]) * scales[..., None]
    return F.linear(x, w.flatten(1))


@kernel(
    "let (w, ids) = topk(softmax(logits), 8); (w / sum(w, axis = -1, keepdims = true), ids)",
    inputs=lambda T, E: dict(logits=normal(T, E)),
    size=dict(T=8192, E=128),  # Qwen3-MoE: 128 experts, top 8
    tiny=dict(T=9, E=32),
    tolerance=Tolerance(1e-4, 1e-6, outliers=1e-3),
)
def moe_topk_routing(logits: Array) -> Any:
    w, ids = logits.softmax(-1).topk(8)
    return w / w.sum(-1, keepdim=True), ids


@kernel(
    "let e = reshape(ids, [-1]); (argsort(e as u16), bincount(e, length = experts))",
    inputs=lambda T, K, E: dict(ids=below(E, T, K), experts=E),
    size=dict(T=8192, K=8, E=128),
    tiny=dict(T=9, K=2, E=5),
    tolerance=Tolerance(0, 0),
)
def moe_sort_by_expert(ids: Array, experts: int) -> Any:
    e = ids.flatten()
    return e.argsort(stable=True), torch.zeros(experts, dtype=i64, device=e.device).index_add_(0, e, torch.ones_like(e))


@kernel(
    "sum(take(y, slot, axis = 0) * w[.., .., None], axis = 1) as bf16",
    inputs=lambda T, K, H: dict(
        y=normal(T * K, H, dtype=bf16), slot=torch.randperm(T * K).view(T, K), w=normal(T, K).softmax(-1)
    ),
    size=dict(T=8192, K=8, H=4096),
    tiny=dict(T=7, K=8, H=48),
    tolerance=Tolerance(2e-2, 1e-2),
)
def moe_combine(y: Array, slot: Array, w: Array) -> Any:
    return (y[slot] * w[..., None]).sum(1).to(y.dtype)


@kernel(
    "k_cache[slots] = k; v_cache[slots] = v;",
    inputs=lambda T, S, H, D: dict(
        k=normal(T, H, D, dtype=bf16),
        v=normal(T, H, D, dtype=bf16),
        slots=torch.randperm(S)[:T].clone(),
        k_cache=normal(S, H, D, dtype=bf16),
        v_cache=normal(S, H, D, dtype=bf16),
    ),
    size=dict(T=32, S=131072, H=8, D=128),
    tiny=dict(T=3, S=32, H=2, D=8),
    tolerance=Tolerance(0, 0),
    assigns="k_cache v_cache",
    touched=lambda k, v, slots, **_: 2 * (k.nbytes + v.nbytes) + slots.nbytes,
)
def kv_cache_write(k: Array, v: Array, slots: Array, k_cache: Array, v_cache: Array) -> Any:
    k_cache.index_copy_(0, slots, k)
    v_cache.index_copy_(0, slots, v)


@kernel(
    """
let (b, hk, d) = (size(k, axis = 0), size(k, axis = 1), size(k, axis = 3));
let s = matmul(reshape(q, [b, hk, -1, d]), transpose(k, axes = [0, 1, 3, 2])) * rsqrt(d);
reshape(matmul(softmax(s), v), [b, -1, 1, d])
""",
    inputs=lambda B, HQ, HK, S, D: dict(
        q=normal(B, HQ, 1, D, dtype=bf16), k=normal(B, HK, S, D, dtype=bf16), v=normal(B, HK, S, D, dtype=bf16)
    ),
    size=dict(B=32, HQ=32, HK=8, S=4096, D=128),
    tiny=dict(B=2, HQ=8, HK=2, S=37, D=32),
    tolerance=Tolerance(2e-2, 5e-3),
)
def decode_attention_gqa(q: Array, k: Array, v: Array) -> Any:
    return F.scaled_dot_product_attention(q, k, v, enable_gqa=True)


def paged_inputs(B: int, HQ: int, HK: int, S: int, D: int, P: int) -> dict[str, Any]:
    blocks = B * S // P
    return dict(
        q=normal(B, HQ, D, dtype=bf16),
        k_cache=normal(blocks, P, HK, D, dtype=bf16),
        v_cache=normal(blocks, P, HK, D, dtype=bf16),
        table=torch.randperm(blocks).view(B, -1).int(),
        lens=below(S + 1, B, dtype=i32, low=S // 4),
    )


@kernel(
    """
let (b, hk, d) = (size(q, axis = 0), size(k_cache, axis = 2), size(q, axis = 2));
let pages = |c| transpose(reshape(take(c, table, axis = 0), [b, -1, hk, d]), axes = [0, 2, 1, 3])[.., .., ..lens];
let s = matmul(reshape(q, [b, hk, -1, d]), transpose(pages(k_cache), axes = [0, 1, 3, 2])) * rsqrt(d);
reshape(matmul(softmax(s), pages(v_cache)), [b, -1, d])
""",
    inputs=paged_inputs,
    size=dict(B=32, HQ=32, HK=8, S=4096, D=128, P=16),
    tiny=dict(B=2, HQ=8, HK=2, S=48, D=32, P=4),
    tolerance=Tolerance(2e-2, 5e-3),
)
def paged_attention(q: Array, k_cache: Array, v_cache: Array, table: Array, lens: Array) -> Any:
    k, v = (c[table].flatten(1, 2).transpose(1, 2) for c in (k_cache, v_cache))
    mask = torch.arange(k.shape[2], device=q.device) < lens[:, None, None, None]
    return F.scaled_dot_product_attention(q[:, :, None], k, v, attn_mask=mask, enable_gqa=True)[:, :, 0]
