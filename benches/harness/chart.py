"""Charts with a dot for each case's ratio: a line for each workload of one family, or for each of several families."""

from pathlib import Path
from statistics import geometric_mean
from typing import Any

from .page import Family
from .results import DEVICE, MEASURES, PER_CALL, Contest

FASTER, SLOWER = "#1f77b4", "#d95f02"


def colours(ratios: list[float]) -> list[str]:
    return [FASTER if ratio >= 1 else SLOWER for ratio in ratios]


def set_up(axes: Any, lines: int) -> None:
    """Gives `axes` a logarithmic scale of ratios, and so many lines from the top down."""
    from matplotlib.ticker import FixedLocator

    axes.axvline(1, color="0.2", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_locator(FixedLocator([4.0**power for power in range(-8, 9)]))
    axes.xaxis.set_major_formatter(lambda ratio, _: f"{ratio:g}×" if ratio >= 1 else f"1/{1 / ratio:g}")
    axes.set_ylim(lines - 0.3, -0.7)
    axes.tick_params(axis="x", labelsize=8)
    axes.grid(color="0.9")
    axes.spines[["top", "right"]].set_visible(False)


def save(figure: Any, path: Path) -> None:
    import matplotlib

    # Without a date or random ids, the same rows give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})


def draw(contests: list[Contest], device: str, path: Path) -> None:
    """Draws nothing where no case has both sides."""
    if not (contests := [contest for contest in contests if contest.ratio(DEVICE)]):
        return
    from matplotlib.figure import Figure

    contests.sort(key=lambda contest: contest.ratio(DEVICE) or 0, reverse=True)
    one_family = len({contest.case.family for contest in contests}) == 1
    names = [contest.case.workload if one_family else contest.case.family for contest in contests]
    figure = Figure(figsize=(9, 1.4 + 0.21 * len(set(names))), layout="constrained")
    for axes, measure in zip(figure.subplots(1, 2, sharex=True, sharey=True), MEASURES, strict=True):
        values = [ratio for contest in contests if (ratio := contest.ratio(measure))]
        axes.scatter(values, names, c=colours(values), s=28, alpha=0.8, linewidths=0, zorder=3)
        set_up(axes, len(set(names)))
        axes.set_title(f"{measure.capitalize()}: {geometric_mean(values):.2f}× (geometric mean)", loc="left", size=11)
    figure.supxlabel(f"Speed of gpu-fuse over the best peer; a dot for each case. {device}", size=10)
    save(figure, path)


def draw_overview(families: list[Family], path: Path) -> None:
    """A line for each family, with its cases, its mean, and its mean before tuning where that is known."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 1.3 + 0.36 * len(families)), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    dot = {"s": 20, "alpha": 0.75, "linewidths": 0, "zorder": 3}
    mean = {"marker": "|", "c": "black", "s": 260, "linewidths": 2, "zorder": 4}
    untuned = {"marker": "D", "c": "white", "edgecolors": "black", "s": 36, "zorder": 5}
    for axes, measure in zip(panels, (DEVICE, PER_CALL), strict=True):
        for line, family in enumerate(families):
            values = sorted(family.ratios[measure])
            # Neighbouring dots take turns among five heights, so that equal ratios do not hide each other.
            heights = [line + 0.1 * ((2 * i + 2) % 5 - 2) for i in range(len(values))]
            axes.scatter(values, heights, c=colours(values), **dot)
            axes.scatter(geometric_mean(values), line, **mean)
            if measure == DEVICE and family.untuned:
                axes.scatter(family.untuned, line, **untuned)
        set_up(axes, len(families))
        axes.set_yticks(range(len(families)), [f"{one.name} ({len(one.ratios[DEVICE])})" for one in families])
        axes.set_title(f"Speed over the best peer: {measure}", loc="left", size=11)
    keys: dict[str, dict[str, Any]] = {
        "a case where gpu-fuse is faster": dot | {"c": FASTER},
        "a case where it is slower": dot | {"c": SLOWER},
        "geometric mean": mean | {"s": 120},
        "geometric mean before tuning": untuned,
    }
    handles = [panels[0].scatter([], [], label=label, **style) for label, style in keys.items()]
    figure.legend(
        handles=handles, loc="outside lower center", ncols=len(keys), frameon=False, fontsize=9, handlelength=1
    )
    save(figure, path)
