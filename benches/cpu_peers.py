"""Times gpu-fuse's CPU device beside NumPy and numexpr, and prints a table in Markdown.

Every side gets the same case: 16-bit floats become f32, which is all that NumPy is quick with, and
the first extent is halved until the case fits. Each peer's form is first checked against gpu-fuse.
"""

import argparse
import json
import math
import re
import statistics
import subprocess
import sys
import tempfile
import tomllib
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import report
from cases import SUITE, Case, Row
from cpu_workloads import PAIRWISE, PEERS, Array
from timing import microseconds_per_call

DTYPES = {"f32": np.float32, "f64": np.float64, "i64": np.int64, "u8": np.uint8}
MOST_ELEMENTS = 2**25 + 2**20
CHECKED_ELEMENTS = 2**17
LARGE_ELEMENTS = 2**22


def parse(spec: str, dims: dict[str, int]) -> tuple[str, list[int], str]:
    dtype, names, fill = re.split(r"\[|\] ", spec)
    return dtype, [dims.get(name) or int(name) for name in names.split(",")], fill


def elements(case: Case) -> int:
    """The size of the largest array that NumPy needs."""
    if case.workload in PAIRWISE:
        return case.dims["m"] * case.dims["n"]
    return max(math.prod(parse(spec, case.dims)[1]) for spec in case.inputs.values() if isinstance(spec, str))


def shrunk(case: Case, most: int) -> Case:
    while elements(case) > most:
        # A square case stays square.
        first = next(extent for extent in case.dims.values() if extent > 8)
        case = replace(case, dims={name: size // 2 if size == first else size for name, size in case.dims.items()})
    return case


def make_inputs(case: Case) -> dict[str, Array]:
    random = np.random.default_rng(0)

    def make(spec: str) -> Array:
        dtype, shape, fill = parse(spec, case.dims)
        if limit := fill.partition("below:")[2]:
            return random.integers(case.dims.get(limit) or int(limit), size=shape, dtype=DTYPES[dtype])
        if fill == "normal":
            return random.standard_normal(shape, DTYPES[dtype])
        return random.random(shape, DTYPES[dtype]) + 0.5

    return {name: make(spec) if isinstance(spec, str) else spec for name, spec in case.inputs.items()}


def check(fuse: Path, program: str, case: Case) -> None:
    """Raises if a peer's form computes something other than `program`."""
    inputs = make_inputs(case)
    with tempfile.TemporaryDirectory() as folder:
        arguments = []
        for name, value in inputs.items():
            if isinstance(value, np.ndarray):
                np.save(f"{folder}/{name}.npy", value)
                value = f"{folder}/{name}.npy"
            arguments.append(f"{name}={value}")
        command = [str(fuse), "run", program, *arguments, "--device", "cpu", "--out", folder]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        for peer, forms in PEERS.items():
            results = forms[case.workload](**inputs) if case.workload in forms else ()
            for position, result in enumerate(results if isinstance(results, tuple) else [results]):
                ours = np.load(f"{folder}/{position}.npy")
                np.testing.assert_allclose(result, ours, 1e-3, 1e-3, err_msg=f"{peer} {case.workload}", strict=True)


def time_fuse(fuse: Path, program: str, case: Case) -> Row:
    def table(entries: dict) -> str:
        return "{" + ", ".join(f"{name} = {json.dumps(value)}" for name, value in entries.items()) + "}"

    with tempfile.TemporaryDirectory() as folder:
        suite = Path(folder, "case.toml")
        lines = [f"program = {json.dumps(program)}", f"inputs = {table(case.inputs)}", f"shapes = [{table(case.dims)}]"]
        suite.write_text("\n".join([f"[{case.workload}]", *lines]))
        command = [str(fuse), "bench", "--suite", str(suite), "--device", "cpu", "--no-unfused", "--json"]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()[0])


def time_case(fuse: Path, program: str, case: Case, rounds: int) -> list[Row]:
    """Each side's best round. The sides take turns, so that other work on the machine hinders them alike."""
    inputs, rows = make_inputs(case), defaultdict(list)
    for _ in range(rounds):
        rows["fuse"].append(time_fuse(fuse, program, case))
        for peer, forms in PEERS.items():
            if case.workload in forms:
                time = microseconds_per_call(partial(forms[case.workload], **inputs), lambda _: None)
                rows[peer].append(case.row(peer, {"call_us": round(time, 3)}))
    return [min(timings, key=lambda row: row["call_us"]) for timings in rows.values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="the workloads to time; all by default")
    parser.add_argument("--suite", type=Path, default=SUITE, help="suite.toml (the default) or everyday.toml")
    parser.add_argument("--fuse", type=Path, default=Path("target/release/fuse"), help="the fuse command")
    parser.add_argument("--rounds", type=int, default=3, help="how often each side is timed")
    parser.add_argument("--rows", type=Path, help="where to write the results as JSON lines")
    options = parser.parse_args()
    suite = tomllib.loads(options.suite.read_text())
    if unknown := [name for name in options.only or suite if name not in suite or name not in PEERS["numpy"]]:
        sys.exit(f"`{unknown[0]}` is not a workload of both {options.suite.name} and cpu_workloads.py")

    print("| Case | gpu-fuse, µs | " + " | ".join(f"{peer}, µs | Ratio" for peer in PEERS) + " |")
    print("|---|--:|" + "--:|--:|" * len(PEERS))
    rows: list[Row] = []
    ratios: dict[tuple[str, str], list[float]] = defaultdict(list)
    for name in options.only or suite:
        program, specs = suite[name]["program"], suite[name]["inputs"]
        specs = {key: re.sub("^b?f16", "f32", spec) if isinstance(spec, str) else spec for key, spec in specs.items()}
        cases = [shrunk(Case(name, dims, specs), MOST_ELEMENTS) for dims in suite[name]["shapes"]]
        check(options.fuse, program, shrunk(cases[0], CHECKED_ELEMENTS))
        for case in {str(case.dims): case for case in cases}.values():
            rows += (timed := time_case(options.fuse, program, case, options.rounds))
            times = {row["peer"]: row["call_us"] for row in timed}
            cells = [report.label(timed[0]), f"{times['fuse']:.1f}"]
            for peer in PEERS:
                ratio = times.get(peer, math.nan) / times["fuse"]
                cells += [f"{times[peer]:.1f}", f"{ratio:.2f}"] if peer in times else ["", ""]
                for group in ("all", "large") if elements(case) >= LARGE_ELEMENTS else ("all",):
                    ratios[peer, group] += [ratio] if peer in times else []
            print("| " + " | ".join(cells) + " |", flush=True)
    print()
    for (peer, group), values in ratios.items():
        if values:
            mean = statistics.geometric_mean(values)
            print(f"{peer}, {group} {len(values)} cases: geometric mean {mean:.2f}x, worst {min(values):.2f}x")
    if options.rows:
        options.rows.write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    main()
