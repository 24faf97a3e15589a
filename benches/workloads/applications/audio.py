"""Audio and radio."""

from typing import Any

import torch
import torch.nn.functional as F

from harness.agreement import Tolerance
from harness.inputs import below, i16, normal
from harness.workload import Array

from ..registry import application


@application(
    "sum(windows(x, size(taps), step = 4) * taps, axis = -1)",
    inputs=lambda C, N, K: dict(x=normal(C, N), taps=normal(K, scale=0.1)),
    size=dict(C=64, N=1 << 20, K=63),
    tiny=dict(C=2, N=100, K=7),
    tolerance=Tolerance(1e-2, 1e-2),  # cuDNN may convolve in TF32
)
def fir_decimate(x: Array, taps: Array) -> Any:
    return F.conv1d(x[:, None], taps[None, None], stride=4)[:, 0]


@application(
    """
let x = pcm as f32 / 32768;
let emphasised = x - 0.97 * pad(x, [1, 0], axis = -1)[.., ..-1];
let frames = windows(pad(emphasised, 200, axis = -1, mode = "reflect"), 400, step = 160);
(frames - mean(frames, axis = -1, keepdims = true)) * window
""",
    inputs=lambda B, N: dict(pcm=below(32768, B, N, dtype=i16, low=-32768), window=torch.hann_window(400)),
    size=dict(B=64, N=480_000),  # 30 s at 16 kHz, framed for an FFT
    tiny=dict(B=2, N=900),
    tolerance=Tolerance(),
)
def speech_frames(pcm: Array, window: Array) -> Any:
    x = pcm.float() / 32768
    emphasised = x - 0.97 * F.pad(x, (1, 0))[:, :-1]
    frames = F.pad(emphasised, (200, 200), "reflect").unfold(-1, 400, 160)
    return (frames - frames.mean(-1, keepdim=True)) * window


@application(
    """
let d = sum(pow(received[.., None, ..] - points, 2), axis = -1)[.., None, ..];
let is_one = (arange(16) >> arange(4)[.., None] & 1) == 1;
let nearest = |mask| min(if mask { d } else { INF }, axis = -1);
(nearest(is_one) - nearest(!is_one)) / noise
""",
    inputs=lambda N: dict(received=normal(N, 2), points=normal(16, 2), noise=0.1),
    size=dict(N=1 << 22),
    tiny=dict(N=50),
    tolerance=Tolerance(),
)
def qam16_soft_bits(received: Array, points: Array, noise: float) -> Any:
    d = (received[:, None] - points).square().sum(-1)[:, None]
    symbols = torch.arange(16, device=d.device)
    is_one = (symbols >> symbols[:4, None] & 1) == 1
    return (torch.where(is_one, d, torch.inf).amin(-1) - torch.where(is_one, torch.inf, d).amin(-1)) / noise
