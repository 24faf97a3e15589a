"""Writes kernels.toml from workloads/kernels, for tools that plan or compile the real kernels without PyTorch."""

from typing import Any

import torch

from harness import inputs, lists
from workloads import WORKLOADS

TARGET = lists.FOLDER / "kernels.toml"
HEADER = """\
# Written by export_kernels.py: the programs of workloads/kernels, with the dtypes and shapes of their inputs.
# It is for planning and compiling. Random values do not suit every input, so time the kernels with compare.py.
"""
DTYPE_NAMES = {dtype: name for name, dtype in inputs.DTYPES.items()}


def spec(value: Any) -> lists.Spec:
    return f"{DTYPE_NAMES[value.dtype]}[{','.join(map(str, value.shape))}]" if torch.is_tensor(value) else value


def text() -> str:
    tables = []
    for workload in (workload for workload in WORKLOADS.values() if workload.family == "kernels"):
        job = workload.job(workload.sizes[0], "meta")
        specs = {name: spec(value) for name, value in job.inputs.items()}
        tables += [lists.Entry(program, specs, [{}]).toml(workload.name) for program in job.programs]
    return "\n".join([HEADER, *tables])


if __name__ == "__main__":
    TARGET.write_text(text())
