"""Lens design and computational photography."""

from typing import Any

import torch
import torch.nn.functional as F

from harness.agreement import Tolerance
from harness.inputs import normal, uniform
from harness.workload import Array

from ..registry import trade


@trade(
    """
let dot = |a, b| sum(a * b, axis = -1, keepdims = true);
let axial = array([0.0, 0.0, 1.0]);
let (mut p, mut d) = (origin, aim / norm(aim, axis = -1, keepdims = true));
for k in 0..size(curvature) {
    let (c, mu) = (curvature[k], index[k] / index[k + 1]);
    p -= gap[k] * axial;
    let (f, g) = (c * dot(p, p) - 2 * p[..., 2..], d[..., 2..] - c * dot(p, d));
    let cosine = sqrt(g * g - c * f);
    p += f / (g + cosine) * d;
    d = mu * d + (sqrt(1 - mu * mu * (1 - cosine * cosine)) - mu * cosine) * (axial - c * p);
}
let spot = p[..., ..2] + (focus - p[..., 2..]) / d[..., 2..] * d[..., ..2];
(spot, sqrt(sum(var(spot, axis = 1), axis = -1)))
""",
    inputs=lambda V, N: dict(
        origin=uniform(V, N, 3, low=-4, high=4),
        aim=normal(V, 1, 3, scale=0.05) + normal(V, N, 3, scale=0.001) + torch.tensor([0.0, 0.0, 1.0]),
        curvature=1 / torch.tensor([22.01, -435.8, -22.21, 20.29, 79.68, -18.40]),
        gap=torch.tensor([10.0, 3.26, 6.01, 1.0, 4.75, 2.95]),
        index=torch.tensor([1.0, 1.62, 1.0, 1.62, 1.0, 1.62, 1.0]),
        focus=42.2,
    ),
    size=dict(V=9, N=2**20),  # The rays from each point of the field go through a Cooke triplet.
    tiny=dict(V=2, N=15),
    tolerance=Tolerance(),
    fills=dict(index="uniform"),
)
def lens_spot_diagram(origin: Array, aim: Array, curvature: Array, gap: Array, index: Array, focus: float) -> Any:
    def dot(a: Array, b: Array) -> Array:
        return (a * b).sum(-1, keepdim=True)

    axial = (torch.arange(3, device=origin.device) == 2).float()
    p, d = origin, F.normalize(aim, dim=-1)
    for k in range(len(curvature)):
        c, mu = curvature[k], index[k] / index[k + 1]
        p = p - gap[k] * axial
        f, g = c * dot(p, p) - 2 * p[..., 2:], d[..., 2:] - c * dot(p, d)
        cosine = (g * g - c * f).sqrt()
        p = p + f / (g + cosine) * d
        d = mu * d + ((1 - mu * mu * (1 - cosine * cosine)).sqrt() - mu * cosine) * (axial - c * p)
    spot = p[..., :2] + (focus - p[..., 2:]) / d[..., 2:] * d[..., :2]
    return spot, spot.var(1, correction=0).sum(-1).sqrt()


@trade(
    """
let around = windows(pad(image, 3, axis = [1, 2], mode = "reflect"), [7, 7]);
let offset = pow(arange(7) as f32 - 3, 2);
let contrast = sum(pow(around - image[..., None, None], 2), axis = 0);
let weight = exp(-0.5 * ((offset[.., None] + offset) / (reach * reach) + contrast / (tone * tone)));
sum(weight * around, axis = [-2, -1]) / sum(weight, axis = [-2, -1])
""",
    inputs=lambda H, W: dict(image=uniform(3, H, W), reach=2.0, tone=0.3),
    size=dict(H=2160, W=3840),
    tiny=dict(H=8, W=11),
    tolerance=Tolerance(),
    fills=dict(image="uniform"),
)
def bilateral_filter(image: Array, reach: float, tone: float) -> Any:
    around = F.pad(image, (3, 3, 3, 3), "reflect").unfold(1, 7, 1).unfold(2, 7, 1)
    offset = (torch.arange(7, device=image.device) - 3.0).square()
    contrast = (around - image[..., None, None]).square().sum(0)
    weight = (-0.5 * ((offset[:, None] + offset) / reach**2 + contrast / tone**2)).exp()
    return (weight * around).sum((-2, -1)) / weight.sum((-2, -1))
