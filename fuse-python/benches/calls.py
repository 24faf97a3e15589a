"""Times calls from Python on PyTorch's tensors: small ones against torch.compile, large ones against Rust.

    python fuse-python/benches/calls.py [WORKLOAD...]

It needs a GPU, and the `fuse` command on PATH for the Rust times.
"""

import sys
import tempfile
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[2] / "benches"))
from harness import lists, measure, selection  # noqa: E402
from harness.case import OURS, Case, Row  # noqa: E402
from harness.command import Fuse  # noqa: E402

DEFAULT = ["sum_abs", "swiglu", "add_rmsnorm", "softmax", "cumsum_abs", "cross_entropy"]
# Each takes torch.compile seconds to build.
AGAINST_COMPILE = {"sum_abs", "add_rmsnorm"}


def call_us(case: Case, row: Row) -> float:
    if "error" in row:
        raise SystemExit(f"{case}: {row['error']}")
    return float(row["call_us"])


def python_microseconds(peer: str, case: Case) -> float:
    return call_us(case, measure.time_case(peer, case, "cuda"))


def rust_microseconds(chosen: list[Case]) -> list[float]:
    with tempfile.TemporaryDirectory() as cache:
        return [call_us(Case.of(row), row) for row in Fuse("fuse", "cuda", Path(cache), patience=60).time(chosen)]


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("PyTorch sees no GPU")
    chosen = []
    for name in sys.argv[1:] or DEFAULT:
        shapes = selection.choose(lists.cases("suite"), [name], [])
        chosen += [shapes[0], shapes[-1]]
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; microseconds per call")
    print(f"{'workload':<36}{'Python':>9}{'Rust':>9}{'ratio':>7}{'torch.compile':>15}{'ratio':>7}", flush=True)
    for number, (case, rust) in enumerate(zip(chosen, rust_microseconds(chosen), strict=True)):
        ours, label = python_microseconds(OURS, case), f"{case.workload} {list(case.dims.values())}"
        line = f"{label:<36}{ours:>9.2f}{rust:>9.2f}{ours / rust:>7.3f}"
        if number % 2 == 0 and case.workload in AGAINST_COMPILE:
            compiled = python_microseconds("compile", case)
            line += f"{compiled:>15.2f}{compiled / ours:>7.2f}"
        print(line, flush=True)


if __name__ == "__main__":
    main()
