"""One run of some cases in some peers.

First everything that is slow and untimed happens at once, on all cores: the peers start, nvcc builds CUB, and
torch.compile and gpu-fuse fill their caches. Then one contestant at a time has the GPU and the CPU to itself.
Whatever tunes itself on the GPU (Inductor, XLA) does so in that second part.
"""

import contextlib
import math
import os
import queue
import sys
import time
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from workloads import WORKLOADS

from . import lists, measure
from .case import NO_CONTENDER, OURS, OUT_OF_TIME, UNWRITABLE, Case, Row
from .command import Cub, Fuse
from .peers import PEERS
from .results import Results, against, counts
from .worker import NO_ANSWER, Worker
from .workload import Workload

CUB = "cub"
CACHES = ["FUSE_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH"]
# Compiling from nothing, beside a dozen other compilers, may take this many times the patience for a timing.
COMPILE_PATIENCE = 3

Turn = tuple[str, Case]
"""One peer on one case."""


@dataclass
class Settings:
    """The options of compare.py, which describes them."""

    device: str
    peers: list[str]
    cache: Path
    fuse: str = "fuse"
    jobs: int = 0
    rounds: int = 1
    patience: float = 30
    limit: float = math.inf
    cccl: Path | None = None
    earlier: Results = field(default_factory=Results)
    """A peer that was no contender on a case in these results is left out of it."""


def workload_of(case: Case) -> Workload:
    return WORKLOADS[case.family, case.workload]


def remarks(case: Case) -> Row:
    """What the report needs to know of a case, which goes in gpu-fuse's row."""
    workload = workload_of(case)
    if workload.listed:
        return {"large": lists.is_large(case)}
    return {"lacks": workload.lacks} if workload.lacks else {}


class Run:
    """Its `rows` has a row for every case in every chosen peer that has a form of it, whatever goes wrong."""

    def __init__(self, cases: list[Case], settings: Settings) -> None:
        self.settings, self.started = settings, time.monotonic()
        self.settled: dict[Turn, Row] = {}
        self.contested: set[Case] = set()
        self.input_counts: dict[Case, int] = {}
        self.pending: dict[str, list[Case]] = {peer: [] for peer in PEERS if peer in settings.peers}
        for case in cases:
            self.plan(case)
        self.listed = [case for case in self.pending.get(OURS, []) if workload_of(case).listed]
        self.pending = {peer: self.for_worker(peer, cases) for peer, cases in self.pending.items()}
        self.workers = {peer: self.worker(peer) for peer, cases in self.pending.items() if cases}
        self.for_cub = [case for case in cases if case.family == "suite" and CUB in settings.peers]
        self.fuse = Fuse(settings.fuse, settings.device, settings.cache / "command", settings.patience)
        self.cub = Cub(settings.cache / CUB, settings.cccl, settings.patience)

    def plan(self, case: Case) -> None:
        workload = workload_of(case)
        job = workload.job(workload.tiny, "cpu")
        self.input_counts[case] = len(job.inputs)
        peers = job.peers() & set(self.pending)
        if OURS in self.pending and OURS not in peers:
            self.settled[OURS, case] = {"skipped": UNWRITABLE}
        if earlier := self.settings.earlier.contests.get(case):
            # A peer must not be left out for one that cannot run here.
            (contest,) = against([earlier], (peer for peer in peers if PEERS[peer].is_installed()))
            self.settled |= {(peer, case): row for peer, row in contest.no_contenders()}
        for peer in peers:
            if (peer, case) not in self.settled:
                self.pending[peer].append(case)

    def for_worker(self, peer: str, cases: list[Case]) -> list[Case]:
        if peer != OURS:
            return cases
        # A case that takes most of the memory goes last, so that what it leaves behind hinders no other.
        return sorted((case for case in cases if case not in self.listed), key=lambda case: workload_of(case).alone)

    def worker(self, peer: str) -> Worker:
        return Worker(partial(measure.warm_up, peer, self.settings.device))

    def seconds_left(self, share: float = 1.0) -> float:
        return share * self.settings.limit - (time.monotonic() - self.started)

    def note(self, text: str) -> None:
        print(f"[{time.monotonic() - self.started:4.0f} s] {text}", file=sys.stderr, flush=True)

    def rows(self) -> Iterator[Row]:
        settings = self.settings
        os.environ |= {name: str(settings.cache / name) for name in CACHES}
        os.environ |= {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "FUSE_DEVICE": settings.device}
        if settings.jobs:
            os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
        try:
            yield from self.prepare()
            for (peer, case), row in self.settled.items():
                yield self.remarked(case.row(peer, row))
            for remaining in reversed(range(settings.rounds)):
                yield from map(self.remarked, self.round(last=not remaining))
            yield from self.stand_ins()
        finally:
            for worker in self.workers.values():
                worker.stop()
        self.note("done")

    @staticmethod
    def remarked(row: Row) -> Row:
        """A parser's error says best what the language lacks, so the row's own entries stay."""
        return row | (remarks(Case.of(row)) | row) if row["peer"] == OURS else row

    def prepare(self) -> Iterator[Row]:
        """The untimed part. It gives a row for each peer that cannot take part, and one that describes the machine."""
        uncompiled: queue.SimpleQueue[Turn] = queue.SimpleQueue()
        for peer in ("compile", OURS) if self.settings.jobs else ():
            # The cases with the most inputs take longest to compile, so they start first.
            for case in sorted(self.pending.get(peer, []), key=self.input_counts.__getitem__, reverse=True):
                if peer != OURS or not workload_of(case).alone:
                    uncompiled.put((peer, case))
        jobs = min(self.settings.jobs, uncompiled.qsize())
        self.note(f"starting the peers, and compiling {uncompiled.qsize()} cases in {jobs} processes")
        with contextlib.ExitStack() as cleanup:
            surveyor = self.worker("eager")
            cleanup.callback(surveyor.stop)
            with ThreadPoolExecutor(len(self.workers) + 2 + jobs) as pool:
                starts = {peer: pool.submit(worker.start) for peer, worker in self.workers.items()}
                if self.for_cub:
                    starts[CUB] = pool.submit(self.cub.build)
                pool.submit(surveyor.start)
                list(pool.map(self.fill_caches, [uncompiled] * jobs))
            for peer, start in starts.items():
                if error := start.result():
                    self.note(f"leaving out {peer}: {error}")
                    yield from self.leave_out(peer, error)
            machine = surveyor.ask(partial(measure.describe_machine, self.settings.device), self.settings.patience)
        yield {"peer": "copy"} | machine

    def leave_out(self, peer: str, error: str) -> Iterator[Row]:
        """A missing peer gets one row. gpu-fuse's cases each get theirs, so that none is dropped from the report."""
        self.for_cub = [] if peer == CUB else self.for_cub
        cases = self.pending.pop(peer, [])
        if peer == OURS:
            self.settled |= {(peer, case): {"error": error} for case in cases}
        else:
            yield {"peer": peer, "error": error}

    def fill_caches(self, uncompiled: queue.SimpleQueue[Turn]) -> None:
        """Compiles until the queue is empty or half of the run's time has gone."""
        worker, patience = self.worker("eager"), COMPILE_PATIENCE * self.settings.patience
        with contextlib.suppress(queue.Empty), contextlib.ExitStack() as cleanup:
            cleanup.callback(worker.stop)
            while not uncompiled.empty() and not worker.start() and (seconds := self.seconds_left(0.5)) > 0:
                peer, case = uncompiled.get_nowait()
                row = worker.ask(
                    partial(measure.compile_case, peer, case, self.settings.device), min(patience, seconds)
                )
                # Any other failure may come from the crowd on the GPU, so the case gets its turn alone.
                if row.get("error", "").startswith(NO_ANSWER) and seconds >= patience:
                    self.settled[peer, case] = row

    def round(self, last: bool) -> Iterator[Row]:
        if self.listed:
            self.note(f"timing the fuse command on {len(self.listed)} of the cases")
            yield from self.in_time(OURS, self.listed, self.fuse.time(self.listed))
        if self.for_cub and self.seconds_left() > 0:
            self.note("timing cub")
            yield from self.cub.time(self.for_cub)
        elif self.for_cub:
            yield from (case.row(CUB, {"skipped": OUT_OF_TIME}) for case in self.for_cub)
        for peer, pending in self.pending.items():
            if cases := [case for case in pending if (peer, case) not in self.settled]:
                self.note(f"timing {peer} on {len(cases)} of the cases")
                yield from self.in_time(peer, cases, (case.row(peer, self.time(peer, case)) for case in cases))
                if last:
                    self.workers[peer].stop()

    def stand_ins(self) -> Iterator[Row]:
        """Where every contender has failed this time, the peers that were left out for being slower get their turn."""
        for (peer, case), row in self.settled.items():
            if row == {"skipped": NO_CONTENDER} and case not in self.contested and self.seconds_left() > 0:
                self.workers.setdefault(peer, self.worker(peer))
                yield case.row(peer, self.time(peer, case))

    def in_time(self, peer: str, cases: list[Case], rows: Generator[Row, None, None]) -> Iterator[Row]:
        """Takes a row for each case while there is time."""
        with contextlib.closing(rows):
            for case in cases:
                yield next(rows) if self.seconds_left() > 0 else case.row(peer, {"skipped": OUT_OF_TIME})

    def time(self, peer: str, case: Case) -> Row:
        task = partial(measure.time_case, peer, case, self.settings.device)
        row = self.workers[peer].ask(task, self.settings.patience)
        if "OutOfMemory" in row.get("error", ""):
            # The process that failed is gone, and with it whatever memory its earlier cases had left taken.
            row = self.workers[peer].ask(task, self.settings.patience)
        if self.settings.jobs and peer in ("compile", OURS):
            row.pop("first_ms", None)  # it came from the cache, so it is no compile time
        if peer != OURS and counts(row):
            self.contested.add(case)
        if "error" in row:
            self.note(f"{peer} failed on {case}: {row['error'].splitlines()[0]}")
        return row
