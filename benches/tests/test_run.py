"""Who gets a turn in a run. The workers are stand-ins that answer at once."""

import pytest

pytest.importorskip("torch")

from harness import run
from harness.case import NO_CONTENDER, OUT_OF_TIME, UNWRITABLE, Case
from harness.results import DEVICE, Results
from workloads import WORKLOADS

NORM = Case("kernels", "rmsnorm_fwd", {"T": 9, "H": 96})
NO_PROGRAM = Case("decode", "decode_step", WORKLOADS["decode", "decode_step"].tiny)


@pytest.fixture
def results_of(monkeypatch, tmp_path):
    def results_of(failures, **settings):
        """`failures` has, for a peer, the errors of its first timings."""

        def ask(_, task, seconds):
            if task.func is not run.measure.time_case:
                return {}
            errors = failures.get(task.args[0])
            return {"error": errors.pop(0)} if errors else {"call_us": 1.0}

        monkeypatch.setattr(run.os, "environ", {})
        monkeypatch.setattr(run.Worker, "start", lambda _: None)
        monkeypatch.setattr(run.Worker, "ask", ask)
        settings = run.Settings("cpu", ["fuse", "eager", "compile"], tmp_path, jobs=2, **settings)
        results = Results()
        results.add_run(run.Run([NORM, NO_PROGRAM], settings).rows())
        return results.contests

    return results_of


def test_a_case_with_no_program_keeps_its_row_and_its_peers(results_of):
    contest = results_of({})[NO_PROGRAM]
    assert contest.ours["skipped"] == UNWRITABLE and contest.best(DEVICE)


def test_only_a_lack_of_memory_gets_a_second_try(results_of):
    rows = results_of({"fuse": ["OutOfMemoryError: full"], "eager": ["the process died"]})[NORM].rows
    assert (rows["fuse"]["call_us"], rows["eager"]["error"], rows["compile"]["call_us"]) == (1, "the process died", 1)


def test_a_slower_peer_is_timed_only_if_the_contender_fails(results_of):
    earlier = Results()
    earlier.add_run([NORM.row("eager", {"call_us": 9}), NORM.row("compile", {"call_us": 1})])
    assert results_of({}, earlier=earlier)[NORM].rows["eager"]["skipped"] == NO_CONTENDER
    assert results_of({"compile": ["broken"]}, earlier=earlier)[NORM].best(DEVICE)["peer"] == "eager"


def test_every_turn_has_a_row_when_the_time_is_up(results_of):
    assert [row["skipped"] for row in results_of({}, limit=0)[NORM].rows.values()] == [OUT_OF_TIME] * 3
