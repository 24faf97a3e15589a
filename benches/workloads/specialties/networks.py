"""Packet processing."""

from typing import Any

import torch

from harness.agreement import Tolerance
from harness.inputs import below, i32, u8
from harness.workload import Array

from ..registry import specialty


@specialty(
    """
let bytes = if arange(shape(packets)[1]) < length[.., None] { packets as i32 } else { 0 };
let total = sum(bytes[.., ..;2] << 8 | bytes[.., 1..;2], axis = 1);
let fold = |s| (s & 0xffff) + (s >> 16);
(!fold(fold(total)) & 0xffff) as i32
""",
    inputs=lambda N, L: dict(packets=below(256, N, L, dtype=u8), length=below(L + 1, N, dtype=i32, low=20)),
    size=dict(N=131072, L=1500),
    tiny=dict(N=7, L=60),
    tolerance=Tolerance(),
    fills=dict(packets="below:256", length="below:{L}"),
)
def internet_checksum(packets: Array, length: Array) -> Any:
    data = torch.where(torch.arange(packets.shape[1], device=length.device) < length[:, None], packets.int(), 0)
    total = (data[:, ::2] << 8 | data[:, 1::2]).sum(1)
    total = (total & 0xFFFF) + (total >> 16)
    return (~((total & 0xFFFF) + (total >> 16)) & 0xFFFF).int()
