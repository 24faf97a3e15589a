"""Remote sensing and maps."""

import math
from typing import Any

import torch
import torch.nn.functional as F

from harness.agreement import Tolerance
from harness.inputs import below, f64, i16, normal, u8
from harness.workload import Array

from ..registry import specialty


@specialty(
    """
let (red, infrared) = (scenes[.., 2] as f32, scenes[.., 3] as f32);
let ndvi = if (quality & 8) == 0 { (infrared - red) / (infrared + red) } else { -2 };
take_along_axis(scenes, argmax(ndvi, axis = 0)[None, None], axis = 0)[0]
""",
    inputs=lambda T, S: dict(scenes=below(10000, T, 4, S, S, dtype=i16, low=1), quality=below(16, T, S, S, dtype=u8)),
    size=dict(T=12, S=1830),  # for each pixel, the four bands of its greenest date with no cloud
    tiny=dict(T=5, S=6),
    tolerance=Tolerance(outliers=1e-4),
    fills=dict(quality="below:16"),
)
def greenest_pixel_composite(scenes: Array, quality: Array) -> Any:
    red, infrared = scenes[:, 2].float(), scenes[:, 3].float()
    ndvi = torch.where(quality & 8 == 0, (infrared - red) / (infrared + red), -2)
    return scenes.take_along_dim(ndvi.argmax(0)[None, None], 0)[0]


@specialty(
    """
let w = windows(pad(height, 1, mode = "edge"), [3, 3]);
let horn = array([[-1.0, 0.0, 1.0], [-2.0, 0.0, 2.0], [-1.0, 0.0, 1.0]]) / (8 * cell);
let (gx, gy) = (sum(w * horn, axis = [-2, -1]), sum(w * transpose(horn), axis = [-2, -1]));
let (slope, aspect) = (atan(hypot(gx, gy)), atan2(gy, -gx));
(255 * relu(cos(zenith) * cos(slope) + sin(zenith) * sin(slope) * cos(azimuth - aspect))) as u8
""",
    inputs=lambda S: dict(height=normal(S, S, scale=20.0), cell=30.0, zenith=0.8, azimuth=2.4),
    size=dict(S=7201),
    tiny=dict(S=9),
    tolerance=Tolerance(0, 1),
)
def hillshade(height: Array, cell: float, zenith: float, azimuth: float) -> Any:
    z = F.pad(height[None], (1, 1, 1, 1), "replicate")[0]
    across, down = z[:, 2:] - z[:, :-2], z[2:] - z[:-2]
    gx = (across[:-2] + 2 * across[1:-1] + across[2:]) / (8 * cell)
    gy = (down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]) / (8 * cell)
    slope, aspect = gx.hypot(gy).atan(), gy.atan2(-gx)
    light = math.cos(zenith) * slope.cos() + math.sin(zenith) * slope.sin() * (azimuth - aspect).cos()
    return (255 * light.relu()).to(u8)


@specialty(
    """
let (x, y) = (points[.., 0, None], points[.., 1, None]);
let next = roll(ring, -1, axis = 0);
let (x0, y0, x1, y1) = (ring[.., 0], ring[.., 1], next[.., 0], next[.., 1]);
let crosses = (y0 > y) != (y1 > y) && x < (x1 - x0) * (y - y0) / (y1 - y0) + x0;
count_nonzero(crosses, axis = 1) % 2 == 1
""",
    inputs=lambda N, V: dict(points=normal(N, 2, dtype=f64), ring=normal(V, 2, dtype=f64)),
    size=dict(N=2_000_000, V=100),
    tiny=dict(N=50, V=7),
    tolerance=Tolerance(),
)
def point_in_polygon(points: Array, ring: Array) -> Any:
    x, y = points[:, :1], points[:, 1:]
    (x0, y0), (x1, y1) = ring.unbind(1), ring.roll(-1, 0).unbind(1)
    crosses = ((y0 > y) != (y1 > y)) & (x < (x1 - x0) * (y - y0) / (y1 - y0) + x0)
    return crosses.sum(1) % 2 == 1
