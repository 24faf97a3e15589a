"""Combustion chemistry."""

from typing import Any

from harness.agreement import Tolerance
from harness.inputs import below, f64, normal, uniform
from harness.workload import Array

from ..registry import trade


@trade(
    """
let t = temperature[.., None];
let rate = exp(log_factor + exponent * log(t) - activation / t);
let progress = rate * prod(concentration[.., reactants], axis = -1);
let production = matmul(progress, stoichiometry);
(production, -matmul(production, enthalpy))
""",
    inputs=lambda N, S, R: dict(
        temperature=uniform(N, dtype=f64, low=800, high=2500),
        concentration=uniform(N, S, dtype=f64),
        log_factor=normal(R, dtype=f64),
        exponent=uniform(R, dtype=f64),
        activation=uniform(R, dtype=f64, high=8000),
        reactants=below(S, R, 2),
        stoichiometry=below(2, R, S, low=-1).double(),
        enthalpy=normal(S, dtype=f64),
    ),
    size=dict(N=2_000_000, S=9, R=42),  # A hydrogen flame has about this many species and one-way reactions.
    tiny=dict(N=20, S=4, R=7),
    tolerance=Tolerance(),
    fills=dict(temperature="uniform", concentration="uniform", activation="uniform", reactants="below:{S}"),
)
def arrhenius_production(
    temperature: Array,
    concentration: Array,
    log_factor: Array,
    exponent: Array,
    activation: Array,
    reactants: Array,
    stoichiometry: Array,
    enthalpy: Array,
) -> Any:
    t = temperature[:, None]
    rate = (log_factor + exponent * t.log() - activation / t).exp()
    production = (rate * concentration[:, reactants].prod(-1)) @ stoichiometry
    return production, -(production @ enthalpy)
