"""What counts, and what the tables say of the rest."""

import json
import re
from pathlib import Path
from statistics import geometric_mean

import pytest

import report
from harness import chart, lists, table
from harness.case import NO_CONTENDER, OUT_OF_TIME, UNWRITABLE, Case
from harness.page import Family, families
from harness.results import DEVICE, PER_CALL, Results

ROOT = Path(__file__).parents[2]
CASE = Case("kernels", "norm", {"n": 8})
MACHINE = {"peer": "copy", "device": "NVIDIA X", "copy_gb_per_s": 2000.0, "pytorch": "2"}


def results_of(*turns):
    results = Results()
    results.add_run([MACHINE, *(CASE.row(peer, figures) for peer, figures in turns)])
    return results


def test_each_measure_has_its_own_best_peer():
    results = results_of(
        ("fuse", {"call_us": 10, "graph_us": 2, "io_bytes": 1_000_000}),
        ("eager", {"call_us": 20, "graph_us": 8}),
        ("compile", {"call_us": 40, "graph_us": 1}),
        ("jax", {"call_us": 0.1, "error": "wrong result"}),
    )
    text = table.everything(results)
    assert "| norm n=8 | eager | 20.0 | 10.0 | 2.00 | compile | 1.0 | 2.0 | 0.50 | 25% |  |" in text
    assert "| all, against the best peer | 1 | 2.00× | 0.50× | 0.50× | 0.50× | 1 |" in text
    assert "- `jax` failed on norm n=8: wrong result" in text


@pytest.mark.parametrize(
    ("ours", "other", "note"),
    [
        ({"call_us": 1, "error": "wrong | <b>\nmore"}, {"call_us": 2}, r"**failed**: wrong \| \<b\>"),
        ({"skipped": UNWRITABLE, "lacks": "no sort"}, {"call_us": 2}, f"{UNWRITABLE} (no sort)"),
        ({"call_us": 1}, {"skipped": OUT_OF_TIME}, OUT_OF_TIME),
    ],
)
def test_a_case_that_does_not_count_is_still_listed(ours, other, note):
    results = results_of(("fuse", ours), ("eager", {"call_us": 5}), ("compile", other))
    assert results.contests[CASE].ratio(DEVICE) is None
    assert table.everything(results).endswith(f"| {note} |")


def test_the_best_round_counts_unless_one_was_wrong():
    rounds = [("fuse", {"call_us": 4}), ("fuse", {"call_us": 2}), ("numpy", {"call_us": 6}), ("numpy", {"call_us": 9})]
    assert results_of(*rounds).contests[CASE].ratio(PER_CALL) == 3
    assert results_of(*rounds, ("fuse", {"error": "wrong result"})).contests[CASE].ratio(PER_CALL) is None


def test_a_later_file_replaces_an_earlier_one(tmp_path):
    for name, time in [("old", 1), ("new", 5)]:
        (tmp_path / name).write_text(json.dumps(CASE.row("fuse", {"call_us": time})) + "\n")
    assert Results.read([tmp_path / "old", tmp_path / "new"]).contests[CASE].ours["call_us"] == 5


def test_only_a_peer_that_failed_or_lost_in_both_measures_is_no_contender():
    results = results_of(
        ("fuse", {"call_us": 99}),
        ("compile", {"call_us": 40, "graph_us": 10}),
        ("liger", {"call_us": 50, "graph_us": 10.2}),
        ("eager", {"call_us": 20, "graph_us": 15}),
        ("jax", {"call_us": 30}),
        ("cupy", {"error": "no answer"}),
    )
    left_out = dict(results.contests[CASE].no_contenders())
    assert left_out == {"jax": {"skipped": NO_CONTENDER}, "cupy": {"skipped": NO_CONTENDER, "error": "no answer"}}


def test_only_the_measured_families_sections_are_filled(tmp_path, monkeypatch):
    drawn = []
    monkeypatch.setattr(chart, "draw", lambda contests, device, path: drawn.append(path))
    page, other = tmp_path / "page.md", "<!-- suite: a.svg -->\nkept\n<!-- end -->\n"
    page.write_text(f"{other}prose\n<!-- kernels: b.svg -->\nstale\n<!-- end -->\nafter\n")
    assert report.fill_page(page, results_of(("fuse", {"call_us": 1}), ("eager", {"call_us": 2}))) == ["kernels"]
    text = page.read_text(encoding="utf-8")
    assert text.startswith(f"{other}prose\n") and text.endswith("<!-- end -->\nafter\n")
    assert "stale" not in text and "| norm n=8 |" in text and drawn == [tmp_path / "b.svg"]


def test_the_overview_reads_what_the_report_writes():
    results = results_of(("fuse", {"call_us": 10, "graph_us": 2}), ("eager", {"call_us": 20, "graph_us": 1}))
    failed = Case("kernels", "failed", {})
    results.add_run([failed.row("fuse", {"error": "a | b"}), failed.row("eager", {"error": "no answer"})])
    section = table.section(results.families()["kernels"], results)
    text = f"<!-- suite: a.svg -->\n<!-- end -->\n<!-- kernels: b.svg -->\n\n{section}\n\n<!-- end -->\n"
    assert families(text) == [Family("kernels", {PER_CALL: [2], DEVICE: [0.5]}, None)]
    assert families(f"| `kernels` | 1 | 0.25× | 1 |\n{text}")[0].untuned == 0.25


def test_the_readme_sums_up_every_family_of_the_page():
    stated = families((ROOT / "docs/benchmarks.md").read_text(encoding="utf-8"))
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    rows = dict(re.findall(r"^\| \[`(\w+)`\]\(docs/benchmarks.md#\S+ \| [^|]+ \| (.*) \|$", readme, re.MULTILINE))
    assert list(rows) == [family.name for family in stated]
    for family in stated:
        mean, untuned, worst, _ = (cell.strip(" ×") for cell in rows[family.name].split("|"))
        # The page's ratios are rounded, so their mean may differ in its last digit.
        assert float(mean) == pytest.approx(geometric_mean(family.ratios[DEVICE]), abs=0.01)
        assert float(worst) == min(family.ratios[DEVICE])
        assert (float(untuned) if untuned else None) == family.untuned


def test_every_case_of_the_lists_has_a_size():
    assert all(lists.elements(case) > 0 for family in lists.families() for case in lists.cases(family))
