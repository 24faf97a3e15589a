"""Pooling and colour conversion."""

from typing import Any

import torch
import torch.nn.functional as F

from harness.agreement import Tolerance
from harness.inputs import below, f16, normal, u8
from harness.workload import Array

from ..registry import kernel


@kernel(
    """
let padded = pad(x, 1, axis = [2, 3], value = -INF);
max(windows(padded, [3, 3], step = 2), axis = [-2, -1])
""",
    inputs=lambda N, C, S: dict(x=normal(N, C, S, S, dtype=f16)),
    size=dict(N=256, C=64, S=112),  # the ResNet stem
    tiny=dict(N=2, C=3, S=10),
    tolerance=Tolerance(0, 0),
)
def maxpool3x3s2(x: Array) -> Any:
    return F.max_pool2d(x, 3, 2, 1)


@kernel(
    """
let (n, h, w) = (size(y, axis = 0), size(y, axis = 1), size(y, axis = 2));
let up = |c| reshape(broadcast_to(uv[.., .., None, .., None, c], [n, h / 2, 2, w / 2, 2]), [n, h, w, 1]) as f32 - 128;
let (l, u, v) = (1.164 * (y[.., .., .., None] as f32 - 16), up(0), up(1));
round(concatenate([l + 1.793 * v, l - 0.213 * u - 0.533 * v, l + 2.112 * u], axis = -1)) as u8
""",
    inputs=lambda N, H, W: dict(y=below(256, N, H, W, dtype=u8), uv=below(256, N, H // 2, W // 2, 2, dtype=u8)),
    size=dict(N=32, H=1080, W=1920),
    tiny=dict(N=2, H=6, W=10),
    tolerance=Tolerance(0, 1),
)
def nv12_to_rgb(y: Array, uv: Array) -> Any:
    u, v = (uv.repeat_interleave(2, 1).repeat_interleave(2, 2).float() - 128).unbind(-1)
    luma = 1.164 * (y.float() - 16)
    return (
        torch.stack((luma + 1.793 * v, luma - 0.213 * u - 0.533 * v, luma + 2.112 * u), -1).round().clamp(0, 255).to(u8)
    )
