"""A whole step of a language model."""

from typing import Any

import torch
import torch.nn.functional as F

from harness.inputs import below, bf16, normal
from harness.workload import Array, Form, Job

from ..registry import job


@job(
    "decode",
    dict(batch=1, layers=30, d=576, heads=9, groups=3, ffn=1536, vocabulary=49152, n=1024),
    *(
        dict(batch=batch, layers=16, d=2048, heads=32, groups=8, ffn=8192, vocabulary=128256, n=1024)
        for batch in (1, 16)
    ),
    tiny=dict(batch=2, layers=2, d=64, heads=4, groups=2, ffn=96, vocabulary=100, n=9),
)
def decode_step(batch: int, layers: int, d: int, heads: int, groups: int, ffn: int, vocabulary: int, n: int) -> Job:
    """One token of a Llama with `n` tokens in its cache. It takes many calls, so it has no one program."""
    width = d // heads

    def block(
        x: Array,
        cos: Array,
        sin: Array,
        norms: Array,
        qkv: Array,
        out: Array,
        up: Array,
        down: Array,
        keys: Array,
        values: Array,
    ) -> Any:
        def rope(a: Array) -> Any:
            low, high = a.chunk(2, -1)
            return torch.cat([low * cos - high * sin, high * cos + low * sin], -1)

        q, k, v = (
            F.linear(F.rms_norm(x, (d,), norms[0]), qkv).view(batch, -1, 1, width).split([heads, groups, groups], 1)
        )
        keys[:, :, -1:], values[:, :, -1:] = rope(k), v
        x = x + F.linear(F.scaled_dot_product_attention(rope(q), keys, values, enable_gqa=True).reshape(batch, d), out)
        gate, rest = F.linear(F.rms_norm(x, (d,), norms[1]), up).chunk(2, -1)
        return x + F.linear(F.silu(gate) * rest, down)

    def in_torch(wrap: Form) -> Form:
        from torch._inductor import config

        config.coordinate_descent_tuning = batch == 1  # Inductor then writes its own matrix-vector products
        run_block, choose = wrap(block), wrap(lambda x, table: F.linear(F.rms_norm(x, (d,)), table).argmax(-1))

        def run(token: Array, table: Array, cos: Array, sin: Array, weights: Array) -> Any:
            x = table[token]
            for arrays in weights:
                x = run_block(x, cos, sin, *arrays)
            return choose(x, table)

        return run

    cache = (batch, groups, n, width)
    shapes = [(2, d), ((heads + 2 * groups) * width, d), (d, d), (2 * ffn, d), (d, ffn), cache, cache]
    weights = [[normal(*shape, dtype=bf16, scale=0.02) for shape in shapes] for _ in range(layers)]
    angles = {name: normal(width // 2, dtype=bf16) for name in ("cos", "sin")}
    return Job(
        [],
        dict(token=below(vocabulary, batch), table=normal(vocabulary, d, dtype=bf16), weights=weights) | angles,
        in_torch,
    )
