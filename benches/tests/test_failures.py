"""A case that fails, crashes or hangs costs only that case."""

import os
import sys
import threading
from functools import partial

import pytest

import compare_builds
from harness import lists
from harness.command import Fuse
from harness.worker import Worker

# It stands in for `fuse bench`. What it does with a case follows from the case's extent `n`.
FAKE_FUSE = """#!{python}
import json, os, sys, threading, tomllib
with open(sys.argv[3], "rb") as file:
    suite = tomllib.load(file)
for workload in suite.values():
    action = {actions}.get(workload["shapes"][0]["n"], 100.0)
    if action == "crash":
        os._exit(3)
    if action == "hang":
        threading.Event().wait()
    row = dict(call_us=action, graph_us=action, checked_against="unfused")
    print(json.dumps(dict(wrong=dict(error="it differs"), unchecked=dict(call_us=1)).get(action, row)), flush=True)
"""
SMALL, MIDDLE, LARGE = CASES = [case for case in lists.cases("suite") if case.workload == "sum_abs"]


def fake_fuse(folder, name, actions, patience=60):
    path = folder / name
    path.write_text(FAKE_FUSE.format(python=sys.executable, actions={case.dims["n"]: a for case, a in actions.items()}))
    path.chmod(0o755)
    return Fuse(str(path), "cpu", folder, patience)


@pytest.mark.parametrize(
    ("action", "error"),
    [("crash", "it ended with status 3"), ("wrong", "it differs"), ("unchecked", "it was too large to check")],
)
def test_the_command_goes_on_after_a_failure(tmp_path, action, error):
    rows = list(fake_fuse(tmp_path, "fuse", {MIDDLE: action}).time(CASES))
    assert [row["dims"] for row in rows] == [case.dims for case in CASES]
    assert [row.get("error") for row in rows] == [None, error, None]


def test_a_command_that_hangs_is_ended(tmp_path):
    (row,) = fake_fuse(tmp_path, "fuse", {SMALL: "hang"}, patience=0.2).time([SMALL])
    assert row["error"] == "no answer in 0.2 s"


def test_a_slower_or_failing_build_is_found(tmp_path):
    builds = [fake_fuse(tmp_path, "old", {}), fake_fuse(tmp_path, "new", {MIDDLE: 103.0, LARGE: "wrong"})]
    times = compare_builds.time_builds(builds, CASES, allowed=0.02, limit=600)
    assert [times[case].failure(0.02) for case in CASES] == [None, "slower", "new: it differs"]
    assert [times[case].rounds for case in CASES] == [1, compare_builds.MOST_ROUNDS, 1]


def test_a_case_that_was_not_timed_does_not_pass(tmp_path):
    times = compare_builds.time_builds([fake_fuse(tmp_path, "fuse", {})] * 2, CASES, allowed=0.02, limit=-1)
    assert all(pair.failure(0.02) for pair in times.values())


def hang():
    threading.Event().wait()


@pytest.mark.parametrize(
    ("task", "seconds", "error"),
    [
        (partial(os._exit, 3), 60, "the process died"),
        (partial(int, "x"), 60, "ValueError: invalid literal for int() with base 10: 'x'"),
        (hang, 0.2, "no answer in 0.2 s"),
    ],
)
def test_a_worker_starts_again_after_a_failure(task, seconds, error):
    worker = Worker(dict)
    try:
        assert worker.ask(task, seconds) == {"error": error}
        assert worker.process is None
        assert worker.ask(partial(dict, call_us=1), 60) == {"call_us": 1}
    finally:
        worker.stop()
