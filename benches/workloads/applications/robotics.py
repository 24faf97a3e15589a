"""Robotics and geometry."""

from typing import Any

import torch
import torch.nn.functional as F

from harness.agreement import Tolerance
from harness.inputs import below, i16, i32, normal, uniform
from harness.workload import Array

from ..registry import application


@application(
    """
let blended = sum(take(bones, joints, axis = 0) * weights[..., None, None], axis = 1);
sum(blended[..., ..3] * vertices[.., None], axis = -1) + blended[..., 3]
""",
    inputs=lambda V, J: dict(
        vertices=normal(V, 3), joints=below(J, V, 4, dtype=i32), weights=uniform(V, 4, high=0.5), bones=normal(J, 3, 4)
    ),
    size=dict(V=1 << 21, J=128),
    tiny=dict(V=30, J=5),
    tolerance=Tolerance(),
    fills=dict(joints="below:{J}", weights="uniform"),
)
def linear_blend_skinning(vertices: Array, joints: Array, weights: Array, bones: Array) -> Any:
    blended = (bones[joints] * weights[..., None, None]).sum(1)
    return (blended[..., :3] * vertices[:, None]).sum(-1) + blended[..., 3]


@application(
    """
let total = sum(cost, axis = 1) + temperature * sum(plan * noise, axis = [1, 2]);
let weight = softmax(-total / temperature);
clamp(plan + sum(weight[.., None, None] * noise, axis = 0), -1, 1)
""",
    inputs=lambda K, T, A: dict(
        cost=uniform(K, T), noise=normal(K, T, A, scale=0.3), plan=normal(T, A, scale=0.3), temperature=2.0
    ),
    size=dict(K=1024, T=30, A=7),  # one update of a sampling controller for an arm
    tiny=dict(K=20, T=5, A=3),
    tolerance=Tolerance(),
)
def mppi_update(cost: Array, noise: Array, plan: Array, temperature: float) -> Any:
    total = cost.sum(1) + temperature * (plan * noise).sum((1, 2))
    weight = (-total / temperature).softmax(0)
    return (plan + (weight[:, None, None] * noise).sum(0)).clamp(-1, 1)


@application(
    """
let [_, h, w] = shape(depth);
let z = depth as f32 * 0.001;
let (column, row) = (arange(w) as f32 - w / 2.0, arange(h)[.., None] as f32 - h / 2.0);
let p = stack([column * z / focal, row * z / focal, z], axis = -1);
let a = p[.., 1..-1, 2..] - p[.., 1..-1, ..-2];
let b = p[.., 2.., 1..-1] - p[.., ..-2, 1..-1];
let n = roll(a, -1, axis = -1) * roll(b, 1, axis = -1) - roll(a, 1, axis = -1) * roll(b, -1, axis = -1);
n / maximum(norm(n, axis = -1, keepdims = true), 1e-12)
""",
    inputs=lambda B, H, W: dict(depth=below(4000, B, H, W, dtype=i16, low=500), focal=600.0),
    size=dict(B=16, H=720, W=1280),
    tiny=dict(B=2, H=6, W=7),
    tolerance=Tolerance(outliers=1e-4),  # nearly parallel tangents
)
def depth_to_normals(depth: Array, focal: float) -> Any:
    _, h, w = depth.shape
    z = depth.float() * 0.001
    column, row = torch.arange(w, device=z.device) - w / 2, torch.arange(h, device=z.device)[:, None] - h / 2
    p = torch.stack([column * z / focal, row * z / focal, z], -1)
    return F.normalize(torch.linalg.cross(p[:, 1:-1, 2:] - p[:, 1:-1, :-2], p[:, 2:, 1:-1] - p[:, :-2, 1:-1]), dim=-1)
