"""Medical imaging."""

from typing import Any

import torch

from harness.agreement import Tolerance
from harness.inputs import below, f16, f32, normal, u8
from harness.workload import Array

from ..registry import application


@application(
    """
let [views, bins] = shape(sinogram);
let c = arange(side) as f32 - (side - 1) / 2.0;
let t = c[None, .., None] * cos(angle) + c[.., None, None] * sin(angle) + (bins - 1) / 2.0;
let left = clamp(floor(t), 0, bins - 2);
let at = arange(views) * bins + left as i64;
let w = t - left;
sum((1 - w) * take(sinogram, at) + w * take(sinogram, at + 1), axis = -1) * (PI / views)
""",
    inputs=lambda S, V, D: dict(sinogram=normal(V, D), angle=torch.linspace(0, torch.pi, V), side=S),
    size=dict(S=512, V=720, D=736),
    tiny=dict(S=8, V=6, D=14),
    tolerance=Tolerance(),
)
def ct_backprojection(sinogram: Array, angle: Array, side: int) -> Any:
    views, bins = sinogram.shape
    c = torch.arange(side, device=angle.device) - (side - 1) / 2
    t = c[None, :, None] * angle.cos() + c[:, None, None] * angle.sin() + (bins - 1) / 2
    left = t.floor().clamp(0, bins - 2)
    view, at = torch.arange(views, device=angle.device), left.long()
    return torch.lerp(sinogram[view, at], sinogram[view, at + 1], t - left).sum(-1) * (torch.pi / views)


@application(
    """
let p = softmax(logits as f32, axis = 1);
let truth = (label[.., None] == reshape(arange(shape(logits)[1]), [-1, 1, 1, 1])) as f32;
let total = |v| sum(v, axis = [2, 3, 4]);
1 - (2 * total(p * truth) + 1e-5) / (total(p) + total(truth) + 1e-5)
""",
    inputs=lambda B, C, S: dict(logits=normal(B, C, S, S, S, dtype=f16), label=below(C, B, S, S, S, dtype=u8)),
    size=dict(B=2, C=14, S=128),
    tiny=dict(B=2, C=3, S=5),
    tolerance=Tolerance(),
    fills=dict(label="below:{C}"),
)
def soft_dice_3d(logits: Array, label: Array) -> Any:
    p = logits.softmax(1, dtype=f32)
    truth = (label[:, None] == torch.arange(p.shape[1], device=p.device).view(-1, 1, 1, 1)).float()
    space = (2, 3, 4)
    return 1 - (2 * (p * truth).sum(space) + 1e-5) / (p.sum(space) + truth.sum(space) + 1e-5)


@application(
    """
let (xr, xi, sr, si) = (image[..., 0], image[..., 1], coil[..., 0], coil[..., 1]);
let combined = stack([sum(xr * sr + xi * si, axis = 1), sum(xi * sr - xr * si, axis = 1)], axis = -1);
combined / (sum(sr * sr + si * si, axis = 1)[..., None] + 1e-6)
""",
    inputs=lambda B, C, H, W: dict(image=normal(B, C, H, W, 2), coil=normal(B, C, H, W, 2)),
    size=dict(B=8, C=15, H=640, W=368),
    tiny=dict(B=2, C=3, H=4, W=5),
    tolerance=Tolerance(),
    lacks="no complex dtype: pairs of reals",
)
def mri_coil_combine(image: Array, coil: Array) -> Any:
    x, s = torch.view_as_complex(image), torch.view_as_complex(coil)
    return torch.view_as_real((x * s.conj()).sum(1)) / (coil.square().sum((1, -1))[..., None] + 1e-6)
