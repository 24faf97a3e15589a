"""Rows of results, gathered by case. A ratio above 1 means that gpu-fuse is faster."""

import json
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from .case import NO_CONTENDER, OURS, OUT_OF_TIME, Case, Row

PER_CALL, DEVICE = "per call", "device time"
MEASURES: dict[str, Callable[[Row], float]] = {
    PER_CALL: lambda row: row["call_us"],
    DEVICE: lambda row: min(row["call_us"], row["graph_us"]) if "graph_us" in row else row["call_us"],
}
# Between runs, the times of large cases move by a percent or two.
CONTENDER_MARGIN = 1.05


def counts(row: Row) -> bool:
    """A row with an error, such as a wrong result, does not count even if it has times."""
    return "call_us" in row and "error" not in row


@dataclass
class Contest:
    """One case, with a row for each peer."""

    case: Case
    rows: dict[str, Row] = field(default_factory=dict)

    @property
    def ours(self) -> Row:
        return self.rows.get(OURS, {"skipped": "not run"})

    @property
    def cut_short(self) -> bool:
        """Whether a peer that might have been the best never got its turn."""
        return any(row.get("skipped") == OUT_OF_TIME for row in self.rows.values())

    def best(self, measure: str) -> Row | None:
        peers = (row for peer, row in self.rows.items() if peer != OURS and counts(row))
        return min(peers, key=MEASURES[measure], default=None)

    def ratio(self, measure: str) -> float | None:
        best, time = self.best(measure), MEASURES[measure]
        return time(best) / time(self.ours) if best and counts(self.ours) and not self.cut_short else None

    def gb_per_s(self) -> float | None:
        """The bytes of the inputs and outputs over gpu-fuse's device time. The `fuse` command leaves that to a peer."""
        sizes = [row["io_bytes"] for row in self.rows.values() if "io_bytes" in row]
        return sizes[0] / MEASURES[DEVICE](self.ours) / 1e3 if sizes and counts(self.ours) else None

    def no_contenders(self) -> Iterator[tuple[str, Row]]:
        """The peers that failed, or that lost in both measures, each with the row for a run that leaves it out."""
        for peer, row in self.rows.items():
            if peer == OURS or not (best := self.best(DEVICE)):
                continue
            behind = counts(row) and MEASURES[DEVICE](row) > CONTENDER_MARGIN * MEASURES[DEVICE](best)
            if (behind and row is not self.best(PER_CALL)) or "error" in row or row.get("skipped") == NO_CONTENDER:
                yield peer, {"skipped": NO_CONTENDER} | {key: row[key] for key in ("error",) if key in row}


@dataclass
class Results:
    """The rows of one or more runs."""

    contests: dict[Case, Contest] = field(default_factory=dict)
    machine: Row = field(default_factory=dict)
    absent: dict[str, str] = field(default_factory=dict)
    """The peers that could not take part, each with the reason."""

    @staticmethod
    def read(paths: Iterable[Path]) -> "Results":
        """A row from a later file replaces one of the same case and peer."""
        results = Results()
        for path in paths:
            results.add_run(map(json.loads, path.read_text().splitlines()))
        return results

    def add_run(self, rows: Iterable[Row]) -> None:
        """Of several rounds the fastest counts, unless gpu-fuse failed in any."""
        rounds: dict[tuple[Case, str], list[Row]] = {}
        for row in rows:
            if "workload" in row:
                rounds.setdefault((Case.of(row), row["peer"]), []).append(row)
            elif "error" in row:
                self.absent[row["peer"]] = row["error"]
            else:
                self.machine = row
        for (case, peer), tries in rounds.items():
            failed = [row for row in tries if "error" in row and peer == OURS]
            fastest = min(filter(counts, tries), key=MEASURES[DEVICE], default=tries[0])
            self.contests.setdefault(case, Contest(case)).rows[peer] = failed[0] if failed else fastest

    def families(self) -> dict[str, list[Contest]]:
        families: dict[str, list[Contest]] = {}
        for case in sorted(self.contests, key=lambda case: (case.family, case.workload, math.prod(case.dims.values()))):
            families.setdefault(case.family, []).append(self.contests[case])
        return families

    def bandwidth_share(self, contest: Contest) -> float | None:
        rate, copy_rate = contest.gb_per_s(), self.machine.get("copy_gb_per_s")
        return rate / copy_rate if rate and copy_rate else None


def against(contests: Iterable[Contest], peers: Iterable[str]) -> list[Contest]:
    """The same cases with only these peers."""
    kept = {OURS, *peers}
    return [Contest(one.case, {peer: row for peer, row in one.rows.items() if peer in kept}) for one in contests]


def ratios(contests: Iterable[Contest], measure: str) -> list[float]:
    return [ratio for contest in contests if (ratio := contest.ratio(measure))]
