"""The two kernels of Mamba."""

from typing import Any

import torch
import torch.nn.functional as F

from harness.agreement import Tolerance
from harness.inputs import bf16, normal, uniform
from harness.workload import Array

from ..registry import kernel


def scan_inputs(B: int, D: int, L: int, N: int) -> dict[str, Any]:
    return dict(
        u=normal(B, D, L, dtype=bf16),
        delta=normal(B, D, L, dtype=bf16, shift=-3.0),
        A=-uniform(D, N, low=0.5, high=8.0),
        B=normal(B, N, L, dtype=bf16),
        C=normal(B, N, L, dtype=bf16),
        D=normal(D),
        z=normal(B, D, L, dtype=bf16),
    )


@kernel(
    """
let dt = softplus(delta as f32)[.., .., None];
let (_, h) = scan((exp(dt * A[.., .., None]), dt * u[.., .., None] * B[.., None]), (1.0, 0.0),
                  |(a1, b1), (a2, b2)| (a1 * a2, b1 * a2 + b2), axis = -1);
((sum(h * C[.., None], axis = 2) + u * D[.., None]) * silu(z)) as bf16
""",
    inputs=scan_inputs,
    size=dict(B=2, D=5120, L=2048, N=16),  # Mamba-2.8B
    tiny=dict(B=2, D=6, L=37, N=16),
    tolerance=Tolerance(2e-2, 2e-2),
)
def mamba_selective_scan(u: Array, delta: Array, A: Array, B: Array, C: Array, D: Array, z: Array) -> Any:
    # A log-step scan: the usual Python loop over 2048 steps is no baseline, and would not compile in time.
    dt = F.softplus(delta.float())[:, :, None]
    a, h = torch.exp(dt * A[..., None]), dt * u[:, :, None] * B[:, None]
    for j in range((u.shape[-1] - 1).bit_length()):
        s = 1 << j
        h = h + a * F.pad(h[..., :-s], (s, 0))
        a = a * F.pad(a[..., :-s], (s, 0), value=1.0)
    return (((h * C[:, None]).sum(2) + u * D[:, None]) * F.silu(z.float())).to(u.dtype)


@kernel(
    """
let taps = windows(pad(x, [3, 0], axis = -1), 4);
silu(sum(taps * w[.., None], axis = -1) + b[.., None])
""",
    inputs=lambda B, D, L: dict(
        x=normal(B, D, L, dtype=bf16), w=normal(D, 4, dtype=bf16, scale=0.5), b=normal(D, dtype=bf16)
    ),
    size=dict(B=4, D=5120, L=2048),
    tiny=dict(B=2, D=6, L=37),
    tolerance=Tolerance(3e-2, 3e-2),
)
def causal_conv1d(x: Array, w: Array, b: Array) -> Any:
    return F.silu(F.conv1d(x, w[:, None], b, padding=3, groups=len(w))[..., : x.shape[-1]])
