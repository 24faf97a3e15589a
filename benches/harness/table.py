"""A family's results in Markdown: the means, a line for every case, and every failure."""

import re
from collections.abc import Iterable, Iterator
from statistics import geometric_mean

from .case import NO_CONTENDER, OURS, OUT_OF_TIME, UNWRITABLE, Row
from .results import DEVICE, MEASURES, PER_CALL, Contest, Results, against, counts, ratios

# Closer to 1 than this, a ratio is within what moves between runs.
LOSS = 0.97
HEADINGS = ["Case", "Per call: best peer", "Its time", "gpu-fuse", "Ratio"]
HEADINGS += ["Device: best peer", "Its time", "gpu-fuse", "Ratio", "Of the bandwidth", "Note"]
ALIGNMENT = ["---", *["---", "--:", "--:", "--:"] * 2, "--:", "---"]


def line(cells: Iterable[str]) -> str:
    return "| " + " | ".join(cells) + " |"


def as_text(message: str) -> str:
    """The first line of an error, which Markdown must not take for markup or the end of a cell."""
    return re.sub(r"[\\|<>*_\[\]]", r"\\\g<0>", message.strip().partition("\n")[0])


def as_ratio(ratio: float) -> str:
    return f"{ratio:#.2g}" if ratio < 0.1 else f"{ratio:.2f}"


def note(contest: Contest) -> str:
    ours = contest.ours
    if "error" in ours:
        return f"**failed**: {as_text(ours['error'])}"
    status = ours.get("skipped") or (OUT_OF_TIME if contest.cut_short else None)
    if "lacks" in ours:
        return f"{status or 'a workaround'} ({as_text(ours['lacks'])})"
    return status or ""


def cells(contest: Contest, results: Results) -> Iterator[str]:
    yield str(contest.case)
    for measure, time in MEASURES.items():
        best, ratio = contest.best(measure), contest.ratio(measure)
        yield from [best["peer"], f"{time(best):.1f}"] if best else ["", ""]
        yield f"{time(contest.ours):.1f}" if counts(contest.ours) else ""
        yield "" if ratio is None else as_ratio(ratio)
    share = results.bandwidth_share(contest)
    yield "" if share is None else f"{share:.0%}" if share >= 0.01 else "under 1%"
    yield note(contest)


def groups(contests: list[Contest]) -> Iterator[tuple[str, list[Contest]]]:
    """The sets of cases and peers that get a mean."""
    parts = {
        "large cases": [contest for contest in contests if contest.ours.get("large")],
        "natural programs": [contest for contest in contests if "lacks" not in contest.ours],
        "workarounds": [contest for contest in contests if "lacks" in contest.ours],
    }
    timed = len(ratios(contests, DEVICE))
    parts = {"all": contests} | {name: part for name, part in parts.items() if len(ratios(part, DEVICE)) < timed}
    yield from ((f"{name}, against the best peer", part) for name, part in parts.items())
    rows: list[Row] = [row for contest in contests for row in contest.rows.values() if row["peer"] != OURS]
    # A peer that ran only where it was likely to win has no fair mean of its own.
    partial = {row["peer"] for row in rows if row.get("skipped") == NO_CONTENDER}
    peers = dict.fromkeys(row["peer"] for row in rows if row["peer"] not in partial)
    for peer in peers if len(peers) > 1 else ():
        yield f"all, against `{peer}`", against(contests, [peer])


def means(contests: list[Contest]) -> Iterator[str]:
    yield line(["Cases", "Count", "Per call", "Device time", "Worst", "Best", f"Under {LOSS}×"])
    yield "|---|--:|--:|--:|--:|--:|--:|"
    for name, group in groups(contests):
        if values := ratios(group, DEVICE):
            figures = [geometric_mean(ratios(group, PER_CALL)), geometric_mean(values), min(values), max(values)]
            losses = sum(value < LOSS for value in values)
            yield line([name, str(len(values)), *(f"{as_ratio(figure)}×" for figure in figures), str(losses)])


def census(contests: list[Contest], machine: Row) -> str:
    compared = len(ratios(contests, DEVICE))
    unwritable = sum(contest.ours.get("skipped") == UNWRITABLE for contest in contests)
    failed = sum("error" in contest.ours for contest in contests)
    other = len(contests) - compared - unwritable - failed
    counted = {"compared": compared, UNWRITABLE: unwritable, "failed": failed, "not compared": other}
    text = "Cases: " + ", ".join(f"{count} {what}" for what, count in counted.items() if count) + "."
    if machine:
        text += f" Measured on an {machine['device']} with PyTorch {machine['pytorch']}"
        text += f", where a copy moves {machine['copy_gb_per_s']:.0f} GB/s."
    return text


def failures(contests: list[Contest], results: Results) -> Iterator[str]:
    for peer, error in results.absent.items():
        yield f"- `{peer}` could not take part: {as_text(error)}"
    for contest in contests:
        for peer, row in contest.rows.items():
            if peer != OURS and "error" in row:
                when = " in an earlier run, and was not tried again" if "skipped" in row else ""
                yield f"- `{peer}` failed on {contest.case}{when}: {as_text(row['error'])}"


def section(contests: list[Contest], results: Results, chart: str | None = None) -> str:
    table = [line(HEADINGS), f"|{'|'.join(ALIGNMENT)}|", *(line(cells(contest, results)) for contest in contests)]
    compared = bool(ratios(contests, DEVICE))
    paragraphs = [
        [census(contests, results.machine)],
        means(contests) if compared else [],
        [f"![The speed of gpu-fuse over the best peer, for each case]({chart})"] if chart and compared else [],
        table,
        failures(contests, results),
    ]
    return "\n\n".join(filter(None, map("\n".join, paragraphs)))


def everything(results: Results) -> str:
    return "\n\n".join(
        f"## {family}\n\n{section(contests, results)}" for family, contests in results.families().items()
    )
