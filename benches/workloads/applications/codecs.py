"""Video and codecs."""

import string
from typing import Any

import torch
import torch.nn.functional as F

from harness.agreement import Tolerance
from harness.inputs import below, i32, u8
from harness.workload import Array

from ..registry import application


@application(
    """
let blocks = windows(frame, [16, 16], step = 16) as i32;
let areas = windows(pad(previous, 4, axis = [1, 2], mode = "edge"), [24, 24], step = 16);
let candidates = windows(areas, [16, 16]) as i32;
let cost = sum(abs(candidates - blocks[.., .., .., None, None]), axis = [-2, -1]);
let [n, rows, columns, _, _] = shape(cost);
let cost = reshape(cost, [n, rows, columns, 81]);
(min(cost, axis = -1), argmin(cost, axis = -1))
""",
    inputs=lambda N, H, W: dict(frame=below(256, N, H, W, dtype=u8), previous=below(256, N, H, W, dtype=u8)),
    size=dict(N=4, H=1088, W=1920),
    tiny=dict(N=1, H=32, W=48),
    tolerance=Tolerance(),
    fills=dict(frame="below:256", previous="below:256"),
)
def block_motion_search(frame: Array, previous: Array) -> Any:
    blocks = frame.short().unfold(1, 16, 16).unfold(2, 16, 16)
    areas = F.pad(previous, (4, 4, 4, 4), "replicate").short().unfold(1, 24, 16).unfold(2, 24, 16)
    candidates = areas.unfold(3, 16, 1).unfold(4, 16, 1)
    return tuple((candidates - blocks[:, :, :, None, None]).abs().sum((-2, -1)).flatten(3).min(-1))


BASE64 = (string.ascii_uppercase + string.ascii_lowercase + string.digits + "+/").encode()


@application(
    """
let b = reshape(data, [-1, 3]) as i32;
let word = b[.., 0] << 16 | b[.., 1] << 8 | b[.., 2];
reshape(take(alphabet, word[.., None] >> array([18, 12, 6, 0]) & 63), [-1])
""",
    inputs=lambda N: dict(data=below(256, N, dtype=u8), alphabet=torch.tensor(list(BASE64), dtype=u8)),
    size=dict(N=96_000_000),
    tiny=dict(N=99),
    tolerance=Tolerance(),
    fills=dict(data="below:256"),
)
def base64_encode(data: Array, alphabet: Array) -> Any:
    b = data.view(-1, 3).int()
    word = b[:, 0] << 16 | b[:, 1] << 8 | b[:, 2]
    return alphabet[word[:, None] >> torch.arange(18, -1, -6, dtype=i32, device=data.device) & 63].flatten()
