"""Camera geometry and point clouds."""

from typing import Any

import torch
import torch.nn.functional as F

from harness.agreement import Tolerance
from harness.inputs import normal
from harness.workload import Array

from ..registry import trade


@trade(
    """
let (p, q) = (transpose(pad(left, [0, 1], axis = 1, value = 1)), transpose(pad(right, [0, 1], axis = 1, value = 1)));
let (line, back) = (matmul(models, p), matmul(transpose(models, axes = [0, 2, 1]), q));
let slope = sum(pow(line[.., ..2], 2) + pow(back[.., ..2], 2), axis = 1);
let sampson = pow(sum(q * line, axis = 1), 2) / slope;
topk(sum(relu(1 - sampson / threshold), axis = 1), 8)
""",
    inputs=lambda H, N: dict(models=normal(H, 3, 3), left=normal(N, 2), right=normal(N, 2), threshold=0.01),
    size=dict(H=10_000, N=8000),  # The best fundamental matrices go on to be refined.
    tiny=dict(H=12, N=200),
    tolerance=Tolerance(),
)
def ransac_epipolar_scores(models: Array, left: Array, right: Array, threshold: float) -> Any:
    p, q = F.pad(left, (0, 1), value=1).T, F.pad(right, (0, 1), value=1).T
    line, back = models @ p, models.mT @ q
    slope = (line[:, :2].square() + back[:, :2].square()).sum(1)
    sampson = (q * line).sum(1).square() / slope
    return tuple((1 - sampson / threshold).relu().sum(1).topk(8))


@trade(
    """
let cell = clamp(floor(points[.., ..2] * per_metre) as i64 + side / 2, 0, side - 1);
let pillar = cell[.., 1] * side + cell[.., 0];
let centroid = mean(points[.., ..3], groups = pillar, length = side * side);
let centre = ((cell - side / 2) as f32 + 0.5) / per_metre;
concatenate([points, points[.., ..3] - centroid[pillar], points[.., ..2] - centre], axis = 1)
""",
    inputs=lambda N, S: dict(points=normal(N, 4, scale=S / 24), per_metre=4.0, side=S),
    size=dict(N=2_000_000, S=512),  # These are the nine features that PointPillars gives each point of a lidar map.
    tiny=dict(N=90, S=6),
    tolerance=Tolerance(),
)
def pillar_features(points: Array, per_metre: float, side: int) -> Any:
    cell = ((points[:, :2] * per_metre).floor().long() + side // 2).clamp(0, side - 1)
    pillar = cell[:, 1] * side + cell[:, 0]
    totals = points.new_zeros(side * side, 4).index_add(0, pillar, F.pad(points[:, :3], (0, 1), value=1))[pillar]
    centre = (cell - side // 2 + 0.5) / per_metre
    return torch.cat([points, points[:, :3] - totals[:, :3] / totals[:, 3:], points[:, :2] - centre], 1)
