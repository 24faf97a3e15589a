"""Every workload by family and name, and the decorators that add one."""

import string
from collections.abc import Callable
from functools import partial
from typing import Any

from harness.agreement import Tolerance
from harness.case import Dims
from harness.workload import Form, Job, Workload, whole

WORKLOADS: dict[tuple[str, str], Workload] = {}


def register(workload: Workload) -> None:
    if WORKLOADS.setdefault((workload.family, workload.name), workload) is not workload:
        raise ValueError(f"the family {workload.family} has two workloads called {workload.name}")


def job(family: str, *sizes: Dims, tiny: Dims, **options: Any) -> Callable[[Callable[..., Job]], None]:
    """Adds the function that builds a job from its extents. The options are those of `Workload`."""
    return lambda build: register(Workload(family, build.__name__, build, sizes, tiny, **options))


def kernel(
    program: str | None,
    *,
    inputs: Callable[..., dict[str, Any]],
    size: Dims,
    tiny: Dims,
    tolerance: Tolerance,
    family: str = "kernels",
    assigns: str = "",
    touched: Callable[..., int] | None = None,
    **options: Any,
) -> Callable[[Form], None]:
    """Adds a real kernel, from its PyTorch form. The options are those of `Workload`.

    `assigns` names the inputs that are written, where `g` also stands for `g0`, `g1` and so on.
    `touched` gives `Job.touched_bytes` from the inputs.
    """

    def add(form: Form) -> None:
        def build(**dims: int) -> Job:
            values = inputs(**dims)
            assigned = tuple(name for name in values if name.rstrip(string.digits) in assigns.split())
            touched_bytes = touched(**values) if touched else None
            return Job(
                [program] if program else [], values, whole(form), assigned=assigned, touched_bytes=touched_bytes
            )

        register(Workload(family, form.__name__, build, (size,), tiny, tolerance, **options))

    return add


application = partial(kernel, family="applications")
specialty = partial(kernel, family="specialties")
trade = partial(kernel, family="trades")
