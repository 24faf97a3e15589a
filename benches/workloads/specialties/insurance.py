"""Life insurance."""

from typing import Any

import torch
import torch.nn.functional as F

from harness.agreement import Tolerance
from harness.inputs import below, f64, i32, uniform
from harness.workload import Array

from ..registry import specialty


@specialty(
    """
let year = arange(shape(discount)[0]);
let dies = take(mortality, minimum(age[.., None] + year, size(mortality) - 1));
let in_force = cumprod((1 - dies) * (1 - lapse), axis = 1, exclusive = true);
let flow = in_force * (dies * benefit[.., None] - premium[.., None]) * discount;
let flow = if year < term[.., None] { flow } else { 0 };
(sum(flow, axis = 1), sum(flow, axis = 0))
""",
    inputs=lambda N, T: dict(
        age=below(70, N, dtype=i32, low=20),
        term=below(T + 1, N, dtype=i32, low=1),
        benefit=uniform(N, dtype=f64, low=5e4, high=5e5),
        premium=uniform(N, dtype=f64, low=200, high=2000),
        mortality=torch.logspace(-4, -0.3, 121, dtype=f64),
        discount=0.97 ** torch.arange(T, dtype=f64),
        lapse=0.04,
    ),
    size=dict(N=1_000_000, T=50),  # the reserve of each policy, and the cash flow of each year
    tiny=dict(N=20, T=8),
    tolerance=Tolerance(),
    fills=dict(age="below:70", term="below:{T}", mortality="uniform", discount="uniform"),
)
def term_life_reserves(
    age: Array, term: Array, benefit: Array, premium: Array, mortality: Array, discount: Array, lapse: float
) -> Any:
    year = torch.arange(len(discount), device=age.device)
    dies = mortality[(age[:, None] + year).clamp(max=len(mortality) - 1)]
    in_force = F.pad(((1 - dies) * (1 - lapse)).cumprod(1)[:, :-1], (1, 0), value=1)
    flow = torch.where(year < term[:, None], in_force * (dies * benefit[:, None] - premium[:, None]) * discount, 0)
    return flow.sum(1), flow.sum(0)
