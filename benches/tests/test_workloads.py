"""Every program and every peer's form gives the reference's result, at a tiny size on the CPU."""

import pytest

pytest.importorskip("torch")

import torch

import export_kernels
import workloads
from harness import agreement, measure
from harness.case import OURS, Case
from harness.peers import PEERS

CASES = workloads.cases("cpu", tiny=True)
NEEDS = {"numpy": ["scipy"]}
# It pads the kept values to a fixed length.
UNLIKE_THE_REFERENCE = {("jax", "filter")}


def workload_of(case):
    return workloads.WORKLOADS[case.family, case.workload]


def turns(*peers):
    for case in CASES:
        for peer in workload_of(case).job(case.dims, "cpu").peers().intersection(peers):
            if (peer, case.workload) not in UNLIKE_THE_REFERENCE:
                yield pytest.param(peer, case, id=f"{peer}-{case.family}.{case.workload}")


@pytest.mark.parametrize(("peer", "case"), list(turns(OURS, "jax", "repeatable", "numpy", "numexpr")))
def test_the_result_agrees_with_the_reference(peer, case):
    for module in [PEERS[peer].module, *NEEDS.get(peer, [])]:
        pytest.importorskip(module)
    row = measure.check_case(peer, case, "cpu")
    if "skipped" in row and case.family not in ("suite", "everyday", *export_kernels.HEADERS):
        pytest.skip(row["skipped"])
    assert row == {}


@pytest.mark.parametrize(("peer", "case"), list(turns("eager")))
def test_pytorch_gives_finite_results(peer, case):
    job = measure.build(peer, case, "cpu")
    results = measure.written(job, measure.first_call(peer, job, "cpu")[1])
    assert results and all(result.float().isfinite().all() for result in results)


def test_a_wrong_result_is_found():
    case = Case("kernels", "erfinv", {"N": 1000})
    right = torch.erfinv(workload_of(case).job(case.dims, "cpu").inputs["x"])
    assert measure.wrong_result(OURS, case, "cpu", [right]) is None
    assert "is torch.float64[1000]" in measure.wrong_result(OURS, case, "cpu", [right.double()])
    assert "0 results" in measure.wrong_result(OURS, case, "cpu", [])
    right[7] = torch.nan
    assert "1 of the 1000 elements" in measure.wrong_result(OURS, case, "cpu", [right])


def test_every_piece_of_a_long_array_is_compared(monkeypatch):
    monkeypatch.setattr(agreement, "PIECE_ELEMENTS", 4)
    expected = torch.arange(10.0)
    got = torch.cat([expected[:9], torch.tensor([9.1])])
    assert "1 of the 10" in agreement.difference([got], [expected], agreement.Tolerance(), exact_types=True)


def test_an_assigned_array_counts_as_read_and_written():
    job = measure.build("eager", Case("kernels", "add_rmsnorm_inplace_decode", {"T": 5, "H": 10}), "cpu")
    assert measure.io_bytes(job, None) == 2 * (4 * 50 + 10)


@pytest.mark.parametrize("family", export_kernels.HEADERS)
def test_the_exported_list_is_current(family):
    assert export_kernels.target(family).read_text() == export_kernels.text(family), "run benches/export_kernels.py"
