"""Matrix products that are thin, quantised, chained or reduced."""

from typing import Any

import torch.nn.functional as F

from harness.agreement import Tolerance
from harness.inputs import below, bf16, i8, normal
from harness.workload import Array, Job, jax, whole

from ..registry import job


@job(
    "products",
    *(dict(m=m, d=4096, n=14336) for m in (1, 16, 64)),
    dict(m=16, d=768, n=2048),
    tiny=dict(m=3, d=64, n=48),
)
def gated_projection(m: int, d: int, n: int) -> Job:
    def in_torch(x: Array, scale: Array, w: Array) -> Any:
        gate, up = F.linear(F.rms_norm(x, (d,), scale, 1e-5), w).chunk(2, -1)
        return F.silu(gate) * up

    def in_jax(x: Array, scale: Array, w: Array) -> Any:
        wide = x.astype("float32")
        h = (wide * jax.lax.rsqrt((wide * wide).mean(-1, keepdims=True) + 1e-5) * scale).astype(x.dtype) @ w.T
        return jax.nn.silu(h[:, :n]) * h[:, n:]

    program = "let h = matmul(rms_norm(x) * scale, transpose(w)); "
    program += "let n = size(h, axis = 1) / 2; silu(h[.., ..n]) * h[.., n..]"
    inputs = dict(x=normal(m, d, dtype=bf16), scale=normal(d, dtype=bf16), w=normal(2 * n, d, dtype=bf16, scale=0.02))
    return Job([program], inputs, whole(in_torch), in_jax)


@job("products", dict(m=1, d=4096, n=28672), dict(m=16, d=4096, n=28672), tiny=dict(m=3, d=64, n=48))
def int8_projection(m: int, d: int, n: int) -> Job:
    inputs = dict(
        x=normal(m, d, dtype=bf16), w=(below(255, n, d) - 127).to(i8), scale=normal(n, dtype=bf16, scale=0.001)
    )
    return Job(
        ["matmul(x, transpose(w as bf16)) * scale"],
        inputs,
        whole(lambda x, w, scale: F.linear(x, w.to(bf16)) * scale),
        lambda x, w, scale: (x @ w.astype(x.dtype).T) * scale,
    )


@job("products", dict(batch=1, n=1024), dict(batch=1, n=32768), dict(batch=32, n=4096), tiny=dict(batch=2, n=37))
def decode_attention(batch: int, n: int) -> Job:
    def in_torch(q: Array, k: Array, v: Array) -> Any:
        return F.scaled_dot_product_attention(q.view(batch, 32, 1, 128), k, v, enable_gqa=True).view(q.shape)

    def in_jax(q: Array, k: Array, v: Array) -> Any:
        return jax.nn.softmax((q @ k.mT).astype("float32") * 128**-0.5).astype(v.dtype) @ v

    program = "matmul(softmax(matmul(q, transpose(k, axes = [0, 1, 3, 2])) * rsqrt(128.0)), v)"
    inputs = dict(
        q=normal(batch, 8, 4, 128, dtype=bf16),
        k=normal(batch, 8, n, 128, dtype=bf16),
        v=normal(batch, 8, n, 128, dtype=bf16),
    )
    return Job([program], inputs, whole(in_torch), in_jax)


@job(
    "products",
    dict(m=1 << 20, d=128, n=1024),
    tiny=dict(m=200, d=16, n=24),
    tolerance=Tolerance(outliers=0.05),  # scores that tie once they are rounded to bf16
)
def assign_to_centroids(m: int, d: int, n: int) -> Job:
    def form(x: Array, c: Array, bias: Array) -> Any:
        return (x @ c.T - bias).argmax(1)

    inputs = dict(x=normal(m, d, dtype=bf16), c=normal(n, d, dtype=bf16), bias=normal(n, dtype=bf16))
    return Job(["argmax(matmul(x, transpose(c)) - bias, axis = 1)"], inputs, whole(form), form)


@job(
    "products",
    dict(m=32, d=384, n=1 << 20),
    tiny=dict(m=20, d=32, n=300),
    tolerance=Tolerance(outliers=0.3),  # scores that tie once they are rounded to bf16
)
def vector_search(m: int, d: int, n: int) -> Job:
    return Job(
        ["topk(matmul(q, transpose(x)), 10)"],
        dict(q=normal(m, d, dtype=bf16), x=normal(n, d, dtype=bf16)),
        whole(lambda q, x: (q @ x.T).topk(10)),
        lambda q, x: jax.lax.top_k(q @ x.T, 10),
    )


@job("products", dict(m=1 << 20, d=64), tiny=dict(m=50, d=16))
def small_network(m: int, d: int) -> Job:
    def form(x: Array, a: Array, b: Array, c: Array) -> Any:
        return ((x @ a).clip(0) @ b).clip(0) @ c

    inputs = dict(x=normal(m, d, dtype=bf16), **{name: normal(d, d, dtype=bf16, scale=0.1) for name in "abc"})
    return Job(["matmul(relu(matmul(relu(matmul(x, a)), b)), c)"], inputs, whole(form), form)


@job("products", dict(n=4096), tiny=dict(n=48))
def square_product(n: int) -> Job:
    inputs = dict(x=normal(n, n, dtype=bf16), w=normal(n, n, dtype=bf16, scale=0.02), b=normal(n, dtype=bf16))
    return Job(
        ["gelu(matmul(x, transpose(w)) + b)"],
        inputs,
        whole(lambda x, w, b: F.gelu(F.linear(x, w, b))),
        lambda x, w, b: jax.nn.gelu(x @ w.T + b, approximate=False),
    )
