"""Makes workloads of suite.toml and everyday.toml, by joining each program to the peers' forms of that name."""

from functools import partial

import torch

from harness import inputs, lists
from harness.agreement import Tolerance
from harness.case import Case
from harness.workload import Job, Workload, whole

from .numpy_forms import NUMEXPR, NUMPY
from .registry import register
from .suite_forms import CUDA_COMPUTE, CUPY, JAX, TORCH

TINY_ELEMENTS = 2**14
OTHERS = {"cupy": CUPY, "cuda_compute": CUDA_COMPUTE, "numpy": NUMPY, "numexpr": NUMEXPR}
# The libraries round differently at the edges of bins.
TOLERANCES = {"histogram": Tolerance(outliers=0.02)}


def build(family: str, name: str, /, **dims: int) -> Job:
    device = torch.empty(0).device.type
    entry = lists.entry(Case(family, name, dims), device)
    values = {key: inputs.from_spec(spec, dims) for key, spec in entry.inputs.items()}
    others = {peer: forms[name] for peer, forms in OTHERS.items() if name in forms}
    return Job([entry.program], values, whole(TORCH[name]) if name in TORCH else None, JAX.get(name), others)


for family in ("suite", "everyday"):
    for name, entry in lists.read(family).items():
        tiny = lists.shrunk(Case(family, name, entry.shapes[0]), TINY_ELEMENTS).dims
        workload = partial(Workload, family, name, partial(build, family, name), tuple(entry.shapes), tiny)
        register(workload(TOLERANCES.get(name, Tolerance()), listed=True, waits_for_host=name == "filter"))
