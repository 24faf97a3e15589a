"""Training object detectors."""

from typing import Any

import torch
import torch.nn.functional as F

from harness.agreement import Tolerance
from harness.inputs import below, f16, normal, uniform
from harness.workload import Array

from ..registry import application


@application(
    """
let positive = label[..., None] == arange(shape(logits)[-1]);
let z = if positive { logits as f32 } else { -(logits as f32) };
let loss = if positive { 0.25 } else { 0.75 } * pow(sigmoid(-z), 2) * softplus(-z);
sum(loss) / maximum(count_nonzero(label < shape(logits)[-1]), 1)
""",
    inputs=lambda B, A, C: dict(logits=normal(B, A, C, dtype=f16, shift=-3.0), label=below(C + 1, B, A)),
    size=dict(B=8, A=120_087, C=80),  # the label C is the background
    tiny=dict(B=2, A=11, C=5),
    tolerance=Tolerance(),
    fills=dict(label="below:{C}"),
)
def sigmoid_focal_loss(logits: Array, label: Array) -> Any:
    positive = label[..., None] == torch.arange(logits.shape[-1], device=label.device)
    z = torch.where(positive, logits, -logits).float()
    loss = torch.where(positive, 0.25, 0.75) * (-z).sigmoid().square() * F.softplus(-z)
    return loss.sum() / (label < logits.shape[-1]).sum().clamp(min=1)


def boxes(count: int) -> Array:
    corner = uniform(count, 2, high=0.7)
    return torch.cat([corner, corner + uniform(count, 2, low=0.05, high=0.3)], 1)


@application(
    """
let area = |box| (box[.., 2] - box[.., 0]) * (box[.., 3] - box[.., 1]);
let sides = minimum(anchors[.., None, 2..], truth[.., 2..]) - maximum(anchors[.., None, ..2], truth[.., ..2]);
let overlap = prod(relu(sides), axis = -1);
let iou = overlap / (area(anchors)[.., None] + area(truth) - overlap);
(if max(iou, axis = 1) >= 0.5 { argmax(iou, axis = 1) } else { -1 }, max(iou, axis = 0))
""",
    inputs=lambda A, G: dict(anchors=boxes(A), truth=boxes(G)),
    size=dict(A=8732, G=24),  # one image
    tiny=dict(A=200, G=9),
    tolerance=Tolerance(outliers=1e-3),
    fills=dict(anchors="uniform", truth="uniform"),
)
def anchor_matching(anchors: Array, truth: Array) -> Any:
    def area(box: Array) -> Any:
        return (box[:, 2] - box[:, 0]) * (box[:, 3] - box[:, 1])

    sides = anchors[:, None, 2:].minimum(truth[:, 2:]) - anchors[:, None, :2].maximum(truth[:, :2])
    overlap = sides.relu().prod(-1)
    iou = overlap / (area(anchors)[:, None] + area(truth) - overlap)
    best, match = iou.max(1)
    return torch.where(best >= 0.5, match, -1), iou.amax(0)
