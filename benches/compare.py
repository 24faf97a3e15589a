"""Checks and times gpu-fuse and its peers in one run, prints the tables and draws the chart."""

import argparse
import json
import math
import os
import shutil
import sys
import tempfile
from pathlib import Path

import torch

import workloads
from harness import chart, selection, table
from harness.case import OURS
from harness.peers import PEERS
from harness.results import Results
from harness.run import CUB, Run, Settings

DEFAULT_PEERS = {
    "cuda": [CUB, *(name for name, peer in PEERS.items() if peer.on_gpu)],
    "cpu": [OURS, *(name for name, peer in PEERS.items() if not peer.on_gpu)],
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("out", type=Path, help="the folder for rows.jsonl, table.md and chart.svg")
    selection.add_options(parser, "suite")
    add("--peers", type=selection.names, help=f"some of {','.join([*PEERS, CUB])} (default: those for the device)")
    add("--contenders", type=Path, metavar="ROWS", help="skip a peer on a case where it failed or lost in these rows")
    add("--device", choices=list(DEFAULT_PEERS), default="cuda")
    add("--tiny", action="store_true", help="run each workload at one tiny size, to try the harness")
    add("--fuse", default="fuse", help="the command that times the suite and everyday (default: the one on PATH)")
    add("--jobs", type=int, help="processes that fill the caches; 0 times first calls too (default: the spare cores)")
    add("--rounds", type=int, default=1, help="how often each side is timed; the best counts (default: 1)")
    add("--patience", type=float, default=30, help="seconds that a peer gets for one case (default: 30)")
    add("--limit", type=float, default=math.inf, help="seconds after which no further case starts")
    add("--cache", type=Path, help="a folder that keeps compiled kernels between runs (default: a temporary one)")
    add("--cccl", type=Path, help="a folder of CCCL headers for CUB (default: the toolkit's)")
    options = parser.parse_args()
    options.peers = options.peers or DEFAULT_PEERS[options.device]
    if unknown := set(options.peers) - {*PEERS, CUB}:
        parser.error(f"no peer is called {', '.join(sorted(unknown))}")
    if options.device == "cuda" and not torch.cuda.device_count():
        parser.error("PyTorch sees no GPU; give --device cpu")
    if options.jobs is None:
        options.jobs = max(1, (os.cpu_count() or 1) - 2)
    return options


def prepare_run(options: argparse.Namespace, cache: Path) -> Run:
    cases = selection.choose(workloads.cases(options.device, options.tiny), options.only or ["suite"], options.skip)
    cache.mkdir(parents=True, exist_ok=True)
    settings = Settings(
        device=options.device,
        peers=options.peers,
        cache=cache.resolve(),
        fuse=options.fuse,
        jobs=options.jobs,
        rounds=options.rounds,
        patience=options.patience,
        limit=options.limit,
        cccl=options.cccl,
        earlier=Results.read([options.contenders] if options.contenders else []),
    )
    run = Run(cases, settings)
    if run.listed and not shutil.which(options.fuse):
        sys.exit(f"cannot run `{options.fuse}`; install it with `cargo install --path fuse-cli`, or give --fuse")
    return run


def main() -> None:
    options = parse_options()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        run = prepare_run(options, options.cache or Path(scratch))
        options.out.mkdir(parents=True, exist_ok=True)
        with (options.out / "rows.jsonl").open("w") as lines:
            for row in run.rows():
                print(json.dumps(row), file=lines, flush=True)
    results = Results.read([options.out / "rows.jsonl"])
    text = table.everything(results)
    print(text)
    (options.out / "table.md").write_text(text + "\n", encoding="utf-8")
    contests = list(results.contests.values())
    chart.draw(contests, results.machine.get("device", ""), options.out / "chart.svg")
    sys.exit(any("error" in contest.ours for contest in contests))


if __name__ == "__main__":
    main()
