"""Texture compression."""

from typing import Any

import torch

from harness.agreement import Tolerance
from harness.inputs import below, u8
from harness.workload import Array

from ..registry import trade


@trade(
    """
let tiles = windows(texture as i32, [4, 4], step = 4);
let (low, high) = (min(tiles, axis = [-2, -1]), max(tiles, axis = [-2, -1]));
let span = maximum(high - low, 1)[..., None, None];
let level = (7 * (high[..., None, None] - tiles) + span / 2) / span;
let code = if level == 0 { 0 } else if level == 7 { 1 } else { level + 1 };
let place = 16 + 3 * reshape(arange(16), [4, 4]);
sum((code as i64) << place, axis = [-2, -1]) | low << 8 | high
""",
    inputs=lambda S: dict(texture=below(256, S, S, dtype=u8)),
    size=dict(S=16384),
    tiny=dict(S=12),
    tolerance=Tolerance(),
    fills=dict(texture="below:256"),
)
def bc4_compress(texture: Array) -> Any:
    tiles = texture.int().unfold(0, 4, 4).unfold(1, 4, 4)
    low, high = tiles.amin((-2, -1)), tiles.amax((-2, -1))
    span = (high - low).clamp(min=1)[..., None, None]
    level = (7 * (high[..., None, None] - tiles) + span // 2) // span
    code = torch.where(level == 0, 0, torch.where(level == 7, 1, level + 1))
    place = 16 + 3 * torch.arange(16, device=texture.device).view(4, 4)
    return (code.long() << place).sum((-2, -1)) | low << 8 | high
