"""Writes each family of real kernels as a list in TOML, for tools that have no PyTorch."""

from pathlib import Path
from typing import Any

import torch

from harness import inputs, lists
from workloads import WORKLOADS

ORIGIN = "# Written by export_kernels.py: the programs of workloads/{}, with the dtypes and shapes of their inputs.\n"
UNTIMED = """\
# It is for planning and compiling. Random values do not suit every input, so time the kernels with compare.py.
"""
TIMED = "# `fuse bench --suite` can time it. Its indices are valid, but its values are not those of compare.py.\n"
HEADERS = {"kernels": UNTIMED, "applications": TIMED, "specialties": TIMED, "trades": TIMED}
DTYPE_NAMES = {dtype: name for name, dtype in inputs.DTYPES.items()}


def spec(value: Any, fill: str) -> lists.Spec:
    if isinstance(value, list):
        return [str(spec(item, fill)) for item in value]
    if not torch.is_tensor(value):
        return value
    return f"{DTYPE_NAMES[value.dtype]}[{','.join(map(str, value.shape))}] {fill}".rstrip()


def target(family: str) -> Path:
    return lists.FOLDER / f"{family}.toml"


def text(family: str) -> str:
    tables = []
    for workload in (workload for workload in WORKLOADS.values() if workload.family == family):
        job = workload.job(workload.sizes[0], "meta")
        fills = {name: fill.format(**workload.sizes[0]) for name, fill in workload.fills.items()}
        specs = {name: spec(value, fills.get(name, "")) for name, value in job.inputs.items()}
        tables += [lists.Entry(program, specs, [{}]).toml(workload.name) for program in job.programs]
    return "\n".join([ORIGIN.format(family) + HEADERS[family], *tables])


if __name__ == "__main__":
    for family in HEADERS:
        target(family).write_text(text(family))
