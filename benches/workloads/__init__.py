"""Everything that compare.py can time. Importing a module of workloads registers them."""

from harness import lists
from harness.case import Case

from . import applications, jobs, kernels, listed, specialties, trades
from .registry import WORKLOADS

__all__ = ["WORKLOADS", "applications", "cases", "jobs", "kernels", "listed", "specialties", "trades"]

# The CPU gets the lists' cases at sizes where NumPy's temporaries fit a small machine.
MOST_CPU_ELEMENTS = 2**25 + 2**20


def cases(device: str, tiny: bool = False) -> list[Case]:
    found = []
    for workload in WORKLOADS.values():
        for dims in [workload.tiny] if tiny else workload.sizes:
            case = Case(workload.family, workload.name, dims)
            found.append(lists.shrunk(case, MOST_CPU_ELEMENTS) if workload.listed and device == "cpu" else case)
    return list(dict.fromkeys(found))
