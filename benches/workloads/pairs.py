"""What the workloads over all pairs of points share."""

from typing import Any

from harness.workload import Array, Form, LazyModule, built_once

pykeops = LazyModule("pykeops.torch")

PAIRS = "let d = p[.., None, ..] - q[None, .., ..]; let d2 = sum(d * d, axis = 2); "


def squared_distances(p: Array, q: Array) -> Array:
    return ((p[:, None] - q[None]) ** 2).sum(-1)


def keops(formula: str, variables: list[str], **options: Any) -> Form:
    """A KeOps reduction over j."""
    return built_once(lambda: pykeops.Genred(formula, variables, axis=1, **options))
