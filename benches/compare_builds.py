"""Compares two builds of the `fuse` command in device time, and fails if the new one is slower on any case.

The builds take turns, case by case. A case whose two times differ is timed again in new processes, and each
build's best time counts.
"""

import argparse
import math
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean

from harness import lists, selection
from harness.case import Case
from harness.command import Fuse
from harness.results import DEVICE, MEASURES

MOST_ROUNDS = 4


@dataclass
class Times:
    """The best device time of the old build and of the new on one case, in microseconds."""

    best: list[float] = field(default_factory=lambda: [math.inf, math.inf])
    errors: list[str] = field(default_factory=list)
    rounds: int = 0

    @property
    def change(self) -> float:
        return self.best[1] / self.best[0] - 1

    def failure(self, allowed: float) -> str | None:
        if self.errors or not self.rounds:
            return "; ".join(self.errors) or "not timed: the time was up"
        return "slower" if self.change > allowed else None


def time_builds(builds: list[Fuse], cases: list[Case], allowed: float, limit: float) -> dict[Case, Times]:
    times, deadline = {case: Times() for case in cases}, time.monotonic() + limit
    for number in range(MOST_ROUNDS):
        # Each build goes first in every other round.
        order = [1, 0] if number % 2 else [0, 1]
        with closing(builds[order[0]].time(cases)) as first, closing(builds[order[1]].time(cases)) as second:
            for case in cases:
                if time.monotonic() > deadline:
                    return times
                times[case].rounds += 1
                for side, row in zip(order, (next(first), next(second)), strict=True):
                    if "error" in row:
                        times[case].errors.append(f"{['old', 'new'][side]}: {row['error'].splitlines()[0]}")
                    else:
                        times[case].best[side] = min(times[case].best[side], MEASURES[DEVICE](row))
        # A gain is timed again too, since it may be a slow turn of the old build that hides a loss.
        cases = [case for case in cases if not times[case].errors and abs(times[case].change) > allowed / 2]
    return times


def lines(times: dict[Case, Times], allowed: float) -> Iterator[str]:
    yield f"{'device time, µs':48}{'old':>10}{'new':>10}{'change':>9}{'rounds':>8}"
    for case, pair in times.items():
        figures = f"{pair.best[0]:10.1f}{pair.best[1]:10.1f}{pair.change:+9.1%}{pair.rounds:8}"
        yield f"{case!s:48}{figures}  {pair.failure(allowed) or ''}".rstrip()
    if changes := [pair.change for pair in times.values() if pair.rounds and not pair.errors]:
        mean = geometric_mean(1 + change for change in changes) - 1
        yield f"{len(changes)} of {len(times)} cases compared: geometric mean {mean:+.1%}, worst {max(changes):+.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("old", help="the command to compare with")
    add("new", help="the command under test")
    selection.add_options(parser, "suite; any list in benches/ is a family")
    add("--small", action="store_true", help="also time the cases of under 2^22 elements")
    add("--allowed", type=float, default=2, help="the percentage by which a case may be slower (default: 2)")
    add("--device", default="cuda")
    add("--patience", type=float, default=30, help="seconds that a build gets for one case (default: 30)")
    add("--limit", type=float, default=math.inf, help="seconds after which no further case starts")
    options = parser.parse_args()
    if missing := [path for path in (options.old, options.new) if not shutil.which(path)]:
        parser.error(f"cannot run {missing[0]}")
    listed = [case for family in lists.families() for case in lists.cases(family)]
    cases = selection.choose(listed, options.only or ["suite"], options.skip)
    if not (cases := [case for case in cases if options.small or lists.is_large(case)]):
        parser.error("none of those cases is large; give --small")
    allowed = options.allowed / 100
    with tempfile.TemporaryDirectory() as scratch:
        paths = {"old": options.old, "new": options.new}
        builds = [Fuse(path, options.device, Path(scratch, side), options.patience) for side, path in paths.items()]
        times = time_builds(builds, cases, allowed, options.limit)
    print("\n".join(lines(times, allowed)))
    sys.exit(any(pair.failure(allowed) for pair in times.values()))


if __name__ == "__main__":
    main()
