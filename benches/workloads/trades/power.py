"""Power grids."""

from typing import Any

import torch

from harness.agreement import Tolerance
from harness.inputs import below, f64, near_one, normal, uniform
from harness.workload import Array

from ..registry import trade


@trade(
    """
let (v, w, gap) = (voltage[start], voltage[end], angle[start] - angle[end]);
let (g, b) = (conductance[.., None], susceptance[.., None]);
let live = arange(size(start))[.., None] != outage;
let sent = if live { g * v * v - v * w * (g * cos(gap) + b * sin(gap)) } else { 0 };
let returned = if live { g * w * w - v * w * (g * cos(gap) - b * sin(gap)) } else { 0 };
let mut mismatch = broadcast_to(injection[.., None], shape(voltage));
mismatch[start] -= sent;
mismatch[end] -= returned;
(mismatch, max(abs(sent) / rating[.., None], axis = 0))
""",
    inputs=lambda N, L, C: dict(
        voltage=uniform(N, C, dtype=f64, low=0.95, high=1.05),
        angle=normal(N, C, dtype=f64, scale=0.1),
        start=below(N, L),
        end=below(N, L),
        conductance=near_one(L, dtype=f64),
        susceptance=uniform(L, dtype=f64, low=-20, high=-5),
        rating=near_one(L, dtype=f64),
        injection=normal(N, dtype=f64),
        outage=below(L, C),
    ),
    size=dict(N=9241, L=16049, C=1024),  # Each contingency of the European grid takes one line out.
    tiny=dict(N=8, L=13, C=5),
    tolerance=Tolerance(),
    fills=dict(voltage="uniform", start="below:{N}", end="below:{N}", rating="uniform", outage="below:{L}"),
)
def contingency_power_mismatch(
    voltage: Array,
    angle: Array,
    start: Array,
    end: Array,
    conductance: Array,
    susceptance: Array,
    rating: Array,
    injection: Array,
    outage: Array,
) -> Any:
    v, w, gap = voltage[start], voltage[end], angle[start] - angle[end]
    g, b = conductance[:, None], susceptance[:, None]
    live = torch.arange(len(start), device=start.device)[:, None] != outage
    sent = torch.where(live, g * v * v - v * w * (g * gap.cos() + b * gap.sin()), 0)
    returned = torch.where(live, g * w * w - v * w * (g * gap.cos() - b * gap.sin()), 0)
    mismatch = injection[:, None].expand_as(voltage).index_add(0, start, -sent).index_add(0, end, -returned)
    return mismatch, (sent.abs() / rating[:, None]).amax(0)
