"""The contestants that are programs of their own: the `fuse` command, and CUB."""

import contextlib
import json
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import Path

from . import lists
from .case import OURS, Case, Row
from .worker import NO_ANSWER

FIGURES = ("first_ms", "call_us", "graph_us", "error")


def rows_of(command: list[str], patience: float) -> Generator[Row, None, None]:
    """The lines of JSON that a command prints, then an error if it fails or is silent for `patience` seconds.

    The command is suspended while its caller holds a row, so that two commands can take turns on one GPU.
    """
    with tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True)
        assert process.stdout
        with process, contextlib.ExitStack() as cleanup:
            cleanup.callback(process.kill)
            while True:
                watchdog = threading.Timer(patience, process.kill)
                watchdog.daemon = True
                watchdog.start()
                line = process.stdout.readline()
                if not line:
                    break
                process.send_signal(signal.SIGSTOP)
                watchdog.cancel()
                yield json.loads(line)
                process.send_signal(signal.SIGCONT)
            status, timed_out = process.wait(), watchdog.finished.is_set()
            watchdog.cancel()
        errors.seek(0)
        if status:
            ending = f"{NO_ANSWER} in {patience:g} s" if timed_out else f"it ended with status {status}"
            yield {"error": f"{ending} {errors.read()[-400:]}".strip()}


@dataclass(frozen=True)
class Fuse:
    """A build of the `fuse` command. It checks each result against the unfused program, or against the CPU device."""

    path: str
    device: str
    cache: Path
    patience: float

    def time(self, cases: list[Case]) -> Generator[Row, None, None]:
        """One row for each case of the lists, in order. After a failure, a new process takes the cases that remain."""
        done = 0
        while done < len(cases):
            with self.suite_file(cases[done:]) as suite, contextlib.closing(self.bench(suite)) as rows:
                for case in cases[done:]:
                    row = next(rows, {"error": "it printed no row"})
                    if "error" not in row and "checked_against" not in row:
                        row["error"] = "it was too large to check"
                    done += 1
                    yield case.row(OURS, {key: row[key] for key in FIGURES if key in row})
                    if "error" in row:
                        break

    def bench(self, suite: str) -> Generator[Row, None, None]:
        options = ["--suite", suite, "--device", self.device, "--json", "--no-unfused"]
        return rows_of(["env", f"FUSE_CACHE_DIR={self.cache}", self.path, "bench", *options], self.patience)

    @contextlib.contextmanager
    def suite_file(self, cases: list[Case]) -> Iterator[str]:
        with tempfile.NamedTemporaryFile("w", suffix=".toml") as suite:
            suite.writelines(lists.entry(case, self.device).toml(f"case{k}") for k, case in enumerate(cases))
            suite.flush()
            yield suite.name


@dataclass(frozen=True)
class Cub:
    """cub/cub.cu, which has the suite's one-dimensional workloads at their sizes."""

    program: Path
    headers: Path | None
    patience: float

    def build(self) -> str | None:
        """Returns what went wrong, if anything did."""
        if not shutil.which("nvcc"):
            return "nvcc is not on PATH"
        flags = ["-O3", "-std=c++17", "-arch=native", "--extended-lambda"]
        flags += [f"-I{self.headers}"] if self.headers else []
        command = ["nvcc", *flags, str(lists.FOLDER / "cub/cub.cu"), "-o", str(self.program)]
        built = subprocess.run(command, capture_output=True, text=True)
        return built.stderr[-600:] if built.returncode else None

    def time(self, cases: list[Case]) -> Generator[Row, None, None]:
        for row in rows_of([str(self.program), *{case.workload for case in cases}], self.patience):
            if "error" in row:
                yield {"peer": "cub"} | row
            elif Case.of(row := {"family": "suite"} | row) in cases:
                yield row
