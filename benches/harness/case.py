"""A case, which is a workload at one size, and the rows of results that name it."""

from dataclasses import dataclass
from typing import Any

Dims = dict[str, int]

Row = dict[str, Any]
"""One line of results: `family`, `workload`, `dims` and `peer`, then figures, an `error`, or why it was `skipped`."""

OURS = "fuse"
"""The name that stands for gpu-fuse among the peers."""

# The reasons for which a row is `skipped`.
UNWRITABLE = "cannot be written yet"
OUT_OF_TIME = "the run's time was up"
NO_CONTENDER = "an earlier run showed it far from the best"


@dataclass(frozen=True)
class Case:
    """What is needed to find a workload and build its inputs, in any process."""

    family: str
    workload: str
    dims: Dims

    @staticmethod
    def of(row: Row) -> "Case":
        return Case(row["family"], row["workload"], row["dims"])

    def row(self, peer: str, figures: Row) -> Row:
        return {"family": self.family, "workload": self.workload, "dims": self.dims, "peer": peer} | figures

    def __str__(self) -> str:
        return " ".join([self.workload, *(f"{name}={extent}" for name, extent in self.dims.items())])

    def __hash__(self) -> int:
        return hash((self.family, self.workload, frozenset(self.dims.items())))
